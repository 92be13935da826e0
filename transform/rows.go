package transform

import (
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// splitRows cuts a Gather along the axis that it looks up. Each part looks every index up in its own
// rows, taking its first row for an index that it does not own, and one more Gather picks the
// owner's answer. Rows are only ever moved: multiplying by a mask would turn Inf into NaN, and
// adding, or ONNX Runtime's Where, would lose -0.
//
// The index arithmetic needs nothing newer than opset 7.
func (r *rewriter) splitRows(m member) {
	n := m.Node
	l, indices := r.layoutOf(n.Input(0), m.In(0), m.split), n.Input(1)
	answers := make([]*ir.Value, len(l.devices))
	for part, operands := range r.operands(m) {
		rows := r.rowNumbers(r.onPart(m, part), operands[1], l.run())
		answers[part] = rows.b.Gather(operands[0], rows.b.Reshape(rows.within(l.bounds[part], l.bounds[part+1]), -1), l.Axis)
	}
	f := r.of(n.Output(0))
	f.lastDevice = l.devices[len(l.devices)-1]
	f.pending = func(device int) *ir.Value {
		whole := r.whole(indices, device)
		b := r.on(device, n.Label())
		rows := r.rowNumbers(b, whole, l.run())
		position := rows.atLeast(l.bounds[1]) // the owner, so far
		for _, bound := range l.bounds[2:len(l.devices)] {
			position = b.Op("Add", position, rows.atLeast(bound))
		}
		shape := r.Facts.Of(whole).Shape
		for axis := range shape {
			size := b.Gather(b.Op("Shape", whole), scalar(b, axis), 0)
			var trailing []int
			for later := 1; later < len(shape)-axis; later++ {
				trailing = append(trailing, later)
			}
			position = b.Op("Add", b.Op("Mul", position, size), b.Unsqueeze(countUp(b, size), trailing...))
		}
		return b.Gather(b.Concat(l.Axis, answers...), position, l.Axis)
	}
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

// within counts the rows from lo up to hi from 0, and is 0 for the others.
func (n rowNumbers) within(lo, hi int) *ir.Value {
	owned := n.b.Op("Sub", n.atLeast(lo), n.atLeast(hi))
	return n.b.Op("Mul", n.b.Op("Sub", n.value, scalar(n.b, lo)), owned)
}

func scalar(b *ir.Builder, n int) *ir.Value { return b.Const(tensor.Scalar(int64(n))) }

// countUp returns 0, 1, ... up to size. Before Range, which came with opset 11, a Loop counts.
func countUp(b *ir.Builder, size *ir.Value) *ir.Value {
	if b.Opset >= 11 {
		return b.Op("Range", scalar(b, 0), size, scalar(b, 1))
	}
	body := &ir.Builder{Graph: &ir.Graph{Name: "count"}, Opset: b.Opset, Names: b.Names, Scope: b.Scope}
	echo := func(name string, dtype tensor.DType) *ir.Value {
		out := body.Op("Identity", body.Graph.AddInput(b.Names.Fresh(b.Scope+"/"+name), ir.TensorType(dtype)))
		out.Declare(ir.TensorType(dtype))
		return out
	}
	// A Loop of these opsets must carry something.
	round, again, carried := echo("round", tensor.Int64), echo("again", tensor.Bool), echo("carried", tensor.Int64)
	body.Graph.Outputs = []*ir.Value{again, carried, round}
	return b.Multi("Loop", ir.Attrs("body", body.Graph), 2, size, b.Const(tensor.Scalar(true)), size)[1]
}
