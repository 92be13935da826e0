package onnxsplit

import (
	"os"

	"github.com/onnxsplit/onnxsplit/folder"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/onnxio"
)

// open reads a model, or a split folder as the chain of its stages.
func open(path string) (*ir.Model, error) {
	if !isFolder(path) {
		return onnxio.Load(path)
	}
	manifest, err := folder.ReadManifest(path)
	if err != nil {
		return nil, err
	}
	f, err := folder.Open(path, manifest)
	if err != nil {
		return nil, err
	}
	return f.Chained, nil
}

func isFolder(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}
