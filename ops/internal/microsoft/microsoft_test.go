package microsoft_test

import (
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/onnxsplit/onnxsplit/internal/testaid/onnxtext"
	"github.com/onnxsplit/onnxsplit/ops"
	"github.com/onnxsplit/onnxsplit/ops/internal/optest"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// coded gives random bytes as name, with a scale and a zero point of the given shape as name+"s" and
// name+"z", and returns what they stand for. Scales are powers of two, so that rounding is exact.
func coded(r optest.Trial, name string, parameters []int, shape ...int) optest.Array {
	codes, zero := r.Draw(name, tensor.Uint8, shape...), r.Draw(name+"z", tensor.Uint8, parameters...)
	scale := r.Give(name+"s", optest.Tabulate(tensor.Float32, parameters, func([]int) float64 { return math.Ldexp(1, -7-r.IntN(2)) }))
	return optest.Tabulate(tensor.Float32, shape, func(i []int) float64 { return (codes.At(i...) - zero.At(i...)) * scale.At(i...) })
}

// encoded gives "ys" and "yz", and returns the codes of a result under them.
func encoded(r optest.Trial, shape []int, element func(i []int) float64) optest.Array {
	r.Give("ys", optest.Array{DType: tensor.Float32, Shape: nil, Values: []float64{1.0 / 32}})
	r.Give("yz", optest.Array{DType: tensor.Uint8, Shape: nil, Values: []float64{100}})
	return optest.Tabulate(tensor.Uint8, shape, func(i []int) float64 { return min(max(math.RoundToEven(32*element(i))+100, 0), 255) })
}

func matrixProduct(a, b optest.Array) optest.Array {
	return optest.Tabulate(tensor.Float32, []int{a.Shape[0], b.Shape[1]}, func(i []int) float64 {
		return optest.SumOver(b.Shape[:1], func(k []int) float64 { return a.At(i[0], k[0]) * b.At(k[0], i[1]) })
	})
}

// result runs a node whose operator other tests cover, for its first output.
func result(r optest.Trial, node string) optest.Array {
	outputs, err := optest.Execute(r.T, optest.LoneNode(21, "", node, r.Operands).Nodes[0])
	if err != nil {
		r.Fatal(err)
	}
	return optest.ArrayOf(outputs[0].(*tensor.Tensor))
}

func TestOperatorsBetweenCodes(t *testing.T) {
	optest.Trials(t, 10, func(r optest.Trial) {
		a, b := coded(r, "a", nil, 2, 3, 4), coded(r, "b", nil, 2, 3, 4)
		condition := r.Give("c", optest.Tabulate(tensor.Bool, []int{4}, func([]int) float64 { return float64(r.IntN(2)) }))
		expect := func(node string, shape []int, element func(i []int) float64) {
			r.Expect(21, "y = com.microsoft.QLinear"+node, encoded(r, shape, element))
		}
		expect("Add(a, as, az, b, bs, bz, ys, yz)", a.Shape, func(i []int) float64 { return a.At(i...) + b.At(i...) })
		expect("Mul(a, as, az, b, bs, bz, ys, yz)", a.Shape, func(i []int) float64 { return a.At(i...) * b.At(i...) })
		expect("Sigmoid(a, as, az, ys, yz)", a.Shape, func(i []int) float64 { return 1 / (1 + math.Exp(-a.At(i...))) })
		expect("LeakyRelu<alpha=0.5>(a, as, az, ys, yz)", a.Shape, func(i []int) float64 { return max(a.At(i...), a.At(i...)/2) })
		expect("Where(c, a, as, az, b, bs, bz, ys, yz)", a.Shape, func(i []int) float64 { return []optest.Array{b, a}[int(condition.At(i...))].At(i...) })
		expect("Concat<axis=1>(ys, yz, a, as, az, b, bs, bz)", []int{2, 6, 4}, func(i []int) float64 { return []optest.Array{a, b}[i[1]/3].At(i...) })
		expect("Softmax<axis=1, opset=11>(a, as, az, ys, yz)", a.Shape, func(i []int) float64 {
			return 1 / optest.SumOver(a.Shape[1:], func(j []int) float64 { return math.Exp(a.At(i[0], j[0], j[1]) - a.At(i...)) })
		})
		for _, pool := range []string{"GlobalAveragePool", "AveragePool<kernel_shape=[4]>"} {
			expect(pool+"(a, as, az, ys, yz)", []int{2, 3, 1}, func(i []int) float64 {
				return optest.SumOver([]int{4}, func(j []int) float64 { return a.At(i[0], i[1], j[0]) / 4 })
			})
		}
	})
}

func TestVendorProductsOfCodes(t *testing.T) {
	optest.Trials(t, 10, func(r optest.Trial) {
		a, b, bias := coded(r, "a", nil, 3, 5), coded(r, "b", optest.OneOf(r, nil, []int{4}), 5, 4), r.Draw("bias", tensor.Float32, 4)
		biased := func(y optest.Array) optest.Array {
			return optest.Tabulate(y.DType, y.Shape, func(i []int) float64 { return y.At(i...) + bias.At(i...) })
		}
		y := matrixProduct(a, b)
		r.Expect(21, "y = com.microsoft.MatMulIntegerToFloat(a, b, as, bs, az, bz, bias)", biased(y))
		r.Expect(21, "y = com.microsoft.QGemm(a, as, az, b, bs, bz)", y)

		codes, sums := optest.ArrayOf(r.Operands["b"]), r.Draw("sums", tensor.Int32, 4)
		r.Give("turned", optest.Tabulate(tensor.Uint8, []int{4, 5}, func(i []int) float64 { return codes.At(i[1], i[0]) }))
		r.Expect(21, "y = com.microsoft.QGemm<transB=1, alpha=0.5>(a, as, az, turned, bs, bz, sums, ys, yz)", encoded(r, y.Shape, func(i []int) float64 {
			return (y.At(i...) + sums.At(i...)*optest.ArrayOf(r.Operands["as"]).At()*optest.ArrayOf(r.Operands["bs"]).At(i...)) / 2
		}))

		x := optest.Tabulate(tensor.Float32, a.Shape, func([]int) float64 { return r.Float64() })
		x.Values[0], x.Values[1] = -127.0/128, 1 // a range of 255 steps of 1/128
		x = r.Give("x", x)
		rounded := optest.Tabulate(x.DType, x.Shape, func(i []int) float64 { return math.RoundToEven(128*x.At(i...)) / 128 })
		r.Expect(21, "y = com.microsoft.DynamicQuantizeMatMul(x, b, bs, bz, bias)", biased(matrixProduct(rounded, b)))
	})
}

func TestQuantizedLayersAreThePlainOnesOnDecodedOperands(t *testing.T) {
	optest.Trials(t, 5, func(r optest.Trial) {
		r.Give("X", coded(r, "x", nil, 2, 3, 4))
		r.Give("W", coded(r, "w", optest.OneOf(r, nil, []int{12}), 4, 12))
		r.Draw("b", tensor.Float32, 12)
		r.Give("mask", optest.Array{DType: tensor.Int32, Shape: []int{2}, Values: []float64{2, 3}})
		r.Expect(21, "y = com.microsoft.QAttention<num_heads=2>(x, w, b, xs, ws, mask, xz, wz)",
			result(r, "y = com.microsoft.Attention<num_heads=2>(X, W, b, mask)"))

		r.Give("i", optest.Array{DType: tensor.Int32, Shape: []int{1, 3}, Values: []float64{4, 0, 2}})
		for _, name := range []string{"t", "p", "s"} {
			r.Give(name+"f", coded(r, name, nil, 5, 8))
		}
		r.Give("gf", coded(r, "g", nil, 8))
		r.Give("cf", coded(r, "c", nil, 8))
		r.Expect(21, "y, m = com.microsoft.QEmbedLayerNormalization(i, i, t, p, s, g, c, , ts, ps, ss, gs, cs, tz, pz, sz, gz, cz)",
			result(r, "y, m = com.microsoft.EmbedLayerNormalization(i, i, tf, pf, sf, gf, cf)"))
	})
}

// One step shows the rounding of both products' operands.
func TestDynamicQuantizeLSTM(t *testing.T) {
	optest.Trials(t, 5, func(r optest.Trial) {
		for _, name := range []string{"x", "h"} {
			r.Give(name, optest.Array{DType: tensor.Float32, Shape: []int{1, 1, 3}, Values: []float64{-127.0 / 128, 1, 0.3}})
			r.Give(name+"f", optest.Array{DType: tensor.Float32, Shape: []int{1, 1, 3}, Values: []float64{-127.0 / 128, 1, 38.0 / 128}})
			w := coded(r, name+"w", optest.OneOf(r, []int{1}, []int{1, 12}), 1, 3, 12)
			r.Give(name+"wf", optest.Tabulate(w.DType, []int{1, 12, 3}, func(i []int) float64 { return w.At(0, i[2], i[1]) }))
		}
		r.Expect(21, "y = com.microsoft.DynamicQuantizeLSTM<hidden_size=3>(x, xw, hw, , , h, , , xws, xwz, hws, hwz)",
			result(r, "y = LSTM<hidden_size=3>(xf, xwf, hwf, , , hf)"))
	})
}

func TestLayersFusedWithActivations(t *testing.T) {
	optest.Trials(t, 5, func(r optest.Trial) {
		r.Draw("x", tensor.Float32, 2, 4, 5)
		r.Draw("w", tensor.Float32, 6, 2, 3)
		y, residual := result(r, "y = Conv<group=2>(x, w)"), r.Draw("z", tensor.Float32, 2, 6, 3)
		for activation, f := range map[string]func(float64) float64{
			`"Relu"`:                                func(v float64) float64 { return max(v, 0) },
			`"Clip", activation_params=[-1.0, 2.0]`: func(v float64) float64 { return min(max(v, -1), 2) },
			`"HardSigmoid", activation_params=[0.5, 0.25]`: func(v float64) float64 { return min(max(v/2+0.25, 0), 1) },
		} {
			r.Expect(21, "y = com.microsoft.FusedConv<group=2, activation="+activation+">(x, w, , z)",
				optest.Tabulate(y.DType, y.Shape, func(i []int) float64 { return f(y.At(i...) + residual.At(i...)) }))
		}
		y = matrixProduct(r.Draw("a", tensor.Float32, 3, 5), r.Draw("b", tensor.Float32, 5, 4))
		r.Expect(21, `y = com.microsoft.FusedGemm<alpha=2.0, activation="LeakyRelu", activation_alpha=0.25>(a, b)`,
			optest.Tabulate(y.DType, y.Shape, func(i []int) float64 { return max(2*y.At(i...), y.At(i...)/2) }))
	})
}

func TestGatherBlockQuantized(t *testing.T) {
	optest.Trials(t, 20, func(r optest.Trial) {
		dtype, bits, rows := optest.OneOf(r, tensor.Uint8, tensor.Uint4), 4, []float64{4, -5, 2}
		if dtype == tensor.Uint8 {
			bits = optest.OneOf(r, 4, 8)
		}
		// store returns random codes, and gives them as the operator wants them.
		store := func(name string, width int) optest.Array {
			codes := optest.Tabulate(dtype, []int{5, width}, func([]int) float64 { return float64(r.IntN(1 << bits)) })
			if r.Give(name, codes); dtype.Bits() > bits {
				r.Give(name, optest.Tabulate(dtype, []int{5, width / 2}, func(i []int) float64 { return codes.At(i[0], 2*i[1]) + 16*codes.At(i[0], 2*i[1]+1) }))
			}
			return codes
		}
		codes, zeros, scales, zeroInput := store("t", 32), store("z", 2), r.Draw("s", tensor.Float32, 5, 2), optest.OneOf(r, "", ", z")
		if zeroInput == "" {
			zeros.Values = slices.Repeat([]float64{map[tensor.DType]float64{tensor.Uint8: math.Ldexp(1, bits-1)}[dtype]}, 10)
		}
		r.Give("i", optest.Array{DType: tensor.Int64, Shape: []int{1, 3}, Values: rows})
		r.Expect(21, fmt.Sprintf("y = com.microsoft.GatherBlockQuantized<bits=%d, block_size=16>(t, i, s%s)", bits, zeroInput),
			optest.Tabulate(tensor.Float32, []int{1, 3, 32}, func(i []int) float64 {
				row := int(rows[i[1]]) + 5
				return (codes.At(row, i[2]) - zeros.At(row, i[2]/16)) * scales.At(row, i[2]/16)
			}))
	})
}

func TestVendorOperatorsNeedNoImport(t *testing.T) {
	g := onnxtext.MustParse(`<ir_version: 8, opset_import: ["": 17]> g (float[2] x) => (float[2] y) { y = com.microsoft.Gelu(x) }`, nil).Graph
	if !ops.Known(g.Nodes[0]) {
		t.Errorf("%v is not known at opset %d", g.Nodes[0], g.Nodes[0].Opset)
	}
}

// ONNX Runtime 1.32 ignores packed zero points beside g_idx, so its outputs cannot serve here.
func TestRowsChooseTheirBlocks(t *testing.T) {
	optest.Trials(t, 5, func(r optest.Trial) {
		const k, n = 40, 3
		nibble := func(a optest.Array, column, i int) float64 {
			return float64(int(a.Values[column*len(a.Values)/n+i/2]) >> (i % 2 * 4) & 15)
		}
		codes, zeros, scales := r.Draw("b", tensor.Uint8, n, 3, 8), r.Draw("z", tensor.Uint8, n, 2), r.Draw("s", tensor.Float32, n, 3)
		groups := r.Give("g", optest.Tabulate(tensor.Int32, []int{k}, func([]int) float64 { return float64(r.IntN(3)) }))
		w := optest.Tabulate(tensor.Float32, []int{k, n}, func(i []int) float64 {
			group := int(groups.At(i[0]))
			return (nibble(codes, i[1], i[0]) - nibble(zeros, i[1], group)) * scales.At(i[1], group) / 16
		})
		r.Give("s", optest.Tabulate(scales.DType, scales.Shape, func(i []int) float64 { return scales.At(i...) / 16 }))
		want := matrixProduct(r.Draw("a", tensor.Float32, optest.OneOf(r, 1, 20), k), w)
		r.Expect(21, "y = com.microsoft.MatMulNBits<K=40, N=3, block_size=16>(a, b, s, z, g)", want)
	})
}

// Only ONNX Runtime's kernels for GPUs take these inputs.
func TestGroupQueryAttentionNormalisesEachHead(t *testing.T) {
	optest.Trials(t, 3, func(r optest.Trial) {
		for i, name := range []string{"q", "k"} {
			epsilon := []float64{0.5, 0.25}[i]
			x, gain := r.Draw(name, tensor.Float32, 1, 3, 8), r.Draw(name+"g", tensor.Float32, 4)
			r.Give(name+"n", optest.Tabulate(x.DType, x.Shape, func(i []int) float64 {
				head := x.Line(i, 2)[i[2]/4*4:][:4]
				return x.At(i...) * gain.At(i[2]) / math.Sqrt(optest.MeanOf(head, optest.Squared)+epsilon)
			}))
		}
		r.Draw("v", tensor.Float32, 1, 3, 8)
		r.Operands["last"], r.Operands["total"] = tensor.Of([]int32{2}), tensor.Scalar[int32](3)
		const node = "y = com.microsoft.GroupQueryAttention<num_heads=2, kv_num_heads=2"
		r.Expect(21, node+", qk_norm_epsilon=0.5, k_norm_epsilon=0.25>(q, k, v, , , last, total, , , , , , , , qg, kg)", result(r, node+">(qn, kn, v, , , last, total)"))
	})
}

// What padding gives is unspecified, so the valid rows are held to a step that has only those.
func TestPaddedQueriesChangeNothing(t *testing.T) {
	optest.Trials(t, 3, func(r optest.Trial) {
		x := r.Draw("x", tensor.Float32, 1, 4, 4)
		r.Give("valid", optest.Array{DType: x.DType, Shape: []int{1, 2, 4}, Values: x.Values[:8]})
		r.Draw("past", tensor.Float32, 1, 1, 6, 4)
		r.Draw("angles", tensor.Float32, 4, 2)
		r.Operands["last"], r.Operands["count"], r.Operands["total"] = tensor.Of([]int32{2}), tensor.Of([]int32{2}), tensor.Scalar[int32](4)
		run := func(operands string) []tensor.Value {
			node := "y, k = com.microsoft.GroupQueryAttention<num_heads=1, kv_num_heads=1, do_rotary=1>(" + operands + ")"
			return optest.Must(optest.Execute(r.T, optest.LoneNode(21, "", node, r.Operands).Nodes[0]))
		}
		got, want := run("x, x, x, past, past, last, total, angles, angles, , , , , , , , count"), run("valid, valid, valid, past, past, last, total, angles, angles")
		for i, v := range want {
			near := func(a, b float32) bool { return math.Abs(float64(a-b)) < 1e-5 }
			if w := tensor.Data[float32](v.(*tensor.Tensor)); !slices.EqualFunc(tensor.Data[float32](got[i].(*tensor.Tensor))[:len(w)], w, near) {
				r.Errorf("output %d differs", i)
			}
		}
	})
}
