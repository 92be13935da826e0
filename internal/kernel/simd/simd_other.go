package simd

func accelerated() []Set { return nil }
