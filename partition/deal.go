package partition

import (
	"cmp"
	"slices"

	"github.com/onnxsplit/onnxsplit/ir"
)

// dealer gives each node its devices, once each unit has its stage.
type dealer struct {
	*grouping
	plan    *Plan
	stageOf func(node int) int

	shares map[*unit][]Share // of groups
	device map[*unit]int     // of units that run on one
	held   []float64         // by device, as evenShares measures it
}

// deal returns the plan in which each node of the workload lies in the given stage.
func (g *grouping) deal(devices int, stageOf func(node int) int) *Plan {
	d := &dealer{
		grouping: g, stageOf: stageOf, shares: map[*unit][]Share{}, device: map[*unit]int{}, held: make([]float64, devices),
		plan: &Plan{Devices: devices, Width: g.width, Home: make(map[*ir.Node]Span, len(g.placed)), chosenFor: g.chosenFor, goal: g.goal},
	}
	if d.plan.Tilings, d.plan.Sizes = g.tilings, g.model.tiles.Sizes; g.joinsOnce {
		d.plan.Width = 1
	}
	d.dealHeavy()
	isSplit := map[*ir.Node]bool{}
	for _, u := range g.order {
		if u.group == nil {
			continue
		}
		if d.shares[u] = d.sharesOf(u); len(d.shares[u]) > 1 {
			d.plan.Splits = append(d.plan.Splits, Split{u.group.Group, d.shares[u]})
			for _, m := range u.group.Members {
				isSplit[m.Node] = true
			}
		}
	}
	for _, t := range g.placed {
		if !isSplit[t.Node] {
			d.plan.Home[t.Node] = d.homeOf(t)
		}
	}
	return d.plan
}

func (d *dealer) spanOf(u *unit) Span { return Span{d.stageOf(u.first) * d.width, d.width} }

// byRoom lists the devices of a span, the emptiest first.
func (d *dealer) byRoom(span Span) []int {
	devices := make([]int, span.Count)
	for i := range devices {
		devices[i] = span.First + i
	}
	slices.SortStableFunc(devices, func(a, b int) int { return cmp.Compare(d.held[a], d.held[b]) })
	return devices
}

// dealHeavy gives each heavy unit one device of its stage. The large ones go to the emptiest, the largest
// first. Of the others, neighbours share a device until that has its part, so that there are few stages.
func (d *dealer) dealHeavy() {
	const large = 0.25 // of a device's part
	load := func(u *unit) float64 { return d.evenShares(u.stored, u.seconds) }
	heavy, part := slices.DeleteFunc(slices.Clone(d.order), func(u *unit) bool { return !u.heavy }), map[Span]float64{}
	for _, u := range heavy {
		if part[d.spanOf(u)] += load(u) / float64(d.width); u.pin != unpinned {
			d.held[u.pin] += load(u)
		}
	}
	rank := func(u *unit) float64 { return max(load(u)/part[d.spanOf(u)], large) }
	slices.SortStableFunc(heavy, func(a, b *unit) int { return cmp.Compare(rank(b), rank(a)) })
	current := map[Span]int{}
	for _, u := range heavy {
		if u.pin != unpinned {
			continue
		}
		span := d.spanOf(u)
		device, ok := current[span]
		if !ok || rank(u) > large || d.held[device]+load(u) > part[span] {
			device = d.byRoom(span)[0]
		}
		current[span], d.device[u] = device, device
		d.held[device] += load(u)
	}
}

// sharesOf deals the steps of a group: in a pipeline as its pieces lie, and in a wide stage evenly, with
// those that are left over to the devices that hold least.
func (d *dealer) sharesOf(u *unit) (shares []Share) {
	steps := u.group.Steps
	if d.width == 1 {
		for i, pieces := 0, u.last-u.first+1; i < pieces; i++ {
			if device := d.stageOf(u.first + i); i == 0 || shares[len(shares)-1].Device != device {
				shares = append(shares, Share{Device: device})
			}
			shares[len(shares)-1].Steps += steps*(i+1)/pieces - steps*i/pieces
		}
		return shares
	}
	for i, device := range d.byRoom(d.spanOf(u)) {
		if own := (steps + d.width - 1 - i) / d.width; own > 0 {
			shares = append(shares, Share{Device: device, Steps: own})
			d.held[device] += d.evenShares(u.stored, u.seconds) * float64(own) / float64(steps)
		}
	}
	slices.SortFunc(shares, func(a, b Share) int { return a.Device - b.Device })
	return shares
}

// A device that holds more than overfull times an even share sets the peak, so light nodes run elsewhere.
const overfull = 1.25

// homeOf returns the devices of a node that is not split.
func (d *dealer) homeOf(t *task) Span {
	u := d.unitOf(t)
	device, decided := d.device[u]
	switch {
	case u.pin != unpinned:
		return Span{u.pin, 1}
	case d.plan.Width == 1 && u.group != nil:
		return Span{d.shares[u][0].Device, 1}
	case d.width == 1 || u.group != nil || u.tiled:
		return d.spanOf(u)
	case len(d.setting.cuts) > 0:
		return Span{min(d.cutsBefore[t.Node], d.width-1), 1}
	case decided:
		return Span{device, 1}
	}
	home := d.besideOperand(t, d.spanOf(u))
	if home.Count == 1 && d.held[home.First] > overfull && !readsOnlyShape(t.Node) {
		home.First = d.byRoom(d.spanOf(u))[0]
	}
	if d.joinsOnce && home.Count > 1 {
		home.First = d.byRoom(home)[0]
	}
	if u.single || d.joinsOnce {
		home.Count, d.device[u] = 1, home.First
	}
	return home
}

// besideOperand returns where a light node of a wide stage runs: on the one device that made its newest
// operand, if one did, and otherwise on all. Copies that nothing reads are dropped from the program.
func (d *dealer) besideOperand(t *task, stage Span) Span {
	var newest *task
	for _, v := range t.needs {
		if m := v.maker; m != nil && (newest == nil || readsOnlyShape(newest.Node) || m.index > newest.index && !readsOnlyShape(m.Node)) {
			newest = m
		}
	}
	if newest == nil {
		return stage
	}
	home, whole := d.plan.Home[newest.Node]
	if shares := d.shares[d.unitOf(newest)]; !whole && d.products.of[newest.Node] != nil { // its result is joined once
		home, whole = Span{shares[len(shares)-1].Device, 1}, true
	}
	if whole && home.First/d.width == stage.First/d.width {
		return home
	}
	return stage
}
