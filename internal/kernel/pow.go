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

// largeLog is beyond the base-2 logarithm of any float32.
const largeLog = 200

// Pow sets dst, which is neither of them, to x to the power of y. It takes logarithms and powers in
// separate loops, whose shorter chains of steps the processor overlaps.
func Pow(dst []float32, x, y Lane) {
	const largeExponent = 1 << 10
	var logs [64]float64
	for lo := 0; lo < len(dst); lo += len(logs) {
		logs := logs[:min(len(logs), len(dst)-lo)]
		for i := range logs {
			logs[i] = float64(x.Data[(lo+i)*x.Step])
		}
		takeLogs(logs)
		for i, log := range logs {
			base, exponent := x.Data[(lo+i)*x.Step], float64(y.Data[(lo+i)*y.Step])
			log *= exponent
			if base > 0 && base <= math.MaxFloat32 && exponent*exponent < largeExponent*largeExponent && log*log < largeLog*largeLog {
				logs[i] = log
			} else {
				logs[i], dst[lo+i] = math.NaN(), float32(math.Pow(float64(base), exponent))
			}
		}
		storePowers(dst[lo:], logs)
	}
}

const fractionBits, exponentBias = 52, 1023

// takeLogs replaces positive numbers by their base-2 logarithms.
func takeLogs(x []float64) {
	for i, v := range x {
		bits := math.Float64bits(v)
		entry := &powTable[bits>>(fractionBits-powBits)%powEntries]
		r := math.Float64frombits(bits%(1<<fractionBits)|exponentBias<<fractionBits)*entry.inverse - 1
		x[i] = float64(int(bits>>fractionBits)-exponentBias) + entry.log + r*math.Log2E*((1-r*0.5)+r*r*(1.0/3-r*0.25+r*r*0.2))
	}
}

// storePowers sets dst to 2^x, except where x is NaN.
func storePowers(dst []float32, x []float64) {
	for i, v := range x {
		if math.IsNaN(v) {
			continue
		}
		steps := int((v + largeLog) * powEntries)
		r := (v + largeLog - float64(steps)*(1.0/powEntries)) * math.Ln2
		scale := math.Float64frombits(uint64(steps>>powBits-largeLog+exponentBias) << fractionBits)
		dst[i] = float32(scale * powTable[steps&(powEntries-1)].exp * (1 + r + r*r*(0.5+r*(1.0/6))))
	}
}
