package ops

import (
	"cmp"
	"slices"

	"github.com/onnxsplit/onnxsplit/internal/strided"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// The operators that lay elements out in a fixed pattern.
func init() {
	register(
		op{name: "Tile", since: 6, inputs: 2, bind: is(tileRules)},
		op{name: "DepthToSpace", since: 1, inputs: 1, bind: bindDepthToSpace},
		op{name: "SpaceToDepth", since: 1, inputs: 1, bind: bindSpaceToDepth},
		op{name: "ReverseSequence", since: 10, inputs: 2, bind: bindReverseSequence},
		op{name: "Trilu", since: 14, inputs: 1, bind: bindTrilu},
		op{name: "EyeLike", since: 9, inputs: 1, bind: bindEyeLike},
		op{name: "OneHot", since: 9, inputs: 3, bind: bindOneHot},
	)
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

// positive returns a required attribute that must be at least 1.
func (n node) positive(name string) int {
	value := required[int](n, name)
	if value < 1 {
		failf("its %s must be positive, not %d", name, value)
	}
	return value
}

// inBlocks returns how many blocks of a size make up a dimension.
func inBlocks(d, block ir.Dim) ir.Dim {
	agree("a size and its whole blocks", d, d.Div(block).Mul(block))
	return d.Div(block)
}

// shuffle makes the first output of the first input, seen with other dims and transposed.
func (c *call) shuffle(dims []int, perm ...int) {
	shape := c.outShape(0)
	c.setOut(0, c.pick(c.in(0), strided.Dense(dims).Transpose(perm)).Reshape(shape...))
}

// batchFactor is the loop of an operator whose first input and output begin with a batch axis.
func batchFactor(c *inference) []Factor {
	return []Factor{c.factor("batch", c.shape(0)[0], []int{0}, 0)}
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

// lengths returns an input that holds the lengths of sequences.
func (c *call) lengths(i, longest int) []int {
	lengths := tensor.Values[int](c.in(i))
	for _, length := range lengths {
		if length < 0 || length > longest {
			failf("a sequence length of %d is not from 0 to %d", length, longest)
		}
	}
	return lengths
}

func bindTrilu(n node) rules {
	upper := n.flag("upper", true)
	return rules{
		infer: func(c *inference) { c.out[0].Shape = c.ranked(0, 2, tensor.MaxRank) },
		run: func(c *call) {
			in, out, k := c.in(0), c.out(0), 0
			rows, columns := in.Shape()[in.Rank()-2], in.Shape()[in.Rank()-1]
			if c.has(1) {
				k = min(max(only[int]("k", c.inputs[1]), -rows), columns)
			}
			c.Pool.For(in.Len()/max(columns, 1), rowGrain(columns), func(first, end int) {
				for row := first; row < end; row++ {
					lo, hi := 0, min(max(row%rows+k+1, 0), columns)
					if upper {
						lo, hi = min(max(row%rows+k, 0), columns), columns
					}
					if at, w := row*columns, in.DType().Width(); w == 0 {
						copy(tensor.Data[string](out)[at+lo:at+hi], tensor.Data[string](in)[at+lo:])
					} else {
						clear(out.Bytes()[at*w : (at+columns)*w])
						copy(out.Bytes()[(at+lo)*w:(at+hi)*w], in.Bytes()[(at+lo)*w:])
					}
				}
			})
		},
		factors: func(c *inference) []Factor { return factorsBeside(c, -2, -1) },
	}
}

func bindEyeLike(n node) rules {
	dtype, k := n.dtype("dtype", tensor.Undefined), n.int("k", 0)
	return rules{
		infer: func(c *inference) {
			c.out[0].DType = cmp.Or(dtype, c.in[0].DType)
			c.out[0].Shape = c.ranked(0, 2, 2)
		},
		run: func(c *call) {
			out := c.out(0)
			ones, columns := scratch[uint8](out.Len()), out.Shape()[1]
			for row := range out.Shape()[0] {
				if row+k >= 0 && row+k < columns {
					ones[row*columns+row+k] = 1
				}
			}
			tensor.WriteFrom(out, ones, true)
		},
	}
}

func bindOneHot(n node) rules {
	axis := n.int("axis", -1)
	return rules{
		infer: func(c *inference) {
			c.out[0].DType = c.in[2].DType
			agree("the number of values and 2", c.in[2].Shape.Count(), ir.Const(2))
			depth := ir.Unknown
			if value := c.in[1].Value; value != nil {
				depth = ir.Const(only[int]("the depth", value))
			} else if dims := c.in[1].Dims(); len(dims) == 1 {
				depth = dims[0]
			}
			c.out[0].Shape = stacked(c.in[0].Type, axis, depth).Shape
		},
		run: func(c *call) {
			out := c.out(0)
			_, depth, inner := around(out.Shape(), axisOf(axis, out.Rank()))
			c.expand(out, c.in(2).Span(0, 1).Reshape())
			on := c.in(2).Span(1, 2).Bytes()
			for i, index := range tensor.Values[int](c.in(0)) {
				if index >= -depth && index < depth {
					copy(out.Bytes()[((i/inner*depth+(index+depth)%depth)*inner+i%inner)*len(on):], on)
				}
			}
		},
		moves: func(input int) bool { return input == 2 },
	}
}
