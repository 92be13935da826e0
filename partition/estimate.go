package partition

import (
	"github.com/onnxsplit/onnxsplit/internal/integer"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
	"github.com/onnxsplit/onnxsplit/partition/reduction"
	"github.com/onnxsplit/onnxsplit/partition/target"
)

// estimate returns the time of a node's arithmetic or of its memory accesses, whichever is longer.
// The body of a loop counts once.
func estimate(t target.Target, z *sizes, n *ir.Node) (seconds float64) {
	if sharesMemory(n) || readsOnlyShape(n) {
		return 0
	}
	z.bodies(n, func(g *ir.Graph, z *sizes) {
		body := 0.0
		for _, inner := range g.Nodes {
			body += estimate(t, z, inner)
		}
		seconds = max(seconds, body)
	})
	written, read, speed := z.sum(n.Outputs()), z.sum(n.Inputs()), t.Compute
	if n.Is("GatherND", "GatherElements", "Slice") || passOf(n) == SplitGather {
		read = min(read, written)
	}
	if z.facts.Of(n.Input(0)).DType.Bits() <= 16 { // as Target.HalfCompute is defined
		speed = t.HalfCompute
	}
	seconds = max(seconds, z.facts.Flops(n)/speed, float64(read+written)/t.Bandwidth)
	if t.Tiles > 0 && (passOf(n) == SplitReduce || n.Is("LayerNormalization", "GlobalAveragePool", "GlobalMaxPool")) {
		seconds += float64(tileReduction(t.Tiles, z, n)) / t.Clock
	}
	if t.Tiles > 0 && ops.IsDecoder(n) {
		seconds = tileDecoder(t.Tiles, z, n) / t.Clock
	}
	return seconds
}

// tileReduction returns the cycles that an IPU takes to combine its tiles' partial results, when a
// node's operand lies evenly over the tiles.
func tileReduction(tiles int, z *sizes, n *ir.Node) (cycles int) {
	operand := z.facts.Of(n.Input(0))
	all, results := elements(operand.Shape), elements(z.facts.Of(n.Output(0)).Shape)
	if results == all && len(operand.Shape) > 0 { // it normalises, by one statistic for each row
		results /= max(elements(operand.Shape[len(operand.Shape)-1:]), 1)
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
