package ir

import (
	"math"
	"slices"
	"strconv"
	"strings"
)

// Dim is an integer that may depend on the sizes of a model's inputs: a multiple of a product of
// symbols, plus a constant. Symbols stand for sizes, so they are never negative. What does not fit
// that form, or overflows, is Unknown. Dims are canonical: == tells whether two that are not Unknown
// are the same.
type Dim struct {
	product string // sorted symbols, each followed by symbolEnd
	times   int
	plus    int
}

const (
	symbolEnd  = "\x00"
	maxSymbols = 8
)

// MadeUp begins the symbols that stand for sizes which cannot be expressed, so that their equality
// is still seen. They mean nothing to people, and print as "?".
const MadeUp = "\x02"

// Unknown is an integer of which nothing is known.
var Unknown = Dim{product: "?"}

// Const returns the Dim that is n.
func Const(n int) Dim { return Dim{plus: n} }

// Symbol returns the size of the given name.
func Symbol(name string) Dim {
	return Dim{product: strings.ReplaceAll(name, symbolEnd, `\0`) + symbolEnd, times: 1}
}

// Int returns d's value, if it is a constant.
func (d Dim) Int() (int, bool) { return d.plus, d.product == "" }

// IsConst reports whether d is a constant.
func (d Dim) IsConst() bool { return d.product == "" }

// Name returns d's symbol, if d is just that.
func (d Dim) Name() (string, bool) {
	name, rest, _ := strings.Cut(d.product, symbolEnd)
	return name, d.times == 1 && d.plus == 0 && rest == ""
}

// Same reports whether d and e are sure to be equal.
func (d Dim) Same(e Dim) bool { return d == e && d != Unknown }

// AtLeast reports whether d is sure to be n or more.
func (d Dim) AtLeast(n int) bool { return d != Unknown && d.times >= 0 && d.plus >= n }

// At returns d with each symbol at the size that size gives.
func (d Dim) At(size func(symbol string) int) Dim {
	if d.IsConst() || d == Unknown {
		return d
	}
	product := Const(d.times)
	for _, symbol := range d.symbols() {
		product = product.Mul(Const(size(strings.TrimSuffix(symbol, symbolEnd))))
	}
	return product.Add(Const(d.plus))
}

// symbols returns the factors of the product, each with its symbolEnd.
func (d Dim) symbols() []string {
	symbols := strings.SplitAfter(d.product, symbolEnd)
	return symbols[:len(symbols)-1]
}

// affine returns times*product + plus in canonical form.
func affine(product string, times, plus int) Dim {
	if product == "" || times == 0 { // without symbols, one of the two terms is zero
		return Const(times + plus)
	}
	return Dim{product, times, plus}
}

func sumOverflows(a, b int) bool { return (a+b > a) != (b > 0) }

func productOverflows(a, b int) bool { return a != 0 && (a*b/a != b || a == -1 && b == math.MinInt) }

// Add returns d + e.
func (d Dim) Add(e Dim) Dim {
	switch {
	case d == Unknown || e == Unknown || sumOverflows(d.times, e.times) || sumOverflows(d.plus, e.plus):
		return Unknown
	case e.IsConst() || d.product == e.product:
		return affine(d.product, d.times+e.times, d.plus+e.plus)
	case d.IsConst():
		return e.Add(d)
	}
	return Unknown
}

// Sub returns d - e.
func (d Dim) Sub(e Dim) Dim { return d.Add(e.Mul(Const(-1))) }

// Mul returns d * e.
func (d Dim) Mul(e Dim) Dim {
	switch {
	case d == Const(0) || e == Const(0):
		return Const(0)
	case d == Unknown || e == Unknown:
		return Unknown
	case productOverflows(d.times, e.times) || productOverflows(d.times, e.plus) || productOverflows(d.plus, e.plus):
		return Unknown
	case e.IsConst():
		return affine(d.product, d.times*e.plus, d.plus*e.plus)
	case d.IsConst():
		return e.Mul(d)
	}
	symbols := append(d.symbols(), e.symbols()...)
	if d.plus != 0 || e.plus != 0 || len(symbols) > maxSymbols {
		return Unknown
	}
	slices.Sort(symbols)
	return affine(strings.Join(symbols, ""), d.times*e.times, 0)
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
	case d == e:
		return Const(1)
	case e.IsConst() && d.times%e.plus == 0 && d.plus%e.plus == 0:
		return affine(d.product, d.times/e.plus, d.plus/e.plus)
	case e.IsConst() || d.plus != 0 || e.plus != 0 || d.times%e.times != 0 || d.times == math.MinInt:
		return Unknown
	}
	symbols := d.symbols()
	for _, symbol := range e.symbols() {
		i := slices.Index(symbols, symbol)
		if i < 0 {
			return Unknown
		}
		symbols = slices.Delete(symbols, i, i+1)
	}
	return affine(strings.Join(symbols, ""), d.times/e.times, 0)
}

func (d Dim) String() string {
	if d == Unknown {
		return "?"
	}
	if d.IsConst() {
		return strconv.Itoa(d.plus)
	}
	symbols := d.symbols()
	for i, symbol := range symbols {
		symbols[i] = strings.TrimSuffix(symbol, symbolEnd)
		if strings.HasPrefix(symbol, MadeUp) {
			symbols[i] = "?"
		}
	}
	text := strings.Join(symbols, "*")
	if d.times != 1 {
		text = strconv.Itoa(d.times) + "*" + text
	}
	if d.plus > 0 {
		text += "+"
	}
	if d.plus != 0 {
		text += strconv.Itoa(d.plus)
	}
	return text
}
