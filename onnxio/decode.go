package onnxio

import (
	"errors"
	"fmt"
	"strings"
	"unicode"

	"github.com/onnxsplit/onnxsplit/internal/onnxpb"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// decoder turns one model's messages into package ir's types.
type decoder struct {
	reader    *Reader
	file      *tensor.File
	irVersion int
	functions map[functionID]*ir.Function
	copies    []*ir.Value // made by copyInto, and still named as their originals
}

func (d *decoder) model(data []byte) (*ir.Model, error) {
	var p onnxpb.ModelProto
	err := unmarshal(&p, data)
	switch {
	case errors.Is(err, errNesting):
		return nil, err
	case err != nil || p.Graph == nil || p.GetIrVersion() <= 0:
		return nil, errors.New("not an ONNX model: " + diagnose(data))
	case len(p.OpsetImport) == 0:
		return nil, errors.New("the model names no opset: it is truncated, or older than IR version 3; export it again")
	}
	m, err := d.contents(&p)
	if err != nil {
		return nil, withRemedy(err)
	}
	return m, nil
}

func (d *decoder) contents(p *onnxpb.ModelProto) (m *ir.Model, err error) {
	d.irVersion = int(p.GetIrVersion())
	m = &ir.Model{IRVersion: d.irVersion, Opsets: mapSlice(p.OpsetImport, decodeOpset)}
	if m.Functions, err = d.allFunctions(p.Functions, m.Opsets); err != nil {
		return nil, err
	}
	if m.Graph, err = d.graph(p.Graph, nil, m.Opsets); err != nil {
		return nil, err
	}
	d.nameCopies(m.Graph)
	if err := checkCalls(m); err != nil {
		return nil, err
	}
	for _, v := range m.Graph.Inputs {
		if err := checkInput(v.Type); err != nil {
			return nil, fmt.Errorf("input %q: %w", v.Name, err)
		}
	}
	p.IrVersion, p.OpsetImport, p.Graph, p.Functions = nil, nil, nil, nil
	m.Opaque = opaque(p)
	return m, nil
}

func decodeOpset(p *onnxpb.OperatorSetIdProto) ir.Opset {
	o := ir.Opset{Domain: takeDomain(&p.Domain), Version: int(p.GetVersion())}
	p.Version = nil
	o.Opaque = opaque(p)
	return o
}

func (d *decoder) graph(p *onnxpb.GraphProto, outer *scope, opsets []ir.Opset) (*ir.Graph, error) {
	s := newScope(outer, take(&p.Name), opsets)
	g := s.graph
	for _, info := range p.Input {
		v, err := s.define(info.GetName())
		if err != nil {
			return nil, err
		}
		v.Opaque.Input = declare(v, info)
		g.Inputs = append(g.Inputs, v)
	}
	if err := d.initializers(p, s); err != nil {
		return nil, err
	}
	if err := d.nodes(p.Node, s); err != nil {
		return nil, err
	}
	for _, info := range p.Output {
		v, err := s.output(info.GetName())
		if err != nil {
			return nil, err
		}
		if v.Graph() != g {
			v = d.copyInto(s, v)
		}
		v.Opaque.Output = declare(v, info)
		g.Outputs = append(g.Outputs, v)
	}
	for _, info := range p.ValueInfo {
		v := s.values[info.GetName()]
		if v == nil || v.Opaque.Info != nil {
			v = g.NewValue(strings.Clone(info.GetName())) // describes nothing, but is kept
		}
		v.Opaque.Info = declare(v, info)
		g.Described = append(g.Described, v)
	}
	p.Input, p.Initializer, p.SparseInitializer, p.Node, p.Output, p.ValueInfo = nil, nil, nil, nil, nil, nil
	g.Opaque = opaque(p)
	return g, nil
}

// copyInto adds an Identity for an outer value that a subgraph returns as it is. onnx's checker and
// ONNX Runtime both demand one, and it makes the capture a use like any other.
func (d *decoder) copyInto(s *scope, outer *ir.Value) *ir.Value {
	v := s.graph.NewValue(outer.Name)
	s.graph.Add(&ir.Node{Op: "Identity", Opset: ir.OpsetOf(s.opsets, "")}, []*ir.Value{outer}, []*ir.Value{v})
	d.copies = append(d.copies, v)
	return v
}

// nameCopies waits until all the names under root are known.
func (d *decoder) nameCopies(root *ir.Graph) {
	if len(d.copies) == 0 {
		return
	}
	names := root.ValueNames()
	for _, v := range d.copies {
		v.Name = names.Fresh(v.Name)
	}
	d.copies = nil
}

// declare gives v the type in info unless it has one, and returns info as opaque bytes.
func declare(v *ir.Value, info *onnxpb.ValueInfoProto) []byte {
	if v.Type.Kind == ir.Tensor && v.Type.DType == tensor.Undefined {
		v.Type = decodeType(info.Type)
	}
	info.Name = nil
	return append([]byte{}, opaque(info)...) // never nil, which would mean that nothing was declared
}

func (d *decoder) initializers(p *onnxpb.GraphProto, s *scope) error {
	add := func(name string, w *tensor.Weight, err error) error {
		if err != nil {
			return fmt.Errorf("tensor %q: %w", name, err)
		}
		v := s.values[name]
		if v != nil && v.Weight == nil {
			v.Overridable = d.irVersion >= ir.SeparateInitializers // IR 3 lists every initializer as an input
		} else if v, err = s.define(name); err != nil {
			return err
		}
		s.graph.Initialize(v, w)
		return nil
	}
	for _, t := range p.Initializer {
		name := take(&t.Name)
		w, err := d.weight(t)
		if err := add(name, w, err); err != nil {
			return err
		}
	}
	for _, t := range p.SparseInitializer {
		if t.Values == nil {
			return errors.New("a sparse initializer has no values")
		}
		name := take(&t.Values.Name)
		w, err := d.sparseWeight(t)
		if err := add(name, w, err); err != nil {
			return err
		}
	}
	return nil
}

func (d *decoder) nodes(protos []*onnxpb.NodeProto, s *scope) error {
	// All outputs come first, since a file need not have its nodes in running order.
	outputs, err := tryMap(protos, func(p *onnxpb.NodeProto) ([]*ir.Value, error) { return tryMap(p.Output, s.defineAhead) })
	if err != nil {
		return err
	}
	for i, p := range protos {
		n := &ir.Node{Name: take(&p.Name), Domain: takeDomain(&p.Domain), Op: take(&p.OpType), Overload: take(&p.Overload)}
		if strings.ContainsFunc(n.OpName(), unicode.IsControl) { // messages print it without quotes
			return fmt.Errorf("node number %d has the operator %q, which is no name", i, n.OpName())
		}
		if err := d.node(n, p, outputs[i], s); err != nil {
			labeled := new(ir.Graph).Add(n, nil, outputs[i]) // an unnamed node goes by its output
			return fmt.Errorf("%v (number %d): %w", labeled, i, err)
		}
	}
	return s.graph.Sort()
}

func (d *decoder) node(n *ir.Node, p *onnxpb.NodeProto, outputs []*ir.Value, s *scope) error {
	n.Opset = ir.OpsetOf(s.opsets, n.Domain)
	n.Function = d.functions[functionID{n.Domain, n.Op, n.Overload}]
	inputs, err := tryMap(p.Input, s.input)
	if err != nil {
		return err
	}
	if n.Attrs, err = d.attrs(p.Attribute, s); err != nil {
		return err
	}
	for _, entry := range p.MetadataProps {
		n.Metadata = append(n.Metadata, ir.Property{Key: take(&entry.Key), Value: take(&entry.Value)})
	}
	p.Input, p.Output, p.Attribute, p.MetadataProps = nil, nil, nil, nil
	n.Opaque = opaque(p)
	s.graph.Add(n, inputs, outputs)
	for _, v := range outputs {
		delete(s.ahead, v)
	}
	return nil
}
