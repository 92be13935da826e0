// Package thresholds finds where a graph changes its behaviour abruptly, and which inputs get there.
// Random values may never meet such a place, so a test has to aim at it.
package thresholds

import (
	"math"
	"slices"

	"github.com/onnxsplit/onnxsplit/compare/internal/elements"
	"github.com/onnxsplit/onnxsplit/compare/internal/eval"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
)

// Breaks are the traits of an operator that has a step or a kink.
const Breaks = ops.Compares | ops.Ranks | ops.Kinks | ops.Rounds

// Threshold is a number at which a node begins to treat an operand otherwise.
type Threshold struct {
	Node    *ir.Node
	Operand *ir.Value
	Bound   float64

	// Hard says that the node tells nothing of what it does on one side of Bound by what it does on the
	// other. A Clip is hard, and a Sigmoid is not.
	Hard bool

	// Levels are Bound with the arithmetic before the node undone, as far as that is possible: for
	// x/2 > 5, it is 10. Input is the graph's, if this led all the way to one.
	Levels []float64
	Input  *ir.Value

	Integer bool // the operand's type
}

// Set is the thresholds of a graph.
type Set struct {
	All    []Threshold
	bounds map[kind]bool // with every element of a long bound, of which All has the extremes
}

// kind is what two thresholds share if one may be the other in a new form.
type kind struct {
	op    string
	bound float64
}

func kindOf(n *ir.Node, bound float64) kind {
	if ops.Has(n, ops.Clamps) {
		return kind{"Clip", bound}
	}
	return kind{n.Op, bound}
}

// Has reports whether the set has a threshold like t, which is another graph's.
func (s Set) Has(t Threshold) bool { return s.bounds[kindOf(t.Node, t.Bound)] }

// Like reports whether two thresholds apply the same kind of operator at the same bound.
func (t Threshold) Like(u Threshold) bool { return kindOf(t.Node, t.Bound) == kindOf(u.Node, u.Bound) }

// Find returns the thresholds of g and its subgraphs, for inputs of the types given. A bound may be
// computed from constants, weights and sizes in any way.
func Find(runner eval.Runner, g *ir.Graph, given map[string]ops.Fact) Set {
	set, f := Set{bounds: map[kind]bool{}}, newFolder(runner, g, given)
	for n := range g.AllNodes() {
		for _, s := range f.steps(n) {
			for _, bound := range s.bounds {
				set.bounds[kindOf(n, bound)] = true
			}
			for _, bound := range extremes(s.bounds) {
				t := Threshold{Node: n, Operand: s.operand, Bound: bound, Hard: s.hard, Integer: f.facts().Of(s.operand).DType.IsInt()}
				f.undo(&t)
				set.All = append(set.All, t)
			}
		}
	}
	return set
}

// step is an operand of a node with the bounds that it is held against.
type step struct {
	operand *ir.Value
	bounds  []float64
	hard    bool
}

// steps returns those of a node's operands that vary.
func (f *folder) steps(n *ir.Node) (steps []step) {
	var s step
	operands := n.Inputs()[:min(len(n.Inputs()), 1)]
	switch body := ir.AttrOr[*ir.Graph](n, "body", nil); {
	case n.Is("Loop") && body != nil && f.mayStop(body): // so that only some data takes its counter to the limit
		return []step{{body.Inputs[0], f.content(n.Input(0)), true}}
	case ops.Has(n, ops.Compares):
		operands, s = n.Inputs(), step{bounds: ops.Bounds(n), hard: !n.Is("Mod")}
		for _, v := range operands {
			s.bounds = append(s.bounds, f.content(v)...)
		}
		if len(s.bounds) == 0 { // they are held against each other
			s = step{bounds: []float64{0}}
		}
	case ops.Has(n, ops.Kinks):
		if s = (step{bounds: ops.Bounds(n), hard: true}); s.bounds == nil {
			s.bounds = []float64{0}
		}
	case ops.Has(n, ops.Bends):
		s = step{bounds: []float64{0}}
	case ops.Has(n, ops.Rounds), f.truncates(n):
		s = step{bounds: []float64{1}}
	default:
		return nil
	}
	for _, v := range operands {
		if s.operand = v; v != nil && !f.isFixed(v) {
			steps = append(steps, s)
		}
	}
	return steps
}

