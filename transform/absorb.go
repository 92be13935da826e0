package transform

import (
	"slices"

	"github.com/onnxsplit/onnxsplit/internal/plan/program"
	"github.com/onnxsplit/onnxsplit/ir"
)

// A runtime folds the Transpose of a weight into a copy. Where the weight is also read as it is stored, as a
// table that is tied to the output layer is, the device would hold it twice. So the plan drops such a
// Transpose, and its readers take the stored matrix.

// absorb adds what a MatMul or a Gemm computes, without the Transposes among its operands.
func (r *rewriter) absorb(b *ir.Builder, s *program.Step, inputs []*ir.Value) *ir.Value {
	if n := s.Node; n.Is("Gemm") {
		gemm, inputs := ir.NewCopier("").Blank(n), slices.Clone(inputs)
		for i, flag := range []string{"transA", "transB"} {
			if r.absorbed[inputs[i]] {
				inputs[i] = inputs[i].Producer().Input(0)
				gemm.SetAttr(flag, 1-min(ir.AttrOr(n, flag, 0), 1))
			}
		}
		return b.With("Gemm", gemm.Attrs, inputs...)
	}
	x, stored := inputs[0], inputs[1].Producer().Input(0)
	multiply := func(rows *ir.Value) *ir.Value { return b.With("Gemm", ir.Attrs("transB", 1), rows, stored) }
	last := len(r.Facts.Of(x).Shape) - 1
	if last == 1 {
		return multiply(x)
	}
	shape := b.Concat(0, b.Slice(b.Op("Shape", x), 0, 0, last), b.Ints(stored.Weight.Shape()[0]))
	product := multiply(b.With("Flatten", ir.Attrs("axis", last), x))
	if s.Flat {
		r.on(program.Host, b.Scope)
	}
	return b.With("Reshape", ir.Attrs("allowzero", 1), product, shape)
}
