package partition_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/onnxsplit/onnxsplit/internal/onnxtext"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
	"github.com/onnxsplit/onnxsplit/partition"
	"github.com/onnxsplit/onnxsplit/partition/target"
	"github.com/onnxsplit/onnxsplit/tensor"
	"github.com/onnxsplit/onnxsplit/transform"
)

const (
	matrix     = 64 * 64 * 4 // the bytes of a weight of these tests
	activation = 2 * 64 * 4
)

// network makes a request for a graph from x to y, whose weights w0 to w9 are 64 by 64.
func network(body string, devices int) partition.Request {
	weights := onnxtext.Weights{}
	for i := range 10 {
		weights[fmt.Sprint("w", i)] = onnxtext.Random(i, 64, 64)
	}
	return request("g (float[2,64] x) => (float[2,64] y) {"+body+"}", weights, devices)
}

func request(text string, weights onnxtext.Weights, devices int) partition.Request {
	g := onnxtext.MustParse(text, weights).Graph
	g.LiftConstants()
	g.Prune()
	facts, err := ops.Infer(g, nil)
	if err != nil {
		panic(err)
	}
	return partition.Request{Graph: g, Opset: 17, Facts: facts, Sized: facts, Devices: devices}
}

// layers is a chain of products, each followed by a Softmax, which ends a strand.
func layers(count int) string {
	body := "s0 = Identity(x)\n"
	for i := range count {
		body += fmt.Sprintf("m%d = MatMul(s%[1]d, w%[1]d) s%d = Softmax(m%[1]d)\n", i, i+1)
	}
	return body + fmt.Sprintf("y = Identity(s%d)", count)
}

func split(t testing.TB, r partition.Request) *transform.Result {
	t.Helper()
	result, err := transform.Split(t.Context(), r)
	if err != nil {
		t.Fatal(err)
	}
	return result
}

// devicesOf returns where the rewritten graph runs an operator.
func devicesOf(result *transform.Result, op string) (devices []int) {
	for _, n := range result.Graph.Nodes {
		if n.Op == op {
			devices = append(devices, result.Device[n])
		}
	}
	return devices
}

func sum(amounts []int) (total int) {
	for _, amount := range amounts {
		total += amount
	}
	return total
}

