package standard_test

import (
	"fmt"
	"math"
	"testing"

	"github.com/onnxsplit/onnxsplit/internal/testaid/onnxtext"
	"github.com/onnxsplit/onnxsplit/ops/internal/optest"
	"github.com/onnxsplit/onnxsplit/tensor"
)

func TestAWeakBinOfSTFTDoesNotCancel(t *testing.T) {
	operands := onnxtext.Weights{"x": tensor.Of([]float32{1, -1, 1e-9, 0}, 1, 4, 1), "n": tensor.Scalar[int64](4)}
	outputs, err := optest.Execute(t, optest.LoneNode(17, "", "y = STFT(x, n, , n)", operands).Nodes[0])
	if err != nil {
		t.Fatal(err)
	}
	if sum := tensor.Values[float64](outputs[0].(*tensor.Tensor))[0]; math.Abs(sum-1e-9) > 1e-15 {
		t.Errorf("the first bin is %v, want the sum, 1e-9", sum)
	}
}

func TestDFT(t *testing.T) {
	optest.Trials(t, 40, func(r optest.Trial) {
		length, inverse := optest.OneOf(r, 1+r.IntN(60), 1+r.IntN(60), 211, 2*257), r.IntN(2)
		x := r.Draw("x", optest.OneOf(r, optest.FloatTypes...), 2, 1+r.IntN(40), 3, 1+r.IntN(2))
		r.GiveInts("n", length)
		r.Expect(17, fmt.Sprintf("y = DFT<inverse=%d>(x, n)", inverse), optest.Tabulate(x.DType, []int{2, length, 3, 2}, func(i []int) float64 {
			return optest.SumOver([]int{min(length, x.Shape[1]), x.Shape[3]}, func(k []int) float64 {
				angle := float64(2*inverse-1) * 2 * math.Pi * float64(i[1]*k[0]%length) / float64(length)
				return x.At(i[0], k[0], i[2], k[1]) * math.Cos(angle+float64(k[1]-i[3])*math.Pi/2)
			}) / float64(1+inverse*(length-1))
		}))
	})
}
