package infer

import (
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops/internal/op"
)

// Demand is what a node takes in ONNX Runtime beside its operands and results. Amounts are bytes, and 0 where
// the shapes are not constant. Of a pair, the first amount shrinks in a part of the node as the first operand
// does, and the second as the first result does.
type Demand struct {
	// Scratch is taken while it runs. That includes float32 copies of float16 values, and not Blocks.
	Scratch [2]int

	// Blocks are the copies, with the channels in blocks, that it reads and writes in place of its first operand
	// and result. Neighbours that both do so pass the copy on, and the plain value is never made.
	Blocks [2]int

	// NarrowOnly says that it has no Blocks on a CPU with AVX-512, whose blocks are wider.
	NarrowOnly bool

	// Kept is by how much its weights grow when they are loaded. They stay that large.
	Kept int

	// Widened says that it runs in float32 on float16 values. Between two such nodes a value stays float32,
	// so it takes twice its size for as long as it lives.
	Widened bool
}

// Demand estimates that of a node. widens says that the device, as a CPU, has few kernels for float16.
func (f *Facts) Demand(n *ir.Node, widens bool) (d Demand) {
	f.ask(n, func(r op.Rules, c *op.Inference) {
		if d.Widened = widens && c.Widened(); d.Widened {
			d.Kept, d.Scratch[0], d.Scratch[1] = c.Widening()
			c = c.AsRun()
		}
		if r.Scratch != nil {
			operand, result := r.Scratch(c)
			d.Scratch[0], d.Scratch[1] = d.Scratch[0]+operand, d.Scratch[1]+result
		}
		if r.Blocks != nil {
			d.Blocks[0], d.Blocks[1] = r.Blocks(c, false)
			_, written := r.Blocks(c, true)
			d.NarrowOnly = written < d.Blocks[1]
		}
		if r.Kept != nil {
			d.Kept += r.Kept(c)
		}
	})
	return d
}
