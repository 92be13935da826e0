package ops

import "github.com/onnxsplit/onnxsplit/tensor"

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
	c.Pool.For(outer*inner, rowGrain(length), func(lo, hi int) {
		for line := lo; line < hi; line++ {
			total, at := either[T](s.step == times, 1, 0), line/inner*length*inner+line%inner+first
			for range length {
				next := either(s.step == times, total*src[at], total+src[at])
				dst[at], total, at = either(s.exclusive, total, next), next, at+step
			}
		}
	})
}
