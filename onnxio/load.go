// Package onnxio reads and writes ONNX models, and the files that hold their inputs and outputs.
// It is the only package that knows protobuf and external data.
package onnxio

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// Load reads the model at path. Its weights stay in their files until the model is closed.
func Load(path string) (*ir.Model, error) {
	var r Reader
	m, err := r.Load(path)
	if err != nil {
		return nil, errors.Join(err, r.Close())
	}
	m.Files = r.files
	return m, nil
}

// Parse reads a model that has no external data. Its weights lie in data, which must not change.
func Parse(data []byte) (*ir.Model, error) { return (&decoder{}).model(data) }

// Reader loads models that share data files, and maps each file once.
type Reader struct {
	files  []*tensor.File
	byPath map[string]*tensor.File
}

// Load reads the model at path. Its weights live until the Reader is closed.
func (r *Reader) Load(path string) (*ir.Model, error) {
	file, err := r.open(path)
	if err != nil {
		return nil, plain(err)
	}
	var m *ir.Model
	err = tensor.Guard(func() (err error) {
		m, err = (&decoder{reader: r, file: file}).model(file.Bytes())
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return m, nil
}

// Files returns the files that were read, for a model to own in the Reader's place.
func (r *Reader) Files() []*tensor.File { return r.files }

// Close unmaps every file that was read.
func (r *Reader) Close() error {
	owner := ir.Model{Files: r.files}
	r.files, r.byPath = nil, nil
	return owner.Close()
}

func (r *Reader) open(path string) (*tensor.File, error) {
	if file := r.byPath[path]; file != nil {
		return file, nil
	}
	file, err := tensor.Map(path)
	if err != nil {
		return nil, err
	}
	if r.byPath == nil {
		r.byPath = map[string]*tensor.File{}
	}
	r.files, r.byPath[path] = append(r.files, file), file
	return file, nil
}

// plain drops the name of the system call from an error about a file.
func plain(err error) error {
	if pathError, ok := errors.AsType[*fs.PathError](err); ok {
		return fmt.Errorf("%s: %w", pathError.Path, pathError.Err)
	}
	return err
}

// diagnose names what a file is, when it is something that people mistake for an ONNX model.
func diagnose(data []byte, otherwise string) string {
	at := func(offset int, magic string) bool {
		return len(data) >= offset && bytes.HasPrefix(data[offset:], []byte(magic))
	}
	switch {
	case at(0, "PK\x03\x04"), at(0, "\x80\x02"), at(0, "\x80\x04"):
		return "it is a zip archive or a pickle, as PyTorch checkpoints are; export the model with torch.onnx.export"
	case at(4, "ORTM"):
		return "it is in ONNX Runtime's own .ort format; use the .onnx file that it was made from"
	case at(5, "\x00\x00\x00{"):
		return "it is a safetensors file, which has weights but no graph; export the model to ONNX"
	case at(0, "GGUF"):
		return "it is a GGUF file, which has weights but no graph; export the model to ONNX"
	case at(0, "<!DOCTYPE"), at(0, "<!doctype"), at(0, "<html"):
		return "it is a web page; download the file that the page links to"
	}
	return diagnoseDownload(data, otherwise)
}

// diagnoseDownload names what a download that went wrong leaves in place of any file.
func diagnoseDownload(data []byte, otherwise string) string {
	switch {
	case len(data) == 0:
		return "the file is empty; export or download it again"
	case bytes.HasPrefix(data, []byte("version https://git-lfs")):
		return "it is a Git LFS pointer; fetch the real file with git lfs pull"
	}
	return otherwise
}
