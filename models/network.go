package models

import (
	"math"
	"math/rand/v2"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/tensor"
)

const irVersion, opset = 8, 17

var batch = ir.Symbol("batch")

// network is a graph being built, with the source of its weights.
type network struct {
	*ir.Builder
	source *rand.PCG
}

func newNetwork(name string) *network {
	return &network{ir.NewBuilder(&ir.Graph{Name: name}, opset), rand.NewPCG(1, 2)}
}

func (n *network) input(name string, dtype tensor.DType, dims ...ir.Dim) *ir.Value {
	return n.Graph.AddInput(n.Names.Fresh(name), ir.TensorType(dtype, dims...))
}

func (n *network) output(name string, v *ir.Value, dims ...ir.Dim) {
	v.Name, v.Type = n.Names.Fresh(name), ir.TensorType(tensor.Float32, dims...)
	n.Graph.Outputs = append(n.Graph.Outputs, v)
}

// random returns bell-shaped values within 3.5 deviations of their mean. They are sums of four
// uniform integers, because math.Exp, math.Log and fused products differ between processors.
func (n *network) random(mean, deviation float64, shape ...int) *tensor.Tensor {
	const top = math.MaxUint16
	t, scale := tensor.New(tensor.Float32, shape...), deviation*math.Sqrt(3)/top
	values := tensor.Data[float32](t)
	for i := range values {
		r := n.source.Uint64()
		sum := int(r&top+r>>16&top+r>>32&top+r>>48) - 2*top
		values[i] = float32(mean + float64(float64(sum)*scale)) // the inner conversion forbids a fused product
	}
	return t
}

// parameter adds a random initializer, named after the scope.
func (n *network) parameter(name string, mean, deviation float64, shape ...int) *ir.Value {
	return n.Weight(n.Scope+"."+name, tensor.Constant(n.random(mean, deviation, shape...)))
}

// weight keeps the scale of what it multiplies, given the terms in each sum.
func (n *network) weight(terms int, shape ...int) *ir.Value {
	return n.parameter("weight", 0, 1/math.Sqrt(float64(terms)), shape...)
}

func (n *network) bias(size int) *ir.Value { return n.parameter("bias", 0, 0.1, size) }
func (n *network) gain(size int) *ir.Value { return n.parameter("gain", 1, 0.1, size) }

func (n *network) float(value float64) *ir.Value { return n.Scalar(tensor.Float32, value) }
func (n *network) int(value int) *ir.Value       { return n.Const(tensor.Scalar(int64(value))) }

// linear is a dense layer as exporters write it for any rank.
func (n *network) linear(scope string, x *ir.Value, in, out int) *ir.Value {
	n.Scope = scope
	return n.Op("Add", n.Op("MatMul", x, n.weight(in, in, out)), n.bias(out))
}

// gemm is a dense layer as exporters write it for matrices.
func (n *network) gemm(scope string, x *ir.Value, in, out int) *ir.Value {
	n.Scope = scope
	return n.With("Gemm", ir.Attrs("transB", 1), x, n.weight(in, out, in), n.bias(out))
}

// embed looks ids up in a new table, and returns that too.
func (n *network) embed(scope string, ids *ir.Value, rows, width int) (found, table *ir.Value) {
	n.Scope = scope
	table = n.weight(width, rows, width)
	return n.Gather(table, ids, 0), table
}

func (n *network) layerNorm(scope string, x *ir.Value, width int) *ir.Value {
	n.Scope = scope
	return n.With("LayerNormalization", ir.Attrs("axis", -1), x, n.gain(width), n.bias(width))
}

func (n *network) gelu(x *ir.Value) *ir.Value {
	erf := n.Op("Erf", n.Op("Div", x, n.float(math.Sqrt2)))
	return n.Op("Mul", n.Op("Mul", x, n.Op("Add", erf, n.float(1))), n.float(0.5))
}
