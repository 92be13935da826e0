package transform_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/onnxsplit/onnxsplit/internal/testaid/onnxtext"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
	"github.com/onnxsplit/onnxsplit/partition"
	"github.com/onnxsplit/onnxsplit/tensor"
	"github.com/onnxsplit/onnxsplit/transform"
)

// decoding is a model of one CTC decoder.
type decoding struct {
	ops.Decoder
	opset                 int
	dtype, batch, classes string
}

func (d decoding) graph() *ir.Graph {
	return onnxtext.MustParse(fmt.Sprintf(`<ir_version: 10, opset_import: ["": %d, "ai.graphcore": 1]>
		g (%s[T,%s,%s] y, uint32[%[3]s] n) => (%[2]s[] p, uint32[] l, uint32[] s) {
			p, l, s = ai.graphcore.CtcBeamSearchDecoder<blank=%[5]d, beam_width=%d, top_paths=%d>(y, n)
		}`, d.opset, d.dtype, d.batch, d.classes, d.Blank, d.BeamWidth, d.TopPaths), nil).Graph
}

func (d decoding) rewrite(t *testing.T, costedAt feed, passes string, devices int, groups ...int) *transform.Result {
	t.Helper()
	r := request(t, d.graph(), costedAt)
	r.Opset, r.Devices, r.SortGroups = d.opset, devices, groups
	r.Passes, _ = partition.ParsePasses(passes)
	plan, err := partition.Decide(t.Context(), r)
	if err != nil {
		t.Fatal(err)
	}
	return rewrite(t, r, plan)
}

// utterances draws a batch. Of its kinds one is smooth, one is full of ties, one has impossible
// classes, and one has NaN and +Inf.
func (d decoding) utterances(random *rand.Rand, kind, time, batch, classes int) feed {
	values, lengths := make([]float64, time*batch*classes), make([]int, batch)
	for i := range values {
		switch values[i] = -3 * random.Float64(); {
		case kind == 1:
			values[i] = math.Round(values[i] / 2)
		case kind == 2 && random.IntN(3) == 0:
			values[i] = math.Inf(-1)
		case kind == 3 && random.IntN(2*time*classes) == 0:
			values[i] = []float64{math.NaN(), math.Inf(1)}[i%2]
		}
	}
	for i := range lengths {
		lengths[i] = min(random.IntN(2*time+1), time)
	}
	dtype := d.graph().Inputs[0].Type.DType
	return feed{"y": tensor.FromValues(dtype, values, time, batch, classes), "n": tensor.FromValues(tensor.Uint32, lengths, batch)}
}

func wantSameBits(t *testing.T, what any, want, got []tensor.Value) {
	t.Helper()
	for i := range want {
		if w, g := want[i].(*tensor.Tensor), got[i].(*tensor.Tensor); !w.Identical(g) {
			t.Fatalf("%+v: output %d is %v %v, want %v %v", what, i, g, tensor.Values[float64](g), w, tensor.Values[float64](w))
		}
	}
}

func TestALoweredDecoderGivesTheSameBits(t *testing.T) {
	random := rand.New(rand.NewPCG(7, 7))
	for round := range 120 {
		// Few classes make labels drop out and come back while their extensions stay.
		classes, width := []int{1, 2, 3, 3, 3, 4, 23}[round%7], 1+random.IntN(9)
		d := decoding{
			Decoder: ops.Decoder{Blank: random.IntN(classes), BeamWidth: width, TopPaths: max(1, width-random.IntN(2))},
			opset:   11 + random.IntN(13), dtype: []string{"float", "float", "float16"}[round%3], batch: "B", classes: fmt.Sprint(classes),
		}
		if round%10 == 0 {
			d.classes = "C"
		}
		groups := [][]int{nil, {2}, {7, 3}}[random.IntN(3)]
		placed := d.rewrite(t, d.utterances(random, 0, 1, 1, classes), "lower-ctc", 1, groups...)
		if slices.ContainsFunc(placed.Graph.Nodes, ops.IsDecoder) {
			t.Fatal("the decoder is still there")
		}
		for kind := range 4 {
			inputs := d.utterances(random, kind, random.IntN(25), random.IntN(4), classes)
			wantSameBits(t, []any{d, kind, groups}, run(t, d.graph(), inputs), run(t, placed.Graph, inputs))
		}
	}
}

func TestLoweringTakesThePlansStages(t *testing.T) {
	for _, c := range []struct {
		classes int
		groups  []int
		want    int
	}{{19, nil, 1}, {20, nil, 2}, {20, []int{1}, 1}, {20, []int{9, 3}, 3}} {
		d := decoding{ops.DefaultDecoder, 17, "float", "1", fmt.Sprint(c.classes)}
		if got := countNodes(d.rewrite(t, nil, "auto", 1, c.groups...).Graph, "TopK"); got != c.want {
			t.Errorf("%v: %d stages", c, got)
		}
	}
}

func TestALoweredDecoderRefusesALengthOverTheTimeAxis(t *testing.T) {
	d := decoding{ops.Decoder{BeamWidth: 2, TopPaths: 1}, 17, "float", "1", "3"}
	inputs := feed{"y": tensor.New(tensor.Float32, 4, 1, 3), "n": tensor.Of([]uint32{5})}
	if _, err := tryRun(d.rewrite(t, inputs, "lower-ctc", 1).Graph, inputs); err == nil || !strings.Contains(err.Error(), "within_time_axis") {
		t.Errorf("got %v", err)
	}
}

func TestTheNumberOfDevicesChangesNoBitOfADecoder(t *testing.T) {
	random := rand.New(rand.NewPCG(8, 8))
	for passes, op := range map[string]string{"split-ctc": "CtcBeamSearchDecoder", "split-ctc,lower-ctc": "Loop"} {
		for devices := 1; devices <= 5; devices++ {
			for _, c := range []struct {
				batch   string
				batches []int // the first is costed at
				parts   int
			}{{"B", []int{1, 0, 2, 7}, devices}, {"B", []int{7, 3}, devices}, {"3", []int{3}, min(devices, 3)}, {"1", []int{1}, 1}} {
				d := decoding{ops.Decoder{Blank: 1, BeamWidth: 4, TopPaths: 2}, 13, "float", c.batch, "5"}
				placed := d.rewrite(t, d.utterances(random, 0, 6, c.batches[0], 5), passes, devices)
				used := map[int]bool{}
				for _, n := range placed.Graph.Nodes {
					if n.Op == op {
						used[placed.Device[n]] = true
					}
				}
				if len(used) != c.parts {
					t.Errorf("%s of %v over %d devices uses %v", passes, c, devices, used)
				}
				for _, batch := range c.batches {
					inputs := d.utterances(random, 0, 6, batch, 5)
					wantSameBits(t, []any{passes, devices, batch}, run(t, d.graph(), inputs), runStages(t, placed, inputs))
				}
			}
		}
	}
}
