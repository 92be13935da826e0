package partition

import (
	"slices"

	"github.com/onnxsplit/onnxsplit/partition/placement"
)

// unit is nodes that are placed as one: on one device, or as the parts of a strand.
type unit struct {
	parent *unit // the unit that it was joined to, or nil

	place int // the index of its last task, slight ones aside
	pin   int
	load  placement.Node

	strand    *costedStrand
	treatment treatment

	shares      []Share // if its devices are settled before the search
	first, last int     // its nodes in the workload

	listedFor *value // the last value among whose readers it was listed
}

// isFree reports whether the search places a unit, and on one device.
func (u *unit) isFree() bool { return u.pin == unpinned && u.strand == nil }

// grouping gathers the placed tasks into units, as disjoint sets.
type grouping struct {
	*costModel
	scheme
	grains int    // into how many pieces a device's share is cut
	units  []unit // the one that each task began in
}

func (m *costModel) group(s scheme, grains int) *grouping {
	g := &grouping{costModel: m, scheme: s, grains: grains, units: make([]unit, len(m.placed))}
	for i, t := range m.placed {
		g.units[i] = unit{place: i, pin: t.pin, load: placement.Node{Time: t.seconds, Memory: t.held, Stored: t.inner, Live: t.live}}
	}
	storedOnce := g.chooseStoredOnce()
	g.gatherStrands(storedOnce)
	g.tieWeights(storedOnce)
	g.tieNodes()
	g.coarsen()
	return g
}

func (g *grouping) unitOf(t *task) *unit {
	u := &g.units[t.index]
	for u.parent != nil {
		if u.parent.parent != nil {
			u.parent = u.parent.parent
		}
		u = u.parent
	}
	return u
}

// readingUnits lists the units that read a value, once each. It can be asked once for each value.
func (g *grouping) readingUnits(v *value) (units []*unit) {
	for _, t := range v.readers {
		if u := g.unitOf(t); u.listedFor != v {
			u.listedFor = v
			units = append(units, u)
		}
	}
	return units
}

// join makes t's unit part of host's, unless they are pinned apart.
func (g *grouping) join(host, t *task) {
	u, v := g.unitOf(host), g.unitOf(t)
	if u != v && (u.pin == v.pin || min(u.pin, v.pin) == unpinned) {
		u.place, u.pin, u.load = max(u.place, v.place), max(u.pin, v.pin), u.load.Add(v.load)
		v.parent = u
	}
}

// copyShare: the weights that are stored on several devices, since their readers lie far apart, are
// at most this fraction of what each device holds.
const copyShare = 64

// chooseStoredOnce picks the shared weights that are large enough to hold their readers together.
// The others are copied.
func (g *grouping) chooseStoredOnce() map[*value]bool {
	once := map[*value]bool{}
	if g.copies {
		return once
	}
	shared := slices.DeleteFunc(slices.Clone(g.weights), func(w *value) bool { return w.stored < smallBytes || !w.isShared() })
	slices.SortStableFunc(shared, func(a, b *value) int { return a.stored - b.stored })
	spare := g.totalStored / g.Devices / copyShare
	for _, w := range shared {
		isMinorTo := func(t *task) bool { return t.strand != nil && w.stored*minorShare < t.strand.stored }
		if spare -= w.stored; spare < 0 && !slices.ContainsFunc(w.readers, isMinorTo) {
			once[w] = true
		}
	}
	return once
}

// gatherStrands makes a unit of each strand that may be split. One that shares a weight which is to
// be stored once stays whole, unless its pass is asked for by name.
func (g *grouping) gatherStrands(storedOnce map[*value]bool) {
	bound := map[*costedStrand]bool{}
	for w := range storedOnce {
		for _, t := range w.readers {
			bound[t.strand] = !g.Passes.Only
		}
	}
	for i, s := range g.strands {
		treatment := g.treatments[i]
		if treatment == dissolved || treatment == poured && g.pieces(s) == 1 || bound[s] {
			continue
		}
		for _, t := range s.tasks {
			g.join(s.tasks[0], t)
		}
		u := g.unitOf(s.tasks[0])
		u.strand, u.treatment = s, treatment
	}
}

// pieces returns how many a strand is poured in, at about a grain each.
func (g *grouping) pieces(s *costedStrand) int {
	return min(s.Steps, int(g.evenShares(placement.Node{Time: s.seconds, Memory: s.stored + s.held})*float64(g.grains))+1)
}

// tieWeights charges each weight to its first reader outside the units of strands. The others join
// that one if the weight is to be stored once, or if they are what is left of one strand.
func (g *grouping) tieWeights(storedOnce map[*value]bool) {
	for _, w := range g.weights {
		together := storedOnce[w] || !w.isShared()
		var first *task
		for _, t := range w.readers {
			switch u := g.unitOf(t); {
			case u.strand != nil:
			case first == nil:
				first, u.load = t, u.load.Add(weightLoad(w))
			case together:
				g.join(first, t)
			}
		}
	}
}

// isShared reports whether a weight is read by more than one node, and not by one strand alone.
func (v *value) isShared() bool {
	return slices.ContainsFunc(v.readers[1:], func(t *task) bool { return t.strand == nil || t.strand != v.readers[0].strand })
}

func weightLoad(w *value) placement.Node { return placement.Node{Memory: w.stored, Stored: w.stored} }

// tieNodes joins the nodes of a bundle, and a Shape with the node that it asks about.
func (g *grouping) tieNodes() {
	for _, t := range g.placed {
		if t.bundle != nil {
			g.join(t.bundle, t)
		}
		if !readsOnlyShape(t.Node) {
			continue
		}
		for _, v := range t.needs {
			if v.maker != nil && g.unitOf(t).isFree() {
				g.join(v.maker, t)
			}
		}
	}
}

// coarsen joins a slight node to the one unit that feeds it, if a cut after the node would send no
// more than one before it. The search loses next to nothing by that, and long chains become short.
func (g *grouping) coarsen() {
	for _, t := range g.placed {
		host, freed := g.soleFeeder(t)
		if host == nil || freed < bytesOf(t.makes) {
			continue
		}
		into, own := g.unitOf(host), g.unitOf(t)
		costless := own.load.Memory == 0 && g.Goal != Throughput && own.load.Live <= 2*into.load.Live
		withinGrain := g.evenShares(into.load.Add(own.load))*float64(g.grains) <= 1
		if into.isFree() && own.isFree() && (costless || withinGrain) {
			if own.place == t.index {
				own.place = into.place
			}
			g.join(host, t)
		}
	}
}

// soleFeeder returns a task of the unit that makes all the activations that t reads, and the bytes of
// those that t is the last to read. It returns nil if there is no such unit, or a cut is asked for between.
func (g *grouping) soleFeeder(t *task) (feeder *task, freed int) {
	for _, v := range t.needs {
		if v.maker == nil || readsOnlyShape(v.maker.Node) {
			continue
		}
		if v.isCut || feeder != nil && g.unitOf(v.maker) != g.unitOf(feeder) {
			return nil, 0
		}
		feeder = v.maker
		if v.readers[len(v.readers)-1] == t {
			freed += v.bytes
		}
	}
	return feeder, freed
}
