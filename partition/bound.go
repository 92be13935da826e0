package partition

import (
	"slices"

	"github.com/onnxsplit/onnxsplit/internal/plan/program"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
)

// minimum is what every plan that the passes allow takes, whatever order it has and however many
// stages a device runs.
type minimum struct {
	stored int        // weights, on all devices together
	beside int        // the most activations that are held, on all devices together, beside those
	ports  int        // the model's inputs and outputs, which are held even if tiles run in turn
	nodes  []nodeNeed // the highest floors first
}

// nodeNeed is what one node asks of the devices that run it, in the scenario where that is most.
type nodeNeed struct {
	task  *task
	floor int // activations on each of them, however the node is cut

	// The bytes of weights and of other activations that those devices divide, and into how many parts at most.
	weights, divided, parts int

	own int // the weights that no earlier node reads
}

// onOne returns the least that the node takes of its fullest device.
func (d nodeNeed) onOne(devices int) int {
	return d.floor + (d.weights+d.divided)/min(d.parts, devices)
}

// bound returns a value that no plan on so many devices is under.
func (m *model) bound(goal Goal, devices int) float64 {
	if goal == Memory {
		return float64(m.memoryBound(devices))
	}
	return m.timeBound(goal, devices)
}

// memoryBound is the largest of three: an even share of all that is held at once, the runtime's tables included; what
// one node takes; and a node's floor plus an even share of the weights of all nodes whose floor is at least as high.
func (m *model) memoryBound(devices int) int {
	least, weights := m.minimum(), 0
	bound := (least.stored+least.beside)/devices + program.Tables(len(m.placed)/devices, 0)
	for _, d := range least.nodes {
		weights += d.own
		bound = max(bound, d.onOne(devices), d.floor+weights/devices)
	}
	return bound
}

// timeBound is an even share of the work, or else for throughput the slowest node, and for latency the
// longest chain of nodes. Each node that can be cut counts as shared by all devices.
func (m *model) timeBound(goal Goal, devices int) (bound float64) {
	total, ends := 0.0, make([]float64, len(m.tasks))
	for _, t := range m.placed {
		if readsOnlyShape(t.Node) {
			continue
		}
		own := t.seconds
		if total += own; len(m.loopsOf(t)) > 0 || m.isCompound(t) || m.mayBeTiled(t) {
			own /= float64(devices)
		}
		for _, v := range t.needs {
			if v.maker != nil && goal == Latency {
				ends[t.index] = max(ends[t.index], ends[v.maker.index])
			}
		}
		ends[t.index] += own
		bound = max(bound, ends[t.index])
	}
	const rounding = 1e-9
	return max(bound, total/float64(devices)) * (1 - rounding)
}

// isCompound reports whether a node is cut, or rewritten, otherwise than along a factor.
func (m *model) isCompound(t *task) bool {
	return m.products.of[t.Node] != nil || ops.IsDecoder(t.Node)
}

// loopsOf returns the factors that some plan may cut a node along. A loop that would leave the node's weight
// whole on each device is never taken.
func (m *model) loopsOf(t *task) []ops.Factor {
	if t.pin != unpinned || !m.Passes.cuts() {
		return nil
	}
	loops := m.derivations.factors.of(t.Node)
	if weight := m.derivations.weightOf(t.Node); weight >= 0 && m.derivations.bytes(t.Input(weight)) > smallBytes {
		return slices.DeleteFunc(slices.Clone(loops), func(f ops.Factor) bool { return !f.In[weight].Cuts() })
	}
	return loops
}

func (m *model) findMinimum() (least minimum) {
	own := make([]int, len(m.tasks))
	for _, w := range m.weights {
		if w.stored >= smallBytes { // rewrites replace some of the small ones
			own[w.readers[0].index] += w.stored
		}
	}
	for _, t := range m.placed {
		d := nodeNeed{task: t, own: own[t.index] + t.inner, parts: MaxDevices}
		if least.stored += d.own; !m.derivations.Has(t.Node) && !readsOnlyShape(t.Node) && !m.isCompound(t) {
			m.weigh(&d)
		}
		if least.beside = max(least.beside, d.floor+d.divided); m.mayBeTiled(t) {
			d.floor, d.divided, d.parts = 0, d.floor+d.divided, MaxDevices
		}
		least.nodes = append(least.nodes, d)
	}
	for scenario := range m.Scenarios {
		ports := 0
		for _, v := range m.values {
			if v.isOutput && v.maker != nil || v.maker == nil && v.Weight == nil && v.readers != nil && v.state == nil {
				ports += m.certainBytes(v.Value, scenario)
			}
		}
		least.ports = max(least.ports, ports)
	}
	least.beside = max(least.beside, least.ports)
	slices.SortStableFunc(least.nodes, func(a, b nodeNeed) int { return b.floor - a.floor })
	return least
}

// certainBytes returns the bytes of an activation, or 0 if a runtime may hold it otherwise: among its tables, or
// as a constant.
func (m *model) certainBytes(v *ir.Value, scenario int) int {
	if v == nil || v.Weight != nil || m.values[v].isReplacedInPlace() || v.Producer() != nil && m.taskOf[v.Producer()].recomputed {
		return 0
	}
	if bytes := m.sizes.Of(v).Bytes[scenario]; bytes >= smallBytes {
		return bytes
	}
	return 0
}

// weigh fills in what a node holds while it runs: its results, and its largest operand, since the others may
// be the same memory.
func (m *model) weigh(d *nodeNeed) {
	n, loops := d.task.Node, m.loopsOf(d.task)
	if len(loops) == 0 {
		whole := ops.Factor{Size: 1, In: make([]ops.Along, len(n.Inputs())), Out: make([]ops.Along, len(n.Outputs()))}
		loops, d.weights = []ops.Factor{whole}, d.task.inner+storedOf(slices.DeleteFunc(slices.Clone(d.task.needs), isSmall))
	}
	d.parts = 1
	for scenario := range m.Scenarios {
		floor, all := -1, 0
		for _, loop := range loops {
			var operand, results [2]int // those that are not cut, and all
			for i, v := range n.Inputs() {
				if operand[1] = max(operand[1], m.certainBytes(v, scenario)); !loop.In[i].Cuts() && !slices.Contains(loop.Once, i) {
					operand[0] = max(operand[0], m.certainBytes(v, scenario))
				}
			}
			for i, v := range n.Outputs() {
				if operand[1] == 0 && m.values[v] != nil && !slices.ContainsFunc(d.task.needs, isGiven) || m.sizes.Footprint(n).Aliases {
					break // it may be folded, or take no memory
				}
				if results[1] += m.certainBytes(v, scenario); !loop.Out[i].Cuts() && loop.Combine != ops.Reduce {
					results[0] += m.certainBytes(v, scenario)
				}
			}
			if uncut := operand[0] + results[0]; floor < 0 || uncut < floor {
				floor = uncut
			}
			all, d.parts = operand[1]+results[1], max(d.parts, loop.Size)
		}
		if all > d.floor+d.divided {
			d.floor, d.divided = floor, all-floor
		}
	}
}

func isSmall(v *value) bool { return v.stored < smallBytes }

// isGiven reports whether a value is an input of the model, or comes from a node that runs in each run.
func isGiven(v *value) bool {
	return v.Weight == nil && (v.maker == nil || !readsOnlyShape(v.maker.Node))
}
