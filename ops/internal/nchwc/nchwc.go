// Package nchwc has the operators of com.microsoft.nchwc, which ONNX Runtime's optimizer puts in the place of
// convolutions and pools. A picture there has its usual shape, but lies in memory as [batch, channels/block,
// height, width, block]. Each kernel here restores the usual order and runs the standard's operator.
package nchwc

import (
	"os"
	"runtime"
	"slices"

	"golang.org/x/sys/cpu"

	"github.com/onnxsplit/onnxsplit/internal/base/integer"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops/internal/op"
	"github.com/onnxsplit/onnxsplit/tensor"
)

func init() {
	op.Register(
		record("ReorderInput", 1, bindReorderInput),
		record("ReorderOutput", 1, bindReorderOutput),
		record("Conv", 2, bindConv).With(op.Convolution),
		record("Upsample", 1, bindUpsample),
	)
	for _, name := range []string{"AveragePool", "GlobalAveragePool", "GlobalMaxPool", "MaxPool"} {
		op.Register(record(name, 1, bindPool).With(op.Pools))
	}
}

// block is the number of channels in one.
type block int

// blockOf returns the block that ONNX Runtime has on this processor, unless the environment names another. A file
// does not say with which it was saved.
func blockOf() block {
	const variable = "ONNXSPLIT_NCHWC_BLOCK"
	switch os.Getenv(variable) {
	case "":
		return op.Either[block](runtime.GOARCH == "amd64" && !cpu.X86.HasAVX512F, 8, 16)
	case "8":
		return 8
	case "16":
		return 16
	}
	op.Failf("%s must be 8 or 16", variable)
	return 0
}

func record(name string, inputs int, bind func(n op.Node, b block) op.Rules) op.Record {
	return op.Record{Domain: op.MicrosoftDomain + ".nchwc", Name: name, Since: 1, Inputs: inputs, Bind: func(n op.Node) op.Rules { return bind(n, blockOf()) }}
}

// count returns how many blocks some channels make.
func (b block) count(channels int) int {
	if channels%int(b) != 0 {
		op.Lackf("%d channels in blocks of %d (ONNXSPLIT_NCHWC_BLOCK names the block of the processor that saved the model)", channels, b)
	}
	return channels / int(b)
}

func (b block) padded(channels int) int { return integer.CeilDiv(channels, int(b)) * int(b) }

// plain returns a picture in the usual order, and blocked undoes that.
func (b block) plain(c *op.Call, x *tensor.Tensor) *tensor.Tensor {
	shape := x.Shape()
	return c.Transposed(x.Reshape(shape[0]*b.count(shape[1]), tensor.Count(shape[2:]), int(b)), 0, 2, 1).Reshape(shape...)
}

func (b block) blocked(c *op.Call, x *tensor.Tensor) *tensor.Tensor {
	shape := x.Shape()
	return c.Transposed(x.Reshape(shape[0]*b.count(shape[1]), int(b), tensor.Count(shape[2:])), 0, 2, 1).Reshape(shape...)
}

// inBlocks makes whole blocks the steps of the loops along the channels of the result, and drops those that it cannot.
func (b block) inBlocks(r op.Rules) op.Rules {
	r.Scratch, r.Blocks, r.Kept = nil, nil, nil // the operands are as the kernel wants them
	return r.AlsoCutting(func(c *op.Inference, f *op.Factor) bool {
		if f.Out[0].Axis != 1 {
			return f.Out[0].Axis == 0
		}
		for op.Size(c.Out[0].Shape[1])/f.Out[0].Outer/max(f.Size, 1)%int(b) != 0 {
			if f.Size == 0 || f.Size%2 != 0 {
				return false
			}
			f.Size /= 2
		}
		return true
	})
}

func bindPool(n op.Node, b block) op.Rules {
	w := op.Wrap(n, op.StandardCore(n.Op), 0)
	return b.inBlocks(w.Rules(op.TypeOf(0), func(c *op.Call) {
		c.SetOut(0, b.blocked(c, w.Run(c, func(int) *tensor.Tensor { return b.plain(c, c.In(0)) })[0]))
	}))
}

// bindConv binds a FusedConv whose filters are in blocks too: of output channels, and within those of input
// channels if it has a block of them. With fewer, and unless it is depthwise, its picture has the usual order.
func bindConv(n op.Node, b block) op.Rules {
	const filters, bias, residual = 1, 2, 3
	w, groups := op.Wrap(n, op.MicrosoftCore("FusedConv"), 0, filters, bias, residual), n.Int("group", 1)
	r := w.Rules(op.TypeOf(0), func(c *op.Call) {
		shape := c.In(filters).Shape()
		deep, depthwise := shape[1] >= int(b), shape[1] == 1 && shape[0] == groups
		operand := func(i int) *tensor.Tensor {
			switch x := c.In(i); {
			case i == filters:
				inner := op.Either(deep, b, 1)
				x = x.Reshape(b.count(shape[0]), inner.count(shape[1]), tensor.Count(shape[2:]), int(inner), int(b))
				return c.Transposed(x, 0, 4, 1, 3, 2).Reshape(shape...)
			case i == residual || i == 0 && (deep || depthwise):
				return b.plain(c, x)
			}
			return c.In(i)
		}
		c.SetOut(0, b.blocked(c, w.Run(c, operand)[0]))
	}).AlsoCutting(op.LikeResult(residual))
	r.Adapt = func(p *op.Part) {
		if p.Factor.Name == "groups" {
			p.Node.SetAttr("group", p.Share(groups))
		}
	}
	return b.inBlocks(r)
}

