package infer

import (
	"slices"
	"sync"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops/internal/op"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// What the planner and the rewriter ask about a node that was inferred.

// ask puts a question to the rules of a node that was inferred. It answers nothing if they need
// more than is known.
func (f *Facts) ask(n *ir.Node, question func(r op.Rules, c *op.Inference)) {
	bound, err := op.Bind(n)
	if err != nil || f.lacking[n] {
		return
	}
	defer op.Catch(n, &err)
	op.Attempt(func() {
		question(bound.Rules, &op.Inference{Node: n, In: f.each(n.Inputs()), Out: f.each(n.Outputs()), Scope: graphScope{f}})
	})
}

// Flops estimates the arithmetic of a node. It is 0 where the shapes are not constant.
func (f *Facts) Flops(n *ir.Node) (flops float64) {
	f.ask(n, func(r op.Rules, c *op.Inference) {
		if r.Flops != nil {
			flops = r.Flops(c)
		} else if r.Moves == nil {
			for _, fact := range slices.Concat(c.In, c.Out) {
				if elements, ok := fact.Shape.Count().Int(); ok {
					flops = max(flops, float64(elements))
				}
			}
		}
	})
	return flops
}

// MostFound returns how many items a node that picks them by value can pick, or Unknown.
func (f *Facts) MostFound(n *ir.Node) ir.Dim {
	most := ir.Unknown
	f.ask(n, func(r op.Rules, c *op.Inference) {
		if r.Most != nil {
			most = r.Most(c)
		}
	})
	return most
}

// Counts returns facts with content for the inputs of g that an operator reads as the length of a cache, so
// that they suit the given shapes.
func Counts(g *ir.Graph, given map[string]op.Fact) map[string]op.Fact {
	counts := map[string]op.Fact{}
	facts := sync.OnceValue(func() *Facts {
		facts, _ := Infer(g, given)
		return facts
	})
	for _, v := range g.Required() {
		shape, sized := given[v.Name].Shape.Ints()
		if !sized || !v.Type.DType.IsInt() || given[v.Name].Value != nil {
			continue
		}
		for _, use := range v.Uses() {
			if bound, err := op.Bind(use.Node); err != nil || bound.Rules.Counts == nil || counts[v.Name].Value != nil {
				continue
			}
			facts().ask(use.Node, func(r op.Rules, c *op.Inference) {
				if count, ok := r.Counts(c)[use.Index]; ok {
					counts[v.Name] = op.FactOf(tensor.FromValues(v.Type.DType, slices.Repeat([]int{count}, tensor.Count(shape)), shape...))
				}
			})
		}
	}
	return counts
}

// Factors returns the loops of a node that may be cut: those of a constant size over 1.
func (f *Facts) Factors(n *ir.Node) (factors []op.Factor) {
	f.ask(n, func(r op.Rules, c *op.Inference) {
		if r.Factors != nil {
			factors = slices.DeleteFunc(r.Factors(c), func(f op.Factor) bool { return f.TilesOnly || f.Size < 2 || !sized(c.In, f.In) || !sized(c.Out, f.Out) })
		}
	})
	return factors
}

// TileFactors returns the loops of a node that tiles may take. Their sizes need not be constant.
func (f *Facts) TileFactors(n *ir.Node) (factors []op.Factor) {
	f.ask(n, func(r op.Rules, c *op.Inference) {
		if r.Factors != nil {
			factors = slices.DeleteFunc(r.Factors(c), func(f op.Factor) bool {
				combines := f.Combine == op.Independent || f.Combine == op.Reduce
				return !f.Regroups && (f.ShardsOnly || !combines || f.Steps.IsConst() && (f.Size < 2 || f.Steps != ir.Const(f.Size)) || !stepwise(c.In, f.In, f) || !stepwise(c.Out, f.Out, f))
			})
		}
	})
	return factors
}

// stepwise reports whether a loop has a step for each position of the operands that it runs along, or a window.
func stepwise(operands []op.Fact, along []op.Along, f op.Factor) bool {
	for i, a := range along {
		if !a.Cuts() {
			continue
		}
		if a.Outer > 1 || a.Axis >= len(operands[i].Shape) {
			return false
		}
		if d := operands[i].Shape[a.Axis]; f.Window == nil && d != f.Steps && (d.IsConst() || f.Steps.IsConst()) {
			return false
		}
	}
	return true
}

// Standardization describes a node whose staging is Standardized.
func (f *Facts) Standardization(n *ir.Node) (s op.Standardization) {
	f.ask(n, func(r op.Rules, _ *op.Inference) { s = r.Standardizes })
	return s
}

// sized reports whether each operand that a loop runs along has a constant size there. One that comes from
// an operator that is not Known may be vaguer than the weight that it meets.
func sized(operands []op.Fact, along []op.Along) bool {
	for i, a := range along {
		if a.Cuts() && (a.Axis >= len(operands[i].Shape) || !operands[i].Shape[a.Axis].IsConst()) {
			return false
		}
	}
	return true
}

// Adapt makes a part fit its share of the loop of n, the whole node, where cutting the operands is
// not enough: Reshape's target changes, and Conv's number of groups.
func (f *Facts) Adapt(n *ir.Node, p *op.Part) {
	f.ask(n, func(r op.Rules, c *op.Inference) {
		if p.Whole = c; r.Adapt != nil {
			r.Adapt(p)
		}
	})
}

// Reduction returns the axes of its first input that a node with Reduce factors works along, in
// order and at its opset, and whether its outputs keep them. The axes are nil for any other node,
// and where they are not known.
func (f *Facts) Reduction(n *ir.Node) (axes []int, keepDims bool) {
	f.ask(n, func(r op.Rules, c *op.Inference) {
		if r.Reduces != nil {
			axes, keepDims = r.Reduces(c)
		}
	})
	return axes, keepDims
}
