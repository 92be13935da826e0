package runtime

import (
	"slices"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
)

// optimize rewrites the runtime's private copy of a graph into one that runs faster. The graph's
// outputs, which include the watched values, are all still computed, in the same order.
func optimize(g *ir.Graph) {
	for _, n := range g.Nodes {
		if (n.Is("MatMul") || n.Is("Gemm")) && n.Input(0) != nil && n.Input(1) != nil {
			readTransposed(n)
		}
	}
	fuseGathered(g)
	g.Prune()
}

// readTransposed lets a product read the operands of Transposes where they lie.
func readTransposed(n *ir.Node) {
	var flipped [2]bool
	for i, name := range []string{"transA", "transB"} {
		t := n.Input(i).Producer()
		if flipped[i] = t.Is("Transpose") && swapsLastAxes(t); flipped[i] {
			n.SetInput(i, t.Input(0))
			n.SetAttr(name, 1-min(ir.AttrOr(n, name, 0), 1))
		}
	}
	if n.Is("MatMul") && (flipped[0] || flipped[1]) {
		n.Attrs = ops.FusedNode(n, ops.FusedProduct{TransA: flipped[0], TransB: flipped[1]}).Attrs
	}
}

func swapsLastAxes(t *ir.Node) bool {
	if t.Input(0) == nil {
		return false
	}
	rank := 0
	if w := t.Input(0).Constant(); w != nil {
		rank = len(w.Shape())
	}
	perm := ops.Permutation(t, rank)
	last := len(perm) - 1
	return last > 0 && perm[last] == last-1 && perm[last-1] == last && slices.IsSorted(perm[:last])
}
