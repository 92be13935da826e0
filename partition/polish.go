package partition

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"math"
	"slices"
)

// In a tiny graph one activation is a large part of a peak, so the search's estimates are too coarse.
// There, nodes are moved one by one and each plan is counted exactly.
const (
	tinyNodes   = 24 // the most that a tiny graph has, with each part of a split node
	tinyDevices = 8

	polishPlans = 1 << 11 // that are looked at
	polishNodes = 1 << 12 // that are carried out, in all those plans
)

// trial is a device for each node that may move. One that is still recomputed is unpinned.
type trial struct {
	homes []int
	rank  float64 // its value, or a floor under that if it was not worth counting
}

// polish returns a plan that is clearly better than the given one, or else that. It goes on from the
// best placement so far, so it tries them all where they are few.
//
// From a plan that does not fit, it follows the peak and takes no notice of the limit. So the least
// peak that it finds is found again when that is given as the limit.
func (m *costModel) polish(ctx context.Context, start *Plan, slack float64) *Plan {
	movable, nodes := m.movable(start)
	if len(movable) == 0 {
		return start
	}
	goal, enough := m.Goal, m.bound(m.Goal, m.Devices)*(1+slack)
	if !start.fits(m.Target) {
		goal, enough = Memory, m.bound(Memory, m.Devices)
		if enough > float64(m.Target.Largest()) {
			return start
		}
	}
	if start.value(goal) <= enough {
		return start
	}
	p := &polishing{costModel: m, ctx: ctx, goal: goal, slack: slack, movable: movable, plans: []*Plan{start}, least: start.value(goal)}
	p.begin()
	for len(p.open) > 0 && len(p.seen) < polishPlans && len(p.plans)*nodes < polishNodes && p.least > enough && ctx.Err() == nil {
		from := p.open[0].homes
		p.open = p.open[1:]
		for i := range from {
			for device := range m.Devices {
				p.try(slices.Replace(slices.Clone(from), i, i+1, device))
			}
		}
	}
	if p.least <= enough { // the search stopped early, and has used up some of the slack
		slack = enough/max(p.least, math.SmallestNonzeroFloat64) - 1
	}
	return m.pick(p.plans, slack)
}

// polishing is the state of one polish.
type polishing struct {
	*costModel
	ctx     context.Context
	goal    Goal
	slack   float64
	movable []*task

	plans []*Plan // that were counted, the given one first
	least float64 // of their values
	open  []trial // to go on from, the best first
	seen  map[string]bool
}

// begin makes the given plan the first trial.
func (p *polishing) begin() {
	homes := slices.Repeat([]int{unpinned}, len(p.movable))
	for i, t := range p.movable {
		if home, ok := p.plans[0].Home[t.Node]; ok {
			homes[i] = home
		}
	}
	p.open, p.seen = []trial{{homes: homes}}, map[string]bool{fmt.Sprint(homes): true}
}

// try ranks a placement that is new, and counts its plan if that may be near the best.
func (p *polishing) try(homes []int) {
	key := fmt.Sprint(homes)
	if p.seen[key] {
		return
	}
	p.seen[key] = true
	start := p.plans[0]
	plan := &Plan{Devices: start.Devices, Home: maps.Clone(start.Home), Splits: start.Splits}
	for i, t := range p.movable {
		if homes[i] != unpinned {
			plan.Home[t.Node] = homes[i]
		}
	}
	next := trial{homes, p.floor(plan, p.goal)}
	if next.rank <= p.least*(1+p.slack) && p.complete(p.ctx, plan) == nil {
		p.plans, next.rank = append(p.plans, plan), plan.value(p.goal)
		if p.goal == Memory || plan.fits(p.Target) {
			p.least = min(p.least, next.rank)
		}
	}
	at, _ := slices.BinarySearchFunc(p.open, next, func(a, b trial) int { return cmp.Compare(a.rank, b.rank) })
	p.open = slices.Insert(p.open, at, next)
}

// movable returns the nodes of a tiny graph that may go to any device, and the size of its plan.
func (m *costModel) movable(plan *Plan) (movable []*task, nodes int) {
	nodes = len(slices.Collect(m.Graph.AllNodes()))
	for _, split := range plan.Splits {
		nodes += len(split.Members) * len(split.Shares)
	}
	if nodes > tinyNodes || m.Devices == 1 || m.Devices > tinyDevices || m.Measure == nil || m.weightsOnly ||
		len(m.cuts)+len(plan.Sparse)+len(plan.Decoders) > 0 {
		return nil, nodes
	}
	for _, t := range m.tasks {
		if _, whole := plan.Home[t.Node]; (whole || t.recomputed && !t.isView) && t.pin == unpinned && t.bundle == nil {
			movable = append(movable, t)
		}
	}
	return movable, nodes
}

// floor returns what the whole nodes of a plan surely take of some device.
func (m *costModel) floor(plan *Plan, goal Goal) (floor float64) {
	type copyOf struct {
		weight *value
		device int
	}
	loads, live, stored := map[int]float64{}, map[int]int{}, map[copyOf]bool{}
	for _, t := range m.tasks {
		d, whole := plan.Home[t.Node]
		switch {
		case !whole:
		case goal == Throughput:
			loads[d] += t.seconds
		default:
			live[d] = max(live[d], m.wholeActivations(t))
			for _, v := range t.needs {
				if !stored[copyOf{v, d}] {
					stored[copyOf{v, d}] = true
					loads[d] += float64(v.stored)
				}
			}
		}
		floor = max(floor, loads[d]+float64(live[d]))
	}
	return floor
}

// pick returns the first plan if it is within slack of the best that fit, and else the one of those
// with the least traffic. If none fits, it returns the one with the least peak.
func (m *costModel) pick(plans []*Plan, slack float64) *Plan {
	by := func(goal Goal) func(a, b *Plan) int {
		return func(a, b *Plan) int { return cmp.Compare(a.value(goal), b.value(goal)) }
	}
	near := slices.DeleteFunc(slices.Clone(plans), func(p *Plan) bool { return !p.fits(m.Target) })
	if len(near) == 0 {
		return slices.MinFunc(plans, by(Memory))
	}
	limit := slices.MinFunc(near, by(m.Goal)).value(m.Goal) * (1 + slack)
	if near = slices.DeleteFunc(near, func(p *Plan) bool { return p.value(m.Goal) > limit }); near[0] == plans[0] {
		return plans[0]
	}
	return slices.MinFunc(near, func(a, b *Plan) int { return cmp.Or(a.Traffic-b.Traffic, by(m.Goal)(a, b)) })
}
