package ops

import (
	"math"
	"slices"

	"github.com/onnxsplit/onnxsplit/internal/integer"
	"github.com/onnxsplit/onnxsplit/internal/strided"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// The operators whose results are strided views of their operands.
func init() {
	register(
		op{name: "Transpose", since: 1, inputs: 1, bind: bindTranspose},
		op{name: "Expand", since: 8, inputs: 2, bind: is(expandRules)},
		op{name: "Slice", since: 1, inputs: 1, bind: bindSlice},
		op{name: "Concat", since: 1, inputs: 1, bind: bindConcat},
		op{name: "Split", since: 2, inputs: 1, bind: bindSplit},
	)
}

func viewOf(t *tensor.Tensor) strided.View { return strided.Dense(t.Shape()) }

// copyView copies the elements of src that from picks to those of dst that to picks.
func (c *call) copyView(dst *tensor.Tensor, to strided.View, src *tensor.Tensor, from strided.View) {
	if dst.DType() != src.DType() {
		failf("it mixes %v and %v", dst.DType(), src.DType())
	}
	strided.Copy(c.Pool, src.DType().Width(), dst.Bytes(), to, src.Bytes(), from)
}

// pick returns the elements of src that a view picks, without a copy if they lie in one piece.
func (c *call) pick(src *tensor.Tensor, from strided.View) *tensor.Tensor {
	if n := from.Count(); n > 0 && from.Contiguous() {
		return src.Span(from.Offset, from.Offset+n).Reshape(from.Dims...)
	}
	dst := c.alloc(src.DType(), from.Dims...)
	c.copyView(dst, viewOf(dst), src, from)
	return dst
}

// pickViews is the kernel of an operator that has a view rule.
func pickViews(c *call) {
	for i := range c.outputs {
		c.outShape(i) // which checks the operands
		c.setOut(i, c.pick(c.in(0), c.bound.rules.view(c.inferred(), viewOf(c.in(0)), i)))
	}
}

// expand fills dst by broadcasting src.
func (c *call) expand(dst, src *tensor.Tensor) {
	c.copyView(dst, viewOf(dst), src, viewOf(src).Broadcast(dst.Shape()))
}

// Permutation returns which axis of its input, of the given rank, each axis of a Transpose's output is.
func Permutation(n *ir.Node, rank int) []int {
	perm := ir.AttrOr[[]int](n, "perm", nil)
	for axis := rank - 1; n.Attr("perm") == nil && axis >= 0; axis-- {
		perm = append(perm, axis)
	}
	return perm
}

func bindTranspose(n node) rules {
	return rules{
		infer: func(c *inference) {
			in := c.shape(0)
			perm, out := Permutation(n.Node, len(in)), make(ir.Shape, len(in))
			if len(perm) != len(in) || slices.Contains(axisSet(perm, len(in)), false) {
				failf("perm %v is not a permutation of %d axes", perm, len(in))
			}
			for i, axis := range perm {
				out[i] = in[axis]
			}
			c.out[0].Shape = out
		},
		run: pickViews,
		view: func(_ *inference, in strided.View, _ int) strided.View {
			return in.Transpose(Permutation(n.Node, len(in.Dims)))
		},
		moves: firstInput,
		factors: func(c *inference) (factors []Factor) {
			for i, axis := range Permutation(n.Node, len(c.shape(0))) {
				factors = append(factors, c.factor(axisName(i), c.shape(0)[axis], []int{axis}, i))
			}
			return factors
		},
	}
}

var expandRules = rules{
	infer: func(c *inference) { c.out[0].Shape = broadcast(c.shape(0), c.dims(1)) },
	run:   pickViews,
	view: func(c *inference, in strided.View, _ int) strided.View {
		shape, _ := c.out[0].Shape.Ints()
		return in.Broadcast(shape)
	},
	moves: firstInput,
	factors: func(c *inference) (factors []Factor) {
		for axis, d := range c.out[0].Shape {
			if at, ok := broadcastAxis(c.shape(0), c.out[0].Shape, axis); ok {
				factors = append(factors, c.factor(axisName(axis), d, []int{at}, axis))
			}
		}
		return factors
	},
	adapt: func(p *Part) { p.setTarget(1) },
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

func bindSlice(n node) rules {
	listedAxes := n.list("axes", 3, 10)
	// bounds returns, for each sliced axis in turn, the axis and its start, end and step.
	bounds := func(c *inference) (axes []int, starts, ends, steps ir.Shape) {
		if n.Opset < 10 {
			starts, ends = ir.ShapeOf(required[[]int](n, "starts")...), ir.ShapeOf(required[[]int](n, "ends")...)
		} else if !c.has(1) || !c.has(2) {
			failf("it needs starts and ends")
		} else {
			starts, ends = c.dims(1), c.dims(2)
		}
		if steps = slices.Repeat(ir.Shape{ir.Const(1)}, len(starts)); c.has(4) {
			steps = c.dims(4)
		}
		listed := listedAxes(c)
		if len(ends) != len(starts) || len(steps) != len(starts) || listed != nil && len(listed) != len(starts) {
			failf("its starts, ends, axes and steps differ in length")
		}
		if slices.Contains(steps, ir.Const(0)) {
			failf("it has a step of 0")
		}
		for i := range starts {
			if listed != nil {
				i = listed[i]
			}
			axes = append(axes, axisOf(i, len(c.shape(0))))
		}
		return axes, starts, ends, steps
	}
	return rules{
		infer: func(c *inference) {
			shape := slices.Clone(c.shape(0))
			c.out[0].Shape = ir.UnknownShape(len(shape))
			axes, starts, ends, steps := bounds(c)
			for i, axis := range axes {
				shape[axis] = slicedSize(shape[axis], starts[i], ends[i], steps[i])
			}
			c.out[0].Shape = shape
		},
		run: pickViews,
		view: func(c *inference, view strided.View, _ int) strided.View {
			axes, starts, ends, steps := bounds(c)
			for i, axis := range axes {
				first, length := sliceSpan(view.Dims[axis], size(starts[i]), size(ends[i]), size(steps[i]))
				view = view.Slice(axis, first, length, size(steps[i]))
			}
			return view
		},
		moves: firstInput,
		factors: func(c *inference) []Factor {
			axes, starts, ends, steps := bounds(c)
			factors := factorsBeside(c, axes...)
			if len(axes) == 1 && steps[0] == ir.Const(1) {
				attempt(func() { factors = append(factors, runFactors(c, axes[0], size(starts[0]), size(ends[0]))...) })
			}
			return factors
		},
		adapt: func(p *Part) {
			axes, starts, ends, _ := bounds(p.whole)
			if axis := p.Factor.In[0].Axis; slices.Contains(axes, axis) {
				first, length := sliceSpan(size(p.whole.shape(0)[axis]), size(starts[0]), size(ends[0]), 1)
				p.Inputs = p.Inputs[:1]
				p.setList("starts", 1, 10, p.share(first))
				p.setList("ends", 2, 10, p.share(first+length))
				p.setList("axes", 3, 10, axis)
			}
		},
	}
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

func bindConcat(n node) rules {
	axis := n.int("axis", 1)
	return rules{
		infer: func(c *inference) {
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
		},
		run: func(c *call) {
			out, start := c.out(0), 0
			at := axisOf(axis, out.Rank())
			if outer, length, inner := around(out.Shape(), at); outer >= 8*c.Pool.Threads() && length*inner >= 16*len(c.inputs) {
				c.joinRows(out, outer)
				return
			}
			for i := range c.inputs {
				in := c.in(i)
				c.copyView(out, viewOf(out).Slice(at, start, in.Shape()[at], 1), in, viewOf(in))
				start += in.Shape()[at]
			}
		},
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

// joinRows makes each of so many rows of out from that row of every input, in one parallel loop.
func (c *call) joinRows(out *tensor.Tensor, rows int) {
	dst, length := out.Bytes(), len(out.Bytes())/rows
	c.Pool.For(rows, rowGrain(out.Len()/rows), func(lo, hi int) {
		start := 0
		for i := range c.inputs {
			if c.in(i).DType() != out.DType() {
				failf("it mixes %v and %v", out.DType(), c.in(i).DType())
			}
			src := c.in(i).Bytes()
			n := len(src) / rows
			for row := lo; row < hi; row++ {
				copy(dst[row*length+start:], src[row*n:][:n])
			}
			start += n
		}
	})
}

func bindSplit(n node) rules {
	axis, listed := n.int("axis", 0), n.ints("split")
	sizes := func(c *inference) ir.Shape {
		if c.has(1) {
			return c.dims(1)
		} else if listed != nil {
			return ir.ShapeOf(listed...)
		}
		whole, parts := c.shape(0)[axisOf(axis, len(c.shape(0)))], len(c.out)
		length, ok := whole.Int()
		if !ok {
			return slices.Repeat(ir.Shape{whole.Div(ir.Const(parts))}, parts)
		}
		if length%parts != 0 && n.Opset < 18 {
			failf("%d does not split into %d equal parts", length, parts)
		}
		even := make(ir.Shape, parts)
		for i, each := 0, (length+parts-1)/parts; i < parts; i++ {
			even[i] = ir.Const(min(each, max(length-i*each, 0)))
		}
		return even
	}
	return rules{
		infer: func(c *inference) {
			shape := c.shape(0)
			at, total := axisOf(axis, len(shape)), ir.Const(0)
			for i := range c.out {
				c.out[i].Shape = shape.With(at, ir.Unknown)
			}
			parts := sizes(c)
			if len(parts) != len(c.out) {
				failf("it has %d sizes for %d outputs", len(parts), len(c.out))
			}
			for i, d := range parts {
				c.out[i].Shape[at], total = d, total.Add(d)
			}
			agree("the axis and the sum of its parts", shape[at], total)
		},
		run: pickViews,
		view: func(c *inference, in strided.View, output int) strided.View {
			at, start := axisOf(axis, len(in.Dims)), 0
			for _, before := range c.out[:output] {
				start += size(before.Shape[at])
			}
			return in.Slice(at, start, size(c.out[output].Shape[at]), 1)
		},
		moves: firstInput,
		factors: func(c *inference) []Factor {
			factors, at := factorsBeside(c, axis), axisOf(axis, len(c.shape(0)))
			parts, ok := sizes(c).Ints()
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
		},
		adapt: func(p *Part) {
			if p.Factor.In[0].Axis == axisOf(axis, len(p.whole.shape(0))) {
				parts, _ := sizes(p.whole).Ints()
				for i, length := range parts {
					parts[i] = p.share(length)
				}
				p.Node.SetAttr("num_outputs", nil)
				p.setList("split", 1, 13, parts...)
			}
		},
	}
}
