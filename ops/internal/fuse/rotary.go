package fuse

import (
	"slices"

	"github.com/onnxsplit/onnxsplit/internal/kernel"
	"github.com/onnxsplit/onnxsplit/internal/kernel/strided"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops/internal/op"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// matchRotary finds x*cos + Concat(-a, b)*sin, where a and b are the halves of x in an export.
func matchRotary(m *match, root *ir.Node) fusedKernel {
	if !root.Is("Add") {
		return nil
	}
	straight, turned := m.take(root.Input(0), "Mul"), m.take(root.Input(1), "Mul")
	joined, sin := m.takeOperand(turned, "Concat")
	if joined == nil {
		joined, sin = m.takeOperand(straight, "Concat")
		straight = turned
	}
	if straight == nil || joined == nil || len(joined.Inputs()) != 2 || joined.Input(1) == nil {
		return nil
	}
	negated := m.take(joined.Input(0), "Neg")
	if negated == nil {
		return nil
	}
	halves := []route{m.route(negated.Input(0)), m.route(joined.Input(1))}
	wholes := []route{m.route(straight.Input(0)), m.route(straight.Input(1)), m.route(sin)}
	return func(c *op.Call) *tensor.Tensor { return rotateHalves(c, halves, wholes, ir.AttrOr(joined, "axis", 1)) }
}

// rotateHalves takes the routes of a and b, and of x, cos and sin.
func rotateHalves(c *op.Call, halves, wholes []route, axis int) *tensor.Tensor {
	var operands []viewed
	for _, r := range slices.Concat(halves, wholes) {
		x := regularOf(c, follow(c, r))
		if len(x.shape) == 0 || x.view.Count() == 0 || x.view.Strides[len(x.shape)-1] != 1 {
			return nil
		}
		operands = append(operands, x)
	}
	half, last := operands[0].shape, len(operands[0].shape)-1
	if !slices.Equal(half, operands[1].shape) || op.AxisOf(axis, len(half)) != last {
		return nil
	}
	out := c.NewTensor(tensor.Float32, append(slices.Clone(half[:last]), 2*half[last])...)
	var views [2][]strided.View // for each half: the result, x, cos, sin, and a or b
	for _, x := range append([]viewed{wholeOf(out)}, operands[2:]...) {
		if op.MustStretch(ir.ShapeOf(x.shape...), ir.ShapeOf(out.Shape()...)); x.shape[len(x.shape)-1] == 1 {
			return nil
		}
		for i := range views {
			views[i] = append(views[i], x.view.Broadcast(out.Shape()).Slice(last, i*half[last], half[last], 1))
		}
	}
	dst, x, cos, sin := op.Floats(out), op.Floats(operands[2].data), op.Floats(operands[3].data), op.Floats(operands[4].data)
	others := [2][]float32{op.Floats(operands[0].data), op.Floats(operands[1].data)}
	for i := range views {
		views[i] = append(views[i], operands[i].view)
	}
	c.Pool.For(out.Len()/2, op.Grain/2, func(lo, hi int) {
		for i, other := range others {
			strided.Runs(views[i], lo, hi, func(_, n int, at []int) {
				kernel.Rotate(dst[at[0]:][:n], x[at[1]:], other[at[4]:], cos[at[2]:], sin[at[3]:], i == 0)
			})
		}
	})
	return out
}
