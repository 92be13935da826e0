package ops

import (
	"cmp"
	"math"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// The operators that make a tensor from a few numbers.
func init() {
	register(
		op{name: "Constant", since: 1, bind: bindConstant},
		op{name: "ConstantOfShape", since: 9, inputs: 1, bind: bindConstantOfShape},
		op{name: "Range", since: 11, inputs: 3, bind: is(rules{infer: inferRange, run: runRange, widens: true})},
		op{name: "EyeLike", since: 9, inputs: 1, bind: bindEyeLike},
		op{name: "OneHot", since: 9, inputs: 3, bind: bindOneHot},
	)
}

func bindConstant(n node) rules {
	w := n.Output(0).Constant()
	if w == nil {
		failf("it needs exactly one attribute, with its value")
	}
	return rules{
		infer: func(c *inference) { c.out[0] = factOfWeight(w) },
		run:   func(c *call) { c.setOut(0, w.Load()) },
		flops: free,
	}
}

func bindConstantOfShape(n node) rules {
	fill := attr(n, "value", tensor.Constant(tensor.Scalar[float32](0))).Load()
	if fill.Len() != 1 {
		failf("its value must be one element, not %v", fill)
	}
	return rules{
		infer: func(c *inference) {
			c.out[0].DType = fill.DType()
			c.setShape(0, c.dims(0)...)
		},
		run: func(c *call) { c.expand(c.out(0), fill.Reshape()) },
	}
}

func inferRange(c *inference) {
	c.out[0].Type = ir.TensorType(c.sharedType(0, 1, 2), ir.Unknown)
	delta := only[float64]("the step", c.value(2))
	if delta == 0 {
		failf("it has a step of 0")
	}
	if c.out[0].DType.IsFloat() {
		steps := math.Ceil((only[float64]("the limit", c.value(1)) - only[float64]("the start", c.value(0))) / delta)
		if !(steps < 1<<62) {
			failf("it would have %v elements", steps)
		}
		c.setShape(0, ir.Const(int(max(steps, 0))))
		return
	}
	span, step := c.single(1).Sub(c.single(0)), only[int]("the step", c.value(2))
	if step < 0 {
		span, step = span.Mul(ir.Const(-1)), -step
	}
	if length, ok := span.Int(); ok {
		c.setShape(0, ir.Const(either(length > 0, (length-1)/step+1, 0)))
	} else if span.AtLeast(0) {
		c.setShape(0, span.Div(ir.Const(step)))
	}
}

func runRange(c *call) { loopsOf(c.in(0)).countUp(c, c.out(0), c.in(0), c.in(2)) }

func (numbers[T]) countUp(c *call, out, start, step *tensor.Tensor) {
	dst, first, delta := tensor.Data[T](out), tensor.Data[T](start)[0], tensor.Data[T](step)[0]
	c.Pool.For(len(dst), grain, func(lo, hi int) {
		part, first, delta := dst[lo:hi], first, delta
		for i := range part {
			part[i] = T(T(lo+i)*delta) + first //nolint:unconvert // it forbids a fused multiply-add
		}
	})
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
					at := (i/inner*depth+(index+depth)%depth)*inner + i%inner
					copy(out.Bytes()[at*len(on):], on)
				}
			}
		},
		moves: func(input int) bool { return input == 2 },
	}
}
