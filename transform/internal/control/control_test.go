package control_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/onnxsplit/onnxsplit/compare"
	"github.com/onnxsplit/onnxsplit/internal/testaid/onnxtext"
	"github.com/onnxsplit/onnxsplit/internal/testaid/opstest"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/onnxio"
	"github.com/onnxsplit/onnxsplit/ops"
	"github.com/onnxsplit/onnxsplit/runtime"
	"github.com/onnxsplit/onnxsplit/tensor"
	"github.com/onnxsplit/onnxsplit/transform/internal/control"
)

type feed = map[string]tensor.Value

const width = 32

func matrices(count int) onnxtext.Weights {
	weights := onnxtext.Weights{}
	for i := range count {
		weights[fmt.Sprint("w", i)] = onnxtext.Random(i, width, width)
	}
	return weights
}

// rewritten applies both rewrites, and returns what a file of the result would give.
func rewritten(t *testing.T, model *ir.Model) *ir.Graph {
	t.Helper()
	never := func(*ir.Node) bool { return false }
	g := model.Graph.Clone()
	control.LiftInvariants(g, never)
	g = control.OpenBranches(g, never)
	if err := g.Verify(); err != nil {
		t.Fatal(err)
	}
	text, err := onnxio.Marshal(model.WithGraph(g))
	if err != nil {
		t.Fatal(err)
	}
	read, err := onnxio.Parse(text)
	if err != nil {
		t.Fatal(err)
	}
	if _, err := ops.Infer(read.Graph, nil); err != nil {
		t.Fatal(err)
	}
	return read.Graph
}

func run(t *testing.T, g *ir.Graph, inputs feed) ([]tensor.Value, error) {
	t.Helper()
	program, err := runtime.Compile(g, runtime.Options{Threads: 1})
	if err != nil {
		t.Fatal(err)
	}
	return program.Run(t.Context(), inputs)
}

func agree(t *testing.T, source, g *ir.Graph, inputs feed) {
	t.Helper()
	if !compare.Proves(t.Context(), source, g) {
		t.Error("the rewrite is not proved")
	}
	want, err := run(t, source, inputs)
	if err != nil {
		t.Fatal("the source:", err)
	}
	got, err := run(t, g, inputs)
	if err != nil {
		t.Fatal(err)
	}
	for i, v := range source.Outputs {
		if err := opstest.Close(got[i], want[i], 0, 0); err != nil || g.Outputs[i].Name != v.Name {
			t.Errorf("%s, as %s: %v", v.Name, g.Outputs[i].Name, err)
		}
	}
}

// outline lists the operators of a graph, with those of subgraphs in brackets.
func outline(g *ir.Graph) string {
	var words []string
	for _, n := range g.Nodes {
		word := n.Op
		for sub := range n.Subgraphs() {
			word += "[" + outline(sub) + "]"
		}
		words = append(words, word)
	}
	return strings.Join(words, " ")
}

