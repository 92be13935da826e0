package partition

import (
	"slices"

	"github.com/onnxsplit/onnxsplit/internal/base/memo"
	"github.com/onnxsplit/onnxsplit/internal/plan/program"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
)

// Derivations are the nodes that compute from weights alone: a Transpose, a Cast, a DequantizeLinear.
// What they give counts as a weight, is made where it is read, and is cut as it is stored.
type Derivations struct {
	depth   map[*ir.Node]int         // how many derivations lie on the longest way to a constant, itself included
	behind  memo.Map[*ir.Value, int] // the stored bytes behind each result
	factors factorCache
}

// maxDerivationDepth bounds the recursion through derivations. Beyond it, nodes are ordinary ones.
const maxDerivationDepth = 16

// FindDerivations finds the derivations of a graph.
func FindDerivations(g *ir.Graph, facts *ops.Facts) *Derivations {
	derivations := &Derivations{depth: map[*ir.Node]int{}, factors: factorCache{facts: facts}}
	computed := func(v *ir.Value) bool { return v != nil && !derivations.isWeight(v) }
	for _, n := range g.Nodes {
		if slices.ContainsFunc(n.Inputs(), computed) || slices.ContainsFunc(n.Captures(), computed) || ops.Random(n) {
			continue
		}
		depth := 1
		for _, v := range n.Reads() {
			depth = max(depth, derivations.depth[v.Producer()]+1)
		}
		if depth < maxDerivationDepth {
			derivations.depth[n] = depth
		}
	}
	return derivations
}

// Has reports whether a node is a derivation.
func (w *Derivations) Has(n *ir.Node) bool { return w.depth[n] > 0 }

// isWeight reports whether v is a constant, or the result of a derivation.
func (w *Derivations) isWeight(v *ir.Value) bool { return v.Constant() != nil || w.Has(v.Producer()) }

// stored returns the constants behind a weight.
func (w *Derivations) stored(v *ir.Value) []*ir.Value {
	var stored []*ir.Value
	for needed := range ir.Needed([]*ir.Value{v}, nil) {
		if needed.Constant() != nil {
			stored = append(stored, needed)
		}
	}
	slices.SortFunc(stored, byName)
	return stored
}

// bytes returns the stored size of a weight, and 0 for any other value.
func (w *Derivations) bytes(v *ir.Value) int {
	if constant := v.Constant(); constant != nil {
		return constant.Size()
	}
	if !w.Has(v.Producer()) {
		return 0
	}
	return w.behind.Get(v, func(v *ir.Value) (total int) {
		for _, stored := range w.stored(v) {
			total += stored.Constant().Size()
		}
		return total
	})
}

// weightOf returns the input of an operator that holds its largest weight, or -1.
func (w *Derivations) weightOf(n *ir.Node) int {
	largest := -1
	for i, v := range weightOperands(n) {
		if w.isWeight(v) && (largest < 0 || w.bytes(v) > w.bytes(n.Input(largest))) {
			largest = i
		}
	}
	return largest
}

// weightOperands returns the first inputs of an operator, among which is the one that its pass cuts it for.
func weightOperands(n *ir.Node) []*ir.Value {
	switch pass := passOf(n); {
	case pass == SplitGather:
		return n.Inputs()[:1]
	case pass == SplitReduce || pass == SplitCTC || pass == "":
		return nil
	case n.Is("Gemm", "Conv", "ConvTranspose"): // not the bias
		return n.Inputs()[:2]
	}
	return n.Inputs()
}

// IsAbsorbed reports whether a node is a Transpose of a matrix of weights that the rewrite does without. A
// runtime would fold it into a second copy, since the matrix is also read as it is stored. So the products
// that read it take it that way too.
func (w *Derivations) IsAbsorbed(n *ir.Node) bool {
	const since, keepsZeroSince = 11, 14 // when Gemm's bias became optional, and Reshape got allowzero
	if !n.Is("Transpose") || !w.Has(n) || n.Opset < since {
		return false
	}
	matrix, transposed := n.Input(0).Constant(), n.Output(0)
	if matrix == nil || n.Input(0).Producer() != nil || len(matrix.Shape()) != 2 || matrix.Size() < smallBytes || len(n.Input(0).Uses()) < 2 || ops.Permutation(n, 2)[0] == 0 {
		return false
	}
	return !slices.Contains(n.Graph().Outputs, transposed) && !slices.ContainsFunc(transposed.Uses(), func(use ir.Use) bool {
		reader, facts := use.Node, w.factors.facts
		switch {
		case reader.Graph() != n.Graph() || w.Has(reader):
			return true
		case reader.Is("MatMul"):
			rank := len(facts.Of(reader.Input(0)).Shape)
			return use.Index != 1 || rank < 2 || rank > 2 && n.Opset < keepsZeroSince || !matrix.DType().IsFloat()
		}
		return !reader.Is("Gemm") || use.Index == 2
	})
}

// HidesWeight reports whether a call of a function holds a weight worth placing, or, outside any
// subgraph, is given one.
func (w *Derivations) HidesWeight(call *ir.Node) bool {
	return program.InnerWeights(call) >= smallBytes || call.Graph().Owner() == nil && slices.ContainsFunc(call.Inputs(), func(v *ir.Value) bool {
		return v != nil && (w.bytes(v) >= smallBytes || v.Overridable && v.Weight.Size() >= smallBytes)
	})
}

// Cut returns how the derivation that gives v is cut so that v is cut along. ok is false if v is not the
// result of a derivation, or if that derivation cannot be cut so.
func (w *Derivations) Cut(v *ir.Value, along ops.Along) (m Member, ok bool) {
	if !w.Has(v.Producer()) {
		return m, false
	}
	return w.factors.producing(v, along)
}
