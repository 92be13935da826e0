package kernel

import (
	"github.com/onnxsplit/onnxsplit/internal/base/integer"
	"github.com/onnxsplit/onnxsplit/internal/base/parallel"
)

// A Tap is one term of an interpolated value.
type Tap struct {
	At     int
	Weight float64
}

// Resample takes src, an array [outer, length, inner], to dst, an array [outer, len(taps), inner]. Each
// new position is one chain of multiply-adds over its taps, whatever the other two sizes.
func Resample(pool *parallel.Pool, dst, src []float32, taps [][]Tap, outer, length, inner int) {
	mustHold("the source", len(src), outer*length, inner, inner)
	if inner > 1 {
		mix := mixerOf(taps, length, inner)
		pool.For(outer*len(taps), grainFor(inner), func(lo, hi int) {
			for row := lo; row < hi; row++ {
				mix.row(dst[row*inner:][:inner], src[row/len(taps)*length*inner:], row%len(taps))
			}
		})
		return
	}
	// Along the last axis, a band of rows is transposed so that its rows fill the vectors.
	band := min(outer, 2*cacheLine/4)
	mix := mixerOf(taps, length, band)
	pool.For(integer.CeilDiv(outer*inner, max(band, 1)), grainFor(band*len(taps)), func(lo, hi int) {
		buffer, memory := Borrow[float32](band * (length + len(taps)))
		defer memory.Release()
		before, after := buffer[:band*length], buffer[band*length:]
		for first := lo * band; first < hi*band; first += band {
			rows := min(band, outer-first)
			transpose(before, src[first*length:], 4, rows, length, band, length)
			for i := range taps {
				mix.row(after[i*band:][:rows], before, i)
			}
			transpose(dst[first*len(taps):], after, 4, len(taps), rows, len(taps), band)
		}
	})
}

// A mixer is lists of taps as a stencil takes them.
type mixer struct {
	starts, offsets []int
	weights         []float32
}

func mixerOf(taps [][]Tap, length, stride int) *mixer {
	m := &mixer{starts: make([]int, 1, len(taps)+1)}
	for _, terms := range taps {
		for _, t := range terms {
			if t.At < 0 || t.At >= length {
				panic("kernel: a tap lies outside its axis")
			}
			m.offsets, m.weights = append(m.offsets, t.At*stride), append(m.weights, float32(t.Weight))
		}
		m.starts = append(m.starts, len(m.offsets))
	}
	return m
}

func (m *mixer) row(dst, src []float32, position int) {
	lo, hi := m.starts[position], m.starts[position+1]
	cpu.StencilSum(dst, src, m.weights[lo:hi], m.offsets[lo:hi], 1, len(dst), 0)
}
