package standard

import (
	"errors"
	"slices"

	"github.com/onnxsplit/onnxsplit/internal/kernel/picture"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops/internal/op"
	"github.com/onnxsplit/onnxsplit/tensor"
)

func init() {
	op.Register(op.Record{Name: "ImageDecoder", Since: 20, Inputs: 1, Bind: bindImageDecoder})
}

func bindImageDecoder(n op.Node) op.Rules {
	const bytesEach = 16 // of a pixel: decoded with 16 bits a channel, and as the result
	format := n.OneOf("pixel_format", "RGB", "BGR", "Grayscale")
	channels := op.Either(format == "Grayscale", 1, 3)
	return op.Rules{
		Infer: func(c *op.Inference) { c.SetShape(0, ir.Unknown, ir.Unknown, ir.Const(channels)) },
		Run: func(c *op.Call) {
			op.MustMatch(c.In(0).DType(), tensor.Uint8)
			rgb, height, width, err := picture.Decode(c.In(0).Bytes(), func(pixels int) { op.Afford(pixels, bytesEach) })
			if err != nil && !errors.Is(err, picture.ErrCorrupt) { // which gives an empty image
				op.Lackf("such an image (%v)", err)
			}
			for i := range height * width {
				if pixel := rgb[3*i:][:3]; format == "BGR" {
					slices.Reverse(pixel)
				} else if channels == 1 {
					rgb[i] = picture.Luma(pixel)
				}
			}
			c.SetOut(0, tensor.FromBytes(tensor.Uint8, rgb[:height*width*channels], height, width, channels))
		},
	}
}
