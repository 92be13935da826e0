package ops

import (
	"math"

	"github.com/onnxsplit/onnxsplit/internal/kernel"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// The elementwise operators of several operands whose result has their type.
func init() {
	register(
		arithmetic("Add", 6, plus, func(d []ir.Dim) ir.Dim { return d[0].Add(d[1]) }),
		arithmetic("Sub", 6, minus, func(d []ir.Dim) ir.Dim { return d[0].Sub(d[1]) }),
		arithmetic("Mul", 6, times, func(d []ir.Dim) ir.Dim { return d[0].Mul(d[1]) }),
		arithmetic("Div", 6, over, func(d []ir.Dim) ir.Dim { return d[0].Div(d[1]) }),
		arithmetic("PRelu", 6, leak, nil),
		arithmetic("And", 1, bitAnd, extremeDim(-1)),
		arithmetic("Or", 1, bitOr, extremeDim(1)),
		arithmetic("Xor", 1, bitXor, nil),
		arithmetic("BitwiseAnd", 18, bitAnd, nil),
		arithmetic("BitwiseOr", 18, bitOr, nil),
		arithmetic("BitwiseXor", 18, bitXor, nil),
		op{name: "BitShift", since: 11, inputs: 2, bind: func(n node) rules {
			direction := choice(n, "direction", "", map[string]operation{"LEFT": shiftLeft, "RIGHT": shiftRight})
			return arithmeticRules(n, direction, nil)
		}},
		op{name: "Mod", since: 10, inputs: 2, bind: func(n node) rules {
			if n.flag("fmod", false) {
				return arithmeticRules(n, remainder, nil)
			}
			return arithmeticRules(n, modulo, nil)
		}},
		op{name: "Pow", since: 1, inputs: 2, bind: func(n node) rules {
			r := pairwise(n, func(c *inference) tensor.DType { return c.in[0].DType }, nil, (*call).power)
			r.row = func(dst []float32, in []lane[float32]) { powerRow(dst, in[0], in[1]) }
			return r
		}},
		variadic("Sum", plus, kernel.Reduction{Op: kernel.ReduceAdd}, nil),
		variadic("Mean", plus, kernel.Reduction{Op: kernel.ReduceAdd, Mean: true}, nil),
		variadic("Max", larger, kernel.Reduction{Op: kernel.ReduceMax}, extremeDim(1)),
		variadic("Min", smaller, kernel.Reduction{Op: kernel.ReduceMin}, extremeDim(-1)),
		op{name: "Clip", since: 6, inputs: 1, bind: bindClip},
		op{name: "Range", since: 11, inputs: 3, bind: is(rules{infer: inferRange, run: runRange, widens: true})},
	)
}

// choice decodes a string attribute that names one of several options.
func choice[T any](n node, name, otherwise string, options map[string]T) T {
	option, ok := options[n.string(name, otherwise)]
	if !ok {
		failf("its attribute %q cannot be %q", name, n.string(name, otherwise))
	}
	return option
}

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

func arithmetic(name string, since int, o operation, f symbolic) op {
	return op{name: name, since: since, inputs: 2, bind: func(n node) rules { return arithmeticRules(n, o, f) }}
}

func arithmeticRules(n node, o operation, f symbolic) rules {
	dtype := func(c *inference) tensor.DType { return c.sharedType(0, 1) }
	r := pairwise(n, dtype, f, func(c *call, out, x, y *tensor.Tensor) { c.combineInto(out, x, o, y) })
	if int(o) < len(vectorised) {
		r.row = func(dst []float32, in []lane[float32]) { vectorRow(vectorised[o], dst, in[0], in[1]) }
	}
	return r
}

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

func (c *call) combineInto(out, x *tensor.Tensor, o operation, y *tensor.Tensor) *tensor.Tensor {
	switch {
	case x.DType() != y.DType():
		failf("it mixes %v and %v", x.DType(), y.DType())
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

func (n integers[T]) combine(c *call, o operation, out, x, y *tensor.Tensor) {
	zip(c, out, x, y, func(dst []T, x, y lane[T]) {
		dense := x.step == 1 && y.step == 1
		if dense && o == plus {
			eachDense(dst, x.data, y.data, func(x, y T) T { return x + y })
			return
		} else if bytes, ok := any(dst).([]byte); ok && dense && o >= bitAnd && o <= bitXor {
			done := [...]kernel.Binary{kernel.And, kernel.Or, kernel.Xor}[o-bitAnd].Bytes(bytes, any(x.data).([]byte), any(y.data).([]byte))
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

func either[T any](first bool, a, b T) T {
	if first {
		return a
	}
	return b
}

func (c *call) power(out, x, y *tensor.Tensor) {
	switch {
	case x.DType() == tensor.Float32 && y.DType() != tensor.Float64:
		zip(c, out, x, c.convert(y, tensor.Float32), powerRow)
	case x.DType().IsInt() && y.DType().IsInt():
		powerAs(c, out, x, y, integerPower)
	default:
		powerAs(c, out, x, y, math.Pow)
	}
}

// powerRow gives the same bits whether or not an exponent is repeated, since a cut may change that.
func powerRow(dst []float32, x, y lane[float32]) {
	if exponent := y.data[0]; y.step == 0 && (exponent == 2 || exponent == 3) {
		if kernel.Mul.Rows(dst, x.data, x.data); exponent == 3 {
			kernel.Mul.Rows(dst, dst, x.data)
		}
		return
	}
	kernel.Pow(dst, vectorLane(x), vectorLane(y))
	for i := 0; i < len(dst) && y.step != 0; i++ {
		if base, exponent := x.at(i), y.data[i]; exponent == 2 || exponent == 3 {
			dst[i] = base * base * either(exponent == 3, base, 1)
		}
	}
}

func powerAs[T int64 | float64](c *call, out, x, y *tensor.Tensor, pow func(x, y T) T) {
	wide := c.alloc(tensor.DTypeOf[T](), out.Shape()...)
	zip(c, wide, c.convert(x, wide.DType()), c.convert(y, wide.DType()), func(dst []T, x, y lane[T]) { eachPair(dst, x, y, pow) })
	c.convertInto(out, wide, true)
}

func integerPower(base, exponent int64) int64 {
	if exponent < 0 && base != 1 && base != -1 {
		return 0
	}
	result := int64(1)
	for rest := uint64(exponent); rest > 0; rest, base = rest/2, base*base {
		if rest%2 == 1 {
			result *= base
		}
	}
	return result
}

// extremeDim picks the largest operand for a sign of 1, and the smallest for -1.
func extremeDim(sign int) symbolic {
	return func(operands []ir.Dim) ir.Dim {
		best := operands[0]
		for _, d := range operands[1:] {
			if d.Sub(best).Mul(ir.Const(sign)).AtLeast(0) {
				best = d
			} else if !best.Sub(d).Mul(ir.Const(sign)).AtLeast(0) {
				return ir.Unknown
			}
		}
		return best
	}
}

func variadic(name string, o operation, r kernel.Reduction, f symbolic) op {
	return op{name: name, since: 6, inputs: 1, bind: is(rules{
		infer: func(c *inference) {
			c.out[0].DType = c.sharedType(indexRange(0, len(c.in))...)
			inferBroadcast(c, f)
		},
		run: func(c *call) {
			out, parts := c.out(0), make([]*tensor.Tensor, len(c.inputs))
			if len(parts) == 2 && !r.Mean {
				c.combineInto(out, c.in(0), o, c.in(1))
				return
			}
			for i := range parts {
				parts[i] = c.pick(c.in(i), viewOf(c.in(i)).Broadcast(out.Shape()))
			}
			loopsOf(out).reduceList(c, r, out, parts)
		},
		widens:  true,
		factors: elementwiseFactors,
	})}
}

func bindClip(n node) rules {
	// limit returns a bound, or nil if there is none.
	limit := func(c *call, input int, name string) *tensor.Tensor {
		if n.Opset < 11 {
			return scalarLike(c.in(0), float64(n.float(name, either[float32](input == 1, -math.MaxFloat32, math.MaxFloat32))))
		} else if c.has(input) {
			return c.in(input).Reshape()
		}
		return nil
	}
	return rules{
		infer: func(c *inference) {
			c.sharedType(0, 1, 2)
			sameShape(c)
		},
		run: func(c *call) {
			x, lo, hi := c.in(0), limit(c, 1, "min"), limit(c, 2, "max")
			if x.DType() == tensor.Float32 && lo != nil && hi != nil {
				lo, hi := floats(lo)[0], floats(hi)[0]
				mapRows(c, c.out(0), x, func(dst, x []float32) { kernel.Clamp(dst, x, lo, hi) })
				return
			}
			if lo != nil {
				x = c.combine(x, larger, lo)
			}
			if hi != nil {
				x = c.combine(x, smaller, hi)
			}
			c.setOut(0, x)
		},
		widens:  true,
		factors: func(c *inference) []Factor { return factorsBeside(c) },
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
	span, step := c.dims(1)[0].Sub(c.dims(0)[0]), only[int]("the step", c.value(2))
	if step < 0 {
		span, step = span.Mul(ir.Const(-1)), -step
	}
	if length, ok := span.Int(); ok {
		c.setShape(0, ir.Const(either(length > 0, (length-1)/step+1, 0)))
	} else if span.AtLeast(0) {
		c.setShape(0, span.Div(ir.Const(step)))
	}
}

func runRange(c *call) {
	counted := c.convert(positions(0, c.outShape(0)), c.in(0).DType())
	c.setOut(0, c.update(c.update(counted, times, c.in(2).Reshape()), plus, c.in(0).Reshape()))
}
