package standard

import (
	"math"

	"github.com/onnxsplit/onnxsplit/internal/kernel"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops/internal/op"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// The activation functions, and Dropout.
func init() {
	op.Register(
		unary("Relu", 1, rectifier).AsEpilogue().With(op.KeepsLevel|op.NonNegative|op.Clamps|op.Kinks),
		unary("Sigmoid", 1, Logistic).With(op.NonNegative|op.Bends|op.Saturates),
		unary("Softplus", 1, Function{exact: softplus, fast: kernel.Softplus}).With(op.Bends),
		unary("Softsign", 1, softsign),
		unary("Mish", 18, gated(softTanh)).Taking(op.ResultCopy).With(op.Bends),
		unary("HardSwish", 14, hardSwish(1.0/6, 0.5)).Taking(op.ResultCopy).With(op.Bends),
		tunable("HardSigmoid", 1, func(n op.Node) Function { return hardSigmoid(n.Float("alpha", 0.2), n.Float("beta", 0.5)) }).With(op.Bends),
		tunable("Swish", 24, swishOf).Taking(op.ResultCopy).With(op.Bends),
		tunable("LeakyRelu", 1, func(n op.Node) Function { return leakyRelu(n.Float("alpha", 0.01)) }).With(op.Bends),
		tunable("Gelu", 20, geluOf).Taking(BiasScratch).With(op.Bends),
		tunable("Elu", 1, func(n op.Node) Function { return exponentialUnit(1, n.Float("alpha", 1), 1) }).With(op.Bends),
		tunable("Celu", 12, func(n op.Node) Function { return exponentialUnit(1, n.Float("alpha", 1), n.Float("alpha", 1)) }).InHalf().With(op.Bends),
		tunable("Selu", 1, func(n op.Node) Function {
			if n.Opset < 6 {
				return exponentialUnit(n.Float("gamma", 1.0507), n.Float("alpha", 1.6732), 1)
			}
			return exponentialUnit(n.Float("gamma", 1.05070102214813232421875), n.Float("alpha", 1.67326319217681884765625), 1)
		}).With(op.Bends),
		tunable("ThresholdedRelu", 10, func(n op.Node) Function { return thresholdedRelu(n.Float("alpha", 1)) }).With(op.Kinks).Bounded("alpha"),
		tunable("Shrink", 9, shrinkOf).InHalf().With(op.Kinks).Bounded("lambd"),
		gatedUnit("SwiGLU", 28, swishOf).Taking(op.ResultCopy),
		gatedUnit("GeGLU", 29, geluOf).Taking(op.ResultCopy),
		op.Record{Name: "Dropout", Since: 1, Revised: []int{10}, Inputs: 1, Draws: mayDrop, Bind: bindDropout}.Taking(op.PerElement(0, 1)).With(op.KeepsRank),
	)
}

var (
	rectifier = Function{
		exact: func(x float64) float64 { return max(x, 0) }, fast: kernel.Relu,
		whole: func(c *op.Call, x *tensor.Tensor) *tensor.Tensor { return Combine(c, x, larger, op.ScalarLike(x, 0)) },
	}
	Logistic = Function{exact: func(x float64) float64 { return 1 / (1 + math.Exp(-x)) }, fast: kernel.Sigmoid}
	softTanh = Function{exact: func(x float64) float64 { return math.Tanh(softplus(x)) }, fast: func(dst, x []float32) {
		kernel.Softplus(dst, x)
		kernel.Tanh(dst, dst)
	}}
	softsign = Function{exact: func(x float64) float64 { return x / (1 + math.Abs(x)) }, fast: kernel.Softsign}
	Gelu     = Function{exact: func(x float64) float64 { return x * math.Erfc(-x/math.Sqrt2) / 2 }, fast: kernel.Gelu}
	GeluTanh = Function{fast: kernel.GeluTanh, exact: func(x float64) float64 {
		return x * (1 + math.Tanh(math.Sqrt2/math.SqrtPi*(x+0.044715*x*x*x))) / 2
	}}
)

func swishOf(n op.Node) Function { return Swish(n.Float("alpha", 1)) }

func geluOf(n op.Node) Function {
	return op.Choice(n, "approximate", "none", map[string]Function{"none": Gelu, "tanh": GeluTanh})
}

// gatedUnit returns an operator that multiplies an activation of its first input by its second, of the same shape.
func gatedUnit(name string, since int, decode func(n op.Node) Function) op.Record {
	return op.Record{Name: name, Since: since, Inputs: 2, Bind: func(n op.Node) op.Rules {
		gate := decode(n)
		return op.Rules{
			Infer: func(c *op.Inference) {
				c.Out[0].DType = c.SharedType(0, 1)
				op.SameShape(c)
				c.Shaped(1, c.Shape(0)...)
			},
			Run: func(c *op.Call) {
				c.Inferred()
				c.SetOut(0, Update(c, Apply(c, gate, c.In(0)), Times, c.In(1)))
			},
			Widens:  true,
			Factors: op.ElementwiseFactors,
		}
	}}
}

func softplus(x float64) float64 { return max(x, 0) + math.Log1p(math.Exp(-math.Abs(x))) }

func thresholdedRelu(alpha float32) Function {
	return Function{
		exact: func(x float64) float64 { return op.Either(x > float64(alpha), x, 0) },
		fast:  func(dst, x []float32) { kernel.Threshold(dst, x, alpha, 0) },
	}
}

func shrinkOf(n op.Node) Function {
	bias, limit := n.Float("bias", 0), n.Float("lambd", 0.5)
	return Function{
		exact: func(x float64) float64 {
			return op.Either(x < -float64(limit), x+float64(bias), op.Either(x > float64(limit), x-float64(bias), 0))
		},
		fast: func(dst, x []float32) { kernel.Shrink(dst, x, limit, bias) },
	}
}

func hardSigmoid(alpha, beta float32) Function {
	return Function{
		exact: func(x float64) float64 { return min(max(float64(alpha)*x+float64(beta), 0), 1) },
		fast:  func(dst, x []float32) { kernel.HardSigmoid(dst, x, alpha, beta) },
	}
}

func hardSwish(alpha, beta float32) Function {
	f := gated(hardSigmoid(alpha, beta))
	f.fast = func(dst, x []float32) { kernel.HardSwish(dst, x, alpha, beta) }
	return f
}

// gated returns x * gate(x).
func gated(gate Function) Function {
	return Function{
		exact: func(x float64) float64 { return x * gate.exact(x) },
		fast: func(dst, x []float32) {
			gate.fast(dst, x)
			kernel.Mul.Rows(dst, dst, x)
		},
	}
}

func Swish(alpha float32) Function {
	return gated(Function{
		exact: func(x float64) float64 { return Logistic.exact(float64(alpha) * x) },
		fast: func(dst, x []float32) {
			kernel.Mul.RowScalar(dst, x, alpha)
			kernel.Sigmoid(dst, dst)
		},
	})
}

func leakyRelu(alpha float32) Function {
	return Function{
		exact: func(x float64) float64 { return op.Either(x < 0, float64(alpha)*x, x) },
		fast:  func(dst, x []float32) { kernel.Leak.RowScalar(dst, x, alpha) },
	}
}

// exponentialUnit returns scale times: x if that is positive, else alpha * (e^(x/width) - 1).
func exponentialUnit(scale, alpha, width float32) Function {
	return Function{
		exact: func(x float64) float64 {
			return float64(scale) * (max(x, 0) + float64(alpha)*math.Expm1(min(x, 0)/float64(width)))
		},
		fast: func(dst, x []float32) {
			if kernel.Elu(dst, x, alpha, width); scale != 1 {
				kernel.Mul.RowScalar(dst, dst, scale)
			}
		},
	}
}

// mayDrop reports whether a Dropout can be in training mode.
func mayDrop(n *ir.Node) bool {
	if n.Opset < 7 {
		return ir.AttrOr(n, "is_test", 0) == 0
	}
	mode := n.Input(2).Constant()
	return n.Input(2) != nil && (mode == nil || mode.Len() != 1 || mode.DType() != tensor.Bool || op.Holds(mode.Load()))
}

func bindDropout(n op.Node) op.Rules {
	n.Uses("is_test", "ratio")
	n.Ignore("seed")
	return op.Rules{
		Infer: func(c *op.Inference) {
			if n.Opset >= 10 {
				c.SetDType(1, tensor.Bool)
			}
			c.SetShape(0, c.Shape(0)...)
			c.SetShape(1, c.Shape(0)...)
		},
		Run: func(c *op.Call) {
			training := n.Opset < 7 && !n.Flag("is_test", false) || c.Has(2) && op.Holds(c.In(2))
			ratio := float64(n.Float("ratio", 0.5))
			if c.Has(1) {
				ratio = op.ScalarOf[float64]("the ratio", c.In(1))
			}
			if training && ratio != 0 {
				op.Lackf("training mode")
			}
			if c.SetOut(0, c.In(0)); c.Wants(1) {
				c.Expand(c.Out(1), op.ScalarLike(c.Out(1), 1))
			}
		},
		Flops: op.NoFlops,
		// Parts would draw other masks than the whole.
		Factors: func(c *op.Inference) []op.Factor { return op.Either(mayDrop(n.Node), nil, op.FactorsBeside(c)) },
	}
}
