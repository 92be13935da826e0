package transform

import (
	"slices"

	"github.com/onnxsplit/onnxsplit/internal/plan/program"
	"github.com/onnxsplit/onnxsplit/internal/plan/sparse"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/partition"
	"github.com/onnxsplit/onnxsplit/partition/blocks"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// sparseState is what the rewriter keeps for block-sparse products.
type sparseState struct {
	products map[*ir.Node]partition.SparseProduct
	carried  map[*ir.Value]blocking
	hidden   map[*ir.Value]bool // the values of the source that lack their masked blocks

	// What the buffers of products hold, which is not one value each.
	parts      map[*program.Buffer]sparsePart
	blockMajor map[*program.Buffer]blockMajor

	conversions map[conversion]blockMajor
	stripsOf    map[*program.Cut][2]blockList // the operands of a product with a sparse result
	buckets     map[*sparse.Layout][][]sparse.Bucket
	stored      map[layoutUnit][]*ir.Value // by bucket, so that products with one weight store it once
}

// sparsePart is what one unit made of a product. A unit is one device's place in the product's sparse.Layout.
type sparsePart struct {
	blockLists []blockList
	operand    blockMajor // if the other operand is sparse
}

type layoutUnit struct {
	layout *sparse.Layout
	unit   int
}

func (r *rewriter) prepareSparse() {
	r.sparseState = sparseState{
		products: map[*ir.Node]partition.SparseProduct{}, hidden: map[*ir.Value]bool{}, parts: map[*program.Buffer]sparsePart{},
		blockMajor: map[*program.Buffer]blockMajor{}, conversions: map[conversion]blockMajor{}, stripsOf: map[*program.Cut][2]blockList{},
		buckets: map[*sparse.Layout][][]sparse.Bucket{}, stored: map[layoutUnit][]*ir.Value{},
	}
	for _, p := range r.plan.Sparse {
		r.products[p.Node] = p
		for _, v := range p.Hidden {
			r.hidden[v] = !slices.Contains(r.source.Graph.Outputs, v)
		}
	}
	r.carried = r.findCarried()
}

// lowerSparse adds a step of a block-sparse product, or a node between two. It returns no results where
// those are not values of the source.
func (r *rewriter) lowerSparse(s *program.Step) []*ir.Value {
	p, isProduct := r.products[s.Node]
	switch {
	case !isProduct:
		r.blockMajor[s.Out[0]] = r.carry(s)
	case s.Kind == program.Part && p.Kind == blocks.SparseResult:
		r.parts[s.Out[0]] = r.multiplyMasked(p, s)
	case s.Kind == program.Part:
		r.parts[s.Out[0]] = r.withBlockings(p).multiply(s)
	case p.Kind == blocks.SparseResult:
		return []*ir.Value{r.finishMasked(p, s)}
	default:
		return r.withBlockings(p).finish(s)
	}
	return nil
}

// blockListsOf returns the results of each unit, which the Finish step of a product reads.
func (r *rewriter) blockListsOf(s *program.Step) (results [][]blockList) {
	for _, b := range s.In[:len(s.Cut.Shares)] {
		results = append(results, r.parts[b].blockLists)
	}
	return results
}

// operandFor returns the value of an operand, and the builder set to where it is best cut into blocks for a
// product on the given devices: if those are several, where it lies.
func (r *rewriter) operandFor(operand *program.Buffer, devices []int) (*ir.Value, *ir.Builder) {
	device := devices[0]
	if len(devices) > 1 && operand.Maker != nil {
		device = operand.Maker.Device
	}
	return r.value(operand), r.on(device, operand.Value.Name)
}

// operandType returns the type that a product is computed in, which differs from its operands' only
// for a BSMatMul with a wider result.
func (r *rewriter) operandType(p partition.SparseProduct) tensor.DType {
	if result := r.source.Facts.Of(p.Node.Output(0)).DType; result == tensor.Float32 {
		return result
	}
	return r.source.Facts.Of(p.Node.Input(p.Dense)).DType
}

// biasOf returns what a Gemm adds, or nil.
func biasOf(n *ir.Node) *ir.Value {
	if !n.Is("Gemm") || ir.AttrOr[float32](n, "beta", 1) == 0 {
		return nil
	}
	return n.Input(2)
}

// finishProduct gives y the type of a product's result, and applies a Gemm's alpha, beta and bias. bias
// is a value of the new graph, or nil.
func (r *rewriter) finishProduct(n *ir.Node, y, bias *ir.Value, device int) *ir.Value {
	b, dtype := r.on(device, n.Label()), r.source.Facts.Of(n.Output(0)).DType
	scaled := func(v *ir.Value, attribute string) *ir.Value {
		if factor := ir.AttrOr[float32](n, attribute, 1); factor != 1 && n.Is("Gemm") {
			return b.Op("Mul", v, b.Scalar(dtype, float64(factor)))
		}
		return v
	}
	y = scaled(r.cast(b, y, dtype), "alpha")
	if bias == nil {
		return y
	}
	return b.Op("Add", y, scaled(bias, "beta"))
}
