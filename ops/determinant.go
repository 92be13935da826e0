package ops

import (
	"math"

	"github.com/onnxsplit/onnxsplit/tensor"
)

func init() {
	register(op{name: "Det", since: 11, inputs: 1, bind: is(determinantRules)})
}

var determinantRules = rules{
	infer: func(c *inference) {
		x := c.ranked(0, 2, tensor.MaxRank)
		agree("the sides of a square matrix", x[len(x)-2], x[len(x)-1])
		c.setShape(0, x[:len(x)-2]...)
	},
	run: func(c *call) {
		out, matrices := c.out(0), tensor.Values[float64](c.in(0))
		side, results := c.in(0).Shape()[out.Rank()], make([]float64, out.Len())
		c.Pool.For(len(results), rowGrain(side*side*side), func(lo, hi int) {
			for i := lo; i < hi; i++ {
				results[i] = determinant(matrices[i*side*side:], side)
			}
		})
		tensor.WriteFrom(out, results, true)
	},
	flops:   func(c *inference) float64 { return count(c.shape(0)) * float64(size(c.shape(0)[len(c.out[0].Shape)])) },
	factors: func(c *inference) []Factor { return factorsBeside(c, -1, -2) },
}

// determinant eliminates in place, with the largest element of each column as its pivot.
func determinant(elements []float64, side int) float64 {
	rows, product := make([][]float64, side), 1.0
	for i := range rows {
		rows[i] = elements[i*side:][:side]
	}
	for i := range rows {
		for j := i + 1; j < side; j++ {
			if math.Abs(rows[j][i]) > math.Abs(rows[i][i]) {
				rows[i], rows[j], product = rows[j], rows[i], -product
			}
		}
		if product *= rows[i][i]; rows[i][i] == 0 {
			return 0
		}
		for _, row := range rows[i+1:] {
			multiple := row[i] / rows[i][i]
			for j := i + 1; j < side; j++ {
				row[j] -= multiple * rows[i][j]
			}
		}
	}
	return product
}
