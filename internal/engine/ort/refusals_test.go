package ort_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/onnxsplit/onnxsplit/internal/engine/ort"
	"github.com/onnxsplit/onnxsplit/internal/testaid/onnxtext"
	"github.com/onnxsplit/onnxsplit/ops"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// ONNX Runtime 1.32 runs the first node of each row, and refuses the second or gives it another shape.
func TestRefusals(t *testing.T) {
	weights := onnxtext.Weights{
		"k": onnxtext.Random(1, 2, 2, 3, 3), "w": onnxtext.Random(2, 1, 8, 8), "g": onnxtext.Random(3, 8), "unit": tensor.Scalar[float32](1),
		"vector": tensor.Of([]int64{-1}), "scalar": tensor.Scalar[int64](-1), "near": tensor.Of([]int64{0, 0, 7, 0, 0, 0, 0, 0}), "far": tensor.Of([]int64{0, 0, 8, 0, 0, 0, 0, 0}),
		"space": tensor.Of([]float32{1, 1, 2, 2}), "channels": tensor.Of([]float32{1, 2, 1, 2}), "three": tensor.Of([]float32{1, 2, 2}),
	}
	for _, c := range [][3]string{
		{"Reshape(x, vector)", "Reshape(x, scalar)", "0 axes in operand 1"},
		{"ReduceMax(x, vector)", "ReduceMax(x, scalar)", "0 axes in operand 1"},
		{"com.microsoft.BiasGelu(x, g)", "com.microsoft.BiasGelu(x, unit)", "0 axes in operand 1"},
		{"com.microsoft.SkipLayerNormalization(s, s, g)", "com.microsoft.SkipLayerNormalization(x, x, g)", "4 axes in operand 0"},
		{`Conv<auto_pad="NOTSET", pads=[0,0,0,0]>(x, k)`, `Conv<auto_pad="VALID", pads=[0,0,0,0]>(x, k)`, "auto_pad and pads"},
		{`ConvTranspose<auto_pad="SAME_UPPER", dilations=[2,2]>(x, k)`, `Conv<auto_pad="SAME_UPPER", dilations=[2,2]>(x, k)`, "dilations"},
		{`MaxPool<kernel_shape=[3,3], auto_pad="SAME_UPPER">(x)`, `MaxPool<kernel_shape=[3,3], auto_pad="SAME_UPPER", dilations=[2,2]>(x)`, "dilations"},
		{"AveragePool<kernel_shape=[2,2], pads=[1,1,1,1]>(x)", "AveragePool<kernel_shape=[2,2], pads=[1,1,1,2]>(x)", "as long as the window"},
		{`com.microsoft.FusedConv<activation="Tanh">(x, k)`, `com.microsoft.FusedConv<activation="Softplus">(x, k)`, "Softplus"},
		{`Resize<mode="linear">(x, , space)`, `Resize<mode="linear">(x, , channels)`, "along these axes"},
		{`Resize<mode="linear">(s, , three)`, `Resize<mode="cubic">(s, , three)`, "along these axes"},
		{"RNN<hidden_size=8>(s, w, w)", "RNN<hidden_size=8, layout=1>(s, w, w)", "batch first"},
		{"LRN<size=3>(x)", "LRN<size=2>(x)", "even"},
		{"Split<num_outputs=1>(x)", "Split(x)", "neither"},
		{`Pad<mode="reflect">(x, near)`, `Pad<mode="reflect">(x, far)`, "reflection"},
	} {
		for i, node := range c[:2] {
			const text = `<ir_version: 9, opset_import: ["": 18, "com.microsoft": 1]> g (float[N,2,8,8] x, float[N,3,8] s) => (float[] y) { y = %s }`
			g := onnxtext.MustParse(fmt.Sprintf(text, node), weights).Graph
			facts, _ := ops.Infer(g, nil)
			if got := ort.Refusal(g.Nodes[0], facts); i == 0 && got != "" || i == 1 && !strings.Contains(got, c[2]) {
				t.Errorf("%s: got %q", node, got)
			}
		}
	}
}
