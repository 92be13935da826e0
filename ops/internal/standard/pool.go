package standard

import (
	"math"
	"slices"

	"github.com/onnxsplit/onnxsplit/internal/kernel"
	"github.com/onnxsplit/onnxsplit/internal/kernel/strided"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops/internal/op"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// The operators that fold windows of each plane of an image.
func init() {
	op.Register(
		inBlocks(op.Record{Name: "MaxPool", Since: 1, Inputs: 1, Bind: bindMaxPool}).With(op.KeepsRank|op.Pools|op.KeepsLevel),
		inBlocks(op.Record{Name: "AveragePool", Since: 1, Inputs: 1, Bind: bindAveragePool}).With(op.KeepsRank|op.Pools),
		op.Record{Name: "LpPool", Since: 1, Inputs: 1, Bind: bindLpPool},
		op.Record{Name: "MaxUnpool", Since: 9, Inputs: 2, Bind: bindMaxUnpool},
		inBlocks(globalPool("GlobalAveragePool", 1, func(op.Node) Folding { return averaging })).With(op.KeepsRank).
			InTiles(op.Staging{Method: op.Folded, Part: "ReduceMean", Combine: "Sum"}),
		inBlocks(globalPool("GlobalMaxPool", 1, func(op.Node) Folding { return Folding{Op: kernel.ReduceMax} })).
			InTiles(op.Staging{Method: op.Folded, Part: "ReduceMax", Combine: "Max"}),
		globalPool("GlobalLpPool", 1, normOf),
	)
}

// inBlocks marks a pool that ONNX Runtime runs with the channels in blocks.
func inBlocks(record op.Record) op.Record {
	bind := record.Bind
	record.Memory.Blocked, record.Bind = true, func(n op.Node) op.Rules {
		r := bind(n)
		r.Blocks = poolBlocks
		return r
	}
	return record
}

// normOf returns the norm that a node's attribute p names.
func normOf(n op.Node) Folding {
	var p float64
	if n.Opset < 2 {
		p = float64(n.Float("p", 2))
	} else {
		p = float64(n.Int("p", 2))
	}
	if !(p > 0) {
		op.Failf("its p must be positive")
	}
	switch p {
	case 1:
		return normL1
	case 2:
		return normL2
	}
	return Folding{
		Op:     kernel.ReduceAdd,
		before: &Function{exact: func(x float64) float64 { return math.Pow(math.Abs(x), p) }},
		after:  &Function{exact: func(x float64) float64 { return math.Pow(x, 1/p) }},
	}
}

func planeFactors(c *op.Inference) []op.Factor {
	return []op.Factor{c.Factor("channels", c.Shape(0)[1], []int{1}, 1), c.Factor("batch", c.Shape(0)[0], []int{0}, 0)}
}

func globalPool(name string, since int, decode func(n op.Node) Folding) op.Record {
	return op.Record{Name: name, Since: since, Inputs: 1, Bind: func(n op.Node) op.Rules {
		f := decode(n)
		return op.Rules{
			Infer: func(c *op.Inference) {
				x := c.Ranked(0, 2, tensor.MaxRank)
				c.Out[0].Shape = op.ReducedShape(x, op.IndexRange(2, len(x)), true, ir.Const(1))
			},
			Run:     func(c *op.Call) { c.SetOut(0, ReduceAxes(c, f, c.In(0), op.IndexRange(2, c.In(0).Rank())...)) },
			Widens:  true,
			Reduces: func(c *op.Inference) ([]int, bool) { return op.IndexRange(2, len(c.Shape(0))), true },
			Factors: func(c *op.Inference) []op.Factor { return append(planeFactors(c), statisticFactors(c, 2, false)...) },
		}
	}}
}

func poolRules(n op.Node, pool func(c *op.Call, x *tensor.Tensor, axes []kernel.Axis) *tensor.Tensor) op.Rules {
	s, extent := slidingOf(n), op.Required[[]int](n, "kernel_shape")
	s.overhangs = true
	return op.Rules{
		Infer: func(c *op.Inference) {
			c.SetDType(1, tensor.Int64)
			x := c.Ranked(0, max(len(extent)+2, 3), len(extent)+2)
			for i := range c.Out {
				c.Out[i].Shape = s.shape(x, x[1], ir.ShapeOf(extent...))
			}
		},
		Disputes: func(c *op.Inference, axis int) bool {
			const dropsSince = 22 // the opset from which ONNX infers no window that starts in the padding
			in, known := c.In[0].Shape[axis].Int()
			if axis < 2 || !known || !s.ceil || n.Opset >= dropsSince {
				return false
			}
			a := s.over(s.axis(axis-2, ir.ShapeOf(extent...)), in)
			return in+a.PadBegin+a.PadEnd-reach(a) > (a.Out-1)*a.Stride
		},
		Run: func(c *op.Call) {
			dtype := c.Inferred().Out[0].DType
			c.SetOut(0, c.Convert(pool(c, c.In(0), s.axes(c.In(0), extent)), dtype))
		},
		Widens: true,
		Flops:  func(c *op.Inference) float64 { return op.Count(c.Out[0].Shape) * float64(tensor.Count(extent)) },
		Factors: func(c *op.Inference) []op.Factor {
			if n.Output(1) != nil { // indices count through all planes
				return nil
			}
			return append(planeFactors(c), s.windows(c, ir.ShapeOf(extent...))...)
		},
	}
}

// flat reports whether the tuned kernels, which take one or two axes of float32, can pool x.
func flat(x *tensor.Tensor) bool { return x.Rank() <= 4 && x.DType() != tensor.Float64 }

func poolFlat(c *op.Call, x *tensor.Tensor, axes []kernel.Axis, pool func(dst, src []float32, planes int, h, w kernel.Axis)) *tensor.Tensor {
	out := c.NewTensor(tensor.Float32, c.OutShape(0)...)
	h := op.Either(len(axes) == 1, kernel.UnitAxis, axes[0])
	pool(op.Floats(out), op.Floats(c.Convert(x, tensor.Float32)), x.Shape()[0]*x.Shape()[1], h, axes[len(axes)-1])
	return out
}

// poolTaps folds the windows of x in float64. fold is given a run of outputs from the one numbered
// out on, and their elements, from the one numbered in on and step apart.
func poolTaps(c *op.Call, x *tensor.Tensor, axes []kernel.Axis, start float64, fold func(dst, src []float64, out, in, step int)) *tensor.Tensor {
	taps, inPlane, outPlane := tapsOf(axes)
	result := c.NewTensor(tensor.Float64, slices.Concat(x.Shape()[:2], c.OutShape(0)[2:])...)
	c.Expand(result, tensor.Scalar(start))
	dst, src := tensor.Data[float64](result), tensor.Data[float64](c.Convert(x, tensor.Float64))
	c.Pool.For(x.Shape()[0]*x.Shape()[1], op.RowGrain(len(taps)*outPlane), func(lo, hi int) {
		for plane := lo; plane < hi; plane++ {
			for _, t := range taps {
				t.rows(func(out, in, n, step int) {
					out, in = out+plane*outPlane, in+plane*inPlane
					fold(dst[out:out+n], src[in:], out, in, step)
				})
			}
		}
	})
	return result
}

func windowSums(c *op.Call, x *tensor.Tensor, axes []kernel.Axis) *tensor.Tensor {
	return poolTaps(c, x, axes, 0, func(dst, src []float64, _, _, step int) {
		for i := range dst {
			dst[i] += src[i*step]
		}
	})
}

func bindMaxPool(n op.Node) op.Rules {
	columnMajor := n.Flag("storage_order", false)
	return poolRules(n, func(c *op.Call, x *tensor.Tensor, axes []kernel.Axis) *tensor.Tensor {
		if flat(x) && !c.Wants(1) {
			return poolFlat(c, x, axes, func(dst, src []float32, planes int, h, w kernel.Axis) {
				kernel.MaxPool(c.Pool, dst, src, planes, h, w)
			})
		}
		found := c.NewTensor(tensor.Int64, c.OutShape(0)...)
		c.Expand(found, tensor.Scalar[int64](-1))
		indices := tensor.Data[int64](found)
		maxima := poolTaps(c, x, axes, math.Inf(-1), func(dst, src []float64, out, in, step int) {
			for i := range dst {
				if v := src[i*step]; v > dst[i] || math.IsNaN(v) || indices[out+i] < 0 {
					dst[i], indices[out+i] = v, int64(in+i*step)
				}
			}
		})
		if columnMajor {
			countColumnMajor(indices, x.Shape())
		}
		c.SetOut(1, found)
		return maxima
	})
}

// countColumnMajor renumbers positions so that the first spatial axis counts fastest.
func countColumnMajor(indices []int64, shape []int) {
	reversed := slices.Clone(shape)
	slices.Reverse(reversed[2:])
	numbering := strided.View{Dims: shape, Strides: strided.Dense(reversed).Strides}
	slices.Reverse(numbering.Strides[2:])
	for i, index := range indices {
		indices[i] = int64(numbering.At(int(index)))
	}
}

func bindAveragePool(n op.Node) op.Rules {
	countPadding := n.Flag("count_include_pad", false)
	return poolRules(n, func(c *op.Call, x *tensor.Tensor, axes []kernel.Axis) *tensor.Tensor {
		if flat(x) {
			return poolFlat(c, x, axes, func(dst, src []float32, planes int, h, w kernel.Axis) {
				kernel.AveragePool(c.Pool, dst, src, planes, h, w, countPadding)
			})
		}
		counted, shape := slices.Clone(axes), []int{1, 1}
		for i, a := range axes {
			if countPadding {
				counted[i].In, counted[i].PadBegin = a.In+a.PadBegin+a.PadEnd, 0
			}
			shape = append(shape, counted[i].In)
		}
		ones := c.NewTensor(tensor.Float64, shape...)
		c.Expand(ones, tensor.Scalar(1.0))
		return Update(c, windowSums(c, x, axes), over, windowSums(c, ones, counted))
	})
}

func bindLpPool(n op.Node) op.Rules {
	norm := normOf(n)
	return poolRules(n, func(c *op.Call, x *tensor.Tensor, axes []kernel.Axis) *tensor.Tensor {
		if x = c.Convert(x, tensor.Float64); norm.before != nil {
			x = Apply(c, *norm.before, x)
		} else {
			x = Combine(c, x, Times, x)
		}
		if x = windowSums(c, x, axes); norm.after != nil {
			x = Apply(c, *norm.after, x)
		}
		return x
	})
}

func bindMaxUnpool(n op.Node) op.Rules {
	s, extent := slidingOf(n), ir.ShapeOf(op.Required[[]int](n, "kernel_shape")...)
	pooled := func(c *op.Inference) ir.Shape {
		shape := slices.Clone(c.Ranked(0, len(extent)+2, len(extent)+2))
		for i := range extent {
			a := s.axis(i, extent)
			shape[2+i] = shape[2+i].Mul(ir.Const(a.Stride)).Add(ir.Const(a.Kernel - a.Stride - a.PadBegin - a.PadEnd))
		}
		return shape
	}
	return op.Rules{
		Infer: func(c *op.Inference) {
			if c.Out[0].Shape = ir.UnknownShape(len(extent) + 2); c.Has(2) {
				c.SetShape(0, c.Dims(2)...)
			} else {
				c.Out[0].Shape = pooled(c)
			}
			c.Shaped(1, c.Shape(0)...)
		},
		Run: func(c *op.Call) {
			out, width := c.Out(0), c.In(0).DType().Width()
			clear(out.Bytes())
			for i, index := range c.Indices(1) {
				copy(out.Bytes()[op.Position(index, out.Len())*width:], c.In(0).Bytes()[i*width:][:width])
			}
		},
	}
}