func passes(text string) partition.Passes {
	p, _ := partition.ParsePasses(text)
	return p
}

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
	if on := devicesOf(result, "MatMul"); on[0] != on[3] || !slices.Equal(result.Plan.Weights, []int{matrix, matrix, matrix}) {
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

func TestPinsAndCuts(t *testing.T) {
	for _, row := range []struct {
		name    string
		devices int
		pins    []partition.Pin
		cuts    []string
		want    []int
		failure string
	}{
		{name: "by weight, against the order", devices: 3, pins: []partition.Pin{{Pattern: "w0", Device: 2}, {Pattern: "w2", Device: 0}}, want: []int{2, 1, 0}},
		{name: "the later pin wins, and they give the count", pins: []partition.Pin{{Pattern: "m?", Device: 1}, {Pattern: "*1", Device: 0}}, want: []int{1, 0, 1}},
		{name: "a cut gives the count", cuts: []string{"s2"}, want: []int{0, 0, 1}},
		{name: "two cuts", cuts: []string{"m0", "s1"}, want: []int{0, 2, 2}},
		{name: "a cut after a pin", pins: []partition.Pin{{Pattern: "m0", Device: 0}, {Pattern: "s2", Device: 0}, {Pattern: "m1", Device: 0}}, cuts: []string{"s2"}, want: []int{0, 0, 1}},
		{name: "a cut that a pin leaves no room for", devices: 2, pins: []partition.Pin{{Pattern: "s1", Device: 1}}, cuts: []string{"s1"}, failure: "the pins leave none"},
		{name: "a cut against the pins", devices: 3, pins: []partition.Pin{{Pattern: "s1", Device: 1}, {Pattern: "m1", Device: 0}}, cuts: []string{"s1"}, failure: "from a later device"},
		{name: "no match", devices: 2, pins: []partition.Pin{{Pattern: "m", Device: 0}}, failure: "matches no node"},
		{name: "no such device", devices: 2, pins: []partition.Pin{{Pattern: "m0", Device: 2}}, failure: "the devices are 0 to 1"},
		{name: "no such value", cuts: []string{"z"}, failure: "no value of that name"},
		{name: "too many cuts", devices: 2, cuts: []string{"m0", "m1"}, failure: "give more devices"},
		{name: "a pin across a cut", devices: 2, pins: []partition.Pin{{Pattern: "*", Device: 0}}, cuts: []string{"m0"}, failure: "a pin or a shared weight"},
	} {
		t.Run(row.name, func(t *testing.T) {
			r := network(layers(3), row.devices)
			r.Passes, r.Pins, r.Cuts = passes("none"), row.pins, row.cuts
			result, err := transform.Split(t.Context(), r)
			if row.failure != "" || err != nil {
				if err == nil || row.failure == "" || !strings.Contains(err.Error(), row.failure) {
					t.Fatalf("got %v, want %q", err, row.failure)
				}
			} else if on := devicesOf(result, "MatMul"); !slices.Equal(on, row.want) {
				t.Errorf("products on %v, want %v", on, row.want)
			}
		})
	}
}

func TestDevicesOfDifferentSizes(t *testing.T) {
	r := network(layers(6), 0)
	r.Target.Memory = []int{matrix + 4*activation, 5*matrix + 4*activation, matrix}
	if plan := split(t, r).Plan; !slices.Equal(plan.Weights, []int{matrix, 5 * matrix}) {
		t.Errorf("weights %v", plan.Weights)
	}
}

// randomNetwork has products of any width, branches that join again, and weights that are read twice.
func randomNetwork(random *rand.Rand, nodes int) partition.Request {
	widths, weights, body := []int{32}, onnxtext.Weights{}, "v0 = Identity(x)\n"
	for i := 1; i <= nodes; i++ {
		from := max(i-1-random.IntN(2), 0)
		width := widths[from]
		switch random.IntN(4) {
		case 0:
			width += widths[i-1]
			body += fmt.Sprintf("v%d = Concat<axis=1>(v%d, v%d)\n", i, from, i-1)
		case 1:
			body += fmt.Sprintf("v%d = Softmax(v%d)\n", i, from)
		default:
			width = 16 << random.IntN(4)
			name := fmt.Sprintf("w%d_%d_%d", widths[from], width, random.IntN(2))
			weights[name] = onnxtext.Random(i, widths[from], width)
			body += fmt.Sprintf("v%d = MatMul(v%d, %s)\n", i, from, name)
		}
		widths = append(widths, width)
	}
	return request(fmt.Sprintf("g (float[2,32] x) => (float[2,%d] v%d) {%s}", widths[nodes], nodes, body), weights, 0)
}

// Brute force tries every device for every node, also against the order, and measures the result.
func TestTinyGraphsAgainstBruteForce(t *testing.T) {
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
		if q := split(t, r).Plan.Quality; q.Bound > float64(least) || q.Value < float64(least) || q.Value > 1.05*float64(least) {
			t.Errorf("seed %d: %+v, and the least peak is %d", seed, q, least)
		}
	}
}

func TestPlansFitOrSayWhatWould(t *testing.T) {
	refusals := 0
	for seed := range uint64(60) {
		random := rand.New(rand.NewPCG(seed, 1))
		r := randomNetwork(random, 3+random.IntN(12))
		r.Devices, r.Goal = 1+random.IntN(5), []partition.Goal{partition.Memory, partition.Throughput}[seed%2]
		r.Passes = passes([]string{"auto", "auto", "none", "split-matmul"}[random.IntN(4)])
		free := split(t, r).Plan
		mustFit := func(devices, memory int) *partition.Plan {
			t.Helper()
			r.Devices, r.Target.Memory = devices, []int{memory}
			plan := split(t, r).Plan
			if slices.Max(plan.Peaks) > memory || plan.Quality.Bound > plan.Quality.Value {
				t.Fatalf("seed %d: peaks %v in %d bytes, %+v", seed, plan.Peaks, memory, plan.Quality)
			}
			return plan
		}
		memory := int(float64(slices.Max(free.Peaks)) * (0.6 + 0.5*random.Float64()))
		r.Target.Memory = []int{memory}
		_, err := transform.Split(t.Context(), r)
		noFit, refused := errors.AsType[*partition.NoFitError](err)
		if !refused {
			mustFit(free.Devices, memory)
			continue
		}
		refusals++
		mustFit(free.Devices, noFit.EnoughMemory)
		if noFit.EnoughDevices > 0 {
			mustFit(noFit.EnoughDevices, memory)
		}
	}
	if refusals < 10 {
		t.Errorf("only %d limits were too tight", refusals)
	}
}

func TestFewestDevicesThatFit(t *testing.T) {
	r := network(layers(8), 0)
	r.Passes, r.Target.Memory = passes("none"), []int{3 * matrix} // the activations leave room for two weights
	if plan := split(t, r).Plan; plan.Devices != 4 {
		t.Errorf("%d devices", plan.Devices)
	}
	r.Target.Memory = []int{matrix}
	_, err := transform.Split(t.Context(), r)
	if noFit, ok := errors.AsType[*partition.NoFitError](err); !ok || noFit.EnoughDevices != 0 || !strings.Contains(noFit.Cause, `MatMul node "m`) {
		t.Errorf("with a weight too large for any device: %v", err)
	}
}

