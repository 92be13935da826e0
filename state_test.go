package onnxsplit

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/onnxsplit/onnxsplit/compare"
	"github.com/onnxsplit/onnxsplit/folder"
	"github.com/onnxsplit/onnxsplit/internal/testaid/onnxtext"
	"github.com/onnxsplit/onnxsplit/ir"
)

// stateOf describes a manifest's state, and checks that each piece is read and renewed on its own device alone.
func stateOf(t *testing.T, m *folder.Manifest) string {
	t.Helper()
	if m.Check != nil && m.Check.Basis != compare.Proof {
		t.Errorf("the split is not proved: %s", m.Check.Summary)
	}
	var words []string
	for _, s := range m.State {
		word := s.Input + "=" + s.Output
		for _, piece := range s.Pieces {
			for side, name := range []string{piece.Input, piece.Output} {
				var on []int
				for _, stage := range m.Stages {
					has := slices.ContainsFunc([][]folder.Port{stage.Inputs, stage.Outputs}[side], func(p folder.Port) bool { return p.Name == name })
					if has && stage.Device != folder.Host {
						on = append(on, stage.Device)
					}
				}
				if !slices.Equal(slices.Compact(on), []int{piece.Device}) {
					t.Errorf("%s belongs to device %d, and is a port on %v", name, piece.Device, on)
				}
			}
			word += map[bool]string{false: "+", true: "!"}[piece.InPlace]
		}
		words = append(words, word)
	}
	return strings.Join(words, " ")
}

func TestStateIsFoundByNamesAndOperators(t *testing.T) {
	const keepThree = "s = Constant<value=int64[1]{-3}>() e = Constant<value=int64[1]{99}>() r = Relu(x) all = Concat<axis=0>(h, r) y = Slice(all, s, e)"
	for _, c := range []struct{ graph, pattern, want string }{
		{"(float[2] past_key_values_key) => (float[2] present_key) { present_key = Neg(past_key_values_key) }", "", "past_key_values_key=present_key+"},
		{"(float[2] past_a) => (float[2] present_b) { present_b = Neg(past_a) }", "", ""},
		{"(float[2] past) => (float[4] present) { present = Concat<axis=0>(past, past) }", "", ""},
		{"(float[N] h, float[1] x) => (float[M] y) { r = Relu(x) y = Concat<axis=0>(h, r) }", "", "h=y+"},
		{"(float[3] h, float[1] x) => (float[M] y) { r = Relu(x) y = Concat<axis=0>(h, r) }", "", ""},
		{"(float[N] a, float[M] b) => (float[K] y) { y = Concat<axis=0>(a, b) }", "", ""},
		{"(float[3] h, float[1] x) => (float[3] y) { " + keepThree + " }", "", "h=y+"},
		{"(float[1,1,2] x, float[1,2,2] w, float[1,1,2] h) => (float[1,1,2] y) { all, y = RNN<hidden_size=2>(x, w, w, , , h) }", "", "h=y+"},
		{"(float[2] a, float[2] b) => (float[2] new_a, float[2] c) { new_a = Add(a, b) c = Neg(b) }", "*=new_*", "a=new_a+"},
		{"(float[2] a) => (float[2] b) { b = Neg(a) }", " a = b ", "a=b+"},
		{"(float[2] a) => (float[2] b) { b = Neg(a) }", "a=c", `no input "a" with an output "c"`},
		{"(float[2] a) => (float[2] b) { b = Neg(a) }", "*=b", "give IN=OUT"},
		{"(float[2] a) => (int64[1] b) { b = Shape(a) }", "a=b", "the one is int64[1], and the other float32[2]"},
	} {
		options := SplitOptions{Devices: 1, DryRun: true}
		if c.pattern != "" {
			options.State = []string{c.pattern}
		}
		m, err := SplitModel(t.Context(), onnxtext.MustParse("g "+c.graph, nil), "", options)
		if err != nil && (c.pattern == "" || !strings.Contains(err.Error(), c.want)) {
			t.Errorf("%s with %q: %v", c.graph, c.pattern, err)
		} else if err == nil && stateOf(t, m) != c.want {
			t.Errorf("%s with %q has the state %q, want %q", c.graph, c.pattern, stateOf(t, m), c.want)
		}
	}
}

