package standard

import (
	"slices"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops/internal/op"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// A table's gradient is scattered into zeros, and has to be cut as the table is. Along an axis that the indices
// address, each part gets all the updates, and sends those of other parts to a spare row that it then drops.

func scatterNDFactors(c *op.Inference) (factors []op.Factor) {
	data, indices := c.Shape(0), c.Shape(1)
	depth := op.Size(indices[len(indices)-1])
	for axis, d := range data {
		f := c.Factor("addressed axis", d, []int{axis}, axis)
		if f.Spare, f.ShardsOnly = true, true; axis >= depth {
			f = c.Factor(op.AxisName(axis), d, []int{axis, op.None, len(indices) - 1 + axis - depth}, axis)
		}
		factors = append(factors, f)
	}
	return factors
}

// adaptScatterND renumbers one element of each tuple of indices.
func adaptScatterND(p *op.Part) {
	if !p.Factor.Spare {
		return
	}
	b, axis, indices, shape := p.Builder, p.Factor.In[0].Axis, p.Inputs[1], p.Whole.Shape(1)
	if p.Whole.In[1].DType != tensor.Int64 {
		indices = b.Cast(indices, tensor.Int64)
	}
	last, depth := len(shape)-1, op.Size(shape[len(shape)-1])
	rows, own := b.Ints(p.Factor.Size), b.Slice(indices, last, axis, axis+1)
	// laps is 1 or 2 for an index in range, and looking it up fails for any other, as the source would.
	laps := b.Op("Div", b.Op("Add", own, b.Ints(2*p.Factor.Size)), rows)
	own = b.Op("Mod", b.Op("Sub", own, b.Gather(b.Ints(p.First), b.Op("Sub", laps, b.Ints(2)), 0)), rows)
	tuple := []*ir.Value{b.Op("Where", b.Op("Less", own, b.Ints(p.Steps)), own, b.Ints(p.Steps))}
	if axis > 0 {
		tuple = slices.Insert(tuple, 0, b.Slice(indices, last, 0, axis))
	}
	if axis+1 < depth {
		tuple = append(tuple, b.Slice(indices, last, axis+1, depth))
	}
	p.Inputs[0], p.Inputs[1] = b.Concat(axis, p.Inputs[0], b.Slice(p.Inputs[0], axis, 0, 1)), b.Concat(last, tuple...)
	p.Then = func(y *ir.Value) *ir.Value { return b.Slice(y, axis, 0, p.Steps) }
}
