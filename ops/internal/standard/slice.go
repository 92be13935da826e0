package standard

import (
	"math"
	"slices"

	"github.com/onnxsplit/onnxsplit/internal/base/integer"
	"github.com/onnxsplit/onnxsplit/internal/kernel/strided"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops/internal/op"
)

func init() {
	op.Register(op.Record{Name: "Slice", Since: 1, Inputs: 1, Bind: bindSlice}.InHalf().With(op.KeepsRank | op.Selects))
}

// sliceSpan clamps a slice of an axis as ONNX does, and returns its first index and its length.
func sliceSpan(size, start, end, step int) (first, length int) {
	if start < 0 {
		start += size
	}
	if end < 0 {
		end += size
	}
	if step > 0 {
		first = min(max(start, 0), size)
		length = min(max(end, 0), size) - first
	} else {
		first = min(max(start, 0), size-1)
		length = first - min(max(end, -1), size-1)
	}
	if length <= 0 {
		return 0, 0
	}
	return first, 1 + max((length-1)/step, -((length-1)/step))
}

// slicedSize is sliceSpan's length for sizes and bounds that may be symbolic.
func slicedSize(d, start, end, step ir.Dim) ir.Dim {
	if known, ok := (ir.Shape{d, start, end, step}).Ints(); ok {
		_, length := sliceSpan(known[0], known[1], known[2], known[3])
		return ir.Const(length)
	}
	by, ok := step.Int()
	if !ok || by < 1 || by > maxStep {
		return ir.Unknown
	}
	clamped := func(bound ir.Dim) ir.Dim {
		switch {
		case bound.AtLeast(math.MaxInt32) || bound.Same(d):
			return d
		case bound.AtLeast(0):
			return bound.Min(d)
		case bound.Times(-1).AtLeast(1):
			return bound.Add(d).Max(ir.Const(0))
		}
		return ir.Unknown
	}
	return clamped(end).Sub(clamped(start)).Max(ir.Const(0)).CeilDiv(by)
}

// slicing is what a Slice does: each list has an element for each axis that it names.
type slicing struct {
	axes                []int
	starts, ends, steps ir.Shape
}

// sliceInputsSince is the opset from which the lists of a Slice are inputs, not attributes.
const sliceInputsSince = 10

func slicingOf(n op.Node, c *op.Inference) (s slicing) {
	switch {
	case n.Opset < sliceInputsSince:
		s.starts, s.ends = ir.ShapeOf(op.Required[[]int](n, "starts")...), ir.ShapeOf(op.Required[[]int](n, "ends")...)
	case !c.Has(1) || !c.Has(2):
		op.Failf("it needs starts and ends")
	default:
		s.starts, s.ends = c.Dims(1), c.Dims(2)
	}
	count := len(s.starts)
	if s.steps = slices.Repeat(ir.Shape{ir.Const(1)}, count); c.Has(4) {
		s.steps = c.Dims(4)
	}
	listed := n.IntsOrInput("axes", 3, sliceInputsSince)(c)
	if listed == nil {
		listed = op.IndexRange(0, count)
	}
	if len(s.ends) != count || len(s.steps) != count || len(listed) != count {
		op.Failf("its starts, ends, axes and steps differ in length")
	}
	if slices.Contains(s.steps, ir.Const(0)) {
		op.Failf("it has a step of 0")
	}
	for _, axis := range listed {
		s.axes = append(s.axes, op.AxisOf(axis, len(c.Shape(0))))
	}
	return s
}

func bindSlice(n op.Node) op.Rules {
	n.Uses("starts", "ends", "axes")
	return op.Rules{
		Infer: func(c *op.Inference) {
			shape := slices.Clone(c.Shape(0))
			c.Out[0].Shape = ir.UnknownShape(len(shape))
			s := slicingOf(n, c)
			for i, axis := range s.axes {
				shape[axis] = slicedSize(shape[axis], s.starts[i], s.ends[i], s.steps[i])
			}
			c.Out[0].Shape = shape
		},
		Run:     op.PickViews,
		View:    func(c *op.Inference, in strided.View, _ int) strided.View { return slicingOf(n, c).view(in) },
		Moves:   op.FirstInput,
		Factors: func(c *op.Inference) []op.Factor { return slicingOf(n, c).factors(c) },
		Adapt:   func(p *op.Part) { slicingOf(n, p.Whole).adapt(p) },
	}
}

