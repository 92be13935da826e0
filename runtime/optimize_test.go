package runtime_test

import (
	"slices"
	"testing"

	"github.com/onnxsplit/onnxsplit/internal/testaid/onnxtext"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/runtime"
	"github.com/onnxsplit/onnxsplit/tensor"
)

func TestWeightsAreDecodedWhenNeededOrOnce(t *testing.T) {
	var events []string
	weight := func(name string) *tensor.Weight {
		return tensor.Computed(tensor.Float32, []int{2000}, func() *tensor.Tensor {
			events = append(events, name)
			return onnxtext.Random(1, 2000)
		})
	}
	g := graphOf("g (float[2000] x) => (y) <float[1] a = {0}, float[1] b = {0}> { p = Softmax(a)\nq = Softmax(b)\ns = Add(x, p)\ny = Add(s, q) }")
	g.Initializers[0].Weight, g.Initializers[1].Weight = weight("a"), weight("b")
	observe := func(v *ir.Value, _ tensor.Value) error {
		events = append(events, v.Name)
		return nil
	}
	var results []string
	for prepare, want := range map[bool][]string{false: {"a", "s", "b", "a", "s", "b"}, true: {"a", "b", "s", "s"}} {
		events = nil
		p := must(runtime.Compile(g, runtime.Options{Prepare: prepare, Watch: g.Nodes[2].Outputs(), Observe: observe}))
		for range 2 {
			results = append(results, show(must(p.Run(t.Context(), feed{"x": onnxtext.Random(2, 2000)}))))
		}
		if !slices.Equal(events, want) {
			t.Errorf("with Prepare %v the order is %v, want %v", prepare, events, want)
		}
	}
	if len(slices.Compact(results)) != 1 {
		t.Error("the results differ")
	}
}

func TestOnlyRecycledOutputsAreWrittenOver(t *testing.T) {
	p := compile("g (float[2] x) => (y) { y = Neg(x) }", runtime.Options{Prepare: true})
	run := func(x float32) []tensor.Value { return must(p.Run(t.Context(), feed{"x": floats(x, x)})) }
	kept, recycled := run(1), run(2)
	p.Recycle(recycled)
	p.Recycle(recycled)
	if got := show(slices.Concat(run(3), run(4), kept, recycled)); got != "[-3 -3] [-4 -4] [-1 -1] [-3 -3]" {
		t.Errorf("got %s", got)
	}
}

// Shapes are remembered from the second run on, and must be forgotten when they or the sizes change.
func TestShapesMayChangeBetweenRuns(t *testing.T) {
	g := graphOf(`g (float[?,8] x, int64[3] s, float[?,?] gate) => (y, z, found) {
		q = Reshape(x, s) k = Transpose<perm=[0,2,1]>(q) a = MatMul(q, k) p = Softmax(a) y = MatMul(p, q)
		z = Expand(y, s) found = NonZero(gate) }`)
	p := must(runtime.Compile(g, runtime.Options{}))
	for round, sizes := range [][]int64{{2, 3, 8}, {2, 3, 8}, {2, 3, 8}, {3, 2, 8}, {3, 2, 8}, {3, 4, 8}, {2, 3, 8}} {
		inputs := feed{
			"x": onnxtext.Random(3, int(sizes[0]*sizes[1]), 8), "s": tensor.Of(sizes),
			"gate": floats(1, 0, float32(round%2), 1).Reshape(2, 2),
		}
		got, want := must(p.Run(t.Context(), inputs)), must(must(runtime.Compile(g, runtime.Options{})).Run(t.Context(), inputs))
		if !slices.EqualFunc(tensors(got), tensors(want), (*tensor.Tensor).Identical) {
			t.Errorf("run %d gives %v, want %v", round, got, want)
		}
	}
}
