package microsoft_test

import (
	"math"
	"testing"

	"github.com/onnxsplit/onnxsplit/internal/testaid/onnxtext"
	"github.com/onnxsplit/onnxsplit/ops/internal/optest"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// ONNX Runtime runs these forms only on a GPU, so the expected values are the formulas of its schema.
func TestTheGatesOfExperts(t *testing.T) {
	silu := func(x float64) float64 { return x / (1 + math.Exp(-x)) }
	gelu := func(x float64) float64 { return x / 2 * (1 + math.Tanh(math.Sqrt(2/math.Pi)*(x+0.044715*x*x*x))) }
	// One token of 1 goes through one expert, so the inner layer is the weights, and down adds it up.
	for node, want := range map[string]float64{
		`<activation_type="relu2">(x, x, two, , down)`:                                      0.25,
		`<activation_type="silu">(x, x, two, , down, , third)`:                              silu(0.5)*3 + silu(-1)*4,
		`<activation_type="swiglu", activation_beta=1.0>(x, x, two, , down, , third)`:       silu(0.5)*4 + silu(-1)*5,
		`<activation_type="swiglu", swiglu_fusion=2, swiglu_limit=2.5>(x, x, four, , down)`: silu(0.5)*2 + silu(-1)*2.5,
		`<activation_type="geglu", swiglu_fusion=1>(x, x, four, , down)`:                    gelu(0.5)*-1 + gelu(2)*3,
		`<activation_type="geglu", swiglu_fusion=2>(x, x, four, , down)`:                    gelu(0.5)*2 + gelu(-1)*3,
	} {
		g := onnxtext.MustParse(`<ir_version: 10, opset_import: ["": 21, "com.microsoft": 1]> g () => (float[1,1] y) { y = com.microsoft.MoE`+node+" }", onnxtext.Weights{
			"x": tensor.Of([]float32{1}, 1, 1), "down": tensor.Of([]float32{1, 1}, 1, 1, 2), "two": tensor.Of([]float32{0.5, -1}, 1, 2, 1),
			"third": tensor.Of([]float32{3, 4}, 1, 2, 1), "four": tensor.Of([]float32{0.5, -1, 2, 3}, 1, 4, 1),
		}).Graph
		results, err := optest.Execute(t, g.Nodes[0])
		if err != nil {
			t.Fatalf("%s: %v", node, err)
		}
		if got := tensor.Values[float64](results[0].(*tensor.Tensor))[0]; math.Abs(got-want) > 1e-5 {
			t.Errorf("%s: got %v, want %v", node, got, want)
		}
	}
}
