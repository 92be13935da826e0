package op

import (
	"github.com/onnxsplit/onnxsplit/internal/kernel/strided"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// The steps by which kernels move elements.

func ViewOf(t *tensor.Tensor) strided.View { return strided.Dense(t.Shape()) }

// CopyView copies the elements of src that from picks to those of dst that to picks.
func (c *Call) CopyView(dst *tensor.Tensor, to strided.View, src *tensor.Tensor, from strided.View) {
	MustMatch(dst.DType(), src.DType())
	strided.Copy(c.Pool, src.DType().Width(), dst.Bytes(), to, src.Bytes(), from)
}

// Pick returns the elements of src that a view picks, without a copy if they lie in one piece.
func (c *Call) Pick(src *tensor.Tensor, from strided.View) *tensor.Tensor {
	if n := from.Count(); n > 0 && from.Contiguous() {
		return src.Span(from.Offset, from.Offset+n).Reshape(from.Dims...)
	}
	dst := c.NewTensor(src.DType(), from.Dims...)
	c.CopyView(dst, ViewOf(dst), src, from)
	return dst
}

// PickViews is the kernel of an operator that has a view rule.
func PickViews(c *Call) {
	for i := range c.Outputs {
		c.OutShape(i) // which checks the operands
		c.SetOut(i, c.Pick(c.In(0), c.Bound.Rules.View(c.Inferred(), ViewOf(c.In(0)), i)))
	}
}

// Expand fills dst by broadcasting src.
func (c *Call) Expand(dst, src *tensor.Tensor) {
	c.CopyView(dst, ViewOf(dst), src, ViewOf(src).Broadcast(dst.Shape()))
}

// Transposed returns t with its axes permuted.
func (c *Call) Transposed(t *tensor.Tensor, perm ...int) *tensor.Tensor {
	return c.Pick(t, ViewOf(t).Transpose(perm))
}

// SwapLast exchanges an axis with the last, which makes rows of the lines along it, and back.
func (c *Call) SwapLast(t *tensor.Tensor, axis int) *tensor.Tensor {
	perm := IndexRange(0, t.Rank())
	perm[axis], perm[len(perm)-1] = len(perm)-1, axis
	return c.Transposed(t, perm...)
}
