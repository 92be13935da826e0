package ir

import (
	"github.com/onnxsplit/onnxsplit/tensor"
)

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
