package partition

import (
	"cmp"
	"context"
	"errors"
	"math"
	"slices"

	"github.com/onnxsplit/onnxsplit/internal/parallel"
	"github.com/onnxsplit/onnxsplit/partition/placement"
)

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

	// fewestGrains is what each device gets however many there are.
	fewestGrains = 8

	// rounds is how often a plan is made, with the estimates corrected by the one before.
	rounds = 4

	// closeEnough is the share of a peak under which a correction is not worth another round.
	// With the slack and the precision of the search, it stays within the 5% that the memory goal allows.
	closeEnough = 0.015
)

func effortFor(goal Goal) effort {
	if goal == Throughput {
		return forThroughput
	}
	return forMemory
}

var errTooManyCuts = errors.New("no plan has all the cuts that are asked for; give more devices or fewer cuts")

// bestPlan returns the plan for the goal, or if that does not fit the one that needs least memory.
func (m *costModel) bestPlan(ctx context.Context) (*Plan, error) {
	e := effortFor(m.Goal)
	plan, err := m.newSearch(ctx, e).refine()
	if err == nil && (plan == nil || !plan.fits(m.Target)) {
		plan, err = m.newSearch(ctx, tightest).refine()
	}
	if err != nil {
		return nil, err
	}
	if plan == nil {
		return nil, errTooManyCuts
	}
	plan = m.polish(ctx, plan, e.slack+closeEnough)
	if devicesAlike := len(m.pins) == 0 && len(m.Target.Memory) <= 1; devicesAlike && m.Measure != nil {
		if renumbered := plan.withoutGaps(); renumbered != nil {
			plan, err = renumbered, m.complete(ctx, renumbered)
		}
	}
	plan.Quality = m.quality(plan)
	return plan, cmp.Or(err, ctx.Err())
}

// search looks for a plan under all the schemes, with one effort.
type search struct {
	*costModel
	effort
	ctx      context.Context
	pool     *parallel.Pool
	problems []*problem // those that split least first
}

func (m *costModel) newSearch(ctx context.Context, e effort) *search {
	schemes := m.schemes()
	s := &search{costModel: m, effort: e, ctx: ctx, pool: parallel.New(0), problems: make([]*problem, len(schemes))}
	grains := max(e.grains*fineDevices/max(m.Devices, fineDevices), fewestGrains)
	s.inParallel(func(i int) {
		p := m.pose(schemes[i], grains)
		if p == nil {
			return
		}
		for d := 0; e.capped && d < m.Devices; d++ {
			p.workload.Devices[d].Capacity = m.Target.Capacity(d)
		}
		p.solver = placement.NewSolver(&p.workload, placement.Options{Goal: e.goal, Precision: e.slack / 8, Budget: e.budget})
		s.problems[i] = p
	})
	s.problems = slices.DeleteFunc(s.problems, func(p *problem) bool { return p == nil })
	return s
}

// inParallel calls do with the index of each problem.
func (s *search) inParallel(do func(i int)) {
	s.pool.For(len(s.problems), 1, func(lo, hi int) {
		for i := lo; i < hi && s.ctx.Err() == nil; i++ {
			do(i)
		}
	})
}

// refine solves, measures the plan, and solves again with each device's estimate corrected. It
// returns the best plan, which may not fit, or nil.
func (s *search) refine() (best *Plan, err error) {
	for round := range rounds {
		found := s.solve()
		if found == nil {
			return best, s.ctx.Err()
		}
		plan := found.plan()
		if s.accepts(best) && plan.placesAs(best) {
			break
		}
		estimates := plan.Peaks
		if err := s.complete(s.ctx, plan); err != nil || s.weightsOnly {
			return plan, err
		}
		peak := float64(plan.peak())
		if !s.accepts(best) || s.accepts(plan) && peak*(1+s.slack/4) < float64(best.peak()) {
			best = plan
		}
		worstMiss := s.correct(estimates, plan.Peaks, round)
		accurate := s.goal == placement.Time || s.Devices == 1 || float64(worstMiss) <= min(s.slack, closeEnough)*peak
		if s.accepts(best) && (accurate || peak <= s.bound(Memory, s.Devices)*(1+s.slack+closeEnough)) {
			break
		}
	}
	return best, nil
}

