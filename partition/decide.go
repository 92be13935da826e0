package partition

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"math"
	"slices"

	"github.com/onnxsplit/onnxsplit/internal/parallel"
	"github.com/onnxsplit/onnxsplit/partition/placement"
	"github.com/onnxsplit/onnxsplit/partition/target"
)

// Decide makes a plan. If none fits the target's memory, the error is a *NoFitError.
func Decide(ctx context.Context, r Request) (*Plan, error) {
	p, err := newPlanner(ctx, r)
	if err != nil {
		return nil, err
	}
	return p.decide()
}

// effort says how hard a search tries.
type effort struct {
	goal   placement.Goal
	slack  float64 // the share of the goal's least value that is given up for less traffic
	grains int     // into how many pieces a device's share of a strand is cut
	capped bool    // by the target's memory
	budget int     // the steps of one search, of which a plan takes several

	// evenWeights are limits on a device's weights, in even shares, of which the first is kept that
	// the slack allows. Weights are certain, while activations are those of one shape.
	evenWeights []float64
}

var (
	// The slack and a grain together stay under the 5% that Memory allows.
	forMemory     = effort{goal: placement.Memory, slack: 0.03, grains: 64, capped: true, budget: 20e6, evenWeights: []float64{1.14, 1.19}}
	forThroughput = effort{goal: placement.Time, slack: 0.01, grains: 64, capped: true, budget: 20e6}

	// tightest does not look at the limit, so the memory that it needs is sure to do if it is given.
	// Every refusal waits for it, and it needs many steps only where devices have room to spare.
	tightest = effort{goal: placement.Memory, slack: 0.001, grains: 128, budget: 1e6}
)

const (
	// fineDevices is how many devices get the full number of grains each. More share as many.
	fineDevices = 64

	// rounds is how often a plan is made, with the estimates corrected by the one before.
	rounds = 4

	// closeEnough is the share of a peak under which a correction is not worth another round.
	// With the slack and the precision of the search, it stays within the 5% that the memory goal allows.
	closeEnough = 0.015
)

// schemes lists the ways to treat the strands, those that split least first. Pouring a strand gives
// up the cuts between its nodes, so it is not always the better.
func (m *model) schemes() (schemes []scheme) {
	add := func(treat func(*Strand) treatment, lastResort bool) {
		same := func(other scheme) bool {
			return !slices.ContainsFunc(m.strands, func(s *Strand) bool { return treat(s) != other.treat(s) })
		}
		if !slices.ContainsFunc(schemes, same) {
			schemes = append(schemes, scheme{treat: treat, lastResort: lastResort})
		}
	}
	either := func(test func(*Strand) bool, yes, no treatment) func(*Strand) treatment {
		return func(s *Strand) treatment {
			if test(s) {
				return yes
			}
			return no
		}
	}
	always := func(t treatment) func(*Strand) treatment { return func(*Strand) treatment { return t } }
	usual := always(poured)
	if m.Passes.Only {
		usual = always(spread)
		add(usual, false)
	} else {
		add(always(dissolved), false)
		add(either(m.isLarge, poured, dissolved), false)
		add(usual, false)
		// Where activations outweigh the weights, every device takes part in each layer.
		add(either(func(s *Strand) bool { return m.costs[s].live > m.totalStored/m.Devices }, spread, poured), true)
	}
	if len(m.Cuts) == 0 && m.Devices > 1 {
		schemes = append(schemes, scheme{treat: usual, packed: true, lastResort: true})
	}
	if m.Goal == Throughput {
		schemes = append(schemes, scheme{treat: usual, copies: true, lastResort: true})
	}
	return schemes
}

// search returns the plan with the least traffic among those near the best, or nil.
func (m *model) search(ctx context.Context, problems []*problem, e effort) *Plan {
	var winner *problem
	least := placement.Result{Value: math.Inf(1)}
	for _, p := range slices.Backward(problems) { // those that split most do best, which spares the others' searches
		if ctx.Err() != nil {
			return nil
		}
		if r := p.solver.Best(least.Value); r.Device != nil {
			winner, least = p, r
		}
	}
	if winner == nil {
		return nil
	}
	limit, pool := least.Value*(1+e.slack), parallel.New(0)
	quietest := func(storage int) (chosen *problem, best placement.Result) {
		results := make([]placement.Result, len(problems))
		pool.For(len(problems), 1, func(lo, hi int) {
			for i := lo; i < hi && ctx.Err() == nil; i++ {
				if !problems[i].lastResort {
					results[i] = problems[i].quietest(limit, storage)
				}
			}
		})
		for i, p := range problems {
			if p.lastResort && chosen == nil && ctx.Err() == nil {
				results[i] = p.quietest(limit, storage)
			}
			if r := results[i]; r.Device != nil && (chosen == nil || r.Traffic < best.Traffic) {
				chosen, best = p, r
			}
		}
		return chosen, best
	}
	chosen, best := quietest(0)
	if chosen == nil { // the budget ran out
		return winner.plan(least.Device)
	}
	for _, shares := range e.evenWeights {
		storage := int(shares * float64(m.totalStored) / float64(m.Devices))
		if chosen.stores(best.Device) <= storage {
			break
		}
		if p, r := quietest(storage); p != nil {
			return p.plan(r.Device)
		}
	}
	return chosen.plan(best.Device)
}

