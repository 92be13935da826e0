package kernel

import (
	"math"

	"github.com/onnxsplit/onnxsplit/internal/base/recast"
	"github.com/onnxsplit/onnxsplit/internal/kernel/simd"
)

// Exp sets dst to e^x.
func Exp(dst, x []float32) { cpu.Exp(dst, x[:len(dst)]) }

// Log sets dst to the natural logarithm of x.
func Log(dst, x []float32) { cpu.Log(dst, x[:len(dst)]) }

// Erf sets dst to the error function of x.
func Erf(dst, x []float32) { cpu.Erf(dst, x[:len(dst)]) }

// Tanh sets dst to the hyperbolic tangent of x.
func Tanh(dst, x []float32) { cpu.Tanh(dst, x[:len(dst)]) }

// Sigmoid sets dst to 1 / (1 + e^-x).
func Sigmoid(dst, x []float32) { cpu.Sigmoid(dst, x[:len(dst)]) }

// Gelu sets dst to x * (1 + erf(x/√2)) / 2. Like that formula, and like GeluTanh,
// it gives NaN for -Inf. Below -1 the error of both forms is bounded in
// absolute terms only, by 5e-8, and from -6 down Gelu may give -0.
func Gelu(dst, x []float32) { cpu.Gelu(dst, x[:len(dst)]) }

// GeluTanh sets dst to x * (1 + tanh(√(2/π) * (x + 0.044715x³))) / 2.
func GeluTanh(dst, x []float32) { cpu.GeluTanh(dst, x[:len(dst)]) }

// Relu sets dst to x, with zero in place of negative numbers.
func Relu(dst, x []float32) { Clamp(dst, x, 0, float32(math.Inf(1))) }

// Sqrt sets dst to the square root of x.
func Sqrt(dst, x []float32) { cpu.Sqrt(dst, x[:len(dst)]) }

// Reciprocal sets dst to 1 / x.
func Reciprocal(dst, x []float32) { cpu.Reciprocal(dst, x[:len(dst)]) }

// Softplus sets dst to log(1 + e^x).
func Softplus(dst, x []float32) { cpu.Softplus(dst, x[:len(dst)]) }

// Floor rounds x down.
func Floor(dst, x []float32) { cpu.Floor(dst, x[:len(dst)]) }

// Ceil rounds x up.
func Ceil(dst, x []float32) { cpu.Ceil(dst, x[:len(dst)]) }

// RoundEven rounds x to the nearest integer, ties to even.
func RoundEven(dst, x []float32) { cpu.RoundEven(dst, x[:len(dst)]) }

// Neg sets dst to -x.
func Neg(dst, x []float32) { cpu.Neg(dst, x[:len(dst)]) }

// Abs sets dst to |x|.
func Abs(dst, x []float32) { cpu.Abs(dst, x[:len(dst)]) }

// Sin sets dst to the sine of x.
func Sin(dst, x []float32) { periodic(dst, x, cpu.Sin, math.Sin) }

// Cos sets dst to the cosine of x.
func Cos(dst, x []float32) { periodic(dst, x, cpu.Cos, math.Cos) }

// Tan sets dst to the tangent of x.
func Tan(dst, x []float32) { periodic(dst, x, cpu.Tan, math.Tan) }

// periodic leaves to exact the arguments that are too large for vector.
func periodic(dst, x []float32, vector func(dst, x []float32), exact func(float64) float64) {
	if lo, hi := MinMax(x[:len(dst)]); max(-lo, hi) < simd.LargeAngle {
		vector(dst, x)
		return
	}
	angles, memory := Borrow[float32](len(dst))
	defer memory.Release()
	copy(angles, x)
	vector(dst, angles)
	for i, v := range angles {
		if !(max(-v, v) < simd.LargeAngle) {
			dst[i] = float32(exact(float64(v)))
		}
	}
}

// Asin sets dst to the arcsine of x.
func Asin(dst, x []float32) { cpu.Asin(dst, x[:len(dst)]) }

// Acos sets dst to the arccosine of x.
func Acos(dst, x []float32) { cpu.Acos(dst, x[:len(dst)]) }

// Atan sets dst to the arctangent of x.
func Atan(dst, x []float32) { cpu.Atan(dst, x[:len(dst)]) }

// Sinh sets dst to the hyperbolic sine of x.
func Sinh(dst, x []float32) { cpu.Sinh(dst, x[:len(dst)]) }

// Cosh sets dst to the hyperbolic cosine of x.
func Cosh(dst, x []float32) { cpu.Cosh(dst, x[:len(dst)]) }

// Asinh sets dst to the inverse of Sinh.
func Asinh(dst, x []float32) { cpu.Asinh(dst, x[:len(dst)]) }

