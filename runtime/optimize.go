package runtime

import (
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
)

// optimize rewrites the runtime's private copy of a graph into one that runs faster. The graph's
// outputs, which include the watched values, are all still computed, in the same order.
func optimize(g *ir.Graph) {
	for _, n := range g.Nodes {
		if n.Is("Transpose") {
			foldTranspose(g, n)
		}
	}
	g.Prune()
}

// foldTranspose makes a Transpose of a weight a view of that weight.
func foldTranspose(g *ir.Graph, n *ir.Node) {
	if w := n.Input(0).Constant(); w != nil && len(w.Shape()) == 2 && n.Output(0) != nil {
		if perm := ops.Permutation(n, 2); len(perm) == 2 && perm[0] == 1 && perm[1] == 0 {
			g.Initialize(n.Output(0), w.Transpose(perm...))
		}
	}
}
