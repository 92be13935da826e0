package proof_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/onnxsplit/onnxsplit"
	"github.com/onnxsplit/onnxsplit/compare/internal/eval"
	"github.com/onnxsplit/onnxsplit/internal/testaid/onnxtext"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/tensor"
)

func ints(values ...int64) *tensor.Tensor { return tensor.Of(values) }

func pruned(seed, rows, columns int) *tensor.Tensor {
	t := onnxtext.Random(seed, rows, columns)
	for i := range tensor.Data[float32](t) {
		if (i/columns/8*5+i%columns/8*3+seed)%4 > 0 {
			tensor.Data[float32](t)[i] = 0
		}
	}
	return t
}

func parse(opset int, ports, body string) *ir.Model {
	half := tensor.FromValues(tensor.Float16, tensor.Values[float32](onnxtext.Random(9, 16, 48)), 16, 48)
	return onnxtext.MustParse(fmt.Sprintf(`<ir_version: 8, opset_import: ["": %d, "com.microsoft": 1, "ai.graphcore": 1]> g %s {%s}`, opset, ports, body), onnxtext.Weights{
		"w": onnxtext.Random(1, 16, 48), "v": onnxtext.Random(2, 48, 16), "o": onnxtext.Random(3, 16, 16), "c": onnxtext.Random(4, 48), "g": onnxtext.Random(5, 16),
		"narrow": onnxtext.Random(6, 48, 1), "up": pruned(7, 16, 64), "down": pruned(8, 64, 16), "bias": onnxtext.Random(9, 64), "mask": pruned(10, 32, 32),
		"half": half, "nothing": tensor.New(tensor.Float32, 16, 48), "packed": onnxtext.Random(11, 3, 32), "big": onnxtext.Random(12, 16, 128),
		"heads": ints(0, 0, 4, 4), "merged": ints(0, 0, 16), "thirds": ints(16, 16, 16), "k": ints(5), "last": ints(-1), "zero": ints(0), "one": ints(1), "two": ints(2), "eight": ints(8),
		"unit": tensor.Scalar[float32](1), "halving": tensor.Scalar[float32](0.5), "root": tensor.Scalar[float32](1.4142135), "square": tensor.Scalar[float32](2), "epsilon": tensor.Scalar[float32](1e-5),
		"scale": tensor.Scalar[float32](0.05), "middle": tensor.Scalar[uint8](120), "turns": tensor.Scalar[int64](2), "yes": tensor.Scalar(true),
	})
}

// feedsFor returns inputs with each index of a table of 48 rows, and both values of a flag.
func feedsFor(g *ir.Graph) (feeds []eval.Feed) {
	for set, sizes := range []map[string]int{{"N": 2, "S": 48, "W": 9}, {"N": 5, "S": 3, "W": 4}} {
		feed := eval.Feed{}
		for i, v := range g.Required() {
			shape := make([]int, len(v.Type.Shape))
			for axis, d := range v.Type.Shape {
				shape[axis], _ = d.At(func(name string) int { return sizes[name] }).Int()
			}
			values := tensor.Values[float64](onnxtext.Random(30+i+set, shape...))
			for at := range values {
				if v.Type.DType.IsInt() {
					values[at] = float64((at*7+set)%96 - 48)
				} else if v.Type.DType == tensor.Bool {
					values[at] = float64(set)
				}
			}
			feed[v.Name] = tensor.FromValues(v.Type.DType, values, shape...)
		}
		feeds = append(feeds, feed)
	}
	return feeds
}

