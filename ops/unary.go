package ops

import (
	"math"

	"github.com/onnxsplit/onnxsplit/internal/kernel"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// The elementwise functions of one number.
func init() {
	register(
		unary("Abs", 6, absolute),
		unary("Neg", 6, function{exact: func(x float64) float64 { return -x }, fast: kernel.Neg, whole: negated,
			symbolic: func(d []ir.Dim) ir.Dim { return d[0].Mul(ir.Const(-1)) }}),
		unary("Sign", 9, function{exact: signum, fast: signs, whole: func(c *call, x *tensor.Tensor) *tensor.Tensor {
			least := scalarLike(x, either(x.DType().IsSigned(), -1.0, 0))
			return c.update(c.combine(x, larger, least), smaller, scalarLike(x, 1))
		}}),
		unary("BitwiseNot", 18, function{whole: func(c *call, x *tensor.Tensor) *tensor.Tensor {
			return c.combine(x, bitXor, tensor.FromValues(x.DType(), []int{-1}))
		}}),
		unary("Ceil", 6, function{exact: math.Ceil, fast: kernel.Ceil}),
		unary("Floor", 6, function{exact: math.Floor, fast: kernel.Floor}),
		unary("Round", 11, function{exact: math.RoundToEven, fast: kernel.RoundEven}),
		unary("Reciprocal", 6, reciprocal),
		unary("Sqrt", 6, squareRoot),
		unary("Exp", 6, function{exact: math.Exp, fast: kernel.Exp}),
		unary("Log", 6, logarithm),
		unary("Erf", 9, function{exact: math.Erf, fast: kernel.Erf}),
		unary("Sin", 7, function{exact: math.Sin, fast: kernel.Sin}),
		unary("Cos", 7, function{exact: math.Cos, fast: kernel.Cos}),
		unary("Tan", 7, function{exact: math.Tan}),
		unary("Asin", 7, function{exact: math.Asin}),
		unary("Acos", 7, function{exact: math.Acos}),
		unary("Atan", 7, function{exact: math.Atan}),
		unary("Sinh", 9, function{exact: math.Sinh}),
		unary("Cosh", 9, function{exact: math.Cosh}),
		unary("Tanh", 6, hyperbolicTangent),
		unary("Asinh", 9, function{exact: math.Asinh}),
		unary("Acosh", 9, function{exact: math.Acosh}),
		unary("Atanh", 9, function{exact: math.Atanh}),
	)
}

// function is a function of one number, in the forms that the element types need.
type function struct {
	exact    func(x float64) float64
	fast     func(dst, x []float32)                         // if not nil, serves float32; dst is not x
	whole    func(c *call, x *tensor.Tensor) *tensor.Tensor // if not nil, serves integers
	symbolic symbolic
}

var (
	reciprocal        = function{exact: func(x float64) float64 { return 1 / x }, fast: kernel.Reciprocal}
	squareRoot        = function{exact: math.Sqrt, fast: kernel.Sqrt}
	logarithm         = function{exact: math.Log, fast: kernel.Log}
	hyperbolicTangent = function{exact: math.Tanh, fast: kernel.Tanh}

	absolute = function{
		exact: math.Abs, fast: kernel.Abs,
		whole: func(c *call, x *tensor.Tensor) *tensor.Tensor {
			if !x.DType().IsSigned() {
				return x
			}
			return c.update(negated(c, x), larger, x)
		},
		symbolic: func(d []ir.Dim) ir.Dim { return extremeDim(1)([]ir.Dim{d[0], d[0].Mul(ir.Const(-1))}) },
	}
)

func negated(c *call, x *tensor.Tensor) *tensor.Tensor { return c.combine(scalarLike(x, 0), minus, x) }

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

func unary(name string, since int, f function) op {
	return tunable(name, since, func(node) function { return f })
}

// tunable is unary for a function that has attributes.
func tunable(name string, since int, decode func(n node) function) op {
	return op{name: name, since: since, inputs: 1, bind: func(n node) rules {
		f := decode(n)
		r := elementwise(f.symbolic, func(c *call) { c.setOut(0, c.apply(f, c.in(0))) })
		if f.fast != nil {
			r.row = func(dst []float32, in []lane[float32]) { f.fast(dst, in[0].data[:len(dst)]) }
		}
		return r
	}}
}

// elementwise returns the rules of an operator whose result is typed like its one operand.
func elementwise(f symbolic, run func(c *call)) rules {
	return rules{infer: func(c *inference) { inferBroadcast(c, f) }, run: run, widens: true, factors: elementwiseFactors}
}

// apply returns f of each element of x.
func (c *call) apply(f function, x *tensor.Tensor) *tensor.Tensor {
	switch dtype := x.DType(); {
	case f.whole != nil && dtype.IsInt():
		return f.whole(c, x)
	case f.exact == nil || !dtype.IsFloat() && !dtype.IsInt():
		failf("it cannot compute with %v", dtype)
	case dtype == tensor.Float32 && f.fast != nil:
		return mapRows(c, c.alloc(dtype, x.Shape()...), x, f.fast)
	case dtype == tensor.Float32:
		return mapExactly[float32](c, x, f.exact)
	}
	return c.convert(mapExactly[float64](c, c.convert(x, tensor.Float64), f.exact), x.DType())
}

func mapExactly[T float32 | float64](c *call, x *tensor.Tensor, f func(float64) float64) *tensor.Tensor {
	return mapRows(c, c.alloc(x.DType(), x.Shape()...), x, func(dst, x []T) {
		for i, v := range x {
			dst[i] = T(f(float64(v)))
		}
	})
}

// mapRows fills out from x and returns it. The rows are short enough to stay in the nearest cache
// over several passes.
func mapRows[R, T tensor.Element](c *call, out, x *tensor.Tensor, row func(dst []R, x []T)) *tensor.Tensor {
	const length = 2048
	dst, src := tensor.Data[R](out), tensor.Data[T](x)
	c.Pool.For(len(dst), grain, func(lo, hi int) {
		for ; lo < hi; lo += length {
			end := min(lo+length, hi)
			row(dst[lo:end], src[lo:end])
		}
	})
	return out
}
