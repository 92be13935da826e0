package transform_test

import (
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/onnxsplit/onnxsplit/internal/testaid/onnxtext"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// PopART permutes this result to 1, 5, 3, 7.
func TestLookupAlongAnInnerAxis(t *testing.T) {
	for _, factor := range []string{"columns", "rows"} {
		g := parse(17, "g (int64[1] i) => (float[2,2,1] y) { y = Gather<axis=2>(t, i) }",
			onnxtext.Weights{"t": tensor.Of([]float32{0, 1, 2, 3, 4, 5, 6, 7}, 2, 2, 2)})
		inputs := feed{"i": tensor.Of([]int64{1})}
		wantIdentical(t, tensor.Of([]float32{1, 3, 5, 7}, 2, 2, 1), run(t, cutLast(t, g, inputs, factor, 1, 1).Graph, inputs)[0])
	}
}

func TestRowsKeepTheirBitsAndTheirLimits(t *testing.T) {
	inf := float32(math.Inf(1))
	table := []float32{inf, 1, float32(math.Copysign(0, -1)), float32(math.NaN()), -inf, 5, 6}
	for _, opset := range []int{7, 10, 11, 23} {
		t.Run(fmt.Sprint("opset ", opset), func(t *testing.T) {
			g := parse(opset, "g (int64[A,B] i) => (float[A,B,1] y) { y = Gather(t, i) }", onnxtext.Weights{"t": tensor.Of(table, 7, 1)})
			split := cutLast(t, g, nil, "rows", 1, 4, 2).Graph

			every := tensor.Of([]int64{-7, -6, -5, -4, -3, -2, -1, 0, 1, 2, 3, 4, 5, 6}, 2, 7)
			wantIdentical(t, tensor.Of(slices.Concat(table, table), 2, 7, 1), run(t, split, feed{"i": every})[0])
			wantIdentical(t, tensor.New(tensor.Float32, 2, 0, 1), run(t, split, feed{"i": tensor.New(tensor.Int64, 2, 0)})[0])
			for _, index := range []int64{7, 13, 14, -8, -14, -15, -21, -22, 1 << 40, math.MaxInt64, math.MinInt64} {
				if _, err := tryRun(split, feed{"i": tensor.Of([]int64{0, index}, 1, 2)}); err == nil {
					t.Errorf("index %d was accepted by a table of 7 rows", index)
				}
			}
		})
	}
}

func TestPackedWeightsAreCutAsStored(t *testing.T) {
	codes := make([]int, 5*7) // an odd width, so that shards start inside a byte
	for i := range codes {
		codes[i] = i%15 - 7
	}
	g := parse(21, "g (float[N,5] x) => (float[N,7] y) { w = DequantizeLinear<axis=1>(q, s) y = MatMul(x, w) }",
		onnxtext.Weights{"q": tensor.FromValues(tensor.Int4, codes, 5, 7), "s": onnxtext.Random(1, 7)})
	inputs := feed{"x": onnxtext.Random(2, 3, 5)}
	want, placed := run(t, g, inputs), cutLast(t, g, inputs, "columns", 3, 1, 3)
	wantSame(t, "columns", want, runStages(t, placed, inputs))
	var stored []string
	for w := range placed.Graph.Weights() {
		stored = append(stored, w.String())
	}
	slices.Sort(stored)
	if want := []string{"float32[1]", "float32[3]", "float32[3]", "int4[5 1]", "int4[5 3]", "int4[5 3]"}; !slices.Equal(stored, want) {
		t.Errorf("the split stores %v, want %v", stored, want)
	}
}
