package onnxio

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/onnxsplit/onnxsplit/internal/base/outfile"
	"github.com/onnxsplit/onnxsplit/internal/onnxpb"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// Named is a value with the name of the input or output that it is for.
type Named struct {
	Name  string
	Value tensor.Value
}

// ReadTestData reads PREFIX_0.pb, PREFIX_1.pb and so on from a test_data_set folder, where prefix
// is "input" or "output". The files do not say whether they hold a tensor, a sequence, a map or an
// optional, so file K is read as declared[K]. It is for that value unless it names another.
func ReadTestData(folder, prefix string, declared []*ir.Value) ([]Named, error) {
	var values []Named
	for k := 0; ; k++ {
		path := testDataPath(folder, prefix, k)
		data, err := os.ReadFile(path)
		if errors.Is(err, fs.ErrNotExist) {
			return values, nil
		} else if err != nil {
			return nil, plain(err)
		}
		expected := &ir.Value{}
		if k < len(declared) {
			expected = declared[k]
		}
		named, err := decodeValue(data, expected.Type)
		if err != nil {
			return nil, fmt.Errorf("%s does not hold a %v: %w", path, expected.Type, err)
		}
		if expected.Graph() != nil && !declares(expected.Graph(), named.Name) {
			named.Name = expected.Name
		}
		values = append(values, named)
	}
}

func declares(g *ir.Graph, name string) bool {
	named := func(v *ir.Value) bool { return v.Name == name }
	return slices.ContainsFunc(g.Inputs, named) || slices.ContainsFunc(g.Outputs, named)
}

func testDataPath(folder, prefix string, k int) string {
	return filepath.Join(folder, fmt.Sprintf("%s_%d.pb", prefix, k))
}

func decodeValue(data []byte, t ir.Type) (named Named, err error) {
	switch t.Kind {
	case ir.Sequence:
		var p onnxpb.SequenceProto
		if err = unmarshal(&p, data); err == nil {
			named.Name = p.GetName()
			named.Value, err = decodeSequence(&p, t)
		}
	case ir.Optional:
		var p onnxpb.OptionalProto
		err = unmarshal(&p, data)
		named = Named{p.GetName(), tensor.None{}}
		if err == nil && p.TensorValue != nil {
			named.Value, err = decodeTensor(p.TensorValue)
		} else if err == nil && p.SequenceValue != nil {
			named.Value, err = decodeSequence(p.SequenceValue, *t.Elem)
		}
	case ir.Map:
		var p onnxpb.MapProto
		if err = unmarshal(&p, data); err == nil {
			named.Name = p.GetName()
			named.Value, err = decodeMap(&p, t)
		}
	case ir.SparseTensor, ir.Foreign:
		err = errors.New("only tensors, sequences, maps and optionals can be read")
	default:
		var p onnxpb.TensorProto
		if err = unmarshal(&p, data); err == nil {
			named.Name = p.GetName()
			named.Value, err = decodeTensor(&p)
		}
	}
	return named, err
}

func decodeTensor(p *onnxpb.TensorProto) (*tensor.Tensor, error) {
	w, err := (&decoder{}).weight(p)
	if err != nil {
		return nil, err
	}
	return w.Load(), nil
}

func decodeSequence(p *onnxpb.SequenceProto, t ir.Type) (tensor.Value, error) {
	if t.Kind == ir.Sequence && t.Elem.Kind == ir.Map {
		return decodeMaps(p.MapValues, *t.Elem)
	}
	if t.Kind != ir.Sequence || t.Elem.Kind != ir.Tensor {
		return nil, errors.New("only sequences of tensors or of maps can be read")
	}
	items, err := tryMap(p.TensorValues, decodeTensor)
	for _, item := range items {
		if item.DType() != t.Elem.DType {
			return nil, fmt.Errorf("it has an item of %v", item)
		}
	}
	return &tensor.Sequence{DType: t.Elem.DType, Items: items}, err
}

// WriteTestData writes values, which are for declared, as PREFIX_K.pb in a folder that exists. It
// removes the files with higher numbers, which would be read with them.
func WriteTestData(folder, prefix string, declared []*ir.Value, values []tensor.Value) error {
	for k, v := range declared {
		if err := outfile.Write(testDataPath(folder, prefix, k), opaque(encodeValue(v.Name, v.Type, values[k]))); err != nil {
			return err
		}
	}
	for k := len(declared); ; k++ {
		if err := os.Remove(testDataPath(folder, prefix, k)); errors.Is(err, fs.ErrNotExist) {
			return nil
		} else if err != nil {
			return plain(err)
		}
	}
}

func encodeTensor(t *tensor.Tensor) *onnxpb.TensorProto {
	return (&encoder{}).tensor(tensor.Constant(t))
}

func encodeValue(name string, t ir.Type, value tensor.Value) message {
	optional := &onnxpb.OptionalProto{Name: &name, ElemType: new(int32(onnxpb.OptionalProto_UNDEFINED))}
	var bare message = optional
	switch v := value.(type) {
	case *tensor.Tensor:
		optional.ElemType = new(int32(onnxpb.OptionalProto_TENSOR))
		optional.TensorValue = encodeTensor(v)
		optional.TensorValue.Name = &name
		bare = optional.TensorValue
	case *tensor.Dict:
		return encodeMap(name, v)
	case *tensor.Sequence:
		optional.ElemType = new(int32(onnxpb.OptionalProto_SEQUENCE))
		optional.SequenceValue = &onnxpb.SequenceProto{
			Name: &name, ElemType: new(int32(onnxpb.SequenceProto_TENSOR)), TensorValues: mapSlice(v.Items, encodeTensor),
		}
		bare = optional.SequenceValue
	}
	if t.Kind == ir.Optional {
		return optional
	}
	return bare
}
