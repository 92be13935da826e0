package ops

import (
	"math"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/tensor"
)

const mlDomain = "ai.onnx.ml"

// Some operators of classical machine learning.
func init() {
	register(
		op{domain: mlDomain, name: "ArrayFeatureExtractor", since: 1, inputs: 2, bind: is(featureExtractorRules)},
		op{domain: mlDomain, name: "Binarizer", since: 1, inputs: 1, bind: bindBinarizer},
		op{domain: mlDomain, name: "LabelEncoder", since: 2, inputs: 1, bind: bindLabelEncoder},
	)
}

var featureExtractorRules = rules{
	infer: func(c *inference) {
		shape := c.ranked(0, 1, tensor.MaxRank)
		if len(shape) == 1 {
			shape = ir.ShapeOf(1, 1)
		}
		c.out[0].Shape = shape.With(len(shape)-1, c.in[1].Shape.Count())
	},
	run: func(c *call) {
		c.setOut(0, c.eval("Gather", ir.Attrs("axis", -1), c.in(0), c.in(1)).Reshape(c.outShape(0)...))
	},
}

func bindBinarizer(n node) rules {
	threshold := float64(n.float("threshold", 0))
	return rules{
		infer: sameShape,
		run: func(c *call) {
			c.fillOut(0, func(out []float64) {
				for i, v := range c.doubles(0) {
					if v > threshold {
						out[i] = 1
					}
				}
			})
		},
	}
}

// labelList returns the list that a LabelEncoder has in one of the attributes that begin with prefix.
func labelList(n node, prefix string) *tensor.Tensor {
	switch {
	case n.Attr(prefix+"strings") != nil:
		return tensor.Of(required[[]string](n, prefix+"strings"))
	case n.Attr(prefix+"floats") != nil:
		return tensor.Of(required[[]float32](n, prefix+"floats"))
	case n.Attr(prefix+"int64s") != nil:
		return int64s(n.ints(prefix + "int64s")...)
	}
	return required[*tensor.Weight](n, prefix+"tensor").Load()
}

func bindLabelEncoder(n node) rules {
	keys, values, places := labelList(n, "keys_"), labelList(n, "values_"), map[string]int64{}
	if keys.Len() != values.Len() {
		failf("it has %d keys and %d values", keys.Len(), values.Len())
	}
	for i, key := range keysOf(keys) {
		places[key] = int64(i + 1)
	}
	var otherwise *tensor.Tensor
	switch dtype := values.DType(); {
	case n.Attr("default_tensor") != nil:
		otherwise = required[*tensor.Weight](n, "default_tensor").Load()
	case dtype == tensor.String:
		otherwise = tensor.Scalar(n.string("default_string", "_Unused"))
	case dtype.IsFloat():
		otherwise = tensor.FromValues(dtype, []float32{n.float("default_float", float32(math.Copysign(0, -1)))})
	default:
		otherwise = tensor.FromValues(dtype, []int{n.int("default_int64", -1)})
	}
	return rules{
		infer: func(c *inference) { c.out[0].Type = ir.Type{DType: values.DType(), Shape: c.in[0].Shape} },
		run: func(c *call) {
			found := tensor.New(tensor.Int64, c.in(0).Shape()...)
			for i, key := range keysOf(c.in(0)) {
				tensor.Data[int64](found)[i] = places[key]
			}
			c.setOut(0, c.eval("Gather", nil, c.eval("Concat", ir.Attrs("axis", 0), otherwise.Reshape(1), values), found))
		},
	}
}
