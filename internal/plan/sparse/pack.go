package sparse

import (
	"github.com/onnxsplit/onnxsplit/internal/kernel"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// Pack returns the part of a weight that each of a unit's buckets has, as [columns, bN, length*bK]: each
// column transposed, with its blocks side by side. Nothing is read until a result is.
//
// Every bucket reaches over the whole weight, and mapping its pages takes longer than copying the blocks.
// Buckets are written in order, so only the last one gives the pages back.
func (l *Layout) Pack(buckets []Bucket) []*tensor.Weight {
	w, block := l.Weight(), l.Mask.Block.transposedIf(l.Transposed)
	packed := make([]*tensor.Weight, len(buckets))
	for i, bucket := range buckets {
		shape := []int{len(bucket), block.Columns, bucket.Length() * block.Rows}
		packed[i] = tensor.Computed(w.DType(), shape, func() *tensor.Tensor {
			if i == len(buckets)-1 {
				defer w.Release()
			}
			t := tensor.New(w.DType(), shape...)
			l.copyBucket(t.Bytes(), w.Load().Bytes(), bucket)
			return t
		})
	}
	return packed
}

// copyBucket copies the present blocks of a bucket from the weight. Padding stays zero.
func (l *Layout) copyBucket(to, weight []byte, bucket Bucket) {
	block, width := l.Mask.Block.transposedIf(l.Transposed), l.Weight().DType().Width()
	length := bucket.Length() * block.Rows
	for i, c := range bucket {
		for position, k := range c.K {
			index := l.Index(c.Group, int(k), c.J)
			if !l.Mask.Present[index] {
				continue
			}
			at := l.locate(index)
			to, from := to[(i*block.Columns*length+position*block.Rows)*width:], weight[at.start*width:]
			if !l.Transposed {
				kernel.Transpose(to, from, width, at.rows, at.columns, length, at.stride)
				continue
			}
			for row := range at.rows {
				copy(to[row*length*width:], from[row*at.stride*width:][:at.columns*width])
			}
		}
	}
}

// location is where a block lies in its weight, in elements.
type location struct{ start, stride, rows, columns int }

// locate finds the block at an index of the mask.
func (p *Pattern) locate(index int) location {
	m := p.Mask
	group, row, column := m.At(index)
	top, left := row*m.Block.Rows, column*m.Block.Columns
	rows, columns := min(m.Block.Rows, m.Rows-top), min(m.Block.Columns, m.Columns-left)
	if p.Packed {
		return location{p.Rank(index) * m.Block.area(), columns, rows, columns}
	}
	return location{(group*m.Rows+top)*m.Columns + left, m.Columns, rows, columns}
}
