package kernel

import "github.com/onnxsplit/onnxsplit/internal/base/integer"

// A span is the range [lo, hi).
type span struct{ lo, hi int }

func (s span) len() int { return s.hi - s.lo }

// part returns the i-th of n nearly equal parts of s, cut at multiples of unit.
func (s span) part(i, n, unit int) span {
	if n == 1 {
		return s
	}
	units := integer.CeilDiv(s.len(), unit)
	return span{s.lo + i*units/n*unit, min(s.lo+(i+1)*units/n*unit, s.hi)}
}
