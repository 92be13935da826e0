package ops_test

import (
	"fmt"
	"testing"

	"github.com/onnxsplit/onnxsplit/tensor"
)

func TestScatterAppliesUpdatesInOrder(t *testing.T) {
	trials(t, 20, func(r trial) {
		rows, width, count, reduction := oneOf(r, 5, 400), oneOf(r, 1, 64), 300, oneOf(r, "none", "add", "max")
		want := r.draw("x", oneOf(r, tensor.Float32, tensor.Int32), rows, width)
		updates, places := r.draw("u", want.dtype, count, width), r.sizes(count, -rows, rows-1)
		r.operands["i"] = tensor.FromValues(tensor.Int64, places, count, 1)
		for k, v := range updates.values {
			old := &want.values[(places[k/width]+rows)%rows*width+k%width]
			*old = map[string]float64{"none": v, "add": *old + v, "max": max(*old, v)}[reduction]
		}
		r.expect(18, fmt.Sprintf("y = ScatterND<reduction=%q>(x, i, u)", reduction), want)
	})
}
