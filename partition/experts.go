package partition

import (
	"slices"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
)

// passFor returns the pass under which a group starts at a node. Experts are a lookup or a product too, and
// the pass for those cuts them if it alone is named.
func (f *finder) passFor(n *ir.Node) Pass {
	if f.Passes.allows(SplitExperts) && f.holdsExperts(n) {
		return SplitExperts
	}
	return passOf(n)
}

// holdsExperts reports whether a node has a stack of matrices as its weight, one for each expert. It is a fused
// mixture, or multiplies by all of them, or picks the chosen ones for a product.
func (f *finder) holdsExperts(n *ir.Node) bool {
	weight := f.anchorOf(n)
	if weight < 0 {
		return false
	}
	shape := f.Facts.Of(n.Input(weight)).Shape
	switch {
	case len(shape) < 3 || !shape[0].AtLeast(2):
		return false
	case ops.Has(n, ops.Lookup):
		return ir.AttrOr(n, "axis", 0) == 0 && feedsProduct(n.Output(0))
	}
	return ops.Has(n, ops.Mixture) || n.Is("MatMul", "MatMulInteger", "Einsum")
}

// feedsProduct reports whether a product reads v, as it is or in another order or type.
func feedsProduct(v *ir.Value) bool {
	return v != nil && slices.ContainsFunc(v.Readers(), func(n *ir.Node) bool {
		return ops.Has(n, ops.Product) || (ops.Has(n, ops.Rearranges|ops.Converts) || n.Is("DequantizeLinear")) && feedsProduct(n.Output(0))
	})
}
