package standard

import (
	"math"
	"slices"

	"github.com/onnxsplit/onnxsplit/internal/kernel"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops/internal/op"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// The operators that make a small picture of each of several regions of an image.
func init() {
	op.Register(
		op.Record{Name: "RoiAlign", Since: 10, Revised: []int{16}, Inputs: 3, Bind: bindRoiAlign},
		op.Record{Name: "MaxRoiPool", Since: 1, Inputs: 2, Bind: bindMaxRoiPool},
	)
}

// binPooler computes the channels of one element of the picture of a region, which start as zeros.
type binPooler func(channels []float64, region, y, x int)

// pixels is a batch of images with the channels last, so that those of a position lie together.
type pixels[T float32 | float64] struct {
	data                           []T
	count, rows, columns, channels int
}

func pixelsOf[T float32 | float64](c *op.Call) pixels[T] {
	shape := c.In(0).Shape()
	return pixels[T]{op.Elements[T](c, c.Transposed(c.In(0), 0, 2, 3, 1)), shape[0], shape[2], shape[3], shape[1]}
}

// image returns one of the batch.
func (p pixels[T]) image(i int) []T {
	if i < 0 || i >= p.count {
		op.Failf("batch index %d is out of range for a size of %d", i, p.count)
	}
	return p.data[i*p.rows*p.columns*p.channels:]
}

// regionRules returns the rules of an operator whose pictures are height by width, and whose second
// input has so many columns for each region.
func regionRules(height, width, columns int, pooler func(c *op.Call) binPooler) op.Rules {
	return op.Rules{
		Infer: func(c *op.Inference) {
			c.SetShape(0, ir.Unknown, ir.Unknown, ir.Const(height), ir.Const(width))
			c.Out[0].Shape[1] = c.Ranked(0, 4, 4)[1]
			c.Shaped(1, ir.Unknown, ir.Const(columns))
			c.Out[0].Shape[0] = c.Shape(1)[0]
			c.Shaped(2, c.Shape(1)[0])
		},
		Run: func(c *op.Call) {
			c.FillOut(0, func(out []float64) {
				depth, bins, pool := c.In(0).Shape()[1], height*width, pooler(c)
				c.Pool.For(len(out)/depth, op.RowGrain(16*depth), func(lo, hi int) {
					channels := make([]float64, depth)
					for i := lo; i < hi; i++ {
						region, bin := i/bins, i%bins
						clear(channels)
						pool(channels, region, bin/width, bin%width)
						for ch, v := range channels {
							out[(region*len(channels)+ch)*bins+bin] = v
						}
					}
				})
			})
		},
		Factors: func(c *op.Inference) []op.Factor {
			return []op.Factor{c.Factor("channels", c.Shape(0)[1], []int{1}, 1)}
		},
	}
}

// roiAlign holds the attributes of a RoiAlign.
type roiAlign struct {
	height, width    int
	ratio            int // samples along each axis of a bin, or 0 for about one an element
	scale            float32
	average, centred bool
}

func bindRoiAlign(n op.Node) op.Rules {
	const mostRatio = 64
	a := roiAlign{
		height: n.Int("output_height", 1), width: n.Int("output_width", 1), ratio: n.Int("sampling_ratio", 0),
		scale: n.Float("spatial_scale", 1), average: n.OneOf("mode", "avg", "max") == "avg",
		centred: n.OneOf("coordinate_transformation_mode", "half_pixel", "output_half_pixel") == "half_pixel" && n.Opset >= 16,
	}
	if a.ratio > mostRatio {
		op.Lackf("a sampling_ratio over the limit of %d", mostRatio)
	}
	return regionRules(a.height, a.width, 4, func(c *op.Call) binPooler {
		// Sums are float64 either way, but widening all of an image would cost as much as pooling it.
		return op.Either(c.In(0).DType() == tensor.Float32, alignedPooler[float32], alignedPooler[float64])(c, a)
	})
}

// samples appends the taps along an axis of the samples in one of the bins between two edges, and says how
// many samples there are. Those outside the image have no tap.
func (a roiAlign) samples(taps []kernel.Tap, from, to float32, bin, bins, length int) ([]kernel.Tap, int) {
	const mostSamples = 1 << 12
	start, extent := from*a.scale, max(float32(to*a.scale)-float32(from*a.scale), 1)
	if a.centred {
		start = float32(start) - 0.5
		extent = float32(to*a.scale) - 0.5 - start
	}
	step, count := float64(extent/float32(bins)), a.ratio
	if a.ratio <= 0 {
		count = int(math.Ceil(step))
	}
	if count > mostSamples {
		op.Failf("a region from %v to %v is too large", from, to)
	}
	for i := range count {
		x := float64(start) + step*(float64(bin)+(float64(i)+0.5)/float64(count))
		if inside := x >= -1 && x <= float64(length) && length > 0; !inside {
			continue
		}
		low, fraction := math.Modf(min(max(x, 0), float64(length-1)))
		if taps = append(taps, kernel.Tap{At: int(low), Weight: 1 - fraction}); fraction > 0 {
			taps = append(taps, kernel.Tap{At: int(low) + 1, Weight: fraction})
		}
	}
	return taps, max(count, 0)
}

func alignedPooler[T float32 | float64](c *op.Call, a roiAlign) binPooler {
	images, boxes, batchIndices := pixelsOf[T](c), op.Elements[float32](c, c.In(1)), c.Indices(2)
	return func(channels []float64, region, binY, binX int) {
		box, image := boxes[4*region:], images.image(int(batchIndices[region]))
		const usual = 8 // taps along an axis; so many stay on the stack
		ys, down := a.samples(make([]kernel.Tap, 0, usual), box[1], box[3], binY, a.height, images.rows)
		xs, across := a.samples(make([]kernel.Tap, 0, usual), box[0], box[2], binX, a.width, images.columns)
		samples := down * across
		corners := make([]kernel.Tap, 0, usual*usual)
		for _, y := range ys {
			for _, x := range xs {
				corners = append(corners, kernel.Tap{At: y.At*images.columns + x.At, Weight: y.Weight * x.Weight})
			}
		}
		if a.average {
			averageCorners(channels, image, corners, samples)
		} else {
			largestCorner(channels, image, corners, samples)
		}
	}
}

func averageCorners[T float32 | float64](channels []float64, image []T, corners []kernel.Tap, samples int) {
	// Four at a time, in the same order, since storing each sum takes longer than adding to it.
	for n := len(channels); len(corners) >= 4; corners = corners[4:] {
		p, q, r, s := corners[0], corners[1], corners[2], corners[3]
		ps, qs, rs, ss := image[p.At*n:][:n], image[q.At*n:][:n], image[r.At*n:][:n], image[s.At*n:][:n]
		for ch, sum := range channels {
			channels[ch] = sum + p.Weight*float64(ps[ch]) + q.Weight*float64(qs[ch]) + r.Weight*float64(rs[ch]) + s.Weight*float64(ss[ch])
		}
	}
	for _, t := range corners {
		for ch, v := range image[t.At*len(channels):][:len(channels)] {
			channels[ch] += t.Weight * float64(v)
		}
	}
	for ch := range channels {
		channels[ch] /= float64(max(samples, 1))
	}
}

// largestCorner follows the standard: it takes the largest weighted corner, and one of no weight is 0.
func largestCorner[T float32 | float64](channels []float64, image []T, corners []kernel.Tap, samples int) {
	if samples > 0 && len(corners) == 4*samples {
		kernel.Repeat(channels, math.Inf(-1))
	}
	for _, t := range corners {
		for ch, v := range image[t.At*len(channels):][:len(channels)] {
			channels[ch] = max(channels[ch], t.Weight*float64(v))
		}
	}
}

func bindMaxRoiPool(n op.Node) op.Rules {
	pooled, scale := n.IntsOr("pooled_shape", 2, 0), n.Float("spatial_scale", 1)
	if slices.Min(pooled) < 1 {
		op.Failf("it needs a positive pooled_shape")
	}
	// cover returns the positions of an axis that one of the bins between two edges takes in.
	cover := func(from, to float32, bin, bins, length int) (lo, hi int) {
		start := int(math.Round(float64(from * scale)))
		step := float32(max(int(math.Round(float64(to*scale)))-start+1, 1)) / float32(bins)
		lo, hi = int(float32(bin)*step), int(math.Ceil(float64(float32(bin+1)*step)))
		return min(max(start+lo, 0), length), min(max(start+hi, 0), length)
	}
	return regionRules(pooled[0], pooled[1], 5, func(c *op.Call) binPooler {
		images, boxes := pixelsOf[float64](c), op.Elements[float32](c, c.In(1))
		return func(channels []float64, region, y, x int) {
			box := boxes[5*region:]
			image := images.image(int(box[0]))
			top, bottom := cover(box[2], box[4], y, pooled[0], images.rows)
			left, right := cover(box[1], box[3], x, pooled[1], images.columns)
			if top >= bottom || left >= right {
				return
			}
			kernel.Repeat(channels, math.Inf(-1))
			for row := top; row < bottom; row++ {
				for at := row*images.columns + left; at < row*images.columns+right; at++ {
					combineRow(larger, channels, op.Lane[float64]{Data: channels, Step: 1}, op.Lane[float64]{Data: image[at*len(channels):], Step: 1})
				}
			}
		}
	})
}
