package partition

import (
	"cmp"
	"math"
	"slices"
	"sort"
	"sync/atomic"

	"github.com/onnxsplit/onnxsplit/internal/base/parallel"
)

// search looks through the variants for a plan on some number of devices.
//
// For memory it goes by a ladder of limits. At each rung, a variant has one plan: that on the fewest stages
// whose estimates are within the limit, with the least traffic. The plan needs what it is counted to take.
// Since none of that depends on the number of devices, what fits some number fits any larger one.
type search struct {
	*planner
	devices int
	planned int // how many the plans have, of which any further ones stay idle

	// memory is that of each device, of which only the proportions count. nil makes them all alike.
	memory []int
}

const (
	// rungRatio is from one limit of the ladder to the next, and rungs how many there are.
	rungRatio = 1.01
	rungs     = 3600

	// worstExcess is the most that an estimate is taken to be over the count. It ends the climb.
	worstExcess = 1.25

	// memorySlack is the share of the least peak that is given up for the few stages of a pipeline, and
	// cutSlack that for the traffic of further cuts in one. timeSlack is both, for the least time.
	memorySlack = 0.1
	cutSlack    = 0.03
	timeSlack   = 0.01
)

func limitAt(rung int) float64 { return math.Ceil(math.Pow(rungRatio, float64(rung))) }

// found is a plan with the memory that it is said to need.
type found struct {
	*Plan
	row  *row
	need int
}

// at returns the plan as that of a rung. f may be nil.
func (f *found) at(rung int) *found {
	if f == nil {
		return nil
	}
	return &found{f.Plan, f.row, max(f.need, f.row.leastNeed(rung))}
}

// scale returns the memory of a device as a share of the largest's.
func (s *search) scale(device int) float64 {
	if len(s.memory) < 2 {
		return 1
	}
	return float64(s.memory[device]) / float64(slices.Max(s.memory))
}

// offer gives a row the devices, with a limit on the largest, or none if that is 0.
func (s *search) offer(r *row, limit float64) {
	r.offer(s.mostStages(r.variant, s.devices), func(device int) int { return int(math.Ceil(limit * s.scale(device))) })
}

// count returns the plan of a placement, or nil if there is none. The error is a rule that it breaks.
func (s *search) count(r *row, stageOf []int) (*found, error) {
	if stageOf == nil || s.ctx.Err() != nil {
		return nil, nil //nolint:nilerr // a cancelled search breaks no rule, and its caller asks the context
	}
	f := &found{Plan: r.deal(s.planned, func(node int) int { return stageOf[r.blockOf[node]] }), row: r}
	if err := cmp.Or(checkCuts(f.Plan, s.cuts), r.cost(f.Plan)); err != nil {
		return nil, err
	}
	for d, peak := range f.Peaks {
		f.need = max(f.need, int(math.Ceil(float64(peak)/s.scale(d))))
	}
	return f, nil
}

// lowestRung returns the first at which a row has a plan, or rungs.
func (s *search) lowestRung(r *row) int {
	return sort.Search(rungs, func(rung int) bool {
		s.offer(r, limitAt(rung))
		stageOf, _ := r.fewest()
		return stageOf != nil || s.ctx.Err() != nil
	})
}

// leastNeed is the least that the plan at a rung is said to need, even if it is counted to take less. It rises with
// the rung, so the climb can stop once it passes the best need so far. It lies under the rung's limit by what the estimate
// may be off, and by less for a large plan, which takes long to count.
func (r *row) leastNeed(rung int) int {
	const quickSteps = 4000
	limit, excess := limitAt(rung)/rungRatio, 1+(worstExcess-1)*min(quickSteps/float64(len(r.tasks)*r.width+1), 1)
	return int(max(limit/excess, limit/rungRatio-float64(2*r.uncertain)))
}

// placeAt returns the stage of each block of a row at a rung, or nil.
func (s *search) placeAt(r *row, rung int) []int {
	s.offer(r, limitAt(rung))
	return r.leastTraffic()
}

// weightsPerDevice returns what the weights alone take of each device of a variant.
func (s *search) weightsPerDevice(v variant) int {
	return s.modelFor(s.devices, Memory).minimum().stored / (s.mostStages(v, s.devices) * v.width)
}

// least returns the plan that needs least, if that is under ceiling. With first, it returns the first under it.
func (s *search) least(ceiling int, first bool) *found {
	return s.leastOf(s.variants(s.devices, Memory), ceiling, first)
}

func (s *search) leastOf(variants []variant, ceiling int, first bool) (best *found) {
	trials := s.newTrials(nil)
	for i := range variants {
		variants[i].tables = true
	}
	var toBeat atomic.Int64
	toBeat.Store(int64(ceiling))
	prepare := func(v variant) {
		if s.weightsPerDevice(v) < int(toBeat.Load()) {
			trials.of(v).lowest()
		}
	}
	for v := range ahead(variants, prepare) {
		if s.weightsPerDevice(v) >= ceiling {
			continue
		}
		t := trials.claim(v)
		if t == nil {
			continue
		}
		var previous []int
		for r, rung := t.row, t.lowest(); rung < rungs && r.leastNeed(rung) < ceiling && s.ctx.Err() == nil; rung++ {
			stageOf := s.placeAt(r, rung)
			if slices.Equal(stageOf, previous) && previous != nil {
				continue
			}
			f, err := s.count(r, stageOf)
			if f, s.failure = f.at(rung), cmp.Or(err, s.failure); f != nil && f.need < ceiling {
				best, ceiling = f, f.need
				toBeat.Store(int64(ceiling))
			}
			if first && best != nil {
				return best
			}
			if previous = stageOf; len(stageOf) > 0 && slices.Max(stageOf) == 0 {
				break // a higher limit changes nothing for one stage
			}
		}
	}
	return best
}

