package ops

import (
	"slices"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// The operators that grow or crop the edges of a tensor.
func init() {
	register(
		op{name: "Pad", since: 2, inputs: 1, bind: bindPad},
		op{name: "CenterCropPad", since: 18, inputs: 2, bind: bindCenterCropPad},
	)
}

func bindPad(n node) rules {
	mode := choice(n, "mode", "constant", map[string]padMode{"constant": padConstant, "reflect": padReflect, "edge": padEdge, "wrap": padWrap})
	value := n.float("value", 0)
	// margins returns what each axis gains at its start and at its end.
	margins := func(c *inference) (before, after ir.Shape) {
		var pads ir.Shape
		if n.Opset < 11 {
			pads = ir.ShapeOf(required[[]int](n, "pads")...)
		} else if !c.has(1) {
			failf("it needs pads")
		} else {
			pads = c.dims(1)
		}
		rank := len(c.shape(0))
		axes := listedAxes(c.ints(3), rank)
		if len(pads) != 2*len(axes) {
			failf("it has %d pads for %d axes", len(pads), len(axes))
		}
		before, after = make(ir.Shape, rank), make(ir.Shape, rank)
		for i, axis := range axes {
			before[axis], after[axis] = pads[i], pads[len(axes)+i]
		}
		return before, after
	}
	return rules{
		infer: func(c *inference) {
			c.out[0].Shape = ir.UnknownShape(len(c.shape(0)))
			before, after := margins(c)
			for axis, d := range c.shape(0) {
				c.out[0].Shape[axis] = d.Add(before[axis]).Add(after[axis])
			}
		},
		run: func(c *call) {
			in, fill := c.in(0), c.in(2)
			if n.Opset < 11 {
				fill = tensor.FromValues(in.DType(), []float32{value})
			}
			before, _ := margins(c.inferred())
			c.pad(mode, fill, func(axis int) int { return size(before[axis]) })
		},
		flops: free,
		factors: func(c *inference) []Factor {
			before, after := margins(c)
			return slices.DeleteFunc(factorsBeside(c), func(f Factor) bool {
				return before[f.In[0].Axis] != ir.Const(0) || after[f.In[0].Axis] != ir.Const(0)
			})
		},
	}
}

// pad makes the first output of the first input, moved along each axis by before. What negative
// margins crop is not there to be reflected or repeated.
func (c *call) pad(mode padMode, fill *tensor.Tensor, before func(axis int) int) {
	in, out := c.in(0), c.out(0)
	if out.Len() == 0 {
		return
	}
	sources := make([][]int, in.Rank())
	for axis, length := range out.Shape() {
		shift := before(axis)
		lo, hi := max(-shift, 0), min(in.Shape()[axis], length-shift)
		if hi <= lo && mode != padConstant {
			failf("axis %d has no element to pad with", axis)
		}
		sources[axis] = scratch[int](length)
		for i := range length {
			if sources[axis][i] = padSource(mode, i-shift-lo, hi-lo); sources[axis][i] != none {
				sources[axis][i] += lo
			}
		}
	}
	c.remap(out, in, sources, fill)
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
	return none
}

func bindCenterCropPad(n node) rules {
	listed := n.ints("axes")
	return rules{
		infer: func(c *inference) {
			shape, sizes := slices.Clone(c.shape(0)), c.dims(1)
			axes := listedAxes(listed, len(shape))
			if len(sizes) != len(axes) {
				failf("it has %d sizes for %d axes", len(sizes), len(axes))
			}
			for i, axis := range axes {
				shape[axis] = sizes[i]
			}
			c.out[0].Shape = shape
		},
		run: func(c *call) {
			c.pad(padConstant, nil, func(axis int) int { return (c.out(0).Shape()[axis] - c.in(0).Shape()[axis]) / 2 })
		},
		flops: free,
	}
}
