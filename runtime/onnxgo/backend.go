// Package onnxgo makes the runtime a backend of github.com/owulveryck/onnx-go, and converts tensors
// to and from gorgonia.org/tensor.
package onnxgo

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	onnx "github.com/owulveryck/onnx-go"
	"gonum.org/v1/gonum/graph"
	"gonum.org/v1/gonum/graph/simple"
	gorgonia "gorgonia.org/tensor"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
	"github.com/onnxsplit/onnxsplit/runtime"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// Backend receives one model from onnx.NewModel, and runs it. Like onnx-go's models, it holds its
// inputs and outputs, and so serves one goroutine at a time.
type Backend struct {
	*simple.WeightedDirectedGraph

	opset   int
	options runtime.Options

	model    ir.Graph
	values   map[string]*ir.Value
	nodes    []*node
	operands []*node // of the operation to come

	program *runtime.Program
	inputs  map[string]*node
	outputs []*node
}

// New returns a backend for a model of the given opset, which onnx-go does not pass on.
func New(opset int, options runtime.Options) *Backend {
	return &Backend{WeightedDirectedGraph: simple.NewWeightedDirectedGraph(0, 0), opset: opset, options: options, values: map[string]*ir.Value{}}
}

// NewNode numbers nodes in order, since onnx-go takes node i for input i.
func (b *Backend) NewNode() graph.Node {
	b.nodes = append(b.nodes, &node{id: int64(len(b.nodes))})
	return b.nodes[len(b.nodes)-1]
}

// SetWeightedEdge records an operand of the operation to come; the weight is its position. The
// graph alone cannot hold an operand that comes twice.
func (b *Backend) SetWeightedEdge(e graph.WeightedEdge) {
	b.operands = append(b.operands[:int(e.Weight())], e.To().(*node))
	if e.From().ID() != e.To().ID() { // an omitted input and an omitted output are one node
		b.WeightedDirectedGraph.SetWeightedEdge(e)
	}
}

// value returns the model's value for a node, or nil for an omitted one.
func (b *Backend) value(n *node) *ir.Value {
	if b.values[n.name] == nil && n.name != "" {
		b.values[n.name] = b.model.NewValue(n.name)
	}
	return b.values[n.name]
}

// ApplyOperation adds an operation to the model.
func (b *Backend) ApplyOperation(operation onnx.Operation, results ...graph.Node) error {
	n := b.operator(operation.Name)
	for _, name := range slices.Sorted(maps.Keys(operation.Attributes)) {
		value, err := attribute(operation.Attributes[name])
		if err != nil {
			return fmt.Errorf("attribute %q of %s: %w", name, n.Op, err)
		}
		n.SetAttr(name, value)
	}
	var inputs, outputs []*ir.Value
	for _, operand := range b.operands {
		// onnx-go makes up an input for an operation that has none.
		if operand.data != nil || b.values[operand.name] != nil || !strings.HasSuffix(operand.name, "/input") {
			inputs = append(inputs, b.value(operand))
		}
	}
	for _, result := range results {
		outputs = append(outputs, b.value(result.(*node)))
	}
	b.model.Add(n, inputs, outputs)
	b.operands, b.program = nil, nil
	return nil
}

// operator finds the domain of an operator, which onnx-go does not pass on.
func (b *Backend) operator(name string) *ir.Node {
	const newestML = 5
	candidates := []*ir.Node{
		{Op: name, Opset: b.opset},
		{Op: name, Domain: "com.microsoft", Opset: 1},
		{Op: name, Domain: "ai.onnx.ml", Opset: newestML},
	}
	return candidates[max(slices.IndexFunc(candidates, ops.Known), 0)]
}

// attribute converts the value of an attribute to the type that package ir has for it.
func attribute(value any) (any, error) {
	switch value := value.(type) {
	case int64:
		return int(value), nil
	case []int64:
		return tensor.Values[int](tensor.Of(value)), nil
	case gorgonia.Tensor:
		t, err := FromGorgonia(value)
		if err != nil {
			return nil, err
		}
		return tensor.Constant(t), nil
	}
	return value, nil
}

// compile makes an input of whatever no operation computes, since onnx-go does not tell weights
// from inputs. Nor does it tell outputs from other values: those are kept that the model declares,
// or that nothing reads.
func (b *Backend) compile() (err error) {
	b.model.Inputs, b.model.Outputs, b.inputs, b.outputs = nil, nil, map[string]*node{}, nil
	for _, n := range b.nodes {
		v := b.values[n.name]
		if v == nil {
			continue
		}
		if v.Producer() == nil && b.inputs[n.name] == nil {
			b.model.Inputs, b.inputs[n.name] = append(b.model.Inputs, v), n
		} else if n.data != nil || len(v.Uses()) == 0 {
			b.model.Outputs, b.outputs = append(b.model.Outputs, v), append(b.outputs, n)
		}
	}
	if err := b.model.Sort(); err != nil {
		return err
	}
	b.program, err = runtime.Compile(&b.model, b.options)
	if unsupported, ok := errors.AsType[*runtime.UnsupportedError](err); ok {
		return &onnx.ErrNotImplemented{Operator: strings.Join(unsupported.Operators, ", ")}
	}
	return err
}

// Run computes the model's outputs from the inputs that were set.
func (b *Backend) Run() error { return b.RunContext(context.Background()) }

// RunContext is Run with a context that may cancel it.
func (b *Backend) RunContext(ctx context.Context) error {
	if b.program == nil {
		if err := b.compile(); err != nil {
			return err
		}
	}
	inputs := map[string]tensor.Value{}
	for _, v := range b.model.Inputs {
		t, err := b.inputs[v.Name].input()
		if err != nil {
			return fmt.Errorf("input %q: %w", v.Name, err)
		}
		inputs[v.Name] = t
	}
	results, err := b.program.Run(ctx, inputs)
	if err != nil {
		return err
	}
	for i, n := range b.outputs {
		if err := n.setResult(results[i]); err != nil {
			return fmt.Errorf("output %q: %w", n.name, err)
		}
	}
	return nil
}
