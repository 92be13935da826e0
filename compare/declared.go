package compare

import (
	"fmt"
	"iter"
	"maps"
	"slices"

	"github.com/onnxsplit/onnxsplit/compare/internal/eval"
	"github.com/onnxsplit/onnxsplit/compare/internal/generate"
	"github.com/onnxsplit/onnxsplit/compare/internal/twins"
	"github.com/onnxsplit/onnxsplit/internal/verify"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/onnxio"
	"github.com/onnxsplit/onnxsplit/ops"
)

// Files adds to a report what the files of its graphs declare. The second must be as valid as the first,
// and changed metadata is noted.
func (r *Report) Files(a, b *ir.Model) {
	invalid, refused := verify.AsValid(a, b)
	if invalid != nil {
		r.fault("the second model is not valid: "+invalid.Error(), true)
	}
	if refused != nil { // a gate is also for models that were converted for an accelerator
		r.fault("the second model does not run on a CPU: "+refused.Error(), r.Basis != Data)
	}
	was, is := onnxio.Metadata(a), onnxio.Metadata(b)
	for _, key := range slices.Sorted(maps.Keys(was)) {
		if value, ok := is[key]; !ok {
			r.Notes = append(r.Notes, fmt.Sprintf("the second model lacks the metadata %q", key))
		} else if value != was[key] {
			r.Notes = append(r.Notes, fmt.Sprintf("the metadata %q was %.60q, and is %.60q", key, was[key], value))
		}
		delete(is, key)
	}
	if len(is) > 0 {
		r.Notes = append(r.Notes, "the second model adds the metadata "+generate.Quoted(slices.Sorted(maps.Keys(is))))
	}
}

// fault notes something that no run shows. If it is decisive, models that compute the same are different.
func (r *Report) fault(text string, decisive bool) {
	if decisive && r.Verdict == Equal {
		r.say(Different, "%s", text)
	} else {
		r.Notes = append(r.Notes, text)
	}
}

// noteOrder notes ports that a caller who goes by position would mix up.
func (s *sides) noteOrder(kind string, a, b []*ir.Value) {
	common := func(own, other []*ir.Value) (names []string) {
		inOther := byName(other)
		for _, v := range own {
			if inOther[v.Name] != nil {
				names = append(names, v.Name)
			}
		}
		return names
	}
	if was, is := common(a, b), common(b, a); !slices.Equal(was, is) {
		s.notes = append(s.notes, fmt.Sprintf("the order of the %s was %s, and is %s", kind, generate.Quoted(was), generate.Quoted(is)))
	}
}

// hiddenFaults adds to a report what would make the second graph fail, and not the first, in a runtime that believes
// declarations and runs the nodes which no output needs. ONNX Runtime does both.
func (s *sides) hiddenFaults(runner eval.Runner, r *Report) {
	if s.dead[1] == nil && !s.claimsMore() {
		return
	}
	sizing := s.sizing(nil, nil)
	for sample := range 2 { // which differ in every open size
		sizes, err := sizing.Search(generate.StartOf(sample))
		if err != nil {
			break
		}
		given, excused := sizing.Facts(sizes), map[misstatement]bool{}
		for _, m := range misstated(s.a, given) {
			excused[m.misstatement] = true
		}
		for _, m := range misstated(s.b, given) {
			if !excused[m.misstatement] {
				text := fmt.Sprintf("the second model declares %q as %v, but it can be %v", m.value.Name, m.value.Type, m.shape)
				r.fault(text, !s.options.gates()) // a gate's own inputs may all have the declared size
				return
			}
		}
		if err := s.deadFailure(runner, given); uncheckable(err) != nil && r.Verdict == Equal {
			r.say(Undecided, "the second model has a node that no output needs, and that cannot be run: %v", err)
			return
		} else if err != nil {
			r.fault("the second model fails in a node that no output needs: "+err.Error(), true)
			return
		}
	}
}

