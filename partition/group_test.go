package partition

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/onnxsplit/onnxsplit/internal/testaid/onnxtext"
	"github.com/onnxsplit/onnxsplit/ops"
	"github.com/onnxsplit/onnxsplit/tensor"
)

var random = onnxtext.Random

func ints(values ...int64) *tensor.Tensor { return tensor.Of(values) }

// groupCases give each group as its steps and members, with the loop of those that combine parts.
var groupCases = []struct {
	name, passes, text string
	weights            onnxtext.Weights
	want               []string
	declined           string
}{
	{
		name: "a pair of products is summed once", passes: "split-matmul",
		text:    "g (float[8,64] x) => (float[8,64] y) { a = MatMul(x, u) b = Add(a, k) c = Relu(b) d = MatMul(c, v) y = Add(d, x) }",
		weights: onnxtext.Weights{"u": random(1, 64, 256), "k": random(2, 256), "v": random(3, 256, 64)},
		want:    []string{"256: MatMul Add Relu MatMul(summed axis)"},
	},
	{
		name: "a derivation that every part reads whole", passes: "split-matmul",
		text:    "g (float[8,64] x) => (float[8,256] y) { a = MatMul(x, u) c = Identity(k) y = Mul(a, c) }",
		weights: onnxtext.Weights{"u": random(1, 64, 256), "k": random(2, 8, 1)},
		want:    []string{"256: MatMul Mul"},
	},
	{
		name: "a gate and its product are cut alike", passes: "split-matmul",
		text:    "g (float[8,64] x) => (float[8,64] y) { a = MatMul(x, u) s = Sigmoid(a) b = MatMul(x, w) c = Mul(s, b) y = MatMul(c, v) }",
		weights: onnxtext.Weights{"u": random(1, 64, 128), "w": random(2, 64, 128), "v": random(3, 128, 64)},
		want:    []string{"128: MatMul Sigmoid MatMul Mul MatMul(summed axis)"},
	},
	{
		name: "fused QKV is cut by heads", passes: "split-matmul",
		text: `g (float[5,64] x) => (float[5,64] y) {
				f = MatMul(x, u) q, k, v = Split<axis=1>(f)
				q1 = Reshape(q, heads) q2 = Transpose<perm=[1,0,2]>(q1)
				k1 = Reshape(k, heads) k2 = Transpose<perm=[1,2,0]>(k1)
				v1 = Reshape(v, heads) v2 = Transpose<perm=[1,0,2]>(v1)
				s = MatMul(q2, k2) p = Softmax(s) o = MatMul(p, v2)
				o1 = Transpose<perm=[1,0,2]>(o) o2 = Reshape(o1, flat) y = MatMul(o2, w) }`,
		weights: onnxtext.Weights{"u": random(1, 64, 192), "w": random(2, 64, 64), "heads": ints(0, 8, 8), "flat": ints(0, -1)},
		want:    []string{"8: MatMul Split Reshape Transpose Reshape Transpose Reshape Transpose MatMul Softmax MatMul Transpose Reshape MatMul(summed axis)"},
	},
	{
		name: "fused QKV with grouped queries is cut by key heads", passes: "split-matmul",
		text: `<ir_version: 10, opset_import: ["": 23]> g (float[1,5,64] x) => (float[1,5,64] y) {
				f = MatMul(x, u) q, k, v = Split<axis=2>(f, sizes)
				o = Attention<q_num_heads=16, kv_num_heads=4>(q, k, v) y = MatMul(o, w) }`,
		weights: onnxtext.Weights{"u": random(1, 64, 96), "w": random(2, 64, 64), "sizes": ints(64, 16, 16)},
		want:    []string{"4: MatMul Split Attention MatMul(summed axis)"},
	},
	{
		name: "chosen experts are cut by their inner width, and summed once", passes: "split-experts",
		text: `g (float[T,16,1] x, int64[T] e) => (float[T,16,1] y) {
				i = Unsqueeze(e, one) a = GatherND(u, i) h = MatMul(a, x) g, l = Split<axis=1>(h) s = Sigmoid(g) m = Mul(s, l)
				j = Unsqueeze(e, one) b = GatherND(v, j) y = MatMul(b, m) }`,
		weights: onnxtext.Weights{"u": random(1, 4, 128, 16), "v": random(2, 4, 16, 64), "one": ints(1)},
		want:    []string{"64: GatherND MatMul Split Sigmoid Mul GatherND MatMul(summed axis)"},
	},
	{
		name: "experts with a bias and an interleaved gate", passes: "split-experts",
		text: `g (float[T,1,16] x, int64[T] e) => (float[T,1,16] y) {
				a = Gather(u, e) b = Gather(v, e) h = MatMul(x, a) c = Gather(k, e) d = Unsqueeze(c, one) f = Add(h, d)
				g = Slice(f, zero, end, two, two) l = Slice(f, one, end, two, two) m = Mul(g, l) t = Transpose<perm=[0,2,1]>(b) y = MatMul(m, t) }`,
		weights: onnxtext.Weights{"u": random(1, 4, 16, 128), "v": random(2, 4, 16, 64), "k": random(3, 4, 128), "zero": ints(0), "one": ints(1), "two": ints(2), "end": ints(999)},
		want:    []string{"64: Gather Gather MatMul Gather Unsqueeze Add Slice Slice Mul Transpose MatMul(summed axis)"},
	},
	{
		name: "experts that all work on every token are dealt out whole", passes: "split-experts",
		text: `g (float[9,16] x, float[8,9,1] r) => (float[9,16] y) {
				h = MatMul(x, u) a = Relu(h) o = MatMul(a, v) w = Mul(o, r) s = ReduceSum<keepdims=0>(w, zero) y = MatMul(s, plain) }`,
		weights: onnxtext.Weights{"u": random(1, 8, 16, 64), "v": random(2, 8, 64, 16), "plain": random(3, 16, 16), "zero": ints(0)},
		want:    []string{"8: MatMul Relu MatMul Mul ReduceSum(axis 0)"},
	},
	{
		name: "a fused mixture", passes: "split-experts",
		text: `<ir_version: 10, opset_import: ["": 21, "com.microsoft": 1]> g (float[T,16] x) => (float[T,16] y) {
				r = MatMul(x, gate) y = com.microsoft.MoE<k=2>(x, r, u, , v) }`,
		weights: onnxtext.Weights{"gate": random(1, 16, 32), "u": random(2, 32, 64, 16), "v": random(3, 32, 16, 64)},
		want:    []string{"64: MoE(inner units)"},
	},
	{
		name: "a tied table is cut once, by rows", passes: "split-gather",
		text:    "g (int64[9] i) => (float[9,1000] y) { e = Gather(t, i) u = Transpose(t) y = MatMul(e, u) }",
		weights: onnxtext.Weights{"t": random(1, 1000, 48)},
		want:    []string{"1000: Gather(rows) MatMul"},
	},
	{
		name: "a wide table is cut by columns, and bags are averaged where they lie", passes: "split-gather",
		text:    "g (int64[9,20] i) => (float[9,32] y) { e = Gather(t, i) y = ReduceMean<axes=[1], keepdims=0>(e) }",
		weights: onnxtext.Weights{"t": random(1, 1000, 32)},
		want:    []string{"32: Gather ReduceMean"},
	},
	{
		name: "a narrow table is cut by rows", passes: "split-gather",
		text:    "g (int64[9] i) => (float[9,3] y) { y = Gather(t, i) }",
		weights: onnxtext.Weights{"t": random(1, 1000, 3)},
		want:    []string{"1000: Gather(rows)"},
	},
	{
		name: "logits never meet", passes: "split-matmul,split-reduce",
		text:    "g (float[2,32] x) => (float[2,5] y, int64[2,5] z) { l = MatMul(x, w) p = Softmax(l) y, z = TopK(p, k) }",
		weights: onnxtext.Weights{"w": random(1, 32, 1001), "k": ints(5)},
		want:    []string{"1001: MatMul Softmax(axis 1) TopK(axis 1)"},
	},
	{
		name: "only named passes apply", passes: "split-matmul",
		text:    "g (int64[2] i) => (float[2,400] y) { x = Gather(t, i) l = MatMul(x, w) y = Softmax(l) }",
		weights: onnxtext.Weights{"t": random(1, 100, 32), "w": random(2, 32, 400)},
		want:    []string{"400: MatMul"},
	},
	{
		name: "groups stay whole", passes: "split-conv",
		text:    "g (float[1,16,5] x) => (float[1,32,3] y) { y = Conv<group=8>(x, w) }",
		weights: onnxtext.Weights{"w": random(1, 32, 2, 3)},
		want:    []string{"8: Conv"},
	},
	{
		name: "too few groups are cut within", passes: "split-conv",
		text:    "g (float[1,16,5] x) => (float[1,64,3] y) { y = Conv<group=2>(x, w) }",
		weights: onnxtext.Weights{"w": random(1, 64, 8, 3)},
		want:    []string{"32: Conv"},
	},
	{
		name: "a transposed convolution is cut by output channels", passes: "split-conv",
		text:    "g (float[1,16,5] x) => (float[1,32,7] y) { y = ConvTranspose(x, w) }",
		weights: onnxtext.Weights{"w": random(1, 16, 32, 3)},
		want:    []string{"32: ConvTranspose"},
	},
	{
		name: "a pair of Einsums is summed once", passes: "split-matmul",
		text:    `g (float[8,64] x) => (float[8,64] y) { a = Einsum<equation="bi,ih->bh">(x, u) y = Einsum<equation="bh,oh->bo">(a, u) }`,
		weights: onnxtext.Weights{"u": random(1, 64, 256)},
		want:    []string{"256: Einsum Einsum(summed axis)"},
	},
	{
		name: "a pair of 4-bit products is summed once", passes: "split-matmul",
		text: `<ir_version: 10, opset_import: ["": 21, "com.microsoft": 1]> g (float[8,64] x) => (float[8,64] y) {
				a = com.microsoft.MatMulNBits<K=64, N=256, block_size=32>(x, u, s) b = Relu(a)
				y = com.microsoft.MatMulNBits<K=256, N=64, block_size=32>(b, v, t) }`,
		weights: onnxtext.Weights{
			"u": tensor.New(tensor.Uint8, 256, 2, 16), "s": random(1, 512), "v": tensor.New(tensor.Uint8, 64, 8, 16), "t": random(2, 512),
		},
		want: []string{"8: MatMulNBits Relu MatMulNBits(summed axis)"},
	},
	{
		name: "attention with its own weight is cut by heads", passes: "split-matmul",
		text: `<ir_version: 10, opset_import: ["": 21, "com.microsoft": 1]> g (float[1,5,64] x) => (float[1,5,64] y) {
				a = com.microsoft.Attention<num_heads=8>(x, u, k) y = MatMul(a, v) }`,
		weights: onnxtext.Weights{"u": random(1, 64, 192), "k": random(2, 192), "v": random(3, 64, 64)},
		want:    []string{"8: Attention MatMul(summed axis)"},
	},
	{
		name: "a large weight that no pass is for", passes: "auto",
		text:     "g (float[3,1,32] x) => (float[3,1,1,16] y) { y = LSTM<hidden_size=16>(x, w, r) }",
		weights:  onnxtext.Weights{"w": random(1, 1, 64, 32), "r": random(2, 1, 64, 16)},
		declined: "no pass is for this operator",
	},
	{
		name: "an old opset cannot merge indices", passes: "split-matmul,split-reduce",
		text:     `<ir_version: 5, opset_import: ["": 10]> g (float[2,32] x) => (int64[2,1] y) { l = MatMul(x, w) y = ArgMax<axis=1>(l) }`,
		weights:  onnxtext.Weights{"w": random(1, 32, 400)},
		want:     []string{"400: MatMul"},
		declined: "needs opset 11",
	},
	{
		name: "a weight that the caller may override stays whole", passes: "auto",
		text:     "g (float[2,32] x, float[32,64] w) => (float[2,64] y) { y = MatMul(x, w) }",
		weights:  onnxtext.Weights{"w": random(1, 32, 64)},
		declined: "--freeze",
	},
}

