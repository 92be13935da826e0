package transform_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/onnxsplit/onnxsplit/internal/plan/sparse"
	"github.com/onnxsplit/onnxsplit/internal/testaid/onnxtext"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/partition"
	"github.com/onnxsplit/onnxsplit/tensor"
	"github.com/onnxsplit/onnxsplit/transform"
)

func splitSparse(t *testing.T, g *ir.Graph, opset, devices int, passes string, block sparse.Block, inputs feed) *transform.Result {
	t.Helper()
	r := request(t, g, inputs)
	r.Opset, r.Devices, r.Sparse.Block = opset, devices, block
	r.Passes, _ = partition.ParsePasses(passes)
	result, err := transform.Split(t.Context(), r)
	if err != nil {
		t.Fatal(err)
	}
	if countNodes(g, "BSMatMul") == 0 { // whose groups may lie along several open axes, which the proof cannot list
		wantProved(t, g, result.Graph)
	}
	return result
}

// wantBlockwise rewrites so many products on some number of devices, and wants exactly one result.
func wantBlockwise(t *testing.T, d dice, opset, products int, text string, weights onnxtext.Weights, block sparse.Block, inputs feed, want tensor.Value) *transform.Result {
	t.Helper()
	devices := pick(d, 1, 1, 2, 3, 6)
	result := splitSparse(t, parse(opset, text, weights), opset, devices, "block-sparse", block, inputs)
	if len(result.Plan.Sparse) != products {
		t.Fatalf("%s: %d products are rewritten; declined: %v", text, len(result.Plan.Sparse), result.Plan.Declined)
	}
	for _, outputs := range [][]tensor.Value{run(t, result.Graph, inputs), runStages(t, result, inputs)} {
		got, want := outputs[0].(*tensor.Tensor), want.(*tensor.Tensor)
		if got.String() != want.String() || !slices.Equal(tensor.Values[float64](got), tensor.Values[float64](want)) {
			t.Fatalf("opset %d, %d devices, blocks of %v: %s gives a %v that differs from the %v wanted", opset, devices, block, text, got, want)
		}
	}
	return result
}

func TestSparseMatMulsAgreeWithBruteForce(t *testing.T) {
	d := dice{rand.New(rand.NewPCG(1, 0))}
	for range 200 {
		block, dtype := sparse.Block{Rows: 1 + d.IntN(8), Columns: 1 + d.IntN(8)}, pick(d, tensor.Float32, tensor.Float16)
		k, n, left, viewed := 9+d.IntN(40), 9+d.IntN(40), d.IntN(2) == 0, d.IntN(2) == 0
		groups := pick(d, nil, nil, []int{3}, []int{2, 2})
		rest := []int{pick(d, 0, 1, 3, 70), pick(d, 0, 1, 2, 3), pick(d, 0, 2, 2, 2)}[:d.IntN(4)]
		if groups != nil {
			rest = []int{d.IntN(4)}
		}
		count, m := tensor.Count(groups), tensor.Count(rest)
		a, b := d.numbers(count, m, k), d.pruned(count, k, n, block)
		x, y := matrices(dtype, a, left, slices.Concat(groups, rest, []int{k})...), matrices(dtype, multiplied(a, b, count, m, k, n), left, slices.Concat(groups, rest, []int{n})...)
		stored := pick(d, dtype, tensor.Float64)
		w := matrices(stored, b, left != viewed, slices.Concat(groups, []int{k, n})...)
		derivation, operands, feature := "Identity(c)", "x, u", x.Rank()-1
		if viewed {
			derivation = "Transpose<perm=" + []string{"[1,0]", "[0,2,1]", "[0,1,3,2]"}[len(groups)] + ">(c)"
		}
		if left {
			operands, feature = "u, x", max(feature-1, 0)
		}
		if left != viewed {
			block.Rows, block.Columns = block.Columns, block.Rows
		}
		fixed := func(axis int) bool { return axis == feature || axis < len(groups) }
		text := fmt.Sprintf("g (%s x) => (%s y) { c = Cast<to=%d>(w)\nu = %s\ny = MatMul(%s) }", typeText(x, fixed), typeText(y, fixed), dtype, derivation, operands)
		wantBlockwise(t, d, d.opset(), 1, text, onnxtext.Weights{"w": w}, block, feed{"x": x}, y)
	}
}

