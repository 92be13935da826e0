package elements

import (
	"math"
	"testing"

	"github.com/onnxsplit/onnxsplit/internal/base/parallel"
	"github.com/onnxsplit/onnxsplit/tensor"
)

func TestGapSeesEveryElement(t *testing.T) {
	const length = 200_003
	for _, at := range []int{0, 4095, 4096, 70_000, length - 1} {
		for _, odd := range []float32{-3, float32(math.NaN()), float32(math.Inf(1))} {
			a, b := make([]float32, length), make([]float32, length)
			a[(at+9)%length], b[(at+9)%length], b[at] = -8, -8, odd
			gap, scale, ok := Gap(parallel.New(2), tensor.Of(a), tensor.Of(b))
			if ok != (odd == -3) || ok && (gap != 3 || scale != 8) {
				t.Errorf("%v at %d gives a gap of %v at a scale of %v, and %v", odd, at, gap, scale, ok)
			}
		}
	}
}
