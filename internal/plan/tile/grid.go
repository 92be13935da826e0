package tile

import (
	"math"
	"slices"
	"sort"

	"github.com/onnxsplit/onnxsplit/internal/base/integer"
	"github.com/onnxsplit/onnxsplit/internal/base/memo"
	"github.com/onnxsplit/onnxsplit/ir"
)

// grid divides an axis into units. Each value has a whole number of rows in a unit, and some more after the last.
// A tile leaves out whole units, less its margin, so it has those further rows too, and the operators round its
// length as they do that of the whole.
type grid struct {
	sizes  *Sizes
	units  ir.Dim
	period int // the positions of the origin in a unit

	// further has the least and the most rows that follow the last unit, where there is one.
	further map[extent][2]int
}

// extent is what the grid knows of a cut axis.
type extent struct {
	rows ir.Dim
	rate ratio
}

// step returns the rows of a unit.
func (g *grid) step(rate ratio) int { return g.period / rate.down * rate.up }

// Units returns how many there are in the largest scenario.
func (g *grid) Units() int { return g.sizes.Most(g.units) }

func (g *Graph) newGrid(origin Axis, members []*Member) *grid {
	result, least := &grid{sizes: g.Sizes, period: 1, further: map[extent][2]int{}}, map[extent]int{}
	for _, m := range members {
		for _, b := range m.bands {
			own := extent{b.Rows, b.rate}
			if least[own] += 0; b == m.In[0] && m.Factor.Window != nil {
				least[own] = max(least[own], m.Factor.Window.Least)
			}
			if result.period = lcm(lcm(result.period, b.rate.down), periodOf(b.Rows)); result.period >= longestPeriod {
				return nil
			}
		}
	}
	for own := range least { // a tile has a unit at least
		least[own] = max(least[own]-result.step(own.rate), 0)
	}
	if length := origin.in(g.Facts); !length.IsConst() {
		return result.overSymbol(length, least)
	}
	units := math.MaxInt
	for own := range least {
		rows, _ := own.rows.Int()
		units = min(units, max(rows-least[own], 0)/result.step(own.rate))
	}
	for own := range least {
		rows, _ := own.rows.Int()
		further := rows - units*result.step(own.rate)
		result.further[own] = [2]int{further, further}
	}
	result.units = ir.Const(units)
	return result
}

// overSymbol completes a grid whose origin has an open length. It sets aside as few positions as leave each value
// the further rows that it needs, which is none unless convolutions go without padding.
func (g *grid) overSymbol(length ir.Dim, least map[extent]int) *grid {
	// at returns the further rows when so many positions follow the units, however many there are of those.
	at := func(own extent, positions int) (int, bool) {
		units := length.Add(one)
		rows := own.rows.Replace(func(string) ir.Dim { return units.Times(g.period).Add(ir.Const(positions)) })
		return rows.Sub(units.Times(g.step(own.rate))).Int()
	}
	suffices := func(aside int) bool {
		for own := range least {
			rests, bounds := g.period, [2]int{math.MaxInt, 0}
			for rest := 0; rest < rests; rest++ {
				further, ok := at(own, aside+rest)
				if !ok || further < least[own] {
					return false
				}
				if bounds = [2]int{min(bounds[0], further), max(bounds[1], further)}; rest == 0 && neverFalls(own.rows) {
					rest = max(rests-2, 0)
				}
			}
			g.further[own] = bounds
		}
		return true
	}
	most := 0
	for !suffices(most) {
		if most = 2*most + 1; most > longestPeriod {
			return nil
		}
	}
	aside := sort.Search(most, suffices)
	suffices(aside)
	g.units = g.sizes.named(length.Sub(ir.Const(aside)).Max(zero).FloorDiv(g.period))
	return g
}

// neverFalls reports whether d is sure not to when its symbol grows.
func neverFalls(d ir.Dim) bool {
	terms, _ := d.Terms()
	return !slices.ContainsFunc(terms, func(t ir.Term) bool {
		return t.Times < 0 || slices.ContainsFunc(t.Atoms, func(a *ir.Atom) bool { return !neverFalls(a.Of) })
	})
}

// geometry has the bounds that were worked out, since all members of a tiling ask for the same few.
type geometry struct {
	cores memo.Map[int, Stretch]
	ends  memo.Map[int, ir.Dim]
	lacks memo.Map[band, [2]ir.Dim]
}

// Stretch is the rows from Start up to End.
type Stretch struct{ Start, End ir.Dim }

// ToTheEnd is the End of a Stretch that has all that follow.
var ToTheEnd = ir.Const(math.MaxInt64)

// core returns the units that a part works on. They are an even share if there are enough. With too few, the part
// still has one. If halos are exchanged it has Overlap, and its bounds lie as far from those of its neighbours, so
// that the same few have its halo at any size.
func (t *Tiling) core(part int) Stretch { return t.known.cores.Get(part, t.findCore) }

