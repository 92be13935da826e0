package kernel

import (
	"math"
	"testing"
)

func TestIntConv(t *testing.T) {
	atEachLevel(t, func(t trial) {
		for round, shape := range randomConvs(t) {
			in, out, taps := volumes(shape.Axes)
			if in > 2000 || round > 3 && round%2 == 0 {
				continue
			}
			c := IntConv{Batch: shape.Batch, InChannels: shape.InChannels, OutChannels: shape.OutChannels, Groups: shape.Groups, Axes: shape.Axes, ChannelsLast: t.flip()}
			if a := &c.Axes[0]; round%7 == 0 && a.Out > 1 { // padding may also crop
				a.PadBegin, a.Out = a.PadBegin-a.Stride, a.Out-1
				_, out, _ = volumes(c.Axes)
			}
			inputs, outputs, results := c.InChannels/c.Groups, c.OutChannels/c.Groups, c.Batch*c.OutChannels*out
			c.X = Bytes{random[byte](t, c.Batch*c.InChannels*in), random[byte](t, t.IntN(2)), t.flip()}
			c.W = Bytes{random[byte](t, c.OutChannels*inputs*taps), random[byte](t, t.pick(0, 1, c.OutChannels)), t.flip()}
			c.Sums, c.Kept = guarded[int32](t, results), new(KeptIntWeights)
			c.Run(many)
			coded := c
			coded.Sums, coded.Y = nil, Bytes{guarded[byte](t, results), random[byte](t, 1), t.flip()}
			coded.Bias, coded.Scales = make([]int32, c.OutChannels), random[float32](t, t.pick(1, c.OutChannels))
			for i := range coded.Bias {
				coded.Bias[i] = t.Int32N(9999)
			}
			Mul.RowScalar(coded.Scales, coded.Scales, 0.01)
			coded.Run(nil)

			number := func(b Bytes, code byte) int32 { return either(b.Signed, int32(int8(code)), int32(code)) }
			place := func(image, channel, channels, pixel, pixels int) int {
				return image*channels*pixels + either(c.ChannelsLast, pixel*channels+channel, channel*pixels+pixel)
			}
			for i := range results {
				image, channel, sum := i/out/c.OutChannels, i/out%c.OutChannels, int32(0)
				for tap := range taps {
					input, onImage, _ := locateTap(c.Axes, i%out, tap)
					for k := 0; k < inputs && onImage; k++ {
						x, w := c.X.Data[place(image, channel/outputs*inputs+k, c.InChannels, input, in)], c.W.Data[(channel*inputs+k)*taps+tap]
						sum += (number(c.X, x) - number(c.X, zeroPoint(c.X.Zeros, 0))) * (number(c.W, w) - number(c.W, zeroPoint(c.W.Zeros, channel)))
					}
				}
				at, least := place(image, channel, c.OutChannels, i%out, out), either(coded.Y.Signed, -128.0, 0)
				scaled := math.RoundToEven(float64(float32(sum+coded.Bias[channel]) * coded.Scales[channel%len(coded.Scales)]))
				code := int32(clamp(scaled+float64(number(coded.Y, coded.Y.Zeros[0])), least, least+255))
				if c.Sums[at] != sum || number(coded.Y, coded.Y.Data[at]) != code {
					t.Fatalf("%v in %d groups: result %d is %d and %d, want %d and %d", c.Axes, c.Groups, i, c.Sums[at], number(coded.Y, coded.Y.Data[at]), sum, code)
				}
			}
		}
	})
}
