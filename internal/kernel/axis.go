package kernel

import "github.com/onnxsplit/onnxsplit/internal/base/integer"

// An Axis says how a window slides along one spatial axis. Tap t of output o reads
// input o*Stride + t*Dilation - PadBegin, and anything outside [0, In) is padding.
type Axis struct {
	In, Out                  int
	Kernel, Stride, Dilation int // at least 1
	PadBegin                 int
	PadEnd                   int // only AveragePool needs it; elsewhere Out implies it
}

// UnitAxis is the height of a one-dimensional image.
var UnitAxis = Axis{In: 1, Out: 1, Kernel: 1, Stride: 1, Dilation: 1}

// inside returns which of the positions start + i*Stride, for i in [0, n), fall on
// the input.
func (a *Axis) inside(start, n int) span {
	s := span{0, n}
	if start < 0 {
		s.lo = min(integer.CeilDiv(-start, a.Stride), n)
	}
	if start+(n-1)*a.Stride >= a.In {
		s.hi = max(integer.CeilDiv(a.In-start, a.Stride), s.lo)
	}
	return s
}

// volumes returns the number of inputs, outputs and taps over all axes.
func volumes(axes []Axis) (in, out, taps int) {
	in, out, taps = 1, 1, 1
	for _, a := range axes {
		if a.In < 0 || a.Out < 0 || min(a.Kernel, a.Stride, a.Dilation) < 1 {
			panic("kernel: a window needs a positive size, stride and dilation")
		}
		in, out, taps = in*a.In, out*a.Out, taps*a.Kernel
	}
	return in, out, taps
}
