package runtime

import (
	"context"
	"fmt"
	"strings"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// Operator computes the outputs of a node, whose attributes ir.AttrOr reads. An omitted input is
// nil. It must neither change its inputs nor keep them after the call, but may return them or views
// of them. Runs on several goroutines call it at the same time.
type Operator func(ctx context.Context, n *ir.Node, inputs []*tensor.Tensor) ([]*tensor.Tensor, error)

// spelledOut is the other name of ONNX's own domain. No rewrite takes a node of it for a built-in.
const spelledOut = "ai.onnx"

func (o Options) operator(n *ir.Node) Operator {
	return o.Operators[strings.TrimPrefix(n.OpName(), spelledOut+"::")]
}

// markCustom keeps rewrites away from the built-in operators that the caller has replaced.
func (o Options) markCustom(g *ir.Graph) {
	for _, n := range g.Nodes {
		if n.Domain == "" && o.operator(n) != nil {
			n.Domain = spelledOut
		}
	}
}

func (op Operator) bind(n *ir.Node) func(*ops.Env, []tensor.Value) ([]tensor.Value, error) {
	return func(env *ops.Env, inputs []tensor.Value) ([]tensor.Value, error) {
		tensors := make([]*tensor.Tensor, len(inputs))
		for i, input := range inputs {
			if tensors[i], _ = input.(*tensor.Tensor); tensors[i] == nil && input != nil {
				return nil, fmt.Errorf("%v: input %d is a %v, not a tensor", n, i, ir.TypeOf(input))
			}
		}
		results, err := op(env.Context, n, tensors)
		if err != nil {
			return nil, fmt.Errorf("%v: %w", n, err)
		}
		outputs := make([]tensor.Value, len(n.Outputs()))
		for i, v := range n.Outputs() {
			if i < len(results) && results[i] != nil {
				outputs[i] = results[i]
			} else if v != nil {
				return nil, fmt.Errorf("%v: its Operator did not return output %d", n, i)
			}
		}
		return outputs, nil
	}
}
