package transform

import (
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/partition"
	"github.com/onnxsplit/onnxsplit/partition/blocks"
	"github.com/onnxsplit/onnxsplit/partition/sparse"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// sparseState is what the rewriter keeps for block-sparse products.
type sparseState struct {
	products map[*ir.Node]partition.SparseProduct
	carried  map[*ir.Value]blocking
	turnings map[turning]turned
	stored   map[layoutUnit][]*ir.Value // by bucket, so that products with one weight store it once
}

type layoutUnit struct {
	layout *sparse.Layout
	unit   int
}

func (r *rewriter) prepareSparse() {
	r.products, r.turnings, r.stored = map[*ir.Node]partition.SparseProduct{}, map[turning]turned{}, map[layoutUnit][]*ir.Value{}
	for _, p := range r.plan.Sparse {
		r.products[p.Node] = p
	}
	r.carried = r.findCarried()
}

// rewriteSparse rewrites a block-sparse product, or a node between two, and reports false for any other.
func (r *rewriter) rewriteSparse(n *ir.Node) bool {
	p, isProduct := r.products[n]
	_, carried := r.carried[n.Output(0)]
	switch {
	case isProduct && p.Kind == blocks.SparseResult:
		r.multiplyMasked(p)
	case isProduct:
		r.multiplySparse(p)
	case carried:
		r.carry(n)
	}
	return isProduct || carried
}

// operandFor returns all of v, and the builder set to where it is best cut into blocks for a product on
// the given devices: if those are several, where it lies.
func (r *rewriter) operandFor(v *ir.Value, devices []int) (*ir.Value, *ir.Builder) {
	if len(devices) > 1 {
		return r.beside(v, devices[0])
	}
	return r.whole(v, devices[0]), r.on(devices[0], v.Name)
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
