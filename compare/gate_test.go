package compare_test

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"reflect"
	"strings"
	"sync/atomic"
	"testing"

	. "github.com/onnxsplit/onnxsplit/compare"
	"github.com/onnxsplit/onnxsplit/compare/internal/elements"
	"github.com/onnxsplit/onnxsplit/internal/testaid/onnxtext"
	"github.com/onnxsplit/onnxsplit/tensor"
)

func all(x float64) map[string]float64 { return map[string]float64{"": x} }

func atol(x float64) map[string]Tolerance { return map[string]Tolerance{"": {Abs: x}} }

func feedsOf(rows ...[]float32) (feeds []Feed) {
	for _, row := range rows {
		feeds = append(feeds, Feed{"x": tensor.Of(row, len(row)/2, 2)})
	}
	return feeds
}

// The second model doubles the second column. On [3 4] that is a cosine of 41/(5*sqrt(73)) and an SQNR of
// 25/16, and of the five rows only [3 2] changes its top class.
func TestAGateTurnsAtTheTrueFigure(t *testing.T) {
	const step = 1e-9
	feeds := feedsOf([]float32{100, 1, 100, 0}, []float32{3, 4}, []float32{3, 2, 30, 1})
	cosine, sqnr := 41/(5*math.Sqrt(73)), 10*math.Log10(25.0/16)
	for says, at := range map[string]func(by float64) Options{
		"cosine of 0.9597 on input set 2": func(by float64) Options { return Options{MinCosine: all(cosine + by)} },
		"SQNR of 1.938 dB on input set 2": func(by float64) Options { return Options{MinSQNR: map[string]float64{"y": sqnr + by, "": 90}} },
		"in 4 of 5 rows":                  func(by float64) Options { return Options{MinTop1: all(0.8 + by)} },
		"on input set 2, output 'y'":      func(by float64) Options { return Options{Tolerances: atol(4 - by)} },
	} {
		e := example{
			signature: "(float[N,2] x) => (float[N,2] y)", a: "y = Mul(x, c)",
			weights: weights{"c": tensor.Of([]float32{1, 1})}, edits: weights{"c": tensor.Of([]float32{1, 2})},
		}
		e.name, e.options, e.want, e.says = "under "+says, at(-step), Equal, `"basis":"data"`
		e.options.Feeds = feeds
		e.run(t)
		e.name, e.options, e.want, e.says, e.at = "over "+says, at(step), Different, says, "y"
		e.options.Feeds = feeds
		e.run(t)
	}
}

func TestAGateNeverPassesOnWhatItDidNotMeasure(t *testing.T) {
	nan, inf := float32(math.NaN()), float32(math.Inf(1))
	good := []float32{1, 2}
	for _, loose := range []Options{{Tolerances: atol(1e30)}, {MinCosine: all(-1)}, {MinSQNR: all(-900)}, {MinTop1: all(0)}} {
		for _, e := range []example{
			{name: "one NaN in both", options: Options{Feeds: feedsOf(good, []float32{1, nan}, good)}, want: Undecided, says: "on input set 2"},
			{name: "only infinities", options: Options{Feeds: feedsOf(good, []float32{inf, inf})}, want: Undecided},
			{name: "no element", options: Options{Feeds: feedsOf([]float32{})}, want: Undecided, says: "empty"},
			{name: "a NaN in the second", b: "r = Sqrt(x)\n y = Mul(r, r)", options: Options{Feeds: feedsOf(good, []float32{5, -1})}, want: Different},
			{name: "an overflow in the second", b: "h = Cast<to=10>(x)\n y = Cast<to=1>(h)", options: Options{Feeds: feedsOf([]float32{1e5, 1})}, want: Different},
			{name: "a set that the second refuses", b: "y = Reshape(x, s)", options: Options{Feeds: feedsOf(good, []float32{1, 2, 3, 4}, good)}, want: Different, says: "on input set 2"},
			{name: "another shape", b: "y = Concat<axis=0>(x, x)", options: Options{Feeds: feedsOf(good)}, want: Different},
			{name: "an operator that is lacking", a: "y = vendor.Op(x)", options: Options{Feeds: feedsOf(good)}, want: Undecided},
		} {
			feeds := e.options.Feeds
			e.signature, e.weights, e.options = "(float[N,2] x) => (float[?,2] y)", weights{"s": ints(1, 2)}, loose
			if e.options.Feeds = feeds; e.a == "" {
				e.a = "y = Identity(x)"
			}
			e.run(t)
		}
	}
	example{name: "no top class", signature: "(float[N,2] x) => (float[N,2] y)", a: "y = Identity(x)", b: "y = Sub(x, x)",
		options: Options{MinTop1: all(1), Feeds: feedsOf([]float32{2, 1})}, want: Different}.run(t)
	example{name: "no classes", signature: "(float[N,1] x) => (float[N,1] y)", a: "y = Neg(x)", b: "y = Abs(x)", options: Options{MinTop1: all(0.9)},
		want: Undecided, says: "no axis of classes"}.run(t)
	example{name: "an output without a limit", signature: "(float[N,2] x) => (float[N,2] y, float[N,2] z)", a: "y = Neg(x)\n z = Relu(x)", b: "y = Neg(x)\n z = Abs(x)",
		options: Options{MinCosine: map[string]float64{"y": 0.9}}, want: Different, says: "no limit of its own"}.run(t)
	example{name: "a mask that would drown the error", signature: "(float[N,2] x) => (float[N,2] y)", a: "y = Add(x, c)", b: "n = Neg(x)\n y = Add(n, c)",
		weights: weights{"c": tensor.Of([]float32{0, -math.MaxFloat32})}, options: Options{MinSQNR: all(0)}, want: Different}.run(t)
}

