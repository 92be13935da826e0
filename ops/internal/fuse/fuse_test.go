package fuse

import (
	"context"
	"fmt"
	"hash/crc32"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/onnxsplit/onnxsplit/internal/base/parallel"
	"github.com/onnxsplit/onnxsplit/internal/base/recast"
	"github.com/onnxsplit/onnxsplit/internal/testaid/onnxtext"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops/internal/op"
	"github.com/onnxsplit/onnxsplit/tensor"
)

const (
	scoresText = "qt = Transpose<perm=[0,2,1,3]>(q); kt = Transpose<perm=[0,2,3,1]>(k); vt = Transpose<perm=[0,2,1,3]>(v); s = MatMul(qt, kt);"
	mixText    = "p = Softmax(m); o = MatMul(p, vt); y = Transpose<perm=[0,2,1,3]>(o)"
	geluText   = "d = Div(h, two); e = Erf(d); f = Add(e, one); g = Mul(h, f); y = Mul(g, half)"
	halvesText = "t = Transpose<perm=[0,2,1,3]>(x); a = Slice(t, i0, i4, last); b = Slice(t, i4, i8, last); n = Neg(b);"
	rotateText = "u = Mul(t, cos); w = Mul(r, sin); y = Add(u, w)"
	rootText   = "m = ReduceMean(s, last); e = Add(m, half); r = Sqrt(e);"
	blocksText = "g0 = Gather(x, b0); r0 = Reshape(g0, s0); a = MatMul(w0, r0); g1 = Gather(x, b1); r1 = Reshape(g1, s1); b = MatMul(w1, r1);"
	heads      = "q=2,5,3,8 k=2,7,3,8 v=2,7,3,4 "
	failing    = -1
)

