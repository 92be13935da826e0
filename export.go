package onnxsplit

import (
	"context"

	"github.com/onnxsplit/onnxsplit/folder"
	"github.com/onnxsplit/onnxsplit/internal/engine/triton"
)

// TritonOptions are the flags of the command export.
type TritonOptions = triton.Options

// TritonRepository is what an export wrote.
type TritonRepository = triton.Repository

// ExportTriton writes the split folder dir into a model repository for Triton Inference Server.
func ExportTriton(ctx context.Context, dir, repository string, options TritonOptions) (*TritonRepository, error) {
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
