// Package rounding tells the error that floating arithmetic explains from a real difference.
//
// Most elements pass by a bound that follows from their type, their size and the length of the sums that
// made them. Terms may cancel, though, and later nodes may magnify an error or turn it into another
// choice. So what is left is held against how far the graph's own results move when it is shaken: run
// with each node's operands moved at random by as much as that node rounds.
package rounding

import (
	"math"
	"slices"

	"github.com/onnxsplit/onnxsplit/compare/internal/elements"
	"github.com/onnxsplit/onnxsplit/compare/internal/eval"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// Judge judges the results of a graph on one set of inputs.
type Judge struct {
	// Strict leaves out the shaking, for when a cause other than rounding is known.
	Strict bool

	// Proved says that the graphs are equal over the reals. The errors of a sum may then all lie one way,
	// as they do when its terms are equal, and no small element needs to be guarded from the large ones.
	Proved bool

	// Inherited says that each change gave the same bits on its own, or was proved and has passed. What is left
	// is their rounding, however much later nodes magnified it, unless a number is no longer finite.
	Inherited bool

	// Floor is the least magnitude that rounding is reckoned from.
	Floor float64

	runner   eval.Runner
	g, rival *ir.Graph
	feed     eval.Feed

	own     map[*ir.Node]bound // what each node adds
	total   map[*ir.Value]bound
	flops   float64
	chooses bool // some node of it does, by the order of numbers
}

// New allows the rounding of g, but not of a type coarser than any that its rival has. The rival made
// the results that are judged, and is nil if they were saved.
func New(runner eval.Runner, g, rival *ir.Graph, feed eval.Feed) *Judge {
	j := &Judge{runner: runner, g: g, rival: rival, feed: eval.Taken(g, feed), own: map[*ir.Node]bound{}, total: map[*ir.Value]bound{}}
	given := map[string]ops.Fact{}
	for name, value := range j.feed {
		given[name] = ops.FactOf(value)
	}
	facts, _ := ops.Infer(g, given) // g has run, so an error lies in a branch that was not taken
	coarsest := math.Inf(1)
	if rival != nil {
		coarsest = coarsestOf(rival, given)
	}
	for _, n := range g.Nodes {
		own, inherited := boundOf(n, facts), bound{}
		own.epsilon = min(own.epsilon, coarsest)
		for _, v := range n.Reads() {
			inherited = bound{max(inherited.epsilon, j.total[v].epsilon), max(inherited.terms, j.total[v].terms)}
		}
		for _, v := range n.Outputs() {
			j.total[v] = bound{max(inherited.epsilon, own.epsilon), inherited.terms + own.terms}
		}
		j.own[n] = own
		j.chooses = j.chooses || ops.Has(n, ops.Ranks|ops.Compares) || ops.HasSubgraph(n) || ops.IsDecoder(n) || n.Is("NonMaxSuppression")
		j.flops += facts.Flops(n)
	}
	return j
}

// Sums reports whether an output of the graph comes from a sum.
func (j *Judge) Sums(output int) bool { return j.total[j.g.Outputs[output]].terms > 1 }

// ProvedShare returns how much of its largest magnitude any element of an output may be off, if that is equal
// over the reals.
func (j *Judge) ProvedShare(output int) float64 {
	total := j.total[j.g.Outputs[output]]
	if total.epsilon == 0 {
		return 0
	}
	return total.share() + min(total.epsilon, tensor.Float32.Epsilon())*total.terms/2
}

// suspect is a result with the places that rounding has not yet explained.
type suspect struct {
	elements.Diff
	output  int
	jumps   bool // a near tie may make it any other number
	left    []int
	allowed func(place int) float64
	moved   []float64 // the furthest that each element moved when the graph was shaken
}

// Failures takes a Diff for each output, and returns those outputs that rounding does not explain.
func (j *Judge) Failures(diffs []elements.Diff) (failed []int) {
	var suspects []*suspect
	for i, d := range diffs {
		total := j.total[j.g.Outputs[i]]
		if !d.Any() {
			continue
		} else if d.Mismatch != "" || total.epsilon == 0 {
			failed = append(failed, i)
			continue
		}
		if j.Inherited && !slices.ContainsFunc(d.Places, func(i int) bool { return !elements.Finite(d.X[i] - d.Y[i]) }) {
			continue
		}
		s := &suspect{Diff: d, output: i, jumps: j.chooses, left: slices.Clone(d.Places), allowed: func(int) float64 { return 0 }}
		if dtype := d.A.DType(); elements.Rounds(dtype) {
			floor, share := max(cancelled(d), j.Floor)+elements.SmallestNormal(dtype), total.share()
			if j.Proved {
				share, floor = j.ProvedShare(i), max(floor, elements.Largest(d.X))
			}
			s.allowed = func(i int) float64 { return share * (math.Abs(d.X[i]) + floor) }
		}
		if s.excuse(); len(s.left) > 0 {
			suspects = append(suspects, s)
		}
	}
	if !j.Strict {
		suspects = j.shake(suspects)
		j.shakeRival(suspects)
	}
	for _, s := range suspects {
		if len(s.left) > 0 {
			failed = append(failed, s.output)
		}
	}
	slices.Sort(failed)
	return failed
}

// cancelled returns the size of the terms that a small element may be the remainder of: the median of
// the elements that differ, as those that a mask made huge do not. Chance leaves the least of n such
// remainders near 1/n of that. One far smaller has a scale of its own, which the others must not hide.
func cancelled(d elements.Diff) float64 {
	const luck = 8
	least := math.Inf(1)
	for _, i := range d.Places {
		if x := math.Abs(d.X[i]); x > 0 && x < least {
			least = x
		}
	}
	return min(elements.Median(d.X, d.Places), luck*least*float64(len(d.Places)))
}

// excuse drops the places that are within the allowance, and counts those that are far outside it.
func (s *suspect) excuse() (far int) {
	const (
		margin     = 4   // times what an element moved
		farOutside = 100 // times its allowance
		kin        = 64  // times what it moved, the most that it borrows from the median element
	)
	discrete, floor := !elements.Rounds(s.A.DType()), 0.0
	if s.moved != nil {
		floor = elements.Median(s.moved, s.Places)
	}
	s.left = slices.DeleteFunc(s.left, func(i int) bool {
		if discrete {
			return s.moved != nil && s.moved[i] > 0 && (s.jumps || math.Abs(s.X[i]-s.Y[i]) <= farOutside*s.moved[i])
		}
		d, allowed := math.Abs(s.X[i]-s.Y[i]), s.allowed(i)
		if s.moved != nil && s.moved[i] > 0 {
			allowed += margin * (s.moved[i] + min(floor, kin*s.moved[i])) // few trials may all move it little
		} else if s.moved != nil {
			allowed += margin * floor // it lies on the flat side of a kink
		}
		if !elements.Finite(d) || d > farOutside*allowed {
			far++
		}
		return elements.Finite(d) && d <= allowed
	})
	return far
}
