package sparse

import (
	"cmp"
	"slices"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
	"github.com/onnxsplit/onnxsplit/partition/blocks"
)

// Search is a graph to find products in.
type Search struct {
	Options
	Graph *ir.Graph

	// Facts hold for any input, and Sized at the shapes that traffic is counted for.
	Facts, Sized *ops.Facts

	// WeightsOnly skips the masks of results.
	WeightsOnly bool

	// Frugal stores fewer blocks of padding, at the price of more nodes.
	Frugal bool
}

// Refusal is a node that looks block-sparse, and why it cannot be treated so.
type Refusal struct {
	Node   *ir.Node
	Reason string
}

// Find returns the products among the nodes of the graph itself, in their order. It reads the weights
// on all processors, and little of those that are dense.
func (s Search) Find() (products []*Product, refusals []Refusal) {
	weights, masks := s.findWeights(), map[maskUse]maskReading{}
	for _, n := range s.Graph.Nodes {
		p, reason := weights[n], ""
		if attributes, ok := ops.BSMatMulOf(n); ok {
			p, reason = s.declared(n, attributes)
		} else if p != nil {
			reason = s.placeAxes(p)
		} else if !s.WeightsOnly {
			p, reason = s.masked(n, masks)
		}
		if reason != "" {
			refusals = append(refusals, Refusal{n, reason})
		} else if p != nil {
			s.complete(p)
			products = append(products, p)
		}
	}
	for n := range s.Graph.ReachedNodes() {
		if n.OpName() == "ai.graphcore::BSMatMul" && n.Graph() != s.Graph {
			refusals = append(refusals, Refusal{n, "it lies inside a subgraph or a function, which is copied as it is"})
		}
	}
	return products, refusals
}

// complete fills in what all kinds of product work out alike.
func (s Search) complete(p *Product) {
	present := p.Present()
	if p.Packed {
		p.present = present
	}
	p.count, p.ratio = len(present), *cmp.Or(s.MemoryCycleRatio, new(blocks.DefaultMemoryCycleRatio))
	dense := s.Sized.Of(p.Node.Input(p.Dense))
	p.element = dense.DType
	if elements, ok := dense.Shape.Count().Int(); ok && p.Kind == blocks.SparseOperand {
		summed := p.Mask.Rows
		if p.Transposed {
			summed = p.Mask.Columns
		}
		// Products that share a pattern add up their rows.
		p.free += elements / p.Mask.Groups / summed
	}
	p.free = max(p.free, 1)
}

// maskOf cuts a bitmap into blocks. It returns the zero Mask if too few are absent.
func (s Search) maskOf(b *bitmap, cost func(Block) float64) Mask {
	block, ok := s.Block, true
	if block == (Block{}) {
		block, ok = b.choose(cost)
	}
	if ok {
		if m := b.mask(block); slices.Contains(m.Present, false) {
			return m
		}
	}
	return Mask{}
}

// declared reads a BSMatMul. It gets no padding, since an absent block takes no part in it at all.
func (s Search) declared(n *ir.Node, a ops.BSMatMul) (p *Product, reason string) {
	p = &Product{Node: n, Pattern: &Pattern{Packed: true, Transposed: a.Transposed}}
	left, right := s.Facts.Of(n.Input(0)), s.Facts.Of(n.Input(1))
	if !left.Declarable() || !right.Declarable() {
		return nil, "the type or rank of an operand is unknown"
	}
	if !a.SparseResult {
		p.Source, p.Mask = n.Input(1), Mask{a.Groups, a.K, a.N, Block{a.BlockK, a.BlockN}, a.Mask}
		if a.Transposed {
			p.Mask = Mask{a.Groups, a.N, a.K, Block{a.BlockN, a.BlockK}, a.Mask}
		}
		p.GroupAxes = len(left.Shape) - 2
		p.In, p.Out = p.GroupAxes+1, p.GroupAxes+1
		return p, ""
	}
	p.Kind, p.free, p.Mask = blocks.SparseResult, a.K, Mask{a.Groups, a.M, a.N, Block{a.BlockM, a.BlockN}, a.Mask}
	for i := range p.Operands {
		p.Operands[i] = operandOf([]int{a.Groups}, []int{a.Groups})
	}
	return p, ""
}
