package compare_test

import (
	"fmt"
	"strings"
	"testing"

	. "github.com/onnxsplit/onnxsplit/compare"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/tensor"
)

func TestAttributesAndFormsOfOperators(t *testing.T) {
	const (
		// Training mode shows only in the operands, and the last operand is not implemented at all.
		sampling = "y = Dropout(x, half, on)"
		later    = "y = com.microsoft.QuickGelu(x, x)"
	)
	feed := Options{Feeds: []Feed{{"x": random(1, 1, 2, 4, 4)}}}
	for _, c := range []struct {
		opset   int
		a, b    string
		options Options
		want    Verdict
		says    string
	}{
		{21, "y = LeakyRelu(x)", "y = LeakyRelu<alpha=0.01>(x)", Options{}, Equal, "every node and weight is the same"},
		{21, "y = com.microsoft.Inverse(x)", "y = com.microsoft.Inverse<__note=1>(x)", Options{}, Equal, "every node"},
		{21, "y = com.microsoft.Rfft(x)", "y = com.microsoft.Rfft<onesided=1>(x)", Options{}, Equal, "every node"},
		{21, "y = com.microsoft.Rfft(x)", "y = com.microsoft.Rfft<onesided=0>(x)", Options{}, Undecided, "onesided was omitted, and is 0"},
		{28, "y = SpaceToDepth<blocksize=2>(x)", `y = SpaceToDepth<blocksize=2, mode="CRD">(x)`, Options{}, Different, "part at SpaceToDepth"},
		{13, "y = SpaceToDepth<blocksize=2>(x)", `y = SpaceToDepth<blocksize=2, mode="DCR">(x)`, Options{}, Undecided, `with its attribute "mode"`},
		{29, "y = MeanVarianceNormalization(x)", "y = MeanVarianceNormalization<epsilon=1.0>(x)", Options{}, Different, "part at MeanVariance"},
		{21, "y = Relu(x)", "y = Relu<slope=0.5>(x)", Options{}, Undecided, `lacks Relu (opset 21) with its attribute "slope"`},
		{1000, "y = Add(x, x)", "y = Sum(x, x)", Options{}, Undecided, "lacks Add (opset 1000)"},
		{21, later, later, feed, Equal, "checked by parts"},
		{21, sampling, sampling, feed, Equal, "checked by parts"},
		{21, sampling, sampling, Options{}, Equal, "checked by parts"},
		{21, "y = Dropout(x, half)", sampling, feed, Undecided, "lacks Dropout (opset 21) with training mode"},
		{21, sampling, "y = Dropout(x, half)", feed, Undecided, "lacks Dropout (opset 21) with training mode"},
	} {
		graph := func(body string) *ir.Graph {
			const model = `<ir_version: 10, opset_import: ["": %d, "com.microsoft": 1]> g (float[1,2,4,4] x) => (float[?,?,?,?] y) { %s }`
			return parse(fmt.Sprintf(model, c.opset, body), weights{"half": tensor.Scalar[float32](0.5), "on": tensor.Scalar(true)})
		}
		report, err := Graphs(t.Context(), graph(c.a), graph(c.b), c.options)
		if err != nil {
			t.Errorf("%s and %s: %v", c.a, c.b, err)
		} else if report.Verdict != c.want || !strings.Contains(report.Summary, c.says) {
			t.Errorf("%s and %s: got %s: %s; want %s, with %q", c.a, c.b, report.Verdict, report.Summary, c.want, c.says)
		}
	}
}

// The runtime gives the same for both values of these modes, and others do not.
func TestANewOpsetExcusesNoOtherMode(t *testing.T) {
	graph := func(opset int, body string) *ir.Graph {
		const model = `<ir_version: 10, opset_import: ["": %d]> g (float[2,8] x) => (float[?,?] y) <int64[1] k = {3}> { %s }`
		return parse(fmt.Sprintf(model, opset, body), nil)
	}
	for _, c := range []struct {
		at11, at24 string
		want       Verdict
	}{
		{"y, i = TopK(x, k)", "y, i = TopK<sorted=0>(x, k)", Undecided},
		{"y, i = TopK(x, k)", "y, i = TopK<sorted=1>(x, k)", Equal},
		{"y = Cast<to=1>(x)", "y = Cast<to=1, saturate=1>(x)", Equal},
		{"y = Softmax(x)", "y = Softmax<axis=-1>(x)", Equal},
	} {
		a, b := graph(11, c.at11), graph(24, c.at24)
		for range 2 {
			if report, err := Graphs(t.Context(), a, b, Options{}); err != nil || report.Verdict != c.want {
				t.Errorf("%s and %s: got %+v and the error %v, want %s", c.at11, c.at24, report, err, c.want)
			}
			a, b = b, a
		}
	}
}
