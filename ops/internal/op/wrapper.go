package op

import (
	"slices"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// Wrapper is a node that is another operator, its core, on some of its inputs, with steps before
// and after. The core gives it shapes, costs and loops.
type Wrapper struct {
	Core     *Bound
	operands []int // the node's input for each of the core's
}

// Wrap makes n a wrapper of core, which gets n's attributes beside its own.
func Wrap(n Node, core ir.Node, operands ...int) Wrapper {
	core.Name, core.Attrs = n.Label(), slices.Concat(core.Attrs, n.Attrs)
	given := func(i int) bool { return n.Input(operands[i]) != nil }
	wanted := func(i int) bool { return n.Output(i) != nil }
	own, inner := len(core.Attrs)-len(n.Attrs), reading(&core)
	w := Wrapper{bindAlone(inner, len(operands), given, len(n.Outputs()), wanted), operands}
	for i, a := range n.Attrs {
		if inner.log.read[own+i] {
			n.Uses(a.Name)
		}
	}
	return w
}

func StandardCore(name string) ir.Node  { return ir.Node{Op: name, Opset: EvalOpset} }
func MicrosoftCore(name string) ir.Node { return ir.Node{Domain: MicrosoftDomain, Op: name, Opset: 1} }

// view returns the core's side of an inference, with which it shares the outputs.
func (w Wrapper) view(c *Inference) *Inference {
	core := &Inference{Node: w.Core.Node, In: make([]Fact, len(w.operands)), Out: c.Out, Scope: c.Scope}
	for i, operand := range w.operands {
		if core.Has(i) {
			core.In[i].Type = ir.Type{DType: tensor.Float32, Shape: c.In[operand].Shape}
		}
	}
	return core
}

// stored is view with the operands as the node has them, which is what its memory depends on.
func (w Wrapper) stored(c *Inference) *Inference {
	core := w.view(c)
	core.weights = make([]bool, len(w.operands))
	for i, operand := range w.operands {
		if core.weights[i] = c.IsWeight(operand); core.Has(i) {
			core.In[i].DType = c.In[operand].DType
		}
	}
	return core
}

// Rules returns the node's rules. It has only the core's independent loops, since the step after the
// core is not linear. They run along none of the inputs that the core does not see: alsoCutting adds those.
func (w Wrapper) Rules(dtype func(c *Inference) tensor.DType, run func(c *Call)) Rules {
	core := w.Core.Rules
	r := Rules{Run: func(c *Call) {
		c.Inferred()
		run(c)
	}}
	r.Infer = func(c *Inference) {
		Attempt(func() { core.Infer(w.view(c)) })
		c.Out[0].DType = dtype(c)
	}
	if core.Flops != nil {
		r.Flops = func(c *Inference) float64 { return core.Flops(w.view(c)) }
	}
	if core.Scratch != nil {
		r.Scratch = func(c *Inference) (int, int) { return core.Scratch(w.stored(c)) }
	}
	if core.Blocks != nil {
		r.Blocks = func(c *Inference, wide bool) (int, int) { return core.Blocks(w.stored(c), wide) }
	}
	if core.Kept != nil {
		r.Kept = func(c *Inference) int { return core.Kept(w.stored(c)) }
	}
	if core.Factors == nil {
		return r
	}
	r.Factors = func(c *Inference) (factors []Factor) {
		for _, f := range core.Factors(w.view(c)) {
			in := make([]Along, len(c.In))
			for i, along := range f.In {
				if along.Cuts() {
					in[w.operands[i]] = along
				}
			}
			fitted := f.Spelled != nil || f.TilesOnly && f.Window == nil // by the core's Adapt
			if f.In = in; f.Combine == Independent && !fitted {
				factors = append(factors, f)
			}
		}
		return factors
	}
	return r
}

// Run computes the core's outputs, from what operand makes of each of the node's inputs.
func (w Wrapper) Run(c *Call, operand func(input int) *tensor.Tensor) []*tensor.Tensor {
	return c.runInner(w.Core, func(i int) *tensor.Tensor { return operand(w.operands[i]) })
}

// AlsoCutting keeps the loops that extend can make run along more inputs.
func (r Rules) AlsoCutting(extend func(c *Inference, f *Factor) bool) Rules {
	factors := r.Factors
	r.Factors = func(c *Inference) (kept []Factor) {
		for _, f := range factors(c) {
			if extend(c, &f) {
				kept = append(kept, f)
			}
		}
		return kept
	}
	return r
}

// TypeOf returns the rule that a result has the element type of an input.
func TypeOf(input int) func(c *Inference) tensor.DType {
	return func(c *Inference) tensor.DType { return c.In[input].DType }
}
