// Package onnxtext lets tests write models in ONNX's text syntax:
//
//	<ir_version: 8, opset_import: ["": 17]>
//	g (float[N,64] x) => (float[N,64] y) <int64[1] axes = {0}> { y = Gemm<transB=1>(x, w) }
//
// The header may be left out, and is then the one above. A type alone, as in "float x", is a scalar;
// "float[]" has no known rank. Local functions follow the graph, each with a header of its own.
package onnxtext

import (
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"text/scanner"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/onnxio"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// Weights are initializers of the main graph, by name.
type Weights = map[string]*tensor.Tensor

// MustParse returns the model that loading it from a file would give, and panics on any mistake.
func MustParse(text string, weights Weights) *ir.Model {
	m, err := onnxio.Parse(Bytes(text, weights))
	if err != nil {
		panic(fmt.Errorf("onnxtext: %w", err))
	}
	return m
}

// Bytes returns the content of a model's file. The graph need not make sense, but the syntax must.
func Bytes(text string, weights Weights) []byte {
	var p parser
	p.Init(strings.NewReader(text))
	p.Error = func(_ *scanner.Scanner, message string) { p.fail(message) }
	p.next()
	m := p.model()
	for _, name := range slices.Sorted(maps.Keys(weights)) {
		m.Graph.Initializer = append(m.Graph.Initializer, tensorProto(name, weights[name]))
	}
	return must(m.MarshalVT())
}

// Random returns seeded normal float32 values. Those of a matrix are divided by the root of its
// rows, so that a chain of products keeps its scale.
func Random(seed int, shape ...int) *tensor.Tensor {
	source, t, scale := rand.New(rand.NewPCG(uint64(seed), 0)), tensor.New(tensor.Float32, shape...), 1.0
	if len(shape) == 2 {
		scale = math.Sqrt(float64(shape[0]))
	}
	values := tensor.Data[float32](t)
	for i := range values {
		values[i] = float32(source.NormFloat64() / scale)
	}
	return t
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(fmt.Errorf("onnxtext: %w", err))
	}
	return value
}
