package compare

import (
	"bytes"
	"fmt"
	"slices"

	"github.com/onnxsplit/onnxsplit/compare/internal/elements"
	"github.com/onnxsplit/onnxsplit/compare/internal/eval"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// A difference may need two conditions at once. The search mixes what meets each, and an And or an Or that
// gave one answer all the same leaves the verdict undecided.

// answers says whether a condition was seen false, and true.
type answers struct{ no, yes bool }

func (a answers) both() bool { return a.no && a.yes }

func joinsConditions(n *ir.Node) bool { return n.Is("And", "Or") }

// compile returns a side as a program. Unless the region is proved, the program notes how its flags come out, and the
// operands and results of each And and Or.
func (r *region) compile(s side) eval.Program {
	var watched []*ir.Value
	originals := map[*ir.Value]*ir.Value{}
	for i, n := range s.Nodes {
		if r.al.allProved(r.pairs) {
			break
		}
		own := slices.Concat(s.nodes[i].Inputs(), s.nodes[i].Outputs())
		for j, v := range slices.Concat(n.Inputs(), n.Outputs()) {
			fact := r.al.facts(s.nodes[i].Graph()).Of(own[j])
			if joinsConditions(n) || n.Is("If") && j == 0 || fact.DType == tensor.Bool && fact.Shape.Count() == ir.Const(1) {
				watched, originals[v] = append(watched, v), r.source(own[j])
			}
		}
	}
	if len(watched) == 0 {
		return r.runner.Compile(s.Graph)
	}
	return r.runner.Watch(s.Graph, distinct(watched), func(v *ir.Value, value tensor.Value) error {
		seen, flags := r.al.answers[originals[v]], elements.Flatten(value).Bytes()
		r.al.answers[originals[v]] = answers{seen.no || bytes.Contains(flags, []byte{0}), seen.yes || bytes.Contains(flags, []byte{1})}
		if len(flags) == 1 {
			r.al.outcome = append(r.al.outcome, flags[0])
		}
		return nil
	})
}

// noteOutcome keeps a point at which the region's flags came out otherwise than at the base, for followFlipped. That may
// be by the luck of a short input or of some marks, so one point of each kind is kept. A flag that is an input gets a
// whole search instead.
func (s *search) noteOutcome(outcome string, at recipe) {
	const most = 8
	isFlag := func(v *ir.Value) bool { return v.Type.DType == tensor.Bool }
	key := fmt.Sprint(outcome, at.without.name, at.Marks != nil)
	switch {
	case s.outcomes == nil:
		s.outcomes = []string{outcome}
	case outcome == s.outcomes[0] || slices.Contains(s.outcomes, key) || len(s.outcomes) > most || !at.repeatable() || at.sizes == nil:
	case at.setting != nil || !slices.ContainsFunc(s.switches(), isFlag):
		s.outcomes, s.flipped = append(s.outcomes, key), append(s.flipped, at)
	}
}

// mixes returns recipes that draw each element from the levels of the region's hard thresholds and their neighbours, if
// the sides differ in those or may hold other operands against them.
func (s *search) mixes(from recipe) (recipes []recipe) {
	const (
		draws, mostLevels = 16, 4   // so that ten elements likely meet any two of them together
		step              = 0x1p-10 // which a float16 can take
	)
	hard := func(t threshold) bool { return t.Hard }
	if !slices.ContainsFunc(s.thresholds, func(t threshold) bool { return hard(t) && (!t.shared || len(s.region.operands) > 1) }) {
		return nil
	}
	from.Mixed, from.Mask, from.Marks = true, "", []float64{0}
	for _, c := range s.levels(mostLevels, hard) {
		for _, t := range s.thresholds {
			for _, level := range t.Levels {
				marks := []float64{level, level * (1 - step), level * (1 + step)}
				if t.Node.Is("Equal") {
					marks = marks[:1]
				} else if t.Integer {
					marks = []float64{level - 1, level + 1}
				}
				if (level == c || level == -c) && hard(t) {
					from.Marks = append(from.Marks, marks...)
				}
			}
		}
	}
	slices.Sort(from.Marks)
	from.Marks, from.says = slices.Compact(from.Marks), together(from.says, "with values at several bounds at once")
	for draw := 0; draw < draws && len(from.Marks) > 1; draw++ {
		recipes = append(recipes, from.again(draw))
	}
	return recipes
}

// together joins the words of two recipes.
func together(first, second string) string {
	if first == "" {
		return second
	}
	return first + ", and " + second
}

// doubtConditions looks for a join that only one side has, and that never followed both of its operands.
func (s *search) doubtConditions() {
	if s.done() {
		return
	}
	for _, of := range []*side{&s.region.a, &s.region.b} {
		for i, n := range of.nodes {
			seen := func(v *ir.Value) bool { return s.answers[s.region.source(v)].both() }
			shared := slices.Contains(s.region.a.nodes, n) && slices.Contains(s.region.b.nodes, n)
			if joinsConditions(n) && !shared && seen(n.Input(0)) && seen(n.Input(1)) && !seen(n.Output(0)) && !s.isSettled(n.Output(0)) {
				s.doubt(of, of.Nodes[i], nil, "%v joins two conditions, and gave the same answer on every input that was tried", n)
			}
		}
	}
}
