package onnxsplit_test

import (
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/onnxsplit/onnxsplit"
	"github.com/onnxsplit/onnxsplit/internal/testaid/onnxtext"
	"github.com/onnxsplit/onnxsplit/internal/testaid/randomgraph"
	"github.com/onnxsplit/onnxsplit/ir"
)

func largestAndTotal(g *ir.Graph) (largest, total int) {
	for w := range g.Weights() {
		largest, total = max(largest, w.Size()), total+w.Size()
	}
	return largest, total
}

func TestMaxTensorCutsEachLargerWeightAndStoresItOnce(t *testing.T) {
	sources := map[string]*ir.Model{
		"tied table and a large addend": onnxtext.MustParse(`g (int64[96] ids) => (float[96,500] y) {
			e = Gather(table, ids)  h = Add(e, positions)  turned = Transpose(table)  y = MatMul(h, turned) }`,
			onnxtext.Weights{"table": onnxtext.Random(0, 500, 128), "positions": onnxtext.Random(1, 96, 128)}),
	}
	for _, name := range []string{"transformer", "cnn", "recommender", "pruned"} {
		sources[name] = example(t, name)
	}
	for name, source := range sources {
		largest, total := largestAndTotal(source.Graph)
		limit := largest / 7
		for _, options := range []onnxsplit.SplitOptions{{}, {Devices: 3}, {Devices: 2, Passes: "split-gather,split-matmul,split-conv"}} {
			t.Run(name+"/"+strconv.Itoa(options.Devices), func(t *testing.T) {
				options.MaxTensor = strconv.Itoa(limit)
				got, stored := largestAndTotal(splitAndLoad(t, source, options).Graph)
				if got > limit || options.Devices == 0 && stored > total+total/20 {
					t.Errorf("the largest weight has %d bytes of %d, and all have %d of %d", got, limit, stored, total)
				}
			})
		}
	}
}

func TestMaxTensorRefusesWhatItCannotCut(t *testing.T) {
	const product = `g (float[2,64] x) => (float[2,64] y) { y = MatMul(x, w) }`
	for _, c := range []struct{ text, limit, passes, want string }{
		{product, "4KiB", "none", "--passes none"},
		{product, "100", "", "leaves a piece over the limit"},
		{product, "lots", "", "--max-tensor"},
		{`g (float[2,64] x, float[64,64] w) => (float[2,64] y) { y = MatMul(x, w) }`, "4KiB", "", "--freeze"},
		{`g (int64[1,2] x) => (float[1] y) { y = GatherND(w, x) }`, "100", "", `weight "w" has 16384 bytes`},
		{`g (float[2] x) => (float[2] y, float[64,64] w) { y = Neg(x) }`, "4KiB", "", `weight "w" has 16384 bytes`},
	} {
		source := onnxtext.MustParse(c.text, onnxtext.Weights{"w": onnxtext.Random(0, 64, 64)})
		_, err := onnxsplit.SplitModel(t.Context(), source, "", onnxsplit.SplitOptions{MaxTensor: c.limit, Passes: c.passes, DryRun: true})
		if err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: %v", c.want, err)
		}
	}
}

func TestAnyGraphKeepsToMaxTensorOrIsRefused(t *testing.T) {
	const seeds = 40
	kept := 0
	for seed := range seeds {
		c, dir := randomgraph.New(seed), t.TempDir()
		model, inputs := writeCase(t, c, dir)
		largest, _ := largestAndTotal(c.Model.Graph)
		options, out := randomOptions(seed, inputs), filepath.Join(dir, "out")
		options.Passes, options.Freeze, options.MaxTensor = "", true, strconv.Itoa(largest/2+1)
		m, err := onnxsplit.Split(t.Context(), model, out, options)
		if err != nil {
			if !strings.Contains(err.Error(), "over --max-tensor") {
				t.Errorf("seed %d: %v", seed, err)
			}
			continue
		}
		if got, _ := largestAndTotal(load(t, out, m.Model).Graph); got > largest/2+1 {
			t.Errorf("seed %d: a weight has %d bytes, and the source's largest %d", seed, got, largest)
		}
		if kept++; len(m.Check.MissingOperators) == 0 {
			sameOutputs(t, model, out, inputs[0])
		}
	}
	if kept < seeds/3 {
		t.Errorf("only %d of %d models were cut", kept, seeds)
	}
}
