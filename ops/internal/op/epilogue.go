package op

import (
	"github.com/onnxsplit/onnxsplit/internal/kernel"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// Epilogue is what the float32 kernels of products and convolutions can do to their sums, in order.
type Epilogue struct {
	Scale          float32 // 0 for a convolution, which has none
	Bias, Residual []float32
	Clamp          *kernel.Limits
}

// Followers is the nodes that were fused after a product or a convolution. Its kernel may do the first of them.
type Followers interface {
	// Extend adds to e the nodes that can follow it, for a result whose bias runs along the given axis.
	Extend(e Epilogue, shape []int, axis int) Epilogue

	// AbsorbRest takes over all the other nodes, if it is worth doing them in parts, in the place of the result.
	// It returns what does that, or nil.
	AbsorbRest(result *tensor.Tensor) func(kernel.Runs)

	// AbsorbCast takes over the next node if it is a Cast to float32, and reports whether it did.
	AbsorbCast() bool
}

// FollowedBy returns e with as many of the followers as it can do. They may be nil.
func (e Epilogue) FollowedBy(f Followers, shape []int, axis int) Epilogue {
	if f == nil {
		return e
	}
	return f.Extend(e, shape, axis)
}

// Product returns a kernel's product that ends in e.
func (e Epilogue) Product(out []float32, columns int) kernel.Gemm {
	return kernel.Gemm{Alpha: e.Scale, C: out, CStride: columns, ColBias: e.Bias, Residual: e.Residual, Clamp: e.Clamp}
}
