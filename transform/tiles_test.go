package transform_test

import (
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"testing"

	"github.com/onnxsplit/onnxsplit/compare"
	"github.com/onnxsplit/onnxsplit/internal/plan/tile"
	"github.com/onnxsplit/onnxsplit/internal/testaid/randomgraph"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
	"github.com/onnxsplit/onnxsplit/partition"
	"github.com/onnxsplit/onnxsplit/tensor"
	"github.com/onnxsplit/onnxsplit/transform"
)

// tiled cuts a graph from an axis of its first input on, with a random choice of members, parts and segments.
// It returns nil if nothing can be cut so.
func tiled(t *testing.T, random *rand.Rand, r partition.Request, axis int) *transform.Result {
	t.Helper()
	g, origin, derivations := r.Tiles(), tile.Axis{Value: r.Graph.Inputs[0], Index: axis}, partition.FindDerivations(r.Graph, r.Facts)
	devices, turns, leftOut := 1+random.IntN(4), 1+random.IntN(2), []int{1000, 8}[random.IntN(2)]
	members := slices.DeleteFunc(g.Follow(origin), func(m *tile.Member) bool {
		return random.IntN(leftOut) == 0 || partition.Member{Node: m.Node, Factor: m.Factor, Outer: 1}.Obstacle(r.Facts) != ""
	})
	if devices == 1 {
		turns++
	}
	tiling := g.NewTiling(origin, members, devices*turns)
	if tiling == nil || r.Facts.Of(origin.Value).Shape[axis].IsConst() && tiling.Units() < tiling.Parts {
		return nil
	}
	var starts []int
	for i, crossed := range tile.Crossed(tiling.Members) {
		if i > 0 && !crossed && random.IntN(3) == 0 {
			starts = append(starts, i)
		}
	}
	if !tiling.Divide(starts, random.IntN(3)) {
		t.Fatalf("segments at %v were refused", starts)
	}
	plan := &partition.Plan{
		Devices: devices, Width: devices, Home: map[*ir.Node]partition.Span{}, Sizes: g.Sizes,
		Tilings: []partition.Tiling{{Tiling: tiling, Turns: turns}},
	}
	for _, n := range r.Graph.Nodes {
		if !derivations.Has(n) {
			plan.Home[n] = partition.Span{Count: devices}
		}
	}
	return rewrite(t, r, plan)
}

func noise(random *rand.Rand, shape ...int) *tensor.Tensor {
	values := make([]float32, tensor.Count(shape))
	for i := range values {
		values[i] = float32(random.NormFloat64())
	}
	return tensor.Of(values).Reshape(shape...)
}

func TestTilesOfAnyNetworkAgreeAtAnySize(t *testing.T) {
	count, _ := strconv.Atoi(os.Getenv("ONNXSPLIT_GRAPHS"))
	ran, small, exchanging := 0, 0, 0
	for seed := range max(count, 100) {
		t.Run(strconv.Itoa(seed), func(t *testing.T) {
			random := rand.New(rand.NewPCG(uint64(seed), 18))
			network := randomgraph.Convolutional(random)
			g, axis := network.Model.Graph, []int{0, 2, 2, 3}[random.IntN(4)]
			result := tiled(t, random, request(t, g, feed{"x": noise(random, network.Planned...)}), axis)
			if result == nil {
				return
			}
			exchanging += min(result.Plan.Tilings[0].Overlap, 1)
			for _, shape := range network.Shapes(random, axis) {
				inputs := feed{"x": noise(random, shape...)}
				want, err := tryRun(g, inputs)
				if err != nil || hasEmptyValue(g, inputs) {
					continue
				}
				wantNear(t, fmt.Sprint("at ", shape), want, runStages(t, result, inputs))
				if ran++; shape[axis] < result.Plan.Tilings[0].Parts {
					small++
				}
			}
		})
	}
	if !t.Failed() && (ran < 350 || small < 35 || exchanging < 20) {
		t.Errorf("only %d sizes ran, %d of them with fewer rows than tiles, and %d networks exchanged halos", ran, small, exchanging)
	}
}

