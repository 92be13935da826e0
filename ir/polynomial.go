package ir

import (
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/onnxsplit/onnxsplit/internal/base/memo"
)

// The parts of a Dim. Each is made once, so that equal Dims are ==.

// Term is a multiple of a product.
type Term struct {
	Times int
	Atoms []*Atom // in their order
}

// Atom is what a polynomial cannot take apart, and is never negative. It is a Symbol; or Of divided by a
// Divisor and rounded down; or, without a Divisor, Of or 0, whichever is more.
type Atom struct {
	Symbol  string
	Of      Dim
	Divisor int

	key     string
	depth   int // of the atoms in Of
	dim     Dim
	symbols []string

	samples [samples]float64 // its values at a few sizes of the symbols
}

const samples = 8

// sum is terms with different products, the leading one first.
type sum struct {
	terms []Term
	key   string
}

// Beyond these a Dim is Unknown.
const maxTerms, maxAtoms, maxDepth = 24, 8, 14

// usualTerms fit on the stack.
const usualTerms = 8

// atomID is what an Atom is made from.
type atomID struct {
	symbol  string
	of      Dim
	divisor int
}

var (
	atoms sync.Map // by atomID
	signs sync.Map // whether a Dim is sure not to be negative
	sums  = struct {
		sync.RWMutex
		byKey map[string]*sum
	}{byKey: map[string]*sum{}}
)

// IsSymbol reports whether the atom is one.
func (a *Atom) IsSymbol() bool { return a.Of.IsConst() }

// Dim returns the atom as a Dim.
func (a *Atom) Dim() Dim { return a.dim }

// shortened keeps the keys of nested atoms from doubling in length.
func shortened(key string) string {
	const kept = 16 // bytes of the digest
	if digest := sha256.Sum256([]byte(key)); len(key) > kept {
		return "#" + base64.RawStdEncoding.EncodeToString(digest[:kept])
	}
	return key
}

func newAtom(a Atom) Dim {
	known, ok := atoms.Load(atomID{a.Symbol, a.Of, a.Divisor})
	if !ok {
		if a.key = strconv.Quote(a.Symbol); !a.IsSymbol() {
			a.key = shortened("(" + a.Of.Key() + "/" + strconv.Itoa(a.Divisor) + ")")
		}
		terms, _ := a.Of.Terms()
		for _, t := range terms {
			for _, inner := range t.Atoms {
				a.depth = max(a.depth, inner.depth+1)
			}
		}
		if a.Of == Unknown || a.depth > maxDepth {
			return Unknown
		}
		if a.symbols = a.Of.Symbols(); a.IsSymbol() {
			a.symbols = []string{a.Symbol}
		}
		a.sample()
		made := new(a)
		// Not in sums, where another thread's twin of this atom might get in first.
		made.dim = Dim{sum: &sum{[]Term{{1, []*Atom{made}}}, a.key}}
		known, _ = atoms.LoadOrStore(atomID{a.Symbol, a.Of, a.Divisor}, made)
	}
	return known.(*Atom).dim
}

func (a *Atom) sample() {
	digest := sha256.Sum256([]byte(a.Symbol))
	for i, most := range [samples]int{1, 2, 3, 6, 12, 40, 256, 1 << 16} {
		switch of := a.Of.sample(i); {
		case a.IsSymbol():
			a.samples[i] = float64(most - 1 - (int(digest[i])<<8|int(digest[i+samples]))%(most/2+1)*min(i, 1))
		case a.Divisor > 0:
			a.samples[i] = math.Floor(of / float64(a.Divisor))
		default:
			a.samples[i] = max(of, 0)
		}
	}
}

// sample returns the value of d at one choice of its symbols. It serves only to give up early.
func (d Dim) sample(i int) float64 {
	terms, plus := d.Terms()
	total := float64(plus)
	for _, t := range terms {
		product := float64(t.Times)
		for _, a := range t.Atoms {
			product *= a.samples[i]
		}
		total += product
	}
	return total
}

func compareAtoms(a, b *Atom) int {
	if a == b || a.depth != b.depth {
		return b.depth - a.depth
	}
	return strings.Compare(a.key, b.key)
}

// compareProducts puts longer products first. Multiplying two by a third keeps their order, which division needs.
func compareProducts(s, t Term) int {
	if longer := len(t.Atoms) - len(s.Atoms); longer != 0 {
		return longer
	}
	return slices.CompareFunc(s.Atoms, t.Atoms, compareAtoms)
}

// collect adds up terms, and reuses their list.
func collect(terms []Term, plus int) Dim {
	slices.SortFunc(terms, compareProducts)
	return collectSorted(terms, plus)
}

