package op

import (
	"slices"
	"strings"

	"github.com/onnxsplit/onnxsplit/internal/kernel"
	"github.com/onnxsplit/onnxsplit/internal/kernel/strided"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// Lane is an operand along one run of a result: consecutive elements, or one that is repeated.
type Lane[T any] struct {
	Data []T
	Step int // 1 or 0
}

func (l Lane[T]) At(i int) T { return l.Data[i*l.Step] }

// Stretch is where a run of a result lies in it and in each operand.
type Stretch struct {
	At, N          int
	offsets, steps []int
}

func LaneOf[T any](s Stretch, operand int, data []T) Lane[T] {
	return Lane[T]{data[s.offsets[operand]:], s.steps[operand]}
}

// WalkBroadcast visits the runs of out, on several threads, with operands that broadcast to it.
func (c *Call) WalkBroadcast(out *tensor.Tensor, operands []*tensor.Tensor, visit func(s Stretch)) {
	steps, plain := make([]int, len(operands)), true
	for i, t := range operands {
		steps[i] = Either(t.Len() == out.Len(), 1, 0)
		plain = plain && (slices.Equal(t.Shape(), out.Shape()) || t.Len() == 1 && t.Rank() <= out.Rank())
	}
	if n := out.Len(); plain && n > 0 && n <= Grain { // one run, which takes less time than setting up a walk
		visit(Stretch{0, n, make([]int, len(operands)), steps})
		return
	}
	views := make([]strided.View, len(operands))
	for i, t := range operands {
		views[i] = ViewOf(t).Broadcast(out.Shape())
	}
	views = strided.Merge(views...)
	for i, view := range views {
		_, steps[i] = view.Row()
	}
	c.Pool.For(out.Len(), Grain, func(lo, hi int) {
		strided.Runs(views, lo, hi, func(at, n int, offsets []int) { visit(Stretch{at, n, offsets, steps}) })
	})
}

// Zip fills out, a run at a time, from two operands that broadcast to it. It may be one of them.
func Zip[R, T tensor.Element](c *Call, out, x, y *tensor.Tensor, row func(dst []R, x, y Lane[T])) {
	dst, xs, ys := tensor.Data[R](out), tensor.Data[T](x), tensor.Data[T](y)
	c.WalkBroadcast(out, []*tensor.Tensor{x, y}, func(s Stretch) {
		row(dst[s.At:s.At+s.N], LaneOf(s, 0, xs), LaneOf(s, 1, ys))
	})
}

// BroadcastShape is broadcast for tensors.
func BroadcastShape(operands ...*tensor.Tensor) []int {
	shapes := make([]ir.Shape, len(operands))
	for i, t := range operands {
		shapes[i] = ir.ShapeOf(t.Shape()...)
	}
	sizes, _ := Broadcast(shapes...).Ints()
	return sizes
}

// MustStretch checks that an operand broadcasts to a shape without changing it.
func MustStretch(operand, shape ir.Shape) {
	if len(operand) > len(shape) {
		Failf("the shape %v does not broadcast to %v", operand, shape)
	}
	for i, d := range Broadcast(operand, shape) {
		if d.IsConst() && shape[i].IsConst() && d != shape[i] {
			Differ(d, shape[i], "the shape %v does not broadcast to %v", operand, shape)
		}
	}
}

// WithTrailingOnes lengthens a shape to a rank, so that broadcasting lines up its first axis.
func WithTrailingOnes(shape []int, rank int) []int {
	return slices.Concat(shape, slices.Repeat([]int{1}, max(rank-len(shape), 0)))
}

// FromAxis returns t in a shape that broadcasts along the axes of x from the given one on.
func FromAxis(t, x *tensor.Tensor, axis int) *tensor.Tensor {
	if t == nil {
		return nil
	}
	return t.Reshape(WithTrailingOnes(t.Shape(), x.Rank()-axis)...)
}

// InferBroadcast gives the output the shape that all inputs broadcast to.
func InferBroadcast(c *Inference, f Symbolic) {
	shapes := make([]ir.Shape, len(c.In))
	for i := range shapes {
		shapes[i] = c.Shape(i)
	}
	c.Out[0].Shape = Broadcast(shapes...)
	c.MapDims(f, c.In)
}

// Pairwise returns the rules of an elementwise operator of two operands. Before opset 7 the second
// may line up with the first from a given axis on, and not from the end.
func Pairwise(n Node, dtype func(c *Inference) tensor.DType, f Symbolic, run func(c *Call, out, x, y *tensor.Tensor)) Rules {
	axis, placed := n.Int("axis", 0), n.Opset < 7 && n.Attr("axis") != nil
	if n.Opset < 7 && n.Op == "PRelu" {
		axis, placed = 1, true
	}
	aligned := func(c *Inference) *Inference {
		if !placed || len(c.Shape(1)) == len(c.Shape(0)) {
			return c
		}
		rank, lined := len(c.Shape(0)), *c
		ones := ir.ShapeOf(WithTrailingOnes(nil, rank-(axis+rank)%max(rank, 1)-len(c.Shape(1)))...)
		lined.In = []Fact{c.In[0], {Type: ir.Type{DType: c.In[1].DType, Shape: append(slices.Clone(c.Shape(1)), ones...)}}}
		return &lined
	}
	return Rules{
		Infer: func(c *Inference) {
			c.Out[0].DType = dtype(c)
			InferBroadcast(aligned(c), f)
		},
		Run: func(c *Call) {
			y := c.In(1)
			if placed {
				shape, _ := aligned(c.Inferred()).Shape(1).Ints()
				y = y.Reshape(shape...)
			}
			run(c, c.Out(0), c.In(0), y)
		},
		Widens:  true,
		Factors: func(c *Inference) []Factor { return ElementwiseFactors(aligned(c)) },
	}
}

// Broadcast returns the shape of NumPy's broadcasting.
func Broadcast(shapes ...ir.Shape) ir.Shape {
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
				Differ(d, *r, "shapes %v do not broadcast", shapes)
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
	for _, pair := range [][2]ir.Dim{{a, b}, {b, a}} { // one that is 1 only where the other is too
		name, isSymbol := pair[0].Name()
		atOne := func(symbol string) ir.Dim { return Either(symbol == name, ir.Const(1), ir.Symbol(symbol)) }
		neverOne := pair[0].AtLeast(2) || pair[0].Div(ir.Const(2)) != ir.Unknown
		if neverOne || isSymbol && pair[1].Replace(atOne) == ir.Const(1) {
			return pair[0]
		}
	}
	var sizes []string
	for _, d := range []ir.Dim{a, b} {
		if name, ok := d.Name(); ok && strings.HasPrefix(name, prefix) {
			sizes = append(sizes, strings.Split(name[len(prefix):], separator)...)
		} else {
			sizes = append(sizes, d.Key())
		}
	}
	slices.Sort(sizes)
	if sizes = slices.Compact(sizes); a == ir.Unknown || b == ir.Unknown || len(strings.Join(sizes, "")) > longest {
		return ir.Unknown
	}
	return ir.Symbol(prefix + strings.Join(sizes, separator))
}

func VectorLane(l Lane[float32]) kernel.Lane { return kernel.Lane{Data: l.Data, Step: l.Step} }

// RowLoop computes a run of an elementwise result. No operand shares memory with dst, and at least
// one is not repeated.
type RowLoop func(dst []float32, in []Lane[float32])
