package ir

import (
	"container/heap"
	"fmt"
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
	if n.inputs[i] = v; v != nil {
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
		if lifted[n] = true; first[w] != nil {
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
	nodes := g.Nodes
	g.Nodes = nil
	g.Initializers = slices.DeleteFunc(g.Initializers, func(v *Value) bool {
		if values, _ := v.Weight.SparseParts(); values == nil || v.Overridable || len(v.uses) == 0 || opset < 11 {
			return false
		}
		g.Add(&Node{Op: "Constant", Opset: opset, Attrs: Attrs("sparse_value", v.Weight), Metadata: v.Readers()[0].Metadata}, nil, []*Value{v})
		v.Weight = nil
		return true
	})
	g.Nodes = append(g.Nodes, nodes...)
}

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

// Verify checks that each value of g and its subgraphs is defined once, before it is read, and
// that the edges agree with each other.
func (g *Graph) Verify() error { return g.verify(map[*Value]bool{}, map[Use]bool{}) }

func (g *Graph) verify(visible map[*Value]bool, listed map[Use]bool) error {
	names := map[string]bool{}
	for v := range g.Values() {
		if names[v.Name] || v.graph != g {
			return fmt.Errorf("value %q is defined more than once", v.Name)
		}
		names[v.Name] = true
		visible[v] = v.producer == nil
		defer delete(visible, v)
		for _, use := range v.uses {
			if use.Node.Input(use.Index) != v {
				return fmt.Errorf("value %q lists a use by %v, which does not read it", v.Name, use.Node)
			}
			listed[use] = true
		}
	}
	for _, n := range g.Nodes {
		for i, v := range n.inputs {
			if v != nil && !visible[v] {
				return fmt.Errorf("%v reads %q, which nothing before it defines", n, v.Name)
			}
			if v != nil && !listed[Use{n, i}] {
				return fmt.Errorf("%v reads %q, which does not list that use", n, v.Name)
			}
		}
		for sub := range n.Subgraphs() {
			if err := sub.verify(visible, listed); err != nil {
				return err
			}
		}
		for _, v := range n.outputs {
			visible[v] = v != nil && v.producer == n
		}
	}
	for _, v := range g.Outputs {
		if !visible[v] {
			return fmt.Errorf("nothing defines the output %q", v.Name)
		}
	}
	return nil
}
