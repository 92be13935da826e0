package compare

import (
	"slices"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
)

// alignment explains the second graph in terms of the first. Each of its nodes is the twin of one
// there, or has changed. A changed node's result may be paired with a value of the first graph: that
// is a claim to be tested, and later nodes are aligned as if it held. So if all pairs hold, the outputs
// are equal by induction, however the pairs were chosen.
type alignment struct {
	*sides
	*classes
	pairs   []pair
	changed []*ir.Node
	twins   int

	position map[*ir.Node]int   // the first graph's nodes, then the second's
	varies   map[*ir.Value]bool // of the first graph
	shared   map[*ir.Value]bool // the first graph's values that stand for one of the second
}

// align takes classes that already hold the weights. It does not guess a pair for a banned value.
func align(s *sides, c *classes, split bool, banned map[*ir.Value]bool) *alignment {
	al := &alignment{sides: s, classes: c, varies: varying(s.a), shared: map[*ir.Value]bool{}, position: map[*ir.Node]int{}}
	for i, n := range slices.Concat(s.a.Nodes, s.b.Nodes) {
		al.position[n] = i
	}
	for _, p := range s.inputs {
		c.leader[p.b] = p.a
	}
	for _, v := range slices.Concat(s.b.Inputs, s.b.Initializers) {
		al.shared[c.of(v)] = true
	}
	known, guess := c.index(s.a), newGuesser(al, banned)
	required := map[*ir.Value]*ir.Value{}
	for _, n := range s.b.Nodes {
		for _, v := range n.Outputs() {
			if split && v != nil && guess.named[v.Name] != nil {
				required[v] = guess.named[v.Name]
			}
		}
	}
	for _, p := range s.outputs {
		required[p.b] = p.a
	}
	for _, n := range s.b.Nodes {
		al.add(n, known.twin(n), required, func(v *ir.Value) *ir.Value {
			if split {
				return nil
			}
			return guess.partner(v)
		})
	}
	for _, p := range s.outputs {
		if c.of(p.a) != c.of(p.b) { // no node computes it, or it is also another output
			al.pairs = append(al.pairs, pair{c.of(p.a), c.of(p.b)})
		}
	}
	return al
}

func (al *alignment) add(n, twin *ir.Node, required map[*ir.Value]*ir.Value, guess func(*ir.Value) *ir.Value) {
	al.join(n, twin)
	same := twin != nil || n.Is("Identity")
	for _, v := range n.Outputs() {
		same = same && (required[v] == nil || al.of(required[v]) == al.of(v))
	}
	if same {
		al.twins++
	} else {
		al.changed = append(al.changed, n)
	}
	for i, v := range n.Outputs() {
		if v != nil && twin != nil && ops.Random(n) {
			v.Name = twin.Output(i).Name // the runtime seeds a draw by its name
		}
		if v != nil && !same {
			delete(al.leader, v)
			partner := required[v]
			if partner == nil {
				partner = guess(v)
			}
			if partner != nil {
				al.leader[v] = al.of(partner)
				al.pairs = append(al.pairs, pair{al.of(partner), v})
			}
		}
		al.shared[al.of(v)] = true
	}
}

// isOperand reports whether a region takes v as given. What follows from weights alone is part of it.
func (al *alignment) isOperand(v *ir.Value) bool {
	return v.Graph() == al.a && al.varies[v] && (al.shared[v] || v.Producer() == nil)
}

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
			if v = al.of(v); v.Graph() == al.b && v.Producer() != nil && root(v.Producer()) != root(n) {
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
