package ops

import (
	"math"
	"slices"

	"github.com/onnxsplit/onnxsplit/ir"
)

// The operators that make a small picture of each of several regions of an image.
func init() {
	register(
		op{name: "RoiAlign", since: 10, inputs: 3, bind: bindRoiAlign},
		op{name: "MaxRoiPool", since: 1, inputs: 2, bind: bindMaxRoiPool},
	)
}

// binFinder prepares one element of the picture of a region. It returns which image of the batch the
// region lies in, and how to compute the element from a channel of that.
type binFinder func(region, y, x int) (image int, pool func(plane []float64) float64)

// regionRules returns the rules of an operator whose pictures are height by width, and whose second
// input has so many columns for each region.
func regionRules(height, width, columns int, finder func(c *call) binFinder) rules {
	return rules{
		infer: func(c *inference) {
			c.setShape(0, ir.Unknown, ir.Unknown, ir.Const(height), ir.Const(width))
			c.out[0].Shape[1] = c.ranked(0, 4, 4)[1]
			c.shaped(1, ir.Unknown, ir.Const(columns))
			c.out[0].Shape[0] = c.shape(1)[0]
			c.shaped(2, c.shape(1)[0])
		},
		run: func(c *call) {
			c.fillOut(0, func(out []float64) {
				images, shape, find, bins := c.doubles(0), c.in(0).Shape(), finder(c), height*width
				channels, plane := shape[1], shape[2]*shape[3]
				c.Pool.For(len(out)/channels, rowGrain(16*channels), func(lo, hi int) {
					for i := lo; i < hi; i++ {
						region, bin := i/bins, i%bins
						image, pool := find(region, bin/width, bin%width)
						if image < 0 || image >= shape[0] {
							failf("batch index %d is out of range for a size of %d", image, shape[0])
						}
						for ch := range channels {
							out[(region*channels+ch)*bins+bin] = pool(images[(image*channels+ch)*plane:])
						}
					}
				})
			})
		},
		factors: func(c *inference) []Factor { return []Factor{c.factor("channels", c.shape(0)[1], []int{1}, 1)} },
	}
}

// roiAlign holds the attributes of a RoiAlign.
type roiAlign struct {
	height, width    int
	ratio            int // samples along each axis of a bin, or 0 for about one an element
	scale            float32
	average, centred bool
}

func bindRoiAlign(n node) rules {
	const mostRatio = 64
	a := roiAlign{
		height: n.int("output_height", 1), width: n.int("output_width", 1), ratio: n.int("sampling_ratio", 0),
		scale: n.float("spatial_scale", 1), average: n.oneOf("mode", "avg", "max") == "avg",
		centred: n.oneOf("coordinate_transformation_mode", "half_pixel", "output_half_pixel") == "half_pixel" && n.Opset >= 16,
	}
	if a.ratio > mostRatio {
		failf("its sampling_ratio, %d, is over the limit of %d", a.ratio, mostRatio)
	}
	return regionRules(a.height, a.width, 4, a.finder)
}

// samples returns where one of the bins between two edges is sampled within an axis, and how many
// samples there are with those outside.
func (a roiAlign) samples(from, to float32, bin, bins, length int) (inside []float64, count int) {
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
		failf("a region from %v to %v is too large", from, to)
	}
	for i := range count {
		if x := float64(start) + step*(float64(bin)+(float64(i)+0.5)/float64(count)); x >= -1 && x <= float64(length) {
			inside = append(inside, min(max(x, 0), float64(length-1)))
		}
	}
	return inside, max(count, 0)
}

func (a roiAlign) finder(c *call) binFinder {
	boxes, images, rows, columns := elements[float32](c, c.in(1)), c.indices(2), c.in(0).Shape()[2], c.in(0).Shape()[3]
	return func(region, binY, binX int) (int, func([]float64) float64) {
		box := boxes[4*region:]
		ys, down := a.samples(box[1], box[3], binY, a.height, rows)
		xs, across := a.samples(box[0], box[2], binX, a.width, columns)
		var s stencil
		var taps []weighted
		for _, y := range ys {
			for _, x := range xs {
				s.start(1)
				s.extend(y, rows, 1, triangle, padConstant)
				s.extend(x, columns, 1, triangle, padConstant)
				taps = append(taps, s.taps...)
			}
		}
		return int(images[region]), func(plane []float64) float64 { return a.pool(plane, taps, down*across) }
	}
}

// pool folds the corners of so many samples.
func (a roiAlign) pool(plane []float64, corners []weighted, samples int) (largest float64) {
	if a.average {
		return weighTaps(plane, corners) / float64(max(samples, 1))
	}
	// The standard takes the largest weighted corner, and one of no weight is 0.
	if samples > 0 && len(corners) == 4*samples {
		largest = math.Inf(-1)
	}
	for _, t := range corners {
		largest = max(largest, t.weight*plane[t.at])
	}
	return largest
}

func bindMaxRoiPool(n node) rules {
	pooled, scale := n.intsOr("pooled_shape", 2, 0), n.float("spatial_scale", 1)
	if slices.Min(pooled) < 1 {
		failf("it needs a positive pooled_shape")
	}
	// cover returns the positions of an axis that one of the bins between two edges takes in.
	cover := func(from, to float32, bin, bins, length int) (lo, hi int) {
		start := int(math.Round(float64(from * scale)))
		step := float32(max(int(math.Round(float64(to*scale)))-start+1, 1)) / float32(bins)
		lo, hi = int(float32(bin)*step), int(math.Ceil(float64(float32(bin+1)*step)))
		return min(max(start+lo, 0), length), min(max(start+hi, 0), length)
	}
	return regionRules(pooled[0], pooled[1], 5, func(c *call) binFinder {
		boxes, rows, columns := elements[float32](c, c.in(1)), c.in(0).Shape()[2], c.in(0).Shape()[3]
		return func(region, y, x int) (int, func([]float64) float64) {
			box := boxes[5*region:]
			top, bottom := cover(box[2], box[4], y, pooled[0], rows)
			left, right := cover(box[1], box[3], x, pooled[1], columns)
			return int(box[0]), func(plane []float64) float64 {
				if top >= bottom || left >= right {
					return 0
				}
				largest := math.Inf(-1)
				for row := top; row < bottom; row++ {
					largest = max(largest, slices.Max(plane[row*columns+left:row*columns+right]))
				}
				return largest
			}
		}
	})
}
