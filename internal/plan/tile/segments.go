package tile

import (
	"math"
	"slices"

	"github.com/onnxsplit/onnxsplit/internal/base/integer"
	"github.com/onnxsplit/onnxsplit/ir"
)

// halo is what a segment needs, worked out from its last member backwards. All its values have a margin of the
// same share of a unit, since each operator hands on the margin that it gets.
type halo struct {
	*Tiling
	valid  map[*ir.Value][2]int // the rows beyond a tile's own that have to be right
	steps  int                  // the greatest common divisor of the values' rows in a unit
	shares [2]ratio             // of a unit, that the margins must at least be
}

func (t *Tiling) newHalo() *halo {
	h := &halo{Tiling: t, valid: map[*ir.Value][2]int{}}
	h.reset()
	return h
}

// reset leaves it without members.
func (h *halo) reset() {
	clear(h.valid)
	h.steps, h.shares = 0, [2]ratio{{0, 1}, {0, 1}}
}

// prepend takes in the member before those that it has, and sets how much of that one's bands must be valid.
func (h *halo) prepend(m *Member) {
	var made [2]int
	for i, b := range m.Out {
		if b != nil {
			b.Valid = h.valid[m.Node.Output(i)]
			made = [2]int{max(made[0], b.Valid[0]), max(made[1], b.Valid[1])}
			h.include(b)
		}
	}
	for i, b := range m.In {
		if b == nil {
			continue
		}
		switch b.Valid = made; {
		case m.Factor.Window != nil && i == 0:
			b.Valid = m.Factor.Window.Reach(made)
		case m.Factor.Regroups:
			in, out := h.step(b.rate), h.step(m.Out[0].rate)
			b.Valid = [2]int{integer.CeilDiv(made[0]*in, out), integer.CeilDiv(made[1]*in, out)}
		}
		v := m.Node.Input(i)
		h.valid[v] = [2]int{max(h.valid[v][0], b.Valid[0]), max(h.valid[v][1], b.Valid[1])}
		h.include(b)
	}
}

func (h *halo) include(b *Band) {
	step := h.step(b.rate)
	h.steps = integer.GCD(h.steps, step)
	for side, rows := range [2]int{b.Valid[0], b.Valid[1] - h.further[extent{b.Rows, b.rate}][0]} {
		if rows*h.shares[side].down > h.shares[side].up*step {
			h.shares[side] = ratio{rows, step}
		}
	}
}

// margin returns that of a value with so many rows in a unit.
func (h *halo) margin(step int) (margin [2]int) {
	for side, share := range h.shares {
		margin[side] = integer.CeilDiv(share.up*h.steps, share.down) * (step / h.steps)
	}
	return margin
}

// Divide begins a segment at each of some members, and gives all bands their halos. overlap is that of an earlier
// result, or 0 for one that suits the planned sizes. It reports false if a segment would begin among interleaved tiles.
func (t *Tiling) Divide(starts []int, overlap int) bool {
	t.Segments, t.Overlap, t.known = starts, 0, new(geometry)
	bounds, made, widest := slices.Concat([]int{0}, starts, []int{len(t.Members)}), map[*ir.Value]*Band{}, 0
	for i, start := range bounds[:len(bounds)-1] {
		members, h := t.Members[start:bounds[i+1]], t.newHalo()
		for _, m := range slices.Backward(members) {
			h.prepend(m)
		}
		for _, m := range members {
			for v, b := range m.bands {
				step := t.step(b.rate)
				if b.Margin = h.margin(step); v.Producer() == m.Node {
					made[v] = b
					continue
				}
				b.Valid = h.valid[v] // so that the readers in a segment share one exchange
				if from := made[v]; from == nil || from.CutAxis != b.CutAxis || from.Serves(*b) {
					continue
				} else if b.Interleaved() {
					return false
				} else if needsNeighbours(*from, *b) {
					rows := max(b.Margin[0], b.Margin[1]+t.further[extent{b.Rows, b.rate}][1])
					widest = max(widest, integer.CeilDiv(rows, step), 1)
				}
			}
		}
	}
	if widest > 0 {
		if t.Overlap = overlap; overlap == 0 {
			t.Overlap = max(min(widest, t.Units()/t.Parts), 1)
		}
	}
	return true
}

