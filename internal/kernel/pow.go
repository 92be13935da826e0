package kernel

import "math"

// Pow works in float64 from tables of 2^powBits entries, so that short series leave errors near
// 1e-11. Its result is then nearly always the nearest float32, and exact where one is.
const (
	powBits    = 7
	powEntries = 1 << powBits
)

var powTable = func() (t [powEntries]struct{ inverse, log, exp float64 }) {
	for i := range t {
		centre := 1 + (float64(i)+0.5)/powEntries
		t[i].inverse, t[i].log, t[i].exp = 1/centre, math.Log2(centre), math.Exp2(float64(i)/powEntries)
	}
	return t
}()

// Pow returns x to the power of y.
func Pow(x, y float32) float32 {
	const fractionBits, bias, largeExponent, largeLog = 52, 1023, 1 << 10, 200
	bits := math.Float64bits(float64(x))
	entry := &powTable[bits>>(fractionBits-powBits)%powEntries]
	r := math.Float64frombits(bits%(1<<fractionBits)|bias<<fractionBits)*entry.inverse - 1
	series := r * math.Log2E * ((1 - r*0.5) + r*r*(1.0/3-r*0.25+r*r*0.2))
	log := float64(y) * (float64(int(bits>>fractionBits)-bias) + entry.log + series)
	if ordinary := x > 0 && x <= math.MaxFloat32 && math.Abs(float64(y)) < largeExponent && math.Abs(log) < largeLog; !ordinary {
		return float32(math.Pow(float64(x), float64(y)))
	}
	steps := int((log + largeLog) * powEntries)
	r = (log + largeLog - float64(steps)/powEntries) * math.Ln2
	scale := math.Float64frombits(uint64(steps>>powBits-largeLog+bias) << fractionBits)
	return float32(scale * powTable[steps&(powEntries-1)].exp * (1 + r + r*r*(0.5+r*(1.0/6)+r*r*(1.0/24))))
}
