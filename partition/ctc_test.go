package partition_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/onnxsplit/onnxsplit/internal/testaid/onnxtext"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
	"github.com/onnxsplit/onnxsplit/partition"
	"github.com/onnxsplit/onnxsplit/partition/target"
	"github.com/onnxsplit/onnxsplit/tensor"
)

const decoderNode = "p = ai.graphcore.CtcBeamSearchDecoder(y, n)"

// decoderRequest plans over 4 devices, at a batch of 16 if that is symbolic.
func decoderRequest(t *testing.T, opset int, batch, nodes, passes string) partition.Request {
	t.Helper()
	g := onnxtext.MustParse(fmt.Sprintf(`<ir_version: 8, opset_import: ["": %d, "ai.graphcore": 1]>
		g (float[200,%s,32] y, uint32[%[2]s] n, bool c) => (float[%[2]s,1] p) { %s }`, opset, batch, nodes), nil).Graph
	var given map[string]ops.Fact
	if batch == "B" {
		given = map[string]ops.Fact{"y": ops.FactOf(tensor.New(tensor.Float32, 200, 16, 32)), "n": {Type: ir.TensorType(tensor.Uint32, ir.Const(16))}}
	}
	facts, err := ops.Infer(g, nil)
	sized, sizedErr := ops.Infer(g, given)
	if err != nil || sizedErr != nil {
		t.Fatal(err, sizedErr)
	}
	r := partition.Request{Graph: g, Opset: opset, Facts: facts, Sized: sized, Devices: 4}
	r.Passes, _ = partition.ParsePasses(passes)
	return r
}

func TestWhatBecomesOfADecoder(t *testing.T) {
	nested := fmt.Sprintf("p = If<then_branch=%s, else_branch=%[1]s>(c)", "b () => (float[] q) { q = ai.graphcore.CtcBeamSearchDecoder(y, n) }")
	for _, c := range []struct {
		opset                int
		batch, nodes, passes string
		split, lowered       bool
		says                 string // the error, or why a pass is declined
	}{
		{11, "1", decoderNode, "auto", false, true, ""},
		{11, "B", decoderNode, "none", false, false, ""},
		{10, "B", decoderNode, "split-ctc", true, false, ""},
		{6, "2", decoderNode, "split-ctc", true, false, ""},
		{9, "B", decoderNode, "split-ctc", false, false, "declined: cutting a symbolic batch needs opset 10"},
		{11, "1", decoderNode, "split-ctc", false, false, "declined: its batch is fixed at 1"},
		{10, "1", decoderNode, "auto", false, false, "declined: lowering it to standard operators needs opset 11"},
		{10, "1", decoderNode, "lower-ctc", false, false, "needs opset 11, and the model has opset 10; export"},
		{11, "B", nested, "lower-ctc", false, false, "declined: it lies inside a subgraph"},
	} {
		plan, err := partition.Decide(t.Context(), decoderRequest(t, c.opset, c.batch, c.nodes, c.passes))
		says, split, lowered := "", false, false
		if err != nil {
			says = err.Error()
		} else {
			split, lowered = len(plan.Splits) > 0, slices.ContainsFunc(plan.Decoders, func(d partition.Decoder) bool { return d.Lowered })
			for _, d := range plan.Declined {
				says += "declined: " + d.Reason
			}
		}
		if split != c.split || lowered != c.lowered || !strings.Contains(says, c.says) || c.says == "" && says != "" {
			t.Errorf("%v: split %v, lowered %v, %q", c, split, lowered, says)
		}
	}
}

// With 4 entries a chip, this is a row of the planner's table.
func TestThroughputOnIPUsSharesADecodersBatch(t *testing.T) {
	r := decoderRequest(t, 17, "B", decoderNode, "auto")
	var err error
	if r.Target, err = target.Load("ipu-mk2"); err != nil {
		t.Fatal(err)
	}
	r.Goal = partition.Throughput
	plan, err := partition.Decide(t.Context(), r)
	if err != nil {
		t.Fatal(err)
	}
	search := plan.Decoders[0].Search
	if search.Batch != 4 || search.Units != 1472 || search.PerEntry != 360 {
		t.Errorf("got %+v", search)
	}
	if syncs := float64(200*8*target.Tile.SyncCycles) / r.Target.Clock; slices.Min(plan.Seconds) < syncs {
		t.Errorf("%v seconds are less than the syncs alone take, %v", plan.Seconds, syncs)
	}
}
