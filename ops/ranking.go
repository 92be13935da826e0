package ops

import (
	"cmp"
	"math"
	"slices"

	"github.com/onnxsplit/onnxsplit/internal/kernel"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// The operators that weigh the elements along an axis against each other.
func init() {
	register(
		weighing("Softmax", softmax),
		weighing("LogSoftmax", rowFunction(kernel.LogSoftmax, true)),
		weighing("Hardmax", hardmax),
		op{name: "ArgMax", since: 1, inputs: 1, bind: func(n node) rules { return argRules(n, true) }},
		op{name: "ArgMin", since: 1, inputs: 1, bind: func(n node) rules { return argRules(n, false) }},
		op{name: "TopK", since: 1, inputs: 1, bind: bindTopK},
	)
}

// transposed returns t with its axes permuted.
func (c *call) transposed(t *tensor.Tensor, perm ...int) *tensor.Tensor {
	return c.pick(t, viewOf(t).Transpose(perm))
}

// swapLast exchanges an axis with the last, which makes rows of the lines along it, and back.
func (c *call) swapLast(t *tensor.Tensor, axis int) *tensor.Tensor {
	perm := indexRange(0, t.Rank())
	perm[axis], perm[len(perm)-1] = len(perm)-1, axis
	return c.transposed(t, perm...)
}

// eachRow calls visit for the number of each row along the last axis of t, on several threads.
func (c *call) eachRow(t *tensor.Tensor, visit func(row, lo, hi int)) {
	rows, length, _ := around(t.Shape(), t.Rank()-1)
	c.Pool.For(rows, rowGrain(length), func(lo, hi int) {
		for row := lo; row < hi; row++ {
			visit(row, row*length, (row+1)*length)
		}
	})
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
		}, true)
	}}
}

// softmax works along the last axis.
var softmax = rowFunction(kernel.Softmax, false)

func rowFunction(fast func(dst, x []float32), logarithmic bool) func(c *call, x *tensor.Tensor) *tensor.Tensor {
	return func(c *call, x *tensor.Tensor) *tensor.Tensor {
		if x.DType() == tensor.Float64 {
			logs := c.combine(x, minus, c.reduce(folding{op: kernel.ReduceMax}, x, x.Rank()-1))
			c.update(logs, minus, c.reduce(folding{op: kernel.ReduceLogAdd}, logs, x.Rank()-1))
			if logarithmic {
				return logs
			}
			return c.apply(function{exact: math.Exp}, logs)
		}
		out := c.alloc(x.DType(), x.Shape()...)
		dst, src := floats(out), floats(x)
		c.eachRow(x, func(_, lo, hi int) { fast(dst[lo:hi], src[lo:hi]) })
		return out
	}
}

func hardmax(c *call, x *tensor.Tensor) *tensor.Tensor {
	chosen, columns := c.alloc(tensor.Bool, x.Shape()...), positions(0, x.Shape()[x.Rank()-1:])
	loopsOf(columns).compare(c, equalTo, chosen, columns, c.best(ranking{k: 1, largest: true}, x))
	return c.convert(chosen, x.DType())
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

// rankRow collects the elements that beat the worst of the best k so far, and sorts those now and
// then, so that most cost one comparison.
func rankRow[T tensor.Number](r ranking, dst []int64, x []T) {
	const few = 32 // so many are kept in order all the time
	order := func(i, j int64) int {
		if x[i] < x[j] || x[i] > x[j] {
			return either(x[i] > x[j] == r.largest, -1, 1)
		}
		sign := cmp.Compare(x[i], x[j]) // NaN first
		if nan := math.IsNaN(float64(x[i])) || math.IsNaN(float64(x[j])); !nan && r.largest || nan && !r.largest && !r.nanWins {
			sign = -sign
		}
		return cmp.Or(sign, cmp.Compare(i, j)*either(r.lastWins, -1, 1))
	}
	kept, bar, barred := make([]int64, 0, min(2*r.k, len(x))), x[0], false
	for i := 0; i < len(x); i++ {
		if barred {
			if i += losers(x[i:], bar, r.largest); i == len(x) {
				break
			}
		}
		v := x[i]
		if kept = append(kept, int64(i)); r.k <= few {
			for at := len(kept) - 1; at > 0 && (either(r.largest, v > x[kept[at-1]], v < x[kept[at-1]]) || order(kept[at], kept[at-1]) < 0); at-- {
				kept[at], kept[at-1] = kept[at-1], kept[at]
			}
		} else if len(kept) == 2*r.k {
			slices.SortFunc(kept, order)
		}
		if len(kept) == either(r.k <= few, r.k+1, 2*r.k) {
			kept, bar, barred = kept[:r.k], x[kept[r.k-1]], true
		}
	}
	slices.SortFunc(kept, order)
	copy(dst, kept)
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

func argRules(n node, largest bool) rules {
	axis, keep := n.int("axis", 0), n.flag("keepdims", true)
	r := ranking{k: 1, largest: largest, lastWins: n.flag("select_last_index", false), nanWins: true}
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
	}, false)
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
	}, false)
}
