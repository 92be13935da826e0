package onnxsplit_test

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/onnxsplit/onnxsplit"
	"github.com/onnxsplit/onnxsplit/compare"
	"github.com/onnxsplit/onnxsplit/internal/testaid/onnxtext"
	"github.com/onnxsplit/onnxsplit/internal/testaid/opstest"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
	"github.com/onnxsplit/onnxsplit/runtime"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// splitAndLoad returns the whole rewritten model.
func splitAndLoad(t *testing.T, source *ir.Model, options onnxsplit.SplitOptions) *ir.Model {
	t.Helper()
	dir := filepath.Join(t.TempDir(), "out")
	manifest, err := onnxsplit.SplitModel(t.Context(), source, dir, options)
	must(t, err)
	return load(t, dir, manifest.Model)
}

func logitsModel(opset int) *ir.Model {
	return onnxtext.MustParse(fmt.Sprintf(`<ir_version: 8, opset_import: ["": %d]> g (float[A,B,3] x) => (float[A,B,3] logits) { logits = Relu(x) }`, opset), nil)
}

func TestAnAppendedDecoderSpellsTheLogits(t *testing.T) {
	// The clear classes are 0 0 2 0 and 1 0 0 2, and 2 is the blank.
	byBatch := tensor.Of([]float32{9, 0, 0, 9, 0, 0, 0, 0, 9, 9, 0, 0, 0, 9, 0, 9, 0, 0, 9, 0, 0, 0, 0, 9}, 2, 4, 3)
	byTime := tensor.Constant(byBatch).Transpose(1, 0, 2).Load()
	for _, c := range []struct {
		opset   int
		passes  string
		x       *tensor.Tensor
		imports int // of the decoder's domain
	}{
		{11, "auto", byBatch, 0},
		{17, "split-ctc,lower-ctc", byTime, 0},
		{17, "split-ctc", byBatch, 1},
		{7, "none", byTime, 1},
	} {
		decode := &onnxsplit.CTCDecode{Output: "logits", TimeMajor: c.x == byTime, Decoder: ops.Decoder{Blank: 2, BeamWidth: 4, TopPaths: 1}}
		written := splitAndLoad(t, logitsModel(c.opset), onnxsplit.SplitOptions{Devices: 3, Passes: c.passes, CTCDecode: decode})
		program, err := runtime.Compile(written.Graph, runtime.Options{})
		must(t, err)
		got, err := program.Run(t.Context(), onnxsplit.Feed{"x": c.x})
		must(t, err)
		for i, want := range map[int]tensor.Value{0: c.x, 2: tensor.Of([]uint32{2, 2}, 2, 1), 3: tensor.Of([]uint32{0, 0, 0, 0, 1, 0, 0, 0}, 2, 1, 4)} {
			if err := opstest.Close(got[i], want, 0, 0); err != nil {
				t.Errorf("%v: output %q: %v", c, written.Graph.Outputs[i].Name, err)
			}
		}
		labels, want := written.Graph.Outputs[3], map[bool]string{false: "uint32[A,1,B]", true: "uint32[B,1,A]"}[decode.TimeMajor]
		if labels.Name != "ctc_labels" || labels.Type.String() != want || written.Opset(ops.DecoderDomain) != c.imports {
			t.Errorf("%v: %q is %v, with opsets %v", c, labels.Name, labels.Type, written.Opsets)
		}
	}
}

func TestAppendingADecoderNamesWhatIsWrong(t *testing.T) {
	flat := onnxtext.MustParse(`g (float[A,3] x) => (float[A,3] logits) { logits = Relu(x) }`, nil)
	for _, c := range []struct {
		model  *ir.Model
		decode onnxsplit.CTCDecode
		want   string
	}{
		{logitsModel(17), onnxsplit.CTCDecode{Output: "y", Decoder: ops.DefaultDecoder}, `its outputs are ["logits"]`},
		{flat, onnxsplit.CTCDecode{Output: "logits", Decoder: ops.DefaultDecoder}, "[batch,time,classes]"},
		{logitsModel(17), onnxsplit.CTCDecode{Output: "logits"}, "beam_width is 0"},
		{logitsModel(17), onnxsplit.CTCDecode{Output: "logits", Decoder: ops.Decoder{Blank: 3, BeamWidth: 1, TopPaths: 1}}, "blank is 3"},
		{logitsModel(10), onnxsplit.CTCDecode{Output: "logits", Decoder: ops.DefaultDecoder}, "needs opset 11"},
	} {
		_, err := onnxsplit.SplitModel(t.Context(), c.model, "", onnxsplit.SplitOptions{Devices: 1, DryRun: true, CTCDecode: &c.decode})
		if err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("want %q, got %v", c.want, err)
		}
	}
}

// Its residual blocks hand a value on both in pieces and joined, which the check must not tell apart.
func TestTheSpeechExampleIsEqualUnderEveryPass(t *testing.T) {
	source := example(t, "speech")
	decode := &onnxsplit.CTCDecode{Output: "logits", Decoder: ops.Decoder{BeamWidth: 8, TopPaths: 2}}
	passes := "split-conv,split-matmul,split-reduce,split-ctc,lower-ctc"
	written := splitAndLoad(t, source, onnxsplit.SplitOptions{Devices: 3, Passes: passes, CTCDecode: decode})
	if slices.ContainsFunc(written.Graph.Nodes, ops.IsDecoder) {
		t.Error("the decoder is not lowered")
	}
}

// Each fault is in the last part alone, and leaves a graph that runs.
func TestTheCheckSeesFaultsInALoweredDecoder(t *testing.T) {
	source := onnxtext.MustParse(`<ir_version: 8, opset_import: ["": 17, "ai.graphcore": 1]>
		g (float[T,B,4] y, uint32[B] n) => (float[B,1] p, uint32[B,1] l, uint32[B,1,T] s) {
			p, l, s = ai.graphcore.CtcBeamSearchDecoder<blank=1, beam_width=6>(y, n)
		}`, nil)
	written := splitAndLoad(t, source, onnxsplit.SplitOptions{Devices: 4, Passes: "split-ctc,lower-ctc"})
	for _, fault := range []struct{ name, node, becomes string }{
		{"alignments are not summed", "step/Exp", "Relu"},
		{"lengths are one too long", "step/Less", "LessOrEqual"},
		{"unrelated labels merge", "step/And_4", "Or"},
		{"rows are not mapped back to classes", "Greater_2", "Less"},
	} {
		g := written.Graph.Clone()
		for n := range g.AllNodes() {
			if strings.HasSuffix(n.Name, "/part3/"+fault.node) {
				n.Op = fault.becomes
			}
		}
		report, err := compare.Split(t.Context(), source.Graph, g, compare.Options{})
		if err != nil || report.Verdict != compare.Different || strings.Contains(report.Summary, "fails") {
			t.Errorf("%s: %+v (%v)", fault.name, report, err)
		}
	}
}
