package compare

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"sync"

	"github.com/onnxsplit/onnxsplit/compare/internal/bounds"
	"github.com/onnxsplit/onnxsplit/compare/internal/elements"
	"github.com/onnxsplit/onnxsplit/compare/internal/generate"
	"github.com/onnxsplit/onnxsplit/compare/internal/proof"
	"github.com/onnxsplit/onnxsplit/compare/internal/twins"
	"github.com/onnxsplit/onnxsplit/internal/base/parallel"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
	"github.com/onnxsplit/onnxsplit/runtime"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// sides are private copies of two graphs, without what no output needs, whose inputs and outputs
// are paired.
type sides struct {
	a, b     *ir.Graph
	dead     [2]*ir.Graph // the nodes of each that no output needs, or nil
	inputs   []pair
	outputs  []pair
	options  Options
	pool     *parallel.Pool
	sets     []Set           // the caller's
	misnamed map[string]bool // inputs that are no masks, whatever they are called
	frozen   []string        // inputs with a default that only one graph has, so that no set may give them

	inferred map[*ir.Graph]*ops.Facts
	bounded  map[*ir.Graph]*bounds.Bounds
	sources  func() sources
	derived  *proof.Proof // of the outputs, once an alignment needs it

	mismatches []string // of their inputs and outputs
	notes      []string
}

// pair is a value of each graph, which should be equal.
type pair struct{ a, b *ir.Value }

// private returns a copy with its functions expanded and its constants as weights.
func private(g *ir.Graph) *ir.Graph {
	g = g.Expanded(ir.EveryCall)
	g.LiftConstants()
	ops.Deduce(g)
	return g
}

func byName(values []*ir.Value) map[string]*ir.Value {
	named := make(map[string]*ir.Value, len(values))
	for _, v := range values {
		named[v.Name] = v
	}
	return named
}

func newSides(a, b *ir.Graph, options Options) (*sides, error) {
	s := &sides{a: private(a), b: private(b), options: options, pool: parallel.New(options.Threads), inferred: map[*ir.Graph]*ops.Facts{}}
	s.sources, s.bounded = sync.OnceValue(s.findSources), map[*ir.Graph]*bounds.Bounds{}
	if err := s.rename(options.Map); err != nil {
		return nil, err
	}
	s.noteOrder("inputs", s.a.Required(), s.b.Required())
	s.noteOrder("outputs", s.a.Outputs, s.b.Outputs)
	if !options.split && !options.gates() {
		s.dead = [2]*ir.Graph{deadPart(s.a), deadPart(s.b)}
		s.untie()
	}
	s.pairOutputs()
	s.a.Prune()
	s.b.Prune()
	s.pairInputs()
	s.misnamed = generate.Misnamed(s.a)
	for _, set := range options.given() {
		s.sets = append(s.sets, Set{set.Name, func() (Feed, error) { return s.read(set, a) }})
	}
	return s, nil
}

// read returns a set that suits the caller's first graph, and means the same to both.
func (s *sides) read(set Set, first *ir.Graph) (Feed, error) {
	feed, err := set.Read()
	if err != nil {
		return nil, err
	}
	if _, err := runtime.Arguments(first.Inputs, feed); err != nil {
		return nil, fmt.Errorf("%s: %w", set.Name, err)
	}
	if i := slices.IndexFunc(s.frozen, func(name string) bool { return feed[name] != nil }); i >= 0 {
		return nil, fmt.Errorf("%s: input %q has no equal in the other model", set.Name, s.frozen[i])
	}
	return feed, nil
}

// placeholder matches the names that tools give to sizes of which they know nothing.
var placeholder = regexp.MustCompile(`(?i)^(unk__\d+|unk|unknown|dyn|dynamic|any)$`)

// untie lets the axes that share a placeholder for a name have sizes of their own, unless the caller uses that name.
func (s *sides) untie() {
	for _, g := range []*ir.Graph{s.a, s.b} {
		seen := map[string]bool{}
		for _, v := range slices.AppendSeq(g.Required(), computedIn(g)) {
			for axis, d := range v.Type.Shape {
				name, _ := d.Name()
				_, sized := s.options.Dims[name]
				if _, ranged := s.options.Ranges[name]; placeholder.MatchString(name) && !sized && !ranged && (seen[name] || v.Producer() != nil) {
					v.Type.Shape = v.Type.Shape.With(axis, ir.Unknown)
				}
				seen[name] = true
			}
		}
	}
}

// missing returns the operators that the runtime lacks.
func (s *sides) missing() []string {
	missing := slices.Concat(runtime.Missing(s.a), runtime.Missing(s.b))
	slices.Sort(missing)
	return slices.Compact(missing)
}

