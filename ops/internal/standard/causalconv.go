package standard

import (
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops/internal/op"
)

func init() {
	op.Register(op.Record{Name: "CausalConvWithState", Since: 27, Inputs: 2, Bind: bindCausalConv}.Taking(op.OperandCopies(2)).Renewing(3, 1))
}

// bindCausalConv binds a depthwise convolution over a sequence, whose state is the samples that the next call reaches back to.
func bindCausalConv(n op.Node) op.Rules {
	const weight, bias, past = 1, 2, 3
	dilation, activated := n.Int("dilation", 1), n.OneOf("activation", "none", "silu", "swish") != "none"
	if dilation < 1 || dilation > maxStep {
		op.Failf("its dilation must be from 1 to %d, not %d", maxStep, dilation)
	}
	state := func(c *op.Inference) ir.Shape {
		taps := c.Ranked(weight, 3, 3)[2]
		if taps == ir.Const(0) {
			op.Failf("its weight is empty")
		}
		return c.Ranked(0, 3, 3).With(2, taps.Sub(ir.Const(1)).Mul(ir.Const(dilation)))
	}
	return op.Rules{
		Infer: func(c *op.Inference) {
			c.SharedType(0, weight, bias, past)
			op.SameShape(c)
			shape := state(c)
			c.SetShape(1, shape...)
			c.Shaped(weight, shape[1], ir.Const(1), ir.Unknown)
			c.Shaped(bias, shape[1])
			c.Shaped(past, shape...)
		},
		Run: func(c *op.Call) {
			shape, _ := state(c.Inferred()).Ints()
			x, history := c.In(0), c.In(past)
			if history == nil {
				history = c.NewTensor(x.DType(), shape...)
				clear(history.Bytes())
			}
			samples, y := AfterPast(c, history, x), x
			if x.Len() > 0 {
				y = c.Eval("Conv", ir.Attrs("group", shape[1], "dilations", []int{dilation}), samples, c.In(weight), c.In(bias))
			}
			if activated {
				y = Apply(c, Swish(1), y)
			}
			c.SetOut(0, y)
			c.SetOut(1, c.Pick(samples, op.ViewOf(samples).Slice(2, x.Shape()[2], shape[2], 1)))
		},
		Widens: true,
		Flops:  func(c *op.Inference) float64 { return 2 * op.Count(c.Shape(0)) * op.Count(c.Shape(weight)[2:]) },
		Factors: func(c *op.Inference) []op.Factor {
			return []op.Factor{
				c.Factor("channels", c.Shape(weight)[0], []int{1, 0, 0, 1}, 1, 1),
				c.Factor("batch", c.Shape(0)[0], []int{0, op.None, op.None, 0}, 0, 0),
			}
		},
	}
}
