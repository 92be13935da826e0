package partition

import (
	"slices"

	"github.com/onnxsplit/onnxsplit/internal/plan/program"
	"github.com/onnxsplit/onnxsplit/ir"
)

// candidateGroup is a group that may be cut, with what it takes.
type candidateGroup struct {
	*Group
	tasks []*task // the members that are placed

	// The parts divide these among them.
	stored  int // weights and state
	outputs int // of the model
	seconds float64

	cut map[*ir.Value]bool // the activations that lie in shards

	// The bytes of the activations that are handed out and joined in shards, of the partial results, and of all
	// that a part exchanges.
	shardsIn, shardsOut, partials, exchanged int
}

// candidates are the groups that were chosen for some number of devices, and the operators that none took.
type candidates struct {
	groups   []*candidateGroup
	declined []Declined
}

// keep takes the groups that may be cut and are worth it.
func (m *model) keep(found []*Group, declined []Declined) *candidates {
	c := &candidates{declined: declined}
	outweighs := func(member Member) bool { return bytesOf(m.taskOf[member.Node].makes) > max(m.totalStored, smallBytes) }
	for _, group := range found {
		g := m.measureGroup(group)
		if reason := m.whyWhole(group); reason != "" {
			for _, member := range group.Members {
				if passOf(member.Node) == group.Pass || group.Pass == SplitExperts && m.derivations.weightOf(member.Node) >= 0 {
					c.declined = append(c.declined, Declined{member.Node, group.Pass, reason})
				}
			}
		} else if m.Passes.Only || g.stored >= smallBytes || g.Pass == SplitCTC || g.Pass == BlockSparse || slices.ContainsFunc(g.Members, outweighs) {
			c.groups = append(c.groups, g)
		}
	}
	return c
}

// whyWhole says why a group may not be cut, or returns "".
func (m *model) whyWhole(g *Group) string {
	if m.mostStepsOf(g) == 0 {
		return "cut with its neighbours, it would keep a weight over --max-tensor"
	}
	for _, member := range g.Members {
		t := m.taskOf[member.Node]
		if t.pin != unpinned {
			return t.String() + " is pinned"
		}
		if reason := whyConfined(t.Node, m.derivations, m.sizes); reason != "" {
			return reason
		}
		if t.bundle != nil {
			return t.String() + " runs while a value is held that cannot pass between stages"
		}
		if slices.ContainsFunc(t.makes, func(v *value) bool { return v.isCut }) {
			return "a cut is asked for after " + t.String()
		}
	}
	return ""
}

// whyConfined says why an activation of a node cannot pass between devices, or returns "".
func whyConfined(n *ir.Node, derivations *Derivations, sizes *program.Sizes) string {
	for _, v := range slices.Concat(n.Inputs(), n.Outputs()) {
		if v.Producer() != nil && !derivations.isWeight(v) && sizes.Of(v).Passage == program.Stays {
			return v.Name + " cannot pass between devices: " + sizes.Of(v).Obstacle()
		}
	}
	return ""
}

func (m *model) measureGroup(group *Group) *candidateGroup {
	g, isMember := &candidateGroup{Group: group, cut: map[*ir.Value]bool{}}, map[*ir.Node]bool{}
	for _, w := range g.Weights {
		g.stored += w.Value.Constant().Size()
	}
	for _, member := range g.Members {
		isMember[member.Node] = true
		if t := m.taskOf[member.Node]; !t.recomputed {
			g.tasks, g.seconds = append(g.tasks, t), g.seconds+t.seconds
		}
	}
	outside := func(n *ir.Node) bool { return !isMember[n] && !readsOnlyShape(n) }
	for _, member := range g.Members {
		for i, v := range member.Node.Inputs() {
			if v != nil && member.In(i).Cuts() && !g.cut[v] && !m.derivations.isWeight(v) {
				if g.cut[v] = true; m.values[v].state == nil {
					g.shardsIn += m.sizes.Of(v).Most
				}
			}
		}
		for i, output := range member.Node.Outputs() {
			if output == nil {
				continue
			}
			v := m.values[output]
			if g.cut[output] = member.Out(i).Cuts(); !g.cut[output] {
				g.partials += v.bytes
			} else if slices.ContainsFunc(output.Readers(), outside) {
				g.shardsOut += v.bytes
			}
			if g.cut[output] && v.state != nil {
				g.stored += v.state.bytes()
			} else if g.cut[output] && v.isOutput {
				g.outputs += v.bytes
			}
		}
	}
	g.exchanged = g.shardsIn + g.shardsOut + g.partials
	return g
}
