package partition

import (
	"slices"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
	"github.com/onnxsplit/onnxsplit/partition/reduction"
	"github.com/onnxsplit/onnxsplit/partition/target"
)

// seconds returns the time of a node: measured, if there are measurements.
func (m *model) seconds(n *ir.Node) float64 {
	if m.Seconds != nil {
		return m.Seconds[Key(n)]
	}
	return estimate(m.Target, m.sizes, n)
}

// Key returns the name that a node's measured time goes by: that of its first output, since the
// names of nodes need not differ.
func Key(n *ir.Node) string {
	for _, v := range n.Outputs() {
		if v != nil {
			return v.Name
		}
	}
	return ""
}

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
	if n.Is("GatherND", "GatherElements", "Slice") || PassOf(n) == SplitGather {
		read = min(read, written)
	}
	if z.facts.Of(n.Input(0)).DType.Bits() <= 16 {
		speed = t.HalfCompute
	}
	seconds = max(seconds, z.facts.Flops(n)/speed, float64(read+written)/t.Bandwidth)
	if t.Tiles > 0 && (PassOf(n) == SplitReduce || n.Is("LayerNormalization", "GlobalAveragePool", "GlobalMaxPool")) {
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
		Partials: min(all/results, (tiles+results-1)/results), Elements: results, AtDestination: (results + tiles - 1) / tiles,
		Units: tiles, PartialBytes: max(operand.DType.Width(), 4), ResultBytes: operand.DType.Width(),
	}
	for problem.Partials > 1 {
		plan := target.Tile.Decide(problem, !n.Is("ReduceMax", "ReduceMin", "ReduceProd", "ArgMax", "ArgMin", "TopK", "GlobalMaxPool"))
		if plan.Method != reduction.Staged {
			return cycles + min(plan.DestinationCycles, plan.BalancedCycles)
		}
		first, group := plan.Stage[0], problem
		group.Partials, group.AtDestination = (first.Depth+first.Groups-1)/first.Groups, first.Width
		stage, _ := target.Tile.Costs(group)
		cycles, problem.Partials = cycles+stage, first.Groups
	}
	return cycles
}

func readsOnlyShape(n *ir.Node) bool { return n.Is("Shape", "Size") }

// strandCost is all that the planner knows of what a strand takes when it is cut.
type strandCost struct {
	// The parts divide these among them.
	stored  int // weights
	held    int // outputs of the model
	live    int // activations, at their most
	seconds float64

	// Each part holds this beside them: activations that are not cut.
	wholeLive int

	// The bytes of the activations that are handed out or joined in pieces, and of those that each
	// part reads or makes in full.
	piecesIn, piecesOut, wholeIn, partials int

	cut map[*ir.Value]bool // the weights and activations that lie in pieces
}

func (m *model) costOf(s *Strand) *strandCost {
	c, inside := &strandCost{cut: map[*ir.Value]bool{}}, map[*ir.Node]bool{}
	for _, w := range s.Weights {
		c.cut[w.Value], c.stored = true, c.stored+w.Value.Constant().Size()
	}
	for _, member := range s.Members {
		inside[member.Node] = true
	}
	outside := func(n *ir.Node) bool { return !inside[n] && !readsOnlyShape(n) }
	seen := map[*ir.Value]bool{}
	for _, member := range s.Members {
		t := m.task[member.Node]
		for i, v := range t.Inputs() {
			if v == nil || seen[v] || inside[v.Producer()] || v.Weight != nil || m.isRecomputed(v) {
				continue
			}
			if seen[v] = true; member.In(i).Cuts() {
				c.cut[v], c.piecesIn = true, c.piecesIn+m.sizes.of(v)
			} else {
				c.wholeIn += m.sizes.of(v)
			}
		}
		for i, v := range t.Outputs() {
			switch size := m.sizes.of(v); {
			case v == nil:
			case !member.Out(i).Cuts():
				c.partials += size
			case m.isOutput[v]:
				c.cut[v], c.piecesOut, c.held = true, c.piecesOut+size, c.held+size
			case slices.ContainsFunc(v.Readers(), outside):
				c.cut[v], c.piecesOut = true, c.piecesOut+size
			default:
				c.cut[v] = true
			}
		}
		c.seconds += t.seconds
	}
	// Values of the strand may outlast the member that reads them, so the least that is live at any
	// member, beside its own cut operands, is taken for what is not cut.
	c.wholeLive = m.task[s.Members[0].Node].live
	for _, member := range s.Members {
		t, own := m.task[member.Node], m.sizes.inner(member.Node)
		for i, v := range t.Inputs() {
			if v != nil && member.In(i).Cuts() && !sharesMemory(t.Node) {
				own += m.transient(v)
			}
		}
		for _, v := range t.Outputs() {
			if c.cut[v] {
				own += m.transient(v)
			}
		}
		c.wholeLive, c.live = min(c.wholeLive, max(t.live-own, 0)), max(c.live, t.live)
	}
	c.live -= c.wholeLive
	return c
}

// joinLive is what the device holds that joins a strand's results: the parts, and the whole.
func (c *strandCost) joinLive(parts int) int {
	return c.wholeLive + 2*c.piecesOut + (parts+1)*c.partials
}