func TestNoFewerDevicesFit(t *testing.T) {
	for seed := range uint64(4) {
		r := randomNetwork(rand.New(rand.NewPCG(seed, 2)), 10)
		r.Devices = 3 + int(seed%6)
		r.Target.Memory, r.Devices = []int{slices.Max(split(t, r).Plan.Peaks)}, 0
		fewest := split(t, r).Plan.Devices
		for r.Devices = 1; r.Devices < fewest; r.Devices++ {
			if _, err := transform.Split(t.Context(), r); err == nil {
				t.Errorf("seed %d: %d devices were taken, and %d fit", seed, fewest, r.Devices)
			}
		}
	}
}

func TestARemedyHasNoMoreDevicesThanHelp(t *testing.T) {
	r := network(layers(4), 0)
	r.Passes, r.Target.Memory = passes("none"), []int{200}
	_, err := transform.Split(t.Context(), r)
	noFit, ok := errors.AsType[*partition.NoFitError](err)
	if !ok || noFit.Devices > 8 {
		t.Fatal(err)
	}
	r.Devices, r.Target.Memory = noFit.Devices, []int{noFit.EnoughMemory}
	split(t, r)
}

func TestIdleDevicesComeLast(t *testing.T) {
	if on := devicesOf(split(t, network("y = Relu(x)", 4)), "Relu"); !slices.Equal(on, []int{0}) {
		t.Errorf("the only node is on %v", on)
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

func TestOpenSizesInSubgraphsAreListed(t *testing.T) {
	r := request(`g (float[5] x, bool c) => (int64 y) { y = If(c) <
		then_branch = a () => (int64 p) { at = NonZero(x) neg = Neg(at) p = Size(neg) }, else_branch = b () => (int64 q) { q = Size(x) }> }`, nil, 1)
	if _, assumed, err := partition.Size(r.Graph, nil, nil); err != nil || fmt.Sprint(assumed) != "[{at int64[1,?] guess}]" {
		t.Errorf("got %v, %v", assumed, err)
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

func TestSizesThatDependOnData(t *testing.T) {
	r := request(`g (float[5,7] x, int64 n) => (int64[2,?] found, int64[?] counted) <int64 zero = {0}, int64 one = {1}> {
		at = NonZero(x) found = Neg(at) range = Range(zero, n, one) counted = Neg(range) }`, nil, 1)
	for seen, want := range map[bool]string{
		true:  "[{at int64[2,35] bound} {range int64[9] run}]",
		false: "[{at int64[2,35] bound} {range int64[?] guess}]",
	} {
		_, assumed, err := partition.Size(r.Graph, nil, func(open []*ir.Value) map[*ir.Value]ir.Type {
			types := map[*ir.Value]ir.Type{}
			for _, v := range open {
				if seen && v.Name == "range" {
					types[v] = ir.TensorType(tensor.Int64, ir.Const(9))
				}
			}
			return types
		})
		if err != nil || fmt.Sprint(assumed) != want {
			t.Errorf("got %v, %v; want %s", assumed, err, want)
		}
	}
}

func TestAccount(t *testing.T) {
	r := network("a = MatMul(x, w0) v = Identity(a) b = MatMul(v, w1) c = Relu(b) d = MatMul(c, w0) y = Add(d, a)", 2)
	nodes := r.Graph.Nodes
	got := partition.Account(r.Graph, r.Sized, []partition.Stage{{Device: 0, Nodes: nodes[:2]}, {Device: 1, Nodes: nodes[2:4]}, {Device: 0, Nodes: nodes[4:]}}, 2)
	// Device 0 ends with a, c, d and y. Device 1 holds v, b and c.
	if !slices.Equal(got.Peaks, []int{matrix + 4*activation, matrix + 3*activation}) || sum(got.Weights) != 2*matrix || got.Traffic != 2*activation {
		t.Errorf("%+v", got)
	}
}

func ExampleDecide() {
	plan, _ := partition.Decide(context.Background(), network("a = MatMul(x, w0) y = MatMul(a, w1)", 2))
	for _, n := range slices.SortedFunc(maps.Keys(plan.Home), func(a, b *ir.Node) int { return strings.Compare(a.Label(), b.Label()) }) {
		fmt.Println(n, "is on device", plan.Home[n])
	}
	// Output:
	// MatMul node "a" is on device 0
	// MatMul node "y" is on device 1
}

// BenchmarkDecide plans chains of Megatron blocks for 64 devices, and carries the plans out.
func BenchmarkDecide(b *testing.B) {
	for _, blocks := range []int{100, 1000} {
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
