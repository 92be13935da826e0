package compare

import (
	"slices"

	"github.com/onnxsplit/onnxsplit/compare/internal/elements"
	"github.com/onnxsplit/onnxsplit/compare/internal/shards"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// weights explains two weights that the nodes at hand read in the same place.
func (e *explainer) weights(at twoNodes, values pair, a, b *tensor.Weight) {
	if a.DType() != b.DType() || !slices.Equal(a.Shape(), b.Shape()) {
		e.add(at, rewired, "weight %q was %v, and is %v", values.a.Name, a, b)
		return
	}
	d := diffWeights(elements.Flatten(a.Load()), elements.Flatten(b.Load()))
	if d.worst.A == "" { // only the bits of a NaN differ
		return
	}
	k := edited
	switch {
	case shards.IsBookkeeping(a) && e.anyRunShows(at), isPenalty(a) && isPenalty(b):
		k = respelled
	case d.rounded && 100*d.differing >= a.Len(): // it was computed anew
		k = respelled
	case fewOf*d.differing <= d.nonzero:
		k = damaged
	}
	c := e.add(at, k, "weight %q differs in %d of %d elements; at %v it was %s, and is %s",
		values.a.Name, d.differing, a.Len(), d.worst.Index, d.worst.A, d.worst.B)
	c.weights, c.index = values, d.worst.Index
}

// isPenalty reports whether a weight is a number that masks scores out. A Softmax makes the same of any such.
func isPenalty(w *tensor.Weight) bool {
	const least = -1e4
	return w.Len() == 1 && w.DType().IsFloat() && elements.Floats(w.Load())[0] <= least
}

// anyRunShows reports whether integers that steer two nodes either mean the same, or make a
// difference on any operands. A bound or a token does not: it matters only once it is met.
func (e *explainer) anyRunShows(at twoNodes) bool {
	if at.a.Is("Slice") && at.b.Is("Slice") {
		factsA, factsB := e.facts(e.a), e.facts(e.b)
		x, y := factsA.Declarable(at.a.Output(0)).Shape, factsB.Declarable(at.b.Output(0)).Shape
		return x != nil && slices.EqualFunc(x, y, ir.Dim.Same)
	}
	return ops.Has(at.a, ops.Steered)
}

// A weight is damaged, and not edited, if at most one in fewOf of its nonzero elements differs.
const fewOf = 4

type weightDiff struct {
	differing, nonzero int
	rounded            bool // no element moved by more than a few steps
	worst              Element
}

// diffWeights counts all the differences of two tensors of one type and shape, which may be huge. It
// looks for the worst among the first that it meets.
func diffWeights(a, b *tensor.Tensor) weightDiff {
	const piece, searched, fewSteps = 1 << 12, 1 << 12, 4
	d, furthest := weightDiff{rounded: elements.Rounds(a.DType())}, -1.0
	for lo := 0; lo < a.Len(); lo += piece {
		x := a.Span(lo, min(lo+piece, a.Len()))
		y := b.Span(lo, lo+x.Len())
		same := x.Identical(y)
		if !same || d.nonzero < fewOf*(d.differing+piece) { // a count far over that of the differences is enough
			d.nonzero += unequal(x, tensor.New(x.DType(), x.Len()))
		}
		if same {
			continue
		}
		if d.rounded || d.differing < searched {
			f := errorsOf(elements.Compare(x, y))
			if d.rounded = d.rounded && f.NonFinite == 0 && f.ULPs <= fewSteps; f.Worst != nil && f.MaxAbs > furthest {
				furthest, d.worst = f.MaxAbs, Element{elements.Index(lo+f.Worst.Index[0], a.Shape()), f.Worst.A, f.Worst.B}
			}
		}
		d.differing += unequal(x, y)
	}
	return d
}

// unequal counts the elements whose bits differ.
func unequal(a, b *tensor.Tensor) int {
	switch a.DType().Width() {
	case 0:
		return unequalOf[string](a, b)
	case 1:
		return unequalOf[uint8](a, b)
	case 2:
		return unequalOf[uint16](a, b)
	case 4:
		return unequalOf[uint32](a, b)
	}
	return unequalOf[uint64](a, b)
}

func unequalOf[T tensor.Element](a, b *tensor.Tensor) (n int) {
	other := tensor.Data[T](b)
	for i, x := range tensor.Data[T](a) {
		if x != other[i] {
			n++
		}
	}
	return n
}
