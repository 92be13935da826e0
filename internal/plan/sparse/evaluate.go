package sparse

import (
	"context"
	"slices"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
	"github.com/onnxsplit/onnxsplit/tensor"
)

const (
	maxDepth    = 16      // of the nodes that compute a mask
	maxElements = 1 << 28 // of a mask, and of anything that those make
)

// evaluate computes a value that follows from constants alone, and returns nil for any other.
func (s Search) evaluate(v *ir.Value, known map[*ir.Value]*tensor.Tensor, depth int) (t *tensor.Tensor) {
	if t, ok := known[v]; ok {
		return t
	}
	defer func() { known[v] = t }()
	fact, n := s.Facts.Of(v), v.Producer()
	switch count, fixed := fact.Shape.Count().Int(); {
	case fact.Value != nil:
		return fact.Value
	case !fixed || count > maxElements:
		return nil
	case v.Constant() != nil:
		return v.Constant().Load()
	case n == nil || depth == 0 || ops.Random(n) || len(slices.Collect(n.Subgraphs())) > 0:
		return nil
	}
	inputs := make([]tensor.Value, len(n.Inputs()))
	for i, input := range n.Inputs() {
		if input == nil {
			continue
		}
		operand := s.evaluate(input, known, depth-1)
		if operand == nil {
			return nil
		}
		inputs[i] = operand
	}
	bound, err := ops.Bind(n)
	if err != nil {
		return nil
	}
	if outputs, err := bound.Run(&ops.Env{Context: context.Background()}, inputs); err == nil {
		t, _ = outputs[slices.Index(n.Outputs(), v)].(*tensor.Tensor)
	}
	return t
}
