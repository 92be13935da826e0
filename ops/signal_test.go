package ops_test

import (
	"math"
	"testing"

	"github.com/onnxsplit/onnxsplit/internal/onnxtext"
	"github.com/onnxsplit/onnxsplit/tensor"
)

func TestAWeakBinOfSTFTDoesNotCancel(t *testing.T) {
	operands := onnxtext.Weights{"x": tensor.Of([]float32{1, -1, 1e-9, 0}, 1, 4, 1), "n": tensor.Scalar[int64](4)}
	outputs, err := execute(t, lone(17, "", "y = STFT(x, n, , n)", operands).Nodes[0])
	if err != nil {
		t.Fatal(err)
	}
	if sum := tensor.Values[float64](outputs[0].(*tensor.Tensor))[0]; math.Abs(sum-1e-9) > 1e-15 {
		t.Errorf("the first bin is %v, want the sum, 1e-9", sum)
	}
}
