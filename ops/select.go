package ops

import (
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// The operators that select elements by value, so that the size of a result depends on the data.
func init() {
	register(
		op{name: "NonZero", since: 9, inputs: 1, bind: is(nonZeroRules)},
	)
}

// nonZero returns the positions in the flattened tensor of the elements that are not zero or empty.
func (c *call) nonZero(t *tensor.Tensor) []int64 {
	if t.DType() == tensor.String {
		return differing(tensor.Data[string](t), "")
	}
	return differing(tensor.Data[bool](c.convert(t, tensor.Bool)), false)
}

func differing[T comparable](values []T, zero T) (positions []int64) {
	for i, v := range values {
		if v != zero {
			positions = append(positions, int64(i))
		}
	}
	return positions
}

var nonZeroRules = rules{
	infer: func(c *inference) {
		c.out[0].Type = ir.TensorType(tensor.Int64, ir.Unknown, ir.Unknown)
		if rank := len(c.shape(0)); rank > 0 {
			c.out[0].Shape[0] = ir.Const(rank)
		}
	},
	run: func(c *call) {
		shape, flat := c.in(0).Shape(), c.nonZero(c.in(0))
		if len(shape) == 0 { // ONNX Runtime takes a scalar for a vector of one
			shape = []int{1}
		}
		out := c.alloc(tensor.Int64, len(shape), len(flat))
		for axis := len(shape) - 1; axis >= 0; axis-- {
			row, d := tensor.Data[int64](out)[axis*len(flat):], int64(shape[axis])
			for i, p := range flat {
				flat[i], row[i] = p/d, p%d
			}
		}
		c.setOut(0, out)
	},
}
