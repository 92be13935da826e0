// Package onnxio reads and writes ONNX models, and the files that hold their inputs and outputs.
// It is the only package that knows protobuf and external data.
//
// A model that is loaded and saved has the same fields, including those that this schema does not know, except that:
//
//   - Nodes are sorted into running order.
//   - Over 1 MiB of a tensor in a typed field, such as float_data, becomes raw_data.
//   - External data is laid out anew, without checksums. Save moves the weights to MODEL.data once they reach
//     1.75 GiB, because a protobuf message ends at 2 GiB.
//   - A subgraph that returns an outer value directly returns it through an Identity node.
//   - A number or string attribute with no value holds its zero value.
//
// Each file is written under a temporary name and then renamed, so a failed write leaves the earlier one.
package onnxio

import (
	"errors"
	"fmt"
	"sync"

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

// Reader loads models that share data files, and maps each file once. Several goroutines may load at once.
type Reader struct {
	// Begun are data files that may still lack their copies. For each of those a model gets the bytes that are being
	// copied, so what it shows holds of the file only if DataFile.Confirm succeeds.
	Begun []*DataFile

	lock   sync.Mutex
	files  []*tensor.File
	byPath map[string]*tensor.File
}

// Load reads the model at path. Its weights live until the Reader is closed.
func (r *Reader) Load(path string) (*ir.Model, error) {
	file, err := r.Map(path)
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

// Map returns the file at path, and the same one as long as the Reader is open, whatever takes its name.
func (r *Reader) Map(path string) (*tensor.File, error) {
	r.lock.Lock()
	defer r.lock.Unlock()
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

// mapped returns the file at path if Map has, or else nil.
func (r *Reader) mapped(path string) *tensor.File {
	r.lock.Lock()
	defer r.lock.Unlock()
	return r.byPath[path]
}
