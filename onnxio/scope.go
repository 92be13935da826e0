package onnxio

import (
	"errors"
	"fmt"
	"strings"

	"github.com/onnxsplit/onnxsplit/ir"
)

// scope resolves the names of one graph.
type scope struct {
	outer  *scope
	graph  *ir.Graph
	opsets []ir.Opset
	values map[string]*ir.Value
	ahead  map[*ir.Value]bool // outputs of the nodes not yet decoded
}

func newScope(outer *scope, name string, opsets []ir.Opset) *scope {
	return &scope{outer: outer, graph: &ir.Graph{Name: name}, opsets: opsets, values: map[string]*ir.Value{}, ahead: map[*ir.Value]bool{}}
}

// lookup finds the nearest value of that name. Names defined so far come first, so that a subgraph
// may read an outer value and then reuse its name; later ones serve graphs that are not sorted.
func (s *scope) lookup(name string) *ir.Value {
	var later *ir.Value
	for ; s != nil; s = s.outer {
		if v := s.values[name]; v != nil && !s.ahead[v] {
			return v
		} else if later == nil {
			later = v
		}
	}
	return later
}

func (s *scope) define(name string) (*ir.Value, error) {
	if name == "" {
		return nil, errors.New("an input or initializer has no name")
	}
	if s.values[name] != nil {
		return nil, fmt.Errorf("value %q is defined more than once", name)
	}
	v := s.graph.NewValue(strings.Clone(name))
	s.values[v.Name] = v
	return v, nil
}

// defineAhead defines the output of a node that is yet to be decoded. An omitted one is nil.
func (s *scope) defineAhead(name string) (*ir.Value, error) {
	if name == "" {
		return nil, nil
	}
	v, err := s.define(name)
	s.ahead[v] = true
	return v, err
}

// input finds the input of a node. An omitted one is nil.
func (s *scope) input(name string) (*ir.Value, error) {
	if v := s.lookup(name); v != nil || name == "" {
		return v, nil
	}
	return nil, fmt.Errorf("it reads %q, which nothing defines", name)
}

// output finds the output of a graph.
func (s *scope) output(name string) (*ir.Value, error) {
	if v := s.lookup(name); v != nil {
		return v, nil
	}
	return nil, fmt.Errorf("nothing defines the output %q", name)
}
