package ir

import (
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/onnxsplit/onnxsplit/internal/base/integer"
)

// Dim is an integer that may depend on the sizes of a model's inputs: a polynomial in symbols, and in
// quotients, minima and maxima of other Dims. Symbols stand for sizes, so they are never negative. What
// overflows or grows too long is Unknown. Two Dims that are == and not Unknown are the same.
type Dim struct {
	sum  *sum // nil for a constant
	plus int
}

// MadeUp begins the symbols that stand for sizes which cannot be expressed, so that their equality
// is still seen. They mean nothing to people, and print as "?".
const MadeUp = "\x02"

// Unknown is an integer of which nothing is known.
var Unknown = Dim{sum: &sum{key: "?"}}

// Const returns the Dim that is n.
func Const(n int) Dim { return Dim{plus: n} }

// Symbol returns the size of the given name.
func Symbol(name string) Dim { return newAtom(Atom{Symbol: name}) }

// Int returns d's value, if it is a constant.
func (d Dim) Int() (int, bool) { return d.plus, d.sum == nil }

// IsConst reports whether d is a constant.
func (d Dim) IsConst() bool { return d.sum == nil }

// Terms takes d apart: it is plus and all the terms. The caller must not change them. Unknown has none.
func (d Dim) Terms() (terms []Term, plus int) {
	if d.sum == nil {
		return nil, d.plus
	}
	return d.sum.terms, d.plus
}

// Name returns d's symbol, if d is just that.
func (d Dim) Name() (string, bool) {
	terms, plus := d.Terms()
	if len(terms) != 1 || plus != 0 || terms[0].Times != 1 || len(terms[0].Atoms) != 1 {
		return "", false
	}
	return terms[0].Atoms[0].Symbol, terms[0].Atoms[0].IsSymbol()
}

// Same reports whether d and e are sure to be equal.
func (d Dim) Same(e Dim) bool { return d == e && d != Unknown }

// Key returns a text that only equal Dims share.
func (d Dim) Key() string {
	if d.sum == nil {
		return strconv.Itoa(d.plus)
	}
	return d.sum.key + "+" + strconv.Itoa(d.plus)
}

// At returns d with each symbol at the size that size gives.
func (d Dim) At(size func(symbol string) int) Dim {
	return d.Replace(func(symbol string) Dim { return Const(size(symbol)) })
}

// Replace returns d with another Dim in the place of each symbol. It asks once for each.
func (d Dim) Replace(with func(symbol string) Dim) Dim {
	if d.IsConst() {
		return d
	}
	return d.replace(with, map[*Atom]Dim{})
}

func (d Dim) replace(with func(symbol string) Dim, done map[*Atom]Dim) Dim {
	if d == Unknown {
		return d
	}
	terms, plus := d.Terms()
	total := Const(plus)
	for _, t := range terms {
		product := Const(t.Times)
		for _, a := range t.Atoms {
			switch _, isDone := done[a]; {
			case isDone:
			case a.IsSymbol():
				done[a] = with(a.Symbol)
			case a.Divisor > 0:
				done[a] = a.Of.replace(with, done).FloorDiv(a.Divisor)
			default:
				done[a] = a.Of.replace(with, done).Max(Const(0))
			}
			product = product.Mul(done[a])
		}
		total = total.Add(product)
	}
	return total
}

// Symbols lists those that d depends on, once each.
func (d Dim) Symbols() (symbols []string) {
	terms, _ := d.Terms()
	for _, t := range terms {
		for _, a := range t.Atoms {
			for _, symbol := range a.symbols {
				if !slices.Contains(symbols, symbol) {
					symbols = append(symbols, symbol)
				}
			}
		}
	}
	return symbols
}

func sumOverflows(a, b int) bool { return (a+b > a) != (b > 0) }

func productOverflows(a, b int) bool { return a != 0 && (a*b/a != b || a == -1 && b == math.MinInt) }

// Add returns d + e.
func (d Dim) Add(e Dim) Dim { return d.addTimes(e, 1) }

// Sub returns d - e.
func (d Dim) Sub(e Dim) Dim { return d.addTimes(e, -1) }

// Times returns n * d.
func (d Dim) Times(n int) Dim {
	if n == 0 {
		return Const(0)
	}
	return Const(0).addTimes(d, n)
}

// addTimes returns d + n*e. The terms of both are in order, so one pass merges them.
func (d Dim) addTimes(e Dim, n int) Dim {
	plus := n * e.plus
	switch {
	case d == Unknown || e == Unknown || productOverflows(n, e.plus) || sumOverflows(d.plus, plus):
		return Unknown
	case e.IsConst():
		return Dim{d.sum, d.plus + plus}
	case d.IsConst() && n == 1:
		return Dim{e.sum, d.plus + plus}
	}
	left, _ := d.Terms()
	terms := make([]Term, 0, usualTerms)
	for _, t := range e.sum.terms {
		if productOverflows(n, t.Times) {
			return Unknown
		}
		for t.Times *= n; len(left) > 0 && compareProducts(left[0], t) <= 0; left = left[1:] {
			terms = append(terms, left[0])
		}
		terms = append(terms, t)
	}
	return collectSorted(append(terms, left...), d.plus+plus)
}

