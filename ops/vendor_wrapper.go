package ops

import (
	"slices"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// wrapper is a node that is another operator, its core, on some of its inputs, with steps before
// and after. The core gives it shapes, costs and loops.
type wrapper struct {
	core     *Bound
	operands []int // the node's input for each of the core's
}

// wrap makes n a wrapper of core, which gets n's attributes beside its own.
func wrap(n node, core ir.Node, operands ...int) wrapper {
	core.Name, core.Attrs = n.Label(), slices.Concat(core.Attrs, n.Attrs)
	given := func(i int) bool { return n.Input(operands[i]) != nil }
	wanted := func(i int) bool { return n.Output(i) != nil }
	return wrapper{bindAlone(&core, len(operands), given, len(n.Outputs()), wanted), operands}
}

func standardCore(name string) ir.Node { return ir.Node{Op: name, Opset: evalOpset} }
func vendorCore(name string) ir.Node   { return ir.Node{Domain: vendorDomain, Op: name, Opset: 1} }

// view returns the core's side of an inference, with which it shares the outputs.
func (w wrapper) view(c *inference) *inference {
	core := &inference{node: w.core.node, in: make([]Fact, len(w.operands)), out: c.out, facts: c.facts}
	for i, operand := range w.operands {
		if core.has(i) {
			core.in[i].Type = ir.Type{DType: tensor.Float32, Shape: c.in[operand].Shape}
		}
	}
	return core
}

// rules returns the node's rules. It has only the core's independent loops, since the step after the
// core is not linear. They run along none of the inputs that the core does not see: alsoCutting adds those.
func (w wrapper) rules(dtype func(c *inference) tensor.DType, run func(c *call)) rules {
	core := w.core.rules
	r := rules{run: func(c *call) {
		c.inferred()
		run(c)
	}}
	r.infer = func(c *inference) {
		attempt(func() { core.infer(w.view(c)) })
		c.out[0].DType = dtype(c)
	}
	if core.flops != nil {
		r.flops = func(c *inference) float64 { return core.flops(w.view(c)) }
	}
	if core.factors == nil {
		return r
	}
	r.factors = func(c *inference) (factors []Factor) {
		for _, f := range core.factors(w.view(c)) {
			in := make([]Along, len(c.in))
			for i, along := range f.In {
				if along.Cuts() {
					in[w.operands[i]] = along
				}
			}
			if f.In = in; f.Combine == Independent {
				factors = append(factors, f)
			}
		}
		return factors
	}
	return r
}

// run computes the core's outputs, from what operand makes of each of the node's inputs.
func (w wrapper) run(c *call, operand func(input int) *tensor.Tensor) []*tensor.Tensor {
	return c.runInner(w.core, func(i int) *tensor.Tensor { return operand(w.operands[i]) })
}

// alsoCutting keeps the loops that extend can make run along more inputs.
func (r rules) alsoCutting(extend func(c *inference, f *Factor) bool) rules {
	factors := r.factors
	r.factors = func(c *inference) (kept []Factor) {
		for _, f := range factors(c) {
			if extend(c, &f) {
				kept = append(kept, f)
			}
		}
		return kept
	}
	return r
}

// typeOf returns the rule that a result has the element type of an input.
func typeOf(input int) func(c *inference) tensor.DType {
	return func(c *inference) tensor.DType { return c.in[input].DType }
}
