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
	times    []float64 // the most that each device may spend in all
	memories []int     // and hold at its peak
}

func (s *search) sweep(c *cutSet, limit float64) *sweep {
	p := &sweep{search: s, cutSet: c}
	for _, d := range c.Devices {
		time, memory := limit, cmp.Or(d.Capacity, math.MaxInt/(len(c.Devices)+1))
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

// fit returns a placement whose value is within limit, or nil if the cuts allow none.
func (s *search) fit(c *cutSet, limit float64) (device []int, finished bool) {
	p := s.sweep(c, limit)
	return p.run(!c.linear, func(d int, to *cut, candidates []*state) *state {
		for _, from := range slices.Backward(candidates) {
			p.steps--
			if _, _, ok := p.stage(d, from.cut, to); ok {
				return &state{cut: to, from: from}
			}
		}
		return nil
	})
}

// quieten finds the least traffic that the cuts allow within limit, and with that the least value.
func (s *search) quieten(c *cutSet, limit float64) {
	p, most := s.sweep(c, limit), math.MaxInt
	if s.best.Device != nil {
		most = s.best.Traffic
	}
	device, _ := p.run(true, func(d int, to *cut, candidates []*state) *state {
		best := state{cut: to, traffic: most, value: math.Inf(1)}
		p.steps -= len(candidates)
		for _, from := range slices.Backward(candidates) {
			if from.traffic > best.traffic {
				continue
			}
			load, traffic, ok := p.stage(d, from.cut, to)
			traffic, value := from.traffic+traffic, max(from.value, s.measure(load))
			if ok && (traffic < best.traffic || traffic == best.traffic && value < best.value) {
				best = state{to, from, traffic, value}
			}
		}
		if best.from == nil {
			return nil
		}
		return &best
	})
	if device != nil {
		s.adopt(c.expand(device))
	}
}

// progress is how much of the goal's own resource a cut holds.
func (p *sweep) progress(c *cut) float64 { return p.measure(Node{Time: c.time, Memory: c.memory}) }

// run calls reach for each device and each cut that may follow it, with the states that may lie
// one device before. Most cuts are ruled out at once: too much is before them, or too much is left.
func (p *sweep) run(budgeted bool, reach func(d int, to *cut, candidates []*state) *state) (device []int, finished bool) {
	whole := p.list[len(p.list)-1]
	rounding := whole.time * precision / 16
	room := func(d int) (float64, int) {
		taken := p.Devices[d].Taken
		return p.times[d] - taken.Time + rounding, p.memories[d] - taken.Peak()
	}
	seek := func(states []*state, progress float64) int {
		at, _ := slices.BinarySearchFunc(states, progress, func(s *state, x float64) int {
			return cmp.Or(cmp.Compare(p.progress(s.cut), x), 1)
		})
		return at
	}
	states := []*state{{cut: &cut{}}}
	for d := range p.Devices {
		least, most, targets := Node{Time: whole.time, Memory: whole.memory}, Node{}, p.list
		for later := d + 1; later < len(p.Devices); later++ {
			time, memory := room(later)
			least.Time, least.Memory = least.Time-time, least.Memory-memory
		}
		time, memory := room(d)
		if time < 0 || memory < 0 {
			return nil, true
		}
		for _, s := range states {
			most.Time, most.Memory = max(most.Time, s.time+time), max(most.Memory, s.memory+memory)
		}
		if d == len(p.Devices)-1 {
			targets = []*cut{whole}
		}
		span := p.measure(Node{Time: time, Memory: memory})
		var next []*state
		p.steps -= len(targets) / 4
		for _, to := range targets {
			if to.time < least.Time || to.time > most.Time || to.memory < least.Memory || to.memory > most.Memory {
				continue
			}
			if budgeted && p.steps < 0 {
				return nil, false
			}
			at := p.progress(to)
			if s := reach(d, to, states[seek(states, at-span):seek(states, at*(1+precision)+precision)]); s != nil {
				next = append(next, s)
			}
		}
		if states = next; len(states) == 0 {
			return nil, true
		}
		slices.SortStableFunc(states, func(a, b *state) int { return cmp.Compare(p.progress(a.cut), p.progress(b.cut)) })
	}
	after := make([]*cut, len(p.Devices))
	for d, s := len(after)-1, states[0]; d >= 0; d, s = d-1, s.from {
		after[d] = s.cut
	}
	return p.devices(after), true
}

// stage returns what the nodes between two cuts take of device d, and the traffic that it receives,
// if they may lie there.
func (p *sweep) stage(d int, from, to *cut) (load Node, traffic int, ok bool) {
	load = p.Devices[d].Taken.Add(Node{Time: to.time - from.time, Memory: to.memory - from.memory, Stored: to.stored - from.stored})
	if load.Peak() > p.memories[d] || load.Stored > cmp.Or(p.Devices[d].Storage, load.Stored) || !from.within(to) {
		return load, 0, false
	}
	if load.Live = p.live(from, to, load.Live); load.Peak() > p.memories[d] {
		return load, 0, false
	}
	p.steps -= 4 * (len(from.open) + len(to.open) + len(p.anchored) + len(p.Apart))
	for _, pair := range p.Apart {
		if between(from, to, pair[:1]) && between(from, to, pair[1:]) {
			return load, 0, false
		}
	}
	for _, i := range from.open {
		if net := &p.Nets[i]; between(from, to, net.Nodes) {
			load.Time, traffic = load.Time+net.Time, traffic+net.Traffic
		}
	}
	for _, i := range to.open {
		if net := &p.Nets[i]; net.Time > 0 && !slices.Contains(from.open, i) {
			load.Time += net.Time
		}
	}
	for _, net := range p.anchored {
		if between(from, to, net.Nodes) && !slices.Contains(net.Anchors, d) {
			load.Time, traffic = load.Time+net.Time, traffic+net.Traffic
		}
	}
	return load, traffic, load.Time <= p.times[d]
}
