package compare_test

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"testing"

	. "github.com/onnxsplit/onnxsplit/compare"
	"github.com/onnxsplit/onnxsplit/tensor"
)

func domainWeights() weights {
	w := thresholdWeights()
	w["low"], w["least"], w["minus"] = tensor.Scalar[float32](-1e4), tensor.Scalar[float32](-math.MaxFloat32), tensor.Scalar(float32(math.Inf(-1)))
	w["last"], w["places"], w["wide"] = ints(-1), random(7, 64, 16), tensor.Scalar[int64](16000)
	w["window"], w["vast"], w["side"] = tensor.Scalar[int64](128), tensor.Scalar[int64](40_000), tensor.Scalar[int64](64)
	w["pairs"], w["endless"] = ints(-1, 2, 16), ints(math.MaxInt64)
	return w
}

const (
	sequences = "(float[B,S,16] x) => (float[B,S,16] y)"
	masked    = "(float[B,S,16] x, int64[B,S] mask) => (float[B,S,16] y)"
	causal    = "s = Shape(x)\n n = Gather(s, step)\n key = Range(origin, n, step)\n query = Unsqueeze(key, axes)\n causal = LessOrEqual(key, query)\n"
	padding   = "real = Cast<to=9>(mask)\n row = Unsqueeze(real, axes)\n"
)

// attention has a prefix for its names, so that no value is paired with the other side's.
func attention(prefix, seen, low string) string {
	return strings.NewReplacer("$", prefix, "SEEN", seen, "LOW", low).Replace(
		"\n $t = Transpose<perm=[0,2,1]>(x)\n $q = MatMul(x, $t)\n $m = Mul(milli, $q)\n $z = Where(SEEN, $m, LOW)\n $p = Softmax($z)\n y = MatMul($p, x)")
}

