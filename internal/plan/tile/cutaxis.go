package tile

import (
	"github.com/onnxsplit/onnxsplit/internal/base/integer"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
)

// CutAxis says where the cut runs through a value. Interleaved tiles are never sliced or joined.
type CutAxis struct {
	ops.Fold
	rate ratio // its rows for each of the cut's origin
}

var zero, one = ir.Const(0), ir.Const(1)

func plainCutAxis(axis int, rows ir.Dim, rate ratio) *CutAxis {
	return &CutAxis{ops.Plain(axis, rows), rate}
}

// goesWith reports whether the tiles of two values can meet position by position. Their lengths need not be known
// to be equal: where one is 1 and broadcasts, it has at most one unit, and every tile of both is the whole.
func (l CutAxis) goesWith(other CutAxis) bool {
	return l.Outer == other.Outer && l.Inner == other.Inner && l.rate == other.rate
}

// regrouped returns how the cut runs through the same elements in another shape, or nil.
func (l CutAxis) regrouped(from, to ir.Shape) *CutAxis {
	fold, w, ok := l.Regrouped(from, to)
	if !ok {
		return nil
	}
	return &CutAxis{fold, l.rate.times(w.Up, w.Down)}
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
