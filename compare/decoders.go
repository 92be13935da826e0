package compare

import (
	"slices"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
)

// lengthen gives a region that is one CTC decoder sizes at which a search can go wrong, as far as the
// first graph leaves them open: steps enough for labels to merge, drop out and come back, and entries
// for every part. A speech model's own small inputs often make a single step.
func (p *probes) lengthen(r *region, given map[string]ops.Fact) {
	const steps, entriesPerPart = 48, 3
	if len(r.a.Nodes) != 1 || !ops.IsDecoder(r.a.Nodes[0]) || !slices.Equal(r.a.Nodes[0].Inputs(), r.a.Inputs) {
		return
	}
	general, _ := p.facts()
	logProbs, lengths := given[r.a.Inputs[0].Name].Type, given[r.a.Inputs[1].Name].Type
	open, entries := general.Of(r.operands[0]).Shape, general.Of(r.operands[1]).Shape
	if len(logProbs.Shape) != 3 || open == nil || entries == nil {
		return
	}
	if !open[0].IsConst() {
		logProbs.Shape = logProbs.Shape.With(0, ir.Const(steps))
	}
	if !open[1].IsConst() && !entries[0].IsConst() {
		parts := slices.DeleteFunc(slices.Clone(r.b.Nodes), func(n *ir.Node) bool { return !n.Is("Loop") && !ops.IsDecoder(n) })
		lengths.Shape = ir.ShapeOf(1 + entriesPerPart*len(parts))
		logProbs.Shape = logProbs.Shape.With(1, lengths.Shape[0])
	}
	given[r.a.Inputs[0].Name], given[r.a.Inputs[1].Name] = ops.Fact{Type: logProbs}, ops.Fact{Type: lengths}
}
