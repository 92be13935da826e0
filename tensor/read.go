package tensor

import (
	"bytes"
	"errors"
	"slices"

	"github.com/onnxsplit/onnxsplit/internal/strided"
)

const (
	// chunkBytes is how much of a strided weight is gathered at once; it stays in the L2 cache.
	chunkBytes = 512 << 10

	// reachBytes is how much of a mapped file is read before its pages are given back.
	reachBytes = 8 << 20
)

// Load returns the elements, without a copy if they lie in one piece.
func (w *Weight) Load() *Tensor {
	if w.dtype == String {
		t := New(String, w.shape...)
		strided.CopyOf(nil, t.strings, strided.Dense(w.view.Dims), w.compute().strings, w.view)
		return t
	}
	return w.reader().read(0, w.Len()).Reshape(w.shape...)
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

func (s source) release(dtype DType, lo, hi int) {
	if s.file != nil {
		s.file.release(s.data[lo*dtype.Bits()/8 : dtype.StoredBytes(hi)])
	}
}

// Identical reports whether two weights have the same type, shape and bits. It reads them as Stream
// does.
func (w *Weight) Identical(u *Weight) bool {
	switch {
	case w.dtype != u.dtype || !slices.Equal(w.shape, u.shape):
		return false
	case w == u, w.values != nil && u.values != nil && w.values.Identical(u.values) && w.indices.Identical(u.indices):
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

// reader reads ranges of a flattened weight. Its source is data or sparse, and its view is merged.
type reader struct {
	source
	dtype    DType
	view     strided.View
	count    int
	scratch  []byte
	released int // elements of the source
}

func (w *Weight) reader() *reader {
	r := &reader{source: w.source, dtype: w.dtype, view: strided.Merge(w.view)[0], count: w.Len(), released: w.view.Offset}
	if w.compute != nil {
		r.source = source{data: w.compute().Raw()}
	}
	return r
}

// bytewise returns a reader of the stored bytes if packed elements fill whole ones, and otherwise r.
func (r *reader) bytewise() *reader {
	length, stride := r.view.Row()
	if !r.dtype.Packed() || r.sparse != nil || stride != 1 {
		return r
	}
	each, last := 8/r.dtype.Bits(), len(r.view.Dims)-1
	v := r.view.Slice(last, 0, length/each, 1)
	whole := length%each == 0 && v.Offset%each == 0
	for axis, stride := range v.Strides[:last] {
		whole, v.Strides[axis] = whole && stride%each == 0, stride/each
	}
	if v.Offset /= each; !whole {
		return r
	}
	return &reader{source: r.source, dtype: Uint8, view: v, count: r.count / each, released: v.Offset}
}

// inPlace reports whether ranges need no copy.
func (r *reader) inPlace() bool { return r.sparse == nil && !r.dtype.Packed() && r.view.Contiguous() }

// read returns the elements lo up to hi, which are valid until the next call.
func (r *reader) read(lo, hi int) *Tensor {
	width := r.dtype.Width()
	size := (hi - lo) * width
	if size > 0 && r.inPlace() {
		return FromBytes(r.dtype, r.data[(r.view.Offset+lo)*width:][:size], hi-lo)
	}
	if len(r.scratch) < size {
		r.scratch = New(r.dtype, hi-lo).data
	}
	rest := r.scratch
	for block := range r.view.Span(lo, hi) {
		size := block.Count() * width
		r.gather(rest[:size], block)
		rest = rest[size:]
	}
	return FromBytes(r.dtype, r.scratch[:size], hi-lo)
}

// gather fills dst with the elements that v picks, unpacked.
func (r *reader) gather(dst []byte, v strided.View) {
	switch {
	case r.sparse != nil:
		r.sparse.gather(dst, v)
	case r.dtype.Packed():
		merged, bits, signed := strided.Merge(v), r.dtype.Bits(), r.dtype.IsSigned()
		_, stride := merged[0].Row()
		strided.Runs(merged, 0, v.Count(), func(at, n int, offsets []int) {
			for i := range n {
				bit := (offsets[0] + i*stride) * bits
				dst[at+i] = extend(r.data[bit>>3]>>(bit&7), bits, signed)
			}
		})
	default:
		strided.Copy(nil, r.dtype.Width(), dst, strided.Dense(v.Dims), r.data, v)
	}
}

// step returns how many elements to read at once. Packed ones make whole bytes.
func (r *reader) step() int {
	width, row := r.dtype.Width(), max(r.count/max(r.view.Dims[0], 1), 1)
	step := chunkBytes / width
	// A transposed weight gets the larger share too: each of its pieces passes over the whole source.
	if _, stride := r.view.Row(); r.inPlace() || stride != 1 {
		step = reachBytes / width
	}
	if stride := r.view.Strides[0]; stride > row {
		step = min(step, max(reachBytes/width/stride, 1)*row)
	}
	if step > row {
		step -= step % row
	}
	if r.dtype.Packed() {
		return (step + 3) &^ 3
	}
	return step
}

// releaseBefore gives back the pages that no element from number lo on lies in, once they are many.
func (r *reader) releaseBefore(lo int) {
	end := r.view.Offset + lo/(r.count/r.view.Dims[0])*r.view.Strides[0]
	if r.dtype.StoredBytes(end-r.released) >= reachBytes {
		r.release(r.dtype, r.released, end)
		r.released = end
	}
}
