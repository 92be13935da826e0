package transform_test

import (
	"testing"

	"github.com/onnxsplit/onnxsplit/internal/testaid/onnxtext"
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
		wantProved(t, model.Graph, g)
		if !run(t, g, inputs)[0].(*tensor.Tensor).Identical(run(t, model.Graph, inputs)[0].(*tensor.Tensor)) {
			t.Error("the result changed")
		}
	}
}

func TestTheLookupOfABagLeavesItsLoop(t *testing.T) {
	const text = `g (int64[N] i, int64[3] bounds) => (float[2,8] y) {
		y = Loop(two, yes) <body = bag (int64 round, bool on) => (bool again, float[8] mean) {
			r = Reshape(round, one) next = Add(r, one) from = Gather(bounds, r) to = Gather(bounds, next)
			own = Slice(i, from, to, zero) rows = Gather(table, own)
			mean = ReduceMean<axes=[0], keepdims=0>(rows) again = Identity(on) }> }`
	model := onnxtext.MustParse(`<ir_version: 8, opset_import: ["": 17]> `+text, onnxtext.Weights{
		"table": onnxtext.Random(1, 50, 8), "two": tensor.Scalar[int64](2), "yes": tensor.Scalar(true),
		"zero": tensor.Of([]int64{0}), "one": tensor.Of([]int64{1}),
	})
	g, inputs := transform.Prepare(model), feed{"i": tensor.Of([]int64{49, 0, 7, -7, 3}), "bounds": tensor.Of([]int64{0, 2, 5})}
	for _, v := range g.Initializers {
		if v.Name == "table" && (len(v.Uses()) != 1 || v.Uses()[0].Node.Graph() != g) {
			t.Errorf("the table is read by %v", v.Readers())
		}
	}
	wantProved(t, model.Graph, g)
	if !run(t, g, inputs)[0].(*tensor.Tensor).Identical(run(t, model.Graph, inputs)[0].(*tensor.Tensor)) {
		t.Error("the result changed")
	}
}
