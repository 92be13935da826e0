package models

import (
	"fmt"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/tensor"
)

func recommender(n *network) {
	const features, width = 13, 32
	dense := n.input("dense", tensor.Float32, batch, ir.Const(features))
	history := n.input("history", tensor.Int64, batch, ir.Const(8))
	user := n.input("user", tensor.Int64, batch)
	tags := n.input("tags", tensor.Int64, batch, ir.Const(4))
	crosses := n.input("crosses", tensor.Int64, batch, ir.Const(6))

	bottom := n.perceptron("bottom", dense, features, 64, width)
	profile, _ := n.embed("users", user, 3001, width)
	vectors := []*ir.Value{bottom, profile, n.bag("items", "ReduceSum", history, 24000, width), n.bag("tags", "ReduceMean", tags, 500, width)}

	n.Scope = "interaction"
	stacked := n.Reshape(n.Concat(1, vectors...), -1, len(vectors), width)
	products := n.Op("Flatten", n.Op("MatMul", stacked, n.Transpose(stacked, 0, 2, 1)))
	top := n.perceptron("top", n.Concat(1, bottom, products), width+len(vectors)*len(vectors), 256, 128)

	// A table of one column can only be split by rows.
	score := n.Op("Add", n.bag("crosses", "ReduceMean", crosses, 50000, 1), n.gemm("score", top, 128, 1))
	n.output("click", n.Op("Sigmoid", score), batch, ir.Const(1))
}

// bag looks several ids up for each sample, and pools what it finds.
func (n *network) bag(scope, pool string, ids *ir.Value, rows, width int) *ir.Value {
	found, _ := n.embed(scope, ids, rows, width)
	return n.Reduce(pool, found, false, 1)
}

func (n *network) perceptron(scope string, x *ir.Value, widths ...int) *ir.Value {
	for i, out := range widths[1:] {
		x = n.Op("Relu", n.gemm(fmt.Sprintf("%s%d", scope, i), x, widths[i], out))
	}
	return x
}
