package onnxio

import (
	"context"
	"hash/crc32"
	"os"
	"path/filepath"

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
)

// DataFile lays weights out in one file of external data.
type DataFile struct {
	Name string // relative to the models that refer to it

	weights []*tensor.Weight
	offsets map[*tensor.Weight]int
	size    int
	crc     uint32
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
	return outfile.Create(filepath.Join(folder, f.Name), func(out *os.File) error {
		reserve(out, f.size)
		offset, padding := 0, make([]byte, pageBytes)
		f.crc = 0
		for _, w := range f.weights {
			f.crc = crc32.Update(f.crc, crc32.IEEETable, padding[:f.offsets[w]-offset])
			offset = f.offsets[w]
			err := w.Stream(func(chunk []byte) error {
				if err := ctx.Err(); err != nil {
					return err
				}
				n, err := f.writeInBlocks(out, chunk, offset)
				offset += n
				if grown != nil {
					grown(n)
				}
				return err
			})
			if err != nil {
				return err
			}
		}
		return nil
	})
}

// writeInBlocks is WriteAt in the aligned blocks in which cp writes. For a larger write Linux takes
// larger runs of free memory. In a virtual machine those have often been handed back to the host, and
// touching them again takes several times as long as the write. Each block goes into the checksum
// while it is still in the cache.
func (f *DataFile) writeInBlocks(out *os.File, data []byte, offset int) (written int, err error) {
	const block = 64 << 10
	for written < len(data) && err == nil {
		at := offset + written
		var n int
		n, err = out.WriteAt(data[written:min(written+block-at%block, len(data))], int64(at))
		f.crc = crc32.Update(f.crc, crc32.IEEETable, data[written:written+n])
		written += n
	}
	return written, err
}
