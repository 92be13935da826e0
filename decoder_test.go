package onnxsplit

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/onnxsplit/onnxsplit/compare"
	"github.com/onnxsplit/onnxsplit/folder"
	"github.com/onnxsplit/onnxsplit/internal/testaid/onnxtext"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/runtime"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// concatDecoder has a cache that Concat extends, and a mask whose length has the given name.
func concatDecoder(total string) *ir.Model {
	model := onnxtext.MustParse(`g (int64[B,new] input_ids, float[B,T] attention_mask, float[B,past,8] past_key) => (float[B,new,8] y, float[B,?,8] present_key)
		<int64[1] one = {1}> { x = Gather(table, input_ids) present_key = Concat<axis=1>(past_key, x) k = Transpose<perm=[0,2,1]>(present_key)
		s = MatMul(x, k) m = Unsqueeze(attention_mask, one) p = Add(s, m) y = MatMul(p, present_key) }`, onnxtext.Weights{"table": onnxtext.Random(0, 50, 8)})
	model.Graph.Inputs[1].Type.Shape[1] = ir.Symbol(total)
	return model
}

const withVendor = `<ir_version: 8, opset_import: ["": 17, "com.microsoft": 1]> `

var decoders = map[string]*ir.Model{
	"sum": concatDecoder("past + new"), "misnamed": concatDecoder("past + 1"), "total": concatDecoder("total"),

	// No shape rule ties the mask to the cache, and the head size is open.
	"grouped": onnxtext.MustParse(withVendor+`g (float[B,S,240] x, int64[B,total] attention_mask, float[B,2,P,D] past_key, float[B,2,P,D] past_value, int32[B] last)
		=> (float[B,S,80] y, float[B,2,total,D] present_key, float[B,2,total,D] present_value) <int64 one = {1}> {
		shape = Shape(attention_mask) n = Gather(shape, one) length = Cast<to=6>(n)
		y, present_key, present_value = com.microsoft.GroupQueryAttention<num_heads=2, kv_num_heads=2>(x, , , past_key, past_value, last, length) }`, nil),

	"counted": onnxtext.MustParse(withVendor+`g (float[1,S,42] x, float[1,?,?,?] k, float[1,?,?,?] v, int32[1] last, int32 length)
		=> (float[1,S,14] y, float[1,2,?,7] nk, float[1,2,?,7] nv) {
		y, nk, nv = com.microsoft.GroupQueryAttention<num_heads=2, kv_num_heads=2>(x, , , k, v, last, length) }`, nil),

	"streaming": onnxtext.MustParse(`g (float[B,T,8] x, float[B,L,8] past) => (float[B,N,8] y, float[B,?,8] present)
		<int64 one = {1}, int64[1] left = {70}, int64[1] back = {-70}, int64[1] end = {9999}, int64[1] ones = {1}> {
		both = Concat<axis=1>(past, x) t = Shape<start=1, end=2>(x) n = Add(t, left) size = Concat<axis=0>(n, ones) z = ConstantOfShape(size)
		y = Add(both, z) present = Slice(both, back, end, ones) }`, nil),

	"buffer": onnxtext.MustParse(`<ir_version: 10, opset_import: ["": 24]> g (float[B,2,S,8] x, float[B,2,room,8] past, int64[B] at) => (float[B,2,room,8] present) {
		present = TensorScatter(past, x, at) }`, nil),

	"masked buffer": onnxtext.MustParse(`<ir_version: 10, opset_import: ["": 24]> g (float[1,2,S,8] x, float[1,2,room,8] past, int64[1] at, float[1,1,M] mask)
		=> (float[1,2,room,8] present, float[1,2,S,room] y) { present = TensorScatter(past, x, at) k = Transpose<perm=[0,1,3,2]>(present) s = MatMul(x, k) y = Add(s, mask) }`, nil),

	"one at a time": onnxtext.MustParse(`g (float[B,1,8] x, float[B,P,8] past) => (float[B,?,8] present) { h = Neg(x) present = Concat<axis=1>(past, h) }`, nil),

	"crossed": onnxtext.MustParse(`g (float[B,S,8] x, float[B,E,8] encoder_states, float[B,F,8] past_encoder, float[B,P,8] past_own)
		=> (float[B,?,8] present_own, float[B,F,8] present_encoder, float[B,E,8] y) {
		h = Neg(x) present_own = Concat<axis=1>(past_own, h) present_encoder = Identity(past_encoder) y = Neg(encoder_states) }`, nil),

	"no cache": onnxtext.MustParse(`g (int64[?,?] input_ids, float[?,?,8] other) => (float[?,?,8] y) { x = Gather(table, input_ids) y = Concat<axis=2>(x, other) }`,
		onnxtext.Weights{"table": onnxtext.Random(0, 50, 8)}),

	"positions": onnxtext.MustParse(`g (float[B,S,8] x, int64[B,S] position_ids) => (float[B,S,8] y) { p = Gather(table, position_ids) y = Add(x, p) }`,
		onnxtext.Weights{"table": onnxtext.Random(0, 99, 8)}),

	"picture": onnxtext.MustParse(`g (float[B,3,H,W] x) => (float[B,3,H,W] y) { y = Neg(x) }`, nil),
}

