package models

import (
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// convolution is a square convolution with a bias, padded so that only its stride shrinks the image.
type convolution struct{ in, out, kernel, stride, groups int }

func cnn(n *network) {
	const classes = 100
	image := n.input("image", tensor.Float32, batch, ir.Const(3), ir.Const(32), ir.Const(32))
	x := n.Op("Relu", n.convNorm("stem", image, convolution{3, 32, 3, 1, 1}))
	x = n.With("MaxPool", ir.Attrs("kernel_shape", []int{2, 2}, "strides", []int{2, 2}), x)
	x = n.residual("plain", x, convolution{32, 64, 3, 1, 1}, convolution{64, 64, 3, 1, 1})
	x = n.residual("grouped", x, convolution{64, 128, 3, 2, 1}, convolution{128, 128, 3, 1, 8})
	x = n.residual("separable", x, convolution{128, 128, 3, 1, 128}, convolution{128, 128, 1, 1, 1})
	x = n.residual("wide", x, convolution{128, 128, 3, 2, 1}, convolution{128, 256, 3, 1, 1})
	n.Scope = "pool"
	x = n.Op("Flatten", n.Op("GlobalAveragePool", x))
	n.output("logits", n.gemm("classifier", x, 256, classes), batch, ir.Const(classes))
}

// residual adds two convolutions to their input, which is projected if its shape differs.
func (n *network) residual(scope string, x *ir.Value, first, second convolution) *ir.Value {
	y := n.Op("Relu", n.convNorm(scope+".first", x, first))
	y = n.convNorm(scope+".second", y, second)
	if first.in != second.out || first.stride != 1 {
		x = n.convNorm(scope+".shortcut", x, convolution{first.in, second.out, 1, first.stride, 1})
	}
	n.Scope = scope
	return n.Op("Relu", n.Op("Add", x, y))
}

func (n *network) conv(scope string, x *ir.Value, c convolution) *ir.Value {
	n.Scope = scope
	depth, k, pad := c.in/c.groups, c.kernel, c.kernel/2
	attrs := ir.Attrs("group", c.groups, "kernel_shape", []int{k, k}, "pads", []int{pad, pad, pad, pad}, "strides", []int{c.stride, c.stride})
	return n.With("Conv", attrs, x, n.weight(depth*k*k, c.out, depth, k, k), n.bias(c.out))
}

func (n *network) convNorm(scope string, x *ir.Value, c convolution) *ir.Value {
	x = n.conv(scope, x, c)
	n.Scope = scope + ".norm"
	return n.Op("BatchNormalization", x, n.gain(c.out), n.bias(c.out), n.parameter("mean", 0, 0.1, c.out), n.parameter("variance", 1, 0.2, c.out))
}
