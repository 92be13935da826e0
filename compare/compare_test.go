package compare_test

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"strings"
	"testing"

	. "github.com/onnxsplit/onnxsplit/compare"
	"github.com/onnxsplit/onnxsplit/compare/internal/elements"
	_ "github.com/onnxsplit/onnxsplit/internal/testaid/ballast"
	"github.com/onnxsplit/onnxsplit/internal/testaid/onnxtext"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/tensor"
)

type weights = onnxtext.Weights

var random = onnxtext.Random

func parse(text string, w weights) *ir.Graph { return onnxtext.MustParse(text, w).Graph }

// changed returns a copy of t in which edit has changed the elements.
func changed(t *tensor.Tensor, edit func(x []float64)) *tensor.Tensor {
	x := elements.Floats(t)
	edit(x)
	return tensor.FromValues(t.DType(), x, t.Shape()...)
}

func scaled(t *tensor.Tensor, by float64) *tensor.Tensor {
	return changed(t, func(x []float64) {
		for i := range x {
			x[i] *= by
		}
	})
}

func bumped(t *tensor.Tensor, at int) *tensor.Tensor {
	return changed(t, func(x []float64) { x[at] += 0.25 })
}

func sliced(t *tensor.Tensor, axis, lo, hi int) *tensor.Tensor {
	return tensor.Constant(t).Slice(axis, lo, hi).Load().Clone()
}

func ints(values ...int64) *tensor.Tensor { return tensor.Of(values) }

// example is two graphs with one signature. The second has the first's weights, but for those in edits.
type example struct {
	name, signature string
	a, b            string // the bodies; an empty b is the same as a
	weights, edits  weights
	options         Options
	split           bool // it is checked as one
	want            Verdict
	at, says        string // the diverging node, and part of the report
}

func checkOf(split bool) func(context.Context, *ir.Graph, *ir.Graph, Options) (*Report, error) {
	if split {
		return Split
	}
	return Graphs
}

func (e example) run(t *testing.T) *Report {
	last := &Report{}
	t.Run(e.name, func(t *testing.T) {
		inB := weights{}
		for _, w := range []weights{e.weights, e.edits} {
			for name, value := range w {
				inB[name] = value
			}
		}
		if e.b == "" {
			e.b = e.a
		}
		text := func(body string) string {
			return `<ir_version: 8, opset_import: ["": 17, "ai.onnx.ml": 3, "com.microsoft": 1, "vendor": 1, "local": 1]> g ` + e.signature + " {\n" + body + "}"
		}
		report, err := checkOf(e.split)(t.Context(), parse(text(e.a), e.weights), parse(text(e.b), inB), e.options)
		if err != nil {
			t.Fatal(err)
		}
		last = report
		document, err := json.Marshal(report)
		if err != nil {
			t.Fatal(err)
		}
		if report.Verdict != e.want || !strings.Contains(strings.ReplaceAll(string(document), `\"`, "'"), e.says) {
			t.Fatalf("want %s and %q, got %s", e.want, e.says, document)
		}
		if d := report.Divergence; e.at != "" && (d == nil || !strings.Contains(fmt.Sprint(cmp.Or(d.A, d.B)), `"`+e.at+`"`)) {
			t.Errorf("want a divergence at %q, got %s", e.at, document)
		}
	})
	return last
}

const (
	rows   = "(float[N,16] x) => (float[N,16] y)"
	layers = "h = MatMul(x, w)\n s = Add(h, k)\n r = Relu(s)\n y = MatMul(r, v)"
)

func layerWeights() weights {
	return weights{"w": random(1, 16, 64), "k": random(2, 64), "v": random(3, 64, 16)}
}