// Mul returns d * e.
func (d Dim) Mul(e Dim) Dim {
	switch {
	case e.IsConst():
		return d.Times(e.plus)
	case d.IsConst():
		return e.Times(d.plus)
	case d == Unknown || e == Unknown:
		return Unknown
	}
	terms := make([]Term, 0, usualTerms)
	for _, s := range d.allTerms() {
		for _, t := range e.allTerms() {
			if productOverflows(s.Times, t.Times) {
				return Unknown
			}
			terms = append(terms, s.mul(t))
		}
	}
	return collect(terms, 0)
}

// Div returns d / e. Two constants divide as in Go; otherwise the result is known only if nothing
// remains.
func (d Dim) Div(e Dim) Dim {
	switch {
	case d == Unknown || e == Unknown || e == Const(0):
		return Unknown
	case e == Const(-1):
		return d.Mul(e)
	case d.IsConst() && e.IsConst():
		return Const(d.plus / e.plus)
	}
	quotient := Const(0)
	for range maxTerms + 1 { // long division, which takes out the leading term each time
		if d == Const(0) {
			return quotient
		} else if d == Unknown {
			break
		}
		next := d.allTerms()[0].div(e.allTerms()[0])
		quotient, d = quotient.Add(next), d.Sub(next.Mul(e))
	}
	return Unknown
}

// FloorDiv returns d divided by a positive number, rounded down.
func (d Dim) FloorDiv(by int) Dim {
	if d == Unknown || by == 1 {
		return d
	} else if d.IsConst() {
		return Const(d.plus/by - min(max(-(d.plus%by), 0), 1))
	}
	var whole, rest []Term
	common := by
	for _, t := range d.allTerms() {
		left := t.Times % by
		times := t.Times / by
		if left < 0 {
			left, times = left+by, times-1
		}
		whole, rest = append(whole, Term{times, t.Atoms}), append(rest, Term{left, t.Atoms})
		if t.Atoms != nil {
			common = integer.GCD(common, left)
		}
	}
	for i := range rest {
		rest[i].Times /= common
	}
	return collect(whole, 0).Add(quotientOf(collect(rest, 0), by/common))
}

// quotientOf divides a Dim whose numbers are all from 0 up to by.
func quotientOf(d Dim, by int) Dim {
	if d.IsConst() {
		return Const(0)
	}
	if t := d.sum.terms[0]; len(d.sum.terms) == 1 && t.Times == 1 && len(t.Atoms) == 1 && t.Atoms[0].Divisor > 0 {
		if inner := t.Atoms[0]; !productOverflows(inner.Divisor, by) { // strides multiply
			return inner.Of.Add(Const(d.plus * inner.Divisor)).FloorDiv(inner.Divisor * by)
		}
	}
	return newAtom(Atom{Of: d, Divisor: by})
}

// CeilDiv returns d divided by a positive number, rounded up.
func (d Dim) CeilDiv(by int) Dim { return d.Add(Const(by - 1)).FloorDiv(by) }

// Max returns the larger of d and e.
func (d Dim) Max(e Dim) Dim {
	if d.IsConst() && e.IsConst() {
		return Const(max(d.plus, e.plus))
	}
	return e.Add(d.Sub(e).positivePart())
}

// Min returns the smaller of d and e.
func (d Dim) Min(e Dim) Dim {
	if d.IsConst() && e.IsConst() {
		return Const(min(d.plus, e.plus))
	}
	return d.Sub(d.Sub(e).positivePart())
}

// positivePart returns d, or 0 if that is more.
func (d Dim) positivePart() Dim {
	negated := d.Times(-1)
	switch {
	case negated == Unknown:
		return Unknown
	case d.AtLeast(0):
		return d
	case negated.AtLeast(0):
		return Const(0)
	case d.sum.terms[0].Times < 0: // so that each has one form
		return d.Add(negated.positivePart())
	}
	common, rest := d.Factored()
	return newAtom(Atom{Of: rest}).Times(common)
}

// Factored returns the greatest number that divides all of d, and what is left.
func (d Dim) Factored() (common int, rest Dim) {
	for _, t := range d.allTerms() {
		common = integer.GCD(common, max(t.Times, -t.Times))
	}
	return common, d.Div(Const(common))
}

func (d Dim) String() string {
	if d == Unknown {
		return "?"
	}
	if d.IsConst() {
		return strconv.Itoa(d.plus)
	}
	var text strings.Builder
	for i, t := range d.allTerms() {
		if i > 0 && t.Times > 0 {
			text.WriteByte('+')
		}
		text.WriteString(t.String())
	}
	return text.String()
}
