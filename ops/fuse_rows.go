package ops

import (
	"slices"

	"github.com/onnxsplit/onnxsplit/internal/kernel"
	"github.com/onnxsplit/onnxsplit/internal/strided"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// matchRotary finds x*cos + Concat(-a, b)*sin, where a and b are the halves of x in an export.
func matchRotary(m *match, root *ir.Node) fusedKernel {
	if !root.Is("Add") {
		return nil
	}
	straight, turned := m.take(root.Input(0), "Mul"), m.take(root.Input(1), "Mul")
	joined, sin := m.takeOperand(turned, "Concat")
	if joined == nil {
		joined, sin = m.takeOperand(straight, "Concat")
		straight = turned
	}
	if straight == nil || joined == nil || len(joined.Inputs()) != 2 || joined.Input(1) == nil {
		return nil
	}
	negated := m.take(joined.Input(0), "Neg")
	if negated == nil {
		return nil
	}
	halves := []route{m.route(negated.Input(0)), m.route(joined.Input(1))}
	wholes := []route{m.route(straight.Input(0)), m.route(straight.Input(1)), m.route(sin)}
	return func(c *call) *tensor.Tensor { return c.rotateHalves(halves, wholes, ir.AttrOr(joined, "axis", 1)) }
}

// rotateHalves takes the routes of a and b, and of x, cos and sin.
func (c *call) rotateHalves(halves, wholes []route, axis int) *tensor.Tensor {
	var operands []viewed
	for _, r := range slices.Concat(halves, wholes) {
		x := c.regular(c.follow(r))
		if len(x.shape) == 0 || x.view.Count() == 0 || x.view.Strides[len(x.shape)-1] != 1 {
			return nil
		}
		operands = append(operands, x)
	}
	half, last := operands[0].shape, len(operands[0].shape)-1
	if !slices.Equal(half, operands[1].shape) || axisOf(axis, len(half)) != last {
		return nil
	}
	out := c.alloc(tensor.Float32, append(slices.Clone(half[:last]), 2*half[last])...)
	var views [2][]strided.View // for each half: the result, x, cos, sin, and a or b
	for _, x := range append([]viewed{wholeOf(out)}, operands[2:]...) {
		if mustStretch(ir.ShapeOf(x.shape...), ir.ShapeOf(out.Shape()...)); x.shape[len(x.shape)-1] == 1 {
			return nil
		}
		for i := range views {
			views[i] = append(views[i], x.view.Broadcast(out.Shape()).Slice(last, i*half[last], half[last], 1))
		}
	}
	dst, x, cos, sin := floats(out), floats(operands[2].data), floats(operands[3].data), floats(operands[4].data)
	others := [2][]float32{floats(operands[0].data), floats(operands[1].data)}
	for i := range views {
		views[i] = append(views[i], operands[i].view)
	}
	c.Pool.For(out.Len()/2, grain/2, func(lo, hi int) {
		for i, other := range others {
			strided.Runs(views[i], lo, hi, func(_, n int, at []int) {
				kernel.Rotate(dst[at[0]:][:n], x[at[1]:], other[at[4]:], cos[at[2]:], sin[at[3]:], i == 0)
			})
		}
	})
	return out
}

// writtenNorm is RMSNormalization or LayerNormalization of the last axis, spelled out in arithmetic.
type writtenNorm struct {
	x, scale, bias int // inputs; the last two may be none
	axes           []int
	centre         bool
	divide         bool // by the deviation, where others multiply by its reciprocal
	epsilon        float32
}

func matchNorm(m *match, root *ir.Node) fusedKernel {
	w := &writtenNorm{}
	w.bias, root = m.beforeVector(root, "Add", "Mul")
	w.scale, root = m.beforeVector(root, "Mul", "Mul", "Div")
	x, deviation := m.quotient(root)
	if deviation == nil {
		return nil
	}
	mean, epsilon := m.takeOperand(m.take(deviation.Input(0), "Add"), "ReduceMean")
	var constant bool
	if w.epsilon, constant = scalarConstant(epsilon); !constant || !w.averages(mean) || !m.squares(mean.Input(0), x) {
		return nil
	}
	if centred := m.take(x, "Sub"); centred != nil {
		if mean = m.take(centred.Input(1), "ReduceMean"); mean != nil && mean.Input(0) == centred.Input(0) && w.averages(mean) {
			x, w.centre = centred.Input(0), true
		}
	}
	w.x, w.divide = m.input(x), root.Is("Div")
	return w.run
}

// beforeVector steps over a node that applies op to a constant vector and to the result of one of
// the given operators. Otherwise it returns none and the node itself.
func (m *match) beforeVector(n *ir.Node, op string, producers ...string) (vector int, before *ir.Node) {
	for i := 0; i < 2 && n.Is(op) && n.Input(i) != nil; i++ {
		if w := n.Input(i).Constant(); w != nil && len(w.Shape()) == 1 && w.Len() > 1 {
			if before = m.take(n.Input(1-i), producers...); before != nil {
				return m.input(n.Input(i)), before
			}
		}
	}
	return none, n
}

// quotient finds x over a Sqrt.
func (m *match) quotient(n *ir.Node) (x *ir.Value, root *ir.Node) {
	if n.Is("Div") {
		return n.Input(0), m.take(n.Input(1), "Sqrt")
	} else if !n.Is("Mul") {
		return nil, nil
	}
	inverse, x := m.takeOperand(n, "Reciprocal", "Div")
	if inverse == nil {
		return nil, nil
	} else if one, _ := scalarConstant(inverse.Input(0)); inverse.Is("Div") && one != 1 {
		return nil, nil
	}
	return x, m.take(inverse.Input(either(inverse.Is("Div"), 1, 0)), "Sqrt")
}

// squares reports whether v is the square of x, if that is a float32.
func (m *match) squares(v, x *ir.Value) bool {
	n := m.take(v, "Pow", "Mul")
	if n == nil {
		return false
	}
	base := n.Input(0)
	if exponent, _ := scalarConstant(n.Input(1)); either(n.Is("Pow"), exponent != 2, n.Input(1) != base) {
		return false
	} else if base == x {
		return true
	}
	cast := m.take(base, "Cast")
	return cast != nil && cast.Input(0) == x && targetType(node{cast}) == tensor.Float32
}

func (w *writtenNorm) averages(n *ir.Node) bool {
	axis, ok := soleAxis(n)
	w.axes = append(w.axes, axis)
	return ok && ir.AttrOr(n, "keepdims", 1) != 0
}

func (w *writtenNorm) run(c *call) *tensor.Tensor {
	x := c.in(w.x)
	if x.DType() != tensor.Float32 || x.Len() == 0 || slices.ContainsFunc(w.axes, func(axis int) bool { return axisOf(axis, x.Rank()) != x.Rank()-1 }) {
		return nil
	}
	n := x.Shape()[x.Rank()-1]
	var vectors [2][]float32
	for i, input := range []int{w.scale, w.bias} {
		if input != none {
			if vectors[i] = floats(c.in(input)); len(vectors[i]) != n {
				return nil
			}
		}
	}
	out := c.alloc(tensor.Float32, x.Shape()...)
	dst, src := floats(out), floats(x)
	c.Pool.For(x.Len()/n, rowGrain(n), func(lo, hi int) {
		squares, memory := kernel.Borrow[float32](n)
		defer memory.Release()
		for at := lo * n; at < hi*n; at += n {
			w.normalize(dst[at:][:n], src[at:][:n], squares, vectors[0], vectors[1])
		}
	})
	return out
}

func (w *writtenNorm) normalize(dst, x, squares, scale, bias []float32) {
	if w.centre {
		kernel.Sub.RowScalar(dst, x, kernel.Mean(x))
		x = dst
	}
	kernel.Mul.Rows(squares, x, x)
	squares[0] = kernel.Mean(squares) + w.epsilon
	if kernel.Sqrt(squares[:1], squares); w.divide {
		kernel.Div.RowScalar(dst, x, squares[0])
	} else {
		kernel.Mul.RowScalar(dst, x, 1/squares[0])
	}
	if scale != nil {
		kernel.Mul.Rows(dst, dst, scale)
	}
	if bias != nil {
		kernel.Add.Rows(dst, dst, bias)
	}
}

// matchBags finds the sum or mean of the rows of a table that the last axis of some indices names.
func matchBags(m *match, root *ir.Node) fusedKernel {
	if !root.Is("ReduceSum", "ReduceMean") {
		return nil
	}
	lookup := m.take(root.Input(0), "Gather")
	axis, ok := soleAxis(root)
	if lookup == nil || !ok || ir.AttrOr(lookup, "axis", 0) != 0 {
		return nil
	}
	from, by, keep := m.input(lookup.Input(0)), m.input(lookup.Input(1)), ir.AttrOr(root, "keepdims", 1) != 0
	return func(c *call) *tensor.Tensor {
		table, shape, indices := c.in(from), c.in(by).Shape(), c.indices(by)
		last := len(shape) - 1
		if table.DType() != tensor.Float32 || table.Rank() != 2 || table.Shape()[1] < 2 || len(indices) == 0 ||
			axisOf(axis, len(shape)+1) != last || shape[last] > kernel.MaxBag {
			return nil
		}
		size, width, bag := table.Shape()[0], table.Shape()[1], shape[last]
		out := c.alloc(tensor.Float32, append(reducedShape(shape, []int{last}, keep, 1), width)...)
		dst, src := floats(out), floats(table)
		c.Pool.For(len(indices)/bag, rowGrain(bag*width/2), func(lo, hi int) {
			starts := make([]int, bag)
			for i := lo; i < hi; i++ {
				for j, index := range indices[i*bag:][:bag] {
					starts[j] = position(index, size) * width
				}
				kernel.SumRows(dst[i*width:][:width], src, starts)
			}
			if root.Op == "ReduceMean" {
				kernel.Div.RowScalar(dst[lo*width:hi*width], dst[lo*width:], float32(bag))
			}
		})
		return out
	}
}
