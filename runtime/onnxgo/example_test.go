package onnxgo_test

import (
	"fmt"
	"log"

	onnx "github.com/owulveryck/onnx-go"
	gorgonia "gorgonia.org/tensor"

	"github.com/onnxsplit/onnxsplit/internal/testaid/onnxtext"
	"github.com/onnxsplit/onnxsplit/runtime"
	"github.com/onnxsplit/onnxsplit/runtime/onnxgo"
)

func Example() {
	file := onnxtext.Bytes(`g (float[3] x) => (float[3] y) { y = Relu(x) }`, nil) // or os.ReadFile

	backend := onnxgo.New(17, runtime.Options{})
	model := onnx.NewModel(backend)
	if err := model.UnmarshalBinary(file); err != nil {
		log.Fatal(err)
	}
	if err := model.SetInput(0, gorgonia.New(gorgonia.WithBacking([]float32{-1, 0, 2}))); err != nil {
		log.Fatal(err)
	}
	if err := backend.Run(); err != nil {
		log.Fatal(err)
	}
	outputs, err := model.GetOutputTensors()
	fmt.Println(outputs[0].Data(), err)
	// Output: [0 0 2] <nil>
}
