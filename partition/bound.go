package partition

import (
	"cmp"
	"slices"

	"github.com/onnxsplit/onnxsplit/ir"
)

// minimum is what every plan that the passes allow takes, whatever order it has and however many
// stages a device runs. The placement search's own bound speaks of one scheme only.
type minimum struct {
	stored      int  // weights, on all devices together
	largest     lump // on some device
	activations int  // the most of any lump
}

// lump is something that one device must hold at once.
type lump struct {
	task                 *task
	weights, activations int
}

func (l lump) bytes() int { return l.weights + l.activations }

func (m *costModel) quality(plan *Plan) Quality {
	q := Quality{Goal: cmp.Or(m.Goal, Memory), Value: plan.value(m.Goal), Bound: m.bound(m.Goal, plan.Devices)}
	if q.Value > q.Bound {
		q.Gap = 1 - q.Bound/q.Value
	}
	return q
}

// bound returns a value that no plan on so many devices is under. For memory it is the largest lump,
// or an even share of the weights and of one lump's activations.
func (m *costModel) bound(goal Goal, devices int) float64 {
	if goal == Throughput {
		return m.timeBound(devices)
	}
	return float64(max(m.least.largest.bytes(), (m.least.stored+m.least.activations)/devices))
}

// timeBound is the slowest node that stays whole, or an even share of the work.
func (m *costModel) timeBound(devices int) (bound float64) {
	total := 0.0
	for _, s := range m.strands {
		total += s.seconds
	}
	for _, t := range m.placed {
		if t.strand == nil {
			total += t.seconds
		}
		if t.seconds > bound && m.staysWhole(t) {
			bound = max(bound, m.seconds(t.Node))
		}
	}
	const rounding = 1e-9
	return max(bound, total/float64(devices)) * (1 - rounding)
}

// staysWhole reports whether no plan can split a node.
func (m *costModel) staysWhole(t *task) bool {
	if t.pin != unpinned || m.Passes.Only && len(m.Passes.Named) == 0 {
		return true
	}
	return t.strand == nil && (m.Devices == 1 || len(m.views.factors.of(t.Node)) == 0)
}

func (m *costModel) findMinimum() minimum {
	least := minimum{stored: m.leastStored()}
	raises := func(l lump) bool { return l.bytes() > least.largest.bytes() || l.activations > least.activations }
	for _, t := range m.placed {
		if t.isView || readsOnlyShape(t.Node) {
			continue
		}
		l := lump{t, t.inner + storedOf(t.needs), m.wholeActivations(t)}
		if !raises(l) {
			continue
		}
		if !m.staysWhole(t) {
			l = lump{task: t, activations: m.modelOutputs(t)}
		}
		least.activations = max(least.activations, l.activations)
		if l.bytes() > least.largest.bytes() {
			least.largest = l
		}
	}
	return least
}

// modelOutputs returns the bytes of a node's results that must be joined even if it is split.
func (m *costModel) modelOutputs(t *task) (bytes int) {
	for _, v := range t.makes {
		if v.isOutput && !m.sizes.isRun(t.Node, v.Value) {
			bytes += v.bytes
		}
	}
	return bytes
}

// wholeActivations returns what a node that is not split surely holds: its results, and its largest
// operand, since the others may be views of that.
func (m *costModel) wholeActivations(t *task) (bytes int) {
	if t.isView || readsOnlyShape(t.Node) {
		return 0
	}
	for _, v := range t.Reads() {
		if v.Weight == nil && !m.views.isWeight(v) && !sharesMemory(t.Node) {
			bytes = max(bytes, m.sizes.of(v))
		}
	}
	for _, v := range t.makes {
		if !m.sizes.isRun(t.Node, v.Value) {
			bytes += v.bytes
		}
	}
	return bytes
}

// leastStored returns the bytes of weights that every plan stores. Small constants do not count,
// since rewrites replace some.
func (m *costModel) leastStored() (bytes int) {
	cut := map[*ir.Value]bool{}
	for _, s := range m.strands {
		if !slices.ContainsFunc(s.Weights, func(w CutWeight) bool { return cut[w.Value] }) {
			bytes += s.stored
		}
		for _, w := range s.Weights {
			cut[w.Value] = true
		}
	}
	for _, w := range m.weights {
		if !cut[w.Value] && w.stored >= smallBytes {
			bytes += w.stored
		}
	}
	for _, t := range m.tasks {
		bytes += t.inner
	}
	return bytes
}
