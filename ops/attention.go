package ops

import (
	"math"
	"slices"

	"github.com/onnxsplit/onnxsplit/internal/kernel"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// The attention operators of the standard and of ONNX Runtime.
func init() {
	register(
		op{name: "Attention", since: 23, inputs: 3, bind: bindAttention},
		vendor("Attention", 2, 6, bindProjectedAttention, "num_heads", "scale", "unidirectional", "mask_filter_value",
			"qkv_hidden_sizes", "do_rotary", "rotary_embedding_dim", "past_present_share_buffer"),
		vendor("MultiHeadAttention", 3, 8, bindMultiHeadAttention, "num_heads", "scale", "unidirectional", "mask_filter_value"),
		vendor("GroupQueryAttention", 1, 12, bindGroupQueryAttention, "num_heads", "kv_num_heads", "scale", "softcap",
			"local_window_size", "do_rotary", "rotary_interleaved", "smooth_softmax", "qk_output"),
	)
}

// separateHeads returns the shapes of queries, keys and values that are the first three inputs.
func separateHeads(c *inference, heads, keyHeads int) headsOfOperands {
	return headsOfOperands{headShape(c.ranked(0, 3, 4), heads), headShape(c.ranked(1, 3, 4), keyHeads), headShape(c.ranked(2, 3, 4), keyHeads)}
}

// attentionRules returns the rules of an operator whose outputs are the result, the keys and the
// values with their past, and scores.
func attentionRules(operands func(c *inference) headsOfOperands, run func(c *call)) rules {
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

// bindAttention takes the softmax in float32 or the wider type of its operands, or in float64 if
// softmax_precision asks for that.
func bindAttention(n node) rules {
	const mask, pastKey, pastValue, lengths = 3, 4, 5, 6
	heads, keyHeads, causal := n.int("q_num_heads", 0), n.int("kv_num_heads", 0), n.flag("is_causal", false)
	scale, limit, shown := n.float("scale", 0), n.float("softcap", 0), n.int("qk_matmul_output_mode", 0)
	precise := n.dtype("softmax_precision", tensor.Float32) == tensor.Float64
	operands := func(c *inference) headsOfOperands {
		c.setDType(2, c.in[2].DType)
		return separateHeads(c, heads, keyHeads).withPast(c, pastKey)
	}
	r := attentionRules(operands, func(c *call) {
		show := func(stage int, scores *tensor.Tensor) *tensor.Tensor {
			if stage == shown && c.wants(3) {
				c.convertInto(c.out(3), scores, true)
			}
			return scores
		}
		fresh := c.splitHeads(c.in(1), keyHeads)
		k, v := c.after(c.in(pastKey), fresh), c.after(c.in(pastValue), c.splitHeads(c.in(2), keyHeads))
		scores := show(0, c.scores(c.splitHeads(c.in(0), heads), k, scale))
		if c.has(mask) {
			c.update(scores, plus, c.paddedMask(c.in(mask), scores))
		}
		if causal {
			c.hideFuture(scores, k.Shape()[2]-fresh.Shape()[2])
		}
		if c.has(lengths) {
			valid := tensor.Values[int](c.in(lengths))
			c.hide(scores, never, func(sample, _ int) (int, int) { return 0, valid[sample] })
		}
		scores = show(2, c.capped(show(1, scores), limit))
		weights := show(3, softmax(c, c.convert(scores, either(precise, tensor.Float64, scores.DType()))))
		y := c.weighValues(c.convert(weights, v.DType()), v)
		c.setOut(0, c.joinHeads(c.convert(y, scores.DType()), c.in(0).Rank()))
		c.setOut(1, k)
		c.setOut(2, v)
	})
	r.factors = func(c *inference) []Factor { return []Factor{operands(c).factor(c, mask, 0, 1, 2, pastKey, pastValue)} }
	r.adapt = shareHeads("q_num_heads", "kv_num_heads")
	return r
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

// thirds cuts the last axis of t, which may be omitted, into queries, keys and values.
func (c *call) thirds(t *tensor.Tensor, widths ...int) []*tensor.Tensor {
	if t == nil {
		return make([]*tensor.Tensor, 3)
	}
	return c.evalMulti("Split", ir.Attrs("axis", -1), 3, t, int64s(widths...))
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
	operands := func(c *inference) headsOfOperands {
		shape := func(i int) ir.Shape { return headShape(c.ranked(0, 3, 3).With(2, ir.Const(widths(c)[i])), a.heads) }
		return headsOfOperands{shape(0), shape(1), shape(2)}.withPast(c, past)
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
	operands := func(c *inference) headsOfOperands {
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

// The inputs of GroupQueryAttention after the queries, keys and values.
const (
	groupPastKey = iota + 3
	groupPastValue
	groupLastKeys // for each sample, the position of its last key
	groupTotal    // the most keys of any sample
	groupCosines
	groupSines
	groupPlaces
	groupBias
	groupSinks
)

// groupQuery is causal attention over a cache that each sample fills to its own length.
type groupQuery struct {
	heads, keyHeads, window     int
	scale, limit                float32
	rotary, interleaved, smooth bool
}

func bindGroupQueryAttention(n node) rules {
	g := groupQuery{
		heads: required[int](n, "num_heads"), keyHeads: required[int](n, "kv_num_heads"), window: n.int("local_window_size", -1),
		scale: n.float("scale", 0), limit: n.float("softcap", 0),
		rotary: n.flag("do_rotary", false), interleaved: n.flag("rotary_interleaved", false), smooth: n.int("smooth_softmax", 0) == 1,
	}
	n.refuseFlags("qk_output")
	if n.requireInputs(groupLastKeys, groupTotal); g.rotary {
		n.requireInputs(groupCosines, groupSines)
	}
	if n.Input(1) != nil {
		n.requireInputs(2)
	}
	r := attentionRules(g.operands, g.run)
	r.factors = func(c *inference) []Factor {
		f := g.operands(c).factor(c, groupBias, 0, 1, 2, groupPastKey, groupPastValue)
		if f.Size == 0 || g.heads%g.keyHeads != 0 {
			return nil
		}
		if !c.has(1) {
			f.In[0] = groupedQueries(2, g.heads/g.keyHeads)
		}
		if c.has(groupSinks) {
			f.In[groupSinks] = Along{Axis: 0, Outer: 1}
		}
		return []Factor{f}
	}
	r.adapt = shareHeads("num_heads", "kv_num_heads")
	return r
}

func (g groupQuery) operands(c *inference) (h headsOfOperands) {
	if c.ranked(0, 3, 3); c.has(1) {
		h = separateHeads(c, g.heads, g.keyHeads)
	} else {
		all := headShape(c.shape(0), g.heads+2*g.keyHeads)
		h.q, h.k = all.With(1, ir.Const(g.heads)), all.With(1, ir.Const(g.keyHeads))
	}
	room := ir.Unknown
	if total := c.in[groupTotal].Dims(); len(total) == 1 {
		room = total[0]
	}
	if c.has(groupPastKey) {
		room = extremeDim(1)([]ir.Dim{room, c.ranked(groupPastKey, 4, 4)[2]})
	}
	h.k = h.k.With(2, room)
	h.v = h.k
	return h
}

func (g groupQuery) run(c *call) {
	shape, _ := g.operands(c.inferred()).k.Ints()
	qkv, queries := []*tensor.Tensor{c.in(0), c.in(1), c.in(2)}, c.in(0).Shape()[1]
	if !c.has(1) {
		qkv = c.thirds(c.in(0), g.heads*shape[3], g.keyHeads*shape[3], g.keyHeads*shape[3])
	}
	q, k, v := c.splitHeads(qkv[0], g.heads), c.splitHeads(qkv[1], g.keyHeads), c.splitHeads(qkv[2], g.keyHeads)
	last, past := tensor.Values[int](c.in(groupLastKeys).Reshape(shape[0])), make([]int, shape[0])
	prompt := only[int]("total_sequence_length", c.in(groupTotal)) == queries // which is padded at its end
	if !prompt {
		for sample := range past {
			past[sample] = last[sample] + 1 - queries
		}
	}
	if g.rotary {
		places := c.in(groupPlaces)
		if places == nil {
			places = c.combine(int64s(past...).Reshape(len(past), 1), plus, positions(0, []int{queries}))
		} else if prompt { // only the first position counts
			places = positions(tensor.Values[int](places)[0], []int{1, queries})
		}
		cos, sin := c.angles(groupCosines, places), c.angles(groupSines, places)
		q, k = c.rotate(q, cos, sin, g.interleaved), c.rotate(k, cos, sin, g.interleaved)
	}
	k, v = c.cached(shape, c.in(groupPastKey), k, past), c.cached(shape, c.in(groupPastValue), v, past)
	scores := c.capped(c.scores(q, k, g.scale), g.limit)
	if c.has(groupBias) {
		c.update(scores, plus, c.paddedMask(c.in(groupBias), scores))
	}
	c.hide(scores, never, func(sample, query int) (int, int) {
		end := min(past[sample]+query, last[sample]) + 1
		return either(g.window < 0, 0, end-g.window), end
	})
	y := c.weighValues(softmax(c, scores), v)
	if g.smooth || c.has(groupSinks) { // one more score, of a key without a value, takes its share
		logSums := c.reduce(folding{op: kernel.ReduceLogAdd}, scores, 3)
		c.update(y, times, c.apply(logistic, c.update(logSums, minus, fromAxis(c.in(groupSinks), y, 1))))
	}
	c.setOut(0, c.joinHeads(y, 3))
	c.setOut(1, k)
	c.setOut(2, v)
}

// cached returns a cache that holds, for each sample, so many old entries, the fresh ones, and zeros.
func (c *call) cached(shape []int, old, fresh *tensor.Tensor, kept []int) *tensor.Tensor {
	cache := c.alloc(fresh.DType(), shape...)
	clear(cache.Bytes())
	put := func(from *tensor.Tensor, sample, at, n int) {
		if from == nil || n < 0 || n > from.Shape()[2] || at+n > shape[2] {
			failf("its seqlens_k do not suit its cache")
		}
		if got := from.Shape(); got[0] != shape[0] || got[1] != shape[1] || got[3] != shape[3] {
			failf("%v does not suit a cache of %v", from, shape)
		}
		c.copyView(cache, viewOf(cache).Slice(0, sample, 1, 1).Slice(2, at, n, 1), from, viewOf(from).Slice(0, sample, 1, 1).Slice(2, 0, n, 1))
	}
	for sample, n := range kept {
		if n != 0 {
			put(old, sample, 0, n)
		}
		put(fresh, sample, n, fresh.Shape()[2])
	}
	return cache
}
