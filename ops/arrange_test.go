package ops_test

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/onnxsplit/onnxsplit/internal/opstest"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// Each case ends with the initializer that its last output must equal.
func TestStructuralCorners(t *testing.T) {
	const image = "float[1,1,2,2] a = {1, 2, 3, 4}, "
	for _, c := range []struct {
		opset          int
		node, operands string
	}{
		{2, "y = Pad<pads=[1,0], value=7.0>(a)", "float[1] a = {1}, float[2] want = {7, 1}"},
		{13, "y = Pad(a, p)", `string[1] a = {"x"}, int64[2] p = {1, 0}, string[2] want = {"", "x"}`},
		{13, "y = Pad(a, p)", "int8[0] a = {}, int64[2] p = {1, 1}, int8[2] want = {0, 0}"},
		{13, `y = Pad<mode="reflect">(a, p)`, "int8[4] a = {1, 2, 3, 4}, int64[2] p = {-1, 3}, int8[6] want = {2, 3, 4, 3, 2, 3}"},
		{18, "y = CenterCropPad(a, s)", "int32[1,4] a = {1, 2, 3, 4}, int64[2] s = {2, 1}, int32[2,1] want = {2, 0}"},
		{13, "y = Tile(a, r)", `string[2,1] a = {"p", "q"}, int64[2] r = {2, 2}, string[4,2] want = {"p", "p", "q", "q", "p", "p", "q", "q"}`},
		{13, "y = SpaceToDepth<blocksize=2>(a)", image + "float[1,4,1,1] want = {1, 2, 3, 4}"},
		{13, `y = DepthToSpace<blocksize=2>(a)`, "int8[1,8,1,1] a = {0, 1, 2, 3, 4, 5, 6, 7}, int8[1,2,2,2] want = {0, 2, 4, 6, 1, 3, 5, 7}"},
		{10, "y = ReverseSequence(a, n)", "int8[3,2] a = {1, 2, 3, 4, 5, 6}, int64[2] n = {0, 2}, int8[3,2] want = {1, 4, 3, 2, 5, 6}"},
		{14, "y = Trilu<upper=0>(a, k)", image + "int64 k = {-1}, float[1,1,2,2] want = {0, 0, 3, 0}"},
		{9, "y = EyeLike<k=1, dtype=9>(a)", "float[2,2] a = {0, 0, 0, 0}, bool[2,2] want = {0, 1, 0, 0}"},
		{11, "y = OneHot<axis=0>(a, d, v)", `int64[3] a = {-1, 0, 2}, float d = {2}, string[2] v = {"n", "y"}, string[2,3] want = {"n", "y", "n", "y", "n", "n"}`},
		{13, "y = NonZero(a)", "float[2,2] a = {0, nan, -0.0, 2}, int64[2,2] want = {0, 1, 1, 1}"},
		{11, "y = Compress(a, c)", image + "bool[3] c = {0, 1, 1}, float[2] want = {2, 3}"},
		{11, "u, i, y = Unique<sorted=0>(a)", `string[4] a = {"b", "a", "b", "c"}, int64[4] want = {0, 1, 0, 2}`},
		{11, "y = Unique<axis=1>(a)", "int8[2,3] a = {2, 1, 2, 0, 5, 0}, int8[2,2] want = {1, 2, 5, 0}"},
		{18, `y = ScatterElements<reduction="mul">(a, i, u)`, "int8[2] a = {2, 3}, int64[2] i = {-1, 1}, int8[2] u = {4, 5}, int8[2] want = {2, 60}"},
		{24, `y = TensorScatter<mode="circular", axis=1>(a, u, i)`, "int8[1,3] a = {1, 2, 3}, int8[1,2] u = {8, 9}, int64[1] i = {5}, int8[1,3] want = {9, 2, 8}"},
		{7, "y = Upsample<scales=[1.5]>(a)", "int8[2] a = {1, 2}, int8[3] want = {1, 1, 2}"},
		{13, `y = Resize<mode="linear">(a, , s)`, "uint8[2] a = {0, 255}, float[1] s = {2}, uint8[4] want = {0, 64, 191, 255}"},
		{13, `y = Resize<mode="cubic">(a, , s)`, "uint8[2] a = {0, 255}, float[1] s = {2}, uint8[4] want = {0, 58, 197, 255}"},
		{18, `y = Resize<mode="linear", antialias=1, exclude_outside=1>(a, , , s)`, "float[4] a = {0, 7, 14, 0}, int64[1] s = {2}, float[2] want = {5, 7}"},
		{16, "y = GridSample(a, g)", image + "float[1,1,3,2] g = {0, 0, 0.5, -0.5, 1, 1}, float[1,1,1,3] want = {2.5, 2, 1}"},
		{20, "y = AffineGrid(t, s)", "float[1,2,3] t = {2, 0, 1, 0, 1, 3}, int64[4] s = {1, 1, 1, 2}, float[1,1,2,2] want = {0, 3, 2, 3}"},
		{16, "y = RoiAlign(a, r, i)", image + "float[1,4] r = {0, 0, 2, 2}, int64[1] i = {0}, float[1,1,1,1] want = {2.5}"},
		{16, "y = MaxRoiPool<pooled_shape=[1,2]>(a, r)", image + "float[1,5] r = {0, 0, 0, 1, 1}, float[1,1,1,2] want = {3, 4}"},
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
		{20, "y = StringConcat(a, b)", `string[2] a = {"a", "b"}, string b = {"!"}, string[2] want = {"a!", "b!"}`},
		{20, `y = RegexFullMatch<pattern="a|ab">(a)`, `string[2] a = {"ab", "abc"}, bool[2] want = {1, 0}`},
		{20, "y = StringSplit<maxsplit=1>(a)", `string[2] a = {" a  b c", ""}, string[2,2] want = {"a", "b c", "", ""}`},
		{10, `y = StringNormalizer<case_change_action="UPPER", stopwords=["The"]>(a)`, `string[2] a = {"the", "été"}, string[1] want = {"ÉTÉ"}`},
		{9, `y = TfIdfVectorizer<mode="TF", min_gram_length=1, max_gram_length=2, max_skip_count=1, pool_int64s=[1, 1, 2], ngram_counts=[0, 1], ngram_indexes=[1, 0]>(a)`,
			"int32[4] a = {1, 1, 2, 1}, float[2] want = {2, 3}"},
	} {
		g := lone(c.opset, c.operands, c.node, nil)
		outputs, err := execute(t, g.Nodes[0])
		if err == nil {
			err = opstest.Close(outputs[len(outputs)-1], g.Initializers[len(g.Initializers)-1].Weight.Load(), 1e-6, 1e-6)
		}
		if err != nil {
			t.Errorf("%s: %v", c.node, err)
		}
	}
}