func TestEquivalentModelsAreEqual(t *testing.T) {
	w := layerWeights()
	table, dead := weights{"t": random(1, 100, 16)}, layerWeights()
	dead["k"] = changed(w["k"], func(k []float64) { k[5] = -1e9 })
	for _, e := range []example{
		{name: "same", a: layers, says: "every node and weight is the same"},
		{name: "renamed", a: layers, b: "s = MatMul(x, w)\n r = Add(s, k)\n i = Identity(r)\n h = Relu(i)\n y = MatMul(h, v)", says: `"regions":0`},
		{name: "fused", a: layers, b: "q = Gemm(x, w, k)\n r = Relu(q)\n y = MatMul(r, v)"},
		{name: "commuted", a: layers, b: strings.Replace(layers, "h, k", "k, h", 1)},
		{name: "axis spelled otherwise", a: "y = Softmax<axis=1>(x)", b: "y = Softmax(x)"},
		{name: "defaults spelled out", a: "t = Trilu(x)\n y = Elu(t)", b: "t = Trilu<upper=1>(x)\n y = Elu<alpha=1.0>(t)"},
		{name: "folded transpose", a: "u = Transpose(v)\n h = MatMul(x, u)\n y = MatMul(h, v)", b: "h = MatMul(x, u)\n y = MatMul(h, v)",
			edits: weights{"u": tensor.Constant(w["v"]).Transpose(1, 0).Load()}},
		{name: "scale moved under the same names", a: layers, edits: weights{"w": scaled(w["w"], 3), "k": scaled(w["k"], 3), "v": scaled(w["v"], 1.0/3)}},
		{name: "expanded", a: "y = Softmax(x)", b: "e = Exp(x)\n s = ReduceSum(e, axes)\n y = Div(e, s)", edits: weights{"axes": ints(1)},
			options: Options{Ranges: map[string]Range{"x": {Lo: -3, Hi: 3}}}},
		{name: "a spelled-out form that cancels", a: "y = LogSoftmax(x)", options: Options{Samples: 8},
			b: "m = ReduceMax<axes=[1]>(x)\n d = Sub(x, m)\n e = Exp(d)\n s = ReduceSum(e, axes)\n l = Log(s)\n y = Sub(d, l)", edits: weights{"axes": ints(1)}},
		{name: "positive inputs only", a: "y = Log(x)"},
		{name: "a random node under another name", a: "r = RandomNormalLike(x)\n s = Neg(r)\n y = Sub(x, s)", b: "q = RandomNormalLike(x)\n y = Add(x, q)"},
		{name: "an unknown operator in both", a: "y = vendor.Op(x, k)", says: "vendor::Op"},
		{name: "a weight that nothing reads", a: "y = Relu(x)", edits: weights{"k": random(9, 64)}},
		{name: "within a tolerance", a: layers, edits: weights{"v": scaled(w["v"], 1.001)}, at: "y",
			options: Options{Rank: true, Tolerances: map[string]Tolerance{"y": {Abs: 0.05}}}},
		{name: "the same, behind a dead unit", signature: rows, a: layers, weights: dead, edits: weights{"v": bumped(w["v"], 5*16)},
			options: Options{Tolerances: atol(0)}, says: "no input shows in the outputs that weight 'v' differs"},
		{name: "strings and sequences", signature: "(string[N] x) => (seq(string[N]) y)", a: "y = SequenceConstruct(x, x)",
			b: "s = SequenceConstruct(x)\n y = SequenceInsert(s, x)"},
		{name: "a bound spelled otherwise", signature: rows, a: "y = Slice(x, first, end, axes)",
			weights: weights{"first": ints(0), "end": ints(16), "axes": ints(1)}, edits: weights{"end": ints(math.MaxInt64)}},
		{name: "no rows", signature: "(int64[N] i) => (float[N,16] y)", a: "y = Gather(t, i)", b: "y = Gather<axis=0>(t, i)", weights: table,
			options: Options{Feeds: []Feed{{"i": tensor.New(tensor.Int64, 0)}}}},
	} {
		if e.want = Equal; e.signature == "" {
			e.signature, e.weights = rows, w
		}
		e.run(t)
	}
}

