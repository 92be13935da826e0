package ops

import (
	"cmp"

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

// infer applies the node's shape rule.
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

// sameShape is the rule of an operator whose first output is shaped like its first input.
func sameShape(c *inference) { c.out[0].Shape = c.shape(0) }

// count returns the number of elements in a shape, for a cost.
func count(shape ir.Shape) float64 { return float64(size(shape.Count())) }

// sharedType returns the element type of the given inputs, which must not differ.
func (c *inference) sharedType(inputs ...int) (dtype tensor.DType) {
	for _, i := range inputs {
		if c.has(i) && c.in[i].DType != tensor.Undefined {
			dtype = cmp.Or(dtype, c.in[i].DType)
			mustMatch(dtype, c.in[i].DType)
		}
	}
	return dtype
}

// shaped checks that an input, if it is given, can have the shape that it must.
func (c *inference) shaped(i int, dims ...ir.Dim) {
	if want := append(ir.Shape{}, dims...); c.has(i) && !c.in[i].Shape.Compatible(want) {
		failf("input %d must have the shape %v, not %v", i, want, c.in[i].Shape)
	}
}

// single returns the element of an integer input that has one.
func (c *inference) single(i int) ir.Dim {
	agree("the number of elements in a scalar and 1", c.in[i].Shape.Count(), ir.Const(1))
	if dims := c.in[i].Dims(); dims != nil {
		return dims[0]
	}
	return ir.Unknown
}

// given reports whether an input is there and not empty, which stands for omitted in some operators.
func (c *inference) given(i int) bool { return c.has(i) && size(c.shape(i).Count()) > 0 }

// agree returns the better known of two sizes that must be equal.
func agree(what string, a, b ir.Dim) ir.Dim {
	if a.IsConst() && b.IsConst() && a != b {
		failf("%s differ: %v and %v", what, a, b)
	}
	if b.IsConst() || a == ir.Unknown {
		return b
	}
	return a
}

// inBlocks returns how many blocks of a size make up a dimension.
func inBlocks(d, block ir.Dim) ir.Dim {
	agree("a size and its whole blocks", d, d.Div(block).Mul(block))
	return d.Div(block)
}

// free is the cost of an operator that does no arithmetic.
func free(*inference) float64 { return 0 }
