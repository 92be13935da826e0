package kernel

import (
	"math"
	"slices"
	"testing"

	"github.com/onnxsplit/onnxsplit/internal/base/recast"
)

// halfValue decodes by the definition. It takes infinity for the next power of two,
// which is where rounding puts it.
func halfValue(h uint16, fractionBits, bias int) float64 {
	exponent, fraction := int(h&0x7fff)>>fractionBits, int(h)&(1<<fractionBits-1)
	if exponent > 0 {
		fraction += 1 << fractionBits
	}
	return math.Ldexp(float64(fraction), max(exponent, 1)-bias-fractionBits) * float64(1-2*int(h>>15))
}

func TestHalf(t *testing.T) {
	formats := []struct {
		Half
		fractionBits, bias int
		infinity           uint16
	}{{Float16, 10, 15, 0x7c00}, {BFloat16, 7, 127, 0x7f80}}
	atEachLevel(t, func(t trial) {
		for _, f := range formats {
			all, wide := guarded[uint16](t, 1<<16+3), guarded[float32](t, 1<<16+3)
			for i := range all {
				all[i] = uint16(i)
			}
			f.Widen(wide, all)
			x, want := []float32{inf, -inf, math.MaxFloat32}, []uint16{f.infinity, f.infinity | 0x8000, f.infinity}
			for i, h := range all {
				value := halfValue(h, f.fractionBits, f.bias)
				switch size := h & 0x7fff; {
				case size > f.infinity:
					value = math.NaN()
				case size == f.infinity:
					value *= math.Inf(1)
				default:
					middle := float32((value + halfValue(h+1, f.fractionBits, f.bias)) / 2)
					x = append(x, float32(value), math.Nextafter32(middle, 0), middle, math.Nextafter32(middle, 2*middle))
					want = append(want, h, h, h+h&1, h+1)
				}
				if !identical(wide[i], float32(value)) {
					t.Fatalf("format %d: %#x widens to %v, want %v", f.Half, h, wide[i], value)
				}
			}
			narrow := guarded[uint16](t, len(x))
			f.Narrow(narrow, x)
			for i, got := range narrow {
				if got != want[i] {
					t.Fatalf("format %d: %v narrows to %#x, want %#x", f.Half, x[i], got, want[i])
				}
			}
			for _, bits := range []uint32{0x7f800001, 0x7fffffff, 0xffffffff} {
				Repeat(x[:19], math.Float32frombits(bits))
				if f.Narrow(narrow[:19], x); min(narrow[0]&0x7fff, narrow[18]&0x7fff) <= f.infinity {
					t.Errorf("format %d: the NaN %#x narrows to a number", f.Half, bits)
				}
			}
		}
	})
}

func TestIntegerConversions(t *testing.T) {
	atEachLevel(t, func(t trial) {
		for n := range 100 {
			checkQuantize[uint8](t, n, 0, 255)
			checkQuantize[int8](t, n, -128, 127)
			x, dst := random[int32](t, n), guarded[float32](t, n)
			Int32ToFloat32(dst, x)
			for i, got := range dst {
				if got != float32(x[i]) {
					t.Fatalf("%d converts to %v", x[i], got)
				}
			}
		}
	})
}

func checkQuantize[Q Byte](t trial, n int, lowest, highest float64) {
	x, q, back := guarded[float32](t, n), guarded[Q](t, n), guarded[float32](t, n)
	for i := copy(x, specials); i < n; i++ {
		x[i] = float32(t.IntN(1200)-600) * 1.5 // half of them are ties
	}
	zero := Q(t.Uint32())
	Quantize(q, x, 3, zero)
	Dequantize(back, q, 3, zero)
	for i, got := range q {
		want := clamp(math.RoundToEven(float64(x[i]/3))+float64(zero), lowest, highest)
		if math.IsNaN(want) {
			want = lowest
		}
		if float64(got) != want || float64(back[i]) != (want-float64(zero))*3 {
			t.Fatalf("%v with zero %v quantizes to %v and back to %v, want %v", x[i], zero, got, back[i], want)
		}
	}
}

func TestRoundIsNarrowThenWiden(t *testing.T) {
	atEachLevel(t, func(t trial) {
		for _, h := range []Half{Float16, BFloat16} {
			x := recast.Slice[float32](random[uint32](t, 5003))
			halves, want := make([]uint16, len(x)), make([]float32, len(x))
			h.Narrow(halves, x)
			h.Widen(want, halves)
			if h.Round(x); !slices.EqualFunc(x, want, identical) {
				t.Errorf("format %d differs", h)
			}
		}
	})
}
