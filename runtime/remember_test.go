package runtime_test

import (
	"testing"

	"github.com/onnxsplit/onnxsplit/runtime"
	"github.com/onnxsplit/onnxsplit/tensor"
)

func TestWhatFollowsFromShapesFollowsTheirChanges(t *testing.T) {
	p := compile(`g (float[?] x, float step) => (y, positions) <float zero = {0}, float step = {1}> {
		n = Size(x) limit = Cast<to=1>(n) positions = Range(zero, limit, step)
		total = ReduceSum<keepdims=0>(positions) y = Add(x, total) }`, runtime.Options{Prepare: true})
	step := tensor.Scalar[float32](0)
	for _, round := range []struct {
		x    *tensor.Tensor
		step float32 // 0 leaves the default
		want string
	}{
		{floats(1, 2), 0, "[2 3] [0 1]"},
		{floats(5, 6), 0, "[6 7] [0 1]"},
		{floats(1, 2, 3), 0, "[4 5 6] [0 1 2]"},
		{floats(1, 2, 3), 2, "[3 4 5] [0 2]"},
		{floats(1, 2, 3), 3, "[1 2 3] [0]"}, // the same tensor, with other content
		{floats(1, 2), 0, "[2 3] [0 1]"},
	} {
		inputs := feed{"x": round.x}
		if round.step != 0 {
			tensor.Data[float32](step)[0], inputs["step"] = round.step, step
		}
		outputs := must(p.Run(t.Context(), inputs))
		if got := show(outputs); got != round.want {
			t.Errorf("%v in steps of %v gives %s, want %s", round.x, round.step, got, round.want)
		}
	}
}

func TestARememberedOutputIsTheCallersOwn(t *testing.T) {
	p := compile("g (float[?] x) => (y) { s = Shape(x) y = Neg(s) }", runtime.Options{Prepare: true})
	for range 3 {
		outputs := must(p.Run(t.Context(), feed{"x": floats(1, 2)}))
		if got := show(outputs); got != "[-2]" {
			t.Errorf("got %s", got)
		}
		clear(tensors(outputs)[0].Bytes())
	}
}
