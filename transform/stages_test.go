package transform_test

import (
	"slices"
	"testing"

	"github.com/onnxsplit/onnxsplit/internal/plan/program"
	"github.com/onnxsplit/onnxsplit/internal/testaid/onnxtext"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/partition"
	"github.com/onnxsplit/onnxsplit/tensor"
	"github.com/onnxsplit/onnxsplit/transform"
)

// splitAlike splits g, and wants the stages to give what it does.
func splitAlike(t *testing.T, g *ir.Graph, devices int, passes string, inputs feed) *transform.Result {
	t.Helper()
	r := request(t, g, inputs)
	r.Devices = devices
	r.Passes, _ = partition.ParsePasses(passes)
	result, err := transform.Split(t.Context(), r)
	if err != nil {
		t.Fatal(err)
	}
	wantSame(t, "the stages", run(t, g, inputs), runStages(t, result, inputs))
	wantProved(t, g, result.Graph)
	return result
}

func TestATiedTableIsNotTransposed(t *testing.T) {
	const text = "g (int64[B,T] i) => (float[B,T,300] y) { e = Gather(t, i) h = Tanh(e) u = Transpose(t) y = MatMul(h, u) }"
	for _, devices := range []int{1, 3} {
		g := parse(17, text, onnxtext.Weights{"t": onnxtext.Random(0, 300, 16)})
		result := splitAlike(t, g, devices, "split-gather", feed{"i": tensor.Of([]int64{0, 299, 7, 100, -1, 5}, 2, 3)})
		if transposes := countNodes(result.Graph, "Transpose"); transposes > 0 || countNodes(result.Graph, "Gemm") != devices {
			t.Errorf("%d devices: %d transposes", devices, transposes)
		}
		if last := result.Stages[len(result.Stages)-1]; last.Device != program.Host || countNodes(last.Graph, "Reshape") != devices {
			t.Errorf("the last stage is on %d, and the devices would copy their logits", last.Device)
		}
		empty := feed{"i": tensor.New(tensor.Int64, 2, 0)}
		wantSame(t, "no tokens", run(t, g, empty), runStages(t, result, empty))
	}
}

func TestTheHostSlicesInputsAndJoinsOutputs(t *testing.T) {
	g := parse(17, "g (float[N,8,16,16] x) => (float[N,8,16,16] y) { y = Conv<group=8>(x, w) }", onnxtext.Weights{"w": onnxtext.Random(0, 8, 1, 1, 1)})
	result := splitAlike(t, g, 2, "split-conv", feed{"x": onnxtext.Random(1, 2, 8, 16, 16)})
	var devices []int
	for _, s := range result.Stages {
		devices = append(devices, s.Device)
	}
	if !slices.Equal(devices, []int{program.Host, 0, 1, program.Host}) || result.Plan.Traffic != 0 {
		t.Errorf("stages on %v, with %d bytes of traffic", devices, result.Plan.Traffic)
	}
}

func TestOnlyTypesThatNumPyHasPassBetweenStages(t *testing.T) {
	table := tensor.FromValues(tensor.BFloat16, tensor.Values[float64](onnxtext.Random(0, 100, 32)), 100, 32)
	for _, row := range []struct {
		name, text, passes string
		inputs             feed
	}{
		{"bfloat16 is widened", "g (int64[N] i) => (float[N,32] y) { e = Gather(t, i) f = Concat<axis=1>(e, e) y = Cast<to=1>(f) }", "split-gather", feed{"i": tensor.Of([]int64{3, 99})}},
		{
			"float8 stays", `g (float[N,64] x) => (float[N,64] y) <float s = {0.1}> {
			a = MatMul(x, u) q = QuantizeLinear<output_dtype=17>(a, s) d = DequantizeLinear(q, s) n = Softmax(d) y = MatMul(n, v) }`,
			"auto", feed{"x": onnxtext.Random(1, 2, 64)},
		},
	} {
		t.Run(row.name, func(t *testing.T) {
			g := parse(21, row.text, onnxtext.Weights{"t": table, "u": onnxtext.Random(2, 64, 64), "v": onnxtext.Random(3, 64, 64)})
			g.Prune()
			result := splitAlike(t, g, 3, row.passes, row.inputs)
			for _, s := range result.Stages {
				for _, v := range slices.Concat(s.Graph.Required(), s.Graph.Outputs) {
					if v.Type.DType >= tensor.BFloat16 {
						t.Errorf("%s passes as %v", v.Name, v.Type)
					}
				}
			}
			if slices.Min(result.Plan.Weights) < 1024 {
				t.Errorf("the devices hold %v", result.Plan.Weights)
			}
		})
	}
}

func TestAProductThatLosesItsQuantizerIsKeptFromAWrongFusion(t *testing.T) {
	for axis, guards := range map[string]int{"0": 2, "1": 0} {
		g := parse(21, `g (uint8[2,8] q) => (uint8[2,8] y) <float s = {0.5}> {
			x = DequantizeLinear(q, s) w = DequantizeLinear<axis=`+axis+`>(codes, scales) p = MatMul(x, w) y = QuantizeLinear(p, s) }`,
			onnxtext.Weights{"codes": tensor.FromValues(tensor.Int8, slices.Repeat([]int{1}, 64), 8, 8), "scales": tensor.Of(slices.Repeat([]float32{2}, 8))})
		inputs := feed{"q": tensor.FromValues(tensor.Uint8, slices.Repeat([]int{3}, 16), 2, 8)}
		r, product := request(t, g, inputs), g.Nodes[2]
		for _, f := range r.Facts.Factors(product) {
			if f.Name != "summed axis" {
				continue
			}
			result := rewrite(t, r, planFor(r, partition.Member{Node: product, Factor: f, Outer: 1}, 4, 4))
			if wantSame(t, "the stages", run(t, g, inputs), runStages(t, result, inputs)); countNodes(result.Graph, "Sum") == guards {
				guards = -1
			}
		}
		if guards >= 0 {
			t.Errorf("with scales along axis %s, want %d guards", axis, guards)
		}
	}
}
