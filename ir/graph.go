package ir

import (
	"cmp"
	"fmt"
	"iter"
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

// Node is one use of an operator. An omitted optional input or output is nil.
type Node struct {
	Name     string
	Domain   string
	Op       string
	Overload string
	Opset    int       // the version of Domain in force at the node
	Function *Function // if the model defines Op
	Attrs    []Attr
	Metadata []Property
	Opaque   []byte

	graph           *Graph
	inputs, outputs []*Value
}

// Property is an entry of metadata_props.
type Property struct{ Key, Value string }

// Value is an edge: a graph's input, an initializer, or a node's output.
type Value struct {
	Name string
	Type Type // as declared, which may be vague or out of date; package ops infers the real one

	// Weight is an initializer's content. If the caller may override it, it is only a default.
	Weight      *tensor.Weight
	Overridable bool

	// Opaque holds the value's declarations as the file had them. They win over Type when saving.
	Opaque struct{ Input, Output, Info []byte }

	graph    *Graph
	producer *Node
	uses     []Use
}

// Use is an input of a node, which may lie in a subgraph of the value's graph.
type Use struct {
	Node  *Node
	Index int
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

// Graph returns the graph that holds the node.
func (n *Node) Graph() *Graph { return n.graph }

// Inputs returns the node's inputs. Change them through SetInput.
func (n *Node) Inputs() []*Value { return n.inputs }

// Outputs returns the node's outputs, which the caller must not change.
func (n *Node) Outputs() []*Value { return n.outputs }

// Input returns an input, or nil if it is omitted.
func (n *Node) Input(i int) *Value {
	if i >= len(n.inputs) {
		return nil
	}
	return n.inputs[i]
}

// Output returns an output, or nil if it is omitted.
func (n *Node) Output(i int) *Value {
	if i >= len(n.outputs) {
		return nil
	}
	return n.outputs[i]
}

// Is reports whether the node is one of the named operators of ONNX's own domain. A nil node is none.
func (n *Node) Is(ops ...string) bool {
	return n != nil && n.Domain == "" && n.Function == nil && slices.Contains(ops, n.Op)
}

// Subgraphs yields the graphs in the node's attributes.
func (n *Node) Subgraphs() iter.Seq[*Graph] {
	return func(yield func(*Graph) bool) {
		for _, a := range n.Attrs {
			for _, g := range a.Graphs() {
				if !yield(g) {
					return
				}
			}
		}
	}
}

// Captures returns the values from outside that the node's subgraphs read at any depth, once each.
func (n *Node) Captures() []*Value {
	var captures []*Value
	for g := range n.Subgraphs() {
		captures = append(captures, g.Captures()...)
	}
	return distinct(captures)
}

// Captures returns the values from outside that the graph reads at any depth, once each.
func (g *Graph) Captures() []*Value {
	var read []*Value
	for _, n := range g.Nodes {
		read = append(read, n.Reads()...)
	}
	return distinct(slices.DeleteFunc(append(read, g.Outputs...), func(v *Value) bool { return v.graph == g }))
}

// Reads returns all that the node needs, inputs and captures, once each.
func (n *Node) Reads() []*Value { return distinct(append(slices.Clone(n.inputs), n.Captures()...)) }

// distinct drops nils and repeats, in place.
func distinct[T any](items []*T) []*T {
	const short = 16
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

// OpName returns the operator's name, with its domain unless that is ONNX's own.
func (n *Node) OpName() string {
	if n.Domain == "" {
		return n.Op
	}
	return n.Domain + "::" + n.Op
}

// Label returns the node's name, or that of its first output if it has none.
func (n *Node) Label() string { return cmp.Or(n.Name, n.ResultName()) }

// ResultName returns the name of the node's first output. It identifies the node in a split model as
// in its source: splitting names the nodes that have no name, but keeps the names of values.
func (n *Node) ResultName() string {
	for _, v := range n.outputs {
		if v != nil {
			return v.Name
		}
	}
	return ""
}

// String names the node for a message.
func (n *Node) String() string { return fmt.Sprintf("%s node %q", n.OpName(), n.Label()) }

// Graph returns the graph that defines the value.
func (v *Value) Graph() *Graph { return v.graph }

// Producer returns the node that computes the value, or nil. A nil value has none.
func (v *Value) Producer() *Node {
	if v == nil {
		return nil
	}
	return v.producer
}

// Uses returns the node inputs that the value is, which the caller must not change.
func (v *Value) Uses() []Use { return v.uses }

// Readers returns the nodes of the value's own graph that read it, themselves or in a subgraph.
func (v *Value) Readers() []*Node {
	readers := make([]*Node, len(v.uses))
	for i, use := range v.uses {
		n := use.Node
		for n != nil && n.graph != v.graph {
			n = n.graph.owner
		}
		readers[i] = n
	}
	return distinct(readers)
}

// Constant returns the value's content if nothing can change it: that of an initializer that the
// caller cannot override, or of a Constant node.
func (v *Value) Constant() *tensor.Weight {
	switch {
	case v == nil || v.Overridable:
		return nil
	case v.producer.Is("Constant") && len(v.producer.Attrs) == 1:
		return constantOf(v.producer.Attrs[0].Value)
	}
	return v.Weight
}

func constantOf(attribute any) *tensor.Weight {
	switch value := attribute.(type) {
	case *tensor.Weight:
		return value
	case int:
		return tensor.Constant(tensor.Scalar(int64(value)))
	case []int:
		return tensor.Constant(tensor.FromValues(tensor.Int64, value, len(value)))
	case float32:
		return tensor.Constant(tensor.Scalar(value))
	case []float32:
		return tensor.Constant(tensor.Of(value))
	case string:
		return tensor.Constant(tensor.Scalar(value))
	case []string:
		return tensor.Constant(tensor.Of(value))
	}
	return nil
}

// Declare sets the type that the value is saved with.
func (v *Value) Declare(t Type) {
	v.Type = t
	v.Opaque.Input, v.Opaque.Output, v.Opaque.Info = nil, nil, nil
}
