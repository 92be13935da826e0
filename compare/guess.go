package compare

import (
	"slices"
	"sync"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
)

// guesser proposes the value of the first graph that a changed node's result stands for. Good
// guesses keep regions small; a wrong one costs time, but cannot change the verdict.
type guesser struct {
	*alignment
	banned     map[*ir.Value]bool
	named, inB map[string]*ir.Value
	sized      func() (a, b *ops.Facts)
	readers    func() map[*ir.Value][]*ir.Node // of the first graph, by class
}

func newGuesser(al *alignment, banned map[*ir.Value]bool) *guesser {
	return &guesser{
		alignment: al, banned: banned,
		named: byName(slices.Collect(al.a.Values())), inB: byName(slices.Collect(al.b.Values())),
		sized: sync.OnceValues(func() (a, b *ops.Facts) {
			// Constant sizes tell a piece from the whole, where symbolic ones may not.
			s, _ := newSizing(al.a, nil, nil)
			chosen, err := s.search(start{batch: 2, length: 5})
			if err != nil {
				return al.facts()
			}
			a, _ = ops.Infer(al.a, s.facts(chosen))
			b, _ = ops.Infer(al.b, s.facts(chosen))
			return a, b
		}),
		readers: sync.OnceValue(func() map[*ir.Value][]*ir.Node {
			readers := map[*ir.Value][]*ir.Node{}
			for _, n := range al.a.Nodes {
				if v := n.Output(0); al.of(v) == v {
					for _, read := range n.Reads() {
						readers[al.of(read)] = append(readers[al.of(read)], n)
					}
				}
			}
			return readers
		}),
	}
}

func (g *guesser) partner(v *ir.Value) *ir.Value {
	if g.banned[v] {
		return nil
	}
	namesake := g.named[v.Name]
	if g.fits(namesake, v) && !g.namesShifted(v.Producer()) {
		return namesake
	}
	const crowd = 64 // so many readers say nothing about any of them
	n, output := v.Producer(), slices.Index(v.Producer().Outputs(), v)
	var best *ir.Value
	most := 0
	for _, read := range n.Reads() {
		readers := g.readers()[g.of(read)]
		if len(readers) > crowd {
			continue
		}
		for _, m := range readers {
			// A value with a new name is not the one whose name the second graph has elsewhere.
			if w := m.Output(output); g.fits(w, v) && !g.banned[w] && (namesake != nil || g.inB[w.Name] == nil) {
				if score := g.likeness(m, n); score > most {
					best, most = w, score
				}
			}
		}
	}
	return best
}

// fits reports whether a is still free, and may have the type of b.
func (g *guesser) fits(a, b *ir.Value) bool {
	if a.Producer() == nil || g.shared[g.of(a)] {
		return false
	}
	factsA, factsB := g.sized()
	return compatible(factsA.Of(a).Type, factsB.Of(b).Type)
}

// namesShifted reports whether an operand of n has the name of another value of the first graph, as
// happens when an exporter numbers its values.
func (g *guesser) namesShifted(n *ir.Node) bool {
	return slices.ContainsFunc(n.Reads(), func(v *ir.Value) bool {
		namesake := g.named[v.Name]
		return namesake != nil && g.isOperand(g.of(v)) && g.of(namesake) != g.of(v)
	})
}

// likeness is positive if a may be the node that b replaces: it reads the same computed values, or is
// the same operator with a weight that nothing else reads.
func (g *guesser) likeness(a, b *ir.Node) int {
	readsA, readsB := g.leaders(a.Reads()), g.leaders(b.Reads())
	sameOperands, anchored, score := true, false, 1+len(readsA)
	for _, v := range readsA {
		own := v.Weight != nil && len(g.readers()[v]) == 1
		switch {
		case slices.Contains(readsB, v):
			anchored = anchored || own
			score += 2
		case own && g.shared[v]:
			return 0 // its twin is yet to come
		default:
			sameOperands = sameOperands && !g.varies[v]
			score--
		}
	}
	sameOperands = sameOperands && !slices.ContainsFunc(readsB, func(v *ir.Value) bool { return v.Weight == nil && !slices.Contains(readsA, v) })
	switch {
	case sameOperator(a, b) && (sameOperands || anchored):
		return score + 8
	case sameOperands && len(readsA) == len(readsB):
		return score
	}
	return 0
}

func (c *classes) leaders(values []*ir.Value) []*ir.Value {
	leaders := make([]*ir.Value, len(values))
	for i, v := range values {
		leaders[i] = c.of(v)
	}
	return leaders
}
