package discrete

import (
	"slices"
	"testing"

	"github.com/onnxsplit/onnxsplit/internal/testaid/onnxtext"
	"github.com/onnxsplit/onnxsplit/ops"
	"github.com/onnxsplit/onnxsplit/tensor"
)

func TestATableLimitsALengthOnlyWherePositionsAreLookedUp(t *testing.T) {
	const rows = 100
	for sliced, want := range map[string]bool{"ids": false, "narrow": false, "positions": true, "counted": true} {
		g := onnxtext.MustParse(`g (int64[S] ids) => (float[?,2] y) {
			length = Shape(ids) end = Squeeze(length) counted = Range(first, end, step) narrow = Cast<to=6>(ids)
			part = Slice(`+sliced+`, start, length) y = Gather(table, part) }`, onnxtext.Weights{
			"table": onnxtext.Random(1, rows, 2), "positions": tensor.New(tensor.Int64, 2*rows),
			"start": tensor.Of([]int64{0}), "first": tensor.Scalar[int64](0), "step": tensor.Scalar[int64](1),
		}).Graph
		facts, err := ops.Infer(g, nil)
		if err != nil {
			t.Fatal(err)
		}
		if got := slices.ContainsFunc(limitsOf(g, facts, Values(g, facts)), func(l Limit) bool { return l.At == rows }); got != want {
			t.Errorf("the table limits a slice of %s: %v", sliced, got)
		}
	}
}
