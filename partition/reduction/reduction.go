// Package reduction plans how partial results on many units become one, by the rules of Graphcore's
// poplibs. The units are devices when a graph is rewritten, and tiles when time inside an IPU is
// estimated.
package reduction

import (
	"math"

	"github.com/onnxsplit/onnxsplit/internal/integer"
)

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
	Method            Method `json:"method"`
	DestinationCycles int    `json:"at_destination_cycles"`
	BalancedCycles    int    `json:"balanced_cycles"`

	// Stage is the first stage, if the method is Staged.
	Stage []Interval `json:"-"`
}

// Region is a run of output elements with the same number of partials, its depth.
type Region struct{ Offset, Width, Depth int }

// Interval is a region whose partials are reduced in so many groups, each on a unit of its own.
type Interval struct {
	Region
	Groups int
}

// stageWork is the number of partial elements under which a further stage is not worth its sync.
const stageWork = 64

// balancedGrain is the number of elements that a unit's slice is a multiple of.
const balancedGrain = 8

// Decide plans a sum, or with isSum false any other reduction, whose partials lie one to a unit.
func (m Machine) Decide(p Problem, isSum bool) Plan {
	plan := Plan{Method: Balanced}
	plan.DestinationCycles, plan.BalancedCycles = m.Costs(p)
	if NeedsStage(p.Partials, min(p.Partials, p.Units), p.Units, p.Partials*p.Elements, p.Elements) {
		grain := m.vector(p)
		if isSum {
			grain *= 2
		}
		plan.Method, plan.Stage = Staged, CutStage([]Region{{0, p.Elements, p.Partials}}, p.Units, grain)
	} else if plan.DestinationCycles < plan.BalancedCycles {
		plan.Method = Destination
	}
	return plan
}

func (m Machine) vector(p Problem) int { return max(m.VectorBytes/p.PartialBytes, 1) }

// Costs returns the cycles of finishing at the destination, and of finishing balanced.
func (m Machine) Costs(p Problem) (destination, balanced int) {
	gather := func(elements int) int {
		return integer.CeilDiv(elements*p.Partials*p.PartialBytes, m.ExchangeBytes) + p.Partials*integer.CeilDiv(elements, m.vector(p)) + m.SyncCycles
	}
	slice := balancedGrain * integer.CeilDiv(integer.CeilDiv(p.Elements, balancedGrain), p.Units)
	return gather(p.AtDestination), gather(slice) + integer.CeilDiv(p.AtDestination*p.ResultBytes, m.ExchangeBytes) + m.SyncCycles
}

// NeedsStage reports whether a further stage pays, when holders of all the units hold partials, the
// largest fan-in is fanIn, and there are so many partial elements for so many outputs.
func NeedsStage(fanIn, holders, units, partialElements, outputs int) bool {
	if float64(fanIn) < 2*math.Sqrt(float64(units)) && holders > 3*units/4 {
		return false
	}
	return partialElements > stageWork*outputs
}

// CutStage spreads one stage of a reduction over the units. Intervals are multiples of grain wide,
// but for those at the end of a region.
func CutStage(regions []Region, units, grain int) []Interval {
	work, length, narrowest := 0, 0, math.MaxInt
	for _, r := range regions {
		work, length, narrowest = work+r.Width*r.Depth, length+r.Width, min(narrowest, r.Width)
	}
	if work == 0 {
		return nil
	}
	average := max(int(math.Sqrt(float64(work/length))), 1)
	columns, ideal := max(grain, grain*(narrowest/grain/average)), max(1, work/units)

	grains := integer.CeilDiv(length, grain)
	perPiece := max(integer.CeilDiv(grains, units), integer.CeilDiv(grains, max(1, grains/integer.CeilDiv(columns, grain))))
	pieces := integer.CeilDiv(grains, perPiece)

	var intervals []Interval
	piece, start := 0, 0 // start is that of the region, with the regions laid end to end
	for _, r := range regions {
		for at := start; at < start+r.Width; {
			pieceEnd := (piece + 1) * grains / pieces * grain
			end := min(pieceEnd, start+r.Width)
			intervals = append(intervals, cutDepth(Region{r.Offset + at - start, end - at, r.Depth}, ideal))
			if at = end; end == pieceEnd {
				piece++
			}
		}
		start += r.Width
	}
	return intervals
}

func cutDepth(r Region, ideal int) Interval {
	elements := r.Width * r.Depth
	groups := max(1, elements/ideal)
	if elements/groups < stageWork {
		groups = max(1, elements/stageWork)
	}
	if r.Depth/groups < 2 {
		groups = max(1, r.Depth/2)
	}
	return Interval{r, groups}
}
