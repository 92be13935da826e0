package partition_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/onnxsplit/onnxsplit/internal/plan/reduction"
	"github.com/onnxsplit/onnxsplit/internal/testaid/onnxtext"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
	"github.com/onnxsplit/onnxsplit/partition"
	"github.com/onnxsplit/onnxsplit/partition/target"
	"github.com/onnxsplit/onnxsplit/transform"
)

const blockBytes = 2 * 64 * 512 * 4

// blocks is a chain of feed-forward blocks with norms and residuals, on so many rows, for the goal Latency on CPU cores.
func blocks(count, rows, devices int) partition.Request {
	weights, body := onnxtext.Weights{"gain": onnxtext.Random(0, 64)}, "v0 = Identity(x)\n"
	for i := range count {
		weights[fmt.Sprint("up", i)], weights[fmt.Sprint("down", i)] = onnxtext.Random(i, 64, 512), onnxtext.Random(99+i, 512, 64)
		body += fmt.Sprintf("n%d = LayerNormalization(v%[1]d, gain) h%[1]d = MatMul(n%[1]d, up%[1]d) r%[1]d = Relu(h%[1]d) ", i)
		body += fmt.Sprintf("d%d = MatMul(r%[1]d, down%[1]d) v%d = Add(d%[1]d, v%[1]d)\n", i, i+1)
	}
	r := request(fmt.Sprintf("g (float[%d,64] x) => (float[%[1]d,64] v%d) {%s}", rows, count, body), weights, devices)
	r.Goal = partition.Latency
	r.Target, _ = target.Load("cpu")
	return r
}

// byWeights has a request cut its products, where it might as well cut the rows.
func byWeights(r partition.Request) partition.Request {
	r.Passes = partition.Passes{Only: true, Named: []partition.Pass{partition.SplitMatMul}}
	return r
}

func TestManyRowsAreCutWithoutAnyExchange(t *testing.T) {
	result, alone := split(t, blocks(6, 1024, 2)), split(t, blocks(6, 1024, 1)).Plan.Latency
	if plan := result.Plan; len(plan.Tilings) != 1 || plan.Traffic != 0 || plan.Latency > 0.55*alone {
		t.Errorf("%d tilings send %d bytes and take %g s, and one device %g s", len(plan.Tilings), plan.Traffic, plan.Latency, alone)
	}
}

// longestChain counts the stages that wait for each other.
func longestChain(result *transform.Result) (longest int) {
	depth := map[string]int{}
	for _, stage := range result.Stages {
		own := 1
		for _, v := range stage.Graph.Required() {
			own = max(own, depth[v.Name]+1)
		}
		for _, v := range stage.Graph.Outputs {
			depth[v.Name], longest = own, max(longest, own)
		}
	}
	return longest
}

func TestABlockIsOneStepOnAllDevicesAtOnce(t *testing.T) {
	result, alone := split(t, byWeights(blocks(6, 1024, 2))), split(t, blocks(6, 1024, 1)).Plan.Latency
	if plan := result.Plan; longestChain(result) != 7 || len(result.Stages) != 13 || plan.Latency > 0.65*alone || plan.Latency < 0.5*alone {
		t.Errorf("%d stages in %d steps take %g s, and one device %g s", len(result.Stages), longestChain(result), plan.Latency, alone)
	}
	if on := devicesOf(result, "LayerNormalization"); len(on) != 12 {
		t.Errorf("the norms are on %v, and each device should have its own", on)
	}
}

func TestWhatIsQuickerThanATransferStaysOnOneDevice(t *testing.T) {
	if result := split(t, blocks(6, 1, 4)); len(result.Stages) != 1 {
		t.Errorf("%d stages", len(result.Stages))
	}
}

func TestLargeSumsAreScatteredAndSmallOnesAreNot(t *testing.T) {
	for rows, want := range map[int]reduction.Method{512: reduction.Destination, 16384: reduction.Balanced} {
		result := split(t, byWeights(blocks(2, rows, 4)))
		if result.Plan.Width != 4 || result.Reductions[0].Method != want {
			t.Errorf("%d rows: %d devices wide, with %+v", rows, result.Plan.Width, result.Reductions)
		}
	}
}

func TestStagesAreAsWideAsAMachine(t *testing.T) {
	r := blocks(8, 8, 8)
	r.Target = target.Target{Compute: 1e8, HalfCompute: 1e8, Bandwidth: 1e11, Link: 1e11, Latency: 1e-6, PerMachine: 4, Network: 1e7, NetworkLatency: 1e-3}
	r.Target.Memory = []int{8 * blockBytes / 6} // so that one machine will not do
	result := split(t, r)
	for _, s := range result.Plan.Splits {
		if len(s.Shares) != 4 || s.Shares[0].Device/4 != s.Shares[3].Device/4 {
			t.Fatalf("a block lies on %v", s.Shares)
		}
	}
	if slices.Min(result.Plan.Weights) == 0 || len(result.Plan.Splits) != 8 {
		t.Errorf("%d blocks are cut, and the devices hold %v", len(result.Plan.Splits), result.Plan.Weights)
	}
}

func TestAWideLayoutAppliesAgain(t *testing.T) {
	r := blocks(3, 1024, 3)
	first := split(t, r)
	r.Layout = partition.NewLayout(r, first.Plan)
	if again := split(t, r); !slices.Equal(again.Plan.Peaks, first.Plan.Peaks) || len(again.Stages) != len(first.Stages) || again.Plan.Quality != first.Plan.Quality {
		t.Errorf("%d stages and %+v became %d and %+v", len(first.Stages), first.Plan.Quality, len(again.Stages), again.Plan.Quality)
	}
}

func TestALayoutIgnoresHowEqualWeightsAreShared(t *testing.T) {
	const body = "h = MatMul(x, w0) i = Add(h, b1) j = MatMul(i, w1) y = Add(j, b2) }"
	checkpoint := func(alias string) partition.Request {
		weights := onnxtext.Weights{"w0": onnxtext.Random(0, 64, 64), "w1": onnxtext.Random(1, 64, 64), "b1": onnxtext.Random(2, 64)}
		if alias == "" {
			weights["b2"] = onnxtext.Random(3, 64)
		}
		return request("g (float[2,64] x) => (float[2,64] y) {"+alias+body, weights, 3)
	}
	for _, aliases := range [][2]string{{"b2 = Identity(b1) ", ""}, {"", "b2 = Identity(b1) "}} {
		first, second := checkpoint(aliases[0]), checkpoint(aliases[1])
		planned := split(t, first)
		second.Layout = partition.NewLayout(first, planned.Plan)
		if on := devicesOf(split(t, second), "MatMul"); len(on) < 3 || !slices.Equal(on, devicesOf(planned, "MatMul")) {
			t.Errorf("products on %v, and in the plan on %v", on, devicesOf(planned, "MatMul"))
		}
	}
}

func TestMeasuredTimesAreScaledToTheScenario(t *testing.T) {
	r := request("g (float[N,64] x) => (float[N,64] y) { y = Relu(x) }", nil, 1)
	at := func(rows int) *ops.Facts {
		facts, _ := ops.Infer(r.Graph, map[string]ops.Fact{"x": {Type: ir.TensorType(r.Graph.Inputs[0].Type.DType, ir.ShapeOf(rows, 64)...)}})
		return facts
	}
	r.Goal, r.Seconds, r.Profiled, r.Sized = partition.Throughput, map[string]float64{"y": 2}, at(4), at(4096)
	if seconds := split(t, r).Plan.Quality.Value; seconds != 2048 {
		t.Errorf("%g s", seconds)
	}
}
