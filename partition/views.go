package partition

import (
	"slices"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
)

// Views are the nodes that compute from weights alone: a Transpose, a Cast, a DequantizeLinear.
// What they give counts as a weight, is made where it is read, and is cut as it is stored.
type Views struct {
	facts *ops.Facts
	depth map[*ir.Node]int
}

// maxViewDepth bounds the recursion through views. Beyond it, nodes are ordinary ones.
const maxViewDepth = 16

// FindViews finds the views of a graph.
func FindViews(g *ir.Graph, facts *ops.Facts) *Views {
	views := &Views{facts, map[*ir.Node]int{}}
	for _, n := range g.Nodes {
		depth := 1
		for _, v := range n.Reads() {
			if depth = max(depth, views.depth[v.Producer()]+1); !views.IsWeight(v) {
				depth = maxViewDepth
			}
		}
		if depth < maxViewDepth && !ops.Random(n) {
			views.depth[n] = depth
		}
	}
	return views
}

// Has reports whether a node is a view.
func (w *Views) Has(n *ir.Node) bool { return w.depth[n] > 0 }

// IsWeight reports whether v is a constant, or the result of a view.
func (w *Views) IsWeight(v *ir.Value) bool { return v.Constant() != nil || w.Has(v.Producer()) }

// Stored returns the constants behind a weight.
func (w *Views) Stored(v *ir.Value) []*ir.Value {
	var stored []*ir.Value
	for needed := range ir.Needed([]*ir.Value{v}, nil) {
		if needed.Constant() != nil {
			stored = append(stored, needed)
		}
	}
	slices.SortFunc(stored, byName)
	return stored
}

// Bytes returns the stored size of a weight, and 0 for any other value.
func (w *Views) Bytes(v *ir.Value) int {
	if !w.IsWeight(v) {
		return 0
	}
	total := 0
	for _, stored := range w.Stored(v) {
		total += stored.Constant().Size()
	}
	return total
}

// HidesWeight reports whether a call of a function holds a weight worth placing, or, outside any
// subgraph, is given one.
func (w *Views) HidesWeight(call *ir.Node) bool {
	return innerWeights(call) >= smallBytes || call.Graph().Owner() == nil && slices.ContainsFunc(call.Inputs(), func(v *ir.Value) bool {
		return v != nil && (w.Bytes(v) >= smallBytes || v.Overridable && v.Weight.Size() >= smallBytes)
	})
}

// Cut returns how the view that gives v is cut so that v is cut along. ok is false if v is not the
// result of a view, or if that view cannot be cut so.
func (w *Views) Cut(v *ir.Value, along ops.Along) (m Member, ok bool) {
	if !w.Has(v.Producer()) {
		return m, false
	}
	return producing(w.facts, v, along)
}

// producing returns how the producer of v is cut, into independent parts, so that v is cut along.
func producing(facts *ops.Facts, v *ir.Value, along ops.Along) (Member, bool) {
	n := v.Producer()
	output := slices.Index(n.Outputs(), v)
	for _, f := range facts.Factors(n) {
		if m, ok := match(n, f, f.Out[output], along); ok && f.Combine == ops.Independent {
			return m, true
		}
	}
	return Member{}, false
}

// match returns the cut of a factor under which the operand that it runs along as own is cut as wanted.
func match(n *ir.Node, f ops.Factor, own, wanted ops.Along) (Member, bool) {
	if !own.Cuts() || !wanted.Cuts() || own.Axis != wanted.Axis || wanted.Outer%own.Outer != 0 || own.Lead > 0 && own != wanted {
		return Member{}, false
	}
	m := Member{Node: n, Factor: f, Outer: wanted.Outer / own.Outer, Lead: wanted.Lead - own.Lead}
	return m, m.Valid()
}
