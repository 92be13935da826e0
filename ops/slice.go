package ops

import (
	"math"
	"slices"

	"github.com/onnxsplit/onnxsplit/internal/integer"
	"github.com/onnxsplit/onnxsplit/internal/strided"
	"github.com/onnxsplit/onnxsplit/ir"
)

func init() {
	register(op{name: "Slice", since: 1, inputs: 1, bind: bindSlice})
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
	if last, ok := end.Int(); start == ir.Const(0) && step == ir.Const(1) && (ok && last >= math.MaxInt32 || end.Same(d)) {
		return d
	}
	if last, ok := end.Int(); ok && last < 0 && start.IsConst() && start.AtLeast(0) && step == ir.Const(1) {
		if length := d.Add(end).Sub(start); length.AtLeast(0) {
			return length
		}
	}
	return ir.Unknown
}

// slicing is what a Slice does: each list has an element for each axis that it names.
type slicing struct {
	axes                []int
	starts, ends, steps ir.Shape
}

// sliceInputsSince is the opset from which the lists of a Slice are inputs, not attributes.
const sliceInputsSince = 10

func slicingOf(n node, c *inference) (s slicing) {
	switch {
	case n.Opset < sliceInputsSince:
		s.starts, s.ends = ir.ShapeOf(required[[]int](n, "starts")...), ir.ShapeOf(required[[]int](n, "ends")...)
	case !c.has(1) || !c.has(2):
		failf("it needs starts and ends")
	default:
		s.starts, s.ends = c.dims(1), c.dims(2)
	}
	count := len(s.starts)
	if s.steps = slices.Repeat(ir.Shape{ir.Const(1)}, count); c.has(4) {
		s.steps = c.dims(4)
	}
	listed := n.list("axes", 3, sliceInputsSince)(c)
	if listed == nil {
		listed = indexRange(0, count)
	}
	if len(s.ends) != count || len(s.steps) != count || len(listed) != count {
		failf("its starts, ends, axes and steps differ in length")
	}
	if slices.Contains(s.steps, ir.Const(0)) {
		failf("it has a step of 0")
	}
	for _, axis := range listed {
		s.axes = append(s.axes, axisOf(axis, len(c.shape(0))))
	}
	return s
}

func bindSlice(n node) rules {
	return rules{
		infer: func(c *inference) {
			shape := slices.Clone(c.shape(0))
			c.out[0].Shape = ir.UnknownShape(len(shape))
			s := slicingOf(n, c)
			for i, axis := range s.axes {
				shape[axis] = slicedSize(shape[axis], s.starts[i], s.ends[i], s.steps[i])
			}
			c.out[0].Shape = shape
		},
		run:     pickViews,
		view:    func(c *inference, in strided.View, _ int) strided.View { return slicingOf(n, c).view(in) },
		moves:   firstInput,
		factors: func(c *inference) []Factor { return slicingOf(n, c).factors(c) },
		adapt:   func(p *Part) { slicingOf(n, p.whole).adapt(p) },
	}
}

func (s slicing) view(view strided.View) strided.View {
	for i, axis := range s.axes {
		first, length := sliceSpan(view.Dims[axis], size(s.starts[i]), size(s.ends[i]), size(s.steps[i]))
		view = view.Slice(axis, first, length, size(s.steps[i]))
	}
	return view
}

func (s slicing) factors(c *inference) []Factor {
	factors := factorsBeside(c, s.axes...)
	if len(s.axes) == 1 && s.steps[0] == ir.Const(1) {
		attempt(func() { factors = append(factors, runFactors(c, s.axes[0], size(s.starts[0]), size(s.ends[0]))...) })
	}
	return factors
}

// adapt scales the bounds for a part that was cut along the sliced axis.
func (s slicing) adapt(p *Part) {
	axis := p.Factor.In[0].Axis
	if !slices.Contains(s.axes, axis) {
		return
	}
	first, length := sliceSpan(size(p.whole.shape(0)[axis]), size(s.starts[0]), size(s.ends[0]), 1)
	p.Inputs = p.Inputs[:1]
	p.setList("starts", 1, sliceInputsSince, p.share(first))
	p.setList("ends", 2, sliceInputsSince, p.share(first+length))
	p.setList("axes", 3, sliceInputsSince, axis)
}

// runFactors are the loops within each of several runs of an axis, when a slice takes whole runs: Q
// out of a fused QKV.
func runFactors(c *inference, axis, start, end int) []Factor {
	whole := size(c.shape(0)[axis])
	first, length := sliceSpan(whole, start, end, 1)
	if length == 0 {
		return nil
	}
	run := integer.GCD(whole, first, length)
	f := c.factor(axisName(axis), ir.Const(run), []int{axis}, axis)
	f.In[0].Outer, f.Out[0].Outer = whole/run, length/run
	// The slice may also be Q, K or V of an axis whose K and V are equally long.
	keys := either(first == 0, (whole-length)/2, length)
	if queries := whole - 2*keys; first == 0 && length == queries || first == queries || first == queries+keys {
		return []Factor{f, groupedFactor(c, axis, queries, keys)}
	}
	return []Factor{f}
}

// groupedFactor is the loop of an operator that takes Q, K or V out of an axis in which Q is the longest.
func groupedFactor(c *inference, axis, queries, keys int) Factor {
	if keys == 0 || queries <= keys || queries%keys != 0 {
		return Factor{}
	}
	f := c.factor(axisName(axis), ir.Const(keys), nil, slices.Repeat([]int{axis}, len(c.out))...)
	f.In[0] = groupedQueries(axis, queries/keys)
	return f
}
