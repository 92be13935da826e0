package partition

import (
	"cmp"
	"slices"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
)

// model is a request for a certain number of devices, with what each node takes.
type model struct {
	Request
	views    *Views
	sizes    *sizes
	isOutput map[*ir.Value]bool

	tasks []*task // in the graph's order
	task  map[*ir.Node]*task

	strands  []*Strand
	declined []Declined
	costs    map[*Strand]*strandCost

	weights []*ir.Value           // in the order of their first readers
	readers map[*ir.Value][]*task // that are not recomputed, of weights and activations

	totalStored  int
	totalSeconds float64

	weightsOnly bool // activations are left out of the search
}

// task is a node. Unless it is recomputed, its costs include the recomputed nodes that it needs.
type task struct {
	*ir.Node
	index      int
	pin        int
	strand     *Strand
	bundle     *task // one of the nodes that it must share a stage with, the same for them all
	recomputed bool

	needs   []*ir.Value // the weights and activations that it reads, also through recomputed nodes
	seconds float64
	held    int // weights inside it, and inputs and outputs of the model
	live    int // other activations while it runs
}

const unpinned = -1

func newModel(r Request, pins map[*ir.Node]int) *model {
	m := &model{
		Request: r, views: FindViews(r.Graph, r.Facts), sizes: newSizes(r.Sized), isOutput: map[*ir.Value]bool{},
		task: map[*ir.Node]*task{}, costs: map[*Strand]*strandCost{}, readers: map[*ir.Value][]*task{},
	}
	for _, v := range r.Graph.Outputs {
		m.isOutput[v] = true
	}
	for w := range r.Graph.Weights() {
		m.totalStored += w.Size()
	}
	m.totalStored -= r.products.saved
	for i, n := range r.Graph.Nodes {
		t := &task{Node: n, index: i, pin: unpinned, needs: n.Reads()}
		m.sizes.sum(slices.Concat(t.needs, n.Outputs()))
		if device, ok := pins[n]; ok {
			t.pin = device
		}
		t.seconds = m.seconds(n)
		r.products.adjust(t)
		m.tasks, m.task[n], m.totalSeconds = append(m.tasks, t), t, m.totalSeconds+t.seconds
	}
	for _, bundle := range Bundles(r.Graph, r.Facts) {
		for i := 0; len(bundle) > 1 && i < len(bundle); i++ {
			m.task[bundle[i]].bundle = m.task[bundle[0]]
		}
	}
	m.findStrands()
	m.chooseRecomputed()
	m.followMemory()
	m.foldRecomputed()
	for _, s := range m.strands {
		m.costs[s] = m.costOf(s)
	}
	if m.Target.Memory == nil && m.totalStored >= smallBytes && slices.ContainsFunc(r.Graph.Outputs, func(v *ir.Value) bool { return m.sizes.of(v) > m.totalStored }) {
		m.forgetActivations()
	}
	return m
}

// forgetActivations is for a model with an output that is larger than all its weights. The device
// that joins that output is the fullest whatever the plan, and the least peak comes from using no
// other. Whoever gives devices and no limit wants the weights spread over them.
func (m *model) forgetActivations() {
	m.weightsOnly = true
	for _, t := range m.tasks {
		t.held, t.live = innerWeights(t.Node), 0
	}
	for _, c := range m.costs {
		c.held, c.live, c.wholeLive = 0, 0, 0
	}
}

func (m *model) findStrands() {
	if m.Devices == 1 && !m.Passes.Only {
		return
	}
	r := m.Request
	r.Sized = cmp.Or(r.strandsAt, r.Sized)
	found, declined := Strands(r, m.views)
	m.declined = declined
	z := newSizes(r.Sized)
	outweighs := func(member Member) bool { return z.sum(member.Node.Outputs()) > max(m.totalStored, smallBytes) }
	for _, s := range found {
		stored := 0
		for _, w := range s.Weights {
			stored += w.Value.Constant().Size()
		}
		if reason := m.whyWhole(s); reason != "" {
			m.decline(s, reason)
		} else if m.Passes.Only || stored >= smallBytes || s.Pass == SplitCTC || s.Pass == BlockSparse || slices.ContainsFunc(s.Members, outweighs) {
			m.strands = append(m.strands, s)
			for _, member := range s.Members {
				m.task[member.Node].strand = s
			}
		}
	}
}

func (m *model) decline(s *Strand, reason string) {
	for _, member := range s.Members {
		if pass := PassOf(member.Node); pass == s.Pass {
			m.declined = append(m.declined, Declined{member.Node, pass, reason})
		}
	}
}

// whyWhole says why a strand may not be cut, or returns "".
func (m *model) whyWhole(s *Strand) string {
	for _, member := range s.Members {
		t := m.task[member.Node]
		if t.pin != unpinned {
			return t.String() + " is pinned"
		}
		for _, v := range slices.Concat(t.Inputs(), t.Outputs()) {
			if v != nil && v.Producer() != nil && !m.Facts.Of(v).Declarable() {
				return "the type or rank of " + v.Name + " is unknown, so it cannot pass between devices"
			}
		}
		if t.bundle != nil {
			return t.String() + " runs while a value of unknown type or rank is held, which cannot pass between stages"
		}
		if slices.ContainsFunc(t.Outputs(), m.isCut) {
			return "a cut is asked for after " + t.String()
		}
	}
	return ""
}

