// Package reduction plans how partial results on many units become one, by the rules of Graphcore's
// poplibs. The units are devices when a graph is rewritten, and tiles when time inside an IPU is
// estimated.
package reduction

import "github.com/onnxsplit/onnxsplit/internal/base/integer"

// Machine is what the units can do.
type Machine struct {
	VectorBytes   int // that a unit adds in a cycle
	ExchangeBytes int // that a unit receives in a cycle
	SyncCycles    int // before each exchange
}

// Problem is a set of partial results.
type Problem struct {
	Partials      int // the most for one output element
	Elements      int // of the result
	AtDestination int // the most elements of the result that belong on one unit
	Units         int

	PartialBytes, ResultBytes int // of an element

	// IsSum says that the partials are added, so that a stage is cut in steps of two vectors, not one.
	IsSum bool
}

// Method is where a reduction is finished.
type Method string

const (
	// Destination sends every partial to the unit that needs the result.
	Destination Method = "at-destination"

	// Balanced lets every unit reduce a slice and send it on: a reduce-scatter.
	Balanced Method = "balanced"

	// Staged first reduces groups of partials, which leaves a smaller problem.
	Staged Method = "staged"
)

// Plan is the decision on a Problem, with the estimated cycles of both ways to finish.
type Plan struct {
	Method            Method
	DestinationCycles int
	BalancedCycles    int

	// Stage is the first stage, if the method is Staged.
	Stage []Interval
}

// balancedGrain is the number of elements that a unit's slice is a multiple of.
const balancedGrain = 8

// Decide plans a reduction whose partials lie one to a unit.
func (m Machine) Decide(p Problem) Plan {
	plan := Plan{Method: Balanced}
	plan.DestinationCycles, plan.BalancedCycles = m.Costs(p)
	if needsStage(p.Partials, min(p.Partials, p.Units), p.Units, p.Partials*p.Elements, p.Elements) {
		grain := m.vector(p)
		if p.IsSum {
			grain *= 2
		}
		plan.Method, plan.Stage = Staged, cutStage([]Region{{0, p.Elements, p.Partials}}, p.Units, grain)
	} else if plan.DestinationCycles < plan.BalancedCycles {
		plan.Method = Destination
	}
	return plan
}

// exchange returns the cycles that a unit takes to receive so many bytes.
func (m Machine) exchange(bytes int) int {
	return m.SyncCycles + integer.CeilDiv(bytes, m.ExchangeBytes)
}

// vector returns how many partial elements a unit adds in a cycle.
func (m Machine) vector(p Problem) int { return max(m.VectorBytes/p.PartialBytes, 1) }

// Costs returns the cycles of finishing at the destination, and of finishing balanced.
func (m Machine) Costs(p Problem) (destination, balanced int) {
	gather := func(elements int) int {
		return m.exchange(elements*p.Partials*p.PartialBytes) + p.Partials*integer.CeilDiv(elements, m.vector(p))
	}
	slice := balancedGrain * integer.CeilDiv(integer.CeilDiv(p.Elements, balancedGrain), p.Units)
	return gather(p.AtDestination), gather(slice) + m.exchange(p.AtDestination*p.ResultBytes)
}
