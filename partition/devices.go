package partition

import (
	"errors"
	"math/bits"
	"slices"

	"github.com/onnxsplit/onnxsplit/ir"
)

// mostDevices returns how many devices the target has.
func (p *planner) mostDevices() int {
	if len(p.Target.Memory) > 1 {
		return min(len(p.Target.Memory), MaxDevices)
	}
	return MaxDevices
}

// fewestCalledFor returns the devices that the pins and the cuts call for.
func (p *planner) fewestCalledFor() int {
	devices := 1
	cutsBefore := map[*ir.Node]int{} // the most on any path to a node
	for _, n := range p.Graph.Nodes {
		for _, v := range n.Reads() {
			before := cutsBefore[v.Producer()]
			if slices.Contains(p.cuts, v) {
				before++
			}
			cutsBefore[n] = max(cutsBefore[n], before)
			devices = max(devices, before+1)
		}
	}
	for _, device := range p.pins {
		devices = max(devices, device+1)
	}
	return devices
}

// fewestConceivable also counts those that the weights fill.
func (p *planner) fewestConceivable() int {
	devices := p.fewestCalledFor()
	if p.Target.Memory == nil {
		return devices
	}
	stored, enough := p.leastStored()-p.Target.Capacity(0), 1
	for ; stored > 0 && enough < p.mostDevices(); enough++ {
		stored -= p.Target.Capacity(enough)
	}
	return max(devices, enough)
}

// fewestAbove returns the plan with the fewest devices that fits, of more than one that does not.
// It takes a peak to be a share of the weights and a rest, and goes to where that would fit; from a
// plan that fits it halves its way back. It returns nil if the rest alone stays too large.
func (p *planner) fewestAbove(failed *Plan) (found *Plan, err error) {
	stored, capacity := p.leastStored(), p.Target.Largest()
	tooFew := max(failed.Devices, p.fewestConceivable()-1)
	for leap := 1; tooFew < p.mostDevices() && (found == nil || found.Devices > tooFew+1); leap *= 2 {
		peak, devices := failed.peak(), 2*tooFew
		room := capacity - (peak - stored/failed.Devices) // for weights
		if found != nil {
			devices = (tooFew + found.Devices) / 2
		} else if room > 0 {
			devices = min(devices, max(stored/room+1, tooFew+leap))
		}
		m := p.costFor(min(devices, p.mostDevices()))
		if m.least.largest.bytes() > capacity {
			break
		}
		plan, err := m.bestPlan(p.ctx)
		switch {
		case err != nil:
			return nil, err
		case plan.fits(p.Target):
			found = plan
		case found == nil && room <= 0 && plan.Devices >= trendDevices && 2*plan.peak()-peak > capacity:
			return nil, nil // doubling again and again would gain as much once more
		default:
			failed, tooFew = plan, plan.Devices
		}
	}
	return found, nil
}

// trendDevices is how many devices it takes for a trend to show. With fewer, what a split adds may
// hide what it saves.
const trendDevices = 16

// manyDevices is the number above which parts get so small that the search's estimates may mislead it.
const manyDevices = 8

// orOnFewer returns the plan, or a clearly better one that leaves some of many devices idle. It tries
// the powers of two, downwards, for as long as their bound leaves room for a gain.
func (p *planner) orOnFewer(m *costModel, plan *Plan) (*Plan, error) {
	if m.Devices <= manyDevices || plan.WeightsOnly || len(m.Passes.Named) > 0 { // named passes cut over all devices
		return plan, nil
	}
	best, bestModel := plan, m
	fewest := max(p.fewestCalledFor(), 2)
	for devices := 1 << (bits.Len(uint(m.Devices-1)) - 1); devices >= fewest; devices /= 2 {
		goal, toBeat := p.toBeat(best)
		if m.bound(goal, devices) >= toBeat {
			break
		}
		fewer := p.costFor(devices)
		other, err := fewer.bestPlan(p.ctx)
		if errors.Is(err, errTooManyCuts) {
			break
		} else if err != nil {
			return nil, err
		}
		fits, bestFits := other.fits(p.Target), best.fits(p.Target)
		if checkCuts(other, p.cuts) == nil && (fits && !bestFits || fits == bestFits && other.value(goal) < toBeat) {
			best, bestModel = other, fewer
		}
	}
	if best == plan {
		return plan, nil
	}
	widened := &Plan{Devices: m.Devices, Home: best.Home, Splits: best.Splits, chosenFor: best.Devices}
	widened.Peaks = append(best.Peaks, make([]int, m.Devices-best.Devices)...)
	err := bestModel.complete(p.ctx, widened)
	widened.Quality = bestModel.quality(widened)
	return widened, err
}

// toBeat returns what another plan must be under to replace this one: by the goal's slack, or if this
// one does not fit, in memory by any amount.
func (p *planner) toBeat(plan *Plan) (Goal, float64) {
	if !plan.fits(p.Target) {
		return Memory, plan.value(Memory)
	}
	return p.Goal, plan.value(p.Goal) / (1 + effortFor(p.Goal).slack)
}
