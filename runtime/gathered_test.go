package runtime

import (
	"context"
	"slices"
	"strings"
	"testing"

	"github.com/onnxsplit/onnxsplit/internal/onnxtext"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/tensor"
)

func TestGatheredProductsAreOneStepWithTheSameBits(t *testing.T) {
	ints := func(values ...int64) *tensor.Tensor { return tensor.Of(values) }
	weights := onnxtext.Weights{
		"w0": onnxtext.Random(1, 2, 5, 8), "i0": ints(0, 2, 1, 2), "s0": ints(2, 8, -1),
		"w1": onnxtext.Random(2, 1, 5, 12), "i1": ints(2, 0, 1), "s1": ints(1, 12, -1),
		"pads": ints(0, 0, 0, 1, 0, 0), "front": ints(1, 0, 0, 0, 0, 0), "order": ints(3, 0, 2, 1), "twice": ints(0, 0, 1), "one": tensor.Scalar[float32](1),
	}
	const products = "g0 = Gather(x, i0)\nr0 = Reshape(g0, s0)\na = MatMul(w0, r0)\ng1 = Gather(x, i1)\nr1 = Reshape(g1, s1)\nb = MatMul(w1, r1)\n"
	for rest, steps := range map[string]int{
		"p = Pad(b, pads)\nc = Concat<axis=0>(a, p)\ny = Gather(c, order)": 1,
		"c = Concat<axis=0>(a, b)\ny = Gather(c, twice)":                   2,
		"p = Pad(b, pads, one)\ny = Concat<axis=0>(a, p)":                  4,
		"p = Pad(b, front)\ny = Concat<axis=0>(a, p)":                      4,
		"y = Concat<axis=0>(a, b, a)":                                      3,
		"p = Pad(b, pads)\ny = Concat<axis=1>(a, p)":                       3,
	} {
		text := `<ir_version: 8, opset_import: ["": 17]> g (float[?,?,?] x) => (float[?,?,?] y) {` + products + rest + "}"
		g := onnxtext.MustParse(text, weights).Graph
		// A weight that a caller may override is not fused.
		plain := onnxtext.MustParse(strings.Replace(text, "] x)", "] x, float[2,5,8] w0, float[1,5,12] w1)", 1), weights).Graph
		for _, shape := range [][]int{{3, 4, 70}, {3, 2, 6}, {4, 4, 0}, {2, 4, 3}, {3, 3, 1}} {
			results := func(g *ir.Graph) ([]tensor.Value, error) {
				p, err := Compile(g, Options{})
				if err != nil {
					t.Fatal(err)
				}
				return p.Run(context.Background(), map[string]tensor.Value{"x": onnxtext.Random(3, shape...)})
			}
			got, err := results(g)
			want, wantErr := results(plain)
			if (err == nil) != (wantErr == nil) || err == nil && !got[0].(*tensor.Tensor).Identical(want[0].(*tensor.Tensor)) {
				t.Errorf("%q on %v: %v and %v, want %v and %v", rest, shape, got, err, want, wantErr)
			}
		}
		g.Prune()
		fuseGathered(g)
		if g.Prune(); len(g.Nodes) != steps || slices.ContainsFunc(g.Nodes, func(n *ir.Node) bool { return n.Is("Reshape") }) {
			t.Errorf("%q takes the steps %v, want %d", rest, g.Nodes, steps)
		}
	}
}
