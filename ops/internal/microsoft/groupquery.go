package microsoft

import (
	"slices"

	"github.com/onnxsplit/onnxsplit/internal/kernel"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops/internal/op"
	"github.com/onnxsplit/onnxsplit/ops/internal/standard"
	"github.com/onnxsplit/onnxsplit/tensor"
)

func init() {
	op.Register(vendor("GroupQueryAttention", 1, 17, bindGroupQueryAttention).InHalf().Working(flashTile).RenewingInPlace(3, 1, 4, 2))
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
	groupKeyScale
	groupValueScale
	groupQueryGain
	groupKeyGain
	groupQueryCounts // for each sample, how many queries are no padding
)

// The stages at which GroupQueryAttention's scores may be an output.
const (
	beforeSoftmax = 1 + iota
	afterSoftmax
)

// groupQuery is attention over a cache that each sample fills to its own length.
type groupQuery struct {
	heads, keyHeads, window     int
	scale, limit                float32
	epsilons                    [2]float32 // of the norms of queries and keys
	shown                       int
	rotary, interleaved, smooth bool
	causal                      bool
	sliding                     bool // the cache keeps only the latest entries
	codeBits                    int  // of the cache, or 0 if it holds real numbers
}

func bindGroupQueryAttention(n op.Node) op.Rules {
	epsilon := n.Float("qk_norm_epsilon", 1e-6)
	g := groupQuery{
		heads: n.Positive("num_heads"), keyHeads: n.Positive("kv_num_heads"), window: n.Int("local_window_size", -1),
		scale: n.Float("scale", 0), limit: n.Float("softcap", 0), shown: n.Int("qk_output", 0),
		epsilons: [2]float32{n.Float("q_norm_epsilon", epsilon), n.Float("k_norm_epsilon", epsilon)},
		rotary:   n.Flag("do_rotary", false), interleaved: n.Flag("rotary_interleaved", false), smooth: n.Int("smooth_softmax", 0) == 1,
		causal: n.Flag("causal", true), sliding: n.Flag("sliding_window_cache", false), codeBits: cacheBitsOf(n),
	}
	switch {
	case !g.causal && g.window != -1, g.sliding && g.window < 1:
		op.Failf("its local_window_size of %d does not suit its causal or sliding_window_cache", g.window)
	case (n.Output(3) != nil) && g.shown != beforeSoftmax && g.shown != afterSoftmax:
		op.Failf("its qk_output must be 1 or 2 for an output of scores, not %d", g.shown)
	case g.window == 0:
		op.Lackf("a local_window_size of 0")
	case g.sliding && (n.Input(groupBias) != nil || n.Output(3) != nil):
		op.Lackf("a bias or an output of scores with a sliding_window_cache")
	case g.sliding || n.Input(groupPastKey) != nil || n.Input(groupPastValue) != nil:
		n.RequireInputs(groupPastKey, groupPastValue)
	}
	if n.RequireInputs(groupLastKeys, groupTotal); g.rotary {
		n.RequireInputs(groupCosines, groupSines)
	}
	if n.Input(1) != nil {
		n.RequireInputs(2)
	}
	r := standard.AttentionRules(g.operands, g.run)
	infer := r.Infer
	r.Infer = func(c *op.Inference) {
		if g.codeBits > 0 {
			if c.Has(groupPastKey) && c.In[groupPastKey].DType.IsFloat() {
				op.Lackf("a quantized cache of %v", c.In[groupPastKey].DType)
			}
			c.SetDType(1, cacheType(g.codeBits))
			c.SetDType(2, cacheType(g.codeBits))
		}
		infer(c)
		h := g.operands(c)
		if g.codeBits == 4 {
			h.K = h.K.With(3, h.K[3].Div(ir.Const(2)))
			c.SetShape(1, h.K...)
			c.SetShape(2, h.K...)
		}
		standard.SuitsCache(c, groupPastKey, h.K)
		standard.SuitsCache(c, groupPastValue, h.K)
		c.SetShape(3, h.Q.With(3, c.Single(groupTotal))...)
		if g.rotary && !c.Has(groupPlaces) {
			if total, rows := op.Size(c.Single(groupTotal)), op.Size(c.Ranked(groupCosines, 2, 2)[0]); total > rows {
				op.Failf("it would read position %d of %d", total-1, rows)
			}
		}
	}
	r.Counts = func(c *op.Inference) map[int]int {
		total, known := c.Single(groupTotal).Int()
		if !known {
			if total = op.Size(c.Shape(0)[1]); c.Has(groupPastKey) {
				total += op.Size(c.Shape(groupPastKey)[2])
			}
		}
		return map[int]int{groupTotal: total, groupLastKeys: total - 1}
	}
	r.Factors = func(c *op.Inference) []op.Factor {
		f := g.operands(c).Factor(c, groupBias, 0, 1, 2, groupPastKey, groupPastValue)
		if f.Size == 0 || g.heads%g.keyHeads != 0 {
			return nil
		}
		if !c.Has(1) {
			f.In[0] = op.GroupedQueries(2, g.heads/g.keyHeads)
		}
		if c.Has(groupSinks) {
			f.In[groupSinks] = op.Along{Axis: 0, Outer: 1}
		}
		for _, scale := range []int{groupKeyScale, groupValueScale} {
			if c.Has(scale) && c.InCount(scale) > 1 {
				axis := slices.IndexFunc(c.Shape(scale), func(d ir.Dim) bool { return d != ir.Const(1) })
				f.In[scale] = op.Along{Axis: axis, Outer: 1}
			}
		}
		return []op.Factor{f}
	}
	r.Scratch = g.scratch
	r.Adapt = standard.ShareHeads("num_heads", "kv_num_heads")
	return r
}

