package proof

import (
	"iter"
	"slices"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
)

// A part whose sliced operands are all weights does not show which steps it does. What follows only proposes
// steps, for matchSteps to judge.

// run is a way in which the steps of a part may lie in a loop: alike in each of several runs, as the
// heads of Q, K and V do in a fused weight.
type run struct {
	loop  int
	along ops.Along
}

// locate looks for the steps of a loop of a that b does, and reports whether it found them.
func (p *prover) locate(b *call, operands []*term, a *call, l loop) bool {
	const mostTries = 32
	count, lead := p.stepCount(b, operands, a, l)
	if count <= 0 || count >= l.Size {
		return false
	}
	looksRight, tries := p.sampler(operands, a, l, count, lead), 0
	for way, start := range proposals(a, l, count, looksRight != nil && p.thorough) {
		if looksRight != nil && !looksRight(way, start) {
			continue
		}
		own := count / way.along.Outer
		steps, _ := spread(between(start, start+own), ir.Const(l.Size/way.along.Outer), way.along, l.steps)
		if p.matchSteps(b, operands, a, l, steps) {
			a.noteEnd(way, start+own)
			return true
		}
		if tries++; tries == mostTries {
			break
		}
	}
	return false
}

func (c *call) noteEnd(way run, end int) {
	if c.ends == nil {
		c.ends = map[run][]int{}
	}
	c.ends[way] = append(c.ends[way], end)
}

// stepCount returns how many steps b does by its shapes, or 0, and the largest operand that the loop runs along, or -1.
func (p *prover) stepCount(b *call, operands []*term, a *call, l loop) (count, lead int) {
	share := func(t, whole *term, along ops.Along) int {
		if t == nil || whole == nil || along.Axis >= min(len(t.Shape), len(whole.Shape)) {
			return 0
		}
		part, _ := t.Shape[along.Axis].Int()
		all, _ := whole.Shape[along.Axis].Int()
		return part * l.Size / max(all, 1)
	}
	lead, largest := -1, -1
	for i, along := range l.In[:min(len(l.In), len(operands))] {
		t, whole := operands[i].find(), a.in(i)
		if t == nil || whole == nil {
			continue
		}
		if elements, _ := whole.Shape.Count().Int(); along.Cuts() && elements > largest {
			count, lead, largest = share(t, whole, along), i, elements
		} else if !along.Cuts() && i == 0 && !p.mayBe(t, whole, nil) {
			return 0, -1
		}
	}
	if lead < 0 && l.Out[0].Cuts() {
		count = share(b.out(0), a.out(0), l.Out[0])
	}
	return count, lead
}

// proposals yields ways to lie with a start in each run: first where the last part ended, as parts mostly come
// in order, and then, if there is a quick test, everywhere.
func proposals(a *call, l loop, count int, everywhere bool) iter.Seq2[run, int] {
	var ways []run
	for outer := 1; outer <= count; outer++ {
		if count%outer == 0 && l.Size%outer == 0 {
			ways = append(ways, run{l.index, ops.Along{Outer: outer}})
			for lead := max(outer-3, 1); lead < outer-1; lead++ { // queries, and then keys and values or one of those
				ways = append(ways, run{l.index, ops.Along{Outer: outer, Lead: lead}})
			}
		}
	}
	slices.SortStableFunc(ways, func(x, y run) int { return min(len(a.ends[y]), 1) - min(len(a.ends[x]), 1) })
	lastStart := func(way run) int { return (l.Size - count) / way.along.Outer }
	return func(yield func(run, int) bool) {
		for _, way := range ways {
			for _, start := range slices.Backward(append([]int{lastStart(way), 0}, a.ends[way]...)) {
				if start <= lastStart(way) && !yield(way, start) {
					return
				}
			}
		}
		for _, way := range ways {
			for start := 1; everywhere && start < lastStart(way); start++ {
				if !yield(way, start) {
					return
				}
			}
		}
	}
}

// sampler returns a quick test of steps, which looks at a few elements of the weights behind an operand, or nil.
func (p *prover) sampler(operands []*term, a *call, l loop, count, lead int) func(way run, start int) bool {
	if lead < 0 {
		return nil
	}
	t, whole := operands[lead].find(), a.in(lead)
	for t.by != nil && whole.by != nil && t.by.node.Op == whole.by.node.Op && !reshapes(t.by.node) && t.by.in(0) != nil && whole.by.in(0) != nil {
		t, whole = t.by.in(0), whole.by.in(0)
	}
	if !t.constant || !whole.constant || len(t.Shape) != len(whole.Shape) || t.DType != whole.DType {
		return nil
	}
	along := l.In[lead]
	for along.Axis = 0; along.Axis < len(t.Shape) && t.Shape[along.Axis] == whole.Shape[along.Axis]; {
		along.Axis++
	}
	if along.Axis == len(t.Shape) || !slices.Equal(t.Shape[along.Axis+1:], whole.Shape[along.Axis+1:]) {
		return nil
	}
	shard, all := p.content(t), p.content(whole)
	if shard == nil || all == nil {
		return nil
	}
	sample := newSample(shard, all, along.Axis)
	return func(way run, start int) bool {
		step := func(j, _, total int) int { return start*total*way.along.Outer/l.Size + j }
		return sample.agrees(func(at int) int {
			return inRun(at, sample.length, sample.wholeLength, along, func(at, own, all int) int {
				j := at * count / own // the weight may be shorter than the loop, as packed codes are
				return inRun(j, count, l.Size, way.along, step)*all/l.Size + at - j*own/count
			})
		})
	}
}

// inRun returns where a position of a part lies in the whole, given where one of a run of the part lies in the whole's run.
func inRun(at, own, all int, along ops.Along, within func(at, own, all int) int) int {
	own, all = max(own/along.Outer, 1), all/along.Outer
	if first := along.Lead + 1; at < first*own {
		return within(at, first*own, first*all)
	}
	return at/own*all + within(at%own, own, all)
}
