package partition_test

import (
	"context"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/onnxsplit/onnxsplit/internal/testaid/onnxtext"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/partition"
	"github.com/onnxsplit/onnxsplit/partition/target"
)

func TestNothingIsSplitWhereCutsBalance(t *testing.T) {
	plan := split(t, network(layers(6), 3)).Plan
	if want := []int{2 * matrix, 2 * matrix, 2 * matrix}; len(plan.Splits) > 0 || !slices.Equal(plan.Weights, want) || plan.Traffic != 2*activation {
		t.Errorf("%d splits, weights %v, traffic %d", len(plan.Splits), plan.Weights, plan.Traffic)
	}
}

func TestOnlyTheLayerAtABorderIsSplit(t *testing.T) {
	r := network(layers(3), 2)
	if plan := split(t, r).Plan; len(plan.Splits) != 1 || slices.Max(plan.Weights) > matrix*162/100 {
		t.Errorf("%d splits, weights %v", len(plan.Splits), plan.Weights)
	}
	r.Passes = passes("none")
	if plan := split(t, r).Plan; len(plan.Splits) != 0 || slices.Max(plan.Weights) != 2*matrix {
		t.Errorf("with no passes: %d splits, weights %v", len(plan.Splits), plan.Weights)
	}
}

func TestNamedPassesCutEverythingEvenly(t *testing.T) {
	r := network(layers(3), 3)
	r.Passes = passes("split-matmul")
	plan := split(t, r).Plan
	// Each product has one of its 64 steps left over, and each device gets one of those.
	if len(plan.Splits) != 3 || slices.Max(plan.Weights)-slices.Min(plan.Weights) >= matrix/64 {
		t.Errorf("%d splits, weights %v", len(plan.Splits), plan.Weights)
	}
}

func TestASharedWeightIsStoredOnce(t *testing.T) {
	r := network("a = MatMul(x, w0) b = MatMul(a, w1) c = MatMul(b, w2) u = Transpose(w0) y = MatMul(c, u)", 3)
	r.Passes = passes("none")
	result := split(t, r)
	if on := devicesOf(result, "MatMul"); !slices.Equal(on[:1], devicesOf(result, "Gemm")) || !slices.Equal(result.Plan.Weights, []int{matrix, matrix, matrix}) {
		t.Errorf("products on %v, weights %v", on, result.Plan.Weights)
	}
}

func TestThroughputCopiesAWeightThatEveryLayerShares(t *testing.T) {
	r := network("a = MatMul(x, w0) b = MatMul(a, w0) c = MatMul(b, w0) y = MatMul(c, w0)", 2)
	r.Goal, r.Passes, r.Seconds = partition.Throughput, passes("none"), map[string]float64{"a": 1, "b": 1, "c": 1, "y": 1}
	if on := devicesOf(split(t, r), "MatMul"); !slices.Equal(on, []int{0, 0, 1, 1}) {
		t.Errorf("products on %v", on)
	}
}

func TestCachesAreSpreadThoughEveryLayerReadsOneTable(t *testing.T) {
	inputs, outputs, body := "float[2,64] v0", "float[2,64] v12", ""
	for i := range 12 {
		inputs, outputs = inputs+fmt.Sprintf(", float[1024,64] past%d", i), outputs+fmt.Sprintf(", float[1026,64] present%d", i)
		body += fmt.Sprintf("k%d = MatMul(v%[1]d, turn) present%[1]d = Concat<axis=0>(past%[1]d, k%[1]d) m%[1]d = ReduceMax<axes=[0]>(present%[1]d) ", i)
		body += fmt.Sprintf("v%d = Add(k%d, m%[2]d)\n", i+1, i)
	}
	r := request(fmt.Sprintf("g (%s) => (%s) {%s}", inputs, outputs, body), onnxtext.Weights{"turn": onnxtext.Random(0, 64, 64)}, 4)
	if plan := split(t, r).Plan; plan.Quality.Gap > 0.1 || len(plan.Program.Stages) != 4 {
		t.Errorf("peaks %v in %d stages, %+v", plan.Peaks, len(plan.Program.Stages), plan.Quality)
	}
}

