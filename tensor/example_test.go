package tensor_test

import (
	"fmt"

	"github.com/onnxsplit/onnxsplit/tensor"
)

func Example() {
	halves := tensor.FromValues(tensor.Float16, []float64{0.1, 1, 70000}, 3)
	fmt.Println(halves, tensor.Values[float32](halves))
	// Output: float16[3] [0.099975586 1 +Inf]
}

func ExampleWeight() {
	table := tensor.Constant(tensor.Of([]float32{1, 2, 3, 4, 5, 6}, 2, 3))
	shard := table.Slice(1, 1, 3).Transpose(1, 0) // nothing is read until Load
	fmt.Println(shard, tensor.Data[float32](shard.Load()))
	// Output: float32[2 2] [2 5 3 6]
}
