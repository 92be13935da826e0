package onnxio

import (
	"bytes"
	"os"

	"github.com/onnxsplit/onnxsplit/tensor"
)

// copies are the ranges of a file that were read back, and seen to equal bytes that lie elsewhere.
type copies struct {
	in os.FileInfo
	of map[int]original // by offset
}

type original struct {
	data []byte
	file *tensor.File // or nil
}

// original returns what a range of a file is a copy of, unless the file has changed since.
func (c copies) original(file *tensor.File, ref reference) (original, bool) {
	from, ok := c.of[ref.offset]
	return from, ok && len(from.data) == ref.length && os.SameFile(c.in, file.Info) && c.in.ModTime().Equal(file.Info.ModTime())
}

// readBack holds a file against a weight that lies in one piece, behind the writer.
type readBack struct {
	out    *os.File
	buffer []byte

	original
	offset, agreed int
}

func (r *readBack) expect(w *tensor.Weight, offset int) {
	r.data, r.file = w.InPlace()
	r.offset, r.agreed = offset, 0
}

// advance compares so many more bytes. After any that differ, the weight is left to whoever reads the file.
func (r *readBack) advance(count int) {
	if r.data == nil {
		return
	}
	got := r.buffer[:count]
	if _, err := r.out.ReadAt(got, int64(r.offset+r.agreed)); err != nil || !bytes.HasPrefix(r.data[r.agreed:], got) {
		r.data = nil
	}
	r.agreed += count
}

func (r *readBack) isCopy() bool { return r.data != nil && r.agreed == len(r.data) }
