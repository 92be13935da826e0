package blocks

import (
	"cmp"
	"slices"
)

// bestGrid cuts the mask into strips of columns and each strip across its rows,
// and returns the units and traffic of the best number of strips. A well-filled
// mask has no structure to find, and there local search misses such a grid.
func (md *model) bestGrid(shares []float64) (best []int, least int64) {
	byColumn := md.sorted(func(u mul) int { return u.j })
	byRow := md.sorted(func(u mul) int {
		if md.kind == SparseOperand {
			return u.k
		}
		return u.i
	})
	units := len(shares)
	before := make([]float64, units+1) // the share of all earlier units
	for unit, share := range shares {
		before[unit+1] = before[unit] + share
	}
	for strips := 1; strips <= units; strips += 1 + strips/16 {
		firstUnit := func(strip int) int { return strip * units / strips }
		stripOf := make([]int, len(md.muls))
		strip, done := 0, 0.0
		for _, u := range byColumn {
			for strip < strips-1 && done+md.muls[u].share/2 > before[firstUnit(strip+1)] {
				strip++
			}
			stripOf[u] = strip
			done += md.muls[u].share
		}
		unitOf, filled := make([]int, len(md.muls)), make([]float64, strips)
		for _, u := range byRow {
			strip := stripOf[u]
			first, end := firstUnit(strip), firstUnit(strip+1)
			passed, _ := slices.BinarySearch(before[first+1:end], before[first]+filled[strip]+md.muls[u].share/2)
			unitOf[u] = first + passed
			filled[strip] += md.muls[u].share
		}
		if traffic := md.traffic(unitOf, units); best == nil || traffic < least {
			best, least = unitOf, traffic
		}
	}
	return best, least
}

// sorted returns the muls in order of group, then of key.
func (md *model) sorted(key func(mul) int) []int {
	order, keys := make([]int, len(md.muls)), make([]int, len(md.muls))
	for u := range order {
		order[u], keys[u] = u, key(md.muls[u])
	}
	slices.SortFunc(order, func(u, v int) int { return cmp.Or(md.muls[u].group-md.muls[v].group, keys[u]-keys[v], u-v) })
	return order
}
