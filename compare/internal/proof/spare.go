package proof

import (
	"slices"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
)

// dropSpare tries c as the last node of a part whose loop is Spare, such as a ScatterND that is cut by rows. The
// operator's record spells that part from its shard and its first step, and c must come out of that.
func (p *prover) dropSpare(c *call) {
	if !c.node.Is("Slice") || p.replaying || c.in(0).by == nil || c.in(0).by.in(0).madeBy("Concat") == nil || c.out(0) == nil {
		return
	}
	b := c.in(0).by
	shard := b.in(0).by.in(0)
	for _, a := range p.candidates(b) {
		for _, l := range p.loopsOf(a) {
			if !l.Spare || l.In[0].Axis >= len(shard.Shape) {
				continue
			}
			firsts := slices.Concat(numbersBehind(b), a.ends[run{loop: l.index}], []int{0, l.Size - number(shard.Shape[l.In[0].Axis])})
			if p.isSpare(c.out(0), shard, a, l, firsts) {
				return
			}
		}
	}
}

// isSpare reports whether t is the part that begins at one of some steps, and records that.
func (p *prover) isSpare(t, shard *term, a *call, l loop, firsts []int) bool {
	p.replaying = true
	defer func() { p.replaying = false }()
	count := number(shard.Shape[l.In[0].Axis])
	for _, first := range firsts {
		if count == 0 || first < 0 || first > l.Size-count || slices.ContainsFunc(l.In[1:], ops.Along.Cuts) || len(a.results) > 1 {
			continue
		}
		part := p.partOf(a, l, count)
		part.First, part.Inputs[0] = first, shard.value
		if p.facts.Adapt(a.node, part); part.Then == nil || p.of(part.Then(part.Builder.Add(part.Node, 1, part.Inputs...)[0])) != t {
			continue
		}
		from, knownFrom := selectionOf(a.in(0), l.In[0], l, between(first, first+count))
		to, knownTo := selectionOf(a.out(0), l.Out[0], l, between(first, first+count))
		if knownFrom && knownTo && p.is(shard, a.in(0), from) {
			p.add(t, form{of: a.out(0), at: to})
			a.noteEnd(run{loop: l.index}, first+count)
			return true
		}
	}
	return false
}

// partOf returns a part with so many steps, for a record to adapt. Its inputs are whole.
func (p *prover) partOf(a *call, l loop, steps int) *ops.Part {
	part := &ops.Part{Node: ir.NewCopier("").Blank(a.node), Builder: p.builder(a.node.Opset), Factor: l.Factor, Steps: steps}
	for i := range a.operands {
		if part.Inputs = append(part.Inputs, nil); a.in(i) != nil {
			part.Inputs[i] = a.in(i).value
		}
	}
	return part
}

// numbersBehind returns the single integers that a call is computed from, since the source's values.
func numbersBehind(c *call) (numbers []int) {
	const most = 32
	calls := []*call{c}
	for i := 0; i < min(len(calls), most); i++ {
		for j := range calls[i].operands {
			t := calls[i].in(j)
			if values, _ := t.ints(); len(values) == 1 && !slices.Contains(numbers, values[0]) {
				numbers = append(numbers, values[0])
			} else if t != nil && !t.safe() && t.by != nil && !slices.Contains(calls, t.by) {
				calls = append(calls, t.by)
			}
		}
	}
	return numbers
}
