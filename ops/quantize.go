package ops

import (
	"math"
	"sync"

	"github.com/onnxsplit/onnxsplit/internal/integer"
	"github.com/onnxsplit/onnxsplit/internal/kernel"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// The operators that go between real numbers and their codes.
func init() {
	register(
		op{name: "QuantizeLinear", since: 10, inputs: 2, bind: bindQuantize},
		op{name: "DequantizeLinear", since: 10, inputs: 2, bind: bindDequantize},
		op{name: "DynamicQuantizeLinear", since: 11, inputs: 1, bind: is(dynamicQuantizeRules)},
	)
}

// granularity says which elements share a scale and a zero point: all, those at one position of an
// axis, or a block of neighbours along it.
type granularity struct{ axis, block int }

// rules completes an operator whose inputs are data, scales and zero points. run is given the
// three in shapes that broadcast.
func (g granularity) rules(dtype func(c *inference) tensor.DType, run func(c *call, x, scale, zero *tensor.Tensor) *tensor.Tensor) rules {
	return rules{
		infer: func(c *inference) {
			c.out[0].DType = dtype(c)
			sameShape(c)
			g.check(c)
		},
		run: func(c *call) {
			shape := c.outShape(0)
			x, scale := g.align(c, c.widened(c.in(1)))
			_, zero := g.align(c, c.in(2))
			c.setOut(0, run(c, x, scale, zero).Reshape(shape...))
		},
		factors: g.factors,
	}
}

func (g granularity) perTensor(scale ir.Shape) bool {
	return len(scale) <= 1 && size(scale.Count()) == 1
}

func (g granularity) check(c *inference) {
	if c.has(2) {
		agree("the numbers of scales and zero points", c.shape(1).Count(), c.shape(2).Count())
	}
	x := c.shape(0)
	if g.perTensor(c.shape(1)) {
		return
	}
	at := axisOf(g.axis, len(x))
	want := x[at : at+1]
	if g.block > 0 {
		want = x.With(at, ir.Const(integer.CeilDiv(size(x[at]), g.block)))
	}
	for i, d := range c.ranked(1, len(want), len(want)) {
		agree("the sizes of the scales and those that the data needs", d, want[i])
	}
}

// align returns the data and one of its parameters, which may be omitted, in shapes that broadcast.
func (g granularity) align(c *call, parameter *tensor.Tensor) (x, aligned *tensor.Tensor) {
	x = c.in(0)
	if parameter == nil {
		return x, nil
	} else if parameter.Len() == 1 {
		return x, parameter.Reshape()
	}
	at := axisOf(g.axis, x.Rank())
	outer, length, inner := around(x.Shape(), at)
	switch {
	case g.block <= 0:
		return x, fromAxis(parameter.Reshape(length), x, at)
	case length%g.block == 0:
		return x.Reshape(outer, length/g.block, g.block, inner), parameter.Reshape(outer, length/g.block, 1, inner)
	}
	blockOf := c.update(positions(0, []int{length}), over, tensor.Scalar(int64(g.block)))
	return x, c.eval("Gather", ir.Attrs("axis", at), parameter, blockOf)
}

func (g granularity) factors(c *inference) (factors []Factor) {
	x := c.shape(0)
	if g.perTensor(c.shape(1)) {
		return factorsBeside(c)
	}
	at := axisOf(g.axis, len(x))
	for axis, d := range x {
		parameters := either(g.block > 0, axis, either(axis == at, 0, none))
		if g.block > 0 && axis == at {
			if size(d)%g.block != 0 { // its steps would not be equal
				continue
			}
			d = d.Div(ir.Const(g.block))
		}
		factors = append(factors, c.factor(axisName(axis), d, []int{axis, parameters, parameters}, axis))
	}
	return factors
}

func granularityOf(n node) granularity { return granularity{n.int("axis", 1), n.int("block_size", 0)} }

// typeOr decodes an attribute that names an element type, or is 0 to leave that to an input.
func (n node) typeOr(name string, input int, otherwise tensor.DType) func(c *inference) tensor.DType {
	named := tensor.Undefined
	if n.int(name, 0) != 0 {
		named = n.dtype(name, named)
	}
	return func(c *inference) tensor.DType {
		if named != tensor.Undefined {
			return named
		} else if c.has(input) {
			return c.in[input].DType
		}
		return otherwise
	}
}

func bindQuantize(n node) rules {
	dtype, precision := n.typeOr("output_dtype", 2, tensor.Uint8), n.typeOr("precision", 1, tensor.Float32)
	saturate := n.flag("saturate", true)
	return granularityOf(n).rules(dtype, func(c *call, x, scale, zero *tensor.Tensor) *tensor.Tensor {
		switch p := precision(c.inferred()); {
		case halfOf(p) != 0:
			rounded := func(t *tensor.Tensor) *tensor.Tensor { return c.widened(c.convert(t, p)) }
			x, scale = rounded(c.combine(rounded(x), over, rounded(scale))), tensor.Scalar[float32](1)
		case p == tensor.Float64 || p.IsInt():
			x, scale = c.convert(x, tensor.Float64), c.convert(scale, tensor.Float64)
		default:
			x, scale = c.convert(x, tensor.Float32), c.convert(scale, tensor.Float32)
		}
		return c.quantize(c.out(0).Reshape(x.Shape()...), x, scale, zero, saturate)
	})
}

// quantize fills out with the codes of x/scale + zero and returns it. NaN gets the lowest integer.
func (c *call) quantize(out, x, scale, zero *tensor.Tensor, saturate bool) *tensor.Tensor {
	dtype := out.DType()
	if zero != nil && zero.DType() != dtype {
		failf("its zero point is %v and its result %v", zero.DType(), dtype)
	}
	if x.DType() == tensor.Float32 && dtype.IsInt() && dtype.Bits() == 8 {
		return either(dtype.IsSigned(), quantizeBytes[int8], quantizeBytes[uint8])(c, out, x, scale, either(zero != nil, zero, tensor.New(dtype)))
	}
	x, zero = c.combine(x, over, scale), c.convert(zero, x.DType())
	if !dtype.IsInt() {
		return c.convertInto(out, c.update(x, plus, zero), saturate)
	}
	lowest := either(dtype.IsSigned(), -math.Ldexp(1, dtype.Bits()-1), 0)
	highest := lowest + math.Ldexp(1, dtype.Bits()) - 1
	clamp := function{exact: func(v float64) float64 { return either(v > lowest, min(v, highest), lowest) }}
	return c.convertInto(out, c.apply(clamp, c.update(c.apply(function{exact: math.RoundToEven}, x), plus, zero)), true)
}

func quantizeBytes[Q kernel.Byte](c *call, out, x, scale, zero *tensor.Tensor) *tensor.Tensor {
	dst, src, scales, zeros := tensor.Data[Q](out), floats(x), floats(scale), tensor.Data[Q](zero)
	c.walkBroadcast(out, []*tensor.Tensor{scale, zero}, func(s stretch) {
		scale, zero := laneOf(s, 0, scales), laneOf(s, 1, zeros)
		for i, n := 0, either(scale.step == 0, s.n, 1); i < s.n; i += n {
			kernel.Quantize(dst[s.at+i:][:n], src[s.at+i:], scale.at(i), zero.at(i))
		}
	})
	return out
}

func bindDequantize(n node) rules {
	dtype := n.typeOr("output_dtype", 1, tensor.Float32)
	return granularityOf(n).rules(dtype, func(c *call, x, scale, zero *tensor.Tensor) *tensor.Tensor {
		c.inferred().sharedType(0, 2)
		return c.convert(c.decoded(x, scale, zero), dtype(c.inferred()))
	})
}

// decoded returns (codes - zero) * scale. The zero point may be omitted; both broadcast to the codes.
func (c *call) decoded(codes, scale, zero *tensor.Tensor) *tensor.Tensor {
	y := c.convertInto(c.alloc(tensor.Float32, codes.Shape()...), codes, true)
	return c.update(c.update(y, minus, c.convert(orScalar(zero), tensor.Float32)), times, c.widened(orScalar(scale)))
}

// orScalar makes a scalar of a tensor with one element.
func orScalar(t *tensor.Tensor) *tensor.Tensor {
	if t != nil && t.Len() == 1 {
		return t.Reshape()
	}
	return t
}

var dynamicQuantizeRules = rules{
	infer: func(c *inference) {
		c.setDType(0, tensor.Uint8)
		c.setDType(2, tensor.Uint8)
		c.setShape(1)
		c.setShape(2)
		sameShape(c)
	},
	run: func(c *call) {
		lo, hi := c.rangeWithZero(floats(c.in(0)))
		step := either(lo == hi, 1, (hi-lo)/math.MaxUint8)
		scale := tensor.Scalar(step)
		zero := c.quantize(tensor.New(tensor.Uint8), tensor.Scalar(-lo), scale, nil, true)
		c.quantize(c.out(0), c.in(0), scale, zero, true)
		c.setOut(1, scale)
		c.setOut(2, zero)
	},
}

// rangeWithZero returns the least range that holds 0 and all of x.
func (c *call) rangeWithZero(x []float32) (least, most float32) {
	var merging sync.Mutex
	c.Pool.For(len(x), grain, func(lo, hi int) {
		below, above := kernel.MinMax(x[lo:hi])
		merging.Lock()
		defer merging.Unlock()
		least, most = min(least, below), max(most, above)
	})
	return least, most
}
