package onnxsplit_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	goruntime "runtime"
	"slices"
	"strings"
	"testing"

	"github.com/onnxsplit/onnxsplit"
	"github.com/onnxsplit/onnxsplit/internal/testaid/onnxtext"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/models"
	"github.com/onnxsplit/onnxsplit/onnxio"
	"github.com/onnxsplit/onnxsplit/tensor"
)

func ExampleSplit() {
	ctx := context.Background()
	dir, err := os.MkdirTemp("", "example")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(dir)
	model, _ := models.Build("recommender")
	path := filepath.Join(dir, "model.onnx")
	if err := onnxio.Save(ctx, model, path); err != nil {
		log.Fatal(err)
	}

	manifest, err := onnxsplit.Split(ctx, path, filepath.Join(dir, "out"), onnxsplit.SplitOptions{Devices: 4})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(len(manifest.Devices), "devices,", manifest.Rewrites[0].Pass+":", manifest.Check.Verdict)
	// Output: 4 devices, split-gather: equal
}

func example(t *testing.T, name string) *ir.Model {
	t.Helper()
	model, err := models.Build(name)
	must(t, err)
	return model
}

// TestAFailedSplitLeavesTheEarlierOne disturbs a split at the start of each phase.
func TestAFailedSplitLeavesTheEarlierOne(t *testing.T) {
	for _, phase := range []string{"planning", "writing", "checking"} {
		for _, disturbance := range []string{"cancel", "shrink"} {
			t.Run(phase+"/"+disturbance, func(t *testing.T) {
				if disturbance == "shrink" && goruntime.GOOS == "windows" {
					t.Skip("Windows lets no mapped file shrink")
				}
				path, parent := filepath.Join(t.TempDir(), "model.onnx"), t.TempDir()
				dir := filepath.Join(parent, "out")
				must(t, onnxio.Save(t.Context(), kind{}.model(), path))
				_, err := onnxsplit.Split(t.Context(), path, dir, onnxsplit.SplitOptions{Devices: 2})
				must(t, err)
				before := contents(t, dir)

				ctx, cancel := context.WithCancel(t.Context())
				defer cancel()
				_, err = onnxsplit.Split(ctx, path, dir, onnxsplit.SplitOptions{Devices: 3, Passes: "split-matmul,block-sparse", Progress: func(now string, _, _ int) {
					if now == phase && disturbance == "cancel" {
						cancel()
					} else if now == phase {
						must(t, os.Truncate(path, 100))
					}
				}})
				if want := map[string]string{"cancel": "canceled", "shrink": path + " changed"}[disturbance]; err == nil || !strings.Contains(err.Error(), want) {
					t.Errorf("got %v, want %q", err, want)
				}
				if left, _ := os.ReadDir(parent); len(left) != 1 || !maps.Equal(before, contents(t, dir)) {
					t.Errorf("the earlier split changed, or something was left beside it: %v", left)
				}
			})
		}
	}
}

func TestNoVerdictIsGivenForAFileThatWasNotFinished(t *testing.T) {
	weights := onnxtext.Weights{"u": onnxtext.Random(1, 64, 64), "v": onnxtext.Random(2, 64, 64)}
	parent, model := t.TempDir(), onnxtext.MustParse(`g (float[1,64] x) => (float[1,64] y) { h = MatMul(x, u) y = MatMul(h, v) }`, weights)
	options := onnxsplit.SplitOptions{Devices: 2, Passes: "none", Progress: func(phase string, done, total int) {
		if phase != "writing" || done < total {
			return
		}
		must(t, filepath.WalkDir(parent, func(path string, _ os.DirEntry, _ error) error {
			if filepath.Ext(path) != ".data" {
				return nil
			}
			return os.Truncate(path, int64(total+1))
		}))
	}}
	m, err := onnxsplit.SplitModel(t.Context(), model, filepath.Join(parent, "out"), options)
	if left, _ := os.ReadDir(parent); err == nil || !strings.Contains(err.Error(), "cannot write") || m.Check != nil || len(left) > 0 {
		t.Errorf("got %v and the verdict %v, and %v is left", err, m.Check, left)
	}
}

func TestAModelOutOfOrderIsRefused(t *testing.T) {
	model := kind{}.model()
	slices.Reverse(model.Graph.Nodes)
	_, err := onnxsplit.SplitModel(t.Context(), model, t.TempDir(), onnxsplit.SplitOptions{Devices: 2})
	if err == nil || !strings.Contains(err.Error(), "which nothing before it defines") {
		t.Errorf("got %v", err)
	}
	must(t, model.Graph.Sort())
	_, err = onnxsplit.SplitModel(t.Context(), model, t.TempDir(), onnxsplit.SplitOptions{Devices: 2})
	must(t, err)
}

func TestSplitModelLeavesItsModelAsItIs(t *testing.T) {
	model := onnxtext.MustParse(`g (float[2,64] x, float[64,64] w) => (float[2,64] y) {
		k = Constant<value_float=2.0>() dead = Neg(x) a = MatMul(x, w) y = Mul(a, k) }`, onnxtext.Weights{"w": onnxtext.Random(0, 64, 64)})
	saved := func() string {
		path := filepath.Join(t.TempDir(), "model.onnx")
		must(t, onnxio.Save(t.Context(), model, path))
		data, err := os.ReadFile(path)
		must(t, err)
		return string(data)
	}
	before := saved()
	for _, freeze := range []bool{false, true} {
		_, err := onnxsplit.SplitModel(t.Context(), model, t.TempDir(), onnxsplit.SplitOptions{Devices: 2, Freeze: freeze, Annotate: "popart"})
		must(t, err)
		if saved() != before {
			t.Errorf("with Freeze %v, the model changed", freeze)
		}
	}
}

