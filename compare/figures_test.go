package compare_test

import (
	"math"
	"reflect"
	"testing"

	. "github.com/onnxsplit/onnxsplit/compare"
	"github.com/onnxsplit/onnxsplit/compare/internal/elements"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// figuresOf compares a with b as the saved output of a model that passes a on.
func figuresOf(t *testing.T, a, b *tensor.Tensor) Figures {
	g := &ir.Graph{}
	g.Outputs = []*ir.Value{g.AddInput("x", ir.TypeOf(a))}
	return must(Saved(t.Context(), g, Feed{"x": a}, Feed{"x": b}, Options{})).Outputs[0].Figures
}

func TestFigures(t *testing.T) {
	a, b := tensor.Of([]float32{4, 3, 0, 0, 1, 2, 0, -2}, 2, 4), tensor.Of([]float32{4, 3, 0, 0, 1, 2, 1.5, -2.5}, 2, 4)
	got := figuresOf(t, a, b)
	want := Figures{
		Type: "float32[2,4]", Elements: 8, Differing: 2, Scale: 4, MaxAbs: 1.5, MaxRel: 0.25, ULPs: 1.5 * (1 << 23),
		Cosine: 35 / math.Sqrt(34*38.5), SQNR: 10 * math.Log10(34/2.5), Top1: 1, Rows: 2, TopK: 0.75, K: 2, Passes: &Tolerance{Rel: 0.4, Abs: 1.6}, Worst: &Element{Index: []int{1, 2}, A: "0", B: "1.5"},
	}
	if math.Abs(got.Cosine-want.Cosine)+math.Abs(got.SQNR-want.SQNR) < 1e-12 {
		got.Cosine, got.SQNR = want.Cosine, want.SQNR
	}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func TestNonFiniteValuesMustMatchInPlace(t *testing.T) {
	nan, inf := math.NaN(), math.Inf(1)
	a := tensor.Of([]float64{nan, inf, 1})
	if elements.Compare(a, tensor.Of([]float64{-nan, inf, 1})).Any() {
		t.Error("the bits of a NaN count")
	}
	for _, b := range [][]float64{{1, inf, 1}, {nan, -inf, 1}, {nan, inf, nan}, {nan, math.MaxFloat64, 1}} {
		if f := figuresOf(t, a, tensor.Of(b)); elements.Compare(a, tensor.Of(b)).Within(1e300, 1e300) || f.NonFinite != 1 || f.Passes != nil {
			t.Errorf("%v passes", b)
		}
	}
	if elements.Compare(ints(1<<60), ints(1<<60+1)).Within(0, 0) {
		t.Error("large integers are compared as floats")
	}
}

func TestTheSuggestedTolerancePasses(t *testing.T) {
	for seed := range 200 {
		a := scaled(random(seed, 50), math.Pow(10, float64(seed%21-10)))
		noise := elements.Floats(random(seed+1000, 50))
		b := changed(a, func(x []float64) {
			for i := range x {
				x[i] += noise[i] * math.Pow(10, float64(seed%21-10-seed%6))
			}
		})
		if g, passes := elements.Compare(a, b), *figuresOf(t, a, b).Passes; !g.Within(passes.Abs, passes.Rel) || g.Within(passes.Abs/2, passes.Rel/2) {
			t.Errorf("seed %d: %+v is too tight, or twice too loose", seed, passes)
		}
	}
}
