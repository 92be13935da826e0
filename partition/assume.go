package partition

import (
	"slices"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
)

// Assumption is a size that does not follow from the shapes of the inputs, and how it was costed.
type Assumption struct {
	Value string
	Type  string
	Basis Basis
}

// Basis is where an assumed size comes from.
type Basis string

const (
	// FromBound is the most that the operator can give, so no data makes it larger.
	FromBound Basis = "bound"

	// FromRun is the size on one set of inputs.
	FromRun Basis = "run"

	// FromGuess takes an open dimension as 1, and a value of unknown rank as its node's largest operand.
	FromGuess Basis = "guess"
)

// Size infers the shapes to cost at from those of the inputs. Where a shape depends on data, it
// takes a bound, or else what run finds. run is called at most once, with the values that are in
// doubt, and returns nothing if the graph cannot be run.
func Size(g *ir.Graph, inputs map[string]ops.Fact, run func([]*ir.Value) map[*ir.Value]ir.Type) (*ops.Facts, []Assumption, error) {
	facts, err := ops.Infer(g, inputs)
	if err != nil {
		return nil, nil, err
	}
	var open []*ir.Value
	for v := range g.Values() {
		if v.Producer() != nil && isOpen(facts, v) {
			open = append(open, v)
		}
	}
	if len(open) == 0 {
		return facts, guessedInside(g, facts), nil
	}
	var seen map[*ir.Value]ir.Type
	ran := false
	observed := func(v *ir.Value) (ir.Type, bool) {
		if !ran {
			seen, ran = run(open), true
		}
		t, ok := seen[v]
		return t, ok && t.Kind == ir.Tensor
	}
	// Bounds need not agree with each other or with a run, as the sizes of one run do.
	for _, bases := range [][]Basis{{FromBound, FromRun}, {FromRun}, {}} {
		var assumptions []Assumption
		if assumptions, err = assume(g, facts, bases, observed); err == nil {
			return facts, append(assumptions, guessedInside(g, facts)...), nil
		}
		facts, _ = ops.Infer(g, inputs)
	}
	return nil, nil, err
}

func isOpen(facts *ops.Facts, v *ir.Value) bool {
	return v != nil && facts.Of(v).Kind == ir.Tensor && !facts.Of(v).Shape.Count().IsConst()
}

// assume goes through the graph again, and closes each shape that is still open at its node.
func assume(g *ir.Graph, facts *ops.Facts, bases []Basis, observed func(*ir.Value) (ir.Type, bool)) (made []Assumption, err error) {
	for _, n := range g.Nodes {
		if err := facts.Update(n); err != nil {
			return nil, err
		}
		follows := slices.ContainsFunc(n.Reads(), func(v *ir.Value) bool { return isOpen(facts, v) })
		for _, v := range n.Outputs() {
			if !isOpen(facts, v) {
				continue
			}
			t, basis := closed(facts, v, bases, observed)
			if basis != FromGuess {
				facts.Assume(v, t)
			} else if follows {
				continue // the guess was noted where it began
			}
			made = append(made, Assumption{v.Name, t.String(), basis})
		}
	}
	return made, nil
}

// closed returns the type to cost an open value at, by the first of the bases that gives one.
func closed(facts *ops.Facts, v *ir.Value, bases []Basis, observed func(*ir.Value) (ir.Type, bool)) (ir.Type, Basis) {
	t, basis := facts.Declarable(v), FromGuess
	if most, ok := facts.MostFound(v.Producer()).Int(); ok && t.Shape != nil && slices.Contains(bases, FromBound) {
		for i, d := range t.Shape {
			if !d.IsConst() {
				t.Shape[i], basis = ir.Const(most), FromBound
			}
		}
	} else if seen, ok := observed(v); ok && slices.Contains(bases, FromRun) {
		t, basis = seen, FromRun
	}
	return t, basis
}

// guessedInside lists where sizes become open within subgraphs. Those may change from one turn of a
// loop to the next, so no run is asked.
func guessedInside(g *ir.Graph, facts *ops.Facts) (guesses []Assumption) {
	for n := range g.AllNodes() {
		if n.Graph() == g || facts.Skips(n.Graph()) || slices.ContainsFunc(n.Reads(), func(v *ir.Value) bool { return v.Producer() != nil && isOpen(facts, v) }) {
			continue
		}
		for _, v := range n.Outputs() {
			if isOpen(facts, v) {
				guesses = append(guesses, Assumption{v.Name, facts.Declarable(v).String(), FromGuess})
			}
		}
	}
	return guesses
}
