package ops

import (
	"slices"

	"github.com/onnxsplit/onnxsplit/internal/kernel"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// The operators that fold axes into one number.
func init() {
	register(
		reducing("ReduceSum", 13, folding{op: kernel.ReduceAdd, symbolic: ir.Dim.Add}),
		reducing("ReduceProd", 18, folding{op: kernel.ReduceMul, symbolic: ir.Dim.Mul}),
		reducing("ReduceMean", 18, averaging),
		reducing("ReduceMax", 18, folding{op: kernel.ReduceMax}),
		reducing("ReduceMin", 18, folding{op: kernel.ReduceMin}),
		reducing("ReduceSumSquare", 18, folding{op: kernel.ReduceSquareAdd}),
		reducing("ReduceLogSumExp", 18, folding{op: kernel.ReduceLogAdd}),
		reducing("ReduceLogSum", 18, folding{op: kernel.ReduceAdd, after: &logarithm}),
		reducing("ReduceL1", 18, normL1),
		reducing("ReduceL2", 18, normL2),
	)
}

// folding is a reduction, with optional functions of each element before and of the result after.
type folding struct {
	op            kernel.ReduceOp
	mean          bool
	before, after *function
	symbolic      func(d, e ir.Dim) ir.Dim
}

var (
	averaging = folding{op: kernel.ReduceAdd, mean: true}
	normL1    = folding{op: kernel.ReduceAdd, before: &absolute}
	normL2    = folding{op: kernel.ReduceSquareAdd, after: &squareRoot}
)

// Reduction returns the axes of its first input that a node with Reduce factors works along, in
// order and at its opset, and whether its outputs keep them. The axes are nil for any other node,
// and where they are not known.
func (f *Facts) Reduction(n *ir.Node) (axes []int, keepDims bool) {
	f.ask(n, func(r rules, c *inference) {
		if r.reduces != nil {
			axes, keepDims = r.reduces(c)
		}
	})
	return axes, keepDims
}

// outputLayout says what the outputs of an operator make of the axes that it works along.
type outputLayout bool

const (
	outputsAlongAxes  outputLayout = true  // they have an element for each of the input's, as in Softmax
	outputsBesideAxes outputLayout = false // they sum those axes up, or pick from them
)

// reducingRules completes the rules of an operator that works along the axes which r.reduces gives.
func reducingRules(r rules, layout outputLayout) rules {
	r.factors = func(c *inference) (factors []Factor) {
		axes, keep := r.reduces(c)
		out := 0
		for axis, d := range c.shape(0) {
			reduced := slices.Contains(axes, axis)
			along := either(reduced && layout == outputsBesideAxes, none, out)
			f := c.factor(axisName(axis), d, []int{axis}, slices.Repeat([]int{along}, len(c.out))...)
			f.Combine = either(reduced, Reduce, Independent)
			if factors = append(factors, f); keep || !reduced {
				out++
			}
		}
		return factors
	}
	return r
}

// reducing returns a Reduce operator whose axes are an input from the opset since on.
func reducing(name string, since int, f folding) op {
	return op{name: name, since: 1, inputs: 1, bind: func(n node) rules {
		listed, keep, noop := n.list("axes", 1, since), n.flag("keepdims", true), n.flag("noop_with_empty_axes", false)
		reduces := func(c *inference) ([]int, bool) {
			if axes := listed(c); len(axes) > 0 || noop {
				return resolveAxes(axes, len(c.shape(0))), keep
			}
			return indexRange(0, len(c.shape(0))), keep
		}
		return reducingRules(rules{
			infer: func(c *inference) {
				if shape := c.shape(0); keep {
					c.out[0].Shape = ir.UnknownShape(len(shape))
				} else if c.has(1) && len(c.dims(1)) > 0 {
					c.out[0].Shape = ir.UnknownShape(max(len(shape)-len(c.dims(1)), 0))
				}
				axes, _ := reduces(c)
				c.out[0].Shape = reducedShape(c.shape(0), axes, keep, ir.Const(1))
				if elems := c.in[0].Elems; f.symbolic != nil && elems != nil && c.out[0].Shape.Count() == ir.Const(1) {
					total := elems[0]
					for _, d := range elems[1:] {
						total = f.symbolic(total, d)
					}
					c.out[0].setDims([]ir.Dim{total})
				}
			},
			run: func(c *call) {
				axes, _ := reduces(c.inferred())
				c.setOut(0, c.reduce(f, c.in(0), axes...).Reshape(c.outShape(0)...))
			},
			widens:  f.before != nil || f.after != nil,
			reduces: reduces,
		}, outputsBesideAxes)
	}}
}

// reduce folds the given axes of x, and keeps them with a size of 1.
func (c *call) reduce(f folding, x *tensor.Tensor, axes ...int) *tensor.Tensor {
	if f.before != nil {
		x = c.apply(*f.before, x)
	}
	r := kernel.Reduction{Op: f.op, Mean: f.mean, Half: halfOf(x.DType())}
	if x.DType() == tensor.Bool {
		r.Op = either(f.op == kernel.ReduceMin, kernel.ReduceAnd, kernel.ReduceOr)
	}
	out := c.alloc(x.DType(), reducedShape(x.Shape(), axes, true, 1)...)
	if x.Len() == 0 { // its other axes may be vast
		x, axes = x.Reshape(out.Len(), 0), []int{1}
	}
	if r.Half != 0 {
		numbers[uint16]{}.reduce(c, r, out, x, axes)
	} else {
		loopsOf(x).reduce(c, r, out, x, axes)
	}
	if f.after != nil {
		return c.apply(*f.after, out)
	}
	return out
}

func (numbers[T]) reduce(c *call, r kernel.Reduction, out, x *tensor.Tensor, axes []int) {
	kernel.Reduce(c.Pool, r, tensor.Data[T](out), tensor.Data[T](x), x.Shape(), axes)
}

func (numbers[T]) reduceList(c *call, r kernel.Reduction, out *tensor.Tensor, parts []*tensor.Tensor) {
	data := make([][]T, len(parts))
	for i, part := range parts {
		data[i] = tensor.Data[T](part)
	}
	kernel.ReduceList(c.Pool, r, tensor.Data[T](out), data)
}
