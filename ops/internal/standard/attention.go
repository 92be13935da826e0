package standard

import (
	"cmp"
	"math"
	"slices"

	"github.com/onnxsplit/onnxsplit/internal/kernel"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops/internal/op"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// The operators that weigh values by the softmax of scores.
func init() {
	op.Register(
		op.Record{Name: "Attention", Since: 23, Inputs: 3, Bind: bindAttention}.InHalf().Renewing(4, 1, 5, 2),
		op.Record{Domain: "ai.onnx.preview", Name: "FlexAttention", Since: 1, Inputs: 3, Bind: bindFlexAttention},
	)
}

// Attention's optional inputs.
const (
	attentionMask = 3 + iota
	attentionPastKey
	attentionPastValue
	attentionLengths
)

// The stages at which Attention's scores may be an output.
const (
	scoresScaled = iota
	scoresCapped
	scoresMasked
	scoresNormalised
)

// attention holds the attributes of Attention.
type attention struct {
	heads, keyHeads int
	before, after   int // how far from its own position a query sees, or unbounded
	scale           *float32
	limit           float32
	shown           int
	precision       tensor.DType // of the softmax, or Undefined
}

const unbounded = -1

func bindAttention(n op.Node) op.Rules {
	a := attention{
		heads: n.Int("q_num_heads", 0), keyHeads: n.Int("kv_num_heads", 0),
		before: n.Int("left_window_size", unbounded), after: n.Int("right_window_size", unbounded),
		scale: scaleOf(n), limit: n.Float("softcap", 0), shown: n.Int("qk_matmul_output_mode", scoresScaled),
		precision: n.DType("softmax_precision", tensor.Undefined),
	}
	switch {
	case min(a.before, a.after) < unbounded:
		op.Failf("its window sizes must be at least -1, not %d and %d", a.before, a.after)
	case a.shown < scoresScaled || a.shown > scoresNormalised:
		op.Failf("its qk_matmul_output_mode must be from 0 to 3, not %d", a.shown)
	case (n.Input(attentionPastKey) == nil) != (n.Input(attentionPastValue) == nil):
		op.Failf("it needs both the past keys and the past values, or neither")
	}
	if n.Flag("is_causal", false) {
		a.after = 0
	}
	operands := func(c *op.Inference) AttentionShapes {
		c.SetDType(2, c.In[2].DType)
		c.Shaped(attentionLengths, c.Ranked(0, 3, 4)[0])
		return SeparateHeads(c, a.heads, a.keyHeads).WithPast(c, attentionPastKey)
	}
	r := AttentionRules(operands, a.run)
	r.Factors = func(c *op.Inference) []op.Factor {
		h := operands(c)
		factors := []op.Factor{
			h.Factor(c, attentionMask, 0, 1, 2, attentionPastKey, attentionPastValue),
			h.Batch(c, attentionMask, 0, 1, 2, attentionPastKey, attentionPastValue, attentionLengths),
		}
		if a.before == unbounded && a.after == unbounded {
			factors = append(factors, h.Queries(c, attentionMask))
		}
		return factors
	}
	r.Scratch = func(c *op.Inference) (int, int) { return a.scratch(c, operands(c)) }
	r.Adapt = ShareHeads("q_num_heads", "kv_num_heads")
	return r
}

// scaleOf returns the attribute scale, or nil. Unlike in ONNX Runtime's operators, 0 is a scale like any other.
func scaleOf(n op.Node) *float32 {
	if n.Attr("scale") == nil {
		return nil
	}
	return new(op.Required[float32](n, "scale"))
}

func scaledScores(c *op.Call, q, k *tensor.Tensor, scale *float32) *tensor.Tensor {
	if scale == nil {
		return Scores(c, q, k, 0)
	}
	return byKeyHead(c, Product{TransB: true, Alpha: *scale}, q, k)
}

func (a attention) run(c *op.Call) {
	show := func(stage int, scores *tensor.Tensor) *tensor.Tensor {
		if stage == a.shown && c.Wants(3) {
			c.ConvertInto(c.Out(3), scores, true)
		}
		return scores
	}
	k := AfterPast(c, c.In(attentionPastKey), SplitHeads(c, c.In(1), a.keyHeads))
	v := AfterPast(c, c.In(attentionPastValue), SplitHeads(c, c.In(2), a.keyHeads))
	scores := show(scoresScaled, scaledScores(c, SplitHeads(c, c.In(0), a.heads), k, a.scale))
	scores = show(scoresCapped, Capped(c, scores, a.limit)) // before the mask, or it would bend -Inf to a number
	bias := a.bias(c, scores)
	weights := a.softmax(c, show(scoresMasked, Update(c, scores, Plus, bias)))
	weights = show(scoresNormalised, withoutBlindRows(c, weights, bias))
	y := WeighValues(c, c.Convert(weights, v.DType()), v)
	c.SetOut(0, JoinHeads(c, c.Convert(y, scores.DType()), c.In(0).Rank()))
	c.SetOut(1, k)
	c.SetOut(2, v)
}

// bias returns all that is added to the scores, or nil: the mask, and -Inf outside each query's window.
func (a attention) bias(c *op.Call, scores *tensor.Tensor) (bias *tensor.Tensor) {
	if c.Has(attentionMask) {
		bias = PaddedMask(c, c.In(attentionMask), scores)
	}
	if a.before == unbounded && a.after == unbounded && !c.Has(attentionLengths) {
		return bias
	}
	var lengths []int
	queries, keys := scores.Shape()[2], scores.Shape()[3]
	if c.Has(attentionLengths) {
		lengths = c.Lengths(attentionLengths, math.MaxInt32)
	}
	window := outsideWindows(c, scores, Never, func(sample, query int) (lo, hi int) {
		position, hi := query, keys
		if lengths != nil { // the queries are the last of an external cache
			position, hi = query+lengths[sample]-queries, lengths[sample]
		}
		if c.Has(attentionPastKey) {
			position = query + c.In(attentionPastKey).Shape()[2]
		}
		if a.before != unbounded && a.before < position {
			lo = position - a.before
		}
		if a.after != unbounded && a.after < hi-position {
			hi = position + a.after + 1
		}
		return lo, hi
	})
	if bias == nil {
		return window
	}
	return Combine(c, window, Plus, bias)
}

// softmax computes in float32 or the wider type of the operands. Half precision is rounded to only where
// the node asks for a type other than its operands'.
func (a attention) softmax(c *op.Call, scores *tensor.Tensor) *tensor.Tensor {
	if a.precision == tensor.Undefined || a.precision == c.Inferred().In[0].DType {
		return Softmax(c, scores)
	}
	return c.Widened(softmaxIn(c, c.Convert(scores, a.precision)))
}

// softmaxIn is Softmax for any floating type.
func softmaxIn(c *op.Call, scores *tensor.Tensor) *tensor.Tensor {
	return c.Convert(Softmax(c, c.Widened(scores)), scores.DType())
}

// withoutBlindRows gives zeros, where the softmax has NaN, to each query from which the bias hides every key.
func withoutBlindRows(c *op.Call, weights, bias *tensor.Tensor) *tensor.Tensor {
	if bias == nil || weights.Len() == 0 {
		return weights
	}
	if bias.Rank() > 0 {
		bias = ReduceAxes(c, Folding{Op: kernel.ReduceMax}, bias, bias.Rank()-1)
	}
	blind := c.Eval("Equal", nil, bias, op.ScalarLike(bias, math.Inf(-1)))
	if !slices.Contains(tensor.Data[bool](blind), true) {
		return weights
	}
	return c.Eval("Where", nil, blind, op.ScalarLike(weights, 0), weights)
}

// bindFlexAttention binds attention whose scores and weights may each pass through a subgraph. That sees
// all heads and positions at once, so the node has no loop to cut.
func bindFlexAttention(n op.Node) op.Rules {
	scale, named := scaleOf(n), n.DType("softmax_precision", tensor.Undefined)
	var modifiers [2]*ir.Graph
	for i, name := range []string{"score_mod", "prob_mod"} {
		if n.Attr(name) != nil {
			modifiers[i] = bodyOf(n, name, 1, 1)
		}
	}
	precision := func(c *op.Inference) tensor.DType {
		return cmp.Or(named, op.Either(c.In[0].DType == tensor.Float64, tensor.Float64, tensor.Float32))
	}
	operands := func(c *op.Inference) AttentionShapes {
		return AttentionShapes{c.Ranked(0, 4, 4), c.Ranked(1, 4, 4), c.Ranked(2, 4, 4)}
	}
	r := AttentionRules(operands, func(c *op.Call) {
		modified := func(body *ir.Graph, x *tensor.Tensor) *tensor.Tensor {
			if body == nil {
				return x
			}
			y := op.TensorOf("a modifier's result", op.Must(c.Subgraph(body, []tensor.Value{x}))[0])
			if y.DType() != x.DType() || !slices.Equal(y.Shape(), x.Shape()) {
				op.Failf("a modifier makes %v of %v", y, x)
			}
			return y
		}
		scores := modified(modifiers[0], c.Convert(scaledScores(c, c.In(0), c.In(1), scale), precision(c.Inferred())))
		weights := modified(modifiers[1], softmaxIn(c, scores))
		c.SetOut(0, WeighValues(c, c.Convert(weights, c.In(2).DType()), c.In(2)))
	})
	infer := r.Infer
	r.Infer = func(c *op.Inference) {
		scores := op.Fact{Type: ir.Type{DType: precision(c), Shape: ir.UnknownShape(4)}}
		op.Attempt(func() { scores.Shape = operands(c).scores() })
		for _, body := range modifiers {
			if body != nil && c.Scope != nil {
				inferSubgraph(c, body, []op.Fact{scores})
			}
		}
		infer(c)
	}
	return r
}
