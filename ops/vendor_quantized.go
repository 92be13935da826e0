package ops

import (
	"math"
	"slices"

	"github.com/onnxsplit/onnxsplit/tensor"
)

// The operators on 8-bit codes that ONNX Runtime's quantizers leave in models.
func init() {
	register(
		qLinear("Add", []int{0, 3}),
		qLinear("Mul", []int{0, 3}),
		qLinear("Sigmoid", []int{0}),
		qLinear("LeakyRelu", []int{0}, "alpha"),
		qLinear("Softmax", []int{0}, "axis", "opset"),
		qLinear("GlobalAveragePool", []int{0}, "channels_last"),
		qLinear("AveragePool", []int{0}, "channels_last", "auto_pad", "ceil_mode", "count_include_pad", "kernel_shape", "pads", "strides"),
		vendor("QLinearWhere", 9, 9, func(n node) rules { return betweenCodes(wrap(n, standardCore("Where"), 0, 1, 4), 1, 7) }),
		vendor("QLinearConcat", 5, math.MaxInt, bindQLinearConcat, "axis"),
		vendor("QGemm", 6, 9, bindQGemm, "alpha", "transA", "transB"),
		vendor("MatMulIntegerToFloat", 4, 7, bindMatMulIntegerToFloat),
		vendor("DynamicQuantizeMatMul", 3, 5, bindDynamicQuantizeMatMul),
		vendor("DynamicQuantizeLSTM", 3, 12, bindDynamicQuantizeLSTM, "activation_alpha", "activation_beta", "activations",
			"clip", "direction", "hidden_size", "input_forget"),
		vendor("QAttention", 5, 9, bindQAttention, "num_heads", "scale", "unidirectional", "mask_filter_value", "do_rotary", "past_present_share_buffer"),
		vendor("QEmbedLayerNormalization", 1, 18, bindQEmbedNorm, "epsilon"),
	)
}

// qLinear returns the form of a standard operator that takes and gives codes. A scale and a zero
// point follow each operand, and those of the result come last.
func qLinear(name string, operands []int, attributes ...string) op {
	result := 3 * len(operands)
	return vendor("QLinear"+name, 1, result+2, func(n node) rules {
		n.refuseFlags("channels_last")
		n.requireInputs(result)
		core := standardCore(name)
		core.Opset = n.int("opset", core.Opset)
		return betweenCodes(wrap(n, core, operands...), 0, result)
	}, attributes...)
}

// betweenCodes decodes the operands from the input first on, and encodes the core's result by the
// scale at the input result and the zero point after it.
func betweenCodes(w wrapper, first, result int) rules {
	return w.rules(typeOf(first), func(c *call) {
		y := w.run(c, func(i int) *tensor.Tensor {
			if i < first {
				return c.in(i)
			}
			return c.decoded(c.in(i), c.in(i+1), c.in(i+2))
		})[0]
		c.quantize(c.out(0), y, orScalar(c.in(result)), orScalar(c.in(result+1)), true)
	})
}

func bindQLinearConcat(n node) rules {
	var operands []int
	for i := 2; i < len(n.Inputs()); i += 3 {
		operands = append(operands, i)
	}
	return betweenCodes(wrap(n, standardCore("Concat"), operands...), 2, 0)
}

// byColumn makes a loop along a product's columns run along inputs with an element for each column.
func byColumn(inputs ...int) func(c *inference, f *Factor) bool {
	return func(c *inference, f *Factor) bool {
		return !slices.ContainsFunc(inputs, func(input int) bool { return !c.cutWith(f, input, c.out[0].Shape, f.Out[0]) })
	}
}

// scaledProduct returns the product of codes, with an optional bias in codes, in real numbers.
func (c *call) scaledProduct(a, aScale, aZero, b, bScale, bZero, bias *tensor.Tensor) *tensor.Tensor {
	sums := c.update(c.multiplyBytes(product{}, a, b, aZero, bZero), plus, bias)
	return c.decoded(sums, c.combine(c.widened(orScalar(aScale)), times, c.widened(orScalar(bScale))), nil)
}

func bindQGemm(n node) rules {
	const a, aScale, aZero, b, bScale, bZero, bias, yScale, yZero = 0, 1, 2, 3, 4, 5, 6, 7, 8
	transposed, alpha := map[int]bool{a: n.flag("transA", false), b: n.flag("transB", false)}, n.float("alpha", 1)
	dtype := func(c *inference) tensor.DType {
		if c.has(yZero) {
			return c.in[yZero].DType
		}
		return tensor.Float32
	}
	return wrap(n, standardCore("Gemm"), a, b, bias).rules(dtype, func(c *call) {
		matrix := func(i int) *tensor.Tensor {
			if transposed[i] {
				return c.transposed(c.in(i), 1, 0)
			}
			return c.in(i)
		}
		y := c.scaledProduct(matrix(a), c.scaled(c.in(aScale), alpha), c.in(aZero), matrix(b), c.in(bScale), c.in(bZero), c.in(bias))
		if c.has(yZero) {
			y = c.quantize(c.out(0), y, orScalar(c.in(yScale)), orScalar(c.in(yZero)), true)
		}
		c.setOut(0, y)
	}).alsoCutting(byColumn(bScale, bZero))
}

