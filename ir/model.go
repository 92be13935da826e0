// Package ir is an ONNX model in memory: graphs, nodes, and values that know their producer and
// their uses. Fields named Opaque carry, for package onnxio, whatever else the file said.
package ir

import (
	"errors"

	"github.com/onnxsplit/onnxsplit/tensor"
)

// Model is a graph with all that is needed to save it.
type Model struct {
	IRVersion int
	Opsets    []Opset
	Graph     *Graph
	Functions []*Function
	Opaque    []byte

	// Files are the mapped files that the weights lie in, the model's own first.
	Files []*tensor.File
}

// SeparateInitializers is the IR version from which weights need not be listed as inputs.
const SeparateInitializers = 4

// Opset is the version at which a model uses a domain of operators. ONNX's own domain is "".
type Opset struct {
	Domain  string
	Version int
	Opaque  []byte
}

// Function is an operator that a model defines through others.
type Function struct {
	Domain, Name, Overload string
	Opsets                 []Opset
	Body                   *Graph
	Defaults               []Attr
	Opaque                 []byte
}

// Opset returns the version at which the model uses a domain, or 0.
func (m *Model) Opset(domain string) int { return OpsetOf(m.Opsets, domain) }

// OpsetOf returns the version that opsets give a domain, or 0.
func OpsetOf(opsets []Opset, domain string) int {
	version := 0
	for _, o := range opsets {
		if o.Domain == domain {
			version = o.Version
		}
	}
	return version
}

// WithGraph returns a model like m around another graph. Its weights live until m is closed.
func (m *Model) WithGraph(g *Graph) *Model {
	return &Model{IRVersion: m.IRVersion, Opsets: m.Opsets, Graph: g, Functions: m.Functions, Opaque: m.Opaque}
}

// Close unmaps the model's files. Its weights must not be read afterwards.
func (m *Model) Close() error {
	var errs []error
	for _, f := range m.Files {
		errs = append(errs, f.Close())
	}
	m.Files = nil
	return errors.Join(errs...)
}
