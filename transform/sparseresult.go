package transform

import (
	"slices"

	"github.com/onnxsplit/onnxsplit/internal/base/integer"
	"github.com/onnxsplit/onnxsplit/internal/plan/program"
	"github.com/onnxsplit/onnxsplit/internal/plan/sparse"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/partition"
)

// multiplyMasked computes a unit's blocks of a product's result. It gathers a strip of rows and a strip of
// columns for each of them, and multiplies them all in one MatMul.
func (r *rewriter) multiplyMasked(p partition.SparseProduct, s *program.Step) (made sparsePart) {
	m := p.Mask
	if _, done := r.stripsOf[s.Cut]; !done {
		r.stripsOf[s.Cut] = [2]blockList{r.strips(p, s, 0, m.Rows, m.Block.Rows), r.strips(p, s, 1, m.Columns, m.Block.Columns)}
	}
	own := slices.DeleteFunc(p.Present(), func(index int) bool { return p.Layout.Owner(index) != s.Part })
	if len(own) > 0 || p.Count() == 0 { // even a result of no blocks needs a product for its shape
		made.blockLists = []blockList{r.multiplyStrips(p, r.stripsOf[s.Cut][0], r.stripsOf[s.Cut][1], own, s.Device)}
	}
	return made
}

// finishMasked makes a product's result from the blocks of all units.
func (r *rewriter) finishMasked(p partition.SparseProduct, s *program.Step) *ir.Value {
	b, bias := r.at(s), r.value(wholeIn(s, biasOf(p.Node)))
	joined := concat(b, slices.Concat(r.blockListsOf(s)...))
	if p.Packed {
		packed := b.Reshape(joined.take(b, p.Present()).value, 0, p.Mask.Block.Rows*p.Mask.Block.Columns)
		return r.finishProduct(p.Node, packed, bias, s.Device)
	}
	return r.finishProduct(p.Node, r.scatter(b, p, joined), bias, s.Device)
}

// multiplyStrips computes on a device the blocks at some indices of the mask.
func (r *rewriter) multiplyStrips(p partition.SparseProduct, rows, columns blockList, own []int, device int) blockList {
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
	return blockList{product, max(rows.axis, columns.axis), own}
}

// strips returns an input as [outer..., strips, block, K]: the left one by rows, the right by columns.
func (r *rewriter) strips(p partition.SparseProduct, s *program.Step, input, length, block int) blockList {
	v, operand := p.Node.Input(input), p.Operands[input]
	x, b := r.operandFor(s.In[input], p.Devices)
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
func (r *rewriter) scatter(b *ir.Builder, p partition.SparseProduct, s blockList) *ir.Value {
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
