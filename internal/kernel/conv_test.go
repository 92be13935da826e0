package kernel

import (
	"math"
	"slices"
	"testing"

	"github.com/onnxsplit/onnxsplit/internal/base/parallel"
)

func randomAxis(t trial, longest int) Axis {
	return randomlyPadded(t, Axis{Kernel: t.pick(1, 1, 2, 3, 3, 5), Stride: t.pick(1, 1, 2, 2, 3, 5), Dilation: t.pick(1, 1, 2)}, longest)
}

// randomlyPadded completes an axis that has only its window.
func randomlyPadded(t trial, a Axis, longest int) Axis {
	reach := (a.Kernel - 1) * a.Dilation
	a.PadBegin, a.PadEnd = t.pick(0, reach/2, t.IntN(4)), t.pick(0, reach/2, t.IntN(4))
	a.In = max(1+t.IntN(longest), reach+1-a.PadBegin-a.PadEnd)
	a.Out = (a.In+a.PadBegin+a.PadEnd-reach-1+t.pick(0, 0, a.Stride-1))/a.Stride + 1
	return a
}

// locateTap returns the input that a tap of an output reads, and whether that lies
// on the image, and on the image or its padding.
func locateTap(axes []Axis, output, tap int) (input int, onImage, onPadded bool) {
	size, onImage, onPadded := 1, true, true
	for _, a := range slices.Backward(axes) {
		i := output%a.Out*a.Stride + tap%a.Kernel*a.Dilation - a.PadBegin
		input, size, output, tap = input+i*size, size*a.In, output/a.Out, tap/a.Kernel
		onImage, onPadded = onImage && i >= 0 && i < a.In, onPadded && i < a.In+a.PadEnd
	}
	return input, onImage, onPadded
}

func randomConvs(t trial) []Conv {
	same := func(size int) Axis { return Axis{size, size, 3, 1, 1, 1, 1} }
	convs := []Conv{
		{Batch: 1, InChannels: 130, OutChannels: 7, Groups: 1, Axes: []Axis{same(7), same(7)}},
		{Batch: 1, InChannels: 40, OutChannels: 8, Groups: 1, Axes: []Axis{same(19), same(19)}},
		{Batch: 1, InChannels: 2, OutChannels: 3, Groups: 1, Axes: []Axis{{300, 301, 400, 1, 1, 200, 200}}},
		{Batch: 2, InChannels: 2, OutChannels: 3, Groups: 1, Axes: []Axis{same(90), same(90)}},
		{Batch: 1, InChannels: 3, OutChannels: 7, Groups: 1, Axes: []Axis{{cacheWay, cacheWay, 1, 1, 1, 0, 0}}},
		{Batch: 2, InChannels: 0, OutChannels: 3, Groups: 1, Axes: []Axis{same(4)}},
	}
	for range 250 {
		c := Conv{Batch: 1 + t.IntN(2), Groups: t.pick(1, 1, 3)}
		c.InChannels, c.OutChannels = c.Groups*t.pick(1, 2, 3), c.Groups*t.pick(1, 2, 7)
		for _, longest := range [][]int{{300}, {9, 40}, {9, 9}, {3, 4, 7}}[t.IntN(4)] {
			c.Axes = append(c.Axes, randomAxis(t, longest))
		}
		convs = append(convs, c)
	}
	for range 12 { // many channels of a small image
		side := t.pick(1, 3, 7)
		axis := []Axis{same(side), {side, side, 1, 1, 1, 0, 0}}[t.IntN(2)]
		convs = append(convs, Conv{Batch: 1 + t.IntN(2), InChannels: 33, OutChannels: t.pick(32, 63, 144), Groups: 1, Axes: []Axis{axis, axis}})
	}
	for range 60 { // depthwise, with the square windows that have routines of their own
		c := Conv{Batch: 1 + t.IntN(2), Groups: t.pick(1, 3, 11)}
		c.InChannels, c.OutChannels = c.Groups, c.Groups
		size, stride := t.pick(3, 5, 7), t.pick(1, 2)
		for _, longest := range [][]int{{9, 9}, {9, 70}, {60, 130}}[t.pick(0, 0, 1, 1, 1, 2)] {
			c.Axes = append(c.Axes, randomlyPadded(t, Axis{Kernel: size, Stride: stride, Dilation: 1}, longest))
		}
		convs = append(convs, c)
	}
	return convs
}

