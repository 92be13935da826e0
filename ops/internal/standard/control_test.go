package standard_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/onnxsplit/onnxsplit/internal/testaid/onnxtext"
	"github.com/onnxsplit/onnxsplit/internal/testaid/opstest"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
	"github.com/onnxsplit/onnxsplit/ops/internal/optest"
	"github.com/onnxsplit/onnxsplit/runtime"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// withConstants parses a graph from x, which is float[2], to y.
func withConstants(opset int, nodes string) *ir.Graph {
	return onnxtext.MustParse(fmt.Sprintf(`<opset_import: ["": %d]> g (float[2] x) => (y) <
		bool yes = {1}, bool no = {0}, int64 zero = {0}, int64 three = {3}, int64[1] five = {5}, int64[1] front = {0}, float limit = {5},
		float[2,3] m = {1, 2, 3, 4, 5, 6}, int64[2] lengths = {3, 1}, float[0,2] empty = {}
	> { %s }`, opset, nodes), nil).Graph
}

// resultOf runs such a graph on x = [1, 2], and holds what inference says of it against the result.
func resultOf(t *testing.T, g *ir.Graph) *tensor.Tensor {
	t.Helper()
	inputs := map[string]tensor.Value{"x": tensor.Of([]float32{1, 2})}
	program, err := runtime.Compile(g, runtime.Options{})
	if err != nil {
		t.Fatal(err)
	}
	outputs, err := program.Run(t.Context(), inputs)
	if err != nil {
		t.Fatal(err)
	}
	opstest.CheckInference(t, g, inputs, outputs)
	return outputs[0].(*tensor.Tensor)
}

// misfit is a branch whose shapes do not work out.
const misfit = `t () => (r) { r = Reshape(x, five) }`

func TestControlFlowAndSequences(t *testing.T) {
	for name, c := range map[string]struct {
		opset                 int
		nodes, inferred, want string
	}{
		"a branch that is ruled out": {17, `y = If(no) <then_branch = ` + misfit + `, else_branch = e () => (x) {}>`, "[2]", "[2] [1 2]"},
		"branches of two shapes": {17, `s = ReduceSum<keepdims=0>(x) c = Less(s, limit)
			y = If(c) <then_branch = t () => (r) { r = Concat<axis=0>(x, x) }, else_branch = e () => (x) {}>`, "[?]", "[4] [1 2 1 2]"},
		"a carried value that keeps its shape": {17, `y = Loop(three, , x) <body = b (i, go, v) => (go, w) { w = Add(v, x) }>`, "[2]", "[2] [4 8]"},
		"one that grows":                       {17, `y = Loop(three, , x) <body = b (i, go, v) => (go, w) { w = Concat<axis=0>(v, x) }>`, "[?]", "[8] [1 2 1 2 1 2 1 2]"},
		"one that grows only in the second round": {17, `y, z = Loop(three, , x, x) <body = b (i, go, u, v) => (go, v, w) { w = Concat<axis=0>(v, x) }>`,
			"[?]", "[6] [1 2 1 2 1 2]"},
		"one that gains axes":   {17, `y = Loop(three, , x) <body = b (i, go, v) => (go, w) { w = Unsqueeze(v, front) }>`, "[...]", "[1 1 1 2] [1 2]"},
		"a fixed count of rows": {17, `y = Loop(three, yes) <body = b (i, go) => (on, f) { on = Identity(go) f = Cast<to=1>(i) }>`, "[3]", "[3] [0 1 2]"},
		"an early end": {17, `z, y = Loop(three, yes, x) <body = b (i, go, v) => (on, w, w) { w = Add(v, v) s = ReduceSum<keepdims=0>(v) on = Less(s, limit) }>`,
			"[?,2]", "[2 2] [2 4 4 8]"},
		"an early end without a condition": {17, `y = Loop(three, ) <body = b (i, go) => (no, x) {}>`, "[?,2]", "[1 2] [1 2]"},
		"a branch that cannot run": {17, `s = ReduceSum<keepdims=0>(x) c = Less(limit, s)
			y = If(c) <then_branch = ` + misfit + `, else_branch = e () => (x) {}>`, "[2]", "[2] [1 2]"},
		"no round": {17, `y = Loop(zero, ) <body = b (i, go) => (go, r) { r = Neg(x) }>`, "[0,2]", "[0 2] []"},
		"a scan backwards along columns": {17, `z, y = Scan(x, m) <num_scan_inputs=1, scan_input_axes=[1], scan_input_directions=[1],
			scan_output_axes=[-1], scan_output_directions=[1], body = b (s, c) => (t, t) { t = Add(s, c) }>`, "[2,3]", "[2 3] [7 6 4 17 13 8]"},
		"a scan of nothing": {17, `z, y = Scan(x, empty) <num_scan_inputs=1, body = b (s, c) => (t, t) { t = Add(s, c) }>`, "[0,2]", "[0 2] []"},
		"a scan of a batch": {8, `z, y = Scan(lengths, x, m) <num_scan_inputs=1, body = b (s, c) => (t, t) { t = Add(s, c) }>`, "[2,3]", "[2 3] [2 4 7 6 0 0]"},
		"a sequence built in a loop": {17, `e = SequenceEmpty() s = Loop(three, , e) <body = b (i, go, a) => (go, c) { c = SequenceInsert(a, x) }>
			r = SequenceErase(s, zero) y = ConcatFromSequence<axis=1, new_axis=1>(r)`, "[...]", "[2 2] [1 1 2 2]"},
		"items of two sizes": {17, `two = Constant<value_int=2>() s = SplitToSequence<axis=1>(m, two)
			n = SequenceMap(s) <body = b (item) => (r) { r = Neg(item) }> y = ConcatFromSequence<axis=1>(n)`, "[2,?]", "[2 3] [-1 -2 -3 -4 -5 -6]"},
		"an optional that a loop fills": {17, `o = Optional<type = float[2]>() f = Loop(three, , o) <body = b (i, go, p) => (go, q) { q = Optional(x) }>
			y = OptionalGetElement(f)`, "[2]", "[2] [1 2]"},
	} {
		t.Run(name, func(t *testing.T) {
			g := withConstants(c.opset, c.nodes)
			facts, err := ops.Infer(g, nil)
			if err != nil {
				t.Fatal(err)
			}
			if got := facts.Declarable(g.Outputs[0]).String(); got != "float32"+c.inferred {
				t.Errorf("inferred %s, want %s", got, c.inferred)
			}
			if y := optest.ArrayOf(resultOf(t, g)); fmt.Sprint(y.Shape, y.Values) != c.want {
				t.Errorf("got %v %v, want %s", y.Shape, y.Values, c.want)
			}
		})
	}
}

