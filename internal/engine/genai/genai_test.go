package genai_test

import (
	"encoding/json"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/onnxsplit/onnxsplit/folder"
	"github.com/onnxsplit/onnxsplit/internal/engine/genai"
	"github.com/onnxsplit/onnxsplit/internal/testaid/onnxtext"
)

func config(t *testing.T, kind string) *genai.Config {
	t.Helper()
	path := filepath.Join(t.TempDir(), genai.ConfigFile)
	text := `{"model": {"type": "` + kind + `", "vocab_size": 49152, "decoder": {"filename": "m.onnx", "shared_initializers": [],
		"session_options": {"log_id": "mine"}, "inputs": {"past_key_names": "k.%d.in"}, "outputs": {"present_key_names": "k.%d.out"}}},
		"search": {"past_present_share_buffer": true}}`
	if err := os.WriteFile(path, []byte(text), 0o666); err != nil {
		t.Fatal(err)
	}
	c, err := genai.Read(path)
	if err != nil {
		t.Fatal(err)
	}
	return c
}

var wholes = map[string]string{"m.onnx": "model.onnx"}

func ports(names ...string) (ports []folder.Port) {
	for _, name := range names {
		ports = append(ports, folder.Port{Name: name})
	}
	return ports
}

// twoStages passes a value of that name from one stage to the next.
func twoStages(passed string) *folder.Manifest {
	return &folder.Manifest{Model: "model.onnx", Inputs: ports("input_ids", "k.0.in"), Stages: []folder.Stage{
		{File: "stage-00.onnx", Inputs: ports("input_ids", "k.0.in"), Outputs: ports(passed)},
		{File: "stage-01.onnx", Device: 1, Inputs: ports(passed), Outputs: ports("logits"), Prepack: true},
	}}
}

func TestStagesBecomeAPipeline(t *testing.T) {
	m := twoStages(`<"h">`)
	m.SessionOptions = folder.Lean()
	text, notes, err := config(t, "llama").ForSplit(m, wholes)
	const options = `"log_id": "mine", "enable_cpu_mem_arena": false, "enable_mem_pattern": false, "session.force_spinning_stop": "1"`
	const want = `{"model": {"type": "decoder-pipeline", "vocab_size": 49152, "decoder": {"session_options": {` + options + `},
		"inputs": {"past_key_names": "k.%d.in"}, "outputs": {"present_key_names": "k.%d.out"}, "pipeline": [
		{"stage-00": {"filename": "stage-00.onnx", "inputs": ["input_ids", "k.0.in"], "outputs": ["<\"h\">"],
			"session_options": {` + options + `, "session.disable_prepacking": "1"}}},
		{"stage-01": {"filename": "stage-01.onnx", "inputs": ["<\"h\">"], "outputs": ["logits"]}}]}},
		"search": {"past_present_share_buffer": true}}`
	var a, b any
	if json.Unmarshal(text, &a) != nil || json.Unmarshal([]byte(want), &b) != nil || !reflect.DeepEqual(a, b) || strings.Contains(string(text), `\u`) || notes != nil {
		t.Errorf("%s\n%q, %v", text, notes, err)
	}
}

func TestACacheThatTheHostSlicesSharesNoBuffer(t *testing.T) {
	m := twoStages("h")
	m.Stages[0].Device = folder.Host
	if text, _, err := config(t, "llama").ForSplit(m, wholes); !strings.Contains(string(text), `"past_present_share_buffer": false`) {
		t.Errorf("%s, %v", text, err)
	}
}

func TestWhatNoPipelineRunsKeepsTheWholeModel(t *testing.T) {
	combined := twoStages("h")
	combined.Inputs = ports("input_ids", "past_0")
	for _, c := range []struct {
		kind string
		m    *folder.Manifest
		why  string
	}{
		{"gpt2", combined, `"past_0"`},
		{"llama", twoStages("k.0.out"), "between stages"},
		{"llama", twoStages("k.piece.in"), "between stages"},
		{"llama", twoStages("h\x01"), "control character"},
	} {
		text, notes, err := config(t, c.kind).ForSplit(c.m, wholes)
		if len(notes) != 1 || !strings.Contains(notes[0], c.why) || !strings.Contains(string(text), `"filename": "model.onnx"`) || !strings.Contains(string(text), c.kind) {
			t.Errorf("%s: %s\n%q, %v", c.why, text, notes, err)
		}
	}
}

func TestPrepareLeavesNoReaderOfAnOwnedOutput(t *testing.T) {
	g := onnxtext.MustParse(`g (float[2] x) => (float[2] logits, float[2] other, float[2] y) {
		logits = Neg(x)  other = Abs(logits)  y = Neg(other) }`, nil).Graph
	config(t, "llama").Prepare(g, 17)
	logits := g.Outputs[0]
	if err := g.Verify(); err != nil || logits.Name != "logits" || len(logits.Uses()) > 0 || len(g.Nodes) != 4 {
		t.Errorf("%q has %d uses among %d nodes: %v", logits.Name, len(logits.Uses()), len(g.Nodes), err)
	}
}
