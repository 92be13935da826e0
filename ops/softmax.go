package ops

import (
	"math"

	"github.com/onnxsplit/onnxsplit/internal/kernel"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// The operators that turn the elements along an axis into weights.
func init() {
	register(
		weighing("Softmax", softmax),
		weighing("LogSoftmax", logSoftmax),
		weighing("Hardmax", hardmax),
	)
}

// weighing returns Softmax or a relative. Before opset 13 these take all axes from theirs on as one.
func weighing(name string, weigh func(c *call, rows *tensor.Tensor) *tensor.Tensor) op {
	return op{name: name, since: 1, inputs: 1, bind: func(n node) rules {
		axis := n.int("axis", either(n.Opset < 13, 1, -1))
		reduces := func(c *inference) ([]int, bool) {
			at := axisOf(axis, len(c.shape(0)))
			return indexRange(at, either(n.Opset < 13, len(c.shape(0)), at+1)), true
		}
		return reducingRules(rules{
			infer: sameShape,
			run: func(c *call) {
				x := c.in(0)
				at := axisOf(axis, x.Rank())
				if outer, length, inner := around(x.Shape(), at); n.Opset < 13 {
					x, at = x.Reshape(outer, length*inner), 1
				}
				if x.Len() > 0 {
					x = c.swapLast(weigh(c, c.swapLast(x, at)), at)
				}
				c.setOut(0, x.Reshape(c.in(0).Shape()...))
			},
			widens:  true,
			flops:   func(c *inference) float64 { return 5 * count(c.shape(0)) },
			reduces: reduces,
		}, outputsAlongAxes)
	}}
}

// softmax works along the last axis.
func softmax(c *call, x *tensor.Tensor) *tensor.Tensor {
	if x.DType() == tensor.Float64 {
		return c.apply(function{exact: math.Exp}, logSoftmax(c, x))
	}
	return c.mapLastAxis(x, kernel.Softmax)
}

func logSoftmax(c *call, x *tensor.Tensor) *tensor.Tensor {
	if x.DType() != tensor.Float64 {
		return c.mapLastAxis(x, kernel.LogSoftmax)
	}
	shifted := c.combine(x, minus, c.reduce(folding{op: kernel.ReduceMax}, x, x.Rank()-1))
	return c.update(shifted, minus, c.reduce(folding{op: kernel.ReduceLogAdd}, shifted, x.Rank()-1))
}

// mapLastAxis returns a function of each whole row of a float32 tensor.
func (c *call) mapLastAxis(x *tensor.Tensor, row func(dst, x []float32)) *tensor.Tensor {
	out := c.alloc(x.DType(), x.Shape()...)
	dst, src := floats(out), floats(x)
	c.eachRow(x, func(_, lo, hi int) { row(dst[lo:hi], src[lo:hi]) })
	return out
}

func hardmax(c *call, x *tensor.Tensor) *tensor.Tensor {
	best := tensor.Data[int64](c.best(ranking{k: 1, largest: true}, x))
	out, one := c.alloc(x.DType(), x.Shape()...), scalarLike(x, 1).Bytes()
	c.eachRow(out, func(row, lo, hi int) {
		elements := out.Bytes()[lo*len(one) : hi*len(one)]
		clear(elements)
		copy(elements[int(best[row])*len(one):], one)
	})
	return out
}