// Each case gives the steps that a run takes: one for a group whose kernel accepts the operands, and
// otherwise one for each node. Inputs are floats, unless their names begin with id or u8.
var fusionCases = []struct {
	name, inputs, nodes string
	steps               int
	halfToo             bool
}{
	{"gelu", "h=3,1500", geluText, 1, true},
	{"wide rows", "x=9,2500 b=2500", "h = Add(x, b);" + geluText, 1, true},
	{"gelu of few", "h=3", geluText, 1, true},
	{"short runs", "x=40,3,7,7 s=3,1,1 b=7", "m = Mul(x, s); a = Add(b, m); y = HardSwish(a)", 1, true},
	{"long runs", "x=3,5,300 s=5,1 b=3,1,300", "e = Sigmoid(s); m = Mul(x, e); a = Sub(b, m); y = Pow(a, two)", 1, true},
	{"outer sum", "a=300,1 b=200", "s = Add(a, b); y = Tanh(s)", 1, true},
	{"casts", "x=200 id=200", "h = Cast<to=10>(x); i = Cast<to=10>(id); s = Add(h, i); y = Cast<to=1>(s)", 1, false},
	{"integers", "id=200", "s = Add(id, id); y = Mul(s, id)", 1, false},
	{"a value read outside", "x=200", "e = Exp(x); s = Softmax(e); y = Add(e, s)", 3, false},
	{"shapes that disagree", "a=200 b=300", "e = Exp(a); y = Add(e, b)", failing, false},
	{"bias, residual, relu", "x=2,9,20 w=20,70 b=70 r=2,9,70", "p = MatMul(x, w); a = Add(b, p); s = Add(a, r); y = Relu(s)", 1, true},
	{"residual before bias", "x=9,20 w=20,70 b=70 r=9,70", "p = MatMul(x, w); a = Add(r, p); y = Add(a, b)", 1, true},
	{"bias along rows", "x=20,20 w=20,20 b=20,1", "p = MatMul(x, w); y = Add(p, b)", 1, false},
	{"bias that adds axes", "x=20,20 w=20,20 b=1,1,20", "p = MatMul(x, w); y = Add(p, b)", 1, false},
	{"vector on the right", "x=70,20 w=20 b=70", "p = MatMul(x, w); y = Add(p, b)", 1, false},
	{"scale, then gelu", "x=9,20 w=20,70", "p = MatMul(x, w); h = Mul(p, half);" + geluText, 1, true},
	{"in place", "x=9,20 w=20,70", "p = MatMul(x, w); y = HardSwish(p)", 1, true},
	{"gated", "x=9,20 w=20,70 u=9,70", "p = MatMul(x, w); s = Sigmoid(p); m = Mul(p, s); y = Mul(m, u)", 1, true},
	{"gemm with a whole bias", "x=9,20 w=20,70 c=9,70", "p = Gemm<alpha=2.0>(x, w, c); y = Relu(p)", 1, false},
	{"transposes", "x=20,9 w=20,70 c=70", "a = Transpose(x); b = Transpose(w); y = Gemm<transB=1>(a, b, c)", 1, true},
	{"a transpose undone", "x=2,3,4", "a = Transpose<perm=[1,2,0]>(x); b = Transpose<perm=[2,0,1]>(a); y = Neg(b)", 1, false},
	{"a transpose done twice", "x=2,3,4", "a = Transpose<perm=[1,2,0]>(x); b = Transpose<perm=[1,2,0]>(a); y = Neg(b)", 3, false},
	{"transposed batch", "x=2,9,20", "t = Transpose<perm=[0,2,1]>(x); y = MatMul(t, x)", 1, true},
	{"all axes reversed", "x=4,4,4", "t = Transpose(x); y = MatMul(x, t)", 2, false},
	{"conv", "x=2,3,9,9 w=9,3,3,3 b=9,1,1 r=2,9,7,7", "c = Conv(x, w); a = Add(c, b); s = Add(r, a); y = Clip(s, half, two)", 1, true},
	{"large conv, gated", "x=2,3,150,150 w=25,3,3,3 s=25,1,1", "c = Conv(x, w); e = Sigmoid(s); m = Mul(c, e); g = Sigmoid(m); y = Mul(c, g)", 1, false},
	{"large depthwise", "x=1,3,600,600 w=3,1,3,3 r=1,3,598,598", "c = Conv<group=3>(x, w); h = HardSwish(c); y = Add(h, r)", 1, false},
	{"large conv that is broadcast", "x=1,1,600,600 w=3,1,1,1 b=2,1,1,1", "c = Conv(x, w); h = Tanh(c); y = Mul(h, b)", 1, false},
	{"large conv, narrowed", "x=1,1,600,600 w=3,1,1,1", "c = Conv(x, w); h = Tanh(c); y = Cast<to=10>(h)", 1, false},
	{"conv and a row", "x=1,3,9,9 w=7,3,3,3 b=7", "c = Conv(x, w); y = Add(c, b)", 1, false},
	{"depthwise", "x=1,4,9,9 w=4,1,3,3 b=4", "c = Conv<group=4>(x, w, b); y = Clip(c, , half)", 1, false},
	{"batch norm", "x=2,3,9,9 w=5,3,3,3 g=5 b=5", "c = Conv(x, w); v = Abs(g); n = BatchNormalization(c, g, b, g, v); y = Relu(n)", 1, true},
	{"int8", "u8=9,24 u8w=24,70 u8z= s= b=70", "p = MatMulInteger(u8, u8w, u8z); c = Cast<to=1>(p); k = Mul(s, half); m = Mul(c, k); y = Add(b, m)", 1, false},
	{"int8 by channel", "u8=2,9,24 u8w=2,24,70 s=70", "p = MatMulInteger(u8, u8w); c = Cast<to=1>(p); y = Mul(c, s)", 1, false},
	{"signed codes", "x=2,3,40", "w = DequantizeLinear<axis=0, block_size=16>(int4, scales); y = MatMul(x, w)", 1, false},
	{"signed codes with zero points", "x=40", "w = DequantizeLinear<axis=0, block_size=16>(int4, scales, zeros4); y = MatMul(x, w)", 1, false},
	{"unsigned codes", "x=9,40", "w = DequantizeLinear<axis=-2, block_size=16>(uint4, scales); y = MatMul(x, w)", 1, false},
	{"codes on the left", "x=21,2", "w = DequantizeLinear<axis=0, block_size=16>(int4, scales); y = MatMul(w, x)", 2, false},
	{"codes in other blocks", "x=9,40", "w = DequantizeLinear<axis=0, block_size=8>(int4, scales); y = MatMul(x, w)", failing, false},
	{"codes with other zero points", "x=9,40", "w = DequantizeLinear<axis=0, block_size=16>(uint4, scales, zeros4); y = MatMul(x, w)", failing, false},
	{"attention", heads + "mask=2,1,1,7", scoresText + "c = Mul(s, half); m = Add(c, mask);" + mixText, 1, true},
	{"long attention", "q=1,400,1,8 k=1,300,1,8 v=1,300,1,4 mask=400,300", scoresText + "c = Div(s, two); m = Add(c, mask);" + mixText, 1, true},
	{"plain attention", "q=5,8 k=3,8,7 v=7,4", "s = MatMul(q, k); p = Softmax(s); y = MatMul(p, v)", 1, true},
	{"shared keys", "q=1,4,5,8 k=1,2,1,8,8", "e = Expand(k, groups); v = Reshape(e, merged); t = Transpose<perm=[0,1,3,2]>(v); s = MatMul(q, t); p = Softmax(s); y = MatMul(p, v)", 1, true},
	{"one query for shared keys", "q=1,4,1,8 k=1,2,1,8,8", "e = Expand(k, groups); v = Reshape(e, merged); t = Transpose<perm=[0,1,3,2]>(v); s = MatMul(q, t); p = Softmax(s); o = MatMul(p, v); y = Transpose<perm=[0,2,1,3]>(o)", 1, true},
	{"scaled keys", "q=1,4,5,8 k=1,2,1,8,8 f=1", "e = Expand(k, groups); v = Reshape(e, merged); t = Transpose<perm=[0,1,3,2]>(v); u = Mul(f, t); s = MatMul(q, u); p = Softmax(s); y = MatMul(p, v)", 1, true},
	{"keys scaled by a row", "q=5,8 k=7,8 f=7", "t = Transpose(k); u = Mul(t, f); s = MatMul(q, u); p = Softmax(s); y = MatMul(p, k)", 1, true},
	{"the shape of a copy", "k=1,2,1,8,8", "e = Expand(k, groups); v = Reshape(e, merged); y = Shape<start=1>(v)", 1, false},
	{"the shape of attention", heads, scoresText + "p = Softmax(s); o = MatMul(p, vt); t = Transpose<perm=[0,2,1,3]>(o); n = Shape(t); y = Reshape(t, n)", 3, false},
	{"experts on the left", "x=4,20,1 id=4,1", "i = Cast<to=7>(id); w = GatherND(stack, i); y = MatMul(w, x)", 2, false},
	{"experts for one matrix", "x=20,3 id=2,3", "w = Gather(stack, id); y = MatMul(w, x)", 1, false},
	{"transposed experts", "x=2,3,1,20 id=2,3", "w = Gather(stack, id); t = Transpose<perm=[0,1,3,2]>(w); y = MatMul(x, t)", 1, true},
	{"one expert", "x=2,3,5 id=", "w = Gather(stack, id); y = MatMul(x, w)", 1, true},
	{"rows of experts", "x=20,2 id=4,2", "j = Cast<to=7>(id); i = Clip(j, i0, i1); w = GatherND(stack, i); y = MatMul(w, x)", 3, false},
	{"experts out of range", "x=8,1 id=20", "w = Gather(w0, id); y = MatMul(w, x)", failing, false},
	{"split heads", "x=2,5,3,24", "q, k, v = Split<axis=3, num_outputs=3>(x);" + scoresText + "m = Mul(s, half);" + mixText, 1, true},
	{"guarded attention", "q=9,8 k=8,9 v=9,4", "s = MatMul(q, k); p = Softmax(s); n = IsNaN(p); w = Where(n, half, p); y = MatMul(w, v)", 1, true},
	{"the guard reversed", "q=9,8 k=8,9 v=9,4", "s = MatMul(q, k); p = Softmax(s); n = IsNaN(p); w = Where(n, p, half); y = MatMul(w, v)", 5, false},
	{"softmax along rows", "q=7,8 k=8,7 v=7,4", "s = MatMul(q, k); p = Softmax<axis=0>(s); y = MatMul(p, v)", 3, false},
	{"a mask that adds axes", "q=9,8 k=8,9 v=9,4 mask=2,9,9", "s = MatMul(q, k); m = Add(s, mask); p = Softmax(m); y = MatMul(p, v)", 4, false},
	{"keys of another depth", "q=7,8 k=9,7 v=7,4", "s = MatMul(q, k); p = Softmax(s); y = MatMul(p, v)", failing, false},
	{"rotary", "x=2,5,3,8 cos=1,1,5,8 sin=5,8", halvesText + "r = Concat<axis=-1>(n, a);" + rotateText, 1, false},
	{"rotary by one angle", "x=2,5,3,8 cos=5,1 sin=5,1", halvesText + "r = Concat<axis=-1>(n, a);" + rotateText, 8, false},
	{"rotary the other way", "x=2,5,3,8 cos=5,8 sin=5,8", halvesText + "r = Concat<axis=-1>(a, n);" + rotateText, 6, false},
	{"rms norm", "x=3,5,70", "s = Pow(x, two);" + rootText + "i = Reciprocal(r); n = Mul(x, i); y = Mul(gain, n)", 1, false},
	{"long rms norm", "x=2,5000", "c = Cast<to=1>(x); s = Mul(c, c);" + rootText + "i = Div(one, r); y = Mul(i, x)", 1, false},
	{"layer norm", "x=15,70", "u = ReduceMean(x, last); c = Sub(x, u); s = Pow(c, two);" + rootText + "n = Div(c, r); g = Mul(n, gain); y = Add(g, gain)", 1, false},
	{"norm of another value", "x=15,70 z=15,70", "s = Pow(z, two);" + rootText + "y = Div(x, r)", 3, false},
	{"norm of columns", "x=70,70", "s = Pow(x, two); m = ReduceMean(s, i0); e = Add(m, half); r = Sqrt(e); y = Div(x, r)", 5, false},
	{"bags", "t=9,62 id=50,20", "g = Gather(t, id); y = ReduceMean<keepdims=0>(g, i1)", 1, false},
	{"summed bags", "t=9,3 id=5,128", "g = Gather(t, id); y = ReduceSum(g, i1)", 1, false},
	{"sums of rows", "t=9,62 id=5,20", "g = Gather(t, id); y = ReduceSum(g, last)", 2, false},
	{"bags out of range", "t=2,62 id=5,20", "g = Gather(t, id); y = ReduceSum(g, i1)", failing, false},
	{"blocks", "x=3,4,70", blocksText + "p = Pad(b, pads); c = Concat<axis=0>(a, p); y = Gather(c, order)", 1, true},
	{"blocks of another shape", "x=3,2,6", blocksText + "y = Concat<axis=0>(a, b)", 1, false},
	{"too few blocks", "x=2,4,3", blocksText + "y = Concat<axis=0>(a, b)", failing, false},
	{"ragged blocks", "x=3,3,1", blocksText + "y = Concat<axis=0>(a, b)", failing, false},
	{"blocks picked twice", "x=3,4,70", blocksText + "c = Concat<axis=0>(a, b); y = Gather(c, twice)", 2, false},
	{"blocks joined twice", "x=3,4,70", blocksText + "y = Concat<axis=0>(a, b, a)", 3, false},
	{"blocks padded with ones", "x=3,4,70", blocksText + "p = Pad(b, pads, one); y = Concat<axis=0>(a, p)", 4, false},
	{"blocks padded in front", "x=3,4,70", blocksText + "p = Pad(b, front); y = Concat<axis=0>(a, p)", 4, false},
	{"blocks joined along rows", "x=3,4,70", blocksText + "p = Pad(b, pads); y = Concat<axis=1>(a, p)", 3, false},
}

