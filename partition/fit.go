package partition

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/dustin/go-humanize"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/partition/target"
)

// MaxDevices is the most devices that a plan has.
const MaxDevices = 1024

// NoFitError says that no plan was found within the target's memory, and what would do.
type NoFitError struct {
	Cause   string `json:"too_large"`
	Devices int    `json:"devices"`

	// EnoughMemory would do for each of Devices, and EnoughDevices with the target's memory. That is 0
	// if no number was found to.
	EnoughMemory  int `json:"enough_memory_bytes"`
	EnoughDevices int `json:"enough_devices,omitempty"`

	planned bool // an earlier plan set the number of devices
}

func (e *NoFitError) Error() string {
	remedy := fmt.Sprintf("--devices %d --memory %d (%s) would do", e.Devices, e.EnoughMemory, size(e.EnoughMemory))
	if e.EnoughDevices > 0 {
		remedy += fmt.Sprintf(", and so would --devices %d with the memory as it is", e.EnoughDevices)
	} else if !e.planned {
		remedy += "; more devices of this size were not found to help"
	}
	return "the model does not fit: " + e.Cause + ". " + remedy
}

func size(bytes int) string { return humanize.IBytes(uint64(bytes)) }

// planner makes plans for one request, on any number of devices.
type planner struct {
	Request
	ctx  context.Context
	pins map[*ir.Node]int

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
	p = &planner{Request: r, ctx: ctx, sparse: map[bool]sparseProducts{}}
	p.leastStored = sync.OnceValue(func() int { return p.model(2).leastStored() })
	if r.Devices > p.most() {
		return nil, fmt.Errorf("%d devices are asked for, but the memory of only %d is given", r.Devices, p.most())
	}
	if _, _, err = r.decoders(nil); err != nil {
		return nil, err
	}
	if p.cuts, err = cutsOf(r); err == nil {
		p.pins, err = pinsOf(p.Request)
	}
	return p, err
}

// most returns how many devices the target has.
func (p *planner) most() int {
	if len(p.Target.Memory) > 1 {
		return min(len(p.Target.Memory), MaxDevices)
	}
	return MaxDevices
}

func (p *planner) model(devices int) *model {
	r := p.Request
	r.Devices = devices
	r.products = memo(p.sparse, devices == 1, func(bool) sparseProducts { return findSparse(r) })
	return newModel(r, p.pins)
}

func (p *planner) decide() (*Plan, error) {
	if p.Layout != nil {
		return p.apply()
	}
	devices := p.Devices
	if devices == 0 {
		if p.Target.Memory == nil && len(p.pins)+len(p.cuts) == 0 {
			return nil, errors.New("say how far to split: give --devices, --memory or --target")
		}
		if devices = p.fewestConceivable(); devices > p.most() {
			return nil, fmt.Errorf("the pins and cuts need %d devices, but there are only %d", devices, p.most())
		}
	}
	m := p.model(devices)
	plan, err := m.best(p.ctx)
	if err != nil {
		return nil, err
	}
	if !fits(plan, p.Target) {
		larger, err := p.fewestAbove(plan)
		if err != nil {
			return nil, err
		}
		if p.Devices == 0 && larger == nil {
			return nil, p.noneFits(m, plan)
		}
		if p.Devices > 0 {
			return nil, m.noFit(plan, larger)
		}
		plan = larger
	}
	return plan, checkCuts(plan, p.cuts)
}

// fewestCalledFor returns the devices that the pins and the cuts call for.
func (p *planner) fewestCalledFor() int {
	devices, cutsBefore := 1, map[*ir.Node]int{}
	for _, n := range p.Graph.Nodes {
		for _, v := range n.Reads() {
			before := cutsBefore[v.Producer()]
			if slices.Contains(p.cuts, v) {
				before++
			}
			cutsBefore[n], devices = max(cutsBefore[n], before), max(devices, before+1)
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
	for ; stored > 0 && enough < p.most(); enough++ {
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
	for leap := 1; tooFew < p.most() && (found == nil || found.Devices > tooFew+1); leap *= 2 {
		peak, devices := slices.Max(failed.Peaks), 2*tooFew
		room := capacity - (peak - stored/failed.Devices)
		if found != nil {
			devices = (tooFew + found.Devices) / 2
		} else if room > 0 {
			devices = min(devices, max(stored/room+1, tooFew+leap))
		}
		m := p.model(min(devices, p.most()))
		if largest, _ := m.largestLumps(); largest.weights+largest.activations > capacity {
			break
		}
		plan, err := m.best(p.ctx)
		switch {
		case err != nil:
			return nil, err
		case fits(plan, p.Target):
			found = plan
		case found == nil && room <= 0 && plan.Devices >= trendDevices && 2*slices.Max(plan.Peaks)-peak > capacity:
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

// noneFits explains that no number of devices was found to do. The weights alone may call for
// hundreds, so the remedy is also tried with as few as they would half fill.
func (p *planner) noneFits(m *model, plan *Plan) error {
	e := m.noFit(plan, nil)
	if devices := max(2*p.leastStored()/e.EnoughMemory+1, p.fewestCalledFor()); 2*devices <= plan.Devices {
		fewer, err := p.model(devices).best(p.ctx)
		if err != nil {
			return err
		}
		if peak := slices.Max(fewer.Peaks); peak <= e.EnoughMemory {
			e.Devices, e.EnoughMemory = devices, peak
		}
	}
	return e
}

// noFit explains a plan that needs too much. larger, if not nil, is one with more devices that fits.
func (m *model) noFit(plan, larger *Plan) *NoFitError {
	e := &NoFitError{Devices: plan.Devices, EnoughMemory: slices.Max(plan.Peaks), planned: m.Layout != nil}
	if larger != nil {
		e.EnoughDevices = larger.Devices
	}
	total, worst := 0, 0
	for d, peak := range plan.Peaks {
		if total += m.Target.Capacity(d); peak-m.Target.Capacity(d) > plan.Peaks[worst]-m.Target.Capacity(worst) {
			worst = d
		}
	}
	switch l, _ := m.largestLumps(); {
	case l.weights+l.activations > m.Target.Largest():
		e.Cause = fmt.Sprintf("%v needs %s of weights and %s of activations on one device, which has %s",
			l.task, size(l.weights), size(l.activations), size(m.Target.Largest()))
	case m.leastStored() > total:
		e.Cause = fmt.Sprintf("its weights take %s, and the devices have %s in all", size(m.leastStored()), size(total))
	default:
		e.Cause = fmt.Sprintf("in the best plan found, device %d needs %s and has %s%s",
			worst, size(plan.Peaks[worst]), size(m.Target.Capacity(worst)), m.heaviestOn(plan, worst))
	}
	return e
}

// heaviestOn names the whole node that takes most on a device, with the reason why it is whole.
func (m *model) heaviestOn(plan *Plan, device int) string {
	var heaviest *task
	most := 0
	for _, t := range m.tasks {
		bytes := t.held + t.live
		for _, v := range t.needs {
			if v.Weight != nil {
				bytes += v.Weight.Size()
			}
		}
		if home, ok := plan.Home[t.Node]; ok && home == device && bytes > most {
			heaviest, most = t, bytes
		}
	}
	if heaviest == nil {
		return ""
	}
	words := []string{fmt.Sprintf(", of which %s for %v", size(most), heaviest)}
	for _, declined := range m.declined {
		if declined.Node == heaviest.Node {
			words = append(words, "which stays whole as "+declined.Reason)
		}
	}
	return strings.Join(words, ", ")
}
