package hypergraph

import "math"

const (
	// evictCompared is how many nodes are compared for an eviction, and
	// evictSearched how many are looked at to find one at all.
	evictCompared = 12
	evictSearched = 4 * evictCompared
)

// eviction dequeues a node whose move lowers the overload cheaply, or returns -1.
func (r *refiner) eviction() (v, to int32) {
	for p := range int32(r.k) {
		if r.room(p) < 0 {
			if v, to = r.evictionFrom(p); v >= 0 {
				return v, to
			}
		}
	}
	return -1, -1
}

func (r *refiner) evictionFrom(from int32) (v, to int32) {
	v, to = -1, -1
	best := math.Inf(-1)
	seen := make([]entry, 0, evictSearched)
	for len(seen) < evictCompared || v < 0 && len(seen) < evictSearched {
		// No move is worth more than its gain, so the queue's order ends the search.
		if !r.settle(from) || float64(r.queues.heaps[from][0].gain) <= best {
			break
		}
		e := r.queues.pop(from)
		seen = append(seen, e)
		if p, worth := r.bestRelief(e.node); worth > best {
			v, to, best = e.node, p, worth
		}
	}
	for _, e := range seen {
		if e.node != v {
			r.queues.push(from, e)
		}
	}
	return v, to
}

// bestRelief returns the best move of v that lowers the overload, and its worth:
// the gain, or the loss if all of the part's excess went at that price.
func (r *refiner) bestRelief(v int32) (to int32, best float64) {
	weight, excess := r.g.weight[v], -r.room(r.part[v])
	to, best = -1, math.Inf(-1)
	for p := range int32(r.k) {
		relief := min(weight, excess) - max(0, weight-r.room(p))
		if relief <= 0 {
			continue
		}
		worth := float64(r.present[int(v)*r.k+int(p)] - r.shared[v])
		if worth < 0 {
			worth *= float64(excess) / float64(relief)
		}
		if worth > best || worth == best && r.room(p) > r.room(to) {
			to, best = p, worth
		}
	}
	return to, best
}
