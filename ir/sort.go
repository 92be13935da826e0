package ir

import (
	"container/heap"
	"fmt"
	"slices"
)

// Sort puts the nodes of g in an order in which they can run, moving as few as it can.
func (g *Graph) Sort() error {
	position := make(map[*Node]int, len(g.Nodes))
	for i, n := range g.Nodes {
		position[n] = i
	}
	waiting, followers := make([]int, len(g.Nodes)), make([][]int, len(g.Nodes))
	var ready positions
	for i, n := range g.Nodes {
		for _, v := range n.Reads() {
			if p, ok := position[v.producer]; ok {
				waiting[i]++
				followers[p] = append(followers[p], i)
			}
		}
		if waiting[i] == 0 {
			ready = append(ready, i)
		}
	}
	sorted := make([]*Node, 0, len(g.Nodes))
	for len(ready) > 0 {
		i := heap.Pop(&ready).(int)
		sorted = append(sorted, g.Nodes[i])
		for _, f := range followers[i] {
			if waiting[f]--; waiting[f] == 0 {
				heap.Push(&ready, f)
			}
		}
	}
	if len(sorted) < len(g.Nodes) {
		return fmt.Errorf("the graph has a cycle: %v depends on its own output", g.onCycle(position, waiting))
	}
	g.Nodes = sorted
	return nil
}

// onCycle walks back through the nodes that never became ready until it must be going round.
func (g *Graph) onCycle(position map[*Node]int, waiting []int) *Node {
	n := g.Nodes[slices.IndexFunc(waiting, func(w int) bool { return w > 0 })]
	for seen := map[*Node]bool{}; !seen[n]; {
		seen[n] = true
		for _, v := range n.Reads() {
			if p, ok := position[v.producer]; ok && waiting[p] > 0 {
				n = v.producer
				break
			}
		}
	}
	return n
}

// positions is a heap with the earliest first.
type positions []int

func (p positions) Len() int           { return len(p) }
func (p positions) Less(i, j int) bool { return p[i] < p[j] }
func (p positions) Swap(i, j int)      { p[i], p[j] = p[j], p[i] }
func (p *positions) Push(x any)        { *p = append(*p, x.(int)) }
func (p *positions) Pop() any {
	last := (*p)[len(*p)-1]
	*p = (*p)[:len(*p)-1]
	return last
}
