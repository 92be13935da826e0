package sparse

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/onnxsplit/onnxsplit/internal/parallel"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
	"github.com/onnxsplit/onnxsplit/partition/blocks"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// Options adjust the search for products, and their layout.
type Options struct {
	// Block, unless it is zero, replaces the block shape that would cost least. It counts the rows and
	// columns of a weight as that is stored.
	Block Block

	// MemoryCycleRatio is how much a device's memory counts beside its work, from 0 to 1. Nil stands
	// for blocks.DefaultMemoryCycleRatio.
	MemoryCycleRatio *float64
}

// ParseOptions checks options as a user gives them: the block as 32x16, as 32 for a square, or as "".
func ParseOptions(block string, memoryCycleRatio *float64) (o Options, err error) {
	if ratio := memoryCycleRatio; ratio != nil && !(*ratio >= 0 && *ratio <= 1) {
		return o, fmt.Errorf("the memory-cycle ratio is %v; give 0 to balance work alone, 1 for memory alone, or a number between", *ratio)
	}
	o.MemoryCycleRatio = memoryCycleRatio
	o.Block, err = parseBlock(block)
	return o, err
}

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

// The blocks of padding, as shares of the present ones.
const (
	quickSlack  = 1.0 / 4
	frugalSlack = 1.0 / 16
)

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
	p.present, p.ratio = p.Mask.indices(), *cmp.Or(s.MemoryCycleRatio, new(blocks.DefaultMemoryCycleRatio))
	dense := s.Sized.Of(p.Node.Input(p.Dense))
	p.element = dense.DType
	if elements, ok := dense.Shape.Count().Int(); ok && p.Kind == blocks.SparseOperand {
		right := p.Mask.Rows
		if p.Transposed {
			right = p.Mask.Columns
		}
		p.free += elements / p.Mask.Groups / right
	}
	p.free = max(p.free, 1)
}

// reading is a weight, and whether a product sums along its last axis.
type reading struct {
	weight     *ir.Value
	transposed bool
}

// findWeights returns the nodes that multiply by a weight with blocks of zeros.
func (s Search) findWeights() map[*ir.Node]*Product {
	products, shared := map[*ir.Node]*Product{}, map[reading]*Pattern{}
	var patterns []*Pattern
	for _, n := range s.Graph.Nodes {
		if r, dense, ok := readingOf(n); ok {
			if shared[r] == nil {
				shared[r] = &Pattern{Source: r.weight, Transposed: r.transposed, slack: quickSlack}
				patterns = append(patterns, shared[r])
			}
			products[n] = &Product{Node: n, Pattern: shared[r], Dense: dense}
		}
	}
	parallel.New(0).For(len(patterns), 1, func(lo, hi int) {
		for _, p := range patterns[lo:hi] {
			if s.Frugal {
				p.slack = frugalSlack
			}
			if w := contentOf(p.Source); s.Block != (Block{}) || !looksDense(w) {
				p.Mask = s.maskOf(nonzeros(w), func(b Block) float64 {
					return operandTime(b.transposedIf(p.Transposed)) + storedWeight*float64(b.area())
				})
			}
		}
	})
	for n, p := range products {
		if p.Mask.Present == nil {
			delete(products, n)
		}
	}
	return products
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

// readingOf returns the weight of a product that has one, and its other input.
func readingOf(n *ir.Node) (r reading, dense int, ok bool) {
	if !n.Is("MatMul", "Gemm") || n.Output(0) == nil {
		return r, 0, false
	}
	left, right := stored(n.Input(0)), stored(n.Input(1))
	switch {
	case (left.weight == nil) == (right.weight == nil):
		return r, 0, false
	case left.weight == nil:
		return reading{right.weight, right.transposed != transposes(n, 1)}, 0, true
	}
	return reading{left.weight, left.transposed == transposes(n, 0)}, 1, true
}

// transposes reports whether a Gemm takes the transpose of an input.
func transposes(n *ir.Node, input int) bool {
	return ir.AttrOr(n, [...]string{"transA", "transB"}[input], 0) != 0
}

// stored returns the constant matrices behind v, and whether v is their transpose. It looks through
// Identity, Transpose and one Cast between floats, none of which makes anything else of a zero.
func stored(v *ir.Value) reading {
	var perms []*ir.Node
	for cast := false; v != nil && contentOf(v) == nil; v = v.Producer().Input(0) {
		switch n := v.Producer(); {
		case n.Is("Transpose"):
			perms = append(perms, n)
		case n.Is("Cast") && !cast && isFloat(tensor.DType(ir.AttrOr(n, "to", 0))):
			cast = true
		case !n.Is("Identity"):
			return reading{}
		}
	}
	w := contentOf(v)
	if w == nil || len(w.Shape()) < 2 || w.Len() == 0 || !isFloat(w.DType()) {
		return reading{}
	}
	r, rank := reading{weight: v}, len(w.Shape())
	for _, n := range perms {
		perm := ops.Permutation(n, rank)
		if !slices.IsSorted(perm[:rank-2]) || min(perm[rank-2], perm[rank-1]) != rank-2 {
			return reading{}
		}
		r.transposed = r.transposed != (perm[rank-1] == rank-2)
	}
	return r
}

// contentOf returns a constant, or the default of a weight that a caller may override.
func contentOf(v *ir.Value) *tensor.Weight {
	if v != nil && v.Overridable {
		return v.Weight
	}
	return v.Constant()
}

func isFloat(t tensor.DType) bool { return t.IsFloat() && t.Bits() >= 16 }

// placeAxes finds the axes of a product with a sparse weight, or says why it cannot.
func (s Search) placeAxes(p *Product) (reason string) {
	if p.Source.Overridable {
		return fmt.Sprintf("its weight %q is also an input of the model, which a caller may override; --freeze makes it a constant", p.Source.Name)
	}
	n, groups := p.Node, p.Weight().Shape()
	x, y := s.Facts.Of(n.Input(p.Dense)), s.Facts.Of(n.Output(0))
	groups = groups[:len(groups)-2]
	rank := len(x.Shape)
	switch {
	case !x.Declarable() || !y.Declarable():
		return "the type or rank of its other operand is unknown"
	case y.Shape.Count() == ir.Const(0):
		return "its result is empty"
	case len(y.Shape) != rank || p.Mask.Groups > 1 && !slices.Equal(x.Shape[:rank-2], ir.ShapeOf(groups...)):
		return fmt.Sprintf("its other operand, %v, does not have one matrix for each of the weight's %v", x.Shape, groups)
	case p.Mask.Groups > 1:
		p.GroupAxes = rank - 2
	}
	p.Out = max(rank-1-p.Dense, 0)
	if p.In = p.Out; transposes(n, p.Dense) {
		p.In = 1 - p.Out
	}
	return ""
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
