package placement_test

import (
	"fmt"
	"math"

	"github.com/onnxsplit/onnxsplit/partition/internal/placement"
)

// Two branches, 1-2 and 3-4, are balanced by a cut that is no prefix of the given order.
func ExampleSolver() {
	w := &placement.Workload{
		Nodes:   []placement.Node{{Time: 1}, {Time: 2}, {Time: 6}, {Time: 5}, {Time: 1}, {Time: 1}},
		Edges:   [][2]int{{0, 1}, {1, 2}, {2, 5}, {0, 3}, {3, 4}, {4, 5}},
		Devices: make([]placement.Device, 2),
	}
	r := placement.NewSolver(w, placement.Options{Goal: placement.Time}).Best(math.Inf(1))
	fmt.Printf("devices %v, slowest %.3g, bound %.3g\n", r.Device, r.Value, r.Bound)
	// Output: devices [0 0 1 0 1 1], slowest 8, bound 8
}
