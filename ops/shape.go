package ops

import (
	"slices"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// The operators that read a shape, or give a tensor another.
func init() {
	register(
		op{name: "Identity", since: 1, inputs: 1, bind: is(rules{
			infer:   func(c *inference) { c.out[0] = c.in[0] },
			run:     func(c *call) { c.setOut(0, c.inputs[0]) },
			flops:   free,
			factors: elementwiseFactors,
		})},
		op{name: "Shape", since: 1, inputs: 1, bind: bindShape},
		op{name: "Size", since: 1, inputs: 1, bind: is(fromShape(func(c *inference) {
			c.out[0].Type = ir.TensorType(tensor.Int64)
			c.out[0].setDims([]ir.Dim{c.shape(0).Count()})
		}))},
		op{name: "Reshape", since: 5, inputs: 2, bind: bindReshape},
		op{name: "Flatten", since: 1, inputs: 1, bind: bindFlatten},
		op{name: "Squeeze", since: 1, inputs: 1, bind: bindSqueeze},
		op{name: "Unsqueeze", since: 1, inputs: 1, bind: bindUnsqueeze},
	)
}

// fromShape returns the rules of an operator whose shape rule works out the content as well.
func fromShape(infer func(c *inference)) rules {
	return rules{infer: infer, run: func(c *call) { c.setOut(0, c.inferred().out[0].Value) }, flops: free}
}

func bindShape(n node) rules {
	start, end := n.int("start", 0), n.int("end", tensor.MaxRank)
	return fromShape(func(c *inference) {
		c.out[0].Type = ir.TensorType(tensor.Int64, ir.Unknown)
		shape := c.shape(0)
		first, length := sliceSpan(len(shape), start, end, 1)
		c.setShape(0, ir.Const(length))
		c.out[0].setDims(shape[first : first+length])
	})
}

// reshaping returns the rules of an operator that keeps the elements and their order.
func reshaping(shape func(c *inference) ir.Shape) rules {
	return rules{
		infer:   func(c *inference) { c.setShape(0, shape(c)...) },
		run:     func(c *call) { c.setOut(0, c.in(0).Reshape(c.outShape(0)...)) },
		moves:   firstInput,
		factors: reshapeFactors,
	}
}

func bindReshape(n node) rules {
	allowZero := n.flag("allowzero", false)
	r := reshaping(func(c *inference) ir.Shape {
		shape, in, open := slices.Clone(c.dims(1)), c.in[0].Shape, none
		for i, d := range shape {
			switch size, ok := d.Int(); {
			case !ok || size > 0 || size == 0 && allowZero:
			case size == -1 && open == none:
				open, shape[i] = i, ir.Const(1)
			case size == 0 && in == nil:
				shape[i] = ir.Unknown
			case size == 0 && i < len(in):
				shape[i] = in[i]
			default:
				failf("cannot reshape %v to %v", in, c.dims(1))
			}
		}
		if open != none {
			shape[open] = quotient(in, shape)
		}
		if from, to := in.Count(), shape.Count(); from.IsConst() && to.IsConst() && from != to {
			failf("cannot reshape %v to %v", in, c.dims(1))
		}
		return shape
	})
	r.factors = func(c *inference) []Factor {
		// A 0 in the target copies a size, which must not be one that the cut changes.
		return slices.DeleteFunc(reshapeFactors(c), func(f Factor) bool {
			target, axis := c.dims(1), f.In[0].Axis
			return !allowZero && axis != f.Out[0].Axis && axis < len(target) && target[axis] == ir.Const(0)
		})
	}
	r.adapt = func(p *Part) { p.setTarget(1) }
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
		failf("the size of -1 is undefined beside a size of 0")
	}
	return dividend.Count().Div(rest.Count())
}

// reshapeFactors finds the loops that survive a reshape: the stretches of the flattened index that
// lie within one constant axis on both sides. It works from the last axis, where sizes are constant,
// and goes on past symbolic ones as long as both sides have them alike.
func reshapeFactors(c *inference) []Factor {
	var factors []Factor
	in, out := c.shape(0), c.out[0].Shape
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
			return factors
		}
		inLeft, outLeft = inLeft.Div(step), outLeft.Div(step)
		if in[i].IsConst() && out[o].IsConst() {
			f := c.factor(axisName(o), step, []int{i}, o)
			f.In[0].Outer, f.Out[0].Outer = size(inLeft), size(outLeft)
			factors = append(factors, f)
		}
	}
}

func divides(d, multiple ir.Dim) bool {
	return multiple != ir.Const(0) && multiple.Div(d).Mul(d).Same(multiple)
}

func bindFlatten(n node) rules {
	axis := n.int("axis", 1)
	return reshaping(func(c *inference) ir.Shape {
		c.out[0].Shape = ir.UnknownShape(2)
		shape := c.shape(0)
		at := len(shape)
		if axis != at {
			at = axisOf(axis, len(shape))
		}
		return ir.Shape{shape[:at].Count(), shape[at:].Count()}
	})
}

func bindSqueeze(n node) rules {
	axes := n.list("axes", 1, 13)
	r := reshaping(func(c *inference) (kept ir.Shape) {
		shape, named := c.shape(0), axes(c)
		for axis, dropped := range axisSet(named, len(shape)) {
			if dropped {
				agree("a squeezed size and 1", shape[axis], ir.Const(1))
			} else if len(named) > 0 || size(shape[axis]) != 1 {
				kept = append(kept, shape[axis])
			}
		}
		return kept
	})
	r.factors = func(c *inference) []Factor {
		if len(axes(c)) == 0 { // it would also drop an axis that a cut leaves at 1
			return nil
		}
		return reshapeFactors(c)
	}
	return r
}

func bindUnsqueeze(n node) rules {
	axes := n.list("axes", 1, 13)
	return reshaping(func(c *inference) (grown ir.Shape) {
		rest, named := c.shape(0), axes(c)
		for _, inserted := range axisSet(named, len(rest)+len(named)) {
			if inserted {
				grown = append(grown, ir.Const(1))
			} else if len(rest) == 0 {
				failf("its axes %v repeat", named)
			} else {
				grown, rest = append(grown, rest[0]), rest[1:]
			}
		}
		return grown
	})
}
