package onnxsplit

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/onnxsplit/onnxsplit/folder"
	"github.com/onnxsplit/onnxsplit/internal/onnxpb"
	"github.com/onnxsplit/onnxsplit/internal/testaid/onnxtext"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/models"
	"github.com/onnxsplit/onnxsplit/onnxio"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// checkpoint is three layers with weights from a seed. The first MatMul gets the attributes.
func checkpoint(seed, hidden int, attributes string) *ir.Model {
	return onnxtext.MustParse(`g (float[N,64] x) => (float[N,64] y) {
		a = MatMul`+attributes+`(x, w0) b = Relu(a) c = MatMul(b, w1) d = Tanh(c) y = MatMul(d, w2) }`,
		onnxtext.Weights{"w0": onnxtext.Random(seed, 64, 64), "w1": onnxtext.Random(seed+1, 64, hidden), "w2": onnxtext.Random(seed+2, hidden, 64)})
}

func splitInto(t *testing.T, model *ir.Model, options SplitOptions) (string, *folder.Manifest) {
	t.Helper()
	dir := filepath.Join(t.TempDir(), "out")
	m, err := SplitModel(t.Context(), model, dir, options)
	if err != nil {
		t.Fatal(err)
	}
	return dir, m
}

func loadForTest(t *testing.T, path ...string) *ir.Model {
	t.Helper()
	model, err := onnxio.Load(filepath.Join(path...))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { model.Close() })
	return model
}

func TestALimitNeedsEveryDimensionAndIsKept(t *testing.T) {
	dir, options := filepath.Join(t.TempDir(), "out"), SplitOptions{Devices: 2, Memory: "20 KiB"}
	if _, err := SplitModel(t.Context(), checkpoint(0, 64, ""), dir, options); err == nil || !strings.Contains(err.Error(), "--dim N=") {
		t.Errorf("with N open: %v", err)
	}
	options.Dims = map[string]int{"N": 2}
	_, err := SplitModel(t.Context(), checkpoint(0, 64, ""), dir, options)
	if noFit, ok := errors.AsType[*NoFitError](err); !ok || noFit.EnoughDevices != 3 {
		t.Errorf("on two devices: %v", err)
	}
	if _, err := os.Stat(dir); err == nil {
		t.Error("a folder was written")
	}
	options.Devices = 0
	if _, m := splitInto(t, checkpoint(0, 64, ""), options); len(m.Devices) != 3 || *m.Devices[2].CapacityBytes != 20<<10 {
		t.Errorf("with the count left open: %+v", m.Devices)
	}
}

func TestAPlanAppliesToANewCheckpointOnly(t *testing.T) {
	dir, before := splitInto(t, checkpoint(0, 96, ""), SplitOptions{Devices: 4, Dims: map[string]int{"N": 2}})
	options := SplitOptions{Plan: filepath.Join(dir, "manifest.json"), Dims: map[string]int{"N": 500}}
	if _, after := splitInto(t, checkpoint(7, 96, ""), options); len(before.Shards) == 0 || !reflect.DeepEqual(after.Shards, before.Shards) {
		t.Errorf("shards %v became %v", before.Shards, after.Shards)
	}
	options.DryRun = true
	limited := SplitOptions{Plan: options.Plan, Memory: "1G", DryRun: true}
	if _, err := SplitModel(t.Context(), checkpoint(7, 96, ""), "", limited); err == nil || !strings.Contains(err.Error(), "--dim N=") {
		t.Errorf("with a limit and N open: %v", err)
	}
	_, err := SplitModel(t.Context(), checkpoint(0, 128, ""), "", options)
	if want := `node 2, "c", is MatMul(#1,float32[64,128]), where the plan has "c", MatMul(#1,float32[64,96])`; err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got %v, want %s", err, want)
	}
	before.Layout.Splits[0].Shares[0].Steps++
	if err := before.Write(dir); err != nil {
		t.Fatal(err)
	}
	if _, err := SplitModel(t.Context(), checkpoint(0, 96, ""), "", options); err == nil || !strings.Contains(err.Error(), "damaged") {
		t.Errorf("with a share changed: %v", err)
	}
}

