package thresholds

import (
	"math"
	"slices"

	"github.com/onnxsplit/onnxsplit/compare/internal/elements"
	"github.com/onnxsplit/onnxsplit/compare/internal/eval"
	"github.com/onnxsplit/onnxsplit/compare/internal/generate"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// Reach records on which sides of some thresholds the runs of their graph have been.
type Reach struct {
	watched  []Threshold
	seen     []sides
	operands eval.Program
}

type sides struct{ below, at, above bool }

// with adds the sides that the elements of t lie on.
func (s sides) with(t *tensor.Tensor, of Threshold) sides {
	if least, greatest := elements.Extremes(t); !math.IsNaN(least) {
		s.below, s.above = s.below || least < of.Bound, s.above || greatest > of.Bound
		s.at = s.at || least == of.Bound || greatest == of.Bound
		// Only an Equal asks whether an element between those two is at its bound.
		if !of.Node.Is("Equal") {
			return s
		}
	}
	elements.InBlocks(nil, t, func(_ int, block []float64) {
		for _, x := range block {
			s = sides{s.below || x < of.Bound, s.at || x == of.Bound, s.above || x > of.Bound}
		}
	})
	return s
}

// NewReach watches thresholds of one graph that are not in a subgraph.
func NewReach(runner eval.Runner, watched []Threshold) *Reach {
	var operands []*ir.Value
	for _, t := range watched {
		operands = append(operands, t.Operand)
	}
	return &Reach{watched, make([]sides, len(watched)), runner.Compile(eval.Cone(operands, nil))}
}

// Try runs the graph as far as the thresholds, and reports whether that reached a new side of one.
func (r *Reach) Try(feed eval.Feed) (news bool) {
	operands, _ := r.operands(feed) // a graph that refuses the feed reaches nothing
	for i, operand := range operands {
		if r.crossed(i) {
			continue
		}
		seen := r.seen[i].with(elements.Flatten(operand), r.watched[i])
		news, r.seen[i] = news || seen != r.seen[i], seen
	}
	return news
}

// Styles returns inputs that may cross the thresholds that are left: their levels throughout, zeros, tiny
// values, and ever larger ones of both signs and of one.
func (r *Reach) Styles() (styles []generate.Style) {
	const mostLevels, steps, growth = 16, 20, 4
	var levels []float64
	for i, t := range r.watched {
		if !r.crossed(i) {
			levels = append(levels, t.Levels...)
		}
	}
	levels = slices.Compact(levels)
	for _, level := range append(levels[:min(len(levels), mostLevels)], 0) {
		for _, times := range []float64{1, 2, -2} {
			styles = append(styles, generate.Style{Scale: 1, Marks: []float64{times * level}})
		}
	}
	styles = append(styles, generate.Style{Scale: 0x1p-10}, generate.Style{Scale: 0x1p-20})
	for step, scale := 0, 1.0; step <= steps; step, scale = step+1, scale*growth {
		shift := []float64{0, 4, -4}[step%3] // in standard deviations
		styles = append(styles, generate.Style{Sample: step, Scale: scale, Shift: shift * scale})
	}
	return styles
}

// crossed reports whether the node of a threshold has given both of its answers.
func (r *Reach) crossed(i int) bool {
	seen := r.seen[i]
	if r.watched[i].Node.Is("Equal") {
		return seen.at && (seen.below || seen.above)
	}
	return seen.below && seen.above
}

// Done reports whether every threshold has been crossed.
func (r *Reach) Done() bool {
	return !slices.ContainsFunc(elements.Positions(len(r.watched)), func(i int) bool { return !r.crossed(i) })
}

// Missed reports whether a threshold was neither crossed nor touched, as a Sigmoid touches 1.
func (r *Reach) Missed(i int) bool { return !r.crossed(i) && !r.seen[i].at }
