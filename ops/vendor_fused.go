package ops

import (
	"slices"

	"github.com/onnxsplit/onnxsplit/internal/kernel"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// The fused operators that ONNX Runtime's optimizers leave in models, attention aside.
func init() {
	register(
		vendor("Gelu", 1, 1, is(biased(gelu))),
		vendor("BiasGelu", 2, 2, is(biased(gelu))),
		vendor("FastGelu", 1, 2, is(biased(geluTanh))),
		vendor("QuickGelu", 1, 1, func(n node) rules { return biased(swish(n.float("alpha", 1.702))) }, "alpha"),
		vendor("FusedMatMul", 2, 2, bindFusedMatMul, "alpha", "transA", "transB", "transBatchA", "transBatchB"),
		vendor("FusedConv", 2, 4, bindFusedConv, "activation", "activation_params",
			"auto_pad", "dilations", "group", "kernel_shape", "pads", "strides"),
		vendor("FusedGemm", 2, 3, bindFusedGemm, "activation", "activation_alpha", "activation_beta", "activation_gamma",
			"alpha", "beta", "transA", "transB"),
		vendor("SkipLayerNormalization", 3, 5, bindSkipNorm, "epsilon"),
		vendor("SkipSimplifiedLayerNormalization", 3, 4, bindSkipNorm, "epsilon"),
		vendor("EmbedLayerNormalization", 1, 9, bindEmbedNorm, "epsilon", "mask_index_type"),
	)
}

// biased returns the rules of a function of the first input plus the second, if there is one.
func biased(f function) rules {
	r := elementwise(nil, func(c *call) {
		x := c.in(0)
		if c.has(1) {
			x = c.combine(x, plus, c.in(1))
		}
		c.setOut(0, c.apply(f, x))
	})
	r.infer = func(c *inference) {
		if sameShape(c); c.has(1) {
			mustStretch(c.shape(1), c.shape(0))
		}
	}
	return r
}

func bindFusedMatMul(n node) rules {
	p := product{transA: n.flag("transA", false), transB: n.flag("transB", false), alpha: n.float("alpha", 1)}
	rolled := []bool{n.flag("transBatchA", false), n.flag("transBatchB", false)}
	if !slices.Contains(rolled, true) {
		return matMulRules(p)
	}
	// perm moves the first axis of an operand to just before the last, if the node asks for that.
	perm := func(input, rank int) []int {
		if rolled[input] && rank > 2 {
			return append(indexRange(1, rank-1), 0, rank-1)
		}
		return indexRange(0, rank)
	}
	axes := func(c *inference) productAxes {
		return p.axes(permuted(c.shape(0), perm(0, len(c.shape(0)))), permuted(c.shape(1), perm(1, len(c.shape(1)))))
	}
	return rules{
		infer: func(c *inference) {
			c.sharedType(0, 1)
			c.out[0].Shape = axes(c).out
		},
		run: func(c *call) {
			c.inferred()
			a, b := c.in(0), c.in(1)
			c.setOut(0, c.multiply(p, c.transposed(a, perm(0, a.Rank())...), c.transposed(b, perm(1, b.Rank())...)))
		},
		widens: true,
		flops:  func(c *inference) float64 { return axes(c).flops() },
	}
}

func bindFusedConv(n node) rules {
	const residual = 3
	w, name := wrap(n, standardCore("Conv"), 0, 1, 2), n.string("activation", "Identity")
	parameters := attr[[]float32](n, "activation_params", nil)
	r := w.rules(typeOf(0), func(c *call) {
		y := c.update(w.run(c, c.in)[0], plus, c.in(residual))
		if name == "Clip" {
			c.setOut(0, c.eval(name, nil, y, scalarLike(y, float64(parameters[0])), scalarLike(y, float64(parameters[1]))))
			return
		}
		var attrs []ir.Attr
		for i, value := range parameters {
			attrs = append(attrs, ir.Attrs([]string{"alpha", "beta"}[i], value)...)
		}
		c.setOut(0, c.eval(name, attrs, y))
	})
	r.adapt = w.core.rules.adapt
	return r.alsoCutting(func(c *inference, f *Factor) bool { return c.cutWith(f, residual, c.out[0].Shape, f.Out[0]) })
}

func bindFusedGemm(n node) rules {
	w, name := wrap(n, standardCore("Gemm"), 0, 1, 2), n.string("activation", "Identity")
	var attrs []ir.Attr
	for _, parameter := range []string{"alpha", "beta", "gamma"} {
		if value := n.Attr("activation_" + parameter); value != nil {
			attrs = append(attrs, ir.Attrs(parameter, value)...)
		}
	}
	return w.rules(typeOf(0), func(c *call) { c.setOut(0, c.eval(name, attrs, w.run(c, c.in)[0])) })
}

const vendorEpsilon = 1e-12

// bindSkipNorm normalises input + skip + bias. The outputs after the result are the mean, the
// inverse deviation and that sum.
func bindSkipNorm(n node) rules {
	epsilon, centre := n.float("epsilon", vendorEpsilon), n.Op == "SkipLayerNormalization"
	if !centre && n.Output(1) != nil {
		failf("it takes out no mean, so it has none to give")
	}
	return rules{
		infer: func(c *inference) {
			c.setDType(1, tensor.Float32)
			c.setDType(2, tensor.Float32)
			x := c.ranked(0, 1, tensor.MaxRank)
			for i := range c.out {
				c.out[i].Shape = either(i == 0 || i == 3, x, x.With(len(x)-1, ir.Const(1)))
			}
			mustStretch(c.shape(1), x)
		},
		run: func(c *call) {
			c.inferred()
			sum := c.update(c.combine(c.in(0), plus, c.in(1)), plus, c.in(either(centre, 4, 3)))
			y, mean, inverse := c.normalize(layerNorm{sum.Rank() - 1, epsilon, centre, c.in(2), either(centre, c.in(3), nil)}, sum)
			for i, t := range []*tensor.Tensor{y, c.convert(mean, tensor.Float32), c.convert(inverse, tensor.Float32), sum} {
				c.setOut(i, t)
			}
		},
		widens: true,
		flops:  normFlops,
		factors: func(c *inference) (factors []Factor) {
			for _, f := range factorsBeside(c, -1) {
				if c.cutWith(&f, 1, c.shape(0), f.In[0]) {
					factors = append(factors, f)
				}
			}
			return factors
		},
	}
}

func bindEmbedNorm(n node) rules {
	const ids, segmentIDs, words, places, segments, scale, bias, mask, placeIDs = 0, 1, 2, 3, 4, 5, 6, 7, 8
	epsilon := n.float("epsilon", vendorEpsilon)
	if n.requireInputs(words, places, scale, bias); n.Input(segmentIDs) != nil {
		n.requireInputs(segments)
	}
	return rules{
		infer: func(c *inference) {
			for i := range c.out {
				c.out[i].DType = either(i == 1, tensor.Int32, c.sharedType(words, places, segments, scale, bias))
			}
			tokens := c.ranked(ids, 2, 2)
			c.setShape(1, tokens[0])
			c.setShape(0, tokens[0], tokens[1], c.ranked(words, 2, 2)[1])
			c.setShape(2, c.out[0].Shape...)
		},
		run: func(c *call) {
			dtype, shape := c.inferred().out[0].DType, c.outShape(0)
			rows := func(table int, indices *tensor.Tensor) *tensor.Tensor {
				return c.widened(c.eval("Gather", nil, c.in(table), indices))
			}
			sum := c.update(rows(words, c.in(ids)), plus, rows(places, either(c.has(placeIDs), c.in(placeIDs), positions(0, shape[1:2]))))
			if c.has(segmentIDs) {
				c.update(sum, plus, rows(segments, c.in(segmentIDs)))
			}
			y, _, _ := c.normalize(layerNorm{2, epsilon, true, c.widened(c.in(scale)), c.widened(c.in(bias))}, sum)
			c.setOut(0, c.convert(y, dtype))
			c.setOut(2, c.convert(sum, dtype))
			if c.setOut(1, tensor.New(tensor.Int32, shape[0])); c.has(mask) {
				ones := c.convert(c.eval("Equal", nil, c.in(mask), scalarLike(c.in(mask), 1)), tensor.Int32)
				c.setOut(1, c.reduce(folding{op: kernel.ReduceAdd}, ones, 1).Reshape(shape[0]))
			}
		},
		flops: func(c *inference) float64 { return 10 * count(c.out[0].Shape) },
	}
}