// TestRewrites proves each kind of rewrite, and none of its mutants that computes something else.
func TestRewrites(t *testing.T) {
	const tokens, cuts = "(float[N,S,16] x) => (float[] y)", "split-gather,split-matmul,split-reduce"
	for _, c := range []struct {
		name                string
		opset               int
		ports, body, passes string
	}{
		{"two products", 17, tokens, "h = MatMul(x, w) a = Add(h, c) r = Relu(a) y = MatMul(r, v)", cuts},
		{"a bias under a sum", 9, "(float[N,16] x) => (float[] y)", "h = Gemm(x, w, c) r = Relu(h) y = Gemm(r, v, g)", cuts},
		{"equal shards", 17, tokens, "h = MatMul(x, nothing) s = Sigmoid(h) y = MatMul(s, v)", cuts},
		{"heads of a fused weight", 17, tokens, `p = MatMul(x, w) q, e, u = Split<axis=2>(p, thirds) a = Reshape(q, heads) b = Reshape(e, heads) d = Reshape(u, heads)
			qs = Transpose<perm=[0,2,1,3]>(a) ks = Transpose<perm=[0,2,3,1]>(b) vs = Transpose<perm=[0,2,1,3]>(d) s = MatMul(qs, ks) n = Softmax(s)
			m = MatMul(n, vs) t = Transpose<perm=[0,2,1,3]>(m) j = Reshape(t, merged) y = MatMul(j, o)`, cuts},
		{"rows", 17, "(int32[N,S] i) => (float[] y)", "y = Gather(narrow, i)", cuts},
		{"rows without Range", 9, "(int64[N,S] i) => (float[] y)", "y = Gather(narrow, i)", cuts},
		{"a tied table", 17, "(int64[N,S] i) => (float[] y)", "e = Gather(v, i) r = Tanh(e) t = Transpose(v) y = MatMul(r, t)", cuts},
		{"a softmax in half precision", 17, tokens, "a = Cast<to=10>(x) h = MatMul(a, half) s = Softmax(h) y = Cast<to=1>(s)", cuts},
		{"a mean", 18, tokens, "h = MatMul(x, big) y = ReduceMean<keepdims=0>(h, last)", cuts},
		{"a logarithm of a sum", 18, tokens, "h = MatMul(x, w) y = ReduceLogSumExp(h, last)", cuts},
		{"the best five", 17, tokens, "h = MatMul(x, w) s, i = TopK(h, k) f = Cast<to=1>(i) y = Add(s, f)", cuts},
		{"the best", 17, tokens, "h = MatMul(x, w) i = ArgMax<axis=2, keepdims=0>(h) y = Cast<to=1>(i)", cuts},
		{"a bag", 17, "(int64[S] i) => (float[] y)", `y = Loop(turns, yes) <body = bag (int64 turn, bool on) => (bool again, float[16] mean) {
			from = Reshape(turn, one) to = Add(from, two) own = Slice(i, from, to, zero) rows = Gather(v, own)
			mean = ReduceMean<axes=[0], keepdims=0>(rows) again = Identity(on) }>`, cuts},
		{"branches", 17, "(float[N,S,16] x, bool flag) => (float[] y)", `y = If(flag) <then_branch = a () => (float[N,S,128] p) { r = Relu(x) p = MatMul(r, big) },
			else_branch = b () => (float[N,S,128] q) { s = Tanh(x) m = MatMul(s, big) q = Neg(m) }>`, cuts},
		{"sparse weights", 17, tokens, "h = MatMul(x, up) a = Add(h, bias) r = Relu(a) y = MatMul(r, down)", "block-sparse"},
		{"sparse weights before allowzero", 13, tokens, "y = MatMul(x, up)", "block-sparse"},
		{"a sparse result", 17, "(float[N,32,6] q, float[N,6,32] e) => (float[] y)", "s = MatMul(q, e) d = Mul(s, halving) y = Mul(d, mask)", "block-sparse"},
		{"PopART's product", 17, "(float[4,16] x) => (float[] y)", "y = ai.graphcore.BSMatMul<matrix_dims=[4,16,8], block_size=[2,8,4], sparsity_mask=[1,0,1,1]>(x, packed)", "block-sparse"},
	} {
		t.Run(c.name, func(t *testing.T) {
			model := parse(c.opset, c.ports, c.body)
			b := split(t, model, onnxsplit.SplitOptions{Devices: 3, Passes: c.passes, Block: map[bool]string{true: "8"}[c.passes != cuts], Dims: sizesOf(model.Graph)})
			if len(b.Nodes) <= len(model.Graph.Nodes) {
				t.Fatal("nothing was rewritten")
			} else if open := unproved(t, model.Graph, b); open != "" {
				t.Fatalf("it is not proved: %s", open)
			}
			if count := fromEnvironment("ONNXSPLIT_MUTANTS", 60); checkMutants(t, model.Graph, b, feedsFor(model.Graph), count) == 0 {
				t.Error("no mutant changes anything")
			}
		})
	}
}

