package recast

import "testing"

func TestSliceSharesTheWholeElements(t *testing.T) {
	for length := range 10 {
		bytes := make([]byte, length)
		words := Slice[uint32](bytes)
		if len(words) != length/4 {
			t.Fatalf("%d bytes gave %d words", length, len(words))
		}
		for i := range words {
			words[i] = 0x07070707
		}
		for i, b := range bytes {
			if (b == 7) != (i < length/4*4) {
				t.Errorf("byte %d of %d is %d", i, length, b)
			}
		}
	}
}
