package placement

import (
	"cmp"
	"math"
	"sync"
)

// Goal is what the search makes least.
type Goal int

const (
	// Time is that of the slowest device: its nodes' and its nets'.
	Time Goal = iota

	// Memory is the peak of the fullest device.
	Memory
)

func (goal Goal) measure(n Node) float64 {
	if goal == Memory {
		return float64(n.Peak())
	}
	return n.Time
}

// Options steer a search.
type Options struct {
	Goal Goal

	// Precision is the share of the value by which a placement may miss the best. Zero is exact.
	Precision float64

	// Budget is how many steps the search may spend in each of its few phases. Zero allows about
	// a second of work.
	Budget int
}

const (
	defaultBudget = 200_000_000

	// lineBudgets is how many budgets the prefixes of the given order get, since most is gained there.
	lineBudgets = 5

	// leastGain is the share by which a placement must be better to count as such. It is well above
	// the rounding of a sum of times.
	leastGain = 1e-9
)

// Result is a placement.
type Result struct {
	Device  []int   // for each node; nil if no placement was found
	Value   float64 // of the goal
	Traffic int

	// Bound is a value that no placement beats. A search that ends within its budget closes it to
	// within Precision of the least value. It is infinite if nothing can fit.
	Bound float64
}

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
	line   func() *cutSet // the prefixes of its order
	widest func() *cutSet // all that the budget allows
}

// NewSolver prepares to search a workload.
func NewSolver(w *Workload, options Options) *Solver {
	options.Budget, options.Precision = cmp.Or(options.Budget, defaultBudget), max(options.Precision, leastGain)
	return &Solver{w, options, contract(w), map[bool]*space{}}
}

// Best finds the best placement that fits the devices, if that is better than ceiling.
func (solver *Solver) Best(ceiling float64) Result {
	s, space := solver.begin()
	if s.hopeless(solver.whole) {
		return Result{Value: ceiling, Bound: math.Inf(1)}
	}
	s.best.Value, s.steps = ceiling, lineBudgets*s.Budget
	s.minimize(space.line())
	if s.Goal == Time {
		s.squeeze(space.graph)
	}
	if !s.settled() {
		s.steps = s.Budget
		if floor := s.minimize(space.widest()); space.widest().complete {
			s.best.Bound = floor
		}
	}
	return s.best
}

// LeastTraffic finds the placement with the least traffic among those whose value is within limit, and
// of several such the best.
func (solver *Solver) LeastTraffic(limit float64) Result {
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
			s.lowerTraffic(cuts, limit)
		}
		s.steps = s.Budget
	}
	return s.best
}

// Fewest finds a placement within the devices' capacities that takes few of them, from the first, and returns
// it with their number. It returns nil if it finds none. With more devices at the end of the row, it finds
// the same placement or one on fewer.
func (solver *Solver) Fewest() (device []int, count int) {
	s, space := solver.begin()
	for _, cuts := range []*cutSet{space.line(), space.widest()} {
		if found, taken := s.newSweep(cuts, math.Inf(1)).hastiest(); found != nil && (device == nil || taken < count) {
			device, count = cuts.expand(found), taken
		}
	}
	return device, count
}

// begin starts a search with the devices as they are now.
func (solver *Solver) begin() (*search, *space) {
	s := &search{Options: solver.options, w: solver.w, steps: solver.options.Budget}
	s.best = Result{Value: math.Inf(1), Bound: s.simpleBound(solver.whole)}
	scarce := s.Goal == Memory || s.memoryBinds(solver.whole)
	if solver.folded[scarce] == nil {
		g := solver.whole.foldLeaves(func(n Node) bool { return n == Node{} || n.Time == 0 && !scarce })
		solver.folded[scarce] = &space{
			graph:  g,
			line:   sync.OnceValue(func() *cutSet { return g.cuts(s.Goal, 0) }),
			widest: sync.OnceValue(func() *cutSet { return g.widestCuts(s.Options) }),
		}
	}
	return s, solver.folded[scarce]
}
