package ops

import (
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// The ways in which a kernel reads its inputs and makes its outputs.

// has reports whether an optional input is given.
func (c *call) has(i int) bool { return i < len(c.inputs) && c.inputs[i] != nil }

// wants reports whether the node has an optional output.
func (c *call) wants(i int) bool { return c.bound.node.Output(i) != nil }

// reused reports whether an input will be the same in many calls.
func (c *call) reused(i int) bool { return i < len(c.Reused) && c.Reused[i] }

// in returns an input that is a tensor, or nil if it is omitted.
func (c *call) in(i int) *tensor.Tensor {
	if !c.has(i) {
		return nil
	}
	t, ok := c.inputs[i].(*tensor.Tensor)
	if !ok {
		failf("input %d is a %v, not a tensor", i, ir.TypeOf(c.inputs[i]))
	}
	return t
}

// indices returns an input of indices as int64. They must not be changed.
func (c *call) indices(i int) []int64 {
	if !c.in(i).DType().IsInt() {
		failf("its indices are %v, not integers", c.in(i).DType())
	}
	return tensor.Data[int64](c.convert(c.in(i), tensor.Int64))
}

// lengths returns an input that holds the lengths of sequences.
func (c *call) lengths(i, longest int) []int {
	lengths := tensor.Values[int](c.in(i))
	for _, length := range lengths {
		if length < 0 || length > longest {
			failf("a sequence length of %d is not from 0 to %d", length, longest)
		}
	}
	return lengths
}

// doubles returns an input as float64, which must not be changed, or nil if it is omitted.
func (c *call) doubles(i int) []float64 { return elements[float64](c, c.in(i)) }

// elements returns those of t as Ts, which must not be changed, or nil if t is.
func elements[T tensor.Number](c *call, t *tensor.Tensor) []T {
	if t == nil {
		return nil
	}
	return tensor.Data[T](c.convert(t, tensor.DTypeOf[T]()))
}

// floats returns the elements of a float32 tensor, or nil for an omitted one.
func floats(t *tensor.Tensor) []float32 {
	if t == nil {
		return nil
	}
	if t.DType() != tensor.Float32 {
		failf("it cannot compute with %v", t.DType())
	}
	return tensor.Data[float32](t)
}

func tensorOf(what string, v tensor.Value) *tensor.Tensor {
	t, ok := v.(*tensor.Tensor)
	if !ok {
		failf("%s must be a tensor, not %v", what, ir.TypeOf(v))
	}
	return t
}

// only returns the element of a value that must be a tensor of one.
func only[T int | float64](what string, v tensor.Value) T {
	t := tensorOf(what, v)
	if t.Len() != 1 {
		failf("%s must be one element, not %v", what, t)
	}
	return tensor.Values[T](t)[0]
}

// holds returns the value of a condition.
func holds(condition tensor.Value) bool { return only[int]("the condition", condition) != 0 }

// optional returns an input of one element, or otherwise if it is omitted.
func optional[T int | float64](c *call, i int, otherwise T) T {
	if !c.has(i) {
		return otherwise
	}
	return only[T]("a scalar input", c.inputs[i])
}

// outShape returns the shape that the rule gives an output.
func (c *call) outShape(i int) []int {
	shape, ok := c.inferred().out[i].Shape.Ints()
	if !ok {
		failf("the shape of output %d does not follow from its operands", i)
	}
	if err := tensor.CheckShape(shape); err != nil {
		failf("output %d: %w", i, err)
	}
	return shape
}

// out returns an output, typed and sized by the shape rule. The kernel must fill all of it.
func (c *call) out(i int) *tensor.Tensor {
	if c.outputs[i] == nil {
		c.outputs[i] = c.alloc(c.inferred().out[i].DType, c.outShape(i)...)
	}
	return c.outputs[i].(*tensor.Tensor)
}

// setOut makes a value an output, if the node has that many.
func (c *call) setOut(i int, v tensor.Value) {
	if i < len(c.outputs) {
		c.outputs[i] = v
	}
}

// fillOut has compute fill an output as float64, which starts as zeros. It is not called for an
// empty one.
func (c *call) fillOut(i int, compute func(out []float64)) {
	out := c.alloc(tensor.Float64, c.outShape(i)...)
	if clear(out.Bytes()); out.Len() > 0 {
		compute(tensor.Data[float64](out))
	}
	c.setOut(i, c.convert(out, c.inferred().out[i].DType))
}

// alloc returns a tensor with any content, as scratch or for setOut.
func (c *call) alloc(dtype tensor.DType, shape ...int) *tensor.Tensor {
	check(tensor.CheckShape(shape))
	if c.Alloc == nil || dtype == tensor.String {
		return tensor.New(dtype, shape...)
	}
	return tensor.FromBytes(dtype, c.Alloc(tensor.Count(shape)*dtype.Width()), shape...)
}
