package generate

import (
	"maps"
	"slices"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// Solution is open sizes that the graph accepts.
type Solution struct {
	Sizes map[string]int

	// Chosen are those that could have been otherwise, and from which all the others follow. Fixed are
	// those that would be the same whatever was chosen.
	Chosen, Fixed map[string]int
}

// Solve searches for small sizes, and finds out which of them were a choice. In doubt, a size was.
func (s *Sizing) Solve() (Solution, error) {
	sizes := s.Open(Start{Batch: 1, Length: 16})
	if len(sizes) == 0 {
		return Solution{}, nil
	}
	found, err := s.newSolver().search(sizes)
	if err != nil {
		return Solution{}, err
	}
	solver, open := s.newSolver(), s.choices(sizes)
	solution := Solution{Sizes: found.sizes, Chosen: map[string]int{}, Fixed: maps.Clone(found.sizes)}
	for len(open) > 0 {
		name := open[0]
		open = open[1:]
		if s.termsOf(name) != nil {
			break
		}
		if other, follows := solver.vary(found, name, open); !follows {
			solution.Chosen[name] = found.sizes[name]
			maps.DeleteFunc(solution.Fixed, func(name string, size int) bool { return other[name] != size })
		}
	}
	return solution, nil
}

// choices lists the open sizes in the order of the inputs, and last those that are named by a formula.
func (s *Sizing) choices(open map[string]int) []string {
	var plain, formulas []string
	for _, name := range s.symbols {
		if _, isOpen := open[name]; isOpen && s.termsOf(name) == nil {
			plain = append(plain, name)
		} else if isOpen {
			formulas = append(formulas, name)
		}
	}
	return append(plain, formulas...)
}

// vary looks for accepted sizes at which name is larger, by changing no more than the others. The size follows
// from the rest if there are none, and a node refuses it by a gap that grows in step with it. A mere refusal
// would not do: the node may want a multiple of 8.
func (s *solver) vary(from attempt, name string, others []string) (other map[string]int, follows bool) {
	const far = 67 // beyond any usual stride, and a multiple of none
	var refusals []ops.Mismatch
	for _, step := range []int{1, max(far, from.sizes[name])} {
		if s.attempts < 0 {
			return nil, false
		}
		next := s.try(s.with(from.sizes, name, from.sizes[name]+step))
		if next = s.mend(next, others); next.err == nil && len(next.mismatches()) <= len(from.mismatches()) {
			return next.sizes, false
		}
		for _, m := range next.mismatches() {
			if m.Gap%step == 0 && from.gapAt(m.Node) == 0 {
				refusals = append(refusals, ops.Mismatch{Node: m.Node, Gap: m.Gap / step})
				break
			}
		}
	}
	return s.with(from.sizes, name, 0), len(refusals) == 2 && refusals[0] == refusals[1] && s.attempts >= 0
}

// mend changes some sizes, one at a time, for as long as that closes the gaps for which nodes refuse them.
func (s *solver) mend(from attempt, open []string) attempt {
	for mended := true; mended; {
		mended = false
		for _, m := range from.mismatches() {
			if from, mended = s.close(from, m, open); mended {
				break
			}
		}
	}
	return from
}

// close sees how the gap at a node moves with each size, and takes the first that can bring it to 0.
func (s *solver) close(from attempt, m ops.Mismatch, open []string) (attempt, bool) {
	for _, name := range s.nearest(m.Node, open) {
		if s.attempts < 0 {
			break
		}
		// Two steps, since one may be lost in a halving, or make a size that broadcasts.
		size := from.sizes[name]
		slope := s.try(s.with(from.sizes, name, size+2)).gapAt(m.Node) - m.Gap
		if slope == 0 || 2*m.Gap%slope != 0 || size-2*m.Gap/slope < 1 {
			continue
		}
		root := size - 2*m.Gap/slope
		next := s.try(s.with(from.sizes, name, root))
		switch gain := s.inferred(next) - s.inferred(from); {
		case gain > 0 && next.gapAt(m.Node) == 0:
			return next, true
		case gain == 0 && !slices.Contains(from.settled, name) && s.try(s.with(from.sizes, name, root+2)).gapAt(m.Node) == slope:
			// The gap is closed, and the node has another objection: to the values' cache after the keys'.
			next.settled = append(slices.Clip(from.settled), name)
			return next, true
		}
	}
	return from, false
}

// nearest returns those of the open sizes that reach a node, by the length of their way. A cache or a mask
// then gives way before the tokens, which the whole graph depends on.
func (s *Sizing) nearest(n *ir.Node, open []string) (names []string) {
	seen := map[*ir.Value]bool{nil: true}
	for work := n.Reads(); len(work) > 0; work = work[1:] {
		v := work[0]
		if seen[v] {
			continue
		}
		if seen[v] = true; v.Producer() != nil {
			work = append(work, v.Producer().Reads()...)
		} else if owner := v.Graph().Owner(); owner != nil && v.Weight == nil {
			work = append(work, owner.Inputs()...)
		} else if owner == nil {
			for _, d := range slices.Concat(s.types[v.Name].Shape, s.held[v.Name].Elems) {
				d.At(func(name string) int { // visits each symbol
					for _, name := range append([]string{name}, s.termsOf(name)...) {
						if slices.Contains(open, name) && !slices.Contains(names, name) {
							names = append(names, name)
						}
					}
					return 1
				})
			}
		}
	}
	return names
}

// inferred counts the nodes, those of branches too, that an attempt got past.
func (s *Sizing) inferred(at attempt) (count int) {
	for n := range s.g.AllNodes() {
		if fact := at.facts.Of(n.Output(0)); fact.DType != tensor.Undefined || fact.Kind != ir.Tensor {
			count++
		}
	}
	return count
}

// mismatches returns those that count: the ones in a branch do if a run may take that.
func (a attempt) mismatches() []ops.Mismatch {
	return slices.DeleteFunc(slices.Clone(a.facts.Mismatches()), func(m ops.Mismatch) bool {
		for owner := m.Node.Graph().Owner(); owner != nil; owner = owner.Graph().Owner() {
			if owner.Is("If") && a.facts.Of(owner.Input(0)).Value != nil && a.facts.Of(owner.Output(0)).DType != tensor.Undefined {
				return true
			}
		}
		return false
	})
}

func (a attempt) gapAt(n *ir.Node) int {
	for _, m := range a.facts.Mismatches() {
		if m.Node == n {
			return m.Gap
		}
	}
	return 0
}

// with returns sizes in which one is changed, and with it those that are formulas of it. A formula is only
// a name, and the graph may overrule it: some exporters write "past + 1" for any number of new tokens.
func (s *Sizing) with(sizes map[string]int, name string, size int) map[string]int {
	changed := maps.Clone(sizes)
	changed[name] = size
	for other := range sizes {
		if before, ok := s.formula(other, sizes); ok && other != name {
			after, _ := s.formula(other, changed)
			changed[other] = max(sizes[other]+after-before, 0)
		}
	}
	return changed
}
