// Package onnxio reads and writes ONNX models, and the files that hold their inputs and outputs.
// It is the only package that knows protobuf and external data.
package onnxio

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/onnxsplit/onnxsplit/internal/onnxpb"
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
	m, err := (&decoder{reader: r, file: file}).model(file.Bytes())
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

// external returns the bytes that a tensor's external_data entries point at. Without a length,
// they are as many as size.
func (d *decoder) external(entries []*onnxpb.StringStringEntryProto, size int) ([]byte, *tensor.File, error) {
	location, numbers := "", map[string]int{"offset": 0, "length": size}
	for _, e := range entries {
		if e.GetKey() == "location" {
			location = strings.Clone(e.GetValue())
		} else if _, ok := numbers[e.GetKey()]; ok {
			n, err := strconv.Atoi(e.GetValue())
			if err != nil || n < 0 {
				return nil, nil, fmt.Errorf("its external data has the %s %q", e.GetKey(), e.GetValue())
			}
			numbers[strings.Clone(e.GetKey())] = n
		}
	}
	file, err := d.dataFile(location)
	if err != nil {
		return nil, nil, err
	}
	data, offset, length := file.Bytes(), numbers["offset"], numbers["length"]
	if offset > len(data) || length > len(data)-offset {
		return nil, nil, fmt.Errorf("it needs %d bytes at offset %d of %s, which has only %d; %s",
			length, offset, file.Path, len(data), diagnose(data, "copy or download that file again"))
	}
	return data[offset : offset+length], file, nil
}

func (d *decoder) dataFile(location string) (*tensor.File, error) {
	if d.reader == nil {
		return nil, errors.New("its data is in another file, so the model must be loaded by its path")
	}
	path := filepath.Join(filepath.Dir(d.file.Path), location)
	if file := d.reader.byPath[path]; file != nil && filepath.IsLocal(location) {
		return file, nil
	}
	outside := fmt.Errorf("its data file %q is outside the model's folder; save the model again with its data beside it", location)
	if !filepath.IsLocal(location) {
		return nil, outside
	}
	resolved, err := realPath(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("its data file %s is missing; copy it along with the model", path)
	} else if err != nil {
		return nil, plain(err)
	}
	// In a Hugging Face cache the model and its data are both links into one other folder.
	folder, folderErr := realPath(filepath.Dir(d.file.Path))
	model, modelErr := realPath(d.file.Path)
	if err := errors.Join(folderErr, modelErr); err != nil {
		return nil, plain(err)
	}
	if !slices.ContainsFunc([]string{folder, filepath.Dir(model)}, func(root string) bool {
		relative, err := filepath.Rel(root, resolved)
		return err == nil && filepath.IsLocal(relative)
	}) {
		return nil, outside
	}
	file, err := d.reader.open(path)
	return file, plain(err)
}

func realPath(path string) (string, error) {
	absolute, err := filepath.Abs(path)
	if err != nil {
		return "", err
	}
	return filepath.EvalSymlinks(absolute)
}

// diagnose names what a file is, when it is something that people mistake for an ONNX model.
func diagnose(data []byte, otherwise string) string {
	at := func(offset int, magic string) bool {
		return len(data) >= offset && bytes.HasPrefix(data[offset:], []byte(magic))
	}
	switch {
	case len(data) == 0:
		return "the file is empty; export or download it again"
	case at(0, "version https://git-lfs"):
		return "it is a Git LFS pointer; fetch the real file with git lfs pull"
	case at(0, "PK\x03\x04"), at(0, "\x80\x02"), at(0, "\x80\x04"):
		return "it is a zip archive or a pickle, as PyTorch checkpoints are; export the model with torch.onnx.export"
	case at(4, "ORTM"):
		return "it is in ONNX Runtime's own .ort format; use the .onnx file that it was made from"
	case at(5, "\x00\x00\x00{"):
		return "it is a safetensors file, which has weights but no graph; export the model to ONNX"
	}
	return otherwise
}

// createFile writes a fresh regular file, and removes it again if that fails.
func createFile(path string, write func(*os.File) error) error {
	f, err := os.Create(path)
	if err != nil {
		return plain(err)
	}
	if err := errors.Join(write(f), f.Close()); err != nil {
		_ = os.Remove(path)
		return plain(err)
	}
	return nil
}
