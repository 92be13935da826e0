package transform

import (
	"slices"

	"github.com/onnxsplit/onnxsplit/internal/integer"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/partition"
	"github.com/onnxsplit/onnxsplit/partition/sparse"
)

// multiplyMasked computes the present blocks of a product's result. Each unit gathers a strip of rows and a
// strip of columns for each of its blocks, and multiplies them all in one MatMul.
func (r *rewriter) multiplyMasked(p partition.SparseProduct) {
	n, m := p.Node, p.Mask
	rows, columns := r.strips(p, 0, m.Rows, m.Block.Rows), r.strips(p, 1, m.Columns, m.Block.Columns)
	own := make([][]int, len(p.Devices))
	for _, index := range p.Present() {
		unit := p.Layout.Owner[index]
		own[unit] = append(own[unit], index)
	}
	var results []slab
	for unit, device := range p.Devices {
		if len(own[unit]) > 0 || len(p.Present()) == 0 { // even a result of no blocks needs a product for its shape
			results = append(results, r.multiplyStrips(p, rows, columns, own[unit], device))
		}
	}
	r.setPending(n.Output(0), p.Devices[len(p.Devices)-1], func(device int) *ir.Value {
		bias := r.whole(biasOf(n), device)
		b := r.on(device, n.Label())
		joined := concat(b, results)
		if p.Packed {
			packed := b.Reshape(joined.take(b, p.Present()).value, 0, m.Block.Rows*m.Block.Columns)
			return r.finishProduct(n, packed, bias, device)
		}
		return r.finishProduct(n, r.scatter(b, p, joined), bias, device)
	})
}

// multiplyStrips computes on a device the blocks at some indices of the mask.
func (r *rewriter) multiplyStrips(p partition.SparseProduct, rows, columns slab, own []int, device int) slab {
	gridRows, gridColumns := p.Mask.Grid()
	var rowsRead, columnsRead []int
	for _, index := range own {
		group, row, column := p.Mask.At(index)
		rowsRead = append(rowsRead, p.Operands[0].Of[group]*gridRows+row)
		columnsRead = append(columnsRead, p.Operands[1].Of[group]*gridColumns+column)
	}
	scope, dtype := p.Node.Label(), r.operandType(p)
	rows, columns = r.send(rows, rowsRead, device, scope), r.send(columns, columnsRead, device, scope)
	b := r.on(device, scope)
	left, right := r.cast(b, rows.take(b, rowsRead).value, dtype), r.cast(b, columns.take(b, columnsRead).value, dtype)
	product := b.Op("MatMul", left, r.moveAxis(b, right, columns.axis+2, columns.axis+1))
	return slab{product, max(rows.axis, columns.axis), own}
}

// renameHidden takes the source's names from the values that lack the masked blocks. A value that
// keeps its name is the same as in the source, and the check relies on that.
func (r *rewriter) renameHidden() {
	for _, p := range r.plan.Sparse {
		for _, v := range p.Hidden {
			if whole := r.formsOf(v).whole; whole != nil && !slices.Contains(r.Graph.Outputs, whole) {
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
	along := input // of the two axes of a matrix, the one that is cut into strips
	if sparse.Transposes(p.Node, input) {
		along = 1 - input
	}
	x = r.pad(b, r.moveAxis(b, x, rank-2+along, rank-2), rank-2, count*block-length)
	x = b.Reshape(x, append(make([]int, operand.Outer), operand.Groups*count, block, p.Terms())...)
	return inOrder(x, operand.Outer, operand.Groups*count)
}

// scatter returns the whole result, with zeros for the absent blocks. Gathering the blocks row by row
// leaves nothing to transpose.
func (r *rewriter) scatter(b *ir.Builder, p partition.SparseProduct, s slab) *ir.Value {
	m, outer := p.Mask, make([]int, s.axis) // a Reshape keeps the axes for which it is given 0
	_, gridColumns := m.Grid()
	padded := gridColumns * m.Block.Columns
	x := b.Reshape(s.value, append(outer, len(s.blocks)*m.Block.Rows, m.Block.Columns)...)
	x = r.pad(b, x, s.axis, 1)
	shape, _ := r.source.Facts.Of(p.Node.Output(0)).Shape[s.axis:].Ints()
	shape[len(shape)-1] = padded
	rows := blockRowsInOrder(m, s.blocks)
	x = b.Reshape(b.Gather(x, indices(b, rows, len(rows)), s.axis), slices.Concat(outer, shape)...)
	if padded > m.Columns {
		x = b.Slice(x, s.axis+len(shape)-1, 0, m.Columns)
	}
	return x
}

// blockRowsInOrder numbers the rows of the present blocks, in the order given, and lists them as they follow
// each other in the whole result. For a row of an absent block it lists the number after the last.
func blockRowsInOrder(m sparse.Mask, present []int) (rows []int) {
	_, gridColumns := m.Grid()
	firstRow := slices.Repeat([]int{-1}, len(m.Present))
	for position, index := range present {
		firstRow[index] = position * m.Block.Rows
	}
	for row := range m.Groups * m.Rows {
		group, within := row/m.Rows, row%m.Rows
		for _, first := range firstRow[m.Index(group, within/m.Block.Rows, 0):][:gridColumns] {
			if first < 0 {
				rows = append(rows, len(present)*m.Block.Rows)
			} else {
				rows = append(rows, first+within%m.Block.Rows)
			}
		}
	}
	return rows
}
