package elements

import (
	"math"

	"github.com/onnxsplit/onnxsplit/internal/base/integer"
	"github.com/onnxsplit/onnxsplit/internal/base/parallel"
	"github.com/onnxsplit/onnxsplit/internal/kernel"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// blockLength is how many elements are widened at a time. They stay in the nearest cache, where a copy
// of a whole activation would cost more than the node that made it.
const blockLength = 2048

// InBlocks hands visit the numbers of a flattened value, in blocks that start at the position at. With a
// pool it does so from several threads.
func InBlocks(pool *parallel.Pool, t *tensor.Tensor, visit func(at int, block []float64)) {
	const blocksPerThread = 8
	if t.DType() == tensor.String {
		visit(0, Floats(t))
		return
	}
	pool.For(integer.CeilDiv(t.Len(), blockLength), blocksPerThread, func(lo, hi int) {
		buffer := make([]float64, min(blockLength, t.Len()))
		for at := lo * blockLength; at < hi*blockLength; at += blockLength {
			block := buffer[:min(blockLength, t.Len()-at)]
			tensor.ReadInto(block, t.Span(at, at+len(block)))
			visit(at, block)
		}
	})
}

// Extremes returns the least and the greatest number of a flattened value: NaN if it has one, and +Inf
// and -Inf if it is empty.
func Extremes(t *tensor.Tensor) (least, greatest float64) {
	if t.DType() == tensor.Float32 {
		lo, hi := kernel.MinMax(tensor.Data[float32](t))
		return float64(lo), float64(hi)
	}
	least, greatest = math.Inf(1), math.Inf(-1)
	InBlocks(nil, t, func(_ int, block []float64) {
		for _, x := range block {
			least, greatest = min(least, x), max(greatest, x)
		}
	})
	return least, greatest
}

// LargestFinite returns the largest magnitude in a flattened value, leaving out NaN and the infinities.
func LargestFinite(t *tensor.Tensor) (size float64) {
	if least, greatest := Extremes(t); Finite(least) && Finite(greatest) {
		return max(math.Abs(least), math.Abs(greatest))
	}
	InBlocks(nil, t, func(_ int, block []float64) {
		for _, x := range block {
			if Finite(x) {
				size = max(size, math.Abs(x))
			}
		}
	})
	return size
}
