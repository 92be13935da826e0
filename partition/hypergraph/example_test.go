package hypergraph_test

import (
	"context"
	"fmt"
	"log"

	"github.com/onnxsplit/onnxsplit/partition/hypergraph"
)

func Example() {
	g := hypergraph.Graph{
		NodeWeights: []int64{1, 1, 1, 1, 1, 1},
		Edges: []hypergraph.Edge{
			{Weight: 10, Nodes: []int{0, 2, 4}},
			{Weight: 10, Nodes: []int{1, 3, 5}},
			{Weight: 3, Nodes: []int{0, 1}},
		},
	}
	r, err := hypergraph.Partition(context.Background(), g, hypergraph.Options{Parts: 2, Imbalance: 0.03})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("cut", r.Cut, "weights", r.Weights)
	// Output: cut 3 weights [3 3]
}
