package generate

import (
	"slices"
	"strings"

	"github.com/onnxsplit/onnxsplit/compare/internal/elements"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// IsMask reports whether an input holds only zeros and ones, to go by its name. Floats with four axes are a
// picture, or a bias for scores.
func IsMask(name string, t ir.Type) bool {
	return strings.Contains(strings.ToLower(name), "mask") && (!t.DType.IsFloat() || len(t.Shape) <= 3)
}

// Misnamed returns the inputs of g that are named like masks, and read as other numbers are.
func Misnamed(g *ir.Graph) map[string]bool {
	misnamed := map[string]bool{}
	for _, v := range g.Inputs {
		misnamed[v.Name] = IsMask(v.Name, v.Type) && readAsData(v, v.Type.DType.IsFloat())
	}
	return misnamed
}

// readAsData reports whether integers are indices, or floats are more than tested, counted, inverted or multiplied by.
func readAsData(v *ir.Value, floats bool) bool {
	return v != nil && slices.ContainsFunc(v.Uses(), func(use ir.Use) bool {
		switch n := use.Node; {
		case ops.Has(n, ops.Lookup) && use.Index == 1:
			return true
		case ops.Has(n, ops.Selects|ops.Converts) && use.Index == 0, n.Is("Concat", "Identity"):
			stillFloats := floats && tensor.DType(ir.AttrOr(n, "to", int(tensor.Float32))).IsFloat()
			return slices.ContainsFunc(n.Outputs(), func(out *ir.Value) bool { return readAsData(out, stillFloats) })
		case n.Is("Sub"):
			return floats && n.Input(1-use.Index).Constant() == nil
		default:
			return floats && n.Domain == "" && !ops.Has(n, ops.ReadsShape) && !n.Is("Equal", "Greater", "Less", "Mul", "ReduceSum", "CumSum", "NonZero")
		}
	})
}

// biasOperands has the place of the mask that each kind of attention adds to its scores.
var biasOperands = map[string]int{
	"Softmax": 0, "LogSoftmax": 0, "Attention": 3,
	"com.microsoft::Attention": 5, "com.microsoft::MultiHeadAttention": 5, "com.microsoft::GroupQueryAttention": 10,
}

// IsBias reports whether floats go into the scores of a softmax, at most moved, scaled and added to. Callers shut
// positions out with -Inf in such an input.
func IsBias(v *ir.Value) bool {
	if !elements.Rounds(v.Type.DType) || len(v.Type.Shape) == 0 {
		return false
	}
	seen := map[*ir.Node]bool{}
	for values := []*ir.Value{v}; len(values) > 0; values = values[1:] {
		for _, use := range values[0].Uses() {
			n := use.Node
			if at, isAttention := biasOperands[n.OpName()]; isAttention && at == use.Index {
				return true
			}
			scales := n.Is("Mul", "Div") && (n.Input(0).Constant() != nil || n.Input(1).Constant() != nil)
			if !seen[n] && n.Output(0) != nil && (scales || n.Is("Add", "Sum", "Concat", "Identity", "Min", "Where") || ops.Has(n, ops.Selects|ops.Converts) && use.Index == 0) {
				seen[n], values = true, append(values, n.Output(0))
			}
		}
	}
	return false
}
