package standard

import (
	"math"
	"slices"

	"github.com/onnxsplit/onnxsplit/internal/base/integer"
	"github.com/onnxsplit/onnxsplit/internal/kernel"
	"github.com/onnxsplit/onnxsplit/ops/internal/op"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// triangle is the weight of linear interpolation at a distance.
func triangle(distance float64) float64 { return max(1-math.Abs(distance), 0) }

// cubic returns the weight of Keys' cubic convolution, for distances up to 2.
func cubic(a float64) func(distance float64) float64 {
	return func(distance float64) float64 {
		d := math.Abs(distance)
		if d <= 1 {
			return ((a+2)*d-(a+3))*d*d + 1
		}
		return a * (((d-5)*d+8)*d - 4)
	}
}

// interpolateTaps resamples each axis that has taps, a list of them for each of its new positions.
// Integers are rounded and saturated.
func interpolateTaps(c *op.Call, in *tensor.Tensor, taps [][][]kernel.Tap) *tensor.Tensor {
	dtype := in.DType()
	if dtype == tensor.Float64 || dtype.IsInt() {
		in = c.Convert(in, tensor.Float64)
	} else {
		in = c.Convert(in, tensor.Float32)
	}
	// The last axis is the slow one, so it comes when the tensor is smallest.
	var order []int
	for axis, positions := range taps {
		if positions != nil && len(positions) < in.Shape()[axis] {
			order = append(order, axis)
		}
	}
	for axis, positions := range slices.Backward(taps) {
		if len(positions) >= in.Shape()[axis] {
			order = append(order, axis)
		}
	}
	for _, axis := range order {
		shape := slices.Clone(in.Shape())
		shape[axis] = len(taps[axis])
		out := c.NewTensor(in.DType(), shape...)
		outer, length, inner := op.Around(in.Shape(), axis)
		if in.DType() == tensor.Float32 {
			kernel.Resample(c.Pool, op.Floats(out), op.Floats(in), taps[axis], outer, length, inner)
		} else {
			resampleDoubles(c, tensor.Data[float64](out), tensor.Data[float64](in), taps[axis], outer, length, inner)
		}
		in = out
	}
	if dtype.IsInt() {
		lo, hi, values := 0.0, math.Ldexp(1, dtype.Bits()), tensor.Data[float64](in)
		if dtype.IsSigned() {
			lo, hi = -hi/2, hi/2
		}
		for i, v := range values {
			values[i] = min(max(math.RoundToEven(v), lo), math.Nextafter(hi, 0))
		}
	}
	return c.Convert(in, dtype)
}

func resampleDoubles(c *op.Call, dst, src []float64, taps [][]kernel.Tap, outer, length, inner int) {
	c.Pool.For(outer*len(taps), op.RowGrain(inner), func(lo, hi int) {
		for row := lo; row < hi; row++ {
			to, from := dst[row*inner:][:inner], src[row/len(taps)*length*inner:]
			clear(to)
			for _, t := range taps[row%len(taps)] {
				for i, x := range from[t.At*inner:][:inner] {
					to[i] += t.Weight * x
				}
			}
		}
	})
}

// samplePoints fills out, an array [groups, channels, rows, points], from planes, an array [groups, channels, plane].
// find sets a stencil to the taps of a point, which are those of all channels. Rows are numbered through all groups.
func samplePoints(c *op.Call, out, planes *tensor.Tensor, find func(s *stencil, row, point int)) {
	if out.Len() > 0 {
		op.Either(out.DType() == tensor.Float32, samplePointsAs[float32], samplePointsAs[float64])(c, out, planes, find)
	}
}

func samplePointsAs[T float32 | float64](c *op.Call, out, planes *tensor.Tensor, find func(s *stencil, row, point int)) {
	const together = 256 // points whose taps stay in cache from one channel to the next
	dst, src, plane := tensor.Data[T](out), op.Elements[T](c, planes), planes.Shape()[2]
	channels, rows, points := out.Shape()[1], out.Shape()[2], out.Shape()[3]
	runs := integer.CeilDiv(points, together)
	c.Pool.For(out.Shape()[0]*rows*runs, op.RowGrain(4*channels*min(points, together)), func(lo, hi int) {
		var s stencil
		var taps []kernel.Tap
		var ends []int
		for task := lo; task < hi; task++ {
			row, first := task/runs, task%runs*together
			taps, ends = taps[:0], ends[:0]
			for point := first; point < min(first+together, points); point++ {
				find(&s, row, point)
				taps = append(taps, s.taps...)
				ends = append(ends, len(taps))
			}
			for channel := 0; channel < channels; channel += abreast {
				var to, from [abreast][]T
				for i := range abreast {
					ch := row/rows*channels + min(channel+i, channels-1) // the last may be done again
					to[i], from[i] = dst[(ch*rows+row%rows)*points+first:], src[ch*plane:][:plane]
				}
				weighTaps(to, from, taps, ends)
			}
		}
	})
}

const abreast = 4

// weighTaps sets each element of dst from its own taps, which end where ends says. It does so in some planes at once,
// which share the work of walking the taps.
func weighTaps[T float32 | float64](dst, values [abreast][]T, taps []kernel.Tap, ends []int) {
	start, v0, v1, v2, v3 := 0, values[0], values[1][:len(values[0])], values[2][:len(values[0])], values[3][:len(values[0])]
	for i, end := range ends {
		var s0, s1, s2, s3 float64
		for _, t := range taps[start:end] {
			s0, s1 = s0+t.Weight*float64(v0[t.At]), s1+t.Weight*float64(v1[t.At])
			s2, s3 = s2+t.Weight*float64(v2[t.At]), s3+t.Weight*float64(v3[t.At])
		}
		dst[0][i], dst[1][i], dst[2][i], dst[3][i], start = T(s0), T(s1), T(s2), T(s3), end
	}
}

// sampleType is the type in which samplePoints gives values of a tensor.
func sampleType(t *tensor.Tensor) tensor.DType {
	return op.Either(t.DType() == tensor.Float32, tensor.Float32, tensor.Float64)
}

// stencil finds the taps of a point among several axes, one axis after another.
type stencil struct{ taps, spare []kernel.Tap }

func (s *stencil) start(weight float64) { s.taps = append(s.taps[:0], kernel.Tap{Weight: weight}) }

// extend adds an axis of the given length, on which the point lies at x. Positions within reach of
// it count by weight, and padding says what stands beyond the ends.
func (s *stencil) extend(x float64, length, reach int, weight func(float64) float64, padding padMode) {
	s.taps, s.spare = s.spare[:0], s.taps
	if math.IsNaN(x) || length == 0 {
		return
	}
	x = min(max(x, -1<<50), 1<<50)
	floor := int(math.Floor(x))
	for i := floor - reach + 1; i <= floor+reach; i++ {
		if at, w := padSource(padding, i, length), weight(float64(i)-x); at != op.None && w != 0 {
			for _, t := range s.spare {
				s.taps = append(s.taps, kernel.Tap{At: t.At*length + at, Weight: t.Weight * w})
			}
		}
	}
}
