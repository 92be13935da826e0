package onnxio

import (
	"context"
	"fmt"
	"math"
	"path/filepath"

	"github.com/onnxsplit/onnxsplit/internal/base/outfile"
	"github.com/onnxsplit/onnxsplit/ir"
)

// maxMessage is where a protobuf message ends. Go does not enforce it, but other readers do.
const maxMessage = math.MaxInt32

// Save writes a model to path. If one message cannot hold it, its weights go to path + ".data".
func Save(ctx context.Context, m *ir.Model, path string) error {
	data := &DataFile{Name: filepath.Base(path) + ".data"}
	data.Add(m.Graph)
	for _, f := range m.Functions {
		data.Add(f.Body)
	}
	const roomForGraph = 256 << 20
	if data.size < maxMessage-roomForGraph {
		return Write(m, path)
	}
	if err := data.Write(ctx, filepath.Dir(path), nil); err != nil {
		return err
	}
	return Write(m, path, data)
}

// Write writes a model to path. It refers to each weight in the first of files that has it, and
// holds the others itself.
func Write(m *ir.Model, path string, files ...*DataFile) error {
	data, err := Marshal(m, files...)
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return outfile.Write(path, data)
}

// Marshal returns the bytes that Write writes.
func Marshal(m *ir.Model, files ...*DataFile) ([]byte, error) {
	e := encoder{files: files}
	p := e.model(m)
	if e.err != nil {
		return nil, e.err
	}
	if size := p.SizeVT(); size > maxMessage {
		return nil, fmt.Errorf("the model takes %d bytes besides its external data, and an ONNX file ends at 2 GiB", size)
	}
	return p.MarshalVT()
}
