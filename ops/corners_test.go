package ops_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/onnxsplit/onnxsplit/internal/testaid/opstest"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops/internal/op"
	"github.com/onnxsplit/onnxsplit/ops/internal/optest"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// Each case ends with the initializer that its result must equal bit for bit.
func TestNumericCorners(t *testing.T) {
	for _, c := range []struct {
		opset          int
		node, operands string
	}{
		{14, "Div(a, b)", "int32[2] a = {-7, 7}, int32 b = {2}, int32[2] want = {-3, 3}"},
		{14, "Add(a, b)", "uint8[1] a = {200}, uint8 b = {100}, uint8[1] want = {44}"},
		{14, "Add(a, b)", "int64 a = {9007199254740993}, int64 b = {2}, int64 want = {9007199254740995}"},
		{6, "Sub<broadcast=1, axis=0>(a, b)", "float[2,2] a = {1, 2, 3, 4}, float[2] b = {1, 3}, float[2,2] want = {0, 1, 0, 1}"},
		{6, "PRelu(a, b)", "float[1,2,2] a = {-1, 1, -1, -2}, float[2] b = {2, 3}, float[1,2,2] want = {-2, 1, -3, -6}"},
		{13, "Mod(a, b)", "int8[4] a = {-4, 7, -6, 5}, int8[4] b = {3, -3, 3, 3}, int8[4] want = {2, -2, 0, 2}"},
		{13, "Mod<fmod=1>(a, b)", "int8[2] a = {-4, 7}, int8[2] b = {3, -3}, int8[2] want = {-1, 1}"},
		{15, "Pow(a, b)", "int64[3] a = {3, -1, 2}, int32[3] b = {39, -3, -1}, int64[3] want = {4052555153018976267, -1, 0}"},
		{11, `BitShift<direction="LEFT">(a, b)`, "uint8 a = {3}, uint8[2] b = {7, 8}, uint8[2] want = {128, 0}"},
		{13, "Abs(a)", "int64[2] a = {-9007199254740993, 4}, int64[2] want = {9007199254740993, 4}"},
		{13, "Sign(a)", "uint8[2] a = {0, 200}, uint8[2] want = {0, 1}"},
		{13, "Clip(a, , b)", "int32[2] a = {-5, 5}, int32 b = {1}, int32[2] want = {-5, 1}"},
		{13, "Clip(a, b, c)", "float[2] a = {-5, 5}, float b = {2}, float c = {1}, float[2] want = {1, 1}"},
		{13, "Mean(a, b, c)", "float[2,1] a = {3, 6}, float[2] b = {0, 3}, float c = {3}, float[2,2] want = {2, 3, 3, 4}"},
		{11, "Range(a, b, c)", "int64 a = {10}, int64 b = {3}, int64 c = {-3}, int64[3] want = {10, 7, 4}"},
		{11, "Range(a, b, c)", "float a = {1}, float b = {0}, float c = {1}, float[0] want = {}"},
		{13, "Not(a)", "bool[10] a = {1, 0, 0, 1, 1, 1, 0, 1, 0, 1}, bool[10] want = {0, 1, 1, 0, 0, 0, 1, 0, 1, 0}"},
		{20, "IsInf<detect_negative=0, detect_positive=0>(a)", "float[3] a = {inf, -inf, nan}, bool[3] want = {0, 0, 0}"},
		{19, "Equal(a, b)", `string[2] a = {"x", "y"}, string b = {"y"}, bool[2] want = {0, 1}`},
		{16, "Where(a, b, c)", `bool[2] a = {1, 0}, string b = {"x"}, string c = {"y"}, string[2] want = {"x", "y"}`},
		{13, "Cast<to=13>(a)", `string[2] a = {"18446744073709551615", "2.9"}, uint64[2] want = {-1, 2}`},
		{13, "Cast<to=8>(a)", `uint64 a = {-1}, string want = {"18446744073709551615"}`},
		{13, "Cast<to=8>(a)", `float[2] a = {0.1, 1e40}, string[2] want = {"0.1", "INF"}`},
		{13, "Cast<to=11>(a)", "uint64 a = {-1}, double want = {18446744073709551616}"},
		{13, "Cast<to=10>(a)", "double a = {1.00048828125001}, float16 want = {1.0009765625}"}, // float32 would make it a tie
		{13, "Cast<to=9>(a)", "float[3] a = {0, 0.25, -256}, bool[3] want = {0, 1, 1}"},
		{26, "BitCast<to=6>(a)", "float a = {1}, int32 want = {1065353216}"},
		{18, "ReduceSumSquare<noop_with_empty_axes=1>(a)", "float[2] a = {2, 3}, float[2] want = {4, 9}"},
		{18, "ReduceProd<noop_with_empty_axes=1>(a)", "float[2] a = {2, 3}, float[2] want = {2, 3}"},
		{18, "ReduceLogSum<noop_with_empty_axes=1>(a)", "float[2] a = {1, 0}, float[2] want = {0, -inf}"},
		{20, "ReduceMin<keepdims=0>(a)", "bool[0] a = {}, bool want = {1}"},
		{14, "CumSum<exclusive=1, reverse=1>(a, b)", "int32[3,2] a = {1, 2, 3, 4, 5, 6}, int64 b = {0}, int32[3,2] want = {8, 10, 5, 6, 0, 0}"},
		{11, "Hardmax(a)", "float[1,2,2] a = {1, 3, 3, 2}, float[1,2,2] want = {0, 1, 0, 0}"},
		{11, "Det(a)", "double[2,2,2] a = {0, 2, 4, 1, 1, 2, 2, 4}, double[2] want = {-8, 0}"},
		{13, "MatMul(a, b)", "float[1,0] a = {}, float[0,2] b = {}, float[1,2] want = {0, 0}"},
		{11, "MaxUnpool<kernel_shape=[2], strides=[2]>(a, b)", "float[1,1,2] a = {5, 6}, int64[1,1,2] b = {1, 2}, float[1,1,4] want = {0, 5, 6, 0}"},
		{21, "QuantizeLinear(a, b, c)", "float[4] a = {1, 3, 99, -99}, float b = {2}, int4 c = {1}, int4[4] want = {1, 3, 7, -8}"},
		{11, "DynamicQuantizeLinear(a)", "float[3] a = {-51, 0, 204}, uint8[3] want = {0, 51, 255}"},
		{21, "QLinearMatMul(a, s, z, b, s, z, s, z)", "int8[1,1] a = {100}, int8[1,2] b = {-3, 1}, float s = {1}, int8 z = {0}, int8[1,2] want = {-128, 100}"},
	} {
		g := optest.LoneNode(c.opset, c.operands, "y = "+c.node, nil)
		want := g.Initializers[len(g.Initializers)-1].Weight.Load()
		if got, err := optest.Execute(t, g.Nodes[0]); err != nil {
			t.Errorf("%s: %v", c.node, err)
		} else if y := got[0].(*tensor.Tensor); !y.Identical(want) {
			t.Errorf("%s with %s gave %v, in bytes %v", c.node, c.operands, y, y.Bytes())
		}
	}
}

