package fuse

import (
	"slices"

	"github.com/onnxsplit/onnxsplit/internal/kernel/strided"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops/internal/op"
	"github.com/onnxsplit/onnxsplit/ops/internal/standard"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// A route is how an operand of a fused kernel comes from one of its inputs, through nodes that only
// choose and arrange elements. The kernel follows it with strides, and copies nothing.
type route struct {
	input  int
	turns  []turn
	inputs []int            // all those of the kernel that it reads
	views  *op.Memo[viewed] // without their data
}

type turn struct {
	bound      *op.Bound
	output     int
	parameters []int // which inputs of the kernel the node's further inputs are
}

func (m *match) route(v *ir.Value) route {
	const longest = 8
	r := route{views: new(op.Memo[viewed])}
	for len(r.turns) < longest {
		n := m.available(v)
		if n == nil || m.bind(n).Rules.View == nil && !n.Is("Reshape", "Unsqueeze", "Squeeze") {
			break
		}
		t := turn{bound: m.bind(n), output: slices.Index(n.Outputs(), v)}
		for _, parameter := range n.Inputs()[1:] {
			t.parameters = append(t.parameters, m.input(parameter))
		}
		r.turns, m.shared, v = append(r.turns, t), append(m.shared, n), n.Input(0)
	}
	slices.Reverse(r.turns)
	r.input = m.input(v)
	r.inputs = []int{r.input}
	for _, t := range r.turns {
		r.inputs = append(r.inputs, t.parameters...)
	}
	return r
}

// viewed is a tensor whose elements are those that a view picks from data. The view has the
// tensor's last two axes, but may count the matrices before them along other axes than its shape.
type viewed struct {
	data  *tensor.Tensor
	view  strided.View
	shape []int
}

func follow(c *op.Call, r route) viewed {
	data, operands := c.In(r.input), op.Permuted(c.Inputs, r.inputs)
	x, recalled := r.views.Recall(operands)
	if recalled {
		return viewed{data, x.view, x.shape}
	}
	x = walk(c, r, wholeOf(data))
	// A parameter that is not short has no content in its key.
	if keys := r.views.Keys(operands); keys != nil && x.data == data && !slices.ContainsFunc(keys[1:], op.OperandKey.IsLong) {
		r.views.Keep(keys, viewed{nil, x.view, x.shape})
	}
	return x
}

// infer applies the shape rule of a turn to its operand's type.
func (t turn) infer(c *op.Call, dtype tensor.DType, from []int) (inferred *op.Inference, shape []int) {
	in := []op.Fact{{Type: ir.Type{DType: dtype, Shape: ir.ShapeOf(from...)}}}
	for _, i := range t.parameters {
		if in = append(in, op.Fact{}); c.Has(i) {
			in[len(in)-1] = op.FactOf(c.Inputs[i])
		}
	}
	inferred = t.bound.Infer(in, nil)
	shape, ok := inferred.Out[t.output].Shape.Ints()
	if !ok {
		op.Failf("a shape does not follow from its operands")
	}
	return inferred, shape
}

// matchShape finds the Shape of a route that copies. If its other readers follow it too, nothing is then copied.
func matchShape(m *match, root *ir.Node) fusedKernel {
	if !root.Is("Shape") || m.bind(root) == nil {
		return nil
	}
	r, last, known := m.route(root.Input(0)), turn{bound: m.bind(root)}, new(op.Memo[*tensor.Tensor])
	if !r.copies() {
		return nil
	}
	return func(c *op.Call) *tensor.Tensor {
		if sizes, recalled := known.Recall(c.Inputs); recalled {
			return sizes
		}
		dtype, shape := c.In(r.input).DType(), c.In(r.input).Shape()
		for _, t := range r.turns {
			_, shape = t.infer(c, dtype, shape)
		}
		inferred, _ := last.infer(c, dtype, shape)
		if keys := known.Keys(c.Inputs); keys != nil && !slices.ContainsFunc(op.Permuted(keys, r.inputs[1:]), op.OperandKey.IsLong) {
			known.Keep(keys, inferred.Out[0].Value)
		}
		return inferred.Out[0].Value
	}
}

// copies reports whether a node of the route would copy its operand if it ran.
func (r route) copies() bool {
	return slices.ContainsFunc(r.turns, func(t turn) bool { return t.bound.Rules.View != nil })
}

func walk(c *op.Call, r route, x viewed) viewed {
	for _, t := range r.turns {
		inferred, shape := t.infer(c, x.data.DType(), x.shape)
		switch rank := len(x.view.Dims); {
		case t.bound.Rules.View == nil:
			x = reshapedTo(c, x, shape)
		case t.bound.Node.Is("Transpose") && exchangesLastAxes(standard.Permutation(t.bound.Node, len(shape))):
			x.view, x.shape = x.view.Transpose(append(op.IndexRange(0, rank-2), rank-1, rank-2)), shape
		default:
			x = regularOf(c, x)
			x.view, x.shape = t.bound.Rules.View(inferred, x.view, t.output), shape
		}
	}
	return x
}

func wholeOf(t *tensor.Tensor) viewed { return viewed{t, op.ViewOf(t), t.Shape()} }

// gatheredOf copies the elements into one piece.
func gatheredOf(c *op.Call, x viewed) viewed {
	return wholeOf(c.Pick(x.data, x.view).Reshape(x.shape...))
}

// regularOf returns x with a view that has its shape.
func regularOf(c *op.Call, x viewed) viewed {
	if slices.Equal(x.view.Dims, x.shape) {
		return x
	}
	return gatheredOf(c, x)
}

func reshapedTo(c *op.Call, x viewed, shape []int) viewed {
	if view, ok := x.view.Reshape(shape); ok {
		return viewed{x.data, view, shape}
	}
	old := x.shape
	if x.shape = shape; min(len(old), len(shape)) >= 2 && slices.Equal(old[len(old)-2:], shape[len(shape)-2:]) {
		return x // as when groups of heads that share their keys become one axis
	}
	return gatheredOf(c, x)
}

func exchangesLastAxes(perm []int) bool {
	n := len(perm)
	return n >= 2 && slices.Equal(perm, append(op.IndexRange(0, n-2), n-1, n-2))
}
