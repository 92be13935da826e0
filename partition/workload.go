package partition

import (
	"cmp"
	"maps"
	"math"
	"slices"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/partition/placement"
)

// problem is a model as a workload of the placement search. A unit is one node, and a poured strand
// a chain of them. A unit whose devices are settled is a node of no weight, which keeps the others
// in order.
type problem struct {
	*grouping
	placement.Workload
	solver *placement.Solver
	order  []*unit
	shares map[*unit][]Share // of the settled units
}

// pose returns nil for a scheme that has nothing to offer.
func (m *model) pose(s scheme, grains int) *problem {
	p := &problem{grouping: m.group(s, grains), shares: map[*unit][]Share{}}
	p.Devices = make([]placement.Device, m.Devices)
	for _, t := range m.tasks {
		if u := p.unitOf(t); !t.recomputed && t.index == u.place {
			p.order = append(p.order, u)
		}
	}
	p.chargeWeights()
	for _, u := range p.order {
		if u.pin != unpinned {
			p.shares[u] = []Share{{Device: u.pin}}
			p.take(u.pin, u.load)
		}
	}
	if s.packed && !p.pack() {
		return nil
	}
	p.addNodes()
	for _, v := range m.Graph.Inputs {
		if v.Weight == nil {
			p.connect(v)
		}
	}
	for _, t := range m.tasks {
		for _, v := range t.Outputs() {
			p.connect(v)
		}
	}
	return p
}

func (p *problem) take(device int, load placement.Node) {
	taken := &p.Devices[device].Taken
	*taken = taken.Add(load)
}

func weightLoad(w *ir.Value) placement.Node {
	return placement.Node{Memory: w.Weight.Size(), Stored: w.Weight.Size()}
}

// chargeWeights adds what grouping left out: the weights of strands, and the further copies of
// shared ones. A weight with more holders than there are devices is charged to each device instead.
func (p *problem) chargeWeights() {
	for _, w := range p.weights {
		var holders []*unit
		charged, seen := false, map[*unit]bool{}
		for _, t := range p.readers[w] {
			u := p.unitOf(t)
			if first := u.strand == nil && !charged; first {
				charged = true
			} else if !seen[u] && (u.strand == nil || !p.costs[u.strand].cut[w]) {
				holders = append(holders, u)
			}
			seen[u] = true
		}
		if len(holders) >= p.model.Devices {
			for d := range p.model.Devices {
				p.take(d, weightLoad(w))
			}
			continue
		}
		for _, u := range holders {
			u.load = u.load.Add(weightLoad(w))
		}
	}
}

// pack deals the large units that stay whole to devices, the largest first, each to the one that
// has least. That evens out what no row of stages can. It reports whether there were enough to matter.
func (p *problem) pack() bool {
	const least = 0.1 // of a device's share
	large := slices.DeleteFunc(slices.Clone(p.order), func(u *unit) bool {
		return u.strand != nil || u.pin != unpinned || p.size(u.load) < least
	})
	slices.SortStableFunc(large, func(a, b *unit) int { return cmp.Compare(p.size(b.load), p.size(a.load)) })
	for _, u := range large {
		u.pin = 0
		for d, device := range p.Devices {
			if p.size(device.Taken.Add(u.load)) < p.size(p.Devices[u.pin].Taken.Add(u.load)) {
				u.pin = d
			}
		}
		p.shares[u] = []Share{{Device: u.pin}}
		p.take(u.pin, u.load)
	}
	return len(large) > 1
}

func (p *problem) addNodes() {
	lastPoured := -1
	for _, u := range p.order {
		u.first = len(p.Nodes)
		switch {
		case u.treatment == poured:
			// One strand at a time is open at a cut, or the cuts would multiply.
			if lastPoured >= 0 {
				p.Edges = append(p.Edges, [2]int{lastPoured, u.first})
			}
			p.pour(u)
			lastPoured = len(p.Nodes) - 1
		case u.treatment == spread:
			p.spread(u)
			fallthrough
		case u.pin != unpinned:
			p.Nodes = append(p.Nodes, placement.Node{})
		default:
			p.Nodes = append(p.Nodes, u.load)
		}
		u.last = len(p.Nodes) - 1
	}
}

// part returns what the steps from lo up to hi of a strand take. The first part has what is not cut.
func (p *problem) part(u *unit, lo, hi int) placement.Node {
	c, steps := p.costs[u.strand], u.strand.Steps
	share := func(bytes int) int { return int(math.Ceil(float64(bytes) * float64(hi-lo) / float64(steps))) }
	part := placement.Node{Time: c.seconds * float64(hi-lo) / float64(steps), Memory: share(c.stored + c.held), Stored: share(c.stored), Live: c.wholeLive + share(c.live)}
	if lo == 0 {
		part = part.Add(placement.Node{Memory: max(u.load.Memory-c.held, u.load.Stored), Stored: u.load.Stored})
	}
	return part
}

// isLarge reports whether a strand is more than half of a device's share.
func (m *model) isLarge(s *Strand) bool {
	return m.size(placement.Node{Time: m.costs[s].seconds, Memory: m.costs[s].stored}) > 0.5
}

