package standard

import (
	"math"
	"slices"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops/internal/op"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// The operators that read an image at a grid of positions, or make such a grid.
func init() {
	op.Register(
		op.Record{Name: "GridSample", Since: 16, Inputs: 2, Bind: bindGridSample}.Taking(gridSampleScratch),
		op.Record{Name: "AffineGrid", Since: 20, Inputs: 2, Bind: bindAffineGrid}.Taking(affineGridScratch),
	)
}

func bindGridSample(n op.Node) op.Rules {
	mode, corners := n.OneOf("mode", "linear", "nearest", "cubic", "bilinear", "bicubic"), n.Flag("align_corners", false)
	padding := op.Choice(n, "padding_mode", "zeros", map[string]padMode{
		"zeros": padConstant, "border": padEdge, "reflection": op.Either(corners, padReflect, padSymmetric),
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
	return op.Rules{
		Infer: func(c *op.Inference) {
			const mostAxes = 8 // the taps of a point multiply with each
			image := c.Ranked(0, 3, 2+mostAxes)
			c.Out[0].Shape = ir.UnknownShape(len(image))
			grid := c.Ranked(1, len(image), len(image))
			op.Agree("the numbers of coordinates and of spatial axes", grid[len(grid)-1], ir.Const(len(image)-2))
			c.SetShape(0, slices.Concat(ir.Shape{op.Agree("the batch sizes", image[0], grid[0]), image[1]}, grid[1:len(grid)-1])...)
		},
		Run: func(c *op.Call) {
			shape, image, grid, single := c.OutShape(0), c.In(0), c.Doubles(1), c.In(1).DType() != tensor.Float64
			sizes, points := image.Shape()[2:], tensor.Count(shape[2:])
			out := c.NewTensor(sampleType(image), shape[0], shape[1], 1, points)
			samplePoints(c, out, image.Reshape(shape[0], shape[1], tensor.Count(sizes)), func(s *stencil, row, point int) {
				s.start(1)
				for axis, length := range sizes { // the grid lists the last axis first
					s.extend(locate(grid[(row*points+point+1)*len(sizes)-1-axis], length, single), length, reach, weight, padding)
				}
			})
			c.SetOut(0, c.Convert(out.Reshape(shape...), image.DType()))
		},
		Factors: func(c *op.Inference) []op.Factor {
			return []op.Factor{c.Factor("batch", c.Shape(0)[0], []int{0, 0}, 0), c.Factor("channels", c.Shape(0)[1], []int{1}, 1)}
		},
	}
}

func bindAffineGrid(n op.Node) op.Rules {
	corners := n.Flag("align_corners", false)
	unit := func(i, length int) float64 {
		if corners {
			return float64(2*i)/float64(max(length-1, 1)) - 1
		}
		return float64(2*i+1)/float64(length) - 1
	}
	return op.Rules{
		Infer: func(c *op.Inference) {
			sizes := c.Dims(1)
			if len(sizes) != 4 && len(sizes) != 5 {
				op.Failf("its size must have 4 or 5 elements, not %d", len(sizes))
			}
			axes := ir.Const(len(sizes) - 2)
			c.Shaped(0, sizes[0], axes, ir.Const(len(sizes)-1))
			c.SetShape(0, slices.Concat(sizes[:1], sizes[2:], ir.Shape{axes})...)
		},
		Run: func(c *op.Call) {
			c.FillOut(0, func(out []float64) {
				shape, theta := c.OutShape(0), c.Doubles(0)
				sizes, axes := shape[1:len(shape)-1], len(shape)-2
				width, units := sizes[axes-1], op.Scratch[float64](sizes[axes-1])
				for i := range units {
					units[i] = unit(i, width)
				}
				c.Pool.For(len(out)/width/axes, op.RowGrain(width*axes), func(lo, hi int) {
					for i := lo * axes; i < hi*axes; i++ { // one coordinate of one line
						rest, row := i/axes, theta[(i/axes/tensor.Count(sizes[:axes-1])*axes+i%axes)*(axes+1):]
						start, line := row[axes], out[i/axes*width*axes+i%axes:]
						for axis, length := range slices.Backward(sizes[:axes-1]) {
							start, rest = start+row[axes-1-axis]*unit(rest%length, length), rest/length
						}
						for x, u := range units {
							line[x*axes] = start + row[0]*u
						}
					}
				})
			})
		},
	}
}