func TestMasksAreRecomputedButNeverDrawnTwice(t *testing.T) {
	for op, want := range map[string]int{"Sign": 3, "RandomUniformLike": 1} {
		r := request(`g (float[8,64] x, float[8,1] keep) => (float[8,64] y) <int64[2] shape = {8, 64}> {
			wide = Expand(keep, shape) mask = `+op+`(wide)
			a = MatMul(x, w0) b = Mul(a, mask) c = MatMul(b, w1) d = Mul(c, mask) e = MatMul(d, w2) y = Mul(e, mask) }`,
			onnxtext.Weights{"w0": onnxtext.Random(0, 64, 64), "w1": onnxtext.Random(1, 64, 64), "w2": onnxtext.Random(2, 64, 64)}, 3)
		r.Passes, r.Pins = passes("none"), []partition.Pin{{Pattern: "b", Device: 0}, {Pattern: "d", Device: 1}, {Pattern: "y", Device: 2}}
		if on := devicesOf(split(t, r), op); len(on) != want {
			t.Errorf("%s runs on %v", op, on)
		}
	}
}

func TestAValueOfUnknownTypeStaysInItsStage(t *testing.T) {
	r := request(`<ir_version: 8, opset_import: ["": 17, "vendor": 1]>
		g (float[2,64] x) => (float[2,64] y) {
		a = MatMul(x, w0) secret = vendor.Encode(a) b = MatMul(a, w1) y = vendor.Decode(secret, b) }`,
		onnxtext.Weights{"w0": onnxtext.Random(0, 64, 64), "w1": onnxtext.Random(1, 64, 64)}, 2)
	result := split(t, r)
	if !slices.Equal(devicesOf(result, "Encode"), devicesOf(result, "Decode")) || slices.Max(result.Plan.Weights) != matrix {
		t.Errorf("Encode on %v, Decode on %v, weights %v", devicesOf(result, "Encode"), devicesOf(result, "Decode"), result.Plan.Weights)
	}
}

func TestADeviceTakesSeveralStagesWhereNoRowBalances(t *testing.T) {
	r := request("g (float[1,60] x) => (float[1,40] y) { a = MatMul(x, w0) b = MatMul(a, w1) c = MatMul(b, w2) y = MatMul(c, w3) }", onnxtext.Weights{
		"w0": onnxtext.Random(0, 60, 100), "w1": onnxtext.Random(1, 100, 60), "w2": onnxtext.Random(2, 60, 20), "w3": onnxtext.Random(3, 20, 40),
	}, 2)
	r.Passes, r.Goal, r.Seconds = passes("none"), partition.Throughput, map[string]float64{"a": 3, "b": 3, "c": 2, "y": 2}
	if result := split(t, r); result.Plan.Quality.Value > 5.01 || len(result.Stages) < 3 {
		t.Errorf("%+v in %d stages", result.Plan.Quality, len(result.Stages))
	}
}

// Brute force tries every device for every node, also against the order, and measures the result. The goal
// gives up a tenth, and the search does not try each device for the model's input.
func TestTinyGraphsAgainstBruteForce(t *testing.T) {
	const input = 2 * 32 * 4
	for seed := range uint64(60) {
		r := randomNetwork(rand.New(rand.NewPCG(seed, 0)), 5+int(seed%3))
		r.Devices, r.Passes, r.Target.Memory = 2, passes("none"), []int{1 << 30}
		least := math.MaxInt
		for choice := range 1 << len(r.Graph.Nodes) {
			pinned := r
			for i, n := range r.Graph.Nodes {
				pinned.Pins = append(pinned.Pins, partition.Pin{Pattern: n.Label(), Device: choice >> i & 1})
			}
			least = min(least, slices.Max(split(t, pinned).Plan.Peaks))
		}
		if q := split(t, r).Plan.Quality; q.Bound > min(q.Value, float64(least)) || q.Value > 1.1*float64(least)+input {
			t.Errorf("seed %d: %+v, and the least peak is %d", seed, q, least)
		}
	}
}

func TestALongChainIsNotCopiedToEveryDevice(t *testing.T) {
	const length = 2000
	body := "v0 = MatMul(x, w0)\n"
	for i := range length {
		body += fmt.Sprintf("v%d = Tanh(v%d)\n", i+1, i)
	}
	if nodes := len(split(t, network(body+fmt.Sprintf("y = Neg(v%d)", length), 4)).Graph.Nodes); nodes > 2*length {
		t.Errorf("%d nodes", nodes)
	}
}

func TestThroughputFollowsMeasuredTimes(t *testing.T) {
	r := network(layers(4), 2)
	r.Goal, r.Seconds = partition.Throughput, map[string]float64{"m0": 5, "m1": 1, "m2": 1, "m3": 1}
	if plan := split(t, r).Plan; len(plan.Splits) != 1 || plan.Quality.Value > 4.1 || math.Abs(plan.Quality.Bound-4) > 1e-6 {
		t.Errorf("%d splits, %+v", len(plan.Splits), plan.Quality)
	}
}