// fusionGraph returns a case's graph and inputs. With odd, some elements are not finite.
func fusionGraph(inputs, nodes string, dtype tensor.DType, odd bool) (*ir.Graph, map[string]tensor.Value) {
	ints := func(values ...int64) *tensor.Tensor { return tensor.Of(values) }
	number := func(x float64) *tensor.Tensor { return tensor.FromValues(dtype, []float64{x}) }
	draw := func(shape ...int) *tensor.Tensor {
		return tensor.FromValues(dtype, tensor.Values[float32](onnxtext.Random(1, shape...)), shape...)
	}
	codes := func(dtype tensor.DType, rows int) *tensor.Tensor {
		return tensor.FromValues(dtype, rand.New(rand.NewPCG(3, 4)).Perm(rows*21), rows, 21)
	}
	weights := onnxtext.Weights{
		"int4": codes(tensor.Int4, 40), "uint4": codes(tensor.Uint4, 40), "zeros4": codes(tensor.Int4, 3), "scales": draw(3, 21),
		"half": number(0.5), "one": number(1), "two": number(2), "gain": draw(70), "stack": draw(9, 5, 20),
		"i0": ints(0), "i1": ints(1), "i4": ints(4), "i8": ints(8), "last": ints(-1), "groups": ints(1, 2, 2, 8, 8), "merged": ints(1, 4, 8, 8),
		"w0": draw(2, 5, 8), "b0": ints(0, 2, 1, 2), "s0": ints(2, 8, -1), "w1": draw(1, 5, 12), "b1": ints(2, 0, 1), "s1": ints(1, 12, -1),
		"pads": ints(0, 0, 0, 1, 0, 0), "front": ints(1, 0, 0, 0, 0, 0), "order": ints(3, 0, 2, 1), "twice": ints(0, 0, 1),
	}
	feed, names := map[string]tensor.Value{}, []string{}
	for seed, input := range strings.Fields(inputs) {
		name, sizes, _ := strings.Cut(input, "=")
		var shape []int
		for text := range strings.FieldsSeq(strings.ReplaceAll(sizes, ",", " ")) {
			shape = append(shape, op.Must(strconv.Atoi(text)))
		}
		rng, values, to := rand.New(rand.NewPCG(7, uint64(seed))), make([]float64, tensor.Count(shape)), dtype
		for i := range values {
			switch values[i] = rng.NormFloat64(); {
			case strings.HasPrefix(name, "id"):
				values[i], to = float64(rng.IntN(18)-9), tensor.Int32
			case strings.HasPrefix(name, "u8"):
				values[i], to = float64(rng.IntN(256)), tensor.Uint8
			case odd && rng.IntN(len(values)) < 4:
				values[i] = []float64{math.NaN(), math.Inf(1), math.Inf(-1), math.Copysign(0, -1), 3e38}[rng.IntN(5)]
			}
		}
		feed[name], names = tensor.FromValues(to, values, shape...), append(names, name)
	}
	text := fmt.Sprintf(`<ir_version: 8, opset_import: ["": 21]> g (%s) => (y) {%s}`, strings.Join(names, ","), strings.ReplaceAll(nodes, ";", "\n"))
	return onnxtext.MustParse(text, weights).Graph, feed
}

