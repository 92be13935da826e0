package transform

import (
	"math"
	"slices"

	"github.com/onnxsplit/onnxsplit/internal/plan/program"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// reductionStep is one step of an operator that reduces an axis which lies in shards.
type reductionStep struct {
	*rewriter
	ops.Staging
	step *program.Step
	in   []*ir.Value
	axes []int
	keep bool // whether the source keeps the reduced axes; the steps always do
}

func (r *rewriter) lowerReduction(step *program.Step) []*ir.Value {
	s := reductionStep{rewriter: r, Staging: ops.StagingOf(step.Node), step: step, in: r.valuesOf(step.In)}
	s.axes, s.keep = r.source.Facts.Reduction(step.Node)
	r.at(step)
	switch {
	case s.Method == ops.Ranked && step.Kind == program.Part:
		values, indices := s.choose(s.in[0], step.Cut.Operand.Length(step.Part))
		return []*ir.Value{values, s.b.Op("Add", indices, scalar(s.b, step.Cut.Operand.Bounds[step.Part]))}
	case s.Method == ops.Ranked:
		return s.chooseAmong()
	case step.Kind == program.Part:
		return []*ir.Value{s.statistic()}
	case step.Kind == program.Exponentiate:
		return s.exponentiate()
	case step.Kind == program.Normalize:
		return []*ir.Value{s.normalize()}
	}
	total := s.in[0]
	if s.Method == ops.LogSummed {
		total = s.b.Op("Add", s.b.Op("Log", total), s.finite(s.in[1]))
	} else if s.Last != "" {
		total = s.b.Op(s.Last, total)
	}
	return []*ir.Value{s.finish(total)}
}

// statistic reduces a shard.
func (s reductionStep) statistic() *ir.Value {
	if s.Method != ops.Folded {
		return s.b.Reduce("ReduceMax", s.widen(s.b, s.in[0]), true, s.axes...)
	}
	own, cut := s.b.Reduce(s.Part, s.widen(s.b, s.in[0]), true, s.axes...), s.step.Cut
	if s.Part == "ReduceMean" {
		return s.b.Op("Mul", own, s.b.Scalar(s.Facts.Of(own).DType, float64(cut.Shares[s.step.Part].Steps)/float64(cut.Steps)))
	}
	return own
}

// finish gives a result the source's shape and type.
func (s reductionStep) finish(v *ir.Value) *ir.Value {
	if !s.keep {
		v = s.b.Squeeze(v, s.axes...)
	}
	return s.cast(s.b, v, s.source.Facts.Of(s.step.Node.Output(0)).DType)
}

// finite clamps a maximum to the finite numbers. Subtracting an infinite one would give NaN, where the source gives
// that infinity.
func (s reductionStep) finite(top *ir.Value) *ir.Value {
	dtype, largest := s.Facts.Of(top).DType, math.MaxFloat32
	if dtype == tensor.Float64 {
		largest = math.MaxFloat64
	}
	return s.b.Op("Max", s.b.Op("Min", top, s.b.Scalar(dtype, largest)), s.b.Scalar(dtype, -largest))
}

// exponentiate subtracts the overall maximum from a shard. It returns the sum of the exponentials, and what
// normalize needs.
func (s reductionStep) exponentiate() []*ir.Value {
	top := s.in[1]
	if s.Method == ops.LogSummed {
		top = s.finite(top)
	}
	shifted := s.b.Op("Sub", s.widen(s.b, s.in[0]), top)
	exponentials := s.b.Op("Exp", shifted)
	sum := s.b.Reduce("ReduceSum", exponentials, true, s.axes...)
	if s.step.Node.Op == "LogSoftmax" {
		return []*ir.Value{sum, shifted}
	}
	return []*ir.Value{sum, exponentials}
}

func (s reductionStep) normalize() *ir.Value {
	dtype := s.source.Facts.Of(s.step.Node.Output(0)).DType
	if s.step.Node.Op == "LogSoftmax" {
		return s.cast(s.b, s.b.Op("Sub", s.in[0], s.b.Op("Log", s.in[1])), dtype)
	}
	return s.cast(s.b, s.b.Op("Div", s.in[0], s.in[1]), dtype)
}

// choose applies a TopK, ArgMax or ArgMin to x, which has at most the given length along the axis. It
// keeps the axis.
func (s reductionStep) choose(x *ir.Value, length int) (values, indices *ir.Value) {
	n := s.step.Node
	if n.Is("TopK") {
		k := tensor.Values[int](s.source.Facts.Of(n.Input(1)).Value)[0]
		best := s.b.Multi(n.Op, n.Attrs, 2, x, s.b.Ints(min(k, length)))
		return best[0], best[1]
	}
	attrs := slices.DeleteFunc(slices.Clone(n.Attrs), func(a ir.Attr) bool { return a.Name == "keepdims" })
	indices = s.b.With(n.Op, attrs, x)
	return gatherElements(s.b, x, indices, s.step.Cut.Operand.Axis), indices
}

// chooseAmong returns the node's outputs, given the values and the indices of each part's candidates. Those
// stay in the order of the axis wherever they tie, so ties resolve as in the source.
func (s reductionStep) chooseAmong() []*ir.Value {
	var values, indices []*ir.Value
	for pair := range slices.Chunk(s.in, 2) {
		values, indices = append(values, pair[0]), append(indices, pair[1])
	}
	axis := s.step.Cut.Operand.Axis
	best, places := s.choose(s.b.Concat(axis, values...), s.step.Cut.Operand.Run())
	positions := gatherElements(s.b, s.b.Concat(axis, indices...), places, axis)
	if s.step.Node.Is("TopK") {
		return []*ir.Value{best, positions}
	}
	return []*ir.Value{s.finish(positions)}
}
