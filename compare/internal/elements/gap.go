package elements

import (
	"slices"
	"sync"

	"github.com/onnxsplit/onnxsplit/internal/base/parallel"
	"github.com/onnxsplit/onnxsplit/internal/kernel"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// Gap returns how far b is from a at most, and the largest magnitude in a. It copies nothing, where a Diff takes six
// times the size of a picture. ok is false unless both are float32 of one shape, and all their numbers are ordinary.
func Gap(pool *parallel.Pool, a, b tensor.Value) (gap, scale float64, ok bool) {
	x, isTensor := a.(*tensor.Tensor)
	y, isTensorToo := b.(*tensor.Tensor)
	if !isTensor || !isTensorToo || x.DType() != tensor.Float32 || y.DType() != tensor.Float32 || !slices.Equal(x.Shape(), y.Shape()) {
		return 0, 0, false
	}
	const block = 1 << 12
	var mu sync.Mutex
	xs, ys := tensor.Data[float32](x), tensor.Data[float32](y)
	pool.For(len(xs), 16*block, func(lo, hi int) {
		var differences, sums [block]float32
		var far, large, total float32
		for ; lo < hi; lo += block {
			own := xs[lo:min(lo+block, hi)]
			kernel.Sub.Rows(differences[:len(own)], own, ys[lo:])
			least, most := kernel.MinMax(differences[:len(own)])
			far = max(far, most, -least)
			least, most = kernel.MinMax(own)
			large = max(large, most, -least)
			kernel.Add.Rows(sums[:len(own)], sums[:], differences[:]) // in which a NaN stays, whatever MinMax makes of it
		}
		for _, sum := range sums {
			total += sum * 0
		}
		mu.Lock()
		defer mu.Unlock()
		gap, scale = max(gap, float64(far+total)), max(scale, float64(large))
	})
	return gap, scale, gap < Huge && scale < Huge
}
