package standard

import (
	"math"
	"slices"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops/internal/op"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// The steps that every attention operator is made of. Their operands are [batch, heads, sequence,
// size], and scores are [batch, heads, queries, keys]. Several query heads may share a key head.

// HeadShape returns the shape that splitHeads gives.
func HeadShape(x ir.Shape, heads int) ir.Shape {
	if len(x) == 4 {
		return x
	}
	if hidden, ok := x[2].Int(); heads < 1 || ok && hidden%heads != 0 {
		op.Failf("%v does not split into %d heads", x, heads)
	}
	return ir.Shape{x[0], ir.Const(heads), x[1], x[2].Div(ir.Const(heads))}
}

// SplitHeads gives the heads of [batch, sequence, hidden] an axis, unless x has one.
func SplitHeads(c *op.Call, x *tensor.Tensor, heads int) *tensor.Tensor {
	if x.Rank() == 4 {
		return x
	}
	shape, _ := HeadShape(ir.ShapeOf(x.Shape()...), heads).Ints()
	return c.Transposed(x.Reshape(shape[0], shape[2], heads, shape[3]), 0, 2, 1, 3)
}

// JoinHeads undoes splitHeads for an operand that had the given rank.
func JoinHeads(c *op.Call, x *tensor.Tensor, rank int) *tensor.Tensor {
	if rank == 4 {
		return x
	}
	shape := x.Shape()
	return c.Transposed(x, 0, 2, 1, 3).Reshape(shape[0], shape[2], shape[1]*shape[3])
}

// AfterPast returns the keys or values of the past, if there are any, followed by new ones.
func AfterPast(c *op.Call, past, x *tensor.Tensor) *tensor.Tensor {
	if past == nil {
		return x
	}
	return c.Eval("Concat", ir.Attrs("axis", 2), past, x)
}

// byKeyHead multiplies x by keys or values, with the rows of all heads that share those as one matrix.
func byKeyHead(c *op.Call, p Product, x, shared *tensor.Tensor) *tensor.Tensor {
	shape, heads := x.Shape(), shared.Shape()[1]
	if heads == 0 || shape[1]%heads != 0 || shape[0] != shared.Shape()[0] {
		op.Failf("queries %v do not suit keys or values %v", x, shared)
	}
	y := Multiply(c, p, x.Reshape(shape[0], heads, shape[1]/heads*shape[2], shape[3]), shared)
	return y.Reshape(shape[0], shape[1], shape[2], y.Shape()[3])
}

// Scores returns scale * q * k. A scale of 0 stands for the usual one.
func Scores(c *op.Call, q, k *tensor.Tensor, scale float32) *tensor.Tensor {
	if scale == 0 {
		scale = float32(1 / math.Sqrt(float64(q.Shape()[3])))
	}
	return byKeyHead(c, Product{TransB: true, Alpha: scale}, q, k)
}

// Hide adds a penalty to the scores of the keys that a query does not see: all but those from lo up to hi.
func Hide(c *op.Call, scores *tensor.Tensor, penalty float32, seen func(sample, query int) (lo, hi int)) {
	Update(c, scores, Plus, outsideWindows(c, scores, penalty, seen))
}

// outsideWindows returns what Hide adds.
func outsideWindows(c *op.Call, scores *tensor.Tensor, penalty float32, seen func(sample, query int) (lo, hi int)) *tensor.Tensor {
	shape := scores.Shape()
	mask := c.NewTensor(tensor.Float32, shape[0], 1, shape[2], shape[3])
	c.EachRow(mask, func(row, start, end int) {
		lo, hi := seen(row/shape[2], row%shape[2])
		penalties := op.Floats(mask)[start:end]
		for key := range penalties {
			penalties[key] = op.Either(key < lo || key >= hi, penalty, 0)
		}
	})
	return c.Convert(mask, scores.DType())
}

// Never is the penalty that hides a key wholly.
var Never = float32(math.Inf(-1))

// HideFuture lets each query see the past keys, and the new ones up to its own.
func HideFuture(c *op.Call, scores *tensor.Tensor, past int) {
	Hide(c, scores, Never, func(_, query int) (int, int) { return 0, past + query + 1 })
}

// Penalties turns a boolean mask into numbers that are added to scores.
func Penalties(c *op.Call, seen, scores *tensor.Tensor, penalty float32) *tensor.Tensor {
	return c.Eval("Where", nil, seen, op.ScalarLike(scores, 0), op.ScalarLike(scores, float64(penalty)))
}

// Capped bends scores to lie within a limit, if that is positive.
func Capped(c *op.Call, scores *tensor.Tensor, limit float32) *tensor.Tensor {
	if limit <= 0 {
		return scores
	}
	bound := op.ScalarLike(scores, float64(limit))
	return Update(c, Apply(c, hyperbolicTangent, Update(c, scores, over, bound)), Times, bound)
}

// WeighValues returns the values, weighed for each query.
func WeighValues(c *op.Call, weights, v *tensor.Tensor) *tensor.Tensor {
	return byKeyHead(c, Product{Alpha: 1}, weights, v)
}

// AttentionShapes holds the shapes of attention's operands, the past included.
type AttentionShapes struct{ Q, K, V ir.Shape }

// WithPast lengthens the keys and values by those of an input, whose last axis but one counts them.
func (h AttentionShapes) WithPast(c *op.Inference, input int) AttentionShapes {
	if c.Has(input) {
		past := c.Ranked(input, 4, 5)
		if SuitsCache(c, input, h.K); len(past) == 4 {
			SuitsCache(c, input+1, h.V)
		}
		total := h.K[2].Add(past[len(past)-2])
		h.K, h.V = h.K.With(2, total), h.V.With(2, total)
	}
	return h
}

// SuitsCache checks that an input, if it is given, can be the past of keys or values of some shape.
func SuitsCache(c *op.Inference, input int, fresh ir.Shape) {
	if c.Has(input) && c.In[input].Shape != nil {
		past := c.Ranked(input, 4, 5)
		past = past[len(past)-4:]
		op.Agree("the batch sizes of the cache and the step", past[0], fresh[0])
		op.Agree("the heads of the cache and the step", past[1], fresh[1])
		op.Agree("the head sizes of the cache and the step", past[3], fresh[3])
	}
}

func (h AttentionShapes) scores() ir.Shape { return h.Q.With(3, h.K[2]) }

func (h AttentionShapes) Result(rank int) ir.Shape {
	if rank == 4 {
		return h.Q.With(3, h.V[3])
	}
	return ir.Shape{h.Q[0], h.Q[2], h.Q[1].Mul(h.V[3])}
}

func (h AttentionShapes) Flops() float64 {
	return op.Count(h.scores()) * float64(2*op.Size(h.Q[3])+2*op.Size(h.V[3])+5)
}

// Factor returns the loop over key heads, which runs along all outputs, the given inputs, and a bias
// of the scores.
func (h AttentionShapes) Factor(c *op.Inference, bias int, inputs ...int) op.Factor {
	f := headFactor(c, h.K[1], inputs, op.IndexRange(0, len(c.Out)))
	c.CutWith(&f, bias, h.scores(), op.Along{Axis: 1, Outer: 1})
	return f
}

// Batch returns the loop over samples, which the given inputs and all outputs begin with.
func (h AttentionShapes) Batch(c *op.Inference, bias int, inputs ...int) op.Factor {
	in := slices.Repeat([]int{op.None}, slices.Max(inputs)+1)
	for _, i := range inputs {
		in[i] = 0
	}
	f := c.Factor("batch", h.Q[0], in, make([]int, len(c.Out))...)
	c.CutWith(&f, bias, h.scores(), op.Along{Axis: 0, Outer: 1})
	return f
}

// Queries returns the loop over those, for an operator that does not ask where a query stands. With a cache
// among its outputs it has none.
func (h AttentionShapes) Queries(c *op.Inference, bias int) op.Factor {
	if slices.ContainsFunc(c.Node.Outputs()[1:], func(v *ir.Value) bool { return v != nil }) {
		return op.Factor{}
	}
	f := c.Factor("queries", h.Q[2], []int{len(c.Shape(0)) - 2}, len(c.Out[0].Shape)-2)
	c.CutWith(&f, bias, h.scores(), op.Along{Axis: 2, Outer: 1})
	return f
}

// headFactor returns a loop along the heads of the given inputs and outputs, which have an axis of
// heads or are [batch, sequence, hidden].
func headFactor(c *op.Inference, heads ir.Dim, inputs, outputs []int) op.Factor {
	along := func(facts []op.Fact, chosen []int) []int {
		axes := slices.Repeat([]int{op.None}, len(facts))
		for _, i := range chosen {
			if i < len(facts) {
				axes[i] = op.Either(len(facts[i].Shape) == 3, 2, max(len(facts[i].Shape)-3, 1))
			}
		}
		return axes
	}
	return c.Factor("heads", heads, along(c.In, inputs), along(c.Out, outputs)...)
}

// ShareHeads returns an adapt that gives a part its share of the attributes that count heads.
func ShareHeads(names ...string) func(p *op.Part) {
	return func(p *op.Part) {
		for _, name := range names {
			if heads, ok := p.Node.Attr(name).(int); ok && p.Factor.Name == "heads" {
				p.Node.SetAttr(name, p.Share(heads))
			}
		}
	}
}

// SeparateHeads returns the shapes of queries, keys and values that are the first three inputs.
func SeparateHeads(c *op.Inference, heads, keyHeads int) AttentionShapes {
	return AttentionShapes{HeadShape(c.Ranked(0, 3, 4), heads), HeadShape(c.Ranked(1, 3, 4), keyHeads), HeadShape(c.Ranked(2, 3, 4), keyHeads)}
}

// AttentionRules returns the rules of an operator whose outputs are the result, the keys and the
// values with their past, and scores.
func AttentionRules(operands func(c *op.Inference) AttentionShapes, run func(c *op.Call)) op.Rules {
	return op.Rules{
		Infer: func(c *op.Inference) {
			h := operands(c)
			for i, shape := range []ir.Shape{h.Result(len(c.Shape(0))), h.K, h.V, h.scores()} {
				c.SetShape(i, shape...)
			}
		},
		Run: func(c *op.Call) {
			c.Inferred()
			run(c)
		},
		Widens: true,
		Flops:  func(c *op.Inference) float64 { return operands(c).Flops() },
	}
}

// PaddedMask returns a mask as numbers to add to scores. It hides the keys that it is too short for.
func PaddedMask(c *op.Call, mask, scores *tensor.Tensor) *tensor.Tensor {
	if mask.DType() == tensor.Bool {
		mask = Penalties(c, mask, scores, Never)
	}
	mask = c.Convert(mask, scores.DType())
	last := mask.Rank() - 1
	if last < 0 || mask.Shape()[last] >= scores.Shape()[3] {
		return mask
	}
	padded := c.NewTensor(mask.DType(), append(slices.Clone(mask.Shape()[:last]), scores.Shape()[3])...)
	c.Expand(padded, op.ScalarLike(mask, math.Inf(-1)))
	c.CopyView(padded, op.ViewOf(padded).Slice(last, 0, mask.Shape()[last], 1), mask, op.ViewOf(mask))
	return padded
}

// Thirds cuts the last axis of t, which may be omitted, into queries, keys and values.
func Thirds(c *op.Call, t *tensor.Tensor, widths ...int) []*tensor.Tensor {
	if t == nil {
		return make([]*tensor.Tensor, 3)
	}
	return c.EvalMulti("Split", ir.Attrs("axis", -1), 3, t, op.Int64s(widths...))
}
