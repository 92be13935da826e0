package standard

import (
	"slices"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops/internal/op"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// The losses of classification.
func init() {
	op.Register(
		op.Record{Name: "NegativeLogLikelihoodLoss", Since: 12, Inputs: 2, Bind: bindLoss}.Indexing(classLabels),
		op.Record{Name: "SoftmaxCrossEntropyLoss", Since: 12, Inputs: 2, Bind: bindLoss}.Taking(op.OperandCopies(3)).Indexing(classLabels),
	)
}

var classLabels = op.Index{Input: 1, Axis: 1}

func bindLoss(n op.Node) op.Rules {
	reduction, ignores, ignored := n.OneOf("reduction", "mean", "sum", "none"), n.Attr("ignore_index") != nil, n.Int("ignore_index", 0)
	return op.Rules{
		Infer: func(c *op.Inference) {
			if c.Out[0].Shape = c.In[1].Shape; reduction != "none" {
				c.SetShape(0)
			}
			scores := c.Ranked(0, 2, tensor.MaxRank)
			c.SetShape(1, scores...)
			c.Shaped(1, slices.Concat(scores[:1], scores[2:])...)
			c.Shaped(2, scores[1])
		},
		Run: func(c *op.Call) {
			c.Inferred()
			logs := c.In(0)
			if n.Op == "SoftmaxCrossEntropyLoss" {
				logs = c.Eval("LogSoftmax", ir.Attrs("axis", 1), logs)
				c.SetOut(1, logs)
			}
			c.FillOut(0, func(out []float64) {
				_, classes, inner := op.Around(logs.Shape(), 1)
				weights, total := c.Doubles(2), 0.0
				at := op.Either(logs.DType() == tensor.Float32, elementOf[float32], elementOf[float64])(c, logs)
				for i, label := range c.Indices(1) {
					if ignores && label == int64(ignored) {
						continue
					}
					class, weight := op.Position(label, classes), 1.0
					if weights != nil {
						weight = weights[class]
					}
					out[i%len(out)] -= weight * at((i/inner*classes+class)*inner+i%inner)
					total += weight
				}
				if reduction == "mean" {
					out[0] /= total
				}
			})
		},
		Widens: true,
	}
}

// elementOf reads single elements of t, which spares converting all the scores of a large vocabulary.
func elementOf[T float32 | float64](c *op.Call, t *tensor.Tensor) func(i int) float64 {
	values := op.Elements[T](c, t)
	return func(i int) float64 { return float64(values[i]) }
}
