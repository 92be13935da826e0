package standard

import (
	"cmp"
	"math"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops/internal/op"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// The operators that make a tensor from a few numbers.
func init() {
	op.Register(
		op.Record{Name: "Constant", Since: 1, Bind: bindConstant}.InHalf(),
		op.Record{Name: "ConstantOfShape", Since: 9, Inputs: 1, Bind: bindConstantOfShape}.InHalf().SizedBy(0),
		op.Record{Name: "Range", Since: 11, Inputs: 3, Bind: bindRange}.SizedBy(0, 1, 2),
		op.Record{Name: "EyeLike", Since: 9, Inputs: 1, Bind: bindEyeLike},
		op.Record{Name: "OneHot", Since: 9, Inputs: 3, Bind: bindOneHot}.Taking(op.PerElement(0, offsetBytes)),
	)
}

func bindConstant(n op.Node) op.Rules {
	n.Uses("value", "sparse_value", "value_int", "value_ints", "value_float", "value_floats", "value_string", "value_strings")
	w := n.Output(0).Constant()
	if w == nil {
		op.Failf("it needs exactly one attribute, with its value")
	}
	return op.Rules{
		Infer: func(c *op.Inference) { c.Out[0] = op.FactOfWeight(w) },
		Run:   func(c *op.Call) { c.SetOut(0, w.Load()) },
		Flops: op.NoFlops,
	}
}

func bindConstantOfShape(n op.Node) op.Rules {
	fill := op.AttrOr(n, "value", tensor.Constant(tensor.Scalar[float32](0))).Load()
	if fill.Len() != 1 {
		op.Failf("its value must be one element, not %v", fill)
	}
	return op.Rules{
		Infer: func(c *op.Inference) {
			c.Out[0].DType = fill.DType()
			c.SetShape(0, c.Dims(0)...)
		},
		Run: func(c *op.Call) { c.Expand(c.Out(0), fill.Reshape()) },
		Factors: func(c *op.Inference) (factors []op.Factor) {
			for axis, d := range c.Out[0].Shape {
				f := c.Factor(op.AxisName(axis), d, nil, axis)
				f.Spelled = []int{0}
				factors = append(factors, f)
			}
			return factors
		},
		Adapt: func(p *op.Part) { p.SetTarget(0) },
	}
}

func bindRange(n op.Node) op.Rules {
	if stash := n.DType("stash_type", tensor.Float32); stash != tensor.Float32 {
		op.Lackf("counting in %v", stash)
	}
	return op.Rules{Infer: inferRange, Run: runRange, Widens: true}
}

func inferRange(c *op.Inference) {
	c.Out[0].Type = ir.TensorType(c.SharedType(0, 1, 2), ir.Unknown)
	delta := op.ScalarOf[float64]("the step", c.Value(2))
	if delta == 0 {
		op.Failf("it has a step of 0")
	}
	if c.Out[0].DType.IsFloat() {
		steps := math.Ceil((op.ScalarOf[float64]("the limit", c.Value(1)) - op.ScalarOf[float64]("the start", c.Value(0))) / delta)
		if !(steps < 1<<62) {
			op.Failf("it would have %v elements", steps)
		}
		c.SetShape(0, ir.Const(int(max(steps, 0))))
		return
	}
	span, step := c.Single(1).Sub(c.Single(0)), op.ScalarOf[int]("the step", c.Value(2))
	if step < 0 {
		span, step = span.Mul(ir.Const(-1)), -step
	}
	c.SetShape(0, span.Sub(ir.Const(1)).FloorDiv(step).Add(ir.Const(1)).Max(ir.Const(0)))
}

func runRange(c *op.Call) { loopsOf(c.In(0)).countUp(c, c.Out(0), c.In(0), c.In(2)) }

func (numbers[T]) countUp(c *op.Call, out, start, step *tensor.Tensor) {
	dst, first, delta := tensor.Data[T](out), tensor.Data[T](start)[0], tensor.Data[T](step)[0]
	c.Pool.For(len(dst), op.Grain, func(lo, hi int) {
		part, first, delta := dst[lo:hi], first, delta
		for i := range part {
			part[i] = T(T(lo+i)*delta) + first //nolint:unconvert // it forbids a fused multiply-add
		}
	})
}

func bindEyeLike(n op.Node) op.Rules {
	dtype, k := n.DType("dtype", tensor.Undefined), n.Int("k", 0)
	return op.Rules{
		Infer: func(c *op.Inference) {
			c.Out[0].DType = cmp.Or(dtype, c.In[0].DType)
			c.Out[0].Shape = c.Ranked(0, 2, 2)
		},
		Run: func(c *op.Call) {
			out := c.Out(0)
			one, columns := op.ScalarLike(out, 1).Bytes(), out.Shape()[1]
			clear(out.Bytes())
			for row := range out.Shape()[0] {
				if row+k >= 0 && row+k < columns {
					copy(out.Bytes()[(row*columns+row+k)*len(one):], one)
				}
			}
		},
	}
}

func bindOneHot(n op.Node) op.Rules {
	axis := n.Int("axis", -1)
	return op.Rules{
		Infer: func(c *op.Inference) {
			c.Out[0].DType = c.In[2].DType
			op.Agree("the number of values and 2", c.In[2].Shape.Count(), ir.Const(2))
			depth := ir.Unknown
			if value := c.In[1].Value; value != nil {
				depth = ir.Const(op.ScalarOf[int]("the depth", value))
			} else if dims := c.In[1].Dims(); len(dims) == 1 {
				depth = dims[0]
			}
			c.Out[0].Shape = stacked(c.In[0].Type, axis, depth).Shape
		},
		Run: func(c *op.Call) {
			out := c.Out(0)
			_, depth, inner := op.Around(out.Shape(), op.AxisOf(axis, out.Rank()))
			c.Expand(out, c.In(2).Span(0, 1).Reshape())
			on := c.In(2).Span(1, 2).Bytes()
			for i, index := range tensor.Values[int](c.In(0)) {
				if index >= -depth && index < depth {
					at := (i/inner*depth+(index+depth)%depth)*inner + i%inner
					copy(out.Bytes()[at*len(on):], on)
				}
			}
		},
		Moves: func(input int) bool { return input == 2 },
	}
}
