package onnxio

import (
	"context"
	"hash/crc32"
	"os"
	"path/filepath"
	"runtime"
	"slices"

	"github.com/onnxsplit/onnxsplit/internal/base/integer"
	"github.com/onnxsplit/onnxsplit/internal/base/outfile"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/tensor"
)

const (
	// Shape inference reads small constants, and lists of integers such as Split's sizes, and
	// cannot if they are external.
	inlineBytes, inlineListBytes = 1 << 10, 64 << 10

	// A weight of a page or more begins at a page, so that runtimes can map it.
	pageBytes, lineBytes = 4096, 64

	// Data is written in the aligned blocks in which cp writes. For a larger write Linux takes larger runs of free
	// memory. In a virtual machine those have often been handed back to the host, and touching them again takes several
	// times as long as the write. A block is also still in the cache when it goes into the checksum, or is read back.
	blockBytes = 64 << 10
)

// DataFile lays weights out in one file of external data. Those that have to be gathered or computed come first,
// and then the copies: weights whose bytes lie elsewhere as the file needs them.
type DataFile struct {
	Name string // relative to the models that refer to it

	computed, copies []*tensor.Weight
	offsets          map[*tensor.Weight]int
	size             int

	written int // bytes so far, of which crc is the checksum
	crc     uint32

	begun    os.FileInfo             // the file, once Begin has made it
	readBack map[*tensor.Weight]bool // the copies that it was seen to hold
}

// Add gives a place to each weight of g that belongs in external data and has none yet. Others may move.
func (f *DataFile) Add(g *ir.Graph) {
	if f.offsets == nil {
		f.offsets = map[*tensor.Weight]int{}
	}
	for w := range g.Weights() {
		if _, placed := f.offsets[w]; placed || staysInline(w) {
			continue
		}
		f.offsets[w] = 0
		if data, _ := w.InPlace(); data == nil {
			f.computed = append(f.computed, w)
		} else {
			f.copies = append(f.copies, w)
		}
	}
	f.size = 0
	for _, w := range slices.Concat(f.computed, f.copies) {
		align := lineBytes
		if w.Size() >= pageBytes {
			align = pageBytes
		}
		f.offsets[w] = integer.RoundUp(f.size, align)
		f.size = f.offsets[w] + w.Size()
	}
}

func staysInline(w *tensor.Weight) bool {
	list := w.DType() == tensor.Int64 && len(w.Shape()) == 1
	return w.DType() == tensor.String || w.IsSparse() || w.Size() < inlineBytes || list && w.Size() < inlineListBytes
}

// Size returns the length of the file.
func (f *DataFile) Size() int { return f.size }

// CRC32 returns the checksum of what was written.
func (f *DataFile) CRC32() uint32 { return f.crc }

// Write streams the weights into the file, in a folder. It tells grown, which may be nil, how much
// further it has got.
func (f *DataFile) Write(ctx context.Context, folder string, grown func(bytes int)) error {
	return f.create(ctx, folder, slices.Concat(f.computed, f.copies), grown)
}

func (f *DataFile) create(ctx context.Context, folder string, weights []*tensor.Weight, grown func(bytes int)) error {
	return outfile.Create(filepath.Join(folder, f.Name), func(out *os.File) error {
		reserve(out, f.size)
		f.written, f.crc = 0, 0
		for _, w := range weights {
			if err := f.stream(ctx, out, w, grown, nil); err != nil {
				return err
			}
		}
		return nil
	})
}

var padding [pageBytes]byte

// stream appends the next weight. It calls wrote, if not nil, after each block.
func (f *DataFile) stream(ctx context.Context, out *os.File, w *tensor.Weight, grown func(bytes int), wrote func(bytes int) error) error {
	if err := f.append(out, padding[:f.offsets[w]-f.written], nil); err != nil {
		return err
	}
	return w.Stream(func(chunk []byte) error {
		if err := f.append(out, chunk, wrote); err != nil {
			return err
		} else if grown != nil {
			grown(len(chunk))
		}
		runtime.Gosched() // files that share the processors then end together
		return ctx.Err()
	})
}

func (f *DataFile) append(out *os.File, data []byte, wrote func(bytes int) error) (err error) {
	for len(data) > 0 && err == nil {
		n := min(blockBytes-f.written%blockBytes, len(data))
		f.crc = crc32.Update(f.crc, crc32.IEEETable, data[:n]) // first, as its arithmetic hides the wait for memory
		if _, err = out.Write(data[:n]); err == nil && wrote != nil {
			err = wrote(n)
		}
		f.written, data = f.written+n, data[n:]
	}
	return err
}
