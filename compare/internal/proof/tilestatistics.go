package proof

import (
	"slices"
	"strconv"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// spellStatistics gives the reductions and normalizations of a term their definitions by sums, once.
func (p *prover) spellStatistics(x *term) {
	if p.tiled.spelt[x] {
		return
	}
	p.tiled.spelt[x] = true
	for _, a := range slices.Clone(x.users) {
		method := ops.StagingOf(a.node).Method
		if a.in(0) == x && !a.invalid && a.guard == p.guard && (method == ops.Folded || method == ops.Standardized) && !slices.Contains(x.Shape, ir.Unknown) {
			p.asSource(func() { p.define(a, bySums) })
		}
	}
}

// bySums spells a mean as a sum over a count, and a normalization as a factor and a shift.
func bySums(w writer) {
	x, axes := w.reduced()
	staging, standard, shape := ops.StagingOf(w.c.node), w.p.facts.Standardization(w.c.node), w.c.in(0).Shape
	if x == nil || !w.dtype(x).IsFloat() {
		return
	}
	dtype, view := w.dtype(x), shape
	if standard.Groups > 0 {
		view, axes = slices.Concat(ir.Shape{shape[0], ir.Const(standard.Groups), shape[1].FloorDiv(standard.Groups)}, shape[2:]), append(axes, len(shape))
		x = w.Op("Reshape", x, w.p.spellSizes(view...))
	}
	count := ir.Const(1)
	for _, axis := range axes {
		count = count.Mul(view[axis])
	}
	if count == ir.Unknown {
		return
	}
	average := func(operator string, v *ir.Value) *ir.Value {
		if n, ok := count.Int(); ok {
			return w.Op("Div", w.Reduce(operator, v, true, axes...), w.Scalar(dtype, float64(n)))
		}
		return w.Op("Div", w.Reduce(operator, v, true, axes...), w.Cast(w.p.spellSizes(count), dtype))
	}
	switch {
	case staging.Part == "ReduceMean":
		w.finish(average("ReduceSum", x))
		return
	case staging.Method == ops.Folded:
		reduction(staging.Part, staging.Last)(w)
		return
	}
	parameter := func(i int) *ir.Value {
		v, lengths := w.cast(w.in(i), dtype), slices.Repeat([]int{1}, len(view)-1)
		if !standard.ByChannel {
			return v
		} else if lengths[0] = -1; standard.Groups > 0 {
			lengths[0], lengths[1] = standard.Groups, -1
		}
		return w.Reshape(v, lengths...)
	}
	deviations, mean := x, (*ir.Value)(nil)
	if standard.Centres {
		mean = average("ReduceSum", x)
		deviations = w.Op("Sub", x, mean)
	}
	factor := w.Op("Div", parameter(1), w.Op("Sqrt", w.Op("Add", average("ReduceSumSquare", deviations), w.Scalar(dtype, float64(standard.Epsilon)))))
	y := w.Op("Mul", x, factor)
	switch {
	case mean != nil && w.in(2) != nil:
		y = w.Op("Add", y, w.Op("Sub", parameter(2), w.Op("Mul", mean, factor)))
	case mean != nil:
		y = w.Op("Sub", y, w.Op("Mul", mean, factor))
	case w.in(2) != nil:
		y = w.Op("Add", y, parameter(2))
	}
	if standard.Groups > 0 {
		y = w.Op("Reshape", y, w.p.spellSizes(shape...))
	}
	w.is(w.cast(y, w.c.out(0).DType))
}

// summary is a reduction of some rows of a term of the second graph, over those and other axes.
type summary struct {
	x          *term
	operator   string
	axis       int
	axes       []int
	start, end ir.Dim
}

// summarize tries c as the last node of a partial result: a reduction of some right rows of a tile. It may go over
// the other axes first, have a neutral row appended, and see a folded axis as three.
func (p *prover) summarize(c *call) {
	last := c
	if c.node.Is("Squeeze") && c.in(1).safe() {
		last = c.in(0).by
	}
	axes := p.keptAxes(last)
	if len(axes) != 1 || last.node.Is("ReduceMean") {
		return
	}
	s := summary{withoutNeutral(last.in(0), axes[0], combiners[last.node.Op]), last.node.Op, axes[0], axes, ir.Const(0), ir.Const(largestValue)}
	if slice := s.x.madeBy("Slice"); slice != nil {
		if axis, start, end, ok := boundsOf(slice); ok && axis == s.axis {
			s.x, s.start, s.end = slice.in(0), start, end
		}
	}
	p.isSummary(c.out(0), s, last != c)
	if others := p.keptAxes(s.x.by); others != nil && !slices.Contains(others, s.axis) && !s.x.by.node.Is("ReduceMean") &&
		ops.Folding(combiners[s.x.by.node.Op]) == s.operator {
		s.x, s.operator, s.axes = s.x.by.in(0), s.x.by.node.Op, slices.Sorted(slices.Values(append(others, s.axis)))
		p.isSummary(c.out(0), s, last != c)
	}
}

// keptAxes returns the axes of a reduction that keeps them, or nil.
func (p *prover) keptAxes(c *call) []int {
	if c == nil || c.invalid || c.node.Domain != "" || combiners[c.node.Op] == "" || !c.in(1).safe() {
		return nil
	}
	if axes, keep := p.facts.Reduction(c.node); keep && len(axes) > 0 {
		return axes
	}
	return nil
}

// withoutNeutral returns what t was before rows that change nothing were appended.
func withoutNeutral(t *term, axis int, combiner string) *term {
	pad := t.madeBy("Pad")
	if pad == nil || ir.AttrOr(pad.node, "mode", "constant") != "constant" || pad.in(3) != nil {
		return t
	}
	pads, fill := ir.AttrOr[[]int](pad.node, "pads", nil), tensor.FromValues(t.DType, []float32{ir.AttrOr[float32](pad.node, "value", 0)})
	if pad.in(1) != nil {
		pads, _ = pad.in(1).ints()
	}
	if pad.in(2) != nil {
		fill = pad.in(2).Value
	}
	wanted := make([]int, 2*len(t.Shape))
	if wanted[len(t.Shape)+axis] = 1; !slices.Equal(pads, wanted) || fill == nil || !fill.Identical(ops.Neutral(combiner, t.DType)) {
		return t
	}
	return pad.in(0)
}

// isSummary records the partial results that t is, if it is a summary of a tile.
func (p *prover) isSummary(t *term, s summary, unfolded bool) {
	outer, inner := ir.Const(1), ir.Const(1)
	if unfolded {
		seen, at := s.x, s.axis
		if seen.madeBy("Reshape") == nil || !seen.by.in(1).safe() || !slices.Contains(s.axes, at-1) || !slices.Contains(s.axes, at+1) {
			return
		}
		outer, inner, s.x, s.axis = seen.Shape[at-1], seen.Shape[at+1], seen.by.in(0), at-1
		s.axes = slices.Clone(s.axes)
		for i, axis := range s.axes {
			s.axes[i] = max(axis-2, min(axis, s.axis))
		}
		if s.axes = slices.Compact(s.axes); !p.unfolds(seen, s.x, s.axis) {
			return
		}
	}
	for _, x := range p.tilesOf(s.x) {
		own, ok := p.within(x, s.start, s.end, ir.Const(1))
		if !ok || x.Axis != s.axis || !x.Outer.Same(outer) || !x.Inner.Same(inner) || !own.isRight() {
			continue
		}
		for _, a := range x.of.users {
			if a.node.Op == s.operator && a.in(0) == x.of && slices.Equal(p.keptAxes(a), s.axes) && a.guard.holdsAt(p.guard) && len(t.Shape) == len(x.of.Shape) &&
				(!unfolded || sameShape(t.Shape, a.out(0).Shape)) {
				steps := spans{{p.sizeOf(own.lacks[0]), p.sizeOf(own.rows.minus(own.lacks[1]))}}
				p.add(t, form{of: a.out(0), partial: partial{call: a, loop: p.loopOver(a, x), combiner: combiners[s.operator], steps: steps}.unlessComplete()})
			}
		}
	}
}

// unfolds reports whether a Reshape of a tile has three axes for the one that is cut, and the source's others. The
// number of elements then leaves the middle one no choice.
func (p *prover) unfolds(seen, folded *term, axis int) bool {
	return slices.ContainsFunc(p.tilesOf(folded), func(x tile) bool {
		whole, positions := x.of.Shape, x.Outer.Mul(x.Inner)
		return x.Axis == axis && len(seen.Shape) == len(whole)+2 && sameShape(seen.Shape[:axis], whole[:axis]) && sameShape(seen.Shape[axis+3:], whole[axis+1:]) &&
			seen.Shape[axis].Mul(seen.Shape[axis+2]).Same(positions) && p.curveOf(seen.Shape[axis+1], x.symbol) == x.length()
	})
}

// sizeOf returns a size that only equal curves share.
func (p *prover) sizeOf(c *curve) ir.Dim {
	if n, ok := c.int(); ok {
		return ir.Const(n)
	}
	return ir.Symbol(ir.MadeUp + "curve " + strconv.Itoa(c.id))
}

type foldOf struct {
	*call
	ops.Fold
}

// loopOver returns the number of a loop of a reduction over the rows of a tile's whole.
func (p *prover) loopOver(a *call, x tile) int {
	isOwn := func(l loop) bool {
		return l.combiner != "" && l.In[0] == ops.Along{Axis: x.Axis, Outer: 1} && l.steps == x.Rows
	}
	if index := slices.IndexFunc(p.loopsOf(a), isOwn); index >= 0 { // so that it adds up with the parts that are shards too
		return index
	}
	index, ok := p.tiled.loops[foldOf{a, x.Fold}]
	if !ok {
		index = len(p.loopsOf(a))
		alongNothing := ops.Factor{In: make([]ops.Along, len(a.operands)), Out: make([]ops.Along, len(a.results))}
		a.loops = append(a.loops, loop{Factor: alongNothing, index: index, steps: p.sizeOf(x.rows), combiner: combiners[a.node.Op]})
		p.tiled.loops[foldOf{a, x.Fold}] = index
	}
	return index
}
