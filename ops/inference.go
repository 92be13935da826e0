package ops

import (
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// inference is a shape rule's view of one node. Asking it for something that is not known ends the
// rule there, and the outputs keep what was set so far: so a rule sets element types first.
type inference struct {
	node    *ir.Node
	in, out []Fact
	facts   *Facts // of the graph; nil at run time

	cutShort bool // the rule asked for more than is known
}

// unknown ends a rule that asked for more than is known.
type unknown struct{}

// attempt runs a rule as far as what is known allows.
func attempt(rule func()) {
	defer func() {
		if cause := recover(); cause != nil && cause != any(unknown{}) {
			panic(cause)
		}
	}()
	rule()
}

func (b *Bound) infer(in []Fact, facts *Facts) *inference {
	c := &inference{node: b.node, in: in, out: make([]Fact, len(b.node.Outputs())), facts: facts}
	for i := range c.out {
		if len(in) > 0 && in[0].Kind == ir.Tensor {
			c.out[i].DType = in[0].DType
		}
	}
	c.cutShort = true
	attempt(func() {
		b.rules.infer(c)
		c.cutShort = false
	})
	return c
}

// has reports whether an optional input is given.
func (c *inference) has(i int) bool { return c.node.Input(i) != nil }

// shape returns the shape of an input, which the rule must not change.
func (c *inference) shape(i int) ir.Shape {
	if c.in[i].Shape == nil {
		panic(unknown{})
	}
	return c.in[i].Shape
}

// ranked is shape, for an input whose rank must be from least to most.
func (c *inference) ranked(i, least, most int) ir.Shape {
	shape := c.shape(i)
	if len(shape) < least || len(shape) > most {
		failf("input %d cannot have the shape %v", i, shape)
	}
	return shape
}

// value returns the content of an input.
func (c *inference) value(i int) *tensor.Tensor {
	if c.in[i].Value == nil {
		panic(unknown{})
	}
	return c.in[i].Value
}

// ints returns the content of an integer input, or nil if it is omitted.
func (c *inference) ints(i int) []int {
	if !c.has(i) {
		return nil
	}
	return tensor.Values[int](c.value(i))
}

// dims returns the elements of an integer input, some of which may be symbolic or unknown.
func (c *inference) dims(i int) ir.Shape {
	dims := c.in[i].Dims()
	if dims == nil {
		panic(unknown{})
	}
	return dims
}

// size returns the value of a dimension.
func size(d ir.Dim) int {
	n, ok := d.Int()
	if !ok {
		panic(unknown{})
	}
	return n
}

// setShape sets the shape of an output, if the node has that many.
func (c *inference) setShape(i int, dims ...ir.Dim) {
	if i < len(c.out) {
		c.out[i].Shape = append(ir.Shape{}, dims...)
	}
}

// setDType sets the element type of an output, if the node has that many.
func (c *inference) setDType(i int, dtype tensor.DType) {
	if i < len(c.out) {
		c.out[i].DType = dtype
	}
}

// subgraph infers g, a subgraph of the node, from facts of its inputs, and returns its outputs'.
func (c *inference) subgraph(g *ir.Graph, inputs []Fact) []Fact {
	return must(c.facts.graph(g, inputs))
}

// sameShape is the rule of an operator whose first output is shaped like its first input.
func sameShape(c *inference) { c.out[0].Shape = c.shape(0) }

// count returns the number of elements in a shape, for a cost.
func count(shape ir.Shape) float64 { return float64(size(shape.Count())) }