func TestGroups(t *testing.T) {
	for _, row := range groupCases {
		t.Run(row.name, func(t *testing.T) {
			g := onnxtext.MustParse(row.text, row.weights).Graph
			facts, err := ops.Infer(g, nil)
			if err != nil {
				t.Fatal(err)
			}
			passes, err := ParsePasses(row.passes)
			if err != nil {
				t.Fatal(err)
			}
			p, err := newPlanner(t.Context(), Request{Graph: g, Facts: facts, Sized: facts, Devices: 4, Passes: passes})
			if err != nil {
				t.Fatal(err)
			}
			groups, declined := newModel(p.setting, passes, sparseProducts{}).findGroups(4, facts)
			var got []string
			for _, s := range groups {
				text := fmt.Sprint(s.Steps, ":")
				for _, m := range s.Members {
					if text += " " + m.Node.Op; m.Factor.Combine != ops.Independent {
						text += "(" + m.Factor.Name + ")"
					}
				}
				got = append(got, text)
			}
			if !slices.Equal(got, row.want) {
				t.Errorf("got %q, want %q", got, row.want)
			}
			if reasons := fmt.Sprint(declined); (row.declined == "") != (len(declined) == 0) || !strings.Contains(reasons, row.declined) {
				t.Errorf("declined %s, want %q", reasons, row.declined)
			}
		})
	}
}
