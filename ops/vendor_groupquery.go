package ops

import (
	"github.com/onnxsplit/onnxsplit/internal/kernel"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/tensor"
)

func init() {
	register(vendor("GroupQueryAttention", 1, 12, bindGroupQueryAttention, "num_heads", "kv_num_heads", "scale", "softcap",
		"local_window_size", "do_rotary", "rotary_interleaved", "smooth_softmax", "qk_output"))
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

func (g groupQuery) operands(c *inference) (h attentionShapes) {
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
	last := tensor.Values[int](c.in(groupLastKeys).Reshape(shape[0]))
	past := make([]int, shape[0])                                             // how many keys of each sample come from the cache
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
