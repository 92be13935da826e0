package standard

import (
	"math"
	"slices"

	"github.com/onnxsplit/onnxsplit/internal/base/integer"
	"github.com/onnxsplit/onnxsplit/internal/kernel"
	"github.com/onnxsplit/onnxsplit/internal/kernel/strided"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops/internal/op"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// sliding holds the attributes that say how a window moves over the spatial axes of an image.
type sliding struct {
	extent, strides, dilations, pads []int
	padding                          padding
	ceil                             bool
	overhangs                        bool // a window may be wider than the padded image, as those of pools may
}

type padding int

const (
	padsAsGiven padding = iota
	padsNone
	padsSameUpper // what keeps the size, with an odd one at the end
	padsSameLower
)

// maxStep bounds the attributes of a window, so that a product of two does not overflow.
const maxStep = math.MaxInt32

func slidingOf(n op.Node) sliding {
	s := sliding{
		extent: n.Ints("kernel_shape"), strides: n.Ints("strides"), dilations: n.Ints("dilations"), pads: n.Ints("pads"),
		ceil: n.Flag("ceil_mode", false),
		padding: op.Choice(n, "auto_pad", "NOTSET", map[string]padding{
			"": padsAsGiven, "NOTSET": padsAsGiven, "VALID": padsNone, "SAME_UPPER": padsSameUpper, "SAME_LOWER": padsSameLower,
		}),
	}
	if slices.ContainsFunc(slices.Concat(s.extent, s.strides, s.dilations), func(v int) bool { return v < 1 }) {
		op.Failf("its kernel_shape, strides and dilations must be positive")
	}
	if slices.ContainsFunc(slices.Concat(s.extent, s.strides, s.dilations, s.pads), func(v int) bool { return v > maxStep || v < -maxStep }) {
		op.Failf("its kernel_shape, strides, dilations and pads must not exceed %d", maxStep)
	}
	return s
}

// perAxis returns element i of an attribute that is omitted or has so many elements.
func perAxis(name string, values []int, i, length, otherwise int) int {
	if len(values) == 0 {
		return otherwise
	}
	if len(values) != length {
		op.Failf("its %s %v must have %d elements", name, values, length)
	}
	return values[i]
}

// axis returns the window along spatial axis i, without its sizes In and Out.
func (s sliding) axis(i int, extent ir.Shape) kernel.Axis {
	rank := len(extent)
	a := kernel.Axis{Stride: perAxis("strides", s.strides, i, rank, 1), Dilation: perAxis("dilations", s.dilations, i, rank, 1)}
	if len(s.extent) == 0 {
		a.Kernel = op.Size(extent[i])
	} else {
		a.Kernel = op.Size(op.Agree("kernel_shape and the weight", extent[i], ir.Const(perAxis("kernel_shape", s.extent, i, rank, 0))))
	}
	if s.padding == padsAsGiven {
		a.PadBegin, a.PadEnd = perAxis("pads", s.pads, i, 2*rank, 0), perAxis("pads", s.pads, rank+i, 2*rank, 0)
	}
	return a
}

// reach is the distance from the first tap of a window to one past its last.
func reach(a kernel.Axis) int { return (a.Kernel-1)*a.Dilation + 1 }

// same reports whether the padding is whatever keeps the size.
func (s sliding) same() bool { return s.padding >= padsSameUpper }

// spread shares an amount of padding between the two ends.
func (s sliding) spread(a *kernel.Axis, total int) {
	a.PadBegin = op.Either(s.padding == padsSameUpper, total>>1, total-total>>1)
	a.PadEnd = total - a.PadBegin
}

// over completes a window for an axis of the given size.
func (s sliding) over(a kernel.Axis, in int) kernel.Axis {
	a.In = in
	if s.same() {
		a.Out = integer.CeilDiv(in, a.Stride)
		s.spread(&a, max((a.Out-1)*a.Stride+reach(a)-in, 0))
		return a
	}
	// A lack of room is rounded towards zero, as in the standard's shape inference and in ONNX Runtime.
	room := in + a.PadBegin + a.PadEnd - reach(a)
	if room < 0 && (!s.overhangs || in == 0 || room/a.Stride < -1) {
		op.Failf("a window of %d does not fit an axis of %d", reach(a), in)
	}
	if s.ceil && room > 0 {
		room += a.Stride - 1
	}
	if a.Out = room/a.Stride + 1; s.ceil && (a.Out-1)*a.Stride >= in+a.PadBegin {
		a.Out-- // the last window must start before the padding at the end
	}
	return a
}

// axes returns the windows over the spatial axes of x.
func (s sliding) axes(x *tensor.Tensor, extent []int) []kernel.Axis {
	axes := make([]kernel.Axis, len(extent))
	for i := range axes {
		axes[i] = s.over(s.axis(i, ir.ShapeOf(extent...)), x.Shape()[2+i])
	}
	checkPadding(axes)
	return axes
}

// checkPadding refuses windows that cover far more than the image and the result. Kernels hold a
// padded copy of a plane and visit every tap, so neither of those would bound their memory or time.
func checkPadding(axes []kernel.Axis) {
	const harmless, mostTimes = 1 << 22, 256
	in, out, covered := 1.0, 1.0, 1.0
	for _, a := range axes {
		in, out = in*float64(a.In), out*float64(a.Out)
		covered *= float64(max(a.Out-1, 0))*float64(a.Stride) + float64(a.Kernel-1)*float64(a.Dilation) + 1
	}
	if covered <= harmless {
		return
	}
	if covered > mostTimes*(in+out) {
		op.Failf("its windows cover %.0f elements, nearly all padding; check its kernel_shape, dilations and pads", covered)
	}
	op.Afford(int(min(covered, 1<<62)), tensor.Float32.Width())
}

// shape returns the shape of the result for an image x.
func (s sliding) shape(x ir.Shape, channels ir.Dim, extent ir.Shape) ir.Shape {
	out := append(ir.Shape{x[0], channels}, ir.UnknownShape(len(extent))...)
	op.Attempt(func() {
		for i, d := range x[2:] {
			a := s.axis(i, extent)
			if in, ok := d.Int(); ok {
				out[2+i] = ir.Const(s.over(a, in).Out)
			} else {
				out[2+i] = s.length(a, d)
			}
		}
	})
	return out
}

// length is what over gives, for an axis of any size at which the operator is valid.
func (s sliding) length(a kernel.Axis, in ir.Dim) ir.Dim {
	if s.same() {
		return in.CeilDiv(a.Stride)
	}
	zero, one, slack := ir.Const(0), ir.Const(1), a.PadBegin+a.PadEnd-reach(a)
	room := in.Add(ir.Const(slack))
	out := op.Either(s.ceil, ir.Dim.CeilDiv, ir.Dim.FloorDiv)(room, a.Stride).Add(one)
	if s.overhangs && !s.ceil && a.Stride > 1 && slack < -1 { // a lack of room is rounded towards zero
		out = room.Max(zero).FloorDiv(a.Stride).Sub(room.Times(-1).Max(zero).FloorDiv(a.Stride)).Add(one)
	}
	if s.ceil && slack+a.Stride > a.PadBegin {
		out = out.Min(in.Add(ir.Const(a.PadBegin)).CeilDiv(a.Stride)).Max(out.Sub(one))
	}
	return out
}

// windows returns the loops along the spatial axes.
func (s sliding) windows(c *op.Inference, extent ir.Shape) (factors []op.Factor) {
	op.Attempt(func() {
		for i := range extent {
			a := s.axis(i, extent)
			w := op.Window{Up: 1, Down: a.Stride, Before: a.PadBegin, After: reach(a) - 1 - a.PadBegin}
			if s.same() { // the padding depends on the size
				w.Before, w.After = reach(a)/2, max(reach(a)-1-max(reach(a)-a.Stride, 0)/2, a.Stride-1)
			}
			factors = append(factors, c.Sliding(2+i, w))
		}
	})
	return factors
}

// tap pairs the outputs whose window has an element of the image at one of its positions with those
// elements. Loops over taps serve every rank and type that has no tuned kernel.
type tap struct{ out, in strided.View }

// tapsOf returns the taps of a window within one plane, in row-major order, and the sizes of a plane.
func tapsOf(axes []kernel.Axis) (taps []tap, in, out int) {
	const bytesPerTap = 128 // and axis
	ins, outs := make([]int, len(axes)), make([]int, len(axes))
	for i, a := range axes {
		ins[i], outs[i] = a.In, a.Out
	}
	taps = []tap{{strided.Dense(outs), strided.Dense(ins)}}
	for i, a := range axes {
		op.Afford(len(taps)*a.Kernel, bytesPerTap*len(axes))
		var longer []tap
		for _, t := range taps {
			for position := range a.Kernel {
				shift := position*a.Dilation - a.PadBegin
				first := integer.CeilDiv(max(-shift, 0), a.Stride)
				n := max(min(integer.CeilDiv(max(a.In-shift, 0), a.Stride), a.Out)-first, 0)
				longer = append(longer, tap{t.out.Slice(i, first, n, 1), t.in.Slice(i, first*a.Stride+shift, n, a.Stride)})
			}
		}
		taps = longer
	}
	return taps, tensor.Count(ins), tensor.Count(outs)
}

// rows visits the runs of n consecutive outputs of a tap, whose elements are step apart.
func (t tap) rows(visit func(out, in, n, step int)) {
	_, step := t.in.Row()
	strided.Runs([]strided.View{t.out, t.in}, 0, t.out.Count(), func(_, n int, at []int) { visit(at[0], at[1], n, step) })
}
