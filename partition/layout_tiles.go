package partition

import (
	"slices"

	"github.com/onnxsplit/onnxsplit/internal/plan/tile"
	"github.com/onnxsplit/onnxsplit/ir"
)

// LayoutTiling is a Tiling whose nodes go by their positions.
type LayoutTiling struct {
	// The cut begins at an Axis of the value with the number Index: among the outputs of the node at Origin,
	// or among the model's inputs if that is -1.
	Origin, Index, Axis int

	Nodes        []int
	Parts, Turns int
	Segments     []int
	Overlap      int
}

// record returns a tiling of g. position is that of each node.
func (t Tiling) record(g *ir.Graph, position map[*ir.Node]int) LayoutTiling {
	v := t.Origin.Value
	l := LayoutTiling{Origin: -1, Axis: t.Origin.Index, Parts: t.Parts, Turns: t.Turns, Segments: t.Segments, Overlap: t.Overlap}
	if l.Index = slices.Index(g.Required(), v); v.Producer() != nil {
		l.Origin, l.Index = position[v.Producer()], slices.Index(v.Producer().Outputs(), v)
	}
	for _, m := range t.Members {
		l.Nodes = append(l.Nodes, position[m.Node])
	}
	return l
}

// restore adds a recorded tiling to a plan that has its homes, and reports whether it could. nodes are those at each position.
func (m *model) restore(plan *Plan, l LayoutTiling, nodes []*ir.Node) bool {
	own, values := LayoutSplit{Nodes: l.Nodes}.among(nodes), m.Graph.Required()
	if l.Origin >= 0 && l.Origin < len(nodes) && nodes[l.Origin] != nil {
		values = nodes[l.Origin].Outputs()
	}
	isAmiss := func(n *ir.Node) bool { return plan.Home[n].Count*l.Turns != l.Parts || !m.mayTile(m.taskOf[n]) }
	if own == nil || l.Index < 0 || l.Index >= len(values) || values[l.Index] == nil || l.Axis < 0 || l.Overlap < 0 || l.Overlap > 1<<20 ||
		l.Parts < 2 || l.Turns < 1 || l.Turns > slices.Max(turnCounts) || slices.ContainsFunc(own, isAmiss) {
		return false
	}
	origin, isOwn := tile.Axis{Value: values[l.Index], Index: l.Axis}, map[*ir.Node]bool{}
	for _, n := range own {
		isOwn[n] = true
	}
	t := m.tiles.NewTiling(origin, slices.DeleteFunc(slices.Clone(m.follow(origin)), func(m *tile.Member) bool { return !isOwn[m.Node] }), l.Parts)
	ordered := slices.Concat([]int{0}, l.Segments, []int{len(own)})
	if t == nil || len(t.Members) != len(own) || !slices.IsSorted(ordered) || !t.Divide(l.Segments, l.Overlap) {
		return false
	}
	plan.Tilings = append(plan.Tilings, Tiling{t, m.passOfTiling(t), l.Turns})
	return true
}