func TestSparseGemmsAgreeWithBruteForce(t *testing.T) {
	d, block := dice{rand.New(rand.NewPCG(2, 0))}, sparse.Block{Rows: 4, Columns: 4}
	for range 80 {
		m, k, n, transA, transB, left := 1+d.IntN(6), 9+d.IntN(30), 9+d.IntN(30), d.IntN(2), d.IntN(2), d.IntN(2) == 0
		a, b := d.numbers(m, k), d.pruned(1, k, n, block)
		if left {
			m, n = n, m
			a, b = d.pruned(1, m, k, block), d.numbers(k, n)
		}
		alpha, beta, bias := pick(d, 1, 0.5), pick(d, 1, -3, 0.0), d.tensor(pick(d, 1, m), pick(d, 1, n))
		y, biases := multiplied(a, b, 1, m, k, n), tensor.Values[float64](bias)
		for i := range y {
			y[i] = alpha*y[i] + beta*biases[i/n%bias.Shape()[0]*bias.Shape()[1]+i%bias.Shape()[1]]
		}
		x, w, operands := matrices(tensor.Float32, a, transA == 1, m, k), matrices(tensor.Float32, b, transB == 1, k, n), "x, w"
		if left {
			x, w, operands = w, x, "w, x"
		}
		text := fmt.Sprintf("g (%s x) => (float[%d,%d] y) { y = Gemm<transA=%d, transB=%d, alpha=%.1f, beta=%.1f>(%s, c) }", fixedType(x), m, n, transA, transB, alpha, beta, operands)
		wantBlockwise(t, d, d.opset(), 1, text, onnxtext.Weights{"w": w, "c": bias}, block, feed{"x": x}, tensor.FromValues(tensor.Float32, y, m, n))
	}
}

func TestActivationsStayBlockMajorBetweenSparseProducts(t *testing.T) {
	d, block := dice{rand.New(rand.NewPCG(3, 0))}, sparse.Block{Rows: 4, Columns: 4}
	for _, c := range []struct {
		body                 string
		products, transposes int
	}{
		{"a = MatMul(x, w0)\nh = Add(bias, a)\nr = Relu(h)\ny = MatMul(r, w1)", 2, 2},
		{"a = MatMul(x, w0)\ny = MatMul(a, w0)", 2, 2},
		{"g = MatMul(x, w0)\nu = MatMul(x, w1)\nr = Relu(g)\nm = Mul(r, u)\nh = Div(m, two)\ny = MatMul(h, w2)", 3, 2},
		{"a = Gemm<alpha=2.0, beta=2.0>(x, w0, bias)\nr = Abs(a)\ny = Gemm<transB=1>(r, w1, bias)", 2, 2},
		{"a = MatMul(x, w0)\nr = Relu(a)\nb = MatMul(r, w1)\ny = Add(a, b)", 2, 3},

		// These need the value in its own form.
		{"a = MatMul(x, w0)\nr = Relu(a)\nb = MatMul(r, w1)\ny = Add(r, b)", 2, 4},
		{"a = MatMul(x, w0)\nr = Add(a, x)\ny = MatMul(r, w1)", 2, 4},
		{"a = MatMul(x, w0)\nr = Add(a, column)\ny = MatMul(r, w1)", 2, 4},
		{"a = MatMul(x, w0)\nr = Relu(a)\ny = MatMul(w1, r)", 2, 2},
		{"a = MatMul(x, w0)\nr = Relu(a)\ny = Gemm(r, w1, r)", 2, 4},
	} {
		for range 8 {
			weights := onnxtext.Weights{"bias": d.tensor(32), "column": d.tensor(32, 1), "two": tensor.Scalar[float32](2)}
			for _, name := range []string{"w0", "w1", "w2"} {
				weights[name] = tensor.FromValues(tensor.Float32, d.pruned(1, 32, 32, block), 32, 32)
			}
			text, opset, inputs := "g (float[N,32] x) => (float[N,32] y) { "+c.body+" }", d.opset(), feed{"x": d.tensor(32, 32)}
			result := wantBlockwise(t, d, opset, c.products, text, weights, block, inputs, run(t, parse(opset, text, weights), inputs)[0])
			if got := countNodes(result.Graph, "Transpose"); got != c.transposes {
				t.Errorf("%s: %d transposes, want %d", c.body, got, c.transposes)
			}
		}
	}
}

