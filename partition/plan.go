package partition

import (
	"maps"
	"slices"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/partition/reduction"
	"github.com/onnxsplit/onnxsplit/partition/target"
)

// Plan says what runs where.
type Plan struct {
	Devices int

	// Home is the device of each node that stays whole. A node that has none, and is in no split, is
	// computed anew on each device that reads it.
	Home map[*ir.Node]int

	Splits   []Split
	Sparse   []SparseProduct
	Decoders []Decoder
	Declined []Declined

	// Links is what combining partial results across devices is costed with.
	Links reduction.Machine

	// Usage is what Request.Measure gave. Without that, it has only estimates of the peaks.
	Usage
	Seconds []float64 // by device, estimated

	Quality Quality

	// WeightsOnly says that activations had no part in the search, as an output outweighs the weights.
	WeightsOnly bool

	// chosenFor is the number of devices that the plan was searched for, if that is less than Devices.
	chosenFor int
}

// value returns what the goal makes least.
func (p *Plan) value(goal Goal) float64 {
	if goal == Throughput {
		return slices.Max(p.Seconds)
	}
	return float64(p.peak())
}

// peak returns that of the fullest device.
func (p *Plan) peak() int { return slices.Max(p.Peaks) }

func (p *Plan) fits(t target.Target) bool {
	for d, peak := range p.Peaks {
		if t.Capacity(d) > 0 && peak > t.Capacity(d) {
			return false
		}
	}
	return true
}

// placesAs reports whether two plans put everything in the same place.
func (p *Plan) placesAs(other *Plan) bool {
	return maps.Equal(p.Home, other.Home) && slices.EqualFunc(p.Splits, other.Splits, func(a, b Split) bool {
		return a.Strand == b.Strand && slices.Equal(a.Shares, b.Shares)
	})
}

// withoutGaps returns the plan's homes and splits with the devices renumbered, so that those without
// work come last. It returns nil if they do already.
func (p *Plan) withoutGaps() *Plan {
	used := slices.Collect(maps.Values(p.Home))
	for _, split := range p.Splits {
		for _, share := range split.Shares {
			used = append(used, share.Device)
		}
	}
	slices.Sort(used)
	if used = slices.Compact(used); len(used) == 0 || used[len(used)-1] < len(used) {
		return nil
	}
	renumbered := &Plan{Devices: p.Devices, Home: map[*ir.Node]int{}}
	for n, device := range p.Home {
		renumbered.Home[n], _ = slices.BinarySearch(used, device)
	}
	for _, split := range p.Splits {
		split.Shares = slices.Clone(split.Shares)
		for i, share := range split.Shares {
			split.Shares[i].Device, _ = slices.BinarySearch(used, share.Device)
		}
		renumbered.Splits = append(renumbered.Splits, split)
	}
	return renumbered
}

// Quality says how close a plan is to the best: in bytes for Memory, in seconds for Throughput.
type Quality struct {
	Goal  Goal    `json:"goal"`
	Value float64 `json:"value"`
	Bound float64 `json:"bound"` // no plan with these passes and this many devices has less
	Gap   float64 `json:"gap"`   // the share of Value that lies above Bound
}

// Split deals the steps of a strand to devices.
type Split struct {
	*Strand
	Shares []Share // in the order of the steps, and adding up to all of them
}

// Share is a run of a strand's steps on one device.
type Share struct {
	Device int `json:"device"`
	Steps  int `json:"steps"`
}

// Declined is an operator that a pass is for, and why it stays whole.
type Declined struct {
	Node   *ir.Node
	Pass   Pass
	Reason string
}
