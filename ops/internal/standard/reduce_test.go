package standard_test

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/onnxsplit/onnxsplit/internal/testaid/onnxtext"
	"github.com/onnxsplit/onnxsplit/ops"
	"github.com/onnxsplit/onnxsplit/ops/internal/optest"
	"github.com/onnxsplit/onnxsplit/tensor"
)

func TestReduceOperators(t *testing.T) {
	for name, fold := range map[string]func([]float64) float64{
		"ReduceSum":       func(v []float64) float64 { return optest.TotalOf(v, optest.Itself) },
		"ReduceMean":      func(v []float64) float64 { return optest.MeanOf(v, optest.Itself) },
		"ReduceL1":        func(v []float64) float64 { return optest.TotalOf(v, math.Abs) },
		"ReduceL2":        func(v []float64) float64 { return math.Sqrt(optest.TotalOf(v, optest.Squared)) },
		"ReduceLogSumExp": func(v []float64) float64 { return math.Log(optest.TotalOf(v, math.Exp)) },
		"ReduceSumSquare": func(v []float64) float64 { return optest.TotalOf(v, optest.Squared) },
		"ReduceMax":       slices.Max[[]float64],
		"ReduceMin":       slices.Min[[]float64],
	} {
		optest.Trials(t, 20, func(r optest.Trial) {
			x, axes := r.Draw("x", optest.OneOf(r, optest.FloatTypes...), r.Sizes(4, 1, 4)...), r.Perm(4)[:1+r.IntN(4)]
			want := optest.Tabulate(x.DType, optest.With(x.Shape, axes, 1), func(i []int) float64 { return fold(x.Line(i, axes...)) })
			r.Expect(11, fmt.Sprintf("y = %s<axes=%s>(x)", name, optest.Listed(axes...)), want)

			r.Give("axes", optest.Tabulate(tensor.Int64, []int{len(axes)}, func(i []int) float64 { return float64(axes[i[0]] - 4) }))
			want.Shape = slices.DeleteFunc(optest.With(x.Shape, axes, 0), func(d int) bool { return d == 0 })
			r.Expect(18, "y = "+name+"<keepdims=0>(x, axes)", want)

			// With no axes, each element is folded by itself, or else all are together.
			r.Expect(18, "y = "+name+"<noop_with_empty_axes=1>(x)", optest.Tabulate(x.DType, x.Shape, func(i []int) float64 { return fold(x.Line(i)) }))
			r.Expect(18, "y = "+name+"<keepdims=0>(x)", optest.Tabulate(x.DType, nil, func([]int) float64 { return fold(x.Values) }))
		})
	}
}

func TestSoftmaxAtBothMeanings(t *testing.T) {
	optest.Trials(t, 30, func(r optest.Trial) {
		x, axis := r.Draw("x", optest.OneOf(r, optest.FloatTypes...), r.Sizes(3, 1, 6)...), r.IntN(3)
		for opset, axes := range map[int][]int{11: {0, 1, 2}, 13: {axis, axis, axis}} {
			axes = slices.Compact(axes[axis:])
			share := func(i []int) float64 { return math.Exp(x.At(i...)) / optest.TotalOf(x.Line(i, axes...), math.Exp) }
			r.Expect(opset, fmt.Sprintf("y = Softmax<axis=%d>(x)", axis), optest.Tabulate(x.DType, x.Shape, share))
			r.Expect(opset, fmt.Sprintf("y = LogSoftmax<axis=%d>(x)", axis-3), optest.Tabulate(x.DType, x.Shape, func(i []int) float64 { return math.Log(share(i)) }))
		}
	})
}

func TestRankingBreaksTiesByIndex(t *testing.T) {
	optest.Trials(t, 60, func(r optest.Trial) {
		axis, largest := r.IntN(3), r.IntN(2)
		axes, sign := []int{axis}, float64(1-2*largest)
		shape := optest.With(r.Sizes(3, 1, 3), axes, 1+r.IntN(40))
		x := r.Give("x", optest.Tabulate(optest.OneOf(r, tensor.Float32, tensor.Float16, tensor.Int64), shape, func([]int) float64 { return float64(r.IntN(6)) }))
		// ranked sorts a line stably, with tied elements in their order or in its reverse.
		ranked := func(k, ties int) optest.Array {
			return optest.Tabulate(tensor.Int64, optest.With(shape, axes, k), func(i []int) float64 {
				line, order := x.Line(i, axis), r.Perm(shape[axis])
				slices.SortFunc(order, func(a, b int) int { return cmp.Or(cmp.Compare(sign*line[a], sign*line[b]), ties*(a-b)) })
				return float64(order[i[axis]])
			})
		}
		k := r.IntN(shape[axis] + 1)
		r.Give("k", optest.Array{DType: tensor.Int64, Shape: []int{1}, Values: []float64{float64(k)}})
		indices := ranked(k, 1)
		values := optest.Tabulate(x.DType, indices.Shape, func(i []int) float64 { return x.Line(i, axis)[int(indices.At(i...))] })
		r.Expect(11, fmt.Sprintf("y, i = TopK<axis=%d, largest=%d>(x, k)", axis, largest), values, indices)
		for last := range 2 {
			r.Expect(13, fmt.Sprintf("y = %s<axis=%d, select_last_index=%d>(x)", []string{"ArgMin", "ArgMax"}[largest], axis, last), ranked(1, 1-2*last))
		}
	})
}