func TestNumericRefusals(t *testing.T) {
	const operands = "float[2] f = {1, 2}, float[3] g = {1, 2, 3}, float[1,1,2] x = {1, 2}, float16[2] h = {1, 2}, " +
		`int64 zero = {0}, int64[1] three = {3}, bool yes = {1}, string s = {"one"}`
	refuses(t, 21, operands, map[string]string{
		"Add(f, g)":                     "do not broadcast",
		"Add(f, h)":                     "mixes float32 and float16",
		"Div(three, zero)":              "divide by zero",
		"Mod(f, f)":                     "integers only",
		"Exp(yes)":                      "cannot compute with bool",
		"Cast(f)":                       `lacks the attribute "to"`,
		"Cast<to=1>(s)":                 `"one" is not a number`,
		"Range(zero, three, zero)":      "step of 0",
		"MatMul(f, g)":                  "summed sizes differ",
		"TopK(f, three)":                "cannot pick 3 of 2",
		"Dropout(f, , yes)":             "training mode",
		"MaxPool<kernel_shape=[4]>(x)":  "does not fit",
		"Conv<group=2>(x, x)":           "channels",
		`Conv<auto_pad="SAME">(x, x)`:   `its auto_pad is "SAME", and must be one of`,
		"QuantizeLinear<axis=0>(f, g)":  "sizes of the scales",
		`Einsum<equation="i->j">(f)`:    "each letter of its result",
		"com.microsoft.Gelu<fast=1>(f)": `attribute "fast" is not implemented`,
		"com.microsoft.QuickGelu(f, f)": "input 1 is not implemented",
		"com.microsoft.Attention<num_heads=1, do_rotary=1>(x, x)": `"do_rotary" is not implemented`,
	})
}

