package generate

import (
	"maps"
	"slices"
)

// Direction is a way for the open sizes to grow: one of them, and those that must follow it.
type Direction struct {
	Name  string
	Batch bool
	step  map[string]int
}

// From returns the sizes so many steps from base. The number may be negative.
func (d Direction) From(base map[string]int, steps int) map[string]int {
	sizes := maps.Clone(base)
	for name, step := range d.step {
		sizes[name] += steps * step
	}
	return sizes
}

// Tied returns the sizes that grow, if they are several.
func (d Direction) Tied() []string {
	names := slices.DeleteFunc(slices.Sorted(maps.Keys(d.step)), func(name string) bool { return d.step[name] == 0 })
	if len(names) < 2 {
		return nil
	}
	return names
}

// Steps returns the fewest that take the leading size from base to at least size.
func (d Direction) Steps(base map[string]int, size int) int {
	gap, step := size-base[d.Name], d.step[d.Name]
	if gap > 0 {
		gap += step - 1
	}
	return gap / step
}

// Directions finds how each open size can grow from some that the graph accepts: by 1, by multiples, or by a
// small stride. One that does none of these grows alone, as some other size may yet be accepted.
func (s *Sizing) Directions(base map[string]int) (all []Direction) {
	solver, open := s.newSolver(), s.choices(base)
	for _, name := range open {
		if slices.ContainsFunc(all, func(d Direction) bool { return d.step[name] > 0 }) {
			continue
		}
		d := Direction{name, s.batch[name], map[string]int{name: 1}}
		for _, by := range slices.Compact([]int{1, max(base[name], 1), 2, 3, 4}) {
			if step := solver.grow(base, name, by, open); step != nil {
				d.step = step
				break
			}
		}
		all = append(all, d)
	}
	return all
}

// grow returns by how much each size rises if one does, or nil if the graph refuses that.
func (s *solver) grow(base map[string]int, name string, by int, open []string) map[string]int {
	others := slices.DeleteFunc(slices.Clone(open), func(other string) bool { return other == name })
	for s.attempts >= 0 {
		next := s.mend(s.try(s.with(base, name, base[name]+by)), others)
		if next.err != nil { // a node may want equal sizes without telling which
			for _, other := range others {
				if s.batch[other] == s.batch[name] {
					next.sizes[other] = base[other] + by
				}
			}
			if next = s.try(next.sizes); next.err != nil {
				return nil
			}
		}
		shrunk := slices.IndexFunc(others, func(other string) bool { return next.sizes[other] < base[other] })
		if shrunk < 0 {
			for other := range next.sizes {
				next.sizes[other] -= base[other]
			}
			return next.sizes
		}
		others = slices.Delete(others, shrunk, shrunk+1) // it would soon run out
	}
	return nil
}
