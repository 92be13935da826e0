package transform_test

import (
	"context"
	"fmt"
	"maps"
	"math"
	"slices"
	"testing"

	"github.com/onnxsplit/onnxsplit/compare"
	_ "github.com/onnxsplit/onnxsplit/internal/testaid/ballast"
	"github.com/onnxsplit/onnxsplit/internal/testaid/onnxtext"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
	"github.com/onnxsplit/onnxsplit/partition"
	"github.com/onnxsplit/onnxsplit/partition/target"
	"github.com/onnxsplit/onnxsplit/runtime"
	"github.com/onnxsplit/onnxsplit/tensor"
	"github.com/onnxsplit/onnxsplit/transform"
)

type feed = map[string]tensor.Value

// links make small sums finish at their destination, and large ones balanced.
var links = target.Target{Compute: 1, HalfCompute: 2, Clock: 1, Bandwidth: 8, Link: 4, Latency: 126}

func parse(opset int, text string, weights onnxtext.Weights) *ir.Graph {
	header := fmt.Sprintf(`<ir_version: 10, opset_import: ["": %d, "com.microsoft": 1, "ai.graphcore": 1]> `, opset)
	return onnxtext.MustParse(header+text, weights).Graph
}

func request(t *testing.T, g *ir.Graph, inputs feed) partition.Request {
	t.Helper()
	g.LiftConstants()
	given := map[string]ops.Fact{}
	for name, v := range inputs {
		given[name] = ops.FactOf(v)
	}
	facts, err := ops.Infer(g, nil)
	if err != nil {
		t.Fatal(err)
	}
	sized, err := ops.Infer(g, given)
	if err != nil {
		t.Fatal(err)
	}
	return partition.Request{Opset: 21, Graph: g, Facts: facts, Sized: sized, Target: links}
}

// planFor cuts one node, and puts the others on device 0.
func planFor(r partition.Request, m partition.Member, steps ...int) *partition.Plan {
	split := partition.Split{Group: &partition.Group{Members: []partition.Member{m}}}
	for device, n := range steps {
		split.Shares, split.Steps = append(split.Shares, partition.Share{Device: device, Steps: n}), split.Steps+n
	}
	plan := &partition.Plan{Devices: len(steps), Home: map[*ir.Node]partition.Span{}, Splits: []partition.Split{split}}
	derivations := partition.FindDerivations(r.Graph, r.Facts)
	for _, n := range r.Graph.Nodes {
		if n != m.Node && !derivations.Has(n) {
			plan.Home[n] = partition.Span{Count: 1}
		}
	}
	return plan
}

func rewrite(t *testing.T, r partition.Request, plan *partition.Plan) *transform.Result {
	t.Helper()
	if err := plan.Complete(t.Context(), r); err != nil {
		t.Fatal(err)
	}
	placed, err := transform.Apply(r, plan)
	if err != nil {
		t.Fatal(err)
	}
	if !slices.ContainsFunc(plan.Decoders, func(d partition.Decoder) bool { return d.Lowered }) && !isDegenerate(r) {
		wantProved(t, r.Graph, placed.Graph)
	}
	return placed
}

// isDegenerate reports whether the last node has an empty operand, or looks constant indices up in an input. The
// proof has no rule for the parts of those, and leaves them to the search.
func isDegenerate(r partition.Request) bool {
	n := r.Graph.Nodes[len(r.Graph.Nodes)-1]
	isEmpty := func(v *ir.Value) bool { return v != nil && r.Facts.Of(v).Shape.Count() == ir.Const(0) }
	return isEmpty(n.Input(0)) || n.Is("Gather") && n.Input(0).Constant() == nil && n.Input(1).Constant() != nil
}

// wantProved holds a rewrite to the proof, which so has to grow with the rewrites.
func wantProved(t *testing.T, source, rewritten *ir.Graph) {
	t.Helper()
	if !compare.Proves(t.Context(), source, rewritten) {
		t.Errorf("the rewrite of %v is not proved", source.Nodes[len(source.Nodes)-1])
	}
}

func tryRun(g *ir.Graph, inputs feed) ([]tensor.Value, error) {
	program, err := runtime.Compile(g, runtime.Options{})
	if err != nil {
		return nil, err
	}
	return program.Run(context.Background(), inputs)
}

func run(t *testing.T, g *ir.Graph, inputs feed) []tensor.Value {
	t.Helper()
	outputs, err := tryRun(g, inputs)
	if err != nil {
		t.Fatal(err)
	}
	return outputs
}

// runStages runs each stage by itself, on the values that it names.
func runStages(t *testing.T, placed *transform.Result, inputs feed) (outputs []tensor.Value) {
	t.Helper()
	known := maps.Clone(inputs)
	for _, stage := range placed.Stages {
		own := feed{}
		for _, v := range stage.Graph.Required() {
			own[v.Name] = known[v.Name]
		}
		for i, value := range run(t, stage.Graph, own) {
			known[stage.Graph.Outputs[i].Name] = value
		}
	}
	for _, v := range placed.Graph.Outputs {
		outputs = append(outputs, known[v.Name])
	}
	return outputs
}

// wantSame allows floats a few roundings at the scale of the tensor.
func wantSame(t *testing.T, what string, want, got []tensor.Value) {
	t.Helper()
	for i := range want {
		w, g := want[i].(*tensor.Tensor), got[i].(*tensor.Tensor)
		if w.Identical(g) {
			continue
		}
		if w.String() != g.String() || !w.DType().IsFloat() {
			t.Fatalf("%s: output %d is %v %v, want %v %v", what, i, g, g.Bytes(), w, w.Bytes())
		}
		ws, gs, scale := tensor.Values[float64](w), tensor.Values[float64](g), 0.0
		for _, v := range ws {
			if !math.IsInf(v, 0) && !math.IsNaN(v) {
				scale = max(scale, math.Abs(v))
			}
		}
		roundings := 16.0
		if w.DType().Bits() < 32 {
			roundings = 2
		}
		for k := range ws {
			if ws[k] != gs[k] && !(math.IsNaN(ws[k]) && math.IsNaN(gs[k])) && !(math.Abs(ws[k]-gs[k]) <= roundings*w.DType().Epsilon()*scale) {
				t.Fatalf("%s: element %d of output %d is %v, want %v", what, k, i, gs[k], ws[k])
			}
		}
	}
}

// cutLast cuts the last node of g along its first factor of that name.
func cutLast(t *testing.T, g *ir.Graph, inputs feed, factor string, steps ...int) *transform.Result {
	t.Helper()
	r, n := request(t, g, inputs), g.Nodes[len(g.Nodes)-1]
	for _, f := range r.Facts.Factors(n) {
		if f.Name == factor {
			return rewrite(t, r, planFor(r, partition.Member{Node: n, Factor: f, Outer: 1}, steps...))
		}
	}
	t.Fatalf("%v has no factor %q", n, factor)
	return nil
}

func wantIdentical(t *testing.T, want *tensor.Tensor, got tensor.Value) {
	t.Helper()
	if g := got.(*tensor.Tensor); !want.Identical(g) {
		t.Errorf("got %v %v, want %v %v", g, tensor.Values[float64](g), want, tensor.Values[float64](want))
	}
}

func countNodes(g *ir.Graph, op string) (count int) {
	for n := range g.AllNodes() {
		if n.Op == op {
			count++
		}
	}
	return count
}
