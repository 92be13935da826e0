package partition

import (
	"slices"

	"github.com/onnxsplit/onnxsplit/internal/digraph"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
)

// Bundles groups the nodes of g that must share a stage: those between which a value passes that no
// file could declare, and all that run between them. Most bundles are one node. They come in an order
// in which they can run.
//
// They are the cycles of the graph in which such a value also leads backwards.
func Bundles(g *ir.Graph, facts *ops.Facts) [][]*ir.Node {
	undeclarable := func(v *ir.Value) bool { return v != nil && !facts.Of(v).Declarable() }
	if !slices.ContainsFunc(g.Nodes, func(n *ir.Node) bool { return slices.ContainsFunc(n.Outputs(), undeclarable) }) {
		return slices.Collect(slices.Chunk(slices.Clone(g.Nodes), 1))
	}
	var edges [][2]int
	position := positionsOf(g)
	for to, n := range g.Nodes {
		for _, v := range n.Reads() {
			from, computed := position[v.Producer()]
			if !computed {
				continue
			}
			edges = append(edges, [2]int{from, to})
			if undeclarable(v) {
				edges = append(edges, [2]int{to, from})
			}
		}
	}
	bundleOf, count := digraph.Components(len(g.Nodes), edges)
	bundles := make([][]*ir.Node, count)
	for i, n := range g.Nodes {
		bundles[bundleOf[i]] = append(bundles[bundleOf[i]], n)
	}
	return bundles
}
