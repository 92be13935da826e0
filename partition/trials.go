package partition

import (
	"cmp"
	"iter"
	"runtime"
	"sync"
	"sync/atomic"

	"github.com/onnxsplit/onnxsplit/internal/base/memo"
)

// mostAhead is how many variants are worked on at once. Each holds a plan, and later ones are often not needed.
const mostAhead = 4

// ahead yields variants in order. From the second on, other processors call prepare on those that are to come.
// prepare only fills caches, so no plan depends on how far they get.
func ahead(variants []variant, prepare func(variant)) iter.Seq[variant] {
	return func(yield func(variant) bool) {
		var helpers sync.WaitGroup
		var next atomic.Int64
		defer helpers.Wait()
		defer next.Store(int64(len(variants)))
		help := func() {
			defer func() { _ = recover() }() // a cache panics again for whoever needs its value
			for i := int(next.Add(1)); i < len(variants); i = int(next.Add(1)) {
				prepare(variants[i])
			}
		}
		for i, v := range variants {
			if threads := min(runtime.GOMAXPROCS(0), mostAhead); i == 1 && threads > 1 {
				for range threads { // the caller mostly waits for them
					helpers.Go(help)
				}
			}
			if !yield(v) {
				return
			}
		}
	}
}

// trials has what one pass over the variants has worked out for each row.
type trials struct {
	*search
	plan  func(*trial) (*found, error)
	byRow memo.Map[rowOrError, *trial]
}

// trial is a row in such a pass. Whoever first asks for a result works it out.
type trial struct {
	rowOrError
	lowest  func() int // rung
	outcome func() *outcome
	claimed bool
}

type outcome struct {
	*found
	err error
}

// newTrials starts a pass. plan makes the outcome of a row, and may be nil if none is asked for.
func (s *search) newTrials(plan func(*trial) (*found, error)) *trials {
	return &trials{search: s, plan: plan}
}

func (all *trials) of(v variant) *trial {
	return all.byRow.Get(all.rowOf(v), func(p rowOrError) *trial {
		t := &trial{rowOrError: p}
		t.lowest = sync.OnceValue(func() int {
			if p.row == nil {
				return rungs
			}
			return all.lowestRung(p.row)
		})
		t.outcome = sync.OnceValue(func() *outcome {
			f, err := all.plan(t)
			return &outcome{f, err}
		})
		return t
	})
}

// claim returns the trial of a variant, or nil if it has no row or an earlier one had the same. It is not safe for
// concurrent use, so prepare must not call it.
func (all *trials) claim(v variant) *trial {
	t := all.of(v)
	if all.failure = cmp.Or(t.err, all.failure); t.row == nil || t.claimed {
		return nil
	}
	t.claimed = true
	return t
}

// best goes through the variants that are promising beside the best plan so far, which is nil at first.
func (all *trials) best(variants []variant, promising func(v variant, best *found) bool, better func(v variant, f, best *found) bool) *found {
	var best atomic.Pointer[found]
	prepare := func(v variant) {
		if promising(v, best.Load()) && all.of(v).row != nil {
			all.of(v).outcome()
		}
	}
	for v := range ahead(variants, prepare) {
		if !promising(v, best.Load()) || all.claim(v) == nil {
			continue
		}
		o := all.of(v).outcome()
		if all.failure = cmp.Or(o.err, all.failure); o.found != nil && better(v, o.found, best.Load()) {
			best.Store(o.found)
		}
		o.found = nil // a large plan is not held to the end
	}
	return best.Load()
}
