package transform_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
	"github.com/onnxsplit/onnxsplit/partition"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// cutEveryFactor cuts the last node of g along each of its factors at random points, compares with
// the uncut graph, and returns how many factors there were.
func cutEveryFactor(t *testing.T, random *rand.Rand, g *ir.Graph, inputs feed) (cut int) {
	t.Helper()
	n := g.Nodes[len(g.Nodes)-1]
	// No operator slices or joins the narrowest types, so those can be cut only as weights.
	narrow := func(v *ir.Value) bool {
		return v.Type.DType != tensor.Undefined && !ops.Accepts("Concat", n.Opset, 0, v.Type.DType)
	}
	if slices.ContainsFunc(g.Outputs, narrow) {
		return 0
	}
	for _, v := range g.Inputs {
		if narrow(v) {
			g.Initialize(v, tensor.Constant(inputs[v.Name].(*tensor.Tensor)))
			delete(inputs, v.Name)
		}
	}
	g.Inputs = slices.DeleteFunc(g.Inputs, narrow)
	r, want := request(t, g, inputs), run(t, g, inputs)
	for _, factor := range r.Facts.Factors(n) {
		for _, runs := range []ops.Along{{Outer: 1}, {Outer: 2}, {Outer: 3}, {Outer: 3, Lead: 1}} {
			outer := runs.Outer
			m, steps := partition.Member{Node: n, Factor: factor, Outer: outer, Lead: runs.Lead}, factor.Size/outer
			if !m.Valid() || m.Obstacle(r.Facts) != "" {
				continue
			}
			if outer == 1 {
				cut++
			}
			for range 3 {
				points := append(random.Perm(steps - 1)[:1+random.IntN(min(steps-1, 4))], -1, steps-1)
				slices.Sort(points)
				var shares []int
				for i := range points[1:] {
					shares = append(shares, points[i+1]-points[i])
				}
				what := fmt.Sprintf("%s in runs %v, cut into %v", factor.Name, runs, shares)
				plan := planFor(r, m, shares...)
				plan.Width = []int{1, len(shares)}[random.IntN(2)]
				placed := rewrite(t, r, plan)
				wantSame(t, what, want, run(t, placed.Graph, inputs))
				wantSame(t, what+", in stages", want, runStages(t, placed, inputs))
			}
		}
	}
	return cut
}

// randomInputs are positive and few, so that there are ties and every logarithm is defined.
func randomInputs(random *rand.Rand, g *ir.Graph) feed {
	inputs := feed{}
	for _, v := range g.Required() {
		shape := make([]int, len(v.Type.Shape))
		for i, d := range v.Type.Shape {
			if shape[i], _ = d.Int(); !d.IsConst() {
				shape[i] = 2
			}
		}
		values := make([]float64, tensor.Count(shape))
		for i := range values {
			values[i] = float64(random.IntN(4))
			if v.Type.DType.IsFloat() {
				values[i] = 0.7 + values[i]/5
			}
		}
		inputs[v.Name] = tensor.FromValues(v.Type.DType, values, shape...)
	}
	return inputs
}

// operator is a node with the opsets to try it at, and the number of factors that it has.
type operator struct {
	inputs, nodes string
	opsets        []int
	factors       int
}

