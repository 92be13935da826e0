package partition

import (
	"maps"
	"slices"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
)

// Stage is nodes that run in a row on one device.
type Stage struct {
	Device int
	Nodes  []*ir.Node
}

// Usage is what a placed graph takes, in bytes at the costed shapes.
type Usage struct {
	Weights, Peaks []int // by device; a peak includes the weights
	Sent, Received []int // by device
	Transfers      []int // by device, how many values it sends and receives
	Traffic        int
	Flows          []Flow // that add up to Traffic
}

// Flow is the bytes that one stage gets from an earlier one on another device. A value counts once
// for each device, at the first stage there that reads it.
type Flow struct {
	From  int `json:"from_stage"`
	To    int `json:"to_stage"`
	Bytes int `json:"bytes"`
}

// Account works out what the stages of g take, when they run in the given order. A stage holds its
// inputs and outputs until it ends, and any other value from its node to its last reader. A value
// that a later stage of the same device reads stays in between. An input of the model arrives at its
// first reader.
func Account(g *ir.Graph, sized *ops.Facts, stages []Stage, devices int) Usage {
	each := func() []int { return make([]int, devices) }
	u := Usage{Weights: each(), Peaks: each(), Sent: each(), Received: each(), Transfers: each()}
	z := newSizes(sized)
	lastStage, home := map[*ir.Value]int{}, map[*ir.Value]int{}
	for i, s := range stages {
		for _, n := range s.Nodes {
			for _, v := range n.Reads() {
				lastStage[v] = i
			}
		}
	}
	for _, v := range g.Outputs {
		lastStage[v] = len(stages)
	}
	lines, has := make([]timeline, devices), make([]map[*ir.Value]bool, devices)
	for d := range lines {
		lines[d], has[d] = newTimeline(z), map[*ir.Value]bool{}
	}
	for i, s := range stages {
		d, line := s.Device, &lines[s.Device]
		start, end := line.steps, line.steps+max(len(s.Nodes), 1)-1
		made, inflow := map[*ir.Value]bool{}, map[int]int{}
		receive := func(v *ir.Value) {
			if source, ok := home[v]; v.Weight != nil && !has[d][v] {
				u.Weights[d] += v.Weight.Size()
			} else if !ok {
				home[v] = i
			} else if from := stages[source].Device; from != d && !has[d][v] {
				inflow[source] += z.of(v)
				u.Sent[from], u.Received[d], u.Traffic = u.Sent[from]+z.of(v), u.Received[d]+z.of(v), u.Traffic+z.of(v)
				u.Transfers[from], u.Transfers[d] = u.Transfers[from]+1, u.Transfers[d]+1
			}
			has[d][v] = true
			line.hold(v, start, end)
		}
		for _, v := range g.Outputs { // one that is an input or a weight passes through the first stage
			if i == 0 && v.Producer() == nil && len(v.Uses()) == 0 {
				receive(v)
			}
		}
		for _, n := range s.Nodes {
			for _, v := range n.Reads() {
				if !made[v] {
					receive(v)
				}
			}
			u.Weights[d] += innerWeights(n)
			line.run(n)
			for _, v := range n.Outputs() {
				if made[v], home[v] = true, i; lastStage[v] > i {
					line.export(v, end)
				}
			}
		}
		line.steps = end + 1
		for _, source := range slices.Sorted(maps.Keys(inflow)) {
			u.Flows = append(u.Flows, Flow{source, i, inflow[source]})
		}
	}
	for d, line := range lines {
		u.Peaks[d] = u.Weights[d] + line.peak()
	}
	return u
}

func innerWeights(n *ir.Node) (bytes int) {
	for w := range n.Weights() {
		bytes += w.Size()
	}
	for _, f := range n.CalledFunctions() {
		for w := range f.Body.Weights() {
			bytes += w.Size()
		}
	}
	return bytes
}

// timeline follows the memory of one device's activations, step by step.
type timeline struct {
	*sizes
	steps   int
	buffers []*buffer
	within  map[*ir.Value]*buffer // a view lies in its operand's buffer
}

type buffer struct{ bytes, first, last int }

func newTimeline(z *sizes) timeline { return timeline{sizes: z, within: map[*ir.Value]*buffer{}} }

func (t *timeline) allocate(bytes, step int) *buffer {
	t.buffers = append(t.buffers, &buffer{bytes, step, step})
	return t.buffers[len(t.buffers)-1]
}

