package hypergraph

import (
	"fmt"
	"math"
	"slices"
)

// maxTotal keeps every sum of weights exact as a float64 and far from overflow.
const maxTotal = 1 << 53

func (g Graph) check() error {
	var total int64
	for v, w := range g.NodeWeights {
		if w < 0 || w > maxTotal-total {
			return fmt.Errorf("node %d weighs %d: weights must not be negative, nor sum to more than 2^53", v, w)
		}
		total += w
	}
	total = 0
	size := len(g.NodeWeights)
	for i, e := range g.Edges {
		if e.Weight < 0 || e.Weight > (maxTotal-total)/int64(max(1, len(e.Nodes))) {
			return fmt.Errorf("edge %d weighs %d: weights must not be negative, nor allow a cut above 2^53", i, e.Weight)
		}
		total += e.Weight * int64(len(e.Nodes))
		size += 1 + len(e.Nodes)
		for _, v := range e.Nodes {
			if v < 0 || v >= len(g.NodeWeights) {
				return fmt.Errorf("edge %d names node %d of %d", i, v, len(g.NodeWeights))
			}
		}
	}
	if size > math.MaxInt32 {
		return fmt.Errorf("%d nodes, edges and pins: there must be fewer than 2^31", size)
	}
	return nil
}

const (
	maxParts  = 1 << 20
	maxEffort = 1 << 10
)

func (o Options) check() error {
	switch {
	case o.Parts < 1 || o.Parts > maxParts:
		return fmt.Errorf("%d parts: want 1 to %d", o.Parts, maxParts)
	case !(o.Imbalance >= 0):
		return fmt.Errorf("imbalance %v: want 0 or more", o.Imbalance)
	case o.Effort < 0 || o.Effort > maxEffort:
		return fmt.Errorf("effort %d: want 0 to %d", o.Effort, maxEffort)
	case o.Threads < 0:
		return fmt.Errorf("%d threads: want 0 or more", o.Threads)
	case o.Shares != nil && len(o.Shares) != o.Parts:
		return fmt.Errorf("%d shares for %d parts: want one each", len(o.Shares), o.Parts)
	case slices.ContainsFunc(o.Shares, func(s float64) bool { return !(s > 0) }) || math.IsInf(sum(o.Shares), 0):
		return fmt.Errorf("shares %v: want positive numbers with a finite sum", o.Shares)
	}
	return nil
}
