package kernel

import (
	"cmp"
	"slices"
	"sync"

	"github.com/onnxsplit/onnxsplit/internal/base/integer"
	"github.com/onnxsplit/onnxsplit/internal/base/parallel"
	"github.com/onnxsplit/onnxsplit/internal/base/recast"
)

// Bytes are 8-bit codes with their zero points: none, one, or for a weight one for each output channel.
type Bytes struct {
	Data, Zeros []byte
	Signed      bool
}

// flip is the mask whose XOR makes the codes unsigned.
func (b *Bytes) flip() byte {
	if b.Signed {
		return 0x80
	}
	return 0
}

func (b *Bytes) unsignedZero(i int) byte { return zeroPoint(b.Zeros, i) ^ b.flip() }

// IntConv describes the exact convolution of codes less their zero points. It works on a copy of the image with the
// channels innermost, in which a window is a few runs of bytes and the weights are the right operand of an IntGemm.
type IntConv struct {
	Batch, InChannels, OutChannels, Groups int
	Axes                                   []Axis
	ChannelsLast                           bool // in X and the result

	X, W Bytes // as in a Conv

	// The result is Sums, or if that is nil Y: (sum + Bias) * Scales, rounded as by Quantize.
	Sums   []int32
	Y      Bytes
	Bias   []int32   // none, one, or one for each output channel
	Scales []float32 // one, or one for each

	Kept *KeptIntWeights // if not nil, many convolutions will have this W
}

// KeptIntWeights holds the rearranged weights of an IntConv. The zero value has none yet.
type KeptIntWeights struct {
	once      sync.Once
	groups    []*PackedInts
	zeros     []int8
	depthwise []int32 // less their zero points, as a row for each tap
}

func (c *IntConv) isDepthwise() bool { return c.InChannels == c.Groups && c.OutChannels == c.Groups }

// depth is the length of a group's window, padded as IntGemm reads it without a copy.
func (c *IntConv) depth() int {
	_, _, taps := volumes(c.Axes)
	return integer.RoundUp(c.InChannels/c.Groups*taps, 8)
}

// width is the length of a pixel's sums, in whole vectors.
func (c *IntConv) width() int { return integer.RoundUp(c.OutChannels, cpu.Lanes) }

func (w *KeptIntWeights) prepare(pool *parallel.Pool, c *IntConv) {
	_, _, taps := volumes(c.Axes)
	inputs, outputs, depth := c.InChannels/c.Groups, c.OutChannels/c.Groups, c.depth()
	if c.isDepthwise() {
		w.depthwise = make([]int32, taps*c.width())
		for i, code := range c.W.Data[:c.Groups*taps] {
			w.depthwise[i%taps*c.width()+i/taps] = int32(code^c.W.flip()) - int32(c.W.unsignedZero(i/taps))
		}
		return
	}
	rows, memory := Borrow[byte](c.OutChannels * depth)
	defer memory.Release()
	w.zeros = make([]int8, c.OutChannels)
	pool.For(c.OutChannels, grainFor(depth), func(lo, hi int) {
		for m := lo; m < hi; m++ {
			if row, filter := rows[m*depth:][:depth], c.W.Data[m*inputs*taps:][:inputs*taps]; taps == 1 {
				copy(row, filter)
			} else {
				transpose(row, filter, 1, inputs, taps, inputs, taps)
			}
			w.zeros[m] = int8(c.W.unsignedZero(m) ^ 0x80)
		}
		flipBytes(rows[lo*depth:hi*depth], c.W.flip()^0x80)
	})
	for group := range c.Groups {
		g := IntGemm[uint8, int8]{N: outputs, K: depth, B: Matrix[int8]{Data: recast.Slice[int8](rows[group*outputs*depth:]), Stride: depth, Transposed: true}}
		w.groups = append(w.groups, g.Pack(pool))
	}
}

