package proof

import (
	"math"
	"slices"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// reshard applies the rules of the operators that only change how a value lies.
func (p *prover) reshard(c *call) {
	switch n := c.node; {
	case c.out(0) == nil:
	case n.Is("Slice", "Split"):
		for i, at := range p.selections(c) {
			p.pick(c.out(i), c.in(0), at)
		}
	case n.Is("Gather"):
		p.gather(c)
	case n.Is("Concat"):
		p.join(c)
	case reshapes(n) || n.Is("Transpose"):
		p.rearrange(c)
	case n.Is("Cast"):
		p.convert(c)
	case n.Is("Sum", "Add", "Max", "Min", "Mul"):
		p.combine(c)
		p.weigh(c)
	}
}

// pick records that t is a selection of x.
func (p *prover) pick(t, x *term, at selection) {
	for _, f := range x.allForms() {
		if g, ok := narrow(f, at); ok {
			p.add(t, g)
		}
	}
}

// axisOf resolves an axis of a term, which may count from the end.
func axisOf(t *term, axis int) (int, bool) {
	if axis < 0 {
		axis += len(t.Shape)
	}
	return axis, axis >= 0 && axis < len(t.Shape)
}

// sliced returns what a Slice with steps of 1 takes of its operand.
func (p *prover) sliced(c *call) (at selection, ok bool) {
	list := func(name string, input int) (sizes []ir.Dim, ok bool) {
		if c.in(input) != nil {
			return sizesIn(c.in(input))
		}
		for _, n := range ir.AttrOr[[]int](c.node, name, nil) {
			sizes = append(sizes, ir.Const(n))
		}
		return sizes, true
	}
	starts, knownStarts := list("starts", 1)
	ends, knownEnds := list("ends", 2)
	axes, knownAxes := list("axes", 3)
	steps, knownSteps := list("", 4)
	if !knownStarts || !knownEnds || !knownAxes || !knownSteps || len(ends) != len(starts) || axes != nil && len(axes) != len(starts) ||
		slices.ContainsFunc(steps, func(s ir.Dim) bool { return s != ir.Const(1) }) {
		return nil, false
	}
	x, seen := c.in(0), map[int]bool{}
	for i := range starts {
		axis, named := i, true
		if axes != nil {
			axis, named = axes[i].Int()
		}
		if axis, ok = axisOf(x, axis); !ok || !named || seen[axis] {
			return nil, false
		}
		length := x.Shape[axis]
		lo := clamp(starts[i], length)
		hi := clamp(ends[i], length).Max(lo)
		if hi == ir.Unknown {
			return nil, false
		}
		seen[axis], at = true, at.with(axis, spans{}.with(span{lo, hi}), length)
	}
	return at, true
}

// clamp returns the position that a bound of a Slice stands for, or Unknown.
func clamp(bound, length ir.Dim) ir.Dim {
	switch {
	case bound.AtLeast(math.MaxInt32) && !length.IsConst(): // as inference has it
		return length
	case bound.AtLeast(0):
		return bound.Min(length)
	case atMost(bound, ir.Const(-1)):
		return bound.Add(length).Max(ir.Const(0))
	}
	return ir.Unknown
}

// gather handles a Gather of a constant vector of positions.
func (p *prover) gather(c *call) {
	x, indices := c.in(0), c.in(1)
	axis, ok := axisOf(x, ir.AttrOr(c.node, "axis", 0))
	if !ok || !x.Shape[axis].IsConst() || indices.value.Weight == nil || len(indices.Shape) != 1 || x.allForms() == nil {
		return
	}
	length, positions := x.Shape[axis], spans{}
	for _, i := range tensor.Values[int](indices.value.Weight.Load()) {
		if i < 0 {
			i += number(length)
		}
		if i < 0 || i >= number(length) {
			return
		}
		positions = positions.with(span{ir.Const(i), ir.Const(i + 1)})
	}
	p.pick(c.out(0), x, selection{}.with(axis, positions, length))
}

// selections returns what each result of a Slice or a Split takes of its operand, or nil.
func (p *prover) selections(c *call) (all []selection) {
	if c.node.Is("Slice") {
		if at, ok := p.sliced(c); ok {
			return []selection{at}
		}
		return nil
	}
	x, end := c.in(0), ir.Const(0)
	axis, ok := axisOf(x, ir.AttrOr(c.node, "axis", 0))
	for _, t := range c.results {
		if !ok || t == nil || axis >= len(t.Shape) || !atMost(ir.Const(0), t.Shape[axis]) {
			return nil
		}
		taken := span{end, end.Add(t.Shape[axis])}
		all, end = append(all, selection{}.with(axis, spans{}.with(taken), x.Shape[axis])), taken.hi
	}
	if !ok || !end.Same(x.Shape[axis]) || !c.in(1).safe() {
		return nil
	}
	return all
}

// join handles a Concat of slices of one value.
func (p *prover) join(c *call) {
next:
	for _, joined := range slices.Clone(c.in(0).allForms()) {
		axis, ok := axisOf(joined.of, ir.AttrOr(c.node, "axis", 1))
		if !ok {
			continue
		}
		positions := spans{}
		for i := range c.operands {
			more, ok := p.continuation(c.in(i), joined, axis, positions)
			if !ok {
				continue next
			}
			positions = positions.with(more...)
		}
		joined.at = joined.at.with(axis, positions, joined.of.Shape[axis])
		p.add(c.out(0), joined)
	}
}

// continuation returns positions that t has along an axis, if it is like another form along the rest. Parts with equal
// weights have several, so it prefers those that come next.
func (p *prover) continuation(t *term, like form, axis int, before spans) (positions spans, ok bool) {
	end := ir.Const(0)
	if len(before) > 0 {
		end = before[len(before)-1].hi
	}
	for _, f := range t.allForms() {
		if f.of == like.of && f.partial.equal(like.partial) && f.at.without(axis).equal(like.at.without(axis)) {
			if own := positionsOf(f, axis); len(own) == 0 || own[0].lo.Same(end) {
				return own, true
			} else if !ok {
				positions, ok = own, true
			}
		}
	}
	if t != nil && like.partial == nil && len(t.Shape) == len(like.of.Shape) {
		next := span{end, end.Add(t.Shape[axis])}
		if atMost(next.hi, like.of.Shape[axis]) && p.is(t, like.of, like.at.with(axis, spans{}.with(next), like.of.Shape[axis])) {
			return spans{}.with(next), true
		}
	}
	return positions, ok
}

// reorder handles a Gather that puts joined parts in order. Its indices say which positions each part should have,
// which settles it where equal weights leave that open.
func (p *prover) reorder(n *ir.Node, c *call) {
	joined, t := n.Input(0).Producer(), c.out(0)
	if !n.Is("Gather") || !joined.Is("Concat") || t == nil || t.source || c.invalid || c.in(1).value.Weight == nil || len(c.in(1).Shape) != 1 {
		return
	}
	axis, ok := axisOf(c.in(0), ir.AttrOr(n, "axis", 0))
	order := tensor.Values[int](c.in(1).value.Weight.Load())
	if along, _ := axisOf(c.in(0), ir.AttrOr(joined, "axis", 1)); !ok || along != axis || c.in(0).Shape[axis] != ir.Const(len(order)) {
		return
	}
	positions := slices.Repeat([]int{-1}, len(order)) // of the joined parts
	for position, at := range order {
		if at < 0 || at >= len(order) || positions[at] >= 0 {
			return
		}
		positions[at] = position
	}
	for _, f := range p.of(joined.Input(0)).forms {
		rest := positions
		if sameShape(f.of.Shape, t.Shape) && !slices.ContainsFunc(joined.Inputs(), func(v *ir.Value) bool {
			part, own := p.of(v), spans{}
			if axis >= len(part.Shape) || number(part.Shape[axis]) > len(rest) {
				return true
			}
			for _, position := range rest[:number(part.Shape[axis])] {
				own = own.with(between(position, position+1)...)
			}
			rest = rest[number(part.Shape[axis]):]
			return !p.is(part, f.of, selection{}.with(axis, own, f.of.Shape[axis]))
		}) && len(rest) == 0 {
			p.add(t, form{of: f.of})
			return
		}
	}
}

// convert handles a Cast to a wider floating type, and back. Neither loses what the source keeps, and both
// commute with slicing and, over the reals, with combining.
func (p *prover) convert(c *call) {
	to := c.out(0).DType
	for _, f := range c.in(0).allForms() {
		switch back := f.of.madeBy("Cast"); {
		case f.whole():
		case back != nil && back.in(0).DType == to && widens(to, f.of.DType):
			f.of = back.in(0)
			p.add(c.out(0), f)
		case widens(f.of.DType, to):
			p.asSource(func() { f.of = p.of(p.builder(c.node.Opset).Cast(f.of.value, to)) })
			p.add(c.out(0), f)
		}
	}
}

// rearrange handles a partial result that is given another shape, as its total might be.
func (p *prover) rearrange(c *call) {
	for _, f := range c.in(0).forms {
		if f.partial != nil && len(f.at) == 0 && c.in(1).safe() {
			operands := slices.Clone(c.node.Inputs())
			operands[0] = f.of.value
			f.of = p.of(p.builder(c.node.Opset).With(c.node.Op, c.node.Attrs, operands...))
			if f.of.source {
				p.add(c.out(0), f)
			}
		}
	}
}

// combine handles the operator that makes one partial result of several.
func (p *prover) combine(c *call) {
	combiner := c.node.Op
	if combiner == "Add" {
		combiner = "Sum"
	}
next:
	for _, first := range c.in(0).allForms() {
		if first.partial == nil || first.partial.combiner != combiner || first.partial.unweighted {
			continue
		}
		total := *first.partial
		for i := 1; i < len(c.operands); i++ {
			forms := c.in(i).allForms()
			at := slices.IndexFunc(forms, func(f form) bool { return f.of == first.of && f.at.equal(first.at) && total.lacks(f.partial) })
			if at < 0 {
				continue next
			}
			total.steps, total.once = union(total.steps, forms[at].partial.steps), total.once|forms[at].partial.once
		}
		first.partial = total.unlessComplete()
		p.add(c.out(0), first)
	}
}

// lacks reports whether other is a further part of the same result. Steps that both have would keep the total from
// ever being complete, so it need not find all.
func (q partial) lacks(other *partial) bool {
	return other != nil && other.call == q.call && other.loop == q.loop && !other.unweighted && q.once&other.once == 0 &&
		!slices.ContainsFunc(q.steps, func(s span) bool {
			return len(other.steps) > 0 && atMost(s.lo, other.steps[0].lo) && atMost(other.steps[0].lo.Add(ir.Const(1)), s.hi)
		})
}

// unlessComplete returns nil if q has each step once, and each operand that it must.
func (q partial) unlessComplete() *partial {
	if l := q.call.loops[q.loop]; q.steps.equal(upTo(l.steps)) && q.once == l.once {
		return nil
	}
	return &q
}

// weigh handles the product of the mean of some steps and their share, which is rounded to its type.
func (p *prover) weigh(c *call) {
	if !c.node.Is("Mul") || len(c.operands) != 2 {
		return
	}
	for i := range 2 {
		factor := c.in(1 - i)
		for _, f := range c.in(i).allForms() {
			if f.partial == nil || !f.partial.unweighted || factor.Value == nil {
				continue
			}
			weighted := *f.partial
			steps, counted := weighted.steps.length().Int()
			total, sized := weighted.call.loops[weighted.loop].steps.Int()
			share := tensor.FromValues(f.of.DType, []float64{float64(steps) / float64(total)})
			if weighted.unweighted = false; counted && sized && factor.Value.Identical(share) {
				f.partial = &weighted
				p.add(c.out(0), f)
			}
		}
	}
}
