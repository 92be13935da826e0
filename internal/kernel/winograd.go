package kernel

import (
	"cmp"
	"math/bits"
	"sync"
	"sync/atomic"

	"github.com/onnxsplit/onnxsplit/internal/base/integer"
	"github.com/onnxsplit/onnxsplit/internal/base/parallel"
	"github.com/onnxsplit/onnxsplit/internal/kernel/simd"
)

// Winograd's F(4×4, 3×3) takes a patch of 6×6 inputs to 4×4 outputs with 36 multiplications for
// each pair of channels, in place of 144. Its three transforms, at the points 0, ±1, ±2 and ∞,
// apply along each axis in turn. They work with the channels innermost, so whole vectors take part.
const (
	patchIn, patchOut, patchTaps = 6, 4, 3
	patchPoints                  = patchIn * patchIn
)

// A transform is a small matrix that mixes rows of elements.
type transform struct {
	cols     int
	elements []float32
}

var (
	ofInputs = transform{patchIn, []float32{
		4, 0, -5, 0, 1, 0,
		0, -4, -4, 1, 1, 0,
		0, 4, -4, -1, 1, 0,
		0, -2, -1, 2, 1, 0,
		0, 2, -1, -2, 1, 0,
		0, 4, 0, -5, 0, 1,
	}}
	ofWeights = transform{patchTaps, []float32{
		1. / 4, 0, 0,
		-1. / 6, -1. / 6, -1. / 6,
		-1. / 6, 1. / 6, -1. / 6,
		1. / 24, 1. / 12, 1. / 6,
		1. / 24, -1. / 12, 1. / 6,
		0, 0, 1,
	}}
	toOutputs = transform{patchIn, []float32{
		1, 1, 1, 1, 1, 0,
		0, 1, -1, 2, -2, 0,
		0, 1, 1, 4, 4, 0,
		0, 1, -1, 8, -8, 1,
	}}
)

// apply mixes rows of n elements. It may read a vector beyond the last row of src.
func (m *transform) apply(t *simd.Tile, dst []float32, dstStride int, src []float32, srcStride, n int) {
	t.Rows, t.K, t.A, t.ARow, t.AStep = len(m.elements)/m.cols, m.cols, address(m.elements, 0), 4*m.cols, 4
	t.BStep, t.CRow = 4*srcStride, 4*dstStride
	_, _ = dst[(t.Rows-1)*dstStride+n-1], src[(t.K-1)*srcStride+wholeVectors(n-1)+cpu.Lanes-1]
	width := cpu.PanelWidth()
	whole := n &^ (width - 1)
	if whole > 0 {
		t.Cols, t.More, t.NextB, t.B, t.C = width, whole>>bits.TrailingZeros(uint(width))-1, 4*width, address(src, 0), address(dst, 0)
		tileFor(cpu.Tiles, t)(t)
	}
	if whole < n {
		t.Cols, t.B, t.C = n-whole, address(src, whole), address(dst, whole)
		tileFor(cpu.Tiles, t)(t)
	}
}

func plainTile() *simd.Tile {
	t := &simd.Tile{Alpha: 1, Finish: true}
	t.StopPrefetch()
	return t
}

// winogradWeights are the transformed weights of a convolution.
type winogradWeights struct {
	once   sync.Once
	points [patchPoints]Packed
}

// suitsWinograd reports whether there are enough channels and patches to repay the transforms.
func (c *Conv) suitsWinograd() bool {
	const least = 16
	patches := 1
	for _, a := range c.Axes {
		if a.Kernel != patchTaps || a.Stride != 1 || a.Dilation != 1 || a.PadBegin < 0 || a.PadBegin > a.Out || a.In < 1 {
			return false
		}
		patches *= integer.CeilDiv(a.Out, patchOut)
	}
	return len(c.Axes) == 2 && c.Groups == 1 && min(c.InChannels, c.OutChannels, patches) >= least
}

func (w *winogradWeights) transform(pool *parallel.Pool, c *Conv) {
	const taps = patchTaps * patchTaps
	in, out, width := c.InChannels, c.OutChannels, cpu.PanelWidth()
	size := in * integer.RoundUp(out, width)
	all := Aligned[float32](patchPoints * size)
	for i := range w.points {
		w.points[i] = Packed{k: in, n: out, panels: all[i*size:][:size]}
	}
	pool.For(integer.CeilDiv(out, width), 1, func(lo, hi int) {
		t, buffer := plainTile(), make([]float32, (patchIn*patchTaps+in*taps)*width)
		half, panel := buffer[:patchIn*patchTaps*width], buffer[patchIn*patchTaps*width:]
		for first := lo * width; first < hi*width; first += width {
			transpose(panel, c.W[first*in*taps:], 4, min(width, out-first), in*taps, width, in*taps)
			for k := range in {
				ofWeights.apply(t, half, patchTaps*width, panel[k*taps*width:], patchTaps*width, patchTaps*width)
				for y := range patchIn {
					ofWeights.apply(t, all[y*patchIn*size+first*in+k*width:], size, half[y*patchTaps*width:], width, width)
				}
			}
		}
	})
}

