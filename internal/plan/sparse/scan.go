package sparse

import (
	"github.com/onnxsplit/onnxsplit/internal/base/recast"
	"github.com/onnxsplit/onnxsplit/internal/kernel"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// nonzeros reads floats as a stack of matrices. It streams, so that it holds little of a large weight.
func nonzeros(w *tensor.Weight) *bitmap {
	shape, width := w.Shape(), w.DType().Width()
	rank := len(shape)
	b, done := newBitmap(tensor.Count(shape[:rank-2]), shape[rank-2], shape[rank-1]), 0
	_ = w.Stream(func(data []byte) error { // which fails only if this function does
		for len(data) > 0 {
			row, column := b.line(done/b.columns), done%b.columns
			n := min(len(data)/width, b.columns-column)
			switch run := data[:n*width]; width {
			case 2:
				mark(row, column, recast.Slice[uint16](run))
			case 4:
				mark(row, column, recast.Slice[uint32](run))
			default:
				mark(row, column, recast.Slice[uint64](run))
			}
			data, done = data[n*width:], done+n
		}
		return nil
	})
	return b
}

// mark sets the bits, from a position on, of the floats that are neither 0 nor -0.
func mark[T uint16 | uint32 | uint64](l line, at int, elements []T) {
	for len(elements) > 0 {
		n := min(len(elements), wordBits-at%wordBits)
		if !kernel.AllZero(elements[:n]) {
			var word uint64
			for _, e := range elements[:n] {
				magnitude := uint64(e << 1) // without the sign
				// Of a number and its negative, one has the top bit set, unless both are 0.
				word = word>>1 | (magnitude|-magnitude)&(1<<63)
			}
			l[at/wordBits] |= word >> (wordBits - n) << (at % wordBits)
		}
		elements, at = elements[n:], at+n
	}
}

const (
	// probes runs of probeLength elements, evenly spread, decide whether a weight is worth reading.
	// Each costs a page fault, and every weight of every model pays for them.
	probes      = 16
	probeLength = 512

	// fewZeros is the share of the probed elements under which a weight counts as dense.
	fewZeros = 1.0 / 32
)

// looksDense reads a few runs of a weight, and reports whether hardly any element of them is zero.
func looksDense(w *tensor.Weight) bool {
	// A step that is not a whole number of rows moves each run to other columns.
	step := w.Len()/probes - probeLength/2
	if step < probeLength {
		return false
	}
	defer w.Release()
	runs := w.Reshape(w.Len()).Slice(0, 0, probes*step).Reshape(probes, step).Slice(1, step-probeLength, step)
	return float64(nonzeros(runs).count()) > (1-fewZeros)*probes*probeLength
}
