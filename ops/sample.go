package ops

import (
	"math"
	"slices"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// The operators that read an image at positions that they are given.
func init() {
	register(
		op{name: "GridSample", since: 16, inputs: 2, bind: bindGridSample},
		op{name: "AffineGrid", since: 20, inputs: 2, bind: bindAffineGrid},
		op{name: "RoiAlign", since: 10, inputs: 3, bind: bindRoiAlign},
		op{name: "MaxRoiPool", since: 1, inputs: 2, bind: bindMaxRoiPool},
	)
}

// fillOut has compute fill an output as float64, which starts as zeros. It is not called for an
// empty one.
func (c *call) fillOut(i int, compute func(out []float64)) {
	out := c.alloc(tensor.Float64, c.outShape(i)...)
	if clear(out.Bytes()); out.Len() > 0 {
		compute(tensor.Data[float64](out))
	}
	c.setOut(i, c.convert(out, c.inferred().out[i].DType))
}

// doubles returns an input as float64, which must not be changed, or nil if it is omitted.
func (c *call) doubles(i int) []float64 { return elements[float64](c, c.in(i)) }

func bindGridSample(n node) rules {
	mode, corners := n.oneOf("mode", "linear", "nearest", "cubic", "bilinear", "bicubic"), n.flag("align_corners", false)
	padding := map[string]string{"border": "edge", "reflection": "symmetric"}[n.oneOf("padding_mode", "zeros", "border", "reflection")]
	if padding == "symmetric" && corners {
		padding = "reflect"
	}
	reach, weight := 1, triangle
	if mode == "cubic" || mode == "bicubic" {
		reach, weight = 2, cubic(-0.75)
	}
	// locate takes a coordinate from -1 to 1 to one in elements, in the precision of the grid.
	locate := func(unit float64, length int, single bool) float64 {
		x := ((unit+1)*float64(length) - 1) / 2
		if corners {
			x = (unit + 1) / 2 * float64(length-1)
		}
		if single {
			x = float64(float32(x))
		}
		if mode == "nearest" {
			return math.RoundToEven(x)
		}
		return x
	}
	return rules{
		infer: func(c *inference) {
			const mostAxes = 8 // the taps of a point multiply with each
			image := c.ranked(0, 3, 2+mostAxes)
			c.out[0].Shape = ir.UnknownShape(len(image))
			grid := c.ranked(1, len(image), len(image))
			agree("the numbers of coordinates and of spatial axes", grid[len(grid)-1], ir.Const(len(image)-2))
			c.setShape(0, slices.Concat(ir.Shape{agree("the batch sizes", image[0], grid[0]), image[1]}, grid[1:len(grid)-1])...)
		},
		run: func(c *call) {
			c.fillOut(0, func(out []float64) {
				image, grid, shape, single := c.doubles(0), c.doubles(1), c.in(0).Shape(), c.in(1).DType() != tensor.Float64
				channels, sizes, plane, points := shape[1], shape[2:], tensor.Count(shape[2:]), tensor.Count(c.outShape(0)[2:])
				c.Pool.For(shape[0]*points, rowGrain(4*channels), func(lo, hi int) {
					var s stencil
					for p := lo; p < hi; p++ {
						s.start(1)
						for axis, length := range sizes { // the grid lists the last axis first
							s.extend(locate(grid[(p+1)*len(sizes)-1-axis], length, single), length, reach, weight, padding)
						}
						for ch := p / points * channels; ch < (p/points+1)*channels; ch++ {
							out[ch*points+p%points] = weighTaps(image[ch*plane:], s.taps)
						}
					}
				})
			})
		},
		factors: func(c *inference) []Factor {
			return []Factor{c.factor("batch", c.shape(0)[0], []int{0, 0}, 0), c.factor("channels", c.shape(0)[1], []int{1}, 1)}
		},
	}
}

func bindAffineGrid(n node) rules {
	corners := n.flag("align_corners", false)
	unit := func(i, length int) float64 {
		if corners {
			return float64(2*i)/float64(max(length-1, 1)) - 1
		}
		return float64(2*i+1)/float64(length) - 1
	}
	return rules{
		infer: func(c *inference) {
			sizes := c.dims(1)
			if len(sizes) != 4 && len(sizes) != 5 {
				failf("its size must have 4 or 5 elements, not %d", len(sizes))
			}
			axes := ir.Const(len(sizes) - 2)
			c.shaped(0, sizes[0], axes, ir.Const(len(sizes)-1))
			c.setShape(0, slices.Concat(sizes[:1], sizes[2:], ir.Shape{axes})...)
		},
		run: func(c *call) {
			c.fillOut(0, func(out []float64) {
				shape, theta := c.outShape(0), c.doubles(0)
				sizes, axes := shape[1:len(shape)-1], len(shape)-2
				for i := range out {
					rest, row := i/axes, theta[(i/(len(out)/shape[0])*axes+i%axes)*(axes+1):]
					out[i] = row[axes]
					for axis, length := range slices.Backward(sizes) {
						out[i], rest = out[i]+row[axes-1-axis]*unit(rest%length, length), rest/length
					}
				}
			})
		},
	}
}

// regionRules returns the rules of an operator that makes a small picture of each region. bin
// prepares one of its elements, and returns the image in the batch and what to do with each channel.
func regionRules(height, width, columns int, bind func(c *call) func(region, y, x int) (image int, pool func(plane []float64) float64)) rules {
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
				images, shape, bin, bins := c.doubles(0), c.in(0).Shape(), bind(c), height*width
				channels, plane := shape[1], shape[2]*shape[3]
				c.Pool.For(len(out)/channels, rowGrain(16*channels), func(lo, hi int) {
					for i := lo; i < hi; i++ {
						image, pool := bin(i/bins, i%bins/width, i%width)
						if image < 0 || image >= shape[0] {
							failf("batch index %d is out of range for a size of %d", image, shape[0])
						}
						for ch := range channels {
							out[(i/bins*channels+ch)*bins+i%bins] = pool(images[(image*channels+ch)*plane:])
						}
					}
				})
			})
		},
		factors: func(c *inference) []Factor { return []Factor{c.factor("channels", c.shape(0)[1], []int{1}, 1)} },
	}
}

