package runtime_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/onnxsplit/onnxsplit/internal/testaid/onnxtext"
	"github.com/onnxsplit/onnxsplit/runtime"
)

func TestCompileHoldsNodesToTheirSchemas(t *testing.T) {
	for _, c := range []struct {
		opset      int
		body, says string
	}{
		{14, "y = Relu(x)", ""},
		{13, "y = Relu(x)", `Relu node "y": its input 0 cannot be int8 at opset 13`},
		{13, "y = Cast<to=17>(x)", "its output 0 cannot be float8e4m3fn at opset 13"},
		{13, "y = If(c) <then_branch = t () => (p) { p = Relu(x) }, else_branch = e () => (q) { q = Neg(x) }>", "cannot be int8"},
		{14, "y = Relu<alpha=1.0>(x)", `lacks Relu (opset 14) with its attribute "alpha"`},
		{14, "y = Relu(x, x)", "lacks Relu (opset 14) with its input 1"},
		{1000, "y = Relu(x)", "lacks Relu (opset 1000)"},
	} {
		const model = `<ir_version: 10, opset_import: ["": %d]> g (int8[2] x, bool c) => (y) { %s }`
		_, err := runtime.Compile(onnxtext.MustParse(fmt.Sprintf(model, c.opset, c.body), nil).Graph, runtime.Options{})
		if (err == nil) != (c.says == "") || !strings.Contains(fmt.Sprint(err), c.says) {
			t.Errorf("%s at opset %d: got %v, want %q", c.body, c.opset, err, c.says)
		}
	}
}
