package discrete

import (
	"math"
	"slices"
	"strings"

	"github.com/onnxsplit/onnxsplit/compare/internal/elements"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
)

// LargestLimit is the largest constant that is taken for one. Exporters write larger ones for "to the end".
const LargestLimit = 1 << 24

// Limit is a constant that a node holds a size or a position against: a window, a bound, the rows of a table.
type Limit struct {
	Node *ir.Node
	At   int

	InFirst  bool // of two graphs
	OneSided bool // the other has none like it

	counts []*ir.Value // whose content, if that is small, or else whose length grows towards it
	axes   []int       // of those that count, or nil for all
}

// limitsOf finds those of g, from facts in terms of its open sizes.
func limitsOf(g *ir.Graph, facts *ops.Facts, discrete map[*ir.Value]bool) (limits []Limit) {
	const usual, short = 3, 4
	counts := countsOf(g, facts, discrete)
	for n := range g.AllNodes() {
		add := func(at float64, axes []int, counts ...*ir.Value) {
			if at = math.Abs(at); at > usual && at <= LargestLimit && len(counts) > 0 {
				limits = append(limits, Limit{Node: n, At: int(at), counts: counts, axes: axes})
			}
		}
		var constants []float64
		for _, v := range n.Inputs() {
			if known := facts.Of(v).Value; known != nil && known.Len() <= short {
				constants = append(constants, elements.Floats(elements.Flatten(known))...)
			}
		}
		counting := slices.DeleteFunc(slices.Clone(n.Inputs()), func(v *ir.Value) bool { return !counts[v] })
		in, out := facts.Of(n.Input(0)).Shape, facts.Of(n.Output(0)).Shape
		switch {
		case n.Is("Slice", "Trilu", "TopK") && len(in) == len(out):
			for _, name := range []string{"starts", "ends"} {
				for _, bound := range ir.AttrOr[[]int](n, name, nil) {
					constants = append(constants, float64(bound))
				}
			}
			for axis, d := range in {
				if rows, fixed := d.Int(); fixed && !out[axis].IsConst() {
					add(float64(rows), nil, counting...)
				} else if !fixed && (!d.Same(out[axis]) || n.Is("Trilu") && axis >= len(in)-2) {
					for _, c := range constants {
						add(c, []int{axis}, n.Input(0))
					}
				}
			}
		case n.Is("Gather"):
			if axis := ir.AttrOr(n, "axis", 0); counts[n.Input(1)] && axis >= 0 && axis < len(in) {
				rows, _ := in[axis].Int()
				add(float64(rows), nil, n.Input(1))
			}
		case ops.Has(n, ops.Compares) || n.Is("Add", "Sub", "Div"):
			for _, c := range append(constants, ops.Bounds(n)...) {
				if c == math.Trunc(c) || ops.Has(n, ops.Compares) {
					add(c, nil, counting...)
				}
			}
		}
		for _, a := range n.Attrs {
			if size, ok := a.Value.(int); ok && strings.Contains(a.Name, "window") && len(in) > 1 {
				add(float64(size), elements.Positions(len(in))[1:], n.Input(0))
			}
		}
	}
	return limits
}

// countsOf returns the values whose elements grow with sizes, as those of a Range do and those of a mask do not.
func countsOf(g *ir.Graph, facts *ops.Facts, discrete map[*ir.Value]bool) map[*ir.Value]bool {
	counts, drawn := map[*ir.Value]bool{}, map[*ir.Value]bool{} // the latter hold nothing but elements of an input
	for _, v := range g.Inputs {
		counts[v], drawn[v] = facts.Of(v).Elems != nil, true
	}
	for n := range g.AllNodes() {
		operands := n.Inputs()
		switch {
		case n.Is("Slice") && facts.Of(n.Input(0)).DType.IsInt() && !drawn[n.Input(0)]: // a table of positions, cut to a length
		case n.Is("Where"):
			operands = operands[1:]
		case n.Is("ConstantOfShape"), ops.Has(n, ops.Compares) && !ops.Has(n, ops.Elementwise|ops.Clamps):
			operands = nil
		case ops.Has(n, ops.Selects) && !n.Is("Concat"):
			operands = operands[:1]
		}
		grows := ops.Has(n, ops.ReadsShape) || n.Is("CumSum", "ReduceSum", "NonZero") || slices.ContainsFunc(operands, func(v *ir.Value) bool { return counts[v] })
		for _, v := range n.Outputs() {
			counts[v] = grows && discrete[v]
			drawn[v] = drawn[n.Input(0)] && ops.Has(n, ops.Selects|ops.Converts) && !n.Is("Concat")
		}
	}
	return counts
}

// Passed returns the steps from some sizes at which a count reaches the limit and passes it. It takes the facts
// there, and so many steps further.
func (l Limit) Passed(before, after *ops.Facts, apart int) (steps []int) {
	for _, v := range l.counts {
		from, to := l.measure(before.Of(v)), l.measure(after.Of(v))
		if len(from) != len(to) { // it has outgrown what inference follows
			from, to = l.measure(ops.Fact{Type: before.Of(v).Type}), l.measure(ops.Fact{Type: after.Of(v).Type})
		}
		for i := range min(len(from), len(to)) {
			for past := 0; past <= 2 && to[i] > from[i]; past++ { // a position is one less than the length that has it
				steps = append(steps, int(math.Ceil((float64(l.At+past)-from[i])*float64(apart)/(to[i]-from[i]))))
			}
		}
	}
	return steps
}

func (l Limit) measure(fact ops.Fact) (numbers []float64) {
	const longestShape = 8
	for axis, d := range fact.Shape {
		if size, _ := d.Int(); l.axes == nil || slices.Contains(l.axes, axis) {
			numbers = append(numbers, float64(size))
		}
	}
	if fact.Value != nil && fact.Value.Len() <= longestShape && l.axes == nil {
		numbers = append(numbers, elements.Floats(elements.Flatten(fact.Value))...)
	}
	return numbers
}
