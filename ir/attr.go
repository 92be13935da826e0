package ir

import (
	"math"
	"reflect"
	"slices"
	"strings"

	"github.com/onnxsplit/onnxsplit/tensor"
)

// Attr is an attribute of a node. Value is an int, float32, string, *tensor.Weight, *Graph or Type,
// or a slice of one of these; in a function's body it may be a Ref.
type Attr struct {
	Name   string
	Value  any
	Opaque []byte
}

// Ref stands for the value that a function's caller gives to the attribute of this name.
type Ref string

// Attrs makes attributes from names and values in turn.
func Attrs(pairs ...any) []Attr {
	attrs := make([]Attr, 0, len(pairs)/2)
	for pair := range slices.Chunk(pairs, 2) {
		attrs = append(attrs, Attr{Name: pair[0].(string), Value: pair[1]})
	}
	return attrs
}

// IsNote reports whether the attribute begins with "__", which ONNX sets aside for tools' own notes.
// Such a one has no part in what the node computes.
func (a Attr) IsNote() bool { return strings.HasPrefix(a.Name, "__") }

// Graphs returns the subgraphs that the attribute holds.
func (a Attr) Graphs() []*Graph { return oneOrMany[*Graph](a.Value) }

// Tensors returns the tensors that the attribute holds.
func (a Attr) Tensors() []*tensor.Weight { return oneOrMany[*tensor.Weight](a.Value) }

func oneOrMany[T any](value any) []T {
	if one, ok := value.(T); ok {
		return []T{one}
	}
	many, _ := value.([]T)
	return many
}

// SameValue reports whether two attributes hold the same bits. sameGraph judges subgraphs.
func (a Attr) SameValue(b Attr, sameGraph func(a, b *Graph) bool) bool {
	switch a.Value.(type) {
	case float32, []float32:
		return sameValues(a, b, func(x, y float32) bool { return math.Float32bits(x) == math.Float32bits(y) })
	case *tensor.Weight, []*tensor.Weight:
		return sameValues(a, b, (*tensor.Weight).Identical)
	case *Graph, []*Graph:
		return sameValues(a, b, sameGraph)
	case int, []int:
		return sameValues(a, b, func(x, y int) bool { return x == y })
	case string, []string:
		return sameValues(a, b, func(x, y string) bool { return x == y })
	case Type, []Type:
		return sameValues(a, b, func(x, y Type) bool { return x.String() == y.String() })
	}
	return a.Value == b.Value && slices.Equal(a.Opaque, b.Opaque)
}

func sameValues[T any](a, b Attr, same func(x, y T) bool) bool {
	return reflect.TypeOf(a.Value) == reflect.TypeOf(b.Value) &&
		slices.EqualFunc(oneOrMany[T](a.Value), oneOrMany[T](b.Value), same)
}

// Attr returns the value of the node's attribute of that name, or nil.
func (n *Node) Attr(name string) any {
	for _, a := range n.Attrs {
		if a.Name == name {
			return a.Value
		}
	}
	return nil
}

// AttrOr returns a node's attribute, or otherwise if it has none of that name and type.
func AttrOr[T any](n *Node, name string, otherwise T) T {
	if value, ok := n.Attr(name).(T); ok {
		return value
	}
	return otherwise
}

// SetAttr gives the node an attribute that is not a subgraph. A nil value removes it.
func (n *Node) SetAttr(name string, value any) {
	n.Attrs = slices.DeleteFunc(slices.Clone(n.Attrs), func(a Attr) bool { return a.Name == name })
	if value != nil {
		n.Attrs = append(n.Attrs, Attr{Name: name, Value: value})
	}
}