func TestAnIPUPaysForCombiningItsTiles(t *testing.T) {
	r := request("g (float[4,100000] x) => (float[4,1] y) { y = ReduceMean<axes=[1]>(x) }", nil, 1)
	r.Goal = partition.Throughput
	plain := split(t, r).Plan.Seconds[0]
	r.Target, _ = target.Load("ipu-mk2")
	if tiled, sync := split(t, r).Plan.Seconds[0], 126/1.325e9; tiled < plain+sync {
		t.Errorf("%g s on tiles, %g s without", tiled, plain)
	}
}

func TestActivationsThatOutweighTheWeightsAreSpreadToo(t *testing.T) {
	weights, body := onnxtext.Weights{}, "v0 = Identity(x)\n"
	for i := range 4 {
		weights[fmt.Sprint("up", i)], weights[fmt.Sprint("down", i)] = onnxtext.Random(i, 4, 1024), onnxtext.Random(9+i, 1024, 4)
		body += fmt.Sprintf("h%d = MatMul(v%[1]d, up%[1]d) r%[1]d = Relu(h%[1]d) v%d = MatMul(r%[1]d, down%[1]d)\n", i, i+1)
	}
	const hidden = 256 * 1024 * 4
	if plan := split(t, request("g (float[256,4] x) => (float[256,4] v4) {"+body+"}", weights, 4)).Plan; slices.Max(plan.Peaks) > 2*hidden/3 {
		t.Errorf("peaks %v, where a whole layer takes %d", plan.Peaks, 2*hidden)
	}
}

func TestSlightWeightsAreCutForTheirActivations(t *testing.T) {
	r := request("g (float[4096,2] x) => (float[4096,2] y) { h = MatMul(x, up) r = Relu(h) y = MatMul(r, down) }",
		onnxtext.Weights{"up": onnxtext.Random(0, 2, 32), "down": onnxtext.Random(1, 32, 2)}, 4)
	const hidden = 4096 * 32 * 4
	if plan := split(t, r).Plan; slices.Max(plan.Peaks) > hidden {
		t.Errorf("peaks %v, where the whole takes %d", plan.Peaks, 2*hidden)
	}
}

func ExampleDecide() {
	plan, _ := partition.Decide(context.Background(), network("a = MatMul(x, w0) y = MatMul(a, w1)", 2))
	for _, n := range slices.SortedFunc(maps.Keys(plan.Home), func(a, b *ir.Node) int { return strings.Compare(a.Label(), b.Label()) }) {
		fmt.Println(n, "is on device", plan.Home[n].First)
	}
	// Output:
	// MatMul node "a" is on device 0
	// MatMul node "y" is on device 1
}

// BenchmarkChain plans chains of Megatron blocks for 64 devices, and carries the plans out.
func BenchmarkChain(b *testing.B) {
	for _, blocks := range []int{250, 1000, 4000} {
		weights, body := onnxtext.Weights{}, "v0 = Identity(x)\n"
		for i := range blocks {
			weights[fmt.Sprint("up", i)], weights[fmt.Sprint("down", i)] = onnxtext.Random(i, 32, 128), onnxtext.Random(i, 128, 32)
			body += fmt.Sprintf("h%d = MatMul(v%[1]d, up%[1]d) r%[1]d = Relu(h%[1]d) d%[1]d = MatMul(r%[1]d, down%[1]d) v%d = Add(d%[1]d, v%[1]d)\n", i, i+1)
		}
		r := request(fmt.Sprintf("g (float[1,32] x) => (float[1,32] v%d) {%s}", blocks, body), weights, 64)
		b.Run(fmt.Sprint(blocks, "-blocks"), func(b *testing.B) {
			for b.Loop() {
				split(b, r)
			}
		})
	}
}

// BenchmarkFan plans many small products that meet in one Sum.
func BenchmarkFan(b *testing.B) {
	for _, products := range []int{1000, 4000, 16000} {
		weights, terms := onnxtext.Weights{}, make([]string, products)
		var body strings.Builder
		for i := range products {
			weights[fmt.Sprint("w", i)], terms[i] = onnxtext.Random(i, 16, 16), fmt.Sprint("m", i)
			fmt.Fprintf(&body, "m%d = MatMul(x, w%[1]d)\n", i)
		}
		r := request(fmt.Sprintf("g (float[3,16] x) => (float[3,16] y) {%s y = Sum(%s)}", &body, strings.Join(terms, ", ")), weights, 4)
		b.Run(fmt.Sprint(products, "-products"), func(b *testing.B) {
			for b.Loop() {
				split(b, r)
			}
		})
	}
}
