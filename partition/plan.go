package partition

import (
	"context"
	"slices"

	"github.com/onnxsplit/onnxsplit/internal/plan/program"
	"github.com/onnxsplit/onnxsplit/internal/plan/tile"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/partition/target"
)

// Plan says what runs where. Devices, Width, Home, Splits and Tilings decide that, and the other fields follow from them.
type Plan struct {
	Devices int

	// Width is how many devices work on one layer at once. With 1, or 0, they form a pipeline.
	Width int

	// Home has the devices of each node that stays whole. A node that has none, and is in no split, is
	// computed anew on each device that reads it.
	Home map[*ir.Node]Span

	Splits  []Split
	Tilings []Tiling

	// Pieces are the splits as they are carried out, within the request's MaxTensor.
	Pieces []Split

	Sparse   []SparseProduct
	Decoders []Decoder
	Declined []Declined

	// Sizes has the symbols in the bounds of tiles.
	Sizes *tile.Sizes

	// Program is the plan step by step, which is what package transform lowers.
	Program *program.Program
	program.Usage
	program.Times

	Target  target.Target
	Quality Quality

	// The groups were chosen for so many devices, under these passes and this goal.
	chosenFor int
	passes    Passes
	goal      Goal
}

// Span is neighbouring devices, each of which runs a copy of a node.
type Span struct{ First, Count int }

// Share is consecutive steps of a group on one device.
type Share = program.Share

// Split deals the steps of a group to devices.
type Split struct {
	*Group
	Shares []Share // in the order of the steps, and adding up to all of them
}

// Declined is an operator that a pass is for, and why it stays whole.
type Declined struct {
	Node   *ir.Node
	Pass   Pass
	Reason string
}

// Quality says how close a plan is to the best: in bytes for Memory, and otherwise in seconds.
type Quality struct {
	Goal  Goal
	Value float64
	Bound float64 // no plan with these passes and this many devices has less
	Gap   float64 // the share of Value that lies above Bound
}

// Complete fills in a plan of which the caller has decided the homes and splits.
func (p *Plan) Complete(ctx context.Context, r Request) error {
	planner, err := newPlanner(ctx, r)
	if err != nil {
		return err
	}
	return planner.modelFor(p.Devices, r.Goal).complete(ctx, p)
}

// Recount replaces what a plan takes by a count of the stages that it became. A peak does not fall,
// since the planner is to accept it as a limit.
func (p *Plan) Recount(usage program.Usage) {
	usage.Peaks = slices.Clone(usage.Peaks)
	for d, peak := range p.Peaks {
		usage.Peaks[d] = max(usage.Peaks[d], peak)
	}
	p.Usage = usage
	p.rate(p.Quality.Goal, p.Quality.Bound)
}

func (p *Plan) rate(goal Goal, bound float64) {
	p.Quality = Quality{Goal: goal, Value: p.value(goal), Bound: bound}
	if p.Quality.Value > bound {
		p.Quality.Gap = 1 - bound/p.Quality.Value
	}
}

// value returns what the goal makes least.
func (p *Plan) value(goal Goal) float64 {
	switch goal {
	case Throughput:
		return slices.Max(p.Seconds)
	case Latency:
		return p.Latency
	}
	return float64(p.peak())
}

// peak returns that of the fullest device.
func (p *Plan) peak() int { return slices.Max(p.Peaks) }

// Fits reports whether no device's peak is over its memory.
func (p *Plan) Fits() bool {
	for d, peak := range p.Peaks {
		if capacity := p.Target.Capacity(d); capacity > 0 && peak > capacity {
			return false
		}
	}
	return true
}