func (g groupQuery) operands(c *op.Inference) (h standard.AttentionShapes) {
	if c.Ranked(0, 3, 3); c.Has(1) {
		h = standard.SeparateHeads(c, g.heads, g.keyHeads)
	} else {
		all := standard.HeadShape(c.Shape(0), g.heads+2*g.keyHeads)
		h.Q, h.K = all.With(1, ir.Const(g.heads)), all.With(1, ir.Const(g.keyHeads))
	}
	room := ir.Unknown
	if total := c.In[groupTotal].Dims(); len(total) == 1 {
		room = total[0]
	}
	if g.sliding {
		room = c.Ranked(groupPastKey, 4, 4)[2]
	} else if c.Has(groupPastKey) {
		room = op.ExtremeDim(1)([]ir.Dim{room, c.Ranked(groupPastKey, 4, 4)[2]})
	}
	h.K = h.K.With(2, room)
	h.V = h.K
	return h
}

// spans says how each sample's step lies in its cache.
func (g groupQuery) spans(c *op.Call, queries, fresh, room int) (spans []span, prompt bool) {
	batch := c.In(0).Shape()[0]
	if c.In(groupLastKeys).Len() != batch || c.Has(groupQueryCounts) && c.In(groupQueryCounts).Len() != batch {
		op.Failf("it needs a length for each of its %d samples", batch)
	}
	var counts []int
	if c.Has(groupQueryCounts) {
		counts = c.Lengths(groupQueryCounts, queries)
	}
	prompt = counts == nil && op.ScalarOf[int]("total_sequence_length", c.In(groupTotal)) == queries // which is padded at its end
	for sample, last := range tensor.Values[int](c.In(groupLastKeys)) {
		s := span{start: op.Either(prompt, 0, last+1-queries), fresh: fresh, total: last + 1}
		if counts != nil {
			s.start, s.fresh = s.total-counts[sample], counts[sample]
		}
		if s.kept = s.start; fresh == 0 { // the cache is another layer's, and has this step already
			s.kept = s.total
		}
		if s.start < 0 || s.total < 0 {
			op.Failf("its seqlens_k do not suit its cache")
		}
		if g.sliding {
			s.evicted = evicted(s.kept, room, g.window)
			s.kept -= s.evicted
		}
		spans = append(spans, s)
	}
	return spans, prompt
}