const square = "float[1,1,2,2] a = {1, 2, 3, 4}, "

// Each case ends with the initializer that its output y must equal.
var structuralCorners = []struct {
	opset          int
	node, operands string
}{
	{2, "y = Pad<pads=[1,0], value=7.0>(a)", "float[1] a = {1}, float[2] want = {7, 1}"},
	{13, "y = Pad(a, p)", `string[1] a = {"x"}, int64[2] p = {1, 0}, string[2] want = {"", "x"}`},
	{13, "y = Pad(a, p)", "int8[0] a = {}, int64[2] p = {1, 1}, int8[2] want = {0, 0}"},
	{13, `y = Pad<mode="reflect">(a, p)`, "int8[4] a = {1, 2, 3, 4}, int64[2] p = {-1, 3}, int8[6] want = {2, 3, 4, 3, 2, 3}"},
	{18, "y = CenterCropPad(a, s)", "int32[1,4] a = {1, 2, 3, 4}, int64[2] s = {2, 1}, int32[2,1] want = {2, 0}"},
	{13, "y = Tile(a, r)", `string[2,1] a = {"p", "q"}, int64[2] r = {2, 2}, string[4,2] want = {"p", "p", "q", "q", "p", "p", "q", "q"}`},
	{13, "y = SpaceToDepth<blocksize=2>(a)", square + "float[1,4,1,1] want = {1, 2, 3, 4}"},
	{13, `y = DepthToSpace<blocksize=2>(a)`, "int8[1,8,1,1] a = {0, 1, 2, 3, 4, 5, 6, 7}, int8[1,2,2,2] want = {0, 2, 4, 6, 1, 3, 5, 7}"},
	{10, "y = ReverseSequence(a, n)", "int8[3,2] a = {1, 2, 3, 4, 5, 6}, int64[2] n = {0, 2}, int8[3,2] want = {1, 4, 3, 2, 5, 6}"},
	{14, "y = Trilu<upper=0>(a, k)", square + "int64 k = {-1}, float[1,1,2,2] want = {0, 0, 3, 0}"},
	{14, "y = Trilu(a)", `string[2,2] a = {"p", "q", "r", "s"}, string[2,2] want = {"p", "q", "", "s"}`},
	{13, "y = ReduceSum<keepdims=0>(a)", "float[1099511627776,0] a = {}, float want = {0}"},
	{14, "y = CumSum(a, k)", "float[1099511627776,0] a = {}, int64 k = {1}, float[1099511627776,0] want = {}"},
	{9, "y = EyeLike<k=1, dtype=9>(a)", "float[2,2] a = {0, 0, 0, 0}, bool[2,2] want = {0, 1, 0, 0}"},
	{11, "y = OneHot<axis=0>(a, d, v)", `int64[3] a = {-1, 0, 2}, float d = {2}, string[2] v = {"n", "y"}, string[2,3] want = {"n", "y", "n", "y", "n", "n"}`},
	{13, "y = NonZero(a)", "float[2,2] a = {0, nan, -0.0, 2}, int64[2,2] want = {0, 1, 1, 1}"},
	{11, "y = Compress(a, c)", square + "bool[3] c = {0, 1, 1}, float[2] want = {2, 3}"},
	{11, "u, i, y = Unique<sorted=0>(a)", `string[4] a = {"b", "a", "b", "c"}, int64[4] want = {0, 1, 0, 2}`},
	{11, "u, i, y = Unique<sorted=0>(a)", "float[4] a = {nan, 0, nan, -0.0}, int64[4] want = {0, 1, 0, 1}"},
	{13, "y = NonZero(a)", `string[3] a = {"", "x", "y"}, int64[1,2] want = {1, 2}`},
	{11, "y = Unique<axis=1>(a)", "int8[2,3] a = {2, 1, 2, 0, 5, 0}, int8[2,2] want = {1, 2, 5, 0}"},
	{18, `y = ScatterElements<reduction="mul">(a, i, u)`, "int8[2] a = {2, 3}, int64[2] i = {-1, 1}, int8[2] u = {4, 5}, int8[2] want = {2, 60}"},
	{24, `y = TensorScatter<mode="circular", axis=1>(a, u, i)`, "int8[1,3] a = {1, 2, 3}, int8[1,2] u = {8, 9}, int64[1] i = {5}, int8[1,3] want = {9, 2, 8}"},
	{7, "y = Upsample<scales=[1.5]>(a)", "int8[2] a = {1, 2}, int8[3] want = {1, 1, 2}"},
	{13, `y = Resize<mode="linear">(a, , s)`, "uint8[2] a = {0, 255}, float[1] s = {2}, uint8[4] want = {0, 64, 191, 255}"},
	{13, `y = Resize<mode="cubic">(a, , s)`, "uint8[2] a = {0, 255}, float[1] s = {2}, uint8[4] want = {0, 58, 197, 255}"},
	{18, `y = Resize<mode="linear", antialias=1, exclude_outside=1>(a, , , s)`, "float[4] a = {0, 7, 14, 0}, int64[1] s = {2}, float[2] want = {5, 7}"},
	{19, `y = Resize<mode="linear", coordinate_transformation_mode="align_corners">(a, , s)`,
		"float[8] a = {0, 1, 2, 3, 4, 5, 6, 7}, float[1] s = {0.6}, float[4] want = {0, 2.3333333, 4.6666667, 7}"},
	{22, "y = MaxUnpool<kernel_shape=[2,2], strides=[2,2]>(a, i, s)", `float[1,1,1,1] a = {5}, int64[1,1,1,1] i = {3}, int64[4] s = {1, 1, 3, 3},
			float[1,1,3,3] want = {0, 0, 0, 5, 0, 0, 0, 0, 0}`},
	{22, "y = MaxPool<kernel_shape=[2,2], strides=[2,2]>(a)", "float[1,1,1,4] a = {-1, -2, 3, 4}, float[1,1,1,2] want = {-1, 4}"},
	{22, "y = AveragePool<kernel_shape=[2,2], strides=[2,2]>(a)", "float[1,1,1,4] a = {-1, -2, 3, 4}, float[1,1,1,2] want = {-1.5, 3.5}"},
	{22, "y = AveragePool<kernel_shape=[3], strides=[2], ceil_mode=1, count_include_pad=1>(a)", "float[1,1,4] a = {1, 2, 3, 5}, float[1,1,2] want = {2, 4}"},
	{17, "y = SimplifiedLayerNormalization<epsilon=11.0>(a, s)", "float[2,2] a = {1, 7, 3, -1}, float[2] s = {6, 12}, float[2,2] want = {1, 14, 4.5, -3}"},
	{17, "z, y = SimplifiedLayerNormalization<epsilon=11.0>(a, s)", "float[2,2] a = {1, 7, 3, -1}, float[2] s = {6, 12}, float[2,1] want = {0.16666667, 0.25}"},
	{16, "y = GridSample(a, g)", square + "float[1,1,3,2] g = {0, 0, 0.5, -0.5, 1, 1}, float[1,1,1,3] want = {2.5, 2, 1}"},
	{20, "y = AffineGrid(t, s)", "float[1,2,3] t = {2, 0, 1, 0, 1, 3}, int64[4] s = {1, 1, 1, 2}, float[1,1,2,2] want = {0, 3, 2, 3}"},
	{16, "y = RoiAlign(a, r, i)", square + "float[1,4] r = {0, 0, 2, 2}, int64[1] i = {0}, float[1,1,1,1] want = {2.5}"},
	{16, "y = MaxRoiPool<pooled_shape=[1,2]>(a, r)", square + "float[1,5] r = {0, 0, 0, 1, 1}, float[1,1,1,2] want = {3, 4}"},
	{16, "y = MaxRoiPool<pooled_shape=[1,1]>(a, r)", "float[2,2,1,2] a = {0, 0, 0, 0, -1, -2, 3, 4}, float[1,5] r = {1, 0, 0, 1, 0}, float[1,2,1,1] want = {-1, 4}"},
	{16, "y = RoiAlign<output_width=2>(a, r, i)", `float[2,2,1,2] a = {0, 0, 0, 0, 1, 2, 3, 4}, float[1,4] r = {0, 0, 2, 1}, int64[1] i = {1},
			float[1,2,1,2] want = {1, 2, 3, 4}`},
	{18, "y = Col2Im(a, s, b)", "float[1,2,2] a = {1, 2, 3, 4}, int64[1] s = {3}, int64[1] b = {2}, float[1,1,3] want = {1, 5, 4}"},
	{19, "y = DeformConv(a, w, o)", "float[1,1,2] a = {2, 4}, float[1,1,1] w = {3}, float[1,1,2] o = {0.5, 0.5}, float[1,1,2] want = {9, 6}"},
	{11, "y = NonMaxSuppression(b, s, n, u)", `float[1,3,4] b = {0, 0, 2, 2, 2, 3, 0, 0, 5, 5, 6, 6}, float[1,1,3] s = {1, 2, 1},
			int64 n = {9}, float u = {0.5}, int64[2,3] want = {0, 0, 1, 0, 0, 2}`},
	{13, "y = NegativeLogLikelihoodLoss<ignore_index=7>(a, l, w)", `float[3,2] a = {-1, -2, -3, -6, -5, -6}, int64[3] l = {0, 1, 7},
			float[2] w = {3, 2}, float want = {3}`},
	{13, "y = SoftmaxCrossEntropyLoss(a, l)", "float[1,2] a = {3, 3}, int64[1] l = {1}, float want = {0.6931472}"},
	{17, "y = HannWindow(n)", "int64 n = {4}, float[4] want = {0, 0.5, 1, 0.5}"},
	{17, "y = STFT(a, s, , n)", "float[1,3] a = {1, 2, 5}, int64 s = {1}, int64 n = {2}, float[1,2,2,2] want = {3, 0, -1, 0, 7, 0, -3, 0}"},
	{20, "y = DFT<inverse=1, onesided=1>(a)", "float[3,2] a = {10, 0, -2, 2, -2, 0}, float[4,1] want = {1, 2, 3, 4}"},
	{20, `y = ImageDecoder<pixel_format="BGR">(a)`, "uint8[14] a = {80, 54, 32, 49, 32, 49, 32, 50, 53, 53, 10, 1, 2, 3}, uint8[1,1,3] want = {3, 2, 1}"},
	{20, `y = ImageDecoder<pixel_format="Grayscale">(a)`, "uint8[14] a = {80, 54, 32, 49, 32, 49, 32, 50, 53, 53, 10, 200, 0, 0}, uint8[1,1,1] want = {60}"},
	{20, "y = ImageDecoder(a)", "uint8[2] a = {1, 2}, uint8[0,0,3] want = {}"},
	{20, "y = StringConcat(a, b)", `string[2] a = {"a", "b"}, string b = {"!"}, string[2] want = {"a!", "b!"}`},
	{20, `y = RegexFullMatch<pattern="a|ab">(a)`, `string[2] a = {"ab", "abc"}, bool[2] want = {1, 0}`},
	{20, "y = StringSplit<maxsplit=1>(a)", `string[2] a = {" a  b c", ""}, string[2,2] want = {"a", "b c", "", ""}`},
	{10, `y = StringNormalizer<case_change_action="UPPER", stopwords=["The"]>(a)`, `string[2] a = {"the", "été"}, string[1] want = {"ÉTÉ"}`},
	{9, `y = TfIdfVectorizer<mode="TF", min_gram_length=1, max_gram_length=2, max_skip_count=1, pool_int64s=[1, 1, 2], ngram_counts=[0, 1], ngram_indexes=[1, 0]>(a)`,
		"int32[4] a = {1, 1, 2, 1}, float[2] want = {2, 3}"},

	// Forms that no node test has. The results are those of ONNX Runtime, or where it lacks the form of onnx's reference
	// evaluator. The last two follow the standard's text.
	{17, "y, nv, nh = ai.onnx.preview.training.Adam<alpha=0.5, beta=0.75, epsilon=0.125, norm_coefficient=0.25, norm_coefficient_post=0.125>(r, t, x, g, v, h)",
		"float r = {0.5}, int64 t = {3}, float[2] x = {1, -2}, float[2] g = {0.5, 2}, float[2] v = {1, -1}, float[2] h = {4, 1}, float[2] want = {0.6996603, -1.824799}"},
	{17, "y, nh = ai.onnx.preview.training.Adagrad<decay_factor=0.5, epsilon=0.125, norm_coefficient=0.25>(r, t, x, g, h)",
		"float r = {0.5}, int64 t = {3}, float[2] x = {1, -2}, float[2] g = {0.5, 2}, float[2] h = {4, 1}, float[2] want = {0.9336577, -2.15562}"},
	{17, `y, nv = ai.onnx.preview.training.Momentum<alpha=0.5, beta=0.25, mode="standard", norm_coefficient=0.25>(r, t, x, g, v)`,
		"float r = {0.5}, int64 t = {3}, float[2] x = {1, -2}, float[2] g = {0.5, 2}, float[2] v = {1, -1}, float[2] want = {0.65625, -1.9375}"},
	{17, `y, nv = ai.onnx.preview.training.Momentum<alpha=0.5, beta=0.25, mode="nesterov", norm_coefficient=0.25>(r, t, x, g, v)`,
		"float r = {0.5}, int64 t = {3}, float[2] x = {1, -2}, float[2] g = {0.5, 2}, float[2] v = {1, -1}, float[2] want = {0.453125, -2.71875}"},
	{14, "y = Relu(a)", "int32[2] a = {-3, 4}, int32[2] want = {0, 4}"},
	{13, "y = Abs(a)", "uint8[2] a = {3, 200}, uint8[2] want = {3, 200}"},
	{7, "y = Clip<min=-1.0, max=2.0>(a)", "float[3] a = {-5, 1, 5}, float[3] want = {-1, 1, 2}"},
	{11, "x, y = Split<split=[1,2]>(a)", "float[3] a = {1, 2, 3}, float[2] want = {2, 3}"},
	{9, "y = Slice<starts=[1], ends=[-1], axes=[1]>(a)", "float[1,4] a = {1, 2, 3, 4}, float[1,2] want = {2, 3}"},
	{14, "y = LSTM<hidden_size=1, input_forget=1>(x, w, r)",
		"float[2,1,1] x = {1, -2}, float[1,4,1] w = {0.5, 1, -1, 2}, float[1,4,1] r = {1, 0.5, 2, -1}, float[2,1,1,1] want = {0.39265, 0.005072748}"},
	{14, `y = RNN<hidden_size=2, activations=["Affine"], activation_alpha=[0.5], activation_beta=[2.0]>(x, w, r)`,
		"float[2,1,1] x = {1, -2}, float[1,2,1] w = {0.5, 2}, float[1,2,2] r = {0.5, -0.25, 0.25, 1}, float[2,1,1,2] want = {2.25, 3, 1.6875, 1.78125}"},
	{14, `y = RNN<hidden_size=2, activations=["ScaledTanh"], activation_alpha=[2.0], activation_beta=[0.5]>(x, w, r)`,
		"float[2,1,1] x = {1, -2}, float[1,2,1] w = {0.5, 2}, float[1,2,2] r = {0.5, -0.25, 0.25, 1}, float[2,1,1,2] want = {0.4898374, 1.523188, -1.027688, -1.653118}"},
	{14, `y = RNN<hidden_size=2, activations=["ThresholdedRelu"], activation_alpha=[0.25], activation_beta=[0.0]>(x, w, r)`,
		"float[2,1,1] x = {1, -2}, float[1,2,1] w = {0.5, 2}, float[1,2,2] r = {0.5, -0.25, 0.25, 1}, float[2,1,1,2] want = {0.5, 2, 0, 0}"},
	{14, `y = RNN<hidden_size=2, activations=["Softsign"]>(x, w, r)`,
		"float[2,1,1] x = {1, -2}, float[1,2,1] w = {0.5, 2}, float[1,2,2] r = {0.5, -0.25, 0.25, 1}, float[2,1,1,2] want = {0.3333333, 0.6666667, -0.5, -0.7647059}"},
	{11, `y = Resize<coordinate_transformation_mode="tf_half_pixel_for_nn", nearest_mode="floor">(a, e, s)`,
		"float[4] a = {1, 2, 3, 4}, float[0] e = {}, float[1] s = {0.5}, float[2] want = {2, 4}"},
	{19, `y = Resize<mode="linear", coordinate_transformation_mode="tf_crop_and_resize">(a, r, , s)`,
		"float[1,4] a = {1, 2, 4, 8}, float[4] r = {0, 0.25, 1, 0.75}, int64[2] s = {1, 1}, float[1,1] want = {3}"},
	{19, `y = Resize<mode="linear">(a, , s)`, "int8[1,2] a = {-128, 124}, float[2] s = {1, 2}, int8[1,4] want = {-128, -65, 61, 124}"},
	{16, "y = RoiAlign<sampling_ratio=2>(a, r, i)",
		"float[1,1,2,2] a = {1, 2, 3, 4}, float[1,4] r = {-6, 0, 2, 2}, int64[1] i = {0}, float[1,1,1,1] want = {1}"},
	{16, "y = MaxRoiPool<pooled_shape=[1,2]>(a, r)",
		"float[1,1,2,2] a = {1, 2, 3, 4}, float[1,5] r = {0, 0, 0, 5, 1}, float[1,1,1,2] want = {4, 0}"},
	{18, `y = ScatterElements<reduction="add">(a, i, u)`,
		"uint64[2] a = {2, 3}, int64[2] i = {1, 1}, uint64[2] u = {4, 5}, uint64[2] want = {2, 12}"},
	{13, "y = GatherElements(a, i)", "float[3] a = {1, 2, 3}, int64[2] i = {-1, 0}, float[2] want = {3, 1}"},
	{11, "y = Unique(a)", "uint64[3] a = {7, 2, 7}, uint64[2] want = {2, 7}"},
	{13, "y = Gemm<alpha=2.0, beta=3.0>(a, b, c)", "int32[1,2] a = {1, 2}, int32[2,1] b = {3, 4}, int32[1] c = {5}, int32[1,1] want = {37}"},
	{21, "y = QLinearMatMul(a, s, z, b, s, z, s, z)",
		"uint8[2,2] a = {3, 4, 5, 6}, uint8[2] b = {3, 9}, float s = {0.5}, uint8 z = {1}, uint8[2] want = {15, 25}"},
	{21, "y = QuantizeLinear(a, s)", "float16[2] a = {25, 100}, float16 s = {2}, uint8[2] want = {12, 50}"},
	{9, `y = TfIdfVectorizer<mode="IDF", min_gram_length=1, max_gram_length=1, max_skip_count=0, ngram_counts=[0], ngram_indexes=[0,1], weights=[0.5,3.0], pool_strings=["a","b"]>(a)`,
		`string[3] a = {"b", "a", "b"}, float[2] want = {0.5, 3}`},
	{9, `y = TfIdfVectorizer<mode="TFIDF", min_gram_length=1, max_gram_length=1, max_skip_count=0, ngram_counts=[0], ngram_indexes=[0,1], weights=[0.5,3.0], pool_int64s=[1,2]>(a)`,
		"int64[3] a = {2, 1, 2}, float[2] want = {0.5, 6}"},
	{1, "y = Reshape<shape=[2,1]>(a)", "float[2] a = {1, 2}, float[2,1] want = {1, 2}"},
	{1, "y = Tile(a, n, k)", "float[1,2] a = {1, 2}, float n = {2}, float k = {1}, float[1,4] want = {1, 2, 1, 2}"},
}

