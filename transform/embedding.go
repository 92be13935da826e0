package transform

import (
	"slices"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// exposeLookups brings lookups out of the nodes that hide them from cuts, as Gathers of their own. The
// rows are only moved, so results keep their bits.
func exposeLookups(g *ir.Graph, opset int) {
	const rangeSince = 11
	hiding := slices.DeleteFunc(slices.Clone(g.Nodes), func(n *ir.Node) bool {
		return !n.Is("Loop") && !ops.IsVendor(n, "EmbedLayerNormalization", "QEmbedLayerNormalization")
	})
	if len(hiding) == 0 || opset < rangeSince {
		return
	}
	b, total := ir.NewBuilder(g, opset), 0
	for w := range g.Weights() {
		total += w.Size()
	}
	for _, n := range hiding {
		b.Scope = n.Label()
		exposeWords(b, n, total)
		for body := range n.Subgraphs() {
			exposeBags(b, body)
		}
	}
	_ = g.Sort() // the new nodes read only what the old ones read, so they close no cycle
}

// exposeWords has one of ONNX Runtime's fused embedding layers read the looked-up rows, in order, as its
// word table, if that is over an eighth of all the weights.
func exposeWords(b *ir.Builder, n *ir.Node, total int) {
	const ids, words = 0, 2
	table := n.Input(words).Constant()
	if n.Is("Loop") || n.Input(ids) == nil || table == nil || len(table.Shape()) != 2 || 8*table.Size() <= total {
		return
	}
	inOrder := b.Op("Reshape", countUp(b, b.Op("Size", n.Input(ids))), b.Op("Shape", n.Input(ids)))
	n.SetInput(words, b.Reshape(b.Gather(n.Input(words), n.Input(ids), 0), -1, table.Shape()[1]))
	n.SetInput(ids, b.Cast(inOrder, tensor.Int32))
}

// exposeBags rewrites PyTorch's EmbeddingBag, a Loop that looks up a slice of the indices in each round.
// All are looked up before it, and a round takes a slice of the rows.
func exposeBags(b *ir.Builder, body *ir.Graph) {
	outside := func(v *ir.Value) bool { return v != nil && v.Graph() == b.Graph }
	for _, n := range slices.Clone(body.Nodes) {
		table, slice := n.Input(0), n.Input(1).Producer()
		if !n.Is("Gather") || ir.AttrOr(n, "axis", 0) != 0 || !outside(table) || table.Constant() == nil ||
			slice == nil || !slice.Is("Slice") || slice.Graph() != body || !outside(slice.Input(0)) ||
			n.Output(0) == nil || slices.Contains(body.Outputs, n.Output(0)) {
			continue
		}
		if axes := slice.Input(3).Constant(); axes == nil || !slices.Equal(tensor.Values[int](axes.Load()), []int{0}) {
			continue
		}
		inner := &ir.Builder{Graph: body, Opset: b.Opset, Names: b.Names, Scope: b.Scope}
		rows := b.Gather(table, slice.Input(0), 0)
		n.Output(0).ReplaceUses(inner.Op("Slice", slices.Concat([]*ir.Value{rows}, slice.Inputs()[1:])...))
		body.Remove(func(m *ir.Node) bool { return m == n })
		_ = body.Sort()
	}
}
