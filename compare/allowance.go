package compare

import (
	"context"
	"math"
	"slices"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// rounding is how much a value may have been rounded since the inputs of its graph.
type rounding struct {
	epsilon float64 // of the coarsest type on the way, and 0 if there was no floating arithmetic
	terms   float64 // the most additions on any path
}

// share is the error that rounding explains, relative to the magnitude of a result that does not
// cancel. Half-precision sums are made in float32, and the errors of a sum's steps add up like a
// random walk.
func (r rounding) share() float64 {
	return 2*r.epsilon + min(r.epsilon, tensor.Float32.Epsilon())*(4+math.Sqrt(r.terms))
}

// rounds reports whether neighbouring values of a type are close enough to stand for each other.
func rounds(dtype tensor.DType) bool { return dtype.IsFloat() && dtype.Bits() >= 16 }

func epsilonOf(t ir.Type) float64 {
	switch {
	case t.Elem != nil:
		return epsilonOf(*t.Elem)
	case t.DType == tensor.Complex64, t.DType == tensor.Undefined:
		return tensor.Float32.Epsilon()
	case t.DType == tensor.Complex128:
		return tensor.Float64.Epsilon()
	case rounds(t.DType):
		return t.DType.Epsilon()
	}
	return 0
}

// onlyMoves reports whether each element of a node's results is one of its operands', or a position.
func onlyMoves(n *ir.Node) bool {
	return n.Is("ArgMax", "ArgMin", "Compress", "Concat", "ConcatFromSequence", "DepthToSpace", "Expand", "Flatten", "Gather",
		"GatherElements", "GatherND", "Identity", "Pad", "Reshape", "SequenceAt", "SequenceConstruct", "SequenceInsert", "Shape", "Size",
		"Slice", "SpaceToDepth", "Split", "SplitToSequence", "Squeeze", "Tile", "TopK", "Transpose", "Trilu", "Unsqueeze")
}

// judge tells rounding from a difference in the results of a graph on one set of operands.
type judge struct {
	ctx      context.Context
	g, other *ir.Graph
	operands []tensor.Value
	threads  int
	strict   bool    // a cause other than rounding is known, so shaking is not worth its time
	floor    float64 // the least magnitude that rounding is reckoned from

	own   map[*ir.Node]rounding // what each node adds
	total map[*ir.Value]rounding
	flops float64
}

// newJudge allows the rounding of g, but not of a type coarser than any that other, its rival, has.
// other may be nil.
func newJudge(ctx context.Context, g, other *ir.Graph, operands []tensor.Value, threads int) *judge {
	j := &judge{ctx: ctx, g: g, other: other, operands: operands, threads: threads, own: map[*ir.Node]rounding{}, total: map[*ir.Value]rounding{}}
	given := map[string]ops.Fact{}
	for name, value := range feedOf(g, operands) {
		given[name] = ops.FactOf(value)
	}
	facts, _ := ops.Infer(g, given) // g has run, so an error lies in a branch that was not taken
	coarsest := math.Inf(1)
	if other != nil {
		coarsest = coarsestOf(other, given)
	}
	for _, n := range g.Nodes {
		var own, total rounding
		if !onlyMoves(n) {
			for _, v := range slices.Concat(n.Reads(), n.Outputs()) {
				if v != nil {
					own.epsilon = max(own.epsilon, min(epsilonOf(facts.Of(v).Type), coarsest))
				}
			}
			own.terms = terms(n, facts)
		}
		for _, v := range n.Reads() {
			total = rounding{max(total.epsilon, j.total[v].epsilon), max(total.terms, j.total[v].terms)}
		}
		for _, v := range n.Outputs() {
			j.total[v] = rounding{max(total.epsilon, own.epsilon), total.terms + own.terms}
		}
		j.own[n], j.flops = own, j.flops+facts.Flops(n)
	}
	return j
}

func coarsestOf(g *ir.Graph, given map[string]ops.Fact) float64 {
	facts, _ := ops.Infer(g, given)
	coarsest := tensor.Float64.Epsilon()
	for v := range g.Values() {
		coarsest = max(coarsest, epsilonOf(facts.Of(v).Type))
	}
	return coarsest
}

// terms returns the length of the sum that makes each element of a node's result.
func terms(n *ir.Node, facts *ops.Facts) float64 {
	const unknown = 1024
	out, sized := facts.Of(n.Output(0)).Shape.Count().Int()
	if !sized || n.Function != nil || n.Is("DFT", "GRU", "If", "LSTM", "Loop", "RNN", "STFT", "Scan") {
		return unknown
	}
	length := max(facts.Flops(n)/2/float64(max(out, 1)), 1)
	for _, f := range facts.Factors(n) {
		if f.Combine != ops.Independent {
			length = max(length, float64(f.Size))
		}
	}
	if in, ok := facts.Of(n.Input(0)).Shape.Count().Int(); ok {
		length = max(length, float64(in/max(out, 1)))
	}
	return length
}

// suspect is a result with the places that rounding has not yet explained.
type suspect struct {
	gap
	output  int
	left    []int
	allowed func(place int) float64
	moved   []float64 // the furthest that each element moved when the graph was shaken
}

// failures returns the outputs whose gaps rounding does not explain. Most pass by the size of their
// elements alone. The terms of a sum may cancel, though, and later nodes may magnify an error or turn
// it into another choice; so what is left is held against the graph's own response to rounding.
func (j *judge) failures(gaps []gap) (failed []int) {
	var suspects []*suspect
	for i, g := range gaps {
		r := j.total[j.g.Outputs[i]]
		if g.none() {
			continue
		} else if g.mismatch != "" || r.epsilon == 0 {
			failed = append(failed, i)
			continue
		}
		s := &suspect{gap: g, output: i, left: slices.Clone(g.places), allowed: func(int) float64 { return 0 }}
		if dtype := g.a.DType(); rounds(dtype) {
			floor, share := max(g.cancelled(), j.floor)+smallestNormal(dtype), r.share()
			s.allowed = func(i int) float64 { return share * (math.Abs(g.x[i]) + floor) }
		}
		if s.excuse(); len(s.left) > 0 {
			suspects = append(suspects, s)
		}
	}
	suspects = j.shake(suspects)
	j.shakeOther(suspects)
	for _, s := range slices.DeleteFunc(suspects, func(s *suspect) bool { return len(s.left) == 0 }) {
		failed = append(failed, s.output)
	}
	slices.Sort(failed)
	return failed
}

// cancelled returns the size of the terms that a small element may be the remainder of: the median of
// the elements that differ, as those that a mask made huge do not. Chance leaves the least of n such
// remainders near 1/n of that. One far smaller has a scale of its own, which the others must not hide.
func (g gap) cancelled() float64 {
	const luck = 8
	least := math.Inf(1)
	for _, i := range g.places {
		if x := math.Abs(g.x[i]); x > 0 && x < least {
			least = x
		}
	}
	return min(g.typical(g.x), luck*least*float64(len(g.places)))
}

// typical returns the median magnitude of values at the places that differ.
func (g gap) typical(values []float64) float64 {
	const samples = 1001
	var sample []float64
	for i := 0; i < len(g.places); i += len(g.places)/samples + 1 {
		if x := math.Abs(values[g.places[i]]); finite(x) {
			sample = append(sample, x)
		}
	}
	if len(sample) == 0 {
		return 0
	}
	slices.Sort(sample)
	return sample[(len(sample)-1)/2]
}

// excuse drops the places that are within the allowance, and counts those that are far outside it.
func (s *suspect) excuse() (far int) {
	const margin, farOutside, kin = 4, 100, 64
	discrete, floor := !rounds(s.a.DType()), 0.0
	if s.moved != nil {
		floor = s.typical(s.moved)
	}
	s.left = slices.DeleteFunc(s.left, func(i int) bool {
		if discrete {
			return s.moved != nil && s.moved[i] > 0
		}
		d, allowed := math.Abs(s.x[i]-s.y[i]), s.allowed(i)
		if s.moved != nil && s.moved[i] > 0 {
			allowed += margin * (s.moved[i] + min(floor, kin*s.moved[i])) // few trials may all move it little
		} else if s.moved != nil {
			allowed += margin * floor // it lies on the flat side of a kink
		}
		if !finite(d) || d > farOutside*allowed {
			far++
		}
		return finite(d) && d <= allowed
	})
	return far
}
