package program

import (
	"slices"

	"github.com/onnxsplit/onnxsplit/ops"
)

// Sharding says how a tensor is split over devices. Along its axis it is Outer runs, each of which is
// cut at the bounds.
type Sharding struct {
	ops.Along
	Bounds  []int // from 0 to the length of a run
	Devices []int // one less than Bounds

	// Fractional says that the axis has no constant size, and the bounds count equal fractions of it.
	Fractional bool
}

// Range is the positions from Start up to End of an axis.
type Range struct{ Start, End int }

// NewSharding deals an axis of the given length as the shares deal so many steps.
func NewSharding(along ops.Along, length int, shares []Share, steps int) *Sharding {
	s := &Sharding{Along: along, Bounds: make([]int, len(shares)+1), Devices: make([]int, len(shares))}
	for i, share := range shares {
		s.Bounds[i+1], s.Devices[i] = s.Bounds[i]+share.Steps*(length/along.Outer/steps), share.Device
	}
	return s
}

// Equal reports whether two shardings put the same positions on the same devices.
func (s *Sharding) Equal(other *Sharding) bool {
	return s.Along == other.Along && s.Fractional == other.Fractional && slices.Equal(s.Bounds, other.Bounds) && slices.Equal(s.Devices, other.Devices)
}

// Run returns the length of a run.
func (s *Sharding) Run() int { return s.Bounds[len(s.Bounds)-1] }

// Length returns that of a shard along the axis.
func (s *Sharding) Length(part int) int { return s.Outer * (s.Bounds[part+1] - s.Bounds[part]) }

// Ranges returns the positions that a shard has. The first run is as long as Lead+1 of the others.
func (s *Sharding) Ranges(part int) []Range {
	start, end := s.Bounds[part], s.Bounds[part+1]
	ranges := []Range{{start * (s.Lead + 1), end * (s.Lead + 1)}}
	for run := s.Lead + 1; run < s.Outer; run++ {
		ranges = append(ranges, Range{run*s.Run() + start, run*s.Run() + end})
	}
	return ranges
}
