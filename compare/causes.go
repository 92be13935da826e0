package compare

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// cause is a difference in the text of the graphs.
type cause struct {
	kind kind
	a, b *ir.Node // either may be nil
	text string

	weights pair  // that differ, if that is the cause
	index   []int // of the worst element in the first

	branches []*ir.Graph // of the first graph's If nodes, that it lies in
}

type kind int

const (
	damaged   kind = iota // a few elements of a weight: no rewrite does that
	edited                // a number, or much of a weight: another edit may make up for it
	respelled             // an axis, a shape, an omitted attribute: only running can tell
	rewired               // operators or edges
)

// explainer walks back through both graphs in step, for as long as they are built alike.
type explainer struct {
	*alignment
	causes []cause
	work   []twoNodes
	seen   map[[2]*ir.Node]bool
}

type twoNodes struct {
	a, b     *ir.Node
	branches []*ir.Graph
}

// explain returns what differs behind the pairs of a region, the gravest and earliest first.
func (al *alignment) explain(pairs []pair, damage []cause) []cause {
	e := &explainer{alignment: al, seen: map[[2]*ir.Node]bool{}}
	for _, p := range pairs {
		if p.a.Producer() != nil && p.b.Producer() != nil && p.b.Graph() == al.b {
			e.push(twoNodes{a: p.a.Producer(), b: p.b.Producer()})
		} else {
			e.values(twoNodes{a: p.a.Producer(), b: p.b.Producer()}, p.a, p.b, "the result")
		}
	}
	for i := 0; i < len(e.work); i++ {
		e.nodes(e.work[i])
	}
	slices.Reverse(e.causes)
	for _, d := range damage {
		if !slices.ContainsFunc(e.causes, func(c cause) bool { return c.weights.b == d.weights.b && c.kind == damaged }) {
			e.causes = append(e.causes, d)
		}
	}
	slices.SortStableFunc(e.causes, func(x, y cause) int { return cmp.Compare(min(x.kind, edited), min(y.kind, edited)) })
	return e.causes
}

func (e *explainer) push(at twoNodes) {
	if key := [2]*ir.Node{at.a, at.b}; !e.seen[key] {
		e.seen[key], e.work = true, append(e.work, at)
	}
}

func (e *explainer) add(at twoNodes, k kind, format string, args ...any) *cause {
	e.causes = append(e.causes, cause{kind: k, a: at.a, b: at.b, branches: at.branches, text: fmt.Sprintf(format, args...)})
	return &e.causes[len(e.causes)-1]
}

func (e *explainer) nodes(at twoNodes) {
	a, b := at.a, at.b
	if !sameOperator(a, b) {
		e.add(at, rewired, "%s became %s", a.OpName(), b.OpName())
		return
	}
	if a.Opset != b.Opset {
		e.add(at, respelled, "opset %d became %d", a.Opset, b.Opset)
	}
	e.attributes(at)
	if a.Function != nil && b.Function != nil {
		e.subgraphs(at, a.Instantiate(), b.Instantiate())
	}
	if e.of(a.Input(0)) != e.of(a.Input(1)) && e.of(a.Input(0)) == e.of(b.Input(1)) && e.of(a.Input(1)) == e.of(b.Input(0)) {
		e.add(at, rewired, "its first two operands changed places")
		return
	}
	for i := range max(len(a.Inputs()), len(b.Inputs())) {
		e.values(at, a.Input(i), b.Input(i), fmt.Sprint("operand ", i))
	}
}

func (e *explainer) attributes(at twoNodes) {
	for _, x := range at.a.Attrs {
		y := ir.Attr{Value: at.b.Attr(x.Name)}
		switch {
		case y.Value == nil:
			e.add(at, respelled, "attribute %s was %s, and is omitted", x.Name, attrText(x))
		case len(x.Graphs()) == 1 && len(y.Graphs()) == 1:
			e.subgraphs(at, x.Graphs()[0], y.Graphs()[0])
		case len(x.Tensors()) == 1 && len(y.Tensors()) == 1:
			e.weights(at, pair{&ir.Value{Name: x.Name}, &ir.Value{Name: x.Name}}, x.Tensors()[0], y.Tensors()[0])
		case !x.SameValue(y, e.sameSubgraph):
			k := respelled
			switch x.Value.(type) {
			case float32, []float32:
				k = edited
			}
			e.add(at, k, "attribute %s was %s, and is %s", x.Name, attrText(x), attrText(y))
		}
	}
	for _, y := range at.b.Attrs {
		if at.a.Attr(y.Name) == nil {
			e.add(at, respelled, "attribute %s was omitted, and is %s", y.Name, attrText(y))
		}
	}
}

func attrText(a ir.Attr) string {
	const longest = 60
	if len(a.Graphs()) > 0 {
		return "a graph"
	}
	text := []rune(fmt.Sprint(a.Value))
	if len(text) > longest {
		text = append(text[:longest], '…')
	}
	return string(text)
}