func TestWhatNoMachineHoldsIsRefused(t *testing.T) {
	huge := onnxtext.Weights{"shape": tensor.Of([]int64{1e7, 1e6}), "one": tensor.Scalar(float32(1))}
	vast, err := tensor.Sparse([]int{1e7, 1e6}, tensor.Constant(tensor.Of([]float32{1})), tensor.Constant(tensor.Of([]int64{5})))
	must(t, err)
	for _, node := range []string{"h = ConstantOfShape(shape)", "h = Expand(one, shape)", "h = Neg(one)"} {
		model := onnxtext.MustParse("g () => (float y) { "+node+" y = ReduceMax<keepdims=0>(h) }", huge)
		if model.Graph.Nodes[0].Is("Neg") {
			model.Graph.Nodes[0].SetInput(0, model.Graph.AddInitializer("vast", vast))
		}
		path := filepath.Join(t.TempDir(), "model.onnx")
		must(t, onnxio.Save(t.Context(), model, path))
		if _, err := onnxsplit.Run(t.Context(), path, onnxsplit.RunOptions{}); !errors.Is(err, tensor.ErrNoMemory) {
			t.Errorf("%s: got %v", node, err)
		}
	}
}

func TestNothingIsRunAtTheSizeOfThePlan(t *testing.T) {
	options := onnxsplit.SplitOptions{Devices: 2, Dims: map[string]int{"N": 1e12}}
	_, err := onnxsplit.SplitModel(t.Context(), kind{}.model(), t.TempDir(), options)
	must(t, err)
}

func TestATableOfMoreThan2To31ElementsSplits(t *testing.T) {
	if os.Getenv("ONNXSPLIT_LARGE") == "" {
		t.Skip("ONNXSPLIT_LARGE=1 lets this test write 2 GiB")
	}
	for _, columns := range []int{1, 64} { // cut by rows, and by columns
		rows := (1<<31 + 1<<20) / columns
		file, err := os.Create(filepath.Join(t.TempDir(), "table"))
		must(t, err)
		marked := []int64{0, int64(rows / 3), 1<<31/int64(columns) - 1, 1 << 31 / int64(columns), int64(rows - 1)}
		for i, row := range marked { // the rest of the file is a hole
			_, err := file.WriteAt([]byte{byte(i + 1)}, (row+1)*int64(columns)-1)
			must(t, err)
		}
		must(t, file.Close())
		mapped, err := tensor.Map(file.Name())
		must(t, err)
		defer mapped.Close()
		model := onnxtext.MustParse("g (int64[N] i) => (uint8[N,?] y) { y = Gather(t, i) }", onnxtext.Weights{"t": tensor.New(tensor.Uint8, 1, 1)})
		table := model.Graph.Initializers[0]
		table.Weight, err = tensor.Stored(tensor.Uint8, []int{rows, columns}, mapped.Bytes(), mapped)
		must(t, err)
		table.Declare(ir.TensorType(tensor.Uint8, ir.ShapeOf(rows, columns)...))

		dir := filepath.Join(t.TempDir(), "out")
		m, err := onnxsplit.SplitModel(t.Context(), model, dir, onnxsplit.SplitOptions{Devices: 4})
		must(t, err)
		checkSpread(t, model, m, 0.3)
		inputs := writeFeed(t, dir+".npz", onnxsplit.Feed{"i": tensor.Of(marked)})
		result, err := onnxsplit.Run(t.Context(), dir, onnxsplit.RunOptions{Inputs: []string{inputs}})
		must(t, err)
		for i, row := range marked {
			if got := result.Values[0].(*tensor.Tensor).Bytes()[(i+1)*columns-1]; int(got) != i+1 {
				t.Errorf("of %d columns, row %d ends in %d, want %d", columns, row, got, i+1)
			}
		}
		must(t, os.RemoveAll(dir))
	}
}

func TestTheCheckKnowsNothingOfThePlan(t *testing.T) {
	imports, err := exec.CommandContext(t.Context(), "go", "list", "-deps", "./runtime", "./compare").Output()
	must(t, err)
	for _, barred := range []string{"partition", "transform"} {
		if strings.Contains(string(imports), "onnxsplit/onnxsplit/"+barred) {
			t.Errorf("runtime or compare imports %s", barred)
		}
	}
}

func TestALimitOnFloat16SaysWhichDeviceItIsFor(t *testing.T) {
	const text = `<ir_version: 8, opset_import: ["": 17]> g (float16[1,256] x) => (float16[1,256] y) { y = MatMul(x, w) }`
	model := onnxtext.MustParse(text, onnxtext.Weights{"w": tensor.FromValues(tensor.Float16, slices.Repeat([]float32{1}, 256*256), 256, 256)})
	peaks := map[string]int64{}
	for _, c := range []struct {
		target, memory string
		notes          int
	}{{"", "", 0}, {"", "1GiB", 1}, {"cpu", "1GiB", 0}} {
		notes := 0
		options := onnxsplit.SplitOptions{Devices: 1, Target: c.target, Memory: c.memory, DryRun: true, Note: func(string) { notes++ }}
		m, err := onnxsplit.SplitModel(t.Context(), model, "", options)
		must(t, err)
		if peaks[c.target] = int64(m.Devices[0].PeakBytes); notes != c.notes {
			t.Errorf("%+v: %d notes", c, notes)
		}
	}
	if peaks["cpu"] < 2*2*256*256 || peaks[""] >= 2*2*256*256 {
		t.Errorf("the peaks are %v: only a CPU holds the weight as float32", peaks)
	}
}
