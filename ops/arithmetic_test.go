package ops_test

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/onnxsplit/onnxsplit/internal/onnxtext"
	"github.com/onnxsplit/onnxsplit/ops"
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
		g := lone(c.opset, c.operands, "y = "+c.node, nil)
		want := g.Initializers[len(g.Initializers)-1].Weight.Load()
		if got, err := execute(t, g.Nodes[0]); err != nil {
			t.Errorf("%s: %v", c.node, err)
		} else if y := got[0].(*tensor.Tensor); !y.Identical(want) {
			t.Errorf("%s with %s gave %v, in bytes %v", c.node, c.operands, y, y.Bytes())
		}
	}
}

func TestNumericRefusals(t *testing.T) {
	const operands = "float[2] f = {1, 2}, float[3] g = {1, 2, 3}, float[1,1,2] x = {1, 2}, float16[2] h = {1, 2}, " +
		`int64 zero = {0}, int64[1] three = {3}, bool yes = {1}, string s = {"one"}`
	for node, reason := range map[string]string{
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
		"MaxPool<kernel_shape=[3]>(x)":  "does not fit",
		"Conv<group=2>(x, x)":           "channels",
		`Conv<auto_pad="SAME">(x, x)`:   `cannot be "SAME"`,
		"QuantizeLinear<axis=0>(f, g)":  "sizes of the scales",
		`Einsum<equation="i->j">(f)`:    "each letter of its result",
		"com.microsoft.Gelu<fast=1>(f)": `attribute "fast" is not implemented`,
		"com.microsoft.QuickGelu(f, f)": "input 1 is not implemented",
		"com.microsoft.Attention<num_heads=1, do_rotary=1>(x, x)":          `"do_rotary" is not implemented`,
		"com.microsoft.MatMulNBits<K=2, N=1, block_size=16>(f, f, f, , f)": "input 4 is not implemented",
	} {
		if _, err := execute(t, lone(21, operands, "y = "+node, nil).Nodes[0]); err == nil || !strings.Contains(err.Error(), reason) {
			t.Errorf("%s: got the error %v, want %q in it", node, err, reason)
		}
	}
}

// narrowed returns a shape that broadcasts to the given one.
func (r trial) narrowed(shape []int) []int {
	shape = slices.Clone(shape[r.IntN(len(shape)+1):])
	for i, d := range shape {
		shape[i] = oneOf(r, 1, d, d)
	}
	return shape
}

// spanned returns the shape that others broadcast to.
func spanned(shapes ...[]int) (result []int) {
	for _, shape := range shapes {
		result = append(slices.Repeat([]int{1}, max(len(shape)-len(result), 0)), result...)
		for i, d := range shape {
			at := len(result) - len(shape) + i
			result[at] = max(result[at], d)
		}
	}
	return result
}

func TestBroadcasting(t *testing.T) {
	operators := []struct {
		name string
		f    func(x, y float64) float64
	}{
		{"Add", func(x, y float64) float64 { return x + y }},
		{"Sub", func(x, y float64) float64 { return x - y }},
		{"Mul", func(x, y float64) float64 { return x * y }},
		{"PRelu", func(x, y float64) float64 { return max(x, 0) + min(x, 0)*y }},
		{"Max", math.Max},
		{"Min", math.Min},
	}
	trials(t, 150, func(r trial) {
		shape, dtype := r.sizes(4, 1, oneOf(r, 4, 4, 16)), oneOf(r, tensor.Float32, tensor.Float64, tensor.Float16, tensor.Int32)
		x, y, o := r.draw("x", dtype, r.narrowed(shape)...), r.draw("y", dtype, r.narrowed(shape)...), oneOf(r, operators...)
		shape = spanned(x.shape, y.shape)
		r.expect(14, "z = "+o.name+"(x, y)", tabulate(dtype, shape, func(i []int) float64 { return o.f(x.at(i...), y.at(i...)) }))
		r.expect(14, "z = Greater(x, y)", r.give("c", tabulate(tensor.Bool, shape, func(i []int) float64 { return max(x.at(i...)-y.at(i...), 0) })))
		r.expect(16, "z = Where(c, x, y)", tabulate(dtype, shape, func(i []int) float64 { return max(x.at(i...), y.at(i...)) }))
	})
}

