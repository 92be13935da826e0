package ops

import (
	"slices"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/tensor"
)

func init() {
	register(vendor("GatherBlockQuantized", 3, 4, bindGatherBlocks, "bits", "block_size", "gather_axis", "quantize_axis"))
}

// bindGatherBlocks looks rows up in a table of codes, with a scale and a zero point for each block.
// The codes are of 4 bits, or packed into bytes along the last axis as for MatMulNBits.
func bindGatherBlocks(n node) rules {
	const table, indices, scales, zeros = 0, 1, 2, 3
	axis, blockAxis, block, bits := n.int("gather_axis", 0), n.int("quantize_axis", 1), n.int("block_size", 128), n.int("bits", 4)
	if block < 1 || bits != 4 && bits != 8 {
		failf("blocks of %d codes of %d bits are not implemented", block, bits)
	}
	perElement := func(c *inference) int { return either(c.in[table].DType == tensor.Uint8, 8/bits, 1) }
	// axes returns the axis that is looked up, and that of the blocks in the table and in the result.
	axes := func(c *inference) (at, blocks, blocksOut int) {
		rank := len(c.shape(table))
		if at, blocks = axisOf(axis, rank), axisOf(blockAxis, rank); at == blocks || perElement(c) > 1 && blocks != rank-1 {
			failf("blocks along axis %d are not implemented", blocks)
		}
		return at, blocks, either(blocks > at, blocks+len(c.shape(indices))-1, blocks)
	}
	r := wrap(n, ir.Node{Op: "Gather", Opset: evalOpset, Attrs: ir.Attrs("axis", axis)}, table, indices).rules(typeOf(scales), func(c *call) {
		at, _, blocks := axes(c.inferred())
		rows := func(input int) *tensor.Tensor {
			return c.eval("Gather", ir.Attrs("axis", at), c.in(input), c.in(indices))
		}
		codes, scale, zero := rows(table), rows(scales), (*tensor.Tensor)(nil)
		if c.has(zeros) {
			zero = rows(zeros)
		} else if codes.DType() == tensor.Uint8 {
			zero = c.alloc(tensor.Uint8, scale.Shape()...)
			c.expand(zero, scalarLike(zero, float64(int(1)<<(bits-1))))
		}
		if perElement(c.inferred()) > 1 {
			if codes = c.nibbles(codes, c.outShape(0)[blocks]); c.has(zeros) {
				zero = c.nibbles(zero, scale.Shape()[blocks])
			}
		}
		c.setOut(0, c.eval("DequantizeLinear", ir.Attrs("axis", blocks, "block_size", block), codes, scale, zero))
	})
	infer := r.infer
	r.infer = func(c *inference) {
		infer(c)
		_, _, blocks := axes(c)
		c.out[0].Shape = c.out[0].Shape.With(blocks, c.out[0].Shape[blocks].Mul(ir.Const(perElement(c))))
	}
	return r.alsoCutting(func(c *inference, f *Factor) bool {
		_, blocks, _ := axes(c)
		if f.In[scales] = f.In[table]; c.has(zeros) {
			f.In[zeros] = f.In[table]
		}
		if f.In[table] != (Along{Axis: blocks, Outer: 1}) {
			return true
		}
		step := block * either(c.has(zeros), perElement(c), 1) // whole bytes of zero points
		length := f.Size * perElement(c)
		f.Size = length / step
		return length%step == 0
	})
}

// nibbles unpacks rows of n codes of 4 bits. Versions of ONNX Runtime disagree on where a row begins
// if n is odd.
func (c *call) nibbles(packed *tensor.Tensor, n int) *tensor.Tensor {
	last := packed.Rank() - 1
	if n != 2*packed.Shape()[last] {
		failf("rows of %d codes packed into %v are not implemented", n, packed)
	}
	out := c.alloc(tensor.Uint8, append(slices.Clone(packed.Shape()[:last]), n)...)
	codes := out.Bytes()
	for i, pair := range packed.Bytes() {
		codes[2*i], codes[2*i+1] = pair&15, pair>>4
	}
	return out
}
