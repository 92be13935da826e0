package microsoft

import (
	"github.com/onnxsplit/onnxsplit/internal/base/integer"
	"github.com/onnxsplit/onnxsplit/ops/internal/op"
	"github.com/onnxsplit/onnxsplit/ops/internal/standard"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// The caches of GroupQueryAttention, which are [batch, heads, entries, size].

// span is how one sample's step lies in its sequence.
type span struct {
	start, total int // the position of its first query, and the length of the sequence with the step
	evicted      int // positions that a sliding cache no longer has
	kept, fresh  int // the entries that come from the cache, and from the step
}

// extendCache returns a cache with so much room that holds, for each sample, its kept entries, its fresh ones, and zeros.
func extendCache(c *op.Call, room int, old, fresh *tensor.Tensor, spans []span) *tensor.Tensor {
	cache := newCache(c, fresh, room)
	for sample, s := range spans {
		copyEntries(c, cache, old, sample, 0, 0, s.kept)
		copyEntries(c, cache, fresh, sample, s.kept, 0, s.fresh)
		clearEntries(cache, sample, s.kept+s.fresh)
	}
	return cache
}

// evicted returns how many positions of a sequence have left a sliding cache. Each time that it is full it drops
// all that lie outside the window.
func evicted(length, room, window int) int {
	if room < window {
		op.Failf("its cache of %d entries cannot hold a window of %d", room, window)
	}
	stride := room - window + 1
	return stride * integer.CeilDiv(max(length-room, 0), stride)
}

// slideCache returns what a sliding cache keeps of an extended one.
func slideCache(c *op.Call, room, window int, extended *tensor.Tensor, spans []span) *tensor.Tensor {
	cache := newCache(c, extended, room)
	for sample, s := range spans {
		gone := evicted(s.total, room, window)
		copyEntries(c, cache, extended, sample, 0, gone-s.evicted, s.total-gone)
		clearEntries(cache, sample, s.total-gone)
	}
	return cache
}

func newCache(c *op.Call, like *tensor.Tensor, room int) *tensor.Tensor {
	return c.NewTensor(like.DType(), like.Shape()[0], like.Shape()[1], room, like.Shape()[3])
}

// clearEntries zeroes the entries of one sample from the given one on.
func clearEntries(cache *tensor.Tensor, sample, from int) {
	heads, room, size := cache.Shape()[1], cache.Shape()[2], cache.Shape()[3]
	for head := sample * heads; head < (sample+1)*heads; head++ {
		clear(cache.Span((head*room+from)*size, (head+1)*room*size).Bytes())
	}
}

// copyEntries copies n entries of one sample.
func copyEntries(c *op.Call, cache, source *tensor.Tensor, sample, to, from, n int) {
	if n == 0 {
		return
	}
	shape := cache.Shape()
	if source == nil || n < 0 || from+n > source.Shape()[2] || to+n > shape[2] {
		op.Failf("its seqlens_k do not suit its cache")
	}
	if got := source.Shape(); source.DType() != cache.DType() || got[0] != shape[0] || got[1] != shape[1] || got[3] != shape[3] {
		op.Failf("%v does not suit a cache of %v", source, cache)
	}
	c.CopyView(cache, op.ViewOf(cache).Slice(0, sample, 1, 1).Slice(2, to, n, 1), source, op.ViewOf(source).Slice(0, sample, 1, 1).Slice(2, from, n, 1))
}

// cacheBitsOf returns the width of the codes in a node's caches, or 0.
func cacheBitsOf(n op.Node) int {
	kinds := []string{"NONE", "PER_TENSOR", "PER_CHANNEL"}
	keys, values, bits := n.OneOf("k_quant_type", kinds...) != kinds[0], n.OneOf("v_quant_type", kinds...) != kinds[0], n.Int("kv_cache_bit_width", 0)
	if !keys && !values {
		return 0
	} else if keys != values || bits != 4 && bits != 8 {
		op.Lackf("its kind of quantized cache")
	}
	n.RequireInputs(groupKeyScale, groupValueScale)
	return bits
}

// cacheType is that of a cache of signed bytes, or of pairs of 4-bit codes whose zero is 8.
func cacheType(bits int) tensor.DType { return op.Either(bits == 8, tensor.Int8, tensor.Uint8) }

// cacheCodes turns the entries of a cache into codes and back. With no bits it leaves them as they are.
type cacheCodes struct {
	bits  int
	scale *tensor.Tensor // one, or one for each head and channel
}

const nibbleZero = 8

func (q cacheCodes) scaleFor(x *tensor.Tensor) *tensor.Tensor {
	heads, size := x.Shape()[1], x.Shape()[3]
	if q.scale.Len() == 1 {
		return q.scale.Reshape()
	} else if q.scale.Len() != heads*size {
		op.Failf("the scales %v do not suit %d heads of size %d", q.scale, heads, size)
	}
	return q.scale.Reshape(heads, 1, size)
}

func (q cacheCodes) encode(c *op.Call, x *tensor.Tensor) *tensor.Tensor {
	if q.bits == 0 {
		return x
	}
	shape := x.Shape()
	if q.bits == 8 {
		return standard.Quantize(c, c.NewTensor(tensor.Int8, shape...), x, q.scaleFor(x), nil, true)
	}
	codes := standard.Quantize(c, c.NewTensor(tensor.Uint4, shape...), x, q.scaleFor(x), tensor.FromValues(tensor.Uint4, []int{nibbleZero}), true)
	return tensor.FromBytes(tensor.Uint8, codes.Raw(), shape[0], shape[1], shape[2], shape[3]/2)
}

func (q cacheCodes) decode(c *op.Call, cache *tensor.Tensor) *tensor.Tensor {
	switch q.bits {
	case 4:
		codes := unpacked(cache, q.bits, 2*cache.Shape()[3])
		return standard.Decoded(c, codes, q.scaleFor(codes), tensor.Scalar[uint8](nibbleZero))
	case 8:
		return standard.Decoded(c, cache, q.scaleFor(cache), nil)
	}
	return cache
}
