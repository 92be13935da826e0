package ops

import (
	"slices"

	"github.com/onnxsplit/onnxsplit/tensor"
)

// The operators that keep running totals along an axis.
func init() {
	register(
		op{name: "CumSum", since: 11, inputs: 2, bind: func(n node) rules { return runningRules(n, plus) }},
		op{name: "CumProd", since: 26, inputs: 2, bind: func(n node) rules { return runningRules(n, times) }},
	)
}

// running is a running sum or product.
type running struct {
	step               operation
	exclusive, reverse bool
}

func runningRules(n node, step operation) rules {
	s := running{step, n.flag("exclusive", false), n.flag("reverse", false)}
	return rules{
		infer: sameShape,
		run: func(c *call) {
			loopsOf(c.in(0)).accumulate(c, s, c.out(0), c.in(0), axisOf(only[int]("the axis", c.in(1)), c.in(0).Rank()))
		},
		widens:  true,
		factors: func(c *inference) []Factor { return factorsBeside(c, only[int]("the axis", c.value(1))) },
	}
}

func (numbers[T]) accumulate(c *call, s running, out, x *tensor.Tensor, axis int) {
	outer, length, inner := around(x.Shape(), axis)
	dst, src := tensor.Data[T](out), tensor.Data[T](x)
	first, step := either(s.reverse, (length-1)*inner, 0), either(s.reverse, -inner, inner)
	c.Pool.For(outer*inner, max(rowGrain(length), min(inner, shortestRun)), func(lo, hi int) {
		for line := lo; line < hi; {
			at, neighbours := line/inner*length*inner+line%inner+first, min(inner-line%inner, hi-line)
			if inner == 1 {
				accumulateLine(s, dst, src, at, step, length)
			} else {
				accumulateLines(s, dst, src, at, step, length, neighbours)
			}
			line += neighbours
		}
	})
}

// shortestRun is the fewest neighbouring lines that a thread takes, so that it reads memory in long runs.
const shortestRun = 1024

// accumulateLine does length elements, from at on and step apart.
func accumulateLine[T tensor.Number](s running, dst, src []T, at, step, length int) {
	total := either[T](s.step == times, 1, 0)
	for range length {
		next := either(s.step == times, total*src[at], total+src[at])
		dst[at], total, at = either(s.exclusive, total, next), next, at+step
	}
}

// accumulateLines is accumulateLine for n lines that lie side by side.
func accumulateLines[T tensor.Number](s running, dst, src []T, at, step, length, n int) {
	totals := slices.Repeat([]T{either[T](s.step == times, 1, 0)}, n)
	if s.exclusive { // each row then holds what an inclusive total has one step earlier
		copy(dst[at:], totals)
		length--
	}
	for range length {
		next := dst[at+either(s.exclusive, step, 0):][:n]
		if single, ok := any(next).([]float32); ok {
			vectorised[s.step].Rows(single, any(totals).([]float32), any(src[at:]).([]float32))
		} else {
			combineRow(s.step, next, lane[T]{totals, 1}, lane[T]{src[at:], 1})
		}
		totals, at = next, at+step
	}
}
