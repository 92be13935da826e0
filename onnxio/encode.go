package onnxio

import (
	"github.com/onnxsplit/onnxsplit/internal/onnxpb"
	"github.com/onnxsplit/onnxsplit/ir"
)

// encoder turns package ir's types into one model's messages.
type encoder struct {
	files []*DataFile
	err   error
}

func (e *encoder) model(m *ir.Model) *onnxpb.ModelProto {
	p := restore(&onnxpb.ModelProto{}, m.Opaque)
	p.IrVersion, p.OpsetImport = new(int64(m.IRVersion)), mapSlice(m.Opsets, encodeOpset)
	p.Graph, p.Functions = e.graph(m.Graph), mapSlice(m.Functions, e.function)
	if m.IRVersion < ir.SeparateInitializers { // which wants every initializer among the inputs
		listed := map[*ir.Value]bool{}
		for _, v := range m.Graph.Inputs {
			listed[v] = true
		}
		for _, v := range m.Graph.Initializers {
			if !listed[v] {
				p.Graph.Input = append(p.Graph.Input, valueInfo(v, v.Opaque.Input))
			}
		}
	}
	return p
}

func encodeOpset(o ir.Opset) *onnxpb.OperatorSetIdProto {
	p := restore(&onnxpb.OperatorSetIdProto{}, o.Opaque)
	put(&p.Domain, o.Domain)
	p.Version = new(int64(o.Version))
	return p
}

func (e *encoder) function(f *ir.Function) *onnxpb.FunctionProto {
	p := restore(&onnxpb.FunctionProto{}, f.Opaque)
	put(&p.Domain, f.Domain)
	put(&p.Name, f.Name)
	put(&p.Overload, f.Overload)
	p.OpsetImport, p.AttributeProto = mapSlice(f.Opsets, encodeOpset), mapSlice(f.Defaults, e.attr)
	p.Input, p.Output = mapSlice(f.Body.Inputs, nameOf), mapSlice(f.Body.Outputs, nameOf)
	p.Node = mapSlice(f.Body.Nodes, e.node)
	return p
}

func (e *encoder) graph(g *ir.Graph) *onnxpb.GraphProto {
	p := restore(&onnxpb.GraphProto{}, g.Opaque)
	put(&p.Name, g.Name)
	p.Node = mapSlice(g.Nodes, e.node)
	p.Input = mapSlice(g.Inputs, func(v *ir.Value) *onnxpb.ValueInfoProto { return valueInfo(v, v.Opaque.Input) })
	p.Output = mapSlice(g.Outputs, func(v *ir.Value) *onnxpb.ValueInfoProto { return valueInfo(v, v.Opaque.Output) })
	p.ValueInfo = mapSlice(g.Described, func(v *ir.Value) *onnxpb.ValueInfoProto { return valueInfo(v, v.Opaque.Info) })
	for _, v := range g.Initializers {
		if v.Weight.IsSparse() {
			t := e.sparseTensor(v.Weight)
			put(&t.Values.Name, v.Name)
			p.SparseInitializer = append(p.SparseInitializer, t)
		} else {
			t := e.tensor(v.Weight)
			put(&t.Name, v.Name)
			p.Initializer = append(p.Initializer, t)
		}
	}
	return p
}

func valueInfo(v *ir.Value, declared []byte) *onnxpb.ValueInfoProto {
	p := restore(&onnxpb.ValueInfoProto{}, declared)
	p.Name = new(v.Name)
	if declared == nil {
		p.Type = encodeType(v.Type)
	}
	return p
}

func (e *encoder) node(n *ir.Node) *onnxpb.NodeProto {
	p := restore(&onnxpb.NodeProto{}, n.Opaque)
	put(&p.Name, n.Name)
	put(&p.Domain, n.Domain)
	put(&p.OpType, n.Op)
	put(&p.Overload, n.Overload)
	p.Input, p.Output = mapSlice(n.Inputs(), nameOf), mapSlice(n.Outputs(), nameOf)
	p.Attribute = mapSlice(n.Attrs, e.attr)
	p.MetadataProps = mapSlice(n.Metadata, func(m ir.Property) *onnxpb.StringStringEntryProto { return entry(m.Key, m.Value) })
	return p
}

func nameOf(v *ir.Value) string {
	if v == nil {
		return ""
	}
	return v.Name
}
