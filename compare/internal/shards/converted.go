package shards

import (
	"math"
	"slices"

	"github.com/onnxsplit/onnxsplit/compare/internal/elements"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// Converted reports whether a table is an old one in another floating type, but for a few rows, which
// it returns.
func Converted(old, table *tensor.Weight) (stray []int, ok bool) {
	const mostStray = 64
	if !slices.Equal(old.Shape(), table.Shape()) || len(old.Shape()) == 0 || !elements.Rounds(old.DType()) || !elements.Rounds(table.DType()) {
		return nil, false
	}
	a, b, width := old.Load(), table.Load(), tensor.Count(old.Shape()[1:])
	epsilon := max(old.DType().Epsilon(), table.DType().Epsilon())
	x, y := make([]float64, width), make([]float64, width)
	for row := range old.Shape()[0] {
		tensor.ReadInto(x, a.Span(row*width, (row+1)*width))
		tensor.ReadInto(y, b.Span(row*width, (row+1)*width))
		step := epsilon * elements.Largest(x)
		if !slices.EqualFunc(x, y, func(x, y float64) bool { return x == y || math.Abs(x-y) <= step }) {
			if stray = append(stray, row); len(stray) > mostStray {
				return nil, false
			}
		}
	}
	return stray, true
}
