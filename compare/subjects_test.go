package compare_test

import (
	"fmt"
	"math/rand/v2"

	"github.com/onnxsplit/onnxsplit/compare"
	"github.com/onnxsplit/onnxsplit/internal/testaid/onnxtext"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// specimen is a small model whose faults lie in its integers and its wiring.
type specimen struct {
	name, signature, body string
	pieces                string // the same function cut by hand, if there is no pass for it
	passes                string

	// probe makes inputs from which a test can tell that a mutant differs, without the search's help.
	probe func(r *rand.Rand, length int) compare.Feed
}

func specimenWeights() onnxtext.Weights {
	w := onnxtext.Weights{"words": onnxtext.Random(1, 300, 8), "places": onnxtext.Random(2, 200, 8), "filter": onnxtext.Random(3, 2, 2, 5),
		"gate": onnxtext.Random(4, 8, 4), "low": tensor.Scalar[float32](-1e9), "nought": tensor.Scalar[float32](0), "scale": tensor.Scalar[float32](0.25)}
	for i, name := range []string{"wq", "wk", "wv", "wo", "e0", "e1", "e2", "e3"} {
		w[name] = onnxtext.Random(10+i, 8, 8)
	}
	for name, n := range map[string]int64{"zero": 0, "one": 1, "two": 2, "three": 3, "window": 37, "pad": 7} {
		w[name] = tensor.Scalar(n)
	}
	for name, n := range map[string]int64{"first": 0, "second": 1, "third": 2, "last": -1, "k": 2, "end": 1 << 40, "lo1": 10, "hi0": 14, "lo2": 22, "hi1": 26} {
		w[name] = tensor.Of([]int64{n})
	}
	return w
}

func floats(r *rand.Rand, shape ...int) *tensor.Tensor {
	return onnxtext.Random(r.IntN(1000), shape...)
}

// tokens returns ids, and a mask for them and a cache. Rows are padded on the left, on the right and in between.
func tokens(r *rand.Rand, past, length int) compare.Feed {
	const batch = 4
	ids, mask := make([]int64, batch*length), make([]int64, batch*(past+length))
	for i := range ids {
		ids[i] = []int64{7, r.Int64N(300), r.Int64N(300)}[r.IntN(3)]
	}
	for i := range mask {
		if row, at := i/(past+length), i%(past+length); at != []int{-1, 0, past + length - 1, 1}[row] {
			mask[i] = 1
		}
	}
	return compare.Feed{"ids": tensor.Of(ids).Reshape(batch, length), "mask": tensor.Of(mask).Reshape(batch, past+length)}
}

func specimens() []specimen {
	const attend = `t = Transpose<perm=[0,2,1]>(keys) dots = MatMul(q, t) scaled = Mul(dots, scale) z = Where(seen, scaled, low)
		p = Softmax(z) mixed = MatMul(p, values) y = MatMul(mixed, wo)`
	experts := "scores = MatMul(x, gate) best, chosen = TopK(scores, k) shares = Softmax(best)"
	for i, number := range []string{"zero", "one", "two", "three"} {
		experts += fmt.Sprintf(` is%[1]d = Equal(chosen, %[2]s) own%[1]d = Where(is%[1]d, shares, nought) share%[1]d = ReduceSum(own%[1]d, last)
			made%[1]d = MatMul(x, e%[1]d) part%[1]d = Mul(made%[1]d, share%[1]d)`, i, number)
	}
	return []specimen{{
		name: "window", signature: "(int64[B,S] ids, int64[B,S] mask) => (float[B,S,8] y)", passes: "split-gather,split-matmul",
		body: `count = CumSum(mask, one) before = Sub(count, one) position = Mul(before, mask) e = Gather(words, ids) at = Gather(places, position)
			x = Add(e, at) q = MatMul(x, wq) keys = MatMul(x, wk) values = MatMul(x, wv)
			shape = Shape(ids) n = Gather(shape, one) key = Range(zero, n, one) query = Unsqueeze(key, second) causal = LessOrEqual(key, query)
			oldest = Sub(query, window) near = Greater(key, oldest) band = And(causal, near)
			real = Cast<to=9>(mask) row = Unsqueeze(real, second) seen = And(band, row) ` + attend,
		probe: func(r *rand.Rand, length int) compare.Feed { return tokens(r, 0, length) },
	}, {
		name: "padding", signature: "(int64[B,S] ids) => (float[B,S,8] y)", passes: "split-gather,split-matmul",
		body: `padded = Equal(ids, pad) real = Not(padded) ones = Cast<to=7>(real) count = CumSum(ones, one) position = Mul(count, ones)
			e = Gather(words, ids) at = Gather(places, position) x = Add(e, at) q = MatMul(x, wq) keys = MatMul(x, wk) values = MatMul(x, wv)
			seen = Unsqueeze(real, second) ` + attend,
		probe: func(r *rand.Rand, length int) compare.Feed { return compare.Feed{"ids": tokens(r, 0, length)["ids"]} },
	}, {
		name: "state", passes: "split-gather,split-matmul",
		signature: "(int64[B,S] ids, int64[B,T] mask, float[B,P,8] past_k, float[B,P,8] past_v) => (float[B,S,8] y, float[B,T,8] keys, float[B,T,8] values)",
		body: `old = Shape(past_k) from = Gather(old, one) new = Shape(ids) n = Gather(new, one) total = Add(from, n) position = Range(from, total, one)
			e = Gather(words, ids) at = Gather(places, position) x = Add(e, at) q = MatMul(x, wq) new_k = MatMul(x, wk) new_v = MatMul(x, wv)
			keys = Concat<axis=1>(past_k, new_k) values = Concat<axis=1>(past_v, new_v)
			key = Range(zero, total, one) query = Unsqueeze(position, second) causal = LessOrEqual(key, query)
			real = Cast<to=9>(mask) row = Unsqueeze(real, second) seen = And(causal, row) ` + attend,
		probe: func(r *rand.Rand, length int) compare.Feed {
			past := r.IntN(length)
			feed := tokens(r, past, length-past)
			feed["past_k"], feed["past_v"] = floats(r, 4, past, 8), floats(r, 4, past, 8)
			return feed
		},
	}, {
		name: "experts", signature: "(float[N,8] x) => (float[N,8] y)", passes: "split-matmul",
		body:  experts + " y = Sum(part0, part1, part2, part3)",
		probe: func(r *rand.Rand, length int) compare.Feed { return compare.Feed{"x": floats(r, length, 8)} },
	}, {
		name: "halos", signature: "(float[N,2,36] x) => (float[N,2,36] y)", body: "c = Conv<pads=[2,2]>(x, filter) y = Relu(c)",
		pieces: `x0 = Slice(x, first, hi0, third) x1 = Slice(x, lo1, hi1, third) x2 = Slice(x, lo2, end, third)
			c0 = Conv<pads=[2,0]>(x0, filter) c1 = Conv<pads=[0,0]>(x1, filter) c2 = Conv<pads=[0,2]>(x2, filter)
			y0 = Relu(c0) y1 = Relu(c1) y2 = Relu(c2) y = Concat<axis=2>(y0, y1, y2)`,
		probe: func(r *rand.Rand, length int) compare.Feed { return compare.Feed{"x": floats(r, length, 2, 36)} },
	}}
}
