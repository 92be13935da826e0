package placement

import "slices"

// search is the state of one search.
type search struct {
	Options
	w     *Workload
	steps int // that are left
	best  Result
}

// settled reports whether the best placement is as near to the bound as was asked for.
func (s *search) settled() bool { return s.best.Bound >= s.best.Value*(1-s.Precision) }

// simpleBound is the largest of an even share, a node, and what a device holds already.
func (s *search) simpleBound(g *graph) (bound float64) {
	total, least := g.total(), s.w.Devices[0].Taken
	for _, d := range s.w.Devices {
		bound, total = max(bound, s.Goal.measure(d.Taken)), total.Add(d.Taken)
		least = Node{Time: min(least.Time, d.Taken.Time), Memory: min(least.Memory, d.Taken.Memory)}
	}
	for _, n := range g.Nodes {
		bound = max(bound, s.Goal.measure(n.Add(least)))
	}
	return max(bound, s.Goal.measure(total)/float64(len(s.w.Devices))*(1-leastGain))
}

// hopeless reports whether some node fits no device.
func (s *search) hopeless(g *graph) bool {
	return slices.ContainsFunc(g.Nodes, func(n Node) bool {
		return !slices.ContainsFunc(s.w.Devices, func(d Device) bool { return d.Capacity == 0 || n.Add(d.Taken).Peak() <= d.Capacity })
	})
}

// memoryBinds reports whether some device could not hold the whole graph.
func (s *search) memoryBinds(g *graph) bool {
	total := g.total()
	for _, net := range g.Nets {
		total.Memory += net.Memory
	}
	for _, d := range s.w.Devices {
		if d.Capacity > 0 && total.Add(d.Taken).Peak() > d.Capacity {
			return true
		}
	}
	return false
}

// minimize improves the best placement as far as the given cuts allow, and returns the highest limit
// that they could not meet. That is a bound if they are all the cuts there are.
func (s *search) minimize(c *cutSet) (floor float64) {
	return s.descend(c, func(device []int) float64 {
		s.adopt(c.expand(device))
		return s.best.Value
	})
}

// squeeze deals with leaves that take memory but no time, each of which doubles the cuts. To fold
// them into their neighbours gives a placement, and to forget their memory as well gives a bound.
// Where those differ, the larger leaves are set free.
func (s *search) squeeze(g *graph) {
	s.steps = s.Budget
	for size, searched := g.total().Peak(), 0; size > 0 && s.steps > 0 && !s.settled(); size /= 4 {
		folded := g.foldLeaves(func(n Node) bool { return n.Time == 0 && n.Peak() <= size })
		if len(folded.Nodes) == len(g.Nodes) {
			return
		}
		if len(folded.Nodes) > searched {
			searched = len(folded.Nodes)
			s.minimize(folded.widestCuts(s.Options))
			s.raiseBound(folded.withoutLeafMemory().widestCuts(s.Options))
		}
	}
}

// raiseBound takes the least value of an easier workload as a bound.
func (s *search) raiseBound(easier *cutSet) {
	if easier.Devices = s.w.Devices; easier.complete {
		s.best.Bound = s.descend(easier, func(device []int) float64 {
			value, _ := s.score(&easier.Workload, device)
			return value
		})
	}
}

// descend lowers a limit until the cuts cannot meet it, and returns the highest that they failed.
// Trying just under the best ends at once when that is the least. Halving in between keeps the
// number of tries small when it is not.
func (s *search) descend(c *cutSet, found func(device []int) float64) (floor float64) {
	floor, ceiling := s.best.Bound, s.best.Value
	for try := 0; floor < ceiling*(1-s.Precision) && ceiling > 0; try++ {
		limit := ceiling * (1 - s.Precision)
		if try%2 == 1 {
			limit = (floor + limit) / 2
		}
		device, finished := s.fit(c, limit)
		switch {
		case !finished:
			return floor
		case device == nil:
			floor = limit
		default:
			ceiling = min(found(device), limit)
		}
	}
	return floor
}

func (s *search) adopt(device []int) {
	s.best.Device = device
	s.best.Value, s.best.Traffic = s.score(s.w, device)
}

// score returns the goal's value and the traffic of a placement.
func (s *search) score(w *Workload, device []int) (value float64, traffic int) {
	loads, traffic := w.Loads(device)
	for _, load := range loads {
		value = max(value, s.Goal.measure(load))
	}
	return value, traffic
}