// Each pair differs on one kind of input. The verdict must name it whatever the seed, with a range that makes them equal.
func TestTheDomainAndItsBounds(t *testing.T) {
	const (
		byMask   = "c = CumSum(mask, step)\n d = Sub(c, step)\n"
		byPlace  = "s = Shape(mask)\n n = Gather(s, step)\n d = Range(origin, n, step)\n"
		embedded = "p = Mul(d, mask)\n e = Gather(places, p)\n y = Add(x, e)"
		switched = "p = Equal(rate, wide)\n y = If(p) <then_branch = t () => (float[N,16] o) { %s }, else_branch = e () => (float[N,16] q) { q = Neg(x) }>"
		inFours  = "later = Slice(x, axes, endless, axes)\n four = Constant<value_ints=[-1, 4, 16]>()\n f = Reshape(later, four)\n r = Reshape(f, pairs)\n"
		swapped  = "p = Shape<start=1, end=2>(past)\n rest = Constant<value_ints=[2, 16]>()\n to = Concat<axis=0>(p, rest)\n"
		weighed  = "\n u = Unsqueeze(f, last)\n y = Mul(x, u)"
		biased   = "(float[B,1,S,S] x, float[B,1,S,S] bias) => (float[B,1,S,S] y)"
		counted  = "m = Mul(x, far)\n o = Mul(m, hundred)\n j = Cast<to=7>(o)\n i = Add(j, step)\n"
		appended = "\n f = Flatten<axis=2>(r)\n y = Concat<axis=0>(f, x)"
	)
	unguarded, _ := strings.CutSuffix("x = Gather(table, ids)\n"+causal+padding+"seen = And(causal, row)"+attention("a", "seen", "minus"), "y = MatMul(ap, x)")
	windowed := func(window string) string {
		return causal + "oldest = Sub(query, " + window + ")\n close = Greater(key, oldest)\n seen = And(causal, close)"
	}
	for _, e := range []example{
		{name: "positions from the mask", signature: masked, a: byMask + embedded, b: byPlace + embedded, says: "with left padding, which --range mask=1:1"},
		{name: "rows that see nothing", signature: masked, says: "with left padding, at padded positions only",
			a: causal + padding + "seen = And(causal, row)" + attention("a", "seen", "least"), b: causal + padding + "seen = And(causal, row)" + attention("b", "seen", "minus")},
		{name: "a short text in a long row", signature: "(int64[1,64] mask) => (int64[1,64] y)", a: "y = Neg(mask)", says: "with right padding",
			b: "head = Slice(mask, first, axes, axes)\n two2 = Add(axes, axes)\n rest = Slice(mask, two2, endless, axes)\n m = Concat<axis=1>(head, head, rest)\n y = Neg(m)"},
		{name: "padding in later rows", signature: masked, a: "f = Cast<to=1>(mask)" + weighed, says: "in rows after the first",
			b: "top = Slice(mask, first, axes)\n rest = Slice(mask, axes, endless)\n c = CumSum<reverse=1>(rest, step)\n g = Sign(c)\n j = Concat<axis=0>(top, g)\n f = Cast<to=1>(j)" + weighed},
		{name: "padding in the third row", signature: masked, a: "f = Cast<to=1>(mask)" + weighed, says: "with B=",
			b: "n = Add(axes, axes)\n top = Slice(mask, first, n)\n rest = Slice(mask, n, endless)\n g = Max(rest, step)\n j = Concat<axis=0>(top, g)\n f = Cast<to=1>(j)" + weighed},
		{name: "a bias of -Inf", signature: biased, says: "with -Inf among the scores",
			a: "z = Add(x, bias)\n y = Softmax(z)", b: "d = Sub(bias, bias)\n e = Add(bias, d)\n z = Add(x, e)\n y = Softmax(z)"},
		{name: "an infinity that the first digests", says: "--range x=-4:4", a: "n = Neg(x)\n e = Exp(n)\n d = Add(e, one)\n y = Div(one, d)", b: "f = Exp(x)\n g = Add(f, one)\n y = Div(f, g)"},
		{name: "an infinity from far upstream", says: "--range x=-4:4",
			a: "e = Exp(x)\n h = Add(e, gain)\n y = Tanh(h)", b: "e = Exp(x)\n h = Add(e, gain)\n d = Sub(h, h)\n g = Add(h, d)\n y = Tanh(g)"},
		{name: "NaN, told by a comparison", a: "p = Equal(x, x)\n y = Where(p, x, zero)", b: "y = Identity(x)", says: "with NaN"},
		{name: "a sum that overflows", signature: "(int32[N] x) => (int32[N] y)", a: "y = Identity(x)", b: "s = Add(x, x)\n c = Cast<to=6>(two)\n y = Div(s, c)", says: "with integers over"},
		{name: "integers that floats become", signature: "(float[N,16] x) => (int64[N,16] y)", says: "with floats as large as",
			a: counted + "y = Neg(i)", b: counted + "c = Cast<to=6>(i)\n n = Neg(c)\n y = Cast<to=7>(n)"},
		{name: "no tokens", signature: masked, a: padding + attention("a", "row", "least"), b: padding + attention("b", "row", "minus"), says: "all padding"},
		{name: "a dropped window", signature: sequences, a: windowed("window") + attention("a", "seen", "low"), b: causal + attention("b", "causal", "low"),
			says: "with S=129, which --range S=1:128"},
		{name: "another window", signature: sequences, a: windowed("window") + attention("a", "seen", "low"), edits: weights{"window": tensor.Scalar[int64](64)},
			says: "with S=65"},
		{name: "a window of a computed length", signature: sequences, says: "with S=257",
			a: causal + attention("a", "causal", "low"),
			b: causal + "back = Sub(query, key)\n square2 = Mul(back, back)\n close = Less(square2, vast)\n seen = And(causal, close)" + attention("b", "seen", "low")},
		{name: "a window that only the mask alone can be afforded for", signature: sequences, says: "with S=1025, which --range S=1:513",
			a: causal + attention("a", "causal", "low"),
			b: causal + "back = Sub(query, key)\n f = Cast<to=1>(back)\n g = Mul(f, milli)\n whole = Cast<to=7>(g)\n past = Cast<to=9>(whole)\n close = Not(past)\n" +
				"seen = And(causal, close)" + attention("b", "seen", "low")},
		{name: "positions in half precision", signature: sequences, says: "with S=4097, which --range S=1:2049",
			a: causal + "f = Cast<to=1>(query)\n y = Add(x, f)", b: causal + "h = Cast<to=10>(query)\n f = Cast<to=1>(h)\n y = Add(x, f)"},
		{name: "a length that is an input", signature: "(float[B,S,16] x, int64[B] count) => (float[B,S,16] y)", says: "with S=129 and integers as large",
			a: causal + "u = Unsqueeze(count, axes)\n p = Less(key, u)\n q = Unsqueeze(p, last)\n y = Where(q, x, zero)",
			b: causal + "m = Min(count, window)\n u2 = Unsqueeze(m, last)\n p2 = Greater(u2, key)\n q2 = Unsqueeze(p2, last)\n y = Where(q2, x, zero)"},
		{name: "a flush to zero", a: "y = Mul(x, two)", says: "with values under",
			b: "size = Abs(x)\n t = Mul(tiny, tiny)\n p = Less(size, t)\n d = Mul(x, two)\n y = Where(p, zero, d)"},
		{name: "a large batch", signature: sequences, a: "y = Relu(x)", b: "t = Slice(x, first, end)\n y = Relu(t)", says: "with B=513, which --range B=1:512"},
		{name: "one length", signature: sequences, a: "y = Relu(x)", says: "with S=64",
			b: "s = Shape(x)\n n = Gather(s, step)\n p = Equal(n, side)\n r = Relu(x)\n y = Where(p, x, r)"},
		{name: "a length that no constant tells", signature: sequences, a: "y = Relu(x)", says: "with S=12",
			b: "s = Shape(x)\n n = Gather(s, step)\n d = Div(n, thrice)\n e = Div(d, thrice)\n m = Mod(n, thrice)\n f = Sub(d, e)\n g = Mul(e, thrice)\n" +
				"p = Equal(f, g)\n q = Equal(m, origin)\n o = Equal(e, step)\n r = Relu(x)\n u = Where(p, x, r)\n i = Where(q, u, r)\n y = Where(o, i, r)"},
		{name: "a length just within a table", signature: sequences, says: "with S=52, which --range S=1:51",
			a:     causal + "e = Gather(places, key)\n u = Add(x, e)\n f = Cast<to=1>(query)\n y = Add(u, f)",
			b:     causal + "e = Gather(places, key)\n u = Add(x, e)\n p = Mul(query, query)\n q = Greater(p, cap)\n o = Where(q, origin, query)\n f = Cast<to=1>(o)\n y = Add(u, f)",
			edits: weights{"cap": tensor.Scalar[int64](2500)}},
		{name: "a length of 4n+1", signature: "(float[1,S,16] x) => (float[?,2,16] y)", says: "with S=2053",
			a: inFours + "y = Neg(r)", b: inFours + "t = Slice(r, first, beyond)\n y = Neg(t)", edits: weights{"beyond": ints(1024)}},
		{name: "an empty cache", signature: "(float[P,16] past, float[S,16] x) => (float[1,16] y)", says: "with P=0, which --range P=1:65536",
			a: "c = Concat<axis=0>(past, x)\n y = ReduceMax<axes=[0]>(c)",
			b: "m = ReduceMax<axes=[0]>(past)\n z = Sub(m, m)\n n = ReduceMax<axes=[0]>(x)\n k2 = Max(m, n)\n y = Add(k2, z)"},
		{name: "an empty cache, in a region that is proved", signature: "(float[2,P,16] past, float[S,16] x) => (float[?,16] y)", says: "with P=0",
			a: swapped + "r = Reshape<allowzero=1>(past, to)" + appended, b: swapped + "r = Reshape(past, to)" + appended},
		{name: "a size that is broadcast", signature: "(float[N] x, float[M] z) => (float[?] y)", says: "with N=1, which is broadcast",
			a: "h = Add(x, z)\n y = Neg(h)", b: "h = Add(x, z)\n s = Shape(x)\n t = Slice(h, first, s)\n y = Neg(t)"},
		{name: "a product of sizes in 32 bits", signature: "(float[N] x) => (int64[1] y)", says: "with N=65537",
			a: "s = Shape(x)\n y = Mul(s, vast)", b: "s = Shape(x)\n c = Cast<to=6>(s)\n d = Cast<to=6>(vast)\n m = Mul(c, d)\n y = Cast<to=7>(m)"},
		{name: "a guard against the NaN that a mask makes", signature: "(int64[B,S] ids, int64[B,S] mask) => (float[B,S,16] y)", says: "with left padding",
			a: unguarded + "\n bad = IsNaN(ap)\n g = Where(bad, zero, ap)\n y = MatMul(g, x)", b: unguarded + "\n y = MatMul(ap, x)"},
		{name: "silence", a: "y = LpNormalization(x)", b: "n = ReduceL2<axes=[1]>(x)\n y = Div(x, n)", says: "with 0 throughout"},
		{name: "overflow", a: "y = Softmax(x)", b: "e = Exp(x)\n s = ReduceSum(e, last)\n y = Div(e, s)", says: "with floats near 128, which --range x=-4:4"},
		{name: "overflow between layers", a: "h = MatMul(x, square)\n y = Softplus(h)", b: "h = MatMul(x, square)\n e = Exp(h)\n s = Add(e, one)\n y = Log(s)", says: "--range x=-4:4"},
		{name: "a variance that cancels", says: "with floats near 128",
			a: "m = ReduceMean<axes=[1]>(x)\n d = Sub(x, m)\n q = Mul(d, d)\n u = ReduceMean<axes=[1]>(q)\n y = Div(x, u)",
			b: "m = ReduceMean<axes=[1]>(x)\n r = Mul(x, x)\n t = ReduceMean<axes=[1]>(r)\n n = Mul(m, m)\n u = Sub(t, n)\n y = Div(x, u)"},
		{name: "a bound", a: "y = Min(x, far)", edits: weights{"far": tensor.Scalar[float32](5001)}, says: "--range x=-2500:2500"},
		{name: "a switch", signature: "(float[N,16] x, int64 rate) => (float[N,16] y)", a: fmt.Sprintf(switched, "o = Relu(x)"), b: fmt.Sprintf(switched, "o = Abs(x)"), says: "16000"},
		{name: "a row", signature: "(int64[N] x) => (float[N,16] y)", a: "y = Gather(table, x)", edits: weights{"table": bumped(rareWeights()["table"], 16*4000)},
			says: "where 'x' reads row 4000 of 'table', which --range x=0:3999"},
	} {
		e.want, e.weights, e.signature = Different, domainWeights(), cmp.Or(e.signature, rows)
		var report *Report
		for e.options.Seed = range uint64(2) {
			report = e.run(t)
		}
		if report.Verdict != Different { // it has failed, or was filtered out
			continue
		} else if report.Witness == nil {
			t.Fatalf("%s: there is no witness", e.name)
		}
		e.name, e.want, e.says, e.options.Ranges = e.name+", left out", Equal, "", map[string]Range{}
		for _, flag := range strings.Split(report.Witness.LeftOutBy, "--range ")[1:] {
			var r Range
			name, bounds, _ := strings.Cut(flag, "=")
			if _, err := fmt.Sscanf(bounds, "%g:%g", &r.Lo, &r.Hi); err != nil {
				t.Fatal(err)
			}
			e.options.Ranges[name] = r
		}
		e.run(t)
	}
}

