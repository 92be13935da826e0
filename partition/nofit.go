package partition

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/onnxsplit/onnxsplit/ir"
)

// NoFitError says that no plan was found within the target's memory, and what would do.
type NoFitError struct {
	Cause   string `json:"too_large"`
	Devices int    `json:"devices"`

	// EnoughMemory would do for each of Devices, and EnoughDevices with the target's memory. That is 0
	// if no number was found to.
	EnoughMemory  int `json:"enough_memory_bytes"`
	EnoughDevices int `json:"enough_devices,omitempty"`

	// Least is the plan that needs EnoughMemory.
	Least *Plan `json:"-"`

	planned bool // an earlier plan set the number of devices
}

func (e *NoFitError) Error() string {
	remedy := fmt.Sprintf("--devices %d --memory %d (%s) would do", e.Devices, e.EnoughMemory, humanSize(e.EnoughMemory))
	if e.EnoughDevices > 0 {
		remedy += fmt.Sprintf(", and so would --devices %d with the memory as it is", e.EnoughDevices)
	} else if !e.planned {
		remedy += "; more devices of this size were not found to help"
	}
	return "the model does not fit: " + e.Cause + ". " + remedy
}

func humanSize(bytes int) string { return humanize.IBytes(uint64(bytes)) }

// Reconsider is for a plan that was counted to fit, but whose stages turned out not to. It returns the refusal
// for that many devices, whose Least may yet fit.
func Reconsider(ctx context.Context, r Request, plan *Plan) error {
	p, err := newPlanner(ctx, r)
	switch {
	case err != nil:
		return err
	case r.Layout != nil:
		return p.modelWith(plan.passes, plan.chosenFor, plan.goal).noFit(plan, plan.peak())
	}
	return p.refuse(plan.Devices)
}

// refuse explains that so many devices do not do.
func (p *planner) refuse(devices int) error {
	e, err := p.remedy(devices)
	if err != nil {
		return err
	}
	e.EnoughDevices = p.fewestFrom(devices + 1)
	return cmp.Or[error](p.ctx.Err(), e)
}

// refuseAll explains that no number of devices does. The remedy names the fewest devices, by doubling, whose bound
// is within memorySlack of the lowest.
func (p *planner) refuseAll() error {
	m, most, devices := p.modelFor(2, Memory), min(p.mostDevices(), max(slices.Max(widths), p.calledFor)), p.calledFor
	for devices < most && m.bound(Memory, devices) > (1+memorySlack)*m.bound(Memory, most) {
		devices = min(2*devices, most)
	}
	e, err := p.remedy(devices)
	return cmp.Or[error](err, e)
}

// remedy finds the least memory that does for each of so many devices.
func (p *planner) remedy(devices int) (*NoFitError, error) {
	s := &search{planner: p, devices: devices, planned: devices}
	least := s.least(math.MaxInt, false)
	if least != nil && devices <= fewDevices { // as in fittingAtOnce
		if f := s.balanced(); f != nil && f.peak() < least.need && float64(least.need) < float64(f.peak())*worstExcess*worstExcess {
			least, f.need = f, f.peak()
		}
	}
	plan, err := p.finish(least)
	if err != nil {
		return nil, err
	}
	return least.row.noFit(plan, least.need), nil
}

// noFit explains a plan that needs too much.
func (m *model) noFit(plan *Plan, enough int) *NoFitError {
	e := &NoFitError{Devices: plan.Devices, EnoughMemory: enough, Least: plan, planned: m.Layout != nil}
	excess := func(d int) int { return plan.Peaks[d] - m.Target.Capacity(d) }
	total, worst := 0, 0
	for d := range plan.Devices {
		total += m.Target.Capacity(d)
		if excess(d) > excess(worst) {
			worst = d
		}
	}
	var largest nodeNeed
	for _, n := range m.minimum().nodes {
		if n.parts == 1 && (largest.task == nil || n.onOne(1) > largest.onOne(1)) {
			largest = n
		}
	}
	switch {
	case largest.task != nil && largest.onOne(1) > m.Target.Largest():
		e.Cause = fmt.Sprintf("%v needs %s of weights and %s of activations on one device, which has %s",
			largest.task, humanSize(largest.weights), humanSize(largest.floor), humanSize(m.Target.Largest()))
	case m.minimum().stored > total:
		e.Cause = fmt.Sprintf("its weights take %s, and the devices have %s in all", humanSize(m.minimum().stored), humanSize(total))
	default:
		e.Cause = fmt.Sprintf("in the best plan found, device %d needs %s and has %s%s",
			worst, humanSize(max(plan.Peaks[worst], enough)), humanSize(m.Target.Capacity(worst)), m.heaviestOn(plan, worst))
	}
	return e
}

// heaviestOn names the whole node that takes most on a device, with the reason why it is whole.
func (m *model) heaviestOn(plan *Plan, device int) string {
	var heaviest *task
	most, tiled := 0, map[*ir.Node]bool{}
	for _, tiling := range plan.Tilings {
		for _, member := range tiling.Members {
			tiled[member.Node] = true
		}
	}
	for _, t := range m.tasks {
		bytes := t.inner + bytesOf(t.needs) + bytesOf(t.makes)
		if home, ok := plan.Home[t.Node]; ok && !tiled[t.Node] && home.First <= device && device < home.First+home.Count && bytes > most {
			heaviest, most = t, bytes
		}
	}
	if heaviest == nil {
		return ""
	}
	words := []string{fmt.Sprintf(", of which %s for %v", humanSize(most), heaviest)}
	for _, declined := range plan.Declined {
		if declined.Node == heaviest.Node {
			words = append(words, "which stays whole as "+declined.Reason)
		}
	}
	return strings.Join(words, ", ")
}
