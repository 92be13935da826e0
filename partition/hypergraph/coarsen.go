package hypergraph

import "slices"

// ratedPins bounds the pins of one edge that a node looks at, so that large
// edges do not take quadratic time.
const ratedPins = 24

// clustering is a coarsening under way. A cluster is known by one of its nodes, its leader.
type clustering struct {
	g        *graph
	within   []int32 // if not nil, nodes join only where it agrees
	heaviest int64   // that a cluster may become
	rng      *random

	leader []int32 // of each node
	weight []int64 // by leader

	// rating is by leader, and is 0 but for those in rated.
	rating []float64
	rated  []int32
}

// cluster joins nodes to the neighbours that they share the heaviest and
// smallest edges with, until half as many or only enough are left. If within is
// not nil, nodes join only where it agrees. It returns each node's cluster and
// their number.
func cluster(g *graph, within []int32, enough int, rng *random) ([]int32, int) {
	n := g.nodes()
	c := clustering{
		g: g, within: within, heaviest: 2*g.total/int64(enough) + 1, rng: rng,
		leader: identity(n), weight: slices.Clone(g.weight), rating: make([]float64, n),
	}
	joined := make([]bool, n)
	left, goal := n, max(enough, n/2)
	for _, v := range rng.order(n) {
		if left <= goal {
			break
		}
		if joined[v] {
			continue
		}
		c.rateNeighbours(v)
		if best := c.bestRated(v); best != v {
			c.leader[v], joined[v], joined[best] = best, true, true
			c.weight[best] += c.weight[v]
			left--
		}
	}
	return c.numbered()
}

// rateNeighbours rates the clusters that share edges with v.
func (c *clustering) rateNeighbours(v int32) {
	g, leader, rating, rated := c.g, c.leader, c.rating, c.rated[:0]
	for _, e := range g.edgesOf(v) {
		pins := g.pins(e)
		score := float64(g.edgeWeight[e]) / float64(len(pins)-1)
		if len(pins) > ratedPins {
			pins = pins[c.rng.below(len(pins)-ratedPins+1):][:ratedPins]
		}
		for _, u := range pins {
			if rating[leader[u]] == 0 {
				rated = append(rated, leader[u])
			}
			rating[leader[u]] += score
		}
	}
	c.rated = rated
}

// bestRated returns the best cluster that v may join, any of equals alike, or v
// if there is none. It clears the ratings.
func (c *clustering) bestRated(v int32) int32 {
	best, bestRating, ties := v, 0.0, 0
	for _, other := range c.rated {
		rating := c.rating[other]
		c.rating[other] = 0
		if rating < bestRating || !c.mayJoin(v, other) {
			continue
		}
		if rating > bestRating {
			ties = 0
		}
		ties++
		if ties == 1 || c.rng.below(ties) == 0 {
			best, bestRating = other, rating
		}
	}
	return best
}

func (c *clustering) mayJoin(v, other int32) bool {
	return other != v && c.weight[other]+c.weight[v] <= c.heaviest && (c.within == nil || c.within[other] == c.within[v])
}

// numbered numbers the clusters from 0, and returns that of each node and how many there are.
func (c *clustering) numbered() (into []int32, count int) {
	into = make([]int32, len(c.leader))
	for v, leader := range c.leader {
		if int(leader) == v {
			into[v] = int32(count)
			count++
		}
	}
	for v, leader := range c.leader {
		into[v] = into[leader]
	}
	return into, count
}
