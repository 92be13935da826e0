package ir

import (
	"slices"

	"github.com/onnxsplit/onnxsplit/tensor"
)

// SetInput makes v an input of the node.
func (n *Node) SetInput(i int, v *Value) {
	if old := n.inputs[i]; old != nil {
		// Callers may be ranging over the list, so it is not changed in place. Going in order is cheap.
		if at := slices.Index(old.uses, Use{n, i}); at == 0 {
			old.uses = old.uses[1:]
		} else {
			old.uses = slices.Concat(old.uses[:at], old.uses[at+1:])
		}
	}
	n.inputs[i] = v
	if v != nil {
		v.uses = append(v.uses, Use{n, i})
	}
}

// ReplaceUses makes every node that reads v read w. Outputs of graphs stay as they are.
func (v *Value) ReplaceUses(w *Value) {
	uses := v.uses
	v.uses = nil
	for _, use := range uses {
		use.Node.inputs[use.Index] = w
	}
	w.uses = append(w.uses, uses...)
}

// Remove takes nodes out of g. Their outputs must be unused, or have another producer by now.
func (g *Graph) Remove(doomed func(*Node) bool) {
	gone, read := map[*Node]bool{}, map[*Value]bool{}
	var removed Graph
	for _, n := range g.Nodes {
		if doomed(n) {
			removed.Nodes = append(removed.Nodes, n)
		}
	}
	for n := range removed.AllNodes() {
		gone[n] = true
		for _, v := range n.inputs {
			read[v] = true
		}
	}
	delete(read, nil)
	for v := range read {
		v.uses = slices.DeleteFunc(v.uses, func(u Use) bool { return gone[u.Node] })
	}
	g.Nodes = slices.DeleteFunc(g.Nodes, func(n *Node) bool { return gone[n] })
	g.Described = slices.DeleteFunc(g.Described, func(v *Value) bool { return gone[v.producer] })
}

// Needed returns the values that computing wanted takes, themselves included. It does not look
// behind a value that given accepts; given may be nil.
func Needed(wanted []*Value, given func(*Value) bool) map[*Value]bool {
	needed, visited := map[*Value]bool{}, map[*Node]bool{}
	for work := slices.Clone(wanted); len(work) > 0; {
		v := work[len(work)-1]
		work = work[:len(work)-1]
		needed[v] = true
		if n := v.producer; n != nil && !visited[n] && (given == nil || !given(v)) {
			visited[n] = true
			work = append(work, n.Reads()...)
		}
	}
	return needed
}

// Prune removes the nodes and constants that no output of g depends on. Inputs that a caller can
// give stay.
func (g *Graph) Prune() {
	needed := Needed(g.Outputs, nil)
	g.Remove(func(n *Node) bool {
		return !slices.ContainsFunc(n.outputs, func(v *Value) bool { return needed[v] && v.producer == n })
	})
	unused := func(v *Value) bool { return v.Weight != nil && !v.Overridable && !needed[v] }
	g.Initializers = slices.DeleteFunc(g.Initializers, unused)
	g.Inputs = slices.DeleteFunc(g.Inputs, unused)
	g.Described = slices.DeleteFunc(g.Described, unused)
}

// LiftConstants turns the Constant nodes of g itself into initializers. Those that give an output stay.
func (g *Graph) LiftConstants() {
	lifted, first := map[*Node]bool{}, map[*tensor.Weight]*Value{}
	for _, n := range g.Nodes {
		v := n.Output(0)
		w := v.Constant()
		if !n.Is("Constant") || w == nil || slices.Contains(g.Outputs, v) {
			continue
		}
		lifted[n] = true
		if first[w] != nil {
			v.ReplaceUses(first[w]) // two calls of one function
		} else {
			first[w] = v
		}
		g.Initialize(v, w)
	}
	g.Remove(func(n *Node) bool { return lifted[n] })
}

// LowerSparse turns the sparse constants among the initializers of g into Constant nodes, which need
// opset 11. Such a node yields a dense tensor, but to onnx's checker a sparse initializer has a type that
// no operator accepts. The node has the metadata of its first reader.
func (g *Graph) LowerSparse(opset int) {
	if opset < 11 {
		return
	}
	nodes := g.Nodes
	g.Nodes = nil
	g.Initializers = slices.DeleteFunc(g.Initializers, func(v *Value) bool {
		if !v.Weight.IsSparse() || v.Overridable || len(v.uses) == 0 {
			return false
		}
		constant := &Node{Op: "Constant", Opset: opset, Attrs: Attrs("sparse_value", v.Weight), Metadata: v.Readers()[0].Metadata}
		g.Add(constant, nil, []*Value{v})
		v.Weight = nil
		return true
	})
	g.Nodes = append(g.Nodes, nodes...)
}
