package kernel

import (
	"sync"

	"github.com/onnxsplit/onnxsplit/internal/base/parallel"
)

// Conv describes the float32 convolution
//
//	Y = Clamp(conv(X, W) + Bias + Residual)
//
// over any number of spatial axes. Each sum is one chain of multiply-adds in the order of W.
type Conv struct {
	Batch, InChannels, OutChannels int
	Groups                         int    // at least 1, and divides both channel counts
	Axes                           []Axis // at least one

	X        []float32 // [Batch, InChannels, In...]
	W        []float32 // [OutChannels, InChannels/Groups, Kernel...]
	Y        []float32 // [Batch, OutChannels, Out...]
	Bias     []float32 // [OutChannels], or nil
	Residual []float32 // laid out like Y, or nil
	Clamp    *Limits   // or nil

	// Then, if not nil, gets each part of Y once that is final and while it is still in a cache, on any thread.
	// It may change that part, and no other memory of the convolution.
	Then func(Runs)

	// Kept, if not nil, says that many convolutions will have this W, and keeps it in the forms they need.
	Kept *KeptWeights
	// Reassociate allows Winograd's algorithm for 3×3 windows, which is faster and rounds otherwise.
	Reassociate bool
}

// Runs is Count runs of Length elements, which start Stride apart.
type Runs struct{ First, Count, Length, Stride int }

func (c *Conv) finished(r Runs) {
	if r.Length == r.Stride {
		r.Count, r.Length = 1, r.Count*r.Length
	}
	if c.Then != nil {
		c.Then(r)
	}
}

// KeptWeights holds rearranged weights of a convolution. The zero value has none yet.
type KeptWeights struct {
	winograd winogradWeights
	packing  sync.Once
	packed   *Packed // with the output channels as columns
}

// Run computes the convolution.
func (c *Conv) Run(pool *parallel.Pool) {
	in, out, taps := volumes(c.Axes)
	mustHold("X", len(c.X), c.Batch*c.InChannels, in, in)
	inputs, outputs := c.InChannels/c.Groups, c.OutChannels/c.Groups
	if inputs == 1 && outputs <= 2 && len(c.Axes) <= 2 {
		c.runDepthwise(pool)
		return
	}
	if c.Reassociate && c.suitsWinograd() && c.runWinograd(pool) {
		return
	}
	if c.suitsChannelVectors() {
		c.runWithChannelVectors(pool)
		return
	}
	// Each group of each image is a product of its weights and its windows.
	g := Gemm{
		M: outputs, N: out, K: inputs * taps, Alpha: 1,
		A: Matrix[float32]{Data: c.W, Stride: inputs * taps},
		B: Matrix[float32]{Data: c.X, Stride: in},
		C: c.Y, CStride: out, RowBias: c.Bias, Residual: c.Residual, Clamp: c.Clamp,
	}
	if c.Then != nil {
		g.finished = c.finished
	}
	windows, groups, weights := c, c.Groups, g.M*g.K
	if c.isPointwise() {
		windows = nil
	}
	runProducts(pool, &g, windows, c.Batch*groups, func(i int) Offsets {
		return Offsets{A: i % groups * weights, B: i * inputs * in, C: i * outputs * out, Bias: i % groups * outputs}
	})
}

// isPointwise reports whether the matrix of windows is the image itself.
func (c *Conv) isPointwise() bool {
	for _, a := range c.Axes {
		if a.Kernel != 1 || a.Stride != 1 || a.PadBegin != 0 || a.In != a.Out {
			return false
		}
	}
	return true
}

// finishPixels ends the convolution for n outputs in a row of each of some channels, which start at
// index first of Y. It takes their sums and bias with the channels innermost.
func (c *Conv) finishPixels(first int, pixels []float32, n, channels, plane int) {
	if c.Residual == nil {
		c.Clamp.apply(pixels[:n*channels])
	}
	transpose(c.Y[first:], pixels, 4, n, channels, plane, channels)
	defer c.finished(Runs{first, channels, n, plane})
	if n == plane { // the channels are one run
		n, channels = n*channels, 1
	}
	for at := first; c.Residual != nil && at < first+channels*plane; at += plane {
		Add.Rows(c.Y[at:][:n], c.Y[at:], c.Residual[at:])
		c.Clamp.apply(c.Y[at:][:n])
	}
}