const mostSamplingRatio = 64

func bindRoiAlign(n node) rules {
	height, width, ratio := n.int("output_height", 1), n.int("output_width", 1), n.int("sampling_ratio", 0)
	scale, average := n.float("spatial_scale", 1), n.oneOf("mode", "avg", "max") == "avg"
	centred := n.oneOf("coordinate_transformation_mode", "half_pixel", "output_half_pixel") == "half_pixel" && n.Opset >= 16
	if ratio > mostSamplingRatio {
		failf("its sampling_ratio, %d, is over the limit of %d", ratio, mostSamplingRatio)
	}
	// samples returns where one of the bins between two edges is sampled within an axis, and how
	// many samples there are with those outside.
	samples := func(from, to float32, bin, bins, length int) (xs []float64, count int) {
		start, extent := from*scale, max(float32(to*scale)-float32(from*scale), 1)
		if centred {
			start = float32(start) - 0.5
			extent = float32(to*scale) - 0.5 - start
		}
		step, count := float64(extent/float32(bins)), ratio
		if ratio <= 0 {
			count = int(math.Ceil(step))
		}
		const mostSamples = 1 << 12
		if count > mostSamples {
			failf("a region from %v to %v is too large", from, to)
		}
		for i := range count {
			if x := float64(start) + step*(float64(bin)+(float64(i)+0.5)/float64(count)); x >= -1 && x <= float64(length) {
				xs = append(xs, min(max(x, 0), float64(length-1)))
			}
		}
		return xs, max(count, 0)
	}
	return regionRules(height, width, 4, func(c *call) func(region, y, x int) (int, func([]float64) float64) {
		boxes, images, rows, columns := elements[float32](c, c.in(1)), c.indices(2), c.in(0).Shape()[2], c.in(0).Shape()[3]
		return func(region, binY, binX int) (int, func([]float64) float64) {
			var s stencil
			var taps []weighted
			box := boxes[4*region:]
			ys, down := samples(box[1], box[3], binY, height, rows)
			xs, across := samples(box[0], box[2], binX, width, columns)
			for _, y := range ys {
				for _, x := range xs {
					s.start(1)
					s.extend(y, rows, 1, triangle, "")
					s.extend(x, columns, 1, triangle, "")
					taps = append(taps, s.taps...)
				}
			}
			count := down * across
			return int(images[region]), func(plane []float64) (largest float64) {
				if average {
					return weighTaps(plane, taps) / float64(max(count, 1))
				}
				// The standard takes the largest weighted corner, and one of no weight is 0.
				if count > 0 && len(taps) == 4*count {
					largest = math.Inf(-1)
				}
				for _, t := range taps {
					largest = max(largest, t.weight*plane[t.at])
				}
				return largest
			}
		}
	})
}

func bindMaxRoiPool(n node) rules {
	pooled, scale := n.intsOr("pooled_shape", 2, 0), n.float("spatial_scale", 1)
	if slices.Min(pooled) < 1 {
		failf("it needs a positive pooled_shape")
	}
	cover := func(from, to float32, bin, bins, length int) (lo, hi int) {
		start := int(math.Round(float64(from * scale)))
		step := float32(max(int(math.Round(float64(to*scale)))-start+1, 1)) / float32(bins)
		lo, hi = int(float32(bin)*step), int(math.Ceil(float64(float32(bin+1)*step)))
		return min(max(start+lo, 0), length), min(max(start+hi, 0), length)
	}
	return regionRules(pooled[0], pooled[1], 5, func(c *call) func(region, y, x int) (int, func([]float64) float64) {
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
