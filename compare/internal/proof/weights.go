package proof

import (
	"bytes"
	"slices"
	"sync/atomic"

	"github.com/onnxsplit/onnxsplit/compare/internal/eval"
	"github.com/onnxsplit/onnxsplit/internal/base/integer"
	"github.com/onnxsplit/onnxsplit/internal/base/parallel"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// claim says that a weight has the bytes of some positions along an axis of another.
type claim struct {
	shard, whole *tensor.Weight
	axis         int
	positions    spans
}

type claimKey struct {
	shard, whole *tensor.Weight
	at           string
}

// ledger holds claims about stored weights. Reading those takes far longer than all the rest, so a derivation
// goes on from a sample of each, and counts only once settle has read them all, side by side.
type ledger struct {
	known   map[claimKey]bool
	pending map[claimKey]claim
	strict  bool // each claim is read at once
}

// sameContent reports whether a constant has the bits of a selection of another.
func (p *prover) sameContent(t, whole *term, at selection) bool {
	if len(at) > 1 || len(at) == 1 && !at[0].spans.constant() {
		return false
	}
	c := claim{shard: p.content(t), whole: p.content(whole)}
	if c.shard == nil || c.whole == nil || c.shard.DType() != c.whole.DType() {
		return false
	}
	shape := slices.Clone(c.whole.Shape())
	if len(at) == 1 {
		c.axis, c.positions = at[0].axis, at[0].spans
		if c.axis >= len(shape) || slices.ContainsFunc(c.positions, func(s span) bool { return number(s.lo) < 0 || number(s.hi) > shape[c.axis] }) {
			return false
		}
		shape[c.axis] = number(c.positions.length())
	}
	switch {
	case !slices.Equal(c.shard.Shape(), shape):
		return false
	case len(at) == 0:
		return c.shard.Identical(c.whole)
	case t.value.Weight == nil || whole.value.Weight == nil || t.literal || p.ledger.strict:
		return failing(p.Runner.Pool(), []claim{c}) == nil
	}
	key := claimKey{c.shard, c.whole, at.String()}
	if holds, known := p.ledger.known[key]; known {
		return holds
	} else if !newSample(c.shard, c.whole, c.axis).agrees(c.positions.at) {
		return false
	}
	p.ledger.pending[key] = c
	return true
}

// content returns the elements of a constant, or nil. What is not stored is computed, as a runtime folds it.
func (p *prover) content(t *term) *tensor.Weight {
	const mostElements, mostKept = 1 << 28, 4
	if t.value.Weight != nil {
		return t.value.Weight
	} else if count, sized := t.Shape.Count().Int(); !sized || count > mostElements {
		return nil
	}
	if _, done := p.folded[t]; !done {
		if len(p.folded) == mostKept {
			clear(p.folded)
		}
		p.folded[t] = nil
		if results, err := p.Runner.Run(eval.Cone([]*ir.Value{t.value}, nil), nil); err == nil {
			if result, ok := results[0].(*tensor.Tensor); ok {
				p.folded[t] = tensor.Constant(result)
			}
		}
	}
	return p.folded[t]
}

// settle reads the pending claims, and reports whether all hold. Those about one weight are read together,
// so that its pages are mapped once.
func (l *ledger) settle(pool *parallel.Pool) bool {
	byWhole, wholes := map[*tensor.Weight][]claimKey{}, []*tensor.Weight(nil)
	for key := range l.pending {
		if byWhole[key.whole] == nil {
			wholes = append(wholes, key.whole)
		}
		byWhole[key.whole] = append(byWhole[key.whole], key)
	}
	slices.SortFunc(wholes, func(x, y *tensor.Weight) int { return y.Len() - x.Len() })
	failed := make([][]claimKey, len(wholes))
	pool.Each(len(wholes), func(i int) {
		keys, claims := byWhole[wholes[i]], []claim(nil)
		for _, key := range keys {
			claims = append(claims, l.pending[key])
		}
		for _, at := range failing(pool, claims) {
			failed[i] = append(failed[i], keys[at])
		}
		for _, key := range keys {
			eval.Release(key.shard)
		}
		eval.Release(wholes[i])
	})
	for key := range l.pending {
		l.known[key] = true
	}
	clear(l.pending)
	for _, key := range slices.Concat(failed...) {
		l.known[key] = false
	}
	return len(slices.Concat(failed...)) == 0
}

// plain reports whether each element of a weight has bytes of its own.
func plain(w *tensor.Weight) bool {
	return !w.DType().Packed() && !w.IsSparse() && w.DType() != tensor.String
}

// failing compares every byte of some claims about one weight, and returns the indices of the false ones. It goes
// through the weight once, in blocks that stay in the cache, since narrow shards each need all its cache lines.
func failing(pool *parallel.Pool, claims []claim) (failed []int) {
	const block = 128 << 10
	differs, tests := make([]atomic.Bool, len(claims)), map[int]func(lo, hi int) bool{}
	var whole []byte
	for i, c := range claims {
		if !plain(c.shard) || !plain(c.whole) {
			differs[i].Store(!c.holdsAsWeights())
			continue
		}
		if whole == nil {
			whole = c.whole.Load().Bytes()
		}
		tests[i] = c.within(whole)
	}
	pool.For(integer.CeilDiv(len(whole), block), 8, func(first, end int) {
		for at := first * block; at < end*block; at += block {
			for i, holds := range tests {
				if !differs[i].Load() && !holds(at, min(at+block, len(whole))) {
					differs[i].Store(true)
				}
			}
		}
	})
	for i := range claims {
		if differs[i].Load() {
			failed = append(failed, i)
		}
	}
	return failed
}

func (c claim) holdsAsWeights() bool {
	at := 0
	return !slices.ContainsFunc(c.positions, func(s span) bool {
		start := at
		at += number(s.length())
		return !c.shard.Slice(c.axis, start, at).Identical(c.whole.Slice(c.axis, number(s.lo), number(s.hi)))
	})
}

// within returns a test of the claim for a range of the bytes of the whole weight.
func (c claim) within(whole []byte) func(lo, hi int) bool {
	shape, shard := c.whole.Shape(), c.shard.Load().Bytes()
	width := tensor.Count(shape[c.axis+1:]) * c.whole.DType().Width()
	stride, length := shape[c.axis]*width, number(c.positions.length())*width
	var runs []stripe
	at := 0
	for _, s := range c.positions {
		runs = append(runs, stripe{whole, shard[at:], number(s.lo) * width, number(s.length()) * width, stride, length})
		at += number(s.length()) * width
	}
	return func(lo, hi int) bool {
		return !slices.ContainsFunc(runs, func(s stripe) bool { return !s.agrees(lo, hi) })
	}
}

// stripe is a run of bytes in each row of a weight, with the rows of a shard that should begin with it.
type stripe struct {
	whole, shard             []byte
	start, length            int
	wholeStride, shardStride int
}

// agrees compares what lies in a range of the bytes of the weight.
func (s stripe) agrees(lo, hi int) bool {
	row := lo / s.wholeStride
	for start, at := row*s.wholeStride+s.start, row*s.shardStride; start < hi; start, at = start+s.wholeStride, at+s.shardStride {
		if from, to := max(start, lo), min(start+s.length, hi); from < to && !bytes.Equal(s.whole[from:to], s.shard[at+from-start:][:to-from]) {
			return false
		}
	}
	return true
}

// sample compares a few elements of a shard with those of a weight that has its shape but along an axis.
type sample struct {
	shard, whole        func(element int) []byte
	rows, length, width int // of the shard: before the axis, along it and after it
	wholeLength         int
}

func newSample(shard, whole *tensor.Weight, axis int) sample {
	shape := shard.Shape()
	return sample{elementsOf(shard), elementsOf(whole), tensor.Count(shape[:axis]), shape[axis], tensor.Count(shape[axis+1:]), whole.Shape()[axis]}
}

func elementsOf(w *tensor.Weight) func(element int) []byte {
	if !plain(w) {
		flat := w.Reshape(w.Len())
		return func(element int) []byte { return flat.Slice(0, element, element+1).Load().Bytes() }
	}
	data, width := w.Load().Bytes(), w.DType().Width()
	return func(element int) []byte { return data[element*width:][:width] }
}

// agrees takes the position in the weight of each one of the shard. It looks at places all along the axis. They lie in
// few rows, since each page that is touched has to be mapped.
func (s sample) agrees(position func(at int) int) bool {
	const places, rows = 32, 4
	for i := 0; i < places && s.rows*s.length*s.width > 0; i++ {
		at, row, column := i*(s.length-1)/(places-1), i%rows*(s.rows-1)/(rows-1), i*(s.width-1)/(places-1)
		if position := position(at); position >= s.wholeLength ||
			!bytes.Equal(s.shard((row*s.length+at)*s.width+column), s.whole((row*s.wholeLength+position)*s.width+column)) {
			return false
		}
	}
	return true
}
