package compare

import (
	"maps"
	"slices"

	"github.com/onnxsplit/onnxsplit/compare/internal/discrete"
	"github.com/onnxsplit/onnxsplit/compare/internal/elements"
	"github.com/onnxsplit/onnxsplit/compare/internal/eval"
	"github.com/onnxsplit/onnxsplit/compare/internal/generate"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// sizes returns facts with constant shapes for the operands, from facts about the first graph. It returns
// nil if the region accepts no sizes.
func (r *region) sizes(facts *ops.Facts) map[string]ops.Fact {
	sizing := r.sizing(facts)
	chosen, err := sizing.Search(smallSizes)
	if err != nil {
		return nil
	}
	given := sizing.Facts(chosen)
	r.lengthenDecoder(given)
	return given
}

// sizing returns the operands' sizes that facts about the first graph leave open, as where they depend on data.
func (r *region) sizing(facts *ops.Facts) *generate.Sizing {
	var operands []ops.Fact
	for _, v := range r.operands {
		fact := facts.Of(v)
		if fact.Kind == ir.Tensor && fact.DType == tensor.Undefined { // it comes from an operator that is not known
			fact.DType = r.floatType()
		}
		if fact.Kind == ir.Tensor && fact.Shape == nil {
			fact.Shape = ir.UnknownShape(2)
		}
		operands = append(operands, fact)
	}
	return generate.SizingOf(r.a.Graph, operands)
}

// floatType returns that of the region's first floating weight, or float32.
func (r *region) floatType() tensor.DType {
	for _, v := range r.a.Initializers {
		if elements.Rounds(v.Weight.DType()) {
			return v.Weight.DType()
		}
	}
	return tensor.Float32
}

// lengthenDecoder gives a region that is one CTC decoder sizes at which it can go wrong, as far as the
// first graph leaves them open: steps enough for labels to merge, drop out and come back, and entries
// for every part. A speech model's own small inputs often make a single step.
func (r *region) lengthenDecoder(given map[string]ops.Fact) {
	const steps, entriesPerPart = 48, 3
	if len(r.a.Nodes) != 1 || !ops.IsDecoder(r.a.Nodes[0]) || !slices.Equal(r.a.Nodes[0].Inputs(), r.a.Inputs) {
		return
	}
	general := r.al.facts(r.al.a)
	logProbs, lengths := given[r.a.Inputs[0].Name].Type, given[r.a.Inputs[1].Name].Type
	open, entries := general.Of(r.operands[0]).Shape, general.Of(r.operands[1]).Shape
	if len(logProbs.Shape) != 3 || open == nil || entries == nil {
		return
	}
	if !open[0].IsConst() {
		logProbs.Shape = logProbs.Shape.With(0, ir.Const(steps))
	}
	if !open[1].IsConst() && !entries[0].IsConst() {
		parts := slices.DeleteFunc(slices.Clone(r.b.Nodes), func(n *ir.Node) bool { return !n.Is("Loop") && !ops.IsDecoder(n) })
		lengths.Shape = ir.ShapeOf(1 + entriesPerPart*len(parts))
		logProbs.Shape = logProbs.Shape.With(1, lengths.Shape[0])
	}
	given[r.a.Inputs[0].Name], given[r.a.Inputs[1].Name] = ops.Fact{Type: logProbs}, ops.Fact{Type: lengths}
}

// declared returns facts for the operands in terms of the model's open sizes.
func (r *region) declared() map[string]ops.Fact {
	given := map[string]ops.Fact{}
	for _, v := range r.operands {
		given[r.al.inputName(v)] = r.al.facts(r.al.a).Of(v)
	}
	return given
}

// shrunk returns the operands with as many of their large sizes cut down as both sides allow, or nil if the
// region is cheap as it is.
func (r *region) shrunk(given map[string]ops.Fact) (small map[string]ops.Fact) {
	const few = 8
	if facts, _ := ops.Infer(r.a.Graph, given); eval.Cost(r.a.Graph, facts) < cheap/16 {
		return nil
	}
	var large []int
	for _, fact := range given {
		sizes, _ := fact.Shape.Ints()
		large = append(large, slices.DeleteFunc(sizes, func(size int) bool { return size <= few })...)
	}
	for _, size := range slices.Compact(slices.Sorted(slices.Values(large))) {
		next := maps.Clone(given)
		for name, fact := range next {
			for axis, d := range fact.Shape {
				if d == ir.Const(size) && fact.Value == nil {
					fact.Shape = fact.Shape.With(axis, ir.Const(few))
				}
			}
			next[name] = fact
		}
		_, errA := ops.Infer(r.a.Graph, next)
		if _, errB := ops.Infer(r.b.Graph, next); errA == nil && errB == nil {
			given, small = next, next
		}
	}
	return small
}

// widened returns the region with the nodes in front of it that restrict its operands. Those are then as
// the first graph can make them: masks and positions follow from the model's inputs, a Relu's result has no
// sign, and a value that one side reads and the other computes is the same for both.
func (c *check) widened(r *region) *region {
	s := r.scope
	s.derived, s.drawn = map[*ir.Value]bool{}, map[*ir.Value]bool{}
	for _, v := range r.operands {
		nodes := r.makersOf(v, len(r.a.nodes)+16, func(read *ir.Value) bool { return slices.Contains(r.operands, read) })
		if nodes == nil && c.sources().discrete[v] {
			nodes = r.makersOf(v, 512, func(read *ir.Value) bool { return read.Producer() == nil || c.isShape(read) })
		}
		if nodes == nil {
			nodes = r.restricting(v)
		}
		for _, n := range nodes {
			for _, made := range n.Outputs() {
				s.derived[made] = true
			}
			for _, read := range c.All(n.Reads()) {
				s.drawn[read] = c.varies[read] && !slices.Contains(r.a.nodes, read.Producer()) && !slices.Contains(r.b.nodes, read.Producer())
			}
		}
	}
	if len(s.derived) == 0 {
		return r
	}
	return s.cut(r.pairs)
}

// isShape reports whether inference gives the content of a value at any sizes.
func (al *alignment) isShape(v *ir.Value) bool {
	fact := al.facts(al.a).Of(v)
	return fact.Elems != nil || fact.Value != nil || ops.Has(v.Producer(), ops.ReadsShape)
}

// makersOf returns the nodes that make an operand from weights and from values that are given. It returns nil if
// they need another input, or are too many.
func (r *region) makersOf(v *ir.Value, most int, given func(*ir.Value) bool) []*ir.Node {
	if r.al.isShape(v) {
		return nil
	}
	nodes := []*ir.Node{v.Producer()}
	for i := 0; i < len(nodes); i++ {
		if nodes[i] == nil || len(nodes) > most || ops.Random(nodes[i]) {
			return nil
		}
		for _, read := range r.al.All(nodes[i].Reads()) {
			if r.al.varies[read] && !given(read) && !r.al.isShape(read) && !slices.Contains(nodes, read.Producer()) {
				nodes = append(nodes, read.Producer())
			}
		}
	}
	return nodes
}

// restricting returns the nodes from an operand back to one that limits its sign, range or precision, if only
// data is moved in between.
func (r *region) restricting(v *ir.Value) (nodes []*ir.Node) {
	const limits = ops.Converts | ops.NonNegative | ops.Clamps | ops.Rounds | ops.Saturates
	for n := v.Producer(); ops.Has(n, limits|ops.Selects|ops.Pools) && !r.al.isShape(v); n = r.al.Of(n.Input(0)).Producer() {
		if nodes = append(nodes, n); ops.Has(n, limits) {
			return nodes
		}
	}
	return nil
}

// sources says which of the model's inputs each value of the first graph depends on.
type sources struct {
	discrete  map[*ir.Value]bool
	bySizes   map[*ir.Value]bool // on the content of none
	bounded   map[*ir.Value]bool // on the content of one that has a range, other than a mask
	unbounded map[*ir.Value]bool // on that of floats that have none
}

func (s *sides) findSources() sources {
	from := sources{discrete.Values(s.a, s.facts(s.a)), map[*ir.Value]bool{}, map[*ir.Value]bool{}, map[*ir.Value]bool{}}
	for _, v := range s.a.Required() {
		_, ranged := s.options.Ranges[v.Name]
		kind := s.inputKind(v)
		from.bounded[v], from.unbounded[v] = ranged && kind != masks, !ranged && kind == floats
	}
	for _, n := range s.a.Nodes {
		reads := n.Reads()
		for _, v := range n.Outputs() {
			from.bySizes[v] = ops.Has(n, ops.ReadsShape) ||
				!ops.Random(n) && !slices.ContainsFunc(reads, func(v *ir.Value) bool { return v.Constant() == nil && !from.bySizes[v] })
			for _, depends := range []map[*ir.Value]bool{from.bounded, from.unbounded} {
				depends[v] = !ops.Has(n, ops.ReadsShape) && slices.ContainsFunc(reads, func(v *ir.Value) bool { return depends[v] })
			}
		}
	}
	return from
}

func (s sources) within(v *ir.Value) bool { return s.bounded[v] && !s.unbounded[v] }

// setRanges gives each search the ranges of its operands. An input has the caller's, or that of a table which it
// indexes elsewhere. A value that follows from bounded inputs has what it was at the ends of their ranges.
func (c *check) setRanges(searches []*search) {
	ranges, tables := map[*ir.Value]Range{}, map[*ir.Value]Range{}
	var inner []*ir.Value
	for _, s := range searches {
		for _, v := range slices.Concat(s.region.operands, s.changed.operands) {
			if r, ranged := c.options.Ranges[v.Name]; ranged && v.Producer() == nil {
				ranges[v] = r
			} else if c.sources().within(v) && v.Producer() != nil {
				inner = append(inner, v)
			}
		}
	}
	watched := c.runner.Watch(c.a, distinct(inner), func(v *ir.Value, value tensor.Value) error {
		if t := elements.Flatten(value); t.Len() > 0 && (t.DType().IsFloat() || t.DType().IsInt()) {
			lo, hi := elements.Extremes(t)
			if r, seen := ranges[v]; seen {
				lo, hi = min(lo, r.Lo), max(hi, r.Hi)
			}
			if elements.Finite(hi - lo) {
				ranges[v] = Range{Lo: lo, Hi: hi}
			}
		}
		return nil
	})
	const beyond = 0x1p100 // any range, so that values go to its ends
	for _, style := range []generate.Style{{Scale: 1}, {Scale: beyond}, {Scale: 1, Shift: beyond}, {Scale: 1, Shift: -beyond}} {
		if style.Sample = 1; len(inner) > 0 {
			c.generate(recipe{Style: style}, nil, watched)
		}
	}
	for _, l := range generate.Lookups(c.a, c.facts(c.a)) {
		tables[l.Input] = Range{Hi: max(tables[l.Input].Hi, float64(l.Rows-1))}
	}
	for _, s := range searches {
		s.ranges = map[string]Range{}
		facts, _ := ops.Infer(s.region.a.Graph, s.region.declared())
		own := generate.Lookups(s.region.a.Graph, facts)
		for _, v := range slices.Concat(s.region.operands, s.changed.operands) {
			name := c.inputName(v)
			if r, ok := ranges[v]; ok {
				s.ranges[name] = r
			} else if r, ok := tables[v]; ok && c.inputKind(v) != masks && !slices.ContainsFunc(own, func(l *generate.Lookup) bool { return l.Input.Name == name }) {
				s.ranges[name] = r
			}
		}
	}
}
