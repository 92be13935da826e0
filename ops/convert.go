package ops

import (
	"errors"
	"math"
	"strconv"
	"strings"

	"github.com/onnxsplit/onnxsplit/internal/kernel"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// The operators that change the element type.
func init() {
	register(
		op{name: "Cast", since: 6, inputs: 1, bind: func(n node) rules {
			to := targetType(n)
			return castRules(n, func(*inference) tensor.DType { return to })
		}},
		op{name: "CastLike", since: 15, inputs: 2, bind: func(n node) rules {
			return castRules(n, func(c *inference) tensor.DType { return c.in[1].DType })
		}},
		op{name: "BitCast", since: 26, inputs: 1, bind: bindBitCast},
	)
}

func targetType(n node) tensor.DType { return n.dtype("to", tensor.DType(required[int](n, "to"))) }

func castRules(n node, target func(c *inference) tensor.DType) rules {
	saturate := n.flag("saturate", true)
	round := choice(n, "round_mode", "up", map[string]func(fraction float64) bool{
		"up":      func(fraction float64) bool { return fraction > 0.5 },
		"nearest": func(fraction float64) bool { return fraction >= 0.75 },
		"down":    func(float64) bool { return false },
	})
	return rules{
		infer: func(c *inference) {
			c.out[0].DType = target(c)
			sameShape(c)
			c.mapDims(func(d []ir.Dim) ir.Dim { return castDim(d[0], c.out[0].DType) }, c.in[:1])
		},
		run: func(c *call) {
			switch x, to := c.in(0), c.inferred().out[0].DType; {
			case x.DType() == to:
				c.setOut(0, x)
			case to == tensor.Float8E8M0:
				c.convertInto(c.out(0), c.apply(powerOfTwo(round, saturate), c.convert(x, tensor.Float64)), saturate)
			default:
				c.convertInto(c.out(0), x, saturate)
			}
		},
		factors: func(c *inference) []Factor { return factorsBeside(c) },
	}
}

func castDim(d ir.Dim, to tensor.DType) ir.Dim {
	n, constant := d.Int()
	switch {
	case to == tensor.Bool && (constant || d.AtLeast(1)):
		return ir.Const(either(d == ir.Const(0), 0, 1))
	case to == tensor.Bool:
		return ir.Unknown
	case to == tensor.Int32 && constant:
		return ir.Const(int(int32(n)))
	}
	return d
}

// powerOfTwo rounds to what float8e8m0 holds. up decides from a fraction in [0.5, 1).
func powerOfTwo(up func(fraction float64) bool, saturate bool) function {
	const least = 0x1p-127
	return function{exact: func(x float64) float64 {
		fraction, exponent := math.Frexp(math.Abs(x))
		switch {
		case math.Abs(x) < least:
			return either(saturate, least, math.NaN())
		case fraction < 1:
			return math.Ldexp(either(up(fraction), 1, 0.5), exponent)
		}
		return fraction // infinite or NaN
	}}
}

func bindBitCast(n node) rules {
	to := targetType(n)
	return rules{
		infer: func(c *inference) {
			if from := c.in[0].DType; from != tensor.Undefined && (from.Bits() != to.Bits() || to == tensor.String) {
				failf("%v and %v differ in width", from, to)
			}
			c.out[0].DType = to
			sameShape(c)
		},
		run: func(c *call) {
			bits := c.in(0)
			if to.Packed() || to == tensor.Bool { // a byte must hold these in one form only
				codes := tensor.FromBytes(tensor.Uint8, bits.Bytes(), bits.Shape()...)
				bits = c.convert(codes, either(to == tensor.Float4E2M1, tensor.Uint4, to))
			}
			c.setOut(0, tensor.FromBytes(to, bits.Bytes(), c.outShape(0)...))
		},
		flops:   free,
		factors: elementwiseFactors,
	}
}

// convert returns t in another element type, or t itself if it has that type or is omitted.
func (c *call) convert(t *tensor.Tensor, to tensor.DType) *tensor.Tensor {
	if t == nil || t.DType() == to {
		return t
	}
	return c.convertInto(c.alloc(to, t.Shape()...), t, true)
}

// widened returns t as float32 if it is of a narrower floating type, which that holds exactly.
func (c *call) widened(t *tensor.Tensor) *tensor.Tensor {
	if t != nil && t.DType().IsFloat() && t.DType().Bits() < 32 {
		return c.convert(t, tensor.Float32)
	}
	return t
}

// halfOf returns the format of a 16-bit floating type, and 0 for any other.
func halfOf(dtype tensor.DType) kernel.Half {
	switch dtype {
	case tensor.Float16:
		return kernel.Float16
	case tensor.BFloat16:
		return kernel.BFloat16
	}
	return 0
}

// convertInto fills out with the elements of x and returns it.
func (c *call) convertInto(out, x *tensor.Tensor, saturate bool) *tensor.Tensor {
	from, to := x.DType(), out.DType()
	switch {
	case from == tensor.String:
		return parseNumbers(out, tensor.Data[string](x), saturate)
	case to == tensor.String:
		return formatNumbers(out, c.widened(x))
	case to == tensor.Complex64 || to == tensor.Complex128:
		failf("it cannot convert to %v", to)
	case to == tensor.Float32 && halfOf(from) != 0:
		return mapRows(c, out, x, halfOf(from).Widen)
	case to == tensor.Float32 && from == tensor.Int32:
		return mapRows(c, out, x, kernel.Int32ToFloat32)
	case to == tensor.Float32 && (from.IsInt() || from == tensor.Bool) && from.Width() == 1:
		return either(from.IsSigned(), widenBytes[int8], widenBytes[uint8])(c, out, x)
	case to == tensor.Float32 && from.IsFloat() && from.Width() == 1:
		return mapRows(c, out, x, decodeBytes(from))
	case from == tensor.Float32 && halfOf(to) != 0:
		return mapRows(c, out, x, halfOf(to).Narrow)
	}
	x = c.widened(x)
	typed := loopsOf(x)
	c.Pool.For(x.Len(), grain, func(lo, hi int) { typed.store(out.Span(lo, hi), x.Span(lo, hi), saturate) })
	return out
}

func (numbers[T]) store(out, x *tensor.Tensor, saturate bool) {
	tensor.WriteFrom(out, tensor.Data[T](x), saturate)
}

func widenBytes[Q kernel.Byte](c *call, out, x *tensor.Tensor) *tensor.Tensor {
	return mapRows(c, out, x, func(dst []float32, x []Q) { kernel.Dequantize(dst, x, 1, 0) })
}

// decodeBytes returns a row function that looks the codes of a small floating type up in a table.
func decodeBytes(dtype tensor.DType) func(dst []float32, x []uint8) {
	var table [256]float32
	codes := tensor.FromValues(tensor.Uint8, indexRange(0, len(table)), len(table))
	tensor.ReadInto(table[:], tensor.FromBytes(dtype, codes.Bytes(), len(table)))
	return func(dst []float32, x []uint8) {
		for i, code := range x {
			dst[i] = table[code]
		}
	}
}

func parseNumbers(out *tensor.Tensor, texts []string, saturate bool) *tensor.Tensor {
	for i, text := range texts {
		text = strings.TrimSpace(text)
		if whole, err := strconv.ParseInt(text, 10, 64); err == nil && out.DType().IsInt() {
			tensor.WriteFrom(out.Span(i, i+1), []int64{whole}, saturate)
		} else if large, err := strconv.ParseUint(text, 10, 64); err == nil {
			tensor.WriteFrom(out.Span(i, i+1), []uint64{large}, saturate)
		} else if x, err := strconv.ParseFloat(text, either(out.DType() == tensor.Float32, 32, 64)); !errors.Is(err, strconv.ErrSyntax) {
			tensor.WriteFrom(out.Span(i, i+1), []float64{x}, saturate)
		} else {
			failf("%q is not a number", text)
		}
	}
	return out
}

// formatNumbers writes a float with the fewest digits that read back as it.
func formatNumbers(out, x *tensor.Tensor) *tensor.Tensor {
	loopsOf(x) // refuses what is not a real number
	texts := tensor.Data[string](out)
	switch {
	case x.DType().IsFloat():
		spelling := strings.NewReplacer("+Inf", "INF", "-Inf", "-INF")
		for i, v := range tensor.Values[float64](x) {
			texts[i] = spelling.Replace(strconv.FormatFloat(v, 'g', -1, x.DType().Bits()))
		}
	case x.DType().IsSigned():
		for i, v := range tensor.Values[int64](x) {
			texts[i] = strconv.FormatInt(v, 10)
		}
	default:
		for i, v := range tensor.Values[uint64](x) {
			texts[i] = strconv.FormatUint(v, 10)
		}
	}
	return out
}
