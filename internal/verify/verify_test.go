package verify_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/onnxsplit/onnxsplit/internal/testaid/onnxtext"
	"github.com/onnxsplit/onnxsplit/internal/verify"
	"github.com/onnxsplit/onnxsplit/ir"
)

func parse(text string) *ir.Model {
	return onnxtext.MustParse(`<ir_version: 10, opset_import: ["": 21]> g `+text, nil)
}

// check verifies stages against a source that is its own rewritten model. edit may spoil the first stage.
func check(source string, edit func(*ir.Model), stages ...string) error {
	var files []verify.File
	for i, text := range stages {
		files = append(files, verify.File{Name: fmt.Sprint("stage ", i), Model: parse(text)})
	}
	if edit != nil {
		edit(files[0].Model)
	}
	return verify.Split(parse(source), verify.File{Name: "whole", Model: parse(source)}, files)
}

func want(t *testing.T, err error, message string) {
	t.Helper()
	if message == "" && err != nil || message != "" && (!errors.Is(err, verify.ErrInvalid) || !strings.Contains(err.Error(), message)) {
		t.Errorf("got %v, want %q", err, message)
	}
}

const (
	plain  = `(float[N,4] x) => (float[N,4] y) { a = Neg(x) y = Abs(a) }`
	first  = `(float[N,4] x) => (float[N,4] a) { a = Neg(x) }`
	second = `(float[N,4] a) => (float[N,4] y) { y = Abs(a) }`
)

func TestStagesMustJoinUp(t *testing.T) {
	for message, stages := range map[string][]string{
		"":                                     {first, second},
		`stage 0: it needs "a"`:                {second, first},
		`no stage gives its output "y"`:        {first},
		`stage 1: it gives "a", which is`:      {first, first, second},
		`stage 0: it declares "a" as float32[`: {`(float[N,4] x) => (float[N,5] a) { a = Neg(x) }`, second},
		`stage 1: it declares "a" as float64[`: {first, `(double[N,4] a) => (float[N,4] y) { y = Abs(a) }`},
		"without a type or a rank":             {`(float[N,4] x) => (float[] a) { a = Neg(x) }`, second},
		"stage 0: Reshape node":                {`(float[N,4] x) => (float[N,4] a) <int64[2] s = {-1, -1}> { a = Reshape(x, s) }`, second},
		"does not import its domain":           {`(float[N,4] x) => (float[N,4] a) { a = vendor.Neg(x) }`, second},
	} {
		want(t, check(plain, nil, stages...), message)
	}
}

func TestNamesMustMeanWhatEdgesDo(t *testing.T) {
	const source = `(float[4] x, bool c) => (float[4] y) { a = Neg(x) b = Abs(a)
		y = If<then_branch = t () => (float[4] p) <float[1] k = {1}> { q = Neg(b) r = Add(q, k) p = Add(r, x) }, else_branch = e () => (float[4] o) { o = Neg(x) }>(c) }`
	branch := func(m *ir.Model) *ir.Graph { return m.Graph.Nodes[2].Attr("then_branch").(*ir.Graph) }
	for message, edit := range map[string]func(*ir.Model){
		"":                               nil,
		"defined more than once":         func(m *ir.Model) { m.Graph.Nodes[1].Output(0).Name = "a" },
		"nothing before it defines":      func(m *ir.Model) { slices.Reverse(m.Graph.Nodes) },
		"an earlier node has its name":   func(m *ir.Model) { m.Graph.Nodes[0].Name, m.Graph.Nodes[1].Name = "n", "n" },
		"an output has no name":          func(m *ir.Model) { m.Graph.Nodes[0].Output(0).Name = "" },
		"a value outside its graph":      func(m *ir.Model) { branch(m).Nodes[0].Output(0).Name = "a" },
		`hides the "x" that it reads`:    func(m *ir.Model) { branch(m).Initializers[0].Name = "x" },
		"it has the form of opset 13":    func(m *ir.Model) { m.Graph.Nodes[0].Opset = 13 },
		"does not define its function":   func(m *ir.Model) { m.Graph.Nodes[0].Function = &ir.Function{Body: parse(first).Graph} },
		`nothing defines the output "y"`: func(m *ir.Model) { m.Graph.Nodes = m.Graph.Nodes[:2] },
	} {
		want(t, check(source, edit, source), message)
	}
}

