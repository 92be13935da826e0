package ops_test

import (
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/onnxsplit/onnxsplit/tensor"
)

func TestResize(t *testing.T) {
	trials(t, 40, func(r trial) {
		x, linear := r.draw("x", oneOf(r, floatTypes...), r.roomy()...), r.IntN(2) == 0
		shape, scales := slices.Clone(x.shape), make([]float64, len(x.shape))
		for axis := range shape {
			scales[axis] = oneOf(r, 1, 1, 0.5, 2)
			shape[axis] = int(float64(shape[axis]) * scales[axis])
		}
		r.give("scales", array{tensor.Float32, []int{len(scales)}, scales})
		var at func(index []int, axis int) float64
		at = func(index []int, axis int) float64 {
			if axis == len(index) {
				return x.at(index...)
			}
			place := min(max((float64(index[axis])+0.5)/scales[axis]-0.5, 0), float64(x.shape[axis]-1))
			if !linear {
				place = math.Ceil(place - 0.5)
			}
			low, fraction := math.Modf(place)
			value := (1 - fraction) * at(with(index, []int{axis}, int(low)), axis+1)
			if fraction > 0 {
				value += fraction * at(with(index, []int{axis}, int(low)+1), axis+1)
			}
			return value
		}
		node := fmt.Sprintf("y = Resize<mode=%q>(x, , scales)", map[bool]string{true: "linear", false: "nearest"}[linear])
		r.expect(19, node, tabulate(x.dtype, shape, func(index []int) float64 { return at(index, 0) }))
	})
}
