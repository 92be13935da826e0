package compare

import (
	"math"
	"slices"
	"strings"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// compares reports whether a node's result turns on which of its operands is the greater.
func compares(n *ir.Node) bool {
	return n.Is("Clip", "Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Max", "Min", "Mod")
}

// breaks reports whether a node has a step or a kink, which random values may never meet.
func breaks(n *ir.Node) bool {
	return compares(n) || n.Is("ArgMax", "ArgMin", "Ceil", "Floor", "Hardmax", "Relu", "Round", "Shrink", "Sign", "ThresholdedRelu", "TopK")
}

// guardsZero reports whether a node is one that an epsilon usually goes with.
func guardsZero(n *ir.Node) bool {
	return n.Is("Log", "ReduceL2", "Sqrt") || strings.HasSuffix(n.Op, "Normalization") && !n.Is("BatchNormalization")
}

// rare returns styles that aim at what the region's own text singles out: its bounds, ties, an
// epsilon, NaN, the limits of a narrower type, and sizes. given are the facts of its operands.
func (r *region) rare(given map[string]ops.Fact) (styles []style) {
	const few = 8 // random values, which may all have one sign
	nodes := slices.AppendSeq(slices.Collect(r.a.AllNodes()), r.b.AllNodes())
	has := func(names ...string) bool {
		return slices.ContainsFunc(nodes, func(n *ir.Node) bool { return n.Is(names...) })
	}
	room, integers, integerInputs := math.MaxInt32, false, false
	for i, v := range r.operands {
		if fact := given[r.a.Inputs[i].Name]; fact.Value == nil {
			if size, ok := fact.Shape.Count().Int(); ok && size > 0 && fact.DType != tensor.Bool {
				room = min(room, size)
			}
			integers, integerInputs = integers || fact.DType.IsInt(), integerInputs || fact.DType.IsInt() && v.Producer() == nil
		}
	}
	aim := func(marks ...float64) {
		for at := 0; at < len(marks); at += room { // each comes to lie in the smallest operand too
			styles = append(styles, style{sample: 1, scale: 1, marks: slices.Concat(marks[at:], marks[:at])})
		}
	}
	if integers || room < few || slices.ContainsFunc(nodes, breaks) {
		aim(0, -1, 2.5, 1, 2.5, -3, 0.5) // the largest is there twice
	}
	for _, c := range thresholds(nodes) {
		aim(c, 2*c, -c, -2*c, c+1, c-1, 16*c)
	}
	if has("IsInf", "IsNaN") {
		aim(math.NaN(), 1, math.Inf(1), math.Inf(-1), -1)
	}
	if integerInputs && has("Cast") {
		aim(1<<53, 1<<24+1, 1<<16+1)
	}
	if slices.ContainsFunc(nodes, guardsZero) {
		styles = append(styles, style{scale: 1.0 / 1024})
	}
	for _, size := range r.rareSizes() {
		styles = append(styles, style{scale: 1, sizes: start{batch: 1, length: size}}, style{scale: 1, sizes: start{batch: size, length: 3}})
	}
	return styles
}

// thresholds returns the largest of the numbers that may place a step or a kink of the nodes.
func thresholds(nodes []*ir.Node) (found []float64) {
	const most, squarable = 6, 1e18
	if !slices.ContainsFunc(nodes, breaks) {
		return nil
	}
	for _, n := range nodes {
		if compares(n) || n.Is("Add", "Cast", "Sub") {
			found = append(found, scalars(n)...)
		}
		for _, a := range n.Attrs {
			if x, ok := a.Value.(float32); ok && breaks(n) {
				found = append(found, float64(x))
			}
		}
	}
	for i, x := range found {
		found[i] = math.Abs(x)
	}
	found = slices.DeleteFunc(found, func(x float64) bool { return !(x > 0 && x < squarable) })
	slices.Sort(found)
	found = slices.Compact(found)
	return found[max(len(found)-most, 0):]
}

// scalars returns the elements of the node's very small constant operands.
func scalars(n *ir.Node) (found []float64) {
	const small = 4
	for _, v := range n.Inputs() {
		if v != nil && v.Constant() != nil && v.Constant().Len() <= small {
			found = append(found, numbers(flatten(v.Constant().Load()))...)
		}
	}
	return found
}

// rareSizes returns the sizes that just pass the bounds of both sides.
func (r *region) rareSizes() (sizes []int) {
	const largest = 1 << 16
	for _, n := range slices.Concat(r.a.nodes, r.b.nodes) {
		if !compares(n) && !n.Is("Slice") {
			continue
		}
		facts, factsB := r.facts()
		if n.Graph() != r.sides.a {
			facts = factsB
		}
		for _, size := range sizesPast(n, facts, r.shards.unknown) {
			if size > 3 && size <= largest {
				sizes = append(sizes, int(size))
			}
		}
	}
	slices.Sort(sizes)
	return slices.Compact(sizes)
}

// sizesPast returns the sizes at which a node first cuts an open size short, or finds a size or a position
// to be over a constant. With tables, they include that at which it reads a table of positions to its end.
func sizesPast(n *ir.Node, facts *ops.Facts, tables bool) (sizes []float64) {
	in, out := facts.Of(n.Input(0)).Shape, facts.Of(n.Output(0)).Shape
	isSize := func(v *ir.Value) bool {
		return v != nil && v.Constant() == nil && (facts.Of(v).Elems != nil || v.Producer().Is("Range"))
	}
	uncut := func(in, out ir.Dim) bool { return in.IsConst() || in.Same(out) }
	if compares(n) && slices.ContainsFunc(n.Inputs(), isSize) || n.Is("Slice") && !slices.EqualFunc(in, out, uncut) {
		for _, x := range scalars(n) {
			sizes = append(sizes, math.Abs(x)+1, math.Abs(x)+2) // positions count from 0
		}
	}
	if _, fixed := out.Ints(); tables && !fixed && n.Is("Slice") {
		for _, d := range in {
			if rows, ok := d.Int(); ok && !slices.Contains(out, d) {
				sizes = append(sizes, float64(rows))
			}
		}
	}
	return sizes
}

// factsAt returns the first graph's facts at some sizes, or nil if it refuses them or grows too large.
func (p *probes) factsAt(from start) *ops.Facts {
	const mostElements = 1 << 25
	if facts, ok := p.sized[from]; ok {
		return facts
	}
	s, _ := newSizing(p.a, nil, nil)
	at := s.try(s.first(from))
	for v := range p.a.Values() {
		if size, _ := at.facts.Of(v).Shape.Count().Int(); at.err != nil || size > mostElements && p.varies[v] {
			at.facts = nil
			break
		}
	}
	p.sized[from] = at.facts
	return at.facts
}

// harmless leaves out the large marks, if the values of its inputs decide how long g runs or how much
// it makes.
func harmless(marks []float64, g *ir.Graph, facts *ops.Facts) []float64 {
	const largest = 256
	for n := range g.AllNodes() {
		if _, sized := facts.Of(n.Output(0)).Shape.Ints(); !sized || n.Is("Loop") {
			return slices.DeleteFunc(slices.Clone(marks), func(x float64) bool { return math.Abs(x) > largest })
		}
	}
	return marks
}
