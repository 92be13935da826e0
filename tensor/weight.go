package tensor

import (
	"fmt"
	"slices"
	"strings"
	"unsafe"

	"github.com/onnxsplit/onnxsplit/internal/strided"
)

// Weight is a constant tensor that is read only when asked for. Slicing, transposing and reshaping
// give new views and read nothing. A Weight never changes, so goroutines may share it.
type Weight struct {
	dtype DType
	shape []int

	// The elements are those of view, in order, over data as ONNX stores it, or else made by compute.
	view    strided.View
	data    []byte
	file    *File // that holds data, if any
	compute func() *Tensor

	values, indices *Weight // of a sparse weight

	// Opaque is what the weight's file said of it besides its elements. Views do not inherit it.
	Opaque []byte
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
	return &Weight{dtype: dtype, shape: shape, view: strided.Dense(shape), data: data[:len(data):len(data)], file: file}, nil
}

// Constant returns a weight with the elements of t.
func Constant(t *Tensor) *Weight {
	if t.dtype == String || t.dtype.Packed() {
		return Computed(t.dtype, t.shape, func() *Tensor { return t })
	}
	return &Weight{dtype: t.dtype, shape: t.shape, view: strided.Dense(t.shape), data: t.data}
}

// Computed returns a weight whose elements compute makes each time that they are read.
func Computed(dtype DType, shape []int, compute func() *Tensor) *Weight {
	return &Weight{dtype: dtype, shape: shape, compute: compute}
}

// Sparse returns a weight that is zero but for values. Their indices are positions in the flattened
// tensor, or one row of coordinates each.
func Sparse(shape []int, values, indices *Weight) (*Weight, error) {
	if err := CheckShape(shape); err != nil {
		return nil, err
	}
	limits := []int{Count(shape)}
	if len(indices.shape) == 2 {
		limits = shape
	}
	if !indices.dtype.IsInt() || indices.Len() != values.Len()*len(limits) || values.dtype == String {
		return nil, fmt.Errorf("sparse values %v do not go with indices %v", values, indices)
	}
	positions := make([]int, values.Len())
	for i, index := range Values[int](indices.Load()) {
		limit := limits[i%len(limits)]
		if index < 0 || index >= limit {
			return nil, fmt.Errorf("sparse index %d is outside shape %v", index, shape)
		}
		positions[i/len(limits)] = positions[i/len(limits)]*limit + index
	}
	w := Computed(values.dtype, shape, func() *Tensor {
		dense, present, width := New(values.dtype, shape...), values.Load().data, values.dtype.Width()
		for i, position := range positions {
			copy(dense.data[position*width:], present[i*width:(i+1)*width])
		}
		return dense
	})
	w.values, w.indices = values, indices
	return w, nil
}

// SparseParts returns what Sparse was given, and nils for any other weight.
func (w *Weight) SparseParts() (values, indices *Weight) { return w.values, w.indices }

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

// Load returns the elements, without a copy if they lie in one piece.
func (w *Weight) Load() *Tensor {
	if w.compute != nil {
		return w.compute().Reshape(w.shape...)
	}
	return w.read(w.view).Reshape(w.shape...)
}

func (w *Weight) read(v strided.View) *Tensor {
	if n, width := v.Count(), w.dtype.Width(); n > 0 && v.Contiguous() && !w.dtype.Packed() {
		return FromBytes(w.dtype, w.data[v.Offset*width:(v.Offset+n)*width], n)
	}
	t := New(w.dtype, v.Count())
	w.gather(t.data, v)
	return t
}

// gather fills dst with the elements that v picks, unpacked.
func (w *Weight) gather(dst []byte, v strided.View) {
	if !w.dtype.Packed() {
		strided.Copy(nil, w.dtype.Width(), dst, strided.Dense(v.Dims), w.data, v)
		return
	}
	merged, bits := strided.Merge(v), w.dtype.Bits()
	_, stride := merged[0].Row()
	strided.Runs(merged, 0, v.Count(), func(at, n int, offsets []int) {
		for i := range n {
			bit := (offsets[0] + i*stride) * bits
			dst[at+i] = extend(w.dtype, w.data[bit/8]>>(bit%8))
		}
	})
}

