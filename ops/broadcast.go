package ops

import (
	"slices"

	"github.com/onnxsplit/onnxsplit/internal/strided"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// lane is an operand along one run of a result: consecutive elements, or one that is repeated.
type lane[T any] struct {
	data []T
	step int // 1 or 0
}

func (l lane[T]) at(i int) T { return l.data[i*l.step] }

// stretch is where a run of a result lies in it and in each operand.
type stretch struct {
	at, n          int
	offsets, steps []int
}

func laneOf[T any](s stretch, operand int, data []T) lane[T] {
	return lane[T]{data[s.offsets[operand]:], s.steps[operand]}
}

// walkBroadcast visits the runs of out, on several threads, with operands that broadcast to it.
func (c *call) walkBroadcast(out *tensor.Tensor, operands []*tensor.Tensor, visit func(s stretch)) {
	views, steps := make([]strided.View, len(operands)), make([]int, len(operands))
	for i, t := range operands {
		views[i] = viewOf(t).Broadcast(out.Shape())
	}
	views = strided.Merge(views...)
	for i, view := range views {
		_, steps[i] = view.Row()
	}
	c.Pool.For(out.Len(), grain, func(lo, hi int) {
		strided.Runs(views, lo, hi, func(at, n int, offsets []int) { visit(stretch{at, n, offsets, steps}) })
	})
}

// zip fills out, a run at a time, from two operands that broadcast to it. It may be one of them.
func zip[R, T tensor.Element](c *call, out, x, y *tensor.Tensor, row func(dst []R, x, y lane[T])) {
	dst, xs, ys := tensor.Data[R](out), tensor.Data[T](x), tensor.Data[T](y)
	c.walkBroadcast(out, []*tensor.Tensor{x, y}, func(s stretch) {
		row(dst[s.at:s.at+s.n], laneOf(s, 0, xs), laneOf(s, 1, ys))
	})
}

// broadcastShape is broadcast for tensors.
func broadcastShape(operands ...*tensor.Tensor) []int {
	shapes := make([]ir.Shape, len(operands))
	for i, t := range operands {
		shapes[i] = ir.ShapeOf(t.Shape()...)
	}
	sizes, _ := broadcast(shapes...).Ints()
	return sizes
}

// mustStretch checks that an operand broadcasts to a shape without changing it.
func mustStretch(operand, shape ir.Shape) {
	if len(operand) > len(shape) {
		failf("the shape %v does not broadcast to %v", operand, shape)
	}
	for i, d := range broadcast(operand, shape) {
		if d.IsConst() && shape[i].IsConst() && d != shape[i] {
			failf("the shape %v does not broadcast to %v", operand, shape)
		}
	}
}

// withTrailingOnes lengthens a shape to a rank, so that broadcasting lines up its first axis.
func withTrailingOnes(shape []int, rank int) []int {
	return slices.Concat(shape, slices.Repeat([]int{1}, max(rank-len(shape), 0)))
}

// fromAxis returns t in a shape that broadcasts along the axes of x from the given one on.
func fromAxis(t, x *tensor.Tensor, axis int) *tensor.Tensor {
	if t == nil {
		return nil
	}
	return t.Reshape(withTrailingOnes(t.Shape(), x.Rank()-axis)...)
}

// symbolic is an elementwise operator on integers that may depend on sizes. Booleans are 0 and 1.
type symbolic func(operands []ir.Dim) ir.Dim

// followed reports whether arithmetic on sizes is sure not to wrap around in a type.
func followed(dtype tensor.DType) bool {
	return dtype == tensor.Int64 || dtype == tensor.Int32 || dtype == tensor.Bool
}

// mapDims works out the content of a small result of the given inputs, where the kernel cannot
// because some are symbolic.
func (c *inference) mapDims(f symbolic, inputs []Fact) {
	shape, sized := c.out[0].Shape.Ints()
	constant := !slices.ContainsFunc(inputs, func(in Fact) bool { return in.Value == nil })
	if f == nil || constant || !sized || !followed(c.out[0].DType) {
		return
	}
	elems := c.out[0].Dims()
	operands := make([][]ir.Dim, len(elems))
	for _, in := range inputs {
		sizes, ok := in.Shape.Ints()
		dims := in.Dims()
		if !ok || dims == nil || !followed(in.DType) {
			return
		}
		view := strided.Dense(sizes).Broadcast(shape)
		for i := range elems {
			operands[i] = append(operands[i], dims[view.At(i)])
		}
	}
	for i := range elems {
		elems[i] = f(operands[i])
	}
	if elems != nil {
		c.out[0].setDims(elems)
	}
}

// inferBroadcast gives the output the shape that all inputs broadcast to.
func inferBroadcast(c *inference, f symbolic) {
	shapes := make([]ir.Shape, len(c.in))
	for i := range shapes {
		shapes[i] = c.shape(i)
	}
	c.out[0].Shape = broadcast(shapes...)
	c.mapDims(f, c.in)
}

// pairwise returns the rules of an elementwise operator of two operands. Before opset 7 the second
// may line up with the first from a given axis on, and not from the end.
func pairwise(n node, dtype func(c *inference) tensor.DType, f symbolic, run func(c *call, out, x, y *tensor.Tensor)) rules {
	axis, placed := n.int("axis", 0), n.Opset < 7 && n.Attr("axis") != nil
	if n.Opset < 7 && n.Op == "PRelu" {
		axis, placed = 1, true
	}
	aligned := func(c *inference) *inference {
		if !placed || len(c.shape(1)) == len(c.shape(0)) {
			return c
		}
		rank, lined := len(c.shape(0)), *c
		ones := ir.ShapeOf(withTrailingOnes(nil, rank-(axis+rank)%max(rank, 1)-len(c.shape(1)))...)
		lined.in = []Fact{c.in[0], {Type: ir.Type{DType: c.in[1].DType, Shape: append(slices.Clone(c.shape(1)), ones...)}}}
		return &lined
	}
	return rules{
		infer: func(c *inference) {
			c.out[0].DType = dtype(c)
			inferBroadcast(aligned(c), f)
		},
		run: func(c *call) {
			y := c.in(1)
			if placed {
				shape, _ := aligned(c.inferred()).shape(1).Ints()
				y = y.Reshape(shape...)
			}
			run(c, c.out(0), c.in(0), y)
		},
		widens:  true,
		factors: func(c *inference) []Factor { return elementwiseFactors(aligned(c)) },
	}
}
