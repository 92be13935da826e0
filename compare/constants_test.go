package compare_test

import (
	"maps"
	"slices"
	"testing"

	. "github.com/onnxsplit/onnxsplit/compare"
	"github.com/onnxsplit/onnxsplit/compare/internal/elements"
	"github.com/onnxsplit/onnxsplit/tensor"
)

func rareWeights() weights {
	w := weights{"table": random(1, 5000, 16), "first": ints(0), "end": ints(512), "axes": ints(1), "token": tensor.Scalar[int64](777),
		"origin": tensor.Scalar[int64](0), "step": tensor.Scalar[int64](1), "late": tensor.Scalar[int64](50), "gain": random(2, 16), "counted": tensor.FromValues(tensor.Float32, elements.Positions(16), 1, 16)}
	for name, x := range map[string]float32{"zero": 0, "tiny": 1e-6, "half": 0.5, "most": 0.75, "one": 1, "two": 2, "three": 3, "six": 6, "far": 5000} {
		w[name] = tensor.Scalar(x)
	}
	maps.Copy(w, layerWeights())
	return w
}

func TestDifferencesThatOnlyRareInputsReach(t *testing.T) {
	const (
		integers  = "(int64[N] x) => (int64[N] y)"
		length    = "n = Shape<start=1, end=2>(x)\n"
		positions = "s = Shape(x)\n n = Gather(s, step)\n r = Range(origin, n, step)\n"
		tokens    = "(int64[N] x) => (float[N,16] y)"
	)
	loop := func(body string) string {
		return `y = Loop(n, "", x) <body = l (int64 i, bool go, float[N,16] s) => (bool go, float[N,16] t) { ` + body + " }>"
	}
	for _, e := range []example{
		{name: "a new bound", a: "y = Relu(x)", b: "y = Clip(x, zero, far)"},
		{name: "a new bound between layers", a: layers, b: "h = MatMul(x, w)\n s = Add(h, k)\n r = Clip(s, zero, far)\n y = MatMul(r, v)", at: "r"},
		{name: "a tie with a threshold", a: "p = Less(x, most)\n y = Where(p, x, zero)", b: "p = LessOrEqual(x, most)\n y = Where(p, x, zero)", at: "p"},
		{name: "a tie of elements", signature: "(float[N,16] x) => (int64[N,1] y)", a: "y = ArgMax<axis=1>(x)", b: "y = ArgMax<axis=1, select_last_index=1>(x)"},
		{name: "halves", a: "y = Round(x)", b: "h = Add(x, half)\n y = Floor(h)"},
		{name: "a sentinel", a: "y = Identity(x)", b: "p = Equal(x, far)\n y = Where(p, zero, x)"},
		{name: "a new epsilon", a: "y = LpNormalization(x)", b: "n = ReduceL2<axes=[1]>(x)\n m = Add(n, tiny)\n y = Div(x, m)"},
		{name: "an epsilon that was omitted", a: "y = LayerNormalization(x, gain)", b: "y = LayerNormalization<epsilon=0.000009>(x, gain)"},
		{name: "NaN", a: "y = Identity(x)", b: "p = IsNaN(x)\n y = Where(p, zero, x)"},
		{name: "infinity", a: "y = Identity(x)", b: "p = IsInf(x)\n y = Where(p, zero, x)"},
		{name: "a new limit on the length", a: "y = Relu(x)", b: "t = Slice(x, first, end)\n y = Relu(t)", says: "[513,16]"},
		{name: "another limit on the length", a: "y = Slice(x, first, end)", edits: weights{"end": ints(1024)}, says: "was 512, and is 1024"},
		{name: "a choice by length", a: "y = Relu(x)", b: "n = Shape<end=1>(x)\n p = Greater(n, end)\n r = Relu(x)\n y = Where(p, x, r)"},
		{name: "a late row of a folded table", signature: "(float[1,S,16] x) => (float[1,S,16] y)",
			a: length + "p = Slice(table, first, n)\n m = Mul(p, two)\n y = Add(x, m)", b: length + "m = Slice(u, first, n)\n y = Add(x, m)",
			edits: weights{"u": bumped(scaled(rareWeights()["table"], 2), 16*4000)}},
		{name: "the same, looked up by position", signature: "(float[1,S,16] x) => (float[1,S,16] y)",
			a: positions + "p = Gather(table, r)\n m = Mul(p, two)\n y = Add(x, m)", b: positions + "m = Gather(u, r)\n y = Add(x, m)",
			edits: weights{"u": bumped(scaled(rareWeights()["table"], 2), 16*4000)}},
		{name: "two flags", signature: "(float[N,16] x, bool p, bool q) => (float[N,16] y)",
			a: "r = And(p, q)\n y = Where(r, x, zero)", b: "r = Or(p, q)\n y = Where(r, x, zero)"},
		{name: "the sign of a scalar", signature: "(float x) => (float y)", a: "y = Identity(x)", b: "y = Abs(x)", options: Options{Seed: 22}},
		{name: "a bound beside rounding", a: "y = HardSwish(x)",
			b: "s = Add(x, three)\n c = Clip(s, zero, six)\n m = Mul(x, c)\n d = Div(m, six)\n y = Min(d, far)"},
		{name: "late rounds", signature: "(float[N,16] x, int64 n) => (float[N,16] y)", a: loop("t = Add(s, x)"),
			b: loop("p = Less(i, late)\n u = Add(s, x)\n t = Where(p, u, s)")},
		{name: "padding in a batch of one", signature: "(float[1,16] x, float[1,16] mask) => (float[1,16] y)", a: "y = Mul(x, mask)", b: "y = Identity(x)"},
		{name: "positions that are ignored", signature: "(int64[1,16] position) => (float[1,16] y)", a: "y = Cast<to=1>(position)", b: "y = Identity(counted)"},
		{name: "a negative index", signature: tokens, a: "y = Gather(table, x)", b: "j = Abs(x)\n y = Gather(table, j)"},
		{name: "one token", signature: tokens, a: "g = Gather(table, x)\n p = Equal(x, token)\n u = Unsqueeze(p, axes)\n y = Where(u, zero, g)", b: "y = Gather(table, x)"},
		{name: "a negative integer", signature: integers, a: "y = Mod(x, late)", b: "y = Mod<fmod=1>(x, late)"},
		{name: "an integer beyond float64", signature: integers, a: "y = Identity(x)", b: "d = Cast<to=11>(x)\n y = Cast<to=7>(d)", says: `"max_abs":1,`},
		{name: "capitals", signature: "(string[N] x) => (string[N] y)", a: "y = Identity(x)", b: `y = StringNormalizer<case_change_action="LOWER">(x)`},
	} {
		if e.want, e.weights = Different, rareWeights(); e.signature == "" {
			e.signature = rows
		}
		e.run(t)
	}
}