// A bound that is off by one may still be right, as a wider halo is. So a mutant may be proved, but must then agree.
func TestNoWrongTileIsProved(t *testing.T) {
	proved, refuted := 0, 0
	for seed := range 40 {
		random := rand.New(rand.NewPCG(uint64(seed), 20))
		network := randomgraph.Convolutional(random)
		g := network.Model.Graph
		result := tiled(t, random, request(t, g, feed{"x": noise(random, network.Planned...)}), 2)
		if result == nil || len(result.Graph.Nodes) > 400 {
			continue
		}
		for range 6 {
			mutant := result.Graph.Clone()
			what := nudge(random, mutant)
			if !compare.Proves(t.Context(), g, mutant) {
				refuted++
				continue
			}
			proved++
			for _, shape := range network.Shapes(random, 2) {
				inputs := feed{"x": noise(random, shape...)}
				if want, err := tryRun(g, inputs); err == nil && !hasEmptyValue(g, inputs) {
					wantNear(t, fmt.Sprintf("seed %d with %s at %v", seed, what, shape), want, run(t, mutant, inputs))
				}
			}
		}
	}
	if refuted < 100 || proved == 0 {
		t.Errorf("%d mutants were proved, and %d were not", proved, refuted)
	}
}

// nudge changes by one an element of a constant integer that some node reads, and says which.
func nudge(random *rand.Rand, g *ir.Graph) string {
	for {
		n := g.Nodes[random.IntN(len(g.Nodes))]
		i := random.IntN(len(n.Inputs()))
		if w := n.Input(i).Constant(); w != nil && w.DType() == tensor.Int64 && w.Len() > 0 {
			values := tensor.Values[int](w.Load())
			at := random.IntN(len(values))
			values[at] = min(values[at], 1<<40) + 2*random.IntN(2) - 1
			n.SetInput(i, g.AddInitializer("nudged", tensor.Constant(tensor.FromValues(tensor.Int64, values, w.Shape()...))))
			return fmt.Sprintf("input %d of %v at %v", i, n, values)
		}
	}
}

func TestAMeanOverTilesOfFixedSizeIsProved(t *testing.T) {
	g := parse(17, "g (float[12,4] x) => (float[12,4] y) { a = Tanh(x) m = ReduceMean<axes=[0]>(a) y = Sub(a, m) }", nil)
	for seed := range 8 {
		random := rand.New(rand.NewPCG(uint64(seed), 0))
		inputs := feed{"x": noise(random, 12, 4)}
		if result := tiled(t, random, request(t, g, inputs), 0); result != nil {
			wantSame(t, "the tiles", run(t, g, inputs), runStages(t, result, inputs))
		}
	}
}

// hasEmptyValue reports whether a picture shrinks to nothing on the way, which runtimes do not agree to take.
func hasEmptyValue(g *ir.Graph, inputs feed) bool {
	facts, _ := ops.Infer(g, map[string]ops.Fact{"x": ops.FactOf(inputs["x"])})
	return slices.ContainsFunc(g.Nodes, func(n *ir.Node) bool { return facts.Of(n.Output(0)).Shape.Count() == ir.Const(0) })
}

// wantNear allows for the rounding of several layers, where a wrong row would be off by its own size.
func wantNear(t *testing.T, what string, want, got []tensor.Value) {
	t.Helper()
	for i := range want {
		w, g := want[i].(*tensor.Tensor), got[i].(*tensor.Tensor)
		if w.String() != g.String() {
			t.Fatalf("%s: output %d is %v, want %v", what, i, g, w)
		}
		ws, gs, scale := tensor.Values[float64](w), tensor.Values[float64](g), 1.0
		for _, v := range ws {
			scale = max(scale, v, -v)
		}
		for k := range ws {
			if gap := ws[k] - gs[k]; !(max(gap, -gap) <= 1e-3*scale) && ws[k] != gs[k] {
				t.Fatalf("%s: element %d of output %d, of %v, is %v, want %v", what, k, i, w, gs[k], ws[k])
			}
		}
	}
}