func TestSetsAreStreamed(t *testing.T) {
	const n, unreadable = 300, 250
	a, b := parse("g "+rows+" { y = Relu(x) }", nil), parse("g "+rows+" { y = LeakyRelu(x) }", nil)
	var read atomic.Int64
	options := Options{MinSQNR: all(38), Trace: true}
	for i := range n {
		options.Sets = append(options.Sets, Set{fmt.Sprint(i), func() (Feed, error) {
			read.Add(1)
			return Feed{"x": random(i, 1+i%3, 16)}, nil
		}})
	}
	options.Progress = func(done, total int) {
		if ahead := int(read.Load()) - done; ahead > 16 || total != n {
			t.Errorf("%d sets of %d wait after %d", ahead, total, done)
		}
	}
	var first *Report
	for _, options.Threads = range []int{1, 3, 16} {
		read.Store(0)
		report, err := Graphs(t.Context(), a, b, options)
		if first == nil {
			first = report
		}
		if err != nil || report.Verdict != Different || report.InputSets != n || len(report.Sets) != n || !reflect.DeepEqual(report, first) {
			t.Fatalf("on %d threads: %+v, %v", options.Threads, report, err)
		}
	}
	broken := errors.New("broken")
	options.MinSQNR, options.Progress = all(0), nil
	for says, read := range map[string]func() (Feed, error){
		"broken":           func() (Feed, error) { return nil, broken },
		"250: input \"x\"": func() (Feed, error) { return Feed{}, nil },
	} {
		options.Sets[unreadable].Read = read
		if report, err := Graphs(t.Context(), a, b, options); !strings.Contains(fmt.Sprint(err), says) {
			t.Errorf("got %+v and %v, want %q", report, err, says)
		}
	}
}

func TestAGateComparesFloatsByValue(t *testing.T) {
	a := parse("g (float[N,2] x) => (float[N,2] y) { y = Neg(x) }", nil)
	b := parse("g (float16[N,2] x) => (float16[N,2] y) { y = Neg(x) }", nil)
	for tolerance, want := range map[float64]Verdict{1: Equal, 0.99: Different} { // 2049 becomes 2048
		options := Options{Feeds: feedsOf([]float32{2049, 1}), Tolerances: atol(tolerance)}
		if report, err := Graphs(t.Context(), a, b, options); err != nil || report.Verdict != want {
			t.Errorf("got %+v, %v; want %s", report, err, want)
		}
		saved := Feed{"y": tensor.FromValues(tensor.Float16, []float64{-2048, -1}, 1, 2)}
		if report, err := Saved(t.Context(), a, options.Feeds[0], saved, options); err != nil || report.Verdict != want {
			t.Errorf("saved: got %+v, %v; want %s", report, err, want)
		}
	}
}

func TestGivenInputsAloneDecideAndWhatTheyMissIsListed(t *testing.T) {
	table := random(1, 100, 16)
	const tokens = "(int64[N] x) => (float[N,16] y)"
	branches := `y = If(p) <then_branch = t () => (float[N,16] o) { o = Relu(x) }, else_branch = e () => (float[N,16] q) { q = Mul(x, k) }>`
	w := layerWeights()
	w["t"], w["first"], w["k"] = table, ints(0), random(4, 16)
	for _, e := range []example{
		{name: "a row", signature: tokens, a: "y = Gather(t, x)", edits: weights{"t": bumped(table, 16*40)}, says: "only 2 of its 100 rows; row 40",
			options: Options{Feeds: []Feed{{"x": ints(3, -1)}}}},
		{name: "a position", signature: rows, a: "n = Shape<end=1>(x)\n p = Slice(t, first, n)\n y = Add(x, p)", edits: weights{"t": bumped(table, 16*70)},
			says: "only 5 of its 100 rows; row 70", options: Options{Feeds: []Feed{{"x": random(1, 5, 16)}}}},
		{name: "a branch", signature: "(float[N,16] x, bool p) => (float[N,16] y)", a: branches, edits: weights{"k": random(5, 16)},
			says: "the branch 'e'", options: Options{Feeds: []Feed{{"x": random(1, 2, 16), "p": tensor.Scalar(true)}}}},
	} {
		e.weights, e.want, e.options.Tolerances = w, Equal, atol(0.01)
		e.run(t)
		e.name, e.want, e.options.Feeds, e.says = e.name+", generated", Different, nil, `"generated_inputs":true`
		e.run(t)
	}
}

