package onnxio

func mapSlice[A, B any](items []A, f func(A) B) []B {
	mapped := make([]B, len(items))
	for i, item := range items {
		mapped[i] = f(item)
	}
	return mapped
}

// tryMap is mapSlice up to the first error.
func tryMap[A, B any](items []A, f func(A) (B, error)) ([]B, error) {
	mapped := make([]B, len(items))
	for i, item := range items {
		var err error
		if mapped[i], err = f(item); err != nil {
			return nil, err
		}
	}
	return mapped, nil
}

func toInt(n int64) int        { return int(n) }
func toInt64(n int) int64      { return int64(n) }
func toString(b []byte) string { return string(b) }
func toBytes(s string) []byte  { return []byte(s) }
