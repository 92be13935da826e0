package partition

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/onnxsplit/onnxsplit/partition/internal/placement"
)

// unit is nodes that are placed as one: on one stage, or as the parts of a group.
type unit struct {
	parent *unit // the unit that it was joined to, or nil

	place int // the index of its last task, Shape nodes aside
	pin   int
	group *candidateGroup // that is cut

	stored  int // the weights that it is the first to read, and the state that it renews
	seconds float64
	single  bool // it runs on one device, even in a wide stage
	tiled   bool // it runs on all the devices of its stage, each with its tiles
	heavy   bool // it takes too much to be repeated on each device of a wide stage; the others are light

	load        placement.Node // on each of its devices
	first, last int            // its nodes in the workload

	listedFor *value // the last value among whose readers it was listed
}

// grouping gathers the placed tasks into units, as disjoint sets.
type grouping struct {
	*model
	variant
	units   []unit // the one that each task began in
	tilings []Tiling
	order   []*unit // those that are left, by their places
}

func (m *model) gather(v variant, groups []*candidateGroup) *grouping {
	g := &grouping{model: m, variant: v, units: make([]unit, len(m.tasks))}
	for _, t := range m.placed {
		g.units[t.index] = unit{place: t.index, pin: t.pin, stored: t.inner, seconds: t.seconds, single: t.single}
	}
	for _, w := range m.weights {
		g.units[w.readers[0].index].stored += w.stored
	}
	for _, s := range m.state {
		g.units[s.output.maker.index].stored += s.bytes()
	}
	if v.tiles != noTiles {
		g.tilings = m.tilingsOf(v)
	}
	for _, t := range g.tilings {
		for _, member := range t.Members {
			g.units[m.taskOf[member.Node].index].tiled = true
		}
	}
	g.tie(slices.DeleteFunc(slices.Clone(groups), func(group *candidateGroup) bool {
		return slices.ContainsFunc(group.tasks, func(t *task) bool { return g.units[t.index].tiled })
	}))
	for _, t := range m.placed {
		if u := g.unitOf(t); t.index == u.place {
			g.order = append(g.order, u)
		}
	}
	if v.width > 1 {
		g.markHeavy()
	}
	return g
}

// groupingID is the same for variants that come to the same units, as when there is no group to cut.
type groupingID struct {
	*model
	variant
	units string
}

