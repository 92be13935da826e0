package proof

import (
	"bytes"
	"slices"
	"sync/atomic"

	"github.com/onnxsplit/onnxsplit/compare/internal/eval"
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
		return c.holds(p.Runner.Pool())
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
		for _, key := range byWhole[wholes[i]] {
			if !l.pending[key].holds(pool) {
				failed[i] = append(failed[i], key)
			}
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

// holds compares every byte.
func (c claim) holds(pool *parallel.Pool) bool {
	const grain = 1 << 20 // bytes
	at := 0
	if !plain(c.shard) || !plain(c.whole) {
		return !slices.ContainsFunc(c.positions, func(s span) bool {
			start := at
			at += number(s.length())
			return !c.shard.Slice(c.axis, start, at).Identical(c.whole.Slice(c.axis, number(s.lo), number(s.hi)))
		})
	}
	shape := c.whole.Shape()
	rows, width := tensor.Count(shape[:c.axis]), tensor.Count(shape[c.axis+1:])*c.whole.DType().Width()
	shard, whole := c.shard.Load().Bytes(), c.whole.Load().Bytes()
	if len(shard) == 0 {
		return true
	}
	var runs [][2]int // in a row of the whole
	for _, s := range c.positions {
		runs = append(runs, [2]int{number(s.lo) * width, number(s.hi) * width})
	}
	var differs atomic.Bool
	pool.For(len(shard), grain, func(lo, hi int) {
		length, stride := len(shard)/rows, len(whole)/rows
		for row, at := lo/length, lo/length*length; at < hi && !differs.Load(); row++ {
			for _, bounds := range runs {
				run := whole[row*stride+bounds[0] : row*stride+bounds[1]]
				if from, to := max(at, lo), min(at+len(run), hi); from < to && !bytes.Equal(run[from-at:to-at], shard[from:to]) {
					differs.Store(true)
				}
				at += len(run)
			}
		}
	})
	return !differs.Load()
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
