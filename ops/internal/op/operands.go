package op

import (
	"fmt"
	"slices"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// The ways in which a kernel reads its inputs and makes its outputs.

// Has reports whether an optional input is given.
func (c *Call) Has(i int) bool { return i < len(c.Inputs) && c.Inputs[i] != nil }

// Wants reports whether the node has an optional output.
func (c *Call) Wants(i int) bool { return c.Bound.Node.Output(i) != nil }

// IsReused reports whether an input will be the same in many calls.
func (c *Call) IsReused(i int) bool { return i < len(c.Reused) && c.Reused[i] }

// AreReused reports whether all that are given of some inputs are.
func (c *Call) AreReused(inputs ...int) bool {
	return !slices.ContainsFunc(inputs, func(i int) bool { return c.Has(i) && !c.IsReused(i) })
}

// In returns an input that is a tensor, or nil if it is omitted.
func (c *Call) In(i int) *tensor.Tensor {
	if !c.Has(i) {
		return nil
	}
	t, ok := c.Inputs[i].(*tensor.Tensor)
	if !ok {
		Failf("input %d is a %v, not a tensor", i, ir.TypeOf(c.Inputs[i]))
	}
	return t
}

// Indices returns an input of indices as int64. They must not be changed.
func (c *Call) Indices(i int) []int64 {
	if !c.In(i).DType().IsInt() {
		Failf("its indices are %v, not integers", c.In(i).DType())
	}
	return tensor.Data[int64](c.Convert(c.In(i), tensor.Int64))
}

// Lengths returns an input that holds the lengths of sequences.
func (c *Call) Lengths(i, longest int) []int {
	lengths := tensor.Values[int](c.In(i))
	for _, length := range lengths {
		if length < 0 || length > longest {
			Failf("a sequence length of %d is not from 0 to %d", length, longest)
		}
	}
	return lengths
}

// Doubles returns an input as float64, which must not be changed, or nil if it is omitted.
func (c *Call) Doubles(i int) []float64 { return Elements[float64](c, c.In(i)) }

// Elements returns those of t as Ts, which must not be changed, or nil if t is.
func Elements[T tensor.Number](c *Call, t *tensor.Tensor) []T {
	if t == nil {
		return nil
	}
	return tensor.Data[T](c.Convert(t, tensor.DTypeOf[T]()))
}

// Floats returns the elements of a float32 tensor, or nil for an omitted one.
func Floats(t *tensor.Tensor) []float32 {
	if t == nil {
		return nil
	}
	if t.DType() != tensor.Float32 {
		Lackf("arithmetic in %v", t.DType())
	}
	return tensor.Data[float32](t)
}

func TensorOf(what string, v tensor.Value) *tensor.Tensor {
	t, ok := v.(*tensor.Tensor)
	if !ok {
		Failf("%s must be a tensor, not %v", what, ir.TypeOf(v))
	}
	return t
}

// ScalarOf returns the element of a value that must be a tensor of one.
func ScalarOf[T int | float64](what string, v tensor.Value) T {
	t := TensorOf(what, v)
	if t.Len() != 1 {
		Failf("%s must be one element, not %v", what, t)
	}
	return tensor.Values[T](t)[0]
}

// Holds returns the value of a condition.
func Holds(condition tensor.Value) bool { return ScalarOf[int]("the condition", condition) != 0 }

// ScalarOr returns an input of one element, or otherwise if it is omitted.
func ScalarOr[T int | float64](c *Call, i int, otherwise T) T {
	if !c.Has(i) {
		return otherwise
	}
	return ScalarOf[T]("a scalar input", c.Inputs[i])
}

// OutShape returns the shape that the rule gives an output.
func (c *Call) OutShape(i int) []int {
	shape, ok := c.Inferred().Out[i].Shape.Ints()
	if !ok {
		Failf("the shape of output %d does not follow from its operands", i)
	}
	if err := tensor.CheckShape(shape); err != nil {
		Failf("output %d: %w", i, err)
	}
	return shape
}

// Out returns an output, typed and sized by the shape rule. The kernel must fill all of it.
func (c *Call) Out(i int) *tensor.Tensor {
	if c.Outputs[i] == nil {
		c.Outputs[i] = c.NewTensor(c.Inferred().Out[i].DType, c.OutShape(i)...)
	}
	return c.Outputs[i].(*tensor.Tensor)
}

// SetOut makes a value an output, if the node has that many.
func (c *Call) SetOut(i int, v tensor.Value) {
	if i < len(c.Outputs) {
		c.Outputs[i] = v
	}
}

// FillOut has compute fill an output as float64, which starts as zeros. It is not called for an
// empty one.
func (c *Call) FillOut(i int, compute func(out []float64)) {
	out := c.NewTensor(tensor.Float64, c.OutShape(i)...)
	if clear(out.Bytes()); out.Len() > 0 {
		compute(tensor.Data[float64](out))
	}
	c.SetOut(i, c.Convert(out, c.Inferred().Out[i].DType))
}

// NewTensor returns a tensor with any content, as scratch or for setOut.
func (c *Call) NewTensor(dtype tensor.DType, shape ...int) *tensor.Tensor {
	Check(tensor.CheckShape(shape))
	if c.Alloc == nil || dtype == tensor.String {
		return tensor.New(dtype, shape...)
	}
	return tensor.FromBytes(dtype, c.Alloc(tensor.Count(shape)*dtype.Width()), shape...)
}

// Position resolves an index that may count from the end.
func Position(index int64, size int) int {
	if index < -int64(size) || index >= int64(size) {
		panic(failure{rangeError{index, size}})
	}
	return int(index) + size&int(index>>63) // adds size to a negative index, without a branch
}

// rangeError takes the place of a call of failf, so that position is inlined.
type rangeError struct {
	index int64
	size  int
}

func (e rangeError) Error() string {
	return fmt.Sprintf("index %d is out of range for a size of %d", e.index, e.size)
}
