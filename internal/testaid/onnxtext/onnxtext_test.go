package onnxtext

import (
	"fmt"
	"reflect"
	"strings"
	"testing"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/tensor"
)

func TestParse(t *testing.T) {
	m := MustParse(`<ir_version: 9, opset_import: ["": 18, "com.local": 1]>
		g (float[N,?,4] x, bool c, seq(int64[]) s) => (float[N,4] y, z) <int64[2] k = {-1, 7}, float[3] a> {
			[first] a, , "b/0" = Op<i=-1, f=2.5, g: float = 1, s="t", is=[1,2], fs=[-inf, 1], none: ints = []>(x, , w)
			y = If(c) <then_branch = t () => (float[] r) { r = Neg(a) }>
			z = com.local.F<v = float16[2] {1.5, -2}>(k)
		}
		<domain: "com.local", opset_import: ["": 16]>
		F <v, alpha: float = 0.5> (p) => (q) { q = Elu<alpha: float = @alpha>(p) }`, Weights{"w": Random(1, 2, 3)})
	g := m.Graph
	first, branch, call := g.Nodes[0], g.Nodes[1], g.Nodes[2]
	for _, c := range []struct{ got, want any }{
		{fmt.Sprint(m.IRVersion, first.Opset, call.Opset, call.Function.Body.Nodes[0].Opset), "9 18 1 16"},
		{fmt.Sprint(g.Inputs[0].Type, g.Inputs[1].Type, g.Inputs[2].Type), "float32[N,?,4] bool[] sequence(int64[...])"},
		{[]any{first.Name, first.Output(1) == nil, first.Output(2).Name, first.Input(1) == nil}, []any{"first", true, "b/0", true}},
		{[]any{first.Attr("i"), first.Attr("f"), first.Attr("g"), first.Attr("s")}, []any{-1, float32(2.5), float32(1), "t"}},
		{[]any{first.Attr("is"), fmt.Sprint(first.Attr("fs")), first.Attr("none")}, []any{[]int{1, 2}, "[-Inf 1]", []int{}}},
		{first.Input(2).Weight.Load().Identical(Random(1, 2, 3)), true},
		{branch.Captures(), []*ir.Value{first.Output(0)}},
		{tensor.Values[int](call.Input(0).Weight.Load()), []int{-1, 7}},
		{tensor.Values[float32](call.Attrs[0].Tensors()[0].Load()), []float32{1.5, -2}},
		{call.Instantiate().Nodes[0].Attr("alpha"), float32(0.5)},
	} {
		if !reflect.DeepEqual(c.got, c.want) {
			t.Errorf("got %v, want %v", c.got, c.want)
		}
	}
}

func TestMistakesPanic(t *testing.T) {
	for text, want := range map[string]string{
		"g (x) => (y) {\n y = Relu(x":      "line 2",
		"g (x) => (y) { y = Relu(z) }":     `reads "z"`,
		"g () => (y) <float[2] y = {1}>{}": "too few",
	} {
		func() {
			defer func() {
				if got := fmt.Sprint(recover()); !strings.Contains(got, want) {
					t.Errorf("%s: got %s, want %s", text, got, want)
				}
			}()
			MustParse(text, nil)
		}()
	}
}