func TestAProfileCostsItsOwnModel(t *testing.T) {
	dir, _ := splitInto(t, checkpoint(0, 64, ""), SplitOptions{Devices: 1, NoVerify: true})
	path, inputs := filepath.Join(t.TempDir(), "profile.json"), filepath.Join(t.TempDir(), "in.npz")
	if err := onnxio.WriteNPZ(inputs, []onnxio.Named{{Name: "x", Value: onnxtext.Random(0, 5, 64)}}); err != nil {
		t.Fatal(err)
	}
	result, err := Run(t.Context(), filepath.Join(dir, "model.onnx"), RunOptions{Inputs: []string{inputs}, Profile: path, Repeat: 2})
	if err != nil || len(result.Seconds) != 2 {
		t.Fatal(result, err)
	}
	profile, err := readProfile(path, checkpoint(0, 64, "").Graph)
	if err != nil || len(profile.Seconds) != 5 || profile.ActivationBytes < 5*64*4 {
		t.Fatal(profile, err)
	}
	profile.Seconds = map[string]float64{"a": 1, "b": 0, "c": 1, "d": 0, "y": 2}
	text, _ := json.Marshal(profile)
	if err := os.WriteFile(path, text, 0o666); err != nil {
		t.Fatal(err)
	}
	options := SplitOptions{Devices: 2, Goal: "Throughput", Costs: path}
	if _, m := splitInto(t, checkpoint(0, 64, ""), options); m.Plan.Value > 2.01 || m.Plan.Value < 2 || m.CostedAt[0].Signature() != "float32[5,64]" {
		t.Errorf("%+v at %v", m.Plan, m.CostedAt)
	}
	other, _ := models.Build("cnn")
	if _, err := SplitModel(t.Context(), other, t.TempDir(), options); err == nil || !strings.Contains(err.Error(), "has no time for") {
		t.Errorf("for another model: %v", err)
	}
}

func TestPopARTAttributesPinAndKeepItsRules(t *testing.T) {
	dir, m := splitInto(t, checkpoint(0, 96, "<__ipu_number=2>"), SplitOptions{Devices: 4})
	stage := func(n *ir.Node) int { return ir.AttrOr(n, "__pipeline_stage", -1) }
	for _, n := range loadForTest(t, dir, m.Model).Graph.Nodes {
		if device := ir.AttrOr(n, "__ipu_number", -1); stage(n) < 0 || device != m.Stages[stage(n)].Device || n.Label() == "a" && device != 2 {
			t.Errorf("%v is on device %d in stage %d", n, device, stage(n))
		}
		for _, v := range n.Reads() {
			if v.Producer() != nil && stage(v.Producer()) > stage(n) {
				t.Errorf("%s moves to an earlier stage", v.Name)
			}
		}
	}
}

func TestONNXAnnotation(t *testing.T) {
	dir, m := splitInto(t, checkpoint(0, 64, ""), SplitOptions{Devices: 3, Annotate: "ONNX"})
	var model onnxpb.ModelProto
	data, _ := os.ReadFile(filepath.Join(dir, m.Model))
	if err := model.UnmarshalVTUnsafe(data); err != nil || model.GetIrVersion() != 11 || model.Configuration[0].GetNumDevices() != 3 {
		t.Fatal(err, model.GetIrVersion(), model.Configuration)
	}
	for _, n := range model.Graph.Node {
		c := n.DeviceConfigurations[0]
		if spec := c.ShardingSpec[0]; c.GetConfigurationId() != model.Configuration[0].GetName() || spec.GetTensorName() != n.Output[0] ||
			int(spec.Device[0]) != m.Stages[c.GetPipelineStage()].Device {
			t.Errorf("%s: %v", n.Output[0], c)
		}
	}
}

func TestADimensionThatIsASumFollowsFromItsTerms(t *testing.T) {
	model := onnxtext.MustParse("g (float[past,4] cache, float[new,4] x, float[all,1] mask) => (y) { c = Concat<axis=0>(cache, x) y = Mul(c, mask) }", nil)
	model.Graph.Inputs[2].Declare(ir.TensorType(tensor.Float32, ir.Symbol("past + new"), ir.Const(1)))
	m, err := SplitModel(t.Context(), model, "", SplitOptions{Memory: "1MiB", Dims: map[string]int{"past": 99, "new": 1}, DryRun: true})
	if err != nil || m.CostedAt[2].Signature() != "float32[100,1]" {
		t.Errorf("%v, %v", m, err)
	}
}

func TestAHeadSizeThatTheGraphFixesIsNotChosen(t *testing.T) {
	model := onnxtext.MustParse(`<ir_version: 10, opset_import: ["": 21, "com.microsoft": 1]>
		g (float[1,1,192] qkv, float[1,2,3,head] past) => (y) <int32[1] last = {3}, int32 total = {4}> {
		y, k, v = com.microsoft.GroupQueryAttention<num_heads=2, kv_num_heads=2>(qkv, , , past, past, last, total) }`, nil)
	m, err := SplitModel(t.Context(), model, "", SplitOptions{Devices: 1, DryRun: true})
	if err != nil || m.CostedAt[1].Signature() != "float32[1,2,3,32]" {
		t.Errorf("%v, %v", m, err)
	}
}
