package ops

import (
	"slices"

	"github.com/onnxsplit/onnxsplit/internal/integer"
	"github.com/onnxsplit/onnxsplit/internal/strided"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// The operators that join tensors along an axis, or part one.
func init() {
	register(
		op{name: "Concat", since: 1, inputs: 1, bind: bindConcat},
		op{name: "Split", since: 2, inputs: 1, bind: bindSplit},
	)
}

func bindConcat(n node) rules {
	axis := n.int("axis", 1)
	return rules{
		infer: func(c *inference) { inferConcat(c, axis) },
		run:   func(c *call) { c.concat(c.out(0), axisOf(axis, c.out(0).Rank())) },
		moves: everyInput,
		factors: func(c *inference) (factors []Factor) {
			for i, d := range c.out[0].Shape {
				if i != axisOf(axis, len(c.out[0].Shape)) {
					factors = append(factors, c.factor(axisName(i), d, slices.Repeat([]int{i}, len(c.in)), i))
				}
			}
			return factors
		},
	}
}

func inferConcat(c *inference, axis int) {
	ranked := slices.IndexFunc(c.in, func(in Fact) bool { return in.Shape != nil })
	if ranked < 0 {
		return
	}
	shape := ir.UnknownShape(len(c.shape(ranked)))
	at, total := axisOf(axis, len(shape)), ir.Const(0)
	for i, in := range c.in {
		if in.Shape == nil {
			total = ir.Unknown
			continue
		}
		for j, d := range c.ranked(i, len(shape), len(shape)) {
			if j != at {
				shape[j] = agree("sizes beside the joined axis", shape[j], d)
			}
		}
		total = total.Add(in.Shape[at])
	}
	c.out[0].Shape = shape.With(at, total)
}

// concat fills out with all inputs, side by side along an axis.
func (c *call) concat(out *tensor.Tensor, axis int) {
	const rowsPerThread, shortestPiece = 8, 16 // with fewer or shorter ones, a strided copy does better
	if rows, length, inner := around(out.Shape(), axis); rows >= rowsPerThread*c.Pool.Threads() && length*inner >= shortestPiece*len(c.inputs) {
		c.joinRows(out, rows)
		return
	}
	start := 0
	for i := range c.inputs {
		in := c.in(i)
		c.copyView(out, viewOf(out).Slice(axis, start, in.Shape()[axis], 1), in, viewOf(in))
		start += in.Shape()[axis]
	}
}

// joinRows makes each of so many rows of out from that row of every input, in one parallel loop.
func (c *call) joinRows(out *tensor.Tensor, rows int) {
	dst, length := out.Bytes(), len(out.Bytes())/rows
	c.Pool.For(rows, rowGrain(out.Len()/rows), func(lo, hi int) {
		start := 0
		for i := range c.inputs {
			mustMatch(out.DType(), c.in(i).DType())
			src := c.in(i).Bytes()
			n := len(src) / rows
			for row := lo; row < hi; row++ {
				copy(dst[row*length+start:], src[row*n:][:n])
			}
			start += n
		}
	})
}

// splitting holds the attributes of a Split.
type splitting struct {
	axis        int
	listed      []int // the sizes, where they are an attribute
	shorterLast bool  // the last of the equal parts may be smaller
}

func bindSplit(n node) rules {
	s := splitting{axis: n.int("axis", 0), listed: n.ints("split"), shorterLast: n.Opset >= 18}
	return rules{infer: s.infer, run: pickViews, view: s.view, moves: firstInput, factors: s.factors, adapt: s.adapt}
}

// sizes returns the length of each output along the axis.
func (s splitting) sizes(c *inference) ir.Shape {
	if c.has(1) {
		return c.dims(1)
	}
	if s.listed != nil {
		return ir.ShapeOf(s.listed...)
	}
	whole, parts := c.shape(0)[axisOf(s.axis, len(c.shape(0)))], len(c.out)
	length, ok := whole.Int()
	if !ok {
		return slices.Repeat(ir.Shape{whole.Div(ir.Const(parts))}, parts)
	}
	if length%parts != 0 && !s.shorterLast {
		failf("%d does not split into %d equal parts", length, parts)
	}
	even, each := make(ir.Shape, parts), integer.CeilDiv(length, parts)
	for i := range even {
		even[i] = ir.Const(min(each, max(length-i*each, 0)))
	}
	return even
}

func (s splitting) infer(c *inference) {
	shape := c.shape(0)
	at, total := axisOf(s.axis, len(shape)), ir.Const(0)
	for i := range c.out {
		c.out[i].Shape = shape.With(at, ir.Unknown)
	}
	parts := s.sizes(c)
	if len(parts) != len(c.out) {
		failf("it has %d sizes for %d outputs", len(parts), len(c.out))
	}
	for i, d := range parts {
		c.out[i].Shape[at], total = d, total.Add(d)
	}
	agree("the axis and the sum of its parts", shape[at], total)
}

func (s splitting) view(c *inference, in strided.View, output int) strided.View {
	at, start := axisOf(s.axis, len(in.Dims)), 0
	for _, before := range c.out[:output] {
		start += size(before.Shape[at])
	}
	return in.Slice(at, start, size(c.out[output].Shape[at]), 1)
}

// factors include a loop within the longest runs that every output is a whole number of.
func (s splitting) factors(c *inference) []Factor {
	factors, at := factorsBeside(c, s.axis), axisOf(s.axis, len(c.shape(0)))
	parts, ok := s.sizes(c).Ints()
	if !ok || slices.Contains(parts, 0) || !c.shape(0)[at].IsConst() {
		return factors
	}
	run := integer.GCD(parts...)
	within := c.factor(axisName(at), ir.Const(run), []int{at})
	within.In[0].Outer = size(c.shape(0)[at]) / run
	for i, length := range parts {
		within.Out[i] = Along{Axis: at, Outer: length / run}
	}
	if len(parts) == 3 && parts[1] == parts[2] {
		factors = append(factors, groupedFactor(c, at, parts[0], parts[1]))
	}
	return append(factors, within)
}

func (s splitting) adapt(p *Part) {
	if p.Factor.In[0].Axis != axisOf(s.axis, len(p.whole.shape(0))) {
		return
	}
	parts, _ := s.sizes(p.whole).Ints()
	for i, length := range parts {
		parts[i] = p.share(length)
	}
	p.Node.SetAttr("num_outputs", nil)
	p.setList("split", 1, 13, parts...)
}
