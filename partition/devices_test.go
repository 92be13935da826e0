package partition_test

import (
	"errors"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/onnxsplit/onnxsplit/internal/testaid/onnxtext"
	"github.com/onnxsplit/onnxsplit/partition"
	"github.com/onnxsplit/onnxsplit/transform"
)

func TestDevicesOfDifferentSizes(t *testing.T) {
	r := network(layers(6), 0)
	r.Target.Memory = []int{matrix + 4*activation, 5*matrix + 4*activation, matrix}
	if plan := split(t, r).Plan; !slices.Equal(plan.Weights, []int{matrix, 5 * matrix}) {
		t.Errorf("weights %v", plan.Weights)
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
		if refusals++; r.Goal == partition.Memory && noFit.EnoughMemory > slices.Max(free.Peaks) {
			t.Errorf("seed %d: %d bytes are said to be needed, and the plan without a limit takes %v", seed, noFit.EnoughMemory, free.Peaks)
		}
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

// A table of 12 columns is cut by columns for 4 devices. For 17 it would be cut by rows, and the device
// that joins the lookups would hold a whole result from each.
func TestManyDevicesDoNoWorseThanFewer(t *testing.T) {
	r := request("g (int64[64,20] i) => (float[64,12] y) { e = Gather(t, i) y = ReduceMean<axes=[1], keepdims=0>(e) }",
		onnxtext.Weights{"t": onnxtext.Random(0, 4000, 12)}, 4)
	fewer := slices.Max(split(t, r).Plan.Peaks)
	r.Devices = 17
	plan := split(t, r).Plan
	if peak := slices.Max(plan.Peaks); peak > fewer*103/100 || len(plan.Peaks) != 17 || plan.Quality.Bound > float64(peak) {
		t.Fatalf("peaks %v and %+v, where 4 devices need %d", plan.Peaks, plan.Quality, fewer)
	}

	again := r
	again.Layout = partition.NewLayout(r, plan)
	if got := split(t, again).Plan; !slices.Equal(got.Peaks, plan.Peaks) || got.Quality != plan.Quality {
		t.Errorf("its layout gives peaks %v and %+v, not %v and %+v", got.Peaks, got.Quality, plan.Peaks, plan.Quality)
	}

	r.Target.Memory = []int{fewer}
	if _, err := transform.Split(t.Context(), r); err != nil {
		t.Errorf("with the memory that does for 4 devices: %v", err)
	}
}