func TestNodesKeepToTheirSchemasUnlessTheSourceDoesNot(t *testing.T) {
	const extra = `(float[4] x) => (float[4] y) { y = Cast<to=1, lossy=1>(x) }`
	const mixed = `(float[4] x) => (float[4] y) <double[4] d = {1, 2, 3, 4}> { y = Sum(x, d) }`
	want(t, check(`(float[4] x) => (float[4] y) { y = Neg(x) }`, nil, extra), `no attribute "lossy"`)
	want(t, check(extra, nil, mixed), "Sum node")
	want(t, check(extra, nil, `(float[4] x) => (float[4] y) { a = Neg(x) b = Cast<to=1, lossy=1>(a) y = Neg(b) }`), "")
}

func TestTheModelKeepsItsPorts(t *testing.T) {
	for message, whole := range map[string]string{
		"it has 2 inputs, and the source has 1": `(float[N,4] x, float z) => (float[N,4] y) { y = Abs(x) }`,
		`its output "a"`:                        first,
		`its input "x", a float32[N,5]`:         `(float[N,5] x) => (float[N,4] y) { y = Abs(x) }`,
	} {
		want(t, verify.Split(parse(plain), verify.File{Model: parse(whole)}, nil), message)
	}
}

func TestOnlyTheSourceMayAskTooMuchOfONNXRuntime(t *testing.T) {
	const (
		casts    = `(float[4] x) => (float[4] y) { a = Cast<to=16>(x) y = Cast<to=1>(a) }`
		computes = `(float[4] x) => (float[4] y) { a = Cast<to=16>(x) b = Neg(a) y = Cast<to=1>(b) }`
		halves   = `(float[4] x) => (float[4] y) { a = Cast<to=10>(x) b = Neg(a) y = Cast<to=1>(b) }`
		joins    = `(float[4] x) => (float[4] y) { a = Cast<to=17>(x) b = Concat<axis=0>(a) y = Cast<to=1>(b) }`
		narrow   = `(float[4] x) => (bfloat16[4] a) { a = Cast<to=16>(x) }`
		widen    = `(bfloat16[4] a) => (float[4] y) { y = Cast<to=1>(a) }`
		vendor   = `(float[4] x) => (float[4] y) { y = vendor.Neg(x) }`
	)
	want(t, check(casts, nil, computes), `Neg node "b": ONNX Runtime has no kernel for bfloat16`)
	want(t, check(casts, nil, joins), `Concat node "b"`)
	want(t, check(casts, nil, narrow, widen), `"a" passes between stages as bfloat16[4]`)
	want(t, check(casts, nil, halves), "")
	want(t, check(computes, nil, computes), "")
	want(t, check(computes, nil, narrow, widen), "")
	want(t, check(`(float[4] x, bfloat16 unused) => (float[4] y) { y = Neg(x) }`, nil, narrow, widen), "")
	want(t, check(vendor, nil, vendor), "")
}

func TestANameStandsForOneSizeInAStage(t *testing.T) {
	const source = `(float[B,T] x, float[B,T] m, float[K] k) => (float[B,T] y, float[B,T] z, float[K] j) { y = Neg(x) z = Neg(m) j = Neg(k) }`
	texts := []string{
		`(float[B,T] x) => (float[B,T] a, float[B,T] b) { a = Neg(x) b = Abs(a) }`,
		`(float[B,T] m, float[K] k) => (float[B,T] c, float[K] d) { c = Neg(m) d = Neg(k) }`,
		`(float[B,T] a, float[B,T] c, float[B,T] b, float[K] d) => (float[B,T] e, float[B,T] f, float[K] j) { e = Add(a, b) f = Neg(c) j = Neg(d) }`,
		`(float[B,T] e, float[B,T] f) => (float[B,T] y, float[B,T] z) { y = Neg(e) z = Neg(f) }`,
	}
	want(t, check(source, nil, texts...), `stage 2: it declares "c" as float32[B,T], and the source implies only float32[?,?]`)

	var stages []*ir.Graph
	var files []verify.File
	for _, text := range texts {
		m := parse(text)
		stages, files = append(stages, m.Graph), append(files, verify.File{Model: m})
	}
	whole := parse(source)
	verify.OpenSizes(whole.Graph, stages)
	want(t, verify.Split(whole, verify.File{Model: whole}, files), "")
	for i, shapes := range []string{
		"x[B,T] a[B,T] b[B,T] ", "m[B,T] k[K] c[B,T] d[K] ", "a[B,T] c[?,?] b[B,T] d[K] e[B,T] f[?,?] j[K] ", "e[?,?] f[?,?] y[B,T] z[B,T] ",
	} {
		var got strings.Builder
		for _, v := range slices.Concat(stages[i].Inputs, stages[i].Outputs) {
			fmt.Fprint(&got, v.Name, v.Type.Shape, " ")
		}
		if got.String() != shapes {
			t.Errorf("stage %d declares %s, want %s", i, &got, shapes)
		}
	}
}
