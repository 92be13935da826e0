package bounds_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/onnxsplit/onnxsplit/compare/internal/bounds"
	"github.com/onnxsplit/onnxsplit/compare/internal/elements"
	"github.com/onnxsplit/onnxsplit/compare/internal/eval"
	"github.com/onnxsplit/onnxsplit/compare/internal/generate"
	"github.com/onnxsplit/onnxsplit/internal/testaid/onnxtext"
	"github.com/onnxsplit/onnxsplit/ops"
	"github.com/onnxsplit/onnxsplit/tensor"
)

func TestNoRunLeavesTheBounds(t *testing.T) {
	steps := []string{
		"# = Add($, @)", "# = Sub($, @)", "# = Mul($, @)", "# = Div($, @)", "# = Max($, @)", "# = Min($, @)", "# = Neg($)", "# = Abs($)", "# = Relu($)",
		"# = Sigmoid($)", "# = Tanh($)", "# = Floor($)", "# = Sin($)", "# = Softmax($)", "# = Clip($, , g0)", "# = MatMul($, w)", "# = Gemm<alpha=-2.0, transB=1>($, w, g)",
		"# = LayerNormalization($, g, g)", "#p = Less($, @) # = Cast<to=1>(#p)", "#p = GreaterOrEqual($, g0) #q = Not(#p) # = Where(#q, $, @)",
		"#i = Cast<to=3>($) #j = Mul(#i, #i) # = Cast<to=1>(#j)", "#p = Cast<to=9>($) # = Cast<to=1>(#p)",
		"#s = Shape<end=1>($) #h = Div(#s, two) #f = Cast<to=1>(#h) # = Add($, #f)",
		"#i = ArgMax<axis=-1>($) #f = Cast<to=1>(#i) # = Add($, #f)", "# = CumSum($, first)", "# = CumSum<exclusive=1>($, last)",
		"#s = Shape<end=1>($) #n = Squeeze(#s) #r = Range(last, #n, one) #m = ReduceMax(#r) #f = Cast<to=1>(#m) # = Add($, #f)",
	}
	weights := onnxtext.Weights{"w": onnxtext.Random(1, 4, 4), "g": onnxtext.Random(2, 4), "g0": tensor.Scalar[float32](0.5), "two": tensor.Of([]int64{2}),
		"first": tensor.Scalar[int64](0), "one": tensor.Scalar[int64](1), "last": tensor.Scalar[int64](-1)}
	r, finite := rand.New(rand.NewPCG(1, 2)), 0
	const graphs = 300
	for range graphs {
		body, names := "", []string{"x"}
		for i := range 4 {
			name := fmt.Sprint("v", i)
			body += strings.NewReplacer("#", name, "$", names[i], "@", names[r.IntN(i+1)]).Replace(steps[r.IntN(len(steps))]) + "\n"
			names = append(names, name)
		}
		g := onnxtext.MustParse("g (float[N,4] x) => (float[N,4] v3) {"+body+"}", weights).Graph
		facts, _ := ops.Infer(g, nil)
		within := generate.Range{Lo: 6*r.Float64() - 4}
		within.Hi = within.Lo + 4*r.Float64()
		want := bounds.New(facts, map[string]generate.Range{"x": within, "N": {Lo: 60, Hi: 64}}).Of(g.Outputs[0])
		x := make([]float64, 64*4)
		for i := range x {
			x[i] = within.Lo + (within.Hi-within.Lo)*min(max(3*r.Float64()-1, 0), 1)
		}
		y, err := eval.Runner{Context: t.Context()}.Run(g, eval.Feed{"x": tensor.FromValues(tensor.Float32, x, 64, 4)})
		if err != nil {
			t.Fatal(err)
		}
		for _, got := range elements.Floats(elements.Flatten(y[0])) {
			if slack := 1e-4 * (1 + math.Abs(got)); got < want.Lo-slack || got > want.Hi+slack {
				t.Fatalf("%v is outside %v for x in %v:\n%s", got, want, within, body)
			}
		}
		if elements.Finite(want.Hi - want.Lo) {
			finite++
		}
	}
	if finite < graphs*3/4 {
		t.Errorf("only %d of %d results are bounded", finite, graphs)
	}
}