func TestChains(t *testing.T) {
	for _, test := range []struct{ name, outputs, then, otherwise, want string }{
		{
			"products with one weight are shared", "float[N,32] y",
			"(float[N,32] y) { a = MatMul(x, w0) b = Tanh(a) y = MatMul(b, w1) }",
			"(float[N,32] y) { a = MatMul(x, w0) b = Relu(a) y = MatMul(b, w1) }",
			"MatMul If[Tanh][Relu] MatMul",
		}, {
			"a residual sum is shared from where the branches part", "float[N,32] y",
			"(float[N,32] y) { a = Sin(x) h = Add(x, a) n = Tanh(h) m = MatMul(n, w0) r = Add(h, m) y = MatMul(r, w1) }",
			"(float[N,32] y) { a = Cos(x) h = Add(x, a) n = Tanh(h) m = MatMul(n, w0) r = Add(h, m) y = MatMul(r, w1) }",
			"If[Sin][Cos] Add Tanh MatMul Add MatMul",
		}, {
			"attention stays with its cache", "float[N,32] y, float[T,32] present",
			`(float[N,32] y, float[T,32] all) { k = MatMul(x, w0) all = Concat<axis=0>(past, k)
				s = Gemm<transB=1>(x, all) a = MatMul(s, all) y = MatMul(a, w1) }`,
			"(float[N,32] y, float[N,32] k) { k = MatMul(x, w0) s = Gemm<transB=1>(x, k) a = MatMul(s, k) y = MatMul(a, w1) }",
			"MatMul If[Concat Gemm MatMul][Gemm MatMul Identity] MatMul",
		}, {
			"a value waits for a later link", "float[N,32] y",
			"(float[N,32] y) { s = Sin(x) a = MatMul(s, w0) b = Mul(a, s) y = MatMul(b, w1) }",
			"(float[N,32] y) { c = Cos(x) d = Neg(c) a = MatMul(d, w0) b = Add(a, c) y = MatMul(b, w1) }",
			"If[Sin Constant][Cos Neg] MatMul If[Mul][Add] MatMul",
		}, {
			"a product of one branch runs on nothing in the other", "float[N,32] y",
			"(float[N,32] y) { a = MatMul(x, w0) y = Tanh(a) }",
			"(float[N,32] y) { t = Transpose(w1) y = MatMul(x, t) }",
			"If[Identity][Constant] MatMul If[Tanh Constant][Identity Constant] Transpose MatMul If[Identity][Identity]",
		}, {
			"weights in another order", "float[N,32] y",
			"(float[N,32] y) { a = MatMul(x, w0) y = MatMul(a, w1) }",
			"(float[N,32] y) { a = MatMul(x, w1) y = MatMul(a, w0) }",
			"If[Constant][Identity] MatMul If[Identity][Identity] MatMul If[Identity][Constant] MatMul If[Identity][Identity]",
		}, {
			"equal branches leave no If", "float[N,32] y, float[N,32] z",
			"(float[N,32] a, float[N,32] b) { a = MatMul(x, w0) b = Identity(a) }",
			"(float[N,32] a, float[N,32] b) { t = Identity(w0) a = MatMul(x, t) b = MatMul(x, w0) }",
			"MatMul Identity",
		}, {
			"a draw is not shared", "float[N,32] y",
			"(float[N,32] y) { r = RandomUniformLike<low=1.0,high=1.0>(x) y = MatMul(r, w0) }",
			"(float[N,32] y) { r = RandomUniformLike<low=1.0,high=1.0>(x) y = MatMul(r, w0) }",
			"If[RandomUniformLike][RandomUniformLike] MatMul",
		}, {
			"a sequence cannot wait", "float[N,32] y",
			"(float[N,32] y) { s = SequenceConstruct(x) e = SequenceAt(s, zero) a = MatMul(e, w0) f = SequenceAt(s, zero) y = Add(a, f) }",
			"(float[N,32] y) { y = MatMul(x, w0) }",
			"If[SequenceConstruct SequenceAt MatMul SequenceAt Add][MatMul]",
		},
	} {
		t.Run(test.name, func(t *testing.T) {
			names := "y"
			if _, second, ok := strings.Cut(test.outputs, ", "); ok {
				names += ", " + strings.Fields(second)[1]
			}
			model := onnxtext.MustParse(fmt.Sprintf(`g (float[N,32] x, float[P,32] past, bool[1] c) => (%s) <int64 zero = {0}> {
				%s = If<then_branch = t () => %s, else_branch = e () => %s>(c) }`, test.outputs, names, test.then, test.otherwise), matrices(2))
			g := rewritten(t, model)
			if outline(g) != test.want {
				t.Errorf("got %s, want %s", outline(g), test.want)
			}
			for _, holds := range []bool{true, false} {
				agree(t, model.Graph, g, feed{"x": onnxtext.Random(7, 3, width), "past": onnxtext.Random(8, 5, width), "c": tensor.Of([]bool{holds})})
			}
		})
	}
}

func TestEqualWeightsOfBothBranchesAreOne(t *testing.T) {
	values := strings.Repeat("0.5,", width*width-1) + "1"
	model := onnxtext.MustParse(fmt.Sprintf(`g (float[N,32] x, bool c) => (float[N,32] y) { y = If<
		then_branch = t () => (float[N,32] y) <float[32,32] w = {%s}> { a = Sin(x) y = MatMul(a, w) },
		else_branch = e () => (float[N,32] y) { u = Constant<value = float[32,32] {%[1]s}>() y = MatMul(x, u) }>(c) }`, values), nil)
	g := rewritten(t, model)
	if weights := len(slices.Collect(g.Weights())); outline(g) != "If[Sin][Identity] MatMul" || weights != 1 {
		t.Errorf("got %s with %d weights", outline(g), weights)
	}
	agree(t, model.Graph, g, feed{"x": onnxtext.Random(7, 3, width), "c": tensor.Scalar(true)})
}

