package main

import "math"

var infinity = math.Inf(1)

// Argument reduction needs more digits than a float64 has.
const (
	pi  = "3.14159265358979323846264338327950288"
	ln2 = "0.69314718055994530941723212145817657"
)

func (g formulas) polynomial(x vector, coefficients []float64) vector {
	if len(coefficients) == 1 {
		return g.number(coefficients[0])
	}
	higher := g.polynomial(x, coefficients[1:])
	return g.addProduct(g.number(coefficients[0]), higher, x)
}

// oddSeries returns x + x³P(x²), fitted to the odd function f up to limit.
func (g formulas) oddSeries(x vector, f func(float64) float64, limit float64, degree int) vector {
	p := fit(func(s float64) float64 { return (f(math.Sqrt(s))/math.Sqrt(s) - 1) / s }, func(s float64) float64 { return s }, 0, limit*limit, degree)
	square := g.mul(x, x)
	return g.fma(g.mul(g.polynomial(square, p), square), x, x)
}

// roundingBias is so large that adding it rounds to an integer, found in the low bits.
const roundingBias = 1<<23 + 1<<22

// reduce returns x - n*period, with the period in that many parts.
func (g formulas) reduce(x, n vector, period string, parts int) vector {
	r := g.clone(x)
	for _, part := range split(period, parts) {
		g.addProduct(r, n, g.number(-part))
	}
	return r
}

// octaves writes x as n*ln(2) + r, with a whole n and |r| ≤ ln(2)/2.
func (g formulas) octaves(x vector) (n, r vector) {
	n = g.sub(g.addProduct(g.number(roundingBias), x, g.number(math.Log2E)), g.number(roundingBias))
	return n, g.reduce(x, n, ln2, 2)
}

// expTail is the series of exp(r) for such an r, from its third term on.
func expTail(degree int) []float64 {
	return fit(func(r float64) float64 { return (math.Expm1(r) - r) / (r * r) }, func(r float64) float64 { return r * r }, -0.347, 0.347, degree)
}

func (g formulas) nearExp(r vector) vector {
	return g.polynomial(r, append([]float64{1, 1}, expTail(4)...))
}

// boundedExp is exp for x in [-104, 89].
func (g formulas) boundedExp(x vector) vector {
	n, r := g.octaves(x)
	return g.scale(g.nearExp(r), n)
}

// normalExp is exp for x in [-87, 88], where 2^n is a normal number that takes one shift to make.
func (g formulas) normalExp(x vector) vector {
	const bias = roundingBias + 127
	biased := g.addProduct(g.number(bias), x, g.number(math.Log2E))
	r := g.reduce(x, g.sub(biased, g.number(bias)), ln2, 2)
	return g.mul(g.nearExp(r), g.shiftLeft(biased, 23))
}

// halfExp is exp(x)/2 for x ≥ 0, which overflows later than exp(x).
func (g formulas) halfExp(x vector) vector {
	n, r := g.octaves(g.atMost(x, g.number(90)))
	return g.scale(g.nearExp(r), g.sub(n, g.number(1)))
}

// expm1 is 2^n * expm1(r) + (2^n - 1), taken by halves so that 2^n stays finite. It loses the sign of -0.
func (g formulas) expm1(x vector) vector {
	n, r := g.octaves(g.atLeast(g.atMost(x, g.number(89)), g.number(-20)))
	near := g.fma(g.mul(g.polynomial(r, expTail(5)), r), r, r)
	power := g.shiftLeft(g.addInts(g.toInts(n), g.bits(126)), 23)
	half := g.addProduct(g.sub(power, g.number(0.5)), power, near)
	return g.choose(g.compare(n, equal, g.zero()), near, g.add(half, half))
}

func (g formulas) sinh(x vector) vector {
	a := g.abs(x)
	half := g.halfExp(a)
	large := g.sub(half, g.div(g.number(0.25), half))
	return g.or(g.choose(g.compare(a, less, g.number(1)), g.oddSeries(a, math.Sinh, 1, 3), large), g.sign(x))
}

func (g formulas) cosh(x vector) vector {
	half := g.halfExp(g.abs(x))
	return g.add(half, g.div(g.number(0.25), half))
}

// decay is exp for x ≤ 89. Lanes that would underflow to zero, such as the masked
// scores of a softmax, are kept out of the arithmetic, where they can be very slow.
func (g formulas) decay(x vector) vector {
	vanishes, zero := g.compare(x, less, g.number(-104)), g.zero()
	return g.choose(vanishes, zero, g.boundedExp(g.choose(vanishes, zero, x)))
}

func (g formulas) exp(x vector) vector { return g.decay(g.atMost(x, g.number(89))) }

