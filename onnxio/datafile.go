package onnxio

import (
	"context"
	"hash/crc32"
	"os"
	"path/filepath"
	"runtime"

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

// DataFile lays weights out in one file of external data.
type DataFile struct {
	Name string // relative to the models that refer to it

	// ReadBack makes Write compare the file with each weight that it copies as it is; see Reader.Written.
	ReadBack bool

	weights []*tensor.Weight
	offsets map[*tensor.Weight]int
	size    int
	crc     uint32
	copies  copies
}

// Add gives a place to each weight of g that belongs in external data and has none yet.
func (f *DataFile) Add(g *ir.Graph) {
	if f.offsets == nil {
		f.offsets = map[*tensor.Weight]int{}
	}
	for w := range g.Weights() {
		if _, placed := f.offsets[w]; placed || staysInline(w) {
			continue
		}
		align := lineBytes
		if w.Size() >= pageBytes {
			align = pageBytes
		}
		f.offsets[w] = integer.RoundUp(f.size, align)
		f.weights, f.size = append(f.weights, w), f.offsets[w]+w.Size()
	}
}

func staysInline(w *tensor.Weight) bool {
	list := w.DType() == tensor.Int64 && len(w.Shape()) == 1
	return w.DType() == tensor.String || w.IsSparse() || w.Size() < inlineBytes || list && w.Size() < inlineListBytes
}

// Size returns the length of the file.
func (f *DataFile) Size() int { return f.size }

// CRC32 returns the checksum of what Write wrote.
func (f *DataFile) CRC32() uint32 { return f.crc }

// Write streams the weights into the file, in a folder. It tells grown, which may be nil, how much
// further it has got.
func (f *DataFile) Write(ctx context.Context, folder string, grown func(bytes int)) error {
	return outfile.Create(filepath.Join(folder, f.Name), func(out *os.File) (err error) {
		reserve(out, f.size)
		f.crc, f.copies = 0, copies{of: map[int]original{}}
		end, padding, back := 0, make([]byte, pageBytes), readBack{out: out, buffer: make([]byte, blockBytes)}
		for _, w := range f.weights {
			f.crc = crc32.Update(f.crc, crc32.IEEETable, padding[:f.offsets[w]-end])
			if end = f.offsets[w]; f.ReadBack {
				back.expect(w, end)
			}
			err := w.Stream(func(chunk []byte) error {
				for rest := chunk; len(rest) > 0; {
					n := min(blockBytes-end%blockBytes, len(rest))
					f.crc = crc32.Update(f.crc, crc32.IEEETable, rest[:n]) // first, as its arithmetic hides the wait for memory
					if _, err := out.WriteAt(rest[:n], int64(end)); err != nil {
						return err
					}
					back.advance(n)
					end, rest = end+n, rest[n:]
				}
				if grown != nil {
					grown(len(chunk))
				}
				runtime.Gosched() // files that share the processors then end together
				return ctx.Err()
			})
			if err != nil {
				return err
			} else if back.isCopy() {
				f.copies.of[f.offsets[w]] = back.original
			}
		}
		f.copies.in, err = out.Stat()
		return err
	})
}
