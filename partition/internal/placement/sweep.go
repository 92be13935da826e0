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

// sweep goes along the row of devices under one limit on the goal. Its work is taken from the steps
// of the search, in amounts that follow the time it takes.
type sweep struct {
	*search
	*cutSet
	endless  bool      // it goes on when the steps are used up
	rounding float64   // what a sum of times may be off by
	times    []float64 // the most that each device may spend in all
	memories []int     // and hold at its peak

	// choose returns the best way for device d to end at a cut, from the states one device before.
	choose func(d int, to *cut, candidates []state) (state, bool)
}

func (s *search) newSweep(c *cutSet, limit float64) *sweep {
	sw := &sweep{search: s, cutSet: c, rounding: c.whole().time * leastGain / 16}
	for _, d := range s.w.Devices {
		time, memory := limit, cmp.Or(d.Capacity, math.MaxInt/(len(s.w.Devices)+1))
		if s.Goal == Memory {
			time = math.Inf(1)
			if limit < float64(memory) {
				memory = int(limit)
			}
		}
		sw.times, sw.memories = append(sw.times, time), append(sw.memories, memory)
	}
	return sw
}

// fit returns a placement whose value is within limit, or nil if the cuts allow none. With no
// limit it always finishes, so that there is a placement however small the budget.
func (s *search) fit(c *cutSet, limit float64) (device []int, finished bool) {
	sw := s.newSweep(c, limit)
	sw.endless, sw.choose = math.IsInf(limit, 1), sw.anyWay
	return sw.run()
}

// lowerTraffic finds the least traffic that the cuts allow within limit, and with that the least value.
func (s *search) lowerTraffic(c *cutSet, limit float64) {
	sw := s.newSweep(c, limit)
	sw.choose = sw.leastTrafficWay
	if device, _ := sw.run(); device != nil {
		s.adopt(c.expand(device))
	}
}

func (s *sweep) anyWay(d int, to *cut, candidates []state) (state, bool) {
	for i := len(candidates) - 1; i >= 0; i-- {
		if _, ok := s.stage(d, candidates[i].cut, to); ok {
			return state{cut: to, from: &candidates[i]}, true
		}
	}
	return state{}, false
}

func (s *sweep) leastTrafficWay(d int, to *cut, candidates []state) (state, bool) {
	// Some later device will receive each net that is open at the cut, so that much is spent already.
	best := state{cut: to, traffic: s.best.Traffic - to.allOpen.traffic, value: math.Inf(1)}
	if best.traffic < 0 {
		return best, false
	}
	s.steps -= len(candidates) / 4
	for i := range candidates {
		from := &candidates[i]
		if from.traffic > best.traffic {
			continue
		}
		traffic := from.traffic + s.received(d, from.cut, to).traffic
		if traffic > best.traffic || traffic == best.traffic && from.value >= best.value {
			continue
		}
		load, ok := s.stage(d, from.cut, to)
		if value := max(from.value, s.Goal.measure(load)); ok && (traffic < best.traffic || value < best.value) {
			best = state{to, from, traffic, value}
		}
	}
	return best, best.from != nil
}

// run finds, device by device, the cuts that each can end at. It is not finished if the steps ran out.
func (s *sweep) run() (device []int, finished bool) {
	devices := len(s.w.Devices)
	later := make([]Node, devices+1) // later[d] is the room from device d on
	for d := devices - 1; d >= 0; d-- {
		if s.room(d).Time < 0 || s.room(d).Memory < 0 {
			return nil, true
		}
		later[d] = later[d+1].Add(s.room(d))
	}
	states := []state{{cut: &cut{}}}
	for d := range devices {
		if states, finished = s.advance(d, states, s.room(d), later[d+1]); len(states) == 0 {
			return nil, finished
		}
	}
	return s.trace(&states[0], devices), true
}

// beam is how many of the furthest cuts hastiest follows from each device. The very furthest may leave the
// next device more to receive than it can hold.
const beam = 32

