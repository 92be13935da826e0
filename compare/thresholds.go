package compare

import (
	"math"
	"slices"

	"github.com/onnxsplit/onnxsplit/compare/internal/generate"
	"github.com/onnxsplit/onnxsplit/compare/internal/thresholds"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
)

// threshold is a thresholds.Threshold with the side of the region that has it.
type threshold struct {
	thresholds.Threshold
	side   *side
	shared bool // the other side has one like it
}

// far is the magnitude that normally distributed values seldom pass, so a level beyond it has to be aimed at.
const far = 3

func (t threshold) isFar() bool {
	return slices.ContainsFunc(t.Levels, func(level float64) bool { return math.Abs(level) > far })
}

func (s *search) findThresholds() (all []threshold) {
	sides := []*side{&s.region.a, &s.region.b}
	sets := []thresholds.Set{thresholds.Find(s.runner, sides[0].Graph, s.given), thresholds.Find(s.runner, sides[1].Graph, s.given)}
	for i, set := range sets {
		for _, t := range set.All {
			all = append(all, threshold{t, sides[i], sets[1-i].Has(t)})
		}
	}
	return all
}

// atThresholds returns recipes with operands at each threshold, next to it and well past it.
func (s *search) atThresholds() (recipes []recipe) {
	const mostNew, mostShared = 32, 6
	for _, level := range s.levels(mostNew, func(t threshold) bool { return !t.shared }) {
		recipes = append(recipes, s.around(level)...)
	}
	for _, level := range s.levels(mostShared, func(t threshold) bool { return t.shared }) {
		recipes = append(recipes, s.around(level)...)
	}
	return recipes
}

func (s *search) around(c float64) []recipe {
	below := exclusion{Range: Range{Lo: -c / 2, Hi: c / 2}, of: floats}
	if !slices.ContainsFunc(s.thresholds, func(t threshold) bool {
		return !t.Integer && (slices.Contains(t.Levels, c) || slices.Contains(t.Levels, -c))
	}) {
		below = exclusion{Range: Range{Hi: math.Ceil(c - 1)}, of: integers}
	}
	recipes := s.aim("with values at and around "+number(c), below, c, 2*c, -c, -2*c, c+1, c-1, 16*c)
	if c < 1 { // alone, as numbers near 1 would hide them
		recipes = append(recipes, s.aim("with values under "+number(c), exclusion{Range: Range{Lo: 2 * c, Hi: usualValue}, of: floats}, c/2, -c/2)...)
	}
	if c > far && len(s.region.operands) > 1 { // marks are the same in each, and it may be their difference that counts
		recipes = append(recipes, s.base.onRung(generate.Style{Scale: 4 * c}))
	}
	return recipes
}

// levels returns the largest magnitudes among the levels of some thresholds that are worth a trial: those
// that usual values do not pass, and those that an operand can meet exactly.
func (s *search) levels(most int, wanted func(threshold) bool) (levels []float64) {
	const squarable = 1e18
	for _, t := range s.thresholds {
		if !wanted(t) {
			continue
		}
		exact := t.Hard && t.Input != nil
		for _, level := range t.Levels {
			if level = math.Abs(level); level > 0 && level < squarable && (level > far || exact) {
				levels = append(levels, level)
			}
		}
	}
	slices.Sort(levels)
	levels = slices.Compact(levels)
	return levels[max(len(levels)-most, 0):]
}

// crossThresholds looks for operands that take each threshold to both of its sides, whatever lies
// before it, and tests the region on those. A hard one that it cannot reach leaves the region in doubt,
// unless the other side accounts for it, or it is out of reach.
func (s *search) crossThresholds() {
	if s.done() || s.region.a.any(ops.IsDecoder) { // a beam search is tested by its labels
		return
	}
	missed := slices.Concat(s.cross(&s.region.a), s.cross(&s.region.b))
	for _, t := range missed {
		alike := slices.ContainsFunc(missed, func(u threshold) bool { return u.side != t.side && u.Like(t.Threshold) })
		accounted := t.shared && (alike || s.options.split || s.region.origin.Complete())
		if !t.Hard || accounted || t.Integer && t.Input != nil && s.looksUp || s.staysOff(t) { // an index has to stay within its table
			continue
		}
		s.doubt(t.side, t.Node, nil, "%v changes its behaviour at %v, which no input that was tried reaches", t.Node, t.Bound)
	}
}

// staysOff reports whether the operand of a threshold is sure to keep to one side of it, unless the sizes take it across.
func (s *search) staysOff(t threshold) bool {
	n, at := t.side.original(t.Node), slices.Index(t.Node.Inputs(), t.Operand)
	if n == t.Node || at < 0 {
		return false
	}
	within := s.bounds(n.Input(at))
	return s.followsFromSizes(n.Input(at)) || within.Hi < t.Bound || within.Lo > t.Bound || ops.Has(n, ops.Clamps) && (within.Hi == t.Bound || within.Lo == t.Bound)
}

// followsFromSizes reports whether a value reads no input but those whose range is a single number.
func (s *sides) followsFromSizes(v *ir.Value) bool {
	for read := range ir.Needed([]*ir.Value{v}, func(v *ir.Value) bool { return ops.Has(v.Producer(), ops.ReadsShape) }) {
		if r, ranged := s.options.Ranges[read.Name]; read.Producer() == nil && read.Constant() == nil && (!ranged || r.Lo < r.Hi) {
			return false
		}
	}
	return len(s.options.Ranges) > 0
}

// worthCrossing leaves out what a sweep has settled, and near thresholds that both sides have, if those are soft.
func (s *search) worthCrossing(t threshold) bool {
	if t.Integer && t.Input != nil && len(s.swept) > 0 {
		return false
	}
	return !t.shared || t.isFar() || t.Hard
}

// cross returns the thresholds of one side that it did not reach.
func (s *search) cross(of *side) (missed []threshold) {
	var watched []threshold
	var plain []thresholds.Threshold
	for _, t := range s.thresholds {
		switch {
		case t.side != of || !s.worthCrossing(t):
		case t.Node.Graph() == of.Graph && t.Operand.Graph() == of.Graph:
			watched, plain = append(watched, t), append(plain, t.Threshold)
		case !t.shared && t.isFar(): // a subgraph cannot be watched
			missed = append(missed, t)
		}
	}
	if len(watched) == 0 {
		return missed
	}
	reach := thresholds.NewReach(s.runner, plain)
	reach.Try(s.usual)
	for _, style := range reach.Styles() {
		if reach.Done() || s.done() {
			break
		}
		made := s.base.onRung(style)
		if made.Sample, made.Mask = style.Sample, ""; style.Marks != nil {
			made.without = exclusion{}
		}
		if reach.Try(s.generate(made, s.given)) {
			if s.try(made); made.Marks == nil { // just past a kink, little has changed yet
				s.try(made.onRung(generate.Style{Scale: 4 * made.Scale, Shift: 4 * made.Shift}))
			}
		}
	}
	for i, t := range watched {
		if reach.Missed(i) {
			missed = append(missed, t)
		}
	}
	return missed
}

// original returns the node that n is a copy of, or n itself if that lies in a subgraph.
func (s side) original(n *ir.Node) *ir.Node {
	if at := slices.Index(s.Nodes, n); at >= 0 {
		return s.nodes[at]
	}
	return n
}
