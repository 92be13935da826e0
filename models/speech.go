package models

import (
	"fmt"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// speech turns a spectrogram into the logits of characters, at half its rate. Class 0 is the blank.
func speech(n *network) {
	const bands, width, blocks, classes = 64, 192, 4, 32
	x := n.input("spectrogram", tensor.Float32, batch, ir.Const(bands), ir.Symbol("frames"))
	x = n.Op("Relu", n.convTime("stem", x, convolution{bands, width, 5, 2, 1}))
	for i := range blocks {
		scope := fmt.Sprintf("block%d", i)
		y := n.convTime(scope+".depthwise", x, convolution{width, width, 11, 1, width})
		x = n.Op("Relu", n.Op("Add", x, n.convTime(scope+".pointwise", y, convolution{width, width, 1, 1, 1})))
	}
	n.Scope = "head"
	n.output("logits", n.linear("head", n.Transpose(x, 0, 2, 1), width, classes), batch, ir.Symbol("time"), ir.Const(classes))
}

// convTime is a convolution along time alone.
func (n *network) convTime(scope string, x *ir.Value, c convolution) *ir.Value {
	n.Scope = scope
	depth, pad := c.in/c.groups, c.kernel/2
	attrs := ir.Attrs("group", c.groups, "kernel_shape", []int{c.kernel}, "pads", []int{pad, pad}, "strides", []int{c.stride})
	return n.With("Conv", attrs, x, n.weight(depth*c.kernel, c.out, depth, c.kernel), n.bias(c.out))
}
