package tile

import (
	"github.com/onnxsplit/onnxsplit/internal/integer"
	"github.com/onnxsplit/onnxsplit/ir"
)

// Layout says where the cut runs through a value. Its axis is Outer runs of Rows rows, each of Inner positions.
// A Reshape makes those more than 1: it folds the height in with the channels before it, or the width after it.
type Layout struct {
	Axis               int
	Outer, Rows, Inner ir.Dim

	rate ratio // its rows for each of the cut's origin
}

var zero, one = ir.Const(0), ir.Const(1)

func plainLayout(axis int, rows ir.Dim, rate ratio) *Layout {
	return &Layout{axis, one, rows, one, rate}
}

// Length returns that of the axis.
func (l Layout) Length() ir.Dim { return l.Outer.Mul(l.Rows).Mul(l.Inner) }

// Interleaved reports whether a tile is more than one stretch of the axis. Such tiles are never sliced or joined.
func (l Layout) Interleaved() bool { return l.Outer != one }

func (l Layout) isPlain() bool { return l.Outer == one && l.Inner == one }

// goesWith reports whether the tiles of two values can meet position by position. Their lengths need not be known
// to be equal: where one is 1 and broadcasts, it has at most one unit, and every tile of both is the whole.
func (l Layout) goesWith(other Layout) bool {
	return l.Outer == other.Outer && l.Inner == other.Inner && l.rate == other.rate
}

// regrouped returns how the cut runs through the same elements in another shape, or nil.
func (l Layout) regrouped(from, to ir.Shape) *Layout {
	before, after := from[:l.Axis].Count().Mul(l.Outer), from[l.Axis+1:].Count().Mul(l.Inner)
	for axis := len(to) - 1; axis >= 0; axis-- {
		outer := exactly(before, to[:axis].Count())
		if outer == ir.Unknown || to[axis] == one {
			continue
		}
		found, rest := Layout{axis, outer, l.Rows, exactly(after, to[axis+1:].Count()), l.rate}, to[axis+1:].Count()
		if found.Inner == ir.Unknown { // the later axes take in several rows, as the windows of a picture do
			rows, ok := exactly(rest, after).Int()
			if found.Rows, found.Inner = exactly(to[axis], outer), one; !ok || found.Rows == ir.Unknown {
				return nil
			}
			found.rate = l.rate.times(1, rows)
		} else if inner, ok := found.Inner.Int(); ok {
			found.Rows, found.Inner, found.rate = l.Rows.Times(inner), one, l.rate.times(inner, 1)
		}
		if !found.Length().Same(to[axis]) {
			return nil
		}
		return &found
	}
	return nil
}

// exactly returns d / e, or Unknown if something remains or either is 0.
func exactly(d, e ir.Dim) ir.Dim {
	if quotient := d.Div(e); d != zero && quotient.Mul(e).Same(d) {
		return quotient
	}
	return ir.Unknown
}

// ratio is a positive fraction in lowest terms.
type ratio struct{ up, down int }

func (r ratio) times(up, down int) ratio {
	common := integer.GCD(r.up*up, r.down*down)
	return ratio{r.up * up / common, r.down * down / common}
}

func lcm(a, b int) int { return a / integer.GCD(a, b) * b }

// longestPeriod is the most positions that a unit may have.
const longestPeriod = 1 << 20

// periodOf returns a number by which a symbol has to grow for each quotient in d to grow by a whole number.
func periodOf(d ir.Dim) int {
	period := 1
	terms, _ := d.Terms()
	for _, t := range terms {
		for _, a := range t.Atoms {
			period = min(lcm(period, periodOf(a.Of)*min(max(a.Divisor, 1), longestPeriod)), longestPeriod)
		}
	}
	return period
}

// slopeOf returns how much d grows with a symbol in the long run. ok is false unless that is steady and it has no other.
func slopeOf(d ir.Dim, symbol string) (rate ratio, ok bool) {
	const far = 1 << 30
	period, symbols := periodOf(d), d.Symbols()
	if len(symbols) != 1 || symbols[0] != symbol || period == longestPeriod {
		return rate, false
	}
	at := func(periods int) ir.Dim { return d.At(func(string) int { return far + periods*period }) }
	step, ok := at(1).Sub(at(0)).Int()
	if !ok || step <= 0 || at(2).Sub(at(1)) != ir.Const(step) {
		return rate, false
	}
	return ratio{1, 1}.times(step, period), true
}
