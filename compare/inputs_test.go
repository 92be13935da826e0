package compare

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
)

func TestSizesThatTheModelAccepts(t *testing.T) {
	w := weights{"kernel": random(1, 2, 1, 400), "w": random(1, 37, 4), "groups": ints(0, -1, 7), "filter": random(1, 2, 3, 5, 5)}
	for text, accepts := range map[string]func(s map[string]int) bool{
		"g (float[B,1,T] x) => (float[] y) { y = Conv(x, kernel) }":   func(s map[string]int) bool { return s["B"] == 1 && s["T"] >= 400 && s["T"] <= 512 },
		"g (float[B,K] x) => (float[] y) { y = MatMul(x, w) }":        func(s map[string]int) bool { return s["K"] == 37 },
		"g (float[B,?] x) => (float[] y) { y = Reshape(x, groups) }":  func(s map[string]int) bool { return s["x[1]"]%7 == 0 },
		"g (float[B,C,H,W] x) => (float[] y) { y = Conv(x, filter) }": func(s map[string]int) bool { return s["C"] == 3 && s["H"] >= 5 && s["W"] >= 5 },
		"g (float[B,P] past, float[B,S] x, float[B,T] mask) => (float[] y) { c = Concat<axis=1>(past, x)\n y = Mul(c, mask) }": func(s map[string]int) bool {
			return s["T"] == s["P"]+s["S"]
		},
	} {
		if _, chosen, err := Sizes(parse(text, w), nil, nil, nil); err != nil || !accepts(chosen) {
			t.Errorf("%s: got %v, %v", text, chosen, err)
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
