package partition

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/onnxsplit/onnxsplit/internal/base/integer"
	"github.com/onnxsplit/onnxsplit/internal/base/memo"
	"github.com/onnxsplit/onnxsplit/ir"
)

// The limit on a tensor takes no part in the search, but for the bytes and seconds that it leads to. Each plan
// is carried out with its shares divided further, and with the nodes that it leaves whole cut on their devices.

// MaxTensor is the pass of a cut that only Request.MaxTensor calls for, at an operator that has no other.
const MaxTensor Pass = "max-tensor"

// isOversized reports whether a constant, or one behind a derivation, is over the limit.
func (s *setting) isOversized(v *ir.Value) bool {
	return s.MaxTensor > 0 && s.derivations.bytes(v) > s.MaxTensor && slices.ContainsFunc(s.derivations.stored(v), func(w *ir.Value) bool {
		return w.Constant().Size() > s.MaxTensor
	})
}

func (s *setting) readsOversized(n *ir.Node) bool {
	return s.MaxTensor > 0 && slices.ContainsFunc(n.Reads(), s.isOversized)
}

// mostSteps returns how many of a group's steps a part of a member may have. That is 0 if no cut will do.
func (s *setting) mostSteps(m Member, steps int) int {
	if !s.readsOversized(m.Node) {
		return steps
	}
	if slices.ContainsFunc(m.Node.Captures(), s.isOversized) {
		return 0
	}
	most := steps
	for i, v := range m.Node.Inputs() {
		if v == nil || !s.isOversized(v) {
			continue
		}
		if derivation, ok := s.derivations.Cut(v, m.In(i)); ok {
			most = min(most, s.mostSteps(derivation, steps))
		} else if v.Constant() != nil && m.In(i).Cuts() {
			most = min(most, s.MaxTensor/integer.CeilDiv(v.Constant().Size(), steps))
		} else {
			return 0
		}
	}
	return most
}

func (s *setting) mostStepsOf(g *Group) int {
	most := g.Steps
	for _, m := range g.Members {
		most = min(most, s.mostSteps(m, g.Steps))
	}
	return most
}

// groupOversized finds a group for each node that reads a weight over the limit. It has the other readers
// of that weight, so that they cut it alike, and no more.
func (s *setting) groupOversized() error {
	s.oversized = map[*ir.Node]*Group{}
	var f *finder
	for _, n := range s.Graph.Nodes {
		if s.derivations.Has(n) || !s.readsOversized(n) || s.oversized[n] != nil {
			continue
		}
		if f == nil {
			f = newFinder(s.Request, s.derivations, s.sizes)
		}
		g, why := s.groupWithinLimit(f, n)
		if g == nil {
			reads := n.Reads()
			stored := s.derivations.stored(reads[slices.IndexFunc(reads, s.isOversized)])
			w := slices.MaxFunc(stored, func(a, b *ir.Value) int { return a.Constant().Size() - b.Constant().Size() })
			return fmt.Errorf("weight %q has %d bytes, which is over --max-tensor, and %v cannot read it in small enough pieces: %s",
				w.Name, w.Constant().Size(), n, why)
		}
		for _, m := range g.Members {
			s.oversized[m.Node], f.taken[m.Node] = g, true
		}
	}
	return nil
}

// groupWithinLimit returns the group for n whose parts exchange least, or says why there is none.
func (s *setting) groupWithinLimit(f *finder, n *ir.Node) (best *Group, why string) {
	if !s.Passes.cuts() || passOf(n) != "" && !s.Passes.allows(passOf(n)) {
		return nil, fmt.Sprintf("--passes %v does not cut it", s.Passes)
	}
	why, least := f.whyNoLoop(n), 0.0
	for _, factor := range s.derivations.factors.of(n) {
		seed := Member{Node: n, Factor: factor, Outer: 1}
		g := f.newGrowth(seed)
		if g.minor = min(g.minor, s.MaxTensor); !seed.Valid() || !g.add(seed) {
			why = cmp.Or(g.refused[n], why)
			continue
		}
		g.kept = g.now
		group := g.group()
		group.Pass = cmp.Or(group.Pass, MaxTensor)
		group.Members = slices.DeleteFunc(group.Members, func(m Member) bool {
			return m.Node != n && (!s.readsOversized(m.Node) || s.mostSteps(m, group.Steps) == 0)
		})
		if s.mostStepsOf(group) > 0 && (best == nil || g.now.cost < least) {
			best, least = group, g.now.cost
		} else if len(group.Weights) > 0 {
			why = "each cut of it leaves a piece over the limit"
		}
	}
	return best, why
}

// withinLimit returns the splits that carry a plan out.
func (s *setting) withinLimit(plan *Plan) []Split {
	if len(s.oversized) == 0 {
		return plan.Splits
	}
	splits := slices.Clone(plan.Splits)
	type place struct {
		*Group
		device int
	}
	own := map[place]*Group{}
	for _, n := range s.Graph.Nodes {
		g := s.oversized[n]
		if home, whole := plan.Home[n]; g != nil && whole {
			local := memo.In(own, place{g, home.First}, func(place) *Group {
				splits = append(splits, Split{&Group{Pass: g.Pass, Steps: g.Steps}, []Share{{Device: home.First, Steps: g.Steps}}})
				return splits[len(splits)-1].Group
			})
			local.Members = append(local.Members, g.Members[slices.IndexFunc(g.Members, func(m Member) bool { return m.Node == n })])
		}
	}
	for i, split := range splits {
		most := max(s.mostStepsOf(split.Group), 1) // the groups of an earlier plan may be too coarse
		splits[i].Shares = nil
		for _, share := range split.Shares {
			for piece, pieces := 0, integer.CeilDiv(share.Steps, most); piece < pieces; piece++ {
				splits[i].Shares = append(splits[i].Shares, Share{Device: share.Device, Steps: (share.Steps + piece) / pieces})
			}
		}
	}
	return splits
}
