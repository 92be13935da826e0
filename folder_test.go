package onnxsplit

import (
	"errors"
	"fmt"
	"hash/crc32"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/onnxsplit/onnxsplit/compare"
	"github.com/onnxsplit/onnxsplit/folder"
	"github.com/onnxsplit/onnxsplit/internal/report"
	"github.com/onnxsplit/onnxsplit/internal/testaid/onnxtext"
	"github.com/onnxsplit/onnxsplit/internal/verify"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/onnxio"
	"github.com/onnxsplit/onnxsplit/tensor"
)

func succeed(t *testing.T, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

// opensEverywhere takes a folder through each command that reads one, and returns its report.
func opensEverywhere(t *testing.T, source, dir, inputs string) (*folder.Manifest, string) {
	t.Helper()
	outputs, page := filepath.Join(t.TempDir(), "outputs.npz"), filepath.Join(t.TempDir(), "report.html")
	_, err := Run(t.Context(), dir, RunOptions{Inputs: []string{inputs}, Output: outputs})
	succeed(t, err)
	for _, other := range []string{dir, outputs} {
		result, err := Compare(t.Context(), source, other, CompareOptions{Inputs: []string{inputs}})
		if succeed(t, err); result.Verdict != compare.Equal {
			t.Errorf("%s is %s: %s", other, result.Verdict, result.Summary)
		}
	}
	inspection, err := Inspect(dir)
	succeed(t, err)
	succeed(t, report.WriteSplit(page, inspection.Split))
	text, err := os.ReadFile(page)
	succeed(t, err)
	return inspection.Split, string(text)
}

// The first version wrote testdata/format1/out, and ONNX Runtime the outputs beside it.
func TestFormat1OpensEverywhere(t *testing.T) {
	const source, dir, inputs = "testdata/format1/source.onnx", "testdata/format1/out", "testdata/format1/inputs.npz"
	old, page := opensEverywhere(t, source, dir, inputs)
	if old.Format != 1 || len(old.Reductions) != 1 || old.Reductions[0].Partials != 2 || !strings.Contains(page, "Split over 2 devices") {
		t.Errorf("the manifest is %+v", old)
	}
	result, err := Compare(t.Context(), dir, "testdata/format1/outputs.npz", CompareOptions{Inputs: []string{inputs}})
	if succeed(t, err); result.Verdict != compare.Equal {
		t.Errorf("the outputs are %s: %s", result.Verdict, result.Summary)
	}

	replaced := filepath.Join(t.TempDir(), "out")
	succeed(t, os.CopyFS(replaced, os.DirFS(dir)))
	again, err := Split(t.Context(), source, replaced, SplitOptions{Plan: dir})
	succeed(t, err)
	cuts := func(m *folder.Manifest) map[string]bool {
		all := map[string]bool{}
		for _, s := range m.Shards {
			all[fmt.Sprint(s.Weight, s.Device, s.Axis, s.Start, s.End)] = true
		}
		return all
	}
	if again.Format != folder.Format || !reflect.DeepEqual(cuts(again), cuts(old)) {
		t.Errorf("the plan gives the shards %v, want %v", again.Shards, old.Shards)
	}
}

func TestAMixedOrDamagedFolderIsRefused(t *testing.T) {
	dir, m := splitInto(t, checkpoint(0, 65, ""), SplitOptions{Devices: 2, Passes: "none"}) // 65 leaves gaps between weights
	other, _ := splitInto(t, checkpoint(7, 65, ""), SplitOptions{Devices: 2, Passes: "none"})
	if len(m.Files) != len(m.Paths())-2 {
		t.Fatalf("there are digests of %v", m.Files)
	}
	for name, digest := range m.Files {
		path := filepath.Join(dir, name)
		good, err := os.ReadFile(path)
		succeed(t, err)
		if digest.Bytes != len(good) || digest.CRC32 != fmt.Sprintf("%08x", crc32.ChecksumIEEE(good)) {
			t.Errorf("%s is not %+v", name, digest)
		}
		flipped := append([]byte{}, good...)
		flipped[len(good)/2] ^= 1
		damages := [][]byte{flipped, good[:len(good)-1]}
		if strings.HasSuffix(name, ".data") {
			mixed, err := os.ReadFile(filepath.Join(other, name))
			succeed(t, err)
			damages = append(damages, mixed)
		}
		for _, bad := range damages {
			succeed(t, os.WriteFile(path, bad, 0o666))
			_, inspecting := Inspect(dir)
			_, running := Run(t.Context(), dir, RunOptions{})
			if !errors.Is(inspecting, folder.ErrDamaged) || !errors.Is(running, folder.ErrDamaged) || !strings.Contains(running.Error(), name) {
				t.Errorf("%s: got %v and %v", name, inspecting, running)
			}
		}
		succeed(t, os.WriteFile(path, good, 0o666))
	}
}

func TestAComparisonTellsOfDamage(t *testing.T) {
	dir, _ := splitInto(t, checkpoint(0, 64, ""), SplitOptions{Devices: 2, Passes: "none"})
	other, _ := splitInto(t, checkpoint(7, 64, ""), SplitOptions{Devices: 2, Passes: "none"})
	succeed(t, os.Rename(copyOf(t, filepath.Join(other, "device-1.data"), 0o666), filepath.Join(dir, "device-1.data")))
	result, err := Compare(t.Context(), other, dir, CompareOptions{})
	if succeed(t, err); result.Verdict != compare.Different || !strings.Contains(fmt.Sprint(result.Notes), "device-1.data has the CRC-32") {
		t.Errorf("it is %s, with the notes %q", result.Verdict, result.Notes)
	}
}

// Without digests, as in format 1, only the manifest's identity tells of a replacement.
func TestARunDuringReplacementsComputesOneCheckpoint(t *testing.T) {
	inputs := filepath.Join(t.TempDir(), "x.npz")
	succeed(t, onnxio.WriteNPZ(inputs, []onnxio.Named{{Name: "x", Value: onnxtext.Random(2, 1, 64)}}))
	run := func(dir string) (*tensor.Tensor, error) {
		result, err := Run(t.Context(), dir, RunOptions{Inputs: []string{inputs}})
		if err != nil {
			return nil, err
		}
		return result.Values[0].(*tensor.Tensor), nil
	}
	for _, digests := range []bool{true, false} {
		var splits []string
		var right []*tensor.Tensor
		for _, seed := range []int{0, 7} {
			dir, m := splitInto(t, checkpoint(seed, 64, ""), SplitOptions{Devices: 4, Passes: "none"})
			if !digests {
				m.Files = nil
			}
			succeed(t, m.Write(dir))
			y, err := run(dir)
			succeed(t, err)
			splits, right = append(splits, dir), append(right, y)
		}
		live, done := filepath.Join(t.TempDir(), "live"), make(chan error, 1)
		replace := func(i int) error {
			draft, err := folder.NewDraft(live, nil)
			if err != nil {
				return err
			}
			return errors.Join(os.CopyFS(draft.Dir, os.DirFS(splits[i%2])), draft.Commit(), draft.Discard())
		}
		succeed(t, replace(0))
		go func() {
			var err error
			for i := 1; i < 200 && err == nil; i++ {
				err = replace(i)
			}
			done <- err
		}()
		for len(done) == 0 {
			if y, err := run(live); err == nil && !slices.ContainsFunc(right, y.Identical) || errors.Is(err, folder.ErrDamaged) {
				t.Errorf("with digests %v, a run saw a mix: %v", digests, err)
			}
		}
		succeed(t, <-done)
	}
}

func TestOnlyALimitNamesLeanOptions(t *testing.T) {
	for memory, want := range map[string]*folder.SessionOptions{"": nil, "1GiB": {DisablePrepacking: true}} {
		_, m := splitInto(t, checkpoint(0, 64, ""), SplitOptions{Devices: 2, Memory: memory, Dims: map[string]int{"N": 1}, DryRun: true})
		if !reflect.DeepEqual(m.SessionOptions, want) || m.Plan.LatencySeconds <= 0 {
			t.Errorf("with %q the options are %+v, and the latency %v", memory, m.SessionOptions, m.Plan.LatencySeconds)
		}
	}
}

// withHostStages lays out a model whose input the host slices, and whose output it joins.
func withHostStages() (*ir.Model, *folder.Contents) {
	model := onnxtext.MustParse(`g (float[4,64] x) => (float[4,64] y) <int64[2] halves = {2, 2}> {
		top, bottom = Split(x, halves) a = MatMul(top, v) b = MatMul(bottom, w) y = Concat<axis=0>(a, b) }`,
		onnxtext.Weights{"v": onnxtext.Random(0, 64, 64), "w": onnxtext.Random(1, 64, 64)})
	whole := model.Graph.Clone()
	var pieces []folder.Piece
	for i, device := range []int{folder.Host, 0, 1, folder.Host} {
		n, c := whole.Nodes[i], ir.NewCopier("stage")
		for _, v := range n.Outputs() {
			if v.Name != "y" {
				v.Declare(ir.Type{DType: whole.Inputs[0].Type.DType, Shape: ir.ShapeOf(2, 64)})
			}
		}
		c.To.Outputs = c.Node(n).Outputs()
		pieces = append(pieces, folder.Piece{Device: device, Graph: c.To, Nodes: []*ir.Node{n}})
	}
	contents := folder.Lay(model, whole, pieces, 2)
	contents.Manifest.Plan = &folder.Plan{Goal: folder.GoalLatency, Value: 1, Bound: 0.5, LatencySeconds: 1}
	contents.Manifest.Flows = []folder.Flow{{From: 0, To: 1, Bytes: 512}, {From: 2, To: 3, Bytes: 512}}
	return model, contents
}

func TestHostStagesOpenEverywhere(t *testing.T) {
	dir, source, inputs := t.TempDir(), filepath.Join(t.TempDir(), "m.onnx"), filepath.Join(t.TempDir(), "x.npz")
	model, contents := withHostStages()
	succeed(t, contents.Write(t.Context(), dir, func(int, int) {}, nil), contents.Manifest.Write(dir), onnxio.Save(t.Context(), model, source),
		onnxio.WriteNPZ(inputs, []onnxio.Named{{Name: "x", Value: onnxtext.Random(2, 4, 64)}}))
	m, page := opensEverywhere(t, source, dir, inputs)
	if stages, _ := m.CountOn(0); stages != 1 || m.Stages[0].Device != folder.Host || len(m.Files) != 7 {
		t.Errorf("the manifest is %+v", m)
	}
	for _, want := range []string{"stage-00.onnx: host", "stage-02.onnx: device 1", "under 500 ms"} {
		if !strings.Contains(page, want) {
			t.Errorf("the report lacks %q", want)
		}
	}
}

func TestHostNodesGoWithANeighbourForPopART(t *testing.T) {
	dir := t.TempDir()
	_, contents := withHostStages()
	contents.Annotate(folder.PopART)
	succeed(t, contents.Write(t.Context(), dir, func(int, int) {}, nil))
	got := each(loadForTest(t, dir, "model.onnx").Graph.Nodes, func(n *ir.Node) any { return n.Attr("__ipu_number") })
	if want := []any{0, 0, 1, 1}; !reflect.DeepEqual(got, want) {
		t.Errorf("the nodes are on %v, want %v", got, want)
	}
}

func TestAnInvalidStageIsNotWritten(t *testing.T) {
	model, _ := withHostStages()
	stage := model.Graph.Clone()
	stage.Nodes[1].Name, stage.Nodes[2].Name = "product", "product"
	contents := folder.Lay(model, model.Graph.Clone(), []folder.Piece{{Graph: stage}}, 1)
	if err := contents.Write(t.Context(), t.TempDir(), func(int, int) {}, nil); !errors.Is(err, verify.ErrInvalid) {
		t.Errorf("got %v", err)
	}
}
