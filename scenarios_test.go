package onnxsplit

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/onnxsplit/onnxsplit/folder"
	"github.com/onnxsplit/onnxsplit/internal/testaid/onnxtext"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/onnxio"
	"github.com/onnxsplit/onnxsplit/ops"
	"github.com/onnxsplit/onnxsplit/partition"
	"github.com/onnxsplit/onnxsplit/tensor"
)

type dims = map[string]int

func savedInput(t *testing.T, name string, value tensor.Value) string {
	t.Helper()
	return savedInputs(t, Feed{name: value})
}

func savedInputs(t *testing.T, feed Feed) string {
	t.Helper()
	var arrays []onnxio.Named
	for name, value := range feed {
		arrays = append(arrays, onnxio.Named{Name: name, Value: value})
	}
	path := filepath.Join(t.TempDir(), "inputs.npz")
	succeed(t, onnxio.WriteNPZ(path, arrays))
	return path
}

func TestEveryGivenSizeIsAScenario(t *testing.T) {
	model := onnxtext.MustParse(`g (float[B,T,64] x) => (float[B,T,64] y) { y = MatMul(x, w) }`, onnxtext.Weights{"w": onnxtext.Random(0, 64, 64)})
	short, again, long := savedInput(t, "x", onnxtext.Random(0, 2, 3, 64)), savedInput(t, "x", onnxtext.Random(1, 2, 3, 64)), savedInput(t, "x", onnxtext.Random(0, 1, 9, 64))
	for _, c := range []struct {
		options SplitOptions
		want    string
	}{
		{SplitOptions{Dims: dims{"B": 2, "T": 5}}, "[[2 5]]"},
		{SplitOptions{Inputs: []string{short, long, again}}, "[[2 3] [1 9]]"},
		{SplitOptions{Inputs: []string{short, long}, Dims: dims{"B": 8}}, "[[8 3] [8 9] [2 3] [1 9]]"},
		{SplitOptions{Inputs: []string{short}, Dims: dims{"B": 2}}, "[[2 3]]"},
		{SplitOptions{Inputs: []string{long}, Shapes: map[string][]int{"x": {4, 4, 64}}}, "[[4 4] [1 9]]"},
		{SplitOptions{Dims: dims{"B": 2}, Scenarios: []Scenario{{Dims: dims{"T": 7}}, {Dims: dims{"T": 1}}, {Shapes: map[string][]int{"x": {2, 7, 64}}}}}, "[[2 7] [2 1]]"},
		{SplitOptions{Dims: dims{"B": 2}, Scenarios: []Scenario{{Dims: dims{"B": 3, "T": 1}}}}, `scenario 1: it gives "B" as 3, and all scenarios have 2`},
		{SplitOptions{Scenarios: []Scenario{{Dims: dims{"B": 3, "T": 1}}, {Dims: dims{"B": 3}}}}, `depends on the open dimensions ["T"]`},
	} {
		c.options.Memory, c.options.DryRun = "1GiB", true
		m, err := SplitModel(t.Context(), model, "", c.options)
		got := fmt.Sprint(err)
		if err == nil {
			got = fmt.Sprint(each(m.Scenarios, func(ports []folder.Port) []any { return ports[0].Shape[:2] }))
		}
		if !strings.Contains(got, c.want) {
			t.Errorf("%+v: got %s, want %s", c.options, got, c.want)
		}
	}
}

func TestSetsThatDifferInACountAreNotMerged(t *testing.T) {
	model := onnxtext.MustParse(`g (int64[1] n) => (float[M] y) { z = ConstantOfShape(n) y = Neg(z) }`, nil)
	inputs := each([]int{5, 5000, 5}, func(n int) string { return savedInput(t, "n", tensor.FromValues(tensor.Int64, []int{n}, 1)) })
	if _, m := splitInto(t, model, SplitOptions{Devices: 1, Inputs: inputs, DryRun: true}); len(m.Scenarios) != 2 {
		t.Errorf("the scenarios are %v", m.Scenarios)
	}
}

func TestSizesThatTheModelRefusesAreNamed(t *testing.T) {
	const length = `shape = Shape(x) n = Gather(shape, one) `
	for nodes, c := range map[string]struct {
		most    int
		because string
	}{
		length + `at = Range(zero, n, one) p = Gather(table, at) y = Add(x, p)`: {300, "position 300 of 300"},
		length + `at = Range(zero, n, one) later = Add(at, one) row = Unsqueeze(later, zeros) size = Slice(shape, zeros, twos) all = Expand(row, size)
			p = Gather(table, all) y = Add(x, p)`: {299, "position 300 of 300"},
		length + `at = Range(zero, n, one) back = Neg(at) p = Gather(table, back) y = Add(x, p)`: {301, "position -301 of 300"},
		length + `end = Unsqueeze(n, zeros) p = Slice(table, zeros, end) y = Add(x, p)`:          {300, "Add"},
		`y = Reshape(x, pairs)`: {2, "Reshape"},
		length + `left = Sub(one, n) size = Unsqueeze(left, zeros) z = ConstantOfShape(size) s = ReduceSum(z) y = Add(x, s)`: {1, "ConstantOfShape"},
	} {
		model := onnxtext.MustParse(`g (float[B,T,8] x) => (float[P,Q,R] y)
			<int64 zero = {0}, int64 one = {1}, int64[1] zeros = {0}, int64[1] twos = {2}, int64[3] pairs = {0, 2, 8}> {`+nodes+"}",
			onnxtext.Weights{"table": onnxtext.Random(0, 300, 8)})
		for _, batch := range []dims{{"B": 100_000}, nil} {
			options := SplitOptions{Devices: 1, DryRun: true, Dims: batch, Scenarios: []Scenario{{Dims: dims{"T": c.most}}}}
			if _, err := SplitModel(t.Context(), model, "", options); err != nil {
				t.Errorf("%s: %v", nodes, err)
			}
			options.Scenarios = append(options.Scenarios, Scenario{Dims: dims{"T": c.most + 1}})
			_, err := SplitModel(t.Context(), model, "", options)
			if got := fmt.Sprint(err); !strings.Contains(got, fmt.Sprint("T=", c.most+1)) || !strings.Contains(got, c.because) {
				t.Errorf("%s at %v: got %v", nodes, batch, err)
			}
		}
	}
}

func TestASizeThatWasOnlyChosenIsNotRefused(t *testing.T) {
	model := onnxtext.MustParse(`g (float[B,T,512] x) => (float[B,T,512] y) <int64 zero = {0}, int64 one = {1}> {
		shape = Shape(x) n = Gather(shape, one) at = Range(zero, n, one) p = Gather(table, at) y = Add(x, p) }`,
		onnxtext.Weights{"table": onnxtext.Random(0, 4, 512)})
	splitInto(t, model, SplitOptions{Devices: 1, DryRun: true, Dims: dims{"B": 2}})
}

func TestAProfileBringsItsOwnShapes(t *testing.T) {
	g := checkpoint(0, 64, "").Graph
	s, r := &splitting{asked: []Scenario{{Dims: dims{"N": 100}}}}, partition.Request{Graph: g}
	profile := &Profile{Shapes: map[string][]int{"x": {3, 64}}}
	_, err := s.size(t.Context(), &r, profile.Shapes, profile)
	succeed(t, err)
	got := each(append(r.Scenarios, r.Profiled), func(f *ops.Facts) ir.Shape { return f.Of(g.Outputs[0]).Shape })
	if fmt.Sprint(got) != "[[100,64] [3,64]]" {
		t.Errorf("the output has the shapes %v", got)
	}
}
