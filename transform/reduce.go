package transform

import (
	"math"
	"slices"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// staged is an operator that reduces an axis which lies in pieces. Each piece is reduced where it
// lies, and only those small results meet.
type staged struct {
	*rewriter
	member
	layout layout
	pieces []*ir.Value
	axes   []int
	keep   bool // whether the source keeps the reduced axes; the stages always do
	dtype  tensor.DType
}

// splitReduction cuts an operator along an axis that it reduces.
func (r *rewriter) splitReduction(m member) {
	n, x := m.Node, m.Node.Input(0)
	s := staged{rewriter: r, member: m, layout: r.layoutOf(x, m.In(0), m.split), dtype: r.source.Facts.Of(x).DType}
	s.pieces = r.inPieces(x, m.In(0), m.split)
	s.axes, s.keep = r.source.Facts.Reduction(n)
	switch n.Op {
	case "ArgMax", "ArgMin", "TopK":
		s.best()
	case "Softmax", "LogSoftmax":
		s.softmax()
	case "ReduceLogSumExp":
		s.logSumExp()
	default:
		s.reduce()
	}
}

// each computes something from each of values, on its part's device.
func (s staged) each(values []*ir.Value, compute func(b *ir.Builder, part int, v *ir.Value) *ir.Value) []*ir.Value {
	results := make([]*ir.Value, len(values))
	for part, v := range values {
		results[part] = compute(s.onPart(s.member, part), part, v)
	}
	return results
}

func (s staged) widened() []*ir.Value {
	return s.each(s.pieces, func(b *ir.Builder, _ int, v *ir.Value) *ir.Value { return s.widen(b, v) })
}

func (s staged) reduced(op string, values []*ir.Value) []*ir.Value {
	return s.each(values, func(b *ir.Builder, _ int, v *ir.Value) *ir.Value { return b.Reduce(op, v, true, s.axes...) })
}

// finish gives a result the source's shape and type.
func (s staged) finish(b *ir.Builder, v *ir.Value) *ir.Value {
	if !s.keep {
		v = b.Squeeze(v, s.axes...)
	}
	return s.cast(b, v, s.source.Facts.Of(s.Node.Output(0)).DType)
}

// stagesOf gives, for a Reduce operator, what each part does, how the parts combine, and what follows.
var stagesOf = map[string]struct{ part, combine, last string }{
	"ReduceSum":       {"ReduceSum", "Sum", ""},
	"ReduceMean":      {"ReduceMean", "Sum", ""},
	"ReduceL1":        {"ReduceL1", "Sum", ""},
	"ReduceSumSquare": {"ReduceSumSquare", "Sum", ""},
	"ReduceL2":        {"ReduceSumSquare", "Sum", "Sqrt"},
	"ReduceLogSum":    {"ReduceSum", "Sum", "Log"},
	"ReduceProd":      {"ReduceProd", "Mul", ""},
	"ReduceMax":       {"ReduceMax", "Max", ""},
	"ReduceMin":       {"ReduceMin", "Min", ""},
}

func (s staged) reduce() {
	stages := stagesOf[s.Node.Op]
	partials := s.reduced(stages.part, s.widened())
	if stages.part == "ReduceMean" {
		partials = s.each(partials, func(b *ir.Builder, part int, mean *ir.Value) *ir.Value {
			share := float64(s.member.split.Shares[part].Steps) / float64(s.member.split.Steps)
			return b.Op("Mul", mean, b.Scalar(s.Facts.Of(mean).DType, share))
		})
	}
	s.setPartials(s.Node.Output(0), stages.combine, partials, func(b *ir.Builder, total *ir.Value) *ir.Value {
		if stages.last != "" {
			total = b.Op(stages.last, total)
		}
		return s.finish(b, total)
	})
}

// exponentials subtracts the overall maximum, after adjust, from each piece and exponentiates. With
// a part's own maximum instead, a part that is masked throughout would give NaN.
func (s staged) exponentials(adjust func(b *ir.Builder, top *ir.Value) *ir.Value) (top *ir.Value, shifted, exps []*ir.Value) {
	wide, name, first := s.widened(), s.Node.Output(0).Name, s.layout.devices[0]
	top = s.combine(name, "Max", s.reduced("ReduceMax", wide), first)
	top = adjust(s.on(first, name), top)
	shifted = s.each(wide, func(b *ir.Builder, _ int, v *ir.Value) *ir.Value { return b.Op("Sub", v, top) })
	return top, shifted, s.each(shifted, func(b *ir.Builder, _ int, v *ir.Value) *ir.Value { return b.Op("Exp", v) })
}

func (s staged) logSumExp() {
	top, _, exps := s.exponentials(func(b *ir.Builder, top *ir.Value) *ir.Value {
		// Kept finite, so that an infinite maximum gives that infinity and not NaN.
		dtype, largest := s.Facts.Of(top).DType, math.MaxFloat32
		if dtype == tensor.Float64 {
			largest = math.MaxFloat64
		}
		return b.Op("Max", b.Op("Min", top, b.Scalar(dtype, largest)), b.Scalar(dtype, -largest))
	})
	s.setPartials(s.Node.Output(0), "Sum", s.reduced("ReduceSum", exps), func(b *ir.Builder, total *ir.Value) *ir.Value {
		return s.finish(b, b.Op("Add", b.Op("Log", total), top))
	})
}

func (s staged) softmax() {
	out := s.Node.Output(0)
	_, shifted, exps := s.exponentials(func(_ *ir.Builder, top *ir.Value) *ir.Value { return top })
	total := s.combine(out.Name, "Sum", s.reduced("ReduceSum", exps), s.layout.devices[0])
	s.setPieces(out, pieces{s.layout, s.each(exps, func(b *ir.Builder, part int, exp *ir.Value) *ir.Value {
		if s.Node.Op == "LogSoftmax" {
			return s.cast(b, b.Op("Sub", shifted[part], b.Op("Log", total)), s.dtype)
		}
		return s.cast(b, b.Op("Div", exp, total), s.dtype)
	})})
}

// best lets each part name its best candidates, and the same operator choose among those. The
// candidates stay in the order of the axis wherever they tie, so ties resolve as in the source.
func (s staged) best() {
	values := make([]*ir.Value, len(s.pieces))
	indices := s.each(s.pieces, func(b *ir.Builder, part int, piece *ir.Value) (own *ir.Value) {
		values[part], own = s.choose(b, piece, s.layout.length(part))
		return b.Op("Add", own, scalar(b, s.layout.bounds[part]))
	})
	var results []*ir.Value // which the first output to be needed makes for both
	for i, v := range s.Node.Outputs() {
		if v == nil {
			continue
		}
		s.setPending(v, s.layout.lastDevice(), func(device int) *ir.Value {
			if results == nil {
				results = s.chooseAmong(s.on(device, s.Node.Label()), values, indices)
			}
			return results[i]
		})
	}
}

// choose applies a TopK, ArgMax or ArgMin to x, which has at most the given length along the axis. It
// keeps the axis.
func (s staged) choose(b *ir.Builder, x *ir.Value, length int) (values, indices *ir.Value) {
	n := s.Node
	if n.Is("TopK") {
		k := tensor.Values[int](s.source.Facts.Of(n.Input(1)).Value)[0]
		best := b.Multi(n.Op, n.Attrs, 2, x, b.Ints(min(k, length)))
		return best[0], best[1]
	}
	attrs := slices.DeleteFunc(slices.Clone(n.Attrs), func(a ir.Attr) bool { return a.Name == "keepdims" })
	indices = b.With(n.Op, attrs, x)
	return gatherElements(b, x, indices, s.layout.Axis), indices
}

// chooseAmong returns the node's outputs, given the candidates of each part.
func (s staged) chooseAmong(b *ir.Builder, values, indices []*ir.Value) []*ir.Value {
	axis := s.layout.Axis
	best, places := s.choose(b, b.Concat(axis, values...), s.layout.run())
	positions := gatherElements(b, b.Concat(axis, indices...), places, axis)
	if s.Node.Is("TopK") {
		return []*ir.Value{best, positions}
	}
	return []*ir.Value{s.finish(b, positions)}
}
