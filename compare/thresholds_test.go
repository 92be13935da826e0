package compare_test

import (
	"cmp"
	"testing"

	. "github.com/onnxsplit/onnxsplit/compare"
	"github.com/onnxsplit/onnxsplit/compare/internal/elements"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// thresholdWeights adds to rareWeights the stuff that thresholds are computed from.
func thresholdWeights() weights {
	w := rareWeights()
	for name, x := range map[string]float32{"hundred": 100, "milli": 0.001, "near": 5010, "more": 1.0001} {
		w[name] = tensor.Scalar(x)
	}
	w["limits"] = changed(random(4, 16), func(x []float64) {
		for i := range x {
			x[i] = 4000 + 100*x[i]
		}
	})
	w["faint"], w["square"], w["thrice"] = scaled(random(5, 16, 16), 1e-6), random(6, 16, 16), tensor.Scalar[int64](3)
	return w
}

// expectAll checks each example in the way of like.
func expectAll(t *testing.T, want Verdict, like example, examples []example) {
	for _, e := range examples {
		e.want, e.weights, e.split, e.options, e.signature = want, thresholdWeights(), like.split, like.options, cmp.Or(e.signature, rows)
		e.run(t)
	}
}

func TestComputedThresholdsAreFound(t *testing.T) {
	const same, zeroed = "y = Identity(x)", "\n y = Where(p, zero, x)"
	inBranch := func(body string) string {
		return `y = If(p) <then_branch = t () => (float[N,16] o) { ` + body + ` }, else_branch = e () => (float[N,16] q) { q = Neg(x) }>`
	}
	expectAll(t, Different, example{}, []example{
		{name: "a product of constants", a: same, b: "c = Mul(hundred, hundred)\n y = Min(x, c)"},
		{name: "the largest of a weight", a: same, b: "c = ReduceMax(limits)\n y = Min(x, c)"},
		{name: "one for each channel", a: same, b: "y = Min(x, limits)"},
		{name: "a sentinel", a: same, b: "c = Mul(hundred, hundred)\n p = Equal(x, c)" + zeroed},
		{name: "a tie", a: "c = Mul(hundred, six)\n p = Greater(x, c)" + zeroed, b: "c = Mul(hundred, six)\n p = GreaterOrEqual(x, c)" + zeroed},
		{name: "a scaled operand", a: same, b: "s = Mul(x, milli)\n p = Greater(s, six)" + zeroed},
		{name: "after a product", a: same, b: "s = MatMul(x, faint)\n p = Greater(s, six)" + zeroed},
		{name: "after a root", a: same, b: "m = Abs(x)\n s = Sqrt(m)\n r = Sqrt(s)\n p = Greater(r, hundred)" + zeroed},
		{name: "a Relu like another", a: "y = Relu(x)", b: "s = MatMul(x, faint)\n d = Sub(s, six)\n r = Relu(d)\n m = Mul(r, far)\n t = Add(x, m)\n y = Relu(t)"},
		{name: "a whole part", a: same, b: "m = Abs(x)\n s = Div(m, far)\n f = Floor(s)\n y = Add(x, f)"},
		{name: "a soft step", a: same, b: "d = Sub(x, far)\n s = Sigmoid(d)\n y = Add(x, s)"},
		{name: "from a size", a: same, b: "n = Shape<start=1>(x)\n f = Cast<to=1>(n)\n c = Mul(f, hundred)\n y = Min(x, c)"},
		{name: "in a branch", signature: "(float[N,16] x, bool p) => (float[N,16] y)",
			a: inBranch("o = Identity(x)"), b: inBranch("c = Mul(hundred, hundred)\n o = Min(x, c)")},
		{name: "an integer", signature: "(int64[N] x) => (int64[N] y)", a: same,
			b: "s = Mul(x, thrice)\n c = Mul(token, thrice)\n p = Equal(s, c)\n y = Where(p, origin, x)"},
		{name: "one integer of several", signature: "(int64[1,16] x) => (int64[1,16] y)", a: same,
			b: "s = Gather<axis=1>(x, thrice)\n p = Equal(s, token)\n y = Where(p, origin, x)"},
		{name: "a margin over another input", signature: "(float[N,16] x, float[N,16] z) => (float[N,16] y)", a: "y = Add(x, z)",
			b: "c = Add(z, far)\n p = Greater(x, c)\n s = Add(x, z)\n y = Where(p, zero, s)"},
		{name: "a soft step after a product", a: same, b: "s = MatMul(x, faint)\n d = Sub(s, far)\n g = Sigmoid(d)\n m = Mul(g, x)\n y = Sub(x, m)"},
		{name: "on a size", a: same, b: "n = Shape<end=1>(x)\n c = Mul(late, late)\n p = Greater(n, c)" + zeroed},
		{name: "on a part of a size", a: same, b: "n = Shape<end=1>(x)\n m = Div(n, late)\n p = Greater(m, late)" + zeroed},
	})
}

func TestAThresholdThatIsNotReachedIsUndecided(t *testing.T) {
	const zeroed = "\n y = Where(p, zero, x)"
	for _, split := range []bool{false, true} {
		expectAll(t, Undecided, example{split: split}, []example{
			{name: "one value of a product", a: "y = Identity(x)", b: "s = MatMul(x, square)\n p = Equal(s, far)" + zeroed, at: "p", says: "at 5000"},
			{name: "in a loop", a: "y = Identity(x)", b: `y = Loop(step, "", x) <body = l (int64 i, bool go, float[N,16] s) => (bool go, float[N,16] t) {
				m = MatMul(s, faint)  p = Greater(m, six)  t = Where(p, zero, s) }>`},
		})
	}
}

func TestThresholdsRaiseNoFalseAlarm(t *testing.T) {
	for _, split := range []bool{false, true} {
		expectAll(t, Equal, example{split: split}, []example{
			{name: "folded", a: "c = Mul(hundred, hundred)\n y = Min(x, c)", b: "d = Add(far, far)\n y = Min(x, d)"},
			{name: "after a product", a: "s = MatMul(x, faint)\n y = Min(s, six)", b: "t = MatMul(x, faint)\n u = Neg(t)\n c = Neg(six)\n m = Max(u, c)\n y = Neg(m)"},
			{name: "only touched", a: "s = Sigmoid(x)\n y = Clip(s, zero, one)", b: "y = Sigmoid(x)"},
			{name: "never reached on either side", a: "s = Sin(x)\n y = Min(s, six)", b: "n = Neg(x)\n t = Sin(n)\n u = Neg(t)\n y = Min(u, six)"},
		})
	}
}

// The one region is too costly to run on every row, so the rows to read must come from the weights.
func TestARowOfAConvertedModelIsFound(t *testing.T) {
	table, w := random(1, 100_000, 4), weights{"v": random(2, 4, 512), "w": scaled(random(3, 512, 512), 0.05)}
	half := func(t *tensor.Tensor) *tensor.Tensor {
		return tensor.FromValues(tensor.Float16, elements.Floats(t), t.Shape()...)
	}
	w["t"] = table
	const body = "g = Gather(t, x)\n h = MatMul(g, v)\n"
	for want, converted := range map[Verdict]*tensor.Tensor{Equal: table, Different: changed(table, func(x []float64) { x[4*54_321] += 2 })} {
		example{
			name: string(want), signature: "(int64[N] x) => (float[N,512] y)", want: want,
			a: body + "y = MatMul(h, w)", b: body + "z = MatMul(h, w)\n y = Cast<to=1>(z)",
			weights: w, edits: weights{"t": half(converted), "v": half(w["v"]), "w": half(w["w"])},
			options: Options{Tolerances: map[string]Tolerance{"": {Abs: 0.05}}},
		}.run(t)
	}
}

func TestTheCheckOfASplitTriesRareValues(t *testing.T) {
	halves := func(left, right string) string {
		return "l, r = Split<axis=1>(x)\n" + left + "\n" + right + "\n y = Concat<axis=1>(p, q)"
	}
	afterProduct := func(weight string) string {
		return "s = MatMul(x, " + weight + ")\n l, r = Split<axis=1>(s)\n p = Min(l, six)\n y = Concat<axis=1>(p, r)"
	}
	table := rareWeights()["table"]
	const positions = "s = Shape(x)\n n = Gather(s, origin)\n i = Range(origin, n, step)\n"
	shards := func(rebase string) string {
		return positions + "early = Less(i, edge)\n low = Min(i, last)\n past = Sub(i, " + rebase + `)
			high = Max(past, origin)  a = Gather(top, low)  b = Gather(rest, high)  which = Unsqueeze(early, axes)  y = Where(which, a, b)`
	}
	pieces := weights{"top": sliced(table, 0, 0, 3000), "rest": sliced(table, 0, 3000, 5000), "edge": ints(3000), "last": ints(2999), "off": ints(3001)}
	expectAll(t, Different, example{split: true}, []example{
		{name: "a piece with a bound of its own", a: "y = Relu(x)", b: halves("p = Relu(l)", "q = Clip(r, zero, far)")},
		{name: "a piece without the bound", a: "y = Min(x, far)", b: halves("p = Min(l, far)", "q = Identity(r)")},
		{name: "a piece without the bound, after a product", a: "s = MatMul(x, square)\n y = Min(s, six)", b: afterProduct("square")},
		{name: "a piece without the bound, after a faint product", a: "s = MatMul(x, faint)\n y = Min(s, six)", b: afterProduct("faint")},
		{name: "a piece that loses NaN", a: "y = Neg(x)", b: halves("p = Neg(l)", "n = IsNaN(r)\n z = Where(n, zero, r)\n q = Neg(z)")},
		{name: "ties", signature: "(float[N,16] x) => (int64[N,1] y)", a: "y = ArgMax<axis=1>(x)", b: "y = ArgMax<axis=1, select_last_index=1>(x)"},
		{name: "an epsilon", a: "y = LayerNormalization(x, gain)", b: "y = LayerNormalization<epsilon=0.00001001>(x, gain)"},
		{name: "a limit on the length", a: "y = Relu(x)", b: "t = Slice(x, first, end)\n y = Relu(t)"},
		{name: "positions rebased wrongly", a: positions + "y = Gather(table, i)", b: shards("off"), edits: pieces},
	})
	expectAll(t, Equal, example{split: true}, []example{
		{name: "pieces with the bound", a: "y = Min(x, far)", b: halves("p = Min(l, far)", "q = Min(r, far)")},
		{name: "positions rebased", a: positions + "y = Gather(table, i)", b: shards("edge"), edits: pieces},
	})
}

// No box scores as high as 5000, so both sides select none whatever they do to the boxes.
func TestAResultThatIsAlwaysEmptyShowsNothing(t *testing.T) {
	const selection = "\n y = NonMaxSuppression(moved, scores, thrice, milli, far)"
	expectAll(t, Undecided, example{}, []example{{
		name: "no box", signature: "(float[1,N,4] boxes, float[1,1,N] scores) => (int64[?,3] y)", says: "empty",
		a: "moved = Floor(boxes)" + selection, b: "moved = Floor(boxes)\n y = NonMaxSuppression(boxes, scores, thrice, milli, far)",
	}})
}
