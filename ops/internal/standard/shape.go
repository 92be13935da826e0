package standard

import (
	"slices"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops/internal/op"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// The operators that read a shape, or give a tensor another.
func init() {
	op.Register(
		op.Record{Name: "Identity", Since: 1, Inputs: 1, Memory: op.Memory{Aliases: true, Dropped: true}, Bind: op.Always(op.Rules{
			Infer:   func(c *op.Inference) { c.Out[0] = c.In[0] },
			Run:     func(c *op.Call) { c.SetOut(0, c.Inputs[0]) },
			Flops:   op.NoFlops,
			Factors: op.ElementwiseFactors,
		})}.With(op.Elementwise|op.Rearranges),
		op.Record{Name: "Shape", Since: 1, Inputs: 1, Bind: bindShape}.InHalf().With(op.ReadsShape),
		op.Record{Name: "Size", Since: 1, Inputs: 1, Bind: op.Always(fromShape(func(c *op.Inference) {
			c.Out[0].Type = ir.TensorType(tensor.Int64)
			c.Out[0].SetDims([]ir.Dim{c.Shape(0).Count()})
		}))}.InHalf().With(op.ReadsShape),
		op.Record{Name: "Reshape", Since: 1, Inputs: 1, Memory: op.Memory{Aliases: true}, Bind: bindReshape}.With(op.Rearranges|op.Steered),
		op.Record{Name: "Flatten", Since: 1, Inputs: 1, Memory: op.Memory{Aliases: true}, Bind: bindFlatten}.With(op.Rearranges),
		op.Record{Name: "Squeeze", Since: 1, Inputs: 1, Memory: op.Memory{Aliases: true}, Bind: bindSqueeze}.With(op.Rearranges|op.Steered),
		op.Record{Name: "Unsqueeze", Since: 1, Inputs: 1, Memory: op.Memory{Aliases: true}, Bind: bindUnsqueeze}.With(op.Rearranges|op.Steered),
	)
}

// fromShape returns the rules of an operator whose shape rule works out the content as well.
func fromShape(infer func(c *op.Inference)) op.Rules {
	return op.Rules{Infer: infer, Run: func(c *op.Call) { c.SetOut(0, c.Inferred().Out[0].Value) }, Flops: op.NoFlops}
}

func bindShape(n op.Node) op.Rules {
	start, end := n.Int("start", 0), n.Int("end", tensor.MaxRank)
	return fromShape(func(c *op.Inference) {
		c.Out[0].Type = ir.TensorType(tensor.Int64, ir.Unknown)
		shape := c.Shape(0)
		first, length := sliceSpan(len(shape), start, end, 1)
		c.SetShape(0, ir.Const(length))
		c.Out[0].SetDims(shape[first : first+length])
	})
}

// reshaping returns the rules of an operator that keeps the elements and their order.
func reshaping(shape func(c *op.Inference) ir.Shape) op.Rules {
	return op.Rules{
		Infer:   func(c *op.Inference) { c.SetShape(0, shape(c)...) },
		Run:     func(c *op.Call) { c.SetOut(0, c.In(0).Reshape(c.OutShape(0)...)) },
		Moves:   op.FirstInput,
		Factors: reshapeFactors,
	}
}

func bindReshape(n op.Node) op.Rules {
	n.Uses("shape")
	allowZero := n.Flag("allowzero", false)
	target := func(c *op.Inference) ir.Shape { return c.Dims(1) }
	if n.Opset < 5 {
		target = func(*op.Inference) ir.Shape { return ir.ShapeOf(op.Required[[]int](n, "shape")...) }
	} else {
		n.RequireInputs(1)
	}
	r := reshaping(func(c *op.Inference) ir.Shape {
		shape, in, open := slices.Clone(target(c)), c.In[0].Shape, op.None
		for i, d := range shape {
			switch size, ok := d.Int(); {
			case !ok || size > 0 || size == 0 && allowZero:
			case size == -1 && open == op.None:
				open, shape[i] = i, ir.Const(1)
			case size == 0 && in == nil:
				shape[i] = ir.Unknown
			case size == 0 && i < len(in):
				shape[i] = in[i]
			default:
				op.Failf("cannot reshape %v to %v", in, target(c))
			}
		}
		if open != op.None {
			shape[open] = quotient(in, shape)
		}
		if from, to := in.Count(), shape.Count(); from.IsConst() && to.IsConst() && from != to {
			op.Differ(from, to, "cannot reshape %v to %v", in, target(c))
		}
		return shape
	})
	r.Factors = func(c *op.Inference) []op.Factor {
		if n.Opset < 5 {
			return nil
		}
		// A 0 in the target copies a size, which must not be one that the cut changes.
		factors := slices.DeleteFunc(reshapeFactors(c), func(f op.Factor) bool {
			target, axis := c.Dims(1), f.In[0].Axis
			return !allowZero && axis != f.Out[0].Axis && axis < len(target) && target[axis] == ir.Const(0)
		})
		factors[len(factors)-1].Spelled = []int{1}
		return factors
	}
	r.Adapt = func(p *op.Part) {
		if p.SetTarget(1); p.Tile != nil && n.Opset >= 14 { // it spells every size, and an empty batch is one
			p.Node.SetAttr("allowzero", 1)
		}
	}
	return r
}

// quotient divides the sizes of two shapes. Equal dimensions cancel first, since not every product
// can be expressed.
func quotient(dividend, divisor ir.Shape) ir.Dim {
	dividend, rest := slices.Clone(dividend), ir.Shape{}
	for _, d := range divisor {
		if i := slices.IndexFunc(dividend, d.Same); i >= 0 && !d.IsConst() {
			dividend = slices.Delete(dividend, i, i+1)
		} else {
			rest = append(rest, d)
		}
	}
	if rest.Count() == ir.Const(0) {
		op.Failf("the size of -1 is undefined beside a size of 0")
	}
	return dividend.Count().Div(rest.Count())
}

// reshapeFactors finds the loops that survive a reshape: the stretches of the flattened index that
// lie within one constant axis on both sides. It works from the last axis, where sizes are constant,
// and goes on past symbolic ones as long as both sides have them alike.
func reshapeFactors(c *op.Inference) []op.Factor {
	var factors []op.Factor
	in, out := c.Shape(0), c.Out[0].Shape
	i, o := len(in), len(out)
	inLeft, outLeft := ir.Const(1), ir.Const(1) // what is left of the axes i and o
	for {
		for inLeft == ir.Const(1) && i > 0 {
			i--
			inLeft = in[i]
		}
		for outLeft == ir.Const(1) && o > 0 {
			o--
			outLeft = out[o]
		}
		step := inLeft
		if !divides(inLeft, outLeft) {
			step = outLeft
		}
		if step == ir.Const(1) || !divides(step, inLeft) || !divides(step, outLeft) {
			slices.Reverse(factors)
			all := c.Factor("elements", ir.Unknown, nil)
			all.TilesOnly, all.Regroups = true, true
			return append(factors, all)
		}
		inLeft, outLeft = inLeft.Div(step), outLeft.Div(step)
		if in[i].IsConst() && out[o].IsConst() {
			f := c.Factor(op.AxisName(o), step, []int{i}, o)
			f.In[0].Outer, f.Out[0].Outer, f.ShardsOnly = op.Size(inLeft), op.Size(outLeft), true
			factors = append(factors, f)
		}
	}
}

func divides(d, multiple ir.Dim) bool {
	return multiple != ir.Const(0) && multiple.Div(d).Mul(d).Same(multiple)
}

func bindFlatten(n op.Node) op.Rules {
	axis := n.Int("axis", 1)
	return reshaping(func(c *op.Inference) ir.Shape {
		c.Out[0].Shape = ir.UnknownShape(2)
		shape := c.Shape(0)
		at := len(shape)
		if axis != at {
			at = op.AxisOf(axis, len(shape))
		}
		return ir.Shape{shape[:at].Count(), shape[at:].Count()}
	})
}

func bindSqueeze(n op.Node) op.Rules {
	axes := n.IntsOrInput("axes", 1, 13)
	r := reshaping(func(c *op.Inference) (kept ir.Shape) {
		shape, named := c.Shape(0), axes(c)
		for axis, dropped := range op.AxisSet(named, len(shape)) {
			if dropped {
				op.Agree("a squeezed size and 1", shape[axis], ir.Const(1))
			} else if len(named) > 0 || op.Size(shape[axis]) != 1 {
				kept = append(kept, shape[axis])
			}
		}
		return kept
	})
	r.Factors = func(c *op.Inference) []op.Factor {
		if len(axes(c)) == 0 { // it would also drop an axis that a cut leaves at 1
			return nil
		}
		return reshapeFactors(c)
	}
	return r
}

func bindUnsqueeze(n op.Node) op.Rules {
	axes := n.IntsOrInput("axes", 1, 13)
	return reshaping(func(c *op.Inference) (grown ir.Shape) {
		rest, named := c.Shape(0), axes(c)
		for _, inserted := range op.AxisSet(named, len(rest)+len(named)) {
			if inserted {
				grown = append(grown, ir.Const(1))
			} else if len(rest) == 0 {
				op.Failf("its axes %v repeat", named)
			} else {
				grown, rest = append(grown, rest[0]), rest[1:]
			}
		}
		return grown
	})
}