func TestMaskedProductsAgreeWithBruteForce(t *testing.T) {
	d := dice{rand.New(rand.NewPCG(4, 0))}
	for range 100 {
		block := sparse.Block{Rows: 1 + d.IntN(6), Columns: 1 + d.IntN(6)}
		batch, heads, m, k, n := d.IntN(3), 1+d.IntN(3), 7+d.IntN(20), 1+d.IntN(5), 7+d.IntN(20)
		maskHeads, keyHeads, triangle := pick(d, 1, heads), pick(d, 1, heads), d.IntN(3)-1
		q, keys, mask := d.numbers(batch, heads, m, k), d.numbers(batch, keyHeads, k, n), d.pruned(maskHeads, m, n, block)
		for i := range mask {
			if mask[i] = math.Abs(mask[i]); (i%n-i/n%m)*triangle > 0 {
				mask[i] = 0
			}
		}
		form := pick(d, "y = Mul(s, m)", "c = Cast<to=9>(m)\ny = Where(c, s, two)", "l = Min(m, one)\nz = Log(l)\ny = Add(z, s)")
		var y []float64
		for g := range batch * heads {
			for i, product := range multiplied(q[g*m*k:], keys[(g/heads*keyHeads+g%keyHeads)*k*n:], 1, m, k, n) {
				switch score, factor := product/2, mask[g%maskHeads*m*n+i]; {
				case form[0] == 'y':
					y = append(y, score*factor)
				case factor != 0:
					y = append(y, score)
				case form[0] == 'c':
					y = append(y, 2)
				default:
					y = append(y, math.Inf(-1))
				}
			}
		}
		text := fmt.Sprintf("g (float[B,%d,%d,%d] q, float[B,%d,%d,%d] k) => (float[B,%d,%d,%d] y) { p = MatMul(q, k)\ns = Div(p, two)\n%s }",
			heads, m, k, keyHeads, k, n, heads, m, n, form)
		weights := onnxtext.Weights{"m": tensor.FromValues(tensor.Float32, mask, maskHeads, m, n), "one": tensor.Scalar[float32](1), "two": tensor.Scalar[float32](2)}
		inputs := feed{"q": tensor.FromValues(tensor.Float32, q, batch, heads, m, k), "k": tensor.FromValues(tensor.Float32, keys, batch, keyHeads, k, n)}
		result := wantBlockwise(t, d, max(d.opset(), 9), 1, text, weights, block, inputs, tensor.FromValues(tensor.Float32, y, batch, heads, m, n))
		for v := range result.Graph.Values() {
			if v.Name == "p" || v.Name == "s" {
				t.Fatalf("%q lacks the hidden blocks, but has the source's name", v.Name)
			}
		}
	}
}

func TestMaskedGemmsAgreeWithBruteForce(t *testing.T) {
	d, block := dice{rand.New(rand.NewPCG(10, 0))}, sparse.Block{Rows: 4, Columns: 3}
	for range 40 {
		m, k, n, transA, transB := 9+d.IntN(12), 1+d.IntN(5), 9+d.IntN(12), d.IntN(2), d.IntN(2)
		a, b, bias, mask := d.numbers(m, k), d.numbers(k, n), d.numbers(n), d.pruned(1, m, n, block)
		y := multiplied(a, b, 1, m, k, n)
		for i := range y {
			y[i] = (0.5*y[i] + 3*bias[i%n]) * mask[i]
		}
		left, right := matrices(tensor.Float32, a, transA == 1, m, k), matrices(tensor.Float32, b, transB == 1, k, n)
		text := fmt.Sprintf("g (%s a, %s b) => (float[%d,%d] y) { s = Gemm<transA=%d, transB=%d, alpha=0.5, beta=3.0>(a, b, c)\ny = Mul(s, m) }",
			fixedType(left), fixedType(right), m, n, transA, transB)
		weights := onnxtext.Weights{"c": tensor.FromValues(tensor.Float32, bias, n), "m": tensor.FromValues(tensor.Float32, mask, m, n)}
		wantBlockwise(t, d, d.opset(), 1, text, weights, block, feed{"a": left, "b": right}, tensor.FromValues(tensor.Float32, y, m, n))
	}
}

func TestATriangleOfScoresAgreesWithBruteForce(t *testing.T) {
	d, block := dice{rand.New(rand.NewPCG(11, 0))}, sparse.Block{Rows: 3, Columns: 4}
	for range 40 {
		batch, m, k, n, upper, diagonal := d.IntN(3), 14+d.IntN(10), 1+d.IntN(5), 14+d.IntN(10), d.IntN(2), d.IntN(9)-4
		q, keys := d.numbers(batch, m, k), d.numbers(batch, k, n)
		y := multiplied(q, keys, batch, m, k, n)
		for i := range y {
			if offset := i%n - i/n%m; upper == 1 && offset < diagonal || upper == 0 && offset > diagonal {
				y[i] = 0
			}
		}
		operands := "s, diagonal"
		if diagonal == 0 {
			operands = "s"
		}
		text := fmt.Sprintf("g (float[B,%d,%d] q, float[B,%d,%d] k) => (float[B,%d,%d] y) { s = MatMul(q, k)\ny = Trilu<upper=%d>(%s) }",
			m, k, k, n, m, n, upper, operands)
		inputs := feed{"q": tensor.FromValues(tensor.Float32, q, batch, m, k), "k": tensor.FromValues(tensor.Float32, keys, batch, k, n)}
		weights := onnxtext.Weights{"diagonal": tensor.Scalar(int64(diagonal))}
		wantBlockwise(t, d, pick(d, 14, 21), 1, text, weights, block, inputs, tensor.FromValues(tensor.Float32, y, batch, m, n))
	}
}

