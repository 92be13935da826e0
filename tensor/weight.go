package tensor

import (
	"fmt"
	"slices"
	"sync/atomic"
	"unsafe"

	"github.com/onnxsplit/onnxsplit/internal/strided"
)

// Weight is a constant tensor that is read only when asked for. Slicing, transposing and reshaping
// give new views and read nothing. A Weight never changes, so goroutines may share it.
type Weight struct {
	dtype DType
	shape []int

	// The elements are those that view picks from source, in order. Its dims are the shape, unless
	// the weight was reshaped in a way that strides cannot express.
	view strided.View
	source

	values, indices *Weight // of a sparse weight
	fingerprint     atomic.Pointer[string]

	// Opaque is what the weight's file said of it besides its elements. Views do not inherit it.
	Opaque []byte
}

// source is a flat array: compute's result or sparse if one is set, and otherwise data.
type source struct {
	data    []byte // as ONNX stores it
	file    *File  // that holds data, if any
	compute func() *Tensor
	sparse  *entries
}

func newWeight(dtype DType, shape []int, from source) *Weight {
	return &Weight{dtype: dtype, shape: shape, view: strided.Dense(shape), source: from}
}

// Stored returns a weight over data, which is laid out as ONNX's raw_data. file is where data
// lies, or nil.
func Stored(dtype DType, shape []int, data []byte, file *File) (*Weight, error) {
	if err := CheckShape(shape); err != nil {
		return nil, err
	}
	if !dtype.Valid() || dtype == String {
		return nil, fmt.Errorf("elements of %v cannot be stored as raw bytes", dtype)
	}
	if size := dtype.StoredBytes(Count(shape)); len(data) != size {
		return nil, fmt.Errorf("%v%v needs %d bytes of data, but has %d", dtype, shape, size, len(data))
	}
	return newWeight(dtype, shape, source{data: data[:len(data):len(data)], file: file}), nil
}

// Constant returns a weight with the elements of t.
func Constant(t *Tensor) *Weight {
	if t.dtype == String {
		return Computed(t.dtype, t.shape, func() *Tensor { return t })
	}
	return newWeight(t.dtype, t.shape, source{data: t.Raw()})
}

// Computed returns a weight whose elements compute makes each time that they are read.
func Computed(dtype DType, shape []int, compute func() *Tensor) *Weight {
	return newWeight(dtype, shape, source{compute: func() *Tensor { return compute().Reshape(shape...) }})
}

// DType returns the element type.
func (w *Weight) DType() DType { return w.dtype }

// Shape returns the dimensions, which the caller must not change.
func (w *Weight) Shape() []int { return w.shape }

// Len returns the number of elements.
func (w *Weight) Len() int { return Count(w.shape) }

// Size returns the bytes that the weight takes in a file.
func (w *Weight) Size() int {
	switch {
	case w.values != nil:
		return w.values.Size() + w.indices.Size()
	case w.dtype == String:
		size := 0
		for _, s := range w.Load().strings {
			size += len(s) + int(unsafe.Sizeof(uintptr(0)))
		}
		return size
	}
	return w.dtype.StoredBytes(w.Len())
}

// String gives the type and shape, as in float32[2 3].
func (w *Weight) String() string { return fmt.Sprintf("%v%v", w.dtype, w.shape) }

// Reshape returns the same elements under another shape.
func (w *Weight) Reshape(shape ...int) *Weight {
	if Count(shape) != w.Len() {
		panic(fmt.Sprintf("tensor: cannot reshape %v to %v", w.shape, shape))
	}
	v, ok := w.view.Reshape(shape)
	if !ok {
		v = w.view
	}
	return &Weight{dtype: w.dtype, shape: shape, view: v, source: w.source}
}

// Slice returns the part from lo up to hi along an axis.
func (w *Weight) Slice(axis, lo, hi int) *Weight {
	if lo < 0 || lo > hi || hi > w.shape[axis] {
		panic(fmt.Sprintf("tensor: cannot slice %d:%d from axis %d of %v", lo, hi, axis, w.shape))
	}
	return w.derive(func(v strided.View) strided.View { return v.Slice(axis, lo, hi-lo, 1) })
}

// Transpose returns the weight whose axis i is w's axis perm[i].
func (w *Weight) Transpose(perm ...int) *Weight {
	for axis := range w.shape {
		if len(perm) != len(w.shape) || !slices.Contains(perm, axis) {
			panic(fmt.Sprintf("tensor: %v does not permute the axes of %v", perm, w.shape))
		}
	}
	return w.derive(func(v strided.View) strided.View { return v.Transpose(perm) })
}

func (w *Weight) derive(change func(strided.View) strided.View) *Weight {
	if !slices.Equal(w.view.Dims, w.shape) {
		w = Computed(w.dtype, w.shape, w.Load)
	}
	v := change(w.view)
	return &Weight{dtype: w.dtype, shape: v.Dims, view: v, source: w.source}
}