var operators = []operator{
	{"float[4,6] a, float[6] b", "y = Add(a, b)", []int{7, 21}, 2},
	{"float[N,1,6] a, float[4,1] b", "y = Mul(a, b)", []int{7, 21}, 2},
	{"bool[4,1] c, float[6] a, float b", "y = Where(c, a, b)", []int{9, 21}, 2},
	{"float[4,6] a", "y = Erf(a)", []int{9, 21}, 2},
	{"float[4,6] a", "y = Cast<to=10>(a)", []int{7, 21}, 2},
	{"float[4,6,3] a", "y = Transpose<perm=[2,0,1]>(a)", []int{7, 21}, 3},
	{"float[N,24] a", "s = Constant<value=int64[4]{0,2,3,-1}>() y = Reshape(a, s)", []int{7, 21}, 3},
	{"float[N,4,6] a", "n = Shape<end=1>(a) k = Constant<value=int64[1]{24}>() s = Concat<axis=0>(n, k) y = Reshape(a, s)", []int{15, 21}, 2},
	{"float[2,3,4] a", "y = Flatten<axis=1>(a)", []int{7, 21}, 3},
	{"float[4,1,6] a", "y = Squeeze<axes=[1]>(a)", []int{7, 12}, 2},
	{"float[4,6] a", "k = Constant<value=int64[1]{1}>() y = Unsqueeze(a, k)", []int{13, 21}, 2},
	{"float[4,1] a", "s = Constant<value=int64[3]{3,1,6}>() y = Expand(a, s)", []int{8, 21}, 3},
	{"float[4,18] a", "y = Slice<starts=[6], ends=[12], axes=[1]>(a)", []int{7, 9}, 2},
	{"float[4,18] a", "s = Constant<value=int64[1]{-6}>() e = Constant<value=int64[1]{99}>() k = Constant<value=int64[1]{-1}>() y = Slice(a, s, e, k)", []int{10, 21}, 2},
	{"float[N,12] a", "s = Constant<value=int64[1]{-11}>() e = Constant<value=int64[1]{99}>() k = Constant<value=int64[1]{1}>() p = Constant<value=int64[1]{2}>() y = Slice(a, s, e, k, p)", []int{10, 21}, 1},
	{"float[N,12] a", "s = Constant<value=int64[1]{0}>() e = Constant<value=int64[1]{-1}>() k = Constant<value=int64[1]{1}>() p = Constant<value=int64[1]{3}>() y = Slice(a, s, e, k, p)", []int{21}, 1},
	{"float[N,12] a", "s = Constant<value=int64[1]{2}>() e = Constant<value=int64[1]{99}>() k = Constant<value=int64[1]{1}>() y = Slice(a, s, e, k, s)", []int{21}, 0},
	{"float[3,4] x, float[3,5] r, float[5,12,4] u, float[5,12] b, float[5,4,6] d, float[5,4] c",
		`y = com.microsoft.MoE<k=2, activation_type="swiglu", swiglu_fusion=1>(x, r, u, b, d, c)`, []int{21}, 2},
	{"float[3,4] x, float[3,5] r, float[5,12,4] u, float[5,12] b, float[5,4,6] d", `y = com.microsoft.MoE<k=2, activation_type="geglu", swiglu_fusion=2>(x, r, u, b, d)`, []int{21}, 2},
	{"float[N,8] x, float[N,3] r, uint8[3,12,4] u, uint8[3,12,4] v, float[3,12] s, uint8[3,8,6] d, float[3,8] t, uint8[3,6] z",
		`y = com.microsoft.QMoE<k=2, activation_type="silu">(x, r, u, s, , d, t, , v, s, s, , , z)`, []int{21}, 1},
	{"float[4,6] a, float[4,2] b", "y = Concat<axis=1>(a, b)", []int{7, 21}, 1},
	{"float[4,18] a", "y, z = Split<axis=1, split=[12,6]>(a)", []int{7, 12}, 2},
	{"float[N,20] a", "y, z, v = Split<axis=1, split=[12,4,4]>(a)", []int{7, 12}, 2},
	{"float[N,20] a", "y = Slice<starts=[0], ends=[12], axes=[1]>(a)", []int{9}, 2},
	{"float[N,20] a", "y = Slice<starts=[12], ends=[16], axes=[1]>(a)", []int{9}, 2},
	{"float[N,20] a", "y = Slice<starts=[-4], ends=[99], axes=[1]>(a)", []int{9}, 2},
	{"float[1,2,48] q, float[1,3,3,4] p", "l = Constant<value=int32[1]{4}>() n = Constant<value=int32{5}>() " +
		"y, z = com.microsoft.GroupQueryAttention<num_heads=6, kv_num_heads=3>(q, , , p, p, l, n)", []int{21}, 1},
	{"float[4,12] a", "y, z = Split<axis=1, num_outputs=2>(a)", []int{18, 21}, 2},
	{"float[3,6,4] t, int64[2,4] i", "y = Gather<axis=1>(t, i)", []int{7, 10, 11, 21}, 5},
	{"float[3,2,5] t, int32[N] i", "y = Gather<axis=-1>(t, i)", []int{8, 21}, 3},
	{"float[4,4,6,3] t, int64[N,2] i", "y = GatherND(t, i)", []int{11, 21}, 2},
	{"float[2,4,6] t, int64[2,3,1] i", "y = GatherND<batch_dims=1>(t, i)", []int{12, 21}, 1},
	{"float[2,4,6] a, float[6,9] b", "y = MatMul(a, b)", []int{7, 21}, 4},
	{"float[6] a, float[2,6,4] b", "y = MatMul(a, b)", []int{7, 21}, 3},
	{"float16[4,12] a, float16[12,4] b", "y = MatMul(a, b)", []int{9, 21}, 3},
	{"int32[4,6] a, int32[6,4] b", "y = MatMul(a, b)", []int{9, 21}, 3},
	{"float[6,4] a, float[9,6] b, float[9] c", "y = Gemm<transA=1, transB=1, alpha=0.5, beta=3.0>(a, b, c)", []int{7, 11, 21}, 3},
	{"float[4,6] a, float[6,4] b, float[4,1] c", "y = Gemm(a, b, c)", []int{9, 21}, 3},
	{"uint8[4,6] a, int8[6,4] b, uint8 az, int8[4] bz", "y = MatMulInteger(a, b, az, bz)", []int{10, 21}, 3},
	{"uint8[2,4,6] a, float as, uint8 az, int8[6,4] b, float[4] bs, int8[4] bz, float ys, uint8 yz", "y = QLinearMatMul(a, as, az, b, bs, bz, ys, yz)", []int{10, 21}, 4},
	{"int8[4,6] q, float[6] s, int8[6] z", "y = DequantizeLinear<axis=1>(q, s, z)", []int{13, 21}, 2},
	{"int4[3,12] q, float[3,6] s, int4[3,6] z", "y = DequantizeLinear<axis=1, block_size=2>(q, s, z)", []int{21}, 2},
	{"float[2,3,5,5] x, float[6,3,3,3] w, float[6] b", "y = Conv<pads=[1,1,1,1]>(x, w, b)", []int{7, 22}, 2},
	{"float[N,8,7] x, float[12,2,3] w, float[12] b", "y = Conv<group=4, strides=[2]>(x, w, b)", []int{7, 22}, 2},
	{"float[2,6,4,4] x", "y = MaxPool<kernel_shape=[2,2]>(x)", []int{7, 22}, 2},
	{"float[2,6,4] x, float[6] s, float[6] b, float[6] m, float[6] v", "y = BatchNormalization(x, s, b, m, v)", []int{9, 21}, 3},
	{"float[4,3,6] x, float[6] s, float[6] b", "y = LayerNormalization(x, s, b)", []int{17, 21}, 2},
	{"float[2,4,5] x, float[4,3,2] w, float[3] b", "y = ConvTranspose<strides=[2]>(x, w, b)", []int{7, 22}, 2},
	{"float[N,6,5] x, float[6,2,2] w, float[6] b", "y = ConvTranspose<group=3>(x, w, b)", []int{7, 22}, 2},
	{"uint8[N,4,5] x, float s, uint8 z, int8[8,1,2] w, float[8] ws, int8[8] wz, int32[8] b", "y = QLinearConv<group=4>(x, s, z, w, ws, wz, s, z, b)", []int{10}, 2},
	{"uint8[2,4,6] a, uint8[2,6,4] b, uint8[4] az, uint8[2,1,4] bz", "y = MatMulInteger(a, b, az, bz)", []int{10}, 4},
	{"float[2,12,3] x, float[12] s, float[12] b", "y = GroupNormalization<num_groups=4>(x, s, b)", []int{21}, 2},
	{"float[2,4,6] a, float[1,6,3,3] b", `y = Einsum<equation="bij,bjkk->kib">(a, b)`, []int{12}, 3},
	{"float[3,48] a, uint8[6,3,8] b, float[18] s, uint8[6,2] z, float[6] c", "y = com.microsoft.MatMulNBits<K=48, N=6, block_size=16>(a, b, s, z, , c)", []int{21}, 2},
	{"float[N,96] a, uint8[5,6,8] b, float[30] s, uint8[15] z, float[5] c", "y = com.microsoft.MatMulNBits<K=96, N=5, block_size=16>(a, b, s, z, , c)", []int{21}, 2},
	{"float[N,48] a, uint8[5,3,16] b, float[5,3] s, uint8[5,3] z", "y = com.microsoft.MatMulNBits<K=48, N=5, bits=8, block_size=16>(a, b, s, z)", []int{21}, 2},
	{"float[N,3,24] q, float[N,3,12] k, float[N,3,6] v, float[6,3,3] m", "y, z = Attention<q_num_heads=6, kv_num_heads=3>(q, k, v, m)", []int{23}, 1},
	{"float[2,3,12] x, float[2,3,2] c, float[2,3,2] s", "y = RotaryEmbedding<num_heads=3>(x, c, s)", []int{23}, 1},
	{"float[N,3,5] x, float[5,24] w, float[24] b, float[2,N,4,3,2] p", "y, z = com.microsoft.Attention<num_heads=4>(x, w, b, , p)", []int{21}, 1},
	{"float[N,3,8] q, float[N,5,8] k, float[24] b", "y = com.microsoft.MultiHeadAttention<num_heads=4>(q, k, k, b)", []int{21}, 2},
	{"float[6,4] x, float[3,4] u", "i = Constant<value = int64[3,1] {5, -6, 5}>() y = ScatterND<reduction=\"add\">(x, i, u)", []int{16, 21}, 2},
	{"float[1,2,24] q, float[1,2,12] k, float[1,3,3,4] p, float[6] s", "l = Constant<value=int32[1]{4}>() n = Constant<value=int32{5}>() " +
		"y, z = com.microsoft.GroupQueryAttention<num_heads=6, kv_num_heads=3>(q, k, k, p, p, l, n, , , , , s)", []int{21}, 1},
	{"uint8[4,6] a, uint8[6] b, float s, uint8 z", "y = com.microsoft.QLinearAdd(a, s, z, b, s, z, s, z)", []int{21}, 2},
	{"uint8[4,6] a, uint8[4,2] b, float s, uint8 z", "y = com.microsoft.QLinearConcat<axis=1>(s, z, a, s, z, b, s, z)", []int{21}, 1},
	{"uint8[4,6] a, float s, uint8 z, int8[9,6] b, float[9] bs, int8[9] bz, int32[9] c", "y = com.microsoft.QGemm<transB=1>(a, s, z, b, bs, bz, c, s, z)", []int{21}, 2},
	{"uint8[4,6] a, float s, uint8 z, int8[6,9] b, float[9] bs, int8[9] bz", "y = com.microsoft.MatMulIntegerToFloat(a, b, s, bs, z, bz, bs)", []int{21}, 2},
	{"float[4,6] a, int8[6,9] b, float[9] bs, int8[9] bz", "y = com.microsoft.DynamicQuantizeMatMul(a, b, bs, bz, bs)", []int{21}, 1},
	{"uint8[N,3,5] x, int8[5,24] w, float[24] b, float s, float[24] ws, int8[24] wz", "y = com.microsoft.QAttention<num_heads=4>(x, w, b, s, ws, , , wz)", []int{21}, 1},
	{"float[2,8,7] x, float[12,2,3] w, float[12] b, float[2,12,5] r", `y = com.microsoft.FusedConv<group=4, activation="Tanh">(x, w, b, r)`, []int{21}, 3},
	{"float[4,6] a, float[6,4] b, float[4] c", `y = com.microsoft.FusedGemm<activation="Tanh">(a, b, c)`, []int{21}, 2},
	{"uint8[5,48] t, int64[3] i, float[5,6] s, uint8[5,3] z", "y = com.microsoft.GatherBlockQuantized<block_size=16>(t, i, s, z)", []int{21}, 2},
	{"int4[5,48] t, int64[N] i, float[5,3] s", "y = com.microsoft.GatherBlockQuantized<block_size=16>(t, i, s)", []int{21}, 2},
	{"float[4,6,3] x", "y = Softmax<axis=1>(x)", []int{8, 11, 13, 21}, 3},
	{"float16[4,6] x", "y = LogSoftmax<axis=1>(x)", []int{8, 21}, 2},
	{"float[4,9] x", "y = ArgMax<axis=1, keepdims=0>(x)", []int{11, 21}, 2},
	{"int32[9,4] x", "y = ArgMin<axis=0, select_last_index=1>(x)", []int{12, 21}, 2},
	{"float[4,9] x", "k = Constant<value=int64[1]{4}>() y, z = TopK(x, k)", []int{11, 21}, 2},
	{"float[9,2] x", "k = Constant<value=int64[1]{7}>() y, z = TopK<axis=0, largest=0>(x, k)", []int{11, 21}, 2},
	{"int64[4,6] x", "y = ReduceMax<axes=[1]>(x)", []int{12, 17}, 2},
	{"int32[4,6] x", "y = ReduceSum(x)", []int{8, 21}, 2},
	{"float[4,3,6] a", `p = Constant<value=int64[6]{0,1,0,0,2,0}>() y = Pad<mode="reflect">(a, p)`, []int{11, 21}, 2},
	{"float[4,3,6] a", "r = Constant<value=int64[3]{1,2,1}>() y = Tile(a, r)", []int{9, 21}, 2},
	{"float[2,4,3,3] a", `s = Constant<value=float[4]{1,1,2,1.5}>() y = Resize<mode="linear">(a, , s)`, []int{13, 21}, 2},
	{"float[3,4,4] a", "y = Trilu(a)", []int{14, 21}, 1},
	{"float[3,4,2,2] a", "y = DepthToSpace<blocksize=2>(a)", []int{7, 21}, 1},
	{"float[3,4,5,5] a, float[3,2,2,2] b", "y = GridSample(a, b)", []int{16, 21}, 2},
	{"float[3,4,2] a, float[2,8,2] w, float[2,8,2] r, float[2,4,2] h", `y, z = LSTM<direction="bidirectional">(a, w, r, , , h)`, []int{7, 21}, 1},
	{"float[4,3,2] a, float[1,6,2] w, float[1,6,2] r, float[4,1,2] h", "y, z = GRU<layout=1>(a, w, r, , , h)", []int{14, 21}, 1},
}

