package hypergraph

import "slices"

// ratedPins bounds the pins of one edge that a node looks at, so that large
// edges do not take quadratic time.
const ratedPins = 24

// cluster joins nodes to the neighbours that they share the heaviest and
// smallest edges with, until half as many or only enough are left. If within is
// not nil, nodes join only where it agrees. It returns each node's cluster and
// their number.
func cluster(g *graph, within []int32, enough int, rng *random) ([]int32, int) {
	n := g.nodes()
	heaviest := 2*g.total/int64(enough) + 1
	leader := identity(n)
	weight := slices.Clone(g.weight)
	joined := make([]bool, n)
	rating := make([]float64, n)
	var rated []int32
	left, goal := n, max(enough, n/2)
	for _, v := range rng.order(n) {
		if left <= goal {
			break
		}
		if joined[v] {
			continue
		}
		rated = rated[:0]
		for _, e := range g.edgesOf(v) {
			pins := g.pins(e)
			score := float64(g.edgeWeight[e]) / float64(len(pins)-1)
			if len(pins) > ratedPins {
				pins = pins[rng.below(len(pins)-ratedPins+1):][:ratedPins]
			}
			for _, u := range pins {
				c := leader[u]
				if rating[c] == 0 {
					rated = append(rated, c)
				}
				rating[c] += score
			}
		}
		best, bestRating, ties := v, 0.0, 0
		for _, c := range rated {
			r := rating[c]
			rating[c] = 0
			if r < bestRating || c == v || weight[c]+weight[v] > heaviest || within != nil && within[c] != within[v] {
				continue
			}
			if r > bestRating {
				ties = 0
			}
			if ties++; ties == 1 || rng.below(ties) == 0 {
				best, bestRating = c, r
			}
		}
		if best != v {
			leader[v], joined[v], joined[best] = best, true, true
			weight[best] += weight[v]
			left--
		}
	}
	into, count := make([]int32, n), 0
	for v, c := range leader {
		if int(c) == v {
			into[v] = int32(count)
			count++
		}
	}
	for v, c := range leader {
		into[v] = into[c]
	}
	return into, count
}
