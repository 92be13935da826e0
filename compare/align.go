package compare

import (
	"slices"

	"github.com/onnxsplit/onnxsplit/compare/internal/eval"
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
	pairs   []pair
	changed []*ir.Node
	same    int // the number of twins

	// proved has the pairs that are equal over the reals, for all inputs and sizes, if the earlier ones are.
	// finiteOnly says that some proof skips products with zero, and so holds for finite values.
	proved     map[pair]bool
	finiteOnly bool

	position   map[*ir.Node]int     // the first graph's nodes, then the second's
	varies     map[*ir.Value]bool   // of the first graph
	inputNames map[*ir.Value]string // what an operand is called in every region
	taken      ir.Names
	shared     map[*ir.Value]bool // the first graph's values that stand for one of the second
}

// align takes classes that already hold the weights. It does not guess a pair for a banned value.
func align(s *sides, classes *twins.Classes, banned map[*ir.Value]bool) *alignment {
	al, known := newAlignment(s, classes)
	guesser := newGuesser(al, banned)
	required, guess := al.required(guesser), guesser.partner
	if s.options.Split {
		guess = func(*ir.Value) *ir.Value { return nil }
	}
	for _, n := range s.b.Nodes {
		al.add(n, known.Twin(n), required, guess)
	}
	al.pairOutputs()
	return al
}

// newAlignment has none of the second graph's nodes yet. It also returns the first's, to look twins up in.
func newAlignment(s *sides, classes *twins.Classes) (*alignment, twins.NodeIndex) {
	al := &alignment{
		sides: s, Classes: classes, varies: eval.Varying(s.a), shared: map[*ir.Value]bool{}, position: map[*ir.Node]int{},
		inputNames: map[*ir.Value]string{}, taken: ir.Names{},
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

// required returns the partners that are no guess: those of the outputs, and in a split each namesake.
func (al *alignment) required(guesser *guesser) map[*ir.Value]*ir.Value {
	required := map[*ir.Value]*ir.Value{}
	for _, n := range al.b.Nodes {
		for _, v := range n.Outputs() {
			if al.options.Split && v != nil && guesser.namesake(v) != nil {
				required[v] = guesser.namesake(v)
			}
		}
	}
	for _, p := range al.outputs {
		required[p.b] = p.a
	}
	return required
}

// add aligns the next node of the second graph. twin may be nil.
func (al *alignment) add(n, twin *ir.Node, required map[*ir.Value]*ir.Value, guess func(*ir.Value) *ir.Value) {
	al.Join(n, twin)
	same := (twin != nil || n.Is("Identity")) && !slices.ContainsFunc(n.Outputs(), func(v *ir.Value) bool {
		return required[v] != nil && al.Of(required[v]) != al.Of(v)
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
			al.pair(v, required[v], guess)
		}
		al.shared[al.Of(v)] = true
	}
}

// pair pairs a changed node's result with its partner. Without one it guesses.
func (al *alignment) pair(v, partner *ir.Value, guess func(*ir.Value) *ir.Value) {
	al.Forget(v)
	if partner == nil {
		partner = guess(v)
	}
	if partner != nil {
		al.Assume(v, al.Of(partner))
		al.pairs = append(al.pairs, pair{al.Of(partner), v})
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
