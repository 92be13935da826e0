package transform_test

import (
	"testing"

	"github.com/onnxsplit/onnxsplit/internal/onnxtext"
	"github.com/onnxsplit/onnxsplit/tensor"
	"github.com/onnxsplit/onnxsplit/transform"
)

func TestALargeWordTableLeavesItsFusedLayer(t *testing.T) {
	const text = `<ir_version: 8, opset_import: ["": 11, "com.microsoft": 1]> g (int32[B,S] i) => (float[B,S,8] y) {
		y, m = com.microsoft.EmbedLayerNormalization(i, , words, places, , k, k) }`
	for places, reader := range map[int]string{3: "Gather", 400: "EmbedLayerNormalization"} {
		model := onnxtext.MustParse(text, onnxtext.Weights{
			"words": onnxtext.Random(1, 50, 8), "places": onnxtext.Random(2, places, 8), "k": onnxtext.Random(3, 8),
		})
		g, inputs := transform.Prepare(model), feed{"i": tensor.Of([]int32{49, 0, 7, 7, 3, 20}, 2, 3)}
		for _, v := range g.Initializers {
			if v.Name == "words" && v.Readers()[0].Op != reader {
				t.Errorf("beside %d places, the table is read by %v", places, v.Readers())
			}
		}
		if !run(t, g, inputs)[0].(*tensor.Tensor).Identical(run(t, model.Graph, inputs)[0].(*tensor.Tensor)) {
			t.Error("the result changed")
		}
	}
}