// groupedQueries is layers of attention whose four heads share two of keys.
func groupedQueries(layers int) *ir.Model {
	weights, inputs, outputs, body := onnxtext.Weights{}, "", "", ""
	for i := range layers {
		weights[fmt.Sprint("qkv", i)], weights[fmt.Sprint("o", i)] = onnxtext.Random(i, 64, 128), onnxtext.Random(9+i, 64, 64)
		inputs += fmt.Sprintf(", float[1,2,past,16] k%d, float[1,2,past,16] v%[1]d", i)
		outputs += fmt.Sprintf(", float[1,2,total,16] kk%d, float[1,2,total,16] vv%[1]d", i)
		body += fmt.Sprintf("p%d = MatMul(h%[1]d, qkv%[1]d) a%[1]d, kk%[1]d, vv%[1]d = ", i) +
			fmt.Sprintf("com.microsoft.GroupQueryAttention<num_heads=4, kv_num_heads=2>(p%d, , , k%[1]d, v%[1]d, last, length) h%d = MatMul(a%[1]d, o%[1]d)\n", i, i+1)
	}
	return onnxtext.MustParse(fmt.Sprintf(`<ir_version: 10, opset_import: ["": 21, "com.microsoft": 1]>
		g (float[1,new,64] h0, int32[1] last, int32 length%s) => (float[1,new,64] h%d%s) { %s }`, inputs, layers, outputs, body), weights)
}

func TestACacheIsCutByItsHeadsAndCountsOnce(t *testing.T) {
	const cache = 2 * 2 * 2 * 4096 * 16 * 4
	_, m := splitInto(t, groupedQueries(2), SplitOptions{Devices: 2, Passes: "split-matmul", Context: 4096})
	if got := stateOf(t, m); got != "k0=kk0!! v0=vv0!! k1=kk1!! v1=vv1!!" {
		t.Errorf("the state is %s", got)
	}
	for _, d := range m.Devices {
		if scratch := 1 << 20; d.StateBytes != cache/2 || d.PeakBytes < cache/2 || d.PeakBytes > cache*3/4+scratch {
			t.Errorf("device %d has %d bytes of a cache of %d, and a peak of %d", d.ID, d.StateBytes, cache, d.PeakBytes)
		}
	}
}

func TestStateThatAnotherDeviceReadsStaysOnItsOwn(t *testing.T) {
	model := onnxtext.MustParse("g (float[2,64] h) => (float[2,64] y, float[2,64] next) { y = MatMul(h, w) next = Tanh(y) }", onnxtext.Weights{"w": onnxtext.Random(0, 64, 64)})
	for _, options := range []SplitOptions{{Pins: []string{"y=0", "next=1"}}, {Devices: 3, Passes: "split-matmul"}} {
		options.State = []string{"h=next"}
		if _, m := splitInto(t, model, options); !strings.HasPrefix(stateOf(t, m), "h=next+") {
			t.Errorf("with %+v the state is %s", options, stateOf(t, m))
		}
	}
}

func TestACacheThatIsCopiedIsNotHeldTwice(t *testing.T) {
	const layers, bytes = 16, 1 << 22
	inputs, outputs, body := "", "", ""
	for i := range layers {
		inputs, outputs = inputs+fmt.Sprintf(", float[P,4] past%d", i), outputs+fmt.Sprintf(", float[T,4] present%d", i)
		body += fmt.Sprintf("r%d = Relu(x%[1]d) present%[1]d = Concat<axis=0>(past%[1]d, r%[1]d) x%d = ReduceMax<axes=[0]>(present%[1]d)\n", i, i+1)
	}
	model := onnxtext.MustParse(fmt.Sprintf(`<ir_version: 8, opset_import: ["": 17]> g (float[1,4] x0%s) => (float[1,4] x%d%s) { %s }`, inputs, layers, outputs, body), nil)
	_, m := splitInto(t, model, SplitOptions{Devices: 1, Dims: map[string]int{"P": bytes / 16}})
	if stateOf(t, m); m.Devices[0].PeakBytes > layers*bytes*4/3 || len(m.Stages) > layers/2 {
		t.Errorf("%d stages hold %d bytes for a cache of %d", len(m.Stages), m.Devices[0].PeakBytes, layers*bytes)
	}
}

func TestAParameterIsCutWithItsGradientAndItsUpdate(t *testing.T) {
	model := onnxtext.MustParse(`g (int64[8] ids, float[4000,16] table, float[4000,16] moment) => (float[8,16] rows, float[4000,16] new_table, float[4000,16] new_moment) {
		rows = Gather(table, ids) slope = Tanh(rows) one = Constant<value=int64[1]{1}>() at = Unsqueeze(ids, one)
		size = Shape(table) zeros = ConstantOfShape(size) gradient = ScatterND<reduction="add">(zeros, at, slope)
		new_moment = Add(moment, gradient) new_table = Sub(table, new_moment) }`, nil)
	_, m := splitInto(t, model, SplitOptions{Devices: 4, State: []string{"*=new_*"}})
	if got := stateOf(t, m); got != "table=new_table++++ moment=new_moment++++" || m.Plan.TrafficBytes > 4000*16/4 {
		t.Errorf("the state is %s, with %d bytes of traffic", got, m.Plan.TrafficBytes)
	}
}
