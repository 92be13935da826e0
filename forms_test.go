package onnxsplit_test

import (
	"fmt"
	"path/filepath"
	"testing"

	"github.com/onnxsplit/onnxsplit"
	"github.com/onnxsplit/onnxsplit/compare"
	"github.com/onnxsplit/onnxsplit/internal/testaid/onnxtext"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/onnxio"
	"github.com/onnxsplit/onnxsplit/tensor"
)

func TestAFormThatTheRuntimeLacksIsCarriedThrough(t *testing.T) {
	inputs := filepath.Join(t.TempDir(), "x.npz")
	must(t, onnxio.WriteNPZ(inputs, []onnxio.Named{{Name: "x", Value: onnxtext.Random(9, 3, 64)}}))
	for _, middle := range []string{
		"b = com.microsoft.Gelu<later=1>(a)",
		"b = com.microsoft.QuickGelu(a, a)",
		"b = Dropout(a, half, on)", // which shows only in a run
		"b = local.Call<rate=0.5>(a)",
	} {
		for _, given := range [][]string{nil, {inputs}} {
			t.Run(fmt.Sprint(middle, len(given)), func(t *testing.T) {
				weights := onnxtext.Weights{"half": tensor.Scalar[float32](0.5), "on": tensor.Scalar(true)}
				for i := range 3 {
					weights[fmt.Sprint("w", i)] = onnxtext.Random(i, 64, 64)
				}
				source := onnxtext.MustParse(`<ir_version: 10, opset_import: ["": 21, "com.microsoft": 1, "local": 1]>
					g (float[N,64] x) => (float[N,64] y) { a = MatMul(x, w0) `+middle+` c = MatMul(b, w1) y = MatMul(c, w2) }
					<domain: "local", opset_import: ["com.microsoft": 1]> Call <rate> (p) => (q) { q = com.microsoft.Gelu<later=@rate>(p) }`, weights)
				dir := t.TempDir()
				m, err := onnxsplit.SplitModel(t.Context(), source, dir, onnxsplit.SplitOptions{Devices: 2, Passes: "split-matmul", Inputs: given})
				must(t, err)
				if len(m.Shards) == 0 || m.Check.Basis != compare.Proof {
					t.Errorf("%d weights were cut, and the check says: %s", len(m.Shards), m.Check.Summary)
				}
				want, found := source.Graph.Nodes[1], 0
				for _, n := range load(t, dir, m.Model).Graph.Expanded(ir.EveryCall).Nodes {
					if n.Op == want.Op || want.Function != nil && n.Op == "Gelu" {
						if found++; len(n.Attrs) != len(want.Attrs) || len(n.Inputs()) != len(want.Inputs()) {
							t.Errorf("%v became %v with %v", want, n, n.Attrs)
						}
					}
				}
				if found != 1 {
					t.Errorf("%v is there %d times", want, found)
				}
			})
		}
	}
}
