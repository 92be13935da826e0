package program

import (
	"slices"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// becomesGemm reports whether ONNX Runtime fuses a MatMul of fixed shapes with the Add of a bias. The result is then
// a matrix that is only viewed in its own shape, so it shares its buffer with other values than it would have.
func (z *Sizes) becomesGemm(n *ir.Node) bool {
	if !n.Is("MatMul") || len(z.facts.Of(n.Input(1)).Shape) != 2 || len(n.Output(0).Uses()) != 1 {
		return false
	}
	shape, use := z.facts.Of(n.Output(0)).Shape, n.Output(0).Uses()[0]
	return len(shape) > 2 && shape.Count().IsConst() && use.Node.Is("Add") && len(z.facts.Of(use.Node.Input(1-use.Index)).Shape) == 1
}

// asGemms returns the steps that run in the place of some, if those products are fused.
func (f *follower) asGemms(running []*Step) []*Step {
	if !f.gemms {
		return running
	}
	running, products := slices.Clone(running), map[*Buffer]int{}
	for at, s := range running {
		if s.BecomesGemm && s.Node.Is("MatMul") && s.Out[0].shapes != nil && !f.of(s.Out[0]).leaves {
			products[s.Out[0]] = at
		}
		for b := range s.reads {
			if from, ok := products[b]; ok && s.Node.Is("Add") {
				gemm, view := *running[from], *s
				matrix := f.newBuffer(b, f.sizes.asMatrix(b.Extent), &gemm)
				gemm.Out, gemm.In = []*Buffer{matrix}, slices.Concat(gemm.In, slices.DeleteFunc(slices.Clone(s.In), func(in *Buffer) bool { return in == b }))
				view.In, view.Aliases = gemm.Out, true
				running[from], running[at] = &gemm, &view
			}
		}
	}
	return running
}

func (z *Sizes) asMatrix(e *Extent) *Extent {
	shapes := make([][]int, len(e.shapes))
	for i, shape := range e.shapes {
		shapes[i] = []int{tensor.Count(shape[:len(shape)-1]), shape[len(shape)-1]}
	}
	return z.intern(e.DType, shapes, true, e.evident)
}
