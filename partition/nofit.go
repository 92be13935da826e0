package partition

import (
	"fmt"
	"strings"

	"github.com/dustin/go-humanize"
)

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
	remedy := fmt.Sprintf("--devices %d --memory %d (%s) would do", e.Devices, e.EnoughMemory, humanSize(e.EnoughMemory))
	if e.EnoughDevices > 0 {
		remedy += fmt.Sprintf(", and so would --devices %d with the memory as it is", e.EnoughDevices)
	} else if !e.planned {
		remedy += "; more devices of this size were not found to help"
	}
	return "the model does not fit: " + e.Cause + ". " + remedy
}

func humanSize(bytes int) string { return humanize.IBytes(uint64(bytes)) }

// noneFits explains that no number of devices was found to do. The weights alone may call for
// hundreds, so the remedy is also tried with as few as they would half fill.
func (p *planner) noneFits(m *costModel, plan *Plan) error {
	e := m.noFit(plan, nil)
	if devices := max(2*p.leastStored()/e.EnoughMemory+1, p.fewestCalledFor()); 2*devices <= plan.Devices {
		fewer, err := p.costFor(devices).bestPlan(p.ctx)
		if err != nil {
			return err
		}
		if peak := fewer.peak(); peak <= e.EnoughMemory {
			e.Devices, e.EnoughMemory = devices, peak
		}
	}
	return e
}

// noFit explains a plan that needs too much. larger, if not nil, is one with more devices that fits.
func (m *costModel) noFit(plan, larger *Plan) *NoFitError {
	e := &NoFitError{Devices: plan.Devices, EnoughMemory: plan.peak(), planned: m.Layout != nil}
	if larger != nil {
		e.EnoughDevices = larger.Devices
	}
	excess := func(d int) int { return plan.Peaks[d] - m.Target.Capacity(d) }
	total, worst := 0, 0
	for d := range plan.Devices {
		total += m.Target.Capacity(d)
		if excess(d) > excess(worst) {
			worst = d
		}
	}
	switch l := m.least.largest; {
	case l.bytes() > m.Target.Largest():
		e.Cause = fmt.Sprintf("%v needs %s of weights and %s of activations on one device, which has %s",
			l.task, humanSize(l.weights), humanSize(l.activations), humanSize(m.Target.Largest()))
	case m.least.stored > total:
		e.Cause = fmt.Sprintf("its weights take %s, and the devices have %s in all", humanSize(m.least.stored), humanSize(total))
	default:
		e.Cause = fmt.Sprintf("in the best plan found, device %d needs %s and has %s%s",
			worst, humanSize(plan.Peaks[worst]), humanSize(m.Target.Capacity(worst)), m.heaviestOn(plan, worst))
	}
	return e
}

// heaviestOn names the whole node that takes most on a device, with the reason why it is whole.
func (m *costModel) heaviestOn(plan *Plan, device int) string {
	var heaviest *task
	most := 0
	for _, t := range m.tasks {
		bytes := t.held + t.live + storedOf(t.needs)
		if home, ok := plan.Home[t.Node]; ok && home == device && bytes > most {
			heaviest, most = t, bytes
		}
	}
	if heaviest == nil {
		return ""
	}
	words := []string{fmt.Sprintf(", of which %s for %v", humanSize(most), heaviest)}
	for _, declined := range m.declined {
		if declined.Node == heaviest.Node {
			words = append(words, "which stays whole as "+declined.Reason)
		}
	}
	return strings.Join(words, ", ")
}
