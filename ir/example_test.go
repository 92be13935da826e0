package ir_test

import (
	"fmt"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/tensor"
)

func Example() {
	g := &ir.Graph{Name: "twice"}
	x := g.AddInput("x", ir.TensorType(tensor.Float32, ir.Symbol("batch"), ir.Const(4)))
	b := ir.NewBuilder(g, 17)
	b.Op("Relu", x)
	g.Outputs = append(g.Outputs, b.Op("Mul", x, b.Scalar(tensor.Float32, 2)))
	g.Prune()
	fmt.Println(x.Type, "is read by", x.Readers())
	// Output: float32[batch,4] is read by [Mul node "Mul"]
}

func ExampleDim() {
	batch, sequence := ir.Symbol("batch"), ir.Symbol("sequence")
	count := ir.Shape{batch, sequence, ir.Const(768)}.Count()
	fmt.Println(count.Div(batch.Mul(ir.Const(64))), batch.Add(sequence))
	// Output: 12*sequence batch+sequence
}
