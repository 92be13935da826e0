package ops

import "github.com/onnxsplit/onnxsplit/ir"

// Fused is the work of several nodes, done in one step. The runtime makes such nodes in its private
// copy of a graph. They have no name in any domain, so no file can hold one.
type Fused interface{ rules() rules }

const fusedAttr = "fused"

// FusedNode returns a node that does f, and that messages name as they do like.
func FusedNode(like *ir.Node, f Fused) *ir.Node {
	return &ir.Node{Name: like.Label(), Domain: like.Domain, Op: like.Op, Opset: like.Opset, Attrs: ir.Attrs(fusedAttr, f)}
}

// FusedOf returns what FusedNode was given, and nil for any other node.
func FusedOf(n *ir.Node) Fused {
	f, _ := n.Attr(fusedAttr).(Fused)
	return f
}

// FusedProduct is a MatMul of operands whose last two axes may be exchanged.
type FusedProduct struct{ TransA, TransB bool }

func (f FusedProduct) rules() rules {
	return matMulRules(product{alpha: 1, transA: f.TransA, transB: f.TransB})
}
