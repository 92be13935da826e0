package compare

import (
	"fmt"
	"maps"
	"slices"

	"github.com/onnxsplit/onnxsplit/compare/internal/generate"
	"github.com/onnxsplit/onnxsplit/internal/verify"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/onnxio"
	"github.com/onnxsplit/onnxsplit/ops"
)

// Files adds to a report what the files of its graphs declare. The second must be as valid as the first,
// and changed metadata is noted.
func (r *Report) Files(a, b *ir.Model) {
	invalid, noKernel := verify.AsValid(a, b)
	if invalid != nil {
		r.fault("the second model is not valid: "+invalid.Error(), true)
	}
	if noKernel != nil { // a gate is also for models that were converted for an accelerator
		r.fault("the second model does not load on a CPU: "+noKernel.Error(), r.Basis != Data)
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

// staleShape describes a shape that the second graph declares and does not always have, or is empty.
// Runtimes believe such a declaration, and fold the sizes in it into constants.
func (s *sides) staleShape() string {
	if !slices.ContainsFunc(s.b.Nodes, func(n *ir.Node) bool { return slices.ContainsFunc(n.Outputs(), s.claimsMore) }) {
		return ""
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
				return fmt.Sprintf("the second model declares %q as %v, but it can be %v", m.value.Name, m.value.Type, m.shape)
			}
		}
	}
	return ""
}

// claimsMore reports whether a value of the second graph is declared with a rank or a size that does not
// follow from its declared inputs.
func (s *sides) claimsMore(v *ir.Value) bool {
	return v != nil && v.Type.Shape != nil && !slices.EqualFunc(v.Type.Shape, s.facts(s.b).Of(v).Shape, func(declared, inferred ir.Dim) bool {
		return !declared.IsConst() || declared == inferred
	})
}

// misstatement is a size, or a rank, that is declared wrongly. Tools carry one from value to value.
type misstatement struct {
	declared, actual int
	rank             bool
}

type misstatedValue struct {
	misstatement
	value *ir.Value
	shape ir.Shape
}

func misstated(g *ir.Graph, given map[string]ops.Fact) (all []misstatedValue) {
	facts, _ := ops.Infer(g, given) // what comes after an error has no facts
	for v := range g.Values() {
		declared, actual := v.Type.Shape, facts.Of(v).Shape
		if v.Producer() == nil || declared.Compatible(actual) {
			continue
		} else if len(declared) != len(actual) {
			all = append(all, misstatedValue{misstatement{len(declared), len(actual), true}, v, actual})
			continue
		}
		for axis := range declared {
			x, fixed := declared[axis].Int()
			if y, known := actual[axis].Int(); fixed && known && x != y {
				all = append(all, misstatedValue{misstatement{declared: x, actual: y}, v, actual})
			}
		}
	}
	return all
}