func (g *grouping) id() groupingID {
	v, text := g.variant, make([]byte, 0, 4*len(g.placed))
	v.cuts, v.copies, v.tiles = noGroups, false, noTiles
	for _, t := range g.placed {
		u, kind := g.unitOf(t), byte(0)
		for bit, set := range [...]bool{u.group != nil, u.single, u.tiled, u.heavy} {
			if set {
				kind |= 1 << bit
			}
		}
		text = append(binary.AppendUvarint(text, uint64(u.place)), kind)
	}
	for _, t := range g.tilings {
		text = fmt.Appendf(text, "%p %d;", t.Origin.Value, t.Origin.Index)
		for _, member := range t.Members {
			text = binary.AppendUvarint(text, uint64(g.taskOf[member.Node].index))
		}
	}
	return groupingID{g.model, v, string(text)}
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

// join makes t's unit part of host's, unless they are pinned apart, and returns host's.
func (g *grouping) join(host, t *task) *unit {
	u, v := g.unitOf(host), g.unitOf(t)
	if u != v && (u.pin == v.pin || min(u.pin, v.pin) == unpinned) {
		u.place, u.pin, u.single = max(u.place, v.place), max(u.pin, v.pin), u.single || v.single
		u.stored, u.seconds, v.parent = u.stored+v.stored, u.seconds+v.seconds, u
	}
	return u
}

// tie joins the members of each group that may be cut, the readers of a weight that is to be stored once,
// the nodes that read and renew a state, the nodes of a bundle, and a Shape with the node that it asks about.
func (g *grouping) tie(groups []*candidateGroup) {
	groupOf := map[*task]*candidateGroup{}
	for _, group := range groups {
		for _, t := range group.tasks {
			groupOf[t] = group
		}
	}
	storedOnce, staysWhole := g.chooseStoredOnce(groupOf)
	for _, group := range groups {
		if len(group.tasks) > 0 && !staysWhole[group] && g.mayCut(group) {
			for _, t := range group.tasks {
				g.join(group.tasks[0], t).group = group
			}
		}
	}
	for _, w := range storedOnce {
		g.tieWhole(w.readers)
	}
	for _, s := range g.state {
		g.tieState(s)
	}
	for _, t := range g.placed {
		if t.bundle != nil {
			g.join(t.bundle, t).single = true
		}
	}
	for _, t := range g.placed {
		own := g.unitOf(t)
		if readsOnlyShape(t.Node) && len(t.needs) == 1 && t.needs[0].maker != nil && own == &g.units[t.index] && own.pin == unpinned && t.bundle == nil {
			own.place = 0
			g.join(t.needs[0].maker, t)
		}
	}
}

// tieWhole puts those of some tasks that are not cut on one device.
func (g *grouping) tieWhole(tasks []*task) {
	var first *task
	for _, t := range tasks {
		if u := g.unitOf(t); u.group != nil || u.tiled && g.width > 1 {
			continue
		} else if first == nil {
			first = t
		} else {
			g.join(first, t).single = true
		}
	}
}

// tieState keeps the readers of a state where its successor is made. That may be a group, which has the shape too.
func (g *grouping) tieState(s *state) {
	if own := g.unitOf(s.output.maker); own.group == nil {
		own.single = true
	}
	for _, t := range s.input.readers {
		if readsOnlyShape(t.Node) && g.unitOf(t).group == nil {
			g.join(s.output.maker, t)
		}
	}
	g.tieWhole(s.tasks())
}

// copyShare: the weights that are stored on several devices, since their readers lie far apart, are
// at most this fraction of what each device holds. One that every layer reads, such as a table of rotations,
// would keep all layers on one device, so it counts for less the more readers it has, up to manyReaders.
const copyShare, manyReaders = 64, 16

// chooseStoredOnce picks the weights that are large enough to hold their readers together; the others are
// copied. A group that shares such a weight with other nodes stays whole, unless its pass is
// asked for by name.
func (g *grouping) chooseStoredOnce(groupOf map[*task]*candidateGroup) (once []*value, staysWhole map[*candidateGroup]bool) {
	staysWhole = map[*candidateGroup]bool{}
	shared := slices.DeleteFunc(slices.Clone(g.weights), func(w *value) bool { return g.copies || !w.isShared() })
	slices.SortStableFunc(shared, func(a, b *value) int { return a.stored - b.stored })
	spare := g.totalHeld / g.chosenFor / copyShare
	for _, w := range shared {
		own := groupOf[w.readers[0]]
		if own != nil && g.mayCut(own) && !slices.ContainsFunc(w.readers, func(t *task) bool { return groupOf[t] != own }) {
			once = append(once, w) // in case another weight keeps the group whole
			continue
		}
		isMinorTo := func(t *task) bool { return groupOf[t] != nil && w.stored*minorShare < groupOf[t].stored }
		if spare -= w.stored / min(len(w.readers)/2, manyReaders/2); spare < 0 && !slices.ContainsFunc(w.readers, isMinorTo) {
			once = append(once, w)
			for _, t := range w.readers {
				staysWhole[groupOf[t]] = !g.Passes.Only
			}
		}
	}
	return once, staysWhole
}

// lightShare: what each device of a wide stage repeats is at most this fraction of its own share.
const lightShare = 16

// mayCut reports whether the variant cuts a group where it lies across devices.
func (g *grouping) mayCut(group *candidateGroup) bool {
	shares := g.evenShares(group.stored, group.seconds)
	switch {
	case g.cuts == noGroups:
		return false
	case g.width == 1:
		return g.cuts == allGroups && g.pieces(group) > 1 || shares > 0.5
	case g.goal == Memory || g.Passes.Only:
		return true
	}
	saved := group.seconds * (1 - 1/float64(g.width))
	return saved > g.Target.Transfer(0, g.width-1, group.exchanged) || shares*lightShare*lightShare > 1
}

const (
	// chunks is into how many pieces a device's share of a group is cut in a pipeline.
	chunks = 64

	// fineDevices is how many devices get the full number of chunks each. More share as many.
	fineDevices = 64

	// fewestChunks is what each device gets however many there are.
	fewestChunks = 8
)

func (g *grouping) chunks() float64 {
	return float64(max(chunks*fineDevices/max(g.chosenFor, fineDevices), fewestChunks))
}

// pieces returns the length of the chain that a group is in a pipeline. Each piece is about one chunk.
func (g *grouping) pieces(group *candidateGroup) int {
	return min(group.Steps, int(g.evenShares(group.stored+group.outputs, group.seconds)*g.chunks())+1)
}

// evenShares returns a load on a scale where 1 is one device's even share of the model's weights and state, or of
// its time if throughput is the goal and that gives more.
func (g *grouping) evenShares(bytes int, seconds float64) float64 {
	share := float64(bytes) / float64(max(g.totalStored+g.totalState, 1))
	if g.goal == Throughput && g.totalSeconds > 0 {
		share = max(share, seconds/g.totalSeconds)
	}
	return share * float64(g.chosenFor)
}

// markHeavy picks the units that a wide stage does not repeat on each device: all but the lightest.
func (g *grouping) markHeavy() {
	whole := slices.DeleteFunc(slices.Clone(g.order), func(u *unit) bool { return u.group != nil || u.tiled })
	slices.SortStableFunc(whole, func(a, b *unit) int {
		return cmp.Compare(g.evenShares(a.stored, a.seconds), g.evenShares(b.stored, b.seconds))
	})
	repeated, dilution := 0.0, 1.0
	if g.tilings != nil { // a device's share is then mostly activations
		dilution = float64(g.totalStored) / float64(g.totalStored+g.mostLive+1)
	}
	for _, u := range whole {
		repeated += g.evenShares(u.stored, u.seconds) * dilution
		u.heavy = repeated*lightShare > 1 || g.cuts == noGroups && g.tilings == nil && u.stored >= smallBytes
	}
}