// balanced returns a plan whose peak is near the least that it finds. It ends the search once a plan is
// within memorySlack of the bound, in few stages.
func (s *search) balanced() *found {
	var bound float64
	var variants []variant
	m := s.modelFor(s.devices, Memory)
	parallel.New(0).Each(2, func(job int) {
		if job == 0 {
			bound = m.bound(Memory, s.devices)
		} else if variants = s.variants(s.devices, Memory); len(variants) > 0 {
			s.rowOf(variants[0]) // which is always needed
		}
	})
	enough := int(bound * (1 + memorySlack))
	// A limit a little over the lowest gives less traffic, which is taken if the plan stays near the bound.
	easy := sort.Search(rungs, func(rung int) bool { return limitAt(rung+1) > bound*(1+memorySlack/2) })
	trials := s.newTrials(func(t *trial) (*found, error) {
		rung := max(t.lowest()+1, easy)
		stageOf := s.placeAt(t.row, rung)
		counted, err := s.count(t.row, stageOf)
		f := counted.at(rung)
		if f != nil && f.need <= enough {
			return f, nil
		}
		var tightErr error
		if tighter := s.placeAt(t.row, t.lowest()); !slices.Equal(tighter, stageOf) {
			counted, tightErr = s.count(t.row, tighter)
		}
		if tight := counted.at(t.lowest()); tight != nil && (f == nil || tight.need < f.need) {
			f = tight
		}
		return f, cmp.Or(tightErr, err)
	})
	promising := func(v variant, best *found) bool {
		// The same width with cuts deals whole nodes out of order too.
		redundant := v.width > 1 && v.cuts == noGroups && v.tiles == noTiles && !s.Passes.Only
		if redundant || s.weightsPerDevice(v) >= toBeat(best, v, true, enough) {
			return false
		}
		t := trials.of(v)
		return t.row == nil || t.lowest() < rungs && t.leastNeed(t.lowest()) < toBeat(best, v, true, enough)
	}
	return trials.best(variants, promising, func(v variant, f, best *found) bool {
		return f.need < toBeat(best, v, f.hasFewStages(), enough)
	})
}

// hasFewStages allows each device a second stage, as a tied table needs, and the host two.
func (p *Plan) hasFewStages() bool { return p.Program.Rounds <= 2*p.Devices+2 }

// toBeat returns what a plan of a later variant must need less than, to be taken in the place of best.
func toBeat(best *found, v variant, fewStages bool, enough int) int {
	if best == nil {
		return math.MaxInt
	}
	over := func(slack float64) int { return int(float64(best.need) / (1 + slack)) }
	switch fewStages = fewStages && v.width == 1; {
	case fewStages && !best.hasFewStages():
		return max(enough, int(float64(best.need)*(1+cutSlack)))
	case best.need <= enough:
		return 0
	case fewStages:
		return max(over(cutSlack), enough)
	case best.hasFewStages(), v.tiles != noTiles: // tiles copy weights, whatever the sizes
		return over(memorySlack)
	}
	return over(cutSlack)
}

// headrooms divide a device's memory for one try after another at a fast plan, until one is counted to fit.
var headrooms = []float64{1, 1.05, 1.15, 1.3}

// fastest returns the plan that fits with the least time for the goal. fitting, if not nil, is one that fits.
func (s *search) fastest(fitting *found) *found {
	m := s.modelFor(s.devices, s.Goal)
	bound := m.bound(s.Goal, s.devices)
	promising := func(v variant, best *found) bool {
		used := s.mostStages(v, s.devices) * v.width
		if s.Goal == Latency {
			used = v.width
		}
		hopeless := best != nil && (m.bound(s.Goal, used)*(1+timeSlack) >= best.value(s.Goal) || best.value(s.Goal) <= bound*(1+3*timeSlack))
		return !hopeless && (s.memory == nil || s.weightsPerDevice(v) <= slices.Max(s.memory))
	}
	faster := func(_ variant, f, best *found) bool {
		if best == nil {
			return fitting == nil || f.value(s.Goal) <= fitting.value(s.Goal)
		}
		return f.value(s.Goal)*(1+timeSlack) < best.value(s.Goal)
	}
	return cmp.Or(s.newTrials(s.fastestOf).best(s.variants(s.devices, s.Goal), promising, faster), fitting)
}

func (s *search) fastestOf(t *trial) (*found, error) {
	for _, headroom := range headrooms {
		s.offer(t.row, float64(s.Target.Largest())/headroom)
		place := t.leastTraffic // for one run, each further stage only adds transfers
		if s.Goal == Throughput {
			place = t.evenest
		}
		if f, err := s.count(t.row, place()); f == nil || f.Fits() {
			return f, err
		}
	}
	return nil, nil
}
