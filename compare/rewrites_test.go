package compare_test

import (
	"fmt"
	"math"
	"strings"
	"testing"

	. "github.com/onnxsplit/onnxsplit/compare"
	"github.com/onnxsplit/onnxsplit/compare/internal/elements"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// The given inputs read one row only, so each fault must be found without their help.
func TestBrokenLookupsAreCaught(t *testing.T) {
	const size, edge = 5000, 1234
	table := changed(random(1, size, 8), func(x []float64) { x[8*77], x[8*78] = math.Copysign(0, -1), math.NaN() })
	w := weights{
		"t": table, "left": sliced(table, 1, 0, 4), "right": sliced(table, 1, 4, 8), "top": sliced(table, 0, 0, edge), "rest": sliced(table, 0, edge, size),
		"zero": ints(0), "size": ints(size), "edge": ints(edge), "limit": ints(edge), "last": ints(edge - 1), "one": ints(1), "nought": tensor.Scalar[float32](0),
	}
	const columns = "l = Gather(left, i)\n r = Gather(right, i)\n y = Concat<axis=1>(l, r)"
	const byRows = `negative = Less(i, zero)
		wrapped = Add(i, size)
		j = Where(negative, wrapped, i)
		early = Less(j, limit)
		low = Min(j, last)
		past = Sub(j, edge)
		high = Max(past, zero)
		a = Gather(top, low)
		b = Gather(rest, high)
		which = Unsqueeze(early, one)
		y = Where(which, a, b)`
	for _, e := range []example{
		{name: "columns", b: columns, want: Equal, says: "bit for bit"},
		{name: "rows", b: strings.Replace(byRows, "low = Min(j, last)", "m = Min(j, last)\n below = Less(j, zero)\n low = Where(below, size, m)", 1), want: Equal},
		{name: "swapped shards", b: columns, edits: weights{"left": w["right"], "right": w["left"]}, want: Different, at: "y"},
		{name: "boundary off by one", b: byRows, edits: weights{"limit": ints(edge + 1)}, want: Different},
		{name: "shifted shard", b: byRows, edits: weights{"rest": sliced(table, 0, edge-1, size-1)}, want: Different},
		{name: "negative indices not wrapped", b: strings.Replace(byRows, "Where(negative, wrapped, i)", "Identity(i)", 1), want: Different},
		{name: "an index out of range accepted", b: byRows, want: Different, says: "accepts the index -5001"},
		{name: "one bit of a column", b: columns, want: Different, says: "'t'[4321 5]",
			edits: weights{"right": changed(w["right"], func(x []float64) { x[4*4321+1] *= 1 + 0x1p-23 })}},
		{name: "one row zeroed", b: columns, edits: weights{"left": changed(w["left"], func(x []float64) { clear(x[4*3333:][:4]) })}, want: Different},
		{name: "the sign of zero lost", b: strings.Replace(columns, "y =", "c =", 1) + "\n y = Add(c, nought)", want: Different,
			options: Options{Feeds: []Feed{{"i": ints(77)}}}},
	} {
		e.signature, e.a, e.weights, e.split = "(int64[N] i) => (float[N,8] y)", "y = Gather(t, i)", w, true
		if e.options.Feeds == nil {
			e.options.Feeds = []Feed{{"i": ints(3)}}
		}
		e.run(t)
	}
}

func TestBrokenProductsAreCaught(t *testing.T) {
	w := layerWeights()
	w["k"] = changed(w["k"], func(k []float64) { k[40] = -1e9 })
	for i, half := range [][2]int{{0, 32}, {32, 64}} {
		for name, axis := range map[string]int{"w": 1, "k": 0, "v": 0} {
			w[fmt.Sprint(name, i)] = sliced(w[name], axis, half[0], half[1])
		}
	}
	half := "h0 = MatMul(x, w0)\n s0 = Add(h0, k0)\n r0 = Relu(s0)\n y0 = MatMul(r0, v0)\n"
	halves := half + strings.ReplaceAll(half, "0", "1") + "y = Sum(y0, y1)"
	unknown := func(body string) string { return "u = vendor.Op(x)\n" + strings.ReplaceAll(body, "(x,", "(u,") }
	for _, e := range []example{
		{name: "right", b: halves, want: Equal, says: "within rounding"},
		{name: "swapped shards", b: halves, edits: weights{"v0": w["v1"], "v1": w["v0"]}, want: Different, at: "y"},
		{name: "dropped bias", b: strings.Replace(halves, "Relu(s0)", "Relu(h0)", 1), want: Different},
		{name: "dropped part", b: strings.Replace(halves, "y0, y1", "y0", 1), want: Different},
		{name: "boundary off by one", b: halves, edits: weights{"w1": sliced(w["w"], 1, 31, 63)}, want: Different},
		{name: "damage behind a dead unit", b: halves, edits: weights{"v1": bumped(w["v1"], 8*16)}, want: Different, at: "y1", says: "'v'[40 0]"},
		{name: "a row zeroed behind a dead unit", b: halves, edits: weights{"v1": changed(w["v1"], func(v []float64) { clear(v[8*16 : 9*16]) })}, want: Different, at: "y1"},
		{name: "a row repeated behind a dead unit", b: halves, want: Different, at: "y1", says: "slice 40 along axis 0 of weight 'v'",
			edits: weights{"v1": changed(w["v1"], func(v []float64) { copy(v[8*16:9*16], v) })}},
		{name: "another operator in one piece", b: strings.Replace(halves, "Relu(s1)", "Abs(s1)", 1), want: Different, at: "r"},
		{name: "right at the given size only", b: strings.Replace(halves, "y =", "z =", 1) + "\n y = Reshape(z, s)", edits: weights{"s": ints(2, 16)}, want: Different},
		{name: "by parts", a: unknown(layers), b: unknown(halves), want: Equal, says: "by parts, as the runtime lacks vendor::Op"},
		{name: "wrong by parts", a: unknown(layers), b: unknown(halves), edits: weights{"k0": w["k1"]}, want: Different},
	} {
		e.signature, e.weights, e.split, e.options = rows, w, true, Options{Feeds: []Feed{{"x": random(5, 2, 16)}}}
		if e.a == "" {
			e.a = layers
		}
		e.run(t)
	}
}

// A lone sum may cancel to nearly nothing, and its error then dwarfs it. That is still rounding, at any
// scale and in any type, while an error of a few percent of a term's size is not.
func TestAllowanceOfLongSums(t *testing.T) {
	const length = 4096
	const halves = "a, b = Split<axis=1>(x)\n p = MatMul(a, w0)\n q = MatMul(b, w1)\n"
	for _, c := range []struct {
		dtype        tensor.DType
		name         string
		scale, fault float64
	}{
		{tensor.Float32, "float", 1, 1e-3}, {tensor.Float32, "float", 1e-9, 1e-3}, {tensor.Float32, "float", 1e9, 1e-3},
		{tensor.Float64, "double", 1, 1e-10}, {tensor.Float16, "float16", 1, 0.05},
	} {
		for seed := range 5 {
			typed := func(t *tensor.Tensor) *tensor.Tensor {
				return tensor.FromValues(c.dtype, elements.Floats(t), t.Shape()...)
			}
			weight := typed(scaled(random(seed, length, 1), c.scale))
			x := typed(changed(random(seed+100, 1, length), func(x []float64) {
				var dot, norm float64
				for i, w := range elements.Floats(weight) {
					x[i] *= 1.1
					dot, norm = dot+x[i]*w, norm+w*w
				}
				for i, w := range elements.Floats(weight) {
					x[i] -= dot / norm * w
				}
			}))
			e := example{
				name: fmt.Sprint(c.name, c.scale), signature: fmt.Sprintf("(%s[N,%d] x) => (%[1]s[N,1] y)", c.name, length),
				a: "y = MatMul(x, w)", b: halves + "y = Add(p, q)", want: Equal, split: true, options: Options{Feeds: []Feed{{"x": x}}},
				weights: weights{"w": weight, "w0": sliced(weight, 0, 0, length/2), "w1": sliced(weight, 0, length/2, length),
					"fault": tensor.FromValues(c.dtype, []float64{c.fault * c.scale})},
			}
			e.run(t)
			e.b, e.want = halves+"y = Sum(p, q, fault)", Different
			e.run(t)
		}
	}
}

func TestSidesThatReadTwoFormsOfAValueAreEqual(t *testing.T) {
	const front = "q = QuantizeLinear(x, s)\n d = DequantizeLinear%s(q, s)\n r = Relu(d)\n"
	example{
		name: "a repeated DequantizeLinear", signature: rows, weights: weights{"s": tensor.Scalar[float32](0.1)}, want: Equal,
		a: fmt.Sprintf(front, "") + "y = Add(r, d)",
		b: fmt.Sprintf(front, "<axis=1>") + "e = DequantizeLinear<axis=1>(q, s)\n y = Add(r, e)",
	}.run(t)
	example{
		name: "merged transposes", signature: "(float[3,3,3] x) => (float[3,3,3] y, float[3,3,3] t)", want: Equal,
		a: "t = Transpose<perm=[0,2,1]>(x)\n y = Transpose<perm=[1,0,2]>(t)",
		b: "t = Transpose<perm=[0,2,1]>(x)\n y = Transpose<perm=[2,0,1]>(x)",
	}.run(t)
}

func TestALastBitInANarrowShardIsCaught(t *testing.T) {
	w := random(1, 16, 16)
	for _, edge := range []int{1, 2, 3} {
		left := changed(sliced(w, 1, 0, edge), func(x []float64) { x[0] *= 1 + 0x1p-22 })
		example{name: fmt.Sprint(edge), signature: rows, a: "y = MatMul(x, w)", b: "l = MatMul(x, left)\n r = MatMul(x, right)\n y = Concat<axis=1>(l, r)",
			weights: weights{"w": w, "left": left, "right": sliced(w, 1, edge, 16)}, split: true, want: Different, says: "'w'[0 0]"}.run(t)
	}
}
