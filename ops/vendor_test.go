package ops_test

import (
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/onnxsplit/onnxsplit/internal/onnxtext"
	"github.com/onnxsplit/onnxsplit/ops"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// coded gives random bytes as name, with a scale and a zero point of the given shape as name+"s" and
// name+"z", and returns what they stand for. Scales are powers of two, so that rounding is exact.
func (r trial) coded(name string, parameters []int, shape ...int) array {
	codes, zero := r.draw(name, tensor.Uint8, shape...), r.draw(name+"z", tensor.Uint8, parameters...)
	scale := r.give(name+"s", tabulate(tensor.Float32, parameters, func([]int) float64 { return math.Ldexp(1, -7-r.IntN(2)) }))
	return tabulate(tensor.Float32, shape, func(i []int) float64 { return (codes.at(i...) - zero.at(i...)) * scale.at(i...) })
}

// encoded gives "ys" and "yz", and returns the codes of a result under them.
func (r trial) encoded(shape []int, element func(i []int) float64) array {
	r.give("ys", array{tensor.Float32, nil, []float64{1.0 / 32}})
	r.give("yz", array{tensor.Uint8, nil, []float64{100}})
	return tabulate(tensor.Uint8, shape, func(i []int) float64 { return min(max(math.RoundToEven(32*element(i))+100, 0), 255) })
}

func matrixProduct(a, b array) array {
	return tabulate(tensor.Float32, []int{a.shape[0], b.shape[1]}, func(i []int) float64 {
		return sumOver(b.shape[:1], func(k []int) float64 { return a.at(i[0], k[0]) * b.at(k[0], i[1]) })
	})
}

// result runs a node whose operator other tests cover, for its first output.
func (r trial) result(node string) array {
	outputs, err := execute(r.T, lone(21, "", node, r.operands).Nodes[0])
	if err != nil {
		r.Fatal(err)
	}
	return arrayOf(outputs[0].(*tensor.Tensor))
}

func TestOperatorsBetweenCodes(t *testing.T) {
	trials(t, 10, func(r trial) {
		a, b := r.coded("a", nil, 2, 3, 4), r.coded("b", nil, 2, 3, 4)
		condition := r.give("c", tabulate(tensor.Bool, []int{4}, func([]int) float64 { return float64(r.IntN(2)) }))
		expect := func(node string, shape []int, element func(i []int) float64) {
			r.expect(21, "y = com.microsoft.QLinear"+node, r.encoded(shape, element))
		}
		expect("Add(a, as, az, b, bs, bz, ys, yz)", a.shape, func(i []int) float64 { return a.at(i...) + b.at(i...) })
		expect("Mul(a, as, az, b, bs, bz, ys, yz)", a.shape, func(i []int) float64 { return a.at(i...) * b.at(i...) })
		expect("Sigmoid(a, as, az, ys, yz)", a.shape, func(i []int) float64 { return 1 / (1 + math.Exp(-a.at(i...))) })
		expect("LeakyRelu<alpha=0.5>(a, as, az, ys, yz)", a.shape, func(i []int) float64 { return max(a.at(i...), a.at(i...)/2) })
		expect("Where(c, a, as, az, b, bs, bz, ys, yz)", a.shape, func(i []int) float64 { return []array{b, a}[int(condition.at(i...))].at(i...) })
		expect("Concat<axis=1>(ys, yz, a, as, az, b, bs, bz)", []int{2, 6, 4}, func(i []int) float64 { return []array{a, b}[i[1]/3].at(i...) })
		expect("Softmax<axis=1, opset=11>(a, as, az, ys, yz)", a.shape, func(i []int) float64 {
			return 1 / sumOver(a.shape[1:], func(j []int) float64 { return math.Exp(a.at(i[0], j[0], j[1]) - a.at(i...)) })
		})
		for _, pool := range []string{"GlobalAveragePool", "AveragePool<kernel_shape=[4]>"} {
			expect(pool+"(a, as, az, ys, yz)", []int{2, 3, 1}, func(i []int) float64 {
				return sumOver([]int{4}, func(j []int) float64 { return a.at(i[0], i[1], j[0]) / 4 })
			})
		}
	})
}

func TestVendorProductsOfCodes(t *testing.T) {
	trials(t, 10, func(r trial) {
		a, b, bias := r.coded("a", nil, 3, 5), r.coded("b", oneOf(r, nil, []int{4}), 5, 4), r.draw("bias", tensor.Float32, 4)
		biased := func(y array) array {
			return tabulate(y.dtype, y.shape, func(i []int) float64 { return y.at(i...) + bias.at(i...) })
		}
		y := matrixProduct(a, b)
		r.expect(21, "y = com.microsoft.MatMulIntegerToFloat(a, b, as, bs, az, bz, bias)", biased(y))
		r.expect(21, "y = com.microsoft.QGemm(a, as, az, b, bs, bz)", y)

		codes, sums := arrayOf(r.operands["b"]), r.draw("sums", tensor.Int32, 4)
		r.give("turned", tabulate(tensor.Uint8, []int{4, 5}, func(i []int) float64 { return codes.at(i[1], i[0]) }))
		r.expect(21, "y = com.microsoft.QGemm<transB=1, alpha=0.5>(a, as, az, turned, bs, bz, sums, ys, yz)", r.encoded(y.shape, func(i []int) float64 {
			return (y.at(i...) + sums.at(i...)*arrayOf(r.operands["as"]).at()*arrayOf(r.operands["bs"]).at(i...)) / 2
		}))

		x := tabulate(tensor.Float32, a.shape, func([]int) float64 { return r.Float64() })
		x.values[0], x.values[1] = -127.0/128, 1 // a range of 255 steps of 1/128
		x = r.give("x", x)
		rounded := tabulate(x.dtype, x.shape, func(i []int) float64 { return math.RoundToEven(128*x.at(i...)) / 128 })
		r.expect(21, "y = com.microsoft.DynamicQuantizeMatMul(x, b, bs, bz, bias)", biased(matrixProduct(rounded, b)))
	})
}

func TestQuantizedLayersAreThePlainOnesOnDecodedOperands(t *testing.T) {
	trials(t, 5, func(r trial) {
		r.give("X", r.coded("x", nil, 2, 3, 4))
		r.give("W", r.coded("w", oneOf(r, nil, []int{12}), 4, 12))
		r.draw("b", tensor.Float32, 12)
		r.give("mask", array{tensor.Int32, []int{2}, []float64{2, 3}})
		r.expect(21, "y = com.microsoft.QAttention<num_heads=2>(x, w, b, xs, ws, mask, xz, wz)",
			r.result("y = com.microsoft.Attention<num_heads=2>(X, W, b, mask)"))

		r.give("i", array{tensor.Int32, []int{1, 3}, []float64{4, 0, 2}})
		for _, name := range []string{"t", "p", "s"} {
			r.give(name+"f", r.coded(name, nil, 5, 8))
		}
		r.give("gf", r.coded("g", nil, 8))
		r.give("cf", r.coded("c", nil, 8))
		r.expect(21, "y, m = com.microsoft.QEmbedLayerNormalization(i, i, t, p, s, g, c, , ts, ps, ss, gs, cs, tz, pz, sz, gz, cz)",
			r.result("y, m = com.microsoft.EmbedLayerNormalization(i, i, tf, pf, sf, gf, cf)"))
	})
}

// One step shows the rounding of both products' operands.
func TestDynamicQuantizeLSTM(t *testing.T) {
	trials(t, 5, func(r trial) {
		for _, name := range []string{"x", "h"} {
			r.give(name, array{tensor.Float32, []int{1, 1, 3}, []float64{-127.0 / 128, 1, 0.3}})
			r.give(name+"f", array{tensor.Float32, []int{1, 1, 3}, []float64{-127.0 / 128, 1, 38.0 / 128}})
			w := r.coded(name+"w", oneOf(r, []int{1}, []int{1, 12}), 1, 3, 12)
			r.give(name+"wf", tabulate(w.dtype, []int{1, 12, 3}, func(i []int) float64 { return w.at(0, i[2], i[1]) }))
		}
		r.expect(21, "y = com.microsoft.DynamicQuantizeLSTM<hidden_size=3>(x, xw, hw, , , h, , , xws, xwz, hws, hwz)",
			r.result("y = LSTM<hidden_size=3>(xf, xwf, hwf, , , hf)"))
	})
}

func TestLayersFusedWithActivations(t *testing.T) {
	trials(t, 5, func(r trial) {
		r.draw("x", tensor.Float32, 2, 4, 5)
		r.draw("w", tensor.Float32, 6, 2, 3)
		y, residual := r.result("y = Conv<group=2>(x, w)"), r.draw("z", tensor.Float32, 2, 6, 3)
		for activation, f := range map[string]func(float64) float64{
			`"Relu"`:                                func(v float64) float64 { return max(v, 0) },
			`"Clip", activation_params=[-1.0, 2.0]`: func(v float64) float64 { return min(max(v, -1), 2) },
			`"HardSigmoid", activation_params=[0.5, 0.25]`: func(v float64) float64 { return min(max(v/2+0.25, 0), 1) },
		} {
			r.expect(21, "y = com.microsoft.FusedConv<group=2, activation="+activation+">(x, w, , z)",
				tabulate(y.dtype, y.shape, func(i []int) float64 { return f(y.at(i...) + residual.at(i...)) }))
		}
		y = matrixProduct(r.draw("a", tensor.Float32, 3, 5), r.draw("b", tensor.Float32, 5, 4))
		r.expect(21, `y = com.microsoft.FusedGemm<alpha=2.0, activation="LeakyRelu", activation_alpha=0.25>(a, b)`,
			tabulate(y.dtype, y.shape, func(i []int) float64 { return max(2*y.at(i...), y.at(i...)/2) }))
	})
}

func TestGatherBlockQuantized(t *testing.T) {
	trials(t, 20, func(r trial) {
		dtype, bits, rows := oneOf(r, tensor.Uint8, tensor.Uint4), 4, []float64{4, -5, 2}
		if dtype == tensor.Uint8 {
			bits = oneOf(r, 4, 8)
		}
		// store returns random codes, and gives them as the operator wants them.
		store := func(name string, width int) array {
			codes := tabulate(dtype, []int{5, width}, func([]int) float64 { return float64(r.IntN(1 << bits)) })
			if r.give(name, codes); dtype.Bits() > bits {
				r.give(name, tabulate(dtype, []int{5, width / 2}, func(i []int) float64 { return codes.at(i[0], 2*i[1]) + 16*codes.at(i[0], 2*i[1]+1) }))
			}
			return codes
		}
		codes, zeros, scales, zeroInput := store("t", 32), store("z", 2), r.draw("s", tensor.Float32, 5, 2), oneOf(r, "", ", z")
		if zeroInput == "" {
			zeros.values = slices.Repeat([]float64{map[tensor.DType]float64{tensor.Uint8: math.Ldexp(1, bits-1)}[dtype]}, 10)
		}
		r.give("i", array{tensor.Int64, []int{1, 3}, rows})
		r.expect(21, fmt.Sprintf("y = com.microsoft.GatherBlockQuantized<bits=%d, block_size=16>(t, i, s%s)", bits, zeroInput),
			tabulate(tensor.Float32, []int{1, 3, 32}, func(i []int) float64 {
				row := int(rows[i[1]]) + 5
				return (codes.at(row, i[2]) - zeros.at(row, i[2]/16)) * scales.at(row, i[2]/16)
			}))
	})
}

func TestVendorOperatorsNeedNoImport(t *testing.T) {
	g := onnxtext.MustParse(`<ir_version: 8, opset_import: ["": 17]> g (float[2] x) => (float[2] y) { y = com.microsoft.Gelu(x) }`, nil).Graph
	if !ops.Known(g.Nodes[0]) {
		t.Errorf("%v is not known at opset %d", g.Nodes[0], g.Nodes[0].Opset)
	}
}
