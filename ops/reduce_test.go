package ops_test

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/onnxsplit/onnxsplit/internal/onnxtext"
	"github.com/onnxsplit/onnxsplit/ops"
	"github.com/onnxsplit/onnxsplit/tensor"
)

func TestReduceOperators(t *testing.T) {
	for name, fold := range map[string]func([]float64) float64{
		"ReduceSum":       func(v []float64) float64 { return totalOf(v, itself) },
		"ReduceMean":      func(v []float64) float64 { return meanOf(v, itself) },
		"ReduceL1":        func(v []float64) float64 { return totalOf(v, math.Abs) },
		"ReduceL2":        func(v []float64) float64 { return math.Sqrt(totalOf(v, squared)) },
		"ReduceLogSumExp": func(v []float64) float64 { return math.Log(totalOf(v, math.Exp)) },
		"ReduceMax":       slices.Max[[]float64],
		"ReduceMin":       slices.Min[[]float64],
	} {
		trials(t, 20, func(r trial) {
			x, axes := r.draw("x", oneOf(r, floatTypes...), r.sizes(4, 1, 4)...), r.Perm(4)[:1+r.IntN(4)]
			want := tabulate(x.dtype, with(x.shape, axes, 1), func(i []int) float64 { return fold(x.line(i, axes...)) })
			r.expect(11, fmt.Sprintf("y = %s<axes=%s>(x)", name, listed(axes...)), want)

			r.give("axes", tabulate(tensor.Int64, []int{len(axes)}, func(i []int) float64 { return float64(axes[i[0]] - 4) }))
			want.shape = slices.DeleteFunc(with(x.shape, axes, 0), func(d int) bool { return d == 0 })
			r.expect(18, "y = "+name+"<keepdims=0>(x, axes)", want)
		})
	}
}

func TestSoftmaxAtBothMeanings(t *testing.T) {
	trials(t, 30, func(r trial) {
		x, axis := r.draw("x", oneOf(r, floatTypes...), r.sizes(3, 1, 6)...), r.IntN(3)
		for opset, axes := range map[int][]int{11: {0, 1, 2}, 13: {axis, axis, axis}} {
			axes = slices.Compact(axes[axis:])
			share := func(i []int) float64 { return math.Exp(x.at(i...)) / totalOf(x.line(i, axes...), math.Exp) }
			r.expect(opset, fmt.Sprintf("y = Softmax<axis=%d>(x)", axis), tabulate(x.dtype, x.shape, share))
			r.expect(opset, fmt.Sprintf("y = LogSoftmax<axis=%d>(x)", axis-3), tabulate(x.dtype, x.shape, func(i []int) float64 { return math.Log(share(i)) }))
		}
	})
}

func TestRankingBreaksTiesByIndex(t *testing.T) {
	trials(t, 60, func(r trial) {
		axis, largest := r.IntN(3), r.IntN(2)
		axes, sign := []int{axis}, float64(1-2*largest)
		shape := with(r.sizes(3, 1, 3), axes, 1+r.IntN(40))
		x := r.give("x", tabulate(oneOf(r, tensor.Float32, tensor.Float16, tensor.Int64), shape, func([]int) float64 { return float64(r.IntN(6)) }))
		// ranked sorts a line stably, with tied elements in their order or in its reverse.
		ranked := func(k, ties int) array {
			return tabulate(tensor.Int64, with(shape, axes, k), func(i []int) float64 {
				line, order := x.line(i, axis), r.Perm(shape[axis])
				slices.SortFunc(order, func(a, b int) int { return cmp.Or(cmp.Compare(sign*line[a], sign*line[b]), ties*(a-b)) })
				return float64(order[i[axis]])
			})
		}
		k := r.IntN(shape[axis] + 1)
		r.give("k", array{tensor.Int64, []int{1}, []float64{float64(k)}})
		indices := ranked(k, 1)
		values := tabulate(x.dtype, indices.shape, func(i []int) float64 { return x.line(i, axis)[int(indices.at(i...))] })
		r.expect(11, fmt.Sprintf("y, i = TopK<axis=%d, largest=%d>(x, k)", axis, largest), values, indices)
		for last := range 2 {
			r.expect(13, fmt.Sprintf("y = %s<axis=%d, select_last_index=%d>(x)", []string{"ArgMin", "ArgMax"}[largest], axis, last), ranked(1, 1-2*last))
		}
	})
}