// interpret returns the bits of a graph's first output, with all NaNs alike, and counts the steps.
func interpret(g *ir.Graph, feed map[string]tensor.Value, pool *parallel.Pool) (result string, steps int) {
	values := maps.Clone(feed)
	for _, v := range g.Initializers {
		values[v.Name] = v.Weight.Load()
	}
	for _, n := range g.Nodes {
		env, bound := &op.Env{Context: context.Background(), Pool: pool}, op.Must(op.Bind(n))
		inputs := make([]tensor.Value, len(n.Inputs()))
		for i, v := range n.Inputs() {
			if env.Reused = append(env.Reused, pool != nil); v != nil {
				inputs[i] = values[v.Name]
			}
		}
		if steps++; bound.Fused != nil && bound.Fused.(*fusion).attempt(&op.Call{Env: env, Bound: bound, Inputs: inputs}) == nil {
			steps += len(bound.Fused.(*fusion).nodes) - 1
		}
		outputs, err := bound.Run(env, inputs)
		if err != nil {
			return err.Error(), failing
		}
		for i, v := range n.Outputs() {
			values[v.Name] = outputs[i]
		}
	}
	y := values[g.Outputs[0].Name].(*tensor.Tensor)
	floats := slices.Clone(tensor.Values[float32](y))
	for i, x := range floats {
		floats[i] = op.Either(math.IsNaN(float64(x)), float32(math.NaN()), x)
	}
	return fmt.Sprintf("%v with the CRC %08x: %v", y, crc32.ChecksumIEEE(recast.Slice[byte](floats)), floats[:min(len(floats), 20)]), steps
}