// TestTiles does the same where tiles meet slices, and sizes that inference cannot tell.
func TestTiles(t *testing.T) {
	weights := onnxtext.Weights{
		"w": onnxtext.Random(1, 4, 4, 3, 3), "third": tensor.Of([]float32{1, 1, 1, 0.34}),
		"origin": ints(0, 0, 0, 0), "flat": ints(0, 0, -1),
	}
	const image = "g (float[1,4,S,W] x) => (float[] y)"
	for _, c := range []struct{ name, text string }{
		{"a crop of shards", image + "{ s = Shape(x) a = ConvTranspose(x, w) b = Slice(a, origin, s) y = Add(b, x) }"},
		{"the shape of a tile whose width is not inferred", image + `{ a = Conv<pads=[1,1,1,1]>(x, w) r = Resize(a, , third) s = Shape(r)
			f = Reshape(r, flat) n = Softmax(f) b = Reshape(n, s) y = Conv<pads=[1,1,1,1]>(b, w) }`},
	} {
		t.Run(c.name, func(t *testing.T) {
			model := onnxtext.MustParse(c.text, weights)
			dims := sizesOf(model.Graph)
			for name := range dims {
				dims[name] = 48
			}
			b := split(t, model, onnxsplit.SplitOptions{Devices: 3, Passes: "split-space", Dims: dims})
			if len(b.Nodes) <= len(model.Graph.Nodes) {
				t.Fatal("nothing was rewritten")
			} else if open := unproved(t, model.Graph, b); open != "" {
				t.Fatalf("it is not proved: %s", open)
			}
			checkMutants(t, model.Graph, b, feedsFor(model.Graph), fromEnvironment("ONNXSPLIT_MUTANTS", 60))
		})
	}
}

// BenchmarkDerive proves a split over 8 devices of a decoder with as many layers as Llama 3 405B, but narrow ones.
func BenchmarkDerive(b *testing.B) {
	const layers, layer = 126, `n# = LayerNormalization(x#, g) q# = MatMul(n#, Q#) k# = MatMul(n#, K#) v# = MatMul(n#, V#)
		a# = Reshape(q#, heads) b# = Reshape(k#, heads) c# = Reshape(v#, heads) d# = Transpose<perm=[0,2,1,3]>(a#) e# = Transpose<perm=[0,2,3,1]>(b#)
		f# = Transpose<perm=[0,2,1,3]>(c#) s# = MatMul(d#, e#) m# = Add(mask, s#) p# = Softmax(m#) h# = MatMul(p#, f#) t# = Transpose<perm=[0,2,1,3]>(h#)
		j# = Reshape(t#, merged) o# = MatMul(j#, O#) r# = Add(x#, o#) l# = LayerNormalization(r#, g) u# = MatMul(l#, U#) w# = MatMul(l#, G#)
		i# = Sigmoid(w#) y# = Mul(w#, i#) z# = Mul(y#, u#) down# = MatMul(z#, D#) x% = Add(r#, down#) `
	weights, body := onnxtext.Weights{"g": onnxtext.Random(0, 128), "heads": ints(0, 0, 8, 16), "merged": ints(0, 0, 128)}, ""
	for i := range layers {
		body += strings.NewReplacer("#", fmt.Sprint(i), "%", fmt.Sprint(i+1)).Replace(layer)
		for j, name := range "QKVOUGD" {
			weights[fmt.Sprint(string(name), i)] = onnxtext.Random(1+7*i+j, 128, 128)
		}
	}
	model := onnxtext.MustParse(fmt.Sprintf("g (float[N,S,128] x0, float[N,1,S,S] mask) => (float[N,S,128] x%d) {%s}", layers, body), weights)
	form := split(b, model, onnxsplit.SplitOptions{Devices: 8, Passes: "split-matmul", Dims: sizesOf(model.Graph)})
	for b.Loop() {
		if open := unproved(b, model.Graph, form); open != "" {
			b.Fatal(open)
		}
	}
	b.ReportMetric(float64(len(form.Nodes)), "nodes")
}

func sizesOf(g *ir.Graph) map[string]int {
	sizes := map[string]int{}
	for _, v := range g.Inputs {
		for _, d := range v.Type.Shape {
			if name, ok := d.Name(); ok {
				sizes[name] = 4
			}
		}
	}
	return sizes
}

