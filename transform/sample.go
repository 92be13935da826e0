package transform

import (
	"slices"

	"github.com/onnxsplit/onnxsplit/internal/integer"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/partition"
)

// sample computes the present blocks of a product's result. Each unit gathers a strip of rows and a
// strip of columns for each of its blocks, and multiplies them all in one MatMul.
func (r *rewriter) sample(p partition.SparseProduct) {
	n, rows, columns := p.Node, p.Mask.Rows, p.Mask.Columns
	strips := [2]slab{r.strips(p, 0, rows, p.Mask.Block.Rows), r.strips(p, 1, columns, p.Mask.Block.Columns)}
	gridRows, gridColumns := p.Mask.Grid()
	own := make([][]int, len(p.Devices))
	for _, index := range p.Present() {
		own[p.Layout.Owner[index]] = append(own[p.Layout.Owner[index]], index)
	}
	var results []slab
	for unit, device := range p.Devices {
		if len(own[unit]) == 0 && len(p.Present()) > 0 {
			continue
		}
		var reads [2][]int
		for _, index := range own[unit] {
			group := index / gridColumns / gridRows
			reads[0] = append(reads[0], p.Operands[0].Of[group]*gridRows+index/gridColumns%gridRows)
			reads[1] = append(reads[1], p.Operands[1].Of[group]*gridColumns+index%gridColumns)
		}
		left, right := r.send(strips[0], reads[0], device, n.Label()), r.send(strips[1], reads[1], device, n.Label())
		b := r.on(device, n.Label())
		a, turned := r.cast(b, left.take(b, reads[0]).value, r.operandType(p)), r.cast(b, right.take(b, reads[1]).value, r.operandType(p))
		product := b.Op("MatMul", a, r.moveAxis(b, turned, right.axis+2, right.axis+1))
		results = append(results, slab{product, max(left.axis, right.axis), own[unit]})
	}
	f := r.of(n.Output(0))
	f.lastDevice, f.pending = p.Devices[len(p.Devices)-1], func(device int) *ir.Value {
		b := r.on(device, n.Label())
		joined := concat(b, results)
		if p.Packed {
			return r.cast(b, b.Reshape(joined.take(b, p.Present()).value, 0, p.Mask.Block.Rows*p.Mask.Block.Columns), r.source.Facts.Of(n.Output(0)).DType)
		}
		return r.scatter(b, p, joined)
	}
}

// renameHidden takes the source's names from the values that lack the masked blocks. A value that
// keeps its name is the same as in the source, and the check relies on that.
func (r *rewriter) renameHidden() {
	for _, p := range r.plan.Sparse {
		for _, v := range p.Hidden {
			if whole := r.of(v).whole; whole != nil && !slices.Contains(r.Graph.Outputs, whole) {
				whole.Name = r.b.Names.Fresh(v.Name + "/blocks")
				whole.Declare(whole.Type)
			}
		}
	}
}

// strips returns an input as [outer..., strips, block, K]: the left one by rows, the right by columns.
func (r *rewriter) strips(p partition.SparseProduct, input, length, block int) slab {
	v, operand := p.Node.Input(input), p.Operands[input]
	x, b := r.operandFor(v, p.Devices)
	rank, count := len(r.source.Facts.Of(v).Shape), integer.CeilDiv(length, block)
	x = r.pad(b, r.moveAxis(b, x, rank-2+input, rank-2), rank-2, count*block-length)
	x = b.Reshape(x, append(make([]int, operand.Outer), operand.Groups*count, block, p.Terms())...)
	return inOrder(x, operand.Outer, operand.Groups*count)
}

// scatter returns the whole result, with zeros for the absent blocks. Gathering the blocks row by row
// leaves nothing to transpose.
func (r *rewriter) scatter(b *ir.Builder, p partition.SparseProduct, s slab) *ir.Value {
	m, outer := p.Mask, make([]int, s.axis)
	_, gridColumns := m.Grid()
	zeros := len(s.blocks) * m.Block.Rows // the row that is appended
	first := slices.Repeat([]int{-1}, len(m.Present))
	for position, index := range s.blocks {
		first[index] = position * m.Block.Rows
	}
	var rows []int
	for row := range m.Groups * m.Rows {
		group, within := row/m.Rows, row%m.Rows
		for _, start := range first[m.Index(group, within/m.Block.Rows, 0):][:gridColumns] {
			if start < 0 {
				rows = append(rows, zeros)
			} else {
				rows = append(rows, start+within%m.Block.Rows)
			}
		}
	}
	x := r.pad(b, b.Reshape(s.value, append(outer, zeros, m.Block.Columns)...), s.axis, 1)
	shape, _ := r.source.Facts.Of(p.Node.Output(0)).Shape[s.axis:].Ints()
	shape[len(shape)-1] = gridColumns * m.Block.Columns
	x = b.Reshape(b.Gather(x, indices(b, rows, len(rows)), s.axis), slices.Concat(outer, shape)...)
	if gridColumns*m.Block.Columns > m.Columns {
		x = b.Slice(x, s.axis+len(shape)-1, 0, m.Columns)
	}
	return x
}