func TestFusionChangesNoBit(t *testing.T) {
	for _, c := range fusionCases {
		for _, dtype := range op.Either(c.halfToo, []tensor.DType{tensor.Float32, tensor.Float16, tensor.BFloat16}, []tensor.DType{tensor.Float32}) {
			for _, odd := range []bool{false, true} {
				g, feed := fusionGraph(c.inputs, c.nodes, dtype, odd)
				want, _ := interpret(g, feed, nil)
				Fuse(g)
				got, steps := interpret(g, feed, parallel.New(3))
				if got != want {
					t.Errorf("%s, %v: got %.200s, want %.200s", c.name, dtype, got, want)
				}
				if steps != c.steps && (dtype != tensor.BFloat16 || c.name != "blocks") {
					t.Errorf("%s, %v: %d steps, want %d", c.name, dtype, steps, c.steps)
				}
			}
		}
	}
}

func TestFusionHidesNoOutput(t *testing.T) {
	for _, c := range fusionCases {
		plain, feed := fusionGraph(c.inputs, c.nodes, tensor.Float32, false)
		for i := 0; i < len(plain.Nodes) && c.steps != failing; i++ {
			g := plain.Clone()
			g.Outputs = slices.Insert(g.Outputs, 0, g.Nodes[i].Output(0))
			want, _ := interpret(g, feed, nil)
			Fuse(g)
			if got, _ := interpret(g, feed, nil); got != want {
				t.Errorf("%s: %s is %.200s, want %.200s", c.name, g.Outputs[0].Name, got, want)
			}
		}
	}
}
