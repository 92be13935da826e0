package partition

import (
	"slices"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/partition/placement"
)

// costedStrand is a strand with all that the planner knows of what it takes when it is cut.
type costedStrand struct {
	*Strand
	tasks []*task // one for each member

	// The parts divide these among them.
	stored  int // weights
	held    int // outputs of the model
	live    int // activations, at their most
	seconds float64

	// Each part holds this beside them: activations that are not cut.
	wholeLive int

	// The bytes of the activations that are handed out or joined in pieces, and of those that each
	// part reads or makes in full.
	piecesIn, piecesOut, wholeIn, partials int

	cut map[*ir.Value]bool // the weights and activations that lie in pieces
}

// keepStrands takes the strands that may be cut and are worth it into the model.
func (m *costModel) keepStrands(found []*Strand, chosenAt *sizes) {
	outweighs := func(member Member) bool { return chosenAt.sum(member.Node.Outputs()) > max(m.totalStored, smallBytes) }
	for _, strand := range found {
		s := &costedStrand{Strand: strand, cut: map[*ir.Value]bool{}}
		for _, member := range s.Members {
			s.tasks = append(s.tasks, m.taskOf[member.Node])
		}
		for _, w := range s.Weights {
			s.cut[w.Value] = true
			s.stored += w.Value.Constant().Size()
		}
		if reason := m.whyWhole(s); reason != "" {
			m.decline(s, reason)
		} else if m.Passes.Only || s.stored >= smallBytes || s.Pass == SplitCTC || s.Pass == BlockSparse || slices.ContainsFunc(s.Members, outweighs) {
			m.strands = append(m.strands, s)
			for _, t := range s.tasks {
				t.strand = s
			}
		}
	}
}

// whyWhole says why a strand may not be cut, or returns "".
func (m *costModel) whyWhole(s *costedStrand) string {
	for _, t := range s.tasks {
		if t.pin != unpinned {
			return t.String() + " is pinned"
		}
		for _, v := range slices.Concat(t.Inputs(), t.Outputs()) {
			if v.Producer() != nil && !m.Facts.Of(v).Declarable() {
				return "the type or rank of " + v.Name + " is unknown, so it cannot pass between devices"
			}
		}
		if t.bundle != nil {
			return t.String() + " runs while a value of unknown type or rank is held, which cannot pass between stages"
		}
		if slices.ContainsFunc(t.makes, func(v *value) bool { return v.isCut }) {
			return "a cut is asked for after " + t.String()
		}
	}
	return ""
}

func (m *costModel) decline(s *costedStrand, reason string) {
	for _, t := range s.tasks {
		if passOf(t.Node) == s.Pass {
			m.declined = append(m.declined, Declined{t.Node, s.Pass, reason})
		}
	}
}

// costStrand sums up the tasks of a strand, once their own costs are final.
func (m *costModel) costStrand(s *costedStrand) {
	read := map[*value]bool{}
	for i, member := range s.Members {
		m.costInputs(s, member, read)
		m.costOutputs(s, member)
		s.seconds += s.tasks[i].seconds
	}
	// Values of the strand may outlast the member that reads them, so the least that is live at any
	// member, beside its own cut operands, is taken for what is not cut.
	s.wholeLive = s.tasks[0].live
	for i, t := range s.tasks {
		s.wholeLive = min(s.wholeLive, max(t.live-m.liveInPieces(s, s.Members[i]), 0))
		s.live = max(s.live, t.live)
	}
	s.live -= s.wholeLive
}

// costInputs counts the activations that a member reads from outside its strand, unless they were read before.
func (m *costModel) costInputs(s *costedStrand, member Member, read map[*value]bool) {
	for i, input := range member.Node.Inputs() {
		if input == nil || input.Weight != nil {
			continue
		}
		v := m.valueOf(input)
		if read[v] || v.maker != nil && (v.maker.strand == s || v.maker.recomputed) {
			continue
		}
		read[v] = true
		if member.In(i).Cuts() {
			s.cut[input] = true
			s.piecesIn += v.bytes
		} else {
			s.wholeIn += v.bytes
		}
	}
}

func (m *costModel) costOutputs(s *costedStrand, member Member) {
	outside := func(n *ir.Node) bool { return m.taskOf[n].strand != s && !readsOnlyShape(n) }
	for i, output := range member.Node.Outputs() {
		if output == nil {
			continue
		}
		v := m.valueOf(output)
		if !member.Out(i).Cuts() {
			s.partials += v.bytes
			continue
		}
		s.cut[output] = true
		if v.isOutput {
			s.held += v.bytes
		}
		if v.isOutput || slices.ContainsFunc(output.Readers(), outside) {
			s.piecesOut += v.bytes
		}
	}
}

// liveInPieces returns the memory of a member that its parts divide among them.
func (m *costModel) liveInPieces(s *costedStrand, member Member) int {
	n := member.Node
	bytes := m.sizes.inner(n)
	for i, v := range n.Inputs() {
		if v != nil && member.In(i).Cuts() && !sharesMemory(n) {
			bytes += m.transient(m.valueOf(v))
		}
	}
	for _, v := range n.Outputs() {
		if s.cut[v] {
			bytes += m.transient(m.valueOf(v))
		}
	}
	return bytes
}

// joinLive is what the device holds that joins a strand's results: the parts, and the whole.
func (s *costedStrand) joinLive(parts int) int {
	return s.wholeLive + 2*s.piecesOut + (parts+1)*s.partials
}

// isLarge reports whether a strand is more than half of a device's share.
func (m *costModel) isLarge(s *costedStrand) bool {
	return m.evenShares(placement.Node{Time: s.seconds, Memory: s.stored}) > 0.5
}