// The branches come from one random program, of which each has some lines changed.
func TestRandomBranches(t *testing.T) {
	for seed := range 100 {
		const lines, weights = 14, 4
		random := rand.New(rand.NewPCG(uint64(seed), 1))
		line := func(i int) string {
			operand := func() string { return fmt.Sprint("v", max(i-1-random.IntN(3), 0)) }
			weight := fmt.Sprint("w", random.IntN(weights))
			return fmt.Sprintf("v%d = ", i) + []string{
				"MatMul(" + operand() + ", " + weight + ")", "MatMul(" + operand() + ", " + weight + ")", "Gemm<transB=1>(" + operand() + ", " + weight + ")",
				"Tanh(" + operand() + ")", "Identity(" + operand() + ")", "Add(" + operand() + ", " + operand() + ")", "Mul(" + operand() + ", half)",
				fmt.Sprintf("Expand(%s, s%d)", operand(), i),
			}[random.IntN(8)]
		}
		var bodies [2]string
		for i := 1; i <= lines; i++ {
			common := line(i)
			for side := range bodies {
				own := common
				if random.IntN(4) == 0 {
					own = line(i)
				}
				bodies[side] += fmt.Sprintf("s%d = Shape(v%d) %s\n", i, i/2, own)
			}
		}
		var branches [2]string
		for side, body := range bodies {
			branches[side] = fmt.Sprintf("() => (float[N,32] v%d, float[N,32] v%d) { %s }", lines, 1+random.IntN(lines-1), body)
		}
		text := fmt.Sprintf(`g (float[N,32] v0, bool c) => (float[N,32] y, float[N,32] z) <float half = {0.5}> {
			y, z = If<then_branch = t %s, else_branch = e %s>(c) }`, branches[0], branches[1])
		model := onnxtext.MustParse(text, matrices(weights))
		g := rewritten(t, model)
		for n := range g.AllNodes() {
			if n.Is("MatMul", "Gemm") && n.Graph() != g && strings.Count(outline(g), "If") > 1 {
				t.Errorf("%v is still in a branch: %s", n, outline(g))
			}
		}
		for _, holds := range []bool{true, false} {
			agree(t, model.Graph, g, feed{"v0": onnxtext.Random(7, 3, width), "c": tensor.Scalar(holds)})
		}
		if t.Failed() {
			t.Fatal(text)
		}
	}
}

func TestLoops(t *testing.T) {
	loop := func(trips, body string) string {
		return fmt.Sprintf(`g (float[N,32] x, int64[N] ids, int64 count, bool going, float[K,M] loose) => (float[N,32] y, float[T,N,32] all) <int64 two = {2}> {
			y, all = Loop<body = b (int64 i, bool on, float[N,32] h) => (bool still, float[N,32] next, float[N,32] e) {
				still = Identity(on) %s s = Add(h, e) next = MatMul(s, w1) }>(%s, x) }`, body, trips)
	}
	for _, test := range []struct{ name, text, want string }{
		{"a product", loop("count, going", "t = Tanh(x) e = MatMul(t, w0)"), "Tanh MatMul Loop[Identity Add MatMul Identity]"},
		{"a lookup, whose indices count only if there is a turn", loop("count, going", "e = Gather(w0, ids)"), "Greater And Reshape Cast Mul Gather Loop[Identity Add MatMul Identity]"},
		{"a lookup with a certain turn", loop(`two, ""`, "e = Gather(w0, ids)"), "Gather Loop[Identity Add MatMul Identity]"},
		{"sizes that may not suit", loop("count, going", "e = MatMul(loose, w0)"), "Loop[Identity MatMul Add MatMul]"},
		{"a division that may fail", loop("count, going", "d = Div(ids, count) e = Gather(w0, d)"), "Loop[Identity Div Gather Add MatMul]"},
		{"a lookup by the counter", loop("count, going", "d = Add(ids, i) e = Gather(w0, d)"), "Loop[Identity Add Gather Add MatMul]"},
		{"a loop in a loop", loop("count, going", `e = Loop<body = inner (int64 k, bool go, float[N,32] a) => (bool more, float[N,32] z) {
			more = Identity(go) r = Gather(w0, ids) z = Add(a, r) }>(two, "", h)`), "Greater And Reshape Cast Mul Gather Loop[Identity Loop[Identity Add] Add MatMul]"},
		{"a scan", `g (float[N,32] x, int64[N] ids, int64 count, bool going, float[K,M] loose) => (float[N,32] y, float[K,N,32] all) {
			y, all = Scan<num_scan_inputs = 1, body = b (float[N,32] h, float[M] row) => (float[N,32] next, float[N,32] s) {
				e = Gather(w0, ids) s = Add(h, e) next = MatMul(s, w1) }>(x, loose) }`, "Shape Gather Greater Reshape Cast Mul Gather Scan[Add MatMul]"},
	} {
		t.Run(test.name, func(t *testing.T) {
			model := onnxtext.MustParse(test.text, matrices(2))
			g := rewritten(t, model)
			if outline(g) != test.want {
				t.Errorf("got %s, want %s", outline(g), test.want)
			}
			inputs := func(count int64, going bool, last int64, loose ...int) feed {
				return feed{
					"x": onnxtext.Random(7, 2, width), "ids": tensor.Of([]int64{3, last}), "loose": tensor.New(tensor.Float32, loose...),
					"count": tensor.Scalar(count), "going": tensor.Scalar(going),
				}
			}
			agree(t, model.Graph, g, inputs(2, true, 5, 2, width))
			if !strings.Contains(test.name, "certain") {
				agree(t, model.Graph, g, inputs(0, true, 999, 0, width))
				agree(t, model.Graph, g, inputs(2, false, 999, 0, width))
			}
			if _, err := run(t, g, inputs(1, true, 999, 2, width)); err == nil && strings.Contains(test.text, "Gather") {
				t.Error("an index that is out of range no longer fails")
			}
		})
	}
}
