package compare_test

import (
	"maps"
	"slices"
	"testing"

	. "github.com/onnxsplit/onnxsplit/compare"
	"github.com/onnxsplit/onnxsplit/tensor"
)

func TestARangeExcusesOnlyTheEditsThatItShutsOut(t *testing.T) {
	const (
		signature = "(float[N,16] x, float[M] z) => (float[?,?] y, float[M] u)"
		bounded   = "s = MatMul(x, faint)\n p = Equal(s, far)\n y = Where(p, zero, x)\n u = Neg(z)"
		chosen    = "r = ReduceMax<axes=[1], keepdims=0>(x)\n m = ReduceMax(r)\n i = Cast<to=7>(m)\n e = Add(i, next)\n y = Slice(long, i, e)\n u = Neg(z)"
		counted   = "n = Shape<end=1>(x)\n c = Squeeze(n)\n i = Range(none, c, step)\n y = Gather(long, i)\n u = Neg(z)"
	)
	w := thresholdWeights()
	w["long"], w["none"], w["step"], w["next"] = random(7, 70_000, 1), tensor.Scalar[int64](0), tensor.Scalar[int64](1), ints(1)
	threshold, lateRow := weights{"far": tensor.Scalar[float32](5001)}, weights{"long": bumped(w["long"], 69_000)}
	for _, c := range []struct {
		name, body string
		edits      weights
		input      string
		most       float64
		want       Verdict
	}{
		{"a threshold, and another input", bounded, threshold, "z", 1, Undecided},
		{"a threshold within reach", bounded, threshold, "x", 1e12, Undecided},
		{"a threshold out of reach", bounded, threshold, "x", 1, Equal},
		{"a chosen row, and another input", chosen, lateRow, "z", 1, Undecided},
		{"a chosen row, and another size", chosen, lateRow, "M", 100, Undecided},
		{"a chosen row, and the size of what chooses", chosen, lateRow, "N", 100, Undecided},
		{"a chosen row within reach", chosen, lateRow, "x", 69_500, Undecided},
		{"a chosen row out of reach", chosen, lateRow, "x", 100, Equal},
		{"a position, and another size", counted, lateRow, "M", 100, Different},
		{"a position out of reach", counted, lateRow, "N", 69_000, Equal},
	} {
		example{
			name: c.name, signature: signature, a: c.body, weights: w, edits: c.edits, want: c.want,
			options: Options{Ranges: map[string]Range{c.input: {Lo: 0, Hi: c.most}}},
		}.run(t)
	}
}

func TestARangeThatAnEditLiesWithinExcusesNothing(t *testing.T) {
	const (
		pair     = "(int64[N] x, int64[N] z) => (int64[N] y)"
		distance = "(int64[2] x) => (float[?,16] y)"
		lookUp   = "p, q = Split(x)\n d = Sub(p, q)\n i = Abs(d)\n y = Gather(long, i)"
	)
	table := random(1, 1001, 16)
	w := weights{"day": ints(86400), "long": table, "window": ints(4096), "none": tensor.Scalar[int64](0), "step": tensor.Scalar[int64](1)}
	for _, e := range []example{
		{name: "a divisor, and a size", signature: pair, a: "d = Sub(x, z)\n y = Div(d, day)", edits: weights{"day": ints(86401)},
			options: Options{Ranges: map[string]Range{"N": {Lo: 1, Hi: 8}}}, want: Undecided},
		{name: "lost rows", signature: distance, a: lookUp, edits: weights{"long": sliced(table, 0, 0, 990)},
			options: Options{Ranges: map[string]Range{"x": {Hi: 1000}}}, want: Undecided},
		{name: "lost rows out of reach", signature: distance, a: lookUp, edits: weights{"long": sliced(table, 0, 0, 990)},
			options: Options{Ranges: map[string]Range{"x": {Hi: 900}}}, want: Equal},
		{name: "a damaged shard", signature: distance, a: "y = Gather(long, x)", b: "l = Gather(left, x)\n r = Gather(right, x)\n y = Concat<axis=1>(l, r)",
			edits:   weights{"left": sliced(table, 1, 0, 8), "right": bumped(sliced(table, 1, 8, 16), 8*511)},
			options: Options{Ranges: map[string]Range{"x": {Hi: 100}}}, want: Undecided},
		{name: "a window that no size gets to", signature: pair, edits: weights{"window": ints(2048)},
			a:       "s = Shape(x)\n n = Squeeze(s)\n p = Range(none, n, step)\n b = Div(p, window)\n y = Add(x, b)",
			options: Options{Ranges: map[string]Range{"N": {Lo: 1, Hi: 2000}}}, want: Equal},
	} {
		e.weights = w
		e.run(t)
	}
}

func TestAGateReachesTheRowOfAScale(t *testing.T) {
	const tokens = "(int64[N] x) => (float[N,16] y)"
	codes := make([]int, 5000*16)
	for i := range codes {
		codes[i] = 128 + i*37%101 - 50
	}
	q, scales := tensor.FromValues(tensor.Uint8, codes, 5000, 16), tensor.FromValues(tensor.Float32, slices.Repeat([]float64{0.5}, 5000), 5000, 1)
	plain := changed(tensor.FromValues(tensor.Float32, codes, 5000, 16), func(x []float64) {
		for i := range x {
			x[i] = (x[i] - 128) / 2
		}
	})
	w := weights{"q": q, "scales": bumped(scales, 3333), "plain": plain, "middle": tensor.Scalar[float32](128)}
	for name, quantized := range map[string]string{
		"fused":   "y = com.microsoft.GatherBlockQuantized<bits=8, block_size=16>(q, x, scales)",
		"spelled": "c = Cast<to=1>(q)\n d = Sub(c, middle)\n m = Mul(d, scales)\n y = Gather(m, x)",
	} {
		e := example{signature: tokens, a: quantized, weights: w, options: Options{Tolerances: atol(0.1)}, want: Different}
		e.name, e.edits = name+", against itself", weights{"scales": scales}
		e.run(t)
		e.name, e.b = name+", against floats", "y = Gather(plain, x)"
		e.run(t)
		e.name, e.weights, e.want = name+", intact", maps.Clone(w), Equal
		e.weights["scales"] = scales
		e.run(t)
	}
}

func TestAGateReachesARowBehindAConversion(t *testing.T) {
	codes := changed(random(1, 5000, 16), func(x []float64) {
		for i := range x {
			x[i] *= 30
		}
	})
	for name, c := range map[string]struct {
		decode string
		dtype  tensor.DType
	}{"cast": {"Cast<to=1>(t)", tensor.Float16}, "dequantized": {"DequantizeLinear(t, scale)", tensor.Int8}} {
		table := tensor.FromValues(c.dtype, tensor.Values[float64](codes), 5000, 16)
		e := example{
			weights: weights{"t": table, "scale": tensor.Scalar[float32](1)}, edits: weights{"t": changed(table, func(x []float64) { x[16*4000] += 50 })},
			options: Options{Tolerances: atol(0.01)},
		}
		e.name, e.signature, e.a, e.want = name, "(int64[N] x) => (float[N,16] y)", "d = "+c.decode+"\n y = Gather(d, x)", Different
		e.run(t)
		e.name, e.signature, e.a, e.want = name+", by a computed index", rows, "d = "+c.decode+"\n i = ArgMax<axis=1, keepdims=0>(x)\n y = Gather(d, i)", Undecided
		e.run(t)
	}
}
