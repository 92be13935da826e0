package ops

import (
	"github.com/onnxsplit/onnxsplit/internal/strided"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// The steps by which kernels move elements.

func viewOf(t *tensor.Tensor) strided.View { return strided.Dense(t.Shape()) }

// copyView copies the elements of src that from picks to those of dst that to picks.
func (c *call) copyView(dst *tensor.Tensor, to strided.View, src *tensor.Tensor, from strided.View) {
	mustMatch(dst.DType(), src.DType())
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

// transposed returns t with its axes permuted.
func (c *call) transposed(t *tensor.Tensor, perm ...int) *tensor.Tensor {
	return c.pick(t, viewOf(t).Transpose(perm))
}

// swapLast exchanges an axis with the last, which makes rows of the lines along it, and back.
func (c *call) swapLast(t *tensor.Tensor, axis int) *tensor.Tensor {
	perm := indexRange(0, t.Rank())
	perm[axis], perm[len(perm)-1] = len(perm)-1, axis
	return c.transposed(t, perm...)
}
