package partition

import (
	"maps"
	"slices"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
)

// Stage is nodes that run in a row on one device.
type Stage struct {
	Device int
	Nodes  []*ir.Node
}

// Usage is what a placed graph takes, in bytes at the costed shapes.
type Usage struct {
	Weights, Peaks []int // by device; a peak includes the weights
	Sent, Received []int // by device
	Transfers      []int // by device, how many values it sends and receives
	Traffic        int
	Flows          []Flow // that add up to Traffic
}

// Flow is the bytes that one stage gets from an earlier one on another device. A value counts once
// for each device, at the first stage there that reads it.
type Flow struct {
	From  int `json:"from_stage"`
	To    int `json:"to_stage"`
	Bytes int `json:"bytes"`
}

// Account works out what the stages of g take, when they run in the given order. A stage holds its
// inputs and outputs until it ends, and any other value from its node to its last reader. A value
// that a later stage of the same device reads stays in between. An input of the model arrives at its
// first reader.
func Account(g *ir.Graph, sized *ops.Facts, stages []Stage, devices int) Usage {
	each := func() []int { return make([]int, devices) }
	a := &accounting{
		Usage:  Usage{Weights: each(), Peaks: each(), Sent: each(), Received: each(), Transfers: each()},
		sizes:  newSizes(sized),
		stages: stages, origin: make(map[*ir.Value]int, len(g.Nodes)), lastStage: lastStages(g, stages),
	}
	for range devices {
		a.lines = append(a.lines, newTimeline(a.sizes))
	}
	// An output that is an input or a weight, and that no node reads, passes through the first stage.
	passing := slices.DeleteFunc(slices.Clone(g.Outputs), func(v *ir.Value) bool { return v.Producer() != nil || len(v.Uses()) > 0 })
	for i := range stages {
		a.count(i, passing)
		passing = nil
	}
	for d, line := range a.lines {
		a.Peaks[d] = a.Weights[d] + line.peak()
	}
	return a.Usage
}

// accounting is the state of one Account.
type accounting struct {
	Usage
	sizes  *sizes
	stages []Stage
	lines  []timeline // by device

	origin    map[*ir.Value]int // the stage that makes a value, or at which an input arrives
	lastStage map[*ir.Value]int
}

// lastStages returns the last stage that reads each value. Outputs of g outlast them all.
func lastStages(g *ir.Graph, stages []Stage) map[*ir.Value]int {
	last := make(map[*ir.Value]int, len(g.Nodes)+len(g.Initializers))
	for i, s := range stages {
		for _, n := range s.Nodes {
			for _, v := range n.Reads() {
				last[v] = i
			}
		}
	}
	for _, v := range g.Outputs {
		last[v] = len(stages)
	}
	return last
}

// count adds a stage, which also takes in the values that only pass through it.
func (a *accounting) count(stage int, passing []*ir.Value) {
	device, nodes := a.stages[stage].Device, a.stages[stage].Nodes
	line := &a.lines[device]
	start, end := line.steps, line.steps+max(len(nodes), 1)-1
	inflow := map[int]int{} // by the stage that it comes from
	takeIn := func(v *ir.Value) {
		if line.within[v] == nil {
			a.fetch(v, stage, inflow)
		}
		line.hold(v, start, end)
	}
	for _, v := range passing {
		takeIn(v)
	}
	for _, n := range nodes {
		for _, v := range n.Reads() {
			if v.Producer() == nil || a.origin[v] != stage {
				takeIn(v)
			}
		}
		a.Weights[device] += innerWeights(n)
		line.run(n)
		for _, v := range n.Outputs() {
			a.origin[v] = stage
			if a.lastStage[v] > stage {
				line.export(v, end)
			}
		}
	}
	line.steps = end + 1
	for _, from := range slices.Sorted(maps.Keys(inflow)) {
		a.Flows = append(a.Flows, Flow{from, stage, inflow[from]})
	}
}

// fetch counts a value that the device of a stage does not have yet.
func (a *accounting) fetch(v *ir.Value, stage int, inflow map[int]int) {
	to := a.stages[stage].Device
	origin, exists := a.origin[v]
	switch {
	case v.Weight != nil:
		a.Weights[to] += v.Weight.Size()
	case !exists:
		a.origin[v] = stage
	default:
		from, bytes := a.stages[origin].Device, a.sizes.of(v)
		inflow[origin] += bytes
		a.Traffic += bytes
		a.Sent[from] += bytes
		a.Received[to] += bytes
		a.Transfers[from]++
		a.Transfers[to]++
	}
}
