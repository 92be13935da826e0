package sparse

import (
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
	"github.com/onnxsplit/onnxsplit/partition/blocks"
)

// Summary describes a product.
type Summary struct {
	Node     string
	Operator string

	// Sparse is "operand" or "result". Source names the operand, or the result's mask.
	Sparse string
	Source string

	// Shape is the groups, rows and columns of the sparse tensor as it is stored, and Block the rows
	// and columns of a block.
	Shape [3]int
	Block [2]int

	Density    float64 // the share of the blocks that are present
	BlockBytes int     // of a weight's present blocks and their indices

	// Time is an estimate, as a share of the dense product's.
	Time float64
}

// Survey describes the products of a graph. One whose types do not agree has none.
func Survey(g *ir.Graph) (summaries []Summary) {
	if facts, err := ops.Infer(g, nil); err == nil {
		products, _ := Search{Graph: g, Facts: facts, Sized: facts}.Find()
		for _, p := range products {
			summaries = append(summaries, p.Summary())
		}
	}
	return summaries
}

// Summary describes the product.
func (p *Product) Summary() Summary {
	m := p.Mask
	s := Summary{
		Node: p.Node.Label(), Operator: p.Node.OpName(), Sparse: "operand",
		Shape: [3]int{m.Groups, m.Rows, m.Columns}, Block: [2]int{m.Block.Rows, m.Block.Columns},
		Density: float64(p.count) / float64(len(m.Present)), BlockBytes: p.StoredBytes(), Time: p.Time(),
	}
	if p.Kind == blocks.SparseResult {
		s.Sparse = "result"
	}
	if p.Source != nil {
		s.Source = p.Source.Name
	}
	return s
}
