package partition_test

import (
	"slices"
	"testing"

	"github.com/onnxsplit/onnxsplit/partition"
)

func sum(amounts []int) (total int) {
	for _, amount := range amounts {
		total += amount
	}
	return total
}

func TestAccount(t *testing.T) {
	r := network("a = MatMul(x, w0) v = Identity(a) b = MatMul(v, w1) c = Relu(b) d = MatMul(c, w0) y = Add(d, a)", 2)
	nodes := r.Graph.Nodes
	got := partition.Account(r.Graph, r.Sized, []partition.Stage{{Device: 0, Nodes: nodes[:2]}, {Device: 1, Nodes: nodes[2:4]}, {Device: 0, Nodes: nodes[4:]}}, 2)
	// Device 0 ends with a, c, d and y. Device 1 holds v, b and c.
	if !slices.Equal(got.Peaks, []int{matrix + 4*activation, matrix + 3*activation}) || sum(got.Weights) != 2*matrix || got.Traffic != 2*activation {
		t.Errorf("%+v", got)
	}
}