// pour adds a chain of pieces. The net between two pieces carries the slices
// that a cut there hands out and joins.
func (p *problem) pour(u *unit) {
	c, steps := p.costs[u.strand], u.strand.Steps
	pieces := p.pieces(u.strand)
	for i := range pieces {
		// Live is the most of any node on a device, so it cannot grow with the pieces there. A
		// device has few large strands, and their activations are counted as if they stayed.
		piece := p.part(u, steps*i/pieces, steps*(i+1)/pieces)
		if p.isLarge(u.strand) {
			piece.Memory, piece.Live = piece.Peak()-c.wholeLive, c.wholeLive
		} else {
			piece.Live = c.wholeLive + c.live
		}
		if i > 0 {
			pair, moved := []int{len(p.Nodes) - 1, len(p.Nodes)}, 1+(c.piecesOut*i+c.piecesIn*(pieces-i))/pieces
			p.Edges = append(p.Edges, [2]int(pair))
			p.Nets = append(p.Nets, placement.Net{Nodes: pair, Time: p.Target.Transfer(moved), Traffic: moved})
		}
		if i == pieces-1 && !p.weightsOnly {
			piece.Live = max(piece.Live, c.joinLive(int(p.size(p.part(u, 0, steps)))+2))
		}
		p.Nodes = append(p.Nodes, piece)
	}
}

// spread deals a strand evenly. The steps that are left over go to the devices that hold least.
func (p *problem) spread(u *unit) {
	c, steps, devices := p.costs[u.strand], u.strand.Steps, p.Devices
	emptiest := make([]int, len(devices))
	for d := range emptiest {
		emptiest[d] = d
	}
	slices.SortStableFunc(emptiest, func(a, b int) int { return devices[a].Taken.Memory - devices[b].Taken.Memory })
	counts := slices.Repeat([]int{steps / len(devices)}, len(devices))
	for _, d := range emptiest[:steps%len(devices)] {
		counts[d]++
	}
	done := 0
	for d, count := range counts {
		if count == 0 {
			continue
		}
		part := p.part(u, done, done+count)
		if count < steps {
			part.Time += p.Target.Transfer(c.wholeIn + c.partials + (c.piecesIn+c.piecesOut)*count/steps)
		}
		p.take(d, part)
		p.shares[u], done = append(p.shares[u], Share{d, count}), done+count
	}
}

// connect adds the net of an activation, and the edges that keep its readers after its producer.
// Where a unit has nodes both before and after another, only the edge towards its last node is kept,
// and the other value travels back.
func (p *problem) connect(v *ir.Value) {
	readers := p.readers[v]
	if len(readers) == 0 {
		return
	}
	net := placement.Net{Time: p.Target.Transfer(p.sizes.of(v)), Traffic: p.sizes.of(v)}
	anchors, seen := map[int]bool{}, map[*unit]bool{}
	touch := func(u *unit, made bool) {
		inPieces := u.strand != nil && p.costs[u.strand].cut[v]
		switch {
		case seen[u] || u.treatment == spread && (made || inPieces):
		case p.shares[u] != nil:
			for _, share := range p.shares[u] {
				anchors[share.Device] = true
			}
		case inPieces && made:
			net.Nodes = append(net.Nodes, u.last)
		case inPieces:
			net.Nodes = append(net.Nodes, u.first)
		default:
			for n := u.first; n <= u.last; n++ {
				net.Nodes = append(net.Nodes, n)
			}
		}
		seen[u] = true
	}
	if producer := p.task[v.Producer()]; producer != nil {
		from := p.unitOf(producer)
		touch(from, true)
		for _, t := range readers {
			to := p.unitOf(t)
			if from != to && from.last < to.first {
				p.Edges = append(p.Edges, [2]int{from.last, to.first})
			}
			if p.isCut(v) && from != to && p.shares[from] == nil && p.shares[to] == nil {
				p.Apart = append(p.Apart, [2]int{from.last, to.first})
			}
		}
		if !slices.ContainsFunc(readers, func(t *task) bool { return p.unitOf(t) != from }) {
			return
		}
	}
	for _, t := range readers {
		touch(p.unitOf(t), false)
	}
	if net.Anchors = slices.Sorted(maps.Keys(anchors)); len(net.Anchors) < p.model.Devices {
		p.Nets = append(p.Nets, net)
	}
}

// stores returns the most weights that a device holds under a placement.
func (p *problem) stores(device []int) (most int) {
	loads, _ := p.Loads(device)
	for _, load := range loads {
		most = max(most, load.Stored)
	}
	return most
}

// plan reads a placement of the workload as a plan for the graph.
func (p *problem) plan(device []int) *Plan {
	plan := &Plan{Devices: p.model.Devices, Home: map[*ir.Node]int{}}
	for _, u := range p.order {
		shares := p.shares[u]
		if shares == nil {
			shares = u.sharesIn(device)
		}
		isSplit := len(shares) > 1
		if isSplit {
			plan.Splits = append(plan.Splits, Split{u.strand, shares})
		}
		for _, t := range u.tasks {
			if !isSplit || t.strand != u.strand {
				plan.Home[t.Node] = shares[0].Device
			}
		}
	}
	loads, _ := p.Loads(device)
	for _, load := range loads {
		plan.Peaks = append(plan.Peaks, load.Peak())
	}
	return plan
}

func (u *unit) sharesIn(device []int) (shares []Share) {
	steps, pieces := 1, u.last-u.first+1
	if u.strand != nil {
		steps = u.strand.Steps
	}
	for i, d := range device[u.first : u.last+1] {
		if i == 0 || shares[len(shares)-1].Device != d {
			shares = append(shares, Share{Device: d})
		}
		shares[len(shares)-1].Steps += steps*(i+1)/pieces - steps*i/pieces
	}
	return shares
}
