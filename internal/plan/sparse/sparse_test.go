package sparse

import (
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/onnxsplit/onnxsplit/internal/base/integer"
	"github.com/onnxsplit/onnxsplit/internal/testaid/onnxtext"
	"github.com/onnxsplit/onnxsplit/ops"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// pruned returns a matrix with about a share of its blocks present, and which those are. Half of
// the zeros are negative, and so are a few elements of the present blocks zero.
func pruned(r *rand.Rand, dtype tensor.DType, rows, columns int, block Block, share float64) (*tensor.Tensor, Mask) {
	m := Mask{Groups: 1, Rows: rows, Columns: columns, Block: block}
	for range integer.CeilDiv(rows, block.Rows) * integer.CeilDiv(columns, block.Columns) {
		m.Present = append(m.Present, r.Float64() < share)
	}
	values := make([]float64, rows*columns)
	for i := range values {
		row, column := i/columns, i%columns
		corner := row%block.Rows == 0 && column%block.Columns == 0
		if m.Present[m.Index(0, row/block.Rows, column/block.Columns)] && (corner || r.IntN(50) > 0) {
			values[i] = 1 + r.Float64()
		}
		values[i] = math.Copysign(values[i], r.NormFloat64())
	}
	return tensor.FromValues(dtype, values, rows, columns), m
}

func find(t testing.TB, options Options, text string, weights onnxtext.Weights) ([]*Product, []Refusal) {
	t.Helper()
	g := onnxtext.MustParse(`<ir_version: 8, opset_import: ["": 17, "ai.graphcore": 1]> `+text, weights).Graph
	facts, err := ops.Infer(g, nil)
	if err != nil {
		t.Fatal(err)
	}
	return Search{Options: options, Graph: g, Facts: facts, Sized: facts}.Find()
}

func productOf(t testing.TB, options Options, w *tensor.Tensor) *Product {
	t.Helper()
	name := map[tensor.DType]string{tensor.Float16: "float16", tensor.Float32: "float", tensor.Float64: "double"}[w.DType()]
	text := fmt.Sprintf("g (%s[64,%d] x) => (%s[64,%d] y) { y = MatMul(x, w) }", name, w.Shape()[0], name, w.Shape()[1])
	products, _ := find(t, options, text, onnxtext.Weights{"w": w})
	return append(products, nil)[0]
}

func TestTheBlocksThatAWeightWasPrunedInAreFound(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 1))
	for i, block := range []Block{{32, 32}, {16, 16}, {8, 8}, {64, 16}, {16, 64}, {1, 32}, {4, 128}, {48, 48}, {20, 80}, {7, 30}} {
		dtype := []tensor.DType{tensor.Float32, tensor.Float16, tensor.Float64}[i%3]
		// The last blocks are one short. Were they much shorter, smaller blocks would rightly cost less.
		w, want := pruned(r, dtype, 600/block.Rows*block.Rows-1, 900/block.Columns*block.Columns-1, block, 0.12)
		p := productOf(t, Options{}, w)
		if p == nil {
			t.Fatalf("%v of %v: nothing found", block, dtype)
		}
		if p.Mask.Block != block || !slices.Equal(p.Mask.Present, want.Present) {
			t.Errorf("%v of %v: found %d blocks of %v, want %d", block, dtype, len(p.Present()), p.Mask.Block, len(want.indices()))
		}
	}
}

// Wider blocks would be a little faster, and store three times as much.
func TestBlocksOfOneColumnAreNotWidened(t *testing.T) {
	w, _ := pruned(rand.New(rand.NewPCG(1, 2)), tensor.Float32, 512, 512, Block{16, 1}, 0.2)
	if got := productOf(t, Options{}, w).Mask.Block; got != (Block{16, 1}) {
		t.Errorf("found blocks of %v", got)
	}
}

func TestAGivenBlockCoversExactlyTheNonzeros(t *testing.T) {
	r := rand.New(rand.NewPCG(2, 2))
	for range 100 {
		rows, columns, block := 20+r.IntN(150), 20+r.IntN(150), Block{1 + r.IntN(9), 1 + r.IntN(70)}
		w, _ := pruned(r, tensor.Float32, rows, columns, Block{1 + r.IntN(9), 1 + r.IntN(9)}, 0.01)
		values := tensor.Data[float32](w)
		values[r.IntN(len(values))] = []float32{float32(math.NaN()), math.SmallestNonzeroFloat32}[r.IntN(2)]
		want := make([]bool, integer.CeilDiv(rows, block.Rows)*integer.CeilDiv(columns, block.Columns))
		for i, v := range values {
			if v != 0 {
				want[i/columns/block.Rows*integer.CeilDiv(columns, block.Columns)+i%columns/block.Columns] = true
			}
		}
		if p := productOf(t, Options{Block: block}, w); p == nil && slices.Contains(want, false) || p != nil && !slices.Equal(p.Mask.Present, want) {
			t.Fatalf("%dx%d in blocks of %v: wrong mask", rows, columns, block)
		}
	}
}

