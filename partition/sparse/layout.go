package sparse

import (
	"context"

	"github.com/onnxsplit/onnxsplit/partition/blocks"
)

// Layout says which of some units has each block of a pattern.
type Layout struct {
	*Pattern
	Units int

	// Owner is the unit of each block of the mask, or -1 if the block is absent.
	Owner []int

	// Traffic is the bytes that cross between the units, beside fetching each block of a dense
	// operand once and collecting the result.
	Traffic int
}

// Lay deals the blocks to units that have the given shares of the work.
func (p *Pattern) Lay(ctx context.Context, shares []float64) (Layout, error) {
	l := Layout{Pattern: p, Units: len(shares), Owner: make([]int, len(p.Mask.Present))}
	for i, present := range p.Mask.Present {
		if !present {
			l.Owner[i] = -1
		}
	}
	if len(shares) == 1 {
		return l, nil
	}
	m := p.onTheRight()
	product := blocks.Product{
		Kind: p.Kind, Groups: m.Groups, M: p.free, K: m.Rows, N: m.Columns, BlockK: m.Block.Rows, BlockN: m.Block.Columns,
		Mask: m.Present, ElementBytes: p.element.Width(), PartialBytes: p.element.Width(),
	}
	if p.Kind == blocks.SparseResult { // its sums are short, and stay whole
		product.M, product.BlockM, product.K, product.BlockK = m.Rows, m.Block.Rows, p.free, p.free
	}
	laid, err := blocks.Plan(ctx, product, blocks.Options{Units: len(shares), Shares: shares, MemoryCycleRatio: p.ratio})
	if err != nil {
		return l, err
	}
	l.Traffic = int(laid.Traffic)
	for _, sum := range laid.Sums {
		if p.Kind == blocks.SparseResult {
			l.Owner[m.Index(sum.Group, sum.Row, sum.Column)] = sum.Unit
			continue
		}
		for _, run := range sum.Runs {
			for _, k := range run.K {
				l.Owner[p.Index(sum.Group, k, sum.Column)] = run.Unit
			}
		}
	}
	return l, nil
}

// Index returns where the mask of a sparse operand has the block that takes block k of the summed
// axis to block j of the result.
func (p *Pattern) Index(group, k, j int) int {
	if p.Transposed {
		k, j = j, k
	}
	return p.Mask.Index(group, k, j)
}
