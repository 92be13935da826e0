package optest

import (
	"slices"
	"testing"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
	"github.com/onnxsplit/onnxsplit/ops/internal/op"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// ExpectCuts cuts each loop of a lone node after its first step, and expects the parts to give the pieces of the
// whole, or to add up to it. It returns the names of the loops.
func ExpectCuts(t *testing.T, n *ir.Node, same func(got, want *tensor.Tensor)) (names []string) {
	t.Helper()
	bound, whole := Must(ops.Bind(n)), Must(Execute(t, n))
	in := make([]op.Fact, len(n.Inputs()))
	for i, v := range n.Inputs() {
		if v != nil {
			in[i] = op.FactOfWeight(v.Constant())
		}
	}
	for _, f := range Must(ops.Infer(n.Graph(), nil)).Factors(n) {
		if f.Size < 2 || f.Combine != op.Independent && f.Combine != op.Sum {
			continue
		}
		names = append(names, f.Name)
		var first *tensor.Tensor
		for _, steps := range [][2]int{{0, 1}, {1, f.Size}} {
			outputs := runPart(t, bound.Infer(in, nil), bound.Rules, f, steps)
			for i, v := range n.Outputs() {
				if got, _ := outputs[i].(*tensor.Tensor); v != nil && f.Combine == op.Independent {
					same(got, pieceOf(whole[i].(*tensor.Tensor), f.Out[i], f.Size, steps))
				} else if v != nil && first != nil {
					a, b := ArrayOf(first), ArrayOf(got)
					sum := Tabulate(a.DType, a.Shape, func(i []int) float64 { return a.At(i...) + b.At(i...) })
					same(tensor.FromValues(sum.DType, sum.Values, sum.Shape...), whole[i].(*tensor.Tensor))
				} else if v != nil {
					first = got
				}
			}
		}
	}
	return names
}

// runPart returns the results of some steps of a loop.
func runPart(t *testing.T, whole *op.Inference, rules op.Rules, f op.Factor, steps [2]int) []tensor.Value {
	t.Helper()
	c := ir.NewCopier("part")
	p := &op.Part{Node: c.Blank(whole.Node), Factor: f, Steps: steps[1] - steps[0], First: steps[0], Whole: whole}
	p.Builder = ir.NewBuilder(c.To, whole.Node.Opset)
	p.Inputs = make([]*ir.Value, len(whole.In))
	for i, v := range whole.Node.Inputs() {
		if v != nil && (steps[0] == 0 || !slices.Contains(f.Once, i)) {
			p.Inputs[i] = c.To.AddInitializer(v.Name, tensor.Constant(pieceOf(v.Constant().Load(), f.In[i], f.Size, steps)))
		}
	}
	if rules.Adapt != nil {
		rules.Adapt(p)
	}
	outputs := make([]*ir.Value, len(whole.Out))
	for i, v := range whole.Node.Outputs() {
		if v != nil {
			outputs[i] = c.To.NewValue(v.Name)
		}
	}
	c.To.Add(p.Node, p.Inputs, outputs)
	if p.Then != nil {
		outputs = append([]*ir.Value{p.Then(outputs[0])}, outputs[1:]...)
	}
	values := map[*ir.Value]tensor.Value{}
	for _, n := range c.To.Nodes {
		results, err := Execute(t, n)
		if err != nil {
			t.Fatalf("cut along its %s: %v", f.Name, err)
		}
		for i, v := range n.Outputs() {
			if result, ok := results[i].(*tensor.Tensor); ok && v != nil {
				v.Weight, values[v] = tensor.Constant(result), result
			}
		}
	}
	results := make([]tensor.Value, len(outputs))
	for i, v := range outputs {
		results[i] = values[v]
	}
	return results
}

// pieceOf returns the share of a tensor that goes with some of so many steps.
func pieceOf(x *tensor.Tensor, along op.Along, size int, steps [2]int) *tensor.Tensor {
	if !along.Cuts() {
		return x
	}
	outer, length, inner := op.Around(x.Shape(), along.Axis)
	run := length / along.Outer * inner
	piece := tensor.New(x.DType(), With(x.Shape(), []int{along.Axis}, length/size*(steps[1]-steps[0]))...)
	for i, at := 0, 0; i < outer*along.Outer; {
		runs := op.Either(i%along.Outer == 0, 1+along.Lead, 1)
		from := x.Span(i*run+runs*run/size*steps[0], i*run+runs*run/size*steps[1])
		to := piece.Span(at, at+from.Len())
		if copy(to.Bytes(), from.Bytes()); x.DType() == tensor.String {
			copy(tensor.Data[string](to), tensor.Data[string](from))
		}
		i, at = i+runs, at+from.Len()
	}
	return piece
}