// mayStop reports whether the body of a Loop computes its condition.
func (f *folder) mayStop(body *ir.Graph) bool {
	if len(body.Inputs) < 2 || len(body.Outputs) == 0 {
		return false
	}
	condition := body.Outputs[0]
	for condition.Producer().Is("Identity", "Cast") {
		condition = condition.Producer().Input(0)
	}
	return condition != body.Inputs[1] && !f.isFixed(condition)
}

func (f *folder) truncates(n *ir.Node) bool {
	return ops.Has(n, ops.Converts) && f.facts().Of(n.Input(0)).DType.IsFloat() && f.facts().Of(n.Output(0)).DType.IsInt()
}

// extremes returns the distinct numbers if they are few, and else the least and the greatest. It leaves
// out those that stand for infinity.
func extremes(numbers []float64) []float64 {
	const few = 8
	numbers = slices.DeleteFunc(slices.Clone(numbers), func(x float64) bool {
		return !(math.Abs(x) < elements.Huge) || math.Abs(x) == math.MaxInt64
	})
	slices.Sort(numbers)
	if numbers = slices.Compact(numbers); len(numbers) > few {
		return []float64{numbers[0], numbers[len(numbers)-1]}
	}
	return numbers
}

// level is a number that a value should take.
type level struct {
	value *ir.Value
	at    float64
}

// undo walks back from a threshold's operand, and fills in its Levels.
func (f *folder) undo(t *Threshold) {
	const mostVisits = 64
	levels := []level{{t.Operand, t.Bound}}
	for i := 0; i < len(levels); i++ {
		l := levels[i]
		if earlier := f.before(l); len(earlier) > 0 && len(levels) < mostVisits {
			levels = append(levels, earlier...)
		} else if elements.Finite(l.at) {
			if t.Levels = append(t.Levels, l.at); slices.Contains(f.g.Inputs, l.value) {
				t.Input = l.value
			}
		}
	}
}

// before returns the levels of a node's operands that bring its result to l, or nil if those are not known.
func (f *folder) before(l level) (earlier []level) {
	n := l.value.Producer()
	var operands []*ir.Value // that the node hands on
	switch {
	case n.Is("Add", "Div", "Mul", "Sub"):
		return f.beforeArithmetic(n, l.at)
	case n.Is("Neg"):
		operands, l.at = n.Inputs(), -l.at
	case n.Is("Concat", "Max", "Min"):
		operands = n.Inputs()
	case n.Is("Where"):
		operands = n.Inputs()[1:]
	case ops.Has(n, ops.Selects|ops.KeepsLevel):
		operands = []*ir.Value{n.Input(0)}
	}
	for _, v := range operands {
		if v != nil && !f.isFixed(v) {
			earlier = append(earlier, level{v, l.at})
		}
	}
	return earlier
}

func (f *folder) beforeArithmetic(n *ir.Node, result float64) (earlier []level) {
	for _, c := range extremes(f.content(n.Input(1))) { // x op c = result
		x := map[string]float64{"Add": result - c, "Sub": result + c, "Mul": result / c, "Div": result * c}[n.Op]
		earlier = append(earlier, level{n.Input(0), x})
	}
	for _, c := range extremes(f.content(n.Input(0))) { // c op x = result
		x := map[string]float64{"Add": result - c, "Sub": c - result, "Mul": result / c, "Div": c / result}[n.Op]
		earlier = append(earlier, level{n.Input(1), x})
	}
	return earlier
}
