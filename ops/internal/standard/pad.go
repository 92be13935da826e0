package standard

import (
	"slices"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops/internal/op"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// The operators that grow or crop the edges of a tensor.
func init() {
	op.Register(
		op.Record{Name: "Pad", Since: 1, Inputs: 1, Bind: bindPad}.With(op.KeepsRank|op.Exact|op.Steered),
		op.Record{Name: "CenterCropPad", Since: 18, Inputs: 2, Bind: bindCenterCropPad}.Taking(cropScratch),
	)
}

func bindPad(n op.Node) op.Rules {
	n.Uses("paddings", "pads")
	mode := op.Choice(n, "mode", "constant", map[string]padMode{"constant": padConstant, "reflect": padReflect, "edge": padEdge, "wrap": padWrap})
	value := n.Float("value", 0)
	// margins returns what each axis gains at its start and at its end.
	margins := func(c *op.Inference) (before, after ir.Shape) {
		var pads ir.Shape
		if n.Opset < 11 {
			pads = ir.ShapeOf(op.Required[[]int](n, op.Either(n.Opset < 2, "paddings", "pads"))...)
		} else if !c.Has(1) {
			op.Failf("it needs pads")
		} else {
			pads = c.Dims(1)
		}
		rank := len(c.Shape(0))
		axes := op.ListedAxes(c.Ints(3), rank)
		if len(pads) != 2*len(axes) {
			op.Failf("it has %d pads for %d axes", len(pads), len(axes))
		}
		before, after = make(ir.Shape, rank), make(ir.Shape, rank)
		for i, axis := range axes {
			before[axis], after[axis] = pads[i], pads[len(axes)+i]
		}
		return before, after
	}
	return op.Rules{
		Infer: func(c *op.Inference) {
			c.Out[0].Shape = ir.UnknownShape(len(c.Shape(0)))
			before, after := margins(c)
			for axis, d := range c.Shape(0) {
				c.Out[0].Shape[axis] = d.Add(before[axis]).Add(after[axis])
			}
		},
		Run: func(c *op.Call) {
			in, fill := c.In(0), c.In(2)
			if n.Opset < 11 {
				fill = tensor.FromValues(in.DType(), []float32{value})
			}
			before, _ := margins(c.Inferred())
			padWith(c, mode, fill, func(axis int) int { return op.Size(before[axis]) })
		},
		Flops: op.NoFlops,
		Factors: func(c *op.Inference) (factors []op.Factor) {
			before, after := margins(c)
			for axis, f := range op.FactorsBeside(c) {
				pads, known := ir.Shape{before[axis], after[axis]}.Ints()
				switch {
				case known && pads[0] == 0 && pads[1] == 0:
					factors = append(factors, f)
				case known && mode == padConstant:
					factors = append(factors, c.Sliding(axis, op.Window{Up: 1, Down: 1, Before: pads[0], After: -pads[0]}))
				case known && mode != padWrap && min(pads[0], pads[1]) >= 0:
					// The margins read the positions nearest to the ends, which the tiles there must have.
					w := op.Window{Up: 1, Down: 1, Before: pads[0], After: -pads[0], Least: 1}
					if mode == padReflect {
						w.Least += max(pads[0], pads[1])
					}
					factors = append(factors, c.Sliding(axis, w))
				}
			}
			return factors
		},
	}
}

// padWith makes the first output of the first input, moved along each axis by before. What negative
// margins crop is not there to be reflected or repeated.
func padWith(c *op.Call, mode padMode, fill *tensor.Tensor, before func(axis int) int) {
	in, out := c.In(0), c.Out(0)
	if out.Len() == 0 {
		return
	}
	sources := make([][]int, in.Rank())
	for axis, length := range out.Shape() {
		shift := before(axis)
		lo, hi := max(-shift, 0), min(in.Shape()[axis], length-shift)
		if hi <= lo && mode != padConstant {
			op.Failf("axis %d has no element to pad with", axis)
		}
		sources[axis] = op.Scratch[int](length)
		for i := range length {
			if sources[axis][i] = padSource(mode, i-shift-lo, hi-lo); sources[axis][i] != op.None {
				sources[axis][i] += lo
			}
		}
	}
	remap(c, out, in, sources, fill)
}

// padMode says what stands beyond the ends of an axis.
type padMode int

const (
	padConstant  padMode = iota
	padEdge              // a a | a b c | c c
	padWrap              // b c | a b c | a b
	padReflect           // c b | a b c | b a
	padSymmetric         // b a | a b c | c b
)

// padSource returns which of length elements stands at a position that may lie outside them, or none.
func padSource(mode padMode, i, length int) int {
	switch {
	case i >= 0 && i < length:
		return i
	case mode == padEdge:
		return min(max(i, 0), length-1)
	case mode == padWrap:
		return (i%length + length) % length
	case mode == padReflect:
		period := max(2*length-2, 1)
		i = padSource(padWrap, i, period)
		return min(i, period-i)
	case mode == padSymmetric:
		i = padSource(padWrap, i, 2*length)
		return min(i, 2*length-1-i)
	}
	return op.None
}

func bindCenterCropPad(n op.Node) op.Rules {
	listed := n.Ints("axes")
	return op.Rules{
		Infer: func(c *op.Inference) {
			shape, sizes := slices.Clone(c.Shape(0)), c.Dims(1)
			axes := op.ListedAxes(listed, len(shape))
			if len(sizes) != len(axes) {
				op.Failf("it has %d sizes for %d axes", len(sizes), len(axes))
			}
			for i, axis := range axes {
				shape[axis] = sizes[i]
			}
			c.Out[0].Shape = shape
		},
		Run: func(c *op.Call) {
			padWith(c, padConstant, nil, func(axis int) int { return (c.Out(0).Shape()[axis] - c.In(0).Shape()[axis]) / 2 })
		},
		Flops: op.NoFlops,
	}
}
