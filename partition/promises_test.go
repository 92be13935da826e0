package partition_test

import (
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/onnxsplit/onnxsplit/internal/plan/program"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/models"
	"github.com/onnxsplit/onnxsplit/ops"
	"github.com/onnxsplit/onnxsplit/partition"
	"github.com/onnxsplit/onnxsplit/transform"

	"github.com/onnxsplit/onnxsplit/internal/testaid/randomgraph"
)

// requestAt makes a request with a scenario for each size, at which all symbolic dimensions stand, sums aside.
func requestAt(t *testing.T, model *ir.Model, sizes ...int) partition.Request {
	t.Helper()
	g := transform.Prepare(model)
	var scenarios []map[string]ops.Fact
	for _, size := range sizes {
		inputs := map[string]ops.Fact{}
		for _, v := range g.Required() {
			shape := slices.Clone(v.Type.Shape)
			for axis, d := range shape {
				shape[axis] = d.At(func(name string) int { return size * (1 + strings.Count(name, "+")) })
			}
			inputs[v.Name] = ops.Fact{Type: ir.TensorType(v.Type.DType, shape...)}
		}
		scenarios = append(scenarios, inputs)
	}
	return requestFor(t, g, model.Opset(""), scenarios)
}

func requestFor(t *testing.T, g *ir.Graph, opset int, scenarios []map[string]ops.Fact) (r partition.Request) {
	t.Helper()
	var err error
	if r.Facts, err = ops.Infer(g, nil); err != nil {
		t.Fatal(err)
	}
	for _, inputs := range scenarios {
		sized, _, err := partition.Size(g, inputs, func([]*ir.Value) map[*ir.Value]ir.Type { return nil })
		if err != nil {
			t.Fatal(err)
		}
		r.Scenarios = append(r.Scenarios, sized)
	}
	r.Graph, r.Opset, r.Sized = g, opset, r.Scenarios[0]
	return r
}

// eachRequest runs a test on the examples, on random networks, and on random graphs with every awkward feature.
func eachRequest(t *testing.T, test func(*testing.T, partition.Request)) {
	for _, name := range models.Names() {
		t.Run(name, func(t *testing.T) {
			model, err := models.Build(name)
			if err != nil {
				t.Fatal(err)
			}
			test(t, requestAt(t, model, 2, 8))
		})
	}
	for seed := range 14 {
		t.Run(fmt.Sprint("network ", seed), func(t *testing.T) {
			test(t, randomNetwork(rand.New(rand.NewPCG(uint64(seed), 3)), 4+seed))
		})
		t.Run(fmt.Sprint("graph ", seed), func(t *testing.T) {
			c := randomgraph.New(seed)
			var scenarios []map[string]ops.Fact
			for _, feed := range c.Feeds {
				inputs := map[string]ops.Fact{}
				for name, value := range feed {
					inputs[name] = ops.Fact{Type: ir.TypeOf(value)}
				}
				scenarios = append(scenarios, inputs)
			}
			g := transform.Prepare(c.Model)
			test(t, requestFor(t, g, c.Model.Opset(""), scenarios))
		})
	}
}

// leastMemory returns what a refusal says will do.
func leastMemory(t *testing.T, r partition.Request) int {
	t.Helper()
	r.Target.Memory = []int{1}
	_, err := transform.Split(t.Context(), r)
	noFit, refused := errors.AsType[*partition.NoFitError](err)
	if !refused {
		t.Fatalf("in one byte: %v", err)
	}
	return noFit.EnoughMemory
}

