package onnxsplit

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/onnxsplit/onnxsplit/compare"
	"github.com/onnxsplit/onnxsplit/folder"
	"github.com/onnxsplit/onnxsplit/internal/testaid/onnxtext"
	"github.com/onnxsplit/onnxsplit/onnxio"
	"github.com/onnxsplit/onnxsplit/tensor"
)

const (
	layerBytes = 64 * 64 * 4
	tableBytes = 512 * 64 * 4
)

// saveTrio saves an encoder and two decoders at different opsets. All have one table, and the decoders have the same
// six layers under other names.
func saveTrio(t *testing.T) (paths []string) {
	t.Helper()
	dir := t.TempDir()
	for i, m := range []struct{ name, inputs, outputs, end string }{
		{"encoder", "int64[S] source", "float[S,64] y", ""},
		{"first", "int64[N] ids", "float[N,64] y, float[N,64] present", "present = Identity(m0)"},
		{"later", "int64[1] ids, float[P,64] past", "float[1,64] y, float[T,64] present", "present = Concat<axis=0>(past, m0)"},
	} {
		weights, body := onnxtext.Weights{"table": onnxtext.Random(99, 512, 64)}, fmt.Sprintf("h0 = Gather(table, %s)\n", strings.TrimRight(strings.Fields(m.inputs)[1], ","))
		for k := range 6 {
			name := fmt.Sprint(m.name, k)
			weights[name] = onnxtext.Random(k+10*min(i, 1), 64, 64)
			body += fmt.Sprintf("m%d = MatMul(h%[1]d, %s) h%d = Tanh(m%[1]d)\n", k, name, k+1)
		}
		text := fmt.Sprintf(`<ir_version: 8, opset_import: ["": %d]> g (%s) => (%s) { %s y = Softmax(h6) %s }`, 18-4*i, m.inputs, m.outputs, body, m.end)
		paths = append(paths, filepath.Join(dir, m.name+".onnx"))
		succeed(t, onnxio.Save(t.Context(), onnxtext.MustParse(text, weights), paths[i]))
	}
	return paths
}

func splitTrio(t *testing.T, paths []string, options SplitOptions) (string, *folder.Manifest) {
	t.Helper()
	dir := filepath.Join(t.TempDir(), "out")
	m, err := SplitTogether(t.Context(), paths, dir, options)
	succeed(t, err)
	return dir, m
}

func TestModelsShareTheirWeights(t *testing.T) {
	paths := saveTrio(t)
	for _, options := range []SplitOptions{
		{Devices: 1}, {Devices: 2}, {Devices: 4}, {Devices: 4, Passes: "split-gather,split-matmul"},
		{Devices: 2, MaxTensor: "32KiB"},
	} {
		t.Run(fmt.Sprint(options.Devices, options.Passes, options.MaxTensor), func(t *testing.T) {
			const distinct = tableBytes + 12*layerBytes
			dir, m := splitTrio(t, paths, options)
			stored := 0
			for _, d := range m.Devices {
				info, err := os.Stat(filepath.Join(dir, d.Data))
				succeed(t, err)
				size := int(info.Size())
				if stored += size; d.WeightBytes < size*9/10 || d.WeightBytes > size*11/10 || size*options.Devices > distinct*13/10 {
					t.Errorf("device %d has a file of %d bytes, and counts %d of weights; all distinct ones take %d", d.ID, size, d.WeightBytes, distinct)
				}
				for name, part := range m.Parts {
					if own := part.Devices[d.ID].PeakBytes; own > d.PeakBytes {
						t.Errorf("device %d takes %d for %s, and %d for all", d.ID, own, name, d.PeakBytes)
					}
				}
			}
			if stored > distinct*105/100 || options.Passes == "" && len(m.Parts["first"].Stages) > 2*options.Devices {
				t.Errorf("%d bytes are stored of %d, and the first decoder has %d stages", stored, distinct, len(m.Parts["first"].Stages))
			}
			for _, path := range paths {
				report, err := Compare(t.Context(), path, dir, CompareOptions{})
				if succeed(t, err); report.Verdict != compare.Equal {
					t.Errorf("%s: %s", path, report.Summary)
				}
			}
			entries, _ := os.ReadDir(dir)
			read, err := folder.ReadManifest(dir)
			if succeed(t, err); len(entries) != len(read.Paths()) || len(read.Parts["later"].State) != 1 {
				t.Errorf("the folder has %v, its manifest names %v, and the state is %v", entries, read.Paths(), read.Parts["later"].State)
			}
		})
	}
}