// Costs say what the whole of a member takes, and what it takes to exchange the halos of a value.
type Costs struct {
	Work     func(*Member) float64
	Exchange func(*ir.Value) float64
}

const (
	// nearWindow is within how many members of a window a segment may begin. That reaches the start of a residual block.
	nearWindow = 16

	// longestSegment keeps the work linear. Only a segment without margins is longer.
	longestSegment = 512
)

// Balance divides the members into the segments that cost least, in rows that are computed twice and in exchanges.
func (t *Tiling) Balance(costs Costs) {
	may := t.possibleStarts()
	if !slices.Contains(may[1:len(t.Members)], true) {
		return
	}
	work, exchange := make([]float64, len(t.Members)), map[*ir.Value]float64{}
	for i, m := range t.Members {
		work[i] = costs.Work(m)
		for v := range m.bands {
			if v.Producer() == m.Node {
				exchange[v] = costs.Exchange(v)
			}
		}
	}
	sides := float64(min(t.Parts-1, 2)) / 2 // of the fullest tile
	least, previous := slices.Repeat([]float64{math.Inf(1)}, len(may)), make([]int, len(may))
	least[0] = 0
	units, h, read := max(t.Units(), 1), t.newHalo(), map[*ir.Value]bool{}
	for end := 1; end < len(may); end++ {
		if !may[end] {
			continue
		}
		total, arriving := 0.0, 0.0
		h.reset()
		clear(read)
		for start := end - 1; start >= 0 && (end-start <= longestSegment || math.IsInf(least[end], 1)); start-- {
			m := t.Members[start]
			h.prepend(m)
			for v := range m.bands {
				if v.Producer() == m.Node && read[v] {
					arriving -= exchange[v]
				} else if v.Producer() != m.Node && !read[v] {
					read[v], arriving = true, arriving+exchange[v]
				}
			}
			total += work[start]
			if !may[start] {
				continue
			}
			margin := h.margin(h.steps)
			twice := float64(margin[0]+margin[1]) * sides / float64(h.steps*units)
			floor := least[start] + total*twice // of longer segments too, whose margins are no narrower
			if floor >= least[end] {
				break
			} else if floor+arriving < least[end] {
				least[end], previous[end] = floor+arriving, start
			}
		}
	}
	var starts []int
	for at := previous[len(t.Members)]; at > 0; at = previous[at] {
		starts = append(starts, at)
	}
	slices.Reverse(starts)
	t.Divide(starts, 0)
}

// possibleStarts marks the members at which a segment may begin, and the end.
func (t *Tiling) possibleStarts() []bool {
	may := make([]bool, len(t.Members)+1)
	for i, m := range t.Members {
		if w := m.Factor.Window; w != nil && w.Reach([2]int{}) != [2]int{} {
			for near := max(i-nearWindow, 0); near <= min(i+nearWindow/4, len(t.Members)); near++ {
				may[near] = true
			}
		}
	}
	for i, crossed := range Crossed(t.Members) {
		may[i] = may[i] && !crossed
	}
	may[0], may[len(t.Members)] = true, true
	return may
}

// Crossed marks the members before which an interleaved value is made that they or later ones read.
func Crossed(members []*Member) []bool {
	crossed, position := make([]bool, len(members)), map[*ir.Node]int{}
	for i, m := range members {
		position[m.Node] = i
		for k, b := range m.In {
			if made, ok := position[m.Node.Input(k).Producer()]; ok && b != nil && b.Interleaved() {
				for between := made + 1; between <= i; between++ {
					crossed[between] = true
				}
			}
		}
	}
	return crossed
}