func TestKeysAreSweptHoweverTheyAreLookedUp(t *testing.T) {
	const tokens, numbers = "(int64[N] x) => (float[N,16] y)", "(int64[N] x) => (int64[N] y)"
	table := rareWeights()["table"]
	edits := weights{"u": bumped(scaled(table, 2), 16*3210), "hot": tensor.Of([]float32{0, 1}), "depth": tensor.Scalar[int64](5000)}
	const features, forest = "(float[N,2] x) => (float[N,1] y)", `y = ai.onnx.ml.TreeEnsembleRegressor<n_targets=1, nodes_treeids=[0,0,0,0,0], nodes_nodeids=[0,1,2,3,4],
		nodes_modes=["BRANCH_LEQ","LEAF","BRANCH_LEQ","LEAF","LEAF"], nodes_featureids=[0,0,1,0,0], nodes_values=[1500.0,0.0,-7000.0,0.0,0.0],
		nodes_truenodeids=[1,0,3,0,0], nodes_falsenodeids=[2,0,4,0,0], target_ids=[0,0,0], target_treeids=[0,0,0], target_nodeids=[1,3,4], target_weights=[1.0,2.0,3.0]>(x)`
	negated := func(from, to string) string {
		return strings.Replace(strings.NewReplacer("y =", "z =", "[1.0,2.0,3.0]", "[-1.0,-2.0,-3.0]").Replace(forest), from, to, 1) + "\n y = Neg(z)"
	}
	const zeroed = "\n i = Unsqueeze(p, axes)\n e = Gather(table, x)\n y = Where(i, zero, e)"
	edits["shifted"] = tensor.Scalar[int64](811)
	list := func(fifth int64) *tensor.Tensor { return ints(100, 200, 300, 400, fifth, 600, 700, 800, 900, 1000) }
	for _, e := range []example{
		{name: "by tuples", signature: tokens, says: "integer 3210, which --range x=0:3209",
			a: "i = Unsqueeze(x, axes)\n e = GatherND(table, i)\n y = Add(e, e)", b: "y = Gather(u, x)"},
		{name: "by computed indices", signature: tokens, says: "integer 1070", a: "i = Mul(x, thrice)\n e = Gather(table, i)\n y = Add(e, e)", b: "j = Add(x, x)\n l = Add(j, x)\n y = Gather(u, l)"},
		{name: "by a remainder", signature: tokens, says: "integer 3210", a: "i = Mod(x, depth)\n e = Gather(table, i)\n y = Add(e, e)", b: "i = Mod(x, depth)\n y = Gather(u, i)"},
		{name: "past the table", signature: tokens, says: "out of range for a size of 5000", a: "o = OneHot(x, depth, hot)\n y = MatMul(o, table)", b: "y = Gather(table, x)"},
		{name: "in a table elsewhere", signature: "(int64[4] x) => (float[4,16] y)", says: "integer 827", a: "p = Equal(x, token)" + zeroed, b: "d = Div(x, late)\n e2 = Sub(x, d)\n q = Equal(e2, shifted)\n r = Equal(x, token)\n p = Or(q, r)" + zeroed},
		{name: "in a list", signature: numbers, says: "integer 500",
			a: "i = Unsqueeze(x, axes)\n p = Equal(i, list)\n c = Cast<to=7>(p)\n y = ReduceSum<keepdims=0>(c, axes)",
			b: "j = Unsqueeze(x, first)\n l = Unsqueeze(other, axes)\n q = Equal(j, l)\n d = Cast<to=7>(q)\n y = ReduceSum<keepdims=0>(d, first)"},
		{name: "in an encoder", signature: numbers, says: "integer 777", a: "y = ai.onnx.ml.LabelEncoder<keys_int64s=[1,300], values_int64s=[1,2]>(x)",
			b: "z = ai.onnx.ml.LabelEncoder<keys_int64s=[1,300,777], values_int64s=[-1,-2,-3], default_int64=1>(x)\n y = Neg(z)"},
		{name: "by a slice", signature: "(int64[1] x) => (float[?,16] y)", says: "3210",
			a: "e = Add(x, step)\n r = Slice(table, x, e)\n y = Add(r, r)", b: "e = Add(x, step)\n y = Slice(u, x, e)"},
		{name: "as a missing value", signature: rows, says: "-999", a: "y = ai.onnx.ml.Imputer<imputed_value_floats=[0.5], replaced_value_float=-999.0>(x)", b: "y = Add(x, zero)"},
		{name: "in a rare leaf", signature: features, a: forest, b: negated("-2.0", "-2.5"), says: "with the features"},
		{name: "at a fork", signature: features, a: forest, b: negated("BRANCH_LEQ", "BRANCH_LT"), says: "features [1500 0]"},
		{name: "between two forks", signature: features, a: forest, b: negated("1500.0", "1501.0"), says: "features [1500."},
		{name: "missing at a fork", signature: features, a: forest, b: negated("n_targets=1", "n_targets=1, nodes_missing_value_tracks_true=[1,0,0,0,0]"), says: "NaN"},
		{name: "in the same forest", signature: features, a: forest, b: negated("", ""), want: Equal},
		{name: "as a text", signature: "(string[N] x) => (int64[N] y)", says: "zebra", a: `y = ai.onnx.ml.LabelEncoder<keys_strings=["a"], values_int64s=[1]>(x)`,
			b: `z = ai.onnx.ml.LabelEncoder<keys_strings=["a","zebra"], values_int64s=[-1,-2], default_int64=1>(x)  y = Neg(z)`},
	} {
		e.want, e.weights = cmp.Or(e.want, Different), domainWeights()
		maps.Copy(e.weights, edits)
		e.weights["list"], e.weights["other"] = list(500), list(501)
		e.run(t)
	}
}

