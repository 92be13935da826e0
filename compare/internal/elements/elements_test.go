package elements

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/onnxsplit/onnxsplit/internal/base/parallel"
	"github.com/onnxsplit/onnxsplit/tensor"
)

var negativeZero = math.Copysign(0, -1)

func TestBlocksCoverEachElementOnce(t *testing.T) {
	for _, n := range []int{0, 1, blockLength, 40*blockLength + 1} {
		sums := make([]float64, n)
		InBlocks(parallel.New(3), tensor.FromValues(tensor.Int32, Positions(n), n), func(at int, block []float64) {
			for i, x := range block {
				sums[at+i] += x + 1
			}
		})
		for i, sum := range sums {
			if sum != float64(i+1) {
				t.Fatalf("of %d elements, number %d adds up to %v", n, i, sum)
			}
		}
	}
}

func TestOneOddElementIsFoundAnywhere(t *testing.T) {
	const n = 2*blockLength + 5
	random := rand.New(rand.NewPCG(1, 2))
	for _, dtype := range []tensor.DType{tensor.Float32, tensor.Float64, tensor.Float16} {
		for _, odd := range []float64{math.NaN(), math.Inf(1), math.Inf(-1), -7} {
			for _, at := range []int{0, n - 1, random.IntN(n)} {
				values := slices.Repeat([]float64{2}, n)
				values[at] = odd
				x, largest := tensor.FromValues(dtype, values, n), 2.0
				if odd == -7 {
					largest = 7
				}
				if HasNonFinite(x) != (odd != -7) || LargestFinite(x) != largest {
					t.Errorf("%v with %v at %d: not finite is %v, and the largest %v", dtype, odd, at, HasNonFinite(x), LargestFinite(x))
				}
			}
		}
	}
}

func TestComparePlaces(t *testing.T) {
	nan := math.NaN()
	for _, c := range []struct {
		a, b *tensor.Tensor
		want []int
	}{
		{tensor.Of([]float64{1, 0, nan, nan, 3, 4}), tensor.Of([]float64{1, negativeZero, -nan, 2, nan, 5}), []int{1, 3, 4, 5}},
		{tensor.Of([]int64{1 << 60, 1 << 60}), tensor.Of([]int64{1 << 60, 1<<60 + 1}), []int{1}},
		{tensor.Of([]string{"a", "b"}), tensor.Of([]string{"A", "b"}), []int{0}},
	} {
		if got := Compare(c.a, c.b).Places; !slices.Equal(got, c.want) {
			t.Errorf("%v differs at %v, want %v", c.a, got, c.want)
		}
	}
}
