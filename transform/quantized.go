package transform

import (
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// splitQuantizedSum cuts a QLinearMatMul along its sum. Rounded parts would not add up, so the parts
// are exact integer products, and their total is scaled and rounded once.
func (r *rewriter) splitQuantizedSum(m member) {
	const a, aScale, aZero, w, wScale, wZero, yScale, yZero = 0, 1, 2, 3, 4, 5, 6, 7
	var partials []*ir.Value
	for part, in := range r.operands(m) {
		partials = append(partials, r.onPart(m, part).Op("MatMulInteger", in[a], in[w], in[aZero], in[wZero]))
	}
	r.setPartials(m.Node.Output(0), "Sum", partials, func(b *ir.Builder, total *ir.Value) *ir.Value {
		device := r.device // fetching an input may move b, so each fetch moves it back
		input := func(i int) *ir.Value {
			v := r.whole(m.Node.Input(i), device)
			return r.widen(r.on(device, m.Node.Label()), v)
		}
		multiplier := b.Op("Div", b.Op("Mul", input(aScale), input(wScale)), input(yScale))
		scaled := b.Op("Mul", b.Cast(total, tensor.Float32), multiplier)
		return b.Op("QuantizeLinear", scaled, b.Scalar(tensor.Float32, 1), b.Reshape(input(yZero)))
	})
}