func TestTwoConditionsAtOnce(t *testing.T) {
	const (
		joined   = "\n both = And(p, q)\n n = Neg(x)\n y = Where(both, x, n)"
		headOnly = "head = Slice(x, first, end)\n tail = Slice(x, end, endless)\n h = Neg(head)\n m = Concat<axis=0>(h, tail)\n n = Neg(x)\n"
		onData   = "top = ReduceMax<keepdims=0>(z)\n p = Greater(top, zero)\n"
		positive = "floor = ReduceMin<keepdims=0>(x)\n p = Greater(floor, zero)\n y = If(p) <else_branch = e () => (float[S,16] q) { q = Neg(x) }, then_branch = t () => (float[?,16] o) { "
		cached   = "(float[P] past, float[S] x) => (float[?] y)"
		summed   = "\n all = ReduceL1<axes=[0]>(past)\n some = ReduceL1<axes=[0]>(kept)\n n2 = Neg(x)\n lost = Equal(all, some)\n y = Where(lost, n2, x)"
		sizes    = "s = Shape(x)\n batch = Gather(s, origin)\n length = Gather(s, step)\n p = Greater(length, window)\n"
	)
	for _, e := range []example{
		{name: "two tokens", signature: "(int64[N] i, int64[N] j, float[N] x) => (float[N] y)", b: "p = Equal(i, token)\n q = Equal(j, late)" + joined, says: "several bounds"},
		{name: "two tokens, without an And", signature: "(int64[N] i, int64[N] j, float[N] x) => (float[N] y)",
			b: "p = Equal(i, token)\n q = Equal(j, late)\n n = Neg(x)\n o = Where(p, x, n)\n y = Where(q, o, n)", says: "several bounds"},
		{name: "a narrow band", b: "p = Greater(x, far)\n q = Less(x, near)" + joined},
		{name: "two sizes", signature: sequences, b: sizes + "q = Greater(batch, late)" + joined, says: "with B=51, and with S=129"},
		{name: "one token after many", signature: cached, says: "with S=1, and with P=513",
			b: "n = Shape<end=1>(x)\n p = Equal(n, axes)\n to = Where(p, end, endless)\n kept = Slice(past, first, to)" + summed},
		{name: "many tokens after none", signature: cached, says: "with P=0, and with S=513",
			b: "n = Shape<end=1>(past)\n p = Equal(n, first)\n" +
				"y = If(p) <then_branch = t () => (float[?] o) { cut = Slice(x, first, end)\n o = Neg(cut) }, else_branch = e () => (float[S] q) { q = Neg(x) }>"},
		{name: "a size in a branch", signature: "(float[S] x, bool p) => (float[?] y)", says: "with S=513 at p=0",
			b: "y = If(p) <then_branch = t () => (float[?] o) { o = Neg(x) }, else_branch = e () => (float[?] q) { cut = Slice(x, first, end)\n q = Neg(cut) }>"},
		{name: "a size and a flag", signature: "(float[S] x, bool p) => (float[S] y)", says: "with S=513 at p=0", b: headOnly + "y = Where(p, n, m)"},
		{name: "a size and a mode", signature: "(float[S] x, int64 mode) => (float[S] y)", says: "with S=51",
			a: "p = Equal(mode, token)\n n = Neg(x)\n y = Where(p, n, n)", b: headOnly + "p = Equal(mode, token)\n y = Where(p, m, n)"},
		{name: "a size and a condition on other data", signature: "(float[S] x, float[3] z) => (float[S] y)", want: Undecided, says: "with S=513",
			a: onData + "n = Neg(x)\n y = Where(p, n, n)", b: onData + headOnly + "y = Where(p, n, m)"},
		{name: "a size in a branch that data takes", signature: "(float[S,16] x) => (float[?,16] y)", says: "with S=513",
			a: positive + "o = Abs(x) }>", b: positive + "cut = Slice(x, first, end)\n o = Abs(cut) }>"},
		{name: "a size and a value", signature: sequences, b: sizes + "q = Greater(x, hundred)" + joined, says: "with S=130, and with values"},
		{name: "what nothing meets together", want: Undecided, says: "joins two conditions",
			b: "h = MatMul(x, square)\n p = Greater(h, hundred)\n g = Mul(h, h)\n r = Sqrt(g)\n top = Add(hundred, milli)\n q = Less(r, top)" + joined},
	} {
		e.a, e.want, e.weights, e.signature = cmp.Or(e.a, "y = Neg(x)"), cmp.Or(e.want, Different), domainWeights(), cmp.Or(e.signature, rows)
		e.run(t)
	}
}

