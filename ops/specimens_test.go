package ops_test

import (
	"context"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/onnxsplit/onnxsplit/internal/testaid/onnxtext"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
	"github.com/onnxsplit/onnxsplit/ops/internal/op"
	"github.com/onnxsplit/onnxsplit/ops/internal/optest"
	"github.com/onnxsplit/onnxsplit/runtime"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// specimens has a valid node of each operator that plainOperands and the recorded cases do not serve. Each spells out
// the attributes that hold numbers, so that a test can change them. specimenOperand says what the
// names of the operands mean.
const specimens = `
y = AffineGrid<align_corners=1>(f_2_2_3, is_2_1_3_4)
y = ArgMax<axis=1>(f_2_3_4)
y = ArgMin<axis=2, keepdims=0>(f_2_3_4)
y, k, v, s = Attention<q_num_heads=2, kv_num_heads=2, is_causal=1, softcap=1.0>(f_1_3_8, f_1_5_8, f_1_5_8, f_3_5)
y = Attention(f_1_2_3_4, f_1_2_5_4, f_1_2_5_4, , , , is_2)
y = AveragePool<kernel_shape=[2,3], strides=[1,2], dilations=[1,1], pads=[1,1,1,1], ceil_mode=1>(f_2_3_4_5)
y = AveragePool<kernel_shape=[2,3], strides=[1,2], dilations=[1,1], pads=[1,1,1,1], count_include_pad=1>(d_2_3_4_5)
y = BatchNormalization(f_2_3_4, f_3, f_3, f_3, f_3)
y, m, v = BatchNormalization<training_mode=1>(f_2_3_4, f_3, f_3, f_3, f_3)
y = BitCast<to=6>(f_2_3)
y = BitShift<direction="LEFT">(u_2_3, u_3)
y = BlackmanWindow(n_4)
y, s = CausalConvWithState<dilation=2, activation="silu">(f_2_3_4, f_3_1_3, f_3, f_2_3_4)
y = Cast<to=8>(f_2_3)
y = CenterCropPad<axes=[0,1]>(f_2_3_4, is_3_2)
y = Clip(f_2_3, x_0, x_1)
y = Col2Im<strides=[1,1], dilations=[1,1], pads=[0,0,0,0]>(f_1_4_6, is_3_4, is_2_2)
y = Compress<axis=1>(f_2_3_4, b_3)
y = Concat<axis=1>(f_2_3_4, f_2_5_4)
s = SequenceConstruct(f_2_3, f_2_3) y = ConcatFromSequence<axis=1, new_axis=1>(s)
y = Constant<value_int=3>()
y = ConstantOfShape(is_2_3)
y = Conv<strides=[1,2], dilations=[1,1], pads=[1,1,1,1], group=1>(f_2_3_4_5, f_6_3_3_3, f_6)
y = Conv<strides=[1,2], dilations=[1,1], pads=[1,1,1,1], group=3>(f_2_3_4_5, f_3_1_2_2)
y = Conv<strides=[1], dilations=[1], auto_pad="SAME_UPPER">(d_2_3_5, d_4_3_2)
y = ConvInteger<strides=[1], dilations=[1], pads=[1,1]>(u_2_3_5, u_4_3_2)
y = ConvTranspose<strides=[1,2], dilations=[1,1], pads=[1,1,1,1], output_padding=[0,1], group=1>(f_2_3_4_5, f_3_6_3_3)
y = ConvTranspose<strides=[2], dilations=[1], output_shape=[9]>(f_2_3_4, f_3_6_3)
y = CumProd(f_2_3_4, n_1)
y = CumSum<reverse=1>(f_2_3_4, n_1)
y = DFT(f_3_4_2, n_5, n_1)
y = DFT<inverse=1, onesided=1>(f_3_4_2)
y = DeformConv<strides=[1], dilations=[1], pads=[0,0], group=1, offset_group=1>(f_1_3_5, f_6_3_2, f_1_2_4)
y = DepthToSpace<blocksize=2>(f_2_4_3_5)
y = DequantizeLinear<axis=1, block_size=3>(u_3_4, f_3_2)
y = DequantizePacked<format="gguf:q4_0", shape=[2,32]>(u_36)
y = Det(f_2_3_3)
y = ImageDecoder<pixel_format="BGR">(u_9)
y, s, z = DynamicQuantizeLinear(f_2_3)
y = Einsum<equation="bij,bjk,bk->bi">(f_2_3_4, f_2_4_5, f_2_5)
y = Expand(f_2_1, is_4_2_3)
y = EyeLike<k=1>(f_2_3)
y = Flatten<axis=1>(f_2_3_4)
y, h = GRU<hidden_size=2>(f_3_4_5, f_1_6_5, f_1_6_2)
y = Gather<axis=1>(f_2_3_4, i_5)
y = GatherElements<axis=2>(f_2_3_4, i_2_3_5)
y = GatherND<batch_dims=1>(f_2_3_4, i_2_5_1)
y = GeGLU(f_2_3, f_2_3)
y = Gemm<transB=1>(f_2_3, f_4_3, f_4)
y = GlobalLpPool<p=2>(f_2_3_4)
y = GridSample<mode="cubic", padding_mode="reflection">(f_1_3_4_5, f_1_6_7_2)
y = GroupedMatMul<transB=1>(f_3_4, f_2_5_4, i_3_2, f_2_5)
y = GroupNormalization<num_groups=2>(f_3_4_5, f_4, f_4)
y = HammingWindow(n_4)
y = HannWindow<periodic=0>(n_4)
y = If(b_1) <then_branch = t () => (a) { a = Neg(f_2_3) }, else_branch = e () => (b) { b = Abs(f_2_3) }>
y = InstanceNormalization(f_2_3_4, f_3, f_3)
y = LRN<size=3>(f_2_3_4_5)
y, h, c = LSTM<hidden_size=2, clip=1.0>(f_3_4_5, f_1_8_5, f_1_8_2)
"", y = LSTM(f_3_4_5, f_1_8_5, f_1_8_2, , i_4)
y, m, v = LayerNormalization<axis=2>(f_2_3_4, f_4)
y = Loop(n_2, ) <body = b (i, go) => (on, row) { on = Less(i, n_1) row = Neg(f_2_3) }>
y, s, t = LinearAttention<q_num_heads=2, kv_num_heads=2, v_num_heads=4, scale=0.5>(f_2_3_4, f_2_3_4, f_2_3_12, f_2_4_2_3, f_2_3_8, f_2_3_4)
y = LogCumSumExp<axis=1>(f_2_3_4)
y = LpPool<kernel_shape=[2], strides=[1], dilations=[1], pads=[1,1], p=2>(f_2_3_4)
y = MatMul(f_2_3_4, f_4_5)
y = MatMul(d_2_3_4, d_2_4_5)
y = MatMulInteger(u_2_3_4, u_2_4_5)
y = MaxPool<kernel_shape=[2,3], strides=[1,2], dilations=[1,1], pads=[1,1,1,1]>(f_2_3_4_5)
y = MaxPool<kernel_shape=[2,3], strides=[1,2], dilations=[1,1], auto_pad="SAME_UPPER">(f_2_3_4_5)
y, i = MaxPool<kernel_shape=[2,3], strides=[1,2], dilations=[1,1], pads=[1,1,1,1], storage_order=1>(f_2_3_4_5)
y = MaxRoiPool<pooled_shape=[2,2], spatial_scale=1.0>(f_2_3_4_6, f_7_5)
y = MaxUnpool<kernel_shape=[2], strides=[2], pads=[0,0]>(f_2_3_4, i_2_3_4)
y = MeanVarianceNormalization<axes=[0,2]>(f_2_3_4)
y = MelWeightMatrix(n_3, n_16, n_8000, x_0, x_4000)
y = Multinomial<sample_size=4>(f_2_3)
y = NegativeLogLikelihoodLoss<ignore_index=7>(f_2_3_4, i_2_4)
y = NonMaxSuppression(f_2_5_4, f_2_3_5, n_2, x_1)
y = Not(b_2_3)
y = OneHot<axis=1>(i_3_4, n_5, f_2)
o = Optional(f_2_3) y = OptionalGetElement(o)
y = Pack<bits=3, axis=0, output_type=12>(u_5_2)
y = Pack<radix=3, group_size=5>(u_2_7)
y = Pad(f_2_3, is_1_0_0_1)
y = Pad<mode="reflect">(f_2_3, is_1_1, , is_1)
y = QLinearConv<strides=[1], dilations=[1], pads=[1,1]>(u_2_3_5, x_1, u, u_4_3_2, x_1, u, x_1, u)
y = QLinearMatMul(u_2_3, x_1, u, u_3_4, x_1, u, x_1, u)
y = QuantizeLinear<axis=1, block_size=3>(f_3_4, f_3_2)
y = RMSNormalization<axis=2>(f_2_3_4, f_4)
y, h = RNN<hidden_size=2>(f_3_4_5, f_1_2_5, f_1_2_2)
y = RandomNormal<shape=[2,3]>()
y = RandomUniform<shape=[2,3]>()
y = Range(n_1, n_7, n_2)
y = Range(x_1, x_7, x_2)
y = ReduceLogSumExp(f_2_3_4, is_1)
y = ReduceSum<keepdims=0>(f_2_3_4, is_0_2)
y = RegexFullMatch<pattern="a*">(s_2_3)
y = Reshape<allowzero=1>(f_2_3_4, is_6_4)
y = Resize<mode="cubic", antialias=1, cubic_coeff_a=-0.5>(f_2_3, , xs_2_1)
y = Resize<mode="linear", axes=[0,1], keep_aspect_ratio_policy="not_larger">(f_2_3_4, , , is_4_5)
y = Resize<mode="linear", coordinate_transformation_mode="tf_crop_and_resize">(f_2_3, xs_0_0_1_1, , is_4_5)
y = Resize<coordinate_transformation_mode="align_corners">(f_2_3, , , is_4_5)
y = ReverseSequence<batch_axis=1, time_axis=0>(f_2_3_4, i_3)
y = RoiAlign<output_height=2, output_width=2, sampling_ratio=2, spatial_scale=1.0>(f_2_3_5_6, f_7_4, i_7)
y = RoiAlign<output_height=2, output_width=2, spatial_scale=1.0, mode="max">(f_2_3_5_6, f_7_4, i_7)
y = RotaryEmbedding<num_heads=2, rotary_embedding_dim=4>(f_1_3_8, f_5_2, f_5_2, i_1_3)
y = STFT(f_2_7_1, n_2, , n_4)
z, y = Scan(f_3, f_4_3) <num_scan_inputs=1, scan_input_axes=[0], body = b (s, c) => (t, t) { t = Add(s, c) }>
y = Scatter<axis=1>(f_2_3, i_2_4, f_2_4)
y = ScatterElements<axis=1, reduction="add">(f_2_3, i_2_4, f_2_4)
y = ScatterElements<axis=1, reduction="mean">(i_2_3, i_2_2, i_2_2)
y = ScatterND(f_2_3, i_4_1, f_4_3)
s = SequenceConstruct(f_2_3, f_4) y = SequenceAt(s, n_1)
y = SequenceEmpty<dtype=1>()
s = SequenceConstruct(f_2_3, f_4) y = SequenceErase(s, n_1)
s = SequenceConstruct(f_2_3, f_4) y = SequenceInsert(s, f_5, n_1)
s = SequenceConstruct(f_2_3, f_4) y = SequenceLength(s)
s = SequenceConstruct(f_2_3, f_4) y = SequenceMap(s) <body = b (item) => (r) { r = Neg(item) }>
y = Shape<start=1, end=2>(f_2_3_4)
y = Slice(f_2_3_4, is_0_1, is_2_3, is_1_2, is_1_1)
y = Softmax<axis=1>(f_2_3_4)
y = SoftmaxCrossEntropyLoss(f_2_3_4, i_2_4)
y = SpaceToDepth<blocksize=2>(f_2_3_4_6)
y, z = Split<axis=1>(f_2_3_4, is_1_2)
y = SplitToSequence<axis=1>(f_2_3_4, n_2)
y = Squeeze(f_2_1_3, is_1)
y = StringConcat(s_2_3, s_3)
y = StringNormalizer(s_3)
y, n = StringSplit<maxsplit=1, delimiter="a">(s_2_3)
y = SwiGLU(f_2_3, f_2_3)
y = TensorScatter<axis=1>(f_2_5_4, f_2_3_4, i_2)
y = TfIdfVectorizer<min_gram_length=1, max_gram_length=2, max_skip_count=1, pool_int64s=[1,0,1], ngram_counts=[0,1], ngram_indexes=[1,0]>(i_2_4)
y = Tile(f_2_3, is_2_4)
y, i = TopK<axis=1>(f_2_3_4, is_2)
y = Transpose<perm=[2,0,1]>(f_2_3_4)
y = Trilu(f_2_3_4, n_1)
y, i, j, n = Unique<axis=1>(f_2_3_4)
y = Unpack<radix=3, group_size=5, axis=1>(u_2_2, n_7)
y = Unsqueeze(f_2_3, is_1)
y = Upsample<mode="linear">(f_2_3, xs_2_1)
y = Where(b_2_3, f_3, f_2_1)
y = ai.graphcore.BSMatMul<matrix_dims=[2,4,6], block_size=[1,2,3], sparsity_mask=[1,1,0,1]>(f_2_4, f_3_6)
n = Cast<to=12>(i_2) y, l, s = ai.graphcore.CtcBeamSearchDecoder<blank=0, beam_width=3, top_paths=2>(f_3_2_4, n)
y, h = ai.onnx.preview.training.Adagrad(x_1, n_1, f_2_3, f_2_3, f_2_3)
y, v, h = ai.onnx.preview.training.Adam(x_1, n_1, f_2_3, f_2_3, f_2_3, f_2_3)
y = ai.onnx.preview.FlexAttention<scale=0.5, score_mod=m (p) => (r) { r = Tanh(p) }>(f_1_4_3_2, f_1_2_5_2, f_1_2_5_3)
y, v = ai.onnx.preview.training.Momentum<alpha=0.5, beta=0.5>(x_1, n_1, f_2_3, f_2_3, f_2_3)
y = com.microsoft.nchwc.AveragePool<kernel_shape=[2,2], strides=[1,2], pads=[1,0,0,0]>(f_1_16_3_4)
y = com.microsoft.nchwc.Conv<group=1, strides=[1,2], pads=[1,0,0,0]>(f_1_16_3_4, f_32_16_2_2, f_32)
y = com.microsoft.nchwc.GlobalAveragePool(f_1_16_3_4)
y = com.microsoft.nchwc.GlobalMaxPool(f_1_16_3_4)
y = com.microsoft.nchwc.MaxPool<kernel_shape=[2,2], strides=[1,2], pads=[1,0,0,0]>(f_1_16_3_4)
y = com.microsoft.nchwc.ReorderInput<channels_last=1>(f_1_2_3_4)
y = com.microsoft.nchwc.ReorderOutput<channels=12>(f_1_16_3_4)
y = com.microsoft.nchwc.Upsample<scales=[1,1,2,3]>(f_1_16_3_4)
y = ai.onnx.ml.CastMap<map_form="SPARSE", max_map=4>(m_3)
y = ai.onnx.ml.DictVectorizer<int64_vocabulary=[2,0]>(m_3)
y = ai.onnx.ml.ZipMap<classlabels_int64s=[4,5,6]>(f_2_3)
`

// plainOperands are tried in turn on an operator that is not among the specimens.
var plainOperands = []string{"f_2_3_4", "f_2_3_4, f_4", "i_2_3_4", "i_2_3_4, is_1"}

// specimenOperand makes the operand that a name describes. Numbers follow a prefix, each after a "_":
//
//	f, d, i, u, b, s  the shape of a tensor of float32, float64, int64, uint8, bool or string
//	m                 the size of a map from 0, 1 and so on to float32
//	x, n              the value of a float32 or int64 scalar
//	xs, is            the elements of a float32 or int64 vector
func specimenOperand(name string) *tensor.Tensor {
	prefix, rest, _ := strings.Cut(name, "_")
	var numbers []int
	for field := range strings.FieldsFuncSeq(rest, func(r rune) bool { return r == '_' }) {
		numbers = append(numbers, optest.Must(strconv.Atoi(field)))
	}
	dtype := map[byte]tensor.DType{
		'f': tensor.Float32, 'm': tensor.Float32, 'x': tensor.Float32, 'd': tensor.Float64, 'i': tensor.Int64, 'n': tensor.Int64,
		'u': tensor.Uint8, 'b': tensor.Bool, 's': tensor.String,
	}[prefix[0]]
	switch prefix {
	case "x", "n":
		return tensor.FromValues(dtype, numbers)
	case "xs", "is":
		return tensor.FromValues(dtype, numbers, len(numbers))
	case "s":
		return tensor.Of(slices.Repeat([]string{"ban ana"}, tensor.Count(numbers))).Reshape(numbers...)
	}
	return tensor.FromValues(dtype, slices.Repeat([]int{1, 0}, tensor.Count(numbers))[:tensor.Count(numbers)], numbers...)
}

// specimen is a small graph whose last node is the one of interest.
type specimen struct {
	graph    *ir.Graph
	operands map[string]*tensor.Tensor
}

var operandName = regexp.MustCompile(`\b(([fdiubsxnm]|xs|is)(_\d+)+|u)\b`)

func specimenOf(nodes string) specimen {
	if i := slices.IndexFunc(recordedCases(), func(c recordedCase) bool { return c.line == nodes }); i >= 0 {
		return recordedCases()[i].parse(false)
	}
	const model = `<ir_version: 10, opset_import: ["": 29, "ai.onnx.preview": 1, "com.microsoft": 1, "ai.graphcore": 1, "ai.onnx.ml": 5,
		"ai.onnx.preview.training": 1]> g (%s) => (y) { %s }`
	operands := map[string]*tensor.Tensor{}
	for _, name := range operandName.FindAllString(nodes, -1) {
		operands[name] = specimenOperand(name)
	}
	inputs := strings.Join(slices.Sorted(maps.Keys(operands)), ", ")
	return specimen{onnxtext.MustParse(fmt.Sprintf(model, inputs, nodes), nil).Graph, operands}
}

func (s specimen) node() *ir.Node { return s.graph.Nodes[len(s.graph.Nodes)-1] }

// run asks all that the planner would, and then runs the graph.
func (s specimen) run(ctx context.Context) error {
	feed, given := map[string]tensor.Value{}, map[string]ops.Fact{}
	for name, t := range s.operands {
		if feed[name] = t; name[0] == 'm' {
			feed[name] = tensor.NewDict(op.Positions(0, []int{t.Len()}), t.Reshape(t.Len()))
		}
		given[name] = ops.FactOf(feed[name])
	}
	if facts, err := ops.Infer(s.graph, given); err == nil {
		facts.Flops(s.node())
		facts.Demand(s.node(), true)
		facts.Factors(s.node())
	}
	program, err := runtime.Compile(s.graph, runtime.Options{Threads: 1})
	if err == nil {
		_, err = program.Run(ctx, feed)
	}
	return err
}

// specimensOf returns the text of one or more valid graphs that end with an operator.
func specimensOf(t *testing.T, operator string) (found []string) {
	t.Helper()
	lines := strings.Split(specimens, "\n")
	for _, c := range recordedCases() {
		lines = append(lines, c.line)
	}
	for _, line := range lines {
		if strings.Contains(line, "= "+operator+"(") || strings.Contains(line, "= "+operator+"<") {
			if n := specimenOf(line).node(); strings.TrimPrefix(n.Domain+"."+n.Op, ".") == operator {
				found = append(found, strings.TrimSpace(line))
			}
		}
	}
	for _, nodes := range found {
		if err := specimenOf(nodes).run(t.Context()); err != nil {
			t.Fatalf("%s: %v", nodes, err)
		}
	}
	if found != nil {
		return found
	}
	for _, operands := range plainOperands {
		if nodes := fmt.Sprintf("y = %s(%s)", operator, operands); specimenOf(nodes).run(t.Context()) == nil {
			return []string{nodes}
		}
	}
	t.Fatalf("%s needs a line among the specimens", operator)
	return nil
}
