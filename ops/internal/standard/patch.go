package standard

import (
	"slices"

	"github.com/onnxsplit/onnxsplit/internal/kernel"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops/internal/op"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// The operators that take an image apart into the patches under a window, or put it together again.
func init() {
	op.Register(
		op.Record{Name: "Col2Im", Since: 18, Inputs: 3, Bind: bindCol2Im},
		op.Record{Name: "DeformConv", Since: 19, Inputs: 3, Bind: bindDeformConv}.Taking(deformedScratch),
	)
}

func bindCol2Im(n op.Node) op.Rules {
	s := slidingOf(n)
	return op.Rules{
		Infer: func(c *op.Inference) {
			in, image, window := c.Ranked(0, 3, 3), c.Dims(1), c.Dims(2)
			c.Shaped(2, ir.Const(len(image)))
			c.SetShape(0, slices.Concat(ir.Shape{in[0], op.InBlocks(in[1], window.Count())}, image)...)
			op.Agree("the numbers of columns and of blocks", in[2], s.shape(c.Out[0].Shape, ir.Unknown, window)[2:].Count())
		},
		Run: func(c *op.Call) {
			in, out := c.In(0), c.Out(0)
			if out.Len() == 0 {
				return
			}
			axes := s.axes(out, tensor.Values[int](c.In(2)))
			if in.DType() == tensor.Float32 {
				overlapAdd(c, op.Floats(out), op.Floats(in), axes)
				return
			}
			c.FillOut(0, func(sums []float64) { overlapAdd(c, sums, c.Doubles(0), axes) })
		},
		Factors: op.BatchFactor,
	}
}

func bindDeformConv(n op.Node) op.Rules {
	s, groups, offsetGroups := slidingOf(n), n.Int("group", 1), n.Int("offset_group", 1)
	if groups < 1 || offsetGroups < 1 {
		op.Failf("its group and offset_group must be positive")
	}
	return op.Rules{
		Infer: func(c *op.Inference) {
			x := c.Ranked(0, 3, tensor.MaxRank)
			w, axes := c.Ranked(1, len(x), len(x)), len(x)-2
			op.Agree("the channels of the input and the weights", x[1], w[1].Mul(ir.Const(groups)))
			op.InBlocks(x[1], ir.Const(offsetGroups))
			op.InBlocks(w[0], ir.Const(groups))
			points := w[2:].Count().Mul(ir.Const(offsetGroups))
			c.Out[0].Shape = s.shape(x, w[0], w[2:])
			c.Shaped(2, c.Out[0].Shape.With(1, points.Mul(ir.Const(axes)))...)
			c.Shaped(3, w[0])
			c.Shaped(4, c.Out[0].Shape.With(1, points)...)
		},
		Run: func(c *op.Call) {
			shape, w := c.OutShape(0), c.In(1)
			filters, depth, count := shape[1]/groups, tensor.Count(w.Shape()[1:]), tensor.Count(shape[2:])
			columns := c.Convert(deformedPatches(c, s.axes(c.In(0), w.Shape()[2:]), offsetGroups), w.DType())
			y := c.Eval("MatMul", nil, w.Reshape(groups, filters, depth), columns.Reshape(shape[0], groups, depth, count))
			if c.Has(3) {
				y = c.Eval("Add", nil, y, c.In(3).Reshape(groups, filters, 1))
			}
			c.SetOut(0, y.Reshape(shape...))
		},
		Widens: true,
		Flops:  func(c *op.Inference) float64 { return 2 * op.Count(c.Out[0].Shape) * op.Count(c.Shape(1)[1:]) },
	}
}

// deformedPatches returns what each element of DeformConv's window reads at each place, by image and
// channel.
func deformedPatches(c *op.Call, axes []kernel.Axis, offsetGroups int) *tensor.Tensor {
	x, offsets, mask := c.In(0), c.Doubles(2), c.Doubles(4)
	shape, window, places := x.Shape(), c.In(1).Shape()[2:], c.OutShape(0)[2:]
	groups, channels, count := shape[0]*offsetGroups, shape[1]/offsetGroups, tensor.Count(places)
	columns := c.NewTensor(sampleType(x), groups, channels, tensor.Count(window), count)
	samplePoints(c, columns, x.Reshape(groups, channels, tensor.Count(shape[2:])), func(s *stencil, row, place int) {
		if s.start(1); mask != nil {
			s.start(mask[row*count+place])
		}
		for axis, a := range axes {
			at := place/tensor.Count(places[axis+1:])%a.Out*a.Stride + row/tensor.Count(window[axis+1:])%a.Kernel*a.Dilation - a.PadBegin
			s.extend(float64(at)+offsets[(row*len(axes)+axis)*count+place], a.In, 1, triangle, padConstant)
		}
	})
	return columns
}
