package onnxio

import (
	"fmt"
	"slices"
	"strings"

	"github.com/onnxsplit/onnxsplit/internal/onnxpb"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/tensor"
)

func decodeType(p *onnxpb.TypeProto) ir.Type {
	switch t := p.GetValue().(type) {
	case *onnxpb.TypeProto_TensorType:
		return ir.Type{DType: tensor.DType(t.TensorType.GetElemType()), Shape: decodeShape(t.TensorType.GetShape())}
	case *onnxpb.TypeProto_SparseTensorType:
		sparse := t.SparseTensorType
		return ir.Type{Kind: ir.SparseTensor, DType: tensor.DType(sparse.GetElemType()), Shape: decodeShape(sparse.GetShape())}
	case *onnxpb.TypeProto_SequenceType:
		return ir.Type{Kind: ir.Sequence, Elem: new(decodeType(t.SequenceType.GetElemType()))}
	case *onnxpb.TypeProto_OptionalType:
		return ir.Type{Kind: ir.Optional, Elem: new(decodeType(t.OptionalType.GetElemType()))}
	case *onnxpb.TypeProto_MapType:
		return ir.Type{Kind: ir.Map, DType: tensor.DType(t.MapType.GetKeyType()), Elem: new(decodeType(t.MapType.GetValueType()))}
	case *onnxpb.TypeProto_OpaqueType:
		return ir.Type{Kind: ir.Foreign}
	}
	return ir.Type{}
}

func decodeShape(p *onnxpb.TensorShapeProto) ir.Shape {
	if p == nil {
		return nil
	}
	return mapSlice(p.Dim, func(d *onnxpb.TensorShapeProto_Dimension) ir.Dim {
		if size, ok := d.Value.(*onnxpb.TensorShapeProto_Dimension_DimValue); ok && size.DimValue >= 0 {
			return ir.Const(int(size.DimValue))
		}
		// Exporters write these for sizes that have nothing to do with each other.
		if name := d.GetDimParam(); !slices.Contains([]string{"", "?", "*", "-1", "None", "null"}, name) {
			return ir.Symbol(strings.Clone(name))
		}
		return ir.Unknown
	})
}

// checkInput refuses a declared type that no tensor can have.
func checkInput(t ir.Type) error {
	if t.DType != tensor.Undefined && !t.DType.Valid() {
		return unknownType(t.DType)
	}
	return tensor.CheckShape(mapSlice(t.Shape, func(d ir.Dim) int {
		if n, ok := d.Int(); ok {
			return n
		}
		return 1
	}))
}

func unknownType(dtype tensor.DType) error {
	return advised{fmt.Errorf("its element type, number %d, is not one of ONNX's up to IR version 14; export the model with another", dtype)}
}

func encodeType(t ir.Type) *onnxpb.TypeProto {
	dtype := new(int32(t.DType))
	var p onnxpb.TypeProto
	switch {
	case t.Kind == ir.Tensor && t.DType != tensor.Undefined:
		p.Value = &onnxpb.TypeProto_TensorType{TensorType: &onnxpb.TypeProto_Tensor{ElemType: dtype, Shape: encodeShape(t.Shape)}}
	case t.Kind == ir.SparseTensor:
		p.Value = &onnxpb.TypeProto_SparseTensorType{SparseTensorType: &onnxpb.TypeProto_SparseTensor{ElemType: dtype, Shape: encodeShape(t.Shape)}}
	case t.Kind == ir.Sequence:
		p.Value = &onnxpb.TypeProto_SequenceType{SequenceType: &onnxpb.TypeProto_Sequence{ElemType: encodeType(*t.Elem)}}
	case t.Kind == ir.Optional:
		p.Value = &onnxpb.TypeProto_OptionalType{OptionalType: &onnxpb.TypeProto_Optional{ElemType: encodeType(*t.Elem)}}
	case t.Kind == ir.Map:
		p.Value = &onnxpb.TypeProto_MapType{MapType: &onnxpb.TypeProto_Map{KeyType: dtype, ValueType: encodeType(*t.Elem)}}
	default:
		return nil
	}
	return &p
}

func encodeShape(shape ir.Shape) *onnxpb.TensorShapeProto {
	if shape == nil {
		return nil
	}
	return &onnxpb.TensorShapeProto{Dim: mapSlice(shape, func(d ir.Dim) *onnxpb.TensorShapeProto_Dimension {
		var p onnxpb.TensorShapeProto_Dimension
		if n, ok := d.Int(); ok {
			p.Value = &onnxpb.TensorShapeProto_Dimension_DimValue{DimValue: int64(n)}
		} else if d != ir.Unknown {
			p.Value = &onnxpb.TensorShapeProto_Dimension_DimParam{DimParam: d.String()}
		}
		return &p
	})}
}

// Redeclare sets the type that a value is saved with. Unlike Value.Declare, it keeps its doc strings and its value_info.
func Redeclare(v *ir.Value, t ir.Type) {
	v.Type = t
	for _, declared := range []*[]byte{&v.Opaque.Input, &v.Opaque.Output, &v.Opaque.Info} {
		if *declared != nil {
			p := valueInfo(v, *declared)
			p.Type = encodeType(t)
			*declared = opaque(p)
		}
	}
}
