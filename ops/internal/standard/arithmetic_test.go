package standard_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/onnxsplit/onnxsplit/internal/testaid/onnxtext"
	"github.com/onnxsplit/onnxsplit/ops"
	"github.com/onnxsplit/onnxsplit/ops/internal/optest"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// narrowed returns a shape that broadcasts to the given one.
func narrowed(r optest.Trial, shape []int) []int {
	shape = slices.Clone(shape[r.IntN(len(shape)+1):])
	for i, d := range shape {
		shape[i] = optest.OneOf(r, 1, d, d)
	}
	return shape
}

// spanned returns the shape that others broadcast to.
func spanned(shapes ...[]int) (result []int) {
	for _, shape := range shapes {
		result = append(slices.Repeat([]int{1}, max(len(shape)-len(result), 0)), result...)
		for i, d := range shape {
			at := len(result) - len(shape) + i
			result[at] = max(result[at], d)
		}
	}
	return result
}

func TestBroadcasting(t *testing.T) {
	operators := []struct {
		name string
		f    func(x, y float64) float64
	}{
		{"Add", func(x, y float64) float64 { return x + y }},
		{"Sub", func(x, y float64) float64 { return x - y }},
		{"Mul", func(x, y float64) float64 { return x * y }},
		{"PRelu", func(x, y float64) float64 { return max(x, 0) + min(x, 0)*y }},
		{"Max", math.Max},
		{"Min", math.Min},
	}
	optest.Trials(t, 150, func(r optest.Trial) {
		shape, dtype := r.Sizes(4, 1, optest.OneOf(r, 4, 4, 16)), optest.OneOf(r, tensor.Float32, tensor.Float64, tensor.Float16, tensor.Int32)
		x, y, o := r.Draw("x", dtype, narrowed(r, shape)...), r.Draw("y", dtype, narrowed(r, shape)...), optest.OneOf(r, operators...)
		shape = spanned(x.Shape, y.Shape)
		r.Expect(14, "z = "+o.name+"(x, y)", optest.Tabulate(dtype, shape, func(i []int) float64 { return o.f(x.At(i...), y.At(i...)) }))
		r.Expect(14, "z = Greater(x, y)", r.Give("c", optest.Tabulate(tensor.Bool, shape, func(i []int) float64 { return max(x.At(i...)-y.At(i...), 0) })))
		r.Expect(16, "z = Where(c, x, y)", optest.Tabulate(dtype, shape, func(i []int) float64 { return max(x.At(i...), y.At(i...)) }))
	})
}

func TestArithmeticOnSizes(t *testing.T) {
	const model = `g (float[N,M,6] x) => () <int64 zero = {0}, int64 one = {1}, int64 minus = {-1}, int64[3] ones = {1, 1, 1}>
		{ s = Shape(x) n = Gather(s, zero) %s }`
	for nodes, want := range map[string]string{
		"y = Add(s, one)":                               "[3] [N+1 M+1 7]",
		"y = Mul(s, n)":                                 "[3] [N*N M*N 6*N]",
		"p = ReduceProd(s) y = Div(p, n)":               "[1] [6*M]",
		"y = Sub(s, n)":                                 "[3] [0 M-N -N+6]",
		"y = Equal(s, minus)":                           "[3] [0 0 0]",
		"y = Equal(s, n)":                               "[3] [1 ? ?]",
		"y = Greater(s, zero)":                          "[3] [? ? 1]",
		"y = GreaterOrEqual(s, zero)":                   "[3] [1 1 1]",
		"e = Equal(s, minus) y = Where(e, ones, s)":     "[3] [N M 6]",
		"y = Max(s, one)":                               "[3] [max(N-1,0)+1 max(M-1,0)+1 6]",
		"m = Neg(s) y = Min(m, s)":                      "[3] [-N -M -6]",
		"y = Cast<to=6>(s)":                             "[3] [N M 6]",
		"y = Cast<to=9>(s)":                             "[3] [? ? 1]",
		"y = Cast<to=3>(s)":                             "[3] [? ? ?]", // int8 may wrap around
		"m = Add(n, one) y = Range(one, m, one)":        "[N] []",
		"y = Range(one, n, one)":                        "[max(N-1,0)] []", // not N-1, as N may be 0
		"y = MaxPool<kernel_shape=[3], strides=[2]>(x)": "[N,M,2] []",
	} {
		g := onnxtext.MustParse(fmt.Sprintf(model, nodes), nil).Graph
		facts, err := ops.Infer(g, nil)
		if err != nil {
			t.Fatal(nodes, err)
		}
		y := facts.Of(g.Nodes[len(g.Nodes)-1].Output(0))
		if got := fmt.Sprint(y.Shape, y.Dims()); got != want {
			t.Errorf("%s: got %s, want %s", nodes, got, want)
		}
	}
}

func TestModOfFloatsIsExact(t *testing.T) {
	r := rand.New(rand.NewPCG(3, 3))
	special := []float64{0, math.Copysign(0, -1), 1, -3, 0.1, math.Inf(1), math.Inf(-1), math.NaN(), math.MaxFloat64, math.SmallestNonzeroFloat64}
	var x, y []float64
	for _, a := range special {
		for _, b := range special {
			x, y = append(x, a), append(y, b)
		}
	}
	for range 20_000 {
		b := math.Ldexp(r.NormFloat64(), r.IntN(2000)-1060)
		multiple := b * math.Round(math.Ldexp(r.NormFloat64(), r.IntN(60))) // where a rounded quotient misleads
		x, y = append(x, math.Nextafter(multiple, []float64{0, multiple, 2 * multiple}[r.IntN(3)]), b*r.ExpFloat64()), append(y, b, b)
	}
	g := onnxtext.MustParse("g (double[N] x, double[N] y) => (double[N] z) { z = Mod<fmod=1>(x, y) }", nil).Graph
	bound, err := ops.Bind(g.Nodes[0])
	if err != nil {
		t.Fatal(err)
	}
	out, err := bound.Run(&ops.Env{Context: t.Context()}, []tensor.Value{tensor.Of(x), tensor.Of(y)})
	if err != nil {
		t.Fatal(err)
	}
	for i, got := range tensor.Data[float64](out[0].(*tensor.Tensor)) {
		if want := math.Mod(x[i], y[i]); math.Float64bits(got) != math.Float64bits(want) && !(math.IsNaN(got) && math.IsNaN(want)) {
			t.Fatalf("%v mod %v is %v, want %v", x[i], y[i], got, want)
		}
	}
}
