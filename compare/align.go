package compare

import (
	"slices"
	"sync"

	"github.com/onnxsplit/onnxsplit/compare/internal/eval"
	"github.com/onnxsplit/onnxsplit/compare/internal/proof"
	"github.com/onnxsplit/onnxsplit/compare/internal/twins"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
)

// alignment explains the second graph in terms of the first. Each of its nodes is the twin of one
// there, or has changed. A changed node's result may be paired with a value of the first graph: that
// is a claim to be tested, and later nodes are aligned as if it held. So if all pairs hold, the outputs
// are equal by induction, however the pairs were chosen.
type alignment struct {
	*sides
	*twins.Classes
	pairs    []pair
	partners map[*ir.Value]*ir.Value // of the second graph's values among them
	changed  []*ir.Node
	same     int // the number of twins

	// proved has the pairs that are equal over the reals, for all inputs and sizes, if the earlier ones are.
	// finiteOnly says that some proof skips products with zero, and so holds for finite values.
	proved     map[pair]bool
	finiteOnly bool

	answers map[*ir.Value]answers // of the conditions that regions combine by And and Or, in all their runs
	outcome []byte                // how the flags came out in the latest trial

	position   map[*ir.Node]int     // the first graph's nodes, then the second's
	varies     map[*ir.Value]bool   // of the first graph
	inputNames map[*ir.Value]string // what an operand is called in every region
	taken      ir.Names
	shared     map[*ir.Value]bool // the first graph's values that stand for one of the second
}

// align takes classes that already hold the weights. It does not guess a pair for a banned value.
func align(runner eval.Runner, s *sides, classes *twins.Classes, banned map[*ir.Value]bool) *alignment {
	al, known := newAlignment(s, classes)
	guesser, outputs := newGuesser(al, banned), partnersIn(al.outputs)
	derived := func() proof.Proof { // only once something has changed
		if s.derived == nil {
			s.derived = new(al.derive(runner, outputs))
		}
		return *s.derived
	}
	complete := sync.OnceValue(func() bool { return derived().Has(outputs) })
	required := func(v *ir.Value) *ir.Value {
		if namesake := guesser.namesake(v); outputs[v] == nil && s.options.split && namesake != nil && al.Of(namesake) != al.Of(v) && !complete() {
			return namesake
		}
		return outputs[v]
	}
	guess := func(v *ir.Value) *ir.Value {
		if d := derived(); d.Equals[v] != nil || d.Pieces[v] || complete() || s.options.split {
			return d.Equals[v]
		}
		return guesser.partner(v)
	}
	for _, n := range s.b.Nodes {
		al.add(n, known.Twin(n), required, guess)
	}
	al.pairOutputs()
	if len(al.pairs) > 0 {
		al.prove(runner, derived())
	}
	return al
}

// partnersIn gives the first graph's value for each of the second's.
func partnersIn(pairs []pair) map[*ir.Value]*ir.Value {
	partners := make(map[*ir.Value]*ir.Value, len(pairs))
	for _, p := range pairs {
		partners[p.b] = p.a
	}
	return partners
}

// derive proves what it can of some values of the second graph. A gate needs no proof.
func (al *alignment) derive(runner eval.Runner, wanted map[*ir.Value]*ir.Value) proof.Proof {
	if al.options.gates() {
		return proof.Proof{}
	}
	leader := func(v *ir.Value) *ir.Value {
		if v.Weight != nil {
			return al.Of(v)
		}
		return v
	}
	return proof.Derive(proof.Problem{Source: al.a, Second: al.b, Inputs: partnersIn(al.inputs), Leader: leader, Wanted: wanted, Runner: runner})
}

// prove marks the pairs that a first derivation has. If that is not all, it derives again, and takes each pair for
// granted in those that follow.
func (al *alignment) prove(runner eval.Runner, first proof.Proof) {
	al.proved = map[pair]bool{}
	mark := func(p proof.Proof) {
		for v, partner := range al.partners {
			if p.Equals[v] == partner {
				al.proved[pair{al.Of(partner), v}], al.finiteOnly = true, al.finiteOnly || p.FiniteOnly
			}
		}
		for _, out := range al.outputs {
			if p.Equals[out.b] == out.a {
				al.proved[pair{al.Of(out.a), al.Of(out.b)}] = true
			}
		}
	}
	if mark(first); !al.allProved(al.pairs) && len(al.changed) > 1 {
		mark(al.derive(runner, al.partners))
	}
}