func TestAnInfinityReachesNoMoreOutputsThanInTheSource(t *testing.T) {
	d, block := dice{rand.New(rand.NewPCG(7, 0))}, sparse.Block{Rows: 4, Columns: 4}
	const text, k = "g (float[N,62] x) => (float[N,90] y) { y = MatMul(x, w) }", 62
	for devices := 1; devices <= 4; devices++ {
		w, x := d.pruned(1, k, 90, block), d.numbers(k, k)
		for i := range k {
			x[i*k+i] = math.Inf(1)
		}
		g := parse(17, text, onnxtext.Weights{"w": tensor.FromValues(tensor.Float32, w, k, 90)})
		inputs := feed{"x": tensor.FromValues(tensor.Float32, x, k, k)}
		got := tensor.Values[float64](run(t, splitSparse(t, g, 17, devices, "block-sparse", block, inputs).Graph, inputs)[0].(*tensor.Tensor))
		for i, want := range multiplied(x, w, 1, k, k, 90) {
			if !math.IsNaN(want) && got[i] != want {
				t.Fatalf("%d devices: element %d is %v, want %v", devices, i, got[i], want)
			}
		}
	}
}

func TestAutoRewritesWhereItPays(t *testing.T) {
	d := dice{rand.New(rand.NewPCG(8, 0))}
	for _, c := range []struct {
		size, side, devices int
		body, declined      string
	}{
		{1024, 128, 1, "y = MatMul(x, w)", ""},
		{1024, 128, 3, "a = MatMul(x, w)\ny = MatMul(a, w)", ""},
		{128, 8, 1, "y = MatMul(x, w)", "times as long"},
		{128, 8, 3, "y = MatMul(x, w)", ""}, // for the memory
		{1024, 128, 3, "a = MatMul(x, w)\nm = ReduceMax(w)\ny = Add(a, m)", "stored twice"},
	} {
		w := tensor.FromValues(tensor.Float32, d.pruned(1, c.size, c.size, sparse.Block{Rows: c.side, Columns: c.side}), c.size, c.size)
		g := parse(17, fmt.Sprintf("g (float[N,%d] x) => (float[N,%d] y) { %s }", c.size, c.size, c.body), onnxtext.Weights{"w": w})
		plan, stored := splitSparse(t, g, 17, c.devices, "auto", sparse.Block{}, feed{"x": d.tensor(2, c.size)}).Plan, 0
		for _, bytes := range plan.Weights {
			stored += bytes
		}
		if c.declined == "" && (len(plan.Sparse) == 0 || 2*stored > len(w.Bytes())) {
			t.Errorf("%+v: %d products, which store %d bytes of %d; declined: %v", c, len(plan.Sparse), stored, len(w.Bytes()), plan.Declined)
		} else if c.declined != "" && (len(plan.Sparse) > 0 || !strings.Contains(fmt.Sprint(plan.Declined), c.declined)) {
			t.Errorf("%+v: %d products; declined: %v", c, len(plan.Sparse), plan.Declined)
		}
	}
}

func TestALayoutSuitsACheckpointThatWasPrunedDifferently(t *testing.T) {
	d, block := dice{rand.New(rand.NewPCG(9, 0))}, sparse.Block{Rows: 2, Columns: 8}
	inputs := feed{"x": d.tensor(3, 64)}
	checkpoint := func() partition.Request {
		w := tensor.FromValues(tensor.Float32, d.pruned(1, 64, 64, sparse.Block{Rows: 8, Columns: 8}), 64, 64)
		r := request(t, parse(17, "g (float[N,64] x) => (float[N,64] y) { y = MatMul(x, w) }", onnxtext.Weights{"w": w}), inputs)
		r.Opset = 17
		return r
	}
	first, second := checkpoint(), checkpoint()
	first.Devices, first.Sparse.Block, first.Passes = 3, block, partition.Passes{Only: true, Named: []partition.Pass{partition.BlockSparse}}
	result, err := transform.Split(t.Context(), first)
	if err == nil {
		second.Layout = partition.NewLayout(first, result.Plan)
		result, err = transform.Split(t.Context(), second)
	}
	if err != nil {
		t.Fatal(err)
	}
	if p := result.Plan.Sparse[0]; p.Mask.Block != block || len(p.Devices) != 3 {
		t.Errorf("blocks of %v on the devices %v", p.Mask.Block, p.Devices)
	}
	wantSame(t, "the second checkpoint", run(t, second.Graph, inputs), runStages(t, result, inputs))
}
