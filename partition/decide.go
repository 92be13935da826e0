package partition

import (
	"cmp"
	"context"
	"errors"
	"math"
	"slices"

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
}

var (
	// The slack and a grain together stay under the 5% that Memory allows.
	forMemory     = effort{goal: placement.Memory, slack: 0.035, grains: 64, capped: true}
	forThroughput = effort{goal: placement.Time, slack: 0.01, grains: 64, capped: true}

	// tightest does not look at the limit, so the memory that it needs is sure to do if it is given.
	tightest = effort{goal: placement.Memory, slack: 0.001, grains: 256}
)

const (
	// searchBudget is the steps of one search, of which a plan takes several.
	searchBudget = 20_000_000

	// rounds is how often a plan is made, with the estimates corrected by the one before.
	rounds = 4

	// closeEnough is the share of a peak under which a correction is not worth another round.
	closeEnough = 0.01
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
	always := func(*Strand) bool { return true }
	if m.Passes.Only {
		add(either(always, spread, spread), false)
	} else {
		add(either(always, dissolved, dissolved), false)
		add(either(m.isLarge, poured, dissolved), false)
		add(either(always, poured, poured), false)
		// Where activations outweigh the weights, every device takes part in each layer.
		add(either(func(s *Strand) bool { return m.costs[s].live > m.totalStored/m.Devices }, spread, poured), true)
	}
	if m.Goal == Throughput {
		schemes = append(schemes, scheme{treat: schemes[min(2, len(schemes)-1)].treat, copies: true, lastResort: true})
	}
	return schemes
}

// search returns the plan with the least traffic among those near the best, or nil.
func search(ctx context.Context, problems []*problem, e effort) *Plan {
	options, least := placement.Options{Goal: e.goal, Budget: searchBudget}, math.Inf(1)
	results := make([]placement.Result, len(problems))
	for i, p := range problems {
		if ctx.Err() != nil {
			return nil
		}
		results[i] = placement.Search(&p.Workload, options)
		least = min(least, results[i].Value)
	}
	chosen, limit := -1, least*(1+e.slack)
	for i, p := range problems {
		if results[i].Device == nil || results[i].Value > limit || chosen >= 0 && p.lastResort {
			continue
		}
		if quiet := placement.Quietest(&p.Workload, options, limit); quiet.Device != nil {
			results[i] = quiet
		}
		if chosen < 0 || results[i].Traffic < results[chosen].Traffic {
			chosen = i
		}
	}
	if chosen < 0 {
		return nil
	}
	return problems[chosen].plan(results[chosen].Device)
}

// refine searches, measures the plan, and searches again with each device's estimate corrected. It
// returns the best plan, which may not fit, or nil.
func (m *model) refine(ctx context.Context, e effort) (best *Plan, err error) {
	var problems []*problem
	for _, s := range m.schemes() {
		p := m.pose(s, e.grains)
		for d := 0; e.capped && d < m.Devices; d++ {
			p.Workload.Devices[d].Capacity = m.Target.Capacity(d)
		}
		problems = append(problems, p)
	}
	fits := func(plan *Plan) bool { return !e.capped || fits(plan, m.Target) }
	for round := range rounds {
		plan := search(ctx, problems, e)
		if plan == nil || m.Measure == nil {
			return cmp.Or(best, plan), ctx.Err()
		}
		usage, err := m.Measure(plan)
		if err != nil {
			return nil, err
		}
		estimates, peak, worst := plan.Peaks, float64(slices.Max(usage.Peaks)), 0
		plan.Peaks = usage.Peaks
		if best == nil || !fits(best) || fits(plan) && peak*(1+e.slack/2) < float64(slices.Max(best.Peaks)) {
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
	plan.Quality = m.quality(plan)
	return plan, nil
}
