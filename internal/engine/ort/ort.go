// Package ort knows what ONNX Runtime can load on a CPU, and what its Python API can hand from one
// session to the next. That is less than the standard allows.
package ort

//go:generate sh -c "python3 generate.py > kernels.go"

import (
	"slices"
	"strings"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// types is a set of element types, with a bit for each.
type types uint64

const all = ^types(0)

func (s types) has(dtype tensor.DType) bool { return s>>uint(dtype)&1 != 0 }

func (s *types) add(dtype tensor.DType) { *s |= 1 << uint(dtype) }

// kernel is an operator of the default domain, with its forms from the oldest on.
type kernel struct {
	op    string
	forms []form
}

// form has the types that each operand may have, from an opset on.
type form struct {
	since           int
	inputs, outputs []types
}

// Lacks returns an operand of n in whose type there is no kernel, or nil. It judges only the default
// domain, at the opsets that ONNX Runtime knows.
func Lacks(n *ir.Node, facts *ops.Facts) *ir.Value {
	at, found := slices.BinarySearchFunc(kernels, n.Op, func(k kernel, op string) int { return strings.Compare(k.op, op) })
	if !found || !n.Is(n.Op) || n.Opset < oldestOpset || n.Opset > newestOpset {
		return nil
	}
	var f form
	for _, next := range kernels[at].forms {
		if next.since <= n.Opset {
			f = next
		}
	}
	if v := outside(f.inputs, n.Inputs(), facts); v != nil {
		return v
	}
	return outside(f.outputs, n.Outputs(), facts)
}

func outside(allowed []types, operands []*ir.Value, facts *ops.Facts) *ir.Value {
	for i, v := range operands[:min(len(operands), len(allowed))] {
		t := facts.Of(v).Type
		widened := t.DType == tensor.Float16 && allowed[i].has(tensor.Float32) // it adds the Casts itself
		if t.Kind == ir.Tensor && t.DType != tensor.Undefined && !allowed[i].has(t.DType) && !widened {
			return v
		}
	}
	return nil
}

// Limits says which of ONNX Runtime's limits the split of a model must keep to.
type Limits struct {
	ports   types // of the model's own inputs and outputs
	foreign types // in which the model has a node without a kernel
}

// LimitsOf returns the limits for a source graph.
func LimitsOf(g *ir.Graph, facts *ops.Facts) Limits {
	var l Limits
	for _, v := range slices.Concat(g.Required(), g.Outputs) {
		l.ports.add(element(facts.Of(v).Type))
	}
	for n := range g.AllNodes() {
		if v := Lacks(n, facts); v != nil {
			l.foreign.add(facts.Of(v).DType)
		}
	}
	return l
}

// Foreign reports whether the source itself has a node in this type that no CPU kernel runs, as a
// bfloat16 product is. Such a model is meant for another provider.
func (l Limits) Foreign(dtype tensor.DType) bool { return l.foreign.has(dtype) }

// Passes reports whether a value of this type may pass between stages.
func (l Limits) Passes(t ir.Type) bool {
	dtype := element(t)
	return t.Kind != ir.SparseTensor && Carries(dtype) || (l.ports | l.foreign).has(dtype)
}

// Carries reports whether InferenceSession.run takes and returns arrays of a type. Those are NumPy's own,
// but for the complex ones.
func Carries(dtype tensor.DType) bool { return dtype < tensor.Complex64 }

func element(t ir.Type) tensor.DType {
	for t.Elem != nil {
		t = *t.Elem
	}
	return t.DType
}
