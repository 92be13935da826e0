package runtime_test

import (
	"context"
	"fmt"
	"log"

	"github.com/onnxsplit/onnxsplit/internal/testaid/onnxtext"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/runtime"
	"github.com/onnxsplit/onnxsplit/tensor"
)

func Example() {
	model := onnxtext.MustParse(`g (float[N,2] x) => (y) <float[2,1] w = {1, 10}> { y = MatMul(x, w) }`, nil) // or onnxio.Load
	program, err := runtime.Compile(model.Graph, runtime.Options{Prepare: true})
	if err != nil {
		log.Fatal(err)
	}
	outputs, err := program.Run(context.Background(), map[string]tensor.Value{"x": tensor.Of([]float32{1, 2, 3, 4}, 2, 2)})
	if err != nil {
		log.Fatal(err)
	}
	y := outputs[0].(*tensor.Tensor)
	fmt.Println(y, tensor.Data[float32](y))
	// Output: float32[2 1] [21 43]
}

func ExampleOperator() {
	shift := func(_ context.Context, n *ir.Node, inputs []*tensor.Tensor) ([]*tensor.Tensor, error) {
		values := tensor.Values[float32](inputs[0])
		for i := range values {
			values[i] += ir.AttrOr[float32](n, "by", 1)
		}
		return []*tensor.Tensor{tensor.Of(values, inputs[0].Shape()...)}, nil
	}
	model := onnxtext.MustParse(`g (float[2] x) => (y) { y = com.example.Shift<by = 0.5>(x) }`, nil)
	program, err := runtime.Compile(model.Graph, runtime.Options{Operators: map[string]runtime.Operator{"com.example::Shift": shift}})
	if err != nil {
		log.Fatal(err)
	}
	outputs, err := program.Run(context.Background(), map[string]tensor.Value{"x": tensor.Of([]float32{1, 2})})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(tensor.Data[float32](outputs[0].(*tensor.Tensor)))
	// Output: [1.5 2.5]
}
