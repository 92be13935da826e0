package ops

import "github.com/onnxsplit/onnxsplit/tensor"

// convert returns t in another real or boolean element type, or t itself if it has that type.
func (c *call) convert(t *tensor.Tensor, to tensor.DType) *tensor.Tensor {
	if t.DType() == to {
		return t
	}
	out := c.alloc(to, t.Shape()...)
	c.Pool.For(t.Len(), grain, func(lo, hi int) {
		if t.DType().IsFloat() {
			tensor.WriteFrom(out.Span(lo, hi), tensor.Values[float64](t.Span(lo, hi)), true)
		} else {
			tensor.WriteFrom(out.Span(lo, hi), tensor.Values[int64](t.Span(lo, hi)), true)
		}
	})
	return out
}
