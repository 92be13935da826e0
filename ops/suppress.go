package ops

import (
	"cmp"
	"math"
	"slices"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/tensor"
)

func init() {
	register(op{name: "NonMaxSuppression", since: 10, inputs: 2, bind: bindNonMaxSuppression})
}

// box is the lowest and the highest coordinate on each of two axes.
type box struct{ lo, hi [2]float32 }

func boxOf(v []float32, centred bool) (b box) {
	for i := range 2 {
		if b.lo[i], b.hi[i] = min(v[i], v[2+i]), max(v[i], v[2+i]); centred {
			b.lo[i], b.hi[i] = v[i]-v[2+i]/2, v[i]+v[2+i]/2
		}
	}
	return b
}

func (b box) area() float32 { return float32(max(b.hi[0]-b.lo[0], 0) * max(b.hi[1]-b.lo[1], 0)) }

// overlap is the intersection over the union, and NaN if both are empty.
func (b box) overlap(other box) float32 {
	var both box
	for i := range 2 {
		both.lo[i], both.hi[i] = max(b.lo[i], other.lo[i]), min(b.hi[i], other.hi[i])
	}
	return both.area() / (b.area() + other.area() - both.area())
}

func bindNonMaxSuppression(n node) rules {
	centred := n.flag("center_point_box", false)
	return rules{
		infer: func(c *inference) {
			c.out[0].Type = ir.TensorType(tensor.Int64, ir.Unknown, ir.Const(3))
			scores := c.ranked(1, 3, 3)
			c.shaped(0, scores[0], scores[2], ir.Const(4))
		},
		run: func(c *call) {
			c.inferred()
			boxes, scores, shape := elements[float32](c, c.in(0)), elements[float32](c, c.in(1)), c.in(1).Shape()
			most, limit, least := optional(c, 2, 0), float32(optional(c, 3, 0.0)), float32(optional(c, 4, math.Inf(-1)))
			classes, count := shape[1], shape[2]
			selected := make([][]int64, len(scores)/max(count, 1))
			c.Pool.For(len(selected), rowGrain(count), func(lo, hi int) {
				for row := lo; row < hi; row++ {
					var candidates []int
					var kept []box
					score := scores[row*count:][:count]
					for i, s := range score {
						if s > least || !c.has(4) {
							candidates = append(candidates, i)
						}
					}
					slices.SortFunc(candidates, func(a, b int) int { return cmp.Or(cmp.Compare(score[b], score[a]), a-b) })
					for ; len(candidates) > 0 && len(kept) < most; candidates = candidates[1:] {
						b := boxOf(boxes[4*(row/classes*count+candidates[0]):], centred)
						if !slices.ContainsFunc(kept, func(k box) bool { return k.overlap(b) > limit }) {
							kept, selected[row] = append(kept, b), append(selected[row], int64(row/classes), int64(row%classes), int64(candidates[0]))
						}
					}
				}
			})
			all := slices.Concat(selected...)
			c.setOut(0, tensor.Of(all, len(all)/3, 3))
		},
	}
}

// optional returns an input of one element, or otherwise if it is omitted.
func optional[T int | float64](c *call, i int, otherwise T) T {
	if !c.has(i) {
		return otherwise
	}
	return only[T]("a scalar input", c.inputs[i])
}
