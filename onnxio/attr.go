package onnxio

import (
	"errors"
	"fmt"
	"slices"

	"github.com/onnxsplit/onnxsplit/internal/onnxpb"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/tensor"
)

func (d *decoder) attrs(protos []*onnxpb.AttributeProto, s *scope) ([]ir.Attr, error) {
	return tryMap(protos, func(p *onnxpb.AttributeProto) (a ir.Attr, err error) {
		a.Name = take(&p.Name)
		if a.Value, err = d.attrValue(p, s); err != nil {
			return a, fmt.Errorf("attribute %q: %w", a.Name, err)
		}
		a.Opaque = opaque(p)
		return a, nil
	})
}

// attrValue takes the value out of p. Types stay in it as well, since ir.Type leaves out denotations.
func (d *decoder) attrValue(p *onnxpb.AttributeProto, s *scope) (value any, err error) {
	if ref := take(&p.RefAttrName); ref != "" {
		return ir.Ref(ref), nil
	}
	subgraph := func(g *onnxpb.GraphProto) (*ir.Graph, error) { return d.graph(g, s, s.opsets) }
	switch p.GetType() {
	case onnxpb.AttributeProto_FLOAT:
		value, p.F = p.GetF(), nil
	case onnxpb.AttributeProto_INT:
		value, p.I = int(p.GetI()), nil
	case onnxpb.AttributeProto_STRING:
		value, p.S = string(p.S), nil
	case onnxpb.AttributeProto_FLOATS:
		value, p.Floats = slices.Clone(p.Floats), nil
	case onnxpb.AttributeProto_INTS:
		value, p.Ints = mapSlice(p.Ints, toInt), nil
	case onnxpb.AttributeProto_STRINGS:
		value, p.Strings = mapSlice(p.Strings, toString), nil
	case onnxpb.AttributeProto_TENSOR:
		value, err = takeMessage(&p.T, d.weight)
	case onnxpb.AttributeProto_SPARSE_TENSOR:
		value, err = takeMessage(&p.SparseTensor, d.sparseWeight)
	case onnxpb.AttributeProto_GRAPH:
		value, err = takeMessage(&p.G, subgraph)
	case onnxpb.AttributeProto_TENSORS:
		value, err = tryMap(p.Tensors, d.weight)
		p.Tensors = nil
	case onnxpb.AttributeProto_SPARSE_TENSORS:
		value, err = tryMap(p.SparseTensors, d.sparseWeight)
		p.SparseTensors = nil
	case onnxpb.AttributeProto_GRAPHS:
		value, err = tryMap(p.Graphs, subgraph)
		p.Graphs = nil
	case onnxpb.AttributeProto_TYPE_PROTO:
		value = decodeType(p.Tp)
	case onnxpb.AttributeProto_TYPE_PROTOS:
		value = mapSlice(p.TypeProtos, decodeType)
	default:
		err = fmt.Errorf("it has the unknown type %d", p.GetType())
	}
	return value, err
}

func takeMessage[M, V any](field **M, decode func(*M) (V, error)) (any, error) {
	m := *field
	if m == nil {
		return nil, errors.New("its value is missing")
	}
	*field = nil
	return decode(m)
}

func (e *encoder) attr(a ir.Attr) *onnxpb.AttributeProto {
	p := restore(&onnxpb.AttributeProto{}, a.Opaque)
	put(&p.Name, a.Name)
	kind := p.GetType()
	switch v := a.Value.(type) {
	case ir.Ref:
		put(&p.RefAttrName, string(v))
	case float32:
		kind, p.F = onnxpb.AttributeProto_FLOAT, &v
	case int:
		kind, p.I = onnxpb.AttributeProto_INT, new(int64(v))
	case string:
		kind, p.S = onnxpb.AttributeProto_STRING, []byte(v)
	case []float32:
		kind, p.Floats = onnxpb.AttributeProto_FLOATS, v
	case []int:
		kind, p.Ints = onnxpb.AttributeProto_INTS, mapSlice(v, toInt64)
	case []string:
		kind, p.Strings = onnxpb.AttributeProto_STRINGS, mapSlice(v, toBytes)
	case *tensor.Weight:
		if v.IsSparse() {
			kind, p.SparseTensor = onnxpb.AttributeProto_SPARSE_TENSOR, e.sparseTensor(v)
		} else {
			kind, p.T = onnxpb.AttributeProto_TENSOR, e.tensor(v)
		}
	case []*tensor.Weight:
		if kind == onnxpb.AttributeProto_SPARSE_TENSORS {
			p.SparseTensors = mapSlice(v, e.sparseTensor)
		} else {
			kind, p.Tensors = onnxpb.AttributeProto_TENSORS, mapSlice(v, e.tensor)
		}
	case *ir.Graph:
		kind, p.G = onnxpb.AttributeProto_GRAPH, e.graph(v)
	case []*ir.Graph:
		kind, p.Graphs = onnxpb.AttributeProto_GRAPHS, mapSlice(v, e.graph)
	case ir.Type:
		kind = onnxpb.AttributeProto_TYPE_PROTO
		if p.Tp == nil {
			p.Tp = encodeType(v)
		}
	case []ir.Type:
		kind = onnxpb.AttributeProto_TYPE_PROTOS
		if p.TypeProtos == nil {
			p.TypeProtos = mapSlice(v, encodeType)
		}
	default:
		e.err = fmt.Errorf("attribute %q cannot hold a %T", a.Name, v)
	}
	p.Type = &kind
	return p
}
