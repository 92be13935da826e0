package partition

import (
	"math"
	"slices"

	"github.com/onnxsplit/onnxsplit/internal/base/integer"
	"github.com/onnxsplit/onnxsplit/internal/plan/program"
	"github.com/onnxsplit/onnxsplit/partition/internal/placement"
)

// row is a variant as a workload of package placement, whose devices are the stages. A unit is one node.
// In a pipeline, a group is a chain of them, so that where the search ends a stage, it also cuts the
// group. A pinned unit is a node of no weight, which keeps the others in order.
//
// The loads only steer the search: each placement that it finds is then counted as a whole.
type row struct {
	*grouping
	declined []Declined

	workload *placement.Workload // coarsened: each of its nodes is a block of neighbouring ones
	blockOf  []int               // by node
	taken    map[int]placement.Node
	solver   *placement.Solver

	// uncertain is by how many bytes a stage's estimate may be off, mostly for its activations.
	uncertain int
}

const (
	// searchBudget bounds the steps of each search, which keeps it to some milliseconds.
	searchBudget = 2e6

	// leastBlocks is how many blocks a row has even where its nodes have no weights.
	leastBlocks = 256
)

// newRow makes the workload of a variant. loads are those of each task when all lie in one stage.
func newRow(g *grouping, loads []program.Load) *row {
	r, w := &row{grouping: g, taken: map[int]placement.Node{}}, &placement.Workload{}
	tableShare := program.TableShare(loads, g.chosenFor, g.tables)
	for _, t := range g.placed {
		u, load := g.unitOf(t), loads[t.index]
		load.Held += int(tableShare * float64(load.Tables))
		u.load = u.load.Add(placement.Node{Time: load.Seconds / float64(g.width), Memory: integer.CeilDiv(load.Held, g.width), Live: load.Live})
		r.uncertain = max(r.uncertain, 2*load.Live)
	}
	if tableShare > 0 {
		r.uncertain += program.TableAllowance
	}
	for _, v := range g.weights {
		// Readers that lie a stage apart, as those of a tied table do, run in two stages of their device.
		first, last := v.readers[0], v.readers[len(v.readers)-1]
		if u := g.unitOf(first); g.Target.CopiesWeights && g.width == 1 && u == g.unitOf(last) && last.index-first.index > len(g.tasks)/g.chosenFor {
			u.load.Memory, r.uncertain = u.load.Memory+v.stored, max(r.uncertain, v.stored)
		}
	}
	r.addNodes(w, loads)
	for _, v := range g.weights {
		r.connect(w, v)
	}
	for _, input := range g.Graph.Required() {
		if v := g.values[input]; v != nil {
			r.connect(w, v)
		}
	}
	for _, t := range g.placed {
		for _, v := range t.makes {
			r.connect(w, v)
		}
	}
	total := placement.Node{Time: math.SmallestNonzeroFloat64, Memory: 1}
	for _, n := range w.Nodes {
		total = total.Add(n)
	}
	blocks, goal := 2*g.chunks()*float64(g.chosenFor), placement.Memory
	if g.width > 1 {
		blocks = 2 * chunks * fineDevices / float64(g.width)
	}
	if g.goal == Throughput {
		goal = placement.Time
	}
	r.workload, r.blockOf = w.Coarsen(func(n placement.Node) float64 {
		share := float64(n.Memory) / float64(total.Memory)
		if goal == placement.Time {
			share = max(share, n.Time/total.Time)
		}
		return share*blocks + leastBlocks/float64(len(w.Nodes))
	})
	r.solver = placement.NewSolver(r.workload, placement.Options{Goal: goal, Precision: timeSlack / 8, Budget: searchBudget})
	return r
}

func (r *row) isPinned(u *unit) bool { return u.pin != unpinned && r.width == 1 }

func (r *row) addNodes(w *placement.Workload, loads []program.Load) {
	lastPiece := -1
	for _, u := range r.order {
		u.first = len(w.Nodes)
		switch {
		case u.group != nil && r.width == 1:
			if lastPiece >= 0 { // one group at a time is open at a border, or the borders would multiply
				w.Edges = append(w.Edges, [2]int{lastPiece, u.first})
			}
			r.addPieces(w, u, loads)
			lastPiece = len(w.Nodes) - 1
		case r.isPinned(u):
			r.taken[u.pin], w.Nodes = r.taken[u.pin].Add(u.load), append(w.Nodes, placement.Node{})
		default:
			w.Nodes = append(w.Nodes, u.load)
		}
		u.last = len(w.Nodes) - 1
	}
}