func TestOneInputInThePlaceOfAnother(t *testing.T) {
	const scaled, chosen = "f = Cast<to=1>(%s)\n y = Mul(x, f)", "p = Cast<to=9>(%s)\n y = Where(p, x, one)"
	for _, e := range []struct{ kind, first, second, body string }{
		{"int64[B,S]", "source_mask", "target_mask", chosen},
		{"int64[B,S]", "position_ids", "cache_position", scaled},
		{"int64", "start", "stop", scaled},
		{"float[B,S]", "u", "z", chosen},
		{"int64[B,S]", "source", "target", "p = Equal(%s, token)\n y = Where(p, x, one)"},
	} {
		example{name: e.first, signature: fmt.Sprintf("(float[B,S] x, %[1]s %[2]s, %[1]s %[3]s) => (float[B,S] y)", e.kind, e.first, e.second),
			a: fmt.Sprintf(e.body, e.first), b: fmt.Sprintf(e.body, e.second), weights: domainWeights(), want: Different}.run(t)
	}
}

func TestARangeShutsOutOnlyWhatCannotBeReached(t *testing.T) {
	const product, bounded = "h = MatMul(x, square)\n", "c = Min(h, top)\n y = Neg(c)"
	w, reach := domainWeights(), 0.0
	for column := range 16 {
		reach = max(reach, sumOfMagnitudes(sliced(w["square"], 1, column, column+1)))
	}
	for want, top := range map[Verdict]float64{Undecided: 0.98 * reach, Equal: 1.02 * reach} {
		r := example{name: string(want), signature: rows, a: product + "y = Neg(h)", b: product + bounded, want: want,
			weights: w, edits: weights{"top": tensor.Scalar(float32(top))}, options: Options{Ranges: map[string]Range{"x": {Lo: -1, Hi: 1}}}}.run(t)
		if slices.Contains(r.LeftOut, "what lies outside --range") != (want == Equal) {
			t.Errorf("%s leaves out %q", want, r.LeftOut)
		}
	}
}

