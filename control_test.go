package onnxsplit

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/onnxsplit/onnxsplit/compare"
	"github.com/onnxsplit/onnxsplit/folder"
	"github.com/onnxsplit/onnxsplit/internal/testaid/onnxtext"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/onnxio"
	"github.com/onnxsplit/onnxsplit/tensor"
	"github.com/onnxsplit/onnxsplit/transform"
)

// mergedDecoder is one If, as optimum exports it: four layers with a cache each. Without the cache it also projects
// memory, and with it that output is empty.
func mergedDecoder() *ir.Model {
	weights := onnxtext.Weights{"table": onnxtext.Random(0, 1024, 64), "cross": onnxtext.Random(1, 64, 64)}
	branches := [2]string{"h0 = Gather(table, ids) m = Identity(past_memory) present_memory = Constant<value = float[0,64] {}>()", "h0 = Gather(table, ids) m = MatMul(memory, cross) present_memory = Identity(m)"}
	inputs, outputs, names := "int64[N] ids, float[S,64] memory, float[M,64] past_memory, bool[1] cached", "float[N,64] h4, float[E,64] present_memory", "h4, present_memory"
	for i := range 4 {
		weights[fmt.Sprint("k", i)], weights[fmt.Sprint("o", i)] = onnxtext.Random(2+i, 64, 64), onnxtext.Random(6+i, 64, 64)
		for side, renew := range []string{"Concat<axis=0>(past#, key#)", "Identity(key#)"} {
			layer := ` key# = MatMul(h#, k#) present# = ` + renew + ` all# = Concat<axis=0>(present#, m) s# = Gemm<transB=1>(h#, all#) p# = Softmax(s#)
				a# = MatMul(p#, all#) b# = MatMul(a#, o#) ` + fmt.Sprint("h", i+1) + ` = Add(h#, b#)`
			branches[side] += strings.ReplaceAll(layer, "#", fmt.Sprint(i))
		}
		inputs, outputs, names = inputs+fmt.Sprint(", float[P,64] past", i), outputs+fmt.Sprint(", float[T,64] present", i), names+fmt.Sprint(", present", i)
	}
	return onnxtext.MustParse(fmt.Sprintf(`g (%s) => (%s) { %s = If<then_branch = t () => (%[2]s) { %[4]s }, else_branch = e () => (%[2]s) { %[5]s }>(cached) }`,
		inputs, outputs, names, branches[0], branches[1]), weights)
}

func TestAMergedDecoderIsSpreadWithItsState(t *testing.T) {
	const weights = (1024 + 9*64) * 64 * 4
	_, m := splitInto(t, mergedDecoder(), SplitOptions{Devices: 4, Dims: dims{"N": 1, "S": 4, "M": 4, "P": 8}})
	if fullest := slices.Max(each(m.Devices, func(d folder.Device) int { return d.WeightBytes })); m.StoredBytes() > weights*101/100 || fullest*4 > weights*13/10 {
		t.Errorf("of %d bytes of weights, the devices hold %+v", weights, m.Devices)
	}
	if len(m.State) != 5 || len(m.Stages) > 6 || len(m.Plan.Assumed) > 0 {
		t.Errorf("the state is %v, in %d stages, assuming %v", m.State, len(m.Stages), m.Plan.Assumed)
	}
	if m.Check.Basis != compare.Proof {
		t.Errorf("the verdict rests on a %s: %s", m.Check.Basis, m.Check.Summary)
	}
}

func decodingInputs(t *testing.T, rows int, cached bool) string {
	t.Helper()
	feed := Feed{"ids": tensor.Of([]int64{1}), "memory": tensor.New(tensor.Float32, rows, 64), "cached": tensor.Of([]bool{cached})}
	for _, name := range []string{"past_memory", "past0", "past1", "past2", "past3"} {
		feed[name] = tensor.New(tensor.Float32, 1, 64)
	}
	return savedInputs(t, feed)
}

// The projected memory is large, and only one branch makes it.
func TestBothBranchesCountUnlessAnInputSetChooses(t *testing.T) {
	const rows, projected = 4096, 4096 * 64 * 4
	peak := func(options SplitOptions) int {
		options.Devices, options.DryRun = 1, true
		_, m := splitInto(t, mergedDecoder(), options)
		return m.Devices[0].PeakBytes
	}
	given := func(cached bool) SplitOptions { return SplitOptions{Inputs: []string{decodingInputs(t, rows, cached)}} }
	with, without, either := peak(given(true)), peak(given(false)), peak(SplitOptions{Dims: dims{"N": 1, "S": rows, "M": 1, "P": 1}})
	if without < with+projected || either != without {
		t.Errorf("the peak is %d with the cache, %d without, and %d for either", with, without, either)
	}
}

func TestAProfileHasTheTimesOfABranchsNodes(t *testing.T) {
	path, times := filepath.Join(t.TempDir(), "merged.onnx"), filepath.Join(t.TempDir(), "times.json")
	succeed(t, onnxio.Save(t.Context(), mergedDecoder(), path))
	_, err := Run(t.Context(), path, RunOptions{Inputs: []string{decodingInputs(t, 4, false)}, Profile: times})
	succeed(t, err)
	profile, err := readProfile(times, transform.Prepare(mergedDecoder()))
	if succeed(t, err); profile.Seconds["key2"] == 0 {
		t.Errorf("a product between the Ifs has no time: %v", profile.Seconds)
	}
}

func TestATableThatALoopReadsAlikeInEachTurnIsCut(t *testing.T) {
	model := onnxtext.MustParse(`g (float[N,64] x, int64[N] ids, int64 count) => (float[N,64] y) {
		y = Loop<body = b (int64 i, bool on, float[N,64] h) => (bool still, float[N,64] next) {
			still = Identity(on) e = Gather(table, ids) s = Add(h, e) next = Tanh(s) }>(count, "", x) }`, onnxtext.Weights{"table": onnxtext.Random(0, 1024, 64)})
	if _, m := splitInto(t, model, SplitOptions{Devices: 2}); len(m.Shards) != 2 {
		t.Errorf("the shards are %v", m.Shards)
	}
}
