package partition

import (
	"slices"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
	"github.com/onnxsplit/onnxsplit/partition/placement"
)

// costModel is what each node and each strand of a request takes, for a certain number of devices.
// It does not change once it is made.
type costModel struct {
	setting
	sizes *sizes

	tasks  []*task // in the graph's order
	placed []*task // those of them that are not recomputed
	taskOf map[*ir.Node]*task

	values  map[*ir.Value]*value
	weights []*value // in the order of their first readers

	strands  []*costedStrand
	declined []Declined

	totalStored  int
	totalSeconds float64

	weightsOnly bool // activations are left out of the search

	least minimum
}

// task is a node with its costs. Unless it is recomputed, they include the recomputed nodes that it needs.
type task struct {
	*ir.Node
	index  int // among the placed tasks
	pin    int
	strand *costedStrand
	bundle *task // one of the nodes that it must share a stage with, the same for them all

	isView     bool
	recomputed bool // on each device that reads it

	needs []*value // the weights and activations that it reads, also through recomputed nodes
	makes []*value

	seconds float64
	inner   int // weights inside it
	held    int // those, and inputs and outputs of the model
	live    int // other activations while it runs
}

const unpinned = -1

// value is a weight or an activation with its costs.
type value struct {
	*ir.Value
	bytes  int // at the costed shapes
	stored int // 0 unless it is a weight

	maker   *task
	readers []*task // placed ones, also through recomputed nodes

	isOutput bool
	isCut    bool // the request asks for a cut here
}

// newCostModel chooses the strands at the shapes of chooseAt, and costs all at those of the request.
func newCostModel(s setting, chooseAt *ops.Facts) *costModel {
	g := s.Graph
	m := &costModel{
		setting: s, sizes: newSizes(s.Sized), totalStored: totalWeights(g) - s.products.saved,
		taskOf: make(map[*ir.Node]*task, len(g.Nodes)), values: make(map[*ir.Value]*value, len(g.Nodes)+len(g.Initializers)),
	}
	for _, n := range g.Nodes {
		m.addTask(n)
	}
	for _, v := range g.Outputs {
		m.valueOf(v).isOutput = true
	}
	for _, v := range s.cuts {
		m.valueOf(v).isCut = true
	}
	m.markBundles()
	if m.Devices > 1 || m.Passes.Only {
		s.Sized = chooseAt
		var found []*Strand
		found, m.declined = findStrands(s)
		m.keepStrands(found, newSizes(chooseAt))
	}
	m.chooseRecomputed()
	m.followMemory()
	m.foldRecomputed()
	m.linkReaders()
	for _, strand := range m.strands {
		m.costStrand(strand)
	}
	outweighs := func(v *ir.Value) bool { return m.valueOf(v).bytes > m.totalStored }
	if m.Target.Memory == nil && m.totalStored >= smallBytes && slices.ContainsFunc(g.Outputs, outweighs) {
		m.forgetActivations()
	}
	m.least = m.findMinimum()
	return m
}

func (m *costModel) valueOf(v *ir.Value) *value {
	return memo(m.values, v, func(v *ir.Value) *value {
		costed := &value{Value: v, bytes: m.sizes.of(v)}
		if v.Weight != nil {
			costed.stored = v.Weight.Size()
		}
		return costed
	})
}

func (m *costModel) addTask(n *ir.Node) {
	t := &task{Node: n, pin: unpinned, isView: m.views.Has(n), inner: innerWeights(n)}
	if device, ok := m.pins[n]; ok {
		t.pin = device
	}
	for _, v := range m.products.reads(n) {
		t.needs = append(t.needs, m.valueOf(v))
	}
	for _, v := range n.Outputs() {
		if v != nil {
			made := m.valueOf(v)
			made.maker, t.makes = t, append(t.makes, made)
		}
	}
	t.seconds = m.seconds(n) * m.products.timeFactor(n)
	m.totalSeconds += t.seconds
	m.tasks, m.taskOf[n] = append(m.tasks, t), t
}

// seconds returns the time of a node: measured, if there are measurements.
func (m *costModel) seconds(n *ir.Node) float64 {
	if m.Seconds != nil {
		return m.Seconds[n.ResultName()]
	}
	return estimate(m.Target, m.sizes, n)
}

func (m *costModel) markBundles() {
	for _, bundle := range Bundles(m.Graph, m.Facts) {
		if len(bundle) > 1 {
			for _, n := range bundle {
				m.taskOf[n].bundle = m.taskOf[bundle[0]]
			}
		}
	}
}

// followMemory finds what is live at each node if one device runs them all. A recomputed value is
// made just before its first reader, wherever its node stands in the source.
func (m *costModel) followMemory() {
	line := newTimeline(m.sizes)
	for _, t := range m.placed {
		for _, v := range t.needs {
			if line.within[v.Value] == nil {
				line.within[v.Value] = line.allocate(m.transient(v), line.steps)
			}
		}
		line.run(t.Node)
		t.held = t.inner
		for _, v := range t.makes {
			if v.isOutput {
				t.held += v.bytes
				line.within[v.Value].bytes = 0
			}
		}
	}
	for step, live := range line.live()[:len(m.placed)] {
		m.placed[step].live = live
	}
}

// transient returns the bytes that a value takes while it is live. Inputs and outputs of the model
// have none, for they are held throughout, as weights are.
func (m *costModel) transient(v *value) int {
	for v.maker != nil && v.maker.isView && sharesMemory(v.maker.Node) {
		v = m.valueOf(v.maker.Input(0))
	}
	if v.maker == nil || v.isOutput {
		return 0
	}
	return v.bytes
}

// linkReaders tells each value its readers. The first reader of an input of the model holds it.
func (m *costModel) linkReaders() {
	for _, t := range m.placed {
		for _, v := range t.needs {
			if v.readers == nil && v.Weight != nil {
				m.weights = append(m.weights, v)
			} else if v.readers == nil && v.maker == nil {
				t.held += v.bytes
			}
			v.readers = append(v.readers, t)
		}
	}
}

// forgetActivations is for a model with an output that is larger than all its weights. The device
// that joins that output is the fullest whatever the plan, and the least peak comes from using no
// other. Whoever gives devices and no limit wants the weights spread over them.
func (m *costModel) forgetActivations() {
	m.weightsOnly = true
	for _, t := range m.tasks {
		t.held, t.live = t.inner, 0
	}
	for _, s := range m.strands {
		s.held, s.live, s.wholeLive = 0, 0, 0
	}
}

// evenShares returns a load in a device's even shares of the whole model: of its weights, or of its
// time if that is the goal and is more.
func (m *costModel) evenShares(load placement.Node) float64 {
	share := float64(load.Memory) / float64(max(m.totalStored, 1))
	if m.Goal == Throughput && m.totalSeconds > 0 {
		share = max(share, load.Time/m.totalSeconds)
	}
	return share * float64(m.Devices)
}

func bytesOf(values []*value) (bytes int) {
	for _, v := range values {
		bytes += v.bytes
	}
	return bytes
}

func storedOf(values []*value) (bytes int) {
	for _, v := range values {
		bytes += v.stored
	}
	return bytes
}
