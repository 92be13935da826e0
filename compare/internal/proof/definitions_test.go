package proof

import (
	"fmt"
	"math"
	"strings"
	"testing"

	"github.com/onnxsplit/onnxsplit/compare/internal/eval"
	"github.com/onnxsplit/onnxsplit/internal/testaid/onnxtext"
	"github.com/onnxsplit/onnxsplit/internal/testaid/opstest"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// TestDefinitions runs every spelling of every operator that has one, beside the operator.
func TestDefinitions(t *testing.T) {
	const inputs = "float[2,3,8] x, float[2,3,8] skip, float[3,8] m, float[1,2,5,5] image, float[2,4,8] keys"
	weights := onnxtext.Weights{
		"w": onnxtext.Random(1, 8, 200), "stored": onnxtext.Random(2, 200, 8), "c": onnxtext.Random(3, 200), "g": onnxtext.Random(4, 8), "h": onnxtext.Random(5, 8),
		"filter": onnxtext.Random(6, 2, 2, 1, 1), "packed": onnxtext.Random(7, 5, 8), "last": tensor.Of([]int64{-1}), "words": onnxtext.Random(8, 9, 8),
		"scale": tensor.Scalar[float32](0.05), "wide": tensor.Scalar[float32](0.5), "zero": tensor.Scalar[uint8](120), "one": tensor.Of([]int64{1}), "first": tensor.Of([]int64{0}),
	}
	cases := []string{
		"y = Softmax<axis=1>(x)", "y = LogSoftmax(x)", "half = Cast<to=10>(x) y = Softmax(half)", "y = ReduceLogSumExp<keepdims=0>(x, last)",
		"y = ArgMax<keepdims=0, axis=1>(x)", "y = ArgMin<keepdims=0, select_last_index=1>(x)", "a = Abs(x) y = ReduceLogSum(a, last)",
		"t = Transpose(stored) y = MatMul(x, t)", "t = Transpose(stored) y = MatMul(m, t)", "p = MatMul(x, w) y = Add(c, p)",
		"t = Transpose(stored) y = Gemm<alpha=0.5, beta=3.0>(m, t, c)", "t = Transpose(w) y = Gemm<transB=1, beta=0.0>(m, t, c)", "y = Gemm<transA=1>(m, m)",
		"a = QuantizeLinear(x, scale, zero) b = QuantizeLinear(w, scale, zero) y = QLinearMatMul(a, scale, zero, b, scale, zero, wide, zero)",
		"y = ai.graphcore.BSMatMul<matrix_dims=[3,8,4], block_size=[1,4,2], sparsity_mask=[1,0,1,1,0,1,0,1]>(x, packed)",
		"y = ai.graphcore.BSMatMul<matrix_dims=[3,8,4], block_size=[1,4,2], sparsity_mask=[1,0,1,1,0,1,0,1], transpose_rhs=1>(x, packed)",
		"k = Transpose<perm=[0,2,1]>(keys) y = ai.graphcore.BSMatMul<matrix_dims=[3,8,4], block_size=[3,4,2], sparsity_mask=[1,0,1,1], bsmatmul_type=1>(x, k)",
		"y = com.microsoft.FusedMatMul<alpha=0.25, transB=1>(x, keys)", "y = com.microsoft.FusedMatMul<alpha=0.3, transA=1>(x, skip)",
		`y = com.microsoft.FusedGemm<activation="Relu", transB=1>(m, stored, c)`, `y = com.microsoft.FusedConv<activation="Tanh">(image, filter, , image)`,
		"y = Gelu(x)", `y = Gelu<approximate="tanh">(x)`, "y = com.microsoft.Gelu(x)", "y = com.microsoft.BiasGelu(x, g)", "y = com.microsoft.FastGelu(x, g)",
		"y = com.microsoft.QuickGelu(x)", "y = LayerNormalization<epsilon=0.3>(x, g, h)", "y = LayerNormalization<axis=1>(x, m)", "y = RMSNormalization<epsilon=0.2>(x, g)",
		"y = SimplifiedLayerNormalization<epsilon=0.2>(x, g)", "y, , , sum = com.microsoft.SkipLayerNormalization<epsilon=0.1>(x, skip, g, h, g)",
		"y, , , sum = com.microsoft.SkipSimplifiedLayerNormalization(x, skip, g, h)",
		"a = ArgMax<keepdims=0, axis=2>(x) i = Cast<to=6>(a) y, n = com.microsoft.EmbedLayerNormalization(i, , words, stored, , g, h)",
	}
	for name := range combiners {
		cases = append(cases, fmt.Sprintf("half = Cast<to=10>(x) y = %s<keepdims=0>(half, last)", name))
	}
	// The first is tried within its loop by TestRewrites, and the second shares the definition of its float twin.
	tried := map[string]bool{"Gather": true, "com.microsoft::QEmbedLayerNormalization": true}
	for _, body := range append(cases, "y = ReduceL2(x, last)") {
		g := onnxtext.MustParse(`<ir_version: 10, opset_import: ["": 23, "com.microsoft": 1, "ai.graphcore": 1]> g (`+inputs+") => (float[] y) {"+body+"}", weights).Graph
		runner := eval.Runner{Context: t.Context(), Threads: 1}
		p := newProver(Problem{Source: g, Second: &ir.Graph{}, Leader: func(v *ir.Value) *ir.Value { return v }, Runner: runner}, &ledger{}, nil)
		p.run()
		feed, spellings := eval.Feed{}, 0
		for i, v := range g.Inputs {
			shape, _ := v.Type.Shape.Ints()
			feed[p.of(v).value.Name] = onnxtext.Random(20+i, shape...)
		}
		evaluate := func(v *ir.Value) *tensor.Tensor {
			results, err := runner.Run(eval.Cone([]*ir.Value{v}, nil), feed)
			if err != nil {
				t.Fatalf("%s: %v", body, err)
			}
			return results[0].(*tensor.Tensor)
		}
		for _, n := range p.graph.Nodes {
			for _, v := range n.Outputs() {
				own := p.terms[v]
				if own == nil {
					continue
				}
				for _, f := range append(own.forms, form{of: own.same}) {
					if f.of == nil || !f.whole() {
						continue
					}
					want := evaluate(f.of.value)
					if err := opstest.Close(evaluate(v), want, max(1e-5, 2*want.DType().Epsilon()), max(1e-5, math.Sqrt(want.DType().Epsilon())/100)); err != nil {
						t.Errorf("%s: the spelling that ends in %s: %v", body, n.Op, err)
					}
					if f.of.find() == p.of(g.Outputs[0]) {
						spellings++
					}
				}
			}
		}
		if tried[g.Outputs[0].Producer().OpName()] = true; spellings == 0 {
			t.Errorf("%s has no spelling", strings.TrimSpace(body))
		}
	}
	for name := range definitions {
		if !tried[name] {
			t.Errorf("no case has %s", name)
		}
	}
}