func (m *model) isCut(v *ir.Value) bool { return slices.Contains(m.cuts, v) }

func (m *model) isRecomputed(v *ir.Value) bool {
	t := m.task[v.Producer()]
	return t != nil && t.recomputed
}

// cone is what it takes to compute a node from values that are at hand or that would be sent.
type cone struct {
	sources []*ir.Value
	seconds float64
}

const (
	// maxSources keeps the work on cones linear.
	maxSources = 64

	// A weight under this fraction of all the weights may be part of a recomputed mask.
	slightShare = 4096
)

// chooseRecomputed picks the nodes that each device computes for itself: views of weights, and what
// follows from shapes and the model's inputs, if that takes less than to send it.
func (m *model) chooseRecomputed() {
	cones := map[*ir.Node]*cone{}
	for _, t := range m.tasks {
		if c := m.coneOf(t, cones); c != nil {
			cones[t.Node] = c
		}
	}
	for _, t := range slices.Backward(m.tasks) {
		c := cones[t.Node]
		if c == nil {
			continue
		}
		inputs, made := 0, m.sizes.sum(t.Outputs())
		for _, v := range c.sources {
			if v.Weight == nil && v.Producer() == nil {
				inputs += m.sizes.of(v)
			}
		}
		if t.recomputed = t.recomputed || m.views.Has(t.Node) || inputs < max(made, 1) && c.seconds < m.Target.Transfer(made); t.recomputed {
			for _, v := range t.needs {
				if cones[v.Producer()] != nil {
					m.task[v.Producer()].recomputed = true
				}
			}
		}
	}
}

// coneOf returns nil for a node that must run on one device only.
func (m *model) coneOf(t *task, cones map[*ir.Node]*cone) *cone {
	if t.pin != unpinned || t.strand != nil || t.bundle != nil || m.products.of[t.Node] != nil || ops.Random(t.Node) || innerWeights(t.Node) >= smallBytes ||
		slices.ContainsFunc(t.Outputs(), func(v *ir.Value) bool { return m.isOutput[v] || m.isCut(v) }) {
		return nil
	}
	c := &cone{seconds: estimate(m.Target, m.sizes, t.Node)}
	for _, v := range t.needs {
		if from := cones[v.Producer()]; from != nil {
			c.sources, c.seconds = union(c.sources, from.sources...), c.seconds+from.seconds
		} else if v.Producer() == nil && !readsOnlyShape(t.Node) || readsOnlyShape(v.Producer()) {
			c.sources = union(c.sources, v)
		} else {
			return nil
		}
		if len(c.sources) > maxSources {
			return nil
		}
	}
	stored := 0
	for _, v := range c.sources {
		if v.Weight != nil {
			stored += v.Weight.Size()
		}
	}
	if stored < max(smallBytes, m.totalStored/slightShare) || m.views.Has(t.Node) && stored < minorShare*m.sizes.sum(t.Outputs()) {
		return c
	}
	return nil
}

func union[T comparable](set []T, items ...T) []T {
	for _, item := range items {
		if !slices.Contains(set, item) {
			set = append(set, item)
		}
	}
	return set
}

// transient returns the bytes that a value takes while it is live. Inputs and outputs of the model
// have none, for they are held throughout, as weights are.
func (m *model) transient(v *ir.Value) int {
	for depth := 0; depth < maxViewDepth && m.views.Has(v.Producer()) && sharesMemory(v.Producer()); depth++ {
		v = v.Producer().Input(0)
	}
	if v.Producer() == nil || m.isOutput[v] {
		return 0
	}
	return m.sizes.of(v)
}

// followMemory finds what is live at each node if one device runs them all. A recomputed value is
// made just before its first reader, wherever its node stands in the source.
func (m *model) followMemory() {
	line := newTimeline(m.sizes)
	var placed []*task
	for _, t := range m.tasks {
		if t.recomputed {
			continue
		}
		for _, v := range t.needs {
			if line.within[v] == nil {
				line.within[v] = line.allocate(m.transient(v), line.steps)
			}
		}
		line.run(t.Node)
		for _, v := range t.Outputs() {
			if m.isOutput[v] {
				t.held, line.within[v].bytes = t.held+m.sizes.of(v), 0
			}
		}
		t.held, placed = t.held+innerWeights(t.Node), append(placed, t)
	}
	for step, live := range line.live()[:len(placed)] {
		placed[step].live = live
	}
}

// foldRecomputed passes what the recomputed nodes need on to their readers, and their time to the
// first of those.
func (m *model) foldRecomputed() {
	paid := map[*task]bool{}
	for _, t := range m.tasks {
		needs, seen := t.needs, map[*ir.Value]bool{}
		t.needs = nil
		for _, v := range needs {
			behind := []*ir.Value{v}
			if from := m.task[v.Producer()]; m.isRecomputed(v) {
				if behind = from.needs; !paid[from] {
					paid[from], t.seconds = true, t.seconds+from.seconds
				}
			}
			for _, v := range behind {
				if !seen[v] {
					seen[v], t.needs = true, append(t.needs, v)
				}
			}
		}
		if t.recomputed {
			continue
		}
		for _, v := range t.needs {
			if first := m.readers[v] == nil; first && v.Weight != nil {
				m.weights = append(m.weights, v)
			} else if first && v.Producer() == nil {
				t.held += m.sizes.of(v)
			}
			m.readers[v] = append(m.readers[v], t)
		}
	}
}
