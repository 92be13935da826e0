// Package placement deals the nodes of a graph to a row of devices, so that no edge leads back.
//
// What the first k devices hold is a cut: a set of nodes that includes their predecessors. The
// search is a dynamic program over all cuts, not only the prefixes of one order, so it is exact.
// Where the cuts are too many for its budget, it keeps to those near the given order, and the
// bound that it returns says what may have been missed.
package placement

import (
	"cmp"
	"math"
	"slices"
	"sync"
)

// Workload is a graph with its costs, and the devices that it is for.
type Workload struct {
	// Nodes are best given in an order that keeps neighbours together.
	Nodes []Node

	// Edges never lead to an earlier device. So the nodes of a cycle share one.
	Edges [][2]int

	// Apart lists pairs of nodes that may not share a device.
	Apart [][2]int

	Nets    []Net
	Devices []Device
}

// Node is what a piece of work takes from its device.
type Node struct {
	Time   float64
	Memory int // held throughout, so a device needs the sum
	Stored int // the part of Memory that is weights
	Live   int // held while the node runs, so a device needs the largest
}

// Add returns what n and m take together.
func (n Node) Add(m Node) Node {
	return Node{n.Time + m.Time, n.Memory + m.Memory, n.Stored + m.Stored, max(n.Live, m.Live)}
}

// Peak returns the memory that n takes at most.
func (n Node) Peak() int { return n.Memory + n.Live }

// Net is a value with the nodes that make and read it. If they lie on k > 1 devices, each of those
// spends Time, and Traffic counts k-1 times.
type Net struct {
	Nodes   []int
	Time    float64
	Traffic int

	// Anchors are devices that have the value anyway. If there are any, it is each other device with
	// one of Nodes that spends Time and adds Traffic.
	Anchors []int
}

// Device is one place in the row.
type Device struct {
	Capacity int  // for its peak; 0 means no limit
	Storage  int  // for what is Stored; 0 means no limit
	Taken    Node // by work that is not the search's to place
}

// Goal is what the search makes least.
type Goal int

const (
	// Time is that of the slowest device: its nodes' and its nets'.
	Time Goal = iota

	// Memory is the peak of the fullest device.
	Memory
)

// Options steer a search.
type Options struct {
	Goal Goal

	// Precision is the share of the value by which a placement may miss the best. Zero is exact.
	Precision float64

	// Budget is how many steps the search may spend in each of its few phases. Zero
	// means DefaultBudget.
	Budget int
}

// DefaultBudget is about a second of work.
const DefaultBudget = 200_000_000

// lineBudgets is how many budgets the prefixes of the given order get, since most is gained there.
const lineBudgets = 5

// Result is a placement.
type Result struct {
	Device  []int   // for each node; nil if no placement was found
	Value   float64 // of the goal
	Traffic int

	// Bound is a value that no placement beats. A search that ends within its budget closes it to
	// within Precision of the least value. It is infinite if nothing can fit.
	Bound float64
}

// precision is the share by which a placement must be better to count as such. It is well above
// the rounding of a sum of times.
const precision = 1e-9

// Solver searches one workload. Its devices may change between searches, and nothing else.
type Solver struct {
	w       *Workload
	options Options
	whole   *graph
	folded  map[bool]*space // by whether memory is scarce
}

// space is a graph with its cuts, which are listed when first needed.
type space struct {
	*graph
	line, widest func() *cutSet
}

// NewSolver prepares to search a workload.
func NewSolver(w *Workload, options Options) *Solver {
	options.Budget, options.Precision = cmp.Or(options.Budget, DefaultBudget), max(options.Precision, precision)
	return &Solver{w, options, contract(w), map[bool]*space{}}
}

// Search finds the best placement that fits the devices.
func Search(w *Workload, options Options) Result { return NewSolver(w, options).Best(math.Inf(1)) }

// Best finds the best placement that fits the devices, if that is better than ceiling.
func (solver *Solver) Best(ceiling float64) Result {
	s, space := solver.begin()
	if s.hopeless(solver.whole) {
		return Result{Value: ceiling, Bound: math.Inf(1)}
	}
	s.best.Value, s.steps = ceiling, lineBudgets*s.Budget
	s.minimize(space.line(), false)
	if s.Goal == Time {
		s.squeeze(space.graph)
	}
	if !s.settled() {
		s.steps = s.Budget
		s.minimize(space.widest(), space.widest().complete)
	}
	return s.best
}

