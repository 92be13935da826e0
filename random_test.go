package onnxsplit_test

import (
	"cmp"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	goruntime "runtime"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/onnxsplit/onnxsplit"
	"github.com/onnxsplit/onnxsplit/compare"
	_ "github.com/onnxsplit/onnxsplit/internal/testaid/ballast"
	"github.com/onnxsplit/onnxsplit/internal/testaid/opstest"
	"github.com/onnxsplit/onnxsplit/internal/testaid/randomgraph"
	"github.com/onnxsplit/onnxsplit/onnxio"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// TestAnyGraphSplits tries ONNXSPLIT_GRAPHS random models, and leaves them with their inputs and
// split folders in ONNXSPLIT_KEEP, for other tools to judge.
func TestAnyGraphSplits(t *testing.T) {
	count, err := strconv.Atoi(cmp.Or(os.Getenv("ONNXSPLIT_GRAPHS"), "60"))
	must(t, err)
	seeds := []int{59, 85, 97, 205, 409, 516, 593, 877, 911, 1262, 1345, 1814} // each of these once found a fault
	for seed := range count {
		seeds = append(seeds, seed)
	}
	slices.Sort(seeds)
	for _, seed := range slices.Compact(seeds) {
		t.Run(strconv.Itoa(seed), func(t *testing.T) {
			dir := t.TempDir()
			if keep := os.Getenv("ONNXSPLIT_KEEP"); keep != "" {
				dir = filepath.Join(keep, strconv.Itoa(seed))
				must(t, os.MkdirAll(dir, 0o777))
			}
			model, inputs := writeCase(t, randomgraph.New(seed), dir)
			options, out := randomOptions(seed, inputs), filepath.Join(dir, "out")
			t.Logf("--devices %d --passes %s --goal %s, freeze: %v, inputs: %v", options.Devices, options.Passes, options.Goal, options.Freeze, options.Inputs != nil)
			manifest, err := onnxsplit.Split(t.Context(), model, out, options)
			must(t, err)
			if manifest.Check.Basis != compare.Proof {
				t.Errorf("the split is not proved: %s", manifest.Check.Summary)
			}
			if seed%4 == 0 {
				report, err := onnxsplit.Compare(t.Context(), model, out, onnxsplit.CompareOptions{})
				if must(t, err); report.Verdict == compare.Different && !options.Freeze {
					t.Errorf("compare finds a difference: %s", report.Summary)
				}
			}
			for _, set := range inputs {
				if len(manifest.Check.MissingOperators) == 0 {
					sameOutputs(t, model, out, set)
				}
			}
			if seed%5 == 0 {
				defer goruntime.GOMAXPROCS(goruntime.GOMAXPROCS(1 + seed%2*6))
				again := t.TempDir()
				_, err = onnxsplit.Split(t.Context(), model, again, options)
				must(t, err)
				if !maps.Equal(contents(t, out), contents(t, again)) {
					t.Error("another number of threads gave other bytes")
				}
			}
		})
	}
}

// TestAnyGraphsSplitTogether gives two random models and a copy of the first, which shares all its weights.
func TestAnyGraphsSplitTogether(t *testing.T) {
	count, err := strconv.Atoi(cmp.Or(os.Getenv("ONNXSPLIT_GRAPHS"), "60"))
	must(t, err)
	for seed := range count / 4 {
		t.Run(strconv.Itoa(seed), func(t *testing.T) {
			var models []string
			var inputs [][]string
			for _, own := range []int{seed, seed + 1000, seed} {
				model, sets := writeCase(t, randomgraph.New(own), t.TempDir())
				models, inputs = append(models, model), append(inputs, sets)
			}
			options, out := randomOptions(seed, nil), filepath.Join(t.TempDir(), "out")
			t.Logf("--devices %d --passes %s --goal %s, freeze: %v", options.Devices, options.Passes, options.Goal, options.Freeze)
			manifest, err := onnxsplit.SplitTogether(t.Context(), models, out, options)
			must(t, err)
			for i, part := range manifest.Each() { // the folders, which name them, are numbered in order
				if len(part.Check.MissingOperators) == 0 {
					sameOutputs(t, models[i], filepath.Join(out, manifest.Models[manifest.ModelNames()[i]]), inputs[i][0])
				}
			}
		})
	}
}

func randomOptions(seed int, inputs []string) onnxsplit.SplitOptions {
	random := rand.New(rand.NewPCG(uint64(seed), 1))
	named := slices.DeleteFunc([]string{"split-gather", "split-matmul", "split-conv", "block-sparse", "split-reduce"}, func(string) bool { return random.IntN(3) == 0 })
	options := onnxsplit.SplitOptions{
		Devices: []int{1, 2, 2, 3, 4, 4, 5, 8, 16}[random.IntN(9)],
		Passes:  []string{"auto", cmp.Or(strings.Join(named, ","), "none")}[random.IntN(2)],
		Goal:    []string{"memory", "latency", "throughput"}[random.IntN(3)],
		Freeze:  random.IntN(4) == 0,
	}
	if random.IntN(2) == 0 {
		options.Inputs = inputs
	}
	return options
}

func writeCase(t *testing.T, c randomgraph.Case, dir string) (model string, inputs []string) {
	t.Helper()
	model = filepath.Join(dir, "model.onnx")
	must(t, onnxio.Save(t.Context(), c.Model, model))
	for i, feed := range c.Feeds {
		inputs = append(inputs, writeFeed(t, filepath.Join(dir, fmt.Sprintf("inputs-%d.npz", i)), feed))
	}
	return model, inputs
}

func writeFeed(t *testing.T, path string, feed onnxsplit.Feed) string {
	t.Helper()
	var arrays []onnxio.Named
	for name, value := range feed {
		arrays = append(arrays, onnxio.Named{Name: name, Value: value})
	}
	must(t, onnxio.WriteNPZ(path, arrays))
	return path
}

// sameOutputs runs both from end to end, so that it does not rest on the check.
func sameOutputs(t *testing.T, model, dir, inputs string) {
	t.Helper()
	want, err := onnxsplit.Run(t.Context(), model, onnxsplit.RunOptions{Inputs: []string{inputs}})
	must(t, err)
	got, err := onnxsplit.Run(t.Context(), dir, onnxsplit.RunOptions{Inputs: []string{inputs}})
	must(t, err)
	for i, value := range want.Values {
		scale := 0.0
		if dense, ok := value.(*tensor.Tensor); ok {
			for _, x := range tensor.Values[float64](dense) {
				scale = max(scale, x, -x)
			}
		}
		if err := opstest.Close(got.Values[i], value, 0, 1e-4*scale); err != nil {
			t.Errorf("output %q: %v", want.Outputs[i].Name, err)
		}
	}
}

// contents returns the files of a folder by name.
func contents(t *testing.T, dir string) map[string]string {
	t.Helper()
	entries, err := os.ReadDir(dir)
	must(t, err)
	files := map[string]string{}
	for _, entry := range entries {
		data, err := os.ReadFile(filepath.Join(dir, entry.Name()))
		must(t, err)
		files[entry.Name()] = string(data)
	}
	return files
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
