package program_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/onnxsplit/onnxsplit/internal/plan/program"
	"github.com/onnxsplit/onnxsplit/internal/testaid/onnxtext"
	"github.com/onnxsplit/onnxsplit/ops"
	"github.com/onnxsplit/onnxsplit/partition/target"
)

const (
	w = 64 * 64 * 4 // the bytes of a weight
	a = 8 * 64 * 4  // and of an activation
)

// scheduled puts each node on the device that its result's name ends in, and takes those whose name begins
// with "derivation" for derivations.
func scheduled(t *testing.T, text string, on target.Target) *program.Program {
	t.Helper()
	g := onnxtext.MustParse(text, onnxtext.Weights{"w": onnxtext.Random(0, 64, 64), "g": onnxtext.Random(2, 64), "f": onnxtext.Random(1, 16, 16, 1, 1)}).Graph
	g.Prune()
	facts, err := ops.Infer(g, nil)
	if err != nil {
		t.Fatal(err)
	}
	p := program.OfGraph(g, program.NewSizes(g, facts, []*ops.Facts{facts}, on), 2, func(s *program.Step) {
		name := s.Node.ResultName()
		s.Device, s.Derivation, s.Seconds = int(name[len(name)-1]-'0'), strings.HasPrefix(name, "derivation"), 1
	})
	if err := p.Schedule(); err != nil {
		t.Fatal(err)
	}
	return p
}

func TestPeaks(t *testing.T) {
	for _, row := range []struct {
		name, nodes string
		want        []int
		target      target.Target
	}{
		{name: "the input, a value and the output", nodes: "a0 = Neg(x) y0 = Neg(a0)", want: []int{3 * a, 0}},
		{name: "a reshape takes nothing", nodes: "a0 = Neg(x) b0 = Flatten(a0) y0 = Neg(b0)", want: []int{3 * a, 0}},
		{name: "unless it is an output", nodes: "a0 = Neg(x) y0 = Flatten(a0)", want: []int{3 * a, 0}},
		{
			name:  "a buffer waits for the next result of its shape",
			nodes: "a0 = Neg(x) b0 = Concat<axis=0>(a0, a0, a0) c0 = Concat<axis=0>(b0, b0) d0 = ReduceMax(c0) e0 = Add(x, d0) y0 = Neg(e0)",
			want:  []int{a + a + 3*a + 6*a, 0},
		},
		{name: "a stage holds its input to the end", nodes: "a1 = Neg(x) b0 = Neg(a1) c0 = Concat<axis=0>(b0, b0) y0 = ReduceMax(c0)", want: []int{4 * a, 2 * a}},
		{name: "a folded weight takes the place of the stored one", nodes: "derivation0 = Transpose(w) y0 = MatMul(x, derivation0)", want: []int{w + 2*a, 0}},
		{name: "a filled constant is kept", nodes: "s0 = Shape(x) f0 = ConstantOfShape<value=float[1]{2}>(s0) y0 = Add(x, f0)", want: []int{3*a + 4, 0}},
		{
			name:  "a normalization is folded into a copy for each use",
			nodes: "a0 = MatMul(x, w) b0 = BatchNormalization(a0, g, g, g, g) c0 = MatMul(b0, w) y0 = BatchNormalization(c0, g, g, g, g)",
			want:  []int{2*w + 64*4 + 3*a, 0},
		},
		{name: "or comes beside it", nodes: "derivation0 = Transpose(w) a0 = MatMul(x, w) y0 = MatMul(a0, derivation0)", want: []int{2*w + 3*a, 0}},
		{name: "each stage folds its own", nodes: "derivation0 = Neg(w) a0 = MatMul(x, derivation0) b1 = Neg(a0) y0 = MatMul(b1, derivation0)", want: []int{2*w + 3*a, 2 * a}},
		{name: "two stages map one weight", nodes: "a0 = MatMul(x, w) b1 = Neg(a0) y0 = MatMul(b1, w)", want: []int{w + 3*a, 2 * a}},
		{
			name: "and on a GPU each has its copy", nodes: "a0 = MatMul(x, w) b1 = Neg(a0) y0 = MatMul(b1, w)",
			want: []int{2*w + 3*a, 2 * a}, target: target.Target{CopiesWeights: true},
		},
		{
			name:  "the later branch runs first, so the earlier one's wide value meets its result",
			nodes: "a0 = Concat<axis=0>(x, x, x, x) b0 = ReduceMax(a0) c0 = Concat<axis=1>(x, x) y0 = Add(c0, b0)",
			want:  []int{a + 2*a + 4*a, 0},
		},
	} {
		t.Run(row.name, func(t *testing.T) {
			if got := scheduled(t, "g (float[8,64] x) => (y0) {"+row.nodes+"}", row.target).Count().Peaks; !slices.Equal(got, row.want) {
				t.Errorf("peaks %v, want %v", got, row.want)
			}
		})
	}
}