func (t *Tiling) findCore(part int) Stretch {
	named, n := t.sizes.named, t.units
	if t.Overlap == 0 {
		start := named(n.Times(part).FloorDiv(t.Parts))
		return Stretch{start, named(t.ownEnd(part).Max(start.Add(one)))}
	}
	lack := named(ir.Const(t.Parts * t.Overlap).Sub(n).Max(zero))
	return Stretch{named(named(n.Add(lack).Times(part).FloorDiv(t.Parts)).Sub(lack).Max(zero)), t.ownEnd(part)}
}

// ownEnd returns the unit from which the next part answers for the rows.
func (t *Tiling) ownEnd(part int) ir.Dim { return t.known.ends.Get(part, t.findOwnEnd) }

func (t *Tiling) findOwnEnd(part int) ir.Dim {
	named, n := t.sizes.named, t.units
	switch {
	case part < 0:
		return zero
	case part == t.Parts-1:
		return n
	case t.Overlap == 0:
		return named(n.Times(part + 1).FloorDiv(t.Parts))
	}
	lack := named(ir.Const(t.Parts * t.Overlap).Sub(n).Max(zero))
	return named(named(n.Add(lack).Times(part + 1).FloorDiv(t.Parts)).Min(n))
}

// band is all that decides what a tile lacks.
type band struct {
	part, step int
	margin     [2]int
}

// dropped returns how many rows a tile lacks at each end.
func (t *Tiling) dropped(b Band, part int) (front, back ir.Dim) {
	lacks := t.known.lacks.Get(band{part, t.step(b.rate), b.Margin}, t.findLacks)
	return lacks[0], lacks[1]
}

func (t *Tiling) findLacks(b band) [2]ir.Dim {
	core, lacks := t.core(b.part), [2]ir.Dim{zero, zero}
	beyond := func(units ir.Dim, margin int) ir.Dim {
		return t.sizes.named(units.Times(b.step).Sub(ir.Const(margin)).Max(zero))
	}
	if b.part > 0 {
		lacks[0] = beyond(core.Start, b.margin[0])
	}
	if b.part < t.Parts-1 {
		lacks[1] = beyond(t.units.Sub(core.End), b.margin[1])
	}
	return lacks
}

// Rows returns those of the whole value that a tile has.
func (t *Tiling) Rows(b Band, part int) Stretch {
	front, back := t.dropped(b, part)
	return Stretch{front, b.Rows.Sub(back)}
}

// Length returns that of a tile's axis.
func (t *Tiling) Length(b Band, part int) ir.Dim {
	rows := t.Rows(b, part)
	return rows.End.Sub(rows.Start).Mul(b.Outer).Mul(b.Inner)
}

// Own returns the rows of a tile that it answers for, counted from its first. Those of all tiles make the whole.
func (t *Tiling) Own(b Band, part int) Stretch {
	step := t.step(b.rate)
	return t.within(b, part, Stretch{t.ownEnd(part - 1).Times(step), t.ownEnd(part).Times(step)}, part == t.Parts-1)
}

// within counts rows of the whole from the first of a tile. With toTheEnd, it has all that follow.
func (t *Tiling) within(b Band, part int, s Stretch, toTheEnd bool) Stretch {
	front, _ := t.dropped(b, part)
	if toTheEnd {
		return Stretch{s.Start.Sub(front), ToTheEnd}
	}
	return Stretch{s.Start.Sub(front), s.End.Sub(front)}
}

// Source is rows of one tile, counted from its first.
type Source struct {
	Part int
	Stretch
}

// Sources returns the rows of some tiles that, end to end, are a tile of the same value with another halo.
func (t *Tiling) Sources(from, to Band, part int) (sources []Source) {
	wanted, step, last := t.Rows(to, part), t.step(from.rate), t.Parts-1
	if !needsNeighbours(from, to) {
		return []Source{{part, t.within(from, part, wanted, part == last)}}
	}
	reach := func(rows int) int { return integer.CeilDiv(rows, step*t.Overlap) }
	first, final := max(part-reach(to.Margin[0]), 0), min(part+reach(to.Margin[1]+t.further[extent{to.Rows, to.rate}][1]), last)
	start := wanted.Start
	for source := first; source <= final; source++ {
		end := wanted.End
		if source < part {
			end = t.sizes.named(t.core(source + 1).Start.Times(step).Max(wanted.Start))
		} else if source == part && source < final {
			end = t.core(source).End.Times(step)
		} else if source < final {
			end = t.sizes.named(t.core(source).End.Times(step).Min(wanted.End))
		}
		rows := t.within(from, source, Stretch{start, end}, part == last && source == last)
		if source > part+1 { // the halo may end before this tile begins
			rows = Stretch{rows.Start.Max(zero), rows.End.Max(zero)}
		}
		sources, start = append(sources, Source{source, rows}), end
	}
	return sources
}

// needsNeighbours reports whether tiles lack rows, or right ones, that others of the same value have to have.
func needsNeighbours(from, to Band) bool {
	return from.Margin[0] < to.Margin[0] || from.Margin[1] < to.Margin[1] || from.Valid[0] < to.Valid[0] || from.Valid[1] < to.Valid[1]
}

// Serves reports whether the tiles of one band do for another as they are.
func (b Band) Serves(other Band) bool {
	return b.CutAxis == other.CutAxis && b.Margin == other.Margin && !needsNeighbours(b, other)
}
