package transform

import (
	"slices"

	"github.com/onnxsplit/onnxsplit/internal/plan/program"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
	"github.com/onnxsplit/onnxsplit/partition/blocks"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// Between two sparse products, as in a transformer's feed-forward block, the elementwise nodes work
// on the block-major activation. That saves reordering and transposing the widest value there and back.

// findCarried returns the values that stay block-major, with how. They are results of sparse products, and
// of the elementwise nodes that lead from those to other sparse products and nowhere else.
//
// It carries all that it can, bars what turns out to be needed whole, and starts again until nothing is.
func (r *rewriter) findCarried() map[*ir.Value]blocking {
	carried, barred := map[*ir.Value]blocking{}, map[*ir.Value]bool{}
	for _, v := range r.source.Graph.Outputs {
		barred[v] = true
	}
	for again := len(r.products) > 0; again; {
		clear(carried)
		for _, n := range r.source.Graph.Nodes {
			if c, ok := r.carries(n, carried); ok && !barred[n.Output(0)] {
				carried[n.Output(0)] = c
			}
		}
		again = false
		for _, n := range slices.Backward(r.source.Graph.Nodes) {
			v := n.Output(0)
			if _, ok := carried[v]; ok && !r.worthCarrying(v, carried) {
				delete(carried, v)
				barred[v], again = true, true
			}
		}
	}
	return carried
}

// carries returns how the result of a node is cut into blocks, if it can be block-major.
func (r *rewriter) carries(n *ir.Node, carried map[*ir.Value]blocking) (c blocking, ok bool) {
	if p, isProduct := r.products[n]; isProduct {
		_, c = blockingsOf(p)
		plain := p.Kind == blocks.SparseOperand && !p.Packed && c.groups == 1 && c.padding() == 0
		return c, plain && (biasOf(n) == nil || r.fitsBlockMajor(biasOf(n), n.Output(0), c))
	}
	first := slices.IndexFunc(n.Inputs(), func(v *ir.Value) bool { _, ok := carried[v]; return ok })
	if _, placed := r.plan.Home[n]; first < 0 || !placed || !ops.Has(n, ops.Elementwise) {
		return c, false
	}
	c, shape := carried[n.Input(first)], r.source.Facts.Of(n.Input(first)).Shape
	misfits := func(v *ir.Value) bool {
		if own, ok := carried[v]; ok {
			return own != c || !slices.EqualFunc(r.source.Facts.Of(v).Shape, shape, ir.Dim.Same)
		}
		return v != nil && !r.fitsBlockMajor(v, n.Input(first), c)
	}
	return c, !slices.ContainsFunc(n.Inputs(), misfits)
}

// worthCarrying reports whether v is read in its block-major form: by some node if a product makes it, and
// otherwise by all.
func (r *rewriter) worthCarrying(v *ir.Value, carried map[*ir.Value]blocking) bool {
	readers, takers := v.Readers(), 0
	for _, n := range readers {
		if r.takesBlockMajor(n, v, carried) {
			takers++
		}
	}
	_, fromProduct := r.products[v.Producer()]
	return takers > 0 && (fromProduct || takers == len(readers))
}

func (r *rewriter) isCarried(n *ir.Node) bool {
	_, carried := r.carried[n.Output(0)]
	return carried
}

// takesBlockMajor reports whether a node reads v in its block-major form alone.
func (r *rewriter) takesBlockMajor(n *ir.Node, v *ir.Value, carried map[*ir.Value]blocking) bool {
	p, isProduct := r.products[n]
	if !isProduct {
		_, ok := carried[n.Output(0)]
		return ok
	}
	in, _ := blockingsOf(p)
	asDense := n.Input(p.Dense) == v && n.Input(1-p.Dense) != v && n.Input(2) != v
	return p.Kind == blocks.SparseOperand && in == carried[v] && asDense
}

// fitsBlockMajor reports whether an operand that is not block-major can meet one that is: it is a scalar, or a
// constant that runs along the cut axis alone.
func (r *rewriter) fitsBlockMajor(operand, beside *ir.Value, c blocking) bool {
	shape, rank := r.source.Facts.Of(operand).Shape, len(r.source.Facts.Of(beside).Shape)
	if shape.Count() == ir.Const(1) {
		return len(shape) <= 1
	}
	axis := c.along - rank + len(shape)
	return operand.Constant() != nil && len(shape) <= rank && axis >= 0 && shape[axis] == ir.Const(c.length) && shape.Count() == shape[axis]
}

// arranged returns an operand that fitsBlockMajor, for a step that also reads t. A constant
// vector is put in the order of t's blocks.
func (r *rewriter) arranged(s *program.Step, operand *ir.Value, t blockMajor) *ir.Value {
	w := operand.Constant()
	if w == nil || w.Len() == 1 {
		return r.value(wholeIn(s, operand))
	}
	arranged := tensor.Computed(w.DType(), []int{len(t.blocks), t.block, 1}, func() *tensor.Tensor {
		from, to, size := w.Load().Bytes(), tensor.New(w.DType(), w.Len()), t.block*w.DType().Width()
		for position, block := range t.blocks {
			copy(to.Bytes()[position*size:], from[block*size:][:size])
		}
		return to
	})
	return r.b.Weight(operand.Name+"/blocks", arranged)
}

// carry applies an elementwise node to block-major operands.
func (r *rewriter) carry(s *program.Step) (result blockMajor) {
	n, inputs := s.Node, make([]*ir.Value, len(s.Node.Inputs()))
	for i, v := range n.Inputs() {
		if t, ok := r.blockMajor[wholeIn(s, v)]; ok {
			if result.value == nil {
				result = t
			}
			inputs[i] = t.take(r.at(s), result.blocks).value
		}
	}
	for i, v := range n.Inputs() {
		if v != nil && inputs[i] == nil {
			inputs[i] = r.arranged(s, v, result)
		}
	}
	result.value = r.at(s).With(n.Op, n.Attrs, inputs...)
	return result
}
