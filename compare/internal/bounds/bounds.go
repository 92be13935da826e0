// Package bounds works out the numbers that a value cannot leave, from those of a graph's inputs. Runs show what
// a value does reach, and only this shows what it does not. NaN is not followed.
package bounds

import (
	"math"
	"slices"

	"github.com/onnxsplit/onnxsplit/compare/internal/elements"
	"github.com/onnxsplit/onnxsplit/compare/internal/generate"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
	"github.com/onnxsplit/onnxsplit/tensor"
)

type interval = generate.Range

var (
	anything    = interval{Lo: math.Inf(-1), Hi: math.Inf(1)}
	nonNegative = interval{Hi: math.Inf(1)}
	unit        = interval{Hi: 1}
)

// Bounds answers for the values of one graph and its subgraphs.
type Bounds struct {
	facts  *ops.Facts
	ranges map[string]interval
	known  map[*ir.Value]interval
	depth  int
}

// New takes facts in terms of a graph's open sizes, and ranges by the name of an input or a size.
func New(facts *ops.Facts, ranges map[string]generate.Range) *Bounds {
	return &Bounds{facts: facts, ranges: ranges, known: map[*ir.Value]interval{}}
}

// Of returns a range that holds every element of v, but for rounding.
func (b *Bounds) Of(v *ir.Value) generate.Range {
	const deepest = 256 // by which any bound has long been lost
	if r, ok := b.known[v]; ok {
		return r
	}
	fact, r := b.facts.Of(v), anything
	given, isGiven := b.ranges[v.Name]
	switch n := v.Producer(); {
	case v.Constant() != nil:
		r = extremes(v.Constant().Load())
	case len(fact.Elems) > 0:
		r = b.ofSize(fact.Elems[0])
		for _, d := range fact.Elems[1:] {
			r = hull(r, b.ofSize(d))
		}
	case n == nil && isGiven && v.Graph().Owner() == nil:
		r = given
	case n != nil && (n.Output(0) == v || n.Is("Split")) && b.depth < deepest:
		b.depth++
		r = b.ofNode(n)
		b.depth--
	}
	b.known[v] = inType(r, fact.DType)
	return b.known[v]
}

// inType allows for integers that are rounded, and for those that wrap round.
func inType(r interval, dtype tensor.DType) interval {
	whole := anything
	switch {
	case dtype == tensor.Bool:
		whole = unit
	case dtype.IsInt() && dtype.IsSigned():
		whole = interval{Lo: -math.Ldexp(1, dtype.Bits()-1), Hi: math.Ldexp(1, dtype.Bits()-1) - 1}
	case dtype.IsInt():
		whole = interval{Hi: math.Ldexp(1, dtype.Bits()) - 1}
	}
	if dtype.IsInt() {
		r = interval{Lo: math.Floor(r.Lo), Hi: math.Ceil(r.Hi)}
	}
	if dtype == tensor.Int64 && r.Lo <= r.Hi || whole.Has(r.Lo) && whole.Has(r.Hi) { // no size gets to the end of an int64
		return r
	}
	return whole
}

func (b *Bounds) ofSize(d ir.Dim) interval {
	if d == ir.Unknown {
		return anything
	}
	terms, plus := d.Terms()
	sum := point(float64(plus))
	for _, t := range terms {
		product := point(float64(t.Times))
		for _, a := range t.Atoms {
			r, isGiven := b.ranges[a.Symbol]
			switch {
			case a.IsSymbol() && !isGiven:
				r = nonNegative
			case a.IsSymbol():
			case a.Divisor > 0:
				r = rising(b.ofSize(a.Of), func(x float64) float64 { return math.Floor(x / float64(a.Divisor)) })
			default:
				r = larger(b.ofSize(a.Of), point(0))
			}
			product = times(product, r)
		}
		sum = add(sum, product)
	}
	return sum
}