// Run computes the convolution.
func (c *IntConv) Run(pool *parallel.Pool) {
	// A block of pixels uses each weight many times, and stays in the cache.
	const leastPixels, blockBytes = 96, 64 << 10
	_, out, _ := volumes(c.Axes)
	if c.Batch*c.OutChannels*out == 0 {
		return
	}
	r := &intConvRun{IntConv: c, weights: cmp.Or(c.Kept, new(KeptIntWeights)), pixels: c.pixels(pool)}
	defer r.pixels.memory.Release()
	r.weights.once.Do(func() { r.weights.prepare(pool, c) })
	r.prepare()
	blocks := max(out/max(blockBytes/(c.depth()+4*c.width()), leastPixels), 1)
	outer, inner := pool, (*parallel.Pool)(nil)
	if count := c.Batch * blocks; count < 4*pool.Threads() && (count > pool.Threads() || c.isDepthwise()) {
		blocks = integer.RoundUp(blocks, pool.Threads())
	} else if count < pool.Threads() {
		outer, inner = inner, outer
	}
	outer.For(c.Batch*blocks, grainFor(out/blocks*c.width()*c.depth()/16), func(lo, hi int) {
		for i := lo; i < hi; i++ {
			r.block(inner, i/blocks, span{0, out}.part(i%blocks, blocks, 1))
		}
	})
}

type intConvRun struct {
	*IntConv
	weights *KeptIntWeights
	pixels  paddedPixels
	taps    []int // the distance of each from the first
	bias    []int32
	scales  []float32
}

func (r *intConvRun) prepare() {
	r.taps = []int{0}
	for d, a := range r.Axes {
		var longer []int
		for _, tap := range r.taps {
			for i := range a.Kernel {
				longer = append(longer, tap+i*a.Dilation*r.pixels.strides[d])
			}
		}
		r.taps = longer
	}
	r.bias, r.scales = make([]int32, r.width()), make([]float32, r.width())
	spread(r.bias[:r.OutChannels], r.Bias)
	spread(r.scales[:r.OutChannels], r.Scales)
	for row := range slices.Chunk(r.weights.depthwise, r.width()) {
		cpu.SubProducts(r.bias, r.bias, row, row, int32(r.X.unsignedZero(0)), 0)
	}
}

// spread copies values, or repeats the only one.
func spread[T any](dst, values []T) {
	if copy(dst, values); len(values) == 1 {
		Repeat(dst, values[0])
	}
}

// eachRow visits the outputs in runs along the last axis, with the place of their first tap.
func (r *intConvRun) eachRow(image int, outputs span, visit func(done, n, first, step int)) {
	last := len(r.Axes) - 1
	for at := outputs.lo; at < outputs.hi; {
		first, rest := image*r.pixels.size, at
		for d, a := range slices.Backward(r.Axes) {
			first, rest = first+(rest%a.Out*a.Stride+max(-a.PadBegin, 0))*r.pixels.strides[d], rest/a.Out
		}
		n := min(r.Axes[last].Out-at%r.Axes[last].Out, outputs.hi-at)
		visit(at-outputs.lo, n, first, r.Axes[last].Stride*r.InChannels)
		at += n
	}
}

func (r *intConvRun) block(pool *parallel.Pool, image int, outputs span) {
	n, width := outputs.len(), r.width()
	sums, memory := Borrow[int32](n * width)
	defer memory.Release()
	if r.isDepthwise() {
		r.eachRow(image, outputs, func(done, n, first, step int) {
			_ = r.pixels.data[first+(n-1)*step+r.taps[len(r.taps)-1]+width-1]
			cpu.ByteStencil(sums[done*width:], r.pixels.data[first:], r.weights.depthwise, r.taps, n, width, step)
		})
	} else {
		r.multiply(pool, sums, image, outputs)
	}
	if r.Sums != nil {
		for row := range slices.Chunk(sums, width) {
			cpu.SubProducts(row, row, r.bias, r.bias, -1, 0)
		}
		storePixels(r.IntConv, r.Sums, sums, 4, image, outputs)
		return
	}
	codes := recast.Slice[byte](sums)[:n*width] // each lands on sums that have been read
	cpu.Requantize(codes, sums, r.bias, r.scales, float32(r.Y.unsignedZero(0)), uint32(r.Y.flip()))
	storePixels(r.IntConv, r.Y.Data, codes, 1, image, outputs)
}

