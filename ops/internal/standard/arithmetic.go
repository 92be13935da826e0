package standard

import (
	"math"

	"github.com/onnxsplit/onnxsplit/internal/kernel"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops/internal/op"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// The elementwise operators of several operands whose result has their type.
func init() {
	op.Register(
		arithmetic("Add", 1, Plus, func(d []ir.Dim) ir.Dim { return d[0].Add(d[1]) }),
		arithmetic("Sub", 1, Minus, func(d []ir.Dim) ir.Dim { return d[0].Sub(d[1]) }),
		arithmetic("Mul", 1, Times, func(d []ir.Dim) ir.Dim { return d[0].Mul(d[1]) }),
		arithmetic("Div", 1, over, divideDims),
		arithmetic("PRelu", 1, leak, nil).With(op.Bends),
		arithmetic("And", 1, bitAnd, op.ExtremeDim(-1)),
		arithmetic("Or", 1, bitOr, op.ExtremeDim(1)),
		arithmetic("Xor", 1, bitXor, nil),
		arithmetic("BitwiseAnd", 18, bitAnd, nil),
		arithmetic("BitwiseOr", 18, bitOr, nil),
		arithmetic("BitwiseXor", 18, bitXor, nil),
		op.Record{Name: "BitShift", Since: 11, Inputs: 2, Bind: func(n op.Node) op.Rules {
			direction := op.Choice(n, "direction", "", map[string]operation{"LEFT": shiftLeft, "RIGHT": shiftRight})
			return arithmeticRules(n, direction, nil)
		}}.With(op.Elementwise),
		op.Record{Name: "Mod", Since: 10, Inputs: 2, Bind: func(n op.Node) op.Rules {
			if n.Flag("fmod", false) {
				return arithmeticRules(n, remainder, nil)
			}
			r := arithmeticRules(n, modulo, nil)
			infer := r.Infer
			r.Infer = func(c *op.Inference) {
				if n.Opset < 28 && c.In[0].DType.IsFloat() {
					op.Failf("before opset 28 it is defined for integers only, unless fmod is 1")
				}
				infer(c)
			}
			return r
		}}.InHalf().With(op.Elementwise|op.KeepsLevel|op.Compares),
		op.Record{Name: "Pow", Since: 1, Inputs: 2, Bind: func(n op.Node) op.Rules {
			r := op.Pairwise(n, func(c *op.Inference) tensor.DType { return c.In[0].DType }, nil, powerInto)
			r.Row = func(dst []float32, in []op.Lane[float32]) { powerRow(dst, in[0], in[1]) }
			return r
		}}.With(op.Elementwise),
		variadic("Sum", Plus, kernel.Reduction{Op: kernel.ReduceAdd}, nil),
		variadic("Mean", Plus, kernel.Reduction{Op: kernel.ReduceAdd, Mean: true}, nil),
		variadic("Max", larger, kernel.Reduction{Op: kernel.ReduceMax}, op.ExtremeDim(1)).InHalf().With(op.Compares|op.Clamps),
		variadic("Min", smaller, kernel.Reduction{Op: kernel.ReduceMin}, op.ExtremeDim(-1)).InHalf().With(op.Compares|op.Clamps),
		op.Record{Name: "Clip", Since: 1, Inputs: 1, Bind: bindClip}.InHalf().
			With(op.Elementwise|op.KeepsLevel|op.Compares|op.Clamps).Bounded("min", "max"),
	)
}

func arithmetic(name string, since int, o operation, f op.Symbolic) op.Record {
	return op.Record{Name: name, Since: since, Inputs: 2, Traits: op.Elementwise, Bind: func(n op.Node) op.Rules { return arithmeticRules(n, o, f) }}
}

func arithmeticRules(n op.Node, o operation, f op.Symbolic) op.Rules {
	dtype := func(c *op.Inference) tensor.DType { return c.SharedType(0, 1) }
	r := op.Pairwise(n, dtype, f, func(c *op.Call, out, x, y *tensor.Tensor) { combineInto(c, out, x, o, y) })
	if int(o) < len(vectorised) {
		r.Row = func(dst []float32, in []op.Lane[float32]) { VectorRow(vectorised[o], dst, in[0], in[1]) }
	}
	return r
}

func powerInto(c *op.Call, out, x, y *tensor.Tensor) {
	switch {
	case x.DType() == tensor.Float32 && y.DType() != tensor.Float64:
		op.Zip(c, out, x, c.Convert(y, tensor.Float32), powerRow)
	case x.DType().IsInt() && y.DType().IsInt():
		powerAs(c, out, x, y, integerPower)
	default:
		powerAs(c, out, x, y, math.Pow)
	}
}

// powerRow gives the same bits whether or not an exponent is repeated, since a cut may change that.
func powerRow(dst []float32, x, y op.Lane[float32]) {
	if exponent := y.Data[0]; y.Step == 0 && (exponent == 2 || exponent == 3) {
		if kernel.Mul.Rows(dst, x.Data, x.Data); exponent == 3 {
			kernel.Mul.Rows(dst, dst, x.Data)
		}
		return
	}
	kernel.Pow(dst, op.VectorLane(x), op.VectorLane(y))
	for i := 0; i < len(dst) && y.Step != 0; i++ {
		if base, exponent := x.At(i), y.Data[i]; exponent == 2 || exponent == 3 {
			dst[i] = base * base * op.Either(exponent == 3, base, 1)
		}
	}
}

func powerAs[T int64 | float64](c *op.Call, out, x, y *tensor.Tensor, pow func(x, y T) T) {
	wide := c.NewTensor(tensor.DTypeOf[T](), out.Shape()...)
	op.Zip(c, wide, c.Convert(x, wide.DType()), c.Convert(y, wide.DType()), func(dst []T, x, y op.Lane[T]) { eachPair(dst, x, y, pow) })
	c.ConvertInto(out, wide, true)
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
func variadic(name string, o operation, r kernel.Reduction, f op.Symbolic) op.Record {
	return op.Record{Name: name, Since: 1, Inputs: 1, Traits: op.Elementwise, Bind: op.Always(op.Rules{
		Infer: func(c *op.Inference) {
			c.Out[0].DType = c.SharedType(op.IndexRange(0, len(c.In))...)
			op.InferBroadcast(c, f)
		},
		Run: func(c *op.Call) {
			out, parts := c.Out(0), make([]*tensor.Tensor, len(c.Inputs))
			if len(parts) == 2 && !r.Mean {
				combineInto(c, out, c.In(0), o, c.In(1))
				return
			}
			for i := range parts {
				parts[i] = c.Pick(c.In(i), op.ViewOf(c.In(i)).Broadcast(out.Shape()))
			}
			loopsOf(out).reduceList(c, r, out, parts)
		},
		Widens:  true,
		Scratch: variadicScratch,
		Factors: op.ElementwiseFactors,
	})}
}

func bindClip(n op.Node) op.Rules {
	n.Uses("min", "max")
	return op.Rules{
		Infer: func(c *op.Inference) {
			c.SharedType(0, 1, 2)
			op.SameShape(c)
		},
		Run: func(c *op.Call) {
			x := c.In(0)
			lo, hi := clipBounds(n, c)
			if x.DType() == tensor.Float32 && lo != nil && hi != nil {
				lo, hi := op.Floats(lo)[0], op.Floats(hi)[0]
				op.MapRows(c, c.Out(0), x, func(dst, x []float32) { kernel.Clamp(dst, x, lo, hi) })
				return
			}
			if lo != nil {
				x = Combine(c, x, larger, lo)
			}
			if hi != nil {
				x = Combine(c, x, smaller, hi)
			}
			c.SetOut(0, x)
		},
		Widens:  true,
		Factors: func(c *op.Inference) []op.Factor { return op.FactorsBeside(c) },
	}
}

// clipBounds returns scalars, or nil for a side that has no bound.
func clipBounds(n op.Node, c *op.Call) (lo, hi *tensor.Tensor) {
	if n.Opset < 11 {
		least, most := n.Float("min", -math.MaxFloat32), n.Float("max", math.MaxFloat32)
		return op.ScalarLike(c.In(0), float64(least)), op.ScalarLike(c.In(0), float64(most))
	}
	if c.Has(1) {
		lo = c.In(1).Reshape()
	}
	if c.Has(2) {
		hi = c.In(2).Reshape()
	}
	return lo, hi
}

func divideDims(d []ir.Dim) ir.Dim {
	if by, ok := d[1].Int(); ok && by > 0 && d[0].AtLeast(0) {
		return d[0].FloorDiv(by)
	}
	return d[0].Div(d[1])
}
