package ops

import (
	"fmt"
	"slices"
	"strings"

	"github.com/onnxsplit/onnxsplit/internal/kernel"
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

// broadcast returns the shape of NumPy's broadcasting.
func broadcast(shapes ...ir.Shape) ir.Shape {
	result := ir.Shape{}
	for _, shape := range shapes {
		if lead := len(shape) - len(result); lead > 0 {
			result = append(slices.Clone(shape[:lead]), result...)
		}
		for i, d := range shape {
			switch r := &result[len(result)-len(shape)+i]; {
			case d == *r || d == ir.Const(1):
			case *r == ir.Const(1) || d.IsConst() && !r.IsConst():
				*r = d
			case d.IsConst():
				failf("shapes %v do not broadcast", shapes)
			case !r.IsConst():
				*r = broadcastSize(*r, d)
			}
		}
	}
	return result
}

// broadcastSize names the broadcast of two symbolic sizes, either of which may be 1, by the set of
// sizes that went into it. Adding the same mask in every layer then keeps giving the same size.
func broadcastSize(a, b ir.Dim) ir.Dim {
	const prefix, separator, longest = ir.MadeUp + "|", "\x01", 1 << 10
	var sizes []string
	for _, d := range []ir.Dim{a, b} {
		if name, ok := d.Name(); ok && strings.HasPrefix(name, prefix) {
			sizes = append(sizes, strings.Split(name[len(prefix):], separator)...)
		} else {
			sizes = append(sizes, fmt.Sprintf("%#v", d))
		}
	}
	slices.Sort(sizes)
	if sizes = slices.Compact(sizes); a == ir.Unknown || b == ir.Unknown || len(strings.Join(sizes, "")) > longest {
		return ir.Unknown
	}
	return ir.Symbol(prefix + strings.Join(sizes, separator))
}

func vectorLane(l lane[float32]) kernel.Lane { return kernel.Lane{Data: l.data, Step: l.step} }