func TestStructuralRefusals(t *testing.T) {
	const operands = "float[2] a = {1, 2}, float[1] one = {1}, int64[1] far = {2}, int64[2] crop = {-2, 1}, float[1,1,1] cube = {1}"
	for node, want := range map[string]string{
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
		`SequenceAt(a, far)`:                                           "not a sequence",
	} {
		if _, err := execute(t, lone(19, operands, "y = "+node, nil).Nodes[0]); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got the error %v, want %q", node, err, want)
		}
	}
}

func (r trial) giveInts(name string, values ...int) {
	r.operands[name] = tensor.FromValues(tensor.Int64, values, len(values))
}

// roomy returns a shape that is large enough for threads at times.
func (r trial) roomy() []int {
	shape := r.sizes(1+r.IntN(4), 2, 6)
	shape[r.IntN(len(shape))] = oneOf(r, 3, 70, 900)
	return shape
}

func TestPad(t *testing.T) {
	trials(t, 60, func(r trial) {
		x, mode := r.draw("x", oneOf(r, tensor.Float32, tensor.Uint8, tensor.Float16, tensor.Int64), r.roomy()...), oneOf(r, "constant", "edge", "wrap", "reflect")
		fill, pads, shape := r.draw("fill", x.dtype), make([]int, 2*len(x.shape)), slices.Clone(x.shape)
		for i := range pads {
			pads[i] = oneOf(r, 0, 0, 1, 4)
			shape[i%len(shape)] += pads[i]
		}
		r.giveInts("pads", pads...)
		r.expect(19, fmt.Sprintf("y = Pad<mode=%q>(x, pads, fill)", mode), tabulate(x.dtype, shape, func(index []int) float64 {
			for axis, d := range x.shape {
				i := index[axis] - pads[axis]
				for i < 0 || i >= d {
					side := min(max(i, 0), d-1)
					switch mode {
					case "constant":
						return fill.values[0]
					case "edge":
						i = side
					case "wrap":
						i = (i + d) % d
					default:
						i = 2*side - i
					}
				}
				index[axis] = i
			}
			return x.at(index...)
		}))
	})
}

func TestResize(t *testing.T) {
	trials(t, 40, func(r trial) {
		x, linear := r.draw("x", oneOf(r, floatTypes...), r.roomy()...), r.IntN(2) == 0
		shape, scales := slices.Clone(x.shape), make([]float64, len(x.shape))
		for axis := range shape {
			scales[axis] = oneOf(r, 1, 1, 0.5, 2)
			shape[axis] = int(float64(shape[axis]) * scales[axis])
		}
		r.give("scales", array{tensor.Float32, []int{len(scales)}, scales})
		var at func(index []int, axis int) float64
		at = func(index []int, axis int) float64 {
			if axis == len(index) {
				return x.at(index...)
			}
			place := min(max((float64(index[axis])+0.5)/scales[axis]-0.5, 0), float64(x.shape[axis]-1))
			if !linear {
				place = math.Ceil(place - 0.5)
			}
			low, fraction := math.Modf(place)
			value := (1 - fraction) * at(with(index, []int{axis}, int(low)), axis+1)
			if fraction > 0 {
				value += fraction * at(with(index, []int{axis}, int(low)+1), axis+1)
			}
			return value
		}
		node := fmt.Sprintf("y = Resize<mode=%q>(x, , scales)", map[bool]string{true: "linear", false: "nearest"}[linear])
		r.expect(19, node, tabulate(x.dtype, shape, func(index []int) float64 { return at(index, 0) }))
	})
}

