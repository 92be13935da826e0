package sparse

import "github.com/onnxsplit/onnxsplit/partition/blocks"

// Times are in multiply-adds of a large dense product. They are rounded from profiles of ONNX Runtime.
const (
	gatherTime = 32      // to copy an element of an operand, and for the product to read it
	blockTime  = 16      // to look a block up, for each row that it is multiplied with
	turnTime   = 64      // to transpose and reorder an element of a dense operand or result
	nodesTime  = 1 << 15 // to start the further nodes, for each row of a batch of about a hundred
)

// operandTime is the time of one block of K×N elements of a right operand, for each row of the left.
func operandTime(b Block) float64 { return float64(b.area() + gatherTime*b.Rows + blockTime) }

// resultTime is the time of one block of a result whose sums have so many terms.
func resultTime(b Block, terms int) float64 {
	return float64(b.area()*(terms+gatherTime) + gatherTime*terms*(b.Rows+b.Columns) + blockTime*b.Rows)
}

// Time estimates how long the product takes, as a share of what the dense one takes.
func (p *Pattern) Time() float64 {
	m, present := p.Mask, float64(p.count)
	area := float64(m.Groups) * float64(m.Rows) * float64(m.Columns)
	if p.Kind == blocks.SparseResult {
		return (present*resultTime(m.Block, p.free) + gatherTime*area) / (area * float64(p.free))
	}
	overhead := turnTime*m.Groups*(m.Rows+m.Columns) + nodesTime
	return (present*operandTime(m.Block.transposedIf(p.Transposed)) + float64(overhead)) / area
}