func TestDifferencesAreFoundAndPlaced(t *testing.T) {
	w := layerWeights()
	scalar := func(x float32) weights { return weights{"c": tensor.Scalar(x)} }
	big := random(1, 200_000, 4)
	branches := `y = If(p) <then_branch = t () => (float[N,16] o) { o = Relu(x) }, else_branch = e () => (float[N,16] q) { q = Mul(x, c) }>`
	for _, e := range []example{
		{name: "one weight element", a: layers, edits: weights{"k": bumped(w["k"], 7)}, at: "s", says: "'k' differs in 1 of 64 elements; at [7]"},
		{name: "attribute", a: "h = LeakyRelu<alpha=0.1>(x)\n y = Tanh(h)", b: "g = LeakyRelu<alpha=0.2>(x)\n y = Tanh(g)", at: "h", says: "alpha was 0.1, and is 0.2"},
		{name: "operator", a: layers, b: strings.Replace(layers, "Relu", "Abs", 1), at: "r", says: "Relu became Abs"},
		{name: "operands", a: layers, b: strings.Replace(layers, "Add(h, k)", "Sub(k, h)", 1), at: "s"},
		{name: "dropped node", a: layers, b: "h = MatMul(x, w)\n r = Relu(h)\n y = MatMul(r, v)", at: "s", says: "leaves out Add"},
		{name: "tiny outputs", a: "y = Mul(x, c)", weights: scalar(1e-9), edits: scalar(2e-9)},
		{name: "an unstable form", a: "y = Relu(x)", b: "s = Add(x, c)\n d = Sub(s, c)\n y = Relu(d)", weights: scalar(10000.5)},
		{name: "huge outputs", a: "y = Mul(x, c)", weights: scalar(1e9), edits: scalar(1.0001e9)},
		{name: "a bound that only large inputs meet", a: `y = Clip(x, "", c)`, weights: scalar(30), edits: scalar(31)},
		{name: "only the sign of zero, where data is moved", a: "y = Identity(x)", b: "y = Add(x, c)", weights: scalar(0),
			options: Options{Feeds: []Feed{{"x": scaled(tensor.New(tensor.Float32, 1, 16), -1)}}}},
		{name: "rounding, if bits are asked for", a: "y = Div(x, c)", b: "r = Reciprocal(c)\n y = Mul(x, r)", weights: scalar(7), options: Options{Exact: true}},
		{name: "beyond a tolerance", a: "y = Mul(x, c)", weights: scalar(1), edits: scalar(1.01), options: Options{Tolerances: map[string]Tolerance{"": {Rel: 0.009}}}},
		{name: "NaN in one", a: "y = Abs(x)", b: "r = Sqrt(x)\n y = Mul(r, r)", says: "NaN"},
		{name: "the second fails", a: "y = Identity(x)", b: "y = Reshape(x, s)", edits: weights{"s": ints(1, 16)}, says: "the second model fails"},
		{name: "one draw against two", a: "r = RandomNormalLike(x)\n y = Sub(r, r)", b: "r = RandomNormalLike(x)\n s = RandomNormalLike(x)\n y = Sub(r, s)"},
		{name: "small values beside a mask's", a: "y = Add(x, c)", b: "s = Mul(x, d)\n y = Add(s, c)", edits: weights{"d": tensor.Scalar[float32](1.001)},
			weights: weights{"c": changed(tensor.New(tensor.Float32, 16), func(x []float64) {
				for i := range 14 {
					x[i] = -math.MaxFloat32
				}
			})}},
		{name: "one row of a large table", signature: "(int32[B,2] i) => (float[B,4] y)", a: "j = Gather<axis=1>(i, one)\n y = Gather(t, j)",
			weights: weights{"t": big, "one": tensor.Scalar[int64](1)}, edits: weights{"t": bumped(big, 4*123_457)}, at: "y", says: "[123457 0]"},
		{name: "the direction through short sequences", signature: "(float[3,8,1] x, int32[8] n) => (float[3,1,8,1] y)", weights: weights{"w": random(1, 1, 1, 1)},
			a: `y = RNN(x, w, w, "", n)`, b: `y = RNN<direction="reverse">(x, w, w, "", n)`},
		{name: "a late position", signature: "(float[1,S,4] x) => (float[1,S,4] y)",
			a:       "n = Shape<start=1, end=2>(x)\n p = Slice(t, zero, n)\n y = Add(x, p)",
			weights: weights{"t": random(1, 512, 4), "zero": ints(0)}, edits: weights{"t": bumped(random(1, 512, 4), 4*400)}, at: "p"},
		{name: "a branch that the given inputs do not take", signature: "(float[N,16] x, bool p) => (float[N,16] y)", a: branches,
			weights: scalar(2), edits: scalar(3), at: "q", options: Options{Feeds: []Feed{{"x": random(1, 2, 16), "p": tensor.Scalar(true)}}}},
		{name: "a branch that large inputs take", a: "m = ReduceMin<keepdims=0>(x)\n p = Greater(m, low)\n" + branches,
			weights: weights{"c": tensor.Scalar[float32](2), "low": tensor.Scalar[float32](-20)}, edits: scalar(3), at: "q"},
	} {
		if e.want = Different; e.signature == "" {
			e.signature = rows
		}
		if e.weights == nil {
			e.weights = w
		}
		e.run(t)
	}
}

