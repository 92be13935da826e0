package proof

import (
	"cmp"
	"slices"
	"strconv"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
)

func atMost(a, b ir.Dim) bool { return b.Sub(a).AtLeast(0) }

// number returns a size that is known to be constant.
func number(d ir.Dim) int {
	n, _ := d.Int()
	return n
}

// span is the positions from lo up to hi, which is never less.
type span struct{ lo, hi ir.Dim }

func (s span) length() ir.Dim { return s.hi.Sub(s.lo) }

// spans is a list of positions, in which neighbours are joined and nothing is empty.
type spans []span

func between(lo, hi int) spans { return spans{}.with(span{ir.Const(lo), ir.Const(hi)}) }

func upTo(n ir.Dim) spans { return spans{}.with(span{ir.Const(0), n}) }

// with appends positions. Like append, it may change s.
func (s spans) with(more ...span) spans {
	for _, next := range more {
		switch last := len(s) - 1; {
		case next.lo.Same(next.hi):
		case last >= 0 && s[last].hi.Same(next.lo):
			s[last].hi = next.hi
		default:
			s = append(s, next)
		}
	}
	return s
}

func (s spans) length() (total ir.Dim) {
	for _, each := range s {
		total = total.Add(each.length())
	}
	return total
}

func (s spans) equal(t spans) bool {
	return slices.EqualFunc(s, t, func(x, y span) bool { return x.lo.Same(y.lo) && x.hi.Same(y.hi) })
}

// at returns an entry of constant spans.
func (s spans) at(place int) int {
	for ; place >= number(s[0].length()); s = s[1:] {
		place -= number(s[0].length())
	}
	return number(s[0].lo) + place
}

// constant reports whether no bound depends on the inputs.
func (s spans) constant() bool {
	return !slices.ContainsFunc(s, func(each span) bool { return !each.lo.IsConst() || !each.hi.IsConst() })
}

// take returns the entries of s at some places, which must lie within it.
func take(s, places spans) (taken spans, ok bool) {
	starts := make([]ir.Dim, len(s)+1)
	for i, each := range s {
		starts[i+1] = starts[i].Add(each.length())
	}
	taken, constant := spans{}, s.constant() && places.constant()
	for _, wanted := range places {
		first := 0
		if constant {
			first, _ = slices.BinarySearchFunc(starts[1:], number(wanted.lo), func(end ir.Dim, at int) int { return cmp.Compare(number(end), at) })
		}
		for i := first; i < len(s) && (i == 0 || !atMost(wanted.hi, starts[i])); i++ {
			last, lo, hi := i == len(s)-1, wanted.lo, wanted.hi
			if !last && atMost(starts[i+1], lo) {
				continue
			}
			if i > 0 {
				lo = lo.Max(starts[i])
			}
			if !last {
				hi = hi.Min(starts[i+1])
			}
			if len(s) > 1 && !atMost(lo, hi) {
				return nil, false
			}
			shift := s[i].lo.Sub(starts[i])
			taken = taken.with(span{lo.Add(shift), hi.Add(shift)})
		}
	}
	return taken, true
}

// union returns the positions of both, each as often as they have it, in as few spans as it can.
func union(s, t spans) spans {
	rest := slices.Concat(s, t)
	if rest.constant() {
		slices.SortFunc(rest, func(x, y span) int { return cmp.Compare(number(x.lo), number(y.lo)) })
		return spans{}.with(rest...)
	}
	for i := 0; i < len(rest); i++ {
		if next := slices.IndexFunc(rest, func(s span) bool { return s.lo.Same(rest[i].hi) }); next >= 0 && next != i {
			rest[i].hi = rest[next].hi
			rest, i = slices.Delete(rest, next, next+1), -1
		}
	}
	return rest
}

// selection picks positions along some axes, which are in order, and leaves the others whole.
type selection []cut

type cut struct {
	axis  int
	spans spans
}

func (s selection) along(axis int) (positions spans, cut bool) {
	for _, c := range s {
		if c.axis == axis {
			return c.spans, true
		}
	}
	return nil, false
}

func (s selection) without(axis int) selection {
	return slices.DeleteFunc(slices.Clone(s), func(c cut) bool { return c.axis == axis })
}

// with returns s with other positions along an axis of some length.
func (s selection) with(axis int, positions spans, length ir.Dim) selection {
	if s = s.without(axis); !positions.equal(upTo(length)) {
		s = append(s, cut{axis, positions})
		slices.SortFunc(s, func(x, y cut) int { return x.axis - y.axis })
	}
	return s
}

func (s selection) equal(t selection) bool {
	return slices.EqualFunc(s, t, func(x, y cut) bool { return x.axis == y.axis && x.spans.equal(y.spans) })
}

func (s selection) String() string {
	var text []byte
	for _, c := range s {
		text = strconv.AppendInt(append(text, ';'), int64(c.axis), 10)
		for _, each := range c.spans {
			text = append(text, " "+each.lo.Key()+":"+each.hi.Key()...)
		}
	}
	return string(text)
}

// spread returns the positions of an axis that some steps of a loop cover. ops.Along describes its runs.
func spread(steps spans, total ir.Dim, along ops.Along, length ir.Dim) (positions spans, ok bool) {
	if along.Outer == 1 && length.Same(total) {
		return steps, true
	}
	unit, run, ok := unitOf(total, along, length)
	if !ok {
		return nil, false
	}
	positions = spans{}
	for first := 0; first < along.Outer; first++ {
		start, width := ir.Const(first*run), unit
		if first == 0 {
			first, width = along.Lead, unit*(along.Lead+1)
		}
		for _, s := range steps {
			positions = positions.with(span{start.Add(s.lo.Times(width)), start.Add(s.hi.Times(width))})
		}
	}
	return positions, true
}

// unitOf returns the positions in a step and in a run.
func unitOf(total ir.Dim, along ops.Along, length ir.Dim) (unit, run int, ok bool) {
	steps, counted := total.Int()
	n, sized := length.Int()
	if !counted || !sized || n == 0 || steps == 0 || n%(along.Outer*steps) != 0 {
		return 0, 0, false
	}
	return n / along.Outer / steps, n / along.Outer, true
}

// stepsOf guesses the steps that spread to some positions, from those in the last run.
func stepsOf(positions spans, total ir.Dim, along ops.Along, length ir.Dim) (steps spans, ok bool) {
	if along.Outer == 1 && length.Same(total) {
		return positions, true
	}
	unit, run, ok := unitOf(total, along, length)
	count, counted := positions.length().Int()
	if !ok || !counted || !positions.constant() || count%along.Outer != 0 {
		return nil, false
	}
	last, _ := take(positions, between(count-count/along.Outer, count))
	steps = spans{}
	for _, s := range last {
		lo, hi := number(s.lo)-(along.Outer-1)*run, number(s.hi)-(along.Outer-1)*run
		if lo < 0 || lo%unit != 0 || hi%unit != 0 {
			return nil, false
		}
		steps = steps.with(span{ir.Const(lo / unit), ir.Const(hi / unit)})
	}
	again, _ := spread(steps, total, along, length)
	return steps, again.equal(positions)
}