// Acosh sets dst to the inverse of Cosh.
func Acosh(dst, x []float32) { cpu.Acosh(dst, x[:len(dst)]) }

// Atanh sets dst to the inverse of Tanh.
func Atanh(dst, x []float32) { cpu.Atanh(dst, x[:len(dst)]) }

// Expm1 sets dst to e^x - 1.
func Expm1(dst, x []float32) { cpu.Expm1(dst, x[:len(dst)]) }

// Log1p sets dst to log(1 + x).
func Log1p(dst, x []float32) { cpu.Log1p(dst, x[:len(dst)]) }

// Softsign sets dst to x / (1 + |x|).
func Softsign(dst, x []float32) { cpu.Softsign(dst, x[:len(dst)]) }

// Threshold sets dst to x where that is over the limit, and elsewhere, as for NaN, to otherwise.
func Threshold(dst, x []float32, limit, otherwise float32) {
	cpu.Threshold(dst, x[:len(dst)], limit, otherwise)
}

// Shrink sets dst to x + bias where x is under -limit, to x - bias where it is over limit, and elsewhere to 0.
func Shrink(dst, x []float32, limit, bias float32) { cpu.Shrink(dst, x[:len(dst)], limit, bias) }

// Elu sets dst to alpha * (e^(x/width) - 1) where x is negative, and elsewhere to x.
func Elu(dst, x []float32, alpha, width float32) { cpu.Elu(dst, x[:len(dst)], alpha, width) }

// ShiftScale sets dst to (x - shift) * scale.
func ShiftScale(dst, x []float32, shift, scale float32) {
	cpu.ShiftScale(dst, x[:len(dst)], shift, scale)
}

// Clamp raises x to lo, then lowers it to hi. NaN stays NaN.
func Clamp(dst, x []float32, lo, hi float32) { cpu.Clamp(dst, x[:len(dst)], lo, hi) }

// HardSigmoid sets dst to x*scale + shift, limited to [0, 1].
func HardSigmoid(dst, x []float32, scale, shift float32) {
	cpu.HardSigmoid(dst, x[:len(dst)], scale, shift)
}

// HardSwish sets dst to x times its HardSigmoid.
func HardSwish(dst, x []float32, scale, shift float32) {
	cpu.HardSwish(dst, x[:len(dst)], scale, shift)
}

// ScaleShift sets dst to x*scale + shift.
func ScaleShift(dst, x []float32, scale, shift float32) {
	cpu.ScaleShift(dst, x[:len(dst)], scale, shift)
}

// Binary is an elementwise operator of two operands.
type Binary int

// Max and Min follow Go's built-in functions: NaN propagates, and -0 is below 0.
const (
	Add  Binary = simd.Add
	Sub  Binary = simd.Sub
	Mul  Binary = simd.Mul
	Div  Binary = simd.Div
	Max  Binary = simd.Max
	Min  Binary = simd.Min
	And  Binary = simd.And
	Or   Binary = simd.Or
	Xor  Binary = simd.Xor
	Leak Binary = simd.Leak // x, or x*y if x is negative
)

// Bytes applies And, Or or Xor to all bytes but the last few, and returns how many it did.
func (op Binary) Bytes(dst, x, y []byte) int {
	words := recast.Slice[float32](dst)
	op.Rows(words, recast.Slice[float32](x), recast.Slice[float32](y))
	return 4 * len(words)
}

// Rows sets dst[i] to x[i] op y[i].
func (op Binary) Rows(dst, x, y []float32) { cpu.Binaries[op].Rows(dst, x[:len(dst)], y[:len(dst)]) }

// RowScalar sets dst[i] to x[i] op y.
func (op Binary) RowScalar(dst, x []float32, y float32) {
	cpu.Binaries[op].RowScalar(dst, x[:len(dst)], y)
}

// ScalarRow sets dst[i] to x op y[i].
func (op Binary) ScalarRow(dst []float32, x float32, y []float32) {
	cpu.Binaries[op].ScalarRow(dst, y[:len(dst)], x)
}

// Rotate sets dst to x*cos + y*sin, or to x*cos - y*sin if backwards. Each step is rounded.
func Rotate(dst, x, y, cos, sin []float32, backwards bool) {
	n, sign := len(dst), uint32(0)
	if backwards {
		sign = 1 << 31
	}
	cpu.Rotate(dst, x[:n], y[:n], cos[:n], sin[:n], sign)
}

// Limits are the arguments of a Clamp that a product or convolution applies to its result.
type Limits struct{ Lo, Hi float32 }

// apply clamps x in place, unless there are no limits.
func (l *Limits) apply(x []float32) {
	if l != nil {
		Clamp(x, x, l.Lo, l.Hi)
	}
}

// Fill sets all of dst to x.
func Fill(dst []float32, x float32) { cpu.Fill(dst, x) }
