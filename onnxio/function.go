package onnxio

import (
	"fmt"
	"slices"

	"github.com/onnxsplit/onnxsplit/internal/onnxpb"
	"github.com/onnxsplit/onnxsplit/ir"
)

type functionID struct{ domain, name, overload string }

// allFunctions names every function before it decodes any, since they may call each other.
func (d *decoder) allFunctions(protos []*onnxpb.FunctionProto, modelOpsets []ir.Opset) ([]*ir.Function, error) {
	var functions []*ir.Function
	d.functions = map[functionID]*ir.Function{}
	for _, p := range protos {
		f := &ir.Function{Domain: takeDomain(&p.Domain), Name: take(&p.Name), Overload: take(&p.Overload)}
		d.functions[functionID{f.Domain, f.Name, f.Overload}] = f
		functions = append(functions, f)
	}
	for i, f := range functions {
		if err := d.function(f, protos[i], modelOpsets); err != nil {
			return nil, fmt.Errorf("function %q: %w", f.Name, err)
		}
	}
	return functions, nil
}

func (d *decoder) function(f *ir.Function, p *onnxpb.FunctionProto, modelOpsets []ir.Opset) (err error) {
	f.Opsets = mapSlice(p.OpsetImport, decodeOpset)
	s := newScope(nil, f.Name, slices.Concat(modelOpsets, f.Opsets))
	f.Body = s.graph
	if f.Body.Inputs, err = tryMap(p.Input, s.define); err != nil {
		return err
	}
	if err := d.nodes(p.Node, s); err != nil {
		return err
	}
	if f.Body.Outputs, err = tryMap(p.Output, s.output); err != nil {
		return err
	}
	if f.Defaults, err = d.attrs(p.AttributeProto, s); err != nil {
		return err
	}
	d.nameCopies(f.Body)
	p.OpsetImport, p.Input, p.Node, p.Output, p.AttributeProto = nil, nil, nil, nil, nil
	f.Opaque = opaque(p)
	return nil
}
