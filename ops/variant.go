package ops

import (
	"slices"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// variant is a node that is another operator, its core, on some of its inputs, with steps before
// and after. The core gives it shapes, costs and loops.
type variant struct {
	core     *Bound
	operands []int // the node's input for each of the core's, or none
}

// variantOf adds the node's attributes to those of the core.
func variantOf(n node, core ir.Node, operands ...int) variant {
	var g ir.Graph
	inputs, outputs := make([]*ir.Value, len(operands)), make([]*ir.Value, len(n.Outputs()))
	for i, operand := range operands {
		if operand != none && n.Input(operand) != nil {
			inputs[i] = g.NewValue(core.Op)
		}
	}
	for i, v := range n.Outputs() {
		if v != nil {
			outputs[i] = g.NewValue(core.Op)
		}
	}
	core.Name, core.Attrs = n.Label(), slices.Concat(core.Attrs, n.Attrs)
	return variant{must(Bind(g.Add(&core, inputs, outputs))), operands}
}

func standardCore(name string) ir.Node { return ir.Node{Op: name, Opset: evalOpset} }
func vendorCore(name string) ir.Node   { return ir.Node{Domain: vendorDomain, Op: name, Opset: 1} }

// view returns the core's side of an inference, with which it shares the outputs.
func (v variant) view(c *inference) *inference {
	core := &inference{node: v.core.node, in: make([]Fact, len(v.operands)), out: c.out, facts: c.facts}
	for i, operand := range v.operands {
		if core.has(i) {
			core.in[i].Type = ir.Type{DType: tensor.Float32, Shape: c.in[operand].Shape}
		}
	}
	return core
}

// rules leaves out the loops whose parts would need combining, as the step after the core is not
// linear. The caller must add the inputs that the core does not see to the others.
func (v variant) rules(dtype func(c *inference) tensor.DType, run func(c *call)) rules {
	core := v.core.rules
	r := rules{run: func(c *call) {
		c.inferred()
		run(c)
	}}
	r.infer = func(c *inference) {
		attempt(func() { core.infer(v.view(c)) })
		c.out[0].DType = dtype(c)
	}
	if core.flops != nil {
		r.flops = func(c *inference) float64 { return core.flops(v.view(c)) }
	}
	if core.factors == nil {
		return r
	}
	r.factors = func(c *inference) (factors []Factor) {
		for _, f := range core.factors(v.view(c)) {
			in := make([]Along, len(c.in))
			for i, along := range f.In {
				if along.Cuts() {
					in[v.operands[i]] = along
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
func (v variant) run(c *call, operand func(input int) *tensor.Tensor) []*tensor.Tensor {
	inputs := make([]tensor.Value, len(v.operands))
	for i, input := range v.operands {
		if v.core.node.Input(i) != nil {
			inputs[i] = operand(input)
		}
	}
	env := *c.Env
	env.Reused = nil
	results := make([]*tensor.Tensor, len(c.outputs))
	for i, result := range must(v.core.Run(&env, inputs)) {
		results[i], _ = result.(*tensor.Tensor)
	}
	return results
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

// The operators in which ONNX Runtime's optimizer joins a layer and its activation.
func init() {
	register(
		vendor("FusedConv", 2, 4, bindFusedConv, "activation", "activation_params",
			"auto_pad", "dilations", "group", "kernel_shape", "pads", "strides"),
		vendor("FusedGemm", 2, 3, bindFusedGemm, "activation", "activation_alpha", "activation_beta", "activation_gamma",
			"alpha", "beta", "transA", "transB"),
	)
}

func bindFusedConv(n node) rules {
	const residual = 3
	v, name := variantOf(n, standardCore("Conv"), 0, 1, 2), n.string("activation", "Identity")
	parameters := attr[[]float32](n, "activation_params", nil)
	r := v.rules(typeOf(0), func(c *call) {
		y := c.update(v.run(c, c.in)[0], plus, c.in(residual))
		if name == "Clip" {
			c.setOut(0, c.eval(name, nil, y, scalarLike(y, float64(parameters[0])), scalarLike(y, float64(parameters[1]))))
			return
		}
		var attrs []ir.Attr
		for i, value := range parameters {
			attrs = append(attrs, ir.Attrs([]string{"alpha", "beta"}[i], value)...)
		}
		c.setOut(0, c.eval(name, attrs, y))
	})
	r.adapt = v.core.rules.adapt
	return r.alsoCutting(func(c *inference, f *Factor) bool { return c.cutWith(f, residual, c.out[0].Shape, f.Out[0]) })
}

func bindFusedGemm(n node) rules {
	v, name := variantOf(n, standardCore("Gemm"), 0, 1, 2), n.string("activation", "Identity")
	var attrs []ir.Attr
	for _, parameter := range []string{"alpha", "beta", "gamma"} {
		if value := n.Attr("activation_" + parameter); value != nil {
			attrs = append(attrs, ir.Attrs(parameter, value)...)
		}
	}
	return v.rules(typeOf(0), func(c *call) { c.setOut(0, c.eval(name, attrs, v.run(c, c.in)[0])) })
}
