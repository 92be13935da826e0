package infer_test

import (
	"testing"

	"github.com/onnxsplit/onnxsplit/internal/testaid/onnxtext"
	"github.com/onnxsplit/onnxsplit/ops"
)

func TestDeduceDeclaresOnlyWhatFollows(t *testing.T) {
	for nodes, rank := range map[string]int{
		"r = Relu(u) y = MatMul(r, w)":               3,
		"s = Add(u, bias) y = Softmax(s)":            3,
		"m = MatMul(u, w) s = Add(m, x) y = Relu(s)": -1, // u may be broadcast
		"y = MatMul(u, x)":                           -1,
		"y = Reshape(u, shape)":                      -1,
	} {
		g := onnxtext.MustParse("g (float[2,4,4] x, float[4] bias, int64[3] shape) => (float[2,4,4] y) { u = Magic(x) "+nodes+" }",
			onnxtext.Weights{"w": onnxtext.Random(0, 4, 4)}).Graph
		ops.Deduce(g)
		if got := g.Nodes[0].Output(0).Type; got.Declarable() != (rank >= 0) || len(got.Shape) != max(rank, 0) {
			t.Errorf("%s: u is %v, want rank %d", nodes, got, rank)
		}
	}
}
