package simd

import "math/bits"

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
