package ops

import (
	"math"
	"math/cmplx"
	"slices"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// The operators of signal processing. The last axis of a signal holds a real part, and an imaginary
// one if it has two elements.
func init() {
	register(
		op{name: "DFT", since: 17, inputs: 1, bind: bindDFT},
		op{name: "STFT", since: 17, inputs: 2, bind: bindSTFT},
		op{name: "HannWindow", since: 17, inputs: 1, bind: cosineWindow(0.5, 0.5, 0)},
		op{name: "HammingWindow", since: 17, inputs: 1, bind: cosineWindow(25.0/46, 21.0/46, 0)},
		op{name: "BlackmanWindow", since: 17, inputs: 1, bind: cosineWindow(0.42, 0.5, 0.08)},
		op{name: "MelWeightMatrix", since: 17, inputs: 5, bind: bindMelWeightMatrix},
	)
}

// signal returns the shape of the first input.
func (c *inference) signal(least, most int) ir.Shape {
	shape := c.ranked(0, least, most)
	if parts, ok := shape[len(shape)-1].Int(); ok && parts != 1 && parts != 2 {
		failf("the last axis of a signal must have 1 or 2 elements, not %d", parts)
	}
	return shape
}

// frequencies returns how many a transform of a length gives.
func frequencies(length ir.Dim, oneSided bool) ir.Dim {
	if length.IsConst() && size(length) < 1 {
		failf("a transform cannot have a length of %v", length)
	}
	if oneSided {
		return length.Div(ir.Const(2)).Add(ir.Const(1))
	}
	return length
}

// sampleAt returns a sample of a signal whose samples have so many parts.
func sampleAt(signal []float64, i, parts int) complex128 {
	if parts == 1 {
		return complex(signal[i], 0)
	}
	return complex(signal[2*i], signal[2*i+1])
}

// transforms is so many Fourier transforms of one length.
type transforms struct {
	precision     tensor.DType
	count, length int
	real          bool // the signals have no imaginary part

	read  func(i int, line []complex128) // fills a line that starts as zeros
	write func(i int, line []complex128) // takes its spectrum
}

func (t transforms) run(c *call) {
	plan := either(t.precision == tensor.Float64, fourier[float64], fourier[float32])
	c.Pool.For(t.count, rowGrain(8*t.length), func(lo, hi int) {
		line, fft := scratch[complex128](t.length), plan(t.length)
		for i := lo; i < hi; i++ {
			clear(line)
			t.read(i, line)
			fft(line)
			for k := 0; t.real && k <= t.length/2; k++ { // rounding must not break the symmetry
				mirror := (t.length - k) % t.length
				line[k] = (line[k] + cmplx.Conj(line[mirror])) / 2
				line[mirror] = cmplx.Conj(line[k])
			}
			t.write(i, line)
		}
	})
}

// dft holds the attributes of a DFT.
type dft struct {
	node
	inverse, oneSided bool
}

func bindDFT(n node) rules {
	d := dft{n, n.flag("inverse", false), n.flag("onesided", false)}
	return rules{infer: d.infer, run: func(c *call) { c.fillOut(0, func(out []float64) { d.run(c, out) }) }}
}

// toReal reports whether the node makes a real signal from half of its spectrum.
func (d dft) toReal() bool { return d.inverse && d.oneSided }

// layout returns the axis and the length of the transform.
func (d dft) layout(c *inference) (axis int, length ir.Dim) {
	shape := c.signal(2, tensor.MaxRank)
	if axis = -2; d.Opset < 20 {
		axis = d.int("axis", 1)
	} else if c.has(2) {
		axis = size(c.single(2))
	}
	if axis = axisOf(axis, len(shape)); axis == len(shape)-1 {
		failf("its axis cannot be the last")
	}
	if length = shape[axis]; c.has(1) {
		length = c.single(1)
	} else if d.toReal() {
		length = length.Add(length).Sub(ir.Const(2))
	}
	return axis, length
}

func (d dft) infer(c *inference) {
	last, parts := len(c.signal(2, tensor.MaxRank))-1, ir.Const(either(d.toReal(), 1, 2))
	c.out[0].Shape = ir.UnknownShape(last+1).With(last, parts)
	axis, length := d.layout(c)
	c.out[0].Shape = c.shape(0).With(axis, frequencies(length, d.oneSided && !d.inverse)).With(last, parts)
}

// run takes the inverse as the conjugate of the transform of the conjugate, over the length.
func (d dft) run(c *call, out []float64) {
	axis, dim := d.layout(c.inferred())
	in, shape, length, kept := c.doubles(0), c.in(0).Shape(), size(dim), c.outShape(0)[axis]
	inParts, outParts := shape[len(shape)-1], either(d.toReal(), 1, 2)
	outer, given, inner := around(shape[:len(shape)-1], axis)
	used := min(given, size(frequencies(dim, d.toReal())))
	t := transforms{precision: c.in(0).DType(), count: outer * inner, length: length, real: inParts == 1}
	t.read = func(i int, line []complex128) {
		first := i/inner*given*inner + i%inner
		for k := range used {
			v := sampleAt(in, first+k*inner, inParts)
			if d.toReal() {
				line[(length-k)%length] = v
			}
			line[k] = either(d.inverse, cmplx.Conj(v), v)
		}
	}
	t.write = func(i int, line []complex128) {
		first := i/inner*kept*inner + i%inner
		for k, v := range line[:kept] {
			if d.inverse {
				v = complex(real(v)/float64(length), -imag(v)/float64(length))
			}
			at := (first + k*inner) * outParts
			if out[at] = real(v); outParts == 2 {
				out[at+1] = imag(v)
			}
		}
	}
	t.run(c)
}

func bindSTFT(n node) rules {
	oneSided := n.flag("onesided", true)
	frameLength := func(c *inference) ir.Dim {
		switch {
		case c.has(3):
			c.shaped(2, c.single(3))
			return c.single(3)
		case c.has(2):
			return c.ranked(2, 1, 1)[0]
		}
		return c.shape(0)[1]
	}
	return rules{
		infer: func(c *inference) {
			c.setShape(0, ir.Unknown, ir.Unknown, ir.Unknown, ir.Const(2))
			shape, out := c.shape(0), c.out[0].Shape
			if len(shape) != 2 { // PyTorch leaves out the last axis of a real signal
				c.signal(3, 3)
			}
			out[0], out[2] = shape[0], frequencies(frameLength(c), oneSided)
			room, step := size(shape[1].Sub(frameLength(c))), size(c.single(1))
			if room < 0 || step < 1 {
				failf("frames of %v, %d apart, do not fit a signal of %v", frameLength(c), step, shape[1])
			}
			out[1] = ir.Const(room/step + 1)
		},
		run: func(c *call) {
			c.fillOut(0, func(out []float64) { transformFrames(c, out, size(frameLength(c.inferred()))) })
		},
		factors: batchFactor,
	}
}

// transformFrames fills the output of an STFT.
func transformFrames(c *call, out []float64, length int) {
	in, window, shape, step := c.doubles(0), c.doubles(2), c.in(0).Shape(), optional(c, 1, 0)
	frames, kept, parts := c.outShape(0)[1], c.outShape(0)[2], tensor.Count(shape[2:])
	// Vocoders divide by weak bins for their phase, and in float32 those of a flat frame cancel to 0.
	t := transforms{precision: tensor.Float64, count: shape[0] * frames, length: length, real: parts == 1}
	t.read = func(i int, line []complex128) {
		first := i/frames*shape[1] + i%frames*step
		for k := range line {
			if line[k] = sampleAt(in, first+k, parts); window != nil {
				line[k] *= complex(window[k], 0)
			}
		}
	}
	t.write = func(i int, line []complex128) {
		for k, v := range line[:kept] {
			out[2*(i*kept+k)], out[2*(i*kept+k)+1] = real(v), imag(v)
		}
	}
	t.run(c)
}

// cosineWindow binds the window a0 - a1 cos(x) + a2 cos(2x).
func cosineWindow(a0, a1, a2 float64) func(node) rules {
	return func(n node) rules {
		dtype, extra := n.dtype("output_datatype", tensor.Float32), 0
		if !n.flag("periodic", true) {
			extra = 1
		}
		return rules{
			infer: func(c *inference) { c.out[0].Type = ir.TensorType(dtype, c.single(0)) },
			run: func(c *call) {
				c.fillOut(0, func(out []float64) {
					for i := range out {
						angle := 2 * math.Pi * float64(i) / float64(len(out)-extra)
						out[i] = a0 - a1*math.Cos(angle) + a2*math.Cos(2*angle)
					}
				})
			},
		}
	}
}

func toMel(hertz float64) float64 { return 2595 * math.Log10(1+hertz/700) }
func toHertz(mel float64) float64 { return 700 * (math.Pow(10, mel/2595) - 1) }

func bindMelWeightMatrix(n node) rules {
	dtype := n.dtype("output_datatype", tensor.Float32)
	return rules{
		infer: func(c *inference) { c.out[0].Type = ir.TensorType(dtype, frequencies(c.single(1), true), c.single(0)) },
		run: func(c *call) {
			c.fillOut(0, func(out []float64) {
				length, rate := optional(c, 1, 0.0), optional(c, 2, 0.0)
				lowest, highest := toMel(optional(c, 3, 0.0)), toMel(optional(c, 4, 0.0))
				bands, edges := c.outShape(0)[1], scratch[int](c.outShape(0)[1]+2)
				for i := range edges {
					hertz := toHertz(lowest + float64(i)*(highest-lowest)/float64(len(edges)))
					edges[i] = int(math.Floor((length + 1) * hertz / rate))
				}
				if !slices.IsSorted(edges) || edges[0] < 0 || edges[bands+1] > c.outShape(0)[0] {
					failf("its edges must rise from 0 to at most half the sample rate")
				}
				for band := range bands {
					left, centre, right := edges[band], edges[band+1], edges[band+2]
					for i := left; i < centre; i++ {
						out[i*bands+band] = float64(i-left) / float64(centre-left)
					}
					out[centre*bands+band] = 1
					for i := centre + 1; i < right; i++ {
						out[i*bands+band] = float64(right-i) / float64(right-centre)
					}
				}
			})
		},
	}
}
