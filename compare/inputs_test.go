package compare

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/tensor"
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

// Sample returns the generated input set of that number, for tests outside the package too.
func Sample(t *testing.T, g *ir.Graph, sample int, ranges map[string]Range) Feed {
	t.Helper()
	s, _ := newSizing(g, nil, nil)
	chosen, err := s.search(sampleStart(sample))
	if err != nil {
		t.Fatal(err)
	}
	feed, err := generator{ctx: t.Context(), g: g, ranges: ranges}.feed(s.facts(chosen), sampleStyle(sample))
	if err != nil {
		t.Fatal(err)
	}
	return feed
}

func TestGeneratedInputsSuitTheirUse(t *testing.T) {
	g := parse(`g (int64[B,2,S] ids, int64[B,S] attention_mask, int64[B,S] position_ids, int32[B,S] level) => (float[] y) {
		first = Gather<axis=1>(ids, zero)
		second = Gather<axis=1>(ids, one)
		shifted = Add(second, ten)
		a = Gather(large, first)
		b = Gather(small, shifted)
		y = Add(a, b) }`, weights{"large": random(1, 100_000, 1), "small": random(1, 30, 1),
		"zero": tensor.Scalar[int64](0), "one": tensor.Scalar[int64](1), "ten": tensor.Scalar[int64](10)})
	feed := Sample(t, g, 1, map[string]Range{"level": {-2, -1}})
	values := func(name string) []int { return tensor.Values[int](flatten(feed[name])) }
	length := flatten(feed["ids"]).Shape()[2]
	var first, second []int
	for row := range slices.Chunk(values("ids"), 2*length) {
		first, second = append(first, row[:length]...), append(second, row[length:]...)
	}
	for name, c := range map[string]struct {
		values []int
		lo, hi int
	}{
		"first ids": {first, 0, 99_999}, "second ids": {second, -10, 19}, "mask": {values("attention_mask"), 0, 1},
		"positions": {values("position_ids"), 0, 2 * (length - 1)}, "level": {values("level"), -2, -1},
	} {
		if slices.Min(c.values) != c.lo || slices.Max(c.values) != c.hi {
			t.Errorf("%s: got %v, want all from %d to %d", name, c.values, c.lo, c.hi)
		}
	}
}

func TestGeneratedIndicesSuitFusedLookups(t *testing.T) {
	g := parse(`<ir_version: 8, opset_import: ["": 17, "com.microsoft": 1]> g (int32[B,S] ids, int32[B,S] kinds) => (float[] y) {
		y, m = com.microsoft.EmbedLayerNormalization(ids, kinds, words, words, two, k, k) }`,
		weights{"words": random(1, 500, 4), "two": random(2, 2, 4), "k": random(3, 4)})
	feed := Sample(t, g, 1, nil)
	for name, last := range map[string]int{"ids": 499, "kinds": 1} {
		if got := tensor.Values[int](flatten(feed[name])); slices.Max(got) != last {
			t.Errorf("%s: got %v, want them to reach %d", name, got, last)
		}
	}
}

func TestASettingThatDecidesASizeStaysNearOne(t *testing.T) {
	g := parse(`g (float speed, float gain) => (float[] y) { n = Div(ten, speed) r = Range(one, n, one) y = Mul(r, gain) }`,
		weights{"ten": tensor.Scalar[float32](10), "one": tensor.Scalar[float32](1)})
	loudest := 0.0
	for sample := range 7 {
		feed := Sample(t, g, sample, nil)
		if speed := numbers(flatten(feed["speed"]))[0]; speed < 0.5 || speed > 2 {
			t.Errorf("set %d has the speed %v", sample, speed)
		}
		loudest = max(loudest, math.Abs(numbers(flatten(feed["gain"]))[0]))
	}
	if loudest < 4 {
		t.Errorf("the gain is at most %v", loudest)
	}
}