// planned returns the shapes of the inputs in each scenario of a plan that has to fit, or the error.
func planned(t *testing.T, model *ir.Model, options SplitOptions) string {
	t.Helper()
	options.Memory, options.DryRun = "1GiB", true
	m, err := SplitModel(t.Context(), model, "", options)
	if err != nil {
		return err.Error()
	}
	if len(m.Plan.Assumed) > 0 {
		t.Errorf("the plan assumes %v", m.Plan.Assumed)
	}
	return fmt.Sprint(each(m.Scenarios, func(ports []folder.Port) [][]any {
		return each(ports, func(p folder.Port) []any { return p.Shape })
	}))
}

func TestADecodersSizesFollowFromFewOfThem(t *testing.T) {
	both := SplitOptions{Context: 100, Prompt: 30}
	const cached = "[[[1 30] [1 30] [1 0 8]] [[1 1] [1 100] [1 99 8]]]"
	for _, c := range []struct {
		model   string
		options SplitOptions
		want    string
	}{
		{"sum", both, cached},
		{"misnamed", both, cached},
		{"total", both, cached},
		{"grouped", both, "[[[1 30 240] [1 30] [1 2 0 40] [1 2 0 40] [1]] [[1 1 240] [1 100] [1 2 99 40] [1 2 99 40] [1]]]"},
		{"counted", both, "[[[1 30 42] [1 2 0 7] [1 2 0 7] [1] []] [[1 1 42] [1 2 99 7] [1 2 99 7] [1] []]]"},
		{"streaming", both, "[[[1 30 8] [1 70 8]] [[1 1 8] [1 70 8]]]"},
		{"buffer", both, "[[[1 2 30 8] [1 2 100 8] [1]] [[1 2 1 8] [1 2 100 8] [1]]]"},
		{"masked buffer", both, "[[[1 2 30 8] [1 2 100 8] [1] [1 1 100]] [[1 2 1 8] [1 2 100 8] [1] [1 1 100]]]"},
		{"one at a time", both, "[[[1 1 8] [1 99 8]]]"},
		{"no cache", both, "[[[1 30] [1 30 8]] [[1 100] [1 100 8]]]"},
		{"crossed", both, `open dimensions ["E"]`},
		{"crossed", SplitOptions{Context: 100, Dims: dims{"E": 7}}, "[[[1 1 8] [1 7 8] [1 7 8] [1 99 8]]]"},
		{"sum", SplitOptions{Prompt: 30, Dims: dims{"B": 4}}, "[[[4 30] [4 30] [4 0 8]]]"},
		{"misnamed", SplitOptions{Dims: dims{"B": 1, "past": 5, "new": 3}}, "[[[1 3] [1 8] [1 5 8]]]"},
		{"grouped", SplitOptions{Dims: dims{"B": 1, "P": 5, "S": 1}}, "[[[1 1 240] [1 6] [1 2 5 40] [1 2 5 40] [1]]]"},
		{"grouped", SplitOptions{Dims: dims{"B": 1, "total": 6, "S": 1}}, "[[[1 1 240] [1 6] [1 2 5 40] [1 2 5 40] [1]]]"},
		{"misnamed", SplitOptions{}, `open dimensions ["B" "new" "past"]`},
		{"streaming", SplitOptions{}, `open dimensions ["B" "T"]`},
		{"sum", SplitOptions{Context: 100, Dims: dims{"past": 7}}, `--context 100, past=7: that makes "past" 99, which is also given as 7`},
		{"sum", SplitOptions{Context: 10, Prompt: 11}, "--prompt 11 is longer than --context 10"},
		{"positions", SplitOptions{Context: 99}, "[[[1 99 8] [1 99]]]"},
		{"positions", both, `refuses the sizes --context 100: Gather node "p" would read position 99 of 99`},
		{"picture", both, "no input has one open length"},
	} {
		if got := planned(t, decoders[c.model], c.options); !strings.Contains(got, c.want) {
			t.Errorf("%s with %v %v %v:\ngot  %s\nwant %s", c.model, c.options.Context, c.options.Prompt, c.options.Dims, got, c.want)
		}
	}
}

