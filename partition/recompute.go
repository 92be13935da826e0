package partition

import (
	"slices"

	"github.com/onnxsplit/onnxsplit/ops"
)

// cone is what it takes to compute a node from values that are at hand or that would be sent.
type cone struct {
	sources []*value
	seconds float64
}

const (
	// maxSources keeps the work on cones linear.
	maxSources = 64

	// A weight under this fraction of all the weights may be part of a recomputed mask.
	slightShare = 4096
)

// chooseRecomputed picks the nodes that each device computes for itself: derivations of weights, and what
// follows from shapes and the model's inputs, if that takes less than to send it. The rest are placed.
func (m *model) chooseRecomputed() {
	cones := map[*task]*cone{}
	for _, t := range m.tasks {
		if c := m.coneOf(t, cones); c != nil {
			cones[t] = c
		}
	}
	for _, t := range slices.Backward(m.tasks) {
		if c := cones[t]; c != nil && (t.recomputed || m.derivations.Has(t.Node) || m.beatsSending(c, bytesOf(t.makes))) {
			t.recomputed = true
			for _, v := range t.needs {
				if cones[v.maker] != nil {
					v.maker.recomputed = true
				}
			}
		}
	}
	for _, t := range m.tasks {
		if !t.recomputed {
			m.placed = append(m.placed, t)
		}
	}
}

// beatsSending reports whether a cone takes less time and less traffic than the bytes that it makes.
func (m *model) beatsSending(c *cone, made int) bool {
	inputs := 0
	for _, v := range c.sources {
		if v.Weight == nil && v.maker == nil {
			inputs += v.bytes
		}
	}
	return inputs < max(made, 1) && c.seconds < m.Target.Transfer(0, 1, made)
}

// mustBeOne reports whether a node that stays whole has one device, whatever it reads.
func (m *model) mustBeOne(t *task) bool {
	return t.pin != unpinned || t.bundle != nil || t.inner >= smallBytes || m.isCompound(t) || ops.Random(t.Node)
}

// mustBePlaced reports whether a node is never recomputed: also if it may start a group, reads state, or gives
// what the request names.
func (m *model) mustBePlaced(t *task) bool {
	if weight := m.derivations.weightOf(t.Node); weight >= 0 && !m.derivations.Has(t.Node) && (m.derivations.bytes(t.Input(weight)) >= smallBytes || m.Passes.names(passOf(t.Node))) {
		return true
	}
	return m.mustBeOne(t) || m.oversized[t.Node] != nil || slices.ContainsFunc(t.needs, func(v *value) bool { return v.state != nil }) ||
		slices.ContainsFunc(t.makes, func(v *value) bool { return v.isOutput || v.isCut })
}

// coneOf returns nil for a node that cannot be recomputed.
func (m *model) coneOf(t *task, cones map[*task]*cone) *cone {
	if m.mustBePlaced(t) {
		return nil
	}
	var c cone
	for _, v := range t.needs {
		switch from := cones[v.maker]; {
		case from != nil:
			c.sources = union(c.sources, from.sources...)
			c.seconds += from.seconds
		case v.maker == nil && !readsOnlyShape(t.Node), readsOnlyShape(v.Producer()):
			c.sources = union(c.sources, v)
		default:
			return nil
		}
		if len(c.sources) > maxSources {
			return nil
		}
	}
	stored := storedOf(c.sources)
	if stored < max(smallBytes, m.totalStored/slightShare) || m.derivations.Has(t.Node) && stored < minorShare*bytesOf(t.makes) {
		return &cone{c.sources, c.seconds + t.seconds}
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

// foldRecomputed passes what the recomputed nodes need on to their readers.
func (m *model) foldRecomputed() {
	isRecomputed := func(v *value) bool { return v.maker != nil && v.maker.recomputed }
	lastNeededBy := map[*value]*task{}
	for _, t := range m.tasks {
		if !slices.ContainsFunc(t.needs, isRecomputed) {
			continue
		}
		var needs []*value
		for _, v := range t.needs {
			if !isRecomputed(v) {
				needs = append(needs, v)
				continue
			}
			needs = append(needs, v.maker.needs...)
		}
		t.needs = slices.DeleteFunc(needs, func(v *value) bool {
			repeated := lastNeededBy[v] == t
			lastNeededBy[v] = t
			return repeated
		})
	}
}
