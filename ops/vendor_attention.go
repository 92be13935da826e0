package ops

import (
	"slices"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// The attention operators of ONNX Runtime, GroupQueryAttention aside.
func init() {
	register(
		vendor("Attention", 2, 6, bindProjectedAttention, "num_heads", "scale", "unidirectional", "mask_filter_value",
			"qkv_hidden_sizes", "do_rotary", "rotary_embedding_dim", "past_present_share_buffer"),
		vendor("MultiHeadAttention", 3, 8, bindMultiHeadAttention, "num_heads", "scale", "unidirectional", "mask_filter_value"),
	)
}

// vendorAttention is what ONNX Runtime's Attention and MultiHeadAttention share.
type vendorAttention struct {
	heads          int
	scale, penalty float32
	causal         bool
}

func vendorAttentionOf(n node) vendorAttention {
	return vendorAttention{required[int](n, "num_heads"), n.float("scale", 0), n.float("mask_filter_value", -10000), n.flag("unidirectional", false)}
}

// attend takes keys and values that end where the queries do. A mask is a
// length for each sample, then perhaps a start for each; or it has an element for each key, or for
// each query and key.
func (a vendorAttention) attend(c *call, q, k, v, mask, bias *tensor.Tensor) *tensor.Tensor {
	scores := c.update(c.scores(c.splitHeads(q, a.heads), k, a.scale), plus, bias)
	batch := q.Shape()[0]
	switch {
	case mask == nil:
	case mask.Rank() == 1 && (mask.Len() == batch || mask.Len() == 2*batch):
		bounds := append(tensor.Values[int](mask), make([]int, batch)...)
		c.hide(scores, a.penalty, func(sample, _ int) (int, int) { return bounds[batch+sample], bounds[sample] })
	case mask.Rank() == 2 || mask.Rank() == 3:
		shape := slices.Insert(slices.Clone(mask.Shape()), 1, withTrailingOnes(nil, 4-mask.Rank())...)
		c.update(scores, plus, c.penalties(c.eval("Greater", nil, mask.Reshape(shape...), scalarLike(mask, 0)), scores, a.penalty))
	default:
		failf("a mask of %v is not implemented", mask)
	}
	if a.causal {
		c.hideFuture(scores, k.Shape()[2]-q.Shape()[1])
	}
	return c.joinHeads(c.weighValues(softmax(c, scores), v), 3)
}

// bindProjectedAttention is attention with the weights that make its queries, keys and values.
func bindProjectedAttention(n node) rules {
	const weights, bias, mask, past, scoreBias = 1, 2, 3, 4, 5
	n.refuseFlags("do_rotary", "past_present_share_buffer")
	a, listed, packed := vendorAttentionOf(n), n.ints("qkv_hidden_sizes"), new(packedWeight)
	widths := func(c *inference) []int {
		if len(listed) == 3 {
			return listed
		}
		return slices.Repeat([]int{size(c.ranked(weights, 2, 2)[1]) / 3}, 3)
	}
	operands := func(c *inference) attentionShapes {
		shape := func(i int) ir.Shape { return headShape(c.ranked(0, 3, 3).With(2, ir.Const(widths(c)[i])), a.heads) }
		return attentionShapes{shape(0), shape(1), shape(2)}.withPast(c, past)
	}
	return rules{
		infer: func(c *inference) {
			c.out[0].Shape = operands(c).result(3)
			c.setShape(1, append(ir.ShapeOf(2), operands(c).k...)...)
		},
		run: func(c *call) {
			p := product{alpha: 1, beta: 1, bias: c.in(bias), weight: either(c.reused(weights), packed, nil)}
			qkv := c.thirds(c.multiply(p, c.in(0), c.in(weights)), widths(c.inferred())...)
			k, v := c.splitHeads(qkv[1], a.heads), c.splitHeads(qkv[2], a.heads)
			if c.has(past) {
				k, v = c.after(c.at(c.in(past), 0, 0), k), c.after(c.at(c.in(past), 0, 1), v)
			}
			if c.setOut(0, a.attend(c, qkv[0], k, v, c.in(mask), c.in(scoreBias))); c.wants(1) {
				c.setOut(1, c.stack([]*tensor.Tensor{k, v}, 0))
			}
		},
		widens: true,
		flops: func(c *inference) float64 {
			return operands(c).flops() + product{}.axes(c.shape(0), c.shape(weights)).flops()
		},
		factors: func(c *inference) []Factor {
			if widths(c)[0] != widths(c)[2] {
				return nil
			}
			f := operands(c).factor(c, scoreBias, past)
			if f.In[weights] = (Along{Axis: 1, Outer: 3}); c.has(bias) {
				f.In[bias] = Along{Axis: 0, Outer: 3}
			}
			return []Factor{f}
		},
		adapt: func(p *Part) {
			p.Node.SetAttr("num_heads", p.Steps)
			p.Node.SetAttr("qkv_hidden_sizes", slices.Repeat([]int{p.share(widths(p.whole)[0])}, 3))
		},
	}
}

func bindMultiHeadAttention(n node) rules {
	const bias, mask, scoreBias, pastKey, pastValue = 3, 4, 5, 6, 7
	a := vendorAttentionOf(n)
	operands := func(c *inference) attentionShapes {
		c.ranked(0, 3, 3)
		return separateHeads(c, a.heads, a.heads).withPast(c, pastKey)
	}
	r := attentionRules(operands, func(c *call) {
		hidden, qkv := c.in(0).Shape()[2], []*tensor.Tensor{c.in(0), c.in(1), c.in(2)}
		for i, part := range c.thirds(c.in(bias), hidden, hidden, c.outShape(0)[2]) {
			if part != nil && qkv[i].Rank() == 3 { // keys and values with an axis of heads have their bias
				qkv[i] = c.combine(qkv[i], plus, part)
			}
		}
		fresh := c.splitHeads(qkv[1], a.heads)
		if queries := qkv[0].Shape()[1]; a.causal && queries > 1 && queries != fresh.Shape()[2] {
			failf("unidirectional attention of %d queries to %d keys is not defined", queries, fresh.Shape()[2])
		}
		k, v := c.after(c.in(pastKey), fresh), c.after(c.in(pastValue), c.splitHeads(qkv[2], a.heads))
		c.setOut(0, a.attend(c, qkv[0], k, v, c.in(mask), c.in(scoreBias)))
		c.setOut(1, k)
		c.setOut(2, v)
	})
	r.factors = func(c *inference) []Factor {
		h := operands(c)
		f := h.factor(c, scoreBias, 0, 1, 2, pastKey, pastValue)
		if c.has(bias) && !h.q[3].Same(h.v[3]) {
			return nil
		} else if c.has(bias) {
			f.In[bias] = Along{Axis: 0, Outer: 3}
		}
		return []Factor{f}
	}
	r.adapt = shareHeads("num_heads")
	return r
}
