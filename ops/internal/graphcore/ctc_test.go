package graphcore_test

import (
	"fmt"
	"math"
	"strings"
	"testing"

	"github.com/onnxsplit/onnxsplit/internal/testaid/onnxtext"
	"github.com/onnxsplit/onnxsplit/internal/testaid/opstest"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/runtime"
	"github.com/onnxsplit/onnxsplit/tensor"
)

func runDecoder(t *testing.T, attributes string, inputs map[string]tensor.Value) (*ir.Graph, []tensor.Value, error) {
	t.Helper()
	g := onnxtext.MustParse(fmt.Sprintf(`<ir_version: 8, opset_import: ["": 17, "ai.graphcore": 1]>
		g (float[] y, float[] n) => (float[] p, uint32[] l, uint32[] s) { p, l, s = ai.graphcore.CtcBeamSearchDecoder<%s>(y, n) }`, attributes), nil).Graph
	for _, v := range g.Inputs {
		v.Declare(ir.TypeOf(inputs[v.Name]))
	}
	program, err := runtime.Compile(g, runtime.Options{})
	if err != nil {
		return g, nil, err
	}
	outputs, err := program.Run(t.Context(), inputs)
	return g, outputs, err
}

// The blank is the likelier class at both steps, but three alignments of the symbol outweigh its one.
// The second entry has no steps, and so only the empty label.
func TestDecoderSumsAlignments(t *testing.T) {
	symbol, blank, never := math.Log(0.4), math.Log(0.6), math.Inf(-1)
	for _, dtype := range []tensor.DType{tensor.Float32, tensor.Float16} {
		inputs := map[string]tensor.Value{
			"y": tensor.FromValues(dtype, []float64{blank, symbol, 0, 0, blank, symbol, 0, 0}, 2, 2, 2), "n": tensor.Of([]uint32{2, 0}),
		}
		g, got, err := runDecoder(t, "top_paths=3", inputs)
		if err != nil {
			t.Fatal(err)
		}
		for i, want := range []tensor.Value{
			tensor.FromValues(dtype, []float64{math.Log(0.64), math.Log(0.36), never, 0, never, never}, 2, 3),
			tensor.Of([]uint32{1, 0, 0, 0, 0, 0}, 2, 3),
			tensor.Of([]uint32{1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0}, 2, 3, 2),
		} {
			if err := opstest.Close(got[i], want, 4*dtype.Epsilon(), 0); err != nil {
				t.Errorf("%v, output %d: %v", dtype, i, err)
			}
		}
		opstest.CheckInference(t, g, inputs, got)
	}
}

func TestDecoderNamesWhatIsWrong(t *testing.T) {
	y, n := tensor.New(tensor.Float32, 4, 2, 3), tensor.Of([]uint32{4, 1})
	for _, c := range []struct {
		attributes string
		y, n       *tensor.Tensor
		want       string
	}{
		{"beam_width=0", y, n, "beam_width is 0"},
		{"beam_width=4000000000", y, n, "beam_width is 4000000000"},
		{"beam_width=2, top_paths=3", y, n, "top_paths is 3"},
		{"top_paths=0", y, n, "top_paths is 0"},
		{"blank=3", y, n, "blank is 3, but there are only 3 classes"},
		{"blank=-1", y, n, "blank is -1"},
		{"blank=0", y, tensor.Of([]uint32{4, 5}), "lengths[1] is 5, but the time axis has 4 steps"},
		{"blank=0", y, tensor.Of([]uint32{4}), "batch sizes"},
		{"blank=0", y, tensor.Of([]int64{4, 1}), "must be uint32"},
		{"blank=0", y.Reshape(4, 6), n, "[time,batch,classes]"},
		{"blank=0", tensor.New(tensor.Float64, 4, 2, 3), n, "float32 or float16"},
	} {
		if _, _, err := runDecoder(t, c.attributes, map[string]tensor.Value{"y": c.y, "n": c.n}); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("want %q, got %v", c.want, err)
		}
	}
}