func (r *intConvRun) multiply(pool *parallel.Pool, sums []int32, image int, outputs span) {
	inputs, channels, depth, zero := r.InChannels/r.Groups, r.OutChannels/r.Groups, r.depth(), r.X.unsignedZero(0)
	windows, memory := Borrow[byte](outputs.len() * depth)
	defer memory.Release()
	if inputs*len(r.taps) < depth {
		Repeat(windows, zero)
	}
	together := 1 // taps that are one run
	if a := r.Axes[len(r.Axes)-1]; r.Groups == 1 && a.Dilation == 1 {
		together = a.Kernel
	}
	for group, packed := range r.weights.groups {
		r.eachRow(image, outputs, func(done, n, first, step int) {
			for tap := 0; tap < len(r.taps); tap += together {
				copyRuns(windows[done*depth+tap*inputs:], r.pixels.data[first+r.taps[tap]+group*inputs:], n, together*inputs, depth, step)
			}
		})
		g := IntGemm[uint8, int8]{
			M: outputs.len(), N: channels, K: depth, A: Matrix[uint8]{Data: windows, Stride: depth}, AZero: []uint8{zero},
			Packed: packed, BZero: r.weights.zeros[group*channels:][:channels], C: sums[group*channels:], CStride: r.width(),
		}
		g.Run(pool)
	}
}

func copyRuns[T any](dst, src []T, runs, length, dstStride, srcStride int) {
	if length == dstStride && length == srcStride {
		runs, length = 1, runs*length
	}
	for i := range runs {
		copy(dst[i*dstStride:][:length], src[i*srcStride:][:length])
	}
}

// storePixels puts some outputs of an image, whose elements take size bytes, in the layout of the result.
func storePixels[T Number](c *IntConv, y, pixels []T, size, image int, outputs span) {
	_, out, _ := volumes(c.Axes)
	if y = y[image*c.OutChannels*out:]; c.ChannelsLast {
		copyRuns(y[outputs.lo*c.OutChannels:], pixels, outputs.len(), c.OutChannels, c.OutChannels, c.width())
	} else {
		transpose(y[outputs.lo:], pixels, size, outputs.len(), c.OutChannels, out, c.width())
	}
}

// paddedPixels are unsigned images with their padding and with the channels innermost. A vector may be read from any byte.
type paddedPixels struct {
	data    []byte
	strides []int // along each spatial axis
	size    int   // of an image
	memory  *Scratch
}

func (c *IntConv) pixels(pool *parallel.Pool) paddedPixels {
	in, _, _ := volumes(c.Axes)
	channels, last := c.InChannels, len(c.Axes)-1
	p := paddedPixels{strides: make([]int, len(c.Axes)), size: channels}
	lengths, rows := make([]int, len(c.Axes)), c.Batch
	for d, a := range slices.Backward(c.Axes) {
		lengths[d] = max(a.PadBegin, 0) + max(a.In, (a.Out-1)*a.Stride+(a.Kernel-1)*a.Dilation+1-a.PadBegin)
		p.strides[d], p.size, rows = p.size, p.size*lengths[d], rows*lengths[d]
	}
	plain, memory := Borrow[byte](c.Batch*in*channels + widestVector)
	pool.For(c.Batch*in, max(grainFor(channels/4), cacheLine), func(lo, hi int) {
		for lo < hi {
			n := min(hi-lo, in-lo%in)
			if part := plain[lo*channels:][:n*channels]; c.ChannelsLast || channels <= 1 {
				copy(part, c.X.Data[lo*channels:][:len(part)])
			} else {
				transpose(part, c.X.Data[lo/in*in*channels+lo%in:], 1, channels, n, channels, in)
			}
			flipBytes(plain[lo*channels:][:n*channels], c.X.flip())
			lo += n
		}
	})
	if p.data, p.memory = plain, memory; p.size == in*channels {
		return p
	}
	defer memory.Release()
	p.data, p.memory = Borrow[byte](c.Batch*p.size + widestVector)
	length, run, before := lengths[last]*channels, c.Axes[last].In*channels, max(c.Axes[last].PadBegin, 0)*channels
	pool.For(rows/lengths[last], grainFor(length/4), func(lo, hi int) {
		for i := lo; i < hi; i++ {
			row, rest, from, stride, onImage := p.data[i*length:][:length], i, 0, run, true
			for d, a := range slices.Backward(c.Axes[:last]) {
				at := rest%lengths[d] - max(a.PadBegin, 0)
				rest, from, stride, onImage = rest/lengths[d], from+at*stride, stride*a.In, onImage && at >= 0 && at < a.In
			}
			if onImage {
				Repeat(row[:before], c.X.unsignedZero(0))
				row = row[before+copy(row[before:], plain[from+rest*stride:][:run]):]
			}
			Repeat(row, c.X.unsignedZero(0))
		}
	})
	return p
}
