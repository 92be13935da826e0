package ops

import (
	"math"

	"github.com/onnxsplit/onnxsplit/internal/kernel"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// The loops of arithmetic on two operands, which many kernels are made of.

// operation is a function of two numbers of one type.
type operation int

const (
	plus operation = iota
	minus
	times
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
	plus: kernel.Add, minus: kernel.Sub, times: kernel.Mul, over: kernel.Div, larger: kernel.Max, smaller: kernel.Min,
}

// bitwise are those that have a kernel for bytes.
var bitwise = [...]kernel.Binary{bitAnd: kernel.And, bitOr: kernel.Or, bitXor: kernel.Xor}

// combine returns x o y, broadcast.
func (c *call) combine(x *tensor.Tensor, o operation, y *tensor.Tensor) *tensor.Tensor {
	return c.combineInto(c.alloc(x.DType(), broadcastShape(x, y)...), x, o, y)
}

// update sets x, which the kernel has made, to x o y. It leaves x as it is if y is omitted.
func (c *call) update(x *tensor.Tensor, o operation, y *tensor.Tensor) *tensor.Tensor {
	if y == nil {
		return x
	}
	mustStretch(ir.ShapeOf(y.Shape()...), ir.ShapeOf(x.Shape()...))
	return c.combineInto(x, x, o, y)
}

// combineInto fills out with x o y and returns it.
func (c *call) combineInto(out, x *tensor.Tensor, o operation, y *tensor.Tensor) *tensor.Tensor {
	mustMatch(x.DType(), y.DType())
	switch {
	case x.DType() == tensor.Float32 && int(o) < len(vectorised):
		zip(c, out, x, y, func(dst []float32, x, y lane[float32]) { vectorRow(vectorised[o], dst, x, y) })
	case x.DType() == tensor.Float32 && o == leak && x.Len() == out.Len():
		zip(c, out, x, y, func(dst []float32, x, y lane[float32]) {
			kernel.Min.RowScalar(dst, x.data, 0)
			vectorRow(kernel.Mul, dst, lane[float32]{dst, 1}, y)
			addPositive(dst, x.data)
		})
	default:
		loopsOf(x).combine(c, o, out, x, y)
	}
	return out
}

func vectorRow(o kernel.Binary, dst []float32, x, y lane[float32]) {
	switch {
	case y.step == 0:
		o.RowScalar(dst, x.data, y.data[0])
	case x.step == 0:
		o.ScalarRow(dst, x.data[0], y.data)
	default:
		o.Rows(dst, x.data, y.data)
	}
}

// eachPair is small enough to be inlined with f, which leaves no call in the loop.
func eachPair[R, T any](dst []R, x, y lane[T], f func(x, y T) R) {
	for i := range dst {
		dst[i] = f(x.data[i*x.step], y.data[i*y.step])
	}
}

// eachDense is eachPair where neither operand is repeated, and checks no bounds in its loop.
func eachDense[R, T any](dst []R, x, y []T, f func(x, y T) R) {
	x, y = x[:len(dst)], y[:len(dst)]
	for i := range dst {
		dst[i] = f(x[i], y[i])
	}
}

func (numbers[T]) combine(c *call, o operation, out, x, y *tensor.Tensor) {
	zip(c, out, x, y, func(dst []T, x, y lane[T]) { combineRow(o, dst, x, y) })
}

func combineRow[T tensor.Number](o operation, dst []T, x, y lane[T]) {
	switch o {
	case plus:
		eachPair(dst, x, y, func(x, y T) T { return x + y })
	case minus:
		eachPair(dst, x, y, func(x, y T) T { return x - y })
	case times:
		eachPair(dst, x, y, func(x, y T) T { return x * y })
	case over:
		eachPair(dst, x, y, func(x, y T) T { return x / y })
	case larger:
		eachPair(dst, x, y, func(x, y T) T { return max(x, y) })
	case smaller:
		eachPair(dst, x, y, func(x, y T) T { return min(x, y) })
	case leak:
		eachPair(dst, x, y, func(x, y T) T { return either(x < 0, x*y, x) })
	case remainder:
		eachPair(dst, x, y, func(x, y T) T { return T(math.Mod(float64(x), float64(y))) })
	default:
		failf("it is defined for integers only")
	}
}

func (integers[T]) combine(c *call, o operation, out, x, y *tensor.Tensor) {
	zip(c, out, x, y, func(dst []T, x, y lane[T]) {
		dense := x.step == 1 && y.step == 1
		if dense && o == plus {
			eachDense(dst, x.data, y.data, func(x, y T) T { return x + y })
			return
		}
		if bytes, ok := any(dst).([]byte); ok && dense && o >= bitAnd && o <= bitXor {
			done := bitwise[o].Bytes(bytes, any(x.data).([]byte), any(y.data).([]byte))
			dst, x.data, y.data = dst[done:], x.data[done:], y.data[done:]
		}
		switch o {
		case remainder:
			eachPair(dst, x, y, func(x, y T) T { return x % y })
		case modulo:
			eachPair(dst, x, y, func(x, y T) T { return x%y + either(x%y != 0 && (x < 0) != (y < 0), y, 0) })
		case bitAnd:
			eachPair(dst, x, y, func(x, y T) T { return x & y })
		case bitOr:
			eachPair(dst, x, y, func(x, y T) T { return x | y })
		case bitXor:
			eachPair(dst, x, y, func(x, y T) T { return x ^ y })
		case shiftLeft:
			eachPair(dst, x, y, func(x, y T) T { return x << y })
		case shiftRight:
			eachPair(dst, x, y, func(x, y T) T { return x >> y })
		default:
			combineRow(o, dst, x, y)
		}
	})
}
