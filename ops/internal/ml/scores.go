package ml

import (
	"cmp"
	"iter"
	"math"
	"slices"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops/internal/op"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// What the classifiers and regressors share: the step from scores to results.

// transform is a post_transform, by its name.
type transform string

const (
	untransformed transform = "NONE"
	logistic      transform = "LOGISTIC"
	softmax       transform = "SOFTMAX"
	softmaxZero   transform = "SOFTMAX_ZERO"
	probit        transform = "PROBIT"
)

// transforms are in the order of TreeEnsemble's numbers for them.
var transforms = []string{string(untransformed), string(softmax), string(logistic), string(softmaxZero), string(probit)}

func transformOf(n op.Node) transform { return transform(n.OneOf("post_transform", transforms...)) }

// apply transforms one row of scores in place.
func (t transform) apply(scores []float64) {
	switch t {
	case logistic:
		for i, s := range scores {
			scores[i] = sigmoid(s)
		}
	case probit:
		for i, s := range scores {
			scores[i] = normalQuantile(s)
		}
	case softmax, softmaxZero:
		const zero = 1e-7 // as near as ONNX Runtime takes for it
		top, total := slices.Max(scores), 0.0
		for i, s := range scores {
			if scores[i] = 0; t == softmax || !(math.Abs(s) <= zero) {
				scores[i] = math.Exp(s - top)
			}
			total += scores[i]
		}
		for i := range scores {
			scores[i] /= total
		}
	}
}

func sigmoid(x float64) float64 { return 1 / (1 + math.Exp(-x)) }

// normalQuantile has Winitzki's closed form for the inverse of erf, good to 0.2%, as ONNX Runtime and the
// standard's reference both do.
func normalQuantile(p float64) float64 {
	const a = 0.147
	log := math.Log(4 * p * (1 - p))
	v := 2/(math.Pi*a) + log/2
	return math.Copysign(math.Sqrt(2*(math.Sqrt(v*v-log/a)-v)), p-0.5)
}

// A predictor gives each row of features some scores, and a classifier also a label.
type predictor struct {
	labels   *tensor.Tensor // nil for a regressor
	features int            // that a row must have, or op.None
	width    int            // of a row of the result
	flops    int            // for a row
	scratch  int            // bytes that ONNX Runtime takes for a row
	probes   iter.Seq[[]float64]

	// prepare does what is best done for all rows at once. The function that it returns fills in one row's
	// scores, which start as zeros, and returns the position of its label. Goroutines share it.
	prepare func(c *op.Call) func(row int, scores []float64) (label int)
}

// rules are those of a predictor whose scores have the given type, or that of its input if it is Undefined.
func (p predictor) rules(dtype tensor.DType) op.Rules {
	scored := op.Either(p.labels != nil, 1, 0) // which output has the scores
	rowsOf := func(c *op.Inference) float64 {
		rows, _ := table(c, 0)
		return float64(op.Size(rows))
	}
	return op.Rules{
		Infer: func(c *op.Inference) {
			if len(c.Out) <= scored {
				op.Failf("it needs an output for the scores")
			}
			shape := func(rows ir.Dim) {
				c.SetShape(0, rows)
				c.SetShape(scored, rows, ir.Const(p.width))
			}
			if c.SetDType(scored, cmp.Or(dtype, c.In[0].DType)); p.labels != nil {
				c.SetDType(0, p.labels.DType())
			}
			shape(ir.Unknown)
			rows, features := table(c, 0)
			if shape(rows); p.features != op.None {
				op.Agree("the numbers of features in its input and in its attributes", features, ir.Const(p.features))
			}
		},
		Run: func(c *op.Call) {
			chosen := c.NewTensor(tensor.Int64, c.OutShape(scored)[0])
			c.FillOut(scored, func(out []float64) {
				predict, places := p.prepare(c), tensor.Data[int64](chosen)
				c.Pool.For(len(places), op.RowGrain(p.flops), func(lo, hi int) {
					for row := lo; row < hi; row++ {
						places[row] = int64(predict(row, out[row*p.width:][:p.width]))
					}
				})
			})
			if p.labels != nil {
				c.SetOut(0, c.Eval("Gather", nil, p.labels, chosen))
			}
		},
		Probes: p.probes,
		Flops:  func(c *op.Inference) float64 { return rowsOf(c) * float64(p.flops) },
		Scratch: func(c *op.Inference) (operand, result int) {
			op.Attempt(func() { operand = int(rowsOf(c)) * p.scratch }) // what it keeps counts with any number of rows
			return operand, 0
		},
		Factors: rowFactors,
	}
}

// best returns the position of the first of the greatest scores.
func best[T int | float64](scores []T) (at int) {
	for i, s := range scores {
		if s > scores[at] {
			at = i
		}
	}
	return at
}

// secondIf returns the position of the second of two labels if a condition holds, and else of the first.
func secondIf(condition bool) int { return op.Either(condition, 1, 0) }

// ofTwo returns what gives two classes their scores from a single one, which is the second's. That is a margin
// if it goes through the logistic function, and else as isProbability says.
func (t transform) ofTwo(isProbability bool) func(scores []float64, score float64) {
	if t != untransformed && t != logistic {
		op.Lackf("the post_transform %s of two classes with one score", t)
	}
	total := op.Either(isProbability && t == untransformed, 1.0, 0)
	return func(scores []float64, score float64) {
		scores[0], scores[1] = total-score, score
		t.apply(scores)
	}
}
