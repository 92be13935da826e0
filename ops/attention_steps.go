package ops

import (
	"math"
	"slices"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// The steps that every attention operator is made of. Their operands are [batch, heads, sequence,
// size], and scores are [batch, heads, queries, keys]. Several query heads may share a key head.

// headShape returns the shape that splitHeads gives.
func headShape(x ir.Shape, heads int) ir.Shape {
	if len(x) == 4 {
		return x
	}
	if hidden, ok := x[2].Int(); heads < 1 || ok && hidden%heads != 0 {
		failf("%v does not split into %d heads", x, heads)
	}
	return ir.Shape{x[0], ir.Const(heads), x[1], x[2].Div(ir.Const(heads))}
}

// splitHeads gives the heads of [batch, sequence, hidden] an axis, unless x has one.
func (c *call) splitHeads(x *tensor.Tensor, heads int) *tensor.Tensor {
	if x.Rank() == 4 {
		return x
	}
	shape, _ := headShape(ir.ShapeOf(x.Shape()...), heads).Ints()
	return c.transposed(x.Reshape(shape[0], shape[2], heads, shape[3]), 0, 2, 1, 3)
}

// joinHeads undoes splitHeads for an operand that had the given rank.
func (c *call) joinHeads(x *tensor.Tensor, rank int) *tensor.Tensor {
	if rank == 4 {
		return x
	}
	shape := x.Shape()
	return c.transposed(x, 0, 2, 1, 3).Reshape(shape[0], shape[2], shape[1]*shape[3])
}

// after returns the keys or values of the past, if there are any, followed by new ones.
func (c *call) after(past, x *tensor.Tensor) *tensor.Tensor {
	if past == nil {
		return x
	}
	return c.eval("Concat", ir.Attrs("axis", 2), past, x)
}

// byKeyHead multiplies x by keys or values, with the rows of all heads that share those as one matrix.
func (c *call) byKeyHead(p product, x, shared *tensor.Tensor) *tensor.Tensor {
	shape, heads := x.Shape(), shared.Shape()[1]
	if heads == 0 || shape[1]%heads != 0 || shape[0] != shared.Shape()[0] {
		failf("queries %v do not suit keys or values %v", x, shared)
	}
	y := c.multiply(p, x.Reshape(shape[0], heads, shape[1]/heads*shape[2], shape[3]), shared)
	return y.Reshape(shape[0], shape[1], shape[2], y.Shape()[3])
}

// scores returns scale * q * k. A scale of 0 stands for the usual one.
func (c *call) scores(q, k *tensor.Tensor, scale float32) *tensor.Tensor {
	if scale == 0 {
		scale = float32(1 / math.Sqrt(float64(q.Shape()[3])))
	}
	return c.byKeyHead(product{transB: true, alpha: scale}, q, k)
}

// hide adds a penalty to the scores of the keys that a query does not see: all but those from lo up to hi.
func (c *call) hide(scores *tensor.Tensor, penalty float32, seen func(sample, query int) (lo, hi int)) {
	shape := scores.Shape()
	mask := c.alloc(tensor.Float32, shape[0], 1, shape[2], shape[3])
	c.eachRow(mask, func(row, start, end int) {
		lo, hi := seen(row/shape[2], row%shape[2])
		penalties := floats(mask)[start:end]
		for key := range penalties {
			penalties[key] = either(key < lo || key >= hi, penalty, 0)
		}
	})
	c.update(scores, plus, c.convert(mask, scores.DType()))
}

// never is the penalty that hides a key wholly.
var never = float32(math.Inf(-1))

// hideFuture lets each query see the past keys, and the new ones up to its own.
func (c *call) hideFuture(scores *tensor.Tensor, past int) {
	c.hide(scores, never, func(_, query int) (int, int) { return 0, past + query + 1 })
}

// penalties turns a boolean mask into numbers that are added to scores.
func (c *call) penalties(seen, scores *tensor.Tensor, penalty float32) *tensor.Tensor {
	return c.eval("Where", nil, seen, scalarLike(scores, 0), scalarLike(scores, float64(penalty)))
}

// capped bends scores to lie within a limit, if that is positive.
func (c *call) capped(scores *tensor.Tensor, limit float32) *tensor.Tensor {
	if limit <= 0 {
		return scores
	}
	bound := scalarLike(scores, float64(limit))
	return c.update(c.apply(hyperbolicTangent, c.update(scores, over, bound)), times, bound)
}

// weighValues returns the values, weighed for each query.
func (c *call) weighValues(weights, v *tensor.Tensor) *tensor.Tensor {
	return c.byKeyHead(product{alpha: 1}, weights, v)
}

// attentionShapes holds the shapes of attention's operands, the past included.
type attentionShapes struct{ q, k, v ir.Shape }

// withPast lengthens the keys and values by those of an input, whose last axis but one counts them.
func (h attentionShapes) withPast(c *inference, input int) attentionShapes {
	if c.has(input) {
		past := c.ranked(input, 4, 5)
		total := h.k[2].Add(past[len(past)-2])
		h.k, h.v = h.k.With(2, total), h.v.With(2, total)
	}
	return h
}

func (h attentionShapes) scores() ir.Shape { return h.q.With(3, h.k[2]) }

func (h attentionShapes) result(rank int) ir.Shape {
	if rank == 4 {
		return h.q.With(3, h.v[3])
	}
	return ir.Shape{h.q[0], h.q[2], h.q[1].Mul(h.v[3])}
}

func (h attentionShapes) flops() float64 {
	return count(h.scores()) * float64(2*size(h.q[3])+2*size(h.v[3])+5)
}

// factor returns the loop over key heads, which runs along all outputs, the given inputs, and a bias
// of the scores.
func (h attentionShapes) factor(c *inference, bias int, inputs ...int) Factor {
	f := headFactor(c, h.k[1], inputs, indexRange(0, len(c.out)))
	if !c.cutWith(&f, bias, h.scores(), Along{Axis: 1, Outer: 1}) {
		return Factor{}
	}
	return f
}

// headFactor returns a loop along the heads of the given inputs and outputs, which have an axis of
// heads or are [batch, sequence, hidden].
func headFactor(c *inference, heads ir.Dim, inputs, outputs []int) Factor {
	along := func(facts []Fact, chosen []int) []int {
		axes := slices.Repeat([]int{none}, len(facts))
		for _, i := range chosen {
			if i < len(facts) {
				axes[i] = either(len(facts[i].Shape) == 3, 2, max(len(facts[i].Shape)-3, 1))
			}
		}
		return axes
	}
	return c.factor("heads", heads, along(c.in, inputs), along(c.out, outputs)...)
}

// shareHeads returns an adapt that gives a part its share of the attributes that count heads.
func shareHeads(names ...string) func(p *Part) {
	return func(p *Part) {
		for _, name := range names {
			if heads, ok := p.Node.Attr(name).(int); ok {
				p.Node.SetAttr(name, p.share(heads))
			}
		}
	}
}

// separateHeads returns the shapes of queries, keys and values that are the first three inputs.
func separateHeads(c *inference, heads, keyHeads int) attentionShapes {
	return attentionShapes{headShape(c.ranked(0, 3, 4), heads), headShape(c.ranked(1, 3, 4), keyHeads), headShape(c.ranked(2, 3, 4), keyHeads)}
}

// attentionRules returns the rules of an operator whose outputs are the result, the keys and the
// values with their past, and scores.
func attentionRules(operands func(c *inference) attentionShapes, run func(c *call)) rules {
	return rules{
		infer: func(c *inference) {
			h := operands(c)
			for i, shape := range []ir.Shape{h.result(len(c.shape(0))), h.k, h.v, h.scores()} {
				c.setShape(i, shape...)
			}
		},
		run: func(c *call) {
			c.inferred()
			run(c)
		},
		widens: true,
		flops:  func(c *inference) float64 { return operands(c).flops() },
	}
}

// paddedMask returns a mask as numbers to add to scores. It hides the keys that it is too short for.
func (c *call) paddedMask(mask, scores *tensor.Tensor) *tensor.Tensor {
	if mask.DType() == tensor.Bool {
		mask = c.penalties(mask, scores, never)
	}
	mask = c.convert(mask, scores.DType())
	last := mask.Rank() - 1
	if last < 0 || mask.Shape()[last] >= scores.Shape()[3] {
		return mask
	}
	padded := c.alloc(mask.DType(), append(slices.Clone(mask.Shape()[:last]), scores.Shape()[3])...)
	c.expand(padded, scalarLike(mask, math.Inf(-1)))
	c.copyView(padded, viewOf(padded).Slice(last, 0, mask.Shape()[last], 1), mask, viewOf(mask))
	return padded
}

// thirds cuts the last axis of t, which may be omitted, into queries, keys and values.
func (c *call) thirds(t *tensor.Tensor, widths ...int) []*tensor.Tensor {
	if t == nil {
		return make([]*tensor.Tensor, 3)
	}
	return c.evalMulti("Split", ir.Attrs("axis", -1), 3, t, int64s(widths...))
}
