package standard

import (
	"math"

	"github.com/onnxsplit/onnxsplit/internal/kernel"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops/internal/op"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// The elementwise functions of one number.
func init() {
	op.Register(
		unary("Abs", 1, absolute).With(op.KeepsLevel|op.NonNegative|op.Kinks),
		unary("Neg", 1, Function{exact: func(x float64) float64 { return -x }, fast: kernel.Neg, whole: negated,
			symbolic: func(d []ir.Dim) ir.Dim { return d[0].Mul(ir.Const(-1)) }}),
		unary("Sign", 9, Function{exact: signum, fast: signs, whole: func(c *op.Call, x *tensor.Tensor) *tensor.Tensor {
			least := op.ScalarLike(x, op.Either(x.DType().IsSigned(), -1.0, 0))
			return Update(c, Combine(c, x, larger, least), smaller, op.ScalarLike(x, 1))
		}}).InHalf().With(op.Kinks),
		unary("BitwiseNot", 18, Function{whole: func(c *op.Call, x *tensor.Tensor) *tensor.Tensor {
			return Combine(c, x, bitXor, tensor.FromValues(x.DType(), []int{-1}))
		}}),
		unary("Ceil", 1, Function{exact: math.Ceil, fast: kernel.Ceil}).With(op.KeepsLevel|op.Rounds),
		unary("Floor", 1, Function{exact: math.Floor, fast: kernel.Floor}).With(op.KeepsLevel|op.Rounds),
		unary("Round", 11, Function{exact: math.RoundToEven, fast: kernel.RoundEven}).InHalf().With(op.KeepsLevel|op.Rounds),
		unary("Reciprocal", 1, reciprocal),
		unary("Sqrt", 1, squareRoot).With(op.Singular),
		unary("Exp", 1, exponential).With(op.NonNegative|op.Bends|op.Saturates),
		unary("Expm1", 29, Function{exact: math.Expm1, fast: kernel.Expm1}),
		unary("Log", 1, logarithm).With(op.Singular),
		unary("Log1p", 29, Function{exact: math.Log1p, fast: kernel.Log1p}),
		unary("Erf", 9, Function{exact: math.Erf, fast: kernel.Erf}).With(op.Bends|op.Saturates),
		unary("Sin", 7, Function{exact: math.Sin, fast: kernel.Sin}),
		unary("Cos", 7, Function{exact: math.Cos, fast: kernel.Cos}),
		unary("Tan", 7, Function{exact: math.Tan, fast: kernel.Tan}),
		unary("Asin", 7, Function{exact: math.Asin, fast: kernel.Asin}),
		unary("Acos", 7, Function{exact: math.Acos, fast: kernel.Acos}),
		unary("Atan", 7, Function{exact: math.Atan, fast: kernel.Atan}),
		unary("Sinh", 9, Function{exact: math.Sinh, fast: kernel.Sinh}),
		unary("Cosh", 9, Function{exact: math.Cosh, fast: kernel.Cosh}),
		unary("Tanh", 1, hyperbolicTangent).With(op.Bends|op.Saturates),
		unary("Asinh", 9, Function{exact: math.Asinh, fast: kernel.Asinh}),
		unary("Acosh", 9, Function{exact: math.Acosh, fast: kernel.Acosh}),
		unary("Atanh", 9, Function{exact: math.Atanh, fast: kernel.Atanh}),
	)
}

// Function is a function of one number, in the forms that the element types need.
type Function struct {
	exact    func(x float64) float64
	fast     func(dst, x []float32)                            // if not nil, serves float32; dst is not x
	whole    func(c *op.Call, x *tensor.Tensor) *tensor.Tensor // if not nil, serves integers
	symbolic op.Symbolic
}

var (
	reciprocal        = Function{exact: func(x float64) float64 { return 1 / x }, fast: kernel.Reciprocal}
	squareRoot        = Function{exact: math.Sqrt, fast: kernel.Sqrt}
	exponential       = Function{exact: math.Exp, fast: kernel.Exp}
	logarithm         = Function{exact: math.Log, fast: kernel.Log}
	hyperbolicTangent = Function{exact: math.Tanh, fast: kernel.Tanh}

	absolute = Function{
		exact: math.Abs, fast: kernel.Abs,
		whole: func(c *op.Call, x *tensor.Tensor) *tensor.Tensor {
			if !x.DType().IsSigned() {
				return x
			}
			return Update(c, negated(c, x), larger, x)
		},
		symbolic: func(d []ir.Dim) ir.Dim { return op.ExtremeDim(1)([]ir.Dim{d[0], d[0].Mul(ir.Const(-1))}) },
	}
)

func negated(c *op.Call, x *tensor.Tensor) *tensor.Tensor {
	return Combine(c, op.ScalarLike(x, 0), Minus, x)
}

// signs magnifies even a denormal beyond 1.
func signs(dst, x []float32) {
	kernel.ScaleShift(dst, x, 0x1p100, 0)
	kernel.ScaleShift(dst, dst, 0x1p100, 0)
	kernel.Clamp(dst, dst, -1, 1)
}

func signum(x float64) float64 {
	if x > 0 || x < 0 {
		return math.Copysign(1, x)
	}
	return math.Abs(x)
}

func unary(name string, since int, f Function) op.Record {
	return tunable(name, since, func(op.Node) Function { return f })
}

// tunable is unary for a function that has attributes.
func tunable(name string, since int, decode func(n op.Node) Function) op.Record {
	return op.Record{Name: name, Since: since, Inputs: 1, Traits: op.Elementwise, Bind: func(n op.Node) op.Rules {
		f := decode(n)
		r := Elementwise(f.symbolic, func(c *op.Call) { c.SetOut(0, Apply(c, f, c.In(0))) })
		if f.fast != nil {
			r.Row = func(dst []float32, in []op.Lane[float32]) { f.fast(dst, in[0].Data[:len(dst)]) }
		}
		return r
	}}
}

// Elementwise returns the rules of an operator whose result is typed like its one operand.
func Elementwise(f op.Symbolic, run func(c *op.Call)) op.Rules {
	return op.Rules{Infer: func(c *op.Inference) { op.InferBroadcast(c, f) }, Run: run, Widens: true, Factors: op.ElementwiseFactors}
}

// Apply returns f of each element of x.
func Apply(c *op.Call, f Function, x *tensor.Tensor) *tensor.Tensor {
	switch dtype := x.DType(); {
	case f.whole != nil && dtype.IsInt():
		return f.whole(c, x)
	case f.exact == nil || !dtype.IsFloat() && !dtype.IsInt():
		op.Failf("it cannot compute with %v", dtype)
	case dtype == tensor.Float32 && f.fast != nil:
		return op.MapRows(c, c.NewTensor(dtype, x.Shape()...), x, f.fast)
	case dtype == tensor.Float32:
		return mapExactly[float32](c, x, f.exact)
	}
	return c.Convert(mapExactly[float64](c, c.Convert(x, tensor.Float64), f.exact), x.DType())
}

func mapExactly[T float32 | float64](c *op.Call, x *tensor.Tensor, f func(float64) float64) *tensor.Tensor {
	return op.MapRows(c, c.NewTensor(x.DType(), x.Shape()...), x, func(dst, x []T) {
		for i, v := range x {
			dst[i] = T(f(float64(v)))
		}
	})
}
