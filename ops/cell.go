package ops

import (
	"math"

	"github.com/onnxsplit/onnxsplit/internal/kernel"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// cells is one direction of a recurrent layer over a batch.
type cells[T float32 | float64] struct {
	*recurrent
	call         *call
	batch, units int
	functions    []function

	inputBias, stateBias, peepholes []T
	h, c                            []T // the states
	sums, reset, candidates         []T // scratch, a row for each of the batch

	// recur multiplies by the recurrent weights, but for those of a GRU's last gate.
	recur, recurLast func(dst, x []T, rows int, bias []T)
}

func newCells[T float32 | float64](c *call, r *recurrent, direction, steps, batch, units int, weights, bias, peepholes []T) *cells[T] {
	width := r.gates * units
	if len(bias) == 0 {
		bias = make([]T, 2*width)
	}
	s := &cells[T]{
		recurrent: r, call: c, batch: batch, units: units, functions: r.functions[direction],
		inputBias: bias[:width], stateBias: bias[width:], peepholes: peepholes,
		h: make([]T, batch*units), c: make([]T, batch*units),
	}
	if r.gates == 3 {
		width = 2 * units
		s.reset, s.candidates = make([]T, batch*units), make([]T, batch*units)
		s.recurLast = multiplier(c, r, weights[width*units:], units, units, steps)
	}
	s.sums, s.recur = make([]T, batch*width), multiplier(c, r, weights, width, units, steps)
	return s
}

// multiplier returns a function, to be used so many times, that sets dst to x times the transpose of
// the n×k matrix w, plus bias.
func multiplier[T float32 | float64](c *call, r *recurrent, w []T, n, k, uses int) func(dst, x []T, rows int, bias []T) {
	single, ok := any(w).([]float32)
	if !ok {
		return func(dst, x []T, rows int, bias []T) {
			kernel.MatMul(c.Pool, rows, n, k, kernel.Matrix[T]{Data: x, Stride: k}, kernel.Matrix[T]{Data: w, Stride: k, Transposed: true}, dst, n)
			for i := range rows {
				addRows(dst[i*n:][:n], dst[i*n:], bias)
			}
		}
	}
	g := kernel.Gemm{N: n, K: k, Alpha: 1, B: kernel.Matrix[float32]{Data: single, Stride: k, Transposed: true}, CStride: n}
	if uses > 2 {
		g.Packed = kernel.Pack(c.Pool, g.B, k, n)
	}
	return func(dst, x []T, rows int, bias []T) {
		a := any(x).([]float32)
		if r.quantizes {
			own := &call{Env: &Env{Context: c.Context}} // directions run side by side
			q := own.evalMulti("DynamicQuantizeLinear", nil, 3, tensor.Of(a[:rows*k]))
			a = floats(own.decoded(q[0], q[1], q[2]))
		}
		g.M, g.A = rows, kernel.Matrix[float32]{Data: a, Stride: k}
		g.C, g.ColBias = any(dst).([]float32), any(bias).([]float32)[:n]
		g.Run(c.Pool)
	}
}

// activate applies one of the layer's functions in place.
func (s *cells[T]) activate(which int, x []T) {
	f := s.functions[which]
	if single, ok := any(x).([]float32); ok && f.fast != nil {
		f.fast(single, single)
		return
	}
	for i, v := range x {
		x[i] = T(f.exact(float64(v)))
	}
}

// gate adds the input's share to sums, clips them and activates them.
func (s *cells[T]) gate(which int, sums, input []T) {
	if single, ok := any(sums).([]float32); ok {
		kernel.Add.Rows(single, single, any(input).([]float32))
	} else {
		addRows(sums, sums, input)
	}
	for i := 0; !math.IsInf(float64(s.clip), 1) && i < len(sums); i++ {
		sums[i] = min(max(sums[i], T(-s.clip)), T(s.clip))
	}
	s.activate(which, sums)
}

// advance takes one step. input gives the projected input of each of the batch, or nil for one
// whose sequence has ended.
func (s *cells[T]) advance(input func(b int) []T) {
	n := s.units
	each := func(update func(at int, sums, x []T)) {
		width := len(s.sums) / max(s.batch, 1)
		s.call.Pool.For(s.batch, rowGrain(width), func(lo, hi int) {
			for b := lo; b < hi; b++ {
				if x := input(b); x != nil {
					update(b*n, s.sums[b*width:][:width], x)
				}
			}
		})
	}
	s.recur(s.sums, s.h, s.batch, s.stateBias)
	switch s.gates {
	case 1:
		each(func(at int, sums, x []T) {
			s.gate(0, sums, x)
			copy(s.h[at:], sums)
		})
	case 3:
		each(s.resetGRU)
		s.recurLast(s.candidates, s.reset, s.batch, s.stateBias[2*n:])
		each(s.updateGRU)
	default:
		each(s.updateLSTM)
	}
}

func (s *cells[T]) resetGRU(at int, sums, x []T) {
	n := s.units
	s.gate(0, sums, x)
	reset := s.reset[at:][:n]
	copy(reset, s.h[at:])
	for i := 0; !s.linearBeforeReset && i < n; i++ {
		reset[i] *= sums[n+i]
	}
}

func (s *cells[T]) updateGRU(at int, sums, x []T) {
	n := s.units
	h, candidate := s.h[at:][:n], s.candidates[at:][:n]
	for i := 0; s.linearBeforeReset && i < n; i++ {
		candidate[i] *= sums[n+i]
	}
	s.gate(1, candidate, x[2*n:])
	for i, z := range sums[:n] {
		h[i] = (1-z)*candidate[i] + z*h[i]
	}
}

func (s *cells[T]) updateLSTM(at int, sums, x []T) {
	n := s.units
	h, c, in, out, forget, candidate := s.h[at:][:n], s.c[at:][:n], sums[:n], sums[n:][:n], sums[2*n:][:n], sums[3*n:][:n]
	gate := func(number int) { // in the order of the weights
		sums := sums[number*n:][:n]
		for i := 0; len(s.peepholes) > 0 && i < n; i++ {
			sums[i] += s.peepholes[number*n+i] * c[i]
		}
		s.gate(0, sums, x[number*n:])
	}
	gate(0)
	gate(2)
	for i := 0; s.coupled && i < n; i++ {
		forget[i] = 1 - in[i]
	}
	s.gate(1, candidate, x[3*n:])
	for i := range c {
		c[i] = forget[i]*c[i] + in[i]*candidate[i]
	}
	gate(1)
	copy(h, c)
	s.activate(2, h)
	for i := range h {
		h[i] *= out[i]
	}
}
