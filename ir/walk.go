package ir

import (
	"iter"

	"github.com/onnxsplit/onnxsplit/tensor"
)

// AllNodes yields the nodes of g and of its subgraphs.
func (g *Graph) AllNodes() iter.Seq[*Node] {
	return func(yield func(*Node) bool) { g.walk(yield) }
}

func (g *Graph) walk(yield func(*Node) bool) bool {
	for _, n := range g.Nodes {
		if !yield(n) {
			return false
		}
		for sub := range n.Subgraphs() {
			if !sub.walk(yield) {
				return false
			}
		}
	}
	return true
}

// Values yields each value that g itself defines, once.
func (g *Graph) Values() iter.Seq[*Value] {
	return func(yield func(*Value) bool) {
		for _, v := range g.Inputs {
			if v.Weight == nil && !yield(v) {
				return
			}
		}
		for _, v := range g.Initializers {
			if !yield(v) {
				return
			}
		}
		for _, n := range g.Nodes {
			for _, v := range n.outputs {
				if v != nil && !yield(v) {
					return
				}
			}
		}
	}
}

func (g *Graph) withSubgraphs() []*Graph {
	graphs := []*Graph{g}
	for n := range g.AllNodes() {
		for sub := range n.Subgraphs() {
			graphs = append(graphs, sub)
		}
	}
	return graphs
}

// CalledFunctions returns the functions that the graph calls, directly or not.
func (g *Graph) CalledFunctions() []*Function {
	var called []*Function
	seen := map[*Function]bool{}
	for work := []*Graph{g}; len(work) > 0; work = work[1:] {
		for n := range work[0].AllNodes() {
			if n.Function != nil && !seen[n.Function] {
				seen[n.Function] = true
				called, work = append(called, n.Function), append(work, n.Function.Body)
			}
		}
	}
	return called
}

// ReachedNodes yields every node that running the graph can reach: those of AllNodes, and those of the
// functions that they call.
func (g *Graph) ReachedNodes() iter.Seq[*Node] {
	return func(yield func(*Node) bool) {
		more := g.walk(yield)
		for _, f := range g.CalledFunctions() {
			more = more && f.Body.walk(yield)
		}
	}
}

// CalledFunctions returns the functions that running the node calls.
func (n *Node) CalledFunctions() []*Function {
	return (&Graph{Nodes: []*Node{n}}).CalledFunctions()
}

// Weights yields every constant that the graph holds: initializers and tensor attributes, in
// subgraphs too.
func (g *Graph) Weights() iter.Seq[*tensor.Weight] {
	return func(yield func(*tensor.Weight) bool) {
		for _, v := range g.Initializers {
			if !yield(v.Weight) {
				return
			}
		}
		for _, n := range g.Nodes {
			for w := range n.Weights() {
				if !yield(w) {
					return
				}
			}
		}
	}
}

// Weights yields the constants inside the node: in its attributes and subgraphs.
func (n *Node) Weights() iter.Seq[*tensor.Weight] {
	return func(yield func(*tensor.Weight) bool) {
		for _, a := range n.Attrs {
			for _, w := range a.Tensors() {
				if !yield(w) {
					return
				}
			}
			for _, g := range a.Graphs() {
				for w := range g.Weights() {
					if !yield(w) {
						return
					}
				}
			}
		}
	}
}
