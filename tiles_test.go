package onnxsplit

import (
	"errors"
	"fmt"
	"path/filepath"
	"reflect"
	"slices"
	"testing"

	"github.com/onnxsplit/onnxsplit/compare"
	"github.com/onnxsplit/onnxsplit/folder"
	"github.com/onnxsplit/onnxsplit/internal/testaid/onnxtext"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/models"
	"github.com/onnxsplit/onnxsplit/onnxio"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// picture widens a few channels to many and narrows them again.
func picture(seed int) *ir.Model {
	return onnxtext.MustParse(`g (float[N,2,H,W] x) => (float[N,2,H,W] y) {
		a = Conv<pads=[1,1,1,1]>(x, u) b = Tanh(a) c = Conv<pads=[1,1,1,1]>(b, v) d = Tanh(c) y = Conv<pads=[1,1,1,1]>(d, w) }`,
		onnxtext.Weights{"u": onnxtext.Random(seed, 32, 2, 3, 3), "v": onnxtext.Random(seed+1, 32, 32, 3, 3), "w": onnxtext.Random(seed+2, 2, 32, 3, 3)})
}

var large = map[string]int{"N": 1, "H": 512, "W": 256}

func highestPeak(m *folder.Manifest) int {
	return slices.MaxFunc(m.Devices, func(a, b folder.Device) int { return a.PeakBytes - b.PeakBytes }).PeakBytes
}

// tilesOf returns the pass and the parts of a split's first rewrite, which must be proved.
func tilesOf(t *testing.T, m *folder.Manifest) string {
	t.Helper()
	if m.Check != nil && m.Check.Basis != compare.Proof {
		t.Errorf("the split is not proved: %s", m.Check.Summary)
	}
	if len(m.Rewrites) == 0 {
		return "whole"
	}
	return fmt.Sprint(m.Rewrites[0].Pass, len(m.Rewrites[0].Parts))
}

func TestWhatOutweighsTheWeightsIsCut(t *testing.T) {
	attention := onnxtext.MustParse(`g (float[1,S,8] x) => (float[1,S,8] y) { k = Transpose<perm=[0,2,1]>(x) s = MatMul(x, k) p = Softmax(s) y = MatMul(p, x) }`, nil)
	for _, c := range []struct {
		model *ir.Model
		dims  map[string]int
		want  string
	}{
		{picture(0), large, "split-space4"},
		{picture(0), map[string]int{"N": 64, "H": 32, "W": 32}, "split-batch4"},
		{attention, map[string]int{"S": 2048}, "split-sequence4"},
	} {
		_, alone := splitInto(t, c.model, SplitOptions{Devices: 1, Dims: c.dims})
		_, m := splitInto(t, c.model, SplitOptions{Devices: 4, Dims: c.dims})
		if tilesOf(t, m) != c.want || tilesOf(t, alone) != "whole" || highestPeak(m) > highestPeak(alone)*3/10 {
			t.Errorf("at %v, %s takes %d bytes, and %s %d", c.dims, tilesOf(t, m), highestPeak(m), tilesOf(t, alone), highestPeak(alone))
		}
	}
}

func TestTilesSuitTheScenarioThatSetsThePeak(t *testing.T) {
	small := Scenario{Dims: map[string]int{"N": 4, "H": 16, "W": 16}}
	_, m := splitInto(t, picture(0), SplitOptions{Devices: 4, Scenarios: []Scenario{{Dims: large}, small}})
	if got := tilesOf(t, m); got != "split-space4" {
		t.Error(got)
	}
}

func TestANamedPassCutsAnOpenAxisWhateverItsPlannedSize(t *testing.T) {
	for _, pass := range []string{"split-batch", "split-space"} {
		if _, m := splitInto(t, picture(0), SplitOptions{Devices: 3, Passes: pass, Dims: map[string]int{"N": 1, "H": 2, "W": 2}}); tilesOf(t, m) != pass+"3" {
			t.Errorf("%s gave %s", pass, tilesOf(t, m))
		}
	}
}

func TestTilesRunInTurnOnlyWhereALimitNeedsIt(t *testing.T) {
	options := SplitOptions{Devices: 1, Dims: large, Memory: "1"}
	_, err := SplitModel(t.Context(), picture(0), filepath.Join(t.TempDir(), "out"), options)
	noFit, refused := errors.AsType[*NoFitError](err)
	if !refused {
		t.Fatal(err)
	}
	for percent, want := range map[int]string{100: "whole", 65: "split-space2", 45: "split-space3"} {
		limit := noFit.EnoughMemory * percent / 100
		options.Memory = fmt.Sprint(limit)
		if _, m := splitInto(t, picture(0), options); tilesOf(t, m) != want || highestPeak(m) > limit {
			t.Errorf("in %d%% of the memory, %s takes %d bytes of %d", percent, tilesOf(t, m), highestPeak(m), limit)
		}
	}
}

// ONNX Runtime keeps a buffer for a later value of the same shape, so tiles in turn must not be known to have one.
func TestBatchTilesInTurnKeepNoBuffersForEachOther(t *testing.T) {
	options := SplitOptions{Devices: 1, Dims: map[string]int{"batch": 64, "sequence": 128}, DryRun: true}
	model, err := models.Build("transformer")
	if err != nil {
		t.Fatal(err)
	}
	whole, err := SplitModel(t.Context(), model, "", options)
	if err != nil {
		t.Fatal(err)
	}
	// The logits are under half of the peak, and stay. Two tiles need little more than their halves of the rest.
	options.Memory, options.Passes = fmt.Sprint(highestPeak(whole)*2/3), "split-batch"
	if m, err := SplitModel(t.Context(), model, "", options); err != nil {
		t.Error(err)
	} else if got := tilesOf(t, m); got != "split-batch2" {
		t.Errorf("two thirds of the memory take %s", got)
	}
}

func TestAPlanWithTilesAppliesToANewCheckpoint(t *testing.T) {
	dir, before := splitInto(t, picture(0), SplitOptions{Devices: 3, Dims: large})
	_, after := splitInto(t, picture(5), SplitOptions{Plan: dir})
	if tilesOf(t, after) != "split-space3" || !reflect.DeepEqual(after.Layout.Tilings, before.Layout.Tilings) || !reflect.DeepEqual(after.Stages, before.Stages) {
		t.Errorf("the tiles %+v became %+v", before.Layout.Tilings, after.Layout.Tilings)
	}
}

func TestEachOfSeveralModelsHasItsOwnTiles(t *testing.T) {
	dir := t.TempDir()
	paths := []string{filepath.Join(dir, "a.onnx"), filepath.Join(dir, "b.onnx")}
	for seed, path := range paths {
		if err := onnxio.Save(t.Context(), picture(5*seed), path); err != nil {
			t.Fatal(err)
		}
	}
	out, _ := splitTrio(t, paths, SplitOptions{Devices: 2, Dims: large})
	for _, name := range []string{"a", "b"} {
		m, err := folder.ReadManifest(filepath.Join(out, name+".manifest.json"))
		if err != nil || tilesOf(t, m) != "split-space2" {
			t.Errorf("%s: %v, %+v", name, err, m)
		}
	}
}

func TestASymbolWithTwoMeaningsIsNotCut(t *testing.T) {
	model := onnxtext.MustParse(`g (float[size,size] x) => (float[size,size] y) { a = Tanh(x) y = Neg(a) }`, nil)
	if _, m := splitInto(t, model, SplitOptions{Devices: 2, Dims: map[string]int{"size": 1024}}); tilesOf(t, m) != "whole" {
		t.Errorf("it became %s", tilesOf(t, m))
	}
}

// ONNX infers one more row and column of d than there are, so no file may state how many there are.
func TestASizeThatONNXInfersWronglyIsLeftOpen(t *testing.T) {
	const pool = "MaxPool<kernel_shape=[2,2], strides=[2,2], pads=[1,1,1,1], ceil_mode=1>(a)"
	for _, c := range []struct {
		opset, size int
		node        string
		open        bool
	}{
		{17, 33, pool, true},
		{17, 32, pool, false},
		{22, 33, pool, false},
		{17, 32, `AveragePool<kernel_shape=[1,1], strides=[2,2], auto_pad="SAME_UPPER", ceil_mode=1>(a)`, true},
		{22, 32, `ConvTranspose<strides=[2,2], auto_pad="SAME_UPPER", output_padding=[1,1]>(a, w)`, true},
		{22, 32, `ConvTranspose<strides=[2,2], auto_pad="SAME_UPPER">(a, w)`, false},
	} {
		text := fmt.Sprintf(`<ir_version: 10, opset_import: ["": %d]> g (float[1,4,%d,%[2]d] x) => (float[1,4,?,?] y) {
			a = Tanh(x) d = %s y = Conv<pads=[1,1,1,1]>(d, w) }`, c.opset, c.size, c.node)
		for _, options := range []SplitOptions{{Passes: "split-space"}, {Passes: "none", Cuts: []string{"d"}}, {Passes: "none", Cuts: []string{"d"}, Static: true}} {
			options.Devices = 2
			dir, m := splitInto(t, onnxtext.MustParse(text, onnxtext.Weights{"w": onnxtext.Random(1, 4, 4, 3, 3)}), options)
			stated := false
			for _, stage := range m.Stages {
				g := loadForTest(t, dir, stage.File).Graph
				for _, v := range slices.Concat(g.Required(), g.Outputs) {
					stated = stated || (v.Name[0] == 'd' || v.Name[0] == 'y') && v.Type.Shape[2].IsConst()
				}
			}
			if stated == c.open {
				t.Errorf("%+v with --passes %s: the size is stated: %v", c, options.Passes, stated)
			}
		}
	}
}

// Winograd's algorithm rounds at the scale of its inputs, and differently for each tile. Where the weights cancel a large offset,
// that is far more than the result allows.
func TestTheChecksOwnRoundingRefusesNoTiles(t *testing.T) {
	const channels, side = 16, 70
	w := onnxtext.Random(1, channels, channels, 3, 3)
	for i, taps := 0, tensor.Data[float32](w); i < len(taps); i += 2 {
		taps[i+1] = -taps[i]
	}
	model := onnxtext.MustParse(`g (float[1,16,H,W] x) => (float[1,16,?,?] y) { c = Conv(x, w) y = InstanceNormalization(c, scale, bias) }`,
		onnxtext.Weights{"w": w, "scale": onnxtext.Random(2, channels), "bias": onnxtext.Random(3, channels)})
	for _, offset := range []float32{0, 1e5} {
		x, inputs := onnxtext.Random(4, 1, channels, side, side), filepath.Join(t.TempDir(), "x.npz")
		for i := range x.Len() {
			tensor.Data[float32](x)[i] += offset
		}
		succeed(t, onnxio.WriteNPZ(inputs, []onnxio.Named{{Name: "x", Value: x}}))
		_, m := splitInto(t, model, SplitOptions{Devices: 3, Passes: "split-space", Inputs: []string{inputs}})
		if got := tilesOf(t, m); got != "split-space3" || m.Check.Verdict != compare.Equal {
			t.Errorf("with an offset of %v: %s, %s", offset, got, m.Check.Summary)
		}
	}
}