// functions never fall.
var functions = map[string]func(float64) float64{
	"Ceil": math.Ceil, "Erf": math.Erf, "Exp": math.Exp, "Floor": math.Floor, "Round": math.RoundToEven, "Tanh": math.Tanh,
	"Log":     func(x float64) float64 { return math.Log(max(x, 0)) },
	"Relu":    func(x float64) float64 { return max(x, 0) },
	"Sigmoid": func(x float64) float64 { return 1 / (1 + math.Exp(-x)) },
	"Sqrt":    func(x float64) float64 { return math.Sqrt(max(x, 0)) },
}

// combiners give the range of an operator's result from those of two operands.
var combiners = map[string]func(x, y interval) interval{
	"Add": add, "Sum": add, "Mul": times, "Concat": hull, "Max": larger, "Or": larger, "Min": smaller, "And": smaller,
	"Sub": func(x, y interval) interval { return add(x, negated(y)) },
	"Div": func(x, y interval) interval {
		if y.Has(0) {
			return anything
		}
		return times(x, interval{Lo: 1 / y.Hi, Hi: 1 / y.Lo})
	},
	"Less":           func(x, y interval) interval { return answer(x.Hi < y.Lo, x.Lo >= y.Hi) },
	"LessOrEqual":    func(x, y interval) interval { return answer(x.Hi <= y.Lo, x.Lo > y.Hi) },
	"Greater":        func(x, y interval) interval { return answer(x.Lo > y.Hi, x.Hi <= y.Lo) },
	"GreaterOrEqual": func(x, y interval) interval { return answer(x.Lo >= y.Hi, x.Hi < y.Lo) },
	"Equal":          func(x, y interval) interval { return answer(x == y && x.Lo == x.Hi, x.Hi < y.Lo || y.Hi < x.Lo) },
}

func (b *Bounds) ofNode(n *ir.Node) interval {
	in := func(i int, otherwise interval) interval {
		if n.Input(i) == nil {
			return otherwise
		}
		return b.Of(n.Input(i))
	}
	switch {
	case n.Domain != "" || n.Input(0) == nil:
	case functions[n.Op] != nil:
		return rising(in(0, anything), functions[n.Op])
	case combiners[n.Op] != nil:
		r := in(0, anything)
		for i := 1; i < len(n.Inputs()); i++ {
			r = combiners[n.Op](r, in(i, anything))
		}
		return r
	case n.Is("Where"):
		return hull(in(1, anything), in(2, anything))
	case n.Is("Clip") && len(n.Attrs) == 0:
		return smaller(larger(in(0, anything), in(1, point(anything.Lo))), in(2, point(anything.Hi)))
	case n.Is("Range") && in(2, anything).Lo > 0 && b.facts.Of(n.Output(0)).DType.IsInt():
		return interval{Lo: in(0, anything).Lo, Hi: max(in(1, anything).Hi-1, in(0, anything).Lo)}
	case n.Is("CumSum") && in(1, anything).Lo == in(1, anything).Hi && n.Input(1).Constant() != nil:
		return times(in(0, anything), hull(point(0), b.length(n.Input(0), int(in(1, anything).Lo))))
	case n.Is("ArgMax", "ArgMin"):
		return hull(point(0), add(b.length(n.Input(0), ir.AttrOr(n, "axis", 0)), point(-1)))
	case n.Is("Neg"):
		return negated(in(0, anything))
	case n.Is("Not"):
		return add(point(1), negated(in(0, anything)))
	case n.Is("Abs"):
		return larger(point(0), larger(in(0, anything), negated(in(0, anything))))
	case n.Is("Softmax", "HardSigmoid"):
		return unit
	case n.Is("Sin", "Cos", "Sign"):
		return around(1)
	case n.Is("Cast") && b.facts.Of(n.Output(0)).DType == tensor.Bool:
		return answer(!in(0, anything).Has(0), in(0, anything) == point(0))
	case n.Is("Cast", "Identity", "ReduceMax", "ReduceMean", "ReduceMin"), ops.Has(n, ops.Selects):
		return in(0, anything)
	case ops.Has(n, ops.Pools): // whose padding may count
		return hull(in(0, anything), point(0))
	case n.Is("LayerNormalization") && ir.AttrOr(n, "axis", -1) == -1:
		if shape := b.facts.Of(n.Input(0)).Shape; len(shape) > 0 {
			return add(times(around(math.Sqrt(b.ofSize(shape[len(shape)-1]).Hi)), in(1, anything)), in(2, point(0)))
		}
	case n.Is("MatMul", "Gemm", "Conv") && n.Input(1).Constant() != nil:
		alpha, beta := point(float64(ir.AttrOr[float32](n, "alpha", 1))), point(float64(ir.AttrOr[float32](n, "beta", 1)))
		return add(times(alpha, times(in(0, anything), around(gain(n)))), times(beta, in(2, point(0))))
	case ops.Has(n, ops.NonNegative):
		return nonNegative
	}
	return anything
}