func TestNormalisations(t *testing.T) {
	const epsilon = 0.125
	standardised := func(x float64, among []float64) float64 {
		mean := optest.MeanOf(among, optest.Itself)
		return (x - mean) / math.Sqrt(optest.MeanOf(among, func(v float64) float64 { return optest.Squared(v - mean) })+epsilon)
	}
	optest.Trials(t, 30, func(r optest.Trial) {
		dtype, shape, axis := optest.OneOf(r, optest.FloatTypes...), optest.With(r.Sizes(3, 2, 5), []int{1}, 6), r.IntN(3)
		x, trailing := r.Draw("x", dtype, shape...), []int{0, 1, 2}[axis:]
		expect := func(opset int, node string, element func(i []int) float64) {
			r.Expect(opset, "y = "+node, optest.Tabulate(dtype, shape, element))
		}
		s, b := r.Draw("s", dtype, optest.OneOf(r, shape[axis:], narrowed(r, shape))...), r.Draw("b", dtype, shape[axis:]...)
		expect(17, fmt.Sprintf("LayerNormalization<axis=%d, epsilon=0.125>(x, s, b)", axis), func(i []int) float64 {
			return standardised(x.At(i...), x.Line(i, trailing...))*s.At(i...) + b.At(i...)
		})
		expect(23, fmt.Sprintf("RMSNormalization<axis=%d, epsilon=0.125>(x, s)", axis), func(i []int) float64 {
			return x.At(i...) / math.Sqrt(optest.MeanOf(x.Line(i, trailing...), optest.Squared)+epsilon) * s.At(i...)
		})

		s, b, skip := r.Draw("s", dtype, shape[2]), r.Draw("b", dtype, shape[2]), r.Draw("skip", dtype, shape[1:]...)
		sum := optest.Tabulate(dtype, shape, func(i []int) float64 { return x.At(i...) + skip.At(i...) + s.At(i...) })
		expect(17, "com.microsoft.SkipLayerNormalization<epsilon=0.125>(x, skip, s, b, s)", func(i []int) float64 {
			return standardised(sum.At(i...), sum.Line(i, 2))*s.At(i...) + b.At(i...)
		})

		s, b = r.Draw("s", dtype, 6), r.Draw("b", dtype, 6)
		variance := r.Give("v", optest.Tabulate(dtype, []int{6}, func([]int) float64 { return r.Float64() }))
		expect(15, "BatchNormalization<epsilon=0.125>(x, s, b, s, v)", func(i []int) float64 {
			return (x.At(i...)-s.At(i[1]))/math.Sqrt(variance.At(i[1])+epsilon)*s.At(i[1]) + b.At(i[1])
		})
		for node, width := range map[string]int{"InstanceNormalization<": 1, "GroupNormalization<num_groups=2, ": 3} {
			expect(21, node+"epsilon=0.125>(x, s, b)", func(i []int) float64 {
				group := x.Line(i, 1, 2)[i[1]/width*width*shape[2]:][:width*shape[2]]
				return standardised(x.At(i...), group)*s.At(i[1]) + b.At(i[1])
			})
		}
		expect(13, "LRN<size=4, alpha=2.0, beta=0.5>(x)", func(i []int) float64 {
			return x.At(i...) / math.Sqrt(1+optest.TotalOf(x.Line(i, 1)[max(i[1]-1, 0):min(i[1]+3, 6)], optest.Squared)/2)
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
		g := optest.LoneNode(c.opset, "int64[1] last = {-1}", "y = "+c.node, onnxtext.Weights{"x": onnxtext.Random(0, 2, 3, 4)})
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
	optest.Trials(t, 40, func(r optest.Trial) {
		x, exclusive, reverse := r.Draw("x", optest.OneOf(r, tensor.Float32, tensor.Float64, tensor.Int64), r.Sizes(3, 1, 9)...), r.IntN(2), r.IntN(2)
		axis := r.IntN(3)
		if axis < 2 {
			x = r.Draw("x", x.DType, optest.With(x.Shape, []int{2}, optest.OneOf(r, 5, 1500))...)
		}
		r.GiveInts("axis", axis)
		node := fmt.Sprintf("y = CumSum<exclusive=%d, reverse=%d>(x, axis)", exclusive, reverse)
		r.Expect(14, node, optest.Tabulate(x.DType, x.Shape, func(i []int) float64 {
			if reverse == 1 {
				return optest.TotalOf(x.Line(i, axis)[i[axis]+exclusive:], optest.Itself)
			}
			return optest.TotalOf(x.Line(i, axis)[:i[axis]+1-exclusive], optest.Itself)
		}))
	})
}
