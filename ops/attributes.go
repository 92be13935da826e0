package ops

import (
	"maps"
	"slices"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// node reads the attributes of the node being bound.
type node struct {
	*ir.Node
	defaults map[string]any // if not nil, it collects those of the omitted attributes
}

// Default returns the value that a node's operator takes for an attribute that the node omits. It is nil
// if binding the node does not tell.
func Default(n *ir.Node, name string) any {
	defaults := map[string]any{}
	if _, err := bindNode(node{n, defaults}); err != nil {
		return nil
	}
	return defaults[name]
}

// attr returns an attribute that has a default.
func attr[T any](n node, name string, otherwise T) T {
	if n.Attr(name) != nil {
		return required[T](n, name)
	}
	if n.defaults != nil {
		n.defaults[name] = otherwise
	}
	return otherwise
}

// required returns an attribute that has none.
func required[T any](n node, name string) T {
	value, ok := n.Attr(name).(T)
	if n.Attr(name) == nil {
		failf("it lacks the attribute %q", name)
	} else if !ok {
		failf("its attribute %q has the wrong type", name)
	}
	return value
}

func (n node) int(name string, otherwise int) int           { return attr(n, name, otherwise) }
func (n node) float(name string, otherwise float32) float32 { return attr(n, name, otherwise) }
func (n node) string(name, otherwise string) string         { return attr(n, name, otherwise) }
func (n node) ints(name string) []int                       { return attr[[]int](n, name, nil) }

func (n node) flag(name string, otherwise bool) bool {
	return n.int(name, either(otherwise, 1, 0)) != 0
}

// list returns a reader of integers that were the attribute name before the opset since, and are
// an input from then on. The reader gives nil if they are omitted.
func (n node) list(name string, input, since int) func(c *inference) []int {
	if n.Opset < since {
		values := n.ints(name)
		return func(*inference) []int { return values }
	}
	return func(c *inference) []int { return c.ints(input) }
}

// positive returns a required attribute that must be at least 1.
func (n node) positive(name string) int {
	value := required[int](n, name)
	if value < 1 {
		failf("its %s must be positive, not %d", name, value)
	}
	return value
}

// dtype returns an attribute that names an element type.
func (n node) dtype(name string, otherwise tensor.DType) tensor.DType {
	dtype := tensor.DType(n.int(name, int(otherwise)))
	if n.Attr(name) != nil && !dtype.Valid() {
		failf("its %s, %d, is not an element type", name, int(dtype))
	}
	return dtype
}

// intsOr returns an attribute that has so many integers, each of which is otherwise by default.
func (n node) intsOr(name string, length, otherwise int) []int {
	values := attr(n, name, slices.Repeat([]int{otherwise}, length))
	if len(values) != length {
		failf("its %s must have %d elements, not %d", name, length, len(values))
	}
	return values
}

// oneOf returns an attribute that must be one of choices, the first of which is its default.
func (n node) oneOf(name string, choices ...string) string {
	value := n.string(name, choices[0])
	if !slices.Contains(choices, value) {
		refuseChoice(name, value, choices)
	}
	return value
}

// choice returns the option that a string attribute names.
func choice[T any](n node, name, otherwise string, options map[string]T) T {
	option, ok := options[n.string(name, otherwise)]
	if !ok {
		refuseChoice(name, n.string(name, otherwise), slices.Sorted(maps.Keys(options)))
	}
	return option
}

func refuseChoice(name, value string, choices []string) {
	failf("its %s is %q, and must be one of %q", name, value, choices)
}

func (n node) requireInputs(inputs ...int) {
	for _, i := range inputs {
		if n.Input(i) == nil {
			failf("its input %d is missing", i)
		}
	}
}

func (n node) refuseInputs(inputs ...int) {
	for _, i := range inputs {
		if n.Input(i) != nil {
			failf("its input %d is not implemented", i)
		}
	}
}

func (n node) refuseFlags(names ...string) {
	for _, name := range names {
		if n.flag(name, false) {
			failf("its attribute %q is not implemented", name)
		}
	}
}
