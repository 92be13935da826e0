package partition

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/partition/target"
)

// Decide makes a plan. If none fits the target's memory, the error is a *NoFitError.
func Decide(ctx context.Context, r Request) (*Plan, error) {
	p, err := newPlanner(ctx, r)
	if err != nil {
		return nil, err
	}
	var plan *Plan
	switch {
	case r.Layout != nil:
		return p.applyLayout()
	case r.Devices > 0:
		plan, err = p.onGivenDevices()
	default:
		plan, err = p.onFewestDevices()
	}
	if err != nil {
		return nil, err
	}
	return plan, checkCuts(plan, p.cuts)
}

// setting is a request that was checked, with what follows from it before anything is costed.
type setting struct {
	Request
	views    *Views
	pins     map[*ir.Node]int
	cuts     []*ir.Value
	products sparseProducts
}

// planner makes plans for one request, on any number of devices.
type planner struct {
	setting
	ctx context.Context

	sparse      map[bool]sparseProducts // by whether there is one device
	leastStored func() int              // on any number of devices
}

func newPlanner(ctx context.Context, r Request) (p *planner, err error) {
	if r.Target.Link == 0 {
		memory := r.Target.Memory
		r.Target = target.Default()
		r.Target.Memory = memory
	}
	if r.Devices < 0 || r.Devices > MaxDevices {
		return nil, fmt.Errorf("the number of devices must be from 1 to %d, not %d", MaxDevices, r.Devices)
	}
	p = &planner{setting: setting{Request: r, views: FindViews(r.Graph, r.Facts)}, ctx: ctx, sparse: map[bool]sparseProducts{}}
	p.leastStored = sync.OnceValue(func() int { return p.costFor(2).least.stored })
	if r.Devices > p.mostDevices() {
		return nil, fmt.Errorf("%d devices are asked for, but the memory of only %d is given", r.Devices, p.mostDevices())
	}
	if _, _, err = r.decoders(nil); err != nil {
		return nil, err
	}
	if p.cuts, err = cutsOf(r); err != nil {
		return nil, err
	}
	p.pins, err = pinsOf(p.setting)
	return p, err
}

// costFor returns the cost model for a number of devices.
func (p *planner) costFor(devices int) *costModel {
	s := p.setting
	s.Devices = devices
	s.products = memo(p.sparse, devices == 1, func(bool) sparseProducts { return findSparse(s.Request, s.views) })
	return newCostModel(s, s.Sized)
}

// onGivenDevices plans for the number of devices in the request.
func (p *planner) onGivenDevices() (*Plan, error) {
	m := p.costFor(p.Devices)
	plan, err := m.bestPlan(p.ctx)
	if err == nil {
		plan, err = p.orOnFewer(m, plan)
	}
	if err != nil || plan.fits(p.Target) {
		return plan, err
	}
	larger, err := p.fewestAbove(plan)
	if err != nil {
		return nil, err
	}
	return nil, m.noFit(plan, larger)
}

// onFewestDevices plans for as few as the memory, the pins and the cuts allow.
func (p *planner) onFewestDevices() (*Plan, error) {
	if p.Target.Memory == nil && len(p.pins)+len(p.cuts) == 0 {
		return nil, errors.New("say how far to split: give --devices, --memory or --target")
	}
	devices := p.fewestConceivable()
	if devices > p.mostDevices() {
		return nil, fmt.Errorf("the pins and cuts need %d devices, but there are only %d", devices, p.mostDevices())
	}
	m := p.costFor(devices)
	plan, err := m.bestPlan(p.ctx)
	if err != nil || plan.fits(p.Target) {
		return plan, err
	}
	if larger, err := p.fewestAbove(plan); err != nil || larger != nil {
		return larger, err
	}
	return nil, p.noneFits(m, plan)
}
