package partition

import (
	"math"
	"math/bits"
)

// turnCounts are the numbers of tiles that a device is tried with.
var turnCounts = []int{2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64}

// fittingInTurn returns a plan that fits with as few tiles in turn on each device as it finds, or nil.
func (p *planner) fittingInTurn(devices int) *found {
	m, limit := p.modelFor(devices, Memory), min(p.Target.Largest(), math.MaxInt/4)
	if !p.Passes.tiles() || m.boundInTurn(devices) > limit {
		return nil
	}
	var variants []variant
	for most := 1 << bits.Len(uint(devices-1)); most >= p.calledFor; most /= 2 {
		if !p.gainsFrom(most, Memory) {
			continue
		}
		if variants = append(variants, variant{width: 1, chosenFor: most}); most > 1 && !p.Passes.Only {
			variants = append(variants, variant{width: 1, chosenFor: most, cuts: largeGroups})
		}
	}
	for width := max(p.calledFor, 2); width <= min(devices, widestUncut); width++ {
		variants = append(variants, variant{width: width, chosenFor: width})
	}
	s, lowest := p.on(devices), map[variant]int{}
	for _, turns := range turnCounts {
		for _, family := range variants {
			v := family
			v.tiles, v.turns, v.tables, v.goal = largeTiles, turns, true, Memory
			steps := len(m.placed) * v.width * turns
			if lowest[family] < 0 || steps > tooManySteps || max(s.weightsPerDevice(v), m.leastTile(devices*turns)) > limit || !p.hasTiles(v) {
				continue
			}
			if f := s.leastOf([]variant{v}, limit+1, true); f != nil || p.ctx.Err() != nil {
				return f
			}
			rung := rungs
			if r := p.rowOf(v).row; r != nil {
				rung = s.lowestRung(r)
			}
			if previous := lowest[family]; previous > 0 && rung >= previous { // more tiles have stopped helping
				rung = -1
			}
			lowest[family] = rung
		}
	}
	return nil
}

// boundInTurn is a peak that no plan is under, even with tiles in turn.
func (m *model) boundInTurn(devices int) int {
	bound := m.memoryBound(devices)
	if !m.passes.tiles() {
		return bound
	}
	least := m.minimum()
	inTurn := max((least.stored+least.ports)/devices, m.leastTile(devices*turnCounts[len(turnCounts)-1]))
	return min(bound, inTurn)
}

// leastTile returns the most activations that a node holds if there are so many parts.
func (m *model) leastTile(parts int) (bytes int) {
	for _, d := range m.minimum().nodes {
		bytes = max(bytes, d.floor+d.divided/min(d.parts, parts))
	}
	return bytes
}
