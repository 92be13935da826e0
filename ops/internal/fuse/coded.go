package fuse

import (
	"sync"

	"github.com/onnxsplit/onnxsplit/internal/base/integer"
	"github.com/onnxsplit/onnxsplit/internal/kernel"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops/internal/op"
	"github.com/onnxsplit/onnxsplit/ops/internal/standard"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// decodesForProduct reports whether n makes float32 of a matrix of 4-bit codes in blocks of rows, for one MatMul alone.
func decodesForProduct(n *ir.Node) bool {
	if !n.Is("DequantizeLinear") || n.Output(0) == nil || len(n.Output(0).Uses()) != 1 {
		return false
	}
	reader, codes, scales, block := n.Output(0).Uses()[0].Node, n.Input(0).Constant(), n.Input(1).Constant(), ir.AttrOr(n, "block_size", 0)
	axis, result := ir.AttrOr(n, "axis", 1), ir.AttrOr(n, "output_dtype", 0)
	return reader.Is("MatMul") && reader.Input(1) == n.Output(0) && (n.Input(2) == nil || n.Input(2).Constant() != nil) &&
		codes != nil && len(codes.Shape()) == 2 && codes.DType().IsInt() && codes.DType().Bits() == 4 &&
		scales != nil && scales.DType() == tensor.Float32 && (result == 0 || result == int(tensor.Float32)) &&
		(axis == 0 || axis == -2) && block > 0 && block <= codes.Shape()[0] && kernel.WholeWords(block, 4)
}

// matchCoded finds such a product. Its weight stays in codes, which are an eighth of the memory to hold and to read.
func matchCoded(m *match, root *ir.Node) fusedKernel {
	if !root.Is("MatMul") || !decodesForProduct(root.Input(1).Producer()) {
		return nil
	}
	n := m.take(root.Input(1), "DequantizeLinear")
	if n == nil {
		return nil
	}
	x, codes, scales, zeros := m.input(root.Input(0)), m.input(n.Input(0)), m.input(n.Input(1)), op.None
	if n.Input(2) != nil {
		zeros = m.input(n.Input(2))
	}
	var once sync.Once
	var weight *kernel.Coded
	return func(c *op.Call) *tensor.Tensor {
		if !c.IsReused(codes) {
			return nil
		}
		once.Do(func() {
			var points *tensor.Tensor
			if zeros != op.None {
				points = c.In(zeros)
			}
			weight = packCodes(c, c.In(codes), c.In(scales), points, ir.AttrOr(n, "block_size", 0))
		})
		a := c.In(x)
		if weight == nil || a.DType() != tensor.Float32 || a.Len() == 0 || a.Rank() == 0 || a.Shape()[a.Rank()-1] != weight.K {
			return nil
		}
		out := c.NewTensor(tensor.Float32, append(a.Shape()[:a.Rank()-1:a.Rank()-1], weight.N)...)
		g := kernel.Gemm{
			M: a.Len() / weight.K, Alpha: 1, A: standard.MatrixOf(op.Floats(a), weight.K, false), C: op.Floats(out), CStride: weight.N, AnyOrder: c.Reassociate,
		}
		kernel.CodedGemm{Gemm: g, Weight: weight}.Run(c.Pool)
		return out
	}
}

// packCodes returns the weight as the kernel takes it, or nil if its parts do not suit each other.
func packCodes(c *op.Call, codes, scales, zeros *tensor.Tensor, block int) *kernel.Coded {
	k, n := codes.Shape()[0], codes.Shape()[1]
	blocks, shift := integer.CeilDiv(k, block), op.Either[byte](codes.DType().IsSigned(), 8, 0) // which makes codes unsigned
	suits := func(t *tensor.Tensor) bool { return t.Rank() == 2 && t.Shape()[0] == blocks && t.Shape()[1] == n }
	if n == 0 || !suits(scales) || zeros != nil && (!suits(zeros) || zeros.DType() != codes.DType()) {
		return nil
	}
	w := &kernel.Coded{K: k, N: n, Bits: 4, Block: block, Codes: make([]byte, n*blocks*block/2), Scales: op.Floats(c.Transposed(scales, 1, 0))}
	columns := c.Transposed(codes, 1, 0).Bytes()
	c.Pool.For(n, op.RowGrain(k), func(lo, hi int) {
		for j := lo; j < hi; j++ {
			to := w.Codes[j*blocks*block/2:]
			for i, code := range columns[j*k:][:k] {
				to[i/2] |= (code + shift) << (i % 2 * 4)
			}
		}
	})
	if zeros != nil || shift == 0 {
		w.Zeros = make([]float32, n*blocks)
	}
	if zeros != nil {
		for i, zero := range c.Transposed(zeros, 1, 0).Bytes() {
			w.Zeros[i] = float32(zero + shift)
		}
	}
	return w.Pack(c.Pool)
}