func TestWhatCannotBeShownIsUndecided(t *testing.T) {
	w := layerWeights()
	w["k"] = changed(w["k"], func(k []float64) { k[5] = -1e9 })
	w["zero"] = tensor.Scalar[float32](0)
	w["first"], w["end"] = ints(0), ints(1e9)
	nested := `top = ReduceMax<keepdims=0>(x)
		size = Mul(top, top)
		p = Less(size, zero)
		y = If(p) <then_branch = t () => (float[N,16] o) {
			o = If(p) <then_branch = tt () => (float[N,16] i) { i = Neg(x) }, else_branch = te () => (float[N,16] j) { j = Abs(x) }> },
		else_branch = e () => (float[N,16] q) { q = Relu(x) }>`
	for _, e := range []example{
		{name: "a weight behind a dead unit", a: layers, edits: weights{"v": bumped(w["v"], 5*16)}, at: "y", says: "no input"},
		{name: "a whole weight behind a gate", a: "h = MatMul(x, w)\n r = MatMul(h, v)\n g = Mul(r, zero)\n y = Add(x, g)", edits: weights{"w": random(7, 16, 64)}, at: "h"},
		{name: "the last bit of a weight", a: layers, edits: weights{"w": changed(w["w"], func(x []float64) { x[0] *= 1 + 0x1p-23 })}, at: "h"},
		{name: "a branch that is never taken", a: nested, b: strings.Replace(nested, "Neg", "Exp", 1), at: "i"},
		{name: "a bound that only huge inputs meet", a: "y = Slice(x, first, end)", edits: weights{"end": ints(2e9)}, says: "was 1000000000, and is 2000000000"},
		{name: "a mode that no operand meets", a: "n = Shape(x)\n m = Mod<fmod=0>(n, end)\n y = Expand(x, m)", b: "n = Shape(x)\n m = Mod<fmod=1>(n, end)\n y = Expand(x, m)", says: "fmod was 0, and is 1"},
		{name: "the same, against its default", a: "n = Shape(x)\n m = Mod(n, end)\n y = Expand(x, m)", b: "n = Shape(x)\n m = Mod<fmod=1>(n, end)\n y = Expand(x, m)", says: "fmod was omitted"},
		{name: "only NaN", a: "z = Mul(x, zero)\n y = Div(z, z)", says: "NaN"},
		{name: "an unknown operator that changed", a: "y = vendor.Op<mode=1>(x)", b: "y = vendor.Op<mode=2>(x)", says: "vendor::Op"},
		{name: "a change beside an unknown operator", a: "h = vendor.Op(x)\n y = Add(h, x)", b: "h = vendor.Op(x)\n y = Add(x, h)", says: "vendor::Op"},
	} {
		e.signature, e.weights, e.want = rows, w, Undecided
		e.run(t)
	}
}

func TestInterfaces(t *testing.T) {
	const plain = "g (float[N] x) => (float[N] y) { y = Neg(x) }"
	for _, c := range []struct {
		b       string
		options Options
		want    Verdict
	}{
		{"g (float[N] u) => (float[N] v) { v = Neg(u) }", Options{}, Different},
		{"g (float[N] u) => (float[N] v) { v = Neg(u) }", Options{Map: map[string]string{"x": "u", "y": "v"}}, Equal},
		{"g (float[N] x) => (float[N] y, float[N] z) { y = Neg(x)\n z = Abs(x) }", Options{}, Different},
		{"g (float[N] x) => (float[N] y, float[N] z) { y = Neg(x)\n z = Abs(x) }", Options{ExtraOutputs: true}, Equal},
		{"g (double[N] x) => (double[N] y) { y = Neg(x) }", Options{}, Different},
		{"g (float[N] x) => (double[N] y) { n = Neg(x)\n y = Cast<to=11>(n) }", Options{}, Different},
		{"g (float[N] x, float[2] unused) => (float[N] y) { y = Neg(x) }", Options{}, Different},
		{"g (float[N] x) => (float[N] y) { y = Neg(x)\n idle = Abs(x) }", Options{}, Equal},
		{"g (float[N] x) => (float[N] y) <int64 i = {10}> { y = Neg(x)\n idle = Gather(x, i) }", Options{}, Different},
		{"g (float[4] x) => (float[4] y) { y = Neg(x) }", Options{}, Different},
		{"g (float[4] x) => (float[4] y) { y = Neg(x) }", Options{Dims: map[string]int{"N": 4}}, Equal},
		{"g (float[4] x) => (float[4] y) { y = Neg(x) }", Options{Dims: map[string]int{"N": 8}}, Different},
	} {
		if report, err := Graphs(t.Context(), parse(plain, nil), parse(c.b, nil), c.options); err != nil || report.Verdict != c.want {
			t.Errorf("%s with %+v: got %+v, %v; want %s", c.b, c.options, report, err, c.want)
		}
	}
	for b, want := range map[string]Verdict{
		"g (float[N] x) => (float[N] y, float[N] z) { y = Neg(x)\n z = Abs(x) }": Equal,
		"g (float[4] x) => (float[4] y) { y = Neg(x) }":                          Different,
	} {
		if report, err := Split(t.Context(), parse(plain, nil), parse(b, nil), Options{ExtraOutputs: true}); err != nil || report.Verdict != want {
			t.Errorf("%s as a split: got %+v, %v; want %s", b, report, err, want)
		}
	}
}