// length returns the range of the size of an axis.
func (b *Bounds) length(v *ir.Value, axis int) interval {
	if shape := b.facts.Of(v).Shape; max(axis, -axis-1) < len(shape) {
		return b.ofSize(shape[(axis+len(shape))%len(shape)])
	}
	return anything
}

// gain returns the largest sum of the magnitudes of the weights that make one element of a product.
func gain(n *ir.Node) float64 {
	w := n.Input(1).Constant()
	if len(w.Shape()) < 2 || w.Len() == 0 {
		return math.Inf(1)
	}
	sums, run := make([]float64, w.Shape()[len(w.Shape())-1]), 1
	if n.Is("Conv") || ir.AttrOr(n, "transB", 0) != 0 {
		sums, run = make([]float64, w.Shape()[0]), w.Len()/w.Shape()[0]
	}
	elements.InBlocks(nil, w.Load(), func(at int, block []float64) {
		for i, x := range block {
			sums[(at+i)/run%len(sums)] += math.Abs(x)
		}
	})
	return slices.Max(sums)
}

func extremes(t *tensor.Tensor) interval {
	if t = elements.Flatten(t); t.Len() == 0 || t.DType() == tensor.String {
		return anything
	}
	lo, hi := elements.Extremes(t)
	return interval{Lo: lo, Hi: hi}
}

func point(x float64) interval       { return interval{Lo: x, Hi: x} }
func around(x float64) interval      { return interval{Lo: -x, Hi: x} }
func negated(x interval) interval    { return interval{Lo: -x.Hi, Hi: -x.Lo} }
func add(x, y interval) interval     { return interval{Lo: x.Lo + y.Lo, Hi: x.Hi + y.Hi} }
func hull(x, y interval) interval    { return interval{Lo: min(x.Lo, y.Lo), Hi: max(x.Hi, y.Hi)} }
func larger(x, y interval) interval  { return interval{Lo: max(x.Lo, y.Lo), Hi: max(x.Hi, y.Hi)} }
func smaller(x, y interval) interval { return interval{Lo: min(x.Lo, y.Lo), Hi: min(x.Hi, y.Hi)} }

func rising(x interval, f func(float64) float64) interval { return interval{Lo: f(x.Lo), Hi: f(x.Hi)} }

func times(x, y interval) interval {
	corner := func(p, q float64) interval {
		if p == 0 || q == 0 { // an infinite bound is only approached
			return point(0)
		}
		return point(p * q)
	}
	return hull(hull(corner(x.Lo, y.Lo), corner(x.Lo, y.Hi)), hull(corner(x.Hi, y.Lo), corner(x.Hi, y.Hi)))
}

// answer is the range of a test that always holds, or never does, or neither.
func answer(always, never bool) interval {
	if always {
		return point(1)
	} else if never {
		return point(0)
	}
	return unit
}