// hold keeps v from the step first, unless it is there already, to the step last.
func (t *timeline) hold(v *ir.Value, first, last int) {
	if t.within[v] == nil {
		t.within[v] = t.allocate(t.of(v), first)
		if v.Weight != nil {
			t.within[v].bytes = 0
		}
	}
	t.within[v].last = max(t.within[v].last, last)
}

// export keeps an output of a stage. If it is a view of a weight, it leaves as a copy.
func (t *timeline) export(v *ir.Value, last int) {
	if t.hold(v, last, last); t.within[v].bytes == 0 {
		t.within[v] = t.allocate(t.of(v), last)
	}
}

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

// sharesMemory reports whether a node's first output is its first input seen another way. A
// transposed matrix of weights is, since a product reads it as it lies.
func sharesMemory(n *ir.Node) bool {
	if n.Is("Transpose") {
		w := n.Input(0).Constant()
		return w != nil && len(w.Shape()) == 2
	}
	return n.Is("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Identity")
}

// isRun reports whether v is a slice that lies in one piece in n's operand. It takes no memory of its
// own, but keeps all of the operand's.
func (z *sizes) isRun(n *ir.Node, v *ir.Value) bool {
	if v == nil || !n.Is("Slice", "Split") {
		return false
	}
	if steps := z.facts.Of(n.Input(4)).Dims(); slices.ContainsFunc(steps, func(d ir.Dim) bool { return d != ir.Const(1) }) {
		return false
	}
	whole, part := z.facts.Of(n.Input(0)).Shape, z.facts.Of(v).Shape
	inner := slices.IndexFunc(part, func(d ir.Dim) bool { return d != ir.Const(1) }) + 1
	return part != nil && len(whole) == len(part) && (inner == 0 || slices.Equal(whole[inner:], part[inner:]))
}

// sizes gives the bytes of values at the costed shapes.
type sizes struct {
	facts *ops.Facts
	known map[*ir.Value]int
}

func newSizes(facts *ops.Facts) *sizes { return &sizes{facts, map[*ir.Value]int{}} }

// of takes a size that is still open as 1. Of a value with no shape, it assumes that a sequence
// holds all that its node read, and that a tensor is like the largest. That is why values are first
// asked for in the order of their nodes.
func (z *sizes) of(v *ir.Value) int {
	if v == nil {
		return 0
	}
	return memo(z.known, v, func(v *ir.Value) (bytes int) {
		fact := z.facts.Of(v)
		if fact.Kind == ir.Tensor && fact.Shape != nil {
			return fact.DType.StoredBytes(elements(fact.Shape))
		}
		if v.Producer() == nil {
			return 0
		}
		for _, read := range v.Producer().Reads() {
			if fact.Kind == ir.Sequence {
				bytes += z.known[read]
			} else if read.Weight == nil {
				bytes = max(bytes, z.known[read])
			}
		}
		return bytes
	})
}

func elements(shape ir.Shape) int {
	count := 1
	for _, d := range shape {
		if n, ok := d.Int(); ok {
			count *= n
		}
	}
	return count
}

func (z *sizes) sum(values []*ir.Value) (bytes int) {
	for _, v := range values {
		bytes += z.of(v)
	}
	return bytes
}

// bodies calls visit with each graph that runs inside a node.
func (z *sizes) bodies(n *ir.Node, visit func(g *ir.Graph, z *sizes)) {
	for g := range n.Subgraphs() {
		visit(g, z)
	}
	if n.Function == nil {
		return
	}
	body, given := n.Instantiate(), map[string]ops.Fact{}
	for i, parameter := range body.Inputs {
		given[parameter.Name] = z.facts.Of(n.Input(i))
	}
	if facts, err := ops.Infer(body, given); err == nil {
		visit(body, newSizes(facts))
	}
}

// inner returns the most that the graphs inside a node hold at once, beside what the node reads.
func (z *sizes) inner(n *ir.Node) (peak int) {
	if ops.IsDecoder(n) {
		problem, steps := searchOf(z.facts, n)
		return problem.WorkingBytes(steps)
	}
	z.bodies(n, func(g *ir.Graph, z *sizes) {
		line := newTimeline(z)
		borrowed := g.Captures()
		if g.Owner() == nil {
			borrowed = g.Inputs
		}
		for _, v := range borrowed {
			line.within[v] = &buffer{}
		}
		for _, n := range g.Nodes {
			line.run(n)
		}
		for _, v := range g.Outputs {
			line.hold(v, line.steps, line.steps)
		}
		line.steps++
		peak = max(peak, line.peak())
	})
	return peak
}
