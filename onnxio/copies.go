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
	f.readBack = map[*tensor.Weight]bool{}
	if err = f.create(ctx, folder, f.computed, grown); err == nil {
		f.begun, err = os.Stat(filepath.Join(folder, f.Name))
	}
	return err
}

// Finish appends the copies, once after each Begin. With readBack it compares each block of the file with its weight,
// while both are in the cache.
func (f *DataFile) Finish(ctx context.Context, folder string, readBack bool, grown func(bytes int)) (err error) {
	// O_APPEND has the system see to it that no write changes what was read before.
	out, err := os.OpenFile(filepath.Join(folder, f.Name), os.O_RDWR|os.O_APPEND, 0)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, out.Close()) }()
	buffer := make([]byte, blockBytes)
	for _, w := range f.copies {
		var wrote func(int) error
		if readBack {
			wrote = f.comparing(out, w, buffer)
		}
		if err := f.stream(ctx, out, w, grown, wrote); err != nil {
			return err
		}
	}
	return nil
}

// comparing returns a function that holds so many more bytes at a copy's place against the weight.
func (f *DataFile) comparing(file *os.File, w *tensor.Weight, buffer []byte) func(count int) error {
	offset := f.offsets[w]
	want, _ := w.InPlace()
	return func(count int) error {
		if _, err := file.ReadAt(buffer[:count], int64(offset)); err != nil {
			return err
		} else if !bytes.HasPrefix(want, buffer[:count]) {
			return fmt.Errorf("%s does not hold what was written to it at offset %d", f.Name, offset)
		}
		if offset, want = offset+count, want[count:]; len(want) == 0 {
			f.readBack[w] = true
		}
		return nil
	}
}

// Confirm returns an error unless the file now has each byte that a Reader may have given in its place. It does not
// rely on Finish having run.
func (f *DataFile) Confirm(folder string) error {
	now, err := os.Stat(filepath.Join(folder, f.Name))
	if err != nil {
		return err
	}
	unseen := func(w *tensor.Weight) bool { return !f.readBack[w] }
	if !os.SameFile(f.begun, now) || now.Size() != int64(f.size) || slices.ContainsFunc(f.copies, unseen) {
		return fmt.Errorf("%s was not written in full", f.Name)
	}
	return nil
}

// copyAt returns the bytes of the copy that a reference means, and where they lie now, or nil.
func (f *DataFile) copyAt(ref reference) ([]byte, *tensor.File) {
	if i, found := slices.BinarySearchFunc(f.copies, ref.offset, func(w *tensor.Weight, at int) int { return f.offsets[w] - at }); found {
		if data, from := f.copies[i].InPlace(); len(data) == ref.length {
			return data, from
		}
	}
	return nil, nil
}
