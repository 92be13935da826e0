package runtime_test

import (
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/onnxsplit/onnxsplit/internal/onnxpb"
	"github.com/onnxsplit/onnxsplit/internal/opstest"
	"github.com/onnxsplit/onnxsplit/onnxio"
	"github.com/onnxsplit/onnxsplit/runtime"
	"github.com/onnxsplit/onnxsplit/tensor"
)

var (
	// lacking names the cases whose operators the runtime lacks. It must say so when compiling.
	lacking = []string{"test_image_decoder_", "test_gradient_", "test_adam"}

	// drawn names the cases whose expected values came from NumPy's random generator.
	drawn = []string{"test_bernoulli", "test_training_dropout"}

	// wrapped names the cases whose expected values wrap around below -128, where the standard says
	// to saturate. Only their other elements can be compared.
	wrapped = []string{"test_qlinearmatmul_2D_int8_", "test_qlinearmatmul_3D_int8_"}
)

// TestBackend runs the ONNX project's own cases.
func TestBackend(t *testing.T) {
	root := os.Getenv("ONNXSPLIT_BACKEND_TESTS")
	if root == "" {
		t.Skip("set ONNXSPLIT_BACKEND_TESTS to the folder backend/test/data of the onnx package")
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
		if err != nil {
			t.Fatal(err)
		}
		if among(wrapped) {
			expected := tensor.Data[int8](want[0].(*tensor.Tensor))
			for i, v := range tensor.Data[int8](got[0].(*tensor.Tensor)) {
				if v == math.MinInt8 && expected[i] > 0 {
					expected[i] = v
				}
			}
		}
		for i := range g.Outputs {
			if err := opstest.Close(got[i], want[i], 1e-3, 1e-7); err != nil {
				t.Errorf("output %d: %v", i, err)
			}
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
