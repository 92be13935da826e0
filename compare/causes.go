package compare

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/onnxsplit/onnxsplit/compare/internal/twins"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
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

// kind says how surely a cause changes the result, from the surest on.
type kind int

const (
	damaged   kind = iota // a few elements of a weight: no rewrite does that
	edited                // a number, a mode, or much of a weight: another edit may make up for it
	respelled             // an axis, a shape, a default: only running can tell
	rewired               // operators or edges
)

// explainer walks back through both graphs in step, for as long as they are built alike.
type explainer struct {
	*alignment
	causes []cause
	work   []twoNodes
	seen   map[[2]*ir.Node]bool
}

// twoNodes stand in the same place of both graphs, within some branches of the first.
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

// nodes explains two nodes that stand in the same place.
func (e *explainer) nodes(at twoNodes) {
	a, b := at.a, at.b
	if !twins.SameOperator(a, b) {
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
	if x, y := e.Of(a.Input(0)), e.Of(a.Input(1)); x != y && x == e.Of(b.Input(1)) && y == e.Of(b.Input(0)) {
		e.add(at, rewired, "its first two operands changed places")
		return
	}
	for i := range max(len(a.Inputs()), len(b.Inputs())) {
		e.values(at, a.Input(i), b.Input(i), fmt.Sprint("operand ", i))
	}
}

func (e *explainer) attributes(at twoNodes) {
	sameOpset := at.a.Opset == at.b.Opset // or else the defaults may differ
	for _, x := range at.a.Attrs {
		y := ir.Attr{Value: at.b.Attr(x.Name)}
		switch {
		case y.Value == nil && sameOpset && isRedundant(at.a, x):
		case y.Value == nil:
			e.add(at, e.change(at, x, ops.Default(at.b, x.Name)), "attribute %s was %s, and is omitted", x.Name, attrText(x))
		case len(x.Graphs()) == 1 && len(y.Graphs()) == 1:
			e.subgraphs(at, x.Graphs()[0], y.Graphs()[0])
		case len(x.Tensors()) == 1 && len(y.Tensors()) == 1:
			e.weights(at, pair{&ir.Value{Name: x.Name}, &ir.Value{Name: x.Name}}, x.Tensors()[0], y.Tensors()[0])
		case !x.SameValue(y, e.SameSubgraph):
			e.add(at, e.change(at, x, y.Value), "attribute %s was %s, and is %s", x.Name, attrText(x), attrText(y))
		}
	}
	for _, y := range at.b.Attrs {
		if at.a.Attr(y.Name) == nil && (!sameOpset || !isRedundant(at.b, y)) {
			e.add(at, e.change(at, y, ops.Default(at.a, y.Name)), "attribute %s was omitted, and is %s", y.Name, attrText(y))
		}
	}
}

// isRedundant reports whether a node is the same without one of its attributes.
func isRedundant(n *ir.Node, a ir.Attr) bool {
	return !slices.ContainsFunc(ops.Meaningful(n), func(m ir.Attr) bool { return m.Name == a.Name })
}

// respellable attributes can be put in several ways to the same effect. Most give axes, sizes or types.
var respellable = []string{
	"activations", "allowzero", "auto_pad", "axes", "axis", "broadcast", "ceil_mode", "dilations", "dtype", "end", "ends", "equation",
	"hidden_size", "keepdims", "kernel_shape", "num_outputs", "output_dtype", "output_padding", "output_shape", "pads", "perm",
	"shape", "split", "start", "starts", "strides", "to", "transA", "transB",
}

// change returns the kind of difference between one node's attribute and the other's value for it, which
// is nil if that is an unknown default. A mode may act only on operands that no test has, such as ties.
func (e *explainer) change(at twoNodes, x ir.Attr, other any) kind {
	if other == nil || x.SameValue(ir.Attr{Value: other}, e.SameSubgraph) {
		return respelled
	}
	switch x.Value.(type) {
	case float32, []float32:
		return edited
	}
	revised := !ops.MeansTheSameAt(at.a, at.b.Opset) && !ops.MeansTheSameAt(at.b, at.a.Opset)
	if revised || x.IsNote() || slices.Contains(respellable, x.Name) {
		return respelled
	}
	return edited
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
	if e.SameSubgraph(a, b) {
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
	a, b = e.Of(a), e.Of(b)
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
