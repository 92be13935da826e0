package standard

import (
	"math"

	"github.com/onnxsplit/onnxsplit/internal/kernel"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops/internal/op"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// The loops of arithmetic on two operands, which many kernels are made of.

// operation is a function of two numbers of one type.
type operation int

const (
	Plus operation = iota
	Minus
	Times
	over
	larger
	smaller
	leak      // x, or x*y if x is negative
	remainder // with the sign of x
	modulo    // with the sign of y
	bitAnd
	bitOr
	bitXor
	shiftLeft
	shiftRight
)

// vectorised are the operations that have a float32 kernel.
var vectorised = [...]kernel.Binary{
	Plus: kernel.Add, Minus: kernel.Sub, Times: kernel.Mul, over: kernel.Div, larger: kernel.Max, smaller: kernel.Min, leak: kernel.Leak,
}

// bitwise are those that have a kernel for bytes.
var bitwise = [...]kernel.Binary{bitAnd: kernel.And, bitOr: kernel.Or, bitXor: kernel.Xor}

// Combine returns x o y, broadcast.
func Combine(c *op.Call, x *tensor.Tensor, o operation, y *tensor.Tensor) *tensor.Tensor {
	return combineInto(c, c.NewTensor(x.DType(), op.BroadcastShape(x, y)...), x, o, y)
}

// Update sets x, which the kernel has made, to x o y. It leaves x as it is if y is omitted.
func Update(c *op.Call, x *tensor.Tensor, o operation, y *tensor.Tensor) *tensor.Tensor {
	if y == nil {
		return x
	}
	op.MustStretch(ir.ShapeOf(y.Shape()...), ir.ShapeOf(x.Shape()...))
	return combineInto(c, x, x, o, y)
}

// combineInto fills out with x o y and returns it.
func combineInto(c *op.Call, out, x *tensor.Tensor, o operation, y *tensor.Tensor) *tensor.Tensor {
	op.MustMatch(x.DType(), y.DType())
	if x.DType() == tensor.Float32 && int(o) < len(vectorised) {
		op.Zip(c, out, x, y, func(dst []float32, x, y op.Lane[float32]) { VectorRow(vectorised[o], dst, x, y) })
	} else {
		loopsOf(x).combine(c, o, out, x, y)
	}
	return out
}

func VectorRow(o kernel.Binary, dst []float32, x, y op.Lane[float32]) {
	switch {
	case y.Step == 0:
		o.RowScalar(dst, x.Data, y.Data[0])
	case x.Step == 0:
		o.ScalarRow(dst, x.Data[0], y.Data)
	default:
		o.Rows(dst, x.Data, y.Data)
	}
}

// eachPair is small enough to be inlined with f, which leaves no call in the loop.
func eachPair[R, T any](dst []R, x, y op.Lane[T], f func(x, y T) R) {
	for i := range dst {
		dst[i] = f(x.Data[i*x.Step], y.Data[i*y.Step])
	}
}

// eachDense is eachPair where neither operand is repeated, and checks no bounds in its loop.
func eachDense[R, T any](dst []R, x, y []T, f func(x, y T) R) {
	x, y = x[:len(dst)], y[:len(dst)]
	for i := range dst {
		dst[i] = f(x[i], y[i])
	}
}

func (numbers[T]) combine(c *op.Call, o operation, out, x, y *tensor.Tensor) {
	op.Zip(c, out, x, y, func(dst []T, x, y op.Lane[T]) { combineRow(o, dst, x, y) })
}

func combineRow[T tensor.Number](o operation, dst []T, x, y op.Lane[T]) {
	switch o {
	case Plus:
		eachPair(dst, x, y, func(x, y T) T { return x + y })
	case Minus:
		eachPair(dst, x, y, func(x, y T) T { return x - y })
	case Times:
		eachPair(dst, x, y, func(x, y T) T { return x * y })
	case over:
		eachPair(dst, x, y, func(x, y T) T { return x / y })
	case larger:
		eachPair(dst, x, y, func(x, y T) T { return max(x, y) })
	case smaller:
		eachPair(dst, x, y, func(x, y T) T { return min(x, y) })
	case leak:
		eachPair(dst, x, y, func(x, y T) T { return op.Either(x < 0, x*y, x) })
	case remainder:
		eachPair(dst, x, y, func(x, y T) T { return T(truncatedMod(float64(x), float64(y))) })
	case modulo:
		eachPair(dst, x, y, func(x, y T) T { return T(flooredMod(float64(x), float64(y))) })
	default:
		op.Failf("it is defined for integers only")
	}
}

// truncatedMod is math.Mod, which takes a step for each bit of the quotient. Below 2^52 the rounded quotient is right
// or one too large, and one multiply-add gives the remainder exactly.
func truncatedMod(x, y float64) float64 {
	a, b := math.Abs(x), math.Abs(y)
	quotient := math.Floor(a / b)
	if !(quotient < 1<<52) || math.IsInf(b, 0) {
		return math.Mod(x, y)
	}
	rest := math.FMA(-quotient, b, a)
	if rest < 0 {
		rest = math.FMA(1-quotient, b, a)
	}
	return math.Copysign(rest, x)
}

// flooredMod returns the remainder that has the sign of y, also when it is zero.
func flooredMod(x, y float64) float64 {
	rest := truncatedMod(x, y)
	if rest != 0 && (rest < 0) != (y < 0) {
		rest += y
	}
	return math.Copysign(rest, y)
}

func (integers[T]) combine(c *op.Call, o operation, out, x, y *tensor.Tensor) {
	op.Zip(c, out, x, y, func(dst []T, x, y op.Lane[T]) {
		dense := x.Step == 1 && y.Step == 1
		if dense && o == Plus {
			eachDense(dst, x.Data, y.Data, func(x, y T) T { return x + y })
			return
		}
		if bytes, ok := any(dst).([]byte); ok && dense && o >= bitAnd && o <= bitXor {
			done := bitwise[o].Bytes(bytes, any(x.Data).([]byte), any(y.Data).([]byte))
			dst, x.Data, y.Data = dst[done:], x.Data[done:], y.Data[done:]
		}
		switch o {
		case remainder:
			eachPair(dst, x, y, func(x, y T) T { return x % y })
		case modulo:
			eachPair(dst, x, y, func(x, y T) T { return x%y + op.Either(x%y != 0 && (x < 0) != (y < 0), y, 0) })
		case bitAnd:
			eachPair(dst, x, y, func(x, y T) T { return x & y })
		case bitOr:
			eachPair(dst, x, y, func(x, y T) T { return x | y })
		case bitXor:
			eachPair(dst, x, y, func(x, y T) T { return x ^ y })
		case shiftLeft: // a negative distance counts as a vast one
			eachPair(dst, x, y, func(x, y T) T { return x << uint64(y) })
		case shiftRight:
			eachPair(dst, x, y, func(x, y T) T { return x >> uint64(y) })
		default:
			combineRow(o, dst, x, y)
		}
	})
}
