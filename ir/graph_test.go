package ir_test

import (
	"bytes"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/onnxsplit/onnxsplit/internal/testaid/onnxtext"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/onnxio"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// nested reads a at depth two, and reuses the names x and t inside.
const nested = `g (float[2] x, bool c, float[2] unused) => (float[2] y) <float[1] w = {1}, float[1] spare = {2}> {
	[n] a = Neg(x)
	[n] t = Abs(x)
	dead = If(c) <then_branch = g () => (float[2] r) { r = Mul(t, spare) }>
	y = Loop(, c) <body = g (int64 i, bool go, float[2] x) => (bool go, float[2] t) {
		t = If(go) <then_branch = g () => (float[2] r) { r = Sum(a, x, w, a) }>
	}>
}`

func names(values []*ir.Value) string {
	var list []string
	for _, v := range values {
		list = append(list, v.Name)
	}
	return strings.Join(list, " ")
}

func expect(t *testing.T, got, want any) {
	t.Helper()
	if fmt.Sprint(got) != fmt.Sprint(want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestCapturesAtDepth(t *testing.T) {
	g := onnxtext.MustParse(nested, nil).Graph
	loop := g.Nodes[3]
	expect(t, names(loop.Reads()), "c a w")
	expect(t, names(loop.Attr("body").(*ir.Graph).Nodes[0].Captures()), "a x w")
	expect(t, g.Nodes[0].Output(0).Readers(), []*ir.Node{loop})
	expect(t, len(g.Inputs[0].Uses()), 2)

	g.Nodes[0].Output(0).ReplaceUses(g.Nodes[1].Output(0))
	expect(t, names(loop.Captures()), "t w")
	expect(t, g.Verify(), nil)
}

func TestPruneKeepsCapturesAndInputs(t *testing.T) {
	g := onnxtext.MustParse(nested, nil).Graph
	g.Prune()
	expect(t, g.Nodes, `[Neg node "n" Loop node "y"]`)
	expect(t, names(g.Initializers), "w")
	expect(t, names(g.Inputs), "x c unused")
	expect(t, []int{len(g.Inputs[0].Uses()), len(g.Inputs[1].Uses())}, []int{1, 1})
	expect(t, g.Verify(), nil)
}

func TestCloneSharesNoEdges(t *testing.T) {
	m := onnxtext.MustParse(nested, nil)
	before, _ := onnxio.Marshal(m)
	clone := m.Graph.Clone()
	copied, _ := onnxio.Marshal(m.WithGraph(clone))
	expect(t, clone.Verify(), nil)
	clone.Prune()
	clone.MakeNamesUnique()
	after, _ := onnxio.Marshal(m)
	expect(t, len(before) > 0 && bytes.Equal(copied, before) && bytes.Equal(after, before), true)
	expect(t, m.Graph.Verify(), nil)
}

func TestCopierMakesInputsOfWhatIsMissing(t *testing.T) {
	c := ir.NewCopier("part")
	c.To.Outputs = c.Node(onnxtext.MustParse(nested, nil).Graph.Nodes[3]).Outputs()
	expect(t, names(c.To.Inputs), "c a")
	expect(t, names(c.To.Initializers), "w")
	expect(t, c.To.Verify(), nil)
}

func TestUniqueNamesSurviveAFile(t *testing.T) {
	m := onnxtext.MustParse(nested, nil)
	m.Graph.Nodes[0].Output(0).ReplaceUses(m.Graph.Inputs[0]) // now read where the inner x hides it
	m.Graph.MakeNamesUnique()
	data, _ := onnxio.Marshal(m)
	back, err := onnxio.Parse(data)
	if err != nil {
		t.Fatal(err)
	}
	expect(t, names(back.Graph.Nodes[3].Captures()), "x w")
	expect(t, names(slices.Concat(back.Graph.Inputs, back.Graph.Outputs)), "x c unused y")
	seen := map[string]bool{"": true}
	for n := range back.Graph.AllNodes() {
		for _, name := range []string{n.Name, "value " + n.Output(0).Name} {
			if seen[name] {
				t.Errorf("%q is repeated", name)
			}
			seen[name] = true
		}
	}
}

func TestNewNamesAvoidStaleValueInfo(t *testing.T) {
	g := onnxtext.MustParse(`g (float x) => (float x) <int8[7] Neg> {}`, nil).Graph
	expect(t, ir.NewBuilder(g, 17).Op("Neg", g.Inputs[0]).Name, "Neg_2")
}

func TestInstantiate(t *testing.T) {
	g := onnxtext.MustParse(`g (float x) => (float y) { y = local.Outer<p = 3>(x) }
		<domain: "local"> Outer <p, q = 4, r> (a, omitted) => (b) {
			b = If(a) <then_branch = g () => (float c) { c = local.Inner<i: int = @p, j: int = @q, k: int = @r>(a, omitted) }>
		}
		<domain: "local"> Inner <i, j, k> (a, b) => (c) { c = Clip(a, b) }
		<domain: "local"> Uncalled (a) => (c) { c = Neg(a) }`, nil).Graph
	body := g.Nodes[0].Instantiate()
	call := body.Nodes[0].Attr("then_branch").(*ir.Graph).Nodes[0]
	expect(t, []any{call.Attr("i"), call.Attr("j"), len(call.Attrs), call.Input(1) == nil}, []any{3, 4, 2, true})
	expect(t, body.Verify(), nil)
	expect(t, len(g.CalledFunctions()), 2)
}

func TestOnlyWhatCannotChangeIsConstant(t *testing.T) {
	for version, want := range map[int]bool{3: true, 4: false} {
		g := onnxtext.MustParse(fmt.Sprintf(`<ir_version: %d> g (float w = {1}) => (float w) {}`, version), nil).Graph
		expect(t, g.Inputs[0].Constant() != nil, want)
	}
}

func TestLiftConstants(t *testing.T) {
	g := onnxtext.MustParse(`g () => (y) { a = Constant<value_ints = [1, 2]>() y = Add(a, a) }`, nil).Graph
	one := tensor.Constant(tensor.Of([]int64{1}))
	sparse, _ := tensor.Sparse([]int{2}, one, one)
	ir.NewBuilder(g, 17).With("Constant", ir.Attrs("sparse_value", sparse))
	g.LiftConstants()
	expect(t, g.Nodes, `[Add node "y"]`)
	expect(t, tensor.Values[int](g.Nodes[0].Input(0).Weight.Load()), []int{1, 2})
	expect(t, g.Verify(), nil)
}

func TestExpandedKeepsTheNamesOfResults(t *testing.T) {
	g := onnxtext.MustParse(`<opset_import: ["": 17, "local": 1]>
		g (float x) => (a, b, c) { "a::r" = Neg(x) [call] a, b, c = local.F("a::r") }
		<domain: "local"> F (p) => (q, q, p) { r = Abs(p) q = Exp(r) }`, nil).Graph.Expanded(ir.EveryCall)
	var results []string
	for _, n := range g.Nodes {
		results = append(results, n.Output(0).Name+"="+n.Op+"("+n.Input(0).Name+")")
	}
	expect(t, results, "[a::r=Neg(x) a::r_2=Abs(a::r) a=Exp(a::r_2) b=Identity(a) c=Identity(a::r)]")
	expect(t, g.Verify(), nil)
}

func TestSameValueComparesBitsAndKinds(t *testing.T) {
	values := []any{1, []int{1}, float32(0), float32(math.Copysign(0, -1)), float32(math.NaN()), "1", ir.Ref("1"),
		[]int{}, []string{}, tensor.Constant(tensor.Scalar(int8(1))), tensor.Constant(tensor.Scalar(uint8(1)))}
	for i, a := range values {
		for j, b := range values {
			if (ir.Attr{Value: a}).SameValue(ir.Attr{Value: b}, nil) != (i == j) {
				t.Errorf("wrong about %#v and %#v", a, b)
			}
		}
	}
}

func TestVerifyFindsFaults(t *testing.T) {
	for want, spoil := range map[string]func(*ir.Graph){
		"nothing before it defines": func(g *ir.Graph) { slices.Reverse(g.Nodes) },
		"more than once":            func(g *ir.Graph) { g.Inputs[0].Name = "a" },
		"nothing defines the out":   func(g *ir.Graph) { g.Nodes = g.Nodes[:3] },
		"does not read it":          func(g *ir.Graph) { g.Nodes[0].Inputs()[0] = nil },
		"does not list that use":    func(g *ir.Graph) { g.Nodes[3].Inputs()[0] = g.Inputs[0] },
	} {
		g := onnxtext.MustParse(nested, nil).Graph
		if spoil(g); !strings.Contains(fmt.Sprint(g.Verify()), want) {
			t.Errorf("got %v, want %s", g.Verify(), want)
		}
	}
}

func TestSortRandomGraphs(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 1))
	for range 200 {
		b := ir.NewBuilder(&ir.Graph{}, 17)
		g, values := b.Graph, []*ir.Value{b.Ints(1)}
		for range 30 {
			branch := ir.NewBuilder(&ir.Graph{}, 17)
			branch.Graph.Outputs = []*ir.Value{branch.Op("Neg", values[r.IntN(len(values))])}
			values = append(values, b.With("If", ir.Attrs("then_branch", branch.Graph), values[r.IntN(len(values))]))
		}
		order := slices.Clone(g.Nodes)
		expect(t, g.Sort(), nil)
		expect(t, g.Nodes, order)
		r.Shuffle(len(g.Nodes), func(i, j int) { g.Nodes[i], g.Nodes[j] = g.Nodes[j], g.Nodes[i] })
		expect(t, []any{g.Sort(), g.Verify(), len(g.Nodes)}, []any{nil, nil, 30})
	}
}

// editChain takes a chain whose nodes all read one constant through every whole-graph operation.
func editChain(length int) (*ir.Graph, error) {
	b := ir.NewBuilder(&ir.Graph{}, 17)
	x, one, two := b.Graph.AddInput("x", ir.Type{}), b.Ints(1), b.Ints(2)
	for range length {
		b.Op("Neg", x)
		x = b.Op("Add", x, one)
	}
	b.Graph.Outputs = []*ir.Value{x}
	for _, use := range one.Uses() {
		use.Node.SetInput(use.Index, two)
	}
	g := b.Graph.Clone()
	slices.Reverse(g.Nodes)
	if err := g.Sort(); err != nil {
		return nil, err
	}
	g.Prune()
	g.MakeNamesUnique()
	return g, g.Verify()
}

func TestDeepChain(t *testing.T) {
	g, err := editChain(50000)
	if err != nil {
		t.Fatal(err)
	}
	expect(t, []int{len(g.Nodes), len(g.Initializers), len(g.Initializers[0].Readers())}, []int{50000, 1, 50000})
}

func BenchmarkDeepChain(b *testing.B) {
	for _, length := range []int{5000, 50000} {
		b.Run(fmt.Sprint(length), func(b *testing.B) {
			for b.Loop() {
				_, _ = editChain(length)
			}
		})
	}
}

func TestBuilderFollowsTheOpset(t *testing.T) {
	for opset, want := range map[int][]int{9: {1, 1, 1, 1}, 10: {4, 1, 1, 1}, 13: {4, 2, 2, 1}, 18: {4, 2, 2, 2}} {
		b := ir.NewBuilder(&ir.Graph{}, opset)
		x := b.Ints(1)
		var inputs []int
		for _, v := range []*ir.Value{b.Slice(x, 0, 0, 1), b.Unsqueeze(x, 0), b.Reduce("ReduceSum", x, true, 0), b.Reduce("ReduceMax", x, true, 0)} {
			inputs = append(inputs, len(v.Producer().Inputs()))
		}
		expect(t, inputs, want)
	}
}
