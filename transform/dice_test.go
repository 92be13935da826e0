package transform_test

import (
	"fmt"
	"math/rand/v2"
	"strings"

	"github.com/onnxsplit/onnxsplit/internal/plan/sparse"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// dice draws test cases. Elements are small whole numbers, so that sums are exact in any order and
// in float16 too.
type dice struct{ *rand.Rand }

func pick[T any](d dice, choices ...T) T { return choices[d.IntN(len(choices))] }

func (d dice) opset() int { return pick(d, 7, 9, 10, 11, 13, 14, 21) }

func (d dice) numbers(shape ...int) []float64 {
	values := make([]float64, tensor.Count(shape))
	for i := range values {
		values[i] = float64(pick(d, -2, -1, 1, 2))
	}
	return values
}

func (d dice) tensor(shape ...int) *tensor.Tensor {
	return tensor.FromValues(tensor.Float32, d.numbers(shape...), shape...)
}

// pruned returns matrices whose first block is present, whose last is absent, and a third of the others.
func (d dice) pruned(groups, rows, columns int, block sparse.Block) []float64 {
	values, present := d.numbers(groups, rows, columns), map[[3]int]bool{{}: true}
	present[[3]int{groups - 1, (rows - 1) / block.Rows, (columns - 1) / block.Columns}] = false
	for i := range values {
		at := [3]int{i / columns / rows, i / columns % rows / block.Rows, i % columns / block.Columns}
		if _, drawn := present[at]; !drawn {
			present[at] = d.IntN(3) == 0
		}
		if !present[at] {
			values[i] = 0
		}
	}
	return values
}

// multiplied is the product of [groups,m,k] and [groups,k,n] by brute force.
func multiplied(a, b []float64, groups, m, k, n int) []float64 {
	c := make([]float64, groups*m*n)
	for i := range c {
		for l := range k {
			c[i] += a[i/n*k+l] * b[(i/n/m*k+l)*n+i%n]
		}
	}
	return c
}

// matrices makes a tensor, and exchanges its last two axes if asked.
func matrices(dtype tensor.DType, values []float64, exchange bool, shape ...int) *tensor.Tensor {
	t, rank := tensor.FromValues(dtype, values, shape...), len(shape)
	if !exchange || rank < 2 {
		return t
	}
	return tensor.Constant(t).Transpose(append([]int{0, 1, 2}[:rank-2], rank-1, rank-2)...).Load()
}

// typeText declares t, with symbols for all axes but the fixed ones.
func typeText(t *tensor.Tensor, fixed func(axis int) bool) string {
	dims := make([]string, t.Rank())
	for axis, size := range t.Shape() {
		if dims[axis] = fmt.Sprint("d", axis); fixed(axis) {
			dims[axis] = fmt.Sprint(size)
		}
	}
	return strings.TrimSuffix(t.DType().String(), "32") + "[" + strings.Join(dims, ",") + "]"
}

func fixedType(t *tensor.Tensor) string { return typeText(t, func(int) bool { return true }) }
