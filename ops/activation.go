package ops

import (
	"math"
	"slices"

	"github.com/onnxsplit/onnxsplit/internal/kernel"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// The activation functions, and Dropout.
func init() {
	register(
		unary("Relu", 6, rectifier),
		unary("Sigmoid", 6, logistic),
		unary("Softplus", 1, function{exact: softplus, fast: kernel.Softplus}),
		unary("Softsign", 1, function{exact: softsign}),
		unary("Mish", 18, gated(softTanh)),
		unary("HardSwish", 14, gated(hardSigmoid(1.0/6, 0.5))),
		tunable("HardSigmoid", 6, func(n node) function { return hardSigmoid(n.float("alpha", 0.2), n.float("beta", 0.5)) }),
		tunable("Swish", 24, func(n node) function { return swish(n.float("alpha", 1)) }),
		tunable("LeakyRelu", 6, func(n node) function { return leakyRelu(n.float("alpha", 0.01)) }),
		tunable("Gelu", 20, func(n node) function {
			return choice(n, "approximate", "none", map[string]function{"none": gelu, "tanh": geluTanh})
		}),
		tunable("Elu", 6, func(n node) function { return exponentialUnit(1, n.float("alpha", 1), 1) }),
		tunable("Celu", 12, func(n node) function { return exponentialUnit(1, n.float("alpha", 1), n.float("alpha", 1)) }),
		tunable("Selu", 6, func(n node) function {
			return exponentialUnit(n.float("gamma", 1.05070102214813232421875), n.float("alpha", 1.67326319217681884765625), 1)
		}),
		tunable("ThresholdedRelu", 10, func(n node) function { return thresholdedRelu(n.float("alpha", 1)) }),
		tunable("Shrink", 9, func(n node) function {
			bias, limit := float64(n.float("bias", 0)), float64(n.float("lambd", 0.5))
			return function{exact: func(x float64) float64 { return either(x < -limit, x+bias, either(x > limit, x-bias, 0)) }}
		}),
		op{name: "Dropout", since: 6, inputs: 1, bind: bindDropout},
	)
}

var (
	rectifier = function{
		exact: func(x float64) float64 { return max(x, 0) }, fast: kernel.Relu,
		whole: func(c *call, x *tensor.Tensor) *tensor.Tensor { return c.combine(x, larger, scalarLike(x, 0)) },
	}
	logistic = function{exact: func(x float64) float64 { return 1 / (1 + math.Exp(-x)) }, fast: kernel.Sigmoid}
	softTanh = function{exact: func(x float64) float64 { return math.Tanh(softplus(x)) }, fast: func(dst, x []float32) {
		kernel.Softplus(dst, x)
		kernel.Tanh(dst, dst)
	}}
	gelu     = function{exact: func(x float64) float64 { return x * math.Erfc(-x/math.Sqrt2) / 2 }, fast: kernel.Gelu}
	geluTanh = function{fast: kernel.GeluTanh, exact: func(x float64) float64 {
		return x * (1 + math.Tanh(math.Sqrt2/math.SqrtPi*(x+0.044715*x*x*x))) / 2
	}}
)

func softplus(x float64) float64 { return max(x, 0) + math.Log1p(math.Exp(-math.Abs(x))) }

func softsign(x float64) float64 { return x / (1 + math.Abs(x)) }

func thresholdedRelu(alpha float32) function {
	return function{exact: func(x float64) float64 { return either(x > float64(alpha), x, 0) }}
}

func hardSigmoid(alpha, beta float32) function {
	return function{
		exact: func(x float64) float64 { return min(max(float64(alpha)*x+float64(beta), 0), 1) },
		fast: func(dst, x []float32) {
			kernel.ScaleShift(dst, x, alpha, beta)
			kernel.Clamp(dst, dst, 0, 1)
		},
	}
}

// gated returns x * gate(x).
func gated(gate function) function {
	return function{
		exact: func(x float64) float64 { return x * gate.exact(x) },
		fast: func(dst, x []float32) {
			gate.fast(dst, x)
			kernel.Mul.Rows(dst, dst, x)
		},
	}
}

func swish(alpha float32) function {
	return gated(function{
		exact: func(x float64) float64 { return logistic.exact(float64(alpha) * x) },
		fast: func(dst, x []float32) {
			kernel.Mul.RowScalar(dst, x, alpha)
			kernel.Sigmoid(dst, dst)
		},
	})
}

func leakyRelu(alpha float32) function {
	f := function{exact: func(x float64) float64 { return either(x < 0, float64(alpha)*x, x) }}
	if alpha > 0 && alpha <= 1 {
		f.fast = func(dst, x []float32) {
			kernel.Mul.RowScalar(dst, x, alpha)
			kernel.Max.Rows(dst, dst, x)
		}
	}
	return f
}

// exponentialUnit returns scale times: x if that is positive, else alpha * (e^(x/width) - 1).
func exponentialUnit(scale, alpha, width float32) function {
	return function{
		exact: func(x float64) float64 {
			return float64(scale) * (max(x, 0) + float64(alpha)*math.Expm1(min(x, 0)/float64(width)))
		},
		fast: func(dst, x []float32) {
			kernel.Min.RowScalar(dst, x, 0)
			kernel.Div.RowScalar(dst, dst, width)
			kernel.Exp(dst, dst)
			kernel.ScaleShift(dst, dst, alpha, -alpha)
			addPositive(dst, x)
			kernel.Mul.RowScalar(dst, dst, scale)
		},
	}
}

// addPositive adds max(x, 0) to dst. A branch on the sign would be mispredicted half the time.
func addPositive(dst, x []float32) {
	positive := make([]float32, min(len(dst), 512))
	for part := range slices.Chunk(dst, cap(positive)) {
		kernel.Relu(positive[:len(part)], x)
		kernel.Add.Rows(part, part, positive)
		x = x[len(part):]
	}
}

func bindDropout(n node) rules {
	return rules{
		infer: func(c *inference) {
			if n.Opset >= 10 {
				c.setDType(1, tensor.Bool)
			}
			c.setShape(0, c.shape(0)...)
			c.setShape(1, c.shape(0)...)
		},
		run: func(c *call) {
			training := n.Opset < 7 && !n.flag("is_test", false) || c.has(2) && holds(c.in(2))
			ratio := float64(n.float("ratio", 0.5))
			if c.has(1) {
				ratio = only[float64]("the ratio", c.in(1))
			}
			if training && ratio != 0 {
				failf("training mode is not implemented; export the model for inference")
			}
			if c.setOut(0, c.in(0)); c.wants(1) {
				c.expand(c.out(1), scalarLike(c.out(1), 1))
			}
		},
		flops:   free,
		factors: func(c *inference) []Factor { return factorsBeside(c) },
	}
}
