package ops

import (
	"math"
	"slices"

	"github.com/onnxsplit/onnxsplit/internal/kernel"
	"github.com/onnxsplit/onnxsplit/internal/strided"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// The operators that fold windows of each plane of an image.
func init() {
	register(
		op{name: "MaxPool", since: 1, inputs: 1, bind: bindMaxPool},
		op{name: "AveragePool", since: 1, inputs: 1, bind: bindAveragePool},
		op{name: "LpPool", since: 2, inputs: 1, bind: bindLpPool},
		op{name: "MaxUnpool", since: 9, inputs: 2, bind: bindMaxUnpool},
		globalPool("GlobalAveragePool", 1, func(node) folding { return averaging }),
		globalPool("GlobalMaxPool", 1, func(node) folding { return folding{op: kernel.ReduceMax} }),
		globalPool("GlobalLpPool", 2, normOf),
	)
}

// normOf returns the norm that a node's attribute p names.
func normOf(n node) folding {
	p := float64(n.int("p", 2))
	if p < 1 {
		failf("its p must be positive")
	}
	return folding{
		op:     kernel.ReduceAdd,
		before: &function{exact: func(x float64) float64 { return math.Pow(math.Abs(x), p) }},
		after:  &function{exact: func(x float64) float64 { return math.Pow(x, 1/p) }},
	}
}

func planeFactors(c *inference) []Factor {
	return []Factor{c.factor("channels", c.shape(0)[1], []int{1}, 1), c.factor("batch", c.shape(0)[0], []int{0}, 0)}
}

func globalPool(name string, since int, decode func(n node) folding) op {
	return op{name: name, since: since, inputs: 1, bind: func(n node) rules {
		f := decode(n)
		return rules{
			infer: func(c *inference) {
				x := c.ranked(0, 2, tensor.MaxRank)
				c.out[0].Shape = reducedShape(x, indexRange(2, len(x)), true, ir.Const(1))
			},
			run:     func(c *call) { c.setOut(0, c.reduce(f, c.in(0), indexRange(2, c.in(0).Rank())...)) },
			widens:  true,
			factors: planeFactors,
		}
	}}
}

func poolRules(n node, pool func(c *call, x *tensor.Tensor, axes []kernel.Axis) *tensor.Tensor) rules {
	s, extent := slidingOf(n), required[[]int](n, "kernel_shape")
	return rules{
		infer: func(c *inference) {
			c.setDType(1, tensor.Int64)
			x := c.ranked(0, max(len(extent)+2, 3), len(extent)+2)
			for i := range c.out {
				c.out[i].Shape = s.shape(x, x[1], ir.ShapeOf(extent...))
			}
		},
		run: func(c *call) {
			dtype := c.inferred().out[0].DType
			c.setOut(0, c.convert(pool(c, c.in(0), s.axes(c.in(0), extent)), dtype))
		},
		widens: true,
		flops:  func(c *inference) float64 { return count(c.out[0].Shape) * float64(tensor.Count(extent)) },
		factors: func(c *inference) []Factor {
			if n.Output(1) != nil { // indices count through all planes
				return nil
			}
			return planeFactors(c)
		},
	}
}

// flat reports whether the tuned kernels, which take one or two axes of float32, can pool x.
func flat(x *tensor.Tensor) bool { return x.Rank() <= 4 && x.DType() != tensor.Float64 }

func (c *call) poolFlat(x *tensor.Tensor, axes []kernel.Axis, pool func(dst, src []float32, planes int, h, w kernel.Axis)) *tensor.Tensor {
	out := c.alloc(tensor.Float32, c.outShape(0)...)
	h := either(len(axes) == 1, kernel.UnitAxis, axes[0])
	pool(floats(out), floats(c.convert(x, tensor.Float32)), x.Shape()[0]*x.Shape()[1], h, axes[len(axes)-1])
	return out
}

// poolTaps folds the windows of x in float64. fold is given a run of outputs from the one numbered
// out on, and their elements, from the one numbered in on and step apart.
func (c *call) poolTaps(x *tensor.Tensor, axes []kernel.Axis, start float64, fold func(dst, src []float64, out, in, step int)) *tensor.Tensor {
	taps, inPlane, outPlane := tapsOf(axes)
	result := c.alloc(tensor.Float64, slices.Concat(x.Shape()[:2], c.outShape(0)[2:])...)
	c.expand(result, tensor.Scalar(start))
	dst, src := tensor.Data[float64](result), tensor.Data[float64](c.convert(x, tensor.Float64))
	c.Pool.For(x.Shape()[0]*x.Shape()[1], rowGrain(len(taps)*outPlane), func(lo, hi int) {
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

func (c *call) windowSums(x *tensor.Tensor, axes []kernel.Axis) *tensor.Tensor {
	return c.poolTaps(x, axes, 0, func(dst, src []float64, _, _, step int) {
		for i := range dst {
			dst[i] += src[i*step]
		}
	})
}

func bindMaxPool(n node) rules {
	columnMajor := n.flag("storage_order", false)
	return poolRules(n, func(c *call, x *tensor.Tensor, axes []kernel.Axis) *tensor.Tensor {
		if flat(x) && !c.wants(1) {
			return c.poolFlat(x, axes, func(dst, src []float32, planes int, h, w kernel.Axis) {
				kernel.MaxPool(c.Pool, dst, src, planes, h, w)
			})
		}
		found := c.alloc(tensor.Int64, c.outShape(0)...)
		c.expand(found, tensor.Scalar[int64](-1))
		indices := tensor.Data[int64](found)
		maxima := c.poolTaps(x, axes, math.Inf(-1), func(dst, src []float64, out, in, step int) {
			for i := range dst {
				if v := src[i*step]; v > dst[i] || math.IsNaN(v) || indices[out+i] < 0 {
					dst[i], indices[out+i] = v, int64(in+i*step)
				}
			}
		})
		if columnMajor {
			countColumnMajor(indices, x.Shape())
		}
		c.setOut(1, found)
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

func bindAveragePool(n node) rules {
	countPadding := n.flag("count_include_pad", false)
	return poolRules(n, func(c *call, x *tensor.Tensor, axes []kernel.Axis) *tensor.Tensor {
		if flat(x) {
			return c.poolFlat(x, axes, func(dst, src []float32, planes int, h, w kernel.Axis) {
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
		ones := c.alloc(tensor.Float64, shape...)
		c.expand(ones, tensor.Scalar(1.0))
		return c.update(c.windowSums(x, axes), over, c.windowSums(ones, counted))
	})
}

func bindLpPool(n node) rules {
	norm := normOf(n)
	return poolRules(n, func(c *call, x *tensor.Tensor, axes []kernel.Axis) *tensor.Tensor {
		return c.apply(*norm.after, c.windowSums(c.apply(*norm.before, c.convert(x, tensor.Float64)), axes))
	})
}

func bindMaxUnpool(n node) rules {
	s, extent := slidingOf(n), ir.ShapeOf(required[[]int](n, "kernel_shape")...)
	pooled := func(c *inference) ir.Shape {
		shape := slices.Clone(c.ranked(0, len(extent)+2, len(extent)+2))
		for i := range extent {
			a := s.axis(i, extent)
			shape[2+i] = shape[2+i].Mul(ir.Const(a.Stride)).Add(ir.Const(a.Kernel - a.Stride - a.PadBegin - a.PadEnd))
		}
		return shape
	}
	return rules{
		infer: func(c *inference) {
			if c.out[0].Shape = ir.UnknownShape(len(extent) + 2); c.has(2) {
				c.setShape(0, c.dims(2)...)
			} else {
				c.out[0].Shape = pooled(c)
			}
		},
		// The indices count through the shape that pooling implies, which output_shape pads at the end.
		run: func(c *call) {
			out, width := c.out(0), c.in(0).DType().Width()
			implied, _ := pooled(c.inferred()).Ints()
			corner := viewOf(out)
			for axis, d := range implied {
				if d > out.Shape()[axis] {
					failf("its output_shape %v is smaller than %v", out.Shape(), implied)
				}
				corner = corner.Slice(axis, 0, d, 1)
			}
			clear(out.Bytes())
			for i, index := range tensor.Data[int64](c.convert(c.in(1).Reshape(c.in(0).Shape()...), tensor.Int64)) {
				copy(out.Bytes()[corner.At(position(index, corner.Count()))*width:], c.in(0).Bytes()[i*width:][:width])
			}
		},
	}
}
