package onnxgo

import (
	"errors"
	"fmt"
	"slices"

	gorgonia "gorgonia.org/tensor"

	"github.com/onnxsplit/onnxsplit/tensor"
)

// elementType converts the tensors of one element type that both packages have.
type elementType struct {
	from func(data any) *tensor.Tensor
	to   func(t *tensor.Tensor) gorgonia.Tensor
}

var elementTypes = map[tensor.DType]elementType{
	tensor.Float32: of[float32](), tensor.Float64: of[float64](), tensor.Complex64: of[complex64](), tensor.Complex128: of[complex128](),
	tensor.Int8: of[int8](), tensor.Int16: of[int16](), tensor.Int32: of[int32](), tensor.Int64: of[int64](),
	tensor.Uint8: of[uint8](), tensor.Uint16: of[uint16](), tensor.Uint32: of[uint32](), tensor.Uint64: of[uint64](),
	tensor.Bool: of[bool](), tensor.String: of[string](),
}

func of[T tensor.Element]() elementType {
	return elementType{
		from: func(data any) *tensor.Tensor {
			if scalar, ok := data.(T); ok {
				return tensor.Scalar(scalar)
			}
			return tensor.Of(data.([]T))
		},
		to: func(t *tensor.Tensor) gorgonia.Tensor {
			if t.Rank() == 0 {
				return gorgonia.New(gorgonia.FromScalar(tensor.Data[T](t)[0]))
			}
			return gorgonia.New(gorgonia.WithShape(slices.Clone(t.Shape())...), gorgonia.WithBacking(tensor.Data[T](t)))
		},
	}
}

// FromGorgonia returns a tensor over the elements of t. They are copied only if t is a scalar, or a
// view whose elements do not lie in row-major order.
func FromGorgonia(t gorgonia.Tensor) (*tensor.Tensor, error) {
	dense, ok := t.(*gorgonia.Dense)
	if !ok || dense == nil || dense.DataOrder().IsColMajor() {
		return nil, fmt.Errorf("a tensor must be a row-major *Dense, and this %T is not", t)
	}
	if dense.IsMaterializable() && dense.RequiresIterator() {
		dense = dense.Materialize().(*gorgonia.Dense)
	}
	dtype, shape := dtypeOf(dense), slices.Clone([]int(dense.Shape()))
	switch {
	case dtype == tensor.Undefined:
		return nil, fmt.Errorf("ONNX has no elements of type %v; use a sized type, such as int64", dense.Dtype())
	case tensor.Count(shape) == 0:
		return tensor.New(dtype, shape...), nil
	case dense.MemSize() == 0:
		return nil, errors.New("the tensor has no elements; set it first")
	}
	return elementTypes[dtype].from(dense.Data()).Span(0, tensor.Count(shape)).Reshape(shape...), nil
}

// dtypeOf goes by name, since both packages call an element type what Go does.
func dtypeOf(t gorgonia.Tensor) tensor.DType {
	for dtype := range elementTypes {
		if dtype.String() == t.Dtype().Name() {
			return dtype
		}
	}
	return tensor.Undefined
}

// ToGorgonia returns a tensor over the elements of t, which are copied only if t is a scalar.
// Gorgonia has no float16 and nothing narrower than a byte.
func ToGorgonia(t *tensor.Tensor) (gorgonia.Tensor, error) {
	e, ok := elementTypes[t.DType()]
	if !ok {
		return nil, fmt.Errorf("gorgonia has no elements of type %v; cast them in the model", t.DType())
	}
	return e.to(t), nil
}
