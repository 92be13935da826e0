package onnxsplit

import (
	"context"

	"github.com/onnxsplit/onnxsplit/engine/triton"
	"github.com/onnxsplit/onnxsplit/folder"
)

// ExportTriton writes the split folder dir into a model repository for Triton Inference Server.
func ExportTriton(ctx context.Context, dir, repository string, options triton.Options) (*triton.Repository, error) {
	f, err := folder.Read(dir)
	if err != nil {
		return nil, err
	}
	defer f.Chained.Close()
	if f.Damage != nil {
		return nil, f.Damage
	}
	return reading(func() (*triton.Repository, error) { return triton.Export(ctx, f, repository, options) }, f.Chained)
}