// newClasses returns classes that hold the weights.
func (s *sides) newClasses() *twins.Classes {
	classes := twins.New(s.pool)
	classes.MergeWeights(slices.Concat(s.a.Initializers, s.b.Initializers))
	return classes
}

// facts returns what follows for one of the graphs from its declared inputs.
func (s *sides) facts(g *ir.Graph) *ops.Facts {
	if s.inferred[g] == nil {
		s.inferred[g], _ = ops.Infer(g, nil) // what came before an error still helps, and running will report it
	}
	return s.inferred[g]
}

// bounds returns a range that a value of either graph cannot leave, while the inputs keep to theirs.
func (s *sides) bounds(v *ir.Value) Range {
	g := v.Graph()
	for g.Owner() != nil {
		g = g.Owner().Graph()
	}
	if s.bounded[g] == nil {
		ranges := map[string]Range{}
		for _, input := range s.a.Required() {
			if s.inputKind(input) == masks {
				ranges[input.Name] = Range{Hi: 1}
			}
		}
		maps.Copy(ranges, s.options.Ranges)
		s.bounded[g] = bounds.New(s.facts(g), ranges)
	}
	return s.bounded[g].Of(v)
}

// isSettled reports whether a condition can have one answer only.
func (s *sides) isSettled(condition *ir.Value) bool {
	return s.bounds(condition).Lo == s.bounds(condition).Hi
}

// sizing returns the open sizes of the first graph's inputs. dims and shapes fix some, unless the graph refuses them.
func (s *sides) sizing(dims map[string]int, shapes map[string][]int) *generate.Sizing {
	sizing, err := generate.NewSizing(s.a, dims, shapes)
	if err != nil {
		sizing, _ = generate.NewSizing(s.a, nil, nil)
	}
	sizing.Bound(s.options.Ranges)
	return sizing
}

// boundsSizes reports whether the caller gave a range for a dimension.
func (s *sides) boundsSizes() bool {
	inputs := byName(s.a.Inputs)
	return slices.ContainsFunc(slices.Collect(maps.Keys(s.options.Ranges)), func(name string) bool { return inputs[name] == nil })
}

// rename gives the second graph's inputs and outputs the names that they have in the first.
func (s *sides) rename(names map[string]string) error {
	inA, inB := byName(slices.Concat(s.a.Inputs, s.a.Outputs)), byName(slices.Concat(s.b.Inputs, s.b.Outputs))
	for _, name := range slices.Sorted(maps.Keys(names)) {
		if inA[name] == nil {
			return fmt.Errorf("--map: the first model has no input or output %q", name)
		}
		if inB[names[name]] == nil {
			return fmt.Errorf("--map: the second model has no input or output %q", names[name])
		}
		inB[names[name]].Name = name
	}
	for _, values := range [][]*ir.Value{s.b.Inputs, s.b.Outputs} {
		named := byName(values)
		if i := slices.IndexFunc(values, func(v *ir.Value) bool { return named[v.Name] != v }); i >= 0 {
			return fmt.Errorf("--map: the second model has a %q of its own; map that too", values[i].Name)
		}
	}
	return nil
}

func (s *sides) mismatch(format string, args ...any) {
	s.mismatches = append(s.mismatches, fmt.Sprintf(format, args...))
}

// pairOutputs leaves both graphs with the outputs that they share, in one order.
func (s *sides) pairOutputs() {
	inA, inB := byName(s.a.Outputs), byName(s.b.Outputs)
	for _, v := range s.a.Outputs {
		if w := inB[v.Name]; w != nil {
			s.outputs = append(s.outputs, pair{v, w})
		} else {
			s.mismatch("the second model lacks the output %q", v.Name)
		}
	}
	for _, w := range s.b.Outputs {
		if inA[w.Name] == nil && !s.options.ExtraOutputs {
			s.mismatch("the first model lacks the output %q", w.Name)
		}
	}
	s.a.Outputs, s.b.Outputs = unzip(s.outputs)
}

func unzip(pairs []pair) (a, b []*ir.Value) {
	for _, p := range pairs {
		a, b = append(a, p.a), append(b, p.b)
	}
	return a, b
}

// pairInputs keeps an input with a default only where both graphs have it alike. The others become
// the weights that they are as long as no caller gives them.
func (s *sides) pairInputs() {
	isConstant := func(v *ir.Value) bool { return v.Constant() != nil }
	s.a.Inputs, s.b.Inputs = slices.DeleteFunc(s.a.Inputs, isConstant), slices.DeleteFunc(s.b.Inputs, isConstant)
	inB, paired := byName(s.b.Inputs), map[*ir.Value]bool{}
	for _, v := range s.a.Inputs {
		if w := inB[v.Name]; w != nil && v.Overridable == w.Overridable && (!v.Overridable || v.Weight.Identical(w.Weight)) {
			paired[v], paired[w], s.inputs = true, true, append(s.inputs, pair{v, w})
			s.matchTypes(v, w)
		}
	}
	s.dropUnpaired(s.a, paired, "first")
	s.dropUnpaired(s.b, paired, "second")
}

