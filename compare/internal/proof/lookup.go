package proof

import (
	"fmt"
	"slices"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// A Gather that is cut by rows has each part look all indices up in its own rows, and one more Gather pick the
// owner's answer from all of them, laid end to end. The arithmetic on the way is a function of the index, so it
// is followed for every valid index at once.

// piecewise is such a function: a formula for each of some stretches of indices, which are in order.
type piecewise []stretch

type stretch struct {
	lo, hi  int
	formula ir.Dim // of the index, of the sizes, and of the index's place in its tensor
}

// lookup is a Gather of the source.
type lookup struct {
	*prover
	table, indices *term
	axis, rows     int

	index     ir.Dim   // the variable. It may be negative, so it is only added and multiplied
	places    []ir.Dim // a variable for each axis of the indices
	functions map[*term]piecewise
}

// lookUpByRows tries c as the Gather that picks the answers.
func (p *prover) lookUpByRows(c *call) {
	answers := c.in(0).madeBy("Concat")
	if !c.node.Is("Gather") || answers == nil || answers.in(0).madeBy("Gather") == nil {
		return
	}
	for t := answers.in(0).by.in(1); t != nil; t = t.by.in(0) {
		for _, a := range t.users {
			if a.node.Is("Gather") && a.in(1) == t && a.guard.holdsAt(p.guard) && p.picksOwners(c, answers, a) {
				p.add(c.out(0), form{of: a.out(0)})
				return
			}
		}
		if t.madeBy("Reshape", "Cast", "Add", "Sub", "Mul") == nil {
			return
		}
	}
}

func (p *prover) picksOwners(pick, answers, a *call) bool {
	l := lookup{prover: p, table: a.in(0), indices: a.in(1), index: ir.Symbol(ir.MadeUp + "index"), functions: map[*term]piecewise{}}
	axis, ok := axisOf(l.table, ir.AttrOr(a.node, "axis", 0))
	if !ok || !l.table.Shape[axis].IsConst() || l.indices.Shape == nil || !l.along(axis, pick, answers) {
		return false
	}
	l.axis, l.rows = axis, number(l.table.Shape[axis])
	place, count := ir.Const(0), l.indices.Shape.Count() // in an answer, which is flat
	for i, d := range l.indices.Shape {
		if l.places = append(l.places, ir.Const(0)); d != ir.Const(1) {
			l.places[i] = ir.Symbol(fmt.Sprint(ir.MadeUp, "place", i))
		}
		place = place.Mul(d).Add(l.places[i])
	}
	owners := map[ir.Dim]int{}
	for i := range answers.operands {
		owners[place.Add(count.Times(i))] = i
	}
	picked, owned := l.function(pick.in(1)), make([]piecewise, len(answers.operands))
	for _, s := range picked {
		owner, ok := owners[s.formula]
		if !ok || len(owners) < len(owned) {
			return false
		}
		owned[owner] = append(owned[owner], s)
	}
	for i, stretches := range owned {
		if answer := answers.in(i).madeBy("Gather"); answer == nil || !l.along(axis, answer) || !l.answers(answer, stretches) {
			return false
		}
	}
	return picked != nil && l.hasEachIndex(pick.in(1))
}

// along reports whether some calls work along an axis of the table.
func (l *lookup) along(axis int, calls ...*call) bool {
	return !slices.ContainsFunc(calls, func(c *call) bool {
		own, ok := axisOf(l.table, ir.AttrOr(c.node, "axis", 0))
		return c.invalid || !ok || own != axis
	})
}

// hasEachIndex reports whether the argument of a function has the shape of the indices. function has seen to it that
// nothing else is larger, so it is enough that they go into it.
func (l *lookup) hasEachIndex(t *term) bool {
	return t == l.indices || l.functions[t] != nil && t.by != nil && !t.constant && !t.by.node.Is("Range", "Unsqueeze", "Loop") &&
		slices.ContainsFunc(t.by.operands, func(operand *term) bool { return l.hasEachIndex(operand.find()) })
}

// answers reports whether a part gives the right row for each index that it owns, and some row for all others.
func (l *lookup) answers(part *call, owned piecewise) bool {
	shard, own := part.in(0), part.in(1)
	if len(own.Shape) != 1 || len(shard.Shape) != len(l.table.Shape) || !shard.Shape[l.axis].IsConst() {
		return false
	} else if len(l.indices.Shape) != 1 {
		flatten := own.madeBy("Reshape")
		if flatten == nil {
			return false
		} else if target, _ := flatten.in(1).ints(); !slices.Equal(target, []int{-1}) {
			return false
		}
		own = flatten.in(0)
	}
	rows, length := l.function(own), number(shard.Shape[l.axis])
	outside := func(s stretch) bool {
		first, last, ok := l.ends(s)
		return !ok || min(first, last) < 0 || max(first, last) >= length
	}
	if rows == nil || owned == nil || slices.ContainsFunc(rows, outside) || !l.hasEachIndex(own) {
		return false
	}
	var starts []ir.Dim // of the shard in the table
	for _, s := range owned {
		for _, r := range rows {
			row := l.index
			if s.lo < 0 {
				row = row.Add(ir.Const(l.rows))
			}
			if lo, hi := max(s.lo, r.lo), min(s.hi, r.hi); lo < hi {
				first, last, _ := l.ends(stretch{lo, hi, row.Sub(r.formula)})
				starts = append(starts, ir.Const(first), ir.Const(last))
			}
		}
	}
	start := number(starts[0])
	return len(slices.CompactFunc(starts, ir.Dim.Same)) == 1 && start >= 0 && start+length <= l.rows &&
		l.is(shard, l.table, selection{}.with(l.axis, between(start, start+length), ir.Const(l.rows)))
}

// slope returns a if a formula is a*index + b.
func (l *lookup) slope(formula ir.Dim) (a int, ok bool) {
	terms, plus := formula.Terms()
	if len(terms) == 1 {
		a = terms[0].Times
	}
	return a, formula == l.index.Times(a).Add(ir.Const(plus)) && max(a, -a, plus, -plus) < 1<<40 && max(a, -a) <= 1
}

func constantOf(formula ir.Dim) int {
	_, plus := formula.Terms()
	return plus
}

// ends returns the first and the last value of a stretch that is linear in the index.
func (l *lookup) ends(s stretch) (first, last int, ok bool) {
	a, ok := l.slope(s.formula)
	return a*s.lo + constantOf(s.formula), a*(s.hi-1) + constantOf(s.formula), ok
}

// everywhere returns the function that has one formula. No stretch has indices of both signs.
func (l *lookup) everywhere(formula ir.Dim) piecewise {
	return piecewise{{-l.rows, 0, formula}, {0, l.rows, formula}}
}

// function returns what a term is, or nil. A term that has one broadcasts to the shape of the indices.
func (l *lookup) function(t *term) piecewise {
	if _, done := l.functions[t]; !done && t != nil {
		l.functions[t] = l.evaluate(t)
	}
	return l.functions[t]
}

func (l *lookup) evaluate(t *term) piecewise {
	if t == l.indices {
		return l.everywhere(l.index)
	} else if t.DType != tensor.Int64 || len(t.Shape) > len(l.places) {
		return nil
	}
	if sizes, _ := sizesIn(t); len(sizes) == 1 {
		return l.everywhere(sizes[0])
	} else if place, ok := l.place(t); ok {
		return l.everywhere(place)
	} else if t.by == nil || t.by.invalid {
		return nil
	}
	switch c := t.by; {
	case c.node.Is("Cast") && c.in(0) == l.indices:
		return l.function(l.indices)
	case c.node.Is("Add", "Sub", "Mul", "Div") && c.node.Attr("axis") == nil: // an old one may broadcast otherwise
		return l.arithmeticOf(c.node.Op, l.function(c.in(0)), l.function(c.in(1)))
	case c.node.Is("Gather") && len(c.in(0).Shape) == 1:
		entries, _ := c.in(0).ints()
		f := slices.Clone(l.function(c.in(1)))
		for i, s := range f {
			first, last, ok := l.ends(s)
			if !ok || first != last || first < -len(entries) || first >= len(entries) {
				return nil
			}
			f[i].formula = ir.Const(entries[(first+len(entries))%len(entries)])
		}
		return f
	}
	return nil
}

// place returns the variable that t holds, if it counts along an axis of the indices and has size 1 after that.
func (l *lookup) place(t *term) (_ ir.Dim, ok bool) {
	axis := len(l.places) - len(t.Shape)
	if len(t.Shape) == 0 || t.Shape[1:].Count() != ir.Const(1) {
		return ir.Unknown, false
	}
	length := l.indices.Shape[axis]
	if values, known := t.ints(); known {
		return l.places[axis], length == ir.Const(len(values)) && slices.Equal(values, countTo(len(values)))
	}
	if unsqueeze := t.madeBy("Unsqueeze"); unsqueeze != nil {
		t = unsqueeze.in(0)
	}
	count, counts := l.counts(t)
	return l.places[axis], counts && count.Same(length)
}

// counts returns n if t is 0, 1, ... n-1.
func (p *prover) counts(t *term) (n ir.Dim, ok bool) {
	single := func(t *term) (ir.Dim, bool) {
		sizes, _ := sizesIn(t)
		return slices.Concat(sizes, []ir.Dim{{}})[0], len(sizes) == 1
	}
	if c := t.madeBy("Range"); c != nil {
		start, _ := c.in(0).ints()
		step, _ := c.in(2).ints()
		n, ok = single(c.in(1))
		return n, ok && slices.Equal(start, []int{0}) && slices.Equal(step, []int{1})
	}
	// Before there was a Range, a Loop gave out its counter. Its body passes on the condition and one value.
	c := t.madeBy("Loop")
	if c == nil || len(c.operands) != 3 || t.output != 1 || len(c.bodies) < 3 || c.in(1) == nil {
		return n, false
	}
	holds, known := p.decided(c.in(1))
	n, ok = single(c.in(0))
	return n, ok && holds && known && c.bodies[0] == p.bodyInput(p.depth+1, 1, false) && c.bodies[1] == p.bodyInput(p.depth+1, 2, false) &&
		c.bodies[2] == p.bodyInput(p.depth+1, 0, false)
}

var ring = map[string]func(x, y ir.Dim) ir.Dim{"Add": ir.Dim.Add, "Sub": ir.Dim.Sub, "Mul": ir.Dim.Mul}

// arithmeticOf applies an operator to two functions.
func (l *lookup) arithmeticOf(operator string, f, g piecewise) (result piecewise) {
	for len(f) > 0 && len(g) > 0 {
		s := stretch{max(f[0].lo, g[0].lo), min(f[0].hi, g[0].hi), f[0].formula}
		var more piecewise
		if operator == "Div" {
			more = l.divide(s, g[0].formula)
		} else if formula := ring[operator](s.formula, g[0].formula); formula != ir.Unknown {
			more = piecewise{{s.lo, s.hi, formula}}
		}
		if more == nil {
			return nil
		}
		if result = append(result, more...); f[0].hi == s.hi {
			f = f[1:]
		}
		if g[0].hi == s.hi {
			g = g[1:]
		}
	}
	return result
}

// divide gives each quotient of a stretch that rises by 0 or 1 a stretch of its own.
func (l *lookup) divide(s stretch, divisor ir.Dim) (quotients piecewise) {
	const mostQuotients = 4
	by, constant := divisor.Int()
	first, last, _ := l.ends(s)
	if a, ok := l.slope(s.formula); !ok || a != 0 && a != 1 || !constant || by <= 0 || first < 0 || last/by-first/by >= mostQuotients {
		return nil
	}
	for q := first / by; q < last/by; q++ {
		next := (q+1)*by - constantOf(s.formula)
		quotients, s.lo = append(quotients, stretch{s.lo, next, ir.Const(q)}), next
	}
	return append(quotients, stretch{s.lo, s.hi, ir.Const(last / by)})
}
