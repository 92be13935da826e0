package onnxio

import (
	"context"
	"os"
	"path/filepath"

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
		f.offsets[w] = (f.size + align - 1) / align * align
		f.weights, f.size = append(f.weights, w), f.offsets[w]+w.Size()
	}
}

func staysInline(w *tensor.Weight) bool {
	list := w.DType() == tensor.Int64 && len(w.Shape()) == 1
	return w.DType() == tensor.String || w.IsSparse() || w.Size() < inlineBytes || list && w.Size() < inlineListBytes
}

// Size returns the length of the file.
func (f *DataFile) Size() int { return f.size }

// Write streams the weights into the file, in a folder. It tells grown, which may be nil, how much
// further it has got.
func (f *DataFile) Write(ctx context.Context, folder string, grown func(bytes int)) error {
	return createFile(filepath.Join(folder, f.Name), func(out *os.File) error {
		reserve(out, f.size)
		for _, w := range f.weights {
			offset := f.offsets[w]
			err := w.Stream(func(chunk []byte) error {
				if err := ctx.Err(); err != nil {
					return err
				}
				n, err := out.WriteAt(chunk, int64(offset))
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
