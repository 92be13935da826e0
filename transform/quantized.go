package transform

import (
	"slices"

	"github.com/onnxsplit/onnxsplit/internal/plan/program"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// lowerQuantizedSum adds a step of a QLinearMatMul that is cut along its sum. The parts are exact integer
// products, and their total is scaled and rounded once.
func (r *rewriter) lowerQuantizedSum(s *program.Step) *ir.Value {
	const a, aScale, aZero, w, wScale, wZero, yScale, yZero = 0, 1, 2, 3, 4, 5, 6, 7
	b := r.at(s)
	if s.Kind == program.Part {
		return b.Op("MatMulInteger", r.value(s.In[a]), r.value(s.In[w]), r.value(s.In[aZero]), r.value(s.In[wZero]))
	}
	input := func(i int) *ir.Value { return r.widen(b, r.value(wholeIn(s, s.Node.Input(i)))) }
	multiplier := b.Op("Div", b.Op("Mul", input(aScale), input(wScale)), input(yScale))
	scaled := b.Op("Mul", b.Cast(r.value(s.In[0]), tensor.Float32), multiplier)
	return b.Op("QuantizeLinear", scaled, b.Scalar(tensor.Float32, 1), b.Reshape(input(yZero)))
}

// ONNX Runtime fuses a MatMul of two dequantized operands into MatMulIntegerToFloat, unless a QuantizeLinear
// follows. It does so even where the scales run along the sum, which that operator takes for those of the
// columns. So a split that parts such a product from its QuantizeLinear would compute something else there.

// invitesWrongFusion reports whether n is such a product, and has its QuantizeLinear.
func invitesWrongFusion(n *ir.Node, facts *ops.Facts) bool {
	if !n.Is("MatMul") || !isQuantized(n.Output(0), func(*ir.Node) bool { return true }) {
		return false
	}
	left, right := n.Input(0).Producer(), n.Input(1).Producer()
	if left == nil || right == nil || left.Op != "DequantizeLinear" || right.Op != "DequantizeLinear" {
		return false
	}
	isUniform := func(dequantize *ir.Node) bool { return facts.Of(dequantize.Input(1)).Shape.Count() == ir.Const(1) }
	axis, rank := ir.AttrOr(right, "axis", 1), len(facts.Of(n.Input(1)).Shape)
	byColumns := ir.AttrOr(right, "block_size", 0) == 0 && (axis == -1 || axis == rank-1)
	return !isUniform(left) || !isUniform(right) && !byColumns
}

// isQuantized reports whether all that read v quantize it, and are nearby.
func isQuantized(v *ir.Value, nearby func(*ir.Node) bool) bool {
	return len(v.Uses()) > 0 && !slices.ContainsFunc(v.Uses(), func(use ir.Use) bool { return use.Node.Op != "QuantizeLinear" || !nearby(use.Node) })
}

// preventWrongFusions passes the left operand of each such product through a Sum of one term, which no
// optimizer removes, if the product has lost its QuantizeLinear.
func (r *rewriter) preventWrongFusions() {
	if len(r.fusible) == 0 {
		return
	}
	r.derives = false
	for _, n := range r.fusible {
		if !isQuantized(n.Output(0), func(reader *ir.Node) bool { return r.Device[reader] == r.Device[n] }) {
			n.SetInput(0, r.on(r.Device[n], n.Label()).Op("Sum", n.Input(0)))
		}
	}
	_ = r.Graph.Sort() // a new node reads what its reader did, so it closes no cycle
}
