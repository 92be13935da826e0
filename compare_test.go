package onnxsplit_test

import (
	"bytes"
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/onnxsplit/onnxsplit"
	"github.com/onnxsplit/onnxsplit/compare"
	"github.com/onnxsplit/onnxsplit/internal/testaid/onnxtext"
	"github.com/onnxsplit/onnxsplit/models"
	"github.com/onnxsplit/onnxsplit/onnxio"
	"github.com/onnxsplit/onnxsplit/tensor"
)

func ExampleCompare() {
	ctx := context.Background()
	dir, err := os.MkdirTemp("", "compare")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(dir)
	before, after := filepath.Join(dir, "before.onnx"), filepath.Join(dir, "after.onnx")
	model, _ := models.Build("cnn")
	if err := onnxio.Save(ctx, model, before); err != nil {
		log.Fatal(err)
	}
	for _, n := range model.Graph.Nodes {
		if n.Name == "plain/Relu" {
			n.Op = "Abs"
		}
	}
	if err := onnxio.Save(ctx, model, after); err != nil {
		log.Fatal(err)
	}

	report, err := onnxsplit.Compare(ctx, before, after, onnxsplit.CompareOptions{})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(report.Verdict, "at", report.Divergence.A.Name+":", report.Divergence.Causes[0])
	// Output: different at plain/Relu: Relu became Abs
}

// workspace is a folder with a small model in it.
type workspace struct {
	*testing.T
	dir, model string
}

func newWorkspace(t *testing.T) workspace {
	w := workspace{T: t, dir: t.TempDir()}
	w.model = w.saveModel("model.onnx", "Tanh")
	return w
}

func (w workspace) check(err error) {
	w.Helper()
	if err != nil {
		w.Fatal(err)
	}
}

func (w workspace) saveModel(name, activation string) string {
	text := "g (int64[N] i, float[N,64] x) => (float[N,64] y) { e = Gather(t, i)\n s = Add(e, x)\n h = " + activation + "(s)\n y = MatMul(h, w) }"
	path := filepath.Join(w.dir, name)
	w.check(os.WriteFile(path, onnxtext.Bytes(text, onnxtext.Weights{"t": onnxtext.Random(1, 3000, 64), "w": onnxtext.Random(2, 64, 64)}), 0o666))
	return path
}

func (w workspace) saveArrays(name string, arrays ...onnxio.Named) string {
	path := filepath.Join(w.dir, name)
	w.check(onnxio.WriteNPZ(path, arrays))
	return path
}

func (w workspace) saveInputs(name string, i, x *tensor.Tensor) string {
	return w.saveArrays(name, onnxio.Named{Name: "i", Value: i}, onnxio.Named{Name: "x", Value: x})
}

func (w workspace) expect(want compare.Verdict, a, b string, options onnxsplit.CompareOptions) *compare.Report {
	w.Helper()
	report, err := onnxsplit.Compare(w.Context(), a, b, options)
	if w.check(err); report.Verdict != want {
		w.Fatalf("%s against %s is %s: %s", filepath.Base(a), filepath.Base(b), report.Verdict, report.Summary)
	}
	return report
}

func TestCompareFindsAnyDamagedByteOfAFolder(t *testing.T) {
	w := newWorkspace(t)
	out := filepath.Join(w.dir, "out")
	_, err := onnxsplit.Split(t.Context(), w.model, out, onnxsplit.SplitOptions{Devices: 2, Passes: "split-gather"})
	w.check(err)
	w.expect(compare.Equal, w.model, out, onnxsplit.CompareOptions{})
	w.expect(compare.Equal, out, w.model, onnxsplit.CompareOptions{})
	path := filepath.Join(out, "device-1.data")
	data, err := os.ReadFile(path)
	w.check(err)
	for at := 100_000; at < 100_004; at++ {
		data[at] ^= 1
		w.check(os.WriteFile(path, data, 0o666))
		data[at] ^= 1
		report, err := onnxsplit.Compare(t.Context(), w.model, out, onnxsplit.CompareOptions{})
		if w.check(err); report.Verdict == compare.Equal || !strings.Contains(report.Divergence.Causes[0], `where "t"[`) {
			t.Errorf("byte %d: %s: %+v", at, report.Verdict, report.Divergence)
		}
	}
}