func (s slicing) view(view strided.View) strided.View {
	for i, axis := range s.axes {
		first, length := sliceSpan(view.Dims[axis], op.Size(s.starts[i]), op.Size(s.ends[i]), op.Size(s.steps[i]))
		view = view.Slice(axis, first, length, op.Size(s.steps[i]))
	}
	return view
}

func (s slicing) factors(c *op.Inference) []op.Factor {
	factors := op.FactorsBeside(c, s.axes...)
	if len(s.axes) == 1 && s.steps[0] == ir.Const(1) {
		op.Attempt(func() {
			factors = append(factors, runFactors(c, s.axes[0], op.Size(s.starts[0]), op.Size(s.ends[0]))...)
		})
	} else if len(s.axes) == 1 && s.steps[0].AtLeast(2) {
		op.Attempt(func() { factors = append(factors, s.strideFactor(c)) })
	}
	for i, axis := range s.axes { // bounds that keep their distance from the ends
		bounds, known := ir.Shape{s.starts[i], s.ends[i], s.steps[i]}.Ints()
		toEnd := known && (bounds[1] >= math.MaxInt32 || s.ends[i].Sub(c.Shape(0)[axis]).AtLeast(0))
		if known && bounds[0] >= 0 && bounds[0] <= maxStep && (bounds[1] < 0 || toEnd) && bounds[2] > 0 && bounds[2] <= maxStep {
			factors = append(factors, c.Sliding(axis, op.Window{Up: 1, Down: bounds[2], Before: -bounds[0], After: bounds[0]}))
		}
	}
	return factors
}

// strideFactor is the loop of a slice that takes one element of every few, as it takes an interleaved gate.
func (s slicing) strideFactor(c *op.Inference) op.Factor {
	axis, step := s.axes[0], op.Size(s.steps[0])
	whole := op.Size(c.Shape(0)[axis])
	if _, length := sliceSpan(whole, op.Size(s.starts[0]), op.Size(s.ends[0]), step); length*step == whole {
		return c.Factor(op.AxisName(axis), ir.Const(length), []int{axis}, axis)
	}
	return op.Factor{}
}

// adapt scales the bounds for a part that was cut along the sliced axis.
func (s slicing) adapt(p *op.Part) {
	axis := p.Factor.In[0].Axis
	if !slices.Contains(s.axes, axis) || p.Factor.Window != nil {
		return
	}
	whole := op.Size(p.Whole.Shape(0)[axis])
	first, length := sliceSpan(whole, op.Size(s.starts[0]), op.Size(s.ends[0]), 1)
	if s.steps[0] != ir.Const(1) {
		p.SetList("starts", 1, sliceInputsSince, first)
		p.SetList("ends", 2, sliceInputsSince, p.Share(whole))
		return
	}
	p.Inputs = p.Inputs[:1]
	p.SetList("starts", 1, sliceInputsSince, p.Share(first))
	p.SetList("ends", 2, sliceInputsSince, p.Share(first+length))
	p.SetList("axes", 3, sliceInputsSince, axis)
}

// runFactors are the loops within each of several runs of an axis, when a slice takes whole runs: Q
// out of a fused QKV.
func runFactors(c *op.Inference, axis, start, end int) []op.Factor {
	whole := op.Size(c.Shape(0)[axis])
	first, length := sliceSpan(whole, start, end, 1)
	if length == 0 {
		return nil
	}
	run := integer.GCD(whole, first, length)
	f := c.Factor(op.AxisName(axis), ir.Const(run), []int{axis}, axis)
	f.In[0].Outer, f.Out[0].Outer = whole/run, length/run
	// The slice may also be Q, K or V of an axis whose K and V are equally long.
	keys := op.Either(first == 0, (whole-length)/2, length)
	if queries := whole - 2*keys; first == 0 && length == queries || first == queries || first == queries+keys {
		return []op.Factor{f, groupedFactor(c, axis, queries, keys)}
	}
	return []op.Factor{f}
}

// groupedFactor is the loop of an operator that takes Q, K or V out of an axis in which Q is the longest.
func groupedFactor(c *op.Inference, axis, queries, keys int) op.Factor {
	if keys == 0 || queries <= keys || queries%keys != 0 {
		return op.Factor{}
	}
	f := c.Factor(op.AxisName(axis), ir.Const(keys), nil, slices.Repeat([]int{axis}, len(c.Out))...)
	f.In[0] = op.GroupedQueries(axis, queries/keys)
	return f
}
