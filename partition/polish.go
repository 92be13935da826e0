package partition

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"math"
	"slices"

	"github.com/onnxsplit/onnxsplit/ir"
)

// In a tiny graph one activation is a large part of a peak, so the search's estimates are too coarse.
// There, nodes are moved one by one and each plan is counted exactly.
const (
	tinyNodes = 24 // the most that a tiny graph has, with each part of a split node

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
func (m *model) polish(ctx context.Context, start *Plan, slack float64) *Plan {
	movable, nodes := m.movable(start)
	goal, enough := m.Goal, m.bound()*(1+slack)
	if !fits(start, m.Target) {
		if goal, enough = Memory, m.memoryBound(); enough > float64(m.Target.Largest()) {
			return start
		}
	}
	if len(movable) == 0 || start.value(goal) <= enough {
		return start
	}
	first := trial{}
	for _, t := range movable {
		home, ok := start.Home[t.Node]
		if !ok {
			home = unpinned
		}
		first.homes = append(first.homes, home)
	}
	plans, least := []*Plan{start}, start.value(goal)
	open, seen := []trial{first}, map[string]bool{fmt.Sprint(first.homes): true}
	for len(open) > 0 && len(seen) < polishPlans && len(plans)*nodes < polishNodes && least > enough && ctx.Err() == nil {
		from := open[0]
		open = open[1:]
		for _, homes := range m.moves(from.homes) {
			key := fmt.Sprint(homes)
			if seen[key] {
				continue
			}
			seen[key] = true
			plan := &Plan{Devices: start.Devices, Home: maps.Clone(start.Home), Splits: start.Splits}
			for i, t := range movable {
				if homes[i] != unpinned {
					plan.Home[t.Node] = homes[i]
				}
			}
			next := trial{homes, m.floor(plan, goal)}
			if next.rank <= least*(1+slack) && m.complete(ctx, plan) == nil {
				plans, next.rank = append(plans, plan), plan.value(goal)
				if goal == Memory || fits(plan, m.Target) {
					least = min(least, next.rank)
				}
			}
			at, _ := slices.BinarySearchFunc(open, next, func(a, b trial) int { return cmp.Compare(a.rank, b.rank) })
			open = slices.Insert(open, at, next)
		}
	}
	if least <= enough { // the search stopped early, and has used up some of the slack
		slack = enough/max(least, math.SmallestNonzeroFloat64) - 1
	}
	return m.pick(plans, slack)
}

// movable returns the nodes of a tiny graph that may go to any device, and the size of its plan.
func (m *model) movable(plan *Plan) (movable []*task, nodes int) {
	nodes = len(slices.Collect(m.Graph.AllNodes()))
	for _, split := range plan.Splits {
		nodes += len(split.Members) * len(split.Shares)
	}
	if nodes > tinyNodes || m.Devices == 1 || m.Devices > tinyDevices || m.Measure == nil || m.weightsOnly ||
		len(m.cuts)+len(plan.Sparse)+len(plan.Decoders) > 0 {
		return nil, nodes
	}
	for _, t := range m.tasks {
		if _, whole := plan.Home[t.Node]; (whole || t.recomputed && !m.views.Has(t.Node)) && t.pin == unpinned && t.bundle == nil {
			movable = append(movable, t)
		}
	}
	return movable, nodes
}

// moves returns the placements that differ in one node.
func (m *model) moves(homes []int) (moves [][]int) {
	for i := range homes {
		for device := range m.Devices {
			moves = append(moves, slices.Replace(slices.Clone(homes), i, i+1, device))
		}
	}
	return moves
}

// floor returns what the whole nodes of a plan surely take of some device.
func (m *model) floor(plan *Plan, goal Goal) (floor float64) {
	type copyOf struct {
		weight *ir.Value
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
				if v.Weight != nil && !stored[copyOf{v, d}] {
					stored[copyOf{v, d}], loads[d] = true, loads[d]+float64(v.Weight.Size())
				}
			}
		}
		floor = max(floor, loads[d]+float64(live[d]))
	}
	return floor
}

// pick returns the first plan if it is within slack of the best that fit, and else the one of those
// with the least traffic. If none fits, it returns the one with the least peak.
func (m *model) pick(plans []*Plan, slack float64) *Plan {
	by := func(goal Goal) func(a, b *Plan) int {
		return func(a, b *Plan) int { return cmp.Compare(a.value(goal), b.value(goal)) }
	}
	near := slices.DeleteFunc(slices.Clone(plans), func(p *Plan) bool { return !fits(p, m.Target) })
	if len(near) == 0 {
		return slices.MinFunc(plans, by(Memory))
	}
	limit := slices.MinFunc(near, by(m.Goal)).value(m.Goal) * (1 + slack)
	if near = slices.DeleteFunc(near, func(p *Plan) bool { return p.value(m.Goal) > limit }); near[0] == plans[0] {
		return plans[0]
	}
	return slices.MinFunc(near, func(a, b *Plan) int { return cmp.Or(a.Traffic-b.Traffic, by(m.Goal)(a, b)) })
}
