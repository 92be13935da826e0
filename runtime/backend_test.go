package runtime_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/onnxsplit/onnxsplit/internal/onnxpb"
	"github.com/onnxsplit/onnxsplit/internal/testaid/opstest"
	"github.com/onnxsplit/onnxsplit/onnxio"
	"github.com/onnxsplit/onnxsplit/runtime"
	"github.com/onnxsplit/onnxsplit/tensor"
)

var (
	// lacking names the cases whose operators the runtime lacks. It must say so when compiling.
	lacking = []string{"test_gradient_"}

	// drawn names the cases whose expected values came from NumPy's random generator.
	drawn = []string{"test_bernoulli", "test_training_dropout"}

	// disputed names the cases whose expected values do not follow from the standard's text. They must still
	// differ, so that this list cannot outlive its cause.
	//
	//   - logsoftmax: the model stores a sum of 1.00009 as float16, which is 1, so its logarithm is 0 and not 9.08e-5.
	//     onnx's reference evaluator gives 0 too. ONNX Runtime passes, as it keeps float32 between the nodes.
	//   - attention: 2 of 192 elements are two float16 steps off. Ours are the bits that come of computing Softmax and
	//     MatMul in float64 and rounding each result once. The reference evaluator misrounds 14 of the 144 weights.
	//   - averagepool: the node has no pads, yet the case counts the taps that ceil_mode lets hang over the edge as
	//     padding. The text, ONNX Runtime and PyTorch leave those out.
	disputed = regexp.MustCompile(`^test_(logsoftmax_small_log_probability_.*_expanded(_ver18)?|` +
		`attention_4d_causal_fp16_expanded|averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True)$`)
)

// TestBackend runs the ONNX project's own cases.
func TestBackend(t *testing.T) {
	root := os.Getenv("ONNXSPLIT_BACKEND_TESTS")
	if root == "" {
		t.Skip("set ONNXSPLIT_BACKEND_TESTS to the folder that .ci/node_tests.py prints")
	}
	models, err := filepath.Glob(filepath.Join(root, "*", "*", "model.onnx"))
	if err != nil || len(models) == 0 {
		t.Fatalf("no cases under %s (%v)", root, err)
	}
	for _, path := range models {
		folder := filepath.Dir(path)
		t.Run(filepath.Base(filepath.Dir(folder))+"/"+filepath.Base(folder), func(t *testing.T) { backendCase(t, folder) })
	}
}

func backendCase(t *testing.T, folder string) {
	among := func(prefixes []string) bool {
		return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(filepath.Base(folder), prefix) })
	}
	original := must(os.ReadFile(filepath.Join(folder, "model.onnx")))
	model := must(onnxio.Parse(original))
	var before, after onnxpb.ModelProto
	if err := errors.Join(proto.Unmarshal(original, &before), proto.Unmarshal(must(onnxio.Marshal(model)), &after)); err != nil || !proto.Equal(&before, &after) {
		t.Errorf("saving changed the model (%v)", err)
	}

	g, data := model.Graph, filepath.Join(folder, "test_data_set_0")
	program, err := runtime.Compile(g, runtime.Options{})
	if _, unsupported := errors.AsType[*runtime.UnsupportedError](err); unsupported && among(lacking) {
		return
	} else if err != nil || among(lacking) {
		t.Fatalf("compiling gave the error %v", err)
	}
	inputs := map[string]tensor.Value{}
	for _, input := range must(onnxio.ReadTestData(data, "input", g.Required())) {
		inputs[input.Name] = input.Value
	}
	var want []tensor.Value
	for _, output := range must(onnxio.ReadTestData(data, "output", g.Outputs)) {
		want = append(want, output.Value)
	}
	if !among(drawn) {
		got, err := program.Run(t.Context(), inputs)
		if _, unsupported := errors.AsType[*runtime.UnsupportedError](err); unsupported && strings.Contains(folder, "jpeg2k") {
			return // only the operand shows the format
		} else if err != nil {
			t.Fatal(err)
		}
		tolerance := struct{ Rtol, Atol float64 }{1e-3, 1e-7}
		if own, err := os.ReadFile(filepath.Join(folder, "data.json")); err == nil {
			must(0, json.Unmarshal(own, &tolerance))
		}
		var differences error
		for i := range g.Outputs {
			if err := opstest.Close(got[i], want[i], tolerance.Rtol, tolerance.Atol); err != nil {
				differences = errors.Join(differences, fmt.Errorf("output %d: %w", i, err))
			}
		}
		if isDisputed := disputed.MatchString(filepath.Base(folder)); isDisputed && differences == nil {
			t.Error("it passes, and is listed as disputed")
		} else if !isDisputed && differences != nil {
			t.Error(differences)
		}
	}
	opstest.CheckInference(t, g, inputs, want)
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(fmt.Errorf("setting a test up: %w", err))
	}
	return value
}
