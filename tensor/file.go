package tensor

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"sync/atomic"
	"syscall"

	"github.com/edsrzf/mmap-go"

	"github.com/onnxsplit/onnxsplit/internal/base/parallel"
)

// File is a file mapped into memory for reading.
type File struct {
	Path string
	Info os.FileInfo
	data mmap.MMap
	kept atomic.Bool
}

// Map maps the regular file at path.
func Map(path string) (*File, error) {
	info, err := os.Stat(path) // before Open, which would wait for ever on a pipe
	if err != nil {
		return nil, err
	}
	if !info.Mode().IsRegular() {
		return nil, &os.PathError{Op: "open", Path: path, Err: errors.New("not a regular file")}
	}
	handle, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer handle.Close()
	f := &File{Path: path}
	if f.Info, err = handle.Stat(); err != nil { // another file may have taken the name meanwhile
		return nil, err
	} else if f.Info.Size() == 0 {
		return f, nil
	}
	if f.data, err = mmap.Map(handle, mmap.RDONLY, 0); errors.Is(err, syscall.ENOMEM) {
		return nil, fmt.Errorf("%w to map %s; raise ulimit -v, which must cover a model's files", ErrNoMemory, path)
	} else if err != nil {
		return nil, fmt.Errorf("map %s: %w", path, err)
	}
	return f, nil
}

// Bytes returns the content, which is valid until Close.
func (f *File) Bytes() []byte { return f.data }

// Keep brings all of the file into memory, where reading a weight then leaves it. It may run beside
// any reader, but must end before Close.
func (f *File) Keep() {
	f.kept.Store(true)
	const stride = 64 << 10 // what Linux maps at one fault
	var sum byte
	_ = Guard(func() error { // a file that shrank is reported by whoever needs its content
		for at := 0; at < len(f.data); at += stride {
			sum += f.data[at]
		}
		return nil
	})
	runtime.KeepAlive(sum)
}

// Changed returns an error if the file was written to since it was mapped. Replacing or removing it does
// no harm, since the mapping keeps what it had.
func (f *File) Changed() error {
	now, err := os.Stat(f.Path)
	stillThere := err == nil && os.SameFile(now, f.Info)
	if stillThere && (now.Size() != f.Info.Size() || !now.ModTime().Equal(f.Info.ModTime())) {
		return fmt.Errorf("%s changed while it was being read; try again when nothing else writes to it", f.Path)
	}
	return nil
}

// Close unmaps the file. Weights and tensors that lie in it must not be read afterwards.
func (f *File) Close() error {
	if f.data == nil {
		return nil
	}
	if f.kept.Swap(false) { // dropping all its pages takes a tenth of a split's time, unless threads share that
		const share = 32 << 20
		parallel.New(0).For(len(f.data), share, func(lo, hi int) { f.release(f.data[lo:hi]) })
	}
	return f.data.Unmap()
}
