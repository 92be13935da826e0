package transform_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/onnxsplit/onnxsplit/internal/testaid/onnxtext"
	"github.com/onnxsplit/onnxsplit/transform"
)

// onnx's checker refuses a node that reads the result of such a call, unless it has met a vendor's
// operator in the same graph. A stage may have the call without that operator.
func TestACallThatHidesAVendorOperatorIsOpenedBesideAnother(t *testing.T) {
	const text = `<ir_version: 8, opset_import: ["": 17, "vendor": 1, "local": 1]>
		g (float[4] x) => (float[4] y) { a = %s(x) b = local.Outer(a) y = local.Plain(b) }
		<domain: "local", opset_import: ["": 17, "local": 1]> Outer (x) => (y) { a = local.Inner(x) y = Neg(a) }
		<domain: "local", opset_import: ["vendor": 1]> Inner (x) => (y) { y = vendor.Unheard(x) }
		<domain: "local", opset_import: ["": 17]> Plain (x) => (y) { y = Abs(x) }`
	for first, want := range map[string]string{"vendor.Unheard": "Unheard Unheard Neg Plain", "Relu": "Relu Outer Plain"} {
		var got []string
		for _, n := range transform.Prepare(onnxtext.MustParse(fmt.Sprintf(text, first), nil)).Nodes {
			got = append(got, n.Op)
		}
		if strings.Join(got, " ") != want {
			t.Errorf("after %s come %v, want %s", first, got, want)
		}
	}
}