func collectSorted(terms []Term, plus int) Dim {
	distinct := terms[:0]
	for _, t := range terms {
		total := &plus
		if t.Atoms != nil {
			if len(distinct) == 0 || !slices.Equal(distinct[len(distinct)-1].Atoms, t.Atoms) {
				distinct = append(distinct, Term{Atoms: t.Atoms})
			}
			total = &distinct[len(distinct)-1].Times
		}
		if sumOverflows(*total, t.Times) {
			return Unknown
		}
		*total += t.Times
	}
	distinct = slices.DeleteFunc(distinct, func(t Term) bool { return t.Times == 0 })
	switch {
	case len(distinct) == 0:
		return Const(plus)
	case len(distinct) > maxTerms || len(distinct[0].Atoms) > maxAtoms:
		return Unknown
	case len(distinct) == 1 && distinct[0].Times == 1 && len(distinct[0].Atoms) == 1:
		return Dim{distinct[0].Atoms[0].dim.sum, plus}
	}
	key := make([]byte, 0, 128)
	for _, t := range distinct {
		key = strconv.AppendInt(append(key, ' '), int64(t.Times), 10)
		for _, a := range t.Atoms {
			key = append(key, a.key...)
		}
	}
	sums.RLock()
	known := sums.byKey[string(key)] // which allocates nothing
	sums.RUnlock()
	if known == nil {
		sums.Lock()
		defer sums.Unlock()
		known = memo.In(sums.byKey, string(key), func(key string) *sum { return &sum{slices.Clone(distinct), key} })
	}
	return Dim{known, plus}
}

// allTerms returns the terms of d, with any constant as a last one without atoms.
func (d Dim) allTerms() []Term {
	terms, plus := d.Terms()
	if plus == 0 {
		return terms
	}
	return append(slices.Clip(terms), Term{Times: plus})
}

func (t Term) mul(u Term) Term {
	if u.Atoms == nil && len(t.Atoms) > 0 {
		return Term{t.Times * u.Times, t.Atoms}
	}
	product := Term{t.Times * u.Times, slices.Concat(t.Atoms, u.Atoms)}
	if slices.SortFunc(product.Atoms, compareAtoms); len(product.Atoms) == 0 {
		product.Atoms = nil
	}
	return product
}

// div returns t / u, or Unknown if something remains.
func (t Term) div(u Term) Dim {
	if t.Times%u.Times != 0 || u.Times == -1 && productOverflows(-1, t.Times) {
		return Unknown
	}
	left := slices.Clone(t.Atoms)
	for _, a := range u.Atoms {
		at := slices.Index(left, a)
		if at < 0 {
			return Unknown
		}
		left = slices.Delete(left, at, at+1)
	}
	return collect([]Term{Term{t.Times / u.Times, left}.mul(Term{Times: 1})}, 0)
}

func (t Term) String() string {
	var factors []string
	if t.Times != 1 && t.Times != -1 || t.Atoms == nil {
		factors = append(factors, strconv.Itoa(t.Times))
	}
	for _, a := range t.Atoms {
		switch {
		case a.Divisor > 0:
			factors = append(factors, fmt.Sprintf("floor((%v)/%d)", a.Of, a.Divisor))
		case !a.IsSymbol():
			factors = append(factors, fmt.Sprintf("max(%v,0)", a.Of))
		case strings.HasPrefix(a.Symbol, MadeUp):
			factors = append(factors, "?")
		default:
			factors = append(factors, a.Symbol)
		}
	}
	if t.Times == -1 && t.Atoms != nil {
		return "-" + strings.Join(factors, "*")
	}
	return strings.Join(factors, "*")
}

// AtLeast reports whether d is sure to be n or more.
func (d Dim) AtLeast(n int) bool {
	if d.IsConst() {
		return d.plus >= n
	}
	const steps = 48
	d = d.Sub(Const(n))
	answer, ok := signs.Load(d)
	if !ok {
		answer, _ = signs.LoadOrStore(d, d.isNeverNegative(new(steps)))
	}
	return answer.(bool)
}

// isNeverNegative puts bounds in the place of one atom after another, the outermost first. It gives up after
// so many steps.
func (d Dim) isNeverNegative(steps *int) bool {
	terms, plus := d.Terms()
	if *steps--; d == Unknown || *steps < 0 {
		return false
	}
	if plus >= 0 && !slices.ContainsFunc(terms, func(t Term) bool { return t.Times < 0 }) {
		return true
	}
	for i := range samples {
		if d.sample(i) < 0 {
			return false
		}
	}
	at := slices.IndexFunc(terms, func(t Term) bool { return len(t.Atoms) == 1 && !t.Atoms[0].IsSymbol() })
	if at < 0 {
		return false
	}
	a, times := terms[at].Atoms[0], terms[at].Times
	rest, operand := d.Sub(a.dim.Times(times)), a.Of.Times(times)
	switch {
	case a.Divisor == 0 && times < 0:
		return rest.isNeverNegative(steps) && rest.Add(operand).isNeverNegative(steps)
	case a.Divisor == 0:
		return rest.isNeverNegative(steps) || rest.Add(operand).isNeverNegative(steps)
	}
	// An integer is not negative if Divisor times it is more than -Divisor.
	slack := Const(a.Divisor - 1)
	scaled := rest.Times(a.Divisor).Add(operand).Add(slack)
	if times < 0 {
		return scaled.isNeverNegative(steps)
	}
	return scaled.Sub(slack.Times(times)).isNeverNegative(steps) || rest.isNeverNegative(steps)
}
