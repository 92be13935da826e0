package blocks

import (
	"cmp"
	"slices"
)

// bestGrid cuts the mask into strips of columns and each strip across its rows,
// and returns the units and traffic of the best number of strips. A well-filled
// mask has no structure to find, and there local search misses such a grid.
func (m *model) bestGrid(shares []float64) (best []int, least int64) {
	byColumn := m.sorted(func(u mul) int { return u.j })
	byRow := m.sorted(func(u mul) int {
		if m.kind == SparseOperand {
			return u.k
		}
		return u.i
	})
	units := len(shares)
	before := make([]float64, units+1) // the share of all earlier units
	for unit, share := range shares {
		before[unit+1] = before[unit] + share
	}
	for strips := 1; strips <= units; strips += 1 + strips/16 { // many strips are tried in larger steps
		unitOf := m.grid(strips, byColumn, byRow, before)
		if traffic := m.traffic(unitOf, units); best == nil || traffic < least {
			best, least = unitOf, traffic
		}
	}
	return best, least
}

// grid returns the unit of each mul, with so many strips. A mul goes where the
// middle of its share falls.
func (m *model) grid(strips int, byColumn, byRow []int, before []float64) (unitOf []int) {
	firstUnit := func(strip int) int { return strip * (len(before) - 1) / strips }
	stripOf := make([]int, len(m.muls))
	strip, done := 0, 0.0
	for _, u := range byColumn {
		for strip < strips-1 && done+m.muls[u].share/2 > before[firstUnit(strip+1)] {
			strip++
		}
		stripOf[u] = strip
		done += m.muls[u].share
	}
	unitOf, filled := make([]int, len(m.muls)), make([]float64, strips)
	for _, u := range byRow {
		strip := stripOf[u]
		first, end := firstUnit(strip), firstUnit(strip+1)
		passed, _ := slices.BinarySearch(before[first+1:end], before[first]+filled[strip]+m.muls[u].share/2)
		unitOf[u] = first + passed
		filled[strip] += m.muls[u].share
	}
	return unitOf
}

// sorted returns the muls in order of group, then of key.
func (m *model) sorted(key func(mul) int) []int {
	order, keys := make([]int, len(m.muls)), make([]int, len(m.muls))
	for u := range order {
		order[u], keys[u] = u, key(m.muls[u])
	}
	slices.SortFunc(order, func(u, v int) int { return cmp.Or(m.muls[u].group-m.muls[v].group, keys[u]-keys[v], u-v) })
	return order
}
