package ops

import (
	"context"
	"slices"

	"github.com/onnxsplit/onnxsplit/internal/strided"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// fold works out the content of small outputs by running the kernel. A kernel that fails leaves them
// unknown: the node may lie in a branch that is never taken.
func (b *Bound) fold(c *inference) {
	if !b.worthFolding(c) {
		return
	}
	symbolic := slices.ContainsFunc(c.in, func(f Fact) bool { return f.Value == nil && f.Shape != nil })
	inputs := make([]tensor.Value, len(c.in))
	var elems []ir.Dim // a kernel that only moves symbolic elements gets their positions in here
	for i, in := range c.in {
		switch {
		case !c.has(i):
		case symbolic && b.rules.moves != nil && b.rules.moves(i) && in.Dims() != nil:
			shape, _ := in.Shape.Ints()
			inputs[i] = positions(len(elems), shape)
			elems = append(elems, in.Dims()...)
		case in.Value == nil:
			return
		default:
			inputs[i] = in.Value
		}
	}
	outputs, err := b.Run(&Env{Context: context.Background()}, inputs)
	if err != nil {
		return
	}
	for i, output := range outputs {
		if t, ok := output.(*tensor.Tensor); ok && symbolic {
			c.out[i].setDims(lookUp(elems, t))
		} else if ok {
			c.out[i].Value = t
		}
	}
}

// worthFolding reports whether the outputs are small, not yet known, and the same in every run.
func (b *Bound) worthFolding(c *inference) bool {
	large := func(out Fact) bool {
		n, counted := out.Shape.Count().Int()
		return !counted || n > maxFolded
	}
	known := c.out[0].Value != nil || c.out[0].Elems != nil
	return !known && !slices.ContainsFunc(c.out, large) && !hasSubgraph(b.node) && !Random(b.node)
}

// symbolic is an elementwise operator on integers that may depend on sizes. Booleans are 0 and 1.
type symbolic func(operands []ir.Dim) ir.Dim

// followed reports whether arithmetic on sizes is sure not to wrap around in a type.
func followed(dtype tensor.DType) bool {
	return dtype == tensor.Int64 || dtype == tensor.Int32 || dtype == tensor.Bool
}

// mapDims works out the content of a small result of the given inputs, where the kernel cannot
// because some are symbolic.
func (c *inference) mapDims(f symbolic, inputs []Fact) {
	shape, sized := c.out[0].Shape.Ints()
	constant := !slices.ContainsFunc(inputs, func(in Fact) bool { return in.Value == nil })
	if f == nil || constant || !sized || !followed(c.out[0].DType) {
		return
	}
	elems := c.out[0].Dims()
	operands := make([][]ir.Dim, len(elems))
	for _, in := range inputs {
		sizes, ok := in.Shape.Ints()
		dims := in.Dims()
		if !ok || dims == nil || !followed(in.DType) {
			return
		}
		view := strided.Dense(sizes).Broadcast(shape)
		for i := range elems {
			operands[i] = append(operands[i], dims[view.At(i)])
		}
	}
	for i := range elems {
		elems[i] = f(operands[i])
	}
	if elems != nil {
		c.out[0].setDims(elems)
	}
}

// extremeDim picks the largest operand for a sign of 1, and the smallest for -1.
func extremeDim(sign int) symbolic {
	return func(operands []ir.Dim) ir.Dim {
		best := operands[0]
		for _, d := range operands[1:] {
			if d.Sub(best).Mul(ir.Const(sign)).AtLeast(0) {
				best = d
			} else if !best.Sub(d).Mul(ir.Const(sign)).AtLeast(0) {
				return ir.Unknown
			}
		}
		return best
	}
}
