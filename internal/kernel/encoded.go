package kernel

import "github.com/onnxsplit/onnxsplit/internal/base/recast"

// Encoded holds float32 elements in fewer bits. A product decodes them a block at a time.
type Encoded struct {
	Data []byte
	Bits int // of an element
	// Decode fills dst with the elements from index at on, which lie in one stored row.
	Decode func(dst []float32, at int)
}

// Encode returns x, which has this format, as an operand of products.
func (h Half) Encode(x []uint16) *Encoded {
	return &Encoded{recast.Slice[byte](x), 16, func(dst []float32, at int) { h.Widen(dst, x[at:]) }}
}

// packDecoded is packPanels for an encoded matrix.
func packDecoded(dst []float32, b *Matrix[float32], offset int, rows, cols span) {
	lines, run := b.stored(rows, cols)
	decoded, memory := Borrow[float32](lines.len() * run.len())
	defer memory.Release()
	for i := range lines.len() {
		b.Encoded.Decode(decoded[i*run.len():][:run.len()], offset+(lines.lo+i)*b.Stride+run.lo)
	}
	plain := Matrix[float32]{Data: decoded, Stride: run.len(), Transposed: b.Transposed}
	packPanels(dst, &plain, 0, span{0, rows.len()}, span{0, cols.len()})
}
