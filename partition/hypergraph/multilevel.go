package hypergraph

import (
	"cmp"
	"context"
	"runtime"
	"slices"
	"sync"
)

// Coarsening stops at this many nodes a part.
const (
	coarsestKWay      = 160
	coarsestBisection = 20
	coarsestCycle     = 4
)

// score orders partitions: by their weight above the limits, then by cut.
type score struct{ overload, cut int64 }

func (a score) better(b score) bool {
	return a.overload < b.overload || a.overload == b.overload && a.cut < b.cut
}

type solution struct {
	part []int32
	score
}

// solver holds what one call shares among its threads. Once ctx has ended,
// every step returns some valid partition at once.
type solver struct {
	ctx    context.Context
	effort int
	spare  chan struct{} // holds a token for each extra thread at work
}

func newSolver(ctx context.Context, o Options) *solver {
	threads := cmp.Or(o.Threads, runtime.GOMAXPROCS(0))
	return &solver{ctx, cmp.Or(o.Effort, DefaultEffort), make(chan struct{}, threads-1)}
}

// attempts is how often the whole method runs.
func (s *solver) attempts() int { return (s.effort-1)/4 + 1 }

// repeats is the number of V-cycles in an attempt, and of coarsenings in a bisection.
func (s *solver) repeats() int { return min(2, s.attempts()) }

// each runs n tasks, on other threads as far as there are spare ones.
func (s *solver) each(n int, rng *random, task func(i int, rng *random)) {
	var wg sync.WaitGroup
	for i := range n {
		own := newRandom(rng.next())
		if i < n-1 {
			select {
			case s.spare <- struct{}{}:
				wg.Go(func() {
					task(i, own)
					<-s.spare
				})
				continue
			default:
			}
		}
		task(i, own)
	}
	wg.Wait()
}

// bestOf returns the best of n attempts, the earliest among equals.
func (s *solver) bestOf(n int, rng *random, attempt func(i int, rng *random) solution) solution {
	all := make([]solution, n)
	s.each(n, rng, func(i int, rng *random) { all[i] = attempt(i, rng) })
	best := all[0]
	for _, other := range all[1:] {
		if other.better(best.score) {
			best = other
		}
	}
	return best
}

// partition is the whole method.
func (s *solver) partition(g *graph, b balance) solution {
	return s.bestOf(s.attempts(), newRandom(0), func(_ int, rng *random) solution {
		first := s.multilevel(g, b, nil, coarsestKWay, rng, func(g *graph, _ []int32) solution {
			return refine(s.ctx, g, b, s.divide(g, b, rng), rng)
		})
		return s.improve(g, b, first, rng)
	})
}

// improve runs V-cycles: it coarsens within the parts and refines again, so
// that whole clusters can move.
func (s *solver) improve(g *graph, b balance, best solution, rng *random) solution {
	best = s.repair(g, b, best, rng)
	for range s.repeats() {
		best = s.multilevel(g, b, best.part, coarsestCycle, rng, func(g *graph, part []int32) solution {
			return refine(s.ctx, g, b, part, rng)
		})
	}
	return best
}

// repair brings within the limits a partition that single moves cannot, because
// its nodes are heavy. It packs them anew, keeping ever fewer in place. The
// limits were chosen so that keeping none succeeds.
func (s *solver) repair(g *graph, b balance, best solution, rng *random) solution {
	for _, keep := range []float64{1, 1, 0.9, 0.8, 0.6, 0} {
		if best.overload > 0 {
			part, _ := b.pack(g.weight, best.part, keep)
			best = refine(s.ctx, g, b, part, rng)
		}
	}
	return best
}

// multilevel coarsens g to about perPart nodes a part, lets coarsest partition
// that, and refines on the way back. A partition given as within is respected
// by the coarsening, and handed to coarsest.
func (s *solver) multilevel(g *graph, b balance, within []int32, perPart int, rng *random, coarsest func(g *graph, within []int32) solution) solution {
	enough := perPart * b.parts()
	if g.nodes() <= enough || s.ctx.Err() != nil {
		return coarsest(g, within)
	}
	into, n := cluster(g, within, enough, rng)
	if n*10 > g.nodes()*9 { // a level that saves under a tenth of the nodes is not worth refining
		return coarsest(g, within)
	}
	var coarseWithin []int32
	if within != nil {
		coarseWithin = make([]int32, n)
		for v, c := range into {
			coarseWithin[c] = within[v]
		}
	}
	coarse := s.multilevel(g.contract(into, n), b, coarseWithin, perPart, rng, coarsest)
	for v, c := range into {
		into[v] = coarse.part[c]
	}
	return refine(s.ctx, g, b, into, rng)
}

// divide partitions g by recursive bisection.
func (s *solver) divide(g *graph, b balance, rng *random) []int32 {
	part := make([]int32, g.nodes())
	if b.parts() == 1 || g.nodes() == 0 || s.ctx.Err() != nil {
		return part
	}
	bounds := [3]int{0, b.parts() / 2, b.parts()} // of the parts that each half is for
	halves := s.bisect(g, b.halve(bounds[1], g.total), rng).part
	if b.parts() == 2 {
		return halves
	}
	s.each(2, rng, func(i int, rng *random) {
		sub, members := g.side(halves, int32(i))
		for v, p := range s.divide(sub, b.slice(bounds[i], bounds[i+1]), rng) {
			part[members[v]] = int32(bounds[i]) + p
		}
	})
	return part
}

// bisect tries several coarsenings, and several starts on each.
func (s *solver) bisect(g *graph, b balance, rng *random) solution {
	return s.bestOf(s.repeats(), rng, func(_ int, rng *random) solution {
		return s.multilevel(g, b, nil, coarsestBisection, rng, func(g *graph, _ []int32) solution {
			r := newRefiner(g, b, rng)
			defer r.release()
			var best solution
			for i, start := range starts[:min(len(starts), s.effort)] {
				start(r)
				r.refine(s.ctx)
				if i == 0 || r.better(best.score) {
					best = solution{slices.Clone(r.part), r.score}
				}
			}
			return best
		})
	})
}