// rotated returns the queries and the keys, turned by their positions.
func (g groupQuery) rotated(c *op.Call, q, k *tensor.Tensor, spans []span, prompt bool) (_, _ *tensor.Tensor) {
	places, queries := c.In(groupPlaces), q.Shape()[2]
	if places == nil {
		places = op.Positions(0, []int{len(spans), queries})
		for i := range places.Len() {
			s := spans[i/queries]
			tensor.Data[int64](places)[i] = int64(s.start + op.Either(i%queries < s.fresh || k.Len() == 0, i%queries, 0))
		}
	} else if prompt { // only the first position counts
		places = op.Positions(tensor.Values[int](places)[0], []int{1, queries})
	}
	cos, sin := standard.Angles(c, groupCosines, places), standard.Angles(c, groupSines, places)
	if k.Len() > 0 {
		k = standard.Rotate(c, k, cos, sin, g.interleaved)
	}
	return standard.Rotate(c, q, cos, sin, g.interleaved), k
}

// byHead returns the step's queries, keys and values by head.
func (g groupQuery) byHead(c *op.Call, size int) []*tensor.Tensor {
	qkv := []*tensor.Tensor{c.In(0), c.In(1), c.In(2)}
	if !c.Has(1) {
		qkv = standard.Thirds(c, c.In(0), g.heads*size, g.keyHeads*size, g.keyHeads*size)
	}
	for i, x := range qkv {
		qkv[i] = standard.SplitHeads(c, x, op.Either(i == 0, g.heads, g.keyHeads))
		if i < len(g.epsilons) && c.Has(groupQueryGain+i) {
			qkv[i], _, _ = standard.Normalize(c, standard.LayerNorm{Axis: 3, Epsilon: g.epsilons[i], Scale: c.In(groupQueryGain + i)}, qkv[i])
		}
	}
	return qkv
}

func (g groupQuery) run(c *op.Call) {
	shape, _ := g.operands(c.Inferred()).K.Ints()
	qkv, room := g.byHead(c, shape[3]), shape[2]
	spans, prompt := g.spans(c, qkv[0].Shape()[2], qkv[1].Shape()[2], room)
	if g.rotary {
		qkv[0], qkv[1] = g.rotated(c, qkv[0], qkv[1], spans, prompt)
	}
	for i := 1; i < len(qkv); i++ {
		codes := cacheCodes{g.codeBits, c.In(groupKeyScale + i - 1)}
		// A step may still read entries that it pushes out of a sliding cache.
		cache := extendCache(c, room+op.Either(g.sliding, qkv[i].Shape()[2], 0), c.In(groupPastKey+i-1), codes.encode(c, qkv[i]), spans)
		if qkv[i] = codes.decode(c, cache); g.sliding {
			cache = slideCache(c, room, g.window, cache, spans)
		}
		c.SetOut(i, cache)
	}
	c.SetOut(0, standard.JoinHeads(c, g.attend(c, qkv[0], qkv[1], qkv[2], spans), 3))
}

func (g groupQuery) attend(c *op.Call, q, k, v *tensor.Tensor, spans []span) *tensor.Tensor {
	scores := standard.Capped(c, standard.Scores(c, q, k, g.scale), g.limit)
	if c.Has(groupBias) {
		standard.Update(c, scores, standard.Plus, standard.PaddedMask(c, c.In(groupBias), scores))
	}
	standard.Hide(c, scores, standard.Never, func(sample, query int) (int, int) {
		s := spans[sample]
		end := op.Either(g.causal, min(s.start+query+1, s.total), s.total) - s.evicted
		return op.Either(g.window < 0, 0, end-g.window), end
	})
	weights := standard.Softmax(c, scores)
	y := standard.WeighValues(c, weights, v)
	if g.smooth || c.Has(groupSinks) { // one more score, of a key without a value, takes its share
		logSums := standard.ReduceAxes(c, standard.Folding{Op: kernel.ReduceLogAdd}, scores, 3)
		rest := standard.Apply(c, standard.Logistic, standard.Update(c, logSums, standard.Minus, op.FromAxis(c.In(groupSinks), y, 1)))
		if standard.Update(c, y, standard.Times, rest); c.Wants(3) {
			standard.Update(c, weights, standard.Times, rest)
		}
	}
	if c.Wants(3) {
		if g.shown == beforeSoftmax { // with zeros for the hidden ones
			weights = c.Eval("Where", nil, c.Eval("IsInf", ir.Attrs("detect_positive", 0), scores), op.ScalarLike(scores, 0), scores)
		}
		c.SetOut(3, c.Eval("Slice", nil, weights, op.Int64s(0), op.Int64s(c.OutShape(3)[3]), op.Int64s(3)))
	}
	return y
}