func TestModelsShareEachDevicesMemory(t *testing.T) {
	paths := saveTrio(t)
	const cache = 1000 * 64 * 4
	options := SplitOptions{Devices: 1, Memory: "1", Dims: dims{"S": 100, "N": 1, "P": 1000}, DryRun: true}
	_, err := SplitTogether(t.Context(), paths, "", options)
	noFit, refused := errors.AsType[*NoFitError](err)
	if !refused {
		t.Fatal(err)
	}
	// The cache is there twice while it is renewed, and the encoder's result waits.
	if least := tableBytes + 12*layerBytes + 2*cache + 100*64*4; noFit.EnoughMemory < least || noFit.EnoughMemory > least*12/10 {
		t.Errorf("%d bytes are said to do, and the weights and ports take %d", noFit.EnoughMemory, least)
	}
	for devices := 1; devices <= 3; devices++ {
		options.Devices, options.Memory = devices, "1"
		_, err := SplitTogether(t.Context(), paths, "", options)
		noFit, _ := errors.AsType[*NoFitError](err)
		options.Memory = fmt.Sprint(noFit.EnoughMemory)
		m, err := SplitTogether(t.Context(), paths, "", options)
		if succeed(t, err); slices.ContainsFunc(m.Devices, func(d folder.Device) bool { return d.PeakBytes > noFit.EnoughMemory }) {
			t.Errorf("within %d bytes: %+v", noFit.EnoughMemory, m.Devices)
		}
	}
}

func TestSizesAndInputSetsGoToTheModelsThatHaveThem(t *testing.T) {
	paths := saveTrio(t)
	prompt := savedInputs(t, Feed{"ids": tensor.Of([]int64{1, 2, 3}), "past": tensor.New(tensor.Float32, 0, 64)})
	for _, test := range []struct {
		options SplitOptions
		want    string
	}{
		{SplitOptions{Dims: dims{"S": 5, "N": 6, "P": 7}}, "int64[5] int64[6] float32[7,64]"},
		{SplitOptions{Shapes: map[string][]int{"ids": {9}, "encoder:source": {4}}, Dims: dims{"later:P": 2}}, "int64[4] int64[9] float32[2,64]"},
		{SplitOptions{Inputs: []string{prompt}, Dims: dims{"S": 5, "P": 7}}, "int64[5] int64[3] float32[7,64]"},
		{SplitOptions{Context: 100, Prompt: 8, Dims: dims{"S": 5}}, "int64[5] int64[8] float32[99,64]"},
		{SplitOptions{Dims: dims{"Q": 1}}, `encoder: --dim: the inputs have no dimension "Q"`},
		{SplitOptions{Dims: dims{"first:S": 1}}, `first: --dim: the inputs have no dimension "S"`},
		{SplitOptions{Inputs: []string{savedInput(t, "other", tensor.Of([]int64{1}))}}, "an input set suits no model"},
		{SplitOptions{State: []string{"a=b"}}, `the model has no input "a"`},
		{SplitOptions{Memory: "1GiB", Dims: dims{"N": 6}}, "as in --dim P=1 --dim S=16 or with"},
	} {
		test.options.Devices, test.options.DryRun = 2, true
		m, err := SplitTogether(t.Context(), paths, "", test.options)
		got := fmt.Sprint(err)
		if err == nil {
			got = strings.Join(each(m.Each(), func(part *folder.Manifest) string { return part.CostedAt[len(part.CostedAt)-1].Signature() }), " ")
		}
		if !strings.Contains(got, test.want) {
			t.Errorf("%+v: got %s, want %s", test.options, got, test.want)
		}
	}
}

func TestPinsAndPlansOfSeveralModels(t *testing.T) {
	paths := saveTrio(t)
	dir, first := splitTrio(t, paths, SplitOptions{Devices: 3, Pins: []string{"encoder:*=2"}})
	if stages := first.Parts["encoder"].Stages; len(stages) != 1 || stages[0].Device != 2 {
		t.Errorf("the encoder's stages are %+v", stages)
	}
	_, again := splitTrio(t, paths, SplitOptions{Plan: dir})
	for name, part := range first.Parts {
		if got, want := fmt.Sprint(again.Parts[name].Stages, again.Parts[name].State), fmt.Sprint(part.Stages, part.State); got != want {
			t.Errorf("%s: the plan gives %s, and was of %s", name, got, want)
		}
	}
}

func TestModelNames(t *testing.T) {
	for paths, want := range map[string]string{
		"a/x.onnx b/y.onnx":                     "[x y] <nil>",
		"unet/model.onnx vae/Model.onnx t.onnx": "[unet vae t] <nil>",
		"a/x.onnx a/x.onnx":                     `would both be named "a"`,
	} {
		if got := fmt.Sprint(modelNames(strings.Fields(paths))); !strings.Contains(got, want) {
			t.Errorf("%s: got %s, want %s", paths, got, want)
		}
	}
}
