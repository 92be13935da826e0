package folder

import (
	"encoding/json"
	"path/filepath"
	"slices"
	"testing"
)

func FuzzManifest(f *testing.F) {
	f.Add([]byte(`{"format": 1, "model": "model.onnx", "inputs": [{"name": "x", "type": "float32", "shape": [2, "N", null]}],
		"devices": [{"id": 0, "data": "device-0.data", "capacity_bytes": null}], "check": {"verdict": "equal"},
		"stages": [{"file": "stage-00.onnx", "device": 0, "outputs": [{"name": "y", "shape": []}]}]}`))
	f.Add([]byte(`{"format": 1, "model": "../model.onnx", "stages": [{"file": "/etc"}]}`))
	f.Add([]byte(`{"format": 2}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		m, err := parseManifest(data)
		if err != nil {
			return
		}
		if slices.ContainsFunc(m.Files(), func(file string) bool { return !filepath.IsLocal(file) }) {
			t.Errorf("it accepts the files %q", m.Files())
		}
		for _, p := range slices.Concat(m.Inputs, m.Outputs, m.Stages[0].Outputs) {
			p.Signature()
		}
		written, err := json.Marshal(m)
		must(t, err)
		again, err := parseManifest(written)
		if must(t, err); !slices.Equal(again.Files(), m.Files()) {
			t.Errorf("written and read back, it has the files %q, not %q", again.Files(), m.Files())
		}
	})
}
