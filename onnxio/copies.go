package onnxio

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/onnxsplit/onnxsplit/tensor"
)

// Begin is Write without the copies, which it leaves to Finish. A Reader that has the file among its Begun can load
// models from it meanwhile.
func (f *DataFile) Begin(ctx context.Context, folder string, grown func(bytes int)) (err error) {
	if err = f.create(ctx, folder, f.computed, grown); err == nil {
		f.begun, err = os.Stat(filepath.Join(folder, f.Name))
	}
	return err
}

// Finish writes the copies, once after each Begin. With readBack it fails unless the file then has the very bytes that a Reader gave in their place.
func (f *DataFile) Finish(ctx context.Context, folder string, readBack bool, grown func(bytes int)) (err error) {
	out, err := os.OpenFile(filepath.Join(folder, f.Name), os.O_RDWR, 0)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, out.Close()) }()
	buffer := make([]byte, blockBytes)
	for _, w := range f.copies {
		rest, wrote := unread{file: out, offset: f.offsets[w], buffer: buffer}, (func(int) error)(nil)
		if readBack {
			rest.want, _ = w.InPlace()
			wrote = rest.compare
		}
		if err := f.stream(ctx, out, w, grown, wrote); err != nil {
			return err
		} else if len(rest.want) > 0 {
			return rest.differs()
		}
	}
	return nil
}

// unread is what a file has yet to show of a weight, from an offset on.
type unread struct {
	file   *os.File
	offset int
	want   []byte
	buffer []byte
}

func (u *unread) compare(count int) error {
	got := u.buffer[:count]
	if _, err := u.file.ReadAt(got, int64(u.offset)); err != nil {
		return err
	} else if !bytes.HasPrefix(u.want, got) {
		return u.differs()
	}
	u.offset, u.want = u.offset+count, u.want[count:]
	return nil
}

func (u *unread) differs() error {
	return fmt.Errorf("%s does not hold what was written to it at offset %d", filepath.Base(u.file.Name()), u.offset)
}

// whenFinished returns the bytes that a reference into the begun file will find there, and where they lie now.
func (f *DataFile) whenFinished(file *tensor.File, ref reference) ([]byte, *tensor.File, error) {
	if len(f.copies) == 0 || ref.offset+ref.length <= f.offsets[f.copies[0]] {
		return file.Bytes()[ref.offset:][:ref.length], file, nil
	}
	if i, found := slices.BinarySearchFunc(f.copies, ref.offset, func(w *tensor.Weight, at int) int { return f.offsets[w] - at }); found {
		if data, from := f.copies[i].InPlace(); len(data) == ref.length {
			return data, from, nil
		}
	}
	return nil, nil, fmt.Errorf("no weight of %d bytes is written at offset %d of %s", ref.length, ref.offset, f.Name)
}