func TestFunctionsOfOneNumber(t *testing.T) {
	sigmoid := func(x float64) float64 { return 1 / (1 + math.Exp(-x)) }
	gelu := func(x float64) float64 { return x * (1 + math.Erf(x/math.Sqrt2)) / 2 }
	for node, f := range map[string]func(float64) float64{
		"Exp(x)":                           math.Exp,
		"Erf(x)":                           math.Erf,
		"Sigmoid(x)":                       sigmoid,
		"Gelu(x)":                          gelu,
		"Pow(x, three)":                    func(x float64) float64 { return x * x * x },
		"Softplus(x)":                      func(x float64) float64 { return math.Log(1 + math.Exp(x)) },
		"HardSwish(x)":                     func(x float64) float64 { return x * min(max(x+3, 0), 6) / 6 },
		"LeakyRelu<alpha=0.25>(x)":         func(x float64) float64 { return max(x, 0) + min(x, 0)/4 },
		"LeakyRelu<alpha=2.0>(x)":          func(x float64) float64 { return max(x, 0) + min(x, 0)*2 },
		"Celu<alpha=2.0>(x)":               func(x float64) float64 { return max(x, 0) + min(2*(math.Exp(x/2)-1), 0) },
		"Swish<alpha=0.5>(x)":              func(x float64) float64 { return x * sigmoid(x/2) },
		"com.microsoft.QuickGelu(x)":       func(x float64) float64 { return x * sigmoid(1.702*x) },
		"com.microsoft.BiasGelu(x, three)": func(x float64) float64 { return gelu(x + 3) },
	} {
		trials(t, 3, func(r trial) {
			x := r.draw("x", oneOf(r, tensor.Float32, tensor.Float16), r.IntN(20000))
			r.give("three", array{x.dtype, nil, []float64{3}})
			r.expect(24, "y = "+node, tabulate(x.dtype, x.shape, func(i []int) float64 { return f(x.at(i...)) }))
		})
	}
}

func TestArithmeticOnSizes(t *testing.T) {
	const model = `g (float[N,M,6] x) => () <int64 zero = {0}, int64 one = {1}, int64 minus = {-1}, int64[3] ones = {1, 1, 1}>
		{ s = Shape(x) n = Gather(s, zero) %s }`
	for nodes, want := range map[string]string{
		"y = Add(s, one)":                               "[3] [N+1 M+1 7]",
		"y = Mul(s, n)":                                 "[3] [N*N M*N 6*N]",
		"p = ReduceProd(s) y = Div(p, n)":               "[1] [6*M]",
		"y = Sub(s, n)":                                 "[3] [0 ? -1*N+6]",
		"y = Equal(s, minus)":                           "[3] [0 0 0]",
		"y = Equal(s, n)":                               "[3] [1 ? ?]",
		"y = Greater(s, zero)":                          "[3] [? ? 1]",
		"y = GreaterOrEqual(s, zero)":                   "[3] [1 1 1]",
		"e = Equal(s, minus) y = Where(e, ones, s)":     "[3] [N M 6]",
		"y = Max(s, one)":                               "[3] [? ? 6]",
		"m = Neg(s) y = Min(m, s)":                      "[3] [-1*N -1*M -6]",
		"y = Cast<to=6>(s)":                             "[3] [N M 6]",
		"y = Cast<to=9>(s)":                             "[3] [? ? 1]",
		"y = Cast<to=3>(s)":                             "[3] [? ? ?]", // int8 may wrap around
		"m = Add(n, one) y = Range(one, m, one)":        "[N] []",
		"y = Range(one, n, one)":                        "[?] []", // not N-1, as N may be 0
		"y = MaxPool<kernel_shape=[3], strides=[2]>(x)": "[N,M,2] []",
	} {
		g := onnxtext.MustParse(fmt.Sprintf(model, nodes), nil).Graph
		facts, err := ops.Infer(g, nil)
		if err != nil {
			t.Fatal(nodes, err)
		}
		y := facts.Of(g.Nodes[len(g.Nodes)-1].Output(0))
		if got := fmt.Sprint(y.Shape, y.Dims()); got != want {
			t.Errorf("%s: got %s, want %s", nodes, got, want)
		}
	}
}