func TestControlFlowRefusals(t *testing.T) {
	for nodes, want := range map[string]string{
		`y = If(yes) <then_branch = ` + misfit + `, else_branch = e () => (x) {}>`:                                             "cannot reshape",
		`c = IsNaN(x) y = If(c) <then_branch = t () => (r) { r = Pad<mode="new">(x, lengths) }, else_branch = e () => (x) {}>`: "its mode",
		`y = Loop(three, , x) <body = b (i, go) => (go, x) {}>`:                                                                "must have 3 inputs",
	} {
		if _, err := ops.Infer(withConstants(17, nodes), nil); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got the error %v, want %q", nodes, err, want)
		}
	}
}

// Each of these bodies takes two passes to infer, which must not make 2^60 for the innermost.
func TestDeeplyNestedBodiesAreInferred(t *testing.T) {
	const depth = 60
	for name, level := range map[string]string{ // makes r# from x, given an INNER that makes r
		"Loop": `r# = Loop(one, , x) <body = b (i#, go#, v#) => (go#, w#) { INNER w# = Concat<axis=0>(v#, r) }>`,
		"Scan": `r# = Scan(x, row) <num_scan_inputs=1, body = b (v#, c#) => (w#) { INNER w# = Concat<axis=0>(v#, r) }>`,
		"SequenceMap": `s# = SequenceConstruct(x) t# = SequenceMap(s#) <body = b (v#) => (w#) { INNER w# = Concat<axis=0>(v#, r) }>
			r# = ConcatFromSequence<axis=0>(t#)`,
	} {
		t.Run(name, func(t *testing.T) {
			nodes := "r0 = Identity(x)"
			for d := 1; d <= depth; d++ {
				nodes = strings.NewReplacer("#", fmt.Sprint(d), "INNER", nodes, ", r)", fmt.Sprintf(", r%d)", d-1)).Replace(level)
			}
			g := withConstants(17, fmt.Sprintf(`one = Constant<value_int=1>() row = Constant<value_ints=[0]>() %s y = Identity(r%d)`, nodes, depth))
			if got, want := resultOf(t, g).Len(), 2*(depth+1); got != want {
				t.Errorf("got %d elements, want %d", got, want)
			}
		})
	}
}
