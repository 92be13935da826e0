package standard

import (
	"slices"

	"github.com/onnxsplit/onnxsplit/internal/kernel"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops/internal/op"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// The products and convolutions of 8-bit integers.
func init() {
	op.Register(
		op.Record{Name: "MatMulInteger", Since: 10, Inputs: 2, Bind: func(op.Node) op.Rules { return matMulIntegerRules() }}.With(op.Product),
		op.Record{Name: "QLinearMatMul", Since: 10, Inputs: 8, Bind: func(op.Node) op.Rules { return qLinearMatMulRules() }}.Taking(SumsScratch).
			With(op.Product),
		op.Record{Name: "ConvInteger", Since: 10, Inputs: 2, Bind: func(n op.Node) op.Rules {
			v := convolutionOf(n, 1, 3)
			return v.rules(int32Type, v.onBytes(2, 3, false)).Taking(v.integerScratch)
		}}.With(op.Convolution),
		op.Record{Name: "QLinearConv", Since: 10, Inputs: 8, Bind: func(n op.Node) op.Rules {
			v := qLinearConvOf(n)
			return v.rules(qLinearType, QLinearConvKernel(n, false)).Taking(v.quantizedScratch)
		}}.With(op.Convolution),
	)
}

func int32Type(*op.Inference) tensor.DType     { return tensor.Int32 }
func qLinearType(c *op.Inference) tensor.DType { return c.In[7].DType }

// byteProductRules returns the rules of a product of the inputs 0 and b, each with the inputs that
// hold its scales or zero points.
func byteProductRules(dtype func(c *op.Inference) tensor.DType, b int, ofA, ofB []int, run func(c *op.Call)) op.Rules {
	axes := func(c *op.Inference) ProductAxes { return Product{}.Axes(c.Shape(0), c.Shape(b)) }
	return op.Rules{
		Infer: func(c *op.Inference) {
			c.Out[0].DType = dtype(c)
			c.Out[0].Shape = axes(c).Out
		},
		Run:   run,
		Flops: func(c *op.Inference) float64 { return axes(c).Flops() },
		Scratch: func(c *op.Inference) (int, int) {
			return batchScratch(axes(c), op.Either(dtype(c) == tensor.Int32, integerProductBytes, quantizedProductBytes))
		},
		Factors: func(c *op.Inference) (factors []op.Factor) {
			x := axes(c)
			for _, f := range x.factors(c, 0, b) {
				// Parts of a QLinearMatMul's sum stay integers, and the total is scaled by broadcasting.
				if f.Combine == op.Sum {
					if dtype(c) == tensor.Int32 || c.Shape(1).Count() == ir.Const(1) && len(c.Shape(0)) > 1 && len(c.Shape(b)) > 1 && dtype(c).IsInt() {
						factors = append(factors, f)
					}
					continue
				}
				for _, input := range ofA {
					if c.Has(input) { // a vector has an element for each row, so it lines up with A less its last axis
						c.CutWith(&f, input, op.Either(len(c.Shape(input)) == 1, x.a[:len(x.a)-1], x.a), f.In[0])
					}
				}
				for _, input := range ofB {
					c.CutWith(&f, input, x.b, f.In[b])
				}
				factors = append(factors, f)
			}
			return factors
		},
	}
}

func matMulIntegerRules() op.Rules {
	weight := new(PackedWeight)
	return byteProductRules(int32Type, 1, []int{2}, []int{3}, func(c *op.Call) {
		p := Product{Weight: op.Either(c.IsReused(1), weight, nil), followers: c.Followers}
		c.SetOut(0, MultiplyBytes(c, p, c.In(0), c.In(1), perRow(c.In(2)), c.In(3)))
	})
}

func qLinearMatMulRules() op.Rules {
	weight := new(PackedWeight)
	return byteProductRules(qLinearType, 3, []int{1, 2}, []int{4, 5}, func(c *op.Call) {
		a, b := c.In(0), c.In(3)
		if a.DType().IsFloat() || b.DType().IsFloat() {
			op.Lackf("a product of float8 codes")
		}
		sums := MultiplyBytes(c, Product{Weight: op.Either(c.IsReused(3), weight, nil)}, a, b, perRow(c.In(2)), c.In(5))
		if b.Rank() == 1 { // the scales of the rows expect an axis of columns
			sums = sums.Reshape(append(slices.Clone(sums.Shape()), 1)...)
		}
		steps := Update(c, c.Convert(sums, tensor.Float32), Times, multiplierOf(c, perRow(c.In(1)), c.In(4)))
		Quantize(c, c.Out(0), steps, tensor.Scalar[float32](1), c.In(7).Reshape(), true)
	})
}

// perRow makes a column of a vector of scales or zero points.
func perRow(t *tensor.Tensor) *tensor.Tensor {
	if t != nil && t.Rank() == 1 && t.Len() != 1 {
		return t.Reshape(t.Len(), 1)
	}
	return t
}

// multiplierOf returns what takes the sums of a QLinear operator to steps of its result.
func multiplierOf(c *op.Call, aScale, bScale *tensor.Tensor) *tensor.Tensor {
	return OrScalar(Update(c, Combine(c, c.Widened(aScale), Times, c.Widened(bScale)), over, c.Widened(c.In(6)).Reshape()))
}

// MultiplyBytes returns (a - aZero) * (b - bZero). A zero point may be omitted; otherwise it
// broadcasts to its operand and is constant along the summed axis. The result is int32, unless
// the followers begin with a Cast to float32.
func MultiplyBytes(c *op.Call, p Product, a, b, aZero, bZero *tensor.Tensor) *tensor.Tensor {
	s := p.batches(a, b)
	var scaled *op.Epilogue
	if s.oneB && p.followers != nil && p.followers.AbsorbCast() {
		scaled = new(op.Epilogue{Scale: 1}.FollowedBy(p.followers, s.shape, s.columnAxis()))
	}
	s.out = c.NewTensor(op.Either(scaled != nil, tensor.Float32, tensor.Int32), s.shape...)
	// spread gives each product of the batch its own zero points, unless there is just one.
	spread := func(zero, operand *tensor.Tensor, rows, columns int) *tensor.Tensor {
		if mustBeBytes(operand, zero); zero == nil {
			return tensor.New(operand.DType(), 0)
		} else if zero.Len() == 1 {
			return zero
		}
		shape := slices.Concat(s.aStarts.Dims, []int{rows, columns})
		op.MustStretch(ir.ShapeOf(zero.Shape()...), ir.ShapeOf(operand.Shape()...))
		op.MustStretch(ir.ShapeOf(zero.Shape()...), ir.ShapeOf(shape...))
		return c.Pick(zero, op.ViewOf(zero).Broadcast(shape))
	}
	aZero, bZero = spread(aZero, a, s.m, 1), spread(bZero, b, 1, s.n)
	run := op.Either(b.DType().IsSigned(), multiplyBytesAs[uint8, int8], multiplyBytesAs[uint8, uint8])
	if a.DType().IsSigned() {
		run = op.Either(b.DType().IsSigned(), multiplyBytesAs[int8, int8], multiplyBytesAs[int8, uint8])
	}
	if s.out.Len() > 0 {
		run(c, s.stacked(), op.Either(s.oneB, p.Weight, nil), scaled, aZero, bZero)
	}
	return s.out
}

func multiplyBytesAs[A, B kernel.Byte](c *op.Call, s batches, weight *PackedWeight, scaled *op.Epilogue, aZero, bZero *tensor.Tensor) {
	c.Pool.For(s.count, op.RowGrain(s.m*s.n), func(lo, hi int) {
		for i := lo; i < hi; i++ {
			at := s.offsets(i)
			g := kernel.IntGemm[A, B]{
				M: s.m, N: s.n, K: s.k, C: tensor.Data[int32](s.out)[at.C:], CStride: s.n,
				A: MatrixOf(tensor.Data[A](s.a)[at.A:], s.k, false), AZero: zeroPoints[A](aZero, i, s.m),
				B: MatrixOf(tensor.Data[B](s.b)[at.B:], s.n, false), BZero: zeroPoints[B](bZero, i, s.n),
			}
			if weight != nil {
				weight.once.Do(func() { weight.ints = g.Pack(c.Pool) })
				g.Packed = weight.ints
			}
			if scaled != nil {
				g.Scaled = new(scaled.Product(op.Floats(s.out), s.n))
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

func mustBeBytes(codes, zero *tensor.Tensor) {
	if dtype := codes.DType(); !dtype.IsInt() || dtype.Bits() != 8 || zero != nil && zero.DType() != dtype {
		op.Failf("it needs operands of int8 or uint8, with zero points of their type")
	}
}

func qLinearConvOf(n op.Node) convolution { return convolutionOf(n, 3, 4, 5, 8) }

// QLinearConvKernel returns that of such a node, whose pictures may have their channels last.
func QLinearConvKernel(n op.Node, channelsLast bool) func(c *op.Call) {
	return qLinearConvOf(n).onBytes(2, 5, channelsLast)
}

// onBytes returns the kernel of ConvInteger or QLinearConv, from the inputs that hold its zero points. The padding
// is the zero point.
func (v convolution) onBytes(xZero, wZero int, channelsLast bool) func(c *op.Call) {
	kept := new(kernel.KeptIntWeights)
	return func(c *op.Call) {
		x, w, out := c.In(0), c.In(v.weight), c.Out(0)
		shape, channels := x.Shape(), w.Shape()[0]
		if last := len(shape) - 1; channelsLast {
			shape = slices.Concat(shape[:1], shape[last:], shape[1:last])
		}
		oneOr := func(count int, t *tensor.Tensor) *tensor.Tensor {
			if t != nil && t.Len() != 1 && t.Len() != count {
				op.Failf("its scales, zero points and bias must have one element, or those of the weight %d, unlike %v", channels, t)
			}
			return t
		}
		bytesOf := func(codes *tensor.Tensor, zero, count int) kernel.Bytes {
			b := kernel.Bytes{Data: codes.Bytes(), Signed: codes.DType().IsSigned()}
			if mustBeBytes(codes, c.In(zero)); c.Has(zero) {
				b.Zeros = oneOr(count, c.In(zero)).Bytes()
			}
			return b
		}
		conv := kernel.IntConv{
			Batch: shape[0], InChannels: shape[1], OutChannels: channels, Groups: v.groups, ChannelsLast: channelsLast,
			Axes: v.axes(x.Reshape(shape...), w.Shape()[2:]), X: bytesOf(x, xZero, 1), W: bytesOf(w, wZero, channels),
			Kept: op.Either(c.AreReused(v.weight, wZero), kept, nil),
		}
		if v.weight == 1 {
			conv.Sums = tensor.Data[int32](out)
		} else {
			conv.Y, conv.Bias = bytesOf(out, 7, 1), op.Elements[int32](c, oneOr(channels, c.In(8)))
			conv.Scales = op.Floats(multiplierOf(c, c.In(1).Reshape(), oneOr(channels, c.In(4))))
		}
		conv.Run(c.Pool)
	}
}
