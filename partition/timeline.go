package partition

import (
	"slices"

	"github.com/onnxsplit/onnxsplit/ir"
)

// timeline follows the memory of one device's activations, step by step.
type timeline struct {
	*sizes
	steps   int
	buffers []*buffer
	within  map[*ir.Value]*buffer // a view lies in its operand's buffer
}

// buffer is memory that is held from its first step to its last.
type buffer struct{ bytes, first, last int }

func newTimeline(z *sizes) timeline { return timeline{sizes: z, within: map[*ir.Value]*buffer{}} }

func (t *timeline) allocate(bytes, step int) *buffer {
	t.buffers = append(t.buffers, &buffer{bytes, step, step})
	return t.buffers[len(t.buffers)-1]
}

// hold keeps v from the step first, unless it is there already, to the step last.
func (t *timeline) hold(v *ir.Value, first, last int) {
	b := t.within[v]
	if b == nil {
		b = t.allocate(0, first)
		if v.Weight == nil {
			b.bytes = t.of(v)
		}
		t.within[v] = b
	}
	b.last = max(b.last, last)
}

// export keeps an output of a stage. If it is a view of a weight, it leaves as a copy.
func (t *timeline) export(v *ir.Value, last int) {
	t.hold(v, last, last)
	if t.within[v].bytes == 0 {
		t.within[v] = t.allocate(t.of(v), last)
	}
}

// run makes a node the next step.
func (t *timeline) run(n *ir.Node) {
	for _, v := range n.Reads() {
		t.hold(v, t.steps, t.steps)
	}
	for i, v := range n.Outputs() {
		if i == 0 && sharesMemory(n) || t.isRun(n, v) {
			t.within[v] = t.within[n.Input(0)]
		} else if v != nil {
			t.hold(v, t.steps, t.steps)
		}
	}
	if inner := t.inner(n); inner > 0 {
		t.allocate(inner, t.steps)
	}
	t.steps++
}

// live returns the bytes held during each step.
func (t *timeline) live() []int {
	live := make([]int, t.steps+1)
	for _, b := range t.buffers {
		live[b.first] += b.bytes
		live[b.last+1] -= b.bytes
	}
	for step := 1; step < len(live); step++ {
		live[step] += live[step-1]
	}
	return live
}

func (t *timeline) peak() int { return slices.Max(t.live()) }
