package program

import "github.com/onnxsplit/onnxsplit/tensor"

// CountTogether works out what scheduled programs take on the same devices. All are loaded, and each holds its inputs,
// outputs and state, but a device runs one at a time. Buffers with one Weight lie in one place of a device's file.
func CountTogether(programs []*Program) Usage {
	devices := programs[0].Devices
	each := func() []int { return make([]int, devices) }
	u := Usage{Weights: each(), Peaks: each(), State: each(), Sent: each(), Received: each()}
	running := each() // the most that one program takes beyond what it holds while it waits
	for _, p := range programs {
		own, waiting, peaks := p.Count(), each(), each()
		for device, d := range p.lines {
			for scenario, peak := range d.peaks() {
				live := d.live(scenario, func(h *holding) bool { return h.lasting })
				waiting[device], peaks[device] = max(waiting[device], live[max(len(d.steps)-1, 0)]), max(peaks[device], peak)
			}
		}
		for device := range devices {
			running[device] = max(running[device], peaks[device]-waiting[device])
			u.Peaks[device] += waiting[device]
			u.State[device] += own.State[device]
			u.Sent[device] += own.Sent[device]
			u.Received[device] += own.Received[device]
		}
		u.Traffic += own.Traffic
	}
	for device := range devices {
		d := loaded(programs, device)
		u.Weights[device] = d.stored
		u.Peaks[device] = max(u.Peaks[device]+running[device]+max(d.counted, d.mapped+d.folded)+Tables(d.nodes, d.stages), d.stored)
	}
	return u
}

// loaded adds up what the stages of all programs take of a device before any runs.
func loaded(programs []*Program, device int) (sum deviceLine) {
	stored, mapped := map[*tensor.Weight]bool{}, map[*tensor.Weight]bool{}
	for _, p := range programs {
		t := p.newTimeline()
		d, seen := t.follow(device), map[*Buffer]bool{}
		sum.stored, sum.counted, sum.mapped = sum.stored+d.stored, sum.counted+d.counted, sum.mapped+d.mapped
		sum.folded, sum.nodes, sum.stages = sum.folded+d.folded, sum.nodes+d.nodes, sum.stages+d.stages
		for _, s := range p.Steps {
			for b := range s.reads {
				state, w := t.state[b.id], b.Value.Weight
				if !b.IsWeight() || state.device != device+1 || seen[b] {
					continue
				}
				if stored[w] {
					sum.stored, sum.counted = sum.stored-b.Most, sum.counted-counted(b)
				}
				if mapped[w] && state.isMapped {
					sum.mapped -= counted(b)
				}
				seen[b], stored[w], mapped[w] = true, true, mapped[w] || state.isMapped
			}
		}
	}
	return sum
}