// addPieces adds a group as a chain. The net between two pieces carries the shards that a border there
// hands out and joins.
func (r *row) addPieces(w *placement.Workload, u *unit, loads []program.Load) {
	g, pieces := u.group, r.pieces(u.group)
	// Values of the group may outlast the member that reads them, so the least that is live at any member,
	// beside its own shards, is taken for what is not cut.
	uncut := u.load.Live
	for _, t := range g.tasks {
		live := loads[t.index].Live
		for _, v := range slices.Concat(t.needs, t.makes) {
			if g.cut[v.Value] && !v.isOutput && v.maker != nil {
				live -= v.bytes
			}
		}
		uncut = min(uncut, max(live, 0))
	}
	shares := r.evenShares(g.stored+g.outputs, g.seconds)
	for i := range pieces {
		steps := g.Steps*(i+1)/pieces - g.Steps*i/pieces
		part := func(bytes int) int { return int(math.Ceil(float64(bytes) * float64(steps) / float64(g.Steps))) }
		piece := placement.Node{Time: u.load.Time * float64(steps) / float64(g.Steps), Memory: part(u.load.Memory), Live: u.load.Live}
		if shares > 0.5 {
			// Live is the most of any node on a device, so it cannot grow with the pieces there. A device has
			// few large groups, and their activations are counted as if they stayed.
			piece.Memory, piece.Live = piece.Memory+part(u.load.Live-uncut), uncut
		}
		if i > 0 {
			pair := []int{len(w.Nodes) - 1, len(w.Nodes)}
			moved := 1 + (g.shardsOut*i+g.shardsIn*(pieces-i))/pieces + g.partials
			w.Edges = append(w.Edges, [2]int(pair))
			w.Nets = append(w.Nets, placement.Net{Nodes: pair, Time: r.Target.Transfer(0, 1, moved), Traffic: moved})
		}
		if parts := int(shares) + 2; i == pieces-1 { // the device that joins holds the parts and the whole
			piece.Live = max(piece.Live, uncut+2*g.shardsOut+parts*g.partials)
		}
		w.Nodes = append(w.Nodes, piece)
	}
}

// connect adds the net of a value that passes between units, or of a weight that several read.
func (r *row) connect(w *placement.Workload, v *value) {
	var from *unit
	if v.maker != nil {
		from = r.unitOf(v.maker)
	}
	readers := slices.DeleteFunc(r.readingUnits(v), func(u *unit) bool { return u == from })
	if len(readers) == 0 || v.Weight != nil && len(readers) == 1 {
		return
	}
	net := placement.Net{Memory: v.bytes}
	if v.Weight == nil {
		net.Time, net.Traffic = r.Target.Transfer(0, r.width, v.bytes), v.bytes
	}
	if from != nil {
		r.keepInOrder(w, v, from, readers)
		r.attach(&net, from, v, from.last)
	}
	for _, to := range readers {
		r.attach(&net, to, v, to.first)
		if to.tiled && v.Weight == nil && len(readers) == 1 {
			net.Memory /= r.width
		} else if to.group != nil && to.group.cut[v.Value] && len(readers) == 1 {
			net.Memory = 0 // only shards arrive, which the group's own load has
		}
	}
	slices.Sort(net.Anchors)
	net.Anchors, r.uncertain = slices.Compact(net.Anchors), max(r.uncertain, net.Memory)
	w.Nets = append(w.Nets, net)
}

// keepInOrder adds the edges that keep the readers of a value after its maker. Where a unit has nodes
// both before and after another, only the edge towards its last node is kept, and the other value
// travels back.
func (r *row) keepInOrder(w *placement.Workload, v *value, from *unit, readers []*unit) {
	for _, to := range readers {
		pair := [2]int{from.last, to.first}
		if from.last < to.first {
			w.Edges = append(w.Edges, pair)
		}
		if v.isCut && r.width == 1 && !r.isPinned(from) && !r.isPinned(to) {
			w.Apart = append(w.Apart, pair)
		}
	}
}

// attach adds a unit to the net of a value. If the unit has the value in shards, it is handed out or
// joined at the node end.
func (r *row) attach(net *placement.Net, u *unit, v *value, end int) {
	switch {
	case r.isPinned(u):
		net.Anchors = append(net.Anchors, u.pin)
	case u.group != nil && (u.group.cut[v.Value] || v.maker != nil && r.unitOf(v.maker) == u):
		net.Nodes = append(net.Nodes, end)
	default:
		for n := u.first; n <= u.last; n++ {
			net.Nodes = append(net.Nodes, n)
		}
	}
}

// offer sets the stages that the search may use. capacity gives the bytes of a device, or 0 for no limit.
func (r *row) offer(stages int, capacity func(device int) int) {
	r.workload.Devices = make([]placement.Device, stages)
	for i := range stages {
		least := capacity(i * r.width)
		for d := 1; d < r.width; d++ {
			least = min(least, capacity(i*r.width+d))
		}
		r.workload.Devices[i] = placement.Device{Capacity: least, Taken: r.taken[i]}
	}
}

// fewest returns the stage of each block, on as few of those offered as do, and how many that is. It
// returns nil if none do.
func (r *row) fewest() (stageOf []int, stages int) {
	stageOf, stages = r.solver.Fewest()
	for pin, taken := range r.taken {
		if capacity := r.workload.Devices[pin].Capacity; capacity > 0 && taken.Peak() > capacity {
			return nil, 0
		}
		stages = max(stages, pin+1)
	}
	return stageOf, stages
}

// leastTraffic is fewest, with the least traffic on that many stages.
func (r *row) leastTraffic() []int {
	stageOf, stages := r.fewest()
	if stageOf == nil || stages == 1 {
		return stageOf
	}
	r.workload.Devices = r.workload.Devices[:stages]
	if lighter := r.solver.LeastTraffic(math.MaxFloat64); lighter.Device != nil {
		return lighter.Device
	}
	return stageOf
}

// evenest returns the placement whose slowest stage is fastest, or one near that with less traffic, or nil.
func (r *row) evenest() []int {
	best := r.solver.Best(math.Inf(1))
	if best.Device == nil {
		return nil
	}
	if lighter := r.solver.LeastTraffic(best.Value * (1 + timeSlack)); lighter.Device != nil {
		return lighter.Device
	}
	return best.Device
}