// newAlignment has none of the second graph's nodes yet. It also returns the first's, to look twins up in.
func newAlignment(s *sides, classes *twins.Classes) (*alignment, twins.NodeIndex) {
	al := &alignment{
		sides: s, Classes: classes, varies: eval.Varying(s.a), shared: map[*ir.Value]bool{}, position: map[*ir.Node]int{},
		inputNames: map[*ir.Value]string{}, taken: ir.Names{}, partners: map[*ir.Value]*ir.Value{}, answers: map[*ir.Value]answers{},
	}
	for i, n := range slices.Concat(s.a.Nodes, s.b.Nodes) {
		al.position[n] = i
	}
	for _, p := range s.inputs {
		al.Assume(p.b, p.a)
	}
	for _, v := range slices.Concat(s.b.Inputs, s.b.Initializers) {
		al.shared[al.Of(v)] = true
	}
	return al, al.Index(s.a)
}

func (al *alignment) pairOutputs() {
	for _, p := range al.outputs {
		if al.Of(p.a) != al.Of(p.b) { // no node computes it, or it is also another output
			al.pairs = append(al.pairs, pair{al.Of(p.a), al.Of(p.b)})
		}
	}
}

// add aligns the next node of the second graph. twin may be nil.
func (al *alignment) add(n, twin *ir.Node, required, guess func(*ir.Value) *ir.Value) {
	al.Join(n, twin)
	same := (twin != nil || n.Is("Identity")) && !slices.ContainsFunc(n.Outputs(), func(v *ir.Value) bool {
		return v != nil && required(v) != nil && al.Of(required(v)) != al.Of(v)
	})
	if same {
		al.same++
	} else {
		al.changed = append(al.changed, n)
	}
	for i, v := range n.Outputs() {
		if v == nil {
			continue
		}
		if twin != nil && ops.Random(n) {
			v.Name = twin.Output(i).Name // the runtime seeds a draw by its name
		}
		if !same {
			al.Forget(v)
			al.pair(v, required(v), guess)
		}
		al.shared[al.Of(v)] = true
	}
}

// pair pairs a changed node's result with its partner. Without one it guesses.
func (al *alignment) pair(v, partner *ir.Value, guess func(*ir.Value) *ir.Value) {
	if partner == nil {
		partner = guess(v)
	}
	if partner != nil {
		al.Assume(v, al.Of(partner))
		al.pairs, al.partners[v] = append(al.pairs, pair{al.Of(partner), v}), partner
	}
}

// allProved reports whether some pairs, such as those of a region or all of them, need no search.
func (al *alignment) allProved(pairs []pair) bool {
	return !slices.ContainsFunc(pairs, func(p pair) bool { return !al.proved[p] })
}

// isOperand reports whether a region takes v as given. What follows from weights alone is part of it.
func (al *alignment) isOperand(v *ir.Value) bool {
	return v.Graph() == al.a && al.varies[v] && (al.shared[v] || v.Producer() == nil)
}

// inputName is the same in every region that takes v, so that one feed serves them all.
func (al *alignment) inputName(v *ir.Value) string {
	if _, ok := al.inputNames[v]; !ok {
		al.inputNames[v] = al.taken.Fresh(v.Name)
	}
	return al.inputNames[v]
}

// inOrder compares nodes by their position.
func (al *alignment) inOrder(m, n *ir.Node) int { return al.position[m] - al.position[n] }

// groups returns the pairs, with those together whose changed nodes hand values to each other.
func (al *alignment) groups() [][]pair {
	parent := map[*ir.Node]*ir.Node{}
	root := func(n *ir.Node) *ir.Node {
		for parent[n] != nil {
			if up := parent[parent[n]]; up != nil {
				parent[n] = up
			}
			n = parent[n]
		}
		return n
	}
	for _, n := range al.changed {
		for _, v := range n.Reads() {
			if v = al.Of(v); v.Graph() == al.b && v.Producer() != nil && root(v.Producer()) != root(n) {
				parent[root(n)] = root(v.Producer())
			}
		}
	}
	var groups [][]pair
	position := map[*ir.Node]int{}
	for _, p := range al.pairs {
		n := root(p.b.Producer())
		if _, ok := position[n]; !ok {
			position[n], groups = len(groups), append(groups, nil)
		}
		groups[position[n]] = append(groups[position[n]], p)
	}
	return groups
}