func TestOnlyARealNameTiesSizes(t *testing.T) {
	const text = `g (float["%s"] x, float["%[1]s"] z) => (int64[1] y, float[?] u) { u = Add(z, z) y = Shape(%s) }`
	for name, want := range map[string]Verdict{"batch": Equal, "None": Different, "*": Different, "?": Different, "unk__7": Different, "dynamic": Different} {
		a, b := parse(fmt.Sprintf(text, name, "x"), nil), parse(fmt.Sprintf(text, name, "z"), nil)
		if report, err := Graphs(t.Context(), a, b, Options{}); err != nil || report.Verdict != want {
			t.Errorf("%s: got %+v, %v; want %s", name, report, err, want)
		}
	}
}

func TestABranchMustDeclareItsResultsTruly(t *testing.T) {
	const branches = "y = If(p) <then_branch = t () => (float[%s,16] o) { o = Neg(x) }, else_branch = e () => (float[N,16] q) { q = Abs(x) }>"
	example{name: "one row", signature: "(float[N,16] x, bool p) => (float[N,16] y)", a: fmt.Sprintf(branches, "N"), b: fmt.Sprintf(branches, "1"),
		want: Different, says: "declares 'o'"}.run(t)
}

func TestElementTypeOfASequence(t *testing.T) {
	of := func(dtype string) *ir.Graph {
		return parse("g (seq("+dtype+"[N]) x) => (int64 y) { y = SequenceLength(x) }", nil)
	}
	if Identical(of("float"), of("int64")) || !Identical(of("float"), of("float")) {
		t.Error("sequences are alike only if their elements are")
	}
}

func TestMapOntoANameThatIsTaken(t *testing.T) {
	a := parse("g (float[N] x) => (float[N] y) { y = Relu(x) }", nil)
	b := parse("g (float[N] x) => (float[N] u, float[N] y) { u = Abs(x)\n y = Relu(x) }", nil)
	if _, err := Graphs(t.Context(), a, b, Options{Map: map[string]string{"y": "u"}}); !strings.Contains(fmt.Sprint(err), `"y" of its own`) {
		t.Errorf("got %v", err)
	}
}

func TestDefaultsOfInputs(t *testing.T) {
	const signature = "(float[N,16] x, float[16] k) => (float[N,16] y, float[N,16] x, float[16] c)"
	w := weights{"k": random(1, 16), "c": random(1, 16)}
	for _, e := range []example{
		{name: "kept", b: "y = Mul(k, x)", want: Equal},
		{name: "folded", b: "y = Mul(x, c)", want: Different, split: true},
		{name: "changed", edits: weights{"k": bumped(w["k"], 1)}, want: Different, at: "y"},
		{name: "an output that is a weight", edits: weights{"c": bumped(w["c"], 1)}, want: Different},
	} {
		e.signature, e.a, e.weights = signature, "y = Mul(x, k)", w
		e.run(t)
	}
}

func TestHalfPrecisionCopyPartsAtItsFirstNode(t *testing.T) {
	w := layerWeights()
	half := weights{}
	for name, value := range w {
		half[name] = tensor.FromValues(tensor.Float16, elements.Floats(value), value.Shape()...)
	}
	example{name: "converted", signature: rows, a: layers, weights: w, edits: half, want: Different, at: "h", says: "and is float16",
		b: "n = Cast<to=10>(x)\n h = MatMul(n, w)\n s = Add(h, k)\n r = Relu(s)\n z = MatMul(r, v)\n y = Cast<to=1>(z)"}.run(t)
}

