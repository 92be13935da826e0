package twins

import (
	"slices"
	"sync/atomic"

	"github.com/onnxsplit/onnxsplit/compare/internal/eval"
	"github.com/onnxsplit/onnxsplit/internal/base/parallel"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// MergeWeights puts constants with the same bits into one class, which the earliest leads.
func (c *Classes) MergeWeights(values []*ir.Value) {
	var groups [][]*ir.Value
	position := map[string]int{}
	for _, v := range values {
		if v.Overridable {
			continue
		}
		key := v.Weight.Fingerprint()
		if _, ok := position[key]; !ok {
			position[key], groups = len(groups), append(groups, nil)
		}
		groups[position[key]] = append(groups[position[key]], v)
	}
	leaders := make([][]*ir.Value, len(groups))
	c.pool.Each(len(groups), func(g int) {
		var distinct []*ir.Value
		for _, v := range groups[g] {
			i := slices.IndexFunc(distinct, func(w *ir.Value) bool { return sameWeight(c.pool, w.Weight, v.Weight) })
			if i < 0 {
				i, distinct = len(distinct), append(distinct, v)
			} else {
				eval.Release(v.Weight) // its leader is read in its place
			}
			leaders[g] = append(leaders[g], distinct[i])
		}
	})
	for g, group := range groups {
		for i, v := range group {
			c.leader[v] = leaders[g][i]
		}
	}
}

// sameWeight is Weight.Identical on all threads, for weights of one type and shape.
func sameWeight(pool *parallel.Pool, a, b *tensor.Weight) bool {
	const piece = 1 << 22
	if a.Len() <= piece || a.DType().Packed() {
		return a.Identical(b)
	}
	x, y := a.Load(), b.Load()
	var differs atomic.Bool
	pool.For(x.Len(), piece/4, func(lo, hi int) {
		if !differs.Load() && !x.Span(lo, hi).Identical(y.Span(lo, hi)) {
			differs.Store(true)
		}
	})
	return !differs.Load()
}
