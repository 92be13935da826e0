// Package sparse finds the block-sparse matrix products of a graph, and lays them out over devices.
// It changes no graph.
//
// A product is block-sparse if one operand is a weight with blocks of zeros, if a constant mask
// hides blocks of its result, or if it is an ai.graphcore::BSMatMul.
package sparse

import (
	"slices"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/partition/blocks"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// Product is a node that need not compute all its blocks.
type Product struct {
	Node *ir.Node
	*Pattern

	// Of a sparse operand: Dense is the other input. The axis In of that is summed over, and becomes
	// the axis Out of the result. The first GroupAxes axes of both count the groups.
	Dense, In, Out, GroupAxes int

	// Of a sparse result: how each input holds the groups.
	Operands [2]Operand

	// Hidden are the values that differ from the source's where the mask hides them.
	Hidden []*ir.Value
}

// Operand says how an input of a product with a sparse result holds its matrices.
type Operand struct {
	Outer  int   // leading axes along which the mask stays the same
	Groups int   // matrices under each position of those
	Of     []int // which of them each group of the mask reads
}

// Pattern is the blocks of a product. Products that read one weight in one way share theirs.
type Pattern struct {
	Kind blocks.Kind
	Mask Mask // of the matrix as it is stored

	// Transposed says that a sparse operand is stored with its summed axis last.
	Transposed bool

	// Source is the sparse operand, or the mask of a sparse result. It is nil for a mask that is no
	// value: that of a BSMatMul or a Trilu.
	Source *ir.Value

	// Packed says that the sparse tensor has a row for each present block, and nothing for the others.
	Packed bool

	count   int          // of the present blocks
	present []int        // their indices, if Packed
	free    int          // the size of the loop that the mask does not cover: M, or K for a sparse result
	element tensor.DType // of the operands
	slack   float64      // the share of further blocks that may be stored, so that fewer nodes do
	ratio   float64      // of memory to work
}

// Weight returns the content of a sparse operand, or nil if there is none that is constant.
func (p *Pattern) Weight() *tensor.Weight {
	if p.Kind == blocks.SparseResult {
		return nil
	}
	return p.Source.Constant()
}

// onTheRight returns the mask of a sparse operand as a K×N matrix, on the right of the product.
func (p *Pattern) onTheRight() Mask { return p.Mask.transposedIf(p.Transposed) }

// Rank returns the row of a packed tensor that holds the block at an index of the mask.
func (p *Pattern) Rank(index int) int {
	rank, _ := slices.BinarySearch(p.present, index)
	return rank
}

// Present returns the indices of the mask's present blocks.
func (p *Pattern) Present() []int { return p.Mask.indices() }

// Count returns the number of present blocks.
func (p *Pattern) Count() int { return p.count }

// StoredBytes returns the size of the present blocks of a weight, and of their indices.
func (p *Pattern) StoredBytes() int {
	if p.Weight() == nil {
		return 0
	}
	const indexBytes = 4
	return p.count * (p.Weight().DType().StoredBytes(p.Mask.Block.area()) + indexBytes)
}

// Terms returns the length of the sums of a sparse result.
func (p *Pattern) Terms() int { return p.free }