func bindUpsample(n op.Node, b block) op.Rules {
	scales, mode := n.IntsOr("scales", 4, 1), n.OneOf("mode", "nearest", "linear")
	coordinates := n.OneOf("coordinate_transformation_mode", "asymmetric", "align_corners", "half_pixel")
	if scales[0] != 1 || scales[1] != 1 || slices.Min(scales) < 1 || mode == "nearest" && coordinates != "asymmetric" {
		op.Failf("it cannot scale by %v in the modes %s and %s", scales, mode, coordinates)
	}
	attrs := ir.Attrs("mode", mode, "coordinate_transformation_mode", coordinates, "nearest_mode", "floor")
	return b.inBlocks(op.Rules{
		Infer: func(c *op.Inference) {
			x := c.Ranked(0, 4, 4)
			c.SetShape(0, x[0], x[1], x[2].Mul(ir.Const(scales[2])), x[3].Mul(ir.Const(scales[3])))
		},
		Run: func(c *op.Call) {
			c.SetOut(0, b.blocked(c, c.Eval("Resize", attrs, b.plain(c, c.In(0)), nil, nil, op.Int64s(c.OutShape(0)...))))
		},
		Factors: func(c *op.Inference) []op.Factor { return op.FactorsBeside(c, 2, 3) },
	})
}

// reorderFactors are the loops of a node that has its channels at the given axes of its input and its output.
func (b block) reorderFactors(c *op.Inference, in, out int) []op.Factor {
	factors := op.BatchFactor(c)
	if channels := op.Size(c.Shape(0)[in]); c.Out[0].Shape[out] == ir.Const(channels) {
		factors = append(factors, c.Factor("channels", ir.Const(b.count(channels)), []int{in}, out))
	}
	return factors
}

// channelAxis returns where a picture outside the domain has its channels.
func channelAxis(n op.Node) int { return op.Either(n.Flag("channels_last", false), 3, 1) }

// moved is the permutation of a picture's axes that takes one of them to another place.
func moved(from, to int) []int {
	return slices.Insert(slices.Delete(op.IndexRange(0, 4), from, from+1), to, from)
}

func bindReorderInput(n op.Node, b block) op.Rules {
	axis := channelAxis(n)
	return op.Rules{
		Infer: func(c *op.Inference) {
			x := op.Permuted(c.Ranked(0, 4, 4), moved(axis, 1))
			c.Out[0].Shape = x.With(1, ir.Unknown)
			c.Out[0].Shape[1] = ir.Const(b.padded(op.Size(x[1])))
		},
		Run: func(c *op.Call) {
			padding := c.OutShape(0)[1] - c.In(0).Shape()[axis]
			x := c.Transposed(c.In(0), moved(axis, 1)...)
			c.SetOut(0, b.blocked(c, c.Eval("Pad", nil, x, op.Int64s(0, padding), nil, op.Int64s(1))))
		},
		Flops:   op.NoFlops,
		Factors: func(c *op.Inference) []op.Factor { return b.reorderFactors(c, axis, 1) },
	}
}

func bindReorderOutput(n op.Node, b block) op.Rules {
	axis, channels := channelAxis(n), n.Positive("channels")
	return op.Rules{
		Infer: func(c *op.Inference) {
			x := c.Ranked(0, 4, 4)
			c.Out[0].Shape = op.Permuted(x.With(1, ir.Const(channels)), moved(1, axis))
			if b.count(op.Size(x[1])); channels > op.Size(x[1]) {
				op.Failf("it cannot take %d channels from %v", channels, x)
			}
		},
		Run: func(c *op.Call) {
			c.Inferred()
			x := b.plain(c, c.In(0))
			c.SetOut(0, c.Transposed(c.Pick(x, op.ViewOf(x).Slice(1, 0, channels, 1)), moved(1, axis)...))
		},
		Flops:   op.NoFlops,
		Factors: func(c *op.Inference) []op.Factor { return b.reorderFactors(c, 1, axis) },
		Adapt: func(p *op.Part) {
			if p.Factor.Name == "channels" {
				p.Node.SetAttr("channels", p.Share(channels))
			}
		},
	}
}
