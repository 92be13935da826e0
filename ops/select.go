package ops

import (
	"cmp"
	"slices"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// The operators that select elements by value, so that the size of a result depends on the data.
func init() {
	register(
		op{name: "NonZero", since: 9, inputs: 1, bind: is(nonZeroRules)},
		op{name: "Compress", since: 9, inputs: 2, bind: bindCompress},
		op{name: "Unique", since: 11, inputs: 1, bind: bindUnique},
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

// selecting returns the rules of an operator that keeps some slices of its first input along an
// axis, or some elements of it flattened if it names none. choose returns their positions.
func selecting(n node, choose func(c *call, in *tensor.Tensor, axis int) []int64) rules {
	axis, flat := n.int("axis", 0), n.Attr("axis") == nil
	return rules{
		infer: func(c *inference) {
			for i := 1; i < len(c.out); i++ {
				c.out[i].Type = ir.TensorType(tensor.Int64, ir.Unknown)
			}
			if flat {
				c.setShape(0, ir.Unknown)
			} else {
				c.out[0].Shape = c.shape(0).With(axisOf(axis, len(c.shape(0))), ir.Unknown)
			}
		},
		run: func(c *call) {
			in := c.in(0)
			if flat {
				in = in.Reshape(in.Len())
			}
			c.setOut(0, c.eval("Gather", ir.Attrs("axis", axis), in, tensor.Of(choose(c, in, axisOf(axis, in.Rank())))))
		},
	}
}

func bindCompress(n node) rules {
	return selecting(n, func(c *call, in *tensor.Tensor, axis int) []int64 {
		return slices.DeleteFunc(c.nonZero(c.in(1)), func(i int64) bool { return i >= int64(in.Shape()[axis]) })
	})
}

func bindUnique(n node) rules {
	sorted := n.flag("sorted", true)
	return selecting(n, func(c *call, in *tensor.Tensor, axis int) []int64 {
		var groups [][]int64
		switch dtype := in.DType(); {
		case dtype == tensor.String:
			groups = equalSlices(tensor.Data[string](in), in.Shape(), axis)
		case dtype.IsFloat():
			groups = equalSlices(elements[float64](c, in), in.Shape(), axis)
		case dtype == tensor.Uint64:
			groups = equalSlices(tensor.Data[uint64](in), in.Shape(), axis)
		default:
			groups = equalSlices(elements[int64](c, in), in.Shape(), axis)
		}
		if !sorted {
			slices.SortFunc(groups, func(a, b []int64) int { return cmp.Compare(a[0], b[0]) })
		}
		firsts, counts, inverse := make([]int64, len(groups)), make([]int64, len(groups)), make([]int64, in.Shape()[axis])
		for g, members := range groups {
			firsts[g], counts[g] = members[0], int64(len(members))
			for _, member := range members {
				inverse[member] = int64(g)
			}
		}
		c.setOut(1, tensor.Of(firsts))
		c.setOut(2, tensor.Of(inverse))
		c.setOut(3, tensor.Of(counts))
		return firsts
	})
}

// equalSlices groups the positions along an axis by their content, in ascending order of both.
func equalSlices[T cmp.Ordered](values []T, shape []int, axis int) (groups [][]int64) {
	outer, length, inner := around(shape, axis)
	if inner == 0 {
		outer = 0 // which may be vast
	}
	compare := func(a, b int64) (order int) {
		for o := 0; o < outer && order == 0; o++ {
			order = slices.Compare(values[(o*length+int(a))*inner:][:inner], values[(o*length+int(b))*inner:][:inner])
		}
		return order
	}
	order := tensor.Data[int64](positions(0, []int{length}))
	slices.SortFunc(order, func(a, b int64) int { return cmp.Or(compare(a, b), cmp.Compare(a, b)) })
	for i, start := 1, 0; i <= length; i++ {
		if i == length || compare(order[start], order[i]) != 0 {
			groups, start = append(groups, order[start:i]), i
		}
	}
	return groups
}
