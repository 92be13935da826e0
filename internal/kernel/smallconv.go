package kernel

import (
	"github.com/onnxsplit/onnxsplit/internal/base/integer"
	"github.com/onnxsplit/onnxsplit/internal/base/parallel"
)

// The vectors of a convolution usually run along the image. The last images of a network are too small
// to fill them: 7×7 outputs leave a quarter of the lanes idle. There they run along the output channels,
// which takes packed weights and gives the same bits.

func (c *Conv) suitsChannelVectors() bool {
	const (
		mostOutputs   = 256
		transposeCost = 16 // of a sum, in multiply-adds
	)
	_, out, taps := volumes(c.Axes)
	if c.Kept == nil || c.Groups != 1 || out > mostOutputs || out > cpu.PanelWidth() && !c.isPointwise() {
		return false
	}
	lanesAlongImage, lanesAlongChannels := integer.RoundUp(out, cpu.Lanes)*c.OutChannels, out*integer.RoundUp(c.OutChannels, cpu.Lanes)
	depth := c.InChannels * taps
	return lanesAlongChannels*(depth+transposeCost) < lanesAlongImage*depth
}

func (c *Conv) runWithChannelVectors(pool *parallel.Pool) {
	in, out, taps := volumes(c.Axes)
	depth, width := c.InChannels*taps, cpu.PanelWidth()
	c.Kept.packing.Do(func() {
		c.Kept.packed = Pack(pool, Matrix[float32]{Data: c.W, Stride: depth, Transposed: true}, depth, c.OutChannels)
	})
	panels := integer.CeilDiv(c.OutChannels, width)
	// One range for each thread, since the first block of weights in each is not prefetched.
	grain := max(productPerThread/((out+loadCost)*width*depth), c.Batch*panels/pool.Threads())
	pool.For(c.Batch*panels, grain, func(lo, hi int) {
		for lo < hi {
			image, first := lo/panels, lo%panels
			count := min(hi-lo, panels-first)
			channels := span{first * width, min((first+count)*width, c.OutChannels)}
			c.computeChannels(c.X[image*c.InChannels*in:], image*c.OutChannels*out, channels)
			lo += count
		}
	})
}

// computeChannels computes some channels of the result that starts at index first of Y.
func (c *Conv) computeChannels(image []float32, first int, channels span) {
	in, out, taps := volumes(c.Axes)
	g := Gemm{
		M: out, N: channels.len(), K: c.InChannels * taps, Alpha: 1, CStride: channels.len(),
		A: Matrix[float32]{Data: image, Stride: in, Transposed: true}, Packed: c.Kept.packed.columns(channels),
	}
	if !c.isPointwise() {
		panel, memory := Borrow[float32](g.K * cpu.PanelWidth())
		defer memory.Release()
		var windows windowPlan
		windows.plan(c.Axes, span{0, out}, g.K)
		windows.pack(panel, image, span{0, g.K})
		g.A.Data, g.A.Stride = panel, cpu.PanelWidth()
	}
	if c.Bias != nil {
		g.ColBias = c.Bias[channels.lo:]
	}
	pixels, memory := Borrow[float32](g.M * g.N)
	defer memory.Release()
	g.C = pixels
	g.Run(nil)
	c.finishPixels(first+channels.lo*out, pixels, out, g.N, out)
}
