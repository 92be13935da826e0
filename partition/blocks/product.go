// Package blocks spreads a block-sparse matrix product over units, with
// balanced load and little traffic between them.
//
// The product is C = A·B, with A of M×K and B of K×N elements, each cut into
// blocks. A mul is one product of blocks A(i,k)·B(k,j) that the mask calls for.
// [Plan] gives every mul to a unit by partitioning a hypergraph in which each
// block is an edge over the muls that touch it. A block that touches n units
// travels n − 1 times, as an input or as a partial sum, so the cut is the traffic,
// apart from fetching the input and collecting the result.
//
// If B is a sparse weight, each of its blocks is stored on one unit, and all rows of A
// are one block, so that the layout holds for any batch size. If C is sparse, blocks of
// A and B travel, and partial blocks of C.
//
// With r the memory-cycle ratio, a node weighs r × its share of all bytes + (1 − r) × its
// share of the work. A unit may weigh 3% more than its share. For a sparse weight, stored
// bytes come first and stay within 5%. Both limits give way where blocks are too few.
//
// Plan refines up to three starts mul by mul, and keeps the best: a partition of runs of
// muls along the matrix that has most to move, a partition of single muls, and the best
// plain grid, which wins where the mask is well filled and has no structure.
package blocks

import (
	"fmt"
	"math"
)

// Kind says which matrix the mask covers.
type Kind int

const (
	// SparseOperand is dense × sparse = dense. The mask covers B, a stored
	// weight. All M rows are one block, so the layout holds for any M.
	SparseOperand Kind = iota
	// SparseResult is dense × dense = sparse. The mask covers C.
	SparseResult
)

// Product describes Groups independent products of one shape.
type Product struct {
	Kind   Kind
	Groups int // 0 means 1
	// M, K and N count elements. Where M is dynamic, give a typical size.
	M, K, N int
	// The block sizes need not divide the matrices: the last block is smaller.
	// SparseOperand ignores BlockM.
	BlockM, BlockK, BlockN int
	// Mask marks the present blocks, group by group in row-major order.
	Mask []bool
	// ElementBytes is the size of an element of A or B, and PartialBytes that of
	// a partial sum. 0 means 4.
	ElementBytes, PartialBytes int
}

const defaultBytes = 4

// axis is a dimension cut into blocks.
type axis struct{ size, block int }

// blocks rounds up in a way that no size overflows.
func (a axis) blocks() int { return (a.size-1)/a.block + 1 }

func (a axis) width(i int) int64 { return int64(min(a.block, a.size-i*a.block)) }

func (p Product) axes() (m, k, n axis) {
	if p.Kind == SparseOperand {
		p.BlockM = p.M
	}
	return axis{p.M, p.BlockM}, axis{p.K, p.BlockK}, axis{p.N, p.BlockN}
}

func (p Product) check() error {
	m, k, n := p.axes()
	switch {
	case p.Kind != SparseOperand && p.Kind != SparseResult:
		return fmt.Errorf("unknown kind of product %d", p.Kind)
	case min(p.M, p.K, p.N) < 1:
		return fmt.Errorf("a product of [%d,%d] and [%d,%d]: sizes must be positive", p.M, p.K, p.K, p.N)
	case min(m.block, k.block, n.block) < 1:
		return fmt.Errorf("blocks of M=%d, K=%d, N=%d: sizes must be positive", m.block, k.block, n.block)
	case min(p.Groups, p.ElementBytes, p.PartialBytes) < 0:
		return fmt.Errorf("%d groups, elements of %d and partials of %d bytes: none may be negative", p.Groups, p.ElementBytes, p.PartialBytes)
	}
	groups, rows := float64(max(1, p.Groups)), m
	if p.Kind == SparseOperand {
		rows = k
	}
	if groups*float64(rows.blocks())*float64(n.blocks()) != float64(len(p.Mask)) {
		return fmt.Errorf("the mask has %d entries: want %v groups of %d×%d blocks", len(p.Mask), groups, rows.blocks(), n.blocks())
	}
	if groups*float64(m.blocks())*float64(k.blocks())*float64(n.blocks()) > math.MaxInt32 {
		return fmt.Errorf("%v groups of %d×%d×%d blocks are too many: use larger blocks", groups, m.blocks(), k.blocks(), n.blocks())
	}
	if groups*float64(p.M)*float64(p.K)*float64(p.N)*float64(max(defaultBytes, p.ElementBytes, p.PartialBytes)) > 1<<60 {
		return fmt.Errorf("a product of [%d,%d] and [%d,%d] is too large to count its bytes", p.M, p.K, p.K, p.N)
	}
	return nil
}
