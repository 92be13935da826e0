package ir

import (
	"slices"

	"github.com/onnxsplit/onnxsplit/tensor"
)

// Copier builds a graph out of nodes of others. Rewrites, stages and the check all work this way,
// and leave their source as it was.
type Copier struct {
	To *Graph

	// Map gives the value that stands for each source value. Copying a node adds its outputs.
	Map map[*Value]*Value

	// Missing supplies a value that Map lacks. If it is nil or returns nil, an initializer is copied,
	// and any other value becomes an input.
	Missing func(*Value) *Value

	arguments func(Ref) any // of the call, while a function's body is copied
	expansion *expansion
}

// NewCopier returns a Copier into a new graph.
func NewCopier(name string) *Copier {
	return &Copier{To: &Graph{Name: name}, Map: map[*Value]*Value{}}
}

// Value returns the value that stands for v.
func (c *Copier) Value(v *Value) *Value {
	if v == nil {
		return nil
	}
	if w := c.Map[v]; w != nil {
		return w
	}
	if c.Missing != nil {
		if w := c.Missing(v); w != nil {
			c.Map[v] = w
			return w
		}
	}
	w := c.define(v)
	if v.Weight == nil || v.Overridable {
		c.To.Inputs = append(c.To.Inputs, w)
	}
	if v.Weight != nil {
		c.To.Initialize(w, v.Weight)
	}
	return w
}

// Values returns the values that stand for vs.
func (c *Copier) Values(vs []*Value) []*Value {
	mapped := make([]*Value, len(vs))
	for i, v := range vs {
		mapped[i] = c.Value(v)
	}
	return mapped
}

// define makes the value that stands for v, with no producer yet.
func (c *Copier) define(v *Value) *Value {
	w := &Value{Name: v.Name, Type: v.Type, Overridable: v.Overridable, Opaque: v.Opaque, graph: c.To}
	if v.Opaque.Info != nil {
		c.To.Described = append(c.To.Described, w)
	}
	c.Map[v] = w
	return w
}

// Node appends a copy of n.
func (c *Copier) Node(n *Node) *Node {
	inputs, clone := c.Values(n.inputs), c.Blank(n)
	outputs := make([]*Value, len(n.outputs))
	for i, v := range n.outputs {
		if v != nil {
			outputs[i] = c.define(v)
		}
	}
	return c.To.Add(clone, inputs, outputs)
}

// Blank returns a copy of n with its subgraphs but no edges, for Graph.Add.
func (c *Copier) Blank(n *Node) *Node {
	clone := *n
	clone.graph, clone.inputs, clone.outputs = nil, nil, nil
	clone.Attrs = make([]Attr, 0, len(n.Attrs))
	clone.Metadata = slices.Clip(n.Metadata)
	for _, a := range n.Attrs {
		if ref, ok := a.Value.(Ref); ok && c.arguments != nil {
			a = Attr{Name: a.Name, Value: c.arguments(ref)}
			if a.Value == nil {
				continue
			}
		}
		switch value := a.Value.(type) {
		case *Graph:
			a.Value = c.subgraph(value)
		case []*Graph:
			graphs := make([]*Graph, len(value))
			for i, g := range value {
				graphs[i] = c.subgraph(g)
			}
			a.Value = graphs
		}
		clone.Attrs = append(clone.Attrs, a)
	}
	return &clone
}

func (c *Copier) subgraph(g *Graph) *Graph {
	inner := NewCopier(g.Name)
	inner.arguments, inner.expansion = c.arguments, c.expansion
	inner.Missing = func(v *Value) *Value {
		if v.graph == g {
			return nil
		}
		return c.Value(v)
	}
	return inner.whole(g)
}

// Interface copies the inputs and initializers of g, in their order.
func (c *Copier) Interface(g *Graph) {
	c.To.Opaque = g.Opaque
	for _, v := range g.Inputs {
		c.To.Inputs = append(c.To.Inputs, c.define(v))
	}
	for _, v := range g.Initializers {
		if c.Map[v] == nil {
			c.define(v)
		}
		c.To.Initialize(c.Map[v], v.Weight)
	}
}

func (c *Copier) whole(g *Graph) *Graph {
	c.Interface(g)
	c.nodes(g)
	c.To.Outputs = c.Values(g.Outputs)
	return c.To
}

// Clone returns a copy of g that shares only its weights. What a subgraph captures becomes further
// inputs, in the order of Captures.
func (g *Graph) Clone() *Graph { return NewCopier(g.Name).whole(g) }

// Instantiate returns the body of the function that n calls, with n's attributes filled in.
func (n *Node) Instantiate() *Graph {
	// Functions that call each other make a small file take any amount of memory.
	const bytesPerNode = 4 << 10 // with what callers go on to keep about it
	tensor.Afford(len(n.Function.Body.Nodes) * bytesPerNode)
	c := NewCopier(n.Function.Name)
	c.arguments = func(ref Ref) any {
		if value := n.Attr(string(ref)); value != nil {
			return value
		}
		return (&Node{Attrs: n.Function.Defaults}).Attr(string(ref))
	}
	body := c.whole(n.Function.Body)
	for i, parameter := range body.Inputs {
		if n.Input(i) == nil { // the body sees an omitted input as omitted
			for _, use := range parameter.uses {
				use.Node.inputs[use.Index] = nil
			}
			parameter.uses = nil
		}
	}
	return body
}
