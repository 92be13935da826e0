package microsoft

import (
	"math"
	"slices"
	"sync"

	"github.com/onnxsplit/onnxsplit/internal/kernel"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops/internal/op"
	"github.com/onnxsplit/onnxsplit/ops/internal/standard"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// The operators on 8-bit codes that ONNX Runtime's quantizers leave in models.
func init() {
	op.Register(
		like("QuantizeLinear"),
		like("DequantizeLinear"),
		qLinear("Add", []int{0, 3}),
		qLinear("Mul", []int{0, 3}),
		qLinear("Sigmoid", []int{0}),
		qLinear("LeakyRelu", []int{0}),
		qLinear("Softmax", []int{0}),
		eitherLayout(qLinear("GlobalAveragePool", []int{0}), 0),
		eitherLayout(qLinear("AveragePool", []int{0}).Taking(op.PerElement(0, floatBytes)), 0),
		vendor("QLinearWhere", 9, 9, func(n op.Node) op.Rules { return betweenCodes(op.Wrap(n, op.StandardCore("Where"), 0, 1, 4), 1, 7) }),
		vendor("QLinearConcat", 5, math.MaxInt, bindQLinearConcat),
		vendor("QGemm", 6, 9, bindQGemm).Taking(qGemmScratch).With(op.Product),
		vendor("MatMulIntegerToFloat", 4, 7, bindMatMulIntegerToFloat).With(op.Product),
		vendor("DynamicQuantizeMatMul", 3, 5, bindDynamicQuantizeMatMul).Taking(op.PerElement(0, 1)).With(op.Product),
		vendor("DynamicQuantizeLSTM", 3, 12, bindDynamicQuantizeLSTM).With(op.Accumulates).Indexing(standard.SequenceLengths).Renewing(5, 1, 6, 2),
		vendor("QAttention", 5, 9, bindQAttention).With(op.Product).Renewing(8, 1),
		vendor("QEmbedLayerNormalization", 1, 18, bindQEmbedNorm).With(op.Singular).Indexing(embeddingIndices...),
	)
}

// qLinear returns the form of a standard operator that takes and gives codes. A scale and a zero
// point follow each operand, and those of the result come last.
func qLinear(name string, operands []int) op.Record {
	result := 3 * len(operands)
	return vendor("QLinear"+name, 1, result+2, func(n op.Node) op.Rules {
		n.RequireInputs(result)
		core := op.StandardCore(name)
		if name == "Softmax" { // whose default axis was another before opset 13
			core.Opset, core.Attrs = min(n.Positive("opset"), core.Opset), ir.Attrs("axis", n.Int("axis", -1))
		}
		return betweenCodes(op.Wrap(n, core, operands...), 0, result)
	})
}

// betweenCodes decodes the operands from the input first on, and encodes the core's result by the
// scale at the input result and the zero point after it.
func betweenCodes(w op.Wrapper, first, result int) op.Rules {
	return w.Rules(op.TypeOf(first), func(c *op.Call) {
		if first == 0 && w.Core.Rules.Row != nil && mapCodes(c, w.Core.Rules.Row, result) {
			return
		}
		y := w.Run(c, func(i int) *tensor.Tensor {
			if i < first {
				return c.In(i)
			}
			return standard.Decoded(c, c.In(i), c.In(i+1), c.In(i+2))
		})[0]
		standard.Quantize(c, c.Out(0), y, standard.OrScalar(c.In(result)), standard.OrScalar(c.In(result+1)), true)
	})
}

// mapCodes does the same for an elementwise core, in pieces that stay in cache. It reports whether the operands suit that.
func mapCodes(c *op.Call, row op.RowLoop, result int) bool {
	const piece = 1024
	out := c.Out(0)
	encoding, suits := standard.CodingOf(c, out.DType(), c.In(result), c.In(result+1))
	var codings []standard.Coding
	for i := 0; i < result; i += 3 {
		coding, ok := standard.CodingOf(c, c.In(i).DType(), c.In(i+1), c.In(i+2))
		codings, suits = append(codings, coding), suits && ok && c.In(i).Len() == out.Len()
	}
	if !suits {
		return false
	}
	c.Pool.For(out.Len(), op.Grain, func(lo, hi int) {
		buffer, memory := kernel.Borrow[float32]((1 + len(codings)) * piece)
		defer memory.Release()
		lanes := make([]op.Lane[float32], len(codings))
		for at := lo; at < hi; at += piece {
			n := min(piece, hi-at)
			for i, coding := range codings {
				lanes[i] = op.Lane[float32]{Data: buffer[(1+i)*piece:][:n], Step: 1}
				coding.Decode(lanes[i].Data, c.In(3 * i).Bytes()[at:])
			}
			row(buffer[:n], lanes)
			encoding.Encode(out.Bytes()[at:][:n], buffer)
		}
	})
	return true
}

func bindQLinearConcat(n op.Node) op.Rules {
	var operands []int
	for i := 2; i < len(n.Inputs()); i += 3 {
		operands = append(operands, i)
	}
	return betweenCodes(op.Wrap(n, op.StandardCore("Concat"), operands...), 2, 0)
}

// keeping returns, for a node's calls, products that pack its input b once if that is the same in each.
func keeping(b int) func(*op.Call) standard.Product {
	weight := new(standard.PackedWeight)
	return func(c *op.Call) standard.Product {
		return standard.Product{Weight: op.Either(c.IsReused(b), weight, nil)}
	}
}

// scaledProduct returns the product of codes, with an optional bias in codes, in real numbers.
func scaledProduct(c *op.Call, p standard.Product, a, aScale, aZero, b, bScale, bZero, bias *tensor.Tensor) *tensor.Tensor {
	sums := standard.Update(c, standard.MultiplyBytes(c, p, a, b, aZero, bZero), standard.Plus, bias)
	return standard.Decoded(c, sums, standard.Combine(c, c.Widened(standard.OrScalar(aScale)), standard.Times, c.Widened(standard.OrScalar(bScale))), nil)
}

func bindQGemm(n op.Node) op.Rules {
	const a, aScale, aZero, b, bScale, bZero, bias, yScale, yZero = 0, 1, 2, 3, 4, 5, 6, 7, 8
	transposed, alpha := map[int]bool{a: n.Flag("transA", false), b: n.Flag("transB", false)}, n.Float("alpha", 1)
	dtype := func(c *op.Inference) tensor.DType {
		if c.Has(yZero) {
			return c.In[yZero].DType
		}
		return tensor.Float32
	}
	var once sync.Once
	var turned *tensor.Tensor
	product := keeping(b)
	return op.Wrap(n, op.StandardCore("Gemm"), a, b, bias).Rules(dtype, func(c *op.Call) {
		matrix := func(i int) *tensor.Tensor {
			switch {
			case !transposed[i]:
				return c.In(i)
			case i == b && c.IsReused(b):
				once.Do(func() { turned = tensor.Clone(c.Transposed(c.In(b), 1, 0)).(*tensor.Tensor) })
				return turned
			}
			return c.Transposed(c.In(i), 1, 0)
		}
		y := scaledProduct(c, product(c), matrix(a), standard.Scaled(c, c.In(aScale), alpha), c.In(aZero), matrix(b), c.In(bScale), c.In(bZero), c.In(bias))
		if c.Has(yZero) {
			y = standard.Quantize(c, c.Out(0), y, standard.OrScalar(c.In(yScale)), standard.OrScalar(c.In(yZero)), true)
		}
		c.SetOut(0, y)
	}).AlsoCutting(op.LikeResult(bScale, bZero))
}

func bindMatMulIntegerToFloat(n op.Node) op.Rules {
	const a, b, aScale, bScale, aZero, bZero, bias = 0, 1, 2, 3, 4, 5, 6
	product := keeping(b)
	return op.Wrap(n, op.StandardCore("MatMul"), a, b).Rules(op.TypeOf(aScale), func(c *op.Call) {
		y := scaledProduct(c, product(c), c.In(a), c.In(aScale), c.In(aZero), c.In(b), c.In(bScale), c.In(bZero), nil)
		c.SetOut(0, c.Convert(standard.Update(c, y, standard.Plus, c.Widened(c.In(bias))), c.In(aScale).DType()))
	}).AlsoCutting(op.LikeResult(aScale, bScale, bZero, bias))
}

func bindDynamicQuantizeMatMul(n op.Node) op.Rules {
	const a, b, bScale, bZero, bias = 0, 1, 2, 3, 4
	product := keeping(b)
	return op.Wrap(n, op.StandardCore("MatMul"), a, b).Rules(op.TypeOf(a), func(c *op.Call) {
		q := c.EvalMulti("DynamicQuantizeLinear", nil, 3, c.In(a))
		c.SetOut(0, standard.Update(c, scaledProduct(c, product(c), q[0], q[1], q[2], c.In(b), c.In(bScale), c.In(bZero), nil), standard.Plus, c.In(bias)))
	}).AlsoCutting(func(c *op.Inference, f *op.Factor) bool {
		return !f.In[a].Cuts() && op.LikeResult(bScale, bZero, bias)(c, f) // the range of all of A sets its scale
	})
}

// bindDynamicQuantizeLSTM has its weights transposed. Their scales and zero points have a row for
// each direction.
func bindDynamicQuantizeLSTM(n op.Node) op.Rules {
	const wScale, wZero, rScale, rZero = 8, 9, 10, 11
	weights := []struct{ codes, scale, zero int }{{standard.RnnW, wScale, wZero}, {standard.RnnR, rScale, rZero}}
	n.RequireInputs(wScale, wZero, rScale, rZero)
	lstm := standard.RecurrentLayer(standard.LstmGates, "Sigmoid", "Tanh", "Tanh")(n)
	return op.Rules{
		Infer: func(c *op.Inference) {
			plain := *c
			plain.In = slices.Clone(c.In)
			for _, w := range weights {
				plain.In[w.codes].Shape = op.Permuted(c.Ranked(w.codes, 3, 3), []int{0, 2, 1})
			}
			lstm.Infer(&plain)
		},
		Run: func(c *op.Call) {
			c.Inferred()
			env := *c.Env
			env.Reused = nil // a decoded weight follows its scale, which may change
			c.Env, c.Inputs = &env, slices.Clone(c.Inputs)
			for _, w := range weights {
				codes := c.Transposed(c.In(w.codes), 0, 2, 1)
				c.Inputs[w.codes] = standard.Decoded(c, codes, op.FromAxis(c.In(w.scale), codes, 0), op.FromAxis(c.In(w.zero), codes, 0))
			}
			lstm.Run(c)
		},
		Flops:   lstm.Flops,
		Scratch: lstm.Scratch,
	}
}

func bindQAttention(n op.Node) op.Rules {
	const x, weights, bias, xScale, weightScale, mask, xZero, weightZero, past = 0, 1, 2, 3, 4, 5, 6, 7, 8
	w := op.Wrap(n, op.MicrosoftCore("Attention"), x, weights, bias, mask, past)
	r := w.Rules(op.TypeOf(bias), func(c *op.Call) {
		operand := func(i int) *tensor.Tensor {
			if i > weights {
				return c.Widened(c.In(i))
			}
			return standard.Decoded(c, c.In(i), c.In(xScale+i), c.In(xZero+i))
		}
		for i, y := range w.Run(c, operand) {
			if y != nil {
				c.SetOut(i, c.Convert(y, c.In(bias).DType()))
			}
		}
	})
	infer := r.Infer
	r.Infer = func(c *op.Inference) {
		c.SetDType(1, c.In[bias].DType)
		infer(c)
	}
	r.Adapt = standard.ShareHeads("num_heads")
	return r.AlsoCutting(func(c *op.Inference, f *op.Factor) bool {
		c.CutWith(f, weightScale, c.Shape(weights), f.In[weights])
		c.CutWith(f, weightZero, c.Shape(weights), f.In[weights])
		return f.Name == "heads" // the input may be quantized as a whole
	})
}

func bindQEmbedNorm(n op.Node) op.Rules {
	const firstTable, lastTable, toScale, toZero = 2, 6, 6, 11 // the last two count on from a table
	w := op.Wrap(n, op.MicrosoftCore("EmbedLayerNormalization"), op.IndexRange(0, 8)...)
	return w.Rules(func(*op.Inference) tensor.DType { return tensor.Float32 }, func(c *op.Call) {
		operand := func(i int) *tensor.Tensor {
			if i < firstTable || i > lastTable {
				return c.In(i)
			}
			return standard.Decoded(c, c.In(i), c.In(i+toScale), c.In(i+toZero))
		}
		for i, y := range w.Run(c, operand) {
			c.SetOut(i, y)
		}
	})
}
