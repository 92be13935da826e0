package op

import (
	"cmp"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// Inference is a shape rule's view of one node. Asking it for something that is not known ends the
// rule there, and the outputs keep what was set so far: so a rule sets element types first.
type Inference struct {
	Node    *ir.Node
	In, Out []Fact
	Scope   Scope // nil at run time

	weights  []bool // which inputs are weights, for a node that is in no graph
	cutShort bool   // the rule asked for more than is known
}

// Infer applies the node's shape rule.
func (b *Bound) Infer(in []Fact, facts Scope) *Inference {
	c := &Inference{Node: b.Node, In: in, Out: make([]Fact, len(b.Node.Outputs())), Scope: facts}
	for i := range c.Out {
		if len(in) > 0 && in[0].Kind == ir.Tensor {
			c.Out[i].DType = in[0].DType
		}
	}
	c.cutShort = true
	Attempt(func() {
		b.Rules.Infer(c)
		c.cutShort = false
	})
	return c
}

// Has reports whether an optional input is given.
func (c *Inference) Has(i int) bool { return c.Node.Input(i) != nil }

// Shape returns the shape of an input, which the rule must not change.
func (c *Inference) Shape(i int) ir.Shape {
	if c.In[i].Shape == nil {
		panic(unknown{})
	}
	return c.In[i].Shape
}

// Ranked is shape, for an input whose rank must be from least to most.
func (c *Inference) Ranked(i, least, most int) ir.Shape {
	shape := c.Shape(i)
	if len(shape) < least || len(shape) > most {
		Failf("input %d cannot have the shape %v", i, shape)
	}
	return shape
}

// Value returns the content of an input.
func (c *Inference) Value(i int) *tensor.Tensor {
	if c.In[i].Value == nil {
		panic(unknown{})
	}
	return c.In[i].Value
}

// Ints returns the content of an integer input, or nil if it is omitted.
func (c *Inference) Ints(i int) []int {
	if !c.Has(i) {
		return nil
	}
	return tensor.Values[int](c.Value(i))
}

// Dims returns the elements of an integer input, some of which may be symbolic or unknown.
func (c *Inference) Dims(i int) ir.Shape {
	dims := c.In[i].Dims()
	if dims == nil {
		panic(unknown{})
	}
	return dims
}

// Size returns the value of a dimension.
func Size(d ir.Dim) int {
	n, ok := d.Int()
	if !ok {
		panic(unknown{})
	}
	return n
}

// SetShape sets the shape of an output, if the node has that many.
func (c *Inference) SetShape(i int, dims ...ir.Dim) {
	if i < len(c.Out) {
		c.Out[i].Shape = append(ir.Shape{}, dims...)
	}
}

// SetDType sets the element type of an output, if the node has that many.
func (c *Inference) SetDType(i int, dtype tensor.DType) {
	if i < len(c.Out) {
		c.Out[i].DType = dtype
	}
}

// SameShape is the rule of an operator whose first output is shaped like its first input.
func SameShape(c *Inference) { c.Out[0].Shape = c.Shape(0) }

// Count returns the number of elements in a shape, for a cost.
func Count(shape ir.Shape) float64 { return float64(Size(shape.Count())) }

// SharedType returns the element type of the given inputs, which must not differ.
func (c *Inference) SharedType(inputs ...int) (dtype tensor.DType) {
	for _, i := range inputs {
		if c.Has(i) && c.In[i].DType != tensor.Undefined {
			dtype = cmp.Or(dtype, c.In[i].DType)
			MustMatch(dtype, c.In[i].DType)
		}
	}
	return dtype
}

// Shaped checks that an input, if it is given, can have the shape that it must.
func (c *Inference) Shaped(i int, dims ...ir.Dim) {
	if want := append(ir.Shape{}, dims...); c.Has(i) && !c.In[i].Shape.Compatible(want) {
		const text = "input %d must have the shape %v, not %v"
		for axis, d := range c.In[i].Shape {
			if axis < len(want) && d.IsConst() && want[axis].IsConst() && d != want[axis] {
				Differ(d, want[axis], text, i, want, c.In[i].Shape)
			}
		}
		Failf(text, i, want, c.In[i].Shape)
	}
}

// Single returns the element of an integer input that has one.
func (c *Inference) Single(i int) ir.Dim {
	Agree("the number of elements in a scalar and 1", c.In[i].Shape.Count(), ir.Const(1))
	if dims := c.In[i].Dims(); dims != nil {
		return dims[0]
	}
	return ir.Unknown
}

// Given reports whether an input is there and not empty, which stands for omitted in some operators.
func (c *Inference) Given(i int) bool { return c.Has(i) && Size(c.Shape(i).Count()) > 0 }

// Agree returns the better known of two sizes that must be equal.
func Agree(what string, a, b ir.Dim) ir.Dim {
	if a.IsConst() && b.IsConst() && a != b {
		Differ(a, b, "%s differ: %v and %v", what, a, b)
	}
	if b.IsConst() || a == ir.Unknown {
		return b
	}
	return a
}

// InBlocks returns how many blocks of a size make up a dimension.
func InBlocks(d, block ir.Dim) ir.Dim {
	Agree("a size and its whole blocks", d, d.Div(block).Mul(block))
	return d.Div(block)
}

// NoFlops is the cost of an operator that does no arithmetic.
func NoFlops(*Inference) float64 { return 0 }
