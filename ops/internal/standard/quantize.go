package standard

import (
	"math"
	"sync"

	"github.com/onnxsplit/onnxsplit/internal/base/integer"
	"github.com/onnxsplit/onnxsplit/internal/base/recast"
	"github.com/onnxsplit/onnxsplit/internal/kernel"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops/internal/op"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// The operators that go between real numbers and their codes.
func init() {
	op.Register(
		op.Record{Name: "QuantizeLinear", Since: 10, Inputs: 2, Bind: bindQuantize}.InHalf().With(op.Quantizes),
		op.Record{Name: "DequantizeLinear", Since: 10, Inputs: 2, Memory: op.Memory{Unfolded: true}, Bind: bindDequantize}.InHalf().With(op.Converts),
		op.Record{Name: "DynamicQuantizeLinear", Since: 11, Inputs: 1, Bind: op.Always(dynamicQuantizeRules)},
	)
}

// granularity says which elements share a scale and a zero point: all, those at one position of an
// axis, or a block of neighbours along it.
type granularity struct{ axis, block int }

// rules completes an operator whose inputs are data, scales and zero points. run is given the
// three in shapes that broadcast.
func (g granularity) rules(dtype func(c *op.Inference) tensor.DType, run func(c *op.Call, x, scale, zero *tensor.Tensor) *tensor.Tensor) op.Rules {
	return op.Rules{
		Infer: func(c *op.Inference) {
			c.Out[0].DType = dtype(c)
			op.SameShape(c)
			g.check(c)
		},
		Run: func(c *op.Call) {
			shape := c.OutShape(0)
			x, scale := g.align(c, c.Widened(c.In(1)))
			_, zero := g.align(c, c.In(2))
			c.SetOut(0, run(c, x, scale, zero).Reshape(shape...))
		},
		Factors: g.factors,
	}
}

func (g granularity) perTensor(scale ir.Shape) bool {
	return len(scale) <= 1 && op.Size(scale.Count()) == 1
}

func (g granularity) check(c *op.Inference) {
	if c.Has(2) {
		op.Agree("the numbers of scales and zero points", c.Shape(1).Count(), c.Shape(2).Count())
	}
	x := c.Shape(0)
	if g.perTensor(c.Shape(1)) {
		return
	}
	at := op.AxisOf(g.axis, len(x))
	want := x[at : at+1]
	if g.block > 0 {
		want = x.With(at, ir.Const(integer.CeilDiv(op.Size(x[at]), g.block)))
	}
	for i, d := range c.Ranked(1, len(want), len(want)) {
		op.Agree("the sizes of the scales and those that the data needs", d, want[i])
	}
}

// align returns the data and one of its parameters, which may be omitted, in shapes that broadcast.
func (g granularity) align(c *op.Call, parameter *tensor.Tensor) (x, aligned *tensor.Tensor) {
	x = c.In(0)
	if parameter == nil {
		return x, nil
	} else if parameter.Len() == 1 {
		return x, parameter.Reshape()
	}
	at := op.AxisOf(g.axis, x.Rank())
	outer, length, inner := op.Around(x.Shape(), at)
	switch {
	case g.block <= 0:
		return x, op.FromAxis(parameter.Reshape(length), x, at)
	case length%g.block == 0:
		return x.Reshape(outer, length/g.block, g.block, inner), parameter.Reshape(outer, length/g.block, 1, inner)
	}
	blockOf := Update(c, op.Positions(0, []int{length}), over, tensor.Scalar(int64(g.block)))
	return x, c.Eval("Gather", ir.Attrs("axis", at), parameter, blockOf)
}

func (g granularity) factors(c *op.Inference) (factors []op.Factor) {
	x := c.Shape(0)
	if g.perTensor(c.Shape(1)) {
		return op.FactorsBeside(c)
	}
	at := op.AxisOf(g.axis, len(x))
	for axis, d := range x {
		parameters := op.Either(g.block > 0, axis, op.Either(axis == at, 0, op.None))
		if g.block > 0 && axis == at {
			if op.Size(d)%g.block != 0 { // its steps would not be equal
				continue
			}
			d = d.Div(ir.Const(g.block))
		}
		factors = append(factors, c.Factor(op.AxisName(axis), d, []int{axis, parameters, parameters}, axis))
	}
	return factors
}

func granularityOf(n op.Node) granularity {
	return granularity{n.Int("axis", 1), n.Int("block_size", 0)}
}

// typeOr decodes an attribute that names an element type, or is 0 to leave that to an input.
func typeOr(n op.Node, name string, input int, otherwise tensor.DType) func(c *op.Inference) tensor.DType {
	named := tensor.Undefined
	if n.Int(name, 0) != 0 {
		named = n.DType(name, named)
	}
	return func(c *op.Inference) tensor.DType {
		if named != tensor.Undefined {
			return named
		} else if c.Has(input) {
			return c.In[input].DType
		}
		return otherwise
	}
}

func bindQuantize(n op.Node) op.Rules {
	dtype, precision := typeOr(n, "output_dtype", 2, tensor.Uint8), typeOr(n, "precision", 1, tensor.Float32)
	saturate := n.Flag("saturate", true)
	return granularityOf(n).rules(dtype, func(c *op.Call, x, scale, zero *tensor.Tensor) *tensor.Tensor {
		switch p := precision(c.Inferred()); {
		case op.HalfOf(p) != 0:
			rounded := func(t *tensor.Tensor) *tensor.Tensor { return c.Widened(c.Convert(t, p)) }
			x, scale = rounded(Combine(c, rounded(x), over, rounded(scale))), tensor.Scalar[float32](1)
		case p == tensor.Float64 || p.IsInt():
			x, scale = c.Convert(x, tensor.Float64), c.Convert(scale, tensor.Float64)
		default:
			x, scale = c.Convert(x, tensor.Float32), c.Convert(scale, tensor.Float32)
		}
		return Quantize(c, c.Out(0).Reshape(x.Shape()...), x, scale, zero, saturate)
	})
}

// Quantize fills out with the codes of x/scale + zero and returns it. NaN gets the lowest integer.
func Quantize(c *op.Call, out, x, scale, zero *tensor.Tensor, saturate bool) *tensor.Tensor {
	dtype := out.DType()
	if zero != nil && zero.DType() != dtype {
		op.Failf("its zero point is %v and its result %v", zero.DType(), dtype)
	}
	if x.DType() == tensor.Float32 && dtype.IsInt() && dtype.Bits() == 8 {
		return op.Either(dtype.IsSigned(), quantizeBytes[int8], quantizeBytes[uint8])(c, out, x, scale, op.Either(zero != nil, zero, tensor.New(dtype)))
	}
	x, zero = Combine(c, x, over, scale), c.Convert(zero, x.DType())
	if x.DType() == tensor.Float32 && dtype.IsInt() && dtype.Bits() <= 16 {
		return c.ConvertInto(out, roundToCodes(c, x, zero, dtype), true)
	}
	if !dtype.IsInt() {
		return c.ConvertInto(out, Update(c, x, Plus, zero), saturate)
	}
	lowest := op.Either(dtype.IsSigned(), -math.Ldexp(1, dtype.Bits()-1), 0)
	highest := lowest + math.Ldexp(1, dtype.Bits()) - 1
	clamp := Function{exact: func(v float64) float64 { return op.Either(v > lowest, min(v, highest), lowest) }}
	return c.ConvertInto(out, Apply(c, clamp, Update(c, Apply(c, Function{exact: math.RoundToEven}, x), Plus, zero)), true)
}

// roundToCodes rounds steps in place, adds the zero point and saturates. Adding 1.5 × 2²³ leaves a
// float32 no bits for a fraction, so it rounds half to even any number that will not saturate anyway.
func roundToCodes(c *op.Call, steps, zero *tensor.Tensor, dtype tensor.DType) *tensor.Tensor {
	const shift = 3 << 22
	lowest := op.Either(dtype.IsSigned(), -float32(int(1)<<(dtype.Bits()-1)), 0)
	highest := lowest + float32(int(1)<<dtype.Bits()-1)
	steps = Update(c, Update(c, Update(c, steps, Plus, tensor.Scalar[float32](shift)), Minus, tensor.Scalar[float32](shift)), Plus, zero)
	all := op.Floats(steps)
	c.Pool.For(len(all), op.Grain, func(lo, hi int) {
		for i, v := range all[lo:hi] {
			if !(v >= lowest) {
				all[lo+i] = lowest
			} else if v > highest {
				all[lo+i] = highest
			}
		}
	})
	return steps
}

func quantizeBytes[Q kernel.Byte](c *op.Call, out, x, scale, zero *tensor.Tensor) *tensor.Tensor {
	dst, src, scales, zeros := tensor.Data[Q](out), op.Floats(x), op.Floats(scale), tensor.Data[Q](zero)
	c.WalkBroadcast(out, []*tensor.Tensor{scale, zero}, func(s op.Stretch) {
		scale, zero := op.LaneOf(s, 0, scales), op.LaneOf(s, 1, zeros)
		for i, n := 0, op.Either(scale.Step == 0, s.N, 1); i < s.N; i += n {
			kernel.Quantize(dst[s.At+i:][:n], src[s.At+i:], scale.At(i), zero.At(i))
		}
	})
	return out
}

func bindDequantize(n op.Node) op.Rules {
	dtype := typeOr(n, "output_dtype", 1, tensor.Float32)
	return granularityOf(n).rules(dtype, func(c *op.Call, x, scale, zero *tensor.Tensor) *tensor.Tensor {
		c.Inferred().SharedType(0, 2)
		return c.Convert(Decoded(c, x, scale, zero), dtype(c.Inferred()))
	})
}

// Decoded returns (codes - zero) * scale. The zero point may be omitted; both broadcast to the codes.
func Decoded(c *op.Call, codes, scale, zero *tensor.Tensor) *tensor.Tensor {
	y := c.NewTensor(tensor.Float32, codes.Shape()...)
	if coding, ok := CodingOf(c, codes.DType(), scale, zero); ok {
		c.Pool.For(y.Len(), op.Grain, func(lo, hi int) { coding.Decode(op.Floats(y)[lo:hi], codes.Bytes()[lo:]) })
		return y
	}
	c.ConvertInto(y, codes, true)
	return Update(c, Update(c, y, Minus, c.Convert(OrScalar(zero), tensor.Float32)), Times, c.Widened(OrScalar(scale)))
}

// A Coding is one scale and one zero point for all of some 8-bit codes.
type Coding struct {
	scale  float32
	zero   byte
	signed bool
}

// CodingOf reports whether a scale and an optional zero point are such.
func CodingOf(c *op.Call, codes tensor.DType, scale, zero *tensor.Tensor) (Coding, bool) {
	if !codes.IsInt() || codes.Bits() != 8 || scale == nil || scale.Len() != 1 || c.Widened(scale).DType() != tensor.Float32 {
		return Coding{}, false
	}
	coding := Coding{scale: op.Floats(c.Widened(scale))[0], signed: codes.IsSigned()}
	if zero == nil {
		return coding, true
	} else if zero.Len() != 1 || zero.DType() != codes {
		return Coding{}, false
	}
	coding.zero = zero.Bytes()[0]
	return coding, true
}

// Decode fills dst from as many codes.
func (k Coding) Decode(dst []float32, codes []byte) {
	if k.signed {
		kernel.Dequantize(dst, recast.Slice[int8](codes), k.scale, int8(k.zero))
	} else {
		kernel.Dequantize(dst, codes, k.scale, k.zero)
	}
}

// Encode fills codes from as many numbers.
func (k Coding) Encode(codes []byte, x []float32) {
	if k.signed {
		kernel.Quantize(recast.Slice[int8](codes), x, k.scale, int8(k.zero))
	} else {
		kernel.Quantize(codes, x, k.scale, k.zero)
	}
}

// OrScalar makes a scalar of a tensor with one element.
func OrScalar(t *tensor.Tensor) *tensor.Tensor {
	if t != nil && t.Len() == 1 {
		return t.Reshape()
	}
	return t
}

var dynamicQuantizeRules = op.Rules{
	Infer: func(c *op.Inference) {
		c.SetDType(0, tensor.Uint8)
		c.SetDType(2, tensor.Uint8)
		c.SetShape(1)
		c.SetShape(2)
		op.SameShape(c)
	},
	Run: func(c *op.Call) {
		lo, hi := rangeWithZero(c, op.Floats(c.In(0)))
		step := op.Either(lo == hi, 1, (hi-lo)/math.MaxUint8)
		scale := tensor.Scalar(step)
		zero := Quantize(c, tensor.New(tensor.Uint8), tensor.Scalar(-lo), scale, nil, true)
		Quantize(c, c.Out(0), c.In(0), scale, zero, true)
		c.SetOut(1, scale)
		c.SetOut(2, zero)
	},
}

// rangeWithZero returns the least range that holds 0 and all of x.
func rangeWithZero(c *op.Call, x []float32) (least, most float32) {
	var merging sync.Mutex
	c.Pool.For(len(x), op.Grain, func(lo, hi int) {
		below, above := kernel.MinMax(x[lo:hi])
		merging.Lock()
		defer merging.Unlock()
		least, most = min(least, below), max(most, above)
	})
	return least, most
}
