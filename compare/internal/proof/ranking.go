package proof

import (
	"slices"

	"github.com/onnxsplit/onnxsplit/ir"
)

// A TopK, ArgMax or ArgMin that is cut along its axis has each part name its best, and ranks those once more.
// The parts lie in order, and so do a part's candidates where they tie, so ties resolve as in the source.

// ranking is what the second round ranks.
type ranking struct {
	whole  *call
	axis   int
	parts  []*call
	starts []int // of each part along the axis
}

// rank tries c as the second round, or as the node that then looks up where the winners lay.
func (p *prover) rank(c *call) {
	switch {
	case c.node.Is("TopK", "ArgMax", "ArgMin") && c.in(0).madeBy("Concat") != nil:
		if c.finalist = p.secondRound(c); c.finalist != nil && c.node.Is("TopK") {
			p.add(c.out(0), form{of: c.finalist.whole.out(0)})
		}
	case c.node.Is("GatherElements") && c.in(1).by != nil && c.in(1).by.finalist != nil && c.in(1) == placesOf(c.in(1).by):
		if r := c.in(1).by.finalist; r.along(c) && r.placed(c.in(0).madeBy("Concat")) {
			p.add(c.out(0), form{of: placesOf(r.whole)})
		}
	}
}

// placesOf returns the result of a ranking call that holds positions.
func placesOf(c *call) *term { return c.out(len(c.results) - 1) }

func (r *ranking) along(c *call) bool {
	axis, ok := axisOf(c.in(0), ir.AttrOr(c.node, "axis", 0))
	return ok && axis == r.axis && !c.invalid
}

// firstRound returns the call whose best values t is, or nil.
func (r *ranking) firstRound(t *term) *call {
	if c := t.madeBy("TopK"); c != nil && t.output == 0 {
		return c
	}
	if pick := t.madeBy("GatherElements"); pick != nil && r.along(pick) {
		if c := pick.in(1).madeBy("ArgMax", "ArgMin"); c != nil && c.in(0) == pick.in(0) {
			return c
		}
	}
	return nil
}

func (p *prover) secondRound(c *call) *ranking {
	axes, keeps := p.facts.Reduction(c.node)
	if len(axes) != 1 || !keeps || ir.AttrOr(c.node, "sorted", 1) == 0 {
		return nil
	}
	r, joined := &ranking{axis: axes[0]}, c.in(0).by
	for i := range joined.operands {
		part := r.firstRound(joined.in(i))
		if part == nil || part.operator != c.operator || !r.along(joined) {
			return nil
		}
		r.parts = append(r.parts, part)
	}
	for _, f := range r.parts[0].in(0).forms {
		for _, a := range f.of.users {
			if a.operator == c.operator && related(a.node, c.node) && a.in(0) == f.of && a.in(1) == c.in(1) && a.guard.holdsAt(p.guard) && p.covers(r, a) {
				return r
			}
		}
	}
	return nil
}

// covers reports whether the parts rank all of what a does, in order, and each names enough candidates.
func (p *prover) covers(r *ranking, a *call) bool {
	x, start := a.in(0), 0
	r.whole, r.starts = a, nil
	for _, part := range r.parts {
		if len(part.in(0).Shape) != len(x.Shape) || r.axis >= len(x.Shape) {
			return false
		}
		length, sized := part.in(0).Shape[r.axis].Int()
		if k, _ := a.in(1).ints(); a.node.Is("TopK") {
			own, _ := part.in(1).ints()
			sized = sized && len(k) == 1 && slices.Equal(own, []int{min(k[0], length)})
		}
		if !sized || !p.is(part.in(0), x, selection{}.with(r.axis, between(start, start+length), x.Shape[r.axis])) {
			return false
		}
		r.starts, start = append(r.starts, start), start+length
	}
	return x.Shape[r.axis] == ir.Const(start)
}

// placed reports whether a Concat has the positions of the candidates in the whole axis.
func (r *ranking) placed(joined *call) bool {
	if joined == nil || !r.along(joined) || len(joined.operands) != len(r.parts) {
		return false
	}
	for i, part := range r.parts {
		shift := joined.in(i).madeBy("Add")
		if shift == nil || !slices.ContainsFunc(orders(shift), func(operands []*term) bool {
			by, _ := operands[1].find().ints()
			return operands[0].find() == placesOf(part) && slices.Equal(by, r.starts[i:i+1]) && len(operands[1].Shape) == 0
		}) {
			return false
		}
	}
	return true
}
