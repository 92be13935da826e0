package transform

import (
	"github.com/onnxsplit/onnxsplit/internal/plan/program"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// lowerRows adds a step of a Gather that is cut along the axis that it looks up. Each part looks every index
// up in its own rows, taking its first row for an index that it does not own, and one more Gather picks the
// owner's answer. Rows are only ever moved: multiplying by a mask would turn Inf into NaN, and
// adding, or ONNX Runtime's Where, would lose -0.
//
// The index arithmetic needs nothing newer than opset 7.
func (r *rewriter) lowerRows(s *program.Step) *ir.Value {
	table, in, b := s.Cut.Operand, r.valuesOf(s.In), r.at(s)
	if s.Kind == program.Part {
		own := r.rowNumbers(b, in[1], table.Run()).within(table.Bounds[s.Part], table.Bounds[s.Part+1])
		return b.Gather(in[0], b.Reshape(own, -1), table.Axis)
	}
	answers, indices := in[:len(in)-1], in[len(in)-1]
	position := r.rowNumbers(b, indices, table.Run()).owner(table)
	// The answers are flat, and lie end to end. So the owner is the first digit of a position, and
	// each axis of the indices gives one more.
	rank := len(r.Facts.Of(indices).Shape)
	for axis := range rank {
		size := b.Gather(b.Op("Shape", indices), scalar(b, axis), 0)
		laterAxes := upTo(rank - axis)[1:]
		var places *ir.Value
		if n, fixed := r.Facts.Of(indices).Shape[axis].Int(); fixed && r.source.Folds {
			places = b.Ints(upTo(n)...) // a Loop that counts would not be folded
		} else {
			places = countUp(b, size)
		}
		position = b.Op("Add", b.Op("Mul", position, size), b.Unsqueeze(places, laterAxes...))
	}
	return b.Gather(b.Concat(table.Axis, answers...), position, table.Axis)
}

// rowNumbers are indices into a table, made non-negative.
type rowNumbers struct {
	b     *ir.Builder
	value *ir.Value
	rows  int
}

func (r *rewriter) rowNumbers(b *ir.Builder, indices *ir.Value, rows int) rowNumbers {
	indices = r.cast(b, indices, tensor.Int64)
	// laps is the floor of index/rows: -1 or 0 for an index in range. Those are just what a table of
	// one row accepts, so looking laps up in one fails wherever the source's Gather would have.
	laps := b.Op("Sub", b.Op("Div", b.Op("Add", indices, scalar(b, 2*rows)), scalar(b, rows)), scalar(b, 2))
	zeros := b.Gather(b.Ints(0), laps, 0)
	return rowNumbers{b, b.Op("Add", b.Op("Sub", indices, b.Op("Mul", laps, scalar(b, rows))), zeros), rows}
}

// atLeast is 1 where the row is bound or later, and 0 elsewhere.
func (n rowNumbers) atLeast(bound int) *ir.Value {
	return n.b.Op("Div", n.b.Op("Add", n.value, scalar(n.b, n.rows-bound)), scalar(n.b, n.rows))
}

// owner is the number of the part that has each row.
func (n rowNumbers) owner(table *program.Sharding) *ir.Value {
	owner := n.atLeast(table.Bounds[1])
	for _, bound := range table.Bounds[2:len(table.Devices)] {
		owner = n.b.Op("Add", owner, n.atLeast(bound))
	}
	return owner
}

// within is row-lo where lo <= row < hi, and 0 elsewhere.
func (n rowNumbers) within(lo, hi int) *ir.Value {
	owned := n.b.Op("Sub", n.atLeast(lo), n.atLeast(hi))
	return n.b.Op("Mul", n.b.Op("Sub", n.value, scalar(n.b, lo)), owned)
}