func TestCompareCoversEachModelOfAFolder(t *testing.T) {
	w := newWorkspace(t)
	out := filepath.Join(w.dir, "out")
	manifest, err := onnxsplit.Split(t.Context(), w.model, out, onnxsplit.SplitOptions{Devices: 1, Passes: "none"})
	w.check(err)
	for _, file := range []string{manifest.Model, manifest.Stages[0].File} {
		path := filepath.Join(out, file)
		data, err := os.ReadFile(path)
		w.check(err)
		w.check(os.WriteFile(path, bytes.ReplaceAll(data, []byte("Tanh"), []byte("Sinh")), 0o666))
		for _, sides := range [][2]string{{w.model, out}, {out, w.model}} {
			r := w.expect(compare.Different, sides[0], sides[1], onnxsplit.CompareOptions{})
			if strings.Contains(r.Summary, "model.onnx") != (file == manifest.Model) {
				t.Errorf("with %s damaged: %s", file, r.Summary)
			}
		}
		w.check(os.WriteFile(path, data, 0o666))
	}
}

func TestCompareWithSavedOutputs(t *testing.T) {
	w := newWorkspace(t)
	inputs := []string{w.saveInputs("in.npz", tensor.Of([]int64{5, 2999}), onnxtext.Random(3, 2, 64))}
	for model, want := range map[string]compare.Verdict{w.model: compare.Equal, w.saveModel("other.onnx", "Erf"): compare.Different} {
		for _, saved := range []string{model + ".npz", model + ".data_set"} {
			_, err := onnxsplit.Run(t.Context(), model, onnxsplit.RunOptions{Inputs: inputs, Output: saved})
			w.check(err)
			w.expect(want, w.model, saved, onnxsplit.CompareOptions{Inputs: inputs})
		}
	}
	right, wrong := w.model+".npz", filepath.Join(w.dir, "other.onnx.npz")
	w.expect(compare.Different, right, wrong, onnxsplit.CompareOptions{})
	w.expect(compare.Equal, right, wrong, onnxsplit.CompareOptions{Options: compare.Options{Tolerances: map[string]compare.Tolerance{"": {Abs: 1}}}})
	w.expect(compare.Different, w.model, inputs[0], onnxsplit.CompareOptions{Inputs: inputs})
	for says, sides := range map[string][2]string{"give that set with --inputs": {w.model, right}, "give the model first": {right, w.model}} {
		if _, err := onnxsplit.Compare(t.Context(), sides[0], sides[1], onnxsplit.CompareOptions{}); !strings.Contains(fmt.Sprint(err), says) {
			t.Errorf("got %v, want %q", err, says)
		}
	}
}

func TestSavedReproShowsTheDifferenceAlone(t *testing.T) {
	w := newWorkspace(t)
	other, options := w.saveModel("other.onnx", "Erf"), onnxsplit.CompareOptions{Repro: filepath.Join(w.dir, "repro")}
	w.expect(compare.Different, w.model, other, options)
	in := func(side, name string) string { return filepath.Join(options.Repro, side, name) }
	w.expect(compare.Equal, in("a", "model.onnx"), in("a", "test_data_set_0"), onnxsplit.CompareOptions{})
	w.expect(compare.Equal, in("b", "model.onnx"), in("b", "test_data_set_0"), onnxsplit.CompareOptions{})
	w.expect(compare.Different, in("a", "model.onnx"), in("b", "test_data_set_0"), onnxsplit.CompareOptions{})
	if r := w.expect(compare.Different, in("a", "model.onnx"), in("b", "model.onnx"), onnxsplit.CompareOptions{}); r.SameNodes+r.ChangedNodes != 1 {
		t.Errorf("the repro has %d nodes", r.SameNodes+r.ChangedNodes)
	}
	if _, err := onnxsplit.Compare(t.Context(), w.model, other, options); err == nil {
		t.Error("a folder that is not empty was written to")
	}
}

func TestInputsAreConvertedWherePlainlyMeant(t *testing.T) {
	w := newWorkspace(t)
	filled := func(x float64) *tensor.Tensor {
		t := tensor.New(tensor.Float64, 1, 64)
		tensor.Data[float64](t)[0] = x
		return t
	}
	for _, c := range []struct {
		i, x *tensor.Tensor
		want string
	}{
		{tensor.Of([]int32{7}), filled(0.1), `"x" was converted from float64 to float32`},
		{tensor.Of([]float64{7}), filled(0), `"i" was converted from float64 to int64`},
		{tensor.Of([]float64{7.5}), filled(0), `"i" must be int64`},
		{tensor.Of([]uint64{1 << 63}), filled(0), `"i" must be int64`},
		{tensor.Of([]int64{7}), filled(1e300), `"x" must be float32`},
	} {
		var said []string
		options := onnxsplit.RunOptions{Inputs: []string{w.saveInputs("in.npz", c.i, c.x)}, Note: func(text string) { said = append(said, text) }}
		_, err := onnxsplit.Run(t.Context(), w.model, options)
		if got := fmt.Sprint(said, err); !strings.Contains(got, c.want) || (err == nil) != strings.Contains(c.want, "converted") {
			t.Errorf("got %s, want %s", got, c.want)
		}
	}
}
