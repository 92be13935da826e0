package tensor

import (
	"encoding/binary"
	"slices"

	"github.com/onnxsplit/onnxsplit/internal/kernel/strided"
)

const (
	// chunkBytes is how much of a strided weight is gathered at once; it stays in the L2 cache.
	chunkBytes = 512 << 10

	// reachBytes is how much of a mapped file is read before its pages are given back.
	reachBytes = 8 << 20
)

// reader reads ranges of a flattened weight.
type reader struct {
	source   // data or sparse: a computed one has been made into data
	dtype    DType
	view     strided.View // with as few axes as will do
	count    int          // of the view's elements
	scratch  []byte       // for ranges that need a copy
	released int          // the source's pages before this element have been given back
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
	bytes, last := r.dtype.StoredBytes, len(r.view.Dims)-1
	splitsByte := func(elements int) bool { return elements*r.dtype.Bits()%8 != 0 }
	if splitsByte(length) || splitsByte(r.view.Offset) || slices.ContainsFunc(r.view.Strides[:last], splitsByte) {
		return r
	}
	view := r.view.Slice(last, 0, bytes(length), 1)
	view.Offset = bytes(view.Offset)
	for axis := range last {
		view.Strides[axis] = bytes(view.Strides[axis])
	}
	return &reader{source: r.source, dtype: Uint8, view: view, count: bytes(r.count), released: view.Offset}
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
			done := 0
			if bits == 4 && stride == 1 && offsets[0]%2 == 0 {
				done = unpackNibbles(dst[at:][:n], r.data[offsets[0]/2:], signed)
			}
			for i := done; i < n; i++ {
				bit := (offsets[0] + i*stride) * bits
				code := r.data[bit>>3] >> (bit & 7)
				if bit&7+bits > 8 {
					code |= r.data[bit>>3+1] << (8 - bit&7)
				}
				dst[at+i] = extend(code, bits, signed)
			}
		})
	default:
		strided.Copy(nil, r.dtype.Width(), dst, strided.Dense(v.Dims), r.data, v)
	}
}

// unpackNibbles gives each code of 4 bits a byte, eight at a time, and returns how many it did.
func unpackNibbles(dst, packed []byte, signed bool) (done int) {
	for ; done+8 <= len(dst); done += 8 {
		x := uint64(binary.LittleEndian.Uint32(packed[done/2:]))
		x = (x | x<<16) & 0x0000ffff0000ffff
		x = (x | x<<8) & 0x00ff00ff00ff00ff
		if x = (x | x<<4) & 0x0f0f0f0f0f0f0f0f; signed {
			x |= x & 0x0808080808080808 * 30 // 8 becomes 0xf0
		}
		binary.LittleEndian.PutUint64(dst[done:], x)
	}
	return done
}

// step returns how many elements to read at once: whole rows if it can, and whole bytes.
func (r *reader) step() int {
	width, row := r.dtype.Width(), max(r.count/max(r.view.Dims[0], 1), 1)
	step := chunkBytes / width
	// A transposed weight gets the larger share too: each of its pieces passes over the whole source.
	if _, stride := r.view.Row(); r.inPlace() || stride != 1 {
		step = reachBytes / width
	}
	// Narrow rows that lie far apart bring in the pages between them, so those count.
	if stride := r.view.Strides[0]; stride > row {
		step = min(step, max(reachBytes/width/stride, 1)*row)
	}
	if step > row {
		step -= step % row
	}
	if r.dtype.Packed() {
		const fillBytes = 4 // so many elements of 2, 4 or 6 bits do
		return (step + fillBytes - 1) &^ (fillBytes - 1)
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

// release gives back the mapped pages of the elements from lo up to hi.
func (s source) release(dtype DType, lo, hi int) {
	if s.file != nil {
		s.file.release(s.data[lo*dtype.Bits()/8 : dtype.StoredBytes(hi)])
	}
}
