package program

import (
	"maps"
	"slices"
)

// Usage is what a program takes, in bytes. Peaks are the most over the scenarios, and the rest are
// those of the scenario with the highest peak.
type Usage struct {
	Weights, Peaks []int // by device; a peak includes the weights
	State          []int // by device, at its full size, which the peak includes too
	Sent, Received []int // by device
	Traffic        int
	Flows          []Flow // that add up to Traffic
	Scenario       int
}

// Flow is the bytes that one stage gets from an earlier one on another device. A value counts once
// for each device, at the first stage there that reads it.
type Flow struct {
	From  int
	To    int
	Bytes int
}

// ONNX Runtime's own tables, as measured on stages of GPT-2 and BERT after a run. A device is promised TableAllowance
// beside its limit, and what goes beyond that counts towards its peak.
const (
	NodeBytes      = 8 << 10
	SessionBytes   = 128 << 10
	processBytes   = 3 << 20
	TableAllowance = 8 << 20

	// earlyNodes is how many take half as much again, in heap that the later ones reuse.
	earlyNodes = 1024
)

// Tables returns what the tables of a device with so many nodes and stages count towards its peak.
func Tables(nodes, stages int) int {
	return max(nodes*NodeBytes+min(nodes, earlyNodes)*NodeBytes/2+stages*SessionBytes+processBytes-TableAllowance, 0)
}

// Count works out what the stages of a scheduled program take.
func (p *Program) Count() Usage {
	each := func() []int { return make([]int, p.Devices) }
	u, highest := Usage{Weights: each(), Peaks: each(), State: each(), Sent: each(), Received: each()}, -1
	for device, d := range p.lines {
		fixed := max(d.counted, d.mapped+d.folded) + Tables(d.nodes, d.stages)
		u.Weights[device] = d.stored
		for scenario, peak := range d.peaks() {
			u.Peaks[device] = max(u.Peaks[device], fixed+peak, d.stored)
			if fixed+peak > highest {
				highest, u.Scenario = fixed+peak, scenario
			}
		}
	}
	for _, s := range p.State {
		for _, piece := range s.Pieces {
			u.State[piece.Device] += max(piece.In.Most, piece.Out.Most)
		}
	}
	u.Flows = p.flows(u.Scenario, true)
	for _, flow := range u.Flows {
		u.Traffic += flow.Bytes
		u.Sent[p.Stages[flow.From].Device] += flow.Bytes
		u.Received[p.Stages[flow.To].Device] += flow.Bytes
	}
	return u
}

// lines follows each device, under each habit that makes a difference. ONNX Runtime makes new nodes of convolutions,
// several times over, and each time that turns the order of their branches round.
func (p *Program) lines(yield func(device int, d *deviceLine) bool) {
	all := []habits{{}}
	vary := func(matters func(*Step) bool, set func(*habits)) {
		if slices.ContainsFunc(p.Steps, matters) {
			for _, h := range all {
				set(&h)
				all = append(all, h)
			}
		}
	}
	vary(func(s *Step) bool { return s.WritesBlocks }, func(h *habits) { h.mirrored = true })
	vary(func(s *Step) bool { return s.NarrowOnly }, func(h *habits) { h.wide = true })
	vary(func(s *Step) bool { return s.BecomesGemm }, func(h *habits) { h.gemms = true })
	for _, h := range all {
		t := p.newTimeline()
		t.habits = h
		for device := range p.Devices {
			if !yield(device, t.follow(device)) {
				return
			}
		}
	}
}

// flows lists what passes between devices, by the stage that receives it. With inputs, what comes from
// the host arrives at its first reader, which passes it on.
func (p *Program) flows(scenario int, inputs bool) (flows []Flow) {
	type arrival struct{ buffer, device int }
	arrived, origin := map[arrival]bool{}, map[*Buffer]int{}
	for i, stage := range p.Stages {
		if stage.Device == Host {
			continue
		}
		inflow := map[int]int{} // by the stage that it comes from
		for _, s := range stage.Steps {
			for b := range s.reads {
				if b.IsWeight() || b.Maker != nil && b.Maker.Device == stage.Device || arrived[arrival{b.id, stage.Device}] {
					continue
				}
				arrived[arrival{b.id, stage.Device}] = true
				if b.Maker != nil && b.Maker.Device != Host {
					inflow[b.Maker.stage] += b.passing(scenario)
				} else if from, ok := origin[b]; ok {
					inflow[from] += b.passing(scenario)
				} else if inputs {
					origin[b] = i
				}
			}
		}
		for _, from := range slices.Sorted(maps.Keys(inflow)) {
			flows = append(flows, Flow{from, i, inflow[from]})
		}
	}
	return flows
}

// passing returns the bytes of a buffer on its way between stages.
func (b *Buffer) passing(scenario int) int {
	if b.Passage == Widened {
		return 2 * b.Bytes[scenario]
	}
	return b.Bytes[scenario]
}

// Load is what the steps of one task take.
type Load struct {
	Held    int     // through the run, on all devices together: weights, and the model's inputs and outputs
	Tables  int     // of the runtime, on all devices together
	Live    int     // the most other activations on any device while they run
	Seconds float64 // on all devices together
}

// TableShare returns how much of their tables count towards the peaks of so many devices, which run a program
// with the given loads. The fullest is taken to have twice its share of the nodes.
//
// Unless they count in full, they count for no more than a quarter of all that is held. An accelerator leaves them on
// its host, and whoever gives devices alone wants the weights spread.
func TableShare(loads []Load, devices int, inFull bool) float64 {
	tables, held := 1, 0
	for _, load := range loads {
		tables, held = tables+load.Tables, held+load.Held
	}
	share := max(1-float64((TableAllowance-processBytes)*devices)/float64(2*tables), 0)
	if inFull {
		return share
	}
	return min(share, float64(held)/4/float64(tables))
}

// Loads divides what Count and Time add up among so many tasks.
func (p *Program) Loads(tasks int) []Load {
	loads, t := make([]Load, max(tasks, 1)), p.newTimeline() // what no step causes goes to the first
	for _, s := range p.Steps {
		if s.Device != Host {
			loads[s.Task].Seconds += s.Seconds
			loads[s.Task].Tables += (1 + s.MoreNodes) * NodeBytes
		}
	}
	for _, stage := range p.Stages[1:] {
		loads[stage.Steps[0].Task].Tables += SessionBytes
	}
	for device := range p.Devices {
		d := t.follow(device)
		for _, c := range d.fixed {
			loads[c.task].Held += c.bytes
		}
		for _, h := range d.holdings {
			if h.lasting {
				loads[h.task].Held += h.bytes.Most()
			}
		}
		for scenario := range d.scenarios {
			live := d.live(scenario, func(h *holding) bool { return !h.lasting && !h.early })
			for at, s := range d.steps {
				loads[s.Task].Live = max(loads[s.Task].Live, live[at])
			}
		}
	}
	return loads
}
