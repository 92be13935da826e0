package ops_test

import (
	"fmt"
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

func TestRecurrentLayers(t *testing.T) {
	sigmoid := func(x float64) float64 { return 1 / (1 + math.Exp(-x)) }
	trials(t, 40, func(r trial) {
		gates, dtype, linearFirst := oneOf(r, 1, 3, 4), oneOf(r, tensor.Float32, tensor.Float64), r.IntN(2)
		steps, batch, inputs, units := 1+r.IntN(4), 1+r.IntN(3), 1+r.IntN(4), 1+r.IntN(5)
		x, initial, lengths := r.draw("x", dtype, steps, batch, inputs), r.draw("h", dtype, 2, batch, units), r.sizes(batch, 1, steps)
		w, recur, bias := r.draw("w", dtype, 2, gates*units, inputs), r.draw("r", dtype, 2, gates*units, units), r.draw("b", dtype, 2, 2*gates*units)
		r.giveInts("n", lengths...)
		all := tabulate(dtype, []int{steps, 2, batch, units}, func([]int) float64 { return 0 })
		last := array{dtype: dtype, shape: initial.shape}
		for i := range everyIndex(2, batch) {
			d, b := i[0], i[1]
			h, cell := initial.line([]int{d, b, 0}, 2), make([]float64, units)
			for step := range lengths[b] {
				time := step + d*(lengths[b]-1-2*step)
				fromInput := func(gate, u int) float64 {
					return bias.at(d, gate*units+u) + sumOver([]int{inputs}, func(k []int) float64 { return w.at(d, gate*units+u, k[0]) * x.at(time, b, k[0]) })
				}
				fromState := func(gate, u int, scale func(int) float64) float64 {
					return bias.at(d, (gates+gate)*units+u) + sumOver([]int{units}, func(k []int) float64 { return recur.at(d, gate*units+u, k[0]) * h[k[0]] * scale(k[0]) })
				}
				one := func(int) float64 { return 1 }
				sum := func(gate, u int) float64 { return fromInput(gate, u) + fromState(gate, u, one) }
				reset := func(u int) float64 { return sigmoid(sum(1, u)) }
				next := all.values[((time*2+d)*batch+b)*units:][:units]
				for u := range next {
					switch gates {
					case 1:
						next[u] = math.Tanh(sum(0, u))
					case 3:
						state := []float64{fromState(2, u, reset), reset(u) * fromState(2, u, one)}[linearFirst]
						next[u] = sigmoid(-sum(0, u))*math.Tanh(fromInput(2, u)+state) + sigmoid(sum(0, u))*h[u]
					default:
						cell[u] = sigmoid(sum(2, u))*cell[u] + sigmoid(sum(0, u))*math.Tanh(sum(3, u))
						next[u] = sigmoid(sum(1, u)) * math.Tanh(cell[u])
					}
				}
				h = next
			}
			last.values = append(last.values, h...)
		}
		layer := map[int]string{1: "RNN<", 3: fmt.Sprintf("GRU<linear_before_reset=%d, ", linearFirst), 4: "LSTM<"}[gates]
		r.expect(14, "y, z = "+layer+`direction="bidirectional">(x, w, r, b, n, h)`, all, last)
	})
}