// matchTypes checks that the second graph's input w takes all that v does, or else the sizes asked for.
func (s *sides) matchTypes(v, w *ir.Value) {
	if s.options.gates() && !v.Overridable && bothFloats(v.Type, w.Type) && v.Type.DType != w.Type.DType {
		s.convertInput(w, v.Type.DType)
	}
	fits, narrowed := compatible(v.Type, w.Type), v.Type.Shape
	if fits {
		narrowed = narrow(v.Type.Shape, w.Type.Shape)
	}
	switch narrows := !slices.Equal(narrowed, v.Type.Shape); {
	case !fits, narrows && s.options.split:
		s.mismatch("input %q is %v in the first model and %v in the second", v.Name, v.Type, w.Type)
	case narrows && !s.options.asksFor(v, narrowed):
		s.mismatch("input %q is %v in the first model, but the second takes only %v; "+
			"to compare at those sizes, give them with --dim, --shape or --inputs", v.Name, v.Type, w.Type)
	case narrows:
		s.notes = append(s.notes, fmt.Sprintf("input %q was checked only as the second model takes it, %v", v.Name, w.Type))
		v.Type.Shape = narrowed
	}
}

func bothFloats(a, b ir.Type) bool {
	return a.Kind == ir.Tensor && b.Kind == ir.Tensor && elements.Rounds(a.DType) && elements.Rounds(b.DType)
}

// convertInput makes the second graph take an input in another floating type, as its users would convert it.
func (s *sides) convertInput(w *ir.Value, from tensor.DType) {
	const castsAllFloats = 13 // opset
	s.notes = append(s.notes, fmt.Sprintf("input %q was converted to %v for the second model", w.Name, w.Type.DType))
	opset := castsAllFloats
	if i := slices.IndexFunc(s.b.Nodes, func(n *ir.Node) bool { return n.Domain == "" }); i >= 0 {
		opset = s.b.Nodes[i].Opset // a saved layer has one opset for all its nodes
	}
	converted := ir.NewBuilder(s.b, opset).Cast(w, w.Type.DType)
	w.ReplaceUses(converted)
	converted.Producer().SetInput(0, w)
	last := len(s.b.Nodes) - 1
	s.b.Nodes, w.Type.DType = slices.Concat(s.b.Nodes[last:], s.b.Nodes[:last]), from
}

// dropUnpaired removes the inputs that only g has. One that it needs from the caller is a mismatch, and
// so is any in a split. Runtimes refuse a caller who leaves out an unused input, or gives one that is gone.
func (s *sides) dropUnpaired(g *ir.Graph, paired map[*ir.Value]bool, ordinal string) {
	strict := s.options.split && (g == s.a || !s.options.ExtraOutputs)
	g.Inputs = slices.DeleteFunc(g.Inputs, func(v *ir.Value) bool {
		if paired[v] {
			return false
		}
		given := slices.ContainsFunc(s.options.Feeds, func(f Feed) bool { return f[v.Name] != nil })
		used := len(v.Uses()) > 0 || slices.Contains(g.Outputs, v)
		if strict || used && (given || !v.Overridable) || g == s.b && !v.Overridable && !s.options.ExtraOutputs {
			s.mismatch("input %q of the %s model has no equal in the other", v.Name, ordinal)
		} else if g == s.a && !v.Overridable {
			s.notes = append(s.notes, fmt.Sprintf("the second model lacks the unused input %q, which callers must then leave out", v.Name))
		}
		if used {
			s.frozen = append(s.frozen, v.Name)
		}
		v.Overridable = false
		return true
	})
}

// compatible reports whether a value can have both types.
func compatible(a, b ir.Type) bool {
	if a.Elem != nil && b.Elem != nil {
		return a.Kind == b.Kind && compatible(*a.Elem, *b.Elem)
	}
	if a.DType == 0 && a.Kind == ir.Tensor || b.DType == 0 && b.Kind == ir.Tensor {
		return true
	}
	return a.Kind == b.Kind && a.DType == b.DType && a.Shape.Compatible(b.Shape)
}

// narrow fixes the sizes of a that the compatible shape b fixes.
func narrow(a, b ir.Shape) ir.Shape {
	for axis, d := range b {
		if a != nil && d.IsConst() {
			a = a.With(axis, d)
		}
	}
	return a
}
