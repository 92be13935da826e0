package ops

import (
	"slices"

	"github.com/onnxsplit/onnxsplit/internal/kernel"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// The products and convolutions of 8-bit integers.
func init() {
	register(
		op{name: "MatMulInteger", since: 10, inputs: 2, bind: func(node) rules { return matMulIntegerRules() }},
		op{name: "QLinearMatMul", since: 10, inputs: 8, bind: func(node) rules { return qLinearMatMulRules() }},
		op{name: "ConvInteger", since: 10, inputs: 2, bind: func(n node) rules {
			v := convolutionOf(n, 1, 3)
			return v.rules(int32Type, func(c *call) { c.setOut(0, c.convolveBytes(v, c.in(2), c.in(3))) })
		}},
		op{name: "QLinearConv", since: 10, inputs: 8, bind: func(n node) rules {
			v := convolutionOf(n, 3, 4, 5, 8)
			return v.rules(qLinearType, func(c *call) {
				sums := c.convolveBytes(v, c.in(2), c.in(5))
				c.requantize(c.update(sums, plus, fromAxis(c.in(8), sums, 1)), c.in(1).Reshape(), fromAxis(c.in(4), sums, 1))
			})
		}},
	)
}

func int32Type(*inference) tensor.DType     { return tensor.Int32 }
func qLinearType(c *inference) tensor.DType { return c.in[7].DType }

// byteProductRules returns the rules of a product of the inputs 0 and b, each with the inputs that
// hold its scales or zero points.
func byteProductRules(dtype func(c *inference) tensor.DType, b int, ofA, ofB []int, run func(c *call)) rules {
	axes := func(c *inference) productAxes { return product{}.axes(c.shape(0), c.shape(b)) }
	return rules{
		infer: func(c *inference) {
			c.out[0].DType = dtype(c)
			c.out[0].Shape = axes(c).out
		},
		run:   run,
		flops: func(c *inference) float64 { return axes(c).flops() },
		factors: func(c *inference) (factors []Factor) {
			x := axes(c)
			for _, f := range x.factors(c, 0, b) {
				// Parts of a QLinearMatMul's sum stay integers, and the total is scaled by broadcasting.
				sure := f.Combine != Sum || dtype(c) == tensor.Int32 ||
					c.shape(1).Count() == ir.Const(1) && len(c.shape(0)) > 1 && len(c.shape(b)) > 1 && dtype(c).IsInt()
				for _, input := range ofA {
					// A vector has an element for each row, so it lines up with A less its last axis.
					if f.Combine != Sum && c.has(input) {
						sure = sure && c.cutWith(&f, input, either(len(c.shape(input)) == 1, x.a[:len(x.a)-1], x.a), f.In[0])
					}
				}
				for _, input := range ofB {
					sure = sure && (f.Combine == Sum || c.cutWith(&f, input, x.b, f.In[b]))
				}
				if sure {
					factors = append(factors, f)
				}
			}
			return factors
		},
	}
}

func matMulIntegerRules() rules {
	weight := new(packedWeight)
	return byteProductRules(int32Type, 1, []int{2}, []int{3}, func(c *call) {
		p := product{weight: either(c.reused(1), weight, nil), followers: c.followers}
		c.setOut(0, c.multiplyBytes(p, c.in(0), c.in(1), perRow(c.in(2)), c.in(3)))
	})
}

func qLinearMatMulRules() rules {
	weight := new(packedWeight)
	return byteProductRules(qLinearType, 3, []int{1, 2}, []int{4, 5}, func(c *call) {
		a, b := c.in(0), c.in(3)
		sums := c.multiplyBytes(product{weight: either(c.reused(3), weight, nil)}, a, b, perRow(c.in(2)), c.in(5))
		if b.Rank() == 1 { // the scales of the rows expect an axis of columns
			sums = sums.Reshape(append(slices.Clone(sums.Shape()), 1)...)
		}
		c.requantize(sums, perRow(c.in(1)), c.in(4))
	})
}

// perRow makes a column of a vector of scales or zero points.
func perRow(t *tensor.Tensor) *tensor.Tensor {
	if t != nil && t.Rank() == 1 && t.Len() != 1 {
		return t.Reshape(t.Len(), 1)
	}
	return t
}

// requantize makes the output of a QLinear operator from its integer sums.
func (c *call) requantize(sums, aScale, bScale *tensor.Tensor) {
	multiplier := c.update(c.combine(c.widened(aScale), times, c.widened(bScale)), over, c.widened(c.in(6)).Reshape())
	if multiplier.Len() == 1 {
		multiplier = multiplier.Reshape()
	}
	c.quantize(c.out(0), c.update(c.convert(sums, tensor.Float32), times, multiplier), tensor.Scalar[float32](1), c.in(7).Reshape(), true)
}

// multiplyBytes returns (a - aZero) * (b - bZero). A zero point may be omitted; otherwise it
// broadcasts to its operand and is constant along the summed axis. The result is int32, unless
// the followers begin with a Cast to float32.
func (c *call) multiplyBytes(p product, a, b, aZero, bZero *tensor.Tensor) *tensor.Tensor {
	s := p.batches(a, b)
	var scaled *epilogue
	if s.oneB && p.followers.absorb("Cast", func(l link) bool { return targetType(node{Node: l.node}) == tensor.Float32 }) {
		scaled = new(p.followers.extend(epilogue{scale: 1}, s.shape, s.columnAxis()))
	}
	s.out = c.alloc(either(scaled != nil, tensor.Float32, tensor.Int32), s.shape...)
	// spread gives each product of the batch its own zero points, unless there is just one.
	spread := func(zero, operand *tensor.Tensor, rows, columns int) *tensor.Tensor {
		if dtype := operand.DType(); !dtype.IsInt() || dtype.Bits() != 8 || zero != nil && zero.DType() != dtype {
			failf("it needs operands of int8 or uint8, with zero points of their type")
		}
		if zero == nil {
			return tensor.New(operand.DType(), 0)
		} else if zero.Len() == 1 {
			return zero
		}
		shape := slices.Concat(s.aStarts.Dims, []int{rows, columns})
		mustStretch(ir.ShapeOf(zero.Shape()...), ir.ShapeOf(operand.Shape()...))
		mustStretch(ir.ShapeOf(zero.Shape()...), ir.ShapeOf(shape...))
		return c.pick(zero, viewOf(zero).Broadcast(shape))
	}
	aZero, bZero = spread(aZero, a, s.m, 1), spread(bZero, b, 1, s.n)
	run := either(b.DType().IsSigned(), multiplyBytesAs[uint8, int8], multiplyBytesAs[uint8, uint8])
	if a.DType().IsSigned() {
		run = either(b.DType().IsSigned(), multiplyBytesAs[int8, int8], multiplyBytesAs[int8, uint8])
	}
	if s.out.Len() > 0 {
		run(c, s.stacked(), either(s.oneB, p.weight, nil), scaled, aZero, bZero)
	}
	return s.out
}

func multiplyBytesAs[A, B kernel.Byte](c *call, s batches, weight *packedWeight, scaled *epilogue, aZero, bZero *tensor.Tensor) {
	c.Pool.For(s.count, rowGrain(s.m*s.n), func(lo, hi int) {
		for i := lo; i < hi; i++ {
			at := s.offsets(i)
			g := kernel.IntGemm[A, B]{
				M: s.m, N: s.n, K: s.k, C: tensor.Data[int32](s.out)[at.C:], CStride: s.n,
				A: matrixOf(tensor.Data[A](s.a)[at.A:], s.k, false), AZero: zeroPoints[A](aZero, i, s.m),
				B: matrixOf(tensor.Data[B](s.b)[at.B:], s.n, false), BZero: zeroPoints[B](bZero, i, s.n),
			}
			if weight != nil {
				weight.once.Do(func() { weight.ints = g.Pack(c.Pool) })
				g.Packed = weight.ints
			}
			if scaled != nil {
				g.Scaled = new(scaled.product(floats(s.out), s.n))
			}
			g.Run(c.Pool)
		}
	})
}

func zeroPoints[Q kernel.Byte](all *tensor.Tensor, product, each int) []Q {
	if all.Len() <= 1 {
		return tensor.Data[Q](all)
	}
	return tensor.Data[Q](all)[product*each:][:each]
}

// convolveBytes returns the sums of an integer convolution, whose padding is the zero point.
func (c *call) convolveBytes(v convolution, xZero, wZero *tensor.Tensor) *tensor.Tensor {
	if xZero == nil {
		xZero = scalarLike(c.in(0), 0)
	}
	weights, columns := c.asProduct(v, xZero.Reshape())
	if wZero != nil && wZero.Len() > 1 {
		wZero = wZero.Reshape(v.groups, weights.Shape()[1], 1)
	}
	return c.multiplyBytes(product{}, weights, columns, wZero, xZero).Reshape(c.outShape(0)...)
}
