package simd

import (
	"math/bits"
	"unsafe"
)

// A Piece moves some lanes of one vector. Lane i goes from Src + i*step to Dst + i.
type Piece struct {
	Src, Dst int
	Lanes    uint32 // a bit for each lane to move; the others are not read
	Merge    bool   // the other lanes of the destination stay, instead of being zeroed
}

// Collect applies the pieces, in order, to each of rows rows of src and dst.
func (s *Set) Collect(dst, src []float32, pieces []Piece, rows, dstStride, srcStride, step int) {
	switch {
	case rows <= 0 || len(pieces) == 0:
	case step == 1 && s.collect1 != nil:
		s.collect1(dst, src, pieces, rows, dstStride, srcStride)
	case step == 2 && s.collect2 != nil:
		s.collect2(dst, src, pieces, rows, dstStride, srcStride)
	default:
		for _, p := range pieces {
			for r := range rows {
				to, from := dst[r*dstStride+p.Dst:][:s.Lanes], r*srcStride+p.Src
				if !p.Merge {
					clear(to)
				}
				for left := p.Lanes; left != 0; left &= left - 1 {
					lane := bits.TrailingZeros32(left)
					to[lane] = src[from+lane*step]
				}
			}
		}
	}
}

func stencilSum(dst, src, weights []float32, taps []int, rows, cols, srcStride int) {
	for r := range rows {
		sums := dst[r*cols:][:cols]
		clear(sums)
		for t, tap := range taps {
			for c, v := range src[r*srcStride+tap:][:cols] {
				sums[c] += weights[t] * v
			}
		}
	}
}

func stencilMax(dst, src, _ []float32, taps []int, rows, cols, srcStride int) {
	for r := range rows {
		largest := dst[r*cols:][:cols]
		copy(largest, src[r*srcStride+taps[0]:])
		for _, tap := range taps[1:] {
			for c, v := range src[r*srcStride+tap:][:cols] {
				largest[c] = max(largest[c], v)
			}
		}
	}
}

func byteStencil(sums []int32, src []byte, weights []int32, taps []int, pixels, cols, step int) {
	for p := range pixels {
		row := sums[p*cols:][:cols]
		clear(row)
		for t, tap := range taps {
			x := src[p*step+tap:][:cols]
			for c, w := range weights[t*cols:][:cols] {
				row[c] += w * int32(x[c])
			}
		}
	}
}

// A Descent computes one vector of columns of a depthwise convolution, from the top down, so that each
// input row is loaded once for all the windows that it is in. Distances are in bytes.
type Descent struct {
	Planes, Rows int

	Src              unsafe.Pointer
	Start            int // from Src to the first tap, which may lie in the padding
	Top, Height      int // the row of that tap, and the number of rows that are not padding
	SrcRow, SrcPlane int
	Zeros            unsafe.Pointer // stands for a row of padding

	// Loads has the lanes that are not padding, for each vector that is loaded from a row. With stride 1
	// there is one for each tap. With stride 2, two in a row serve each pair of taps.
	Loads [8]uint32

	Weights, Bias unsafe.Pointer
	BiasStep      int
	Lo, Hi        float32

	Dst              unsafe.Pointer
	DstRow, DstPlane int
	Stored           uint32 // lanes

	// So far beyond each load and store, memory is prefetched. The processor does not foresee a walk down columns.
	SrcAhead, DstAhead int
}