func TestAnInputSetSuppliesWhatTheContextLeavesOpen(t *testing.T) {
	set := savedInputs(t, Feed{"input_ids": tensor.FromValues(tensor.Int64, []int{3, 4}, 2, 1), "attention_mask": onnxtext.Random(0, 2, 6), "past_key": onnxtext.Random(0, 2, 5, 8)})
	for _, model := range []string{"sum", "total"} {
		for _, options := range []SplitOptions{{Context: 100}, {Dims: dims{"past": 99}}} {
			options.Inputs = []string{set}
			if got := planned(t, decoders[model], options); got != "[[[2 1] [2 100] [2 99 8]] [[2 1] [2 6] [2 5 8]]]" {
				t.Errorf("%s: got %s", model, got)
			}
		}
	}
}

func TestACacheWhoseLengthsAreInputsIsCheckedOnGeneratedOnes(t *testing.T) {
	model := onnxtext.MustParse(withVendor+`g (float[1,S,64] x, float[1,4,P,D] k, float[1,4,P,D] v, int32[1] last, int32 length, int32[1,T] mask, float[2,1,4,Q,16] old)
		=> (float[1,S,64] y, float[1,4,?,D] nk, float[1,4,?,D] nv) { qkv = MatMul(x, w)
		a, nk, nv = com.microsoft.GroupQueryAttention<num_heads=4, kv_num_heads=4>(qkv, , , k, v, last, length)
		y, kept = com.microsoft.Attention<num_heads=4>(a, w2, , mask, old) }`, onnxtext.Weights{"w": onnxtext.Random(0, 64, 192), "w2": onnxtext.Random(1, 64, 192)})
	inputs, _, err := compare.Sizes(model.Graph, dims{"S": 3, "P": 5}, nil, nil)
	succeed(t, err)
	feed, err := compare.Generate(t.Context(), model.Graph, inputs)
	succeed(t, err)
	program, err := runtime.Compile(model.Graph, runtime.Options{})
	succeed(t, err)
	results, err := program.Run(t.Context(), feed)
	if err != nil || ir.TypeOf(results[1]).Shape.String() != "[1,4,8,16]" {
		t.Errorf("got %v and %v", results, err)
	}
	splitInto(t, model, SplitOptions{Devices: 2, Passes: "split-matmul"})
}

func TestSuggestedSizesWorkWhenPasted(t *testing.T) {
	suggestion := regexp.MustCompile(`--dim (?:'([^']+)=(\d+)'|([\w.]+)=(\d+))`)
	for name, model := range decoders {
		refusal, pasted := planned(t, model, SplitOptions{}), dims{}
		for _, flag := range suggestion.FindAllStringSubmatch(refusal, -1) {
			pasted[flag[1]+flag[3]], _ = strconv.Atoi(flag[2] + flag[4])
		}
		if got := planned(t, model, SplitOptions{Dims: pasted}); len(pasted) == 0 || !strings.HasPrefix(got, "[") {
			t.Errorf("%s: after %q, got %s", name, refusal, got)
		}
	}
}
