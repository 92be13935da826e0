package ops

import (
	"slices"

	"github.com/onnxsplit/onnxsplit/internal/strided"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// The operators that lay elements out in a fixed pattern.
func init() {
	register(
		op{name: "Transpose", since: 1, inputs: 1, bind: bindTranspose},
		op{name: "Expand", since: 8, inputs: 2, bind: is(expandRules)},
		op{name: "Tile", since: 6, inputs: 2, bind: is(tileRules)},
		op{name: "DepthToSpace", since: 1, inputs: 1, bind: bindDepthToSpace},
		op{name: "SpaceToDepth", since: 1, inputs: 1, bind: bindSpaceToDepth},
		op{name: "ReverseSequence", since: 10, inputs: 2, bind: bindReverseSequence},
		op{name: "Trilu", since: 14, inputs: 1, bind: bindTrilu},
	)
}

// Permutation returns which axis of its input, of the given rank, each axis of a Transpose's output is.
func Permutation(n *ir.Node, rank int) []int {
	perm := ir.AttrOr[[]int](n, "perm", nil)
	for axis := rank - 1; n.Attr("perm") == nil && axis >= 0; axis-- {
		perm = append(perm, axis)
	}
	return perm
}

func bindTranspose(n node) rules {
	return rules{
		infer: func(c *inference) {
			in := c.shape(0)
			perm, out := Permutation(n.Node, len(in)), make(ir.Shape, len(in))
			if !slices.Equal(slices.Sorted(slices.Values(perm)), indexRange(0, len(in))) {
				failf("perm %v is not a permutation of %d axes", perm, len(in))
			}
			for i, axis := range perm {
				out[i] = in[axis]
			}
			c.out[0].Shape = out
		},
		run: pickViews,
		view: func(_ *inference, in strided.View, _ int) strided.View {
			return in.Transpose(Permutation(n.Node, len(in.Dims)))
		},
		moves: firstInput,
		factors: func(c *inference) (factors []Factor) {
			for i, axis := range Permutation(n.Node, len(c.shape(0))) {
				factors = append(factors, c.factor(axisName(i), c.shape(0)[axis], []int{axis}, i))
			}
			return factors
		},
	}
}

var expandRules = rules{
	infer: func(c *inference) { c.out[0].Shape = broadcast(c.shape(0), c.dims(1)) },
	run:   pickViews,
	view: func(c *inference, in strided.View, _ int) strided.View {
		shape, _ := c.out[0].Shape.Ints()
		return in.Broadcast(shape)
	},
	moves: firstInput,
	factors: func(c *inference) (factors []Factor) {
		for axis, d := range c.out[0].Shape {
			if at, ok := broadcastAxis(c.shape(0), c.out[0].Shape, axis); ok {
				factors = append(factors, c.factor(axisName(axis), d, []int{at}, axis))
			}
		}
		return factors
	},
	adapt: func(p *Part) { p.setTarget(1) },
}

var tileRules = rules{
	infer: func(c *inference) {
		c.out[0].Shape = ir.UnknownShape(len(c.shape(0)))
		if len(c.dims(1)) != len(c.shape(0)) {
			failf("it has %d repeats for %d axes", len(c.dims(1)), len(c.shape(0)))
		}
		for axis, repeats := range c.dims(1) {
			c.out[0].Shape[axis] = c.shape(0)[axis].Mul(repeats)
		}
	},
	run: func(c *call) {
		out, in, repeats := c.out(0), viewOf(c.in(0)), c.indices(1)
		var from strided.View
		for axis, d := range in.Dims {
			from.Dims, from.Strides = append(from.Dims, int(repeats[axis]), d), append(from.Strides, 0, in.Strides[axis])
		}
		if out.Len() > 0 {
			c.copyView(out, strided.Dense(from.Dims), c.in(0), from)
		}
	},
	moves: firstInput,
	factors: func(c *inference) []Factor {
		return slices.DeleteFunc(factorsBeside(c), func(f Factor) bool { return c.dims(1)[f.In[0].Axis] != ir.Const(1) })
	},
}

// shuffle makes the first output of the first input, seen with other dims and transposed.
func (c *call) shuffle(dims []int, perm ...int) {
	shape := c.outShape(0)
	c.setOut(0, c.pick(c.in(0), strided.Dense(dims).Transpose(perm)).Reshape(shape...))
}

func bindDepthToSpace(n node) rules {
	b, depthFirst := n.positive("blocksize"), n.oneOf("mode", "DCR", "CRD") == "DCR"
	return rules{
		infer: func(c *inference) {
			s, block := c.ranked(0, 4, 4), ir.Const(b)
			c.setShape(0, s[0], inBlocks(s[1], block.Mul(block)), s[2].Mul(block), s[3].Mul(block))
		},
		run: func(c *call) {
			if channels, s := c.outShape(0)[1], c.in(0).Shape(); depthFirst {
				c.shuffle([]int{s[0], b, b, channels, s[2], s[3]}, 0, 3, 4, 1, 5, 2)
			} else {
				c.shuffle([]int{s[0], channels, b, b, s[2], s[3]}, 0, 1, 4, 2, 5, 3)
			}
		},
		moves:   firstInput,
		factors: batchFactor,
	}
}

func bindSpaceToDepth(n node) rules {
	b := n.positive("blocksize")
	return rules{
		infer: func(c *inference) {
			s, block := c.ranked(0, 4, 4), ir.Const(b)
			c.setShape(0, s[0], s[1].Mul(block).Mul(block), inBlocks(s[2], block), inBlocks(s[3], block))
		},
		run: func(c *call) {
			out, s := c.outShape(0), c.in(0).Shape()
			c.shuffle([]int{s[0], s[1], out[2], b, out[3], b}, 0, 3, 5, 1, 2, 4)
		},
		moves:   firstInput,
		factors: batchFactor,
	}
}

func bindReverseSequence(n node) rules {
	batch, time := n.int("batch_axis", 1), n.int("time_axis", 0)
	if min(batch, time) != 0 || max(batch, time) != 1 {
		failf("its batch_axis and time_axis must be 0 and 1, in either order")
	}
	return rules{
		infer: func(c *inference) {
			c.out[0].Shape = c.ranked(0, 2, tensor.MaxRank)
			agree("the batch size and the number of lengths", c.shape(0)[batch], c.shape(1).Count())
		},
		run: func(c *call) {
			shape, lengths := c.outShape(0), c.lengths(1, c.in(0).Shape()[time])
			c.copyRows(tensor.Count(shape[2:]), func(first int, rows []int) {
				for i := range rows {
					at := [2]int{(first + i) / shape[1], (first + i) % shape[1]}
					if length := lengths[at[batch]]; at[time] < length {
						at[time] = length - 1 - at[time]
					}
					rows[i] = at[0]*shape[1] + at[1]
				}
			})
		},
		moves: firstInput,
	}
}

func bindTrilu(n node) rules {
	upper := n.flag("upper", true)
	return rules{
		infer: func(c *inference) { c.out[0].Shape = c.ranked(0, 2, tensor.MaxRank) },
		run: func(c *call) {
			in, out := c.in(0), c.out(0)
			rows, columns, width := in.Shape()[in.Rank()-2], in.Shape()[in.Rank()-1], in.DType().Width()
			k := min(max(optional(c, 1, 0), -rows), columns)
			c.eachRow(in, func(row, start, end int) {
				diagonal := start + row%rows + k
				lo, hi := start, min(max(diagonal+1, start), end) // the elements that are kept
				if upper {
					lo, hi = min(max(diagonal, start), end), end
				}
				if in.DType() == tensor.String {
					copy(tensor.Data[string](out)[lo:hi], tensor.Data[string](in)[lo:])
					return
				}
				clear(out.Bytes()[start*width : end*width])
				copy(out.Bytes()[lo*width:hi*width], in.Bytes()[lo*width:])
			})
		},
		factors: func(c *inference) []Factor { return factorsBeside(c, -2, -1) },
	}
}
