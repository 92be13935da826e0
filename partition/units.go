package partition

import (
	"cmp"
	"slices"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/partition/placement"
)

// treatment is what becomes of a strand.
type treatment int

const (
	dissolved treatment = iota // its nodes are placed one by one
	poured                     // its steps are placed in a row, so it is cut where a device is full
	spread                     // its steps are dealt evenly to all the devices
)

// scheme is one way to put a model to the placement search.
type scheme struct {
	treat func(*Strand) treatment

	copies     bool // a shared weight is stored wherever it is read
	packed     bool // large units go wherever there is most room, whatever their order
	lastResort bool // it is taken only if the goal needs it
}

// unit is nodes that are placed as one: on one device, or as the parts of a strand.
type unit struct {
	tasks []*task // in the graph's order
	place int     // in that order: that of its last node, slight ones aside
	pin   int
	load  placement.Node

	strand    *Strand
	treatment treatment

	first, last int // its nodes in the workload
}

// grouping gathers tasks into units, as disjoint sets.
type grouping struct {
	*model
	scheme
	grains int
	parent []int
	units  []*unit // by the index of each set's root
	copied map[*ir.Value]bool
}

// copyShare: the weights that are stored on several devices, since their readers lie far apart, are
// at most this fraction of what each device holds.
const copyShare = 64

func (m *model) group(s scheme, grains int) *grouping {
	g := &grouping{model: m, scheme: s, grains: grains, copied: map[*ir.Value]bool{}}
	for i, t := range m.tasks {
		load := placement.Node{Time: t.seconds, Memory: t.held, Stored: innerWeights(t.Node), Live: t.live}
		g.parent, g.units = append(g.parent, i), append(g.units, &unit{place: i, pin: t.pin, load: load})
	}
	g.gatherStrands(g.chooseCopies())
	g.tie()
	g.coarsen()
	for _, t := range m.tasks {
		if !t.recomputed {
			g.unitOf(t).tasks = append(g.unitOf(t).tasks, t)
		}
	}
	return g
}

func (g *grouping) root(i int) int {
	for g.parent[i] != i {
		g.parent[i] = g.parent[g.parent[i]]
		i = g.parent[i]
	}
	return i
}

func (g *grouping) unitOf(t *task) *unit { return g.units[g.root(t.index)] }

// join makes t part of host's unit, unless they are pinned apart.
func (g *grouping) join(host, t *task) {
	u, v := g.unitOf(host), g.unitOf(t)
	if u != v && (u.pin == v.pin || min(u.pin, v.pin) == unpinned) {
		u.place, u.pin, u.load = max(u.place, v.place), max(u.pin, v.pin), u.load.Add(v.load)
		g.parent[g.root(t.index)] = g.root(host.index)
	}
}

// chooseCopies picks the shared weights that are too small to hold their readers together. It
// returns the strands that stay whole, because cutting them would store a large weight twice.
func (g *grouping) chooseCopies() (bound map[*Strand]bool) {
	shared := slices.DeleteFunc(slices.Clone(g.weights), func(w *ir.Value) bool {
		first := g.readers[w][0]
		return !slices.ContainsFunc(g.readers[w][1:], func(t *task) bool { return t.strand == nil || t.strand != first.strand })
	})
	slices.SortStableFunc(shared, func(a, b *ir.Value) int { return a.Weight.Size() - b.Weight.Size() })
	bound, spare := map[*Strand]bool{}, g.totalStored/g.Devices/copyShare
	for _, w := range shared {
		size := w.Weight.Size()
		minor := func(t *task) bool { return t.strand != nil && size*minorShare < g.costs[t.strand].stored }
		if size >= smallBytes {
			spare -= size
		}
		if g.copied[w] = g.copies || size < smallBytes || spare >= 0 || slices.ContainsFunc(g.readers[w], minor); !g.copied[w] {
			for _, t := range g.readers[w] {
				bound[t.strand] = true
			}
		}
	}
	return bound
}

func (g *grouping) gatherStrands(bound map[*Strand]bool) {
	for _, s := range g.strands {
		treatment, host := g.treat(s), g.task[s.Members[0].Node]
		if treatment == dissolved || treatment == poured && g.pieces(s) == 1 || bound[s] && !g.Passes.Only {
			continue
		}
		for _, member := range s.Members {
			g.join(host, g.task[member.Node])
		}
		g.unitOf(host).strand, g.unitOf(host).treatment = s, treatment
	}
}

// pieces returns how many a strand is poured in, at about a grain each.
func (g *grouping) pieces(s *Strand) int {
	c := g.costs[s]
	return min(s.Steps, int(g.size(placement.Node{Time: c.seconds, Memory: c.stored + c.held})*float64(g.grains))+1)
}

// tie joins the nodes that must not part: those that share a weight, those between which a value
// cannot be declared, and a Shape with the node that it asks about.
func (g *grouping) tie() {
	for _, w := range g.weights {
		whole := slices.DeleteFunc(slices.Clone(g.readers[w]), func(t *task) bool { return g.unitOf(t).strand != nil })
		for i, t := range whole {
			if !g.copied[w] {
				g.join(whole[0], t)
			}
			if i == 0 {
				g.unitOf(t).load = g.unitOf(t).load.Add(weightLoad(w))
			}
		}
	}
	for _, t := range g.tasks {
		if t.bundle != nil {
			g.join(t.bundle, t)
		}
		for _, v := range t.needs {
			switch from := g.task[v.Producer()]; {
			case from == nil || t.recomputed:
			case readsOnlyShape(t.Node) && g.unitOf(t).pin == unpinned && g.unitOf(t).strand == nil:
				g.join(from, t)
			}
		}
	}
}

// size returns a load in even shares of the whole model: of its weights, or of its time if that is
// the goal and is more.
func (m *model) size(load placement.Node) float64 {
	size := float64(load.Memory) / float64(max(m.totalStored, 1))
	if m.Goal == Throughput && m.totalSeconds > 0 {
		size = max(size, load.Time/m.totalSeconds)
	}
	return size * float64(m.Devices)
}

// coarsen joins a slight node to the one unit that feeds it, if a cut after the node would send no
// more than one before it. The search loses next to nothing by that, and long chains become short.
func (g *grouping) coarsen() {
	free := func(u *unit) bool { return u.pin == unpinned && u.strand == nil }
	for _, t := range g.tasks {
		var host *task
		single, freed := true, 0
		for _, v := range t.needs {
			if from := g.task[v.Producer()]; from != nil && !readsOnlyShape(from.Node) {
				host = cmp.Or(host, from)
				single = single && g.unitOf(from) == g.unitOf(host) && !g.isCut(v)
				if readers := g.readers[v]; !t.recomputed && readers[len(readers)-1] == t {
					freed += g.sizes.of(v)
				}
			}
		}
		if host == nil || !single || t.recomputed || freed < g.sizes.sum(t.Outputs()) {
			continue
		}
		u, v := g.unitOf(host), g.unitOf(t)
		costless := v.load.Memory == 0 && g.Goal != Throughput && v.load.Live <= 2*u.load.Live
		if free(u) && free(v) && (costless || g.size(u.load.Add(v.load))*float64(g.grains) <= 1) {
			if v.place == t.index {
				v.place = u.place
			}
			g.join(host, t)
		}
	}
}
