package standard

import (
	"slices"

	"github.com/onnxsplit/onnxsplit/internal/base/integer"
	"github.com/onnxsplit/onnxsplit/internal/kernel/strided"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops/internal/op"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// The operators that join tensors along an axis, or part one.
func init() {
	op.Register(
		op.Record{Name: "Concat", Since: 1, Inputs: 1, Bind: bindConcat}.InHalf().With(op.Exact|op.Steered),
		op.Record{Name: "Split", Since: 1, Revised: []int{18}, Inputs: 1, Bind: bindSplit}.InHalf().With(op.KeepsRank|op.Selects|op.Steered),
	)
}

func bindConcat(n op.Node) op.Rules {
	axis := n.Int("axis", 1)
	return op.Rules{
		Infer: func(c *op.Inference) { inferConcat(c, axis) },
		Run:   func(c *op.Call) { concatInto(c, c.Out(0), op.AxisOf(axis, c.Out(0).Rank())) },
		Moves: op.EveryInput,
		Factors: func(c *op.Inference) (factors []op.Factor) {
			for i, d := range c.Out[0].Shape {
				if i != op.AxisOf(axis, len(c.Out[0].Shape)) {
					factors = append(factors, c.Factor(op.AxisName(i), d, slices.Repeat([]int{i}, len(c.In)), i))
				}
			}
			return factors
		},
	}
}

func inferConcat(c *op.Inference, axis int) {
	ranked := slices.IndexFunc(c.In, func(in op.Fact) bool { return in.Shape != nil })
	if ranked < 0 {
		return
	}
	shape := ir.UnknownShape(len(c.Shape(ranked)))
	at, total := op.AxisOf(axis, len(shape)), ir.Const(0)
	for i, in := range c.In {
		if in.Shape == nil {
			total = ir.Unknown
			continue
		}
		for j, d := range c.Ranked(i, len(shape), len(shape)) {
			if j != at {
				shape[j] = op.Agree("sizes beside the joined axis", shape[j], d)
			}
		}
		total = total.Add(in.Shape[at])
	}
	c.Out[0].Shape = shape.With(at, total)
}

// concatInto fills out with all inputs, side by side along an axis.
func concatInto(c *op.Call, out *tensor.Tensor, axis int) {
	const rowsPerThread, shortestPiece = 8, 16 // with fewer or shorter ones, a strided copy does better
	rows, length, inner := op.Around(out.Shape(), axis)
	if rows == 1 && out.Len() <= op.Grain || rows >= rowsPerThread*c.Pool.Threads() && length*inner >= shortestPiece*len(c.Inputs) {
		joinRows(c, out, rows)
		return
	}
	start := 0
	for i := range c.Inputs {
		in := c.In(i)
		c.CopyView(out, op.ViewOf(out).Slice(axis, start, in.Shape()[axis], 1), in, op.ViewOf(in))
		start += in.Shape()[axis]
	}
}

// joinRows makes each of so many rows of out from that row of every input, in one parallel loop.
func joinRows(c *op.Call, out *tensor.Tensor, rows int) {
	dst, length := out.Bytes(), len(out.Bytes())/rows
	c.Pool.For(rows, op.RowGrain(out.Len()/rows), func(lo, hi int) {
		start := 0
		for i := range c.Inputs {
			op.MustMatch(out.DType(), c.In(i).DType())
			src := c.In(i).Bytes()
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

func bindSplit(n op.Node) op.Rules {
	if parts := n.Int("num_outputs", len(n.Outputs())); parts != len(n.Outputs()) {
		op.Failf("its num_outputs is %d, but it has %d", parts, len(n.Outputs()))
	}
	s := splitting{axis: n.Int("axis", 0), listed: n.Ints("split"), shorterLast: n.Opset >= 18}
	return op.Rules{Infer: s.infer, Run: op.PickViews, View: s.view, Moves: op.FirstInput, Factors: s.factors, Adapt: s.adapt}
}

// sizes returns the length of each output along the axis.
func (s splitting) sizes(c *op.Inference) ir.Shape {
	if c.Has(1) && c.In[1].DType.IsFloat() { // as at opset 1
		return ir.ShapeOf(c.Ints(1)...)
	} else if c.Has(1) {
		return c.Dims(1)
	}
	if s.listed != nil {
		return ir.ShapeOf(s.listed...)
	}
	whole, parts := c.Shape(0)[op.AxisOf(s.axis, len(c.Shape(0)))], len(c.Out)
	length, ok := whole.Int()
	if !ok {
		return slices.Repeat(ir.Shape{whole.Div(ir.Const(parts))}, parts)
	}
	if length%parts != 0 && !s.shorterLast {
		op.Failf("%d does not split into %d equal parts", length, parts)
	}
	even, each := make(ir.Shape, parts), integer.CeilDiv(length, parts)
	for i := range even {
		even[i] = ir.Const(min(each, max(length-i*each, 0)))
	}
	return even
}

func (s splitting) infer(c *op.Inference) {
	shape := c.Shape(0)
	at, total := op.AxisOf(s.axis, len(shape)), ir.Const(0)
	for i := range c.Out {
		c.Out[i].Shape = shape.With(at, ir.Unknown)
	}
	parts := s.sizes(c)
	if len(parts) != len(c.Out) {
		op.Failf("it has %d sizes for %d outputs", len(parts), len(c.Out))
	}
	for i, d := range parts {
		c.Out[i].Shape[at], total = d, total.Add(d)
	}
	op.Agree("the axis and the sum of its parts", shape[at], total)
}

func (s splitting) view(c *op.Inference, in strided.View, output int) strided.View {
	at, start := op.AxisOf(s.axis, len(in.Dims)), 0
	for _, before := range c.Out[:output] {
		start += op.Size(before.Shape[at])
	}
	return in.Slice(at, start, op.Size(c.Out[output].Shape[at]), 1)
}

// factors include a loop within the longest runs that every output is a whole number of.
func (s splitting) factors(c *op.Inference) []op.Factor {
	factors, at := op.FactorsBeside(c, s.axis), op.AxisOf(s.axis, len(c.Shape(0)))
	parts, ok := s.sizes(c).Ints()
	if !ok || slices.Contains(parts, 0) || !c.Shape(0)[at].IsConst() {
		return factors
	}
	run := integer.GCD(parts...)
	within := c.Factor(op.AxisName(at), ir.Const(run), []int{at})
	within.In[0].Outer = op.Size(c.Shape(0)[at]) / run
	for i, length := range parts {
		within.Out[i] = op.Along{Axis: at, Outer: length / run}
	}
	if len(parts) == 3 && parts[1] == parts[2] {
		factors = append(factors, groupedFactor(c, at, parts[0], parts[1]))
	}
	return append(factors, within)
}

func (s splitting) adapt(p *op.Part) {
	if p.Factor.In[0].Axis != op.AxisOf(s.axis, len(p.Whole.Shape(0))) {
		return
	}
	parts, _ := s.sizes(p.Whole).Ints()
	for i, length := range parts {
		parts[i] = p.Share(length)
	}
	p.Node.SetAttr("num_outputs", nil)
	p.Inputs = p.Inputs[:1]
	p.SetList("split", 1, 13, parts...)
}
