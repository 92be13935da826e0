package control

import (
	"slices"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// LiftInvariants moves each large lookup or product that is the same in every turn of a Loop or a Scan before
// that node, with all that it needs. A node of g for which stays is true is left as it is.
//
// A loop may have no turn, and what is lifted then runs where it did not. So unless a turn is certain, only what
// cannot fail is lifted, and a lookup reads its first row if there is no turn.
func LiftInvariants(g *ir.Graph, stays func(*ir.Node) bool) {
	loops := slices.DeleteFunc(slices.Collect(g.AllNodes()), func(n *ir.Node) bool {
		return !n.Is("Loop", "Scan") || n.Opset < since || stays(outermost(n))
	})
	if len(loops) == 0 {
		return
	}
	w, names := weigh(g), g.ValueNames()
	var facts *ops.Facts
	for _, n := range slices.Backward(loops) { // an inner one first, as what it lifts may go further
		if w.held(n) < w.large {
			continue
		}
		if facts == nil {
			var err error
			if facts, err = ops.Infer(g, nil); err != nil {
				return // the planner tells of it
			}
		}
		b := &ir.Builder{Graph: n.Graph(), Opset: n.Opset, Names: names, Scope: n.Label()}
		l := &lifter{weights: w, facts: facts, b: b, loop: n, body: n.Attr("body").(*ir.Graph), outer: map[*ir.Value]*ir.Value{}}
		if l.lift() {
			_ = b.Graph.Sort() // the new nodes read only what the loop reads, so they close no cycle
			w, facts = weigh(g), nil
		}
	}
}

func outermost(n *ir.Node) *ir.Node {
	for n.Graph().Owner() != nil {
		n = n.Graph().Owner()
	}
	return n
}

// lifter lifts the invariants of one loop.
type lifter struct {
	weights
	facts *ops.Facts
	b     *ir.Builder
	loop  *ir.Node
	body  *ir.Graph
	outer map[*ir.Value]*ir.Value // the copies of the body's values

	turns *ir.Value // whether there is any, once that was needed
}

// lift reports whether there was anything to lift.
func (l *lifter) lift() bool {
	certain, liftable := l.turnIsCertain(), map[*ir.Node]bool{}
	changes := func(v *ir.Value) bool { return v.Graph() == l.body && !isConstant(v) && !liftable[v.Producer()] }
	var wanted []*ir.Value
	for _, n := range l.body.Nodes {
		liftable[n] = !ops.Random(n) && !ops.HasSubgraph(n) && !slices.ContainsFunc(n.Reads(), changes) && (certain || l.cannotFail(n))
		if liftable[n] && l.cuttable(n) >= l.large && len(n.Outputs()) == 1 {
			wanted = append(wanted, n.Output(0))
		}
	}
	needed := ir.Needed(wanted, func(v *ir.Value) bool { return v.Graph() != l.body || isConstant(v) })
	for _, n := range l.body.Nodes {
		if !n.Is("Constant") && slices.ContainsFunc(n.Outputs(), func(v *ir.Value) bool { return needed[v] }) {
			l.copyOut(n, certain)
		}
	}
	for _, v := range wanted {
		v.ReplaceUses(l.outer[v])
		l.body.Remove(func(n *ir.Node) bool { return n == v.Producer() })
		l.body.Add(&ir.Node{Op: "Identity", Opset: l.loop.Opset}, []*ir.Value{l.outer[v]}, []*ir.Value{v}) // in case the body gives v
	}
	if len(wanted) > 0 {
		l.body.Prune()
	}
	return len(wanted) > 0
}

// copyOut repeats a node of the body before the loop.
func (l *lifter) copyOut(n *ir.Node, certain bool) {
	inputs, outputs := make([]*ir.Value, len(n.Inputs())), make([]*ir.Value, len(n.Outputs()))
	for i, v := range n.Inputs() {
		inputs[i] = l.outside(v)
	}
	for _, index := range ops.Indices(n) {
		if v := n.Input(index.Input); !certain && v != nil && l.varies(v) {
			inputs[index.Input] = l.b.Op("Mul", inputs[index.Input], l.b.Cast(l.hasTurns(), l.facts.Of(v).DType))
		}
	}
	for i, v := range n.Outputs() {
		if v != nil {
			outputs[i] = l.b.Graph.NewValue(l.b.Names.Fresh(v.Name + "/once"))
			l.outer[v] = outputs[i]
		}
	}
	l.b.Graph.Add(ir.NewCopier("").Blank(n), inputs, outputs)
}

func (l *lifter) outside(v *ir.Value) *ir.Value {
	if v == nil || v.Graph() != l.body {
		return v
	}
	if l.outer[v] == nil { // a constant, which the body may read too
		l.outer[v] = l.b.Weight(v.Name, v.Constant())
		v.ReplaceUses(l.outer[v])
	}
	return l.outer[v]
}

// The inputs of a Loop that say how long it goes on.
const trips, condition = 0, 1

// scanned returns an input that a Scan goes along, and the axis.
func (l *lifter) scanned() (v *ir.Value, axis int) {
	if axes := ir.AttrOr[[]int](l.loop, "scan_input_axes", nil); len(axes) > 0 {
		axis = axes[0]
	}
	return l.loop.Input(len(l.loop.Inputs()) - ir.AttrOr(l.loop, "num_scan_inputs", 1)), axis
}

func (l *lifter) turnIsCertain() bool {
	if l.loop.Is("Scan") {
		v, axis := l.scanned()
		shape := l.facts.Of(v).Shape
		return len(shape) > 0 && shape[(axis+len(shape))%len(shape)].AtLeast(1)
	}
	positive := func(v *ir.Value) bool {
		content := l.facts.Of(v).Value
		return v == nil || content != nil && content.Len() == 1 && tensor.Values[int](content)[0] > 0
	}
	return positive(l.loop.Input(trips)) && positive(l.loop.Input(condition))
}

// hasTurns returns a scalar that says whether the body runs.
func (l *lifter) hasTurns() *ir.Value {
	if l.turns != nil {
		return l.turns
	}
	count, going := l.loop.Input(trips), l.loop.Input(condition)
	if l.loop.Is("Scan") {
		v, axis := l.scanned()
		count, going = l.b.Gather(l.b.Op("Shape", v), l.b.Ints(axis), 0), nil
	}
	if l.turns = going; count != nil {
		l.turns = l.b.Op("Greater", count, l.b.Scalar(tensor.Int64, 0))
	}
	if count != nil && going != nil {
		l.turns = l.b.Op("And", l.turns, going)
	}
	l.turns = l.b.Reshape(l.turns)
	return l.turns
}

// cannotFail reports whether a node works for any operands of their types, once its indices are 0. Inference has
// checked the sizes that are numbers, and an open size that passes on to the result has met no other.
func (l *lifter) cannotFail(n *ir.Node) bool {
	if ops.Has(n, ops.ReadsShape) || !slices.ContainsFunc(n.Inputs(), l.varies) {
		return true
	}
	result := l.facts.Of(n.Output(0))
	if len(n.Outputs()) != 1 || result.Shape == nil || n.Is("Div", "Mod") && !result.DType.IsFloat() || slices.ContainsFunc(ops.Sizers(n), l.varies) {
		return false
	}
	var open []ir.Dim
	for _, v := range n.Reads() {
		operand := l.facts.Of(v)
		if operand.Shape == nil || operand.DType == tensor.String {
			return false
		}
		open = append(open, slices.DeleteFunc(slices.Clone(operand.Shape), ir.Dim.IsConst)...)
	}
	vanishes := func(d ir.Dim) bool { return !slices.Contains(result.Shape, d) }
	appears := func(d ir.Dim) bool { return !d.IsConst() && !slices.Contains(open, d) }
	hasNoFirstRow := func(index ops.Index) bool {
		shape := l.facts.Of(n.Input(index.Table)).Shape
		return n.Input(index.Input) != nil && slices.ContainsFunc(shape, func(d ir.Dim) bool { return !d.AtLeast(1) })
	}
	return !slices.ContainsFunc(open, vanishes) && !slices.ContainsFunc(result.Shape, appears) && !slices.ContainsFunc(ops.Indices(n), hasNoFirstRow)
}