func sumOfMagnitudes(t *tensor.Tensor) (sum float64) {
	for _, x := range tensor.Values[float64](t) {
		sum += math.Abs(x)
	}
	return sum
}

func TestTheLimitOfALoopThatDataEnds(t *testing.T) {
	const loop = `y = Loop(%s, yes, x) <body = l (int64 i, bool go, float[2] s) => (bool on, float[2] t) {
		t = Sub(s, one)  top = ReduceMax<keepdims=0>(t)  on = %s }>`
	w := domainWeights()
	w["yes"] = tensor.Scalar(true)
	for limit, want := range map[string]Verdict{"vast": Equal, "late": Different, "wide": Undecided} {
		example{name: limit, signature: "(float[2] x) => (float[2] y)", weights: w, want: want,
			a: fmt.Sprintf(loop, "vast", "Greater(top, zero)"), b: fmt.Sprintf(loop, limit, "Less(zero, top)")}.run(t)
	}
}

func TestNothingSelected(t *testing.T) {
	const selected = "top = ReduceMax<axes=[1], keepdims=0>(x)\n p = Greater(top, zero)\n rows = Compress<axis=0>(x, p)\n"
	w := domainWeights()
	w["known"], w["open"] = ints(0, 2, 8), ints(0, -1, 8)
	example{name: "no boxes", signature: "(float[32,16] x) => (float[?,2,8] y)", weights: w, want: Different,
		a: selected + "y = Reshape(rows, known)", b: selected + "y = Reshape(rows, open)"}.run(t)
}