func bindMatMulIntegerToFloat(n node) rules {
	const a, b, aScale, bScale, aZero, bZero, bias = 0, 1, 2, 3, 4, 5, 6
	return wrap(n, standardCore("MatMul"), a, b).rules(typeOf(aScale), func(c *call) {
		y := c.scaledProduct(c.in(a), c.in(aScale), c.in(aZero), c.in(b), c.in(bScale), c.in(bZero), nil)
		c.setOut(0, c.convert(c.update(y, plus, c.widened(c.in(bias))), c.in(aScale).DType()))
	}).alsoCutting(byColumn(aScale, bScale, bZero, bias))
}

func bindDynamicQuantizeMatMul(n node) rules {
	const a, b, bScale, bZero, bias = 0, 1, 2, 3, 4
	return wrap(n, standardCore("MatMul"), a, b).rules(typeOf(a), func(c *call) {
		q := c.evalMulti("DynamicQuantizeLinear", nil, 3, c.in(a))
		c.setOut(0, c.update(c.scaledProduct(q[0], q[1], q[2], c.in(b), c.in(bScale), c.in(bZero), nil), plus, c.in(bias)))
	}).alsoCutting(func(c *inference, f *Factor) bool {
		return !f.In[a].Cuts() && byColumn(bScale, bZero, bias)(c, f) // the range of all of A sets its scale
	})
}

// bindDynamicQuantizeLSTM has its weights transposed. Their scales and zero points have a row for
// each direction.
func bindDynamicQuantizeLSTM(n node) rules {
	const wScale, wZero, rScale, rZero = 8, 9, 10, 11
	weights := []struct{ codes, scale, zero int }{{rnnW, wScale, wZero}, {rnnR, rScale, rZero}}
	n.requireInputs(wScale, wZero, rScale, rZero)
	lstm := recurrentLayer(lstmGates, "Sigmoid", "Tanh", "Tanh")(n)
	return rules{
		infer: func(c *inference) {
			plain := *c
			plain.in = slices.Clone(c.in)
			for _, w := range weights {
				plain.in[w.codes].Shape = permuted(c.ranked(w.codes, 3, 3), []int{0, 2, 1})
			}
			lstm.infer(&plain)
		},
		run: func(c *call) {
			c.inferred()
			env := *c.Env
			env.Reused = nil // a decoded weight follows its scale, which may change
			c.Env, c.inputs = &env, slices.Clone(c.inputs)
			for _, w := range weights {
				codes := c.transposed(c.in(w.codes), 0, 2, 1)
				c.inputs[w.codes] = c.decoded(codes, fromAxis(c.in(w.scale), codes, 0), fromAxis(c.in(w.zero), codes, 0))
			}
			lstm.run(c)
		},
		flops: lstm.flops,
	}
}

func bindQAttention(n node) rules {
	const x, weights, bias, xScale, weightScale, mask, xZero, weightZero, past = 0, 1, 2, 3, 4, 5, 6, 7, 8
	w := wrap(n, vendorCore("Attention"), x, weights, bias, mask, past)
	r := w.rules(typeOf(bias), func(c *call) {
		operand := func(i int) *tensor.Tensor {
			if i > weights {
				return c.widened(c.in(i))
			}
			return c.decoded(c.in(i), c.in(xScale+i), c.in(xZero+i))
		}
		for i, y := range w.run(c, operand) {
			if y != nil {
				c.setOut(i, c.convert(y, c.in(bias).DType()))
			}
		}
	})
	infer := r.infer
	r.infer = func(c *inference) {
		c.setDType(1, c.in[bias].DType)
		infer(c)
	}
	r.adapt = shareHeads("num_heads")
	return r.alsoCutting(func(c *inference, f *Factor) bool {
		return c.cutWith(f, weightScale, c.shape(weights), f.In[weights]) && c.cutWith(f, weightZero, c.shape(weights), f.In[weights])
	})
}

func bindQEmbedNorm(n node) rules {
	const firstTable, lastTable, toScale, toZero = 2, 6, 6, 11 // the last two count on from a table
	w := wrap(n, vendorCore("EmbedLayerNormalization"), indexRange(0, 8)...)
	return w.rules(func(*inference) tensor.DType { return tensor.Float32 }, func(c *call) {
		operand := func(i int) *tensor.Tensor {
			if i < firstTable || i > lastTable {
				return c.in(i)
			}
			return c.decoded(c.in(i), c.in(i+toScale), c.in(i+toZero))
		}
		for i, y := range w.run(c, operand) {
			c.setOut(i, y)
		}
	})
}