func TestStructuralCorners(t *testing.T) {
	for _, c := range structuralCorners {
		g := optest.LoneNode(c.opset, c.operands, c.node, nil)
		outputs, err := optest.Execute(t, g.Nodes[0])
		if err == nil {
			y := slices.IndexFunc(g.Nodes[0].Outputs(), func(v *ir.Value) bool { return v.Name == "y" })
			err = opstest.Close(outputs[y], g.Initializers[len(g.Initializers)-1].Weight.Load(), 1e-6, 1e-6)
		}
		if err != nil {
			t.Errorf("%s: %v", c.node, err)
		}
	}
}

func TestStructuralRefusals(t *testing.T) {
	const operands = "float[2] a = {1, 2}, float[1] one = {1}, int64[1] far = {2}, int64[2] crop = {-2, 1}, float[1,1,1] cube = {1}"
	refuses(t, 19, operands, map[string]string{
		`Pad<mode="mirror">(a, crop)`:                                  `its mode is "mirror"`,
		`Pad<mode="edge">(a, crop)`:                                    "no element to pad with",
		`Pad(a, far)`:                                                  "1 pads for 1 axes",
		`Resize<nearest_mode="even">(a, , one)`:                        `its nearest_mode is "even"`,
		`Resize(a, , a)`:                                               "2 scales for 1 axes",
		`ScatterElements(a, far, one)`:                                 "index 2 is out of range",
		`ScatterND<reduction="mean">(a, far, one)`:                     `its reduction is "mean"`,
		`Tile(a, one)`:                                                 "does not follow from its operands",
		`LSTM(cube, cube, cube)`:                                       "must have the shape [1,4,1]",
		`RNN<activations=["Up"]>(cube, cube, cube)`:                    `unknown activation "Up"`,
		`MaxPool<kernel_shape=[9000000], auto_pad="SAME_UPPER">(cube)`: "nearly all padding",
		`Conv<strides=[4294967296]>(cube, cube)`:                       "must not exceed 2147483647",
		`RoiAlign<sampling_ratio=65>(a, a, far)`:                       "over the limit of 64",
		`Transpose<perm=[0,1,-1]>(cube)`:                               "not a permutation",
		`SequenceAt(a, far)`:                                           "not a sequence",
	})
}

