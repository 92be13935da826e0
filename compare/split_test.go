package compare_test

import (
	"strings"
	"testing"

	. "github.com/onnxsplit/onnxsplit/compare"
	"github.com/onnxsplit/onnxsplit/tensor"
)

func TestASplitSuggestsNoRange(t *testing.T) {
	const bounded = "g " + rows + " { y = Min(x, far) }"
	const looksUp = "g (int64[N] x) => (float[N,16] y) { beyond = Div(far, x) row = Abs(beyond) y = Gather(table, row) }"
	for text, far := range map[string][2]*tensor.Tensor{
		bounded: {tensor.Scalar[float32](5000), tensor.Scalar[float32](5001)},
		looksUp: {tensor.Scalar[int64](1 << 60), tensor.Scalar[int64](1 << 61)},
	} {
		side := func(i int) weights { return weights{"far": far[i], "table": random(1, 4, 16)} }
		report, err := Split(t.Context(), parse(text, side(0)), parse(text, side(1)), Options{})
		if err != nil {
			t.Fatal(err)
		} else if report.Verdict == Equal || strings.Contains(report.Summary, "--range") {
			t.Errorf("%s: %s", report.Verdict, report.Summary)
		}
	}
}

func TestASuggestedRangeIsOneWord(t *testing.T) {
	example{name: "a dimension without a name", signature: "(float[?] x) => (float[?] y)", want: Different, says: "--range 'x[0]=1:",
		a: "y = Identity(x)", b: "y = Slice(x, start, end)", weights: weights{"start": ints(0), "end": ints(100)}}.run(t)
}
