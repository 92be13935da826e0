package proof

import (
	"slices"

	"github.com/onnxsplit/onnxsplit/ops"
)

// form says that a term is a slice of a term of the source, or of a partial result of that.
type form struct {
	of      *term
	at      selection
	partial *partial // or nil
}

// partial is what some steps of a loop give towards the result of a call.
type partial struct {
	call     *call
	loop     int
	combiner string // Sum, Mul, Max or Min
	steps    spans
	once     uint64 // the operands that it has of those which only one part may have, as a bias

	unweighted bool // it is the mean of its steps, which has yet to be multiplied by their share
}

func (f form) whole() bool { return len(f.at) == 0 && f.partial == nil }

func (q *partial) equal(other *partial) bool {
	return q == other || q != nil && other != nil && q.call == other.call && q.loop == other.loop &&
		q.once == other.once && q.unweighted == other.unweighted && q.steps.equal(other.steps)
}

// allForms includes that a term of the source is itself.
func (t *term) allForms() []form {
	if t != nil && t.source {
		return append([]form{{of: t}}, t.forms...)
	} else if t != nil {
		return t.forms
	}
	return nil
}

// mostForms bounds the work where a value is a slice of many, as one of zeros is.
const mostForms = 16

// add records a form of t, with what follows from the forms of the term that it is of.
func (p *prover) add(t *term, f form) {
	if t = t.find(); t == nil || f.of == nil {
		return
	}
	f.of = f.of.find()
	known := func(g form) bool { return g.of == f.of && g.at.equal(f.at) && g.partial.equal(f.partial) }
	if f.of == t || len(t.forms) >= mostForms || slices.ContainsFunc(t.forms, known) {
		return
	}
	if f.whole() && !t.source && !t.literal {
		t.same = f.of
		for _, g := range t.forms {
			p.add(f.of, g)
		}
		return
	}
	if t.forms = append(t.forms, f); len(t.forms) == 1 && !t.source && !t.constant && !t.literal && f.of.Shape != nil {
		p.setFact(t, p.factOf(f))
	}
	for _, outer := range f.of.forms {
		if g, ok := narrow(outer, f.at); ok && outer.partial == nil {
			g.partial = f.partial
			p.add(t, g)
		}
	}
}

// factOf returns the type of a form, in the source's own symbols.
func (p *prover) factOf(f form) (fact ops.Fact) {
	fact.Type = f.of.Type
	for _, c := range f.at {
		fact.Shape = fact.Shape.With(c.axis, c.spans.length())
	}
	return fact
}

// positionsOf returns those that a form has along an axis.
func positionsOf(f form, axis int) spans {
	if positions, cut := f.at.along(axis); cut {
		return positions
	}
	return upTo(f.of.Shape[axis])
}

// narrow returns a selection of a form.
func narrow(f form, at selection) (_ form, ok bool) {
	for _, c := range at {
		if c.axis >= len(f.of.Shape) {
			return f, false
		}
		taken, ok := take(positionsOf(f, c.axis), c.spans)
		if !ok {
			return f, false
		}
		f.at = f.at.with(c.axis, taken, f.of.Shape[c.axis])
	}
	return f, true
}
