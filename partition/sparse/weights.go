package sparse

import (
	"github.com/onnxsplit/onnxsplit/internal/kernel"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// Blocks returns the part of a weight that a bucket has, as [columns, bN, length*bK]: each column
// transposed, with its blocks side by side. Nothing is read until the result is.
func (l *Layout) Blocks(bucket Bucket) *tensor.Weight {
	w, m, block := l.Weight(), l.Mask, l.Mask.Block.transposedIf(l.Transposed)
	width, length := w.DType().Width(), len(bucket[0].K)*block.Rows
	shape := []int{len(bucket), block.Columns, length}
	return tensor.Computed(w.DType(), shape, func() *tensor.Tensor {
		defer w.Release()
		t, source := tensor.New(w.DType(), shape...), w.Load().Bytes()
		gridRows, gridColumns := m.Grid()
		for i, c := range bucket {
			for position, k := range c.K {
				index := l.Index(c.Group, k, c.J)
				if !m.Present[index] {
					continue
				}
				top, left := index/gridColumns%gridRows*m.Block.Rows, index%gridColumns*m.Block.Columns
				rows, columns := min(m.Block.Rows, m.Rows-top), min(m.Block.Columns, m.Columns-left)
				start, stride := (c.Group*m.Rows+top)*m.Columns+left, m.Columns
				if l.Packed {
					start, stride = l.Rank(index)*block.area(), columns
				}
				to, from := t.Bytes()[(i*block.Columns*length+position*block.Rows)*width:], source[start*width:]
				if !l.Transposed {
					kernel.Transpose(to, from, width, rows, columns, length, stride)
					continue
				}
				for row := range rows {
					copy(to[row*length*width:], from[row*stride*width:][:columns*width])
				}
			}
		}
		return t
	})
}