// A valid node that the runtime cannot run must say so with a LackError, or a split would not carry it.
func TestValidFormsAreLackingAndNotInvalid(t *testing.T) {
	const operands = "float s = {1}, int64[1] i = {0}, bool[1] b = {1}, float[1,1,1,1] x = {1}, float[1,4] box = {0, 0, 1, 1}"
	weights := map[string]*tensor.Tensor{"z": tensor.New(tensor.Complex64, 2), "q": tensor.New(tensor.Float8E4M3FN, 1, 1), "zero": tensor.New(tensor.Float8E4M3FN)}
	for _, node := range []string{
		"NonZero(z)", "Unique(z)", `ScatterElements<reduction="mean">(b, i, b)`, "QLinearMatMul(q, s, zero, q, s, zero, s, zero)",
		"RoiAlign<sampling_ratio=65>(x, box, i)", "com.microsoft.GroupQueryAttention<num_heads=1, kv_num_heads=1, local_window_size=0>(x, , , , , i, i)",
	} {
		if _, err := optest.Execute(t, optest.LoneNode(29, operands, "y = "+node, weights).Nodes[0]); op.Lack(err) == nil {
			t.Errorf("%s: got the error %v", node, err)
		}
	}
}

// refuses checks that each node fails on the operands, with the given words in its error.
func refuses(t *testing.T, opset int, operands string, reasons map[string]string) {
	t.Helper()
	for node, reason := range reasons {
		if _, err := optest.Execute(t, optest.LoneNode(opset, operands, "y = "+node, nil).Nodes[0]); err == nil || !strings.Contains(err.Error(), reason) {
			t.Errorf("%s: got the error %v, want %q in it", node, err, reason)
		}
	}
}