// deadPart returns the nodes of g that no output needs, as a graph with all that they read, or nil.
func deadPart(g *ir.Graph) *ir.Graph {
	var ends []*ir.Value
	for _, n := range g.Nodes {
		isUsed := func(v *ir.Value) bool { return v != nil && (len(v.Uses()) > 0 || slices.Contains(g.Outputs, v)) }
		if n.Output(0) != nil && !slices.ContainsFunc(n.Outputs(), isUsed) {
			ends = append(ends, n.Output(0))
		}
	}
	if ends == nil {
		return nil
	}
	return eval.Cone(ends, nil)
}

// deadFailure runs the dead nodes of the second graph, and returns their error unless the first graph has one too.
func (s *sides) deadFailure(runner eval.Runner, given map[string]ops.Fact) error {
	if s.dead[1] == nil || s.dead[0] != nil && twins.New(s.pool).SameSubgraph(s.dead[0], s.dead[1]) {
		return nil
	}
	feed, err := generate.Generator{Runner: runner, Graph: s.a, Ranges: s.options.Ranges}.Feed(given, generate.StyleOf(0))
	if err != nil {
		return nil //nolint:nilerr // it comes from the first graph, and says nothing against the second
	}
	_, failure := runner.Run(s.dead[1], feed)
	for _, g := range []*ir.Graph{s.dead[0], s.a} {
		if failure != nil && g != nil {
			if _, err := runner.Run(g, feed); err != nil {
				return nil //nolint:nilerr // the first graph fails too
			}
		}
	}
	return failure
}

// claimsMore reports whether the second graph declares a rank, a size or a name for one that does not follow from the
// first graph's inputs.
func (s *sides) claimsMore() bool {
	for _, p := range s.inputs {
		if !slices.Equal(p.a.Type.Shape, p.b.Type.Shape) {
			return true
		}
	}
	for v := range computedIn(s.b) {
		follows := func(declared, inferred ir.Dim) bool { return declared == ir.Unknown || declared == inferred }
		if v.Type.Shape != nil && !slices.EqualFunc(v.Type.Shape, s.facts(s.b).Of(v).Shape, follows) {
			return true
		}
	}
	return false
}

// computedIn yields the results of the nodes of g and of its subgraphs.
func computedIn(g *ir.Graph) iter.Seq[*ir.Value] {
	return func(yield func(*ir.Value) bool) {
		for n := range g.AllNodes() {
			for _, v := range n.Outputs() {
				if v != nil && !yield(v) {
					return
				}
			}
		}
	}
}

// misstatement is a size or a rank that is declared wrongly, or a name that stands for two sizes. Tools carry one
// from value to value.
type misstatement struct {
	declared ir.Dim
	actual   int
	rank     bool
}

type misstatedValue struct {
	misstatement
	value *ir.Value
	shape ir.Shape
}

func misstated(g *ir.Graph, given map[string]ops.Fact) (all []misstatedValue) {
	facts, _ := ops.Infer(g, given) // what comes after an error has no facts
	named := map[ir.Dim]int{}
	for _, v := range slices.AppendSeq(g.Required(), computedIn(g)) {
		declared, actual := v.Type.Shape, facts.Of(v).Shape
		if declared == nil || actual == nil || facts.Skips(v.Graph()) {
			continue
		} else if len(declared) != len(actual) {
			all = append(all, misstatedValue{misstatement{ir.Const(len(declared)), len(actual), true}, v, actual})
			continue
		}
		for axis, d := range declared {
			size, known := actual[axis].Int()
			switch _, seen := named[d]; {
			case !known || d == ir.Unknown:
			case d.IsConst() && d != actual[axis]:
				all = append(all, misstatedValue{misstatement{declared: d, actual: size}, v, actual})
			case !seen:
				named[d] = size
			case named[d] != size:
				all = append(all, misstatedValue{misstatement{declared: d}, v, actual})
			}
		}
	}
	return all
}
