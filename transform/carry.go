package transform

import (
	"fmt"
	"slices"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/partition/blocks"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// Between two sparse products, as in a transformer's feed-forward block, the elementwise nodes work
// on the turned activation. That saves reordering and transposing the widest value there and back.

var elementwise = []string{
	"Add", "Sub", "Mul", "Div", "Pow", "Max", "Min", "Sum", "Neg", "Abs", "Sqrt", "Exp", "Log", "Erf", "Reciprocal", "Identity", "Clip",
	"Relu", "LeakyRelu", "Elu", "Selu", "Celu", "Gelu", "Sigmoid", "HardSigmoid", "HardSwish", "Swish", "Mish", "Softplus", "Tanh",
}

// findCarried returns the values that stay turned, with how. They are results of sparse products, and
// of the elementwise nodes that lead from those to other sparse products and nowhere else.
func (r *rewriter) findCarried() map[*ir.Value]cut {
	carried, nodes := map[*ir.Value]cut{}, r.source.Graph.Nodes
	barred := map[*ir.Value]bool{}
	for _, v := range r.source.Graph.Outputs {
		barred[v] = true
	}
	for changed := len(r.sparse) > 0; changed; {
		clear(carried)
		for _, n := range nodes {
			if c, ok := r.carries(n, carried); ok && !barred[n.Output(0)] {
				carried[n.Output(0)] = c
			}
		}
		changed = false
		for _, n := range slices.Backward(nodes) {
			v := n.Output(0)
			c, ok := carried[v]
			if !ok {
				continue
			}
			readers := v.Readers()
			takers := slices.DeleteFunc(slices.Clone(readers), func(reader *ir.Node) bool { return !r.takes(reader, v, c, carried) })
			if _, isProduct := r.sparse[n]; len(takers) == 0 || !isProduct && len(takers) < len(readers) {
				delete(carried, v)
				barred[v], changed = true, true
			}
		}
	}
	return carried
}

// carries returns how the result of a node is turned, if it can be made so.
func (r *rewriter) carries(n *ir.Node, carried map[*ir.Value]cut) (c cut, ok bool) {
	if p, isProduct := r.sparse[n]; isProduct {
		_, c = cutsOf(p)
		plain := p.Kind == blocks.SparseOperand && !p.Packed && c.groups == 1 && c.padding() == 0
		return c, plain && (biasOf(n) == nil || r.fitsTurned(biasOf(n), n.Output(0), c))
	}
	first := slices.IndexFunc(n.Inputs(), func(v *ir.Value) bool { _, ok := carried[v]; return ok })
	if _, placed := r.plan.Home[n]; first < 0 || !placed || !n.Is(elementwise...) {
		return c, false
	}
	c, shape := carried[n.Input(first)], r.source.Facts.Of(n.Input(first)).Shape
	for _, v := range n.Inputs() {
		own, isCarried := carried[v]
		alike := isCarried && own == c && slices.EqualFunc(r.source.Facts.Of(v).Shape, shape, ir.Dim.Same)
		if v != nil && !alike && (isCarried || !r.fitsTurned(v, n.Input(first), c)) {
			return c, false
		}
	}
	return c, true
}

// takes reports whether a node reads v in its turned form.
func (r *rewriter) takes(n *ir.Node, v *ir.Value, c cut, carried map[*ir.Value]cut) bool {
	if p, isProduct := r.sparse[n]; isProduct {
		in, _ := cutsOf(p)
		return p.Kind == blocks.SparseOperand && in == c && n.Input(p.Dense) == v && len(slices.DeleteFunc(slices.Clone(n.Inputs()), func(u *ir.Value) bool { return u != v })) == 1
	}
	_, ok := carried[n.Output(0)]
	return ok
}

// fitsTurned reports whether an operand that is not turned can meet one that is: it is a scalar, or a
// constant that runs along the cut axis alone.
func (r *rewriter) fitsTurned(operand, beside *ir.Value, c cut) bool {
	shape, rank := r.source.Facts.Of(operand).Shape, len(r.source.Facts.Of(beside).Shape)
	if shape.Count() == ir.Const(1) {
		return len(shape) <= 1
	}
	axis := c.along - rank + len(shape)
	return operand.Constant() != nil && len(shape) <= rank && axis >= 0 && shape[axis] == ir.Const(c.length) && shape.Count() == shape[axis]
}

// arranged returns such an operand, for a node on a device that also reads t.
func (r *rewriter) arranged(operand *ir.Value, t turned, device int) *ir.Value {
	w := operand.Constant()
	if w == nil || w.Len() == 1 {
		return r.whole(operand, device)
	}
	arranged := tensor.Computed(w.DType(), []int{len(t.blocks), t.block, 1}, func() *tensor.Tensor {
		from, to, size := w.Load().Bytes(), tensor.New(w.DType(), w.Len()), t.block*w.DType().Width()
		for position, block := range t.blocks {
			copy(to.Bytes()[position*size:], from[block*size:][:size])
		}
		return to
	})
	return r.b.Weight(fmt.Sprintf("%s/turned", operand.Name), arranged)
}

// carry applies an elementwise node to turned operands.
func (r *rewriter) carry(n *ir.Node) {
	device, inputs := r.plan.Home[n], make([]*ir.Value, len(n.Inputs()))
	var result turned
	for i, v := range n.Inputs() {
		if _, ok := r.carried[v]; ok {
			t := r.of(v).turned(device)
			if result.value == nil {
				result = t
			}
			inputs[i] = t.take(r.on(device, n.Label()), result.blocks).value
		}
	}
	for i, v := range n.Inputs() {
		if v != nil && inputs[i] == nil {
			inputs[i] = r.arranged(v, result, device)
		}
	}
	result.value = r.on(device, n.Label()).With(n.Op, n.Attrs, inputs...)
	r.setTurned(n.Output(0), device, func(int) turned { return result }, nil)
}
