package transform_test

import (
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/onnxsplit/onnxsplit/internal/plan/reduction"
	"github.com/onnxsplit/onnxsplit/internal/testaid/onnxtext"
	"github.com/onnxsplit/onnxsplit/tensor"
)

func TestTheGraphFollowsTheReductionPlan(t *testing.T) {
	for _, row := range []struct {
		method           reduction.Method
		columns, devices int
		adders, fanIn    int // devices that add, and the most operands of one Sum
	}{
		{reduction.Destination, 2, 4, 1, 4},
		{reduction.Balanced, 400, 4, 4, 4},
		{reduction.Staged, 400, 81, 81, 9},
	} {
		t.Run(string(row.method), func(t *testing.T) {
			g := parse(17, fmt.Sprintf("g (float[N,%d] x) => (float[N,%d] y) { y = MatMul(x, w) }", 2*row.devices, row.columns),
				onnxtext.Weights{"w": onnxtext.Random(1, 2*row.devices, row.columns)})
			inputs := feed{"x": onnxtext.Random(2, 9, 2*row.devices)}
			placed := cutLast(t, g, inputs, "summed axis", slices.Repeat([]int{2}, row.devices)...)
			if first := placed.Reductions[0]; first.Method != row.method || first.DestinationCycles == 0 || first.BalancedCycles == 0 {
				t.Errorf("recorded %+v", first)
			}
			adders, fanIn := map[int]bool{}, 0
			for _, n := range placed.Graph.Nodes {
				if n.Is("Sum") {
					adders[placed.Device[n]], fanIn = true, max(fanIn, len(n.Inputs()))
				}
			}
			if len(adders) != row.adders || fanIn != row.fanIn {
				t.Errorf("%d devices add up to %d operands, want %d and %d", len(adders), fanIn, row.adders, row.fanIn)
			}
			wantSame(t, "the sum", run(t, g, inputs), runStages(t, placed, inputs))
		})
	}
}

// In float16, 2048 + 1 is 2048: only a wider sum keeps the ones.
func TestHalfPrecisionPartialsAddInFloat32(t *testing.T) {
	half := func(shape []int, values ...float64) *tensor.Tensor {
		return tensor.FromValues(tensor.Float16, values, shape...)
	}
	g := parse(17, "g (float16[1,5] x) => (float16[1,1] y) { y = MatMul(x, w) }", onnxtext.Weights{"w": half([]int{5, 1}, 2048, 1, 1, 1, 1)})
	inputs := feed{"x": half([]int{1, 5}, 1, 1, 1, 1, 1)}
	placed := cutLast(t, g, inputs, "summed axis", 1, 1, 1, 1, 1)
	for _, n := range placed.Graph.Nodes {
		if n.Is("Sum", "Add") && placed.Facts.Of(n.Output(0)).DType != tensor.Float32 {
			t.Errorf("%v adds in %v", n, placed.Facts.Of(n.Output(0)).DType)
		}
	}
	wantIdentical(t, half([]int{1, 1}, 2052), run(t, placed.Graph, inputs)[0])
}

func TestAMaskedPartPoisonsNothing(t *testing.T) {
	inf := math.Inf(1)
	x := tensor.FromValues(tensor.Float32, []float64{-inf, -inf, 500, 500, -inf, -inf, -inf, -inf, inf, 1, -inf, 2}, 3, 4)
	g := parse(17, "g (float[3,4] x) => (float[3] y) { y = ReduceLogSumExp<axes=[1], keepdims=0>(x) }", nil)
	got := run(t, cutLast(t, g, nil, "axis 1", 2, 2).Graph, feed{"x": x})
	wantIdentical(t, tensor.FromValues(tensor.Float32, []float64{500 + math.Ln2, -inf, inf}, 3), got[0])

	g = parse(17, "g (float[1,4] x) => (float[1,4] y) { y = Softmax(x) }", nil)
	got = run(t, cutLast(t, g, nil, "axis 1", 2, 2).Graph, feed{"x": x.Span(0, 4).Reshape(1, 4)})
	wantIdentical(t, tensor.Of([]float32{0, 0, 0.5, 0.5}, 1, 4), got[0])
}