func TestIdentical(t *testing.T) {
	functions := func(op string) string {
		return `<ir_version: 8, opset_import: ["": 17, "local": 1]> g ` + rows + ` { y = local.F(x) }
			<domain: "local", opset_import: ["": 17]> F (p) => (q) { q = ` + op + `(p) }`
	}
	loop := func(body string) string {
		return "g " + rows + ` { y = Loop(n, "", x) <body = l (int64 i, bool go, float[N,16] s) => (bool go, float[N,16] t) { ` + body + " }> }"
	}
	w := weights{"n": tensor.Scalar[int64](2)}
	for _, c := range []struct {
		a, b string
		want bool
	}{
		{functions("Neg"), functions("Neg"), true},
		{functions("Neg"), functions("Abs"), false},
		{loop("t = Sub(s, x)"), loop("u = Sub(s, x)\n t = Identity(u)"), true},
		{loop("t = Sub(s, x)"), loop("t = Sub(x, s)"), false},
		{"g " + rows + " { a = Neg(x)\n y = Add(a, a) }", "g " + rows + " { a = Neg(x)\n b = Neg(x)\n y = Add(a, b) }", true},
		{"g " + rows + " { y = Softmax(x) }", `<ir_version: 8, opset_import: ["": 11]> g ` + rows + " { y = Softmax(x) }", false},
	} {
		if got := Identical(parse(c.a, w), parse(c.b, w)); got != c.want {
			t.Errorf("got %v for\n%s\nand\n%s", got, c.a, c.b)
		}
	}
}

func TestDeepChain(t *testing.T) {
	chain := func(prefix, op string) *ir.Graph {
		g := &ir.Graph{}
		v, b := g.AddInput("x", ir.TensorType(tensor.Float32, ir.Const(4))), ir.NewBuilder(g, 17)
		b.Scope = prefix
		for i := range 50_000 {
			if i == 25_000 {
				v = b.Op(op, v)
			}
			v = b.Op("Neg", v)
		}
		v.Name, g.Outputs = "y", []*ir.Value{v}
		return g
	}
	report, err := Graphs(t.Context(), chain("a", "Sin"), chain("b", "Cos"), Options{})
	if err != nil || report.Verdict != Different || report.Divergence.A.Op != "Sin" || report.ChangedNodes != 1 {
		t.Errorf("got %+v, %v", report, err)
	}
}

func TestLackOfMemoryIsNoDifference(t *testing.T) {
	a := parse("g (float[1] x) => (float[1] y) { y = Neg(x) }", nil)
	b := parse("g (float[1] x) => (float[1] y) { e = Expand(x, n) m = ReduceMax(e) y = Neg(m) }", weights{"n": ints(1 << 40)})
	for _, split := range []bool{false, true} {
		if report, err := checkOf(split)(t.Context(), a, b, Options{}); !errors.Is(err, tensor.ErrNoMemory) {
			t.Errorf("got %v and %v, want a lack of memory", report, err)
		}
	}
}

func TestBadOptionsAndInputs(t *testing.T) {
	a := parse("g (float[N] x, int64[2] s) => (float[?,?] y) { y = Reshape(x, s) }", nil)
	b := parse("g (float[N] x, int64[2] s) => (float[?,?] y) { y = Reshape<allowzero=1>(x, s) }", nil)
	for says, options := range map[string]Options{
		`no input "z"`:            {Ranges: map[string]Range{"z": {Lo: 0, Hi: 1}}},
		`no values from`:          {Ranges: map[string]Range{"s": {Lo: 0.2, Hi: 0.8}}},
		`no output "z"`:           {Tolerances: map[string]Tolerance{"z": {}}},
		`not negative`:            {Tolerances: map[string]Tolerance{"": {Abs: -1}}},
		`no dimension "M"`:        {Dims: map[string]int{"M": 1}},
		`no input or output "z"`:  {Map: map[string]string{"x": "z"}},
		`"s", a int64[2], is`:     {Feeds: []Feed{{"x": random(1, 4)}}},
		`input set 1: Reshape`:    {Feeds: []Feed{{"x": random(1, 4), "s": ints(3, 3)}}},
		`for "s"; give --inputs`:  {Ranges: map[string]Range{"s": {Lo: 100, Hi: 200}}},
		`--min-top1 must be from`: {MinTop1: all(99)},
		`--min-cosine must be`:    {MinCosine: all(math.NaN())},
		`--min-sqnr: the model`:   {MinSQNR: map[string]float64{"z": 1}},
		`--samples cannot be`:     {Samples: -1},
		`--exact does not go wit`: {Exact: true, Tolerances: map[string]Tolerance{"": {}}},
	} {
		if _, err := Graphs(t.Context(), a, b, options); !strings.Contains(fmt.Sprint(err), says) {
			t.Errorf("got %v, want %q", err, says)
		}
	}
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := Graphs(ctx, a, a, Options{}); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v from a cancelled comparison", err)
	}
}
