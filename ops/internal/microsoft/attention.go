package microsoft

import (
	"math"
	"slices"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops/internal/op"
	"github.com/onnxsplit/onnxsplit/ops/internal/standard"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// The attention operators of ONNX Runtime, GroupQueryAttention aside.
func init() {
	op.Register(
		vendor("Attention", 2, 6, bindProjectedAttention).With(op.Product).Renewing(4, 1),
		vendor("MultiHeadAttention", 1, 10, bindMultiHeadAttention).Working(2*flashTile).Renewing(6, 1, 7, 2),
	)
}

// vendorAttention is what ONNX Runtime's Attention and MultiHeadAttention share.
type vendorAttention struct {
	heads          int
	scale, penalty float32
	causal         bool
}

func vendorAttentionOf(n op.Node) vendorAttention {
	return vendorAttention{op.Required[int](n, "num_heads"), n.Float("scale", 0), n.Float("mask_filter_value", -10000), n.Flag("unidirectional", false)}
}

// scores takes keys of which so many come before the first query. A mask is a length for each sample, then perhaps
// a start for each; or it has an element for each key, or for each query and key.
func (a vendorAttention) scores(c *op.Call, q, k, mask, bias *tensor.Tensor, past int) *tensor.Tensor {
	scores := standard.Update(c, standard.Scores(c, standard.SplitHeads(c, q, a.heads), k, a.scale), standard.Plus, bias)
	batch := q.Shape()[0]
	switch {
	case mask == nil:
	case mask.Rank() == 1 && (mask.Len() == batch || mask.Len() == 2*batch):
		bounds := append(tensor.Values[int](mask), make([]int, batch)...)
		standard.Hide(c, scores, a.penalty, func(sample, _ int) (int, int) { return bounds[batch+sample], bounds[sample] })
	case mask.Rank() == 2 || mask.Rank() == 3:
		shape := slices.Insert(slices.Clone(mask.Shape()), 1, op.WithTrailingOnes(nil, 4-mask.Rank())...)
		standard.Update(c, scores, standard.Plus, standard.Penalties(c, c.Eval("Greater", nil, mask.Reshape(shape...), op.ScalarLike(mask, 0)), scores, a.penalty))
	default:
		op.Lackf("a mask of %v", mask)
	}
	if a.causal {
		standard.HideFuture(c, scores, past)
	}
	return scores
}

// checkMask holds a mask that has an element for each key to the number of those.
func checkMask(c *op.Inference, mask int, h standard.AttentionShapes) {
	if !c.Has(mask) {
		return
	}
	if shape := c.Shape(mask); (len(shape) == 2 || len(shape) == 3) && shape[len(shape)-1] != ir.Const(1) {
		op.Agree("the lengths of the mask and of all keys", shape[len(shape)-1], h.K[2])
	}
}

// isBySample reports whether any mask begins with an axis of the samples. A list of bounds may have two for each.
func isBySample(c *op.Inference, mask int) bool {
	return !c.Has(mask) || len(c.Shape(mask)) > 0 && c.Shape(mask)[0].Same(c.Shape(0)[0])
}

func attend(c *op.Call, scores, v *tensor.Tensor) *tensor.Tensor {
	return standard.JoinHeads(c, standard.WeighValues(c, standard.Softmax(c, scores), v), 3)
}

// bindProjectedAttention is attention with the weights that make its queries, keys and values.
func bindProjectedAttention(n op.Node) op.Rules {
	const weights, bias, mask, past, scoreBias = 1, 2, 3, 4, 5
	n.RefuseFlags("do_rotary", "past_present_share_buffer")
	n.Ignore("rotary_embedding_dim")
	a, listed, packed := vendorAttentionOf(n), n.Ints("qkv_hidden_sizes"), new(standard.PackedWeight)
	widths := func(c *op.Inference) []int {
		if len(listed) == 3 {
			return listed
		}
		return slices.Repeat([]int{op.Size(c.Ranked(weights, 2, 2)[1]) / 3}, 3)
	}
	operands := func(c *op.Inference) standard.AttentionShapes {
		shape := func(i int) ir.Shape {
			return standard.HeadShape(c.Ranked(0, 3, 3).With(2, ir.Const(widths(c)[i])), a.heads)
		}
		return standard.AttentionShapes{Q: shape(0), K: shape(1), V: shape(2)}.WithPast(c, past)
	}
	return op.Rules{
		Infer: func(c *op.Inference) {
			c.Out[0].Shape = operands(c).Result(3)
			c.SetShape(1, append(ir.ShapeOf(2), operands(c).K...)...)
			checkMask(c, mask, operands(c))
		},
		Run: func(c *op.Call) {
			p := standard.Product{Alpha: 1, Beta: 1, Bias: c.In(bias), Weight: op.Either(c.IsReused(weights), packed, nil)}
			qkv := standard.Thirds(c, standard.Multiply(c, p, c.In(0), c.In(weights)), widths(c.Inferred())...)
			k, v := standard.SplitHeads(c, qkv[1], a.heads), standard.SplitHeads(c, qkv[2], a.heads)
			if c.Has(past) {
				k, v = standard.AfterPast(c, c.At(c.In(past), 0, 0), k), standard.AfterPast(c, c.At(c.In(past), 0, 1), v)
			}
			scores := a.scores(c, qkv[0], k, c.In(mask), c.In(scoreBias), k.Shape()[2]-qkv[0].Shape()[1])
			if c.SetOut(0, attend(c, scores, v)); c.Wants(1) {
				c.SetOut(1, c.Stack([]*tensor.Tensor{k, v}, 0))
			}
		},
		Widens: true,
		Flops: func(c *op.Inference) float64 {
			return operands(c).Flops() + standard.Product{}.Axes(c.Shape(0), c.Shape(weights)).Flops()
		},
		Scratch: func(c *op.Inference) (int, int) {
			return a.scratch(c, operands(c), op.Size(c.Shape(0)[:2].Count().Mul(c.Shape(weights)[1])), mask)
		},
		Factors: func(c *op.Inference) []op.Factor {
			var factors []op.Factor
			if !c.Has(past) && n.Output(1) == nil && isBySample(c, mask) {
				factors = append(factors, operands(c).Batch(c, scoreBias, 0, mask))
			}
			if widths(c)[0] != widths(c)[2] {
				return factors
			}
			f := operands(c).Factor(c, scoreBias, past)
			if f.In[weights] = (op.Along{Axis: 1, Outer: 3}); c.Has(bias) {
				f.In[bias] = op.Along{Axis: 0, Outer: 3}
			}
			return slices.Insert(factors, 0, f)
		},
		Adapt: func(p *op.Part) {
			if p.Factor.Name != "heads" {
				return
			}
			p.Node.SetAttr("num_heads", p.Steps)
			p.Node.SetAttr("qkv_hidden_sizes", slices.Repeat([]int{p.Share(widths(p.Whole)[0])}, 3))
		},
	}
}

// bindMultiHeadAttention takes its past whole, or as a buffer of which past_sequence_length says how much is in use.
// Its last output is the scores before the softmax.
func bindMultiHeadAttention(n op.Node) op.Rules {
	const bias, mask, scoreBias, pastKey, pastValue, pastLength, beams = 3, 4, 5, 6, 7, 8, 9
	if n.Input(1) == nil || n.Input(2) == nil {
		op.Lackf("an operand that packs keys with values")
	}
	a, buffered := vendorAttentionOf(n), n.Input(pastKey) != nil && n.Input(pastLength) != nil
	if n.Input(pastKey) != nil {
		n.RequireInputs(pastValue)
	}
	operands := func(c *op.Inference) standard.AttentionShapes {
		c.Ranked(0, 3, 3)
		h := standard.SeparateHeads(c, a.heads, a.heads)
		if buffered { // the most that it may attend to
			room := c.Ranked(pastKey, 4, 4)[2]
			return standard.AttentionShapes{Q: h.Q, K: h.K.With(2, room), V: h.V.With(2, room)}
		}
		return h.WithPast(c, pastKey)
	}
	r := standard.AttentionRules(operands, func(c *op.Call) {
		hidden, qkv := c.In(0).Shape()[2], []*tensor.Tensor{c.In(0), c.In(1), c.In(2)}
		for i, part := range standard.Thirds(c, c.In(bias), hidden, hidden, c.OutShape(0)[2]) {
			if part != nil && qkv[i].Rank() == 3 { // keys and values with an axis of heads have their bias
				qkv[i] = standard.Combine(c, qkv[i], standard.Plus, part)
			}
		}
		var seen [2]*tensor.Tensor // the keys and the values
		for i := range seen {
			old, fresh := c.In(pastKey+i), standard.SplitHeads(c, qkv[1+i], a.heads)
			if !buffered {
				seen[i] = standard.AfterPast(c, old, fresh)
				c.SetOut(1+i, seen[i])
				continue
			}
			used := op.ScalarOf[int]("past_sequence_length", c.In(pastLength))
			if used < 0 || used > old.Shape()[2]-fresh.Shape()[2] {
				op.Failf("its cache %v has no room for %d entries after %d", old, fresh.Shape()[2], used)
			}
			past := c.Pick(old, op.ViewOf(old).Slice(2, 0, used, 1))
			if c.Has(beams) && qkv[0].Shape()[1] == 1 {
				past = followBeams(c, past, c.In(beams))
			}
			seen[i] = standard.AfterPast(c, past, fresh)
			c.SetOut(1+i, overwritten(c, old, fresh, used))
		}
		queries, fresh := qkv[0].Shape()[1], operandLength(qkv[1])
		if a.causal && queries > 1 && queries != fresh {
			op.Lackf("unidirectional attention of %d queries to %d keys", queries, fresh)
		}
		scores := a.scores(c, qkv[0], seen[0], c.In(mask), c.In(scoreBias), seen[0].Shape()[2]-queries)
		if c.Wants(3) {
			c.SetOut(3, c.Eval("Max", nil, scores, op.ScalarLike(scores, -math.MaxFloat32)))
		}
		c.SetOut(0, attend(c, scores, seen[1]))
	})
	if infer := r.Infer; buffered {
		r.Infer = func(c *op.Inference) {
			infer(c)
			h := standard.SeparateHeads(c, a.heads, a.heads)
			c.SetShape(3, h.Q.With(3, h.K[2].Add(c.Single(pastLength)))...)
		}
		r.Counts = func(c *op.Inference) map[int]int {
			return map[int]int{pastLength: op.Size(operands(c).K[2].Sub(c.Shape(0)[1]))}
		}
	} else {
		r.Infer = func(c *op.Inference) {
			infer(c)
			checkMask(c, mask, operands(c))
		}
	}
	r.Factors = func(c *op.Inference) []op.Factor {
		h := operands(c)
		var factors []op.Factor
		if !buffered && isBySample(c, mask) {
			factors = append(factors, h.Batch(c, scoreBias, 0, 1, 2, mask, pastKey, pastValue))
		}
		if !buffered && !a.causal && (!c.Has(mask) || len(c.Shape(mask)) < 3) {
			factors = append(factors, h.Queries(c, scoreBias))
		}
		f := h.Factor(c, scoreBias, 0, 1, 2, pastKey, pastValue)
		if c.Has(bias) && !h.Q[3].Same(h.V[3]) {
			return factors
		} else if c.Has(bias) {
			f.In[bias] = op.Along{Axis: 0, Outer: 3}
		}
		return slices.Insert(factors, 0, f)
	}
	r.Scratch = func(c *op.Inference) (int, int) {
		qkv := c.InCount(0) + c.InCount(1) + c.InCount(2)
		if a.causal || c.Has(mask) || c.Has(scoreBias) || c.Has(pastKey) || n.Output(1) != nil {
			return a.scratch(c, operands(c), qkv, mask)
		}
		return 0, floatBytes*qkv + 2*flashTile
	}
	r.Adapt = standard.ShareHeads("num_heads")
	return r
}

// operandLength returns that of the sequence in an operand with or without an axis of heads.
func operandLength(x *tensor.Tensor) int { return x.Shape()[x.Rank()-2] }

// overwritten returns a copy of a cache with fresh entries from a position on.
func overwritten(c *op.Call, cache, fresh *tensor.Tensor, at int) *tensor.Tensor {
	out := c.NewTensor(cache.DType(), cache.Shape()...)
	copy(out.Bytes(), cache.Bytes())
	c.CopyView(out, op.ViewOf(out).Slice(2, at, fresh.Shape()[2], 1), fresh, op.ViewOf(fresh))
	return out
}

// followBeams returns the past of each beam of a search. sources has, for each prompt, beam and position, the beam
// whose entry that is.
func followBeams(c *op.Call, past, sources *tensor.Tensor) *tensor.Tensor {
	shape, table := past.Shape(), sources.Shape()
	if len(table) != 3 || table[0]*table[1] != shape[0] || table[2] < shape[2] {
		op.Failf("its cache_indirection %v does not suit a past of %v", sources, past)
	}
	out, beams := c.NewTensor(past.DType(), shape...), tensor.Values[int](sources)
	for sample := range shape[0] {
		for t, beam := range beams[sample*table[2]:][:shape[2]] {
			if beam < 0 || beam >= table[1] {
				op.Failf("its cache_indirection names beam %d of %d", beam, table[1])
			}
			from := op.ViewOf(past).Slice(0, sample-sample%table[1]+beam, 1, 1)
			c.CopyView(out, op.ViewOf(out).Slice(0, sample, 1, 1).Slice(2, t, 1, 1), past, from.Slice(2, t, 1, 1))
		}
	}
	return out
}
