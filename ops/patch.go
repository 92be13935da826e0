package ops

import (
	"slices"

	"github.com/onnxsplit/onnxsplit/internal/kernel"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// The operators that take an image apart into the patches under a window, or put it together again.
func init() {
	register(
		op{name: "Col2Im", since: 18, inputs: 3, bind: bindCol2Im},
		op{name: "DeformConv", since: 19, inputs: 3, bind: bindDeformConv},
	)
}

func bindCol2Im(n node) rules {
	s := slidingOf(n)
	return rules{
		infer: func(c *inference) {
			in, image, window := c.ranked(0, 3, 3), c.dims(1), c.dims(2)
			c.shaped(2, ir.Const(len(image)))
			c.setShape(0, slices.Concat(ir.Shape{in[0], inBlocks(in[1], window.Count())}, image)...)
			agree("the numbers of columns and of blocks", in[2], s.shape(c.out[0].Shape, ir.Unknown, window)[2:].Count())
		},
		run: func(c *call) {
			in, out := c.in(0), c.out(0)
			if out.Len() == 0 {
				return
			}
			axes := s.axes(out, tensor.Values[int](c.in(2)))
			if in.DType() == tensor.Float32 {
				overlapAdd(c, floats(out), floats(in), axes)
				return
			}
			c.fillOut(0, func(sums []float64) { overlapAdd(c, sums, c.doubles(0), axes) })
		},
		factors: batchFactor,
	}
}

func bindDeformConv(n node) rules {
	s, groups, offsetGroups := slidingOf(n), n.int("group", 1), n.int("offset_group", 1)
	if groups < 1 || offsetGroups < 1 {
		failf("its group and offset_group must be positive")
	}
	return rules{
		infer: func(c *inference) {
			x := c.ranked(0, 3, tensor.MaxRank)
			w, axes := c.ranked(1, len(x), len(x)), len(x)-2
			agree("the channels of the input and the weights", x[1], w[1].Mul(ir.Const(groups)))
			inBlocks(x[1], ir.Const(offsetGroups))
			inBlocks(w[0], ir.Const(groups))
			points := w[2:].Count().Mul(ir.Const(offsetGroups))
			c.out[0].Shape = s.shape(x, w[0], w[2:])
			c.shaped(2, c.out[0].Shape.With(1, points.Mul(ir.Const(axes)))...)
			c.shaped(3, w[0])
			c.shaped(4, c.out[0].Shape.With(1, points)...)
		},
		run: func(c *call) {
			shape, w := c.outShape(0), c.in(1)
			filters, depth, count := shape[1]/groups, tensor.Count(w.Shape()[1:]), tensor.Count(shape[2:])
			columns := c.convert(deformedPatches(c, s.axes(c.in(0), w.Shape()[2:]), offsetGroups), w.DType())
			y := c.eval("MatMul", nil, w.Reshape(groups, filters, depth), columns.Reshape(shape[0], groups, depth, count))
			if c.has(3) {
				y = c.eval("Add", nil, y, c.in(3).Reshape(groups, filters, 1))
			}
			c.setOut(0, y.Reshape(shape...))
		},
		widens: true,
		flops:  func(c *inference) float64 { return 2 * count(c.out[0].Shape) * count(c.shape(1)[1:]) },
	}
}

// deformedPatches returns what each element of DeformConv's window reads at each place, by image and
// channel.
func deformedPatches(c *call, axes []kernel.Axis, offsetGroups int) *tensor.Tensor {
	x, offsets, mask := c.doubles(0), c.doubles(2), c.doubles(4)
	shape, window, places := c.in(0).Shape(), c.in(1).Shape()[2:], c.outShape(0)[2:]
	channels, plane, points, count := shape[1]/offsetGroups, tensor.Count(shape[2:]), tensor.Count(window), tensor.Count(places)
	columns := c.alloc(tensor.Float64, shape[0], shape[1], points, count)
	out := tensor.Data[float64](columns)
	c.Pool.For(shape[0]*offsetGroups*points*count, rowGrain(4*channels), func(lo, hi int) {
		var s stencil
		for i := lo; i < hi; i++ {
			row, place := i/count, i%count
			if s.start(1); mask != nil {
				s.start(mask[i])
			}
			for axis, a := range axes {
				at := place/tensor.Count(places[axis+1:])%a.Out*a.Stride + row/tensor.Count(window[axis+1:])%a.Kernel*a.Dilation - a.PadBegin
				s.extend(float64(at)+offsets[(row*len(axes)+axis)*count+place], a.In, 1, triangle, padConstant)
			}
			for ch := row / points * channels; ch < (row/points+1)*channels; ch++ {
				out[(ch*points+row%points)*count+place] = weighTaps(x[ch*plane:], s.taps)
			}
		}
	})
	return columns
}
