package compare_test

import (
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
	"github.com/onnxsplit/onnxsplit/compare"
	"github.com/onnxsplit/onnxsplit/compare/internal/eval"
	"github.com/onnxsplit/onnxsplit/compare/internal/generate"
	"github.com/onnxsplit/onnxsplit/folder"
	"github.com/onnxsplit/onnxsplit/internal/testaid/onnxtext"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/models"
	"github.com/onnxsplit/onnxsplit/onnxio"
	"github.com/onnxsplit/onnxsplit/ops"
	"github.com/onnxsplit/onnxsplit/runtime"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// subject is a model, and a form of it that computes the same.
type subject struct {
	name   string
	source *ir.Model
	form   *ir.Graph
	split  bool
	facts  map[string]ops.Fact // of the form's values
	feeds  []compare.Feed
	want   [][]tensor.Value // on each
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// subjects returns each example at three scales of its output, and each specimen: as it is, under other
// names, and split.
func subjects(t *testing.T) (all []*subject) {
	forms, r := []string{"copy", "renamed", "split"}, rand.New(rand.NewPCG(3, 3))
	for i, name := range models.Names() {
		for k, form := range forms {
			scale := []float64{1, 1e-9, 1e9}[(i+k)%3]
			source := must(models.Build(name))
			g := source.Graph
			b := ir.NewBuilder(g, source.Opset(""))
			y := b.Op("Mul", g.Outputs[0], b.Scalar(tensor.Float32, scale))
			y.Declare(g.Outputs[0].Type)
			g.Outputs = []*ir.Value{y}
			s := &subject{name: fmt.Sprint(name, "-", form, "-", scale), source: source, feeds: []compare.Feed{sample(t, g)}}
			all = append(all, s.in(t, form, "split-gather,split-matmul,split-conv"))
		}
	}
	for _, specimen := range specimens() {
		parse := func(body string) *ir.Model {
			m := onnxtext.MustParse("g "+specimen.signature+" {"+body+"}", specimenWeights())
			m.Graph.Prune()
			m.Graph.MakeNamesUnique()
			return m
		}
		for _, form := range forms {
			s := &subject{name: specimen.name + "-" + form, source: parse(specimen.body)}
			for _, length := range []int{1, 2, 6, 45, 190} {
				s.feeds = append(s.feeds, specimen.probe(r, length))
			}
			if specimen.pieces != "" {
				s.form = parse(specimen.pieces).Graph
			}
			all = append(all, s.in(t, form, specimen.passes))
		}
	}
	return all
}

// in gives the subject its form, unless it has one.
func (s *subject) in(t *testing.T, form, passes string) *subject {
	if s.split = form == "split"; s.form == nil && s.split {
		dir := filepath.Join(t.TempDir(), "out")
		must(onnxsplit.SplitModel(t.Context(), s.source, dir, onnxsplit.SplitOptions{Devices: 3, Passes: passes}))
		written := must(folder.Read(dir))
		t.Cleanup(func() { written.Chained.Close() })
		s.form = written.Whole.Graph
	} else if s.form == nil {
		s.form = s.source.Graph.Clone()
	}
	if form == "renamed" {
		anonymize(s.form)
	}
	source := must(runtime.Compile(s.source.Graph, runtime.Options{Threads: 1}))
	for _, feed := range s.feeds {
		s.want = append(s.want, must(source.Run(t.Context(), feed)))
	}
	s.facts = map[string]ops.Fact{}
	facts := must(ops.Infer(s.form, nil))
	for v := range s.form.Values() {
		s.facts[v.Name] = facts.Of(v)
	}
	return s
}

// sample returns the second of the input sets that a comparison generates.
func sample(t *testing.T, g *ir.Graph) compare.Feed {
	sizing := must(generate.NewSizing(g, nil, nil))
	given := sizing.Facts(must(sizing.Search(generate.StartOf(1))))
	return must(generate.Generator{Runner: eval.Runner{Context: t.Context()}, Graph: g}.Feed(given, generate.StyleOf(1)))
}

func anonymize(g *ir.Graph) {
	for i, v := range slices.Collect(g.Values()) {
		if !slices.Contains(g.Inputs, v) && !slices.Contains(g.Outputs, v) {
			v.Name = strconv.Itoa(i)
		}
	}
}

// changes reports whether a mutant still runs, and on some feed gives an output that rounding cannot explain.
func (s *subject) changes(t *testing.T, g *ir.Graph) bool {
	program, err := runtime.Compile(g, runtime.Options{Threads: 1})
	for i := 0; err == nil && i < len(s.feeds); i++ {
		var outputs []tensor.Value
		outputs, err = program.Run(t.Context(), s.feeds[i])
		for k, output := range outputs {
			want, got := tensor.Values[float64](s.want[i][k].(*tensor.Tensor)), tensor.Values[float64](output.(*tensor.Tensor))
			scale := max(slices.Max(want), -slices.Min(want))
			if !slices.EqualFunc(want, got, func(x, y float64) bool { return math.Abs(x-y) <= 1e-5*scale }) {
				return true
			}
		}
	}
	return false
}

// mutation changes a node, or reports that it does not apply to it.
type mutation struct {
	name  string
	apply func(s *subject, n *ir.Node, r *rand.Rand) bool

	certain bool // to change a weight, whether or not an input shows it
}

// onWeight edits the bytes or elements of a float32 weight that only the node reads.
func onWeight(edit func(t *tensor.Tensor, r *rand.Rand)) func(*subject, *ir.Node, *rand.Rand) bool {
	return func(_ *subject, n *ir.Node, r *rand.Rand) bool {
		v := n.Input(r.IntN(max(len(n.Inputs()), 1)))
		if v == nil || v.Weight == nil || v.Weight.DType() != tensor.Float32 || v.Weight.Len() < 2 || len(v.Readers()) > 1 {
			return false
		}
		t := v.Weight.Load().Clone()
		edit(t, r)
		same := t.Identical(v.Weight.Load())
		v.Weight = tensor.Constant(t)
		return !same
	}
}

var mutations = []mutation{
	{"weight-element", onWeight(func(t *tensor.Tensor, r *rand.Rand) {
		tensor.Data[float32](t)[r.IntN(t.Len())] *= []float32{-1, 0, 2, 1.01}[r.IntN(4)]
	}), true},
	{"damaged-byte", onWeight(func(t *tensor.Tensor, r *rand.Rand) { t.Bytes()[r.IntN(4*t.Len())] ^= byte(1 + r.IntN(255)) }), true},
	{"shifted-weight", onWeight(func(t *tensor.Tensor, _ *rand.Rand) {
		x := tensor.Data[float32](t)
		copy(x, x[len(x)/t.Shape()[0]:])
	}), true},
	{"attribute", func(_ *subject, n *ir.Node, r *rand.Rand) bool {
		if len(n.Attrs) == 0 {
			return false
		}
		switch a := n.Attrs[r.IntN(len(n.Attrs))]; value := a.Value.(type) {
		case float32:
			n.SetAttr(a.Name, 100*value)
		case int:
			n.SetAttr(a.Name, value^1)
		case []int:
			moved := slices.Clone(value)
			moved[0], moved[len(moved)/2] = moved[0]+moved[len(moved)/2], 0
			n.SetAttr(a.Name, moved)
		}
		return true
	}, false},
	{"swapped-operands", func(_ *subject, n *ir.Node, _ *rand.Rand) bool {
		last := len(n.Inputs()) - 1
		if last < 1 {
			return false
		}
		x, y := n.Input(last-1), n.Input(last)
		n.SetInput(last-1, y)
		n.SetInput(last, x)
		return true
	}, false},
	{"operator", func(_ *subject, n *ir.Node, _ *rand.Rand) bool {
		n.Op = map[string]string{"Add": "Sub", "Mul": "Div", "Div": "Mul", "Relu": "Abs", "Erf": "Tanh", "Softmax": "LogSoftmax", "Sum": "Mean",
			"Less": "LessOrEqual", "LessOrEqual": "Less", "Greater": "GreaterOrEqual", "Equal": "GreaterOrEqual", "And": "Or", "Min": "Max", "Not": "Identity"}[n.Op]
		return n.Op != ""
	}, false},
	{"dropped-block", func(s *subject, n *ir.Node, r *rand.Rand) bool { // a residual sum takes its whole branch with it
		v, out := n.Input(r.IntN(max(len(n.Inputs()), 1))), n.Output(0)
		if v.Producer() == nil || slices.Contains(n.Graph().Outputs, out) || s.facts[v.Name].String() != s.facts[out.Name].String() {
			return false
		}
		out.ReplaceUses(v)
		return true
	}, false},
	{"bound-off-by-one", onIntegers(true, func(b *ir.Builder, v *ir.Value, dtype tensor.DType, r *rand.Rand) *ir.Value {
		values := tensor.Values[int](v.Constant().Load())
		values[r.IntN(len(values))] += 1 - 2*r.IntN(2)
		return b.Const(tensor.FromValues(dtype, values, v.Constant().Shape()...))
	}), false},
	{"computed-bound", onIntegers(true, func(b *ir.Builder, v *ir.Value, dtype tensor.DType, r *rand.Rand) *ir.Value {
		return b.Op([]string{"Add", "Mul"}[r.IntN(2)], v, b.Scalar(dtype, float64(1+r.IntN(3))))
	}), false},
	{"clamped-index", onIntegers(false, func(b *ir.Builder, v *ir.Value, dtype tensor.DType, r *rand.Rand) *ir.Value {
		return b.Op([]string{"Min", "Mod"}[r.IntN(2)], v, b.Scalar(dtype, float64(1+r.IntN(180))))
	}), false},
	{"mask-as-a-length", func(s *subject, n *ir.Node, r *rand.Rand) bool { // all padding moves to the right
		return replaceOperand(n, r, func(b *ir.Builder, v *ir.Value) *ir.Value {
			if !strings.Contains(v.Name, "mask") || s.facts[v.Name].DType != tensor.Int64 || len(s.facts[v.Name].Shape) != 2 {
				return nil
			}
			one := b.Scalar(tensor.Int64, 1)
			counted := b.Op("CumSum", b.Op("Max", v, one), one)
			return b.Cast(b.Op("LessOrEqual", counted, b.Reduce("ReduceSum", v, true, 1)), tensor.Int64)
		})
	}, false},
	{"dropped-condition", func(_ *subject, n *ir.Node, r *rand.Rand) bool {
		kept := r.IntN(2)
		if n.Is("And") {
			n.SetInput(1-kept, n.Input(kept))
		}
		return n.Is("And")
	}, false},
	{"rewired", func(s *subject, n *ir.Node, r *rand.Rand) bool { // to another cache, expert, shard or position
		return replaceOperand(n, r, func(b *ir.Builder, v *ir.Value) *ir.Value {
			var like []*ir.Value
			for w := range b.Graph.Values() {
				earlier := w.Producer() == nil || slices.Index(b.Graph.Nodes, w.Producer()) < slices.Index(b.Graph.Nodes, n)
				if w != v && s.facts[w.Name].String() == s.facts[v.Name].String() && earlier {
					like = append(like, w)
				}
			}
			if len(like) == 0 {
				return nil
			}
			return like[r.IntN(len(like))]
		})
	}, false},
}

// replaceOperand makes a node read something in place of one of its operands, unless that is nil.
func replaceOperand(n *ir.Node, r *rand.Rand, instead func(*ir.Builder, *ir.Value) *ir.Value) bool {
	i := r.IntN(max(len(n.Inputs()), 1))
	if n.Input(i) == nil {
		return false
	}
	v := instead(ir.NewBuilder(n.Graph(), n.Opset), n.Input(i))
	if v != nil {
		n.SetInput(i, v)
	}
	return v != nil && n.Graph().Sort() == nil
}

// onIntegers replaces an operand of integers, which is a constant or is not.
func onIntegers(constant bool, instead func(*ir.Builder, *ir.Value, tensor.DType, *rand.Rand) *ir.Value) func(*subject, *ir.Node, *rand.Rand) bool {
	return func(s *subject, n *ir.Node, r *rand.Rand) bool {
		return replaceOperand(n, r, func(b *ir.Builder, v *ir.Value) *ir.Value {
			if fact := s.facts[v.Name]; fact.DType.IsInt() && (v.Constant() != nil) == constant && fact.Shape.Count() != ir.Const(0) {
				return instead(b, v, fact.DType, r)
			}
			return nil
		})
	}
}

// TestMutants runs ONNXSPLIT_MUTANTS mutants, and writes them to ONNXSPLIT_MUTANTS_DIR if that is set.
func TestMutants(t *testing.T) {
	wanted, err := strconv.Atoi(os.Getenv("ONNXSPLIT_MUTANTS"))
	if err != nil {
		wanted = 78
	}
	all, r := subjects(t), rand.New(rand.NewPCG(8, 8))
	for _, s := range all {
		if report := must(compare.Graphs(t.Context(), s.source.Graph, s.form, compare.Options{})); report.Verdict != compare.Equal {
			t.Errorf("%s: false alarm: %s", s.name, report.Summary)
		}
	}
	// A node is known by its name in the examples, and a mutation of the first kinds leaves it in its place.
	const inPlace = 6
	made, named, traced, verdicts, kinds := 0, 0, 0, map[compare.Verdict]int{}, map[string]int{}
	for turn := 0; made < wanted; turn++ {
		s, m := all[r.IntN(len(all))], mutations[turn%len(mutations)]
		if turn%len(mutations) > inPlace && r.IntN(4) > 0 { // the examples have few integers
			s = all[len(all)-1-r.IntN(3*len(specimens()))]
		}
		g, n := s.mutant(t, m, r)
		if g == nil {
			continue
		}
		name := fmt.Sprintf("%s/%03d-%s", s.name, made, m.name)
		report := must(compare.Graphs(t.Context(), s.source.Graph, g, compare.Options{Threads: 1}))
		made, verdicts[report.Verdict], kinds[m.name] = made+1, verdicts[report.Verdict]+1, kinds[m.name]+1
		if report.Verdict == compare.Equal {
			t.Errorf("%s: a mutant at %v is called equal", name, n)
		} else if report.Verdict == compare.Undecided && !m.certain {
			t.Errorf("%s: a mutant at %v changes an output, but: %s", name, n, report.Summary)
		}
		if d := report.Divergence; len(s.feeds) == 1 && turn%len(mutations) < inPlace {
			if named++; d != nil && (d.A != nil && strings.HasPrefix(n.Name+"/", d.A.Name+"/") || d.B != nil && d.B.Name == n.Name) {
				traced++ // the pieces of a node are named after it
			} else {
				t.Logf("%s: the mutant is at %v, but %v", name, n, d)
			}
		}
		if s.split {
			if report := must(compare.Split(t.Context(), s.source.Graph, g, compare.Options{Threads: 1})); report.Verdict != compare.Different {
				t.Errorf("%s: the check of a split calls a mutant at %v %s", name, n, report.Verdict)
			}
		}
		s.save(t, name, g)
	}
	t.Logf("%d mutants %v: %v; %d of %d traced to their node", made, kinds, verdicts, traced, named)
	if 100*traced < 95*named {
		t.Errorf("only %d of %d mutants are traced to their node", traced, named)
	}
}

// mutant returns a copy of the form whose function a mutation changed at a node, or nil.
func (s *subject) mutant(t *testing.T, m mutation, r *rand.Rand) (*ir.Graph, *ir.Node) {
	for _, i := range r.Perm(len(s.form.Nodes)) {
		g := s.form.Clone()
		if n := g.Nodes[i]; m.apply(s, n, r) && (m.certain || s.changes(t, g)) {
			g.Prune()
			return g, n
		}
	}
	return nil, nil
}

func (s *subject) save(t *testing.T, name string, g *ir.Graph) {
	dir := os.Getenv("ONNXSPLIT_MUTANTS_DIR")
	if dir == "" {
		return
	}
	for path, g := range map[string]*ir.Graph{s.name + ".onnx": s.source.Graph, name + ".onnx": g} {
		if err := os.MkdirAll(filepath.Join(dir, s.name), 0o777); err != nil {
			t.Fatal(err)
		}
		if err := onnxio.Save(t.Context(), s.source.WithGraph(g), filepath.Join(dir, path)); err != nil {
			t.Fatal(err)
		}
	}
}