func TestScatterAppliesUpdatesInOrder(t *testing.T) {
	trials(t, 20, func(r trial) {
		rows, width, count, reduction := oneOf(r, 5, 400), oneOf(r, 1, 64), 300, oneOf(r, "none", "add", "max")
		want := r.draw("x", oneOf(r, tensor.Float32, tensor.Int32), rows, width)
		updates, places := r.draw("u", want.dtype, count, width), r.sizes(count, -rows, rows-1)
		r.operands["i"] = tensor.FromValues(tensor.Int64, places, count, 1)
		for k, v := range updates.values {
			old := &want.values[(places[k/width]+rows)%rows*width+k%width]
			*old = map[string]float64{"none": v, "add": *old + v, "max": max(*old, v)}[reduction]
		}
		r.expect(18, fmt.Sprintf("y = ScatterND<reduction=%q>(x, i, u)", reduction), want)
	})
}

func TestDFT(t *testing.T) {
	trials(t, 40, func(r trial) {
		length, inverse := 1+r.IntN(60), r.IntN(2)
		x := r.draw("x", oneOf(r, floatTypes...), 2, 1+r.IntN(40), 3, 1+r.IntN(2))
		r.giveInts("n", length)
		r.expect(17, fmt.Sprintf("y = DFT<inverse=%d>(x, n)", inverse), tabulate(x.dtype, []int{2, length, 3, 2}, func(i []int) float64 {
			return sumOver([]int{min(length, x.shape[1]), x.shape[3]}, func(k []int) float64 {
				angle := float64(2*inverse-1) * 2 * math.Pi * float64(i[1]*k[0]%length) / float64(length)
				return x.at(i[0], k[0], i[2], k[1]) * math.Cos(angle+float64(k[1]-i[3])*math.Pi/2)
			}) / float64(1+inverse*(length-1))
		}))
	})
}

func TestRecurrentLayers(t *testing.T) {
	sigmoid := func(x float64) float64 { return 1 / (1 + math.Exp(-x)) }
	trials(t, 40, func(r trial) {
		gates, dtype, linearFirst := oneOf(r, 1, 3, 4), oneOf(r, tensor.Float32, tensor.Float64), r.IntN(2)
		steps, batch, inputs, units := 1+r.IntN(4), 1+r.IntN(3), 1+r.IntN(4), 1+r.IntN(5)
		x, initial, lengths := r.draw("x", dtype, steps, batch, inputs), r.draw("h", dtype, 2, batch, units), r.sizes(batch, 1, steps)
		w, recur, bias := r.draw("w", dtype, 2, gates*units, inputs), r.draw("r", dtype, 2, gates*units, units), r.draw("b", dtype, 2, 2*gates*units)
		r.giveInts("n", lengths...)
		all := tabulate(dtype, []int{steps, 2, batch, units}, func([]int) float64 { return 0 })
		last := array{dtype: dtype, shape: initial.shape}
		for i := range everyIndex(2, batch) {
			d, b := i[0], i[1]
			h, cell := initial.line([]int{d, b, 0}, 2), make([]float64, units)
			for step := range lengths[b] {
				time := step + d*(lengths[b]-1-2*step)
				fromInput := func(gate, u int) float64 {
					return bias.at(d, gate*units+u) + sumOver([]int{inputs}, func(k []int) float64 { return w.at(d, gate*units+u, k[0]) * x.at(time, b, k[0]) })
				}
				fromState := func(gate, u int, scale func(int) float64) float64 {
					return bias.at(d, (gates+gate)*units+u) + sumOver([]int{units}, func(k []int) float64 { return recur.at(d, gate*units+u, k[0]) * h[k[0]] * scale(k[0]) })
				}
				one := func(int) float64 { return 1 }
				sum := func(gate, u int) float64 { return fromInput(gate, u) + fromState(gate, u, one) }
				reset := func(u int) float64 { return sigmoid(sum(1, u)) }
				next := all.values[((time*2+d)*batch+b)*units:][:units]
				for u := range next {
					switch gates {
					case 1:
						next[u] = math.Tanh(sum(0, u))
					case 3:
						state := []float64{fromState(2, u, reset), reset(u) * fromState(2, u, one)}[linearFirst]
						next[u] = sigmoid(-sum(0, u))*math.Tanh(fromInput(2, u)+state) + sigmoid(sum(0, u))*h[u]
					default:
						cell[u] = sigmoid(sum(2, u))*cell[u] + sigmoid(sum(0, u))*math.Tanh(sum(3, u))
						next[u] = sigmoid(sum(1, u)) * math.Tanh(cell[u])
					}
				}
				h = next
			}
			last.values = append(last.values, h...)
		}
		layer := map[int]string{1: "RNN<", 3: fmt.Sprintf("GRU<linear_before_reset=%d, ", linearFirst), 4: "LSTM<"}[gates]
		r.expect(14, "y, z = "+layer+`direction="bidirectional">(x, w, r, b, n, h)`, all, last)
	})
}