// accepts reports whether there is a plan, and it is within any limit that the search keeps to.
func (s *search) accepts(plan *Plan) bool { return plan != nil && (!s.capped || plan.fits(s.Target)) }

// correct charges each device with what its estimate missed, and returns the largest correction.
func (s *search) correct(estimates, peaks []int, round int) (worst int) {
	for d, estimate := range estimates {
		miss := peaks[d] - estimate
		if round > 0 { // corrections that only grow cannot swing to and fro
			miss = max(miss, 0)
		}
		worst = max(worst, miss, -miss)
		for _, p := range s.problems {
			p.take(d, placement.Node{Memory: miss})
		}
	}
	return worst
}

// solve returns the solution with the least traffic among those near the best, or nil.
func (s *search) solve() *solution {
	lowest := s.lowest()
	if lowest == nil {
		return nil
	}
	limit := lowest.Value * (1 + s.slack)
	quietest := s.quietest(limit, 0)
	if quietest == nil { // the budget ran out
		return lowest
	}
	for _, shares := range s.evenWeights {
		storage := int(shares * float64(s.totalStored) / float64(s.Devices))
		if quietest.mostStored() <= storage {
			break
		}
		if even := s.quietest(limit, storage); even != nil {
			return even
		}
	}
	return quietest
}

// lowest returns the solution with the least value of the goal, or nil.
func (s *search) lowest() (best *solution) {
	ceiling := math.Inf(1)
	for _, p := range slices.Backward(s.problems) { // those that split most do best, which spares the others' searches
		if s.ctx.Err() != nil {
			return nil
		}
		if r := p.solver.Best(ceiling); r.Device != nil {
			best, ceiling = &solution{p, r}, r.Value
		}
	}
	return best
}

// quietest returns the solution with the least traffic under a limit on the goal, and one on each
// device's weights unless that is 0. It returns nil if there is none.
func (s *search) quietest(limit float64, storage int) (best *solution) {
	results := make([]placement.Result, len(s.problems))
	s.inParallel(func(i int) {
		if p := s.problems[i]; !p.lastResort {
			results[i] = p.quietest(limit, storage)
		}
	})
	for i, p := range s.problems {
		if p.lastResort && best == nil && s.ctx.Err() == nil {
			results[i] = p.quietest(limit, storage)
		}
		if r := results[i]; r.Device != nil && (best == nil || r.Traffic < best.Traffic) {
			best = &solution{p, r}
		}
	}
	return best
}

// complete fills in what follows from a plan's homes and splits, and what it takes of each device.
func (m *costModel) complete(ctx context.Context, plan *Plan) error {
	if err := m.products.layOut(ctx, m.Graph, plan); err != nil {
		return err
	}
	decoders, declined, _ := m.decoders(plan.Splits) // newPlanner has seen any error
	plan.Decoders = decoders
	plan.Declined = slices.Concat(m.products.declined, m.declined, declined)
	plan.Links = m.Target.Links()
	plan.WeightsOnly = m.weightsOnly && m.Goal != Throughput
	plan.Seconds = m.computeSeconds(plan)
	if m.Measure == nil {
		return nil
	}
	var err error
	plan.Usage, err = m.Measure(plan)
	for d, transfers := range plan.Transfers {
		plan.Seconds[d] += float64(transfers)*m.Target.Latency + float64(plan.Sent[d]+plan.Received[d])/m.Target.Link
	}
	return err
}

// computeSeconds returns the time of each device's nodes.
func (m *costModel) computeSeconds(plan *Plan) []float64 {
	seconds := make([]float64, plan.Devices)
	for _, t := range m.tasks {
		if device, ok := plan.Home[t.Node]; ok {
			seconds[device] += t.seconds
		}
	}
	for _, split := range plan.Splits {
		whole := m.taskOf[split.Members[0].Node].strand.seconds
		for _, share := range split.Shares {
			seconds[share.Device] += whole * float64(share.Steps) / float64(split.Steps)
		}
	}
	return seconds
}
