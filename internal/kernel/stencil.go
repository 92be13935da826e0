package kernel

import (
	"sync"

	"github.com/onnxsplit/onnxsplit/internal/base/integer"
	"github.com/onnxsplit/onnxsplit/internal/base/parallel"
	"github.com/onnxsplit/onnxsplit/internal/kernel/simd"
)

// A stencil slides a window over one plane at a time. It copies the plane into a
// padded buffer, with the columns sorted by their remainder modulo the stride, so
// that every tap of a row of outputs is a contiguous run.
type stencil struct {
	h, w   Axis
	buffer []float32
	pitch  int // distance between rows of the buffer
	rows   span
	pieces []simd.Piece
	taps   []int
	sums   []float32
}

var idleStencils = sync.Pool{New: func() any { return new(stencil) }}

// forPlanes calls body for each plane of src, with a stencil that holds it.
func forPlanes(pool *parallel.Pool, src []float32, planes int, h, w Axis, padding float32, body func(s *stencil, plane int)) {
	in, out, taps := volumes([]Axis{h, w})
	mustHold("the image", len(src), planes, in, in)
	if out == 0 {
		return
	}
	pool.For(planes, grainFor(out*taps/4), func(lo, hi int) {
		s := idleStencils.Get().(*stencil)
		s.prepare(h, w, padding)
		for plane := lo; plane < hi; plane++ {
			s.load(src[plane*in:][:in])
			body(s, plane)
		}
		idleStencils.Put(s)
	})
}

func (s *stencil) prepare(h, w Axis, padding float32) {
	height := (h.Out-1)*h.Stride + (h.Kernel-1)*h.Dilation + 1
	reach := (w.Kernel - 1) * w.Dilation
	phases, length := min(w.Stride, reach+1), w.Out+reach/w.Stride
	phasePitch := integer.RoundUp(length, cpu.Lanes)
	s.h, s.w, s.pitch = h, w, phases*phasePitch
	s.rows = (&Axis{In: h.In, Stride: 1}).inside(-h.PadBegin, height)
	grow(&s.buffer, height*s.pitch)
	Repeat(s.buffer[:height*s.pitch], padding)

	s.pieces, s.taps = s.pieces[:0], s.taps[:0]
	for phase := range phases {
		for i := 0; i < length; i += cpu.Lanes {
			x := i*w.Stride + phase - w.PadBegin
			if lanes := laneMask(w.inside(x, cpu.Lanes)); lanes != 0 {
				s.pieces = append(s.pieces, simd.Piece{Src: x, Dst: phase*phasePitch + i, Lanes: lanes, Merge: true})
			}
		}
	}
	for y := range h.Kernel {
		for x := 0; x <= reach; x += w.Dilation {
			s.taps = append(s.taps, y*h.Dilation*s.pitch+x%w.Stride*phasePitch+x/w.Stride)
		}
	}
}

func (s *stencil) load(plane []float32) {
	const band = 16 // rows that stay in L1 from one piece to the next
	for y := s.rows.lo; y < s.rows.hi; y += band {
		from := plane[(y-s.h.PadBegin)*s.w.In:]
		cpu.Collect(s.buffer[y*s.pitch:], from, s.pieces, min(band, s.rows.hi-y), s.pitch, s.w.In, s.w.Stride)
	}
}

// output returns plane i of an array of results.
func (s *stencil) output(planes []float32, i int) []float32 {
	size := s.h.Out * s.w.Out
	return planes[i*size:][:size]
}

// weightedSums returns the sum of each window, in a buffer that the next call reuses.
func (s *stencil) weightedSums(weights []float32) []float32 {
	grow(&s.sums, s.h.Out*s.w.Out)
	sums := s.output(s.sums, 0)
	cpu.StencilSum(sums, s.buffer, weights[:len(s.taps)], s.taps, s.h.Out, s.w.Out, s.h.Stride*s.pitch)
	return sums
}
