package proof

import (
	"encoding/binary"
	"slices"

	"github.com/onnxsplit/onnxsplit/internal/base/integer"
	"github.com/onnxsplit/onnxsplit/ir"
)

// curve is an integer for each size of one dimension. Sums, quotients, minima and maxima of such a size repeat
// from some point on, with a steady rise. So a finite table has all their values, and what holds in it holds at
// any size. Equal curves are one *curve, and nil is one that could not be worked out.
type curve struct {
	values       []int
	period, rise int // the last so many values repeat, each time so much higher
	id           int
	all          *curves
}

// curves makes each once.
type curves struct {
	known   map[string]*curve
	results map[operation]*curve
}

type operation struct {
	name   byte
	a, b   *curve
	number int
}

const (
	longestCurve = 1 << 18
	largestValue = 1 << 40 // so that no sum or multiple overflows
)

func (all *curves) constant(n int) *curve { return all.of([]int{n}, 1, 0) }

// of returns a curve in its shortest form.
func (all *curves) of(values []int, period, rise int) *curve {
	c := &curve{values: values, period: period, rise: rise, id: len(all.known), all: all}
	if max(slices.Max(values), -slices.Min(values), rise, -rise) > largestValue {
		return nil
	}
	for shorter, start := 1, len(values)-period; shorter < period; shorter++ {
		repeats := period%shorter == 0 && rise%(period/shorter) == 0
		for x := start; repeats && x < start+period; x++ {
			repeats = c.at(x+shorter) == c.at(x)+rise/(period/shorter)
		}
		if repeats {
			c.values, c.period, c.rise = values[:start+shorter], shorter, rise/(period/shorter)
			break
		}
	}
	for last := len(c.values) - 1; last >= c.period && c.values[last] == c.values[last-c.period]+c.rise; last-- {
		c.values = c.values[:last]
	}
	var key []byte
	for _, n := range append([]int{c.period, c.rise}, c.values...) {
		key = binary.AppendVarint(key, int64(n))
	}
	if all.known[string(key)] == nil {
		all.known[string(key)] = c
	}
	return all.known[string(key)]
}

func (c *curve) at(x int) int {
	if x < len(c.values) {
		return c.values[x]
	}
	periods := (x-len(c.values))/c.period + 1
	return c.values[x-periods*c.period] + periods*c.rise
}

// tabulate returns the curve of an operation, which repeats from start on.
func (all *curves) tabulate(o operation, start, period, rise int, value func(x int) int) *curve {
	c, done := all.results[o]
	if !done && start+period <= longestCurve {
		values := make([]int, start+period)
		for x := range values {
			values[x] = value(x)
		}
		c = all.of(values, period, rise)
		all.results[o] = c
	}
	return c
}

func (c *curve) start() int { return len(c.values) - c.period }

func (c *curve) plus(d *curve) *curve {
	if c == nil || d == nil {
		return nil
	}
	period := c.period / integer.GCD(c.period, d.period) * d.period
	rise := period/c.period*c.rise + period/d.period*d.rise
	return c.all.tabulate(operation{'+', c, d, 0}, max(c.start(), d.start()), period, rise, func(x int) int { return c.at(x) + d.at(x) })
}

func (c *curve) add(n int) *curve {
	if c == nil {
		return nil
	}
	return c.plus(c.all.constant(n))
}

func (c *curve) minus(d *curve) *curve { return c.plus(d.times(-1)) }

// largestFactor times any value does not overflow.
const largestFactor = 1 << 21

func (c *curve) times(n int) *curve {
	if c == nil || max(n, -n) > largestFactor {
		return nil
	}
	return c.all.tabulate(operation{'*', c, nil, n}, c.start(), c.period, n*c.rise, func(x int) int { return n * c.at(x) })
}

// over divides by a positive number, rounding down.
func (c *curve) over(n int) *curve {
	if c == nil || n > largestFactor {
		return nil
	}
	periods := n / integer.GCD(n, max(c.rise, -c.rise))
	return c.all.tabulate(operation{'/', c, nil, n}, c.start(), periods*c.period, periods*c.rise/n, func(x int) int {
		return (c.at(x) - (c.at(x)%n+n)%n) / n
	})
}

// positive returns c, or 0 where that is more. It repeats once a whole period lies on the side that c goes to.
func (c *curve) positive() *curve {
	if c == nil {
		return nil
	}
	last, periods := c.values[c.start():], 0
	if c.rise > 0 {
		periods = integer.CeilDiv(max(-slices.Min(last), 0), c.rise)
	} else if c.rise < 0 {
		periods = integer.CeilDiv(max(slices.Max(last), 0), -c.rise)
	}
	start := c.start() + min(periods, longestCurve)*c.period
	return c.all.tabulate(operation{'p', c, nil, 0}, start, c.period, max(c.rise, 0), func(x int) int { return max(c.at(x), 0) })
}

func (c *curve) max(d *curve) *curve { return d.plus(c.minus(d).positive()) }
func (c *curve) min(d *curve) *curve { return c.minus(c.minus(d).positive()) }

// unlessZero returns c, or 0 where another curve is, which is never negative.
func (c *curve) unlessZero(d *curve) *curve {
	if c == nil || !d.atLeast(0) {
		return nil
	}
	// One that rises is over 0 after its table. One that does not must be 0 in all of a period, or in none of it.
	last, rise := d.values[d.start():], c.rise
	if d.rise == 0 && slices.Max(last) == 0 {
		rise = 0
	} else if d.rise == 0 && slices.Min(last) == 0 && c.rise != 0 {
		return nil
	}
	periods := d.period / integer.GCD(c.period, d.period)
	return c.all.tabulate(operation{'z', c, d, 0}, max(c.start(), len(d.values)), periods*c.period, periods*rise, func(x int) int {
		return c.at(x) * min(d.at(x), 1)
	})
}

// atLeast reports whether c is never under n.
func (c *curve) atLeast(n int) bool { return c != nil && c.rise >= 0 && slices.Min(c.values) >= n }

// int returns the value of a curve that has only one.
func (c *curve) int() (int, bool) {
	if c == nil || len(c.values) > 1 || c.rise != 0 {
		return 0, false
	}
	return c.values[0], true
}

func (c *curve) isZero() bool {
	n, ok := c.int()
	return ok && n == 0
}

// eitherIsZero reports whether at each size one of two curves is, which are never negative.
func eitherIsZero(c, d *curve) bool { return c.min(d).isZero() }

// curveOf returns a size that depends on no other symbol than one, whose own curve is given.
func (all *curves) curveOf(d ir.Dim, symbol string, own *curve, known map[ir.Dim]*curve) *curve {
	c, done := known[d]
	if done || d == ir.Unknown {
		return c
	}
	terms, plus := d.Terms()
	c = all.constant(plus)
	for _, t := range terms {
		var atom *curve
		switch a := t.Atoms[0]; {
		case len(t.Atoms) > 1:
		case a.IsSymbol() && a.Symbol == symbol:
			atom = own
		case a.Divisor > 0:
			atom = all.curveOf(a.Of, symbol, own, known).over(a.Divisor)
		case !a.IsSymbol():
			atom = all.curveOf(a.Of, symbol, own, known).positive()
		}
		c = c.plus(atom.times(t.Times))
	}
	known[d] = c
	return c
}
