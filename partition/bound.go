package partition

import (
	"cmp"
	"slices"

	"github.com/onnxsplit/onnxsplit/ir"
)

// The bounds hold for every plan that the passes allow, whatever order it has and however many
// stages a device runs. The placement search's own bound does not, as it speaks of one scheme.

func (m *model) quality(plan *Plan) Quality {
	q := Quality{Goal: cmp.Or(m.Goal, Memory), Value: plan.value(m.Goal), Bound: m.bound()}
	if q.Value > q.Bound {
		q.Gap = 1 - q.Bound/q.Value
	}
	return q
}

func (p *Plan) value(goal Goal) float64 {
	if goal == Throughput {
		return slices.Max(p.Seconds)
	}
	return float64(slices.Max(p.Peaks))
}

func (m *model) bound() float64 {
	if m.Goal == Throughput {
		return m.timeBound()
	}
	return m.memoryBound()
}

// staysWhole reports whether no plan can split a node.
func (m *model) staysWhole(t *task) bool {
	return t.pin != unpinned || m.Devices == 1 && t.strand == nil || m.Passes.Only && len(m.Passes.Named) == 0 ||
		t.strand == nil && len(m.Facts.Factors(t.Node)) == 0
}

// lump is something that one device must hold at once.
type lump struct {
	task                 *task
	weights, activations int
}

// largestLumps returns the lump that is largest, and the most activations of any.
func (m *model) largestLumps() (largest lump, activations int) {
	for _, t := range m.tasks {
		if t.recomputed || m.views.Has(t.Node) || readsOnlyShape(t.Node) {
			continue
		}
		l := lump{task: t}
		for _, v := range t.Outputs() {
			if m.isOutput[v] && !m.sizes.isRun(t.Node, v) {
				l.activations += m.sizes.of(v)
			}
		}
		if m.staysWhole(t) {
			l.weights, l.activations = innerWeights(t.Node), m.wholeActivations(t)
			for _, v := range t.needs {
				if v.Weight != nil {
					l.weights += v.Weight.Size()
				}
			}
		}
		if activations = max(activations, l.activations); l.weights+l.activations > largest.weights+largest.activations {
			largest = l
		}
	}
	return largest, activations
}

// wholeActivations returns what a node that is not split surely holds: its results, and its largest
// operand, since the others may be views of that.
func (m *model) wholeActivations(t *task) (bytes int) {
	if m.views.Has(t.Node) || readsOnlyShape(t.Node) {
		return 0
	}
	for _, v := range t.Reads() {
		if v.Weight == nil && !m.views.IsWeight(v) && !sharesMemory(t.Node) {
			bytes = max(bytes, m.sizes.of(v))
		}
	}
	for _, v := range t.Outputs() {
		if !m.sizes.isRun(t.Node, v) {
			bytes += m.sizes.of(v)
		}
	}
	return bytes
}

// leastStored returns the bytes of weights that every plan stores. Small constants do not count,
// since rewrites replace some.
func (m *model) leastStored() (bytes int) {
	cut := map[*ir.Value]bool{}
	for _, s := range m.strands {
		shared := false
		for _, w := range s.Weights {
			shared, cut[w.Value] = shared || cut[w.Value], true
		}
		if !shared {
			bytes += m.costs[s].stored
		}
	}
	for _, w := range m.weights {
		if !cut[w] && w.Weight.Size() >= smallBytes {
			bytes += w.Weight.Size()
		}
	}
	for _, t := range m.tasks {
		bytes += innerWeights(t.Node)
	}
	return bytes
}

// memoryBound is the largest lump, or an even share of the weights and of one lump's activations.
func (m *model) memoryBound() float64 {
	largest, activations := m.largestLumps()
	return float64(max(largest.weights+largest.activations, (m.leastStored()+activations)/m.Devices))
}

// timeBound is the slowest node that stays whole, or an even share of the work.
func (m *model) timeBound() (bound float64) {
	total := 0.0
	for _, s := range m.strands {
		total += m.costs[s].seconds
	}
	for _, t := range m.tasks {
		if t.strand == nil && !t.recomputed {
			total += t.seconds
		}
		if !t.recomputed && t.seconds > bound && m.staysWhole(t) {
			bound = max(bound, m.seconds(t.Node))
		}
	}
	const rounding = 1e-9
	return max(bound, total/float64(m.Devices)) * (1 - rounding)
}
