package transform_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/onnxsplit/onnxsplit/internal/plan/sparse"
	"github.com/onnxsplit/onnxsplit/internal/testaid/onnxtext"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/tensor"
)

func TestBSMatMulRunsAndIsLowered(t *testing.T) {
	d := dice{rand.New(rand.NewPCG(5, 0))}
	for range 150 {
		kind, groups, in, out := d.IntN(2), pick(d, nil, []int{2}, []int{1, 3}), pick(d, tensor.Float32, tensor.Float16), pick(d, tensor.Float32, tensor.Float16)
		bm, bk, bn, transposed := 1+d.IntN(5), 1+d.IntN(5), 1+d.IntN(5), d.IntN(2)*(1-kind)
		count, m, k, n, share := tensor.Count(groups), bm*(1+d.IntN(4)), bk*(1+d.IntN(6)), bn*(1+d.IntN(6)), pick(d, 0, 0.3, 0.3, 0.3, 1)
		a, b := d.numbers(count, m, k), d.numbers(count, k, n)
		y := multiplied(a, b, count, m, k, n)
		// pack lists the present blocks of matrices, and zeroes the others.
		var mask []string
		pack := func(rows, columns, height, width int, at func(group, row, column int) *float64) (packed []float64, shape []int) {
			for i := range count * rows / height * columns / width {
				present, top, left := d.Float64() < share, i/(columns/width)*height, i%(columns/width)*width
				mask = append(mask, map[bool]string{false: "0", true: "1"}[present])
				for e := range height * width {
					if element := at(top/rows, top%rows+e/width, left+e%width); present {
						packed = append(packed, *element)
					} else {
						*element = 0
					}
				}
			}
			return packed, []int{len(packed) / height / width, height * width}
		}
		right, rightShape, yShape := b, slices.Concat(groups, []int{k, n}), slices.Concat(groups, []int{m, n})
		switch {
		case kind == 1:
			y, yShape = pack(m, n, bm, bn, func(g, i, j int) *float64 { return &y[(g*m+i)*n+j] })
		case transposed == 1:
			right, rightShape = pack(n, k, bn, bk, func(g, j, l int) *float64 { return &b[(g*k+l)*n+j] })
		default:
			right, rightShape = pack(k, n, bk, bn, func(g, l, j int) *float64 { return &b[(g*k+l)*n+j] })
		}
		if kind == 0 {
			y = multiplied(a, b, count, m, k, n)
		}
		x, w, want := tensor.FromValues(in, a, slices.Concat(groups, []int{m, k})...), tensor.FromValues(in, right, rightShape...), tensor.FromValues(out, y, yShape...)
		inputs, weights, declared := feed{"x": x}, onnxtext.Weights{"w": w}, typeText(x, func(axis int) bool { return d.IntN(2) == 0 })+" x"
		if d.IntN(2) == 0 {
			inputs["w"], weights, declared = w, nil, declared+", "+fixedType(w)+" w"
		}
		text := fmt.Sprintf(`g (%s) => (%s y) { y = ai.graphcore.BSMatMul<bsmatmul_type=%d, matrix_dims=[%d,%d,%d], block_size=[%d,%d,%d],
			sparsity_mask=[%s], transpose_rhs=%d, out_type="%v">(x, w) }`, declared, fixedType(want), kind, m, k, n, bm, bk, bn, strings.Join(mask, ","), transposed, out)
		opset := d.opset()
		if got := run(t, parse(opset, text, weights), inputs)[0].(*tensor.Tensor); got.String() != want.String() || !slices.Equal(tensor.Values[float64](got), y) {
			t.Fatalf("%s: the runtime's result differs", text)
		}
		result := wantBlockwise(t, d, opset, 1, text, weights, sparse.Block{}, inputs, want)
		if slices.ContainsFunc(result.Graph.Nodes, func(n *ir.Node) bool { return n.Domain != "" }) {
			t.Fatalf("%s is not lowered", text)
		}
	}
}

func TestBadBSMatMulsAreRefused(t *testing.T) {
	const good = "matrix_dims=[2,4,4], block_size=[2,2,2], sparsity_mask=[1,0,0,1]"
	d := dice{rand.New(rand.NewPCG(6, 0))}
	for attributes, want := range map[string]string{
		strings.Replace(good, "[2,2,2]", "[2,3,2]", 1):     "does not divide",
		strings.Replace(good, "[2,2,2]", "[2,0,2]", 1):     "positive",
		strings.Replace(good, "[1,0,0,1]", "[1,0,1]", 1):   "4 for each group",
		strings.Replace(good, "[1,0,0,1]", "[1,0,1,1]", 1): "stored blocks",
		strings.Replace(good, "[1,0,0,1]", "[2,0,0,0]", 1): "0 or 1",
		strings.Replace(good, "[2,4,4]", "[4,4,4]", 1):     "rows of an operand",
		good + ", bsmatmul_type=2":                         "bsmatmul_type is 2",
		good + ", bsmatmul_type=1, transpose_rhs=1":        "transpose_rhs",
	} {
		g := parse(17, "g (float[2,4] x) => (float[2,4] y) { y = ai.graphcore.BSMatMul<"+attributes+">(x, w) }", onnxtext.Weights{"w": d.tensor(2, 4)})
		if _, err := tryRun(g, feed{"x": d.tensor(2, 4)}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: %v, want an error about %q", attributes, err, want)
		}
	}
}
