package reduction

import (
	"math"

	"github.com/onnxsplit/onnxsplit/internal/base/integer"
)

// Region is a run of output elements with the same number of partials, its depth.
type Region struct{ Offset, Width, Depth int }

// Interval is a region whose partials are reduced in so many groups, each on a unit of its own.
type Interval struct {
	Region
	Groups int
}

// stageWork is the number of partial elements under which a further stage is not worth its sync.
const stageWork = 64

// needsStage reports whether a further stage pays, when holders of all the units hold partials, the
// largest fan-in is fanIn, and there are so many partial elements for so many outputs.
func needsStage(fanIn, holders, units, partialElements, outputs int) bool {
	if float64(fanIn) < 2*math.Sqrt(float64(units)) && holders > 3*units/4 {
		return false
	}
	return partialElements > stageWork*outputs
}

// cutStage spreads one stage of a reduction over the units. Intervals are multiples of grain wide,
// but for those at the end of a region.
func cutStage(regions []Region, units, grain int) []Interval {
	work, length, narrowest := 0, 0, math.MaxInt
	for _, r := range regions {
		work, length, narrowest = work+r.Width*r.Depth, length+r.Width, min(narrowest, r.Width)
	}
	if work == 0 {
		return nil
	}
	// A piece is about as wide as its region over the root of the average depth, and ideal is a unit's work.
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
			at = end
			if end == pieceEnd {
				piece++
			}
		}
		start += r.Width
	}
	return intervals
}

// cutDepth gives a region groups of about ideal elements, each worth a stage and of two partials at least.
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
