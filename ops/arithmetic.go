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
	)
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

// variadic returns an operator of any number of operands. Two go through o, and more through r.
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
	return rules{
		infer: func(c *inference) {
			c.sharedType(0, 1, 2)
			sameShape(c)
		},
		run: func(c *call) {
			x := c.in(0)
			lo, hi := clipBounds(n, c)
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

// clipBounds returns scalars, or nil for a side that has no bound.
func clipBounds(n node, c *call) (lo, hi *tensor.Tensor) {
	if n.Opset < 11 {
		least, most := n.float("min", -math.MaxFloat32), n.float("max", math.MaxFloat32)
		return scalarLike(c.in(0), float64(least)), scalarLike(c.in(0), float64(most))
	}
	if c.has(1) {
		lo = c.in(1).Reshape()
	}
	if c.has(2) {
		hi = c.in(2).Reshape()
	}
	return lo, hi
}