func TestGeneratedInputsAreOrdinaryAndReachEachChangedRow(t *testing.T) {
	const tokens, small = "(int64[N] x) => (float[N,16] y)", "s = Add(x, milli)\n"
	table := scaled(rareWeights()["table"], 2.0002)
	options := Options{Tolerances: atol(0.01), Samples: 8}
	expectAll(t, Different, example{options: options}, []example{
		{name: "a row", signature: tokens, a: "g = Gather(table, x)\n y = Mul(g, two)", b: "y = Gather(u, x)", edits: weights{"u": bumped(table, 16*4000)}},
	})
	expectAll(t, Undecided, example{options: options}, []example{
		{name: "a row that a computed index may read", a: "i = ArgMax<axis=1, keepdims=0>(x)\n y = Gather(table, i)", says: "row 4000",
			edits: weights{"table": bumped(rareWeights()["table"], 16*4000)}},
		{name: "a branch", a: `p = IsNaN(zero)
			y = If(p) <then_branch = t () => (float[N,16] o) { o = Mul(x, gain) }, else_branch = e () => (float[N,16] q) { q = Relu(x) }>`,
			edits: weights{"gain": random(9, 16)}},
	})
	expectAll(t, Equal, example{options: options}, []example{
		{name: "a bound that ordinary values stay under", a: "y = Identity(x)", b: small + "y = Min(s, six)", says: "the inputs were generated"},
		{name: "a scale, with a bound on both sides", a: "y = Min(x, far)", b: "s = Mul(x, more)\n y = Min(s, far)"},
		{name: "every row", signature: tokens, a: "g = Gather(table, x)\n y = Mul(g, two)", b: "y = Gather(u, x)", edits: weights{"u": table}},
		{name: "a quantizer that saturates", a: "t = Sin(x)\n y = Relu(t)", b: "t = Sin(x)\n q = QuantizeLinear(t, unit)\n y = DequantizeLinear(q, unit)",
			edits: weights{"unit": tensor.Scalar[float32](1.0 / 255)}},
	})
}

func TestATolerancePassesIfAReportSaysSo(t *testing.T) {
	const text = "g (int64[N] x) => (float[N,16] y) { g = Gather(t, x)  h = MatMul(g, w)  r = Relu(h)  y = MatMul(r, v) }"
	for seed := range 24 {
		w := layerWeights()
		w["t"] = random(seed, 300, 16)
		edits := maps.Clone(w)
		edits["v"] = rounded(w["v"], math.Exp2(float64(4+seed%5)))
		if seed%2 == 0 {
			edits["t"] = bumped(rounded(w["t"], 200), 16*(7+11*seed))
		}
		options := Options{Seed: uint64(seed), Samples: 1 + seed%4}
		if seed%3 == 0 {
			options.Feeds = []Feed{{"x": ints(1, 2)}, {"x": ints(int64(7 + 11*seed))}, {"x": ints(9, 8, 7)}}
		}
		for _, options.MinCosine = range []map[string]float64{nil, all(1)} {
			report, err := Graphs(t.Context(), parse(text, w), parse(text, edits), options)
			if err != nil || report.Verdict != Different || report.Outputs[0].Passes == nil {
				t.Fatalf("seed %d: %+v, %v", seed, report, err)
			}
			again := options
			again.MinCosine, again.Tolerances = nil, map[string]Tolerance{"": *report.Outputs[0].Passes}
			if report, err = Graphs(t.Context(), parse(text, w), parse(text, edits), again); err != nil || report.Verdict != Equal {
				t.Errorf("seed %d: %v does not pass: %s, %v", seed, again.Tolerances, report.Summary, err)
			}
		}
	}
}

// rounded keeps so many levels on either side of zero.
func rounded(t *tensor.Tensor, levels float64) *tensor.Tensor {
	step := elements.LargestFinite(t) / levels
	return changed(t, func(x []float64) {
		for i := range x {
			x[i] = step * math.Round(x[i]/step)
		}
	})
}

func TestNoOptionIsDroppedBesideSavedOutputs(t *testing.T) {
	g, x := onnxtext.MustParse("g (float[2] x) => (float[2] y) { y = Identity(x) }", nil).Graph, tensor.Of([]float32{1, 2})
	saved := func(options Options) (*Report, error) {
		return Saved(t.Context(), g, Feed{"x": x}, map[string]tensor.Value{"y": x, "more": x}, options)
	}
	if r, err := saved(Options{ExtraOutputs: true, Seed: 4}); err != nil || r.Verdict != Equal || len(r.Notes) != 1 {
		t.Errorf("got %+v, %v", r, err)
	}
	if _, err := saved(Options{Map: map[string]string{"z": "more"}}); err == nil {
		t.Error("a map from an output that does not exist was accepted")
	}
}
