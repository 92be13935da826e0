package ir

import (
	"cmp"
	"fmt"
	"iter"
	"slices"
)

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

// Reads returns all that the node needs, inputs and captures, once each.
func (n *Node) Reads() []*Value { return distinct(append(slices.Clone(n.inputs), n.Captures()...)) }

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
