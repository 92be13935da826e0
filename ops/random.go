package ops

import (
	"cmp"
	"math"
	"math/rand/v2"
	"slices"
	"sort"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// The operators that draw their results. ONNX fixes the distributions, not the numbers.
func init() {
	register(
		op{name: "RandomNormal", since: 1, random: true, bind: drawing(normal)},
		op{name: "RandomNormalLike", since: 1, inputs: 1, random: true, bind: drawing(normal)},
		op{name: "RandomUniform", since: 1, random: true, bind: drawing(uniform)},
		op{name: "RandomUniformLike", since: 1, inputs: 1, random: true, bind: drawing(uniform)},
		op{name: "Bernoulli", since: 15, inputs: 1, random: true, bind: drawing(bernoulli)},
		op{name: "Multinomial", since: 7, inputs: 1, random: true, bind: bindMultinomial},
	)
}

// source returns a function that starts the draws of one call.
func (n node) source() func(c *call) *rand.Rand {
	seed := uint64(math.Float32bits(n.float("seed", 0)))
	return func(c *call) *rand.Rand { return rand.New(rand.NewPCG(c.Seed, seed)) }
}

// distribution fills values with draws.
type distribution func(c *call, r *rand.Rand, values []float64)

// drawing binds an operator whose result is shaped like its input, or by an attribute if it has none.
func drawing(bind func(n node) distribution) func(node) rules {
	return func(n node) rules {
		draw, source, dtype := bind(n), n.source(), n.dtype("dtype", tensor.Undefined)
		return rules{
			infer: func(c *inference) {
				if c.has(0) {
					c.out[0].Type = ir.Type{DType: cmp.Or(dtype, c.in[0].DType), Shape: c.in[0].Shape}
				} else {
					c.out[0].Type = ir.Type{DType: cmp.Or(dtype, tensor.Float32), Shape: ir.ShapeOf(required[[]int](n, "shape")...)}
				}
			},
			run: func(c *call) {
				values := scratch[float64](c.out(0).Len())
				draw(c, source(c), values)
				tensor.WriteFrom(c.out(0), values, true)
			},
		}
	}
}

func normal(n node) distribution {
	mean, scale := float64(n.float("mean", 0)), float64(n.float("scale", 1))
	return func(_ *call, r *rand.Rand, values []float64) {
		for i := range values {
			values[i] = mean + scale*r.NormFloat64()
		}
	}
}

func uniform(n node) distribution {
	low, high := float64(n.float("low", 0)), float64(n.float("high", 1))
	return func(_ *call, r *rand.Rand, values []float64) {
		for i := range values {
			values[i] = low + (high-low)*float64(r.Float32()) // a finer draw could round up to 1
		}
	}
}

func bernoulli(node) distribution {
	return func(c *call, r *rand.Rand, values []float64) {
		for i, p := range tensor.Values[float64](c.in(0)) {
			if r.Float64() < p {
				values[i] = 1
			}
		}
	}
}

func bindMultinomial(n node) rules {
	source, dtype, samples := n.source(), n.dtype("dtype", tensor.Int32), n.int("sample_size", 1)
	return rules{
		infer: func(c *inference) {
			c.out[0].Type = ir.TensorType(dtype, ir.Unknown, ir.Const(samples))
			c.out[0].Shape[0] = c.ranked(0, 2, 2)[0]
		},
		run: func(c *call) {
			out, r, classes := c.out(0), source(c), c.in(0).Shape()[1]
			if classes == 0 {
				failf("it has no class to draw")
			}
			drawn := scratch[int](out.Len())[:0]
			for row := range slices.Chunk(tensor.Values[float64](c.in(0)), classes) {
				largest, total := slices.Max(row), 0.0
				for i, logit := range row {
					total += math.Exp(logit - largest)
					row[i] = total
				}
				for range samples {
					u := r.Float64() * total
					drawn = append(drawn, sort.Search(classes-1, func(i int) bool { return row[i] > u }))
				}
			}
			tensor.WriteFrom(out, drawn, true)
		},
	}
}
