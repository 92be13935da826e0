package ml

import (
	"strconv"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops/internal/op"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// The operators that go between maps and tensors.
func init() {
	op.Register(
		record("CastMap", bindCastMap),
		record("DictVectorizer", bindDictVectorizer),
		record("ZipMap", bindZipMap),
	)
}

// mapOf returns the first input, which must be one map.
func mapOf(c *op.Call) *tensor.Dict {
	m, ok := c.Inputs[0].(*tensor.Dict)
	if !ok || m.IsSequence() {
		op.Failf("its input is a %v, not a map", ir.TypeOf(c.Inputs[0]))
	}
	return m
}

// rowOf returns the values of some keys as one row. A key that the map lacks gets otherwise.
func rowOf(c *op.Call, m *tensor.Dict, keys, otherwise *tensor.Tensor) *tensor.Tensor {
	return c.Eval("Gather", nil, appended(m.Values, otherwise), indexOf(m.Keys).find(c, keys)).Reshape(1, keys.Len())
}

func bindCastMap(n op.Node) op.Rules {
	to := op.Choice(n, "cast_to", "TO_FLOAT", map[string]tensor.DType{"TO_FLOAT": tensor.Float32, "TO_STRING": tensor.String, "TO_INT64": tensor.Int64})
	sparse, length := n.OneOf("map_form", "DENSE", "SPARSE") == "SPARSE", n.Int("max_map", 1)
	if sparse && length < 1 {
		op.Failf("its max_map must be positive, not %d", length)
	}
	return op.Rules{
		Infer: func(c *op.Inference) {
			c.Out[0].Type = ir.TensorType(to, ir.Const(1), op.Either(sparse, ir.Const(length), ir.Unknown))
		},
		Run: func(c *op.Call) {
			m := mapOf(c)
			op.MustMatch(m.Keys.DType(), tensor.Int64)
			cast, keys := &tensor.Dict{Keys: m.Keys, Values: castValues(c, m.Values, to)}, m.Keys
			if sparse {
				if keys.Len() > 0 && tensor.Data[int64](keys)[0] < 0 {
					op.Failf("it has no place for the key %d", tensor.Data[int64](keys)[0])
				}
				op.Afford(length, keyBytes)
				keys = op.Positions(0, []int{length})
			}
			c.SetOut(0, rowOf(c, cast, keys, op.Either(to == tensor.String, tensor.Scalar("0.f"), tensor.New(to))))
		},
	}
}

// keyBytes is about what looking one key up takes.
const keyBytes = 64

// castValues is Cast, but writes a number with six decimals as ONNX Runtime does.
func castValues(c *op.Call, values *tensor.Tensor, to tensor.DType) *tensor.Tensor {
	if to != tensor.String || values.DType() == to {
		return c.Convert(values, to)
	}
	texts := make([]string, values.Len())
	for i, v := range tensor.Values[float64](values) {
		texts[i] = strconv.FormatFloat(v, 'f', 6, 64)
	}
	return tensor.Of(texts)
}

func bindDictVectorizer(n op.Node) op.Rules {
	vocabulary := listOf(n, "string_vocabulary", "int64_vocabulary")
	return op.Rules{
		Infer: func(c *op.Inference) {
			if c.SetShape(0, ir.ShapeOf(1, vocabulary.Len())...); c.In[0].Elem != nil {
				c.SetDType(0, c.In[0].Elem.DType)
			}
		},
		Run: func(c *op.Call) {
			m := mapOf(c)
			c.SetOut(0, rowOf(c, m, vocabulary, tensor.New(m.Values.DType())))
		},
	}
}

func bindZipMap(n op.Node) op.Rules {
	labels := listOf(n, "classlabels_strings", "classlabels_int64s")
	return op.Rules{
		Infer: func(c *op.Inference) {
			c.Out[0].Type = ir.Type{Kind: ir.Sequence, Elem: new(ir.MapType(labels.DType(), tensor.Float32))}
			_, columns := table(c, 0)
			op.Agree("the numbers of columns and of labels", columns, ir.Const(labels.Len()))
		},
		Run:   func(c *op.Call) { c.SetOut(0, tensor.NewDict(labels, tableOf(c, tensor.Float32))) },
		Flops: op.NoFlops,
	}
}
