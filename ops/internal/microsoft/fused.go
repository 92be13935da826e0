package microsoft

import (
	"slices"

	"github.com/onnxsplit/onnxsplit/internal/kernel"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops/internal/op"
	"github.com/onnxsplit/onnxsplit/ops/internal/standard"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// The fused operators that ONNX Runtime's optimizers leave in models, attention aside.
func init() {
	op.Register(
		vendor("Gelu", 1, 1, op.Always(biased(standard.Gelu))).Taking(standard.BiasScratch),
		vendor("BiasGelu", 2, 2, op.Always(biased(standard.Gelu))).Taking(standard.BiasScratch),
		vendor("FastGelu", 1, 2, op.Always(biased(standard.GeluTanh))).Taking(standard.BiasScratch),
		vendor("QuickGelu", 1, 1, func(n op.Node) op.Rules { return biased(standard.Swish(n.Float("alpha", 1.702))) }),
		vendor("FusedMatMul", 2, 2, bindFusedMatMul).With(op.Product),
		vendor("TransposeMatMul", 2, 2, bindFusedMatMul).With(op.Product),
		vendor("FusedConv", 2, 4, bindFusedConv).With(op.Convolution),
		vendor("FusedGemm", 2, 3, bindFusedGemm).With(op.Product),
		vendor("SkipLayerNormalization", 3, 5, bindSkipNorm).Taking(skipNormScratch).InHalf().With(op.Singular),
		vendor("SkipSimplifiedLayerNormalization", 3, 4, bindSkipNorm).Taking(skipNormScratch).InHalf().With(op.Singular),
		vendor("EmbedLayerNormalization", 1, 9, bindEmbedNorm).With(op.Singular).Indexing(embeddingIndices...),
	)
}

// biased returns the rules of a function of the first input plus the second, if there is one.
func biased(f standard.Function) op.Rules {
	r := standard.Elementwise(nil, func(c *op.Call) {
		x := c.In(0)
		if c.Has(1) {
			x = standard.Combine(c, x, standard.Plus, c.In(1))
		}
		c.SetOut(0, standard.Apply(c, f, x))
	})
	r.Infer = func(c *op.Inference) {
		if op.SameShape(c); c.Has(1) {
			op.MustStretch(c.Shape(1), c.Shape(0))
		}
	}
	return r
}

func bindFusedMatMul(n op.Node) op.Rules {
	p := standard.Product{TransA: n.Flag("transA", false), TransB: n.Flag("transB", false), Alpha: n.Float("alpha", 1)}
	rolled := []bool{n.Flag("transBatchA", false), n.Flag("transBatchB", false)}
	if !slices.Contains(rolled, true) {
		return standard.MatMulRules(p)
	}
	// perm moves the first axis of an operand to just before the last, if the node asks for that.
	perm := func(input, rank int) []int {
		if rolled[input] && rank > 2 {
			return append(op.IndexRange(1, rank-1), 0, rank-1)
		}
		return op.IndexRange(0, rank)
	}
	axes := func(c *op.Inference) standard.ProductAxes {
		return p.Axes(op.Permuted(c.Shape(0), perm(0, len(c.Shape(0)))), op.Permuted(c.Shape(1), perm(1, len(c.Shape(1)))))
	}
	return op.Rules{
		Infer: func(c *op.Inference) {
			c.SharedType(0, 1)
			c.Out[0].Shape = axes(c).Out
		},
		Run: func(c *op.Call) {
			c.Inferred()
			a, b := c.In(0), c.In(1)
			c.SetOut(0, standard.Multiply(c, p, c.Transposed(a, perm(0, a.Rank())...), c.Transposed(b, perm(1, b.Rank())...)))
		},
		Widens: true,
		Flops:  func(c *op.Inference) float64 { return axes(c).Flops() },
	}
}

func bindFusedConv(n op.Node) op.Rules {
	const residual = 3
	w, name := op.Wrap(n, op.StandardCore("Conv"), 0, 1, 2), n.Text("activation", "Identity")
	parameters := op.AttrOr[[]float32](n, "activation_params", nil)
	r := w.Rules(op.TypeOf(0), func(c *op.Call) {
		y := standard.Update(c, w.Run(c, c.In)[0], standard.Plus, c.In(residual))
		if name == "Clip" {
			c.SetOut(0, c.Eval(name, nil, y, op.ScalarLike(y, float64(parameters[0])), op.ScalarLike(y, float64(parameters[1]))))
			return
		}
		var attrs []ir.Attr
		for i, value := range parameters {
			attrs = append(attrs, ir.Attrs([]string{"alpha", "beta"}[i], value)...)
		}
		c.SetOut(0, c.Eval(name, attrs, y))
	})
	r.Widens, r.Adapt = true, w.Core.Rules.Adapt
	return r.AlsoCutting(op.LikeResult(residual))
}

func bindFusedGemm(n op.Node) op.Rules {
	w, name := op.Wrap(n, op.StandardCore("Gemm"), 0, 1, 2), n.Text("activation", "Identity")
	var attrs []ir.Attr
	for _, parameter := range []string{"alpha", "beta", "gamma"} {
		if value := n.Attr("activation_" + parameter); value != nil {
			attrs = append(attrs, ir.Attrs(parameter, value)...)
		}
	}
	return w.Rules(op.TypeOf(0), func(c *op.Call) { c.SetOut(0, c.Eval(name, attrs, w.Run(c, c.In)[0])) })
}

const vendorEpsilon = 1e-12

// bindSkipNorm normalises input + skip + bias. The outputs after the result are the mean, the
// inverse deviation and that sum.
func bindSkipNorm(n op.Node) op.Rules {
	epsilon, centre := n.Float("epsilon", vendorEpsilon), n.Op == "SkipLayerNormalization"
	return op.Rules{
		Infer: func(c *op.Inference) {
			c.SetDType(1, tensor.Float32)
			c.SetDType(2, tensor.Float32)
			x := c.Ranked(0, 1, tensor.MaxRank)
			for i := range c.Out {
				c.Out[i].Shape = op.Either(i == 0 || i == 3, x, x.With(len(x)-1, ir.Const(1)))
			}
			op.MustStretch(c.Shape(1), x)
		},
		Run: func(c *op.Call) {
			c.Inferred()
			sum := standard.Update(c, standard.Combine(c, c.In(0), standard.Plus, c.In(1)), standard.Plus, c.In(op.Either(centre, 4, 3)))
			y, mean, inverse := standard.Normalize(c, standard.LayerNorm{Axis: sum.Rank() - 1, Epsilon: epsilon, Centre: centre, Scale: c.In(2), Bias: op.Either(centre, c.In(3), nil)}, sum)
			if !centre {
				mean = tensor.New(tensor.Float32, inverse.Shape()...)
			}
			for i, t := range []*tensor.Tensor{y, c.Convert(mean, tensor.Float32), c.Convert(inverse, tensor.Float32), sum} {
				c.SetOut(i, t)
			}
		},
		Widens: true,
		Flops:  standard.NormFlops,
		Factors: func(c *op.Inference) (factors []op.Factor) {
			for _, f := range op.FactorsBeside(c, -1) {
				c.CutWith(&f, 1, c.Shape(0), f.In[0])
				factors = append(factors, f)
			}
			return factors
		},
	}
}

// embeddingIndices are the ids of words and of segments.
var embeddingIndices = []op.Index{{Input: 0, Table: 2}, {Input: 1, Table: 4}}

func bindEmbedNorm(n op.Node) op.Rules {
	const ids, segmentIDs, words, places, segments, scale, bias, mask, placeIDs = 0, 1, 2, 3, 4, 5, 6, 7, 8
	n.Ignore("mask_index_type") // the mask's lengths are given in any case
	epsilon := n.Float("epsilon", vendorEpsilon)
	if n.RequireInputs(words, places, scale, bias); n.Input(segmentIDs) != nil {
		n.RequireInputs(segments)
	}
	return op.Rules{
		Infer: func(c *op.Inference) {
			for i := range c.Out {
				c.Out[i].DType = op.Either(i == 1, tensor.Int32, c.SharedType(words, places, segments, scale, bias))
			}
			tokens := c.Ranked(ids, 2, 2)
			c.SetShape(1, tokens[0])
			c.SetShape(0, tokens[0], tokens[1], c.Ranked(words, 2, 2)[1])
			c.SetShape(2, c.Out[0].Shape...)
		},
		Run: func(c *op.Call) {
			dtype, shape := c.Inferred().Out[0].DType, c.OutShape(0)
			rows := func(table int, indices *tensor.Tensor) *tensor.Tensor {
				return c.Widened(c.Eval("Gather", nil, c.In(table), indices))
			}
			sum := standard.Update(c, rows(words, c.In(ids)), standard.Plus, rows(places, op.Either(c.Has(placeIDs), c.In(placeIDs), op.Positions(0, shape[1:2]))))
			if c.Has(segmentIDs) {
				standard.Update(c, sum, standard.Plus, rows(segments, c.In(segmentIDs)))
			}
			y, _, _ := standard.Normalize(c, standard.LayerNorm{Axis: 2, Epsilon: epsilon, Centre: true, Scale: c.Widened(c.In(scale)), Bias: c.Widened(c.In(bias))}, sum)
			c.SetOut(0, c.Convert(y, dtype))
			c.SetOut(2, c.Convert(sum, dtype))
			if c.SetOut(1, tensor.New(tensor.Int32, shape[0])); c.Has(mask) {
				ones := c.Convert(c.Eval("Equal", nil, c.In(mask), op.ScalarLike(c.In(mask), 1)), tensor.Int32)
				c.SetOut(1, standard.ReduceAxes(c, standard.Folding{Op: kernel.ReduceAdd}, ones, 1).Reshape(shape[0]))
			}
		},
		Flops: func(c *op.Inference) float64 { return 10 * op.Count(c.Out[0].Shape) },
	}
}