func TestNormalForms(t *testing.T) {
	branches := func(then, otherwise string) string {
		return fmt.Sprintf("y = If(flag) <then_branch = a () => (float[] p) { %s }, else_branch = b () => (float[] q) { %s }>", then, otherwise)
	}
	loop := func(body string) string {
		return "y = Loop(count, yes, x) <body = l (int64 turn, bool on, float[N,S,16] h) => (bool again, float[N,S,16] next) { again = Identity(on) " + body + " }>"
	}
	stacked := func(of, filling string) string { // as an export spells the indices of a scatter
		return strings.NewReplacer("X", of, "F", filling).Replace(" Xs = Shape(X) Xe = Expand(F, Xs) Xu = Unsqueeze(Xe, last) Xv = Unsqueeze(X, last) Xy = Concat<axis=3>(Xu, Xv) ")
	}
	inTiles := func(nodes string) string { // which make ay of a, and by of b
		return "n = Shape<start=1, end=2>(x) h = Div(n, two) e = Sub(n, h) a = Slice(x, zero, e, one) b = Slice(x, h, n, one) " +
			nodes + " own = Slice(ay, zero, h, one) y = Concat<axis=1>(own, by)"
	}
	const norm = "m = ReduceMean<axes=[-1]>(s) d = Sub(s, m) p = Pow(d, square) r = ReduceMean<axes=[-1]>(p) e = Add(r, epsilon) q = Sqrt(e) n = Div(d, q) t = Mul(n, g) y = Add(t, g)"
	for _, c := range []struct {
		name, a, b string
		proved     bool
	}{
		{"a default", "y = Softmax(x)", "y = Softmax<axis=-1>(x)", true},
		{"another axis", "y = Softmax(x)", "y = Softmax<axis=1>(x)", false},
		{"operands that commute", "y = Add(x, g)", "y = Add(g, x)", true},
		{"operands that do not", "y = Sub(x, g)", "y = Sub(g, x)", false},
		{"a folded constant", "s = Mul(halving, square) y = Pow(x, s)", "y = Pow(x, unit)", true},
		{"a factor of 1", "m = Mul(unit, x) y = Relu(m)", "y = Relu(x)", true},
		{"a dividend of 1", "m = Div(unit, x) y = Relu(m)", "y = Relu(x)", false},
		{"a folded reciprocal", "m = MatMul(x, o) y = Div(m, root)", "y = com.microsoft.FusedMatMul<alpha=0.70710677>(x, o)", true},
		{"a weight that is computed otherwise", "t = Neg(big) n = Neg(t) y = MatMul(x, n)", "y = MatMul(x, big)", true},
		{"another weight", "t = Neg(big) y = MatMul(x, t)", "y = MatMul(x, big)", false},
		{"a shape from sizes", "s = Shape<end=2>(x) f = Slice(heads, two, eight) t = Concat<axis=0>(s, f) y = Reshape(x, t)", "y = Reshape(x, heads)", true},
		{"another size", "s = Shape<end=1>(x) y = Cast<to=1>(s)", "s = Shape<start=1, end=2>(x) y = Cast<to=1>(s)", false},
		{"the size of what may fail", "s = Shape<start=2>(x) f = Cast<to=1>(s) y = Add(x, f)", "m = Add(x, o) s = Shape<start=2>(m) f = Cast<to=1>(s) y = Add(x, f)", false},
		{"a reshape and back", "y = Relu(x)", "a = Reshape(x, heads) b = Reshape(a, merged) y = Relu(b)", true},
		{"a reshape that may fail", "y = Relu(x)", "s = Shape(x) a = Reshape(x, thirds) b = Reshape(a, s) y = Relu(b)", false},
		{"two transposes", "a = Transpose<perm=[1,2,0]>(x) y = Transpose<perm=[1,2,0]>(a)", "y = Transpose<perm=[2,0,1]>(x)", true},
		{"a wider type and back", "y = Relu(x)", "a = Cast<to=11>(x) b = Cast<to=1>(a) y = Relu(b)", true},
		{"a narrower type and back", "y = Relu(x)", "a = Cast<to=10>(x) b = Cast<to=1>(a) y = Relu(b)", false},
		{"a split for a slice", "y = Slice(x, zero, eight, last)", "y, rest = Split<axis=2>(x)", true},
		{"its other half", "y = Slice(x, zero, eight, last)", "rest, y = Split<axis=2>(x)", false},
		{"stretches of an open axis", "y = Relu(x)", "n = Shape<start=1, end=2>(x) h = Div(n, two) a = Slice(x, zero, h, one) b = Slice(x, h, n, one) j = Concat<axis=1>(a, b) y = Relu(j)", true},
		{"one lost where it is odd", "y = Relu(x)", "n = Shape<start=1, end=2>(x) h = Div(n, two) e = Add(h, h) a = Slice(x, zero, h, one) b = Slice(x, h, e, one) j = Concat<axis=1>(a, b) y = Relu(j)", false},
		{"tiles of an Expand behind an Unsqueeze", stacked("x", "unit") + "y = Identity(xy)", inTiles(stacked("a", "unit") + stacked("b", "unit")), true},
		{"one with another filling", stacked("x", "unit") + "y = Identity(xy)", inTiles(stacked("a", "unit") + stacked("b", "square")), false},
		{"tiles that are also selections", "y = Concat<axis=2>(x, x)", inTiles("ay = Concat<axis=2>(a, a) by = Concat<axis=2>(b, b)"), true},
		{"a fused norm", "a = Add(x, g) s = Add(a, z) " + norm, "y = com.microsoft.SkipLayerNormalization<epsilon=1e-5>(x, z, g, g, g)", true},
		{"another epsilon", "s = Add(x, z) " + norm, "y = com.microsoft.SkipLayerNormalization(x, z, g, g)", false},
		{"a fused Gelu", "s = Add(x, g) d = Div(s, root) e = Erf(d) a = Add(e, unit) m = Mul(s, a) y = Mul(m, halving)", "y = com.microsoft.BiasGelu(x, g)", true},
		{"its approximation", "y = com.microsoft.BiasGelu(x, g)", "y = com.microsoft.FastGelu(x, g)", false},
		{"an edit in a branch", branches("p = Add(x, g)", "q = Neg(x)"), branches("i = Identity(g) p = Add(i, x)", "q = Neg(x)"), true},
		{"swapped branches", branches("p = Abs(x)", "q = Neg(x)"), branches("p = Neg(x)", "q = Abs(x)"), false},
		{"a node that moves into a branch", "r = Relu(x) " + branches("p = Abs(r)", "q = Neg(x)"), branches("r = Relu(x) p = Abs(r)", "q = Neg(x)"), true},
		{"a node that leaves a branch, and may fail", branches("r = Add(x, o) p = Abs(r)", "q = Neg(x)"), "r = Add(x, o) " + branches("p = Abs(r)", "q = Neg(x)"), false},
		{"a node that leaves both", branches("r = Add(x, o) p = Abs(r)", "s = Add(x, o) q = Neg(s)"), "r = Add(x, o) " + branches("p = Abs(r)", "q = Neg(r)"), true},
		{"a node that leaves a loop", loop("r = Tanh(z) next = Add(h, r)"), "r = Tanh(z) " + loop("next = Add(h, r)"), true},
		{"a carried value for its start", loop("next = Add(h, h)"), loop("next = Add(h, x)"), false},
		{"an outer loop's value for an inner one's", loop("next = Loop(count, yes, x) <body = m (int64 i, bool go, float[] own) => (bool more, float[] r) { more = Identity(on) r = Neg(h) }>"),
			"inner = Loop(count, yes, x) <body = m (int64 i, bool go, float[] own) => (bool more, float[] r) { more = Identity(go) r = Neg(own) }> " + loop("next = Identity(inner)"), false},
		{"two draws for one", "r = RandomUniformLike(x) y = Sub(r, r)", "r = RandomUniformLike(x) s = RandomUniformLike(x) y = Sub(r, s)", false},
		{"one draw for two", "r = RandomUniformLike(x) s = RandomUniformLike(x) y = Sub(r, s)", "r = RandomUniformLike(x) y = Sub(r, r)", false},
		{"a draw that leaves a loop", loop("r = RandomUniformLike(x) next = Add(h, r)"), "r = RandomUniformLike(x) " + loop("next = Add(h, r)"), false},
	} {
		const ports = "(float[N,S,16] x, float[N,S,16] z, bool flag, int64 count) => (float[] y)"
		a, b := parse(17, ports, c.a).Graph, parse(17, ports, c.b).Graph
		if open := unproved(t, a, b); (open == "") != c.proved {
			t.Errorf("%s: want proved to be %v, got %q", c.name, c.proved, open)
		}
	}
}
