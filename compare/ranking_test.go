package compare_test

import (
	"fmt"
	"math"
	"strings"
	"testing"

	. "github.com/onnxsplit/onnxsplit/compare"
	"github.com/onnxsplit/onnxsplit/compare/internal/elements"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// Each form is a layer as some converter writes it, from the value IN to OUT. Its weight is W in float32, or
// Q with the scale S; @ makes a name its own.
var layerForms = map[string]string{
	"rounded weights":                "m@ = MatMul(IN, W@)  OUT = Relu(m@)",
	"quantized weights":              "d@ = DequantizeLinear(Q@, S@)  m@ = MatMul(IN, d@)  OUT = Relu(m@)",
	"quantized weights, other names": "d@ = DequantizeLinear(Q@, S@)  p@ = MatMul(IN, d@)  OUT = Relu(p@)",
	"dynamic": `c@, s@, z@ = DynamicQuantizeLinear(IN)  i@ = MatMulInteger(c@, Q@, z@)  f@ = Cast<to=1>(i@)
		t@ = Mul(s@, S@)  m@ = Mul(f@, t@)  OUT = Relu(m@)`,
	"static, without the Relu": "d@ = DequantizeLinear(Q@, S@)  r@ = MatMul(IN, d@)  c@ = QuantizeLinear(r@, unit)  OUT = DequantizeLinear(c@, unit)",
	"static, other names":      "d@ = DequantizeLinear(Q@, S@)  p@ = MatMul(IN, d@)  c@ = QuantizeLinear(p@, unit)  OUT = DequantizeLinear(c@, unit)",
	"operators on codes":       "r@_quantized = QLinearMatMul(IN, unit, zero, Q@, S@, none, unit, zero)",
	"float16":                  "h@ = Cast<to=10>(IN)  u@ = Cast<to=10>(W@)  m@ = MatMul(h@, u@)  r@ = Relu(m@)  OUT = Cast<to=1>(r@)",
}

// network has ten layers of a form, whose weights keep as many levels as levelsOf says.
func network(form, results string, levelsOf func(layer int) float64) *ir.Graph {
	const depth, width = 10, 32
	text, w, in := "", weights{"unit": tensor.Scalar[float32](8.0 / 255), "zero": tensor.Scalar[uint8](0), "none": tensor.Scalar[int8](0)}, "x"
	last := "y = Neg(%s) }"
	if strings.Contains(form, "QLinear") {
		text, in, last = "c = QuantizeLinear(x, unit, zero)\n", "c", "r9 = DequantizeLinear(%s, unit, zero)  y = Neg(r9) }"
	}
	for i := range depth {
		n, weight := fmt.Sprint(i), random(i, width, width)
		weight = scaled(weight, math.Sqrt(2*width/elements.NoiseOf(weight, scaled(weight, 0)).Signal))
		levels := levelsOf(i)
		step := elements.LargestFinite(weight) / levels
		codes := changed(weight, func(x []float64) {
			for k := range x {
				x[k] = math.Round(x[k] / step)
			}
		})
		w["W"+n], w["S"+n] = rounded(weight, levels), tensor.Scalar(float32(step))
		w["Q"+n] = tensor.FromValues(tensor.Int8, elements.Floats(codes), width, width)
		text += strings.NewReplacer("@", n, "IN", in, "OUT", results+n).Replace(form) + "\n"
		if in = results + n; strings.Contains(form, "QLinear") {
			in = "r" + n + "_quantized"
		}
	}
	return parse(`<ir_version: 8, opset_import: ["": 17]> g (float[N,32] x) => (float[N,32] y) {`+text+fmt.Sprintf(last, in), w)
}

func TestTheCoarseLayerRanksFirst(t *testing.T) {
	a := network(layerForms["rounded weights"], "r", func(int) float64 { return 1 << 20 })
	options := Options{MinSQNR: all(90), Ranges: map[string]Range{"x": {Lo: 0, Hi: 2}}}
	for name, form := range layerForms {
		results := "r"
		if strings.Contains(form, "r@") || strings.Contains(name, "other names") {
			results = "o"
		}
		for coarse := range 10 {
			b := network(form, results, func(i int) float64 { return map[bool]float64{true: 3, false: 127}[i == coarse] })
			report, err := Graphs(t.Context(), a, b, options)
			if err != nil || len(report.Layers) < 10 || report.Layers[0].Node != fmt.Sprint("m", coarse) || report.Layers[1].SQNR < report.Layers[0].SQNR+6 {
				t.Fatalf("%s, layer %d: got %+v, %v", name, coarse, report, err)
			}
		}
	}
}

func TestOwnErrorIsToldFromInherited(t *testing.T) {
	const text = "g (float[2] x) => (float[2] y) { p = Mul(x, c)  q = Neg(p)  y = Mul(q, d) }"
	with := func(c, d float32) weights { return weights{"c": tensor.Scalar(c), "d": tensor.Scalar(d)} }
	options := Options{Feeds: []Feed{{"x": tensor.Of([]float32{4, 1})}}, Trace: true}
	// Each error is a share of the value: 1/8 in p, and 1/2 in y, which makes 11/16 in all.
	dB := func(share float64) float64 { return -20 * math.Log10(share) }
	want := []Layer{{"y", "Mul", 2, dB(0.5), dB(0.125), dB(11.0 / 16)}, {"p", "Mul", 0, dB(0.125), NoNoise, dB(0.125)}}
	for _, options.MinSQNR = range []map[string]float64{nil, all(0)} {
		report, err := Graphs(t.Context(), parse(text, with(8, 2)), parse(text, with(9, 3)), options)
		if err != nil || fmt.Sprintf("%.6v", report.Layers) != fmt.Sprintf("%.6v", want) {
			t.Errorf("got %+v and %v, want %+v", report.Layers, err, want)
		}
	}
}

func TestAnOverflowRanksFirstAndAMaskDoesNot(t *testing.T) {
	half := func(x ...float64) *tensor.Tensor { return tensor.FromValues(tensor.Float16, x, len(x)) }
	a := parse("g (float[2] x) => (float[2] y) { m = Add(x, mask)  s = Softmax(m)  p = Mul(x, x)  r = Sqrt(p)  y = Add(r, s) }",
		weights{"mask": tensor.Of([]float32{0, -math.MaxFloat32})})
	b := parse("g (float16[2] x) => (float16[2] y) { m = Add(x, mask)  s = Softmax(m)  p = Mul(x, x)  r = Sqrt(p)  y = Add(r, s) }",
		weights{"mask": half(0, -1e4)})
	report, err := Graphs(t.Context(), a, b, Options{MinCosine: all(0.9), Feeds: []Feed{{"x": tensor.Of([]float32{300, 1})}}})
	if err != nil || report.Verdict != Different || report.Layers[0].Node != "p" {
		t.Fatalf("got %+v, %v", report, err)
	}
	for _, l := range report.Layers {
		if l.Node == "m" && l.SQNR < 60 {
			t.Errorf("the mask counts as an error: %+v", l)
		}
	}
}
