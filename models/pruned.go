package models

import (
	"fmt"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/tensor"
)

func pruned(n *network) {
	const width, hidden, layers = 256, 1024, 2
	sequence := ir.Symbol("sequence")
	x := n.input("features", tensor.Float32, batch, sequence, ir.Const(width))
	for i := range layers {
		scope := fmt.Sprintf("layer%d", i)
		up := n.prunedLinear(scope+".up", n.layerNorm(scope+".norm", x, width), width, hidden)
		x = n.Op("Add", x, n.prunedLinear(scope+".down", n.gelu(up), hidden, width))
	}
	n.output("encoded", x, batch, sequence, ir.Const(width))
}

// prunedLinear is a dense layer whose weight is zero but for about one block in eight.
func (n *network) prunedLinear(scope string, x *ir.Value, in, out int) *ir.Value {
	const block, oneIn = 32, 8
	n.Scope = scope
	w := n.weight(in/oneIn, in, out)
	values := tensor.Data[float32](w.Weight.Load())
	for top := 0; top < in; top += block {
		for left := 0; left < out; left += block {
			if n.source.Uint64()%oneIn == 0 {
				continue
			}
			for row := top; row < top+block; row++ {
				clear(values[row*out+left:][:block])
			}
		}
	}
	return n.Op("Add", n.Op("MatMul", x, w), n.bias(out))
}
