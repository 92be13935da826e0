package kernel

import (
	"math"

	"github.com/onnxsplit/onnxsplit/internal/base/parallel"
)

// MaxPool sets each of the planes of dst to the largest element of every window on
// the same plane of src. NaN propagates, and a window of only padding gives -Inf.
func MaxPool(pool *parallel.Pool, dst, src []float32, planes int, h, w Axis) {
	forPlanes(pool, src, planes, h, w, float32(math.Inf(-1)), func(s *stencil, plane int) {
		cpu.StencilMax(s.output(dst, plane), s.buffer, nil, s.taps, h.Out, w.Out, h.Stride*s.pitch)
	})
}

// AveragePool is MaxPool for the mean. With countPadding, the divisor includes the
// taps that fall on PadBegin and PadEnd, though not those beyond.
func AveragePool(pool *parallel.Pool, dst, src []float32, planes int, h, w Axis, countPadding bool) {
	buffer, memory := Borrow[float32](h.Kernel*w.Kernel + w.Out + h.Out*w.Out)
	defer memory.Release()
	ones, widths, divisors := buffer[:h.Kernel*w.Kernel], buffer[h.Kernel*w.Kernel:][:w.Out], buffer[h.Kernel*w.Kernel+w.Out:]
	Repeat(ones, 1)
	for x := range widths {
		widths[x] = w.countTaps(x, countPadding)
	}
	for y := range h.Out {
		Mul.RowScalar(divisors[y*w.Out:][:w.Out], widths, h.countTaps(y, countPadding))
	}
	forPlanes(pool, src, planes, h, w, 0, func(s *stencil, plane int) {
		Div.Rows(s.output(dst, plane), s.weightedSums(ones), divisors)
	})
}

// countTaps returns how many taps of an output fall on the input, or on its padding too.
func (a *Axis) countTaps(output int, countPadding bool) float32 {
	taps, start := Axis{In: a.In, Stride: a.Dilation}, output*a.Stride-a.PadBegin
	if countPadding {
		taps.In, start = a.PadBegin+a.In+a.PadEnd, output*a.Stride
	}
	return float32(taps.inside(start, a.Kernel).len())
}
