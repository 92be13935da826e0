package ops

import (
	"slices"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// The losses of classification.
func init() {
	register(
		op{name: "NegativeLogLikelihoodLoss", since: 12, inputs: 2, bind: bindLoss},
		op{name: "SoftmaxCrossEntropyLoss", since: 12, inputs: 2, bind: bindLoss},
	)
}

func bindLoss(n node) rules {
	reduction, ignores, ignored := n.oneOf("reduction", "mean", "sum", "none"), n.Attr("ignore_index") != nil, n.int("ignore_index", 0)
	return rules{
		infer: func(c *inference) {
			if c.out[0].Shape = c.in[1].Shape; reduction != "none" {
				c.setShape(0)
			}
			scores := c.ranked(0, 2, tensor.MaxRank)
			c.setShape(1, scores...)
			c.shaped(1, slices.Concat(scores[:1], scores[2:])...)
			c.shaped(2, scores[1])
		},
		run: func(c *call) {
			c.inferred()
			logs := c.in(0)
			if n.Op == "SoftmaxCrossEntropyLoss" {
				logs = c.eval("LogSoftmax", ir.Attrs("axis", 1), logs)
				c.setOut(1, logs)
			}
			c.fillOut(0, func(out []float64) {
				_, classes, inner := around(logs.Shape(), 1)
				values, weights, total := elements[float64](c, logs), c.doubles(2), 0.0
				for i, label := range c.indices(1) {
					if ignores && label == int64(ignored) {
						continue
					}
					class, weight := position(label, classes), 1.0
					if weights != nil {
						weight = weights[class]
					}
					out[i%len(out)] -= weight * values[(i/inner*classes+class)*inner+i%inner]
					total += weight
				}
				if reduction == "mean" {
					out[0] /= total
				}
			})
		},
		widens: true,
	}
}