// reductions lists each Reduce operator with its axes as an attribute, and as an input.
func reductions() (rows []operator) {
	for _, op := range strings.Fields("Sum Mean Prod Max Min L1 L2 SumSquare LogSum LogSumExp") {
		for _, dtype := range []string{"float", "float16"} {
			inputs := dtype + "[N,4,3,6] x"
			rows = append(rows,
				operator{inputs, "y = Reduce" + op + "<axes=[1,3], keepdims=0>(x)", []int{8, 12}, 3},
				operator{inputs, "k = Constant<value=int64[1]{-1}>() y = Reduce" + op + "(x, k)", []int{18, 21}, 3})
		}
	}
	return rows
}

func TestCuttingAnyFactorAnywhereChangesNothing(t *testing.T) {
	for i, row := range slices.Concat(operators, reductions()) {
		for _, opset := range row.opsets {
			t.Run(fmt.Sprintf("%s at %d", row.nodes[strings.LastIndex(row.nodes, " = ")+3:], opset), func(t *testing.T) {
				outputs := "float[] y"
				if strings.Contains(row.nodes, "y, z") {
					outputs += ", float[] z"
				}
				g := parse(opset, fmt.Sprintf("g (%s) => (%s) { %s }", row.inputs, outputs, row.nodes), nil)
				random := rand.New(rand.NewPCG(uint64(i), uint64(opset)))
				if cut := cutEveryFactor(t, random, g, randomInputs(random, g)); cut != row.factors {
					t.Errorf("%d factors were cut, want %d", cut, row.factors)
				}
			})
		}
	}
}