// log writes x as 2^e * (1+f), with 1+f between √½ and √2.
func (g formulas) log(x vector) vector {
	denormal := g.compare(x, less, g.number(0x1p-126))
	scaled := g.choose(denormal, g.mul(x, g.number(0x1p23)), x)
	exponent := g.shiftRight(g.subInts(scaled, g.number(math.Sqrt2/2)), 23)
	f := g.sub(g.subInts(scaled, g.shiftLeft(exponent, 23)), g.number(1))
	e := g.sub(g.toFloats(exponent), g.choose(denormal, g.number(23), g.zero()))
	parts := split(ln2, 2)
	y := g.addProduct(g.nearLog1p(f, math.Sqrt2/2-1, math.Sqrt2-1), e, g.number(parts[1]))
	y = g.addProduct(y, e, g.number(parts[0]))
	y = g.choose(g.compare(x, notLess, g.number(infinity)), x, y)
	y = g.choose(g.compare(x, equal, g.zero()), g.number(-infinity), y)
	return g.choose(g.compare(x, less, g.zero()), g.number(math.NaN()), y)
}

func (g formulas) nearLog1p(x vector, lo, hi float64) vector {
	p := fit(func(x float64) float64 { return (math.Log1p(x) - x) / (x * x) }, math.Abs, lo, hi, 8)
	return g.fma(g.mul(g.polynomial(x, p), x), x, x)
}

// log1p adds to log(1+x) what the rounding of that sum lost.
func (g formulas) log1p(x vector) vector {
	u := g.add(x, g.number(1))
	y := g.log(u)
	lost := g.div(g.sub(x, g.sub(u, g.number(1))), u)
	return g.or(g.choose(g.compare(lost, equal, lost), g.add(y, lost), y), g.sign(x))
}

// logOfDouble is log1p(y), or log(2|x|) where x is so large that y, which is then near 2|x|, may have overflowed.
func (g formulas) logOfDouble(x, y vector) vector {
	moderate := func() mask { return g.compare(g.abs(x), less, g.number(1<<30)) } // AVX2 has no register to keep it
	return g.add(g.log1p(g.choose(moderate(), y, g.abs(x))), g.choose(moderate(), g.zero(), g.number(math.Ln2)))
}

func (g formulas) asinh(x vector) vector {
	a := g.abs(x)
	beyond := g.div(a, g.add(g.sqrt(g.fma(a, a, g.number(1))), g.number(1)))
	return g.or(g.logOfDouble(x, g.fma(a, beyond, a)), g.sign(x))
}

func (g formulas) acosh(x vector) vector {
	t := g.sub(x, g.number(1))
	y := g.logOfDouble(x, g.add(t, g.sqrt(g.fma(t, t, g.add(t, t)))))
	return g.choose(g.compare(x, less, g.number(1)), g.number(math.NaN()), y)
}

func (g formulas) atanh(x vector) vector {
	a := g.abs(x)
	return g.or(g.mul(g.log1p(g.div(g.add(a, a), g.sub(g.number(1), a))), g.number(0.5)), g.sign(x))
}

func (g formulas) logAdd(a, b vector) vector {
	hi, lo := g.max(a, b), g.atMost(a, b)
	difference := g.choose(g.compare(hi, equal, lo), g.zero(), g.sub(lo, hi)) // equal infinities have none
	return g.add(hi, g.nearLog1p(g.decay(difference), 0, 1))
}

func (g formulas) erf(x vector) vector {
	const seam, saturated = 0.95, 4
	a := g.atMost(g.abs(x), g.number(saturated))
	near := fit(func(s float64) float64 { return math.Erf(math.Sqrt(s))/math.Sqrt(s) - 1 }, nil, 0, seam*seam, 6)
	far := fit(func(a float64) float64 { return math.Log(math.Erfc(a)) / a }, func(a float64) float64 { return math.Erfc(a) + 1e-6 }, seam, saturated, 6)
	large := g.sub(g.number(1), g.normalExp(g.mul(g.polynomial(a, far), a)))
	small := g.fma(g.polynomial(g.mul(a, a), near), a, a)
	return g.or(g.choose(g.compare(a, less, g.number(seam)), small, large), g.sign(x))
}

func (g formulas) tanh(x vector) vector {
	const seam, saturated = 0.7, 10
	a := g.atMost(g.abs(x), g.number(saturated))
	large := g.sub(g.number(1), g.div(g.number(2), g.add(g.normalExp(g.add(a, a)), g.number(1))))
	return g.or(g.choose(g.compare(a, less, g.number(seam)), g.oddSeries(a, math.Tanh, seam, 5), large), g.sign(x))
}

