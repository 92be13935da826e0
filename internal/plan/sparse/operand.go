package sparse

import (
	"fmt"
	"maps"
	"slices"

	"github.com/onnxsplit/onnxsplit/internal/base/parallel"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// reading is a weight, and whether a product sums along its last axis.
type reading struct {
	weight     *ir.Value
	transposed bool
}

// findWeights returns the nodes that multiply by a weight with blocks of zeros.
func (s Search) findWeights() map[*ir.Node]*Product {
	slack := quickSlack
	if s.Frugal {
		slack = frugalSlack
	}
	products, shared := map[*ir.Node]*Product{}, map[reading]*Pattern{}
	var patterns []*Pattern
	for _, n := range s.Graph.Nodes {
		r, dense, ok := readingOf(n)
		if !ok {
			continue
		}
		if shared[r] == nil {
			shared[r] = &Pattern{Source: r.weight, Transposed: r.transposed, slack: slack}
			patterns = append(patterns, shared[r])
		}
		products[n] = &Product{Node: n, Pattern: shared[r], Dense: dense}
	}
	each := func(do func(i int)) {
		parallel.New(0).For(len(patterns), 1, func(lo, hi int) {
			for i := lo; i < hi; i++ {
				do(i)
			}
		})
	}
	if s.Block == (Block{}) {
		each(func(i int) {
			if looksDense(contentOf(patterns[i].Source)) {
				patterns[i] = nil
			}
		})
		patterns = slices.DeleteFunc(patterns, func(p *Pattern) bool { return p == nil })
	}
	step := s.Steps("finding blocks", len(patterns))
	each(func(i int) {
		patterns[i].Mask = s.weightMask(patterns[i])
		step()
	})
	maps.DeleteFunc(products, func(_ *ir.Node, p *Product) bool { return p.Mask.Present == nil })
	return products
}

// weightMask reads the weight of a pattern. It returns the zero Mask if too few blocks are absent.
func (s Search) weightMask(p *Pattern) Mask {
	return s.maskOf(nonzeros(contentOf(p.Source)), func(b Block) float64 {
		return operandTime(b.transposedIf(p.Transposed)) + storedWeight*float64(b.area())
	})
}

// readingOf returns the weight of a product that has one, and its other input.
func readingOf(n *ir.Node) (r reading, dense int, ok bool) {
	if !n.Is("MatMul", "Gemm") || n.Output(0) == nil {
		return r, 0, false
	}
	left, right := storedAs(n.Input(0)), storedAs(n.Input(1))
	switch {
	case (left.weight == nil) == (right.weight == nil):
		return r, 0, false
	case left.weight == nil:
		return reading{right.weight, right.transposed != Transposes(n, 1)}, 0, true
	}
	return reading{left.weight, left.transposed == Transposes(n, 0)}, 1, true
}

// Transposes reports whether a Gemm takes the transpose of an input.
func Transposes(n *ir.Node, input int) bool {
	return ir.AttrOr(n, [...]string{"transA", "transB"}[input], 0) != 0
}

// storedAs returns the constant matrices behind v, and whether v is their transpose. It looks through
// Identity, Transpose and one Cast between floats, none of which makes anything else of a zero.
func storedAs(v *ir.Value) reading {
	var transpositions []*ir.Node
	for cast := false; v != nil && contentOf(v) == nil; v = v.Producer().Input(0) {
		switch n := v.Producer(); {
		case n.Is("Transpose"):
			transpositions = append(transpositions, n)
		case n.Is("Cast") && !cast && isFloat(tensor.DType(ir.AttrOr(n, "to", 0))):
			cast = true
		case !n.Is("Identity"):
			return reading{}
		}
	}
	w := contentOf(v)
	if w == nil || len(w.Shape()) < 2 || w.Len() == 0 || !isFloat(w.DType()) {
		return reading{}
	}
	r, rank := reading{weight: v}, len(w.Shape())
	for _, n := range transpositions {
		perm := ops.Permutation(n, rank)
		if !slices.IsSorted(perm[:rank-2]) || min(perm[rank-2], perm[rank-1]) != rank-2 {
			return reading{}
		}
		r.transposed = r.transposed != (perm[rank-1] == rank-2)
	}
	return r
}

// contentOf returns a constant, or the default of a weight that a caller may override.
func contentOf(v *ir.Value) *tensor.Weight {
	if v != nil && v.Overridable {
		return v.Weight
	}
	return v.Constant()
}

func isFloat(t tensor.DType) bool { return t.IsFloat() && t.Bits() >= 16 }

// placeAxes finds the axes of a product with a sparse weight, or says why it cannot.
func (s Search) placeAxes(p *Product) (reason string) {
	if p.Source.Overridable {
		return fmt.Sprintf("its weight %q is also an input of the model, which a caller may override; --freeze makes it a constant", p.Source.Name)
	}
	n, groups := p.Node, p.Weight().Shape()
	x, y := s.Facts.Of(n.Input(p.Dense)), s.Facts.Of(n.Output(0))
	groups = groups[:len(groups)-2]
	rank := len(x.Shape)
	switch {
	case !x.Declarable() || !y.Declarable():
		return "the type or rank of its other operand is unknown"
	case y.Shape.Count() == ir.Const(0):
		return "its result is empty"
	case len(y.Shape) != rank || p.Mask.Groups > 1 && !slices.Equal(x.Shape[:rank-2], ir.ShapeOf(groups...)):
		return fmt.Sprintf("its other operand, %v, does not have one matrix for each of the weight's %v", x.Shape, groups)
	case p.Mask.Groups > 1:
		p.GroupAxes = rank - 2
	}
	p.Out = max(rank-1-p.Dense, 0)
	p.In = p.Out
	if Transposes(n, p.Dense) {
		p.In = 1 - p.Out
	}
	return ""
}