func TestRareInputsRaiseNoFalseAlarm(t *testing.T) {
	const norm = "m = ReduceMean<axes=[-1]>(x)\n d = Sub(x, m)\n q = Mul(d, d)\n u = ReduceMean<axes=[-1]>(q)\n e = Add(u, tiny)\n r = Sqrt(e)\n n = Div(d, r)\n y = Mul(n, gain)"
	for _, e := range []example{
		{name: "a choice for a kink", a: "y = Relu(x)", b: "p = Greater(x, zero)\n y = Where(p, x, zero)"},
		{name: "two bounds for one", a: "y = Clip(x, zero, far)", b: "r = Relu(x)\n y = Min(r, far)"},
		{name: "a kink that rounds", a: "y = HardSwish(x)", b: "s = Add(x, three)\n c = Clip(s, zero, six)\n m = Mul(x, c)\n y = Div(m, six)"},
		{name: "a norm spelled out", a: "y = LayerNormalization<epsilon=0.000001>(x, gain)", b: norm},
		{name: "an operand that follows from another", a: "s = Sigmoid(x)\n m = Mul(x, s)\n y = Add(m, s)",
			b: "s = Sigmoid(x)\n n = Neg(x)\n e = Exp(n)\n d = Add(e, one)\n m = Div(x, d)\n y = Add(m, s)"},
		{name: "an operand that is never negative", a: "r = Relu(x)\n y = Clip(r, zero, six)", b: "r = Relu(x)\n y = Min(r, six)"},
		{name: "narrower indices", signature: "(int64[N] x) => (float[N,16] y)", a: "y = Gather(table, x)", b: "j = Cast<to=6>(x)\n y = Gather(table, j)"},
	} {
		if e.want, e.weights = Equal, rareWeights(); e.signature == "" {
			e.signature = rows
		}
		e.run(t)
		e.a, e.b = e.b, e.a
		e.run(t)
	}
}

func TestLargeElementsHideNoErrorInSmallOnes(t *testing.T) {
	column := func(t *tensor.Tensor, by float64) *tensor.Tensor {
		return changed(t, func(x []float64) {
			for row := range slices.Chunk(x, 16) {
				row[3] *= by
			}
		})
	}
	w := column(random(1, 16, 16), 1e-7)
	for want, by := range map[Verdict]float64{Equal: 1, Different: 1.1} {
		example{name: string(want), signature: rows, a: "h = MatMul(x, w)\n y = Mul(h, c)", b: "y = MatMul(x, u)", want: want,
			weights: weights{"w": w, "c": tensor.Scalar[float32](3), "u": column(scaled(w, 3), by)}}.run(t)
	}
}