func TestWhatIsTooLargeToRunIsUndecided(t *testing.T) {
	example{name: "a window of 40,000", signature: sequences, weights: domainWeights(), want: Undecided, says: "too large to run",
		a: causal + "oldest = Sub(query, vast)\n close = Greater(key, oldest)\n seen = And(causal, close)" + attention("a", "seen", "low"),
		b: causal + attention("b", "causal", "low")}.run(t)
}

func TestWhatTheRuntimeLacksOnSomeInputsIsUndecided(t *testing.T) {
	example{name: "training", signature: "(float[N,16] x, bool training) => (float[N,16] y)", weights: domainWeights(), want: Undecided, says: "training mode",
		a: "y = Dropout(x, half, training)", b: "y = Identity(x)"}.run(t)
}

func TestNamesAndSizesWithinAModelHideNothing(t *testing.T) {
	const chosen = "p = Greater(x, zero)\n i = NonZero(p)\n f = Cast<to=1>(i)\n"
	for _, e := range []example{
		{name: "a size that data decides", signature: "(float[4] x) => (float[1,?] y)", want: Undecided, says: "depends on the data is 513",
			a: chosen + "y = Neg(f)", b: chosen + "t = Slice(f, first, end, axes)\n y = Neg(t)"},
		{name: "a value named like a mask", signature: rows, want: Different, says: "floats",
			a: "mask = MatMul(x, square)\n y = Softplus(mask)", b: "mask = MatMul(x, square)\n e = Exp(mask)\n s = Add(e, one)\n y = Log(s)"},
		{name: "scores named like a mask", signature: "(float[N,16] mask_logits) => (float[N,16] y)", want: Different, a: "y = Relu(mask_logits)", b: "y = Abs(mask_logits)"},
		{name: "a mask that is added", signature: "(float[S,S] x, float[S,S] mask) => (float[S,S] y)", want: Different, a: "y = Add(x, mask)", b: "m = Abs(mask)\n y = Add(x, m)"},
		{name: "indices named like a mask", signature: "(int64[N] masked) => (float[N,16] y)", want: Different,
			a: "y = Gather(places, masked)", b: "m = Sign(masked)\n y = Gather(places, m)"},
		{name: "a mask of floats", signature: "(float[S,S] x, float[S,S] mask) => (float[S,S] y)", want: Equal,
			a: "m = Sub(one, mask)\n p = Mul(m, low)\n y = Add(x, p)", b: "m = Cast<to=9>(mask)\n p = Add(x, low)\n y = Where(m, x, p)"},
		{name: "a fourth flag", signature: "(float[N,16] x, bool p, bool q, bool r, bool s) => (float[N,16] y)", want: Different,
			a: "j = Or(p, q)\n l = Or(j, r)\n m = Or(l, s)\n y = Where(m, x, zero)", b: "j = Or(p, q)\n l = Or(j, r)\n y = Where(l, x, zero)"},
		{name: "the length of a sequence", signature: "(seq(float[2]) s) => (float[2] y)", want: Different,
			a: "n = Neg(step)\n y = SequenceAt(s, n)", b: "e = SequenceAt(s, step)\n y = Add(e, zero)"},
		{name: "a picture named like a mask", signature: "(float[1,1,4,4] mask) => (float[1,1,4,4] y)", want: Different, a: "y = Relu(mask)", b: "y = Abs(mask)"},
	} {
		e.weights = domainWeights()
		e.run(t)
	}
}