func TestALoopHoldsItsTurnsTwice(t *testing.T) {
	p := scheduled(t, `g (float[8,64] x) => (y0) <int64 n = {10}> {
		y0 = Loop(n, ) <body = b (int64 i, bool c) => (bool d, float[8,64] z) { d = Identity(c) z = Neg(x) }> }`, target.Target{})
	if got := p.Count().Peaks[0]; got < 21*a || got > 23*a {
		t.Errorf("%d bytes, where the result has %d", got, 10*a)
	}
}

func TestConvolutionsPassTheirBlocksOn(t *testing.T) {
	const filters, picture = 16 * 16 * 4, 16 * 32 * 32 * 4
	p := scheduled(t, "g (float[1,16,32,32] x) => (y0) { a0 = Conv(x, f) b0 = Relu(a0) c0 = Conv(b0, f) y0 = GlobalAveragePool(c0) }", target.Target{})
	// The input with its copy in blocks and the first result, or later the input with the two results.
	if got := p.Count().Peaks[0]; got != filters+3*picture {
		t.Errorf("%d bytes, want %d", got, filters+3*picture)
	}
}

// ONNX Runtime 1.32 fuses in these cases, as its optimized models show.
func TestAResidualIsAddedByItsConvolution(t *testing.T) {
	const filters, picture = 16 * 16 * 4, 16 * 32 * 32 * 4
	for _, row := range []struct {
		name, nodes string
		pictures    int // at the peak, beside the input
	}{
		{"with its activation", "a0 = Conv(x, f) b0 = Conv(a0, f) c0 = Add(b0, a0) d0 = Relu(c0)", 2},
		{"not after an activation", "a0 = Conv(x, f) b0 = Conv(a0, f) c0 = Relu(b0) d0 = Add(c0, a0)", 3},
		{"not if the shapes have two origins", "a0 = Conv(x, f) b0 = Conv<dilations=[2,2]>(a0, f) d0 = Add(b0, a0)", 3},
		{"not if the rank may be unknown", "s0 = Shape(x) r0 = Reshape(x, s0) a0 = Conv(r0, f) b0 = Conv(a0, f) d0 = Add(b0, a0)", 3},
	} {
		p := scheduled(t, "g (float[1,16,32,32] x) => (y0) {"+row.nodes+" y0 = GlobalAveragePool(d0) }", target.Target{})
		if got, want := p.Count().Peaks[0], filters+(1+row.pictures)*picture; got != want {
			t.Errorf("%s: %d bytes, want %d", row.name, got, want)
		}
	}
}

func TestDevicesWorkAtTheSameTime(t *testing.T) {
	links := target.Target{Link: a, Latency: 0.5}
	p := scheduled(t, "g (float[8,64] x) => (y0, y1) { a0 = Neg(x) b1 = Abs(x) c1 = Neg(b1) y0 = Add(a0, c1) y1 = Mul(a0, c1) }", links)
	p.Lockstep = true
	if err := p.Schedule(); err != nil {
		t.Fatal(err)
	}
	// Device 1 has its two steps done at 2 s, the result takes 1.5 s to arrive, and the sum 1 s.
	if times := p.Time(links, 0); times.Latency != 4.5 || len(p.Stages) != 4 {
		t.Errorf("%+v in %d stages", times, len(p.Stages))
	}
}