func TestWeightsWithoutBlocksOfZerosAreLeftAlone(t *testing.T) {
	r := rand.New(rand.NewPCG(3, 3))
	dense := onnxtext.Random(1, 512, 512)
	scattered, _ := pruned(r, tensor.Float32, 512, 512, Block{1, 1}, 0.4)
	nearlyFull, _ := pruned(r, tensor.Float32, 512, 512, Block{32, 32}, 0.9)
	for name, w := range map[string]*tensor.Tensor{"dense": dense, "scattered": scattered, "nearly full": nearlyFull} {
		if p := productOf(t, Options{}, w); p != nil {
			t.Errorf("%s: found blocks of %v", name, p.Mask.Block)
		}
	}
	if !looksDense(tensor.Constant(dense)) {
		t.Error("a dense weight would be read in full")
	}
	for _, block := range []Block{{512, 32}, {32, 512}, {256, 256}} {
		if w, m := pruned(r, tensor.Float32, 512, 512, block, 0.6); slices.Contains(m.Present, false) && looksDense(tensor.Constant(w)) {
			t.Errorf("blocks of %v look dense", block)
		}
	}
}

func TestRefusalsSayWhy(t *testing.T) {
	w, _ := pruned(rand.New(rand.NewPCG(4, 4)), tensor.Float32, 64, 64, Block{8, 8}, 0.2)
	for text, want := range map[string]string{
		"g (float[N,64] x, float[64,64] w) => (float[N,64] y) { y = MatMul(x, w) }":              "--freeze",
		"g (float[N,32] x) => (float[2,N,64] y) { y = MatMul(x, stacked) }":                      "one matrix for each",
		"g (float[N,64] x) => (float[N,64] y) { a = ai.graphcore.Unheard(x)\ny = MatMul(a, w) }": "rank",
		`g (bool c, float[1,1] x) => (float[1,1] y) { y = If(c) <else_branch = e () => (float[1,1] b) { b = Neg(x) },
			then_branch = t () => (float[1,1] a) {
				a = ai.graphcore.BSMatMul<matrix_dims=[1,1,1], block_size=[1,1,1], sparsity_mask=[1]>(x, x) }> }`: "subgraph",
	} {
		products, refusals := find(t, Options{}, text, onnxtext.Weights{"w": w, "stacked": w.Reshape(2, 32, 64)})
		if len(products) > 0 || len(refusals) != 1 || !strings.Contains(refusals[0].Reason, want) {
			t.Errorf("%s: %d products and the refusals %v; want one about %q", text, len(products), refusals, want)
		}
	}
}

func TestOnlyMasksThatHideEveryScoreCount(t *testing.T) {
	const size = 64
	inf := math.Inf(1)
	for _, c := range []struct {
		body          string
		shown, hidden float64
		closedRow     bool
		want          string // "found", "refused" or ""
	}{
		{body: "y = Mul(s, m)", shown: 1, want: "found"},
		{body: "t = Div(s, four)\ny = Mul(m, t)", shown: 0.5, want: "found"},
		{body: "c = Cast<to=9>(m)\ny = Where(c, s, four)", shown: 1, want: "found"},
		{body: "c = Cast<to=9>(m)\ny = Where(c, four, s)", hidden: 1, want: "found"},
		{body: "y = Add(s, m)", hidden: -inf, want: "found"},
		{body: "y = Add(s, m)", hidden: -math.MaxFloat32, closedRow: true, want: "found"},
		{body: "a = Add(s, m)\ny = Softmax(a)", hidden: -1e9, want: "found"},

		{body: "y = Add(s, m)", hidden: -1e9, want: "refused"},
		{body: "a = Add(s, m)\ny = Softmax(a)", hidden: -1e4, want: "refused"},
		{body: "a = Add(s, m)\ny = Softmax(a)", hidden: -1e9, closedRow: true, want: "refused"},
		{body: "a = Add(s, m)\ny = Softmax<axis=0>(a)", hidden: -1e9, want: "refused"},

		{body: "y = Add(s, m)", shown: 1},
		{body: "y = Add(s, m)", hidden: inf},
		{body: "t = Div(four, s)\ny = Mul(t, m)", shown: 1},
		{body: "t = Div(s, zero)\ny = Mul(t, m)", shown: 1},
		{body: "t = Mul(s, m)\ny = Add(t, s)", shown: 1},
		{body: "t = Mul(m, q)\ny = Mul(s, t)", shown: 1},
	} {
		mask := make([]float64, size*size)
		for i := range mask {
			if mask[i] = c.hidden; i/size/16 == i%size/16 && (i >= size || !c.closedRow) {
				mask[i] = c.shown
			}
		}
		products, refusals := find(t, Options{}, "g (float[64,64] q, float[64,64] k) => (float[64,64] y) { s = MatMul(q, k)\n"+c.body+" }", onnxtext.Weights{
			"m": tensor.FromValues(tensor.Float32, mask, size, size), "four": tensor.Scalar[float32](4), "zero": tensor.Scalar[float32](0),
		})
		if got := strings.Repeat("found", len(products)) + strings.Repeat("refused", len(refusals)); got != c.want {
			t.Errorf("%q with %v: %q, want %q", c.body, c.hidden, got, c.want)
		} else if got == "found" && (products[0].Mask.Block != Block{16, 16} || len(products[0].Present()) != 4) {
			t.Errorf("%q: %d blocks of %v", c.body, len(products[0].Present()), products[0].Mask.Block)
		}
	}
}

