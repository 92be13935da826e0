package partition

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"sort"

	"github.com/onnxsplit/onnxsplit/internal/plan/program"
)

// Decide makes a plan. If none fits the target's memory, the error is a *NoFitError.
func Decide(ctx context.Context, r Request) (*Plan, error) {
	p, err := newPlanner(ctx, r)
	if err != nil {
		return nil, err
	}
	if r.Layout != nil {
		return p.applyLayout()
	}
	devices := r.Devices
	if devices == 0 {
		if devices, err = p.chooseDevices(); err != nil {
			return nil, err
		}
	}
	s, limit := p.on(devices), p.Target.Largest()
	var best *found
	if p.Goal == Memory {
		best = s.balanced()
	}
	if limit > 0 && (best == nil || !best.Fits() || devices > fewDevices) {
		fitting := p.fitting(devices)
		if fitting == nil {
			return nil, p.refuse(devices)
		}
		if best == nil || !best.Fits() {
			best = fitting
		}
	}
	if p.Goal != Memory {
		best = s.fastest(best)
	}
	return p.finish(best)
}

// finish completes the plan that a search chose. If there is none, it says why.
func (p *planner) finish(f *found) (*Plan, error) {
	if f == nil || p.ctx.Err() != nil {
		return nil, cmp.Or(p.ctx.Err(), p.failure)
	}
	f.Declined = f.row.declined
	err := f.row.complete(p.ctx, f.Plan)
	m := p.modelFor(f.Devices, p.Goal)
	if f.rate(p.Goal, m.bound(p.Goal, f.Devices)); p.Goal == Memory && f.row.turns > 1 {
		f.rate(Memory, float64(m.boundInTurn(f.Devices)))
	}
	return f.Plan, err
}

// mostDevices returns how many devices the target has.
func (p *planner) mostDevices() int {
	if len(p.Target.Memory) > 1 {
		return min(len(p.Target.Memory), MaxDevices)
	}
	return MaxDevices
}

// Up to fewDevices, a limit equal to the peak of the plan made without a limit is sure to be met. The ladder may miss
// that plan, so fittingAtOnce also makes it for each number of devices, which is too slow for more.
const fewDevices = 16

// fitting returns some plan that fits so many devices, or nil. It alone decides whether there is one.
func (p *planner) fitting(devices int) *found {
	if p.modelFor(devices, Memory).bound(Memory, devices) <= float64(p.Target.Largest()) {
		if f := p.fittingAtOnce(devices); f != nil {
			return f
		}
	}
	return p.fittingInTurn(devices)
}

// fittingAtOnce is fitting without tiles that run in turn.
func (p *planner) fittingAtOnce(devices int) *found {
	s, limit := p.on(devices), min(p.Target.Largest(), math.MaxInt/4)
	if f := s.least(limit+1, true); f != nil || len(p.Target.Memory) == 1 && s.least(int(float64(limit)*worstExcess*worstExcess), true) == nil {
		return f
	}
	for used := min(devices, fewDevices); used >= p.calledFor && p.modelFor(used, Memory).bound(Memory, used) <= float64(limit); used-- {
		if peaks, tried := p.unlimited[used]; tried && !(&Plan{Usage: program.Usage{Peaks: peaks}, Target: p.Target}).Fits() {
			continue
		}
		f := (&search{planner: p, devices: used, planned: devices}).balanced()
		if f != nil && f.Fits() {
			return f
		} else if f != nil {
			p.unlimited[used] = f.Peaks
		}
	}
	return nil
}

// chooseDevices returns as few as the memory, the pins and the cuts allow.
func (p *planner) chooseDevices() (int, error) {
	switch {
	case p.calledFor > p.mostDevices():
		return 0, fmt.Errorf("the pins and cuts need %d devices, but there are only %d", p.calledFor, p.mostDevices())
	case p.Target.Memory != nil:
		if devices := p.fewestFrom(p.calledFor); devices > 0 {
			return devices, nil
		}
		return 0, p.refuseAll()
	case len(p.pins)+len(p.cuts) == 0 && p.MaxTensor == 0:
		return 0, errors.New("say how far to split: give --devices, --memory or --target")
	}
	return p.calledFor, nil
}

// fewestFrom returns the fewest devices that fit, of so many or more, or 0 if no number does.
func (p *planner) fewestFrom(least int) int {
	limit, most := p.Target.Largest(), p.mostDevices()
	for most/2 >= max(slices.Max(widths), least) && !p.gainsFrom(most, Memory) {
		most /= 2
	}
	conceivable := func(devices int) bool { return p.modelFor(devices, Memory).boundInTurn(devices) <= limit }
	fits := func(devices int) bool {
		return conceivable(devices) && p.fitting(devices) != nil
	}
	if least > 1 || p.modelFor(2, Memory).minimum().stored > limit {
		least = max(least, 2)
		least += sort.Search(most+1-least, func(i int) bool { return conceivable(least + i) })
	}
	for leap := 1; least <= most && p.ctx.Err() == nil; leap *= 2 {
		if tried := min(least+leap-1, most); fits(tried) {
			return least + sort.Search(tried-least, func(i int) bool { return fits(least + i) })
		}
		least += leap
	}
	return 0
}
