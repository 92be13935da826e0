package transform_test

import (
	"errors"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/onnxio"
	"github.com/onnxsplit/onnxsplit/ops"
	"github.com/onnxsplit/onnxsplit/runtime"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// The ONNX project's own tests have a node for every operator and attribute, so they reach the
// factors that the table of operators leaves out.
func TestCuttingTheNodesOfTheBackendTests(t *testing.T) {
	root := os.Getenv("ONNXSPLIT_BACKEND_TESTS")
	if root == "" {
		t.Skip("set ONNXSPLIT_BACKEND_TESTS to the onnx package's backend/test/data")
	}
	folders, _ := filepath.Glob(filepath.Join(root, "node", "test_*"))
	cut := 0
	for i, folder := range folders {
		t.Run(filepath.Base(folder), func(t *testing.T) {
			model, err := onnxio.Load(filepath.Join(folder, "model.onnx"))
			if err != nil {
				t.Fatal(err)
			}
			defer model.Close()
			g := model.Graph
			isTensor := func(v *ir.Value) bool { return v.Type.Kind == ir.Tensor }
			if len(g.Nodes) != 1 || len(runtime.Missing(g)) > 0 || ops.Random(g.Nodes[0]) || len(g.Inputs) == 0 || strings.Contains(folder, "training") ||
				slices.ContainsFunc(slices.Concat(g.Inputs, g.Outputs), func(v *ir.Value) bool { return !isTensor(v) }) {
				return
			}
			values, err := onnxio.ReadTestData(filepath.Join(folder, "test_data_set_0"), "input", g.Required())
			if err != nil {
				t.Fatal(err)
			}
			// All but the first input become weights, since axes and shapes must be known to cut.
			for k, v := range g.Required()[1:] {
				g.Initialize(v, tensor.Constant(values[k+1].Value.(*tensor.Tensor)))
			}
			g.Inputs = g.Inputs[:1]
			if _, err := tryRun(g, feed{g.Inputs[0].Name: values[0].Value}); errors.As(err, new(*runtime.UnsupportedError)) {
				return // for its data, such as a kind of picture
			}
			cut += cutEveryFactor(t, rand.New(rand.NewPCG(uint64(i), 0)), g, feed{g.Inputs[0].Name: values[0].Value})
		})
	}
	if t.Logf("%d factors were cut", cut); cut == 0 {
		t.Error("no factor was cut")
	}
}
