package ops

import (
	"github.com/onnxsplit/onnxsplit/internal/kernel"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// GatheredProducts multiplies matrices by stacks of blocks that are picked along the first axis of the
// first input, without copying those. The result is [columns, Rows, the rest of a block]. The other
// inputs hold the matrices, and have one floating type of 32 bits at most.
type GatheredProducts struct {
	Rows, Block int
	Columns     []GatheredColumn
}

// GatheredColumn is one product: the matrix at Index of an input, by Blocks. Without any, it is zero.
type GatheredColumn struct {
	Input, Index int
	Blocks       []int
}

func (f GatheredProducts) rules() rules {
	needed := 0
	for _, column := range f.Columns {
		for _, block := range column.Blocks {
			needed = max(needed, block+1)
		}
	}
	infer := func(c *inference) {
		c.out[0].DType = c.sharedType(0, 1)
		x := c.ranked(0, 1, tensor.MaxRank)
		if n, ok := x[0].Int(); ok && n < needed {
			failf("it reads block %d of %v", needed-1, x)
		}
		if n, ok := x[1:].Count().Int(); ok && n%f.Block != 0 {
			failf("the blocks of %v do not have %d rows", x, f.Block)
		}
		c.setShape(0, ir.Const(len(f.Columns)), ir.Const(f.Rows), x[1:].Count().Div(ir.Const(f.Block)))
	}
	return rules{infer: infer, widens: true, run: func(c *call) {
		out := c.out(0)
		g := kernel.GatheredGemm{
			M: f.Rows, N: out.Shape()[2], Block: f.Block, B: floats(c.in(0)), C: floats(out), Products: make([]kernel.GatheredProduct, len(f.Columns)),
		}
		for i, column := range f.Columns {
			if size := f.Rows * len(column.Blocks) * f.Block; size > 0 {
				g.Products[i] = kernel.GatheredProduct{A: floats(c.in(column.Input))[column.Index*size:], Blocks: column.Blocks}
			}
		}
		g.Run(c.Pool)
	}}
}
