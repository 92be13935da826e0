package ops_test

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

	"github.com/onnxsplit/onnxsplit/internal/onnxtext"
	"github.com/onnxsplit/onnxsplit/internal/parallel"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// This file has what the tests of the operators share: a way to run one node, and plain
// float64 arrays in which to write out what it must give.

// lone parses a graph of one node, whose operands are initializers: given as text, or as weights.
func lone(opset int, initializers, node string, weights onnxtext.Weights) *ir.Graph {
	if initializers != "" {
		initializers = "<" + initializers + ">"
	}
	const model = `<ir_version: 10, opset_import: ["": %d, "com.microsoft": 1]> g () => () %s { %s }`
	return onnxtext.MustParse(fmt.Sprintf(model, opset, initializers, node), weights).Graph
}

// execute runs a node in dirty memory, on one thread and then with prepared weights on three, which
// must give the same bits.
func execute(t *testing.T, n *ir.Node) ([]tensor.Value, error) {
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

// array is a tensor with its elements as float64.
type array struct {
	dtype  tensor.DType
	shape  []int
	values []float64
}

func arrayOf(t *tensor.Tensor) array { return array{t.DType(), t.Shape(), tensor.Values[float64](t)} }

// at broadcasts the array to the index.
func (a array) at(index ...int) float64 {
	flat := 0
	for axis, d := range a.shape {
		flat = flat*d + index[len(index)-len(a.shape)+axis]%d
	}
	return a.values[flat]
}

// everyIndex yields the indices of a shape in row-major order.
func everyIndex(shape ...int) iter.Seq[[]int] {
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

func tabulate(dtype tensor.DType, shape []int, element func(index []int) float64) array {
	a := array{dtype: dtype, shape: shape}
	for index := range everyIndex(shape...) {
		a.values = append(a.values, element(index))
	}
	return a
}

func sumOver(shape []int, term func(index []int) float64) (sum float64) {
	for index := range everyIndex(shape...) {
		sum += term(index)
	}
	return sum
}

// trial is one seeded round of a property test.
type trial struct {
	*testing.T
	*rand.Rand
	operands onnxtext.Weights
}

func trials(t *testing.T, rounds int, property func(r trial)) {
	for seed := range rounds {
		t.Run(fmt.Sprint(seed), func(t *testing.T) { property(trial{t, rand.New(rand.NewPCG(uint64(seed), 1)), onnxtext.Weights{}}) })
	}
}

func oneOf[T any](r trial, options ...T) T { return options[r.IntN(len(options))] }

func (r trial) sizes(rank, least, most int) []int {
	sizes := make([]int, rank)
	for i := range sizes {
		sizes[i] = least + r.IntN(most-least+1)
	}
	return sizes
}

// give makes an operand of a, rounded to its type.
func (r trial) give(name string, a array) array {
	r.operands[name] = tensor.FromValues(a.dtype, a.values, a.shape...)
	return arrayOf(r.operands[name])
}

// draw makes an operand of normal floats, or of integers that span a byte.
func (r trial) draw(name string, dtype tensor.DType, shape ...int) array {
	return r.give(name, tabulate(dtype, shape, func([]int) float64 {
		if dtype.IsFloat() {
			return r.NormFloat64()
		}
		return float64(r.IntN(256))
	}))
}

// expect runs a node on the operands, and compares its outputs. The allowance is for rounding the
// result, and for sums of some hundred terms near 1 in float32 or float64.
func (r trial) expect(opset int, node string, want ...array) {
	r.Helper()
	outputs, err := execute(r.T, lone(opset, "", node, r.operands).Nodes[0])
	if err != nil {
		r.Fatal(node, r.operands, err)
	}
	for i, w := range want {
		got := arrayOf(outputs[i].(*tensor.Tensor))
		if got.dtype != w.dtype || !slices.Equal(got.shape, w.shape) {
			r.Fatalf("%s on %v: output %d is %v, want %v%v", node, r.operands, i, outputs[i], w.dtype, w.shape)
		}
		allowance := w.dtype.Epsilon() + 200*min(w.dtype.Epsilon(), tensor.Float32.Epsilon())
		for j, v := range w.values {
			if v != got.values[j] && !(math.Abs(v-got.values[j]) <= allowance*max(math.Abs(v), 1)) {
				r.Fatalf("%s on %v: element %d of output %d is %v, want %v", node, r.operands, j, i, got.values[j], v)
			}
		}
	}
}

// listed writes integers as an attribute.
func listed(values ...int) string { return strings.ReplaceAll(fmt.Sprint(values), " ", ",") }

var floatTypes = []tensor.DType{tensor.Float32, tensor.Float32, tensor.Float64, tensor.Float16}

func (r trial) giveInts(name string, values ...int) {
	r.operands[name] = tensor.FromValues(tensor.Int64, values, len(values))
}

// roomy returns a shape that is large enough for threads at times.
func (r trial) roomy() []int {
	shape := r.sizes(1+r.IntN(4), 2, 6)
	shape[r.IntN(len(shape))] = oneOf(r, 3, 70, 900)
	return shape
}

func itself(x float64) float64 { return x }

func squared(x float64) float64 { return x * x }

func totalOf(values []float64, f func(float64) float64) (total float64) {
	for _, v := range values {
		total += f(v)
	}
	return total
}

func meanOf(values []float64, f func(float64) float64) float64 {
	return totalOf(values, f) / float64(len(values))
}

// with returns a shape or an index that has the given values at the given axes.
func with(index, axes []int, values ...int) []int {
	index = slices.Clone(index)
	for i, axis := range axes {
		index[axis] = values[i%len(values)]
	}
	return index
}

// line returns the elements that differ from the one at index only along the given axes.
func (a array) line(index []int, axes ...int) (values []float64) {
	var sizes []int
	for _, axis := range axes {
		sizes = append(sizes, a.shape[axis])
	}
	for i := range everyIndex(sizes...) {
		values = append(values, a.at(with(index, axes, i...)...))
	}
	return values
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
