package kernel

import (
	"math/bits"

	"github.com/onnxsplit/onnxsplit/internal/base/recast"
)

// Transpose copies element (r, c) of src, which has the given rows and columns, to
// element (c, r) of dst. Elements are width bytes (1, 2, 4 or 8), and the strides
// between rows count elements. The slices must not overlap.
func Transpose(dst, src []byte, width, rows, cols, dstStride, srcStride int) {
	switch width {
	case 1:
		transpose(dst, src, 1, rows, cols, dstStride, srcStride)
	case 2:
		transpose(recast.Slice[uint16](dst), recast.Slice[uint16](src), 2, rows, cols, dstStride, srcStride)
	case 4:
		transpose(recast.Slice[uint32](dst), recast.Slice[uint32](src), 4, rows, cols, dstStride, srcStride)
	case 8:
		transpose(recast.Slice[uint64](dst), recast.Slice[uint64](src), 8, rows, cols, dstStride, srcStride)
	default:
		panic("kernel: Transpose takes elements of 1, 2, 4 or 8 bytes")
	}
}

// transposeSpan is how many columns are done at a time, so that the pages of as
// many destination rows stay in the TLB.
const transposeSpan = 1024

func transpose[T Number](dst, src []T, width, rows, cols, dstStride, srcStride int) {
	mustHold("the source", len(src), rows, cols, srcStride)
	mustHold("the destination", len(dst), cols, rows, dstStride)
	var doneRows, doneCols int
	t := &cpu.Transposers[bits.TrailingZeros(uint(width))]
	if width == 1 && (t.Strip == nil || rows < t.Rows) {
		t = &cpu.FewBytes
	}
	if t.Strip != nil && rows >= t.Rows && cols >= t.Cols {
		if doneRows, doneCols = rows&^(t.Rows-1), cols&^(t.Cols-1); t.Edge == nil { // the last blocks overlap others
			doneRows, doneCols = rows, cols
		}
		for c := 0; c < doneCols; {
			c = min(c, cols-t.Cols)
			blocks := min(transposeSpan, doneCols-c) / t.Cols
			for r := 0; r < doneRows; r += t.Rows {
				r = min(r, rows-t.Rows)
				to, from := recast.Slice[byte](dst[c*dstStride+r:]), recast.Slice[byte](src[r*srcStride+c:])
				t.Strip(to, from, blocks, dstStride*width, srcStride*width)
			}
			c += blocks * t.Cols
		}
	}
	for _, rest := range [2][2]span{{{0, doneRows}, {doneCols, cols}}, {{doneRows, rows}, {0, cols}}} {
		rows, cols := rest[0], rest[1]
		if t.Edge == nil || min(rows.len(), cols.len()) < 3 {
			transposeScalars(dst, src, rows.lo, rows.hi, cols.lo, cols.hi, dstStride, srcStride)
			continue
		}
		for r := rows.lo; r < rows.hi; r += t.Rows {
			for c := cols.lo; c < cols.hi; c += t.Rows {
				to, from := recast.Slice[byte](dst[c*dstStride+r:]), recast.Slice[byte](src[r*srcStride+c:])
				t.Edge(to, from, min(t.Rows, rows.hi-r), min(t.Rows, cols.hi-c), dstStride*width, srcStride*width)
			}
		}
	}
}

func transposeScalars[T any](dst, src []T, rowLo, rowHi, colLo, colHi, dstStride, srcStride int) {
	const strip = 8 // rows whose cache lines stay in L1 at any stride
	for r := rowLo; r < rowHi; r += strip {
		for c := colLo; c < colHi; c++ {
			to, from := dst[c*dstStride+r:][:min(strip, rowHi-r)], r*srcStride+c
			for i := range to {
				to[i] = src[from+i*srcStride]
			}
		}
	}
}
