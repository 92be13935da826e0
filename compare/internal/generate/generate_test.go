package generate

import (
	"math"
	"slices"
	"testing"

	"github.com/onnxsplit/onnxsplit/compare/internal/elements"
	"github.com/onnxsplit/onnxsplit/compare/internal/eval"
	"github.com/onnxsplit/onnxsplit/internal/testaid/onnxtext"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/tensor"
)

type weights = onnxtext.Weights

var random = onnxtext.Random

func parse(text string, w weights) *ir.Graph { return onnxtext.MustParse(text, w).Graph }

// numbered returns the generated input set of that number.
func numbered(t *testing.T, g *ir.Graph, sample int, ranges map[string]Range) eval.Feed {
	t.Helper()
	s, _ := NewSizing(g, nil, nil)
	chosen, err := s.Search(StartOf(sample))
	if err != nil {
		t.Fatal(err)
	}
	feed, err := Generator{Runner: eval.Runner{Context: t.Context()}, Graph: g, Ranges: ranges}.Feed(s.Facts(chosen), StyleOf(sample))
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
	feed := numbered(t, g, 1, map[string]Range{"level": {-2, -1}})
	values := func(name string) []int { return tensor.Values[int](elements.Flatten(feed[name])) }
	length := elements.Flatten(feed["ids"]).Shape()[2]
	var first, second []int
	for row := range slices.Chunk(values("ids"), 2*length) {
		first, second = append(first, row[:length]...), append(second, row[length:]...)
	}
	for name, c := range map[string]struct {
		values []int
		lo, hi int
	}{
		"first ids": {first, 0, 99_999}, "second ids": {second, -10, 19}, "mask": {values("attention_mask"), 0, 1},
		"positions": {values("position_ids"), 0, 2*(length-1) + 1}, "level": {values("level"), -2, -1},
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
	feed := numbered(t, g, 1, nil)
	for name, last := range map[string]int{"ids": 499, "kinds": 1} {
		if got := tensor.Values[int](elements.Flatten(feed[name])); slices.Max(got) != last {
			t.Errorf("%s: got %v, want them to reach %d", name, got, last)
		}
	}
}

func TestGeneratedLengthsSpanTheirSequences(t *testing.T) {
	for _, body := range []string{"y = RNN(x, w, w, \"\", n)", "y = ReverseSequence<time_axis=0, batch_axis=1>(x, lengths)"} {
		g := parse("g (float[3,40,1] x, int64[40] lengths) => (float[] y) { n = Cast<to=6>(lengths) "+body+" }", weights{"w": random(1, 1, 1, 1)})
		if got := tensor.Values[int](elements.Flatten(numbered(t, g, 0, nil)["lengths"])); slices.Min(got) != 1 || slices.Max(got) != 3 {
			t.Errorf("%s: got %v, want all from 1 to 3", body, got)
		}
	}
}

func TestASettingThatDecidesASizeStaysNearOne(t *testing.T) {
	g := parse(`g (float speed, float gain) => (float[] y) { n = Div(ten, speed) r = Range(one, n, one) y = Mul(r, gain) }`,
		weights{"ten": tensor.Scalar[float32](10), "one": tensor.Scalar[float32](1)})
	loudest := 0.0
	for sample := range 7 {
		feed := numbered(t, g, sample, nil)
		if speed := elements.Floats(elements.Flatten(feed["speed"]))[0]; speed < 0.5 || speed > 2 {
			t.Errorf("set %d has the speed %v", sample, speed)
		}
		loudest = max(loudest, math.Abs(elements.Floats(elements.Flatten(feed["gain"]))[0]))
	}
	if loudest < 4 {
		t.Errorf("the gain is at most %v", loudest)
	}
}
