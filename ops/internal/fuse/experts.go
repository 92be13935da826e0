package fuse

import (
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops/internal/op"
	"github.com/onnxsplit/onnxsplit/ops/internal/standard"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// matchExperts finds a product with matrices that a lookup picks from a stack, perhaps transposed. They are
// read where they lie.
func matchExperts(m *match, root *ir.Node) fusedKernel {
	for side := 0; side < 2 && root.Is("MatMul") && root.Input(0) != root.Input(1); side++ {
		m.taken = m.taken[:1]
		v, rank := root.Input(side), 0
		if t := m.take(v, "Transpose"); t != nil {
			perm := ir.AttrOr[[]int](t, "perm", nil)
			if v, rank = t.Input(0), len(perm); !exchangesLastAxes(perm) || v == root.Input(1-side) {
				continue
			}
		}
		lookup := m.take(v, "Gather", "GatherND")
		if lookup == nil || ir.AttrOr(lookup, "axis", 0)+ir.AttrOr(lookup, "batch_dims", 0) != 0 {
			continue
		}
		if w := lookup.Input(0).Constant(); w != nil && len(w.Shape()) == 3 && w.DType().IsFloat() {
			return pickedProduct{side, rank, lookup.Is("GatherND"), m.input(lookup.Input(0)), m.input(lookup.Input(1)), m.input(root.Input(1 - side))}.run
		}
	}
	return nil
}

type pickedProduct struct {
	side                  int  // the operand that is picked
	rank                  int  // of its Transpose, or 0
	tuples                bool // the indices have a last axis of their own
	stack, indices, other int  // the inputs
}

func (f pickedProduct) run(c *op.Call) *tensor.Tensor {
	stack, other, batch := c.In(f.stack), c.In(f.other), c.In(f.indices).Shape()
	if f.tuples {
		if len(batch) == 0 || batch[len(batch)-1] != 1 {
			return nil
		}
		batch = batch[:len(batch)-1]
	}
	// Half precision is decoded a block at a time only on the right.
	direct := stack.DType() == tensor.Float32 || f.side == 1 && op.HalfOf(stack.DType()) != 0
	if !direct || other.DType() != stack.DType() || f.rank != 0 && f.rank != len(batch)+2 || stack.Len() == 0 || other.Len() == 0 {
		return nil
	}
	p := standard.Product{Alpha: 1, TransA: f.side == 0 && f.rank > 0, TransB: f.side == 1 && f.rank > 0}
	p.Picked = &standard.Picked{Side: f.side, Batch: batch}
	for _, index := range c.Indices(f.indices) {
		p.Picked.Matrices = append(p.Picked.Matrices, op.Position(index, stack.Shape()[0]))
	}
	operands := [2]*tensor.Tensor{other, other}
	operands[f.side] = stack
	return c.Convert(standard.Multiply(c, p, operands[0], operands[1]), stack.DType())
}
