package placement

import (
	"slices"

	"github.com/onnxsplit/onnxsplit/internal/base/digraph"
)

// graph is a workload without cycles, whose nodes are in topological order and stand for one or
// more nodes of the caller's. The nodes of each net are sorted and distinct.
type graph struct {
	Workload
	of     []int   // for each of the caller's nodes, the one that holds it
	core   []Node  // each node without the leaves that were folded into it
	after  [][]int // each node's successors
	before [][]int // and predecessors
	netsOf [][]int // and nets, without the anchored ones
}

// contract returns the graph of a workload.
func contract(w *Workload) *graph {
	g := merge(w, w.Edges)
	g.core = g.Nodes
	return g
}

// merge makes one node of each cycle of edges.
func merge(w *Workload, edges [][2]int) *graph {
	of, count := digraph.Components(len(w.Nodes), edges)
	g := &graph{of: of, after: make([][]int, count), before: make([][]int, count), netsOf: make([][]int, count)}
	g.Devices, g.Nodes = w.Devices, make([]Node, count)
	for i, n := range w.Nodes {
		g.Nodes[of[i]] = g.Nodes[of[i]].Add(n)
	}
	for _, e := range edges {
		if from, to := of[e[0]], of[e[1]]; from != to {
			g.after[from] = append(g.after[from], to)
		}
	}
	for from := range g.after {
		g.after[from] = sortedSet(g.after[from])
		for _, to := range g.after[from] {
			g.before[to], g.Edges = append(g.before[to], from), append(g.Edges, [2]int{from, to})
		}
	}
	for _, pair := range w.Apart {
		g.Apart = append(g.Apart, [2]int{of[pair[0]], of[pair[1]]})
	}
	for _, net := range w.Nets {
		net.Nodes = sortedSet(lookUp(of, net.Nodes))
		if len(net.Anchors) == 0 && len(net.Nodes) > 1 {
			for _, n := range net.Nodes {
				g.netsOf[n] = append(g.netsOf[n], len(g.Nets))
			}
		}
		if len(net.Anchors) > 0 || len(net.Nodes) > 1 {
			g.Nets = append(g.Nets, net)
		}
	}
	return g
}

// foldLeaves joins each idle node that has one neighbour, and no net without it, to that neighbour.
// If the node takes nothing that is scarce, no placement is the worse for it.
func (g *graph) foldLeaves(idle func(Node) bool) *graph {
	const rounds = 4 // idle branches are short, and to leave one is only slower
	for range rounds {
		edges, core := slices.Clip(g.Edges), slices.Clone(g.core)
		for n, host := range g.hosts() {
			if host >= 0 && idle(g.Nodes[n]) {
				edges, core[n] = append(edges, [2]int{n, host}, [2]int{host, n}), Node{}
			}
		}
		if len(edges) == len(g.Edges) {
			break
		}
		next := merge(&g.Workload, edges)
		next.core = make([]Node, len(next.Nodes))
		for n, into := range next.of {
			next.core[into] = next.core[into].Add(core[n])
		}
		next.of = lookUp(next.of, g.of)
		g = next
	}
	return g
}

// hosts returns for each node the neighbour that it may always join, or -1.
func (g *graph) hosts() []int {
	hosts := slices.Repeat([]int{-1}, len(g.Nodes))
	for n := range hosts {
		if len(g.before[n])+len(g.after[n]) == 1 {
			hosts[n] = slices.Concat(g.before[n], g.after[n])[0]
		}
	}
	for _, net := range g.Nets {
		for _, n := range net.Nodes {
			if _, shared := slices.BinarySearch(net.Nodes, hosts[n]); !shared {
				hosts[n] = -1
			}
		}
	}
	for _, pair := range g.Apart {
		hosts[pair[0]], hosts[pair[1]] = -1, -1
	}
	return hosts
}

// withoutLeafMemory returns a workload that is no harder than the one before leaves were folded.
func (g *graph) withoutLeafMemory() *graph {
	easier := *g
	easier.Nodes = g.core
	return &easier
}

func (g *graph) total() (total Node) {
	for _, n := range g.Nodes {
		total = total.Add(n)
	}
	return total
}

// expand turns a placement of g's nodes into one of the caller's.
func (g *graph) expand(device []int) []int { return lookUp(device, g.of) }

func lookUp(table, keys []int) []int {
	values := make([]int, len(keys))
	for i, key := range keys {
		values[i] = table[key]
	}
	return values
}

func sortedSet(items []int) []int {
	slices.Sort(items)
	return slices.Compact(items)
}