// Reshape returns the same elements under another shape.
func (w *Weight) Reshape(shape ...int) *Weight {
	if Count(shape) != w.Len() {
		panic(fmt.Sprintf("tensor: cannot reshape %v to %v", w.shape, shape))
	}
	r := &Weight{dtype: w.dtype, shape: shape, view: w.view, data: w.data, file: w.file, compute: w.compute}
	if w.compute == nil && w.view.Contiguous() {
		r.view = strided.Dense(shape)
		r.view.Offset = w.view.Offset
	}
	return r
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
	return w.derive(func(v strided.View) strided.View { return v.Transpose(perm) })
}

func (w *Weight) derive(change func(strided.View) strided.View) *Weight {
	if w.compute == nil && slices.Equal(w.view.Dims, w.shape) {
		v := change(w.view)
		return &Weight{dtype: w.dtype, shape: v.Dims, view: v, data: w.data, file: w.file}
	}
	v := change(strided.Dense(w.shape))
	return Computed(w.dtype, v.Dims, func() *Tensor {
		dst, src := New(w.dtype, v.Dims...), w.Load()
		if w.dtype == String {
			strided.CopyOf(nil, dst.strings, strided.Dense(v.Dims), src.strings, v)
		} else {
			strided.Copy(nil, w.dtype.Width(), dst.data, strided.Dense(v.Dims), src.data, v)
		}
		return dst
	})
}

// chunkBytes bounds what is held at once while a weight streams; a chunk stays in the L2 cache.
const chunkBytes = 512 << 10

// releaseBytes is how much of a mapped file is read before its pages are given back.
const releaseBytes = 8 << 20

// Stream hands the weight's bytes, laid out as ONNX's raw_data, to write in pieces that are valid
// during the call. It holds little memory, however large the weight.
func (w *Weight) Stream(write func([]byte) error) error {
	if w.compute != nil || w.dtype.Packed() {
		return write(w.Load().Raw())
	}
	width := w.dtype.Width()
	var scratch []byte
	for part := range w.view.Chunks(releaseBytes / width) {
		if part.Contiguous() {
			if err := write(w.read(part).data); err != nil {
				return err
			}
		} else {
			for chunk := range part.Chunks(chunkBytes / width) {
				n := chunk.Count()
				scratch = slices.Grow(scratch[:0], n*width)[:n*width]
				w.gather(scratch, chunk)
				if err := write(scratch); err != nil {
					return err
				}
			}
		}
		w.release(part)
	}
	return nil
}

// Release gives back the mapped pages that reading the weight brought in. It stays readable.
func (w *Weight) Release() { w.release(w.view) }

func (w *Weight) release(v strided.View) {
	if w.file != nil && v.Count() > 0 {
		w.file.release(w.data[v.Offset*w.dtype.Bits()/8 : w.dtype.StoredBytes(v.End())])
	}
}

// Identical reports whether two weights have the same type, shape and bits.
func (w *Weight) Identical(u *Weight) bool {
	switch {
	case w.dtype != u.dtype || !slices.Equal(w.shape, u.shape):
		return false
	case w.values != nil && u.values != nil && w.values.Identical(u.values) && w.indices.Identical(u.indices):
		return true
	}
	return w.Load().Identical(u.Load())
}

// Fingerprint returns a short string that identical weights share. It reads a few elements only,
// so different weights may share it too.
func (w *Weight) Fingerprint() string {
	const sample = 8
	var b strings.Builder
	b.WriteString(w.String())
	if n := w.Len(); n > 0 && w.dtype != String {
		for _, start := range []int{0, n / 2} {
			b.Write(w.Reshape(n).Slice(0, start, min(start+sample, n)).Load().data)
		}
	}
	return b.String()
}

// Raw returns the elements laid out as ONNX's raw_data, which packs 4-bit and 2-bit types.
func (t *Tensor) Raw() []byte {
	if !t.dtype.Packed() {
		return t.data
	}
	bits := t.dtype.Bits()
	packed := make([]byte, t.dtype.StoredBytes(len(t.data)))
	for i, b := range t.data {
		packed[i*bits/8] |= b & (1<<bits - 1) << (i * bits % 8)
	}
	return packed
}