// Quietest finds the placement with the least traffic among those whose value is within limit, and
// of several such the best.
func (solver *Solver) Quietest(limit float64) Result {
	s, space := solver.begin()
	if s.best.Bound > limit {
		return s.best
	}
	s.steps = lineBudgets * s.Budget
	for _, cuts := range []*cutSet{space.line(), space.widest()} {
		if s.best.Device == nil {
			if device, _ := s.fit(cuts, limit); device != nil {
				s.adopt(cuts.expand(device))
			}
		}
		if s.best.Device != nil {
			s.quieten(cuts, limit)
		}
		s.steps = s.Budget
	}
	return s.best
}

func (solver *Solver) begin() (*search, *space) {
	s := &search{Options: solver.options, w: solver.w, steps: solver.options.Budget}
	s.best = Result{Value: math.Inf(1), Bound: s.simpleBound(solver.whole)}
	scarce := s.Goal == Memory || s.memoryBinds(solver.whole)
	if solver.folded[scarce] == nil {
		g := solver.whole.foldLeaves(func(n Node) bool { return n == Node{} || n.Time == 0 && !scarce })
		solver.folded[scarce] = &space{
			g, sync.OnceValue(func() *cutSet { return g.cuts(s.Goal, 0) }), sync.OnceValue(func() *cutSet { return g.widestCuts(s.Options) }),
		}
	}
	return s, solver.folded[scarce]
}

// search is the state of one search.
type search struct {
	Options
	w     *Workload
	steps int // that are left
	best  Result
}

func (s *search) settled() bool { return s.best.Bound >= s.best.Value*(1-s.Precision) }

func (goal Goal) measure(n Node) float64 {
	if goal == Memory {
		return float64(n.Peak())
	}
	return n.Time
}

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
	return max(bound, s.Goal.measure(total)/float64(len(s.w.Devices))*(1-precision))
}

// hopeless reports whether some node fits no device.
func (s *search) hopeless(g *graph) bool {
	return slices.ContainsFunc(g.Nodes, func(n Node) bool {
		return !slices.ContainsFunc(s.w.Devices, func(d Device) bool { return d.Capacity == 0 || n.Add(d.Taken).Peak() <= d.Capacity })
	})
}

func (s *search) memoryBinds(g *graph) bool {
	total := g.total()
	for _, d := range s.w.Devices {
		if all := total.Add(d.Taken); d.Capacity > 0 && all.Peak() > d.Capacity || d.Storage > 0 && all.Stored > d.Storage {
			return true
		}
	}
	return false
}

// minimize improves the best placement as far as the given cuts allow. If they are all there are,
// each limit that cannot be met is a bound.
func (s *search) minimize(c *cutSet, proves bool) {
	floor := s.descend(c, func(device []int) float64 {
		s.adopt(c.expand(device))
		return s.best.Value
	})
	if proves {
		s.best.Bound = floor
	}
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
			s.minimize(folded.widestCuts(s.Options), false)
			s.raiseBound(folded.withoutLeafMemory().widestCuts(s.Options))
		}
	}
}

// raiseBound takes the least value of an easier workload as a bound.
func (s *search) raiseBound(easier *cutSet) {
	if easier.complete {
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

// Loads returns what a placement takes of each device, and its traffic.
func (w *Workload) Loads(device []int) (loads []Node, traffic int) {
	loads = make([]Node, len(w.Devices))
	for d := range loads {
		loads[d] = w.Devices[d].Taken
	}
	for i, n := range w.Nodes {
		loads[device[i]] = loads[device[i]].Add(n)
	}
	seenIn := make([]int, len(loads))
	var paying []int
	for i, net := range w.Nets {
		for _, d := range net.Anchors {
			seenIn[d] = i + 1
		}
		paying = paying[:0]
		for _, n := range net.Nodes {
			if d := device[n]; seenIn[d] != i+1 {
				seenIn[d], paying = i+1, append(paying, d)
			}
		}
		copies := len(paying)
		if len(net.Anchors) == 0 {
			copies--
		}
		if copies > 0 {
			traffic += copies * net.Traffic
			for _, d := range paying {
				loads[d].Time += net.Time
			}
		}
	}
	return loads, traffic
}
