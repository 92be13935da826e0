package ml

import (
	"math"
	"slices"

	"github.com/onnxsplit/onnxsplit/internal/kernel"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops/internal/op"
	"github.com/onnxsplit/onnxsplit/ops/internal/standard"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// The operators that prepare numeric features.
func init() {
	extractor := record("ArrayFeatureExtractor", op.Always(featureExtractorRules))
	extractor.Inputs = 2
	op.Register(
		extractor,
		record("Binarizer", bindBinarizer).With(op.Kinks).Bounded("threshold"),
		record("FeatureVectorizer", bindFeatureVectorizer),
		record("Imputer", bindImputer),
		record("Normalizer", bindNormalizer),
		record("Scaler", bindScaler),
	)
}

var featureExtractorRules = op.Rules{
	Infer: func(c *op.Inference) {
		shape := c.Ranked(0, 1, tensor.MaxRank)
		if len(shape) == 1 {
			shape = ir.ShapeOf(1, 1)
		}
		c.Out[0].Shape = shape.With(len(shape)-1, c.In[1].Shape.Count())
	},
	Run: func(c *op.Call) {
		c.SetOut(0, c.Eval("Gather", ir.Attrs("axis", -1), c.In(0), c.In(1)).Reshape(c.OutShape(0)...))
	},
	Factors: leadingFactors,
}

func bindBinarizer(n op.Node) op.Rules {
	threshold := float64(n.Float("threshold", 0))
	return op.Rules{
		Infer: op.SameShape,
		Run: func(c *op.Call) {
			c.FillOut(0, func(out []float64) {
				for i, v := range c.Doubles(0) {
					if v > threshold {
						out[i] = 1
					}
				}
			})
		},
		Factors: op.ElementwiseFactors,
	}
}

// bindFeatureVectorizer joins the rows of its inputs, each cut or padded with zeros to its stated width.
func bindFeatureVectorizer(n op.Node) op.Rules {
	widths, total := op.Required[[]int](n, "inputdimensions"), 0
	sameLengths("inputs and inputdimensions", len(n.Inputs()), len(widths))
	n.RequireInputs(op.IndexRange(0, len(widths))...)
	for _, width := range widths {
		if total += width; width < 0 || width > math.MaxInt32 {
			op.Failf("its inputdimensions cannot be %v", widths)
		}
	}
	return op.Rules{
		Infer: func(c *op.Inference) {
			c.Out[0].Type = ir.TensorType(tensor.Float32, ir.Unknown, ir.Const(total))
			for i := range widths {
				shape := c.Ranked(i, 1, tensor.MaxRank)
				c.Out[0].Shape[0] = op.Agree("the numbers of rows", c.Out[0].Shape[0], op.Either(len(shape) == 1, ir.Const(1), shape[0]))
			}
		},
		Run: func(c *op.Call) {
			out, start := c.Out(0), 0
			rows := out.Shape()[0]
			clear(out.Bytes())
			for i, width := range widths {
				x := c.Convert(c.In(i), tensor.Float32).Reshape(rows, c.In(i).Len()/max(rows, 1))
				kept := min(width, x.Shape()[1])
				c.CopyView(out, op.ViewOf(out).Slice(1, start, kept, 1), x, op.ViewOf(x).Slice(1, 0, kept, 1))
				start += width
			}
		},
		Flops: op.NoFlops,
	}
}

// byFeature checks that a list has one element, or one for each position of the input's last axis.
func byFeature(c *op.Inference, list *tensor.Tensor) {
	if list.Len() != 1 {
		shape := c.Ranked(0, 1, tensor.MaxRank)
		op.Agree("the number of features and the length of its lists", shape[len(shape)-1], ir.Const(list.Len()))
	}
}

func bindImputer(n op.Node) op.Rules {
	imputed := listOf(n, "imputed_value_floats", "imputed_value_int64s")
	missingFloat, missingInt := n.Float("replaced_value_float", 0), n.Int("replaced_value_int64", 0)
	return op.Rules{
		Infer: func(c *op.Inference) {
			if dtype := c.In[0].DType; dtype != tensor.Undefined && dtype.IsFloat() != imputed.DType().IsFloat() {
				op.Failf("it cannot impute %v into %v", imputed.DType(), dtype)
			}
			op.SameShape(c)
			byFeature(c, imputed)
		},
		Run: func(c *op.Call) {
			c.Inferred()
			x := c.In(0)
			var missing *tensor.Tensor
			switch {
			case !x.DType().IsFloat():
				missing = c.Eval("Equal", nil, c.Convert(x, tensor.Int64), tensor.Scalar(int64(missingInt)))
			case math.IsNaN(float64(missingFloat)):
				missing = c.Eval("IsNaN", nil, x)
			default:
				missing = c.Eval("Equal", nil, x, op.ScalarLike(x, float64(missingFloat)))
			}
			c.SetOut(0, c.Eval("Where", nil, missing, standard.OrScalar(c.Convert(imputed, x.DType())), x))
		},
		Factors: leadingFactors,
		Probes:  slices.Values([][]float64{{float64(missingFloat)}, {float64(missingInt)}}),
	}
}

func bindNormalizer(n op.Node) op.Rules {
	norm := n.OneOf("norm", "MAX", "L1", "L2")
	return op.Rules{
		Infer: func(c *op.Inference) {
			c.SetDType(0, tensor.Float32)
			c.Out[0].Shape = c.Ranked(0, 1, 2)
		},
		Run: func(c *op.Call) {
			x := tableOf(c, tensor.Float32)
			var divisors *tensor.Tensor
			if norm == "MAX" {
				divisors = standard.ReduceAxes(c, standard.Folding{Op: kernel.ReduceMax}, x, 1)
			} else {
				divisors = c.Eval("Reduce"+norm, nil, x, op.Int64s(1))
			}
			nonzero := slices.Clone(op.Floats(divisors))
			for i, d := range nonzero {
				nonzero[i] = op.Either(d == 0, 1, d)
			}
			c.SetOut(0, c.Eval("Div", nil, x, tensor.Of(nonzero, len(nonzero), 1)).Reshape(c.OutShape(0)...))
		},
		Factors: rowFactors,
	}
}

func bindScaler(n op.Node) op.Rules {
	offset, scale := listOf(n, "offset"), listOf(n, "scale")
	return op.Rules{
		Infer: func(c *op.Inference) {
			c.SetDType(0, tensor.Float32)
			op.SameShape(c)
			byFeature(c, offset)
			byFeature(c, scale)
		},
		Run: func(c *op.Call) {
			c.Inferred()
			dtype := precision(c)
			y := standard.Combine(c, c.Convert(c.In(0), dtype), standard.Minus, standard.OrScalar(c.Convert(offset, dtype)))
			c.SetOut(0, c.Convert(standard.Update(c, y, standard.Times, standard.OrScalar(c.Convert(scale, dtype))), tensor.Float32))
		},
		Factors: leadingFactors,
	}
}

// precision is the type in which an operator computes: that of its input if it is float64, and else float32.
func precision(c *op.Call) tensor.DType {
	return op.Either(c.In(0).DType() == tensor.Float64, tensor.Float64, tensor.Float32)
}