func TestNormalisations(t *testing.T) {
	const epsilon = 0.125
	standardised := func(x float64, among []float64) float64 {
		mean := meanOf(among, itself)
		return (x - mean) / math.Sqrt(meanOf(among, func(v float64) float64 { return squared(v - mean) })+epsilon)
	}
	trials(t, 30, func(r trial) {
		dtype, shape, axis := oneOf(r, floatTypes...), with(r.sizes(3, 2, 5), []int{1}, 6), r.IntN(3)
		x, trailing := r.draw("x", dtype, shape...), []int{0, 1, 2}[axis:]
		expect := func(opset int, node string, element func(i []int) float64) {
			r.expect(opset, "y = "+node, tabulate(dtype, shape, element))
		}
		s, b := r.draw("s", dtype, oneOf(r, shape[axis:], r.narrowed(shape))...), r.draw("b", dtype, shape[axis:]...)
		expect(17, fmt.Sprintf("LayerNormalization<axis=%d, epsilon=0.125>(x, s, b)", axis), func(i []int) float64 {
			return standardised(x.at(i...), x.line(i, trailing...))*s.at(i...) + b.at(i...)
		})
		expect(23, fmt.Sprintf("RMSNormalization<axis=%d, epsilon=0.125>(x, s)", axis), func(i []int) float64 {
			return x.at(i...) / math.Sqrt(meanOf(x.line(i, trailing...), squared)+epsilon) * s.at(i...)
		})

		s, b, skip := r.draw("s", dtype, shape[2]), r.draw("b", dtype, shape[2]), r.draw("skip", dtype, shape[1:]...)
		sum := tabulate(dtype, shape, func(i []int) float64 { return x.at(i...) + skip.at(i...) + s.at(i...) })
		expect(17, "com.microsoft.SkipLayerNormalization<epsilon=0.125>(x, skip, s, b, s)", func(i []int) float64 {
			return standardised(sum.at(i...), sum.line(i, 2))*s.at(i...) + b.at(i...)
		})

		s, b = r.draw("s", dtype, 6), r.draw("b", dtype, 6)
		variance := r.give("v", tabulate(dtype, []int{6}, func([]int) float64 { return r.Float64() }))
		expect(15, "BatchNormalization<epsilon=0.125>(x, s, b, s, v)", func(i []int) float64 {
			return (x.at(i...)-s.at(i[1]))/math.Sqrt(variance.at(i[1])+epsilon)*s.at(i[1]) + b.at(i[1])
		})
		for node, width := range map[string]int{"InstanceNormalization<": 1, "GroupNormalization<num_groups=2, ": 3} {
			expect(21, node+"epsilon=0.125>(x, s, b)", func(i []int) float64 {
				group := x.line(i, 1, 2)[i[1]/width*width*shape[2]:][:width*shape[2]]
				return standardised(x.at(i...), group)*s.at(i[1]) + b.at(i[1])
			})
		}
		expect(13, "LRN<size=4, alpha=2.0, beta=0.5>(x)", func(i []int) float64 {
			return x.at(i...) / math.Sqrt(1+totalOf(x.line(i, 1)[max(i[1]-1, 0):min(i[1]+3, 6)], squared)/2)
		})
	})
}

func TestReductionResolvesAxes(t *testing.T) {
	for _, c := range []struct {
		opset      int
		node, want string
	}{
		{11, "ReduceMean<axes=[-1,0], keepdims=0>(x)", "[0 2] false"},
		{18, "ReduceMean(x, last)", "[2] true"},
		{18, "ReduceMax(x)", "[0 1 2] true"},
		{11, "Softmax(x)", "[1 2] true"},
		{13, "Softmax(x)", "[2] true"},
		{13, "ArgMax<keepdims=0>(x)", "[0] false"},
		{13, "Relu(x)", "[] false"},
	} {
		g := lone(c.opset, "int64[1] last = {-1}", "y = "+c.node, onnxtext.Weights{"x": onnxtext.Random(0, 2, 3, 4)})
		facts, err := ops.Infer(g, nil)
		if err != nil {
			t.Fatal(err)
		}
		if got := fmt.Sprint(facts.Reduction(g.Nodes[0])); got != c.want {
			t.Errorf("%s at opset %d: got %s, want %s", c.node, c.opset, got, c.want)
		}
	}
}

func TestRunningTotals(t *testing.T) {
	trials(t, 40, func(r trial) {
		x, exclusive, reverse := r.draw("x", oneOf(r, tensor.Float32, tensor.Float64, tensor.Int64), r.sizes(3, 1, 9)...), r.IntN(2), r.IntN(2)
		axis := r.IntN(3)
		if axis < 2 {
			x = r.draw("x", x.dtype, with(x.shape, []int{2}, oneOf(r, 5, 1500))...)
		}
		r.giveInts("axis", axis)
		node := fmt.Sprintf("y = CumSum<exclusive=%d, reverse=%d>(x, axis)", exclusive, reverse)
		r.expect(14, node, tabulate(x.dtype, x.shape, func(i []int) float64 {
			if reverse == 1 {
				return totalOf(x.line(i, axis)[i[axis]+exclusive:], itself)
			}
			return totalOf(x.line(i, axis)[:i[axis]+1-exclusive], itself)
		}))
	})
}
