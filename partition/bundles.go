package partition

import (
	"slices"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
)

// Bundles groups the nodes of g that must share a stage: those between which a value passes that no
// file could declare, and all that run between them. Most bundles are one node. They come in an order
// in which they can run.
//
// They are the strongly connected components of the graph in which such a value also leads backwards,
// found in Kosaraju's two passes.
func Bundles(g *ir.Graph, facts *ops.Facts) [][]*ir.Node {
	number := make(map[*ir.Node]int, len(g.Nodes))
	before, after := make([][]int, len(g.Nodes)), make([][]int, len(g.Nodes))
	link := func(from, to int) { before[to], after[from] = append(before[to], from), append(after[from], to) }
	for i, n := range g.Nodes {
		number[n] = i
		for _, v := range n.Reads() {
			if from, ok := number[v.Producer()]; ok {
				if link(from, i); !facts.Of(v).Declarable() {
					link(i, from)
				}
			}
		}
	}
	var finished []int
	seen := make([]bool, len(g.Nodes))
	for i := range g.Nodes {
		explore(i, before, seen, func(i int) { finished = append(finished, i) })
	}
	clear(seen)
	var bundles [][]*ir.Node
	for _, i := range slices.Backward(finished) {
		var bundle []*ir.Node
		if explore(i, after, seen, func(i int) { bundle = append(bundle, g.Nodes[i]) }); bundle != nil {
			bundles = append(bundles, bundle)
		}
	}
	slices.Reverse(bundles)
	return bundles
}

// explore goes depth first through what is not yet seen, and uses up the edges that it follows.
func explore(start int, edges [][]int, seen []bool, finish func(int)) {
	if seen[start] {
		return
	}
	seen[start] = true
	for path := []int{start}; len(path) > 0; {
		at := path[len(path)-1]
		if len(edges[at]) == 0 {
			finish(at)
			path = path[:len(path)-1]
			continue
		}
		if next := edges[at][0]; !seen[next] {
			seen[next], path = true, append(path, next)
		}
		edges[at] = edges[at][1:]
	}
}
