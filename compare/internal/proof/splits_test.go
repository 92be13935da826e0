package proof_test

import (
	"cmp"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/onnxsplit/onnxsplit"
	"github.com/onnxsplit/onnxsplit/compare/internal/eval"
	"github.com/onnxsplit/onnxsplit/compare/internal/proof"
	"github.com/onnxsplit/onnxsplit/compare/internal/twins"
	"github.com/onnxsplit/onnxsplit/folder"
	_ "github.com/onnxsplit/onnxsplit/internal/testaid/ballast"
	"github.com/onnxsplit/onnxsplit/internal/testaid/opstest"
	"github.com/onnxsplit/onnxsplit/internal/testaid/randomgraph"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/onnxio"
	"github.com/onnxsplit/onnxsplit/ops"
	"github.com/onnxsplit/onnxsplit/tensor"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func opened(g *ir.Graph) *ir.Graph {
	g = g.Expanded(ir.EveryCall)
	g.LiftConstants()
	g.Prune()
	g.Inputs = slices.DeleteFunc(g.Inputs, func(v *ir.Value) bool { return v.Constant() != nil })
	ops.Deduce(g)
	return g
}

// unproved returns the first value of b that stands in the way of a proof that its outputs are a's, or "".
func unproved(t testing.TB, a, b *ir.Graph) string {
	a, b = opened(a), opened(b)
	byName := func(from, to []*ir.Value) map[*ir.Value]*ir.Value {
		pairs := map[*ir.Value]*ir.Value{}
		for _, v := range from {
			if i := slices.IndexFunc(to, func(w *ir.Value) bool { return w.Name == v.Name }); i >= 0 {
				pairs[v] = to[i]
			}
		}
		return pairs
	}
	classes := twins.New(nil)
	classes.MergeWeights(slices.Concat(a.Initializers, b.Initializers))
	problem := proof.Problem{
		Source: a, Second: b, Inputs: byName(b.Inputs, a.Inputs), Wanted: byName(b.Outputs, a.Outputs),
		Leader: classes.Of, Runner: eval.Runner{Context: t.Context(), Threads: 1},
	}
	result := proof.Derive(problem)
	if len(problem.Wanted) == len(a.Outputs) && result.Has(problem.Wanted) {
		return ""
	}
	var open []string
	varies, facts := eval.Varying(b), first(ops.Infer(b, nil))
	for _, n := range b.Nodes {
		if v := n.Output(0); varies[v] && result.Equals[v] == nil && !result.Pieces[v] && facts.Of(v).DType != tensor.Int64 && len(open) < 3 {
			open = append(open, n.String())
		}
	}
	return fmt.Sprint("nodes ", open)
}

func first[T any](value T, _ error) T { return value }

func split(t testing.TB, model *ir.Model, options onnxsplit.SplitOptions) *ir.Graph {
	dir := filepath.Join(t.TempDir(), "out")
	options.NoVerify = true
	if _, err := onnxsplit.SplitModel(t.Context(), model, dir, options); err != nil {
		t.Fatal(err)
	}
	written := must(folder.Read(dir))
	t.Cleanup(func() { written.Chained.Close() })
	return written.Chained.Graph
}

// mutate changes one thing in a graph, and says what.
func mutate(g *ir.Graph, r *rand.Rand) string {
	nodes := slices.Collect(g.AllNodes())
	if len(nodes) == 0 {
		return ""
	}
	n := nodes[r.IntN(len(nodes))]
	if len(n.Inputs()) == 0 {
		return ""
	}
	i, j := r.IntN(len(n.Inputs())), r.IntN(len(n.Inputs()))
	x, y := n.Input(i), n.Input(j)
	switch kind := r.IntN(6); {
	case x == nil || y == nil:
		return ""
	case kind < 2 && x.Weight != nil && x.Weight.Len() > 0 && x.Weight.DType() != tensor.String:
		values, at := tensor.Values[float64](x.Weight.Load()), r.IntN(x.Weight.Len())
		if kind == 0 {
			values[at] += float64(1 - 2*r.IntN(2))
		} else {
			values = append(values[at:], values[:at]...)
		}
		if slices.ContainsFunc(values, func(x float64) bool { return math.Abs(x) > 1e9 }) && x.Weight.DType().IsInt() {
			return ""
		}
		n.SetInput(i, n.Graph().AddInitializer("mutated", tensor.Constant(tensor.FromValues(x.Weight.DType(), values, x.Weight.Shape()...))))
		return fmt.Sprintf("weight %s of %v", x.Name, n)
	case kind == 2:
		n.SetInput(i, y)
		n.SetInput(j, x)
		return fmt.Sprintf("swapped operands of %v", n)
	case kind == 3 && len(n.Attrs) > 0:
		switch a := n.Attrs[r.IntN(len(n.Attrs))]; value := a.Value.(type) {
		case int:
			n.SetAttr(a.Name, value+1-2*r.IntN(2))
		case float32:
			n.SetAttr(a.Name, 2*value+1)
		case []int:
			n.SetAttr(a.Name, append(slices.Clone(value[len(value)/2:]), value[:len(value)/2]...))
		}
		return fmt.Sprintf("attribute of %v", n)
	case kind == 4:
		other := map[string]string{"Sum": "Max", "Max": "Min", "Add": "Sub", "Mul": "Add", "Sub": "Add", "ReduceSum": "ReduceL1", "ArgMax": "ArgMin"}[n.Op]
		n.Op = cmp.Or(other, n.Op)
		return fmt.Sprintf("operator of %v", n)
	}
	// Another part's value or weight, or an earlier form of the same, is the likeliest to fit.
	facts, earlier := first(ops.Infer(g, nil)), slices.Clone(g.Initializers)
	for _, m := range n.Graph().Nodes[:slices.Index(n.Graph().Nodes, n)] {
		earlier = append(earlier, m.Outputs()...)
	}
	earlier = slices.DeleteFunc(earlier, func(v *ir.Value) bool { return v == nil || v == x || facts.Of(v).String() != facts.Of(x).String() })
	if len(earlier) == 0 {
		return ""
	}
	n.SetInput(i, earlier[len(earlier)-1-r.IntN(min(len(earlier), 4))])
	return fmt.Sprintf("operand %d of %v", i, n)
}

// differs says how b's outputs differ from a's beyond rounding, on a feed that a runs on.
func differs(t *testing.T, a, b *ir.Graph, feeds []eval.Feed) error {
	runner := eval.Runner{Context: t.Context(), Threads: 1}
	for _, feed := range feeds {
		want, err := runner.Run(a, feed)
		if err != nil {
			continue
		}
		got, err := runner.Run(b, feed)
		for i := 0; err == nil && i < len(want); i++ {
			scale := 0.0
			if dense, ok := want[i].(*tensor.Tensor); ok && dense.DType().IsFloat() {
				for _, x := range tensor.Values[float64](dense) {
					scale = max(scale, math.Abs(x)*max(1e-4, 8*dense.DType().Epsilon()))
				}
			}
			err = opstest.Close(got[slices.IndexFunc(b.Outputs, func(v *ir.Value) bool { return v.Name == a.Outputs[i].Name })], want[i], 0, scale)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func fromEnvironment(name string, otherwise int) int {
	return cmp.Or(first(strconv.Atoi(os.Getenv(name))), otherwise)
}

// checkMutants holds the proof against runs: a mutant that is proved must compute the same. It returns how many were not.
func checkMutants(t *testing.T, a, b *ir.Graph, feeds []eval.Feed, count int) (refused int) {
	t.Helper()
	r := rand.New(rand.NewPCG(uint64(len(b.Nodes)), 3))
	for try, made := 0, 0; made < count && try < 10*count; try++ {
		mutant := b.Clone()
		what := mutate(mutant, r)
		if what == "" {
			continue
		}
		if made++; unproved(t, a, mutant) != "" {
			refused++
		} else if err := differs(t, b, opened(mutant), feeds); err != nil {
			t.Errorf("a mutant (%s) is proved, but: %v", what, err)
		}
	}
	return refused
}

// TestRandomSplits tries ONNXSPLIT_GRAPHS random models, with ONNXSPLIT_MUTANTS mutants of each.
func TestRandomSplits(t *testing.T) {
	refused, count := 0, fromEnvironment("ONNXSPLIT_GRAPHS", 40)
	for seed := range count {
		t.Run(strconv.Itoa(seed), func(t *testing.T) {
			c, r := randomgraph.New(seed), rand.New(rand.NewPCG(uint64(seed), 2))
			named := slices.DeleteFunc([]string{"split-gather", "split-matmul", "split-conv", "block-sparse", "split-reduce"}, func(string) bool { return r.IntN(4) == 0 })
			options := onnxsplit.SplitOptions{
				Devices: []int{2, 2, 3, 4, 5, 8}[r.IntN(6)], Goal: []string{"memory", "latency", "throughput"}[r.IntN(3)],
				Passes: []string{"auto", strings.Join(named, ","), strings.Join(named, ",")}[r.IntN(3)],
			}
			path := filepath.Join(t.TempDir(), "model.onnx")
			must(path, onnxio.Save(t.Context(), c.Model, path))
			c.Model = must(onnxio.Load(path))
			defer c.Model.Close()
			b := split(t, c.Model, options)
			if open := unproved(t, c.Model.Graph, b); open != "" {
				t.Fatalf("--devices %d --passes %s --goal %s is not proved: %s", options.Devices, options.Passes, options.Goal, open)
			}
			refused += checkMutants(t, c.Model.Graph, b, c.Feeds[:], fromEnvironment("ONNXSPLIT_MUTANTS", 10))
		})
	}
	t.Logf("%d mutants were not proved", refused)
}