func (e *explainer) subgraphs(at twoNodes, a, b *ir.Graph) {
	if e.sameSubgraph(a, b) {
		return
	}
	if at.a.Is("If") {
		at.branches = append(slices.Clip(at.branches), a)
	}
	if len(a.Inputs) != len(b.Inputs) || len(a.Outputs) != len(b.Outputs) {
		e.add(at, rewired, "its subgraph %q has other inputs or outputs", a.Name)
		return
	}
	for i, v := range a.Outputs {
		e.values(at, v, b.Outputs[i], fmt.Sprintf("result %d of its subgraph %q", i, a.Name))
	}
}

// values explains two values that the nodes at hand read in the same place.
func (e *explainer) values(at twoNodes, a, b *ir.Value, place string) {
	a, b = e.of(a), e.of(b)
	inner := func(v *ir.Value) bool { return v.Producer() != nil && !e.isOperand(v) }
	switch {
	case a == b:
	case a.Constant() != nil && b.Constant() != nil:
		e.weights(at, pair{a, b}, a.Constant(), b.Constant())
	case inner(a) && inner(b):
		e.push(twoNodes{a.Producer(), b.Producer(), at.branches})
	case inner(a) && b != nil && b.Constant() == nil:
		e.add(twoNodes{a.Producer(), at.b, at.branches}, rewired, "the second model leaves out %v, and reads %q", a.Producer(), b.Name)
	case inner(b) && a != nil && a.Constant() == nil:
		e.add(twoNodes{at.a, b.Producer(), at.branches}, rewired, "the second model adds %v", b.Producer())
	default:
		e.add(at, rewired, "%s was %s, and is %s", place, valueText(a), valueText(b))
	}
}

func valueText(v *ir.Value) string {
	if v == nil {
		return "omitted"
	}
	return fmt.Sprintf("%q", v.Name)
}

func (e *explainer) weights(at twoNodes, values pair, a, b *tensor.Weight) {
	if a.DType() != b.DType() || !slices.Equal(a.Shape(), b.Shape()) {
		e.add(at, rewired, "weight %q was %v, and is %v", values.a.Name, a, b)
		return
	}
	d := diffWeights(flatten(a.Load()), flatten(b.Load()))
	if d.worst.A == "" { // only the bits of a NaN differ
		return
	}
	k := edited
	switch {
	case isBookkeeping(a) && e.anyRunShows(at), d.rounded && 100*d.differing >= a.Len():
		k = respelled
	case 4*d.differing <= d.nonzero:
		k = damaged
	}
	c := e.add(at, k, "weight %q differs in %d of %d elements; at %v it was %s, and is %s",
		values.a.Name, d.differing, a.Len(), d.worst.Index, d.worst.A, d.worst.B)
	c.weights, c.index = values, d.worst.Index
}

// anyRunShows reports whether integers that steer two nodes either mean the same, or make a
// difference on any operands. A bound or a token does not: it matters only once it is met.
func (e *explainer) anyRunShows(at twoNodes) bool {
	if at.a.Is("Slice") && at.b.Is("Slice") {
		factsA, factsB := e.facts()
		x, y := factsA.Declarable(at.a.Output(0)).Shape, factsB.Declarable(at.b.Output(0)).Shape
		return x != nil && slices.EqualFunc(x, y, ir.Dim.Same)
	}
	return at.a.Is("Concat", "CumSum", "Expand", "Gather", "Pad", "Reshape", "Split", "Squeeze", "Unsqueeze") ||
		at.a != nil && strings.HasPrefix(at.a.Op, "Reduce")
}

type weightDiff struct {
	differing, nonzero int
	rounded            bool // no element moved by more than a few steps
	worst              Element
}

// diffWeights counts all the differences of two tensors of one type and shape, which may be huge. It
// looks for the worst among the first that it meets.
func diffWeights(a, b *tensor.Tensor) weightDiff {
	const piece, searched, fewSteps = 1 << 12, 1 << 12, 4
	d, furthest := weightDiff{rounded: rounds(a.DType())}, -1.0
	for lo := 0; lo < a.Len(); lo += piece {
		x := a.Span(lo, min(lo+piece, a.Len()))
		y := b.Span(lo, lo+x.Len())
		same := x.Identical(y)
		if !same || d.nonzero < 4*(d.differing+piece) { // a count far over that of the differences is enough
			d.nonzero += unequal(x, tensor.New(x.DType(), x.Len()))
		}
		if same {
			continue
		}
		if d.rounded || d.differing < searched {
			f := newGap(x, y).errors()
			if d.rounded = d.rounded && f.NonFinite == 0 && f.ULPs <= fewSteps; f.Worst != nil && f.MaxAbs > furthest {
				furthest, d.worst = f.MaxAbs, Element{coordinates(lo+f.Worst.Index[0], a.Shape()), f.Worst.A, f.Worst.B}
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
