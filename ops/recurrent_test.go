package ops_test

import (
	"math"
	"testing"

	"github.com/onnxsplit/onnxsplit/tensor"
)

func TestEachActivationOfARecurrentLayerGetsBothSigns(t *testing.T) {
	for name, f := range map[string]func(x float64) float64{
		"Relu":        func(x float64) float64 { return max(x, 0) },
		"LeakyRelu":   func(x float64) float64 { return max(x, x/100) },
		"Elu":         func(x float64) float64 { return max(x, 0) + math.Expm1(min(x, 0)) },
		"HardSigmoid": func(x float64) float64 { return min(max(x/5+0.5, 0), 1) },
		"Softplus":    func(x float64) float64 { return math.Log1p(math.Exp(x)) },
	} {
		trials(t, 1, func(r trial) {
			r.give("x", array{tensor.Float32, []int{1, 2, 1}, []float64{-2, 1.5}})
			r.give("one", array{tensor.Float32, []int{1, 1, 1}, []float64{1}})
			r.expect(14, `y = RNN<activations=["`+name+`"]>(x, one, one)`, array{tensor.Float32, []int{1, 1, 2, 1}, []float64{f(-2), f(1.5)}})
		})
	}
}
