package op

import (
	"slices"

	"github.com/onnxsplit/onnxsplit/internal/kernel/strided"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// Symbolic is an elementwise operator on integers that may depend on sizes. Booleans are 0 and 1.
type Symbolic func(operands []ir.Dim) ir.Dim

// followed reports whether arithmetic on sizes is sure not to wrap around in a type.
func followed(dtype tensor.DType) bool {
	return dtype == tensor.Int64 || dtype == tensor.Int32 || dtype == tensor.Bool
}

// MapDims works out the content of a small result of the given inputs, where the kernel cannot
// because some are symbolic.
func (c *Inference) MapDims(f Symbolic, inputs []Fact) {
	shape, sized := c.Out[0].Shape.Ints()
	constant := !slices.ContainsFunc(inputs, func(in Fact) bool { return in.Value == nil })
	if f == nil || constant || !sized || !followed(c.Out[0].DType) {
		return
	}
	elems := c.Out[0].Dims()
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
		c.Out[0].SetDims(elems)
	}
}

// ExtremeDim picks the largest operand for a sign of 1, and the smallest for -1.
func ExtremeDim(sign int) Symbolic {
	return func(operands []ir.Dim) ir.Dim {
		best := operands[0]
		for _, d := range operands[1:] {
			best = Either(sign > 0, ir.Dim.Max, ir.Dim.Min)(best, d)
		}
		return best
	}
}
