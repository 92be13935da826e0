// Package optest has what the tests of operators share: a way to run one node, and plain float64
// arrays in which to write out what it must give.
package optest

import (
	"bytes"
	"context"
	"fmt"
	"iter"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/onnxsplit/onnxsplit/internal/base/parallel"
	"github.com/onnxsplit/onnxsplit/internal/testaid/onnxtext"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// LoneNode parses a graph of one node, whose operands are initializers: given as text, or as weights.
func LoneNode(opset int, initializers, node string, weights onnxtext.Weights) *ir.Graph {
	if initializers != "" {
		initializers = "<" + initializers + ">"
	}
	const model = `<ir_version: 10, opset_import: ["": %d, "com.microsoft": 1, "ai.onnx.preview.training": 1]> g () => () %s { %s }`
	return onnxtext.MustParse(fmt.Sprintf(model, opset, initializers, node), weights).Graph
}

// Execute runs a node in dirty memory, on one thread and then with prepared weights on three, which
// must give the same bits.
func Execute(t *testing.T, n *ir.Node) ([]tensor.Value, error) {
	t.Helper()
	bound, err := ops.Bind(n)
	if err != nil {
		return nil, err
	}
	inputs := make([]tensor.Value, len(n.Inputs()))
	for i, v := range n.Inputs() {
		if v != nil {
			inputs[i] = v.Constant().Load()
		}
	}
	env := &ops.Env{Context: context.Background(), Alloc: func(size int) []byte { return bytes.Repeat([]byte{0xff}, size+16)[:size] }}
	outputs, err := bound.Run(env, inputs)
	if err != nil {
		return nil, err
	}
	env.Pool, env.Reused = parallel.New(3), slices.Repeat([]bool{true}, len(inputs))
	again, err := bound.Run(env, inputs)
	for i, v := range n.Outputs() {
		if err == nil && v != nil && !outputs[i].(*tensor.Tensor).Identical(again[i].(*tensor.Tensor)) {
			t.Errorf("%v: output %d depends on threads or on preparing", n, i)
		}
	}
	return outputs, err
}

// Array is a tensor with its elements as float64.
type Array struct {
	DType  tensor.DType
	Shape  []int
	Values []float64
}

func ArrayOf(t *tensor.Tensor) Array { return Array{t.DType(), t.Shape(), tensor.Values[float64](t)} }

// At broadcasts the array to the index.
func (a Array) At(index ...int) float64 {
	flat := 0
	for axis, d := range a.Shape {
		flat = flat*d + index[len(index)-len(a.Shape)+axis]%d
	}
	return a.Values[flat]
}

// EveryIndex yields the indices of a shape in row-major order.
func EveryIndex(shape ...int) iter.Seq[[]int] {
	return func(yield func([]int) bool) {
		for flat := range tensor.Count(shape) {
			index := make([]int, len(shape))
			for axis := len(shape) - 1; axis >= 0; axis-- {
				index[axis], flat = flat%shape[axis], flat/shape[axis]
			}
			if !yield(index) {
				return
			}
		}
	}
}

func Tabulate(dtype tensor.DType, shape []int, element func(index []int) float64) Array {
	a := Array{DType: dtype, Shape: shape}
	for index := range EveryIndex(shape...) {
		a.Values = append(a.Values, element(index))
	}
	return a
}

func SumOver(shape []int, term func(index []int) float64) (sum float64) {
	for index := range EveryIndex(shape...) {
		sum += term(index)
	}
	return sum
}

// Trial is one seeded round of a property test.
type Trial struct {
	*testing.T
	*rand.Rand
	Operands onnxtext.Weights
}

func Trials(t *testing.T, rounds int, property func(r Trial)) {
	for seed := range rounds {
		t.Run(fmt.Sprint(seed), func(t *testing.T) { property(Trial{t, rand.New(rand.NewPCG(uint64(seed), 1)), onnxtext.Weights{}}) })
	}
}

func OneOf[T any](r Trial, options ...T) T { return options[r.IntN(len(options))] }

func (r Trial) Sizes(rank, least, most int) []int {
	sizes := make([]int, rank)
	for i := range sizes {
		sizes[i] = least + r.IntN(most-least+1)
	}
	return sizes
}

// Give makes an operand of a, rounded to its type.
func (r Trial) Give(name string, a Array) Array {
	r.Operands[name] = tensor.FromValues(a.DType, a.Values, a.Shape...)
	return ArrayOf(r.Operands[name])
}

// Draw makes an operand of normal floats, or of integers that span a byte.
func (r Trial) Draw(name string, dtype tensor.DType, shape ...int) Array {
	return r.Give(name, Tabulate(dtype, shape, func([]int) float64 {
		if dtype.IsFloat() {
			return r.NormFloat64()
		}
		return float64(r.IntN(256))
	}))
}

// Expect runs a node on the operands, and compares its outputs. The allowance is for rounding the
// result, and for sums of some hundred terms near 1 in float32 or float64.
func (r Trial) Expect(opset int, node string, want ...Array) {
	r.Helper()
	outputs, err := Execute(r.T, LoneNode(opset, "", node, r.Operands).Nodes[0])
	if err != nil {
		r.Fatal(node, r.Operands, err)
	}
	for i, w := range want {
		got := ArrayOf(outputs[i].(*tensor.Tensor))
		if got.DType != w.DType || !slices.Equal(got.Shape, w.Shape) {
			r.Fatalf("%s on %v: output %d is %v, want %v%v", node, r.Operands, i, outputs[i], w.DType, w.Shape)
		}
		allowance := w.DType.Epsilon() + 200*min(w.DType.Epsilon(), tensor.Float32.Epsilon())
		for j, v := range w.Values {
			if v != got.Values[j] && !(math.Abs(v-got.Values[j]) <= allowance*max(math.Abs(v), 1)) {
				r.Fatalf("%s on %v: element %d of output %d is %v, want %v", node, r.Operands, j, i, got.Values[j], v)
			}
		}
	}
}

// Listed writes integers as an attribute.
func Listed(values ...int) string { return strings.ReplaceAll(fmt.Sprint(values), " ", ",") }

var FloatTypes = []tensor.DType{tensor.Float32, tensor.Float32, tensor.Float64, tensor.Float16}

func (r Trial) GiveInts(name string, values ...int) {
	r.Operands[name] = tensor.FromValues(tensor.Int64, values, len(values))
}

// Roomy returns a shape that is large enough for threads at times.
func (r Trial) Roomy() []int {
	shape := r.Sizes(1+r.IntN(4), 2, 6)
	shape[r.IntN(len(shape))] = OneOf(r, 3, 70, 900)
	return shape
}

func Itself(x float64) float64 { return x }

func Squared(x float64) float64 { return x * x }

func TotalOf(values []float64, f func(float64) float64) (total float64) {
	for _, v := range values {
		total += f(v)
	}
	return total
}

func MeanOf(values []float64, f func(float64) float64) float64 {
	return TotalOf(values, f) / float64(len(values))
}

// With returns a shape or an index that has the given values at the given axes.
func With(index, axes []int, values ...int) []int {
	index = slices.Clone(index)
	for i, axis := range axes {
		index[axis] = values[i%len(values)]
	}
	return index
}

// Line returns the elements that differ from the one at index only along the given axes.
func (a Array) Line(index []int, axes ...int) (values []float64) {
	var sizes []int
	for _, axis := range axes {
		sizes = append(sizes, a.Shape[axis])
	}
	for i := range EveryIndex(sizes...) {
		values = append(values, a.At(With(index, axes, i...)...))
	}
	return values
}

func Must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
