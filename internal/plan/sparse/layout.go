package sparse

import (
	"context"

	"github.com/onnxsplit/onnxsplit/partition/blocks"
)

// Layout says which of some units has each block of a pattern.
type Layout struct {
	*Pattern
	Units int

	owners []uint16 // by block, if there are several units; a large model has a billion blocks

	// Traffic is the bytes that cross between the units, beside fetching each block of a dense
	// operand once and collecting the result.
	Traffic int
}

// Owner returns the unit of the block at an index of the mask, or -1 if the block is absent.
func (l *Layout) Owner(index int) int {
	switch {
	case !l.Mask.Present[index]:
		return -1
	case l.owners == nil:
		return 0
	}
	return int(l.owners[index])
}

// Owners returns the Owner of every block.
func (l *Layout) Owners() []int {
	owners := make([]int, len(l.Mask.Present))
	for i := range owners {
		owners[i] = l.Owner(i)
	}
	return owners
}

// Lay deals the blocks to units that have the given shares of the work.
func (p *Pattern) Lay(ctx context.Context, shares []float64) (Layout, error) {
	l := Layout{Pattern: p, Units: len(shares)}
	if len(shares) == 1 {
		return l, nil
	}
	l.owners = make([]uint16, len(p.Mask.Present))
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
			l.owners[m.Index(sum.Group, sum.Row, sum.Column)] = uint16(sum.Unit)
			continue
		}
		for _, run := range sum.Runs {
			for _, k := range run.K {
				l.owners[p.Index(sum.Group, k, sum.Column)] = uint16(run.Unit)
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