// refine searches, measures the plan, and searches again with each device's estimate corrected. It
// returns the best plan, which may not fit, or nil.
func (m *model) refine(ctx context.Context, e effort) (best *Plan, err error) {
	var problems []*problem
	for _, s := range m.schemes() {
		p := m.pose(s, max(e.grains*fineDevices/max(m.Devices, fineDevices), 8))
		if p == nil {
			continue
		}
		for d := 0; e.capped && d < m.Devices; d++ {
			p.Devices[d].Capacity = m.Target.Capacity(d)
		}
		p.solver = placement.NewSolver(&p.Workload, placement.Options{Goal: e.goal, Precision: e.slack / 8, Budget: e.budget})
		problems = append(problems, p)
	}
	fits := func(plan *Plan) bool { return !e.capped || fits(plan, m.Target) }
	for round := range rounds {
		plan := m.search(ctx, problems, e)
		if plan == nil {
			return best, ctx.Err()
		}
		if best != nil && fits(best) && plan.placesAs(best) {
			break
		}
		estimates := plan.Peaks
		if err := m.complete(ctx, plan); err != nil || m.weightsOnly {
			return plan, err
		}
		peak, worst := float64(slices.Max(plan.Peaks)), 0
		if best == nil || !fits(best) || fits(plan) && peak*(1+e.slack/4) < float64(slices.Max(best.Peaks)) {
			best = plan
		}
		for d, estimate := range estimates {
			miss := plan.Peaks[d] - estimate
			if round > 0 { // corrections that only grow cannot swing to and fro
				miss = max(miss, 0)
			}
			worst = max(worst, miss, -miss)
			for _, p := range problems {
				p.take(d, placement.Node{Memory: miss})
			}
		}
		settled := e.goal == placement.Time || m.Devices == 1 || float64(worst) <= min(e.slack, closeEnough)*peak
		if fits(best) && (settled || peak <= m.memoryBound()*(1+e.slack+closeEnough)) {
			break
		}
	}
	return best, nil
}

// complete fills in what follows from a plan's homes and splits, and what it takes of each device.
func (m *model) complete(ctx context.Context, plan *Plan) error {
	if err := m.products.layOut(ctx, m.Graph, plan); err != nil {
		return err
	}
	decoders, declined, _ := m.decoders(plan.Splits) // newPlanner has seen any error
	plan.Decoders, plan.Declined, plan.Links = decoders, slices.Concat(m.products.declined, m.declined, declined), m.Target.Links()
	plan.WeightsOnly, plan.Seconds = m.weightsOnly && m.Goal != Throughput, make([]float64, plan.Devices)
	for _, t := range m.tasks {
		if device, ok := plan.Home[t.Node]; ok {
			plan.Seconds[device] += t.seconds
		}
	}
	for _, split := range plan.Splits {
		for _, share := range split.Shares {
			plan.Seconds[share.Device] += m.costs[split.Strand].seconds * float64(share.Steps) / float64(split.Steps)
		}
	}
	if m.Measure == nil {
		return nil
	}
	usage, err := m.Measure(plan)
	plan.Usage = usage
	for d, transfers := range usage.Transfers {
		plan.Seconds[d] += float64(transfers)*m.Target.Latency + float64(usage.Sent[d]+usage.Received[d])/m.Target.Link
	}
	return err
}

func fits(plan *Plan, t target.Target) bool {
	for d, peak := range plan.Peaks {
		if t.Capacity(d) > 0 && peak > t.Capacity(d) {
			return false
		}
	}
	return true
}

// best returns the plan for the model's goal, or if that does not fit the one that needs least memory.
func (m *model) best(ctx context.Context) (*Plan, error) {
	e := forMemory
	if m.Goal == Throughput {
		e = forThroughput
	}
	plan, err := m.refine(ctx, e)
	if err == nil && (plan == nil || !fits(plan, m.Target)) {
		plan, err = m.refine(ctx, tightest)
	}
	if err != nil {
		return nil, err
	}
	if plan == nil {
		return nil, errors.New("no plan has all the cuts that are asked for; give more devices or fewer cuts")
	}
	plan = m.polish(ctx, plan, e.slack+closeEnough)
	if m.closeRanks(plan) {
		plan = &Plan{Devices: plan.Devices, Home: plan.Home, Splits: plan.Splits}
		err = m.complete(ctx, plan)
	}
	plan.Quality = m.quality(plan)
	return plan, cmp.Or(err, ctx.Err())
}

// closeRanks renumbers devices that are all alike, so that those without work come last. It reports
// whether any changed.
func (m *model) closeRanks(plan *Plan) bool {
	used := slices.Collect(maps.Values(plan.Home))
	for _, split := range plan.Splits {
		for _, share := range split.Shares {
			used = append(used, share.Device)
		}
	}
	slices.Sort(used)
	used = slices.Compact(used)
	pinned := slices.ContainsFunc(m.tasks, func(t *task) bool { return t.pin != unpinned })
	if pinned || len(m.Target.Memory) > 1 || m.Measure == nil || len(used) == 0 || used[len(used)-1] < len(used) {
		return false
	}
	for n, device := range plan.Home {
		plan.Home[n], _ = slices.BinarySearch(used, device)
	}
	for _, split := range plan.Splits {
		for i, share := range split.Shares {
			split.Shares[i].Device, _ = slices.BinarySearch(used, share.Device)
		}
	}
	return true
}

// quietest returns the placement with the least traffic under a limit, with so much storage on each device.
func (p *problem) quietest(limit float64, storage int) placement.Result {
	allow := func(storage int) {
		for d := range p.Devices {
			p.Devices[d].Storage = storage
		}
	}
	allow(storage)
	defer allow(0)
	return p.solver.Quietest(limit)
}

// placesAs reports whether two plans put everything in the same place.
func (p *Plan) placesAs(other *Plan) bool {
	return maps.Equal(p.Home, other.Home) && slices.EqualFunc(p.Splits, other.Splits, func(a, b Split) bool {
		return a.Strand == b.Strand && slices.Equal(a.Shares, b.Shares)
	})
}
