package ops

import (
	"bytes"
	"cmp"
	"math"

	"github.com/onnxsplit/onnxsplit/internal/kernel"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// The elementwise operators that give booleans, and Where, which reads them.
func init() {
	register(
		comparing("Equal", 1, relation{test: equalTo}),
		comparing("Less", 1, relation{test: below}),
		comparing("LessOrEqual", 12, relation{test: atMost}),
		comparing("Greater", 1, relation{test: below, swapped: true}),
		comparing("GreaterOrEqual", 12, relation{test: atMost, swapped: true}),
		op{name: "Not", since: 1, inputs: 1, bind: is(elementwise(
			func(d []ir.Dim) ir.Dim { return ir.Const(1).Sub(d[0]) },
			func(c *call) {
				mustMatch(c.in(0).DType(), tensor.Bool)
				mapRows(c, c.out(0), c.in(0), negateRow)
			},
		))},
		op{name: "IsNaN", since: 9, inputs: 1, bind: is(predicate(func(c *call, x *tensor.Tensor) {
			loopsOf(x).compare(c, unlike, c.out(0), x, x)
		}))},
		op{name: "IsInf", since: 10, inputs: 1, bind: bindIsInf},
		op{name: "Where", since: 9, inputs: 3, bind: is(whereRules)},
	)
}

type comparison kernel.Relation

const (
	equalTo = comparison(kernel.Equal)
	unlike  = comparison(kernel.Unlike)
	below   = comparison(kernel.Below)
	atMost  = comparison(kernel.AtMost)
)

// relation is a comparison of two operands in their order, or swapped.
type relation struct {
	test    comparison
	swapped bool
}

func comparing(name string, since int, r relation) op {
	o, swapped := r.test, r.swapped
	dtype := func(c *inference) tensor.DType {
		c.sharedType(0, 1)
		return tensor.Bool
	}
	decide := func(d []ir.Dim) ir.Dim { return o.decide(either(swapped, d[0].Sub(d[1]), d[1].Sub(d[0]))) }
	run := func(c *call, out, x, y *tensor.Tensor) {
		if swapped {
			x, y = y, x
		}
		if x.DType() == tensor.String {
			compareAs[string](c, o, out, x, y)
		} else {
			loopsOf(x).compare(c, o, out, x, y)
		}
	}
	return op{name: name, since: since, inputs: 2, bind: func(n node) rules { return pairwise(n, dtype, decide, run) }}
}

// decide compares x with y, given y - x, as far as sizes never being negative settles it.
func (o comparison) decide(gap ir.Dim) ir.Dim {
	opposite := gap.Mul(ir.Const(-1))
	switch {
	case o == equalTo && gap == ir.Const(0), o == below && gap.AtLeast(1), o == atMost && gap.AtLeast(0):
		return ir.Const(1)
	case opposite.AtLeast(1), o == equalTo && gap.AtLeast(1), o == below && opposite.AtLeast(0):
		return ir.Const(0)
	}
	return ir.Unknown
}

func (numbers[T]) compare(c *call, o comparison, out, x, y *tensor.Tensor) {
	if x.DType() != tensor.Float32 {
		compareAs[T](c, o, out, x, y)
		return
	}
	zip(c, out, x, y, func(dst []byte, x, y lane[float32]) { kernel.Relation(o).Compare(dst, vectorLane(x), vectorLane(y)) })
}

func compareAs[T interface {
	tensor.Element
	cmp.Ordered
}](c *call, o comparison, out, x, y *tensor.Tensor) {
	zip(c, out, x, y, func(dst []bool, x, y lane[T]) {
		if o == equalTo && x.step == 1 && y.step == 1 {
			eachDense(dst, x.data, y.data, func(x, y T) bool { return x == y })
			return
		}
		switch o {
		case equalTo:
			eachPair(dst, x, y, func(x, y T) bool { return x == y })
		case unlike:
			eachPair(dst, x, y, func(x, y T) bool { return x != y })
		case below:
			eachPair(dst, x, y, func(x, y T) bool { return x < y })
		case atMost:
			eachPair(dst, x, y, func(x, y T) bool { return x <= y })
		}
	})
}

// allTrue is as long as a row of mapRows.
var allTrue = bytes.Repeat([]byte{1}, 2048)

func negateRow(dst, x []byte) {
	done := kernel.Xor.Bytes(dst[:min(len(dst), len(allTrue))], x, allTrue)
	for i := done; i < len(dst); i++ {
		dst[i] = x[i] ^ 1
	}
}

// predicate returns the rules of a test of each element of a floating type.
func predicate(test func(c *call, x *tensor.Tensor)) rules {
	return rules{
		infer: func(c *inference) {
			c.out[0].DType = tensor.Bool
			sameShape(c)
		},
		run:     func(c *call) { test(c, c.widened(c.in(0))) },
		factors: elementwiseFactors,
	}
}

func bindIsInf(n node) rules {
	positive, negative := n.flag("detect_positive", true), n.flag("detect_negative", true)
	return predicate(func(c *call, x *tensor.Tensor) {
		sought := math.NaN() // which nothing equals
		switch {
		case !x.DType().IsFloat():
			failf("it cannot compute with %v", x.DType())
		case positive && negative:
			x, sought = c.apply(absolute, x), math.Inf(1)
		case positive || negative:
			sought = math.Inf(either(positive, 1, -1))
		}
		loopsOf(x).compare(c, equalTo, c.out(0), x, scalarLike(x, sought))
	})
}

var whereRules = rules{
	infer: func(c *inference) {
		c.out[0].DType = c.sharedType(1, 2)
		inferBroadcast(c, func(d []ir.Dim) ir.Dim {
			if d[0].IsConst() || d[1] == d[2] {
				return either(d[0] == ir.Const(0), d[2], d[1])
			}
			return ir.Unknown
		})
	},
	run: func(c *call) {
		switch c.out(0).DType().Width() {
		case 1:
			where[uint8](c)
		case 2:
			where[uint16](c)
		case 4:
			where[float32](c)
		case 8:
			where[uint64](c)
		default:
			where[complex128](c)
		}
	},
	moves:   func(input int) bool { return input > 0 },
	flops:   func(c *inference) float64 { return count(c.out[0].Shape) },
	factors: elementwiseFactors,
}

func where[T tensor.Element](c *call) {
	out, conditions := tensor.Data[T](c.out(0)), tensor.Data[byte](c.in(0))
	xs, ys := tensor.Data[T](c.in(1)), tensor.Data[T](c.in(2))
	c.walkBroadcast(c.out(0), []*tensor.Tensor{c.in(0), c.in(1), c.in(2)}, func(s stretch) {
		dst, condition, x, y := out[s.at:s.at+s.n], laneOf(s, 0, conditions), laneOf(s, 1, xs), laneOf(s, 2, ys)
		if words, ok := any(dst).([]float32); ok && condition.step == 1 {
			kernel.Select(words, condition.data, vectorLane(any(x).(lane[float32])), vectorLane(any(y).(lane[float32])))
			return
		}
		for i := range dst {
			dst[i] = either(condition.at(i) != 0, x.at(i), y.at(i))
		}
	})
}