// countBlocks checks that a unit's buckets have its own blocks, none of them seen before, and marks those.
func countBlocks(t *testing.T, l Layout, unit int, buckets []Bucket, seen []bool) (own, padding int) {
	t.Helper()
	for _, bucket := range buckets {
		for _, c := range bucket {
			for _, k := range c.K {
				index := l.Mask.Index(0, int(k), c.J)
				if !l.Mask.Present[index] {
					padding++
					continue
				}
				if seen[index] || l.Owner(index) != unit || len(c.K) != bucket.Length() {
					t.Fatalf("block %d is misplaced on unit %d", index, unit)
				}
				own, seen[index] = own+1, true
			}
		}
	}
	return own, padding
}

func TestBucketsHaveEachBlockOnceAndLittlePadding(t *testing.T) {
	r := rand.New(rand.NewPCG(5, 5))
	for range 30 {
		block := Block{4, 8}
		w, m := pruned(r, tensor.Float32, 40+r.IntN(200), 80+r.IntN(300), block, 0.1+r.Float64()/3)
		shares := []float64{1, 3, 2, 2}[:1+r.IntN(4)]
		l, err := productOf(t, Options{Block: block}, w).Lay(context.Background(), shares)
		if err != nil {
			t.Fatal(err)
		}
		seen := make([]bool, len(m.Present))
		for unit, buckets := range l.Buckets() {
			own, padding := countBlocks(t, l, unit, buckets, seen)
			if float64(padding) > quickSlack*float64(own) {
				t.Errorf("%d blocks pad %d", padding, own)
			}
		}
		if !slices.Equal(seen, m.Present) {
			t.Fatal("a block is in no bucket")
		}
	}
}

func TestParseOptions(t *testing.T) {
	for text, want := range map[string]Block{"": {}, "32x16": {32, 16}, "8": {8, 8}, "4 X 64": {4, 64}, "2×3": {2, 3}} {
		if got, err := ParseOptions(text, new(0.0)); err != nil || got.Block != want {
			t.Errorf("%q gives %v, %v", text, got.Block, err)
		}
	}
	for _, text := range []string{"x", "0x4", "-1", "4x", "2x2x2", "big"} {
		if _, err := ParseOptions(text, nil); err == nil {
			t.Errorf("%q is accepted", text)
		}
	}
	for _, ratio := range []float64{-0.1, 1.5, math.NaN()} {
		if _, err := ParseOptions("", &ratio); err == nil {
			t.Errorf("the ratio %v is accepted", ratio)
		}
	}
}

func BenchmarkFind(b *testing.B) {
	r := rand.New(rand.NewPCG(7, 7))
	for _, c := range []struct {
		name  string
		block Block
		share float64
	}{{"dense", Block{1, 1}, 1}, {"blocks", Block{32, 32}, 0.1}, {"scattered", Block{1, 1}, 0.5}} {
		t, _ := pruned(r, tensor.Float32, 4096, 4096, c.block, c.share)
		b.Run(c.name, func(b *testing.B) {
			for w := tensor.Constant(t); b.Loop(); {
				if !looksDense(w) {
					nonzeros(w).choose(operandTime)
				}
			}
		})
	}
}

func TestOnlyPrunedWeightsCountAsProgress(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 1))
	u, _ := pruned(r, tensor.Float32, 256, 256, Block{32, 32}, 0.25)
	v, _ := pruned(r, tensor.Float32, 256, 256, Block{32, 32}, 0.25)
	var told []string
	options := Options{Progress: func(phase string, done, total int) { told = append(told, fmt.Sprintf("%s %d/%d", phase, done, total)) }}
	find(t, options, "g (float[64,256] x) => (float[64,256] y) { a = MatMul(x, u) b = MatMul(a, v) y = MatMul(b, w) }",
		onnxtext.Weights{"u": u, "v": v, "w": onnxtext.Random(0, 256, 256)})
	if want := []string{"finding blocks 1/2", "finding blocks 2/2", "planning 0/0"}; !slices.Equal(told, want) {
		t.Errorf("got %q, want %q", told, want)
	}
}
