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
	hiding := slices.DeleteFunc(slices.Clone(g.Nodes), func(n *ir.Node) bool {
		return !n.Is("Loop") && !ops.IsVendor(n, "EmbedLayerNormalization", "QEmbedLayerNormalization")
	})
	if len(hiding) == 0 || opset < rangeSince {
		return
	}
	b, allBytes := ir.NewBuilder(g, opset), 0
	for w := range g.Weights() {
		allBytes += w.Size()
	}
	for _, n := range hiding {
		b.Scope = n.Label()
		if !n.Is("Loop") {
			exposeWords(b, n, allBytes/largeTable)
		}
		for body := range n.Subgraphs() {
			exposeBags(b, body)
		}
	}
	_ = g.Sort() // the new nodes read only what the old ones read, so they close no cycle
}

// A word table is worth bringing out if it is more than one part in largeTable of all the weights.
const largeTable = 8

// exposeWords has one of ONNX Runtime's fused embedding layers read the looked-up rows, in order, as its
// word table, if that has more than so many bytes.
func exposeWords(b *ir.Builder, n *ir.Node, bytes int) {
	const ids, words = 0, 2
	table := n.Input(words).Constant()
	if n.Input(ids) == nil || table == nil || len(table.Shape()) != 2 || table.Size() <= bytes {
		return
	}
	inOrder := b.Op("Reshape", countUp(b, b.Op("Size", n.Input(ids))), b.Op("Shape", n.Input(ids)))
	n.SetInput(words, b.Reshape(b.Gather(n.Input(words), n.Input(ids), 0), -1, table.Shape()[1]))
	n.SetInput(ids, b.Cast(inOrder, tensor.Int32))
}

// exposeBags rewrites PyTorch's EmbeddingBag, a Loop that looks up a slice of the indices in each round.
// All are looked up before it, and a round takes a slice of the rows.
func exposeBags(b *ir.Builder, body *ir.Graph) {
	for _, n := range slices.Clone(body.Nodes) {
		if !looksUpBag(n, b.Graph) {
			continue
		}
		table, slice := n.Input(0), n.Input(1).Producer()
		inner := &ir.Builder{Graph: body, Opset: b.Opset, Names: b.Names, Scope: b.Scope}
		rows := b.Gather(table, slice.Input(0), 0)
		n.Output(0).ReplaceUses(inner.Op("Slice", slices.Concat([]*ir.Value{rows}, slice.Inputs()[1:])...))
		body.Remove(func(m *ir.Node) bool { return m == n })
		_ = body.Sort() // the new Slice reads what the old one read
	}
}

// looksUpBag reports whether a node of a Loop's body gathers rows of a constant of the outer graph, by
// indices of that graph which the body slices along their first axis.
func looksUpBag(n *ir.Node, outer *ir.Graph) bool {
	if !n.Is("Gather") || ir.AttrOr(n, "axis", 0) != 0 || n.Output(0) == nil || slices.Contains(n.Graph().Outputs, n.Output(0)) {
		return false
	}
	outside := func(v *ir.Value) bool { return v != nil && v.Graph() == outer }
	table, slice := n.Input(0), n.Input(1).Producer()
	if !outside(table) || table.Constant() == nil || !slice.Is("Slice") || slice.Graph() != n.Graph() || !outside(slice.Input(0)) {
		return false
	}
	axes := slice.Input(3).Constant()
	return axes != nil && slices.Equal(tensor.Values[int](axes.Load()), []int{0})
}
