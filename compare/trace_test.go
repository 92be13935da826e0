package compare_test

import (
	"slices"
	"testing"

	. "github.com/onnxsplit/onnxsplit/compare"
	"github.com/onnxsplit/onnxsplit/tensor"
)

func TestTraceShowsInheritedError(t *testing.T) {
	const text = `<ir_version: 8, opset_import: ["": 17]> g (float[2] x) => (float[2] y) {
		p = Neg(x)  q = Mul(p, scale)  r = Sub(q, offset)  y = Abs(r) }`
	with := func(scale float32) weights {
		return weights{"scale": tensor.Of([]float32{2, scale}), "offset": tensor.Of([]float32{8, 8})}
	}
	options := Options{Feeds: []Feed{{"x": tensor.Of([]float32{4, 1})}}, Trace: true}
	report, err := Graphs(t.Context(), parse(text, with(2)), parse(text, with(4)), options)
	if err != nil {
		t.Fatal(err)
	}
	// q is [-8 -2] against [-8 -4], and r is [-16 -10] against [-16 -12].
	want := []Point{{0, Node{}, "p", 0, false}, {1, Node{}, "q", 0.25, true}, {2, Node{}, "r", 0.125, false}, {3, Node{}, "y", 0.125, false}}
	for i := range report.Trace {
		report.Trace[i].Node = Node{}
	}
	if !slices.Equal(report.Trace, want) {
		t.Errorf("the trace is %+v, want %+v", report.Trace, want)
	}
}
