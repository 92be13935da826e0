package standard_test

import (
	"math"
	"testing"

	"github.com/onnxsplit/onnxsplit/internal/testaid/onnxtext"
	"github.com/onnxsplit/onnxsplit/ops"
	"github.com/onnxsplit/onnxsplit/ops/internal/optest"
	"github.com/onnxsplit/onnxsplit/tensor"
)

func TestDistributions(t *testing.T) {
	const samples = 20000
	weights := onnxtext.Weights{"p": tensor.Of(optest.Tabulate(tensor.Float64, []int{samples}, func([]int) float64 { return 0.2 }).Values)}
	for node, want := range map[string][2]float64{ // the mean and the variance
		"RandomNormal<shape=[20000], mean=3.0, scale=2.0>()": {3, 4},
		"RandomNormalLike<seed=1.0>(p)":                      {0, 1},
		"RandomUniform<shape=[20000], low=-1.0, high=5.0>()": {2, 3},
		"RandomUniformLike<dtype=10>(p)":                     {0.5, 1.0 / 12},
		"Bernoulli<dtype=9>(p)":                              {0.2, 0.16},
		"Multinomial<sample_size=20000>(logits)":             {1.5, 0.75},
	} {
		n := optest.LoneNode(17, "float[1,3] logits = {0, -inf, 1.0986123}", "y = "+node, weights).Nodes[0]
		outputs, err := optest.Execute(t, n)
		if err != nil || !ops.Random(n) {
			t.Fatal(node, err)
		}
		values := optest.ArrayOf(outputs[0].(*tensor.Tensor)).Values
		mean := optest.MeanOf(values, optest.Itself)
		variance := optest.MeanOf(values, optest.Squared) - mean*mean
		if math.Abs(mean-want[0]) > 4*math.Sqrt(want[1]/samples) || math.Abs(variance/want[1]-1) > 0.05 {
			t.Errorf("%s has the mean %v and the variance %v, want %v", node, mean, variance, want)
		}
	}
}
