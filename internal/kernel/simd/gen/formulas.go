package main

import "math"

// primitives are the instructions that the formulas are written in, on every architecture. Unless
// they say so, they leave their operands alone and return a new register.
type primitives interface {
	bits(word uint32) vector
	zero() vector
	clone(x vector) vector

	add(a, b vector) vector
	sub(a, b vector) vector
	mul(a, b vector) vector
	div(a, b vector) vector
	sqrt(x vector) vector
	round(x vector, mode rounding) vector
	// addProduct adds a*b to sum in place, with one rounding, and returns it.
	addProduct(sum, a, b vector) vector

	// atMost and atLeast return x where it is NaN. min and max propagate NaN and order the zeros.
	atMost(x, limit vector) vector
	atLeast(x, limit vector) vector
	min(a, b vector) vector
	max(a, b vector) vector
	compare(a vector, predicate uint8, b vector) mask
	// choose returns a in the lanes of m, and b in the others.
	choose(m mask, a, b vector) vector

	and(a, b vector) vector
	or(a, b vector) vector
	xor(a, b vector) vector
	addInts(a, b vector) vector
	subInts(a, b vector) vector
	shiftLeft(x vector, n int) vector
	shiftRight(x vector, n int) vector // with the sign
	toInts(x vector) vector
	toFloats(x vector) vector
	// scale returns x * 2^n, for a whole n of magnitude 150 at most.
	scale(x, n vector) vector
}

// rounding is numbered as in VROUNDPS.
type rounding int

const (
	toEven rounding = iota
	down
	up
)

// formulas are the elementwise functions.
type formulas struct{ primitives }

// A formula is a function of one to three vectors, with the field of Set that it fills.
type formula[F any] struct {
	name string
	f    F
}

func (g formulas) unaries() []formula[func(x vector) vector] {
	return []formula[func(x vector) vector]{
		{"Exp", g.exp}, {"Log", g.log}, {"Erf", g.erf}, {"Tanh", g.tanh}, {"Sigmoid", g.sigmoid},
		{"Gelu", g.gelu}, {"GeluTanh", g.geluTanh}, {"Sqrt", g.sqrt}, {"Neg", g.neg}, {"Abs", g.abs},
		{"Sin", func(x vector) vector { return g.sine(x, false) }},
		{"Cos", func(x vector) vector { return g.sine(x, true) }},
		{"Tan", g.tan}, {"Asin", g.asin}, {"Acos", g.acos}, {"Atan", g.atan}, {"Log1p", g.log1p},
		{"Sinh", g.sinh}, {"Cosh", g.cosh}, {"Asinh", g.asinh}, {"Acosh", g.acosh}, {"Atanh", g.atanh},
		{"Expm1", func(x vector) vector { return g.or(g.expm1(x), g.sign(x)) }},
		{"Softsign", func(x vector) vector { return g.div(x, g.add(g.abs(x), g.number(1))) }},
		{"Reciprocal", func(x vector) vector { return g.div(g.number(1), x) }},
		{"Softplus", func(x vector) vector { return g.logAdd(x, g.zero()) }},
		{"RoundEven", func(x vector) vector { return g.round(x, toEven) }},
		{"Floor", func(x vector) vector { return g.round(x, down) }},
		{"Ceil", func(x vector) vector { return g.round(x, up) }},
	}
}

func (g formulas) binaries() []formula[func(a, b vector) vector] {
	return []formula[func(a, b vector) vector]{
		{"Binaries[Add]", g.add}, {"Binaries[Sub]", g.sub}, {"Binaries[Mul]", g.mul},
		{"Binaries[Div]", g.div}, {"Binaries[Max]", g.max}, {"Binaries[Min]", g.min},
		{"Binaries[And]", g.and}, {"Binaries[Or]", g.or}, {"Binaries[Xor]", g.xor},
		{"Binaries[Leak]", func(x, y vector) vector { return g.choose(g.compare(x, less, g.zero()), g.mul(x, y), x) }},
	}
}

func (g formulas) ternaries() []formula[func(x, a, b vector) vector] {
	return []formula[func(x, a, b vector) vector]{
		{"Clamp", func(x, a, b vector) vector { return g.atMost(g.atLeast(x, a), b) }},
		{"ScaleShift", g.fma},
		{"HardSigmoid", g.hardSigmoid},
		{"HardSwish", func(x, a, b vector) vector { return g.mul(g.hardSigmoid(x, a, b), x) }},
		{"Threshold", func(x, a, b vector) vector { return g.choose(g.compare(a, less, x), x, b) }},
		{"Shrink", func(x, a, b vector) vector {
			rest := g.choose(g.compare(a, less, x), g.sub(x, b), g.zero())
			return g.choose(g.compare(x, less, g.neg(a)), g.add(x, b), rest)
		}},
		{"Elu", func(x, a, b vector) vector {
			y := g.mul(g.expm1(g.div(x, b)), a)
			return g.choose(g.compare(x, less, g.zero()), y, x)
		}},
		{"ShiftScale", func(x, a, b vector) vector { return g.mul(g.sub(x, a), b) }},
	}
}

func (g formulas) number(x float64) vector { return g.bits(math.Float32bits(float32(x))) }
func (g formulas) abs(x vector) vector     { return g.and(x, g.bits(1<<31-1)) }
func (g formulas) neg(x vector) vector     { return g.xor(x, g.bits(1<<31)) }
func (g formulas) sign(x vector) vector    { return g.and(x, g.bits(1<<31)) }

// fma returns a*b + c with one rounding.
func (g formulas) fma(a, b, c vector) vector { return g.addProduct(g.clone(c), a, b) }

func (g formulas) hardSigmoid(x, a, b vector) vector {
	return g.atMost(g.atLeast(g.fma(x, a, b), g.zero()), g.number(1))
}

// scaleByHalves is scale without an instruction for it. 2^n may be out of range, but its halves are not.
func (g formulas) scaleByHalves(x, n vector) vector {
	power := func(e vector) vector { return g.shiftLeft(g.addInts(e, g.bits(127)), 23) }
	whole := g.toInts(n)
	half := g.shiftRight(whole, 1)
	return g.mul(g.mul(x, power(half)), power(g.subInts(whole, half)))
}
