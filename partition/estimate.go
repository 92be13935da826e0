package partition

import (
	"github.com/onnxsplit/onnxsplit/internal/base/integer"
	"github.com/onnxsplit/onnxsplit/internal/plan/program"
	"github.com/onnxsplit/onnxsplit/internal/plan/reduction"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
	"github.com/onnxsplit/onnxsplit/partition/target"
)

// timeNodes settles the time of each node, in the scenario that takes longest. A measured time is scaled
// from the shapes that it was measured at, as the estimate is.
func (s *setting) timeNodes() {
	longest := -1.0
	for i, scenario := range s.Scenarios {
		seconds, total := program.OfEach(s.Graph.Nodes, func(n *ir.Node) float64 { return estimate(s.Target, scenario, n) }), 0.0
		for k, n := range s.Graph.Nodes {
			if s.Seconds != nil {
				seconds[k] = s.Seconds[n.ResultName()] * s.growth(n, seconds[k])
			}
			total += seconds[k]
		}
		if total > longest {
			longest, s.timed, s.seconds = total, i, seconds
		}
	}
}

// growth returns how many times as long as in the profile a node takes, given its estimate.
func (s *setting) growth(n *ir.Node, estimated float64) float64 {
	if s.Profiled == nil {
		return 1
	}
	if profiled := estimate(s.Target, s.Profiled, n); profiled > 0 {
		return estimated / profiled
	}
	return 1
}

// estimate returns the time of a node's arithmetic or of its memory accesses, whichever is longer.
// The body of a loop counts once.
func estimate(t target.Target, sized *ops.Facts, n *ir.Node) (seconds float64) {
	isStoredMatrix := n.Is("Transpose") && n.Input(0).Constant() != nil // which is transposed at load, if at all
	if ops.MemoryOf(n).Aliases || readsOnlyShape(n) || isStoredMatrix {
		return 0
	}
	program.Bodies(sized, n, func(g *ir.Graph, sized *ops.Facts) {
		body := 0.0
		for _, inner := range g.Nodes {
			body += estimate(t, sized, inner)
		}
		if !sized.Skips(g) {
			seconds = max(seconds, body)
		}
	})
	bytes := func(values []*ir.Value) (total int) {
		for _, v := range values {
			if fact := sized.Of(v); fact.Shape != nil {
				total += fact.DType.StoredBytes(program.Elements(fact.Shape))
			}
		}
		return total
	}
	written, read, speed := bytes(n.Outputs()), bytes(n.Inputs()), t.Compute
	if n.Is("GatherElements", "Slice") || passOf(n) == SplitGather {
		read = min(read, written)
	}
	if sized.Of(n.Input(0)).DType.Bits() <= 16 { // as Target.HalfCompute is defined
		speed = t.HalfCompute
	}
	seconds = max(seconds, sized.Flops(n)/speed, float64(read+written)/t.Bandwidth)
	if t.Tiles > 0 && (passOf(n) == SplitReduce || n.Is("LayerNormalization", "GlobalAveragePool", "GlobalMaxPool")) {
		seconds += float64(ipuReductionCycles(t.Tiles, sized, n)) / t.Clock
	}
	if t.Tiles > 0 && ops.IsDecoder(n) {
		seconds = ipuDecoderCycles(t.Tiles, sized, n) / t.Clock
	}
	return seconds
}

// ipuReductionCycles returns the cycles that an IPU takes to combine its tiles' partial results, when a
// node's operand lies evenly over the tiles.
func ipuReductionCycles(tiles int, sized *ops.Facts, n *ir.Node) (cycles int) {
	operand := sized.Of(n.Input(0))
	all, results := program.Elements(operand.Shape), program.Elements(sized.Of(n.Output(0)).Shape)
	if results == all && len(operand.Shape) > 0 { // it normalises, by one statistic for each row
		results /= max(program.Elements(operand.Shape[len(operand.Shape)-1:]), 1)
	}
	if results == 0 || all <= results {
		return 0
	}
	problem := reduction.Problem{
		Partials: min(all/results, integer.CeilDiv(tiles, results)), Elements: results, AtDestination: integer.CeilDiv(results, tiles),
		Units: tiles, PartialBytes: max(operand.DType.Width(), 4), ResultBytes: operand.DType.Width(),
		IsSum: !n.Is("ReduceMax", "ReduceMin", "ReduceProd", "ArgMax", "ArgMin", "TopK", "GlobalMaxPool"),
	}
	for problem.Partials > 1 {
		plan := target.Tile.Decide(problem)
		if plan.Method != reduction.Staged {
			return cycles + min(plan.DestinationCycles, plan.BalancedCycles)
		}
		first, group := plan.Stage[0], problem
		group.Partials, group.AtDestination = integer.CeilDiv(first.Depth, first.Groups), first.Width
		stage, _ := target.Tile.Costs(group)
		cycles, problem.Partials = cycles+stage, first.Groups
	}
	return cycles
}
