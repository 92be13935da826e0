package compare_test

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	. "github.com/onnxsplit/onnxsplit/compare"
	"github.com/onnxsplit/onnxsplit/ir"
)

func TestSizesThatTheModelAccepts(t *testing.T) {
	w := weights{"kernel": random(1, 2, 1, 400), "w": random(1, 37, 4), "groups": ints(0, -1, 7), "filter": random(1, 2, 3, 5, 5)}
	for text, accepts := range map[string]func(s map[string]int) bool{
		"g (float[B,1,T] x) => (float[] y) { y = Conv(x, kernel) }":   func(s map[string]int) bool { return s["B"] == 1 && s["T"] >= 400 && s["T"] <= 512 },
		"g (float[B,K] x) => (float[] y) { y = MatMul(x, w) }":        func(s map[string]int) bool { return len(s) == 1 },
		"g (float[B,?] x) => (float[] y) { y = Reshape(x, groups) }":  func(s map[string]int) bool { return s["x[1]"]%7 == 0 },
		"g (float[B,C,H,W] x) => (float[] y) { y = Conv(x, filter) }": func(s map[string]int) bool { return len(s) == 3 && s["H"] >= 5 && s["W"] >= 5 },
	} {
		if _, chosen, err := Sizes(parse(text, w), nil, nil, nil); err != nil || !accepts(chosen) {
			t.Errorf("%s: got %v, %v", text, chosen, err)
		}
	}
}

func TestSizesThatFollowAreNoChoice(t *testing.T) {
	const joined = "c = Concat<axis=1>(past, x) "
	w := weights{"w": random(1, 37, 4), "eights": ints(0, -1, 8), "wide": random(1, 1, 1037)}
	for _, c := range []struct {
		inputs, nodes string
		dims          map[string]int
		want          string // the shape of x, what was chosen, and what the graph fixes
	}{
		{"float[B,K] x", "y = MatMul(x, w)", nil, "[1,37] [B] map[K:37]"},
		{"float[1,K] x", "y = Reshape(x, eights)", nil, "[1,16] [K] map[]"},
		{"float[1,P] past, float[1,S] x, float[1,T] mask", joined + "y = Mul(c, mask)", map[string]int{"P": 900, "T": 1000}, "[1,100] [] map[]"},
		{"float[1,P] past, float[1,S] x", joined + "y = Mul(c, wide)", map[string]int{"P": 37}, "[1,1000] [] map[]"},
		{"float[1,P] past, float[1,S] x, float[1,T] mask", joined + "d = Mul(c, mask) y = Reshape(x, eights)", nil, "[1,16] [P S] map[]"},
		{"float[1,K] x, bool flag", "y = If(flag)<then_branch = a () => (float[] p) { p = MatMul(x, w) }, else_branch = b () => (float[] q) { q = Neg(x) }>", nil, "[1,37] [] map[K:37]"},
	} {
		g := parse("g ("+c.inputs+") => (float[] y) { "+c.nodes+" }", w)
		given, chosen, err := Sizes(g, c.dims, nil, nil)
		if got := fmt.Sprint(given["x"].Shape, slices.Sorted(maps.Keys(chosen)), FixedSizes(g)); err != nil || got != c.want {
			t.Errorf("%s: got %s and %v, want %s", c.nodes, got, err, c.want)
		}
	}
}

func TestASizeThatIsNamedByAFormula(t *testing.T) {
	for name, want := range map[string]int{"a + b": 24, "2*a - 1": 41, "((a - 1)//4) + 1": 6, "a*b": 63, "a + c": 16, "a-": 16} {
		g := parse("g (float[a,b] x, float[n] z) => (float[] y) { y = Neg(x) }", nil)
		g.Inputs[1].Type.Shape[0] = ir.Symbol(name)
		given, chosen, err := Sizes(g, map[string]int{"a": 21, "b": 3}, nil, nil)
		if err != nil || given["z"].Shape[0] != ir.Const(want) || (len(chosen) == 1) != (want == 16) {
			t.Errorf("%s: got %v, chose %v, %v", name, given["z"].Shape, chosen, err)
		}
	}
}

func TestSizesThatAreGiven(t *testing.T) {
	g := parse("g (float[B,S] x, float[B,M,3] z) => (float[B,S] y) { y = Neg(x) }", nil)
	feed := Feed{"x": random(1, 2, 5), "z": random(1, 2, 6, 3)}
	for _, c := range []struct {
		dims   map[string]int
		shapes map[string][]int
		feed   Feed
		want   string
	}{
		{want: "[1,16] [1,16,3] [B M S]"},
		{feed: feed, want: "[2,5] [2,6,3] []"},
		{dims: map[string]int{"B": 8}, feed: feed, want: "[8,5] [8,6,3] []"},
		{shapes: map[string][]int{"x": {4, 9}}, want: "[4,9] [4,16,3] [M]"},
		{dims: map[string]int{"batch": 8}, want: `no dimension "batch"; they have "B", "S", "M"`},
		{shapes: map[string][]int{"q": {1}}, want: `no input "q"`},
		{shapes: map[string][]int{"z": {1, 1, 4}}, want: "cannot have the shape [1,1,4]"},
		{dims: map[string]int{"B": 8}, shapes: map[string][]int{"x": {4, 9}}, want: `makes "B" 4, which is also given as 8`},
	} {
		given, chosen, err := Sizes(g, c.dims, c.shapes, c.feed)
		if got := fmt.Sprint(given["x"].Shape, given["z"].Shape, slices.Sorted(maps.Keys(chosen)), err); !strings.Contains(got, c.want) {
			t.Errorf("got %s, want %s", got, c.want)
		}
	}
}
