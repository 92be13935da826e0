package ir

import (
	"slices"

	"github.com/onnxsplit/onnxsplit/tensor"
)

// Graph is a list of nodes in an order in which they can run. The nodes of a subgraph may read the
// values of the graphs around it.
type Graph struct {
	Name         string
	Inputs       []*Value
	Outputs      []*Value
	Initializers []*Value
	Nodes        []*Node
	Described    []*Value // the values that have a value_info entry
	Opaque       []byte

	owner *Node
}

// NewValue returns a value of g that nothing produces yet.
func (g *Graph) NewValue(name string) *Value { return &Value{Name: name, graph: g} }

// AddInput appends an input.
func (g *Graph) AddInput(name string, t Type) *Value {
	v := &Value{Name: name, Type: t, graph: g}
	g.Inputs = append(g.Inputs, v)
	return v
}

// AddInitializer appends a constant.
func (g *Graph) AddInitializer(name string, w *tensor.Weight) *Value {
	v := g.NewValue(name)
	g.Initialize(v, w)
	return v
}

// Initialize makes an initializer of v, a value of g that no node produces.
func (g *Graph) Initialize(v *Value, w *tensor.Weight) {
	v.Weight, v.producer = w, nil
	if v.Type.DType == tensor.Undefined {
		v.Type = Type{DType: w.DType(), Shape: ShapeOf(w.Shape()...)}
	}
	g.Initializers = append(g.Initializers, v)
}

// Add appends n, a node of no graph yet, as the producer of outputs, which are values of g.
func (g *Graph) Add(n *Node, inputs, outputs []*Value) *Node {
	n.graph, n.inputs, n.outputs = g, slices.Clone(inputs), outputs
	for i, v := range inputs {
		if v != nil {
			v.uses = append(v.uses, Use{n, i})
		}
	}
	for _, v := range outputs {
		if v != nil {
			v.producer = n
		}
	}
	for sub := range n.Subgraphs() {
		sub.owner = n
	}
	g.Nodes = append(g.Nodes, n)
	return n
}

// Owner returns the node that g is a subgraph of, or nil.
func (g *Graph) Owner() *Node { return g.owner }

// Required returns the inputs that a caller must give.
func (g *Graph) Required() []*Value {
	return slices.DeleteFunc(slices.Clone(g.Inputs), func(v *Value) bool { return v.Weight != nil })
}

// Captures returns the values from outside that the graph reads at any depth, once each.
func (g *Graph) Captures() []*Value {
	var read []*Value
	for _, n := range g.Nodes {
		read = append(read, n.Reads()...)
	}
	return distinct(slices.DeleteFunc(append(read, g.Outputs...), func(v *Value) bool { return v.graph == g }))
}

// distinct drops nils and repeats, in place.
func distinct[T any](items []*T) []*T {
	const short = 16 // up to here, searching beats a map
	kept := items[:0]
	var seen map[*T]bool
	if len(items) > short {
		seen = make(map[*T]bool, len(items))
	}
	for _, item := range items {
		if item == nil || seen[item] || seen == nil && slices.Contains(kept, item) {
			continue
		}
		if seen != nil {
			seen[item] = true
		}
		kept = append(kept, item)
	}
	return kept
}