// runWinograd reports whether every sum was finite. If not, Y is of no use: the transforms spread
// an infinity over its patch, as NaN.
func (c *Conv) runWinograd(pool *parallel.Pool) bool {
	// A band has enough patches to use each weight many times, and few enough to stay in cache.
	const bandPatches = 24
	weights := &cmp.Or(c.Kept, new(KeptWeights)).winograd
	weights.once.Do(func() { weights.transform(pool, c) })
	rows, across := integer.CeilDiv(c.Axes[0].Out, patchOut), integer.CeilDiv(c.Axes[1].Out, patchOut)
	bands := max(rows/integer.CeilDiv(max(bandPatches, c.InChannels/4), across), 1)
	if even := integer.RoundUp(bands, pool.Threads()); bands > pool.Threads() && even <= rows {
		bands = even
	}
	outer, inner := pool, (*parallel.Pool)(nil)
	if count := c.Batch * bands; count < 3*pool.Threads() && count%pool.Threads() != 0 {
		outer, inner = inner, outer
	}
	var failed atomic.Bool
	outer.For(c.Batch*bands, 1, func(lo, hi int) {
		for i := lo; i < hi; i++ {
			b := band{Conv: c, weights: weights, image: i / bands, rows: span{0, rows}.part(i%bands, bands, 1), across: across, failed: &failed}
			b.run(inner)
		}
	})
	return !failed.Load()
}

// A band is some rows of patches of one image. Transformed, it is [point, patch, channel].
type band struct {
	*Conv
	weights       *winogradWeights
	image, across int
	rows          span
	failed        *atomic.Bool
}

// pointStride is the distance between points, which keeps them from sharing sets of the cache.
func (b *band) pointStride(channels int) int {
	return integer.RoundUp(b.rows.len()*b.across*channels, cacheLine) + cacheLine/4
}

func (b *band) run(pool *parallel.Pool) {
	in, out := b.pointStride(b.InChannels), b.pointStride(b.OutChannels)
	buffer, memory := Borrow[float32](patchPoints * (in + out))
	defer memory.Release()
	inputs, sums := buffer[:patchPoints*in], buffer[patchPoints*in:]
	share := max(b.rows.len()/pool.Threads(), 1)
	pool.For(b.rows.len(), share, func(lo, hi int) { b.transformInputs(inputs, span{lo, hi}) })
	pool.For(patchPoints, 1, func(lo, hi int) {
		for point := lo; point < hi; point++ {
			g := Gemm{
				M: b.rows.len() * b.across, N: b.OutChannels, K: b.InChannels, Alpha: 1, Packed: &b.weights.points[point],
				A: Matrix[float32]{Data: inputs[point*in:], Stride: b.InChannels}, C: sums[point*out:], CStride: b.OutChannels,
			}
			g.Run(nil)
		}
	})
	pool.For(b.rows.len(), share, func(lo, hi int) { b.transformSums(sums, span{lo, hi}) })
}

func (b *band) transformInputs(dst []float32, part span) {
	h, w, channels, stride := b.Axes[0], b.Axes[1], b.InChannels, b.pointStride(b.InChannels)
	top, height := (b.rows.lo+part.lo)*patchOut-h.PadBegin, part.len()*patchOut+patchTaps-1
	row, padded := w.In*channels, max(b.across*patchOut+patchTaps-1, w.PadBegin+w.In)*channels
	buffer, memory := Borrow[float32](height*row + patchIn*padded + cpu.Lanes)
	defer memory.Release()
	pixels, mixed, t := buffer[:height*row], buffer[height*row:], plainTile()
	inside := h.inside(top, height)
	clear(pixels[:inside.lo*row])
	clear(pixels[inside.hi*row:])
	clear(mixed)
	if plane := h.In * w.In; inside.len() > 0 {
		transpose(pixels[inside.lo*row:], b.X[b.image*channels*plane+(top+inside.lo)*w.In:], 4, channels, inside.len()*w.In, channels, plane)
	}
	for r := range part.len() {
		ofInputs.apply(t, mixed[w.PadBegin*channels:], padded, buffer[r*patchOut*row:], row, row)
		for y := range patchIn {
			for x := range b.across {
				to := y*patchIn*stride + ((part.lo+r)*b.across+x)*channels
				ofInputs.apply(t, dst[to:], stride, mixed[y*padded+x*patchOut*channels:], channels, channels)
			}
		}
	}
}

func (b *band) transformSums(src []float32, part span) {
	h, w, channels, stride := b.Axes[0], b.Axes[1], b.OutChannels, b.pointStride(b.OutChannels)
	top, row, padded := (b.rows.lo+part.lo)*patchOut, w.Out*channels, b.across*patchOut*channels
	buffer, memory := Borrow[float32](patchIn*padded + part.len()*patchOut*row)
	defer memory.Release()
	mixed, pixels, t := buffer, buffer[patchIn*padded:], plainTile()
	for r := range part.len() {
		for y := range patchIn {
			for x := range b.across {
				from := y*patchIn*stride + ((part.lo+r)*b.across+x)*channels
				toOutputs.apply(t, mixed[y*padded+x*patchOut*channels:], channels, src[from:], stride, channels)
			}
		}
		toOutputs.apply(t, pixels[r*patchOut*row:], row, mixed, padded, row)
	}
	if !allFinite(pixels) {
		b.failed.Store(true)
	}
	for at := 0; b.Bias != nil && at < len(pixels); at += channels {
		Add.Rows(pixels[at:][:channels], pixels[at:], b.Bias)
	}
	plane, n := h.Out*w.Out, min(part.len()*patchOut, h.Out-top)*w.Out
	b.finishPixels(b.image*channels*plane+top*w.Out, pixels, n, channels, plane)
}
