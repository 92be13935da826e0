package onnxsplit

import (
	"os"

	"github.com/onnxsplit/onnxsplit/folder"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/onnxio"
	"github.com/onnxsplit/onnxsplit/tensor"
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

// reading does work that reads the weights of models. If one of their files changes meanwhile, that is the
// error, whatever came of the work.
func reading[T any](work func() (T, error), models ...*ir.Model) (result T, err error) {
	err = tensor.Guard(func() (err error) {
		result, err = work()
		return err
	})
	for _, model := range models {
		if err := changed(model); err != nil {
			return *new(T), err
		}
	}
	return result, err
}

func changed(model *ir.Model) error {
	for _, f := range model.Files {
		if err := f.Changed(); err != nil {
			return err
		}
	}
	return nil
}

func isFolder(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}
