package hypergraph

import (
	"math"
	"slices"
	"sync"
)

// refiner is a partition that knows the gain of every move: taking v to part p
// lowers the cut by present[v*k+p] - shared[v].
type refiner struct {
	g *graph
	balance
	score
	k       int // the number of parts
	part    []int32
	load    []int64
	count   []int32 // [e*k+p]: the pins of edge e in part p
	present []int64 // [v*k+p]: the weight of v's edges that have a pin in p
	shared  []int64 // [v]: the weight of v's edges with another pin in v's part
	queues  queues
	history []step
	rng     *random
}

// refiners saves allocation, which would take most of the time on small graphs.
var refiners = sync.Pool{New: func() any { return new(refiner) }}

func newRefiner(g *graph, b balance, rng *random) *refiner {
	r := refiners.Get().(*refiner)
	n, k := g.nodes(), b.parts()
	r.g, r.balance, r.k, r.rng = g, b, k, rng
	r.load = resize(r.load, k)
	r.count = resize(r.count, len(g.edgeWeight)*k)
	r.present = resize(r.present, n*k)
	r.shared = resize(r.shared, n)
	r.queues.heaps = resize(r.queues.heaps, k)
	r.queues.index = resize(r.queues.index, n)
	r.queues.clear()
	return r
}

func (r *refiner) release() {
	r.g, r.part = nil, nil
	refiners.Put(r)
}

func resize[T any](s []T, n int) []T { return slices.Grow(s[:0], n)[:n] }

// assign takes part over as the partition.
func (r *refiner) assign(part []int32) {
	g, k := r.g, r.k
	r.part, r.score = part, score{}
	clear(r.load)
	clear(r.count)
	clear(r.present)
	clear(r.shared)
	for v, p := range part {
		r.addLoad(p, g.weight[v])
	}
	for e, w := range g.edgeWeight {
		pins, count := g.pins(int32(e)), r.count[e*k:][:k]
		r.cut -= w
		for _, v := range pins {
			p := int(part[v])
			if count[p]++; count[p] == 1 {
				r.cut += w
				for _, u := range pins {
					r.present[int(u)*k+p] += w
				}
			}
		}
		for _, v := range pins {
			if count[part[v]] > 1 {
				r.shared[v] += w
			}
		}
	}
}

// room is the weight that p can still take; negative if it is overloaded.
func (r *refiner) room(p int32) int64 { return r.limit[p] - r.load[p] }

func (r *refiner) addLoad(p int32, weight int64) {
	room := r.room(p)
	r.overload += max(0, weight-room) - max(0, -room)
	r.load[p] += weight
}

// move takes v, which is in no queue, to another part.
func (r *refiner) move(v, to int32) {
	g, k, from := r.g, r.k, r.part[v]
	part, present, shared := r.part, r.present, r.shared
	r.cut -= present[int(v)*k+int(to)] - shared[v]
	shared[v] = present[int(v)*k+int(to)]
	r.addLoad(from, -g.weight[v])
	r.addLoad(to, g.weight[v])
	part[v] = -1 // so that the searches below pass over v
	for _, e := range g.edgesOf(v) {
		w, count := g.edgeWeight[e], r.count[int(e)*k:]
		count[from]--
		count[to]++
		switch count[from] {
		case 0:
			for _, u := range g.pins(e) {
				present[int(u)*k+int(from)] -= w
			}
		case 1:
			u := r.pinIn(e, from)
			shared[u] -= w
			r.queues.raise(from, u, w, math.MinInt64)
		}
		switch count[to] {
		case 1:
			for _, u := range g.pins(e) {
				at := int(u)*k + int(to)
				present[at] += w
				r.queues.raise(part[u], u, 0, present[at]-shared[u])
			}
		case 2:
			shared[r.pinIn(e, to)] += w
		}
	}
	part[v] = to
}

// pinIn returns the one pin that e has in part p.
func (r *refiner) pinIn(e, p int32) int32 {
	pins, i := r.g.pins(e), 0
	for r.part[pins[i]] != p {
		i++
	}
	return pins[i]
}

// anyRoom lets bestMove choose a part that is full or overloaded.
const anyRoom = math.MinInt64

// bestMove returns the part where v gains most, the roomiest among equals, or -1.
// It considers only the parts that have the needed room.
func (r *refiner) bestMove(v int32, needed int64) (to int32, gain int64) {
	to, own, most := -1, r.part[v], int64(-1)
	for i, present := range r.present[int(v)*r.k:][:r.k] {
		p := int32(i)
		if present < most || p == own || needed != anyRoom && r.room(p) < needed {
			continue
		}
		if present > most || r.room(p) > r.room(to) {
			to, most = p, present
		}
	}
	if to < 0 {
		return to, math.MinInt64
	}
	return to, most - r.shared[v]
}
