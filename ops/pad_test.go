package ops_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/onnxsplit/onnxsplit/tensor"
)

func TestPad(t *testing.T) {
	trials(t, 60, func(r trial) {
		x, mode := r.draw("x", oneOf(r, tensor.Float32, tensor.Uint8, tensor.Float16, tensor.Int64), r.roomy()...), oneOf(r, "constant", "edge", "wrap", "reflect")
		fill, pads, shape := r.draw("fill", x.dtype), make([]int, 2*len(x.shape)), slices.Clone(x.shape)
		for i := range pads {
			pads[i] = oneOf(r, 0, 0, 1, 4)
			shape[i%len(shape)] += pads[i]
		}
		r.giveInts("pads", pads...)
		r.expect(19, fmt.Sprintf("y = Pad<mode=%q>(x, pads, fill)", mode), tabulate(x.dtype, shape, func(index []int) float64 {
			for axis, d := range x.shape {
				i := index[axis] - pads[axis]
				for i < 0 || i >= d {
					side := min(max(i, 0), d-1)
					switch mode {
					case "constant":
						return fill.values[0]
					case "edge":
						i = side
					case "wrap":
						i = (i + d) % d
					default:
						i = 2*side - i
					}
				}
				index[axis] = i
			}
			return x.at(index...)
		}))
	})
}
