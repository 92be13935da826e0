package placement

import (
	"cmp"
	"math"
	"slices"
)

// state is a cut that the first devices can hold, with the way there.
type state struct {
	*cut
	from    *state
	traffic int
	value   float64
}

// sweep goes along the row of devices under one limit on the goal.
type sweep struct {
	*search
	*cutSet
	furthest bool      // of the cuts that a device can end at, only the last need be followed
	times    []float64 // the most that each device may spend in all
	memories []int     // and hold at its peak
}

func (s *search) sweep(c *cutSet, limit float64) *sweep {
	p := &sweep{search: s, cutSet: c}
	for _, d := range s.w.Devices {
		time, memory := limit, cmp.Or(d.Capacity, math.MaxInt/(len(s.w.Devices)+1))
		if s.Goal == Memory {
			time = math.Inf(1)
			if limit < float64(memory) {
				memory = int(limit)
			}
		}
		p.times, p.memories = append(p.times, time), append(p.memories, memory)
	}
	return p
}

// fit returns a placement whose value is within limit, or nil if the cuts allow none. With no
// limit it always finishes, so that there is a placement however small the budget.
func (s *search) fit(c *cutSet, limit float64) (device []int, finished bool) {
	p := s.sweep(c, limit)
	p.furthest = c.nested && s.Goal == Memory && len(c.Apart) == 0
	return p.run(!math.IsInf(limit, 1), func(d int, to *cut, candidates []state) (state, bool) {
		for i := len(candidates) - 1; i >= 0; i-- {
			if _, ok := p.stage(d, candidates[i].cut, to); ok {
				return state{cut: to, from: &candidates[i]}, true
			}
		}
		return state{}, false
	})
}

// quieten finds the least traffic that the cuts allow within limit, and with that the least value.
func (s *search) quieten(c *cutSet, limit float64) {
	p := s.sweep(c, limit)
	device, _ := p.run(true, func(d int, to *cut, candidates []state) (state, bool) {
		best := state{cut: to, traffic: s.best.Traffic, value: math.Inf(1)}
		p.steps -= len(candidates) / 4
		for i := range candidates {
			from := &candidates[i]
			if from.traffic > best.traffic {
				continue
			}
			_, traffic := p.received(d, from.cut, to)
			if traffic += from.traffic; traffic > best.traffic || traffic == best.traffic && from.value >= best.value {
				continue
			}
			load, ok := p.stage(d, from.cut, to)
			if value := max(from.value, s.Goal.measure(load)); ok && (traffic < best.traffic || value < best.value) {
				best = state{to, from, traffic, value}
			}
		}
		return best, best.from != nil
	})
	if device != nil {
		s.adopt(c.expand(device))
	}
}

// run calls reach for each device and each cut that may follow it, with the states that may lie
// one device before. Most cuts are ruled out at once: too much is before them, or too much is left.
func (p *sweep) run(budgeted bool, reach func(d int, to *cut, candidates []state) (state, bool)) (device []int, finished bool) {
	devices, whole := p.w.Devices, p.list[len(p.list)-1]
	rounding := whole.time * precision / 16
	rooms, later := make([]Node, len(devices)), make([]Node, len(devices)+1)
	for d, device := range slices.Backward(devices) {
		rooms[d] = Node{Time: p.times[d] - device.Taken.Time + rounding, Memory: p.memories[d] - device.Taken.Peak()}
		if later[d] = later[d+1].Add(rooms[d]); rooms[d].Time < 0 || rooms[d].Memory < 0 {
			return nil, true
		}
	}
	states := []state{{cut: &cut{}}}
	for d, room := range rooms {
		least, most := Node{Time: whole.time - later[d+1].Time, Memory: whole.memory - later[d+1].Memory}, Node{}
		for _, s := range states {
			most.Time, most.Memory = max(most.Time, s.time+room.Time), max(most.Memory, s.memory+room.Memory)
		}
		targets := p.list[p.seek(p.Goal.measure(least)-rounding):]
		if d == len(devices)-1 {
			targets = []*cut{whole}
		}
		next, lo, hi := make([]state, 0, len(states)), 0, 0
		for _, to := range targets {
			if p.steps--; budgeted && p.steps < 0 {
				return nil, false
			}
			if to.progress > p.Goal.measure(most)+rounding {
				break
			}
			if to.time < least.Time || to.time > most.Time || to.memory < least.Memory || to.memory > most.Memory {
				continue
			}
			for hi < len(states) && states[hi].progress <= to.progress+rounding {
				hi++
			}
			for lo < hi && states[lo].progress < to.progress-p.Goal.measure(room) {
				lo++
			}
			if s, ok := reach(d, to, states[lo:hi]); ok {
				next = append(next, s)
			}
		}
		if states = next; len(states) == 0 {
			return nil, true
		}
		if p.furthest {
			states = states[len(states)-1:]
		}
	}
	after := make([]*cut, len(devices))
	for d, s := len(after)-1, &states[0]; d >= 0; d, s = d-1, s.from {
		after[d] = s.cut
	}
	return p.devices(after), true
}

// seek returns the place of the first cut with at least so much progress.
func (p *sweep) seek(progress float64) int {
	at, _ := slices.BinarySearchFunc(p.list, progress, func(c *cut, x float64) int { return cmp.Compare(c.progress, x) })
	return at
}

// stage returns what the nodes between two cuts take of device d, if they may lie there. The time of
// nets is in it only if time is the goal.
func (p *sweep) stage(d int, from, to *cut) (load Node, ok bool) {
	device := &p.w.Devices[d]
	load = device.Taken.Add(Node{Time: to.time - from.time, Memory: to.memory - from.memory, Stored: to.stored - from.stored})
	if p.steps -= 2; load.Peak() > p.memories[d] || device.Storage > 0 && load.Stored > device.Storage || !from.within(to) {
		return load, false
	}
	if load.Live = p.live(from, to, load.Live); load.Peak() > p.memories[d] {
		return load, false
	}
	p.steps -= 8 + 2*len(p.Apart)
	for _, pair := range p.Apart {
		if between(from, to, pair[:1]) && between(from, to, pair[1:]) {
			return load, false
		}
	}
	if p.Goal == Time {
		time, _ := p.received(d, from, to)
		if load.Time += time; load.Time > p.times[d] {
			return load, false
		}
		p.steps -= 2 * len(to.open)
		for _, o := range to.open {
			if net := &p.Nets[o.net]; !between(&cut{}, from, net.Nodes) {
				load.Time += net.Time
			}
		}
	}
	return load, load.Time <= p.times[d]
}

// received returns the costs of the nets that the nodes between two cuts share with earlier devices,
// or with anchors.
func (p *sweep) received(d int, from, to *cut) (time float64, traffic int) {
	p.steps -= 2 * (len(from.open) + len(p.anchored))
	for _, o := range from.open {
		if net := &p.Nets[o.net]; between(from, to, net.Nodes[o.next:]) {
			time, traffic = time+net.Time, traffic+net.Traffic
		}
	}
	for _, net := range p.anchored {
		if between(from, to, net.Nodes) && !slices.Contains(net.Anchors, d) {
			time, traffic = time+net.Time, traffic+net.Traffic
		}
	}
	return time, traffic
}
