package onnxgo

import (
	"fmt"
	"slices"

	gorgonia "gorgonia.org/tensor"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// node is a value of the model. onnx-go makes several for a name that is declared several times.
type node struct {
	id    int64
	name  string
	data  gorgonia.Tensor
	dtype tensor.DType // of the first tensor that was set, which is how onnx-go declares it
}

func (n *node) ID() int64                  { return n.id }
func (n *node) SetName(name string)        { n.name = name }
func (n *node) GetName() string            { return n.name }
func (n *node) GetTensor() gorgonia.Tensor { return n.data }

func (n *node) SetTensor(t gorgonia.Tensor) error {
	if n.data == nil && t != nil {
		n.dtype = dtypeOf(t)
	}
	n.data = t
	return nil
}

// input returns the node's tensor in the element type that the model declares. Numbers of another
// type will do if converting them loses nothing.
func (n *node) input() (*tensor.Tensor, error) {
	given, err := FromGorgonia(n.data)
	if err != nil || given.DType() == n.dtype {
		return given, err
	}
	if t, ok := convertExactly(given, n.dtype); ok {
		return t, nil
	}
	return nil, fmt.Errorf("it must be %v, and is %v", n.dtype, given.DType())
}

// setResult stores what a run gave for the node.
func (n *node) setResult(result tensor.Value) (err error) {
	t, ok := result.(*tensor.Tensor)
	if !ok {
		return fmt.Errorf("it is a %v, and onnx-go has only tensors", ir.TypeOf(result))
	}
	if t.Rank() == 0 { // onnx-go's own test cases hold a scalar as a vector of one
		t = t.Reshape(1)
	}
	n.data, err = ToGorgonia(t)
	return err
}

// convertExactly converts numbers to another type. ok is false if any would change.
func convertExactly(given *tensor.Tensor, to tensor.DType) (t *tensor.Tensor, ok bool) {
	if !isNumber(given.DType()) || !isNumber(to) {
		return nil, false
	}
	values := tensor.Values[float64](given)
	t = tensor.FromValues(to, values, given.Shape()...)
	converted := tensor.Values[float64](t)
	// Converting back catches the integers that float64 itself cannot hold.
	return t, slices.Equal(converted, values) && tensor.FromValues(given.DType(), converted, given.Shape()...).Identical(given)
}

func isNumber(dtype tensor.DType) bool { return dtype.IsInt() || dtype.IsFloat() }
