package transform

import (
	"slices"

	"github.com/onnxsplit/onnxsplit/internal/plan/program"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// statistics is one step of an operator that reduces or normalises along the axis of its tiles.
type statistics struct {
	reductionStep
	ops.Standardization
	tile program.Tile

	// whole is the shape of the source's operand, and own that of the tile. Where channels are in groups, each
	// of the two is an axis.
	whole, own ir.Shape
}

func (r *rewriter) lowerStatistics(step *program.Step) *ir.Value {
	n := step.Node
	s := statistics{
		reductionStep:   reductionStep{rewriter: r, Staging: ops.StagingOf(n), step: step, in: r.valuesOf(step.In)},
		Standardization: r.source.Facts.Standardization(n), tile: *step.Tile, whole: r.source.Facts.Of(n.Input(0)).Shape,
	}
	s.axes, s.keep = r.source.Facts.Reduction(n)
	if r.at(step); step.Kind == program.Finish {
		return s.finishFolded()
	}
	s.own = s.whole.With(s.tile.Axis, s.tile.Outer.Mul(s.tile.Length).Mul(s.tile.Inner))
	x, shape := s.widen(s.b, s.in[0]), s.own
	if s.Groups > 0 {
		x = s.inGroups(x)
	}
	switch {
	case step.Kind == program.Summarize && (s.Method == ops.Standardized || s.Part == "ReduceMean"):
		return s.ofOwnRows(x, "ReduceSum", "Sum")
	case step.Kind == program.Summarize:
		return s.ofOwnRows(x, s.Part, s.Combine)
	case step.Kind == program.Deviate && s.Centres:
		return s.ofOwnRows(s.b.Op("Sub", x, s.mean(s.in[1])), "ReduceSumSquare", "Sum")
	case step.Kind == program.Deviate:
		return s.ofOwnRows(x, "ReduceSumSquare", "Sum")
	}
	y := s.standardize(x)
	if s.Groups > 0 {
		y = s.reshape(y, shape)
	}
	return s.cast(s.b, y, r.source.Facts.Of(n.Output(0)).DType)
}

// inGroups gives the groups of channels an axis of their own.
func (s *statistics) inGroups(x *ir.Value) *ir.Value {
	grouped := func(shape ir.Shape) ir.Shape {
		return slices.Concat(ir.Shape{shape[0], ir.Const(s.Groups), shape[1].FloorDiv(s.Groups)}, shape[2:])
	}
	s.whole, s.own, s.axes, s.tile.Axis = grouped(s.whole), grouped(s.own), append(slices.Clip(s.axes), len(s.whole)), s.tile.Axis+1
	return s.reshape(x, s.own)
}

// ofOwnRows reduces a tile without its halo. It goes row by row first, so that nothing large is sliced.
func (s statistics) ofOwnRows(x *ir.Value, operator, combiner string) *ir.Value {
	axis, axes, t := s.tile.Axis, s.axes, s.tile
	unfolds := t.Outer != ir.Const(1) || t.Inner != ir.Const(1)
	if unfolds {
		x, axes = s.reshape(x, slices.Concat(s.own[:axis], ir.Shape{t.Outer, t.Length, t.Inner}, s.own[axis+1:])), nil
		for _, a := range s.axes {
			if a <= axis {
				axes = append(axes, a)
			}
			if a == axis {
				axes = append(axes, a+1)
			}
			if a >= axis {
				axes = append(axes, a+2)
			}
		}
		axis++
	}
	if others := slices.DeleteFunc(slices.Clone(axes), func(a int) bool { return a == axis }); len(others) > 0 {
		x, operator = s.b.Reduce(operator, x, true, others...), ops.Folding(combiner)
	}
	x = s.trim(s.b, x, axis, t.Start, t.End)
	if !t.Start.IsConst() || !t.End.IsConst() || t.Start == t.End { // not every runtime can reduce no rows
		x = s.padWith(s.b, x, axis, 1, ops.Neutral(combiner, s.Facts.Of(x).DType))
	}
	x = s.b.Reduce(operator, x, true, axis)
	if unfolds {
		x = s.b.Squeeze(x, axis-1, axis+1)
	}
	return x
}

// mean divides a sum over all tiles by the number of its terms.
func (s statistics) mean(sum *ir.Value) *ir.Value {
	count, dtype := ir.Const(1), s.Facts.Of(sum).DType
	for _, axis := range s.axes {
		count = count.Mul(s.whole[axis])
	}
	if constant, ok := count.Int(); ok {
		return s.b.Op("Div", sum, s.b.Scalar(dtype, float64(constant)))
	}
	return s.b.Op("Div", sum, s.number(count, dtype))
}

func (s statistics) finishFolded() *ir.Value {
	total := s.in[0]
	if s.Part == "ReduceMean" {
		total = s.mean(total)
	} else if s.Last != "" {
		total = s.b.Op(s.Last, total)
	}
	return s.finish(total)
}

// standardize reads the sum of all tiles, that of their squared deviations, the scale and any bias. Like ONNX
// Runtime's own kernel, it passes over the tile twice: with a factor and with a shift.
func (s statistics) standardize(x *ir.Value) *ir.Value {
	dtype := s.Facts.Of(x).DType
	deviation := s.b.Op("Sqrt", s.b.Op("Add", s.mean(s.in[2]), s.b.Scalar(dtype, float64(s.Epsilon))))
	factor := s.b.Op("Div", s.parameter(s.in[3], dtype), deviation)
	var shift *ir.Value
	if len(s.in) > 4 && s.in[4] != nil {
		shift = s.parameter(s.in[4], dtype)
	}
	switch y := s.b.Op("Mul", x, factor); {
	case s.Centres && shift != nil:
		return s.b.Op("Add", y, s.b.Op("Sub", shift, s.b.Op("Mul", s.mean(s.in[1]), factor)))
	case s.Centres:
		return s.b.Op("Sub", y, s.b.Op("Mul", s.mean(s.in[1]), factor))
	case shift != nil:
		return s.b.Op("Add", y, shift)
	default:
		return y
	}
}

// parameter returns a scale or a bias in a shape that broadcasts to the tile.
func (s statistics) parameter(v *ir.Value, dtype tensor.DType) *ir.Value {
	if v = s.cast(s.b, v, dtype); !s.ByChannel {
		return v
	}
	shape := slices.Repeat([]int{1}, len(s.own)-1)
	if shape[0] = -1; s.Groups > 0 {
		shape[0], shape[1] = s.Groups, -1
	}
	return s.b.Reshape(v, shape...)
}

// reshape gives every size explicitly, so a 0 means an empty axis where the opset has allowzero.
func (s statistics) reshape(x *ir.Value, shape ir.Shape) *ir.Value {
	if s.b.Opset < allowZeroSince {
		return s.b.Op("Reshape", x, s.sizes(shape...))
	}
	return s.b.With("Reshape", ir.Attrs("allowzero", 1), x, s.sizes(shape...))
}
