package ops

import (
	"math"
	"slices"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// The operators that read an image at a grid of positions, or make such a grid.
func init() {
	register(
		op{name: "GridSample", since: 16, inputs: 2, bind: bindGridSample},
		op{name: "AffineGrid", since: 20, inputs: 2, bind: bindAffineGrid},
	)
}

func bindGridSample(n node) rules {
	mode, corners := n.oneOf("mode", "linear", "nearest", "cubic", "bilinear", "bicubic"), n.flag("align_corners", false)
	padding := choice(n, "padding_mode", "zeros", map[string]padMode{
		"zeros": padConstant, "border": padEdge, "reflection": either(corners, padReflect, padSymmetric),
	})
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
