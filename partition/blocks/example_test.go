package blocks_test

import (
	"context"
	"fmt"
	"log"

	"github.com/onnxsplit/onnxsplit/partition/blocks"
)

// The even and the odd columns of this weight read different parts of the input.
func Example() {
	const X, o = true, false
	p := blocks.Product{M: 128, K: 128, N: 128, BlockK: 32, BlockN: 32, Mask: []bool{
		X, o, X, o,
		o, X, o, X,
		o, X, o, X,
		X, o, X, o,
	}}
	l, err := blocks.Plan(context.Background(), p, blocks.Options{Units: 2, MemoryCycleRatio: blocks.DefaultMemoryCycleRatio})
	if err != nil {
		log.Fatal(err)
	}
	for _, sum := range l.Sums {
		fmt.Println("column", sum.Column, "sums rows", sum.Runs[0].K, "beside column 0:", sum.Unit == l.Sums[0].Unit)
	}
	fmt.Println("traffic", l.Traffic)
	// Output:
	// column 0 sums rows [0 3] beside column 0: true
	// column 1 sums rows [1 2] beside column 0: false
	// column 2 sums rows [0 3] beside column 0: true
	// column 3 sums rows [1 2] beside column 0: false
	// traffic 0
}
