package ops_test

import (
	"os"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/onnxsplit/onnxsplit/internal/testaid/opstest"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/onnxio"
	"github.com/onnxsplit/onnxsplit/ops"
	"github.com/onnxsplit/onnxsplit/ops/internal/op"
	"github.com/onnxsplit/onnxsplit/ops/internal/optest"
	"github.com/onnxsplit/onnxsplit/runtime"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// notInFloat64 names the cases that depend on the width, that are drawn, or that runtime/backend_test.go disputes.
var notInFloat64 = regexp.MustCompile(`test_(bitcast|training_dropout|averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True)`)

// Most kernels have other loops for float64 than for float32, and nearly all of onnx's node tests are in float32. So
// each of those that has one node is run again on the same numbers in float64, if its operator takes that.
func TestNodeTestsInFloat64(t *testing.T) {
	root := os.Getenv("ONNXSPLIT_BACKEND_TESTS")
	if root == "" {
		t.Skip("set ONNXSPLIT_BACKEND_TESTS to the folder that .ci/node_tests.py prints")
	}
	ran := 0
	for _, path := range optest.Must(filepath.Glob(filepath.Join(root, "node", "*", "model.onnx"))) {
		g := optest.Must(onnxio.Parse(optest.Must(os.ReadFile(path)))).Graph
		if len(g.Nodes) != 1 || ops.Random(g.Nodes[0]) || op.HasSubgraph(g.Nodes[0]) || notInFloat64.MatchString(path) {
			continue
		}
		data, inputs, widened := filepath.Join(filepath.Dir(path), "test_data_set_0"), map[string]tensor.Value{}, false
		for i, input := range optest.Must(onnxio.ReadTestData(data, "input", g.Required())) {
			inputs[input.Name] = input.Value
			if x, ok := input.Value.(*tensor.Tensor); ok && x.DType() == tensor.Float32 && g.Required()[i].Type.Kind == ir.Tensor {
				inputs[input.Name], g.Required()[i].Type.DType, widened = asFloat64(x), tensor.Float64, true
			}
		}
		inputType := func(v *ir.Value) ir.Type { return op.Either(v.Producer() == nil, v.Type, ir.Type{}) }
		if !widened || ops.CheckSchema(g.Nodes[0], inputType) != nil {
			continue
		}
		ran++
		t.Run(filepath.Base(filepath.Dir(path)), func(t *testing.T) {
			got, err := optest.Must(runtime.Compile(g, runtime.Options{})).Run(t.Context(), inputs)
			if err != nil {
				t.Fatal(err)
			}
			for i, want := range optest.Must(onnxio.ReadTestData(data, "output", g.Outputs)) {
				if y, ok := want.Value.(*tensor.Tensor); ok {
					if err := opstest.Close(asFloat64(got[i].(*tensor.Tensor)), asFloat64(y), 1e-3, 1e-5); err != nil {
						t.Errorf("output %d: %v", i, err)
					}
				}
			}
		})
	}
	if ran == 0 {
		t.Fatalf("no cases under %s", root)
	}
	t.Log(ran, "cases")
}

func asFloat64(x *tensor.Tensor) *tensor.Tensor {
	if x.DType() != tensor.Float32 {
		return x
	}
	return tensor.FromValues(tensor.Float64, tensor.Values[float64](x), x.Shape()...)
}