func (g formulas) sigmoid(x vector) vector {
	e, one := g.decay(g.or(x, g.bits(1<<31))), g.number(1)
	return g.div(g.choose(g.compare(x, less, g.zero()), e, one), g.add(e, one))
}

// gelu is x*Φ(x), with the normal tail Φ(-a) as exp(a*P(a))/2. Beyond the cutoff the
// tail is below 1e-9 and counts as zero, as it does in the defining formula.
func (g formulas) gelu(x vector) vector {
	const cutoff = 6
	twiceTail := func(a float64) float64 { return math.Erfc(a / math.Sqrt2) }
	p := fit(func(a float64) float64 { return math.Log(twiceTail(a)) / a }, func(a float64) float64 { return a * (twiceTail(a) + 1e-4) }, 0, cutoff, 8)
	a := g.atMost(g.abs(x), g.number(cutoff))
	tail := g.mul(g.normalExp(g.mul(g.polynomial(a, p), a)), g.number(0.5))
	below := g.choose(g.compare(a, less, g.number(cutoff)), tail, g.zero())
	return g.mul(x, g.choose(g.compare(x, less, g.zero()), below, g.sub(g.number(1), tail)))
}

// geluTanh uses (1 + tanh(u))/2 = sigmoid(2u), which does not cancel.
func (g formulas) geluTanh(x vector) vector {
	const scale = 2 * math.Sqrt2 / math.SqrtPi
	return g.mul(x, g.sigmoid(g.mul(x, g.polynomial(g.mul(x, x), []float64{scale, scale * 0.044715}))))
}

// sine takes |x| to the nearest zero of the sine or cosine.
func (g formulas) sine(x vector, cosine bool) vector {
	a := g.abs(x)
	turns := g.mul(a, g.number(1/math.Pi))
	if cosine {
		turns = g.add(turns, g.number(0.5))
	}
	biased := g.add(turns, g.number(roundingBias))
	n := g.sub(biased, g.number(roundingBias))
	if cosine {
		n = g.sub(n, g.number(0.5))
	}
	y := g.oddSeries(g.reduce(a, n, pi, 3), math.Sin, math.Pi/2+0.01, 4)
	y = g.atLeast(g.atMost(y, g.number(1)), g.number(-1))
	y = g.xor(y, g.shiftLeft(biased, 31))
	if !cosine {
		y = g.xor(y, g.sign(x))
	}
	return y
}

// tan takes |x| to the nearest zero or pole.
func (g formulas) tan(x vector) vector {
	a := g.abs(x)
	biased := g.addProduct(g.number(roundingBias), a, g.number(2/math.Pi))
	turns := g.mul(g.sub(biased, g.number(roundingBias)), g.number(0.5))
	y := g.oddSeries(g.reduce(a, turns, pi, 3), math.Tan, math.Pi/4+0.01, 6)
	atPole := g.compare(g.or(g.shiftLeft(biased, 31), g.number(1)), less, g.zero())
	return g.xor(g.choose(atPole, g.div(g.number(-1), y), y), g.sign(x))
}

// rightAngles returns so many of them, less x.
func (g formulas) rightAngles(count float64, x vector) vector {
	parts := split(pi, 2)
	return g.add(g.sub(g.number(parts[1]*count/2), x), g.number(parts[0]*count/2))
}

func (g formulas) underHalf(x vector) mask { return g.compare(g.abs(x), less, g.number(0.5)) }

// arcsine returns asin(x) where |x| is under a half, and elsewhere acos(|x|), which is twice the arcsine of less.
func (g formulas) arcsine(x vector) vector {
	near := g.underHalf(x)
	y := g.oddSeries(g.choose(near, x, g.sqrt(g.fma(g.abs(x), g.number(-0.5), g.number(0.5)))), math.Asin, 0.5, 5)
	return g.choose(near, y, g.add(y, y))
}

func (g formulas) asin(x vector) vector {
	y := g.arcsine(g.abs(x))
	return g.or(g.choose(g.underHalf(x), y, g.rightAngles(1, y)), g.sign(x))
}

func (g formulas) acos(x vector) vector {
	y := g.arcsine(x)
	far := g.choose(g.compare(x, less, g.zero()), g.rightAngles(2, y), y)
	return g.choose(g.underHalf(x), g.rightAngles(1, y), far)
}

func (g formulas) atan(x vector) vector {
	a := g.abs(x)
	steep := g.compare(g.number(1), less, a)
	y := g.oddSeries(g.choose(steep, g.div(g.number(1), a), a), math.Atan, 1, 8)
	return g.or(g.choose(steep, g.rightAngles(1, y), y), g.sign(x))
}
