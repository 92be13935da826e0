package onnxsplit_test

import (
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/onnxsplit/onnxsplit"
	"github.com/onnxsplit/onnxsplit/internal/testaid/onnxtext"
	"github.com/onnxsplit/onnxsplit/internal/testaid/randomgraph"
	"github.com/onnxsplit/onnxsplit/ir"
)

func operators(g *ir.Graph) (names []string) {
	for n := range g.AllNodes() {
		names = append(names, n.Op)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// noted splits a model, and returns the whole rewritten one with the notes on it.
func noted(t *testing.T, source *ir.Model, options onnxsplit.SplitOptions) (whole *ir.Model, notes string) {
	t.Helper()
	options.Note = func(text string) { notes += text + "\n" }
	whole = splitAndLoad(t, source, options)
	return whole, notes
}

func TestStaticLeavesNoArithmeticOnSizes(t *testing.T) {
	source := onnxtext.MustParse(`g (float[B,T,8] x) => (float[B,"T*8"] y, int64[2,F] found)
		<int64 zero = {0}, int64 one = {1}, int64[1] first = {0}, int64[1] rest = {-1}, int8[8] codes = {1,2,3,4,5,6,7,8}, float scale = {0.5}> {
		shape = Shape(x)  b = Gather(shape, first)  t = Gather(shape, one)
		positions = Range(zero, t, one)  rows = Gather(table, positions)  sum = Add(x, rows)
		length = Cast<to=1>(t)  root = Sqrt(length)  scaled = Div(sum, root)
		bias = DequantizeLinear(codes, scale)  biased = Add(scaled, bias)
		single = Equal(t, one)
		z = If(single) <then_branch = a () => (float[B,T,8] p) { p = Neg(biased) }, else_branch = c () => (float[B,T,8] q) { q = Relu(biased) }>
		flat = Concat<axis=0>(b, rest)  y = Reshape(z, flat)  found = NonZero(y) }`, onnxtext.Weights{"table": onnxtext.Random(0, 300, 8)})
	whole, notes := noted(t, source, onnxsplit.SplitOptions{Devices: 2, Passes: "none", Static: true, Dims: map[string]int{"B": 3, "T": 200}})
	g := whole.Graph
	if got := fmt.Sprint(operators(g), g.Inputs[0].Type, g.Outputs[0].Type); got != "[Add DequantizeLinear Div Gather Identity NonZero Relu Reshape] float32[3,200,8] float32[3,1600]" {
		t.Error(got)
	}
	if g.Outputs[1].Type.Shape[1].IsConst() || !strings.Contains(notes, `leaves "found" open`) {
		t.Errorf("a size that depends on data is %v, with the notes %q", g.Outputs[1].Type, notes)
	}
	if source.Graph.Inputs[0].Type.Shape[0].IsConst() {
		t.Error("the source was changed")
	}

	for want, options := range map[string]onnxsplit.SplitOptions{
		"open dimensions":  {Dims: map[string]int{"B": 3}},
		"one set of sizes": {Dims: map[string]int{"B": 3}, Scenarios: []onnxsplit.Scenario{{Dims: map[string]int{"T": 1}}, {Dims: map[string]int{"T": 2}}}},
	} {
		options.Devices, options.Static, options.DryRun = 2, true, true
		if _, err := onnxsplit.SplitModel(t.Context(), source, "", options); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: %v", want, err)
		}
	}
}

func TestAnyGraphSplitsAtFixedSizes(t *testing.T) {
	for _, seed := range []int{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 55, 74, 109, 170, 207, 264, 336, 352} { // from 55 on, each once found a fault
		t.Run(strconv.Itoa(seed), func(t *testing.T) {
			dir := t.TempDir()
			model, inputs := writeCase(t, randomgraph.New(seed), dir)
			options, out := randomOptions(seed, nil), filepath.Join(dir, "out")
			options.Static, options.Inputs = true, inputs[seed%2:][:1]
			m, err := onnxsplit.Split(t.Context(), model, out, options)
			must(t, err)
			for _, port := range m.Inputs {
				if slices.ContainsFunc(port.Shape, func(size any) bool { _, fixed := size.(int); return !fixed }) {
					t.Errorf("input %q is %s", port.Name, port.Signature())
				}
			}
			if len(m.Check.MissingOperators) == 0 {
				sameOutputs(t, model, out, options.Inputs[0])
			}
		})
	}
}

func TestPopARTGetsWhatItImplementsOrIsToldOf(t *testing.T) {
	classifier := func(opset int, batch, last string) *ir.Model {
		return onnxtext.MustParse(fmt.Sprintf(`<ir_version: 6, opset_import: ["": %d]> g (int64[%s] ids) => (int64[%[2]s,1] y) {
			e = Gather(table, ids)  h = MatMul(e, w)  k = %s(h)  y = ArgMax<axis=1>(k) }`, opset, batch, last),
			onnxtext.Weights{"table": onnxtext.Random(0, 3000, 2), "w": onnxtext.Random(1, 2, 3000)})
	}
	options := onnxsplit.SplitOptions{Devices: 3, Passes: "split-gather,split-matmul,split-reduce"}
	lacked := func(operator string) bool { return operator == "Range" || operator == "GatherElements" }
	plain, _ := noted(t, classifier(11, "4", "Relu"), options)
	if used := operators(plain.Graph); !slices.Contains(used, "Range") || !slices.Contains(used, "GatherElements") {
		t.Fatalf("without the annotation, the rewrites add only %v", used)
	}
	options.Annotate = "popart"
	if whole, notes := noted(t, classifier(11, "4", "Relu"), options); notes != "" || slices.ContainsFunc(operators(whole.Graph), lacked) {
		t.Errorf("%v\n%s", operators(whole.Graph), notes)
	}
	if whole, _ := noted(t, classifier(9, "4", "Relu"), options); slices.Contains(operators(whole.Graph), "Loop") {
		t.Error("a Loop counts to a constant")
	}
	_, notes := noted(t, classifier(14, "N", "HardSwish"), options)
	for _, want := range []string{"the model has 14", `input "ids"`, "the model's HardSwish", "lacks Range, which the rewrites added"} {
		if !strings.Contains(notes, want) {
			t.Errorf("no %q in:\n%s", want, notes)
		}
	}
}