// hastiest fills each device about as far as it goes, and returns the placement and how many devices it
// takes, or nil. What it does for one device does not depend on how many follow.
func (s *sweep) hastiest() (device []int, count int) {
	s.endless, s.choose = true, s.anyWay
	states := []state{{cut: &cut{}}}
	for d, own := range s.w.Devices {
		before := states
		if states, _ = s.advance(d, states, s.room(d), Node{Time: s.whole().time, Memory: s.whole().memory}); len(states) == 0 {
			break
		}
		if last := &states[len(states)-1]; last.cut == s.whole() {
			return s.trace(last, d+1), d + 1
		}
		states = states[max(len(states)-beam, 0):]
		stuck := slices.EqualFunc(states, before, func(a, b state) bool { return a.cut == b.cut })
		if stuck && len(s.anchored) == 0 && !slices.ContainsFunc(s.w.Devices[d:], func(later Device) bool { return later != own }) {
			break
		}
	}
	return nil, 0
}

func (s *sweep) room(d int) Node {
	taken := s.w.Devices[d].Taken
	return Node{Time: s.times[d] - taken.Time + s.rounding, Memory: s.memories[d] - taken.Peak()}
}

// trace returns the placement that leads to the state after so many devices.
func (s *sweep) trace(last *state, devices int) []int {
	after := make([]*cut, devices)
	for d, at := devices-1, last; d >= 0; d, at = d-1, at.from {
		after[d] = at.cut
	}
	return s.devices(after)
}

// advance returns the states after device d, given those before it, its room, and that of the later
// devices. Most cuts are ruled out at once: too much is before them, or too much is left.
func (s *sweep) advance(d int, states []state, room, later Node) (next []state, finished bool) {
	least := Node{Time: s.whole().time - later.Time, Memory: s.whole().memory - later.Memory}
	var most Node
	for _, before := range states {
		most.Time, most.Memory = max(most.Time, before.time+room.Time), max(most.Memory, before.memory+room.Memory)
	}
	targets := s.from(max(s.Goal.measure(least), states[0].progress) - s.rounding)
	if d == len(s.w.Devices)-1 {
		targets = []*cut{s.whole()}
	}
	next = make([]state, 0, len(states))
	lo, hi := 0, 0 // the states that are within the device's room of the target
	for _, to := range targets {
		if s.steps--; !s.endless && s.steps < 0 {
			return nil, false
		}
		if to.progress > s.Goal.measure(most)+s.rounding {
			break
		}
		if !to.holdsBetween(least, most) {
			continue
		}
		for hi < len(states) && states[hi].progress <= to.progress+s.rounding {
			hi++
		}
		for lo < hi && states[lo].progress < to.progress-s.Goal.measure(room) {
			lo++
		}
		if chosen, ok := s.choose(d, to, states[lo:hi]); ok {
			next = append(next, chosen)
		}
	}
	return next, true
}

// stage returns what the nodes between two cuts take of device d, if they may lie there. The time of
// nets is in it only if time is the goal.
func (s *sweep) stage(d int, from, to *cut) (load Node, ok bool) {
	device := &s.w.Devices[d]
	load = device.Taken.Add(Node{Time: to.time - from.time, Memory: to.memory - from.memory})
	if s.steps -= 2; load.Peak() > s.memories[d] || !from.within(to) {
		return load, false
	}
	if load.Live = s.live(from, to, load.Live); load.Peak() > s.memories[d] {
		return load, false
	}
	s.steps -= 8 + 2*len(s.Apart)
	for _, pair := range s.Apart {
		if between(from, to, pair[:1]) && between(from, to, pair[1:]) {
			return load, false
		}
	}
	received := s.received(d, from, to)
	if load.Memory += received.memory; load.Peak() > s.memories[d] {
		return load, false
	}
	if s.Goal == Time {
		if load.Time += received.time; load.Time > s.times[d] {
			return load, false
		}
		s.steps -= 2 * len(to.open)
		for _, o := range to.open { // the device is the first to send those that began after from
			if net := &s.Nets[o.net]; !between(&cut{}, from, net.Nodes) {
				load.Time += net.Time
			}
		}
	}
	return load, load.Time <= s.times[d]
}

// received returns the costs of the nets that the nodes between two cuts share with earlier devices,
// or with anchors.
func (s *sweep) received(d int, from, to *cut) (r receipt) {
	s.steps -= 2 * (len(from.open) + len(s.anchored))
	if from.horizon < to.firstLacking() {
		r = from.allOpen
	} else {
		for _, o := range from.open {
			if net := &s.Nets[o.net]; between(from, to, net.Nodes[o.next:]) {
				r.add(net)
			}
		}
	}
	for i := range s.anchored {
		if net := &s.anchored[i]; between(from, to, net.Nodes) && !slices.Contains(net.Anchors, d) {
			r.add(net)
		}
	}
	return r
}