func TestMoreIsNeverWorse(t *testing.T) {
	eachRequest(t, func(t *testing.T, r partition.Request) {
		t.Parallel()
		before := math.MaxInt
		for _, r.Devices = range []int{1, 2, 3, 4, 5, 9} {
			least, uncut := leastMemory(t, r), r
			if least > before {
				t.Errorf("%d devices need %d bytes, and fewer need %d", r.Devices, least, before)
			}
			if uncut.Passes = passes("lower-ctc"); r.Opset >= 11 && least > leastMemory(t, uncut) {
				t.Errorf("%d devices need %d bytes, and %d with no cuts", r.Devices, least, leastMemory(t, uncut))
			}
			limited := r
			limited.Target.Memory = []int{max(slices.Max(split(t, r).Plan.Peaks), 1)}
			split(t, limited) // a plan's own peak does as a limit
			limited.Target.Memory, limited.Goal = []int{min(least, before)}, []partition.Goal{partition.Memory, partition.Throughput, partition.Latency}[r.Devices%3]
			if plan := split(t, limited).Plan; !plan.Fits() || plan.Quality.Bound > plan.Quality.Value {
				t.Errorf("on %d devices of %d bytes: peaks %v and %+v", r.Devices, least, plan.Peaks, plan.Quality)
			}
			before = least
		}
	})
}

// A step that becomes several nodes, or pads its channels, is counted by a rule of thumb. Plans without one
// agree to the byte.
func TestThePlannersCountIsThatOfTheStages(t *testing.T) {
	exact, wide := 0, 0
	eachRequest(t, func(t *testing.T, r partition.Request) {
		for i, text := range []string{"auto", "auto", "none", "split-matmul,split-conv"} {
			r.Devices, r.Passes = 2+i, passes(text)
			plan, err := partition.Decide(t.Context(), r)
			if err != nil {
				t.Fatal(err)
			}
			result, err := transform.Apply(r, plan)
			if err != nil {
				t.Fatal(err)
			}
			isCompound := func(s *program.Step) bool {
				if s.Node == nil {
					return s.Weights+s.MoreNodes > 0
				}
				isPadded := s.Kind == program.Part && s.WritesBlocks
				return s.Kind > program.Part || isPadded || ops.IsDecoder(s.Node) || s.MoreNodes > 0 && (s.Kind == program.Part || s.Node.Is("MatMul"))
			}
			if slices.ContainsFunc(plan.Program.Steps, isCompound) {
				continue
			}
			if exact++; plan.Width > 1 {
				wide++
			}
			for d, peak := range plan.Peaks { // beside which the slight constants that a rewrite adds may show
				if counted := result.Counted; counted.Peaks[d] != max(peak, counted.Weights[d]) {
					t.Errorf("%s: device %d is planned at %d bytes, and its stages take %d", text, d, peak, counted.Peaks[d])
				}
			}
			if len(result.Stages) != len(plan.Program.Stages) || result.Counted.Traffic != plan.Traffic {
				t.Errorf("%s: %d stages and %d bytes of traffic are planned, and there are %d and %d",
					text, len(plan.Program.Stages), plan.Traffic, len(result.Stages), result.Counted.Traffic)
			}
		}
	})
	if exact < 70 || wide < 14 {
		t.Errorf("only %d plans were compared, %d of them wide", exact, wide)
	}
}

func TestMemoryIsTheMostOverTheScenarios(t *testing.T) {
	model, _ := models.Build("cnn")
	peak := func(sizes ...int) (int, int) {
		r := requestAt(t, model, sizes...)
		r.Devices = 1
		plan := split(t, r).Plan
		return plan.Peaks[0], plan.Scenario
	}
	small, _ := peak(1)
	large, _ := peak(16)
	if both, highest := peak(1, 16, 2); small >= large || both != large || highest != 1 {
		t.Errorf("%d bytes in scenario %d, where a batch of 1 takes %d and one of 16 takes %d", both, highest, small, large)
	}
}

func TestTheBoundCountsActivations(t *testing.T) {
	r := request("g (float[512,512] x) => (float[512,512] y) { a = Relu(x) y = MatMul(a, a) }", nil, 4)
	r.Passes = passes("none")
	if q := split(t, r).Plan.Quality; q.Bound != 2*512*512*4 {
		t.Errorf("%+v", q)
	}
}
