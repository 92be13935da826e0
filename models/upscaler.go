package models

import (
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// upscaler has few weights and takes a picture of any size, so its activations are what fills a device.
func upscaler(n *network) {
	const channels, factor = 16, 2
	x := n.input("picture", tensor.Float32, batch, ir.Const(3), ir.Symbol("height"), ir.Symbol("width"))
	x = n.Op("Relu", n.conv("stem", x, convolution{3, channels, 3, 1, 1}))
	y := n.conv("first", x, convolution{channels, channels, 3, 1, 1})
	y = n.Op("Relu", n.Op("InstanceNormalization", y, n.gain(channels), n.bias(channels)))
	x = n.Op("Add", x, n.conv("second", y, convolution{channels, channels, 3, 1, 1}))
	x = n.conv("pixels", x, convolution{channels, 3 * factor * factor, 3, 1, 1})
	x = n.With("DepthToSpace", ir.Attrs("blocksize", factor, "mode", "CRD"), x)
	n.output("upscaled", x, batch, ir.Const(3), ir.Symbol("2*height"), ir.Symbol("2*width"))
}
