package tensor

import (
	"bytes"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"sync/atomic"
	"unsafe"

	"github.com/onnxsplit/onnxsplit/internal/kernel/strided"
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
	case w.IsSparse():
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

// derive returns the weight that has another view of the same source.
func (w *Weight) derive(change func(strided.View) strided.View) *Weight {
	if !slices.Equal(w.view.Dims, w.shape) {
		w = Computed(w.dtype, w.shape, w.Load)
	}
	v := change(w.view)
	return &Weight{dtype: w.dtype, shape: v.Dims, view: v, source: w.source}
}

// Load returns the elements, without a copy if they lie in one piece.
func (w *Weight) Load() *Tensor {
	if w.dtype == String {
		t := New(String, w.shape...)
		strided.CopyOf(nil, t.strings, strided.Dense(w.view.Dims), w.compute().strings, w.view)
		return t
	}
	return w.reader().read(0, w.Len()).Reshape(w.shape...)
}

// InPlace returns the bytes of a weight that lie in one piece as ONNX's raw_data has them, and their file, if any.
// For any other weight it returns nil.
func (w *Weight) InPlace() ([]byte, *File) {
	if len(w.data) == 0 {
		return nil, nil
	}
	r := w.reader().bytewise()
	if !r.inPlace() {
		return nil, nil
	}
	return r.read(0, r.count).data, w.file
}

// Stream hands the weight's bytes, laid out as ONNX's raw_data, to write in pieces that are valid
// during the call. Unless the weight is Computed, it holds little memory, however large the weight.
func (w *Weight) Stream(write func([]byte) error) error {
	if w.dtype == String {
		return errors.New("strings cannot be stored as raw bytes")
	}
	r := w.reader().bytewise()
	defer w.Release()
	for lo, step := 0, r.step(); lo < r.count; lo += step {
		r.releaseBefore(lo)
		if err := write(r.read(lo, min(lo+step, r.count)).Raw()); err != nil {
			return err
		}
	}
	return nil
}

// Release gives back the mapped pages that reading the weight brought in. It stays readable.
func (w *Weight) Release() {
	if w.Len() > 0 {
		w.release(w.dtype, w.view.Offset, w.view.End())
	}
}

// Identical reports whether two weights have the same type, shape and bits. It reads them as Stream
// does.
func (w *Weight) Identical(u *Weight) bool {
	switch {
	case w.dtype != u.dtype || !slices.Equal(w.shape, u.shape):
		return false
	case w == u, w.liesWith(u), w.IsSparse() && u.IsSparse() && w.values.Identical(u.values) && w.indices.Identical(u.indices):
		return true
	case w.dtype == String:
		return w.Load().Identical(u.Load())
	}
	a, b := w.reader(), u.reader()
	if x, y := a.bytewise(), b.bytewise(); x.dtype == y.dtype {
		a, b = x, y
	}
	step := min(a.step(), b.step())
	if a.count > step { // small weights are not worth a system call
		defer w.Release()
		defer u.Release()
	}
	for lo := 0; lo < a.count; lo += step {
		a.releaseBefore(lo)
		b.releaseBefore(lo)
		if hi := min(lo+step, a.count); !bytes.Equal(a.read(lo, hi).data, b.read(lo, hi).data) {
			return false
		}
	}
	return true
}

// liesWith reports whether two weights of one type are the same view of the same memory.
func (w *Weight) liesWith(u *Weight) bool {
	return len(w.data) > 0 && len(u.data) > 0 && &w.data[0] == &u.data[0] && reflect.DeepEqual(w.view, u.view)
}

// Fingerprint returns a short string that identical weights share. It reads a few elements only,
// and only the first time, so different weights may share it too.
func (w *Weight) Fingerprint() string {
	if known := w.fingerprint.Load(); known != nil {
		return *known
	}
	const sample = 8
	text := w.String()
	if n := w.Len(); w.dtype != String {
		r := w.reader()
		for _, start := range []int{0, n / 2} {
			text += string(r.read(start, min(start+sample, n)).data)
		}
	}
	w.fingerprint.Store(&text)
	return text
}
