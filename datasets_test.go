package onnxsplit_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/onnxsplit/onnxsplit"
	"github.com/onnxsplit/onnxsplit/compare"
	"github.com/onnxsplit/onnxsplit/internal/testaid/onnxtext"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// dataSet makes folders of twelve input sets, and of the model's outputs as archives and as test data.
func (w workspace) dataSet() (inputs, archives, testData string) {
	inputs, archives, testData = filepath.Join(w.dir, "in"), filepath.Join(w.dir, "out"), filepath.Join(w.dir, "cases")
	w.check(os.Mkdir(inputs, 0o777))
	w.check(os.WriteFile(filepath.Join(inputs, "._0.npz"), []byte("what macOS leaves"), 0o666))
	for i := range 12 {
		// Numbers of other widths sort otherwise as text.
		set := w.saveInputs(fmt.Sprintf("in/%d.npz", i), tensor.Of([]int64{5, int64(i)}), onnxtext.Random(i, 2, 64))
		for _, output := range []string{fmt.Sprintf("%s/y%03d.npz", archives, i), fmt.Sprintf("%s/test_data_set_%d", testData, i)} {
			_, err := onnxsplit.Run(w.Context(), w.model, onnxsplit.RunOptions{Inputs: []string{set}, Output: output})
			w.check(err)
		}
	}
	return inputs, archives, testData
}

func TestAFolderIsADataSet(t *testing.T) {
	w := newWorkspace(t)
	inputs, archives, testData := w.dataSet()
	gate := onnxsplit.CompareOptions{Inputs: []string{inputs}, Options: compare.Options{MinSQNR: map[string]float64{"": 100}}}
	for _, b := range []string{w.model, archives, testData} {
		if report, err := onnxsplit.Compare(t.Context(), w.model, b, gate); err != nil || report.Verdict != compare.Equal || report.InputSets != 12 {
			t.Errorf("%s: got %+v, %v", b, report, err)
		}
	}
	w.expect(compare.Equal, archives, archives, onnxsplit.CompareOptions{})
	w.expect(compare.Different, w.model, w.saveModel("other.onnx", "Erf"), onnxsplit.CompareOptions{Inputs: []string{inputs}})

	w.check(os.Rename(filepath.Join(archives, "y003.npz"), filepath.Join(archives, "y010.npz")))
	refused := func(says, b string, inputs ...string) {
		t.Helper()
		options := gate
		options.Inputs = inputs
		if report, err := onnxsplit.Compare(t.Context(), w.model, b, options); !strings.Contains(fmt.Sprint(err), says) {
			t.Errorf("got %+v and %v, want %q", report, err, says)
		}
	}
	refused("11 sets of inputs, and --inputs gives 12", archives, inputs)
	refused("has no .npz file", w.model, t.TempDir())
	w.check(os.Remove(filepath.Join(inputs, "3.npz")))
	report, err := onnxsplit.Compare(t.Context(), w.model, archives, gate)
	if err != nil || report.Verdict != compare.Different || filepath.Base(report.Outputs[0].WorstSet) != "10.npz" {
		t.Errorf("got %+v, %v", report, err)
	}
	w.check(os.WriteFile(filepath.Join(inputs, "7.npz"), []byte("cut short"), 0o666))
	refused("7.npz", w.model, inputs)
	w.check(os.Mkdir(filepath.Join(inputs, "hard"), 0o777))
	w.check(os.Rename(filepath.Join(inputs, "7.npz"), filepath.Join(inputs, "hard", "7.npz")))
	refused("hard would be left out", w.model, inputs)
}

func TestSavedOutputsArePairedWithTheirNamesakes(t *testing.T) {
	w := newWorkspace(t)
	inputs, archives, _ := w.dataSet()
	w.check(os.Rename(filepath.Join(archives, "y000.npz"), filepath.Join(archives, "1.npz")))
	if _, err := onnxsplit.Compare(t.Context(), w.model, archives, onnxsplit.CompareOptions{Inputs: []string{inputs}}); !strings.Contains(fmt.Sprint(err), "namesake") {
		t.Errorf("got %v", err)
	}
}

func TestAGateSavesItsWorstLayerOrSaysWhyNot(t *testing.T) {
	w := newWorkspace(t)
	inputs, archives, _ := w.dataSet()
	repro, page := filepath.Join(w.dir, "repro"), filepath.Join(w.dir, "gate.html")
	limits := compare.Options{MinSQNR: map[string]float64{"": 100}}
	gate := onnxsplit.CompareOptions{Inputs: []string{inputs}, Repro: repro, Report: page, Options: limits}
	for _, b := range []string{w.model, archives} {
		report, err := onnxsplit.Compare(t.Context(), w.model, b, gate)
		if _, absent := os.Stat(repro); err != nil || absent == nil || !strings.Contains(fmt.Sprint(report.Notes), "nothing was saved") {
			t.Errorf("%s: got %+v, %v", b, report, err)
		}
	}
	other := w.saveModel("other.onnx", "Erf")
	w.expect(compare.Different, w.model, other, gate)
	a, b := filepath.Join(repro, "a"), filepath.Join(repro, "b")
	w.expect(compare.Equal, b+"/model.onnx", b, onnxsplit.CompareOptions{})
	w.expect(compare.Different, a+"/model.onnx", b, onnxsplit.CompareOptions{Options: limits})
	text, err := os.ReadFile(page)
	w.check(err)
	for _, part := range []string{`id="sets"`, `id="layers"`, `id="trace"`, "Worst layer", "11.npz"} {
		if !strings.Contains(string(text), part) {
			t.Errorf("the page lacks %s", part)
		}
	}
	w.check(os.WriteFile(page, []byte("<p>the user's own"), 0o666))
	if _, err := onnxsplit.Compare(t.Context(), w.model, other, onnxsplit.CompareOptions{Report: page}); !strings.Contains(fmt.Sprint(err), "would destroy") {
		t.Errorf("got %v", err)
	}
}