func TestConv(t *testing.T) {
	atEachLevel(t, func(t trial) {
		for _, c := range randomConvs(t) {
			in, out, taps := volumes(c.Axes)
			inputs, outputs := c.InChannels/c.Groups, c.OutChannels/c.Groups
			c.X, c.W = random[float32](t, c.Batch*c.InChannels*in), random[float32](t, c.OutChannels*inputs*taps)
			c.Y, c.Bias = guarded[float32](t, c.Batch*c.OutChannels*out), maybe(t, c.OutChannels)
			c.Residual, c.Clamp = maybe(t, len(c.Y)), t.limits()
			c.Run(many)
			for at, got := range c.Y {
				image, channel := at/out/c.OutChannels, at/out%c.OutChannels
				want, size := orZero(c.Bias, channel)+orZero(c.Residual, at), 2.0
				for tap := range taps {
					input, onImage, _ := locateTap(c.Axes, at%out, tap)
					for i := 0; i < inputs && onImage; i++ {
						x := c.X[(image*c.InChannels+channel/outputs*inputs+i)*in+input]
						term := float64(x) * float64(c.W[(channel*inputs+i)*taps+tap])
						want, size = want+term, size+math.Abs(term)
					}
				}
				if want = clamped(want, c.Clamp); !near(got, want, 4e-7*size) {
					t.Fatalf("%d→%d in %d groups, %+v: element %d is %v, want %v", c.InChannels, c.OutChannels, c.Groups, c.Axes, at, got, want)
				}
			}
			threaded := slices.Clone(c.Y)
			if c.Run(nil); !slices.EqualFunc(c.Y, threaded, identical) {
				t.Fatalf("%+v: one thread, accumulating in place, gives another result", c.Axes)
			}
			c.Kept, c.Y = new(KeptWeights), guarded[float32](t, len(c.Y))
			if c.Run(many); !slices.EqualFunc(c.Y, threaded, identical) {
				t.Fatalf("%+v: kept weights give another result", c.Axes)
			}
			mustReportEachOutputOnce(t, c)
		}
	})
}

// mustReportEachOutputOnce takes a convolution that has run, and negates its outputs as they are reported.
func mustReportEachOutputOnce(t trial, c Conv) {
	before := slices.Clone(c.Y)
	c.Then = func(r Runs) {
		for i := range r.Count {
			run := c.Y[r.First+i*r.Stride:][:r.Length]
			Neg(run, run)
		}
	}
	if c.Run(many); !slices.EqualFunc(c.Y, before, func(got, y float32) bool { return identical(-got, y) }) {
		t.Fatalf("%d→%d in %d groups, %+v: an output was not reported once, when it was final", c.InChannels, c.OutChannels, c.Groups, c.Axes)
	}
}

func TestPooling(t *testing.T) {
	atEachLevel(t, func(t trial) {
		for range 300 {
			const planes = 3
			axes, countPadding := []Axis{randomAxis(t, 24), randomAxis(t, 70)}, t.flip()
			in, out, taps := volumes(axes)
			src, largest, mean := random[float32](t, planes*in), guarded[float32](t, planes*out), guarded[float32](t, planes*out)
			src[t.IntN(len(src))] = nan
			MaxPool(many, largest, src, planes, axes[0], axes[1])
			AveragePool(many, mean, src, planes, axes[0], axes[1], countPadding)
			for at := range largest {
				wantLargest, sum, count := -inf, 0.0, 0.0
				for tap := range taps {
					input, onImage, onPadded := locateTap(axes, at%out, tap)
					if onImage {
						x := src[at/out*in+input]
						wantLargest, sum = max(wantLargest, x), sum+float64(x)
					}
					if onImage || onPadded && countPadding {
						count++
					}
				}
				if !identical(largest[at], wantLargest) || !near(mean[at], sum/count, 1e-6) {
					t.Fatalf("%+v: element %d has max %v and mean %v, want %v and %v", axes, at, largest[at], mean[at], wantLargest, sum/count)
				}
			}
		}
	})
}

func TestWinogradIsCloseToTheDirectSum(t *testing.T) {
	atEachLevel(t, func(t trial) {
		for round := range 6 {
			c := Conv{Batch: 1 + t.IntN(2), InChannels: t.pick(16, 21), OutChannels: t.pick(16, 17, 66), Groups: 1}
			for range 2 {
				in, before, after := 15+t.IntN(8), t.pick(0, 1, 1, 5), t.pick(0, 1, 3)
				c.Axes = append(c.Axes, Axis{in, in + before + after - 2, 3, 1, 1, before, after})
			}
			in, out, taps := volumes(c.Axes)
			c.X, c.W = random[float32](t, c.Batch*c.InChannels*in), random[float32](t, c.OutChannels*c.InChannels*taps)
			c.Y, c.Bias = guarded[float32](t, c.Batch*c.OutChannels*out), maybe(t, c.OutChannels)
			c.Residual, c.Clamp = maybe(t, len(c.Y)), t.limits()
			finite := round > 0
			if !finite {
				c.X[t.IntN(len(c.X))] = inf
			}
			results := func(pool *parallel.Pool, reassociate bool) []float32 {
				c.Reassociate = reassociate
				c.Run(pool)
				return slices.Clone(c.Y)
			}
			direct, fast := results(many, false), results(many, true)
			if slices.EqualFunc(fast, direct, identical) == finite || !slices.EqualFunc(fast, results(nil, true), identical) {
				t.Fatalf("%+v: the bits must depend on the algorithm if all is finite, and never on threads", c.Axes)
			}
			if !slices.EqualFunc(fast, direct, func(a, b float32) bool { return near(a, float64(b), 3e-4) }) {
				t.Fatalf("%+v: the sums differ", c.Axes)
			}
			mustReportEachOutputOnce(t, c)
		}
	})
}