func TestGivenInputsAddToTheSearch(t *testing.T) {
	r := example{name: "overflow", signature: rows, weights: domainWeights(), want: Different, options: Options{Feeds: []Feed{{"x": random(1, 2, 16)}}},
		a: "y = Softmax(x)", b: "e = Exp(x)\n s = ReduceSum(e, last)\n y = Div(e, s)"}.run(t)
	if r.InputSets < 3 {
		t.Errorf("ran %d sets", r.InputSets)
	}
}

func TestTheDomainRaisesNoFalseAlarm(t *testing.T) {
	const front = "h = Cast<to=10>(x)\n"
	for _, e := range []example{
		{name: "a mask in two forms", signature: masked, a: padding + attention("a", "row", "least"),
			b: "f = Cast<to=1>(mask)\n g = Greater(f, half)\n row2 = Unsqueeze(g, axes)" + attention("b", "row2", "least")},
		{name: "overflow in the first", a: "e = Exp(x)\n s = ReduceSum(e, last)\n y = Div(e, s)", b: "y = Softmax(x)"},
		{name: "a square that overflows in the first", a: front + "q = Mul(h, h)\n r = Sqrt(q)\n y = Cast<to=1>(r)",
			b: front + "f = Cast<to=1>(h)\n q = Mul(f, f)\n r = Sqrt(q)\n n = Cast<to=10>(r)\n y = Cast<to=1>(n)", options: Options{Ranges: map[string]Range{"x": {Lo: 1, Hi: 100}}}},
		{name: "lengths past the table", signature: sequences, says: "same bits",
			a: causal + "e = Gather(places, key)\n u = Add(x, e)\n t = Slice(u, first, end, axes)\n y = Neg(t)", b: causal + "e = Gather(places, key)\n u = Add(x, e)\n y = Neg(u)"},
		{name: "codes that are made again", a: "q = QuantizeLinear(x, half)\n d = DequantizeLinear(q, half)\n y = Neg(d)",
			b: "q = QuantizeLinear(x, half)\n d = DequantizeLinear(q, half)\n r = QuantizeLinear(d, half)\n e = DequantizeLinear(r, half)\n y = Neg(e)"},
		{name: "scales that are an input", signature: "(float[1,1,2,2] x, float[4] scales) => (float[?,?,?,?] y)",
			a: "r = Resize(x, \"\", scales)\n y = Neg(r)", b: "n = Neg(x)\n y = Resize(n, \"\", scales)"},
		{name: "a shape that is an input", signature: "(float[P,16] x, int64[3] grid) => (float[?,?,?,16] y)",
			a: "c = Shape<start=1>(x)\n s = Concat<axis=0>(grid, c)\n r = Reshape(x, s)\n y = Mul(r, two)",
			b: "c = Shape<start=1>(x)\n s = Concat<axis=0>(grid, c)\n m = Add(x, x)\n y = Reshape(m, s)"},
	} {
		e.want, e.weights, e.signature = Equal, domainWeights(), cmp.Or(e.signature, rows)
		e.run(t)
	}
}

func TestASizeThatWasAskedForMustRun(t *testing.T) {
	const text = "g (float[S,16] x) => (float[?,2,16] y) { r = Reshape(x, pairs)\n y = %s }"
	a, b := parse(fmt.Sprintf(text, "Add(r, r)"), domainWeights()), parse(fmt.Sprintf(text, "Mul(r, two)"), domainWeights())
	for _, options := range []Options{{}, {MinCosine: all(0.9)}} {
		for size, says := range map[int]string{6: "<nil>", 7: "could not be run", 1 << 40: "not enough memory"} {
			options.Dims = map[string]int{"S": size}
			if _, err := Graphs(t.Context(), a, b, options); !strings.Contains(fmt.Sprint(err), says) {
				t.Errorf("at %d: got %v, want %s", size, err, says)
			}
		}
	}
}

func TestWhatTheSearchCannotGetToIsUndecided(t *testing.T) {
	const shape = "dims = Constant<value_floats=[-1.0, 16.0]>()\n c = Sub(z, z)\n f = Add(c, dims)\n s = Cast<to=7>(f)\n"
	expectAll(t, Undecided, example{}, []example{
		{name: "operands that cannot be drawn", signature: "(float[N,16] x, float[1] z) => (float[?,?] y)", says: "could not be run alone",
			a: shape + "r = Reshape(x, s)\n y = Abs(r)", b: shape + "n = Neg(x)\n m = Max(x, n)\n y = Reshape(m, s)"},
		{name: "a limit on the batch", signature: "(float[batch,8,4096] x) => (float[batch,8,4096] y)", says: "too large to run",
			a: "y = Sin(x)", b: "n = Shape<end=1>(x)\n p = Greater(n, most)\n s = Sin(x)\n y = Where(p, x, s)", edits: weights{"most": ints(60_000)}},
	})
}
