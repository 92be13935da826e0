package ops

import (
	"cmp"
	"slices"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// The operators that pick the largest or smallest elements along an axis.
func init() {
	register(
		op{name: "ArgMax", since: 1, inputs: 1, bind: bindArg},
		op{name: "ArgMin", since: 1, inputs: 1, bind: bindArg},
		op{name: "TopK", since: 1, inputs: 1, bind: bindTopK},
	)
}

// ranking picks the k best elements of a row, best first. NaN counts as best for ArgMax and ArgMin,
// as in NumPy, and as the largest number otherwise.
type ranking struct {
	k                 int
	largest           bool
	lastWins, nanWins bool // lastWins is for ties
}

// best returns the indices of the best elements along the last axis of x.
func (c *call) best(r ranking, x *tensor.Tensor) *tensor.Tensor {
	last := x.Rank() - 1
	if r.k > x.Shape()[last] {
		failf("it cannot pick %d of %d elements", r.k, x.Shape()[last])
	}
	indices := c.alloc(tensor.Int64, append(slices.Clone(x.Shape()[:last]), r.k)...)
	if r.k > 0 {
		loopsOf(x).rank(c, r, indices, x)
	}
	return indices
}

func (numbers[T]) rank(c *call, r ranking, indices, x *tensor.Tensor) {
	dst, src := tensor.Data[int64](indices), tensor.Data[T](x)
	c.eachRow(x, func(row, lo, hi int) { rankRow(r, dst[row*r.k:][:r.k], src[lo:hi]) })
}

// rankRow fills dst with the positions of the best elements of x. It collects those that beat the
// worst of the best k so far, and sorts them now and then, so that most cost one comparison.
func rankRow[T tensor.Number](r ranking, dst []int64, x []T) {
	const few = 32 // so many are kept in order all the time
	order := func(i, j int64) int { return rankOrder(r, x, i, j) }
	room := either(r.k <= few, r.k+1, 2*r.k)
	kept := make([]int64, 0, min(room, len(x)))
	for i := 0; i < len(x); i++ {
		if kept = append(kept, int64(i)); r.k <= few {
			placeLast(r, x, kept)
		} else if len(kept) == room {
			slices.SortFunc(kept, order)
		}
		if len(kept) == room {
			kept = kept[:r.k]
		}
		if i+1 >= room {
			i += losers(x[i+1:], x[kept[r.k-1]], r.largest)
		}
	}
	if r.k > few {
		slices.SortFunc(kept, order)
	}
	copy(dst, kept)
}

// placeLast moves the last of some positions to its place among the others, which are in order.
func placeLast[T tensor.Number](r ranking, x []T, kept []int64) {
	at := len(kept) - 1
	last, v := kept[at], x[kept[at]]
	for ; at > 0; at-- {
		other := x[kept[at-1]]
		better, worse := either(r.largest, v > other, v < other), either(r.largest, v < other, v > other)
		if !better && (worse || rankOrder(r, x, last, kept[at-1]) > 0) {
			break
		}
		kept[at] = kept[at-1]
	}
	kept[at] = last
}

// rankOrder is negative if x[i] is better than x[j], and positive otherwise.
func rankOrder[T tensor.Number](r ranking, x []T, i, j int64) int {
	a, b := x[i], x[j]
	if a < b || a > b {
		return either(a > b == r.largest, -1, 1)
	}
	nanFirst := cmp.Compare(a, b) // 0 unless just one is NaN
	return cmp.Or(either(r.largest || r.nanWins, nanFirst, -nanFirst), cmp.Compare(i, j)*either(r.lastWins, -1, 1))
}

// losers counts the leading elements that are worse than bar. Inlined, its loops would spill registers.
//
//go:noinline
func losers[T tensor.Number](x []T, bar T, largest bool) (n int) {
	if largest {
		for n < len(x) && x[n] < bar {
			n++
		}
		return n
	}
	for n < len(x) && x[n] > bar {
		n++
	}
	return n
}

// bindArg binds ArgMax and ArgMin.
func bindArg(n node) rules {
	axis, keep := n.int("axis", 0), n.flag("keepdims", true)
	r := ranking{k: 1, largest: n.Op == "ArgMax", lastWins: n.flag("select_last_index", false), nanWins: true}
	reduces := func(c *inference) ([]int, bool) { return []int{axisOf(axis, len(c.shape(0)))}, keep }
	return reducingRules(rules{
		infer: func(c *inference) {
			c.out[0].DType = tensor.Int64
			axes, _ := reduces(c)
			c.out[0].Shape = reducedShape(c.shape(0), axes, keep, ir.Const(1))
		},
		run: func(c *call) {
			at := axisOf(axis, c.in(0).Rank())
			c.setOut(0, c.swapLast(c.best(r, c.swapLast(c.in(0), at)), at).Reshape(c.outShape(0)...))
		},
		widens:  true,
		reduces: reduces,
	}, outputsBesideAxes)
}

// bindTopK sorts the results even where the node leaves their order open.
func bindTopK(n node) rules {
	axis, largest := n.int("axis", -1), n.flag("largest", true)
	return reducingRules(rules{
		infer: func(c *inference) {
			c.setDType(1, tensor.Int64)
			shape, k := c.shape(0), ir.Unknown
			if n.Opset < 10 {
				k = ir.Const(required[int](n, "k"))
			} else if !c.has(1) {
				failf("it needs K")
			} else if dims := c.in[1].Dims(); len(dims) == 1 {
				k = dims[0]
			}
			for i := range c.out {
				c.out[i].Shape = shape.With(axisOf(axis, len(shape)), k)
			}
		},
		run: func(c *call) {
			at := axisOf(axis, c.in(0).Rank())
			indices := c.swapLast(c.best(ranking{k: c.outShape(0)[at], largest: largest}, c.widened(c.swapLast(c.in(0), at))), at)
			c.setOut(0, c.eval("GatherElements", ir.Attrs("axis", at), c.in(0), indices))
			c.setOut(1, indices)
		},
		reduces: func(c *inference) ([]int, bool) { return []int{axisOf(axis, len(c.shape(0)))}, true },
	}, outputsBesideAxes)
}
