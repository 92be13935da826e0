package kernel

import (
	"math"

	"github.com/onnxsplit/onnxsplit/internal/base/integer"
	"github.com/onnxsplit/onnxsplit/internal/base/parallel"
	"github.com/onnxsplit/onnxsplit/internal/kernel/simd"
)

func (c *Conv) runDepthwise(pool *parallel.Pool) {
	h, w := UnitAxis, c.Axes[len(c.Axes)-1]
	if len(c.Axes) == 2 {
		h = c.Axes[0]
	}
	if descend := c.descentFor(h, w); descend != nil {
		c.runDescents(pool, h, w, descend)
		return
	}
	multiplier, taps := c.OutChannels/c.Groups, h.Kernel*w.Kernel
	forPlanes(pool, c.X, c.Batch*c.InChannels, h, w, 0, func(s *stencil, plane int) {
		for i := plane * multiplier; i < (plane+1)*multiplier; i++ {
			channel := i % c.OutChannels
			y, sums := s.output(c.Y, i), s.weightedSums(c.W[channel*taps:])
			var bias float32
			if c.Bias != nil {
				bias = c.Bias[channel]
			}
			if c.Residual == nil {
				Add.RowScalar(y, sums, bias)
			} else {
				Add.RowScalar(sums, sums, bias)
				Add.Rows(y, sums, s.output(c.Residual, i))
			}
			c.Clamp.apply(y)
			c.finished(Runs{i * len(y), 1, len(y), len(y)})
		}
	})
}

// descentFor returns the routine that reads the planes where they lie, or nil if none suits the window.
func (c *Conv) descentFor(h, w Axis) func(*simd.Descent) {
	square := h.Kernel == w.Kernel && h.Stride == w.Stride && h.Dilation == 1 && w.Dilation == 1
	if !square || c.OutChannels != c.Groups || c.Residual != nil || w.Kernel >= len(cpu.Descents) || w.Stride >= len(cpu.Descents[0]) {
		return nil
	}
	return cpu.Descents[w.Kernel][w.Stride]
}

// zeroRow is longer than all that a descent loads from a row.
var zeroRow = make([]float32, 64)

func (c *Conv) runDescents(pool *parallel.Pool, h, w Axis, descend func(*simd.Descent)) {
	// One descent covers so many inputs that they are still in the nearest cache for the next.
	const cached = 4 << 10
	in, out, taps := volumes([]Axis{h, w})
	planes := c.Batch * c.Groups
	mustHold("Y", len(c.Y), planes, out, out)
	mustHold("W", len(c.W), c.Groups, taps, taps)
	if out == 0 {
		return
	}
	together, band := max(cached/max(in, 1), 1), max(cached/max(w.In*h.Stride, 1), 4*h.Kernel)
	// The products before and after give each thread some rows of a large image. Sharing it out alike
	// lets a thread find its inputs in its own cache.
	shares := 1
	if c.Batch == 1 && in > planes {
		shares = max(min(pool.Threads(), h.Out/(2*h.Kernel)), 1)
	}
	pool.For(shares*planes, grainFor(out*taps/8/shares), func(lo, hi int) {
		d := c.blankDescent(h, w)
		d.SrcAhead, d.DstAhead = together*d.SrcPlane, together*d.DstPlane
		if in > 8*cached { // the next plane would leave the cache before its turn
			d.SrcAhead, d.DstAhead = band*h.Stride*d.SrcRow, band*d.DstRow
		}
		for task := lo; task < hi; task += d.Planes {
			plane, share := task%planes, span{0, h.Out}.part(task/planes, shares, 1)
			channel, bands := plane%c.Groups, integer.CeilDiv(share.len(), band)
			d.Planes, d.Src, d.Weights = min(together, hi-task, c.Groups-channel), address(c.X, plane*in), address(c.W, channel*taps)
			if c.Bias != nil {
				d.Bias = address(c.Bias[channel:channel+d.Planes], 0)
			}
			for i := range bands {
				rows := share.part(i, bands, 1)
				d.Rows, d.Top = rows.len(), rows.lo*h.Stride-h.PadBegin
				for x := 0; x < w.Out; x += cpu.Lanes {
					d.Dst = address(c.Y, plane*out+rows.lo*w.Out+x)
					aimDescent(d, w, x)
					descend(d)
				}
				c.finished(Runs{plane*out + rows.lo*w.Out, d.Planes, rows.len() * w.Out, out})
			}
		}
	})
}

func (c *Conv) blankDescent(h, w Axis) *simd.Descent {
	d := &simd.Descent{
		Height: h.In, SrcRow: 4 * w.In, SrcPlane: 4 * h.In * w.In, DstRow: 4 * w.Out, DstPlane: 4 * h.Out * w.Out,
		Zeros: address(zeroRow, 0), Bias: address(zeroRow, 0), Lo: float32(math.Inf(-1)), Hi: float32(math.Inf(1)),
	}
	if c.Bias != nil {
		d.BiasStep = 4
	}
	if c.Clamp != nil {
		d.Lo, d.Hi = c.Clamp.Lo, c.Clamp.Hi
	}
	return d
}

// aimDescent sets what d reads and stores, for the outputs from column x on.
func aimDescent(d *simd.Descent, w Axis, x int) {
	left := x*w.Stride - w.PadBegin
	d.Start, d.Stored = 4*(d.Top*w.In+left), laneMask(span{0, min(cpu.Lanes, w.Out-x)})
	if step := cpu.Lanes * w.Stride; x > 0 && left >= step && left+w.Kernel+step <= w.In {
		return // all lanes are inside, as they were for the columns before
	}
	for tap := 0; tap < w.Kernel; tap += w.Stride {
		for i := range w.Stride {
			first := left + tap + i*cpu.Lanes
			d.Loads[tap+i] = laneMask(span{min(max(-first, 0), cpu.Lanes), min(max(w.In-first, 0), cpu.Lanes)})
		}
	}
}
