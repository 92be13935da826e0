package proof

import (
	"math"
	"slices"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// The definitions of the operators that optimizers fuse, in the spellings that exporters write. An irrational
// constant is the nearest number of its type, as in ONNX's own functions.

func fusedMatMul(w writer) {
	if w.flag("transBatchA") || w.flag("transBatchB") || w.rank(w.in(0)) < 2 || w.rank(w.in(1)) < 2 {
		return
	}
	product, alpha := w.Op("MatMul", w.transposedIf(0, "transA"), w.transposedIf(1, "transB")), w.attr("alpha")
	w.is(w.scaled(product, alpha))
	for _, divisor := range []float32{1 / alpha, math.Nextafter32(1/alpha, 0), math.Nextafter32(1/alpha, 2/alpha)} {
		if by := w.exactly(product, divisor); alpha != 1 && 1/divisor == alpha && by != nil { // its reciprocal was folded
			w.is(w.Op("Div", product, by))
		}
	}
}

// activated applies the activation of a fused operator, if that has no parameters.
func (w writer) activated(y *ir.Value) {
	if name := ir.AttrOr(w.c.node, "activation", "Identity"); slices.Contains([]string{"Identity", "Relu", "Sigmoid", "Tanh"}, name) {
		w.is(w.Op(name, y))
	}
}

func fusedGemm(w writer) {
	w.activated(w.With("Gemm", withoutAttr(w.c.node.Attrs, "activation"), w.in(0), w.in(1), w.in(2)))
}

func fusedConv(w writer) {
	y := w.With("Conv", withoutAttr(w.c.node.Attrs, "activation", "activation_params"), w.in(0), w.in(1), w.in(2))
	if w.in(3) != nil {
		y = w.Op("Add", y, w.in(3))
	}
	w.activated(y)
}

// associations returns the three ways to combine three values with an operator that commutes.
func (w writer) associations(operator string, x, y, z *ir.Value) []*ir.Value {
	return []*ir.Value{
		w.Op(operator, w.Op(operator, x, y), z), w.Op(operator, w.Op(operator, x, z), y), w.Op(operator, w.Op(operator, y, z), x),
	}
}

func gelu(w writer) {
	x := w.in(0)
	if dtype := w.dtype(x); dtype != tensor.Float32 && dtype != tensor.Float64 {
		return
	} else if w.in(1) != nil {
		x = w.Op("Add", x, w.in(1))
	}
	curves := []*ir.Value{w.Op("Erf", w.Op("Div", x, w.like(x, math.Sqrt2))), w.Op("Erf", w.Op("Mul", x, w.like(x, 1/math.Sqrt2)))}
	if w.c.node.Op == "FastGelu" || ir.AttrOr(w.c.node, "approximate", "none") == "tanh" {
		curves = nil
		for _, cube := range []*ir.Value{w.Op("Pow", x, w.like(x, 3)), w.Op("Mul", w.Op("Mul", x, x), x)} {
			inner := w.Op("Add", x, w.Op("Mul", cube, w.like(x, 0.044715)))
			curves = append(curves, w.Op("Tanh", w.Op("Mul", inner, w.like(x, math.Sqrt(2/math.Pi)))))
		}
	}
	for _, curve := range curves {
		for _, y := range w.associations("Mul", x, w.Op("Add", curve, w.like(x, 1)), w.like(x, 0.5)) {
			w.is(y)
		}
	}
}

func quickGelu(w writer) {
	if scaled := w.scaled(w.in(0), w.attr("alpha")); scaled != nil {
		w.is(w.Op("Mul", w.in(0), w.Op("Sigmoid", scaled)))
	}
}

func layerNorm(w writer) {
	x := w.in(0)
	axis, ok := axisOf(w.c.in(0), ir.AttrOr(w.c.node, "axis", -1))
	epsilon := w.exactly(x, w.attr("epsilon"))
	if !ok || epsilon == nil || w.in(1) == nil || w.dtype(w.in(1)) != w.dtype(x) {
		return
	}
	mean := func(v *ir.Value) *ir.Value { return w.Reduce("ReduceMean", v, true, countTo(w.rank(x))[axis:]...) }
	if w.c.node.Op == "LayerNormalization" {
		x = w.Op("Sub", x, mean(x))
	}
	for _, square := range []*ir.Value{w.Op("Pow", x, w.like(x, 2)), w.Op("Mul", x, x)} {
		deviation := w.Op("Sqrt", w.Op("Add", mean(square), epsilon))
		for _, y := range []*ir.Value{w.Op("Div", x, deviation), w.Op("Mul", x, w.Op("Div", w.like(x, 1), deviation)), w.Op("Mul", x, w.Op("Reciprocal", deviation))} {
			if y = w.Op("Mul", y, w.in(1)); w.in(2) != nil {
				y = w.Op("Add", y, w.in(2))
			}
			w.is(y)
		}
	}
}

// skipNorm normalises the sum of an input, a skip connection and a bias. Its last result is that sum.
func skipNorm(w writer) {
	const layerNormSince = 17
	name, opset, operands, bias := "SimplifiedLayerNormalization", w.Opset, []*ir.Value{nil, w.in(2)}, w.in(3)
	if w.c.node.Op == "SkipLayerNormalization" {
		name, opset, operands, bias = "LayerNormalization", max(opset, layerNormSince), append(operands, w.in(3)), w.in(4)
	}
	sums := []*ir.Value{w.Op("Add", w.in(0), w.in(1))}
	if bias != nil {
		sums = w.associations("Add", w.in(0), w.in(1), bias)
	}
	for _, operands[0] = range sums {
		y := w.Add(&ir.Node{Op: name, Opset: opset, Attrs: ir.Attrs("epsilon", w.attr("epsilon"))}, 1, operands...)[0]
		w.is(y, nil, nil, operands[0])
	}
}
