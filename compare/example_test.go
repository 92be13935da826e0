package compare_test

import (
	"context"
	"fmt"
	"log"

	"github.com/onnxsplit/onnxsplit/compare"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/tensor"
)

func ExampleGraphs() {
	build := func(slope float32) *ir.Graph {
		g := &ir.Graph{}
		x := g.AddInput("x", ir.TensorType(tensor.Float32, ir.Symbol("batch"), ir.Const(8)))
		b := ir.NewBuilder(g, 17)
		g.Outputs = []*ir.Value{b.Op("Tanh", b.With("LeakyRelu", ir.Attrs("alpha", slope), x))}
		return g
	}
	report, err := compare.Graphs(context.Background(), build(0.1), build(0.2), compare.Options{})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(report.Verdict, "at", report.Divergence.A)
	fmt.Println(report.Divergence.Causes[0])
	// Output:
	// different at LeakyRelu node "LeakyRelu"
	// attribute alpha was 0.1, and is 0.2
}
