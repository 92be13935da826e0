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
	feed   compare.Feed
	want   []float64
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// subjects returns each example at three scales of its output: as it is, under other names, and split.
func subjects(t *testing.T) (all []*subject) {
	for i, name := range models.Names() {
		for form := range 3 {
			scale := []float64{1, 1e-9, 1e9}[(i+form)%3]
			s := &subject{name: fmt.Sprint(name, "-", []string{"copy", "renamed", "split"}[form], "-", scale), source: must(models.Build(name)), split: form == 2}
			g := s.source.Graph
			b := ir.NewBuilder(g, s.source.Opset(""))
			y := b.Op("Mul", g.Outputs[0], b.Scalar(tensor.Float32, scale))
			y.Declare(g.Outputs[0].Type)
			g.Outputs = []*ir.Value{y}
			s.form = g.Clone()
			if s.split {
				dir := filepath.Join(t.TempDir(), "out")
				manifest := must(onnxsplit.SplitModel(t.Context(), s.source, dir, onnxsplit.SplitOptions{Devices: 3, Passes: "split-gather,split-matmul,split-conv"}))
				written := must(folder.Open(dir, manifest))
				t.Cleanup(func() { written.Chained.Close() })
				s.form = written.Whole.Graph
			} else if form == 1 {
				anonymize(s.form)
			}
			s.feed, s.facts = sample(t, g), map[string]ops.Fact{}
			s.want = must(s.output(t, g))
			facts := must(ops.Infer(s.form, nil))
			for v := range s.form.Values() {
				s.facts[v.Name] = facts.Of(v)
			}
			all = append(all, s)
		}
	}
	return all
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

func (s *subject) output(t *testing.T, g *ir.Graph) ([]float64, error) {
	program, err := runtime.Compile(g, runtime.Options{Threads: 1})
	if err != nil {
		return nil, err
	}
	outputs, err := program.Run(t.Context(), s.feed)
	if err != nil {
		return nil, err
	}
	return tensor.Values[float64](outputs[0].(*tensor.Tensor)), nil
}

// changes reports whether a mutant still runs, and gives an output that rounding cannot explain.
func (s *subject) changes(t *testing.T, g *ir.Graph) bool {
	got, err := s.output(t, g)
	scale := max(slices.Max(s.want), -slices.Min(s.want))
	return err == nil && !slices.EqualFunc(s.want, got, func(x, y float64) bool { return math.Abs(x-y) <= 1e-5*scale })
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
		n.Op = map[string]string{"Add": "Sub", "Mul": "Div", "Div": "Mul", "Relu": "Abs", "Erf": "Tanh", "Softmax": "LogSoftmax", "Sum": "Mean"}[n.Op]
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
}

// TestMutants runs ONNXSPLIT_MUTANTS mutants, and writes them to ONNXSPLIT_MUTANTS_DIR if that is set.
func TestMutants(t *testing.T) {
	wanted, err := strconv.Atoi(os.Getenv("ONNXSPLIT_MUTANTS"))
	if err != nil {
		wanted = 84
	}
	all, r := subjects(t), rand.New(rand.NewPCG(8, 8))
	for _, s := range all {
		if report := must(compare.Graphs(t.Context(), s.source.Graph, s.form, compare.Options{})); report.Verdict != compare.Equal {
			t.Errorf("%s: false alarm: %s", s.name, report.Summary)
		}
	}
	made, traced, verdicts, kinds := 0, 0, map[compare.Verdict]int{}, map[string]int{}
	for turn := 0; made < wanted; turn++ {
		s, m := all[turn%len(all)], mutations[turn%len(mutations)]
		g, n := s.mutant(t, m, r)
		if g == nil {
			continue
		}
		name := fmt.Sprintf("%s/%03d-%s", s.name, made, m.name)
		report := must(compare.Graphs(t.Context(), s.source.Graph, g, compare.Options{Threads: 1}))
		made, verdicts[report.Verdict], kinds[m.name] = made+1, verdicts[report.Verdict]+1, kinds[m.name]+1
		if report.Verdict == compare.Equal {
			t.Errorf("%s: a mutant at %v is called equal", name, n)
		} else if d := report.Divergence; d != nil && (d.A != nil && strings.HasPrefix(n.Name+"/", d.A.Name+"/") || d.B != nil && d.B.Name == n.Name) {
			traced++ // the pieces of a node are named after it
		} else {
			t.Logf("%s: the mutant is at %v, but %v", name, n, d)
		}
		if s.split {
			if report := must(compare.Graphs(t.Context(), s.source.Graph, g, compare.Options{Split: true, Threads: 1})); report.Verdict != compare.Different {
				t.Errorf("%s: the check of a split calls a mutant at %v %s", name, n, report.Verdict)
			}
		}
		s.save(t, name, g)
	}
	t.Logf("%d mutants %v: %v; %d traced to their node", made, kinds, verdicts, traced)
	if 100*traced < 95*made {
		t.Errorf("only %d of %d mutants are traced to their node", traced, made)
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
