package op

import (
	"slices"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// EvalOpset is the version of the operators that eval runs.
const EvalOpset = 23

// Eval runs another standard operator, so that one can be defined through others. An omitted input
// is nil.
func (c *Call) Eval(op string, attrs []ir.Attr, inputs ...*tensor.Tensor) *tensor.Tensor {
	return c.EvalMulti(op, attrs, 1, inputs...)[0]
}

// EvalMulti is eval for so many outputs.
func (c *Call) EvalMulti(op string, attrs []ir.Attr, outputs int, inputs ...*tensor.Tensor) []*tensor.Tensor {
	given := func(i int) bool { return inputs[i] != nil }
	inner := bindAlone(Node{Node: &ir.Node{Op: op, Opset: EvalOpset, Attrs: attrs}}, len(inputs), given, outputs, func(int) bool { return true })
	return c.runInner(inner, func(i int) *tensor.Tensor { return inputs[i] })
}

// bindAlone binds a node in a graph of its own. Of so many inputs and outputs, it has those that are
// given and wanted. It is a step of a kernel and in no file, so no schema restricts it.
func bindAlone(n Node, inputs int, given func(int) bool, outputs int, wanted func(int) bool) *Bound {
	var g ir.Graph
	edges := func(count int, present func(int) bool) []*ir.Value {
		values := make([]*ir.Value, count)
		for i := range values {
			if present(i) {
				values[i] = g.NewValue(n.Op)
			}
		}
		return values
	}
	g.Add(n.Node, edges(inputs, given), edges(outputs, wanted))
	return n.bind()
}

// runInner runs another node as a step of this one.
func (c *Call) runInner(inner *Bound, input func(i int) *tensor.Tensor) []*tensor.Tensor {
	inputs := make([]tensor.Value, len(inner.Node.Inputs()))
	for i, v := range inner.Node.Inputs() {
		if v != nil {
			inputs[i] = input(i)
		}
	}
	env := *c.Env
	env.Reused = nil // which counts this node's inputs
	outputs := Must(inner.Run(&env, inputs))
	results := make([]*tensor.Tensor, len(outputs))
	for i, output := range outputs {
		results[i], _ = output.(*tensor.Tensor)
	}
	return results
}

// At returns one position along an axis, without that axis.
func (c *Call) At(t *tensor.Tensor, axis, index int) *tensor.Tensor {
	if axis != 0 || t.Rank() == 0 {
		return c.Eval("Gather", ir.Attrs("axis", axis), t, tensor.Scalar(int64(index)))
	}
	row := tensor.Count(t.Shape()[1:])
	first := Position(int64(index), t.Shape()[0]) * row
	return t.Span(first, first+row).Reshape(t.Shape()[1:]...)
}

// Stack joins one or more tensors of one shape along a new axis.
func (c *Call) Stack(items []*tensor.Tensor, axis int) *tensor.Tensor {
	first := items[0]
	at := AxisOf(axis, first.Rank()+1)
	for _, item := range items {
		if item.DType() != first.DType() || !slices.Equal(item.Shape(), first.Shape()) {
			Failf("it cannot stack %v on %v", item, first)
		}
	}
	if at == 0 && first.DType() != tensor.String { // as the rounds of a loop are, which may be many
		out := c.NewTensor(first.DType(), slices.Concat([]int{len(items)}, first.Shape())...)
		c.Pool.For(len(items), RowGrain(first.Len()), func(lo, hi int) {
			for i := lo; i < hi; i++ {
				copy(out.Bytes()[i*len(first.Bytes()):], items[i].Bytes())
			}
		})
		return out
	}
	shape, grown := slices.Insert(slices.Clone(first.Shape()), at, 1), make([]*tensor.Tensor, len(items))
	for i, item := range items {
		grown[i] = item.Reshape(shape...)
	}
	return c.Eval("Concat", ir.Attrs("axis", at), grown...)
}

// Int64s returns a vector.
func Int64s(values ...int) *tensor.Tensor {
	return tensor.FromValues(tensor.Int64, values, len(values))
}

// ScalarLike returns a number in t's element type.
func ScalarLike(t *tensor.Tensor, value float64) *tensor.Tensor {
	return tensor.FromValues(t.DType(), []float64{value})
}

// Positions returns a tensor that counts up from first.
func Positions(first int, shape []int) *tensor.Tensor {
	t := tensor.New(tensor.Int64, shape...)
	counted := tensor.Data[int64](t)
	for i := range counted {
		counted[i] = int64(first + i)
	}
	return t
}

// LookUp returns the entries of a table at the given positions.
func LookUp[T any](table []T, positions *tensor.Tensor) []T {
	found := make([]T, positions.Len())
	for i, position := range tensor.Data[int64](positions) {
		found[i] = table[position]
	}
	return found
}
