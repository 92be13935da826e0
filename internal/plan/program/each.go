package program

import (
	"github.com/onnxsplit/onnxsplit/internal/base/parallel"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
)

// OfEach asks about each node, on all processors. Nodes that have bodies come last and in turn, since asking about
// those can add to the facts.
func OfEach[T any](nodes []*ir.Node, ask func(*ir.Node) T) []T {
	const grain = 64
	answers, hasBody := make([]T, len(nodes)), func(n *ir.Node) bool { return n.Function != nil || ops.HasSubgraph(n) }
	parallel.New(0).For(len(nodes), grain, func(lo, hi int) {
		for i, n := range nodes[lo:hi] {
			if !hasBody(n) {
				answers[lo+i] = ask(n)
			}
		}
	})
	for i, n := range nodes {
		if hasBody(n) {
			answers[i] = ask(n)
		}
	}
	return answers
}
