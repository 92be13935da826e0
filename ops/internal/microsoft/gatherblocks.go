package microsoft

import (
	"cmp"
	"slices"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops/internal/op"
	"github.com/onnxsplit/onnxsplit/tensor"
)

func init() {
	op.Register(vendor("GatherBlockQuantized", 3, 4, bindGatherBlocks).InHalf().
		With(op.Lookup).Indexing(op.Index{Input: 1, AxisAttr: "gather_axis"}))
}

// bindGatherBlocks looks rows up in a table of codes, with a scale and a zero point for each block. The codes are
// of a narrow type, or packed into bytes along the last axis as for MatMulNBits. A block_size of 0 is a whole axis.
func bindGatherBlocks(n op.Node) op.Rules {
	const table, indices, scales, zeros = 0, 1, 2, 3
	axis, blockAxis, block, bits := n.Int("gather_axis", 0), n.Int("quantize_axis", 1), n.Int("block_size", 128), codeBits(n.Int("bits", 4))
	if block < 0 {
		op.Failf("its block_size cannot be %d", block)
	}
	perElement := func(c *op.Inference) int { return op.Either(c.In[table].DType == tensor.Uint8, 8/bits, 1) }
	// axes returns the axis that is looked up, and that of the blocks in the table and in the result.
	axes := func(c *op.Inference) (at, blocks, blocksOut int) {
		rank := len(c.Shape(table))
		if at, blocks = op.AxisOf(axis, rank), op.AxisOf(blockAxis, rank); at == blocks || perElement(c) > 1 && blocks != rank-1 {
			op.Lackf("a block along axis %d", blocks)
		}
		return at, blocks, op.Either(blocks > at, blocks+len(c.Shape(indices))-1, blocks)
	}
	r := op.Wrap(n, ir.Node{Op: "Gather", Opset: op.EvalOpset, Attrs: ir.Attrs("axis", axis)}, table, indices).Rules(op.TypeOf(scales), func(c *op.Call) {
		at, inTable, blocks := axes(c.Inferred())
		rows := func(input int) *tensor.Tensor {
			return c.Eval("Gather", ir.Attrs("axis", at), c.In(input), c.In(indices))
		}
		codes, zero := rows(table), (*tensor.Tensor)(nil)
		scale := c.NewTensor(c.In(scales).DType(), slices.Replace(slices.Clone(codes.Shape()), blocks, blocks+1, c.In(scales).Shape()[inTable])...)
		if shape := c.In(scales).Shape(); shape[at] == 1 { // floating codes may share their scales along any axis
			c.Expand(scale, c.In(scales).Reshape(slices.Concat(shape[:at], op.WithTrailingOnes(nil, c.In(indices).Rank()), shape[at+1:])...))
		} else {
			op.MustStretch(ir.ShapeOf(shape...), ir.ShapeOf(c.In(table).Shape()...).With(inTable, ir.Const(shape[inTable])))
			c.Expand(scale, rows(scales))
		}
		if c.Has(zeros) {
			zero = rows(zeros)
		} else if codes.DType() == tensor.Uint8 {
			zero = c.NewTensor(tensor.Uint8, scale.Shape()...)
			c.Expand(zero, op.ScalarLike(zero, float64(int(1)<<(bits-1))))
		}
		if perElement(c.Inferred()) > 1 {
			if codes = unpacked(codes, bits, c.OutShape(0)[blocks]); c.Has(zeros) {
				zero = unpacked(zero, bits, scale.Shape()[blocks])
			}
		}
		c.SetOut(0, c.Eval("DequantizeLinear", ir.Attrs("axis", blocks, "block_size", cmp.Or(block, codes.Shape()[blocks])), codes, scale, zero))
	})
	infer := r.Infer
	r.Infer = func(c *op.Inference) {
		infer(c)
		_, _, blocks := axes(c)
		c.Out[0].Shape = c.Out[0].Shape.With(blocks, c.Out[0].Shape[blocks].Mul(ir.Const(perElement(c))))
	}
	return r.AlsoCutting(func(c *op.Inference, f *op.Factor) bool {
		_, blocks, _ := axes(c)
		if c.Has(zeros) {
			f.In[zeros] = f.In[table]
		}
		if f.In[table] != (op.Along{Axis: blocks, Outer: 1}) {
			c.CutWith(f, scales, c.Shape(table), f.In[table])
			return true
		} else if block == 0 {
			return true
		}
		f.In[scales] = f.In[table]
		step := block * op.Either(c.Has(zeros), perElement(c), 1) // whole bytes of zero points
		length := f.Size * perElement(c)
		f.Size = length / step
		return length%step == 0
	})
}
