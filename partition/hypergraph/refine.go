package hypergraph

import (
	"context"
	"slices"
)

const (
	maxRounds = 4  // of label propagation
	maxPasses = 8  // of Fiduccia and Mattheyses
	patience  = 50 // moves without a new best, before a search is undone
	searches  = 10 // fruitless ones in a row, before a k-way pass ends
)

// step is a move that can be undone.
type step struct{ node, from int32 }

// maxGains bounds a refiner's tables, which grow with the number of parts, to
// 1 GiB. Beyond it, a partition stays as recursive bisection left it.
const maxGains = 1 << 27

// measure scores part without a refiner's tables.
func measure(g *graph, b balance, part []int32) (s score) {
	load := make([]int64, b.parts())
	for v, p := range part {
		load[p] += g.weight[v]
	}
	for p, limit := range b.limit {
		s.overload += max(0, load[p]-limit)
	}
	seenIn := make([]int, b.parts()) // the last edge to touch the part, plus one
	for e, w := range g.edgeWeight {
		s.cut -= w
		for _, v := range g.pins(int32(e)) {
			if seenIn[part[v]] != e+1 {
				seenIn[part[v]] = e + 1
				s.cut += w
			}
		}
	}
	return s
}

// refine improves part in place. The result never scores worse.
func refine(ctx context.Context, g *graph, b balance, part []int32, rng *random) solution {
	if int64(g.nodes()+len(g.edgeWeight))*int64(b.parts()) > maxGains {
		return solution{part, measure(g, b, part)}
	}
	r := newRefiner(g, b, rng)
	defer r.release()
	r.assign(part)
	r.refine(ctx)
	return solution{part, r.score}
}

func (r *refiner) refine(ctx context.Context) {
	for range maxRounds {
		if ctx.Err() != nil || !r.propagate() {
			break
		}
	}
	for range maxPasses {
		if ctx.Err() != nil || !r.pass(ctx) {
			break
		}
	}
}

// propagate is a round of label propagation: each node takes its best move if
// that gains. A move that neither gains nor loses is taken if it gathers pins,
// since a large edge leaves a part only after many such moves.
func (r *refiner) propagate() (moved bool) {
	for _, v := range r.rng.order(r.g.nodes()) {
		if to, gain := r.bestMove(v, r.g.weight[v]); gain > 0 || gain == 0 && r.gathers(v, to) {
			r.move(v, to)
			moved = true
		}
	}
	return moved
}

// gathers reports whether v is less alone on its edges in part to than in its own.
func (r *refiner) gathers(v, to int32) bool {
	pull := 0.0
	for _, e := range r.g.edgesOf(v) {
		w, count := float64(r.g.edgeWeight[e]), r.count[int(e)*r.k:]
		pull += w/float64(count[r.part[v]]) - w/float64(count[to]+1)
	}
	return pull > 0
}

// pass is a pass of Fiduccia and Mattheyses: take the best move even at a loss,
// each node once, and go back to the best state seen. A move may
// overload a part, which then has to evict nodes; so full parts can swap.
func (r *refiner) pass(ctx context.Context) (improved bool) {
	depth, tries := min(patience, 4+r.g.nodes()/4), searches
	if r.k == 2 {
		tries = 1
	}
	r.enqueueAll()
	best, stuck := r.score, false // stuck: no eviction lowers the overload that the best state has
	for failures := 0; failures < tries; {
		v, to := int32(-1), int32(-1)
		mustEvict := r.overload > best.overload
		if mustEvict || r.overload > 0 && !stuck {
			v, to = r.eviction()
			stuck = stuck || v < 0 && !mustEvict
		}
		if v < 0 && !mustEvict {
			if v, to = r.nextMove(); v < 0 {
				break
			}
		}
		if v >= 0 {
			r.history = append(r.history, step{v, r.part[v]})
			r.move(v, to)
		}
		if r.better(best) {
			best, r.history, failures, improved = r.score, r.history[:0], 0, true
			if ctx.Err() != nil {
				break
			}
		} else if v < 0 || len(r.history) >= depth {
			r.undo()
			failures++
		}
	}
	r.queues.clear()
	r.undo()
	return improved
}

func (r *refiner) undo() {
	for _, s := range slices.Backward(r.history) {
		r.move(s.node, s.from)
	}
	r.history = r.history[:0]
}

func (r *refiner) enqueueAll() {
	for _, v := range r.rng.order(r.g.nodes()) {
		_, gain := r.bestMove(v, anyRoom)
		r.queues.push(r.part[v], r.queues.stamped(v, gain))
	}
}

// settle makes the gain at the top of p's queue exact, or reports that it is empty.
func (r *refiner) settle(p int32) bool {
	h := r.queues.heaps[p]
	for len(h) > 0 {
		top := h[0]
		_, gain := r.bestMove(top.node, anyRoom)
		if gain >= top.gain {
			h[0].gain = gain
			return true
		}
		top.gain = gain
		r.queues.down(h, top)
	}
	return false
}

// nextMove dequeues the node with the best move, or returns -1.
func (r *refiner) nextMove() (v, to int32) {
	for {
		var top entry
		from := int32(-1)
		for p, h := range r.queues.heaps {
			if len(h) > 0 && (from < 0 || h[0].before(top)) {
				top, from = h[0], int32(p)
			}
		}
		if from < 0 {
			return -1, -1
		}
		to, gain := r.bestMove(top.node, anyRoom)
		if gain >= top.gain {
			return r.queues.pop(from).node, to
		}
		r.settle(from)
	}
}
