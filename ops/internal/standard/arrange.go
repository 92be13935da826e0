package standard

import (
	"slices"

	"github.com/onnxsplit/onnxsplit/internal/kernel/strided"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops/internal/op"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// The operators that lay elements out in a fixed pattern.
func init() {
	op.Register(
		op.Record{Name: "Transpose", Since: 1, Inputs: 1, Bind: bindTranspose}.InHalf().With(op.KeepsRank|op.Rearranges),
		op.Record{Name: "Expand", Since: 8, Inputs: 2, Bind: op.Always(expandRules)}.Taking(expandScratch).InHalf().With(op.Selects|op.Steered).SizedBy(1),
		op.Record{Name: "Tile", Since: 1, Inputs: 2, Bind: bindTile}.With(op.Selects).SizedBy(1),
		op.Record{Name: "DepthToSpace", Since: 1, Inputs: 1, Bind: bindDepthToSpace}.With(op.Rearranges),
		op.Record{Name: "SpaceToDepth", Since: 1, Inputs: 1, Bind: bindSpaceToDepth}.With(op.Rearranges),
		op.Record{Name: "ReverseSequence", Since: 10, Inputs: 2, Bind: bindReverseSequence}.InHalf().
			Indexing(op.Index{Input: 1, AxisAttr: "time_axis", Lengths: true}),
		op.Record{Name: "Trilu", Since: 14, Inputs: 1, Bind: bindTrilu}.With(op.Exact),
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

func bindTranspose(n op.Node) op.Rules {
	n.Uses("perm")
	return op.Rules{
		Infer: func(c *op.Inference) {
			in := c.Shape(0)
			perm, out := Permutation(n.Node, len(in)), make(ir.Shape, len(in))
			if !slices.Equal(slices.Sorted(slices.Values(perm)), op.IndexRange(0, len(in))) {
				op.Failf("perm %v is not a permutation of %d axes", perm, len(in))
			}
			for i, axis := range perm {
				out[i] = in[axis]
			}
			c.Out[0].Shape = out
		},
		Run: op.PickViews,
		View: func(_ *op.Inference, in strided.View, _ int) strided.View {
			return in.Transpose(Permutation(n.Node, len(in.Dims)))
		},
		Moves: op.FirstInput,
		Factors: func(c *op.Inference) (factors []op.Factor) {
			for i, axis := range Permutation(n.Node, len(c.Shape(0))) {
				factors = append(factors, c.Factor(op.AxisName(i), c.Shape(0)[axis], []int{axis}, i))
			}
			return factors
		},
	}
}

var expandRules = op.Rules{
	Infer: func(c *op.Inference) { c.Out[0].Shape = op.Broadcast(c.Shape(0), c.Dims(1)) },
	Run:   op.PickViews,
	View: func(c *op.Inference, in strided.View, _ int) strided.View {
		shape, _ := c.Out[0].Shape.Ints()
		return in.Broadcast(shape)
	},
	Moves: op.FirstInput,
	Factors: func(c *op.Inference) (factors []op.Factor) {
		for axis, d := range c.Out[0].Shape {
			f := c.Factor(op.AxisName(axis), d, []int{op.BroadcastAxis(c.Shape(0), c.Out[0].Shape, axis)}, axis)
			f.Spelled = []int{1}
			factors = append(factors, f)
		}
		return factors
	},
	Adapt: func(p *op.Part) { p.SetTarget(1) },
}

func bindTile(n op.Node) op.Rules {
	repeats := func(c *op.Inference) ir.Shape { return c.Dims(1) }
	if n.Opset < 6 { // its inputs are then one number of repeats, and an axis
		n.RequireInputs(2)
		repeats = func(c *op.Inference) ir.Shape {
			ones := slices.Repeat(ir.Shape{ir.Const(1)}, len(c.Shape(0)))
			return ones.With(op.AxisOf(op.ScalarOf[int]("the axis", c.Value(2)), len(ones)), ir.Const(op.ScalarOf[int]("the repeats", c.Value(1))))
		}
	}
	return op.Rules{
		Infer: func(c *op.Inference) {
			c.Out[0].Shape = ir.UnknownShape(len(c.Shape(0)))
			if len(repeats(c)) != len(c.Shape(0)) {
				op.Failf("it has %d repeats for %d axes", len(repeats(c)), len(c.Shape(0)))
			}
			for axis, times := range repeats(c) {
				c.Out[0].Shape[axis] = c.Shape(0)[axis].Mul(times)
			}
		},
		Run: func(c *op.Call) {
			out, in := c.Out(0), op.ViewOf(c.In(0))
			if out.Len() == 0 {
				return
			}
			var from strided.View
			for axis, d := range in.Dims {
				from.Dims, from.Strides = append(from.Dims, out.Shape()[axis]/d, d), append(from.Strides, 0, in.Strides[axis])
			}
			c.CopyView(out, strided.Dense(from.Dims), c.In(0), from)
		},
		Moves: op.FirstInput,
		Factors: func(c *op.Inference) []op.Factor {
			return slices.DeleteFunc(op.FactorsBeside(c), func(f op.Factor) bool { return repeats(c)[f.In[0].Axis] != ir.Const(1) })
		},
	}
}

// shuffle makes the first output of the first input, seen with other dims and transposed.
func shuffle(c *op.Call, dims []int, perm ...int) {
	shape := c.OutShape(0)
	c.SetOut(0, c.Pick(c.In(0), strided.Dense(dims).Transpose(perm)).Reshape(shape...))
}

func bindDepthToSpace(n op.Node) op.Rules {
	b, depthFirst := n.Positive("blocksize"), n.OneOf("mode", "DCR", "CRD") == "DCR"
	return op.Rules{
		Infer: func(c *op.Inference) {
			s, block := c.Ranked(0, 4, 4), ir.Const(b)
			c.SetShape(0, s[0], op.InBlocks(s[1], block.Mul(block)), s[2].Mul(block), s[3].Mul(block))
		},
		Run: func(c *op.Call) {
			if channels, s := c.OutShape(0)[1], c.In(0).Shape(); depthFirst {
				shuffle(c, []int{s[0], b, b, channels, s[2], s[3]}, 0, 3, 4, 1, 5, 2)
			} else {
				shuffle(c, []int{s[0], channels, b, b, s[2], s[3]}, 0, 1, 4, 2, 5, 3)
			}
		},
		Moves:   op.FirstInput,
		Factors: blockFactors(op.Window{Up: b, Down: 1}),
	}
}

// blockFactors are the loops of an operator that trades channels for rows and columns.
func blockFactors(w op.Window) func(c *op.Inference) []op.Factor {
	return func(c *op.Inference) []op.Factor { return append(op.BatchFactor(c), c.Sliding(2, w), c.Sliding(3, w)) }
}

func bindSpaceToDepth(n op.Node) op.Rules {
	b, depthFirst := n.Positive("blocksize"), n.OneOf("mode", "DCR", "CRD") == "DCR"
	return op.Rules{
		Infer: func(c *op.Inference) {
			s, block := c.Ranked(0, 4, 4), ir.Const(b)
			c.SetShape(0, s[0], s[1].Mul(block).Mul(block), op.InBlocks(s[2], block), op.InBlocks(s[3], block))
		},
		Run: func(c *op.Call) {
			out, s := c.OutShape(0), c.In(0).Shape()
			shuffle(c, []int{s[0], s[1], out[2], b, out[3], b}, op.Either(depthFirst, []int{0, 3, 5, 1, 2, 4}, []int{0, 1, 3, 5, 2, 4})...)
		},
		Moves:   op.FirstInput,
		Factors: blockFactors(op.Window{Up: 1, Down: b, After: b - 1}),
	}
}

func bindReverseSequence(n op.Node) op.Rules {
	batch, time := n.Int("batch_axis", 1), n.Int("time_axis", 0)
	if min(batch, time) != 0 || max(batch, time) != 1 {
		op.Failf("its batch_axis and time_axis must be 0 and 1, in either order")
	}
	return op.Rules{
		Infer: func(c *op.Inference) {
			c.Out[0].Shape = c.Ranked(0, 2, tensor.MaxRank)
			op.Agree("the batch size and the number of lengths", c.Shape(0)[batch], c.Shape(1).Count())
		},
		Run: func(c *op.Call) {
			shape, lengths := c.OutShape(0), c.Lengths(1, c.In(0).Shape()[time])
			copyRows(c, tensor.Count(shape[2:]), func(first int, rows []int) {
				for i := range rows {
					at := [2]int{(first + i) / shape[1], (first + i) % shape[1]}
					if length := lengths[at[batch]]; at[time] < length {
						at[time] = length - 1 - at[time]
					}
					rows[i] = at[0]*shape[1] + at[1]
				}
			})
		},
		Moves: op.FirstInput,
	}
}

func bindTrilu(n op.Node) op.Rules {
	upper := n.Flag("upper", true)
	return op.Rules{
		Infer: func(c *op.Inference) { c.Out[0].Shape = c.Ranked(0, 2, tensor.MaxRank) },
		Run: func(c *op.Call) {
			in, out := c.In(0), c.Out(0)
			rows, columns, width := in.Shape()[in.Rank()-2], in.Shape()[in.Rank()-1], in.DType().Width()
			k := min(max(op.ScalarOr(c, 1, 0), -rows), columns)
			c.EachRow(in, func(row, start, end int) {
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
		Factors: func(c *op.Inference) []op.Factor { return op.FactorsBeside(c, -2, -1) },
	}
}
