package ops

import (
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// The operators on optionals. One that holds something is that thing at run time.
func init() {
	register(
		op{name: "Optional", since: 15, bind: bindOptional},
		op{name: "OptionalGetElement", since: 15, inputs: 1, bind: is(optionalGetElementRules)},
		op{name: "OptionalHasElement", since: 15, bind: is(rules{
			infer: func(c *inference) { c.out[0].Type = ir.TensorType(tensor.Bool) },
			run:   func(c *call) { c.setOut(0, tensor.Scalar(c.has(0) && c.inputs[0] != tensor.None{})) },
			flops: free,
		})},
	)
}

func bindOptional(n node) rules {
	held := attr(n, "type", ir.Type{})
	return rules{
		infer: func(c *inference) {
			if c.out[0].Type = (ir.Type{Kind: ir.Optional, Elem: new(held)}); c.has(0) {
				*c.out[0].Elem = c.in[0].Type
			}
		},
		run: func(c *call) {
			if c.setOut(0, tensor.None{}); c.has(0) {
				c.setOut(0, c.inputs[0])
			}
		},
		flops: free,
	}
}

var optionalGetElementRules = rules{
	infer: func(c *inference) {
		if c.out[0] = c.in[0]; c.in[0].Kind == ir.Optional {
			c.out[0] = Fact{Type: *c.in[0].Elem}
		}
	},
	run: func(c *call) {
		if c.inputs[0] == (tensor.None{}) {
			failf("its optional is empty")
		}
		c.setOut(0, c.inputs[0])
	},
	flops: free,
}
