package proof

import (
	"cmp"
	"math"
	"slices"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// loop is a factor of a call of the source.
type loop struct {
	ops.Factor
	index    int
	steps    ir.Dim
	combiner string // of its parts' results, or "" if each is a slice
	once     uint64 // the operands that exactly one part must have
}

// combiners says how the results of a reduction on parts of an axis make that on all of it.
var combiners = map[string]string{
	"ReduceSum": "Sum", "ReduceSumSquare": "Sum", "ReduceL1": "Sum", "ReduceMean": "Sum",
	"ReduceProd": "Mul", "ReduceMax": "Max", "ReduceMin": "Min",
}

// loopsOf returns the loops of a call whose parts are calls of the same operator.
func (p *prover) loopsOf(a *call) []loop {
	if a.loops != nil || a.invalid || a.nested || ops.Random(a.node) {
		return a.loops
	}
	a.loops = []loop{}
	for _, f := range p.facts.Factors(a.node) {
		l, result := loop{Factor: f, index: len(a.loops), steps: ir.Const(f.Size)}, a.out(0)
		switch {
		case f.Combine == ops.Independent:
		case result == nil || len(a.results) > 1:
			continue
		case f.Combine == ops.Sum && (result.DType.IsFloat() || result.DType.Bits() >= 32): // codes do not add up
			l.combiner = "Sum"
		case f.Combine == ops.Reduce && a.node.Domain == "" && combiners[a.node.Op] != "" && (result.DType.IsFloat() || !a.node.Is("ReduceMean")):
			l.combiner = combiners[a.node.Op]
		default:
			continue
		}
		for _, i := range f.Once {
			if !addsNothing(a, i) {
				l.once |= 1 << i
			}
		}
		a.loops = append(a.loops, l)
	}
	if ops.IsDecoder(a.node) && len(a.in(1).Shape) == 1 && len(a.in(0).Shape) == 3 { // each entry of its batch is decoded alone
		first := ops.Along{Outer: 1}
		batch := ops.Factor{In: []ops.Along{{Axis: 1, Outer: 1}, first}, Out: slices.Repeat([]ops.Along{first}, len(a.results))}
		a.loops = append(a.loops, loop{Factor: batch, index: len(a.loops), steps: a.in(1).Shape[0]})
	}
	return a.loops
}

// addsNothing reports whether a call omits an operand. Old opsets have Gemm take a zero for that.
func addsNothing(c *call, i int) bool {
	t := c.in(i)
	return t == nil || c.node.Is("Gemm") && t.Value != nil && t.Value.Rank() == 0 && tensor.Values[float64](t.Value)[0] == 0
}

// related reports whether b may be a part of a, or all of it.
func related(a, b *ir.Node) bool {
	return a.Op == b.Op && a.Domain == b.Domain && sameMeaning(a, b) && !ops.Random(a) || reshapes(a) && reshapes(b)
}

// candidates returns the calls of the source that b may be a part of. They read what its operands are slices of.
func (p *prover) candidates(b *call) (candidates []*call) {
	readers := func(t *term) (count int) {
		for _, f := range t.allForms() {
			count += len(f.of.users)
		}
		return cmp.Or(count, math.MaxInt)
	}
	operands := slices.DeleteFunc(slices.Clone(b.operands), func(t *term) bool { return t == nil })
	slices.SortStableFunc(operands, func(t, u *term) int { return cmp.Compare(readers(t.find()), readers(u.find())) }) // every layer reads a mask
	for _, t := range operands {
		for _, f := range t.find().allForms() {
			for _, a := range f.of.users {
				if f.partial == nil && a != b && !a.nested && related(a.node, b.node) && a.guard.holdsAt(p.guard) && !slices.Contains(candidates, a) {
					candidates = append(candidates, a)
				}
			}
		}
		if candidates != nil && !t.find().literal {
			break
		}
	}
	return candidates
}

// match gives the results of b a form for each call that it is a part of.
func (p *prover) match(b *call) {
	matched, candidates := false, p.candidates(b)
	for _, p.thorough = range []bool{false, true} {
		for _, a := range candidates {
			matched = p.matchWhole(b, a) || slices.ContainsFunc(p.loopsOf(a), func(l loop) bool { return p.matchLoop(b, a, l) }) || matched
		}
		if matched || b.source {
			break
		}
	}
}

// matchWhole reports whether b is a with operands that are computed otherwise, and records that.
func (p *prover) matchWhole(b, a *call) bool {
	if a.operator != b.operator || len(a.operands) != len(b.operands) || b.source {
		return false
	}
	for _, operands := range orders(b) {
		if p.allAre(operands, a.operands, make([]selection, len(operands))) {
			for i := range b.results {
				p.add(b.out(i), form{of: a.out(i)})
			}
			return true
		}
	}
	return false
}

// orders returns the operands of a call in each order that means the same.
func orders(c *call) [][]*term {
	if commutes(c.node) {
		return [][]*term{c.operands, {c.operands[1], c.operands[0]}}
	}
	return [][]*term{c.operands}
}

// matchLoop finds the steps of a loop of a that b does: from an operand that is a known slice, or else by search.
func (p *prover) matchLoop(b, a *call, l loop) bool {
	for _, operands := range orders(b) {
		led, matched := false, false
		for i, t := range operands[:min(len(operands), len(l.In))] {
			along, whole := l.In[i], a.in(i)
			if t = t.find(); !along.Cuts() || t == nil || t.constant {
				continue
			}
			for _, f := range t.forms {
				if f.of != whole || f.partial != nil || len(f.at) != 1 || f.at[0].axis != along.Axis {
					continue
				}
				steps, ok := stepsOf(f.at[0].spans, l.steps, along, whole.Shape[along.Axis])
				led, matched = true, ok && p.matchSteps(b, operands, a, l, steps) || matched
			}
			if matched {
				return true
			}
			led = led || t.source || len(t.forms) > 0
		}
		if !led && p.locate(b, operands, a, l) {
			return true
		}
	}
	return false
}

// selectionOf returns what some steps of a loop cover of a term.
func selectionOf(t *term, along ops.Along, l loop, steps spans) (at selection, ok bool) {
	if !along.Cuts() || t == nil {
		return nil, true
	} else if along.Axis >= len(t.Shape) {
		return nil, false
	}
	length := t.Shape[along.Axis]
	positions, ok := spread(steps, l.steps, along, length)
	return at.with(along.Axis, positions, length), ok
}

// matchSteps reports whether b, with its operands in some order, does some steps of a loop of a, and records that.
// This is the one rule for parts, and all that it knows of an operator is in the operator's record.
func (p *prover) matchSteps(b *call, operands []*term, a *call, l loop, steps spans) bool {
	if len(b.results) != len(a.results) || len(steps) == 0 || l.Spare {
		return false
	}
	forms := make([]form, len(a.results))
	for i := range a.results {
		at, ok := selectionOf(a.out(i), l.Out[i], l, steps)
		if forms[i] = (form{of: a.out(i), at: at}); !ok {
			return false
		}
	}
	wanted, ok := p.wantedOperands(b, a, l, steps, forms[0])
	if !ok {
		return false
	}
	if reshapes(b.node) && len(wanted) == 1 {
		operands = operands[:1]
	}
	width := max(len(operands), len(wanted))
	operands, wanted = padded(operands, width), padded(wanted, width)
	at, once := make([]selection, width), uint64(0)
	for i, t := range wanted {
		switch {
		case slices.Contains(l.Once, i) && addsNothing(b, i):
			operands[i], wanted[i] = nil, nil
		case t != nil && t == a.in(i):
			if at[i], ok = selectionOf(t, l.In[i], l, steps); !ok {
				return false
			}
			once |= l.once & (1 << i)
		case i < len(l.In) && l.In[i].Cuts():
			return false // the record made it from all of the operand
		}
	}
	if !p.allAre(operands, wanted, at) {
		return false
	}
	if l.combiner != "" {
		forms[0].partial = partial{a, l.index, l.combiner, union(steps, nil), once, a.node.Is("ReduceMean")}.unlessComplete()
	}
	for i, f := range forms {
		p.add(b.out(i), f)
	}
	return true
}

func padded(terms []*term, length int) []*term {
	return append(slices.Clone(terms), make([]*term, length-len(terms))...)
}

// wantedOperands returns what a part must read, before it is sliced. ok is false if b has not the part's attributes.
func (p *prover) wantedOperands(b, a *call, l loop, steps spans, result form) (wanted []*term, ok bool) {
	if t := b.results[0]; reshapes(a.node) && t != nil && result.of != nil && b.in(1).safe() && sameShape(t.Shape, p.factOf(result).Shape) {
		return []*term{a.in(0)}, true // however it spells that shape
	}
	count, counted := steps.length().Int()
	if l.Size == 0 || !counted || !steps.constant() { // only an operator that needs no fitting can have a loop whose size varies
		for i := range a.operands {
			wanted = append(wanted, a.in(i))
		}
		return wanted, a.operator == b.operator && l.Size == 0
	}
	part := p.partOf(a, l, count)
	part.First = number(steps[0].lo)
	p.facts.Adapt(a.node, part)
	for _, v := range part.Inputs {
		wanted = append(wanted, p.of(v))
	}
	return wanted, part.Then == nil && p.operatorOf(part.Node, a.node.Outputs()) == b.operator && sameMeaning(a.node, b.node)
}

// allAre reports whether each term is a selection of another. It reads no weight before all else fits.
func (p *prover) allAre(terms, wholes []*term, at []selection) bool {
	for i, t := range terms {
		if !p.mayBe(t.find(), wholes[i].find(), at[i]) {
			return false
		}
	}
	for _, constants := range []bool{false, true} {
		for i, t := range terms {
			if t != nil && t.constant == constants && !p.is(t.find(), wholes[i].find(), at[i]) {
				return false
			}
		}
	}
	return true
}

// mayBe reports whether t has a type that a selection of whole can have.
func (p *prover) mayBe(t, whole *term, at selection) bool {
	if t == nil || whole == nil {
		return t == whole
	}
	unknown := t.DType == tensor.Undefined || whole.DType == tensor.Undefined
	return (unknown || t.DType == whole.DType) && t.Shape.Compatible(p.factOf(form{of: whole, at: at}).Shape)
}

// question is whether a term is a selection of another.
type question struct {
	t, whole *term
	at       string
}

// is reports whether t is a selection of a term of the source. Where no form says so, it works backwards. That
// is how shards of weights get their forms, and what is computed from them alone.
func (p *prover) is(t, whole *term, at selection) bool {
	const deepest = 12
	has := func() bool {
		return t.find() == whole.find() && len(at) == 0 ||
			slices.ContainsFunc(t.find().forms, func(f form) bool { return f.of == whole && f.partial == nil && f.at.equal(at) })
	}
	if has() {
		return true
	} else if p.backwards >= deepest || !p.mayBe(t, whole, at) {
		return false
	}
	q := question{t, whole, at.String()}
	if answer, asked := p.answers[q]; asked {
		return answer
	}
	p.answers[q] = false
	p.backwards++
	defer func() { p.backwards-- }()
	if t.by != nil && whole.by != nil && whole.source && t.output == whole.output {
		p.matchBackwards(t.by, whole, at)
	}
	p.answers[q] = has() || t.constant && whole.constant && p.sameContent(t, whole, at)
	return p.answers[q]
}

// matchBackwards tries b as the part of the maker of whole that makes a selection of it.
func (p *prover) matchBackwards(b *call, whole *term, at selection) {
	a := whole.by
	if b.invalid || !related(a.node, b.node) || !a.guard.holdsAt(b.guard) || a.nested || len(at) > 1 {
		return
	} else if len(at) == 0 {
		p.matchWhole(b, a)
		return
	}
	for _, l := range p.loopsOf(a) {
		along := l.Out[whole.output]
		if l.combiner != "" || !along.Cuts() || along.Axis != at[0].axis {
			continue
		}
		steps, ok := stepsOf(at[0].spans, l.steps, along, whole.Shape[along.Axis])
		if ok && slices.ContainsFunc(orders(b), func(operands []*term) bool { return p.matchSteps(b, operands, a, l, steps) }) {
			return
		}
	}
}
