package transform

import (
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// exposeWordTables takes the lookup of words out of ONNX Runtime's fused embedding layers, which no cut
// passes through, where the table is over an eighth of the weights. A Gather fetches the rows, and the
// layer reads them in order as its table, so the result keeps its bits.
func exposeWordTables(g *ir.Graph, opset int) {
	const ids, words, rangeSince = 0, 2, 11
	total := 0
	for w := range g.Weights() {
		total += w.Size()
	}
	var b *ir.Builder
	for _, n := range g.Nodes {
		fused := ops.IsVendor(n, "EmbedLayerNormalization", "QEmbedLayerNormalization")
		table := n.Input(words).Constant()
		if !fused || opset < rangeSince || n.Input(ids) == nil || table == nil || len(table.Shape()) != 2 || 8*table.Size() <= total {
			continue
		}
		if b == nil {
			b = ir.NewBuilder(g, opset)
		}
		b.Scope = n.Label()
		inOrder := b.Op("Reshape", countUp(b, b.Op("Size", n.Input(ids))), b.Op("Shape", n.Input(ids)))
		n.SetInput(words, b.Reshape(b.Gather(n.Input(words), n.Input(ids), 0), -1, table.Shape()[1]))
		n.SetInput(ids, b.Cast(inOrder, tensor.Int32))
	}
	if b != nil {
		_ = g.Sort() // the new nodes read only what the layer read, so they close no cycle
	}
}
