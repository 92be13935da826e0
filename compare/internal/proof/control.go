package proof

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// guard is the branches that a node lies in. A node may fail outside them, so its term holds only within.
type guard struct {
	outer     *guard
	condition *term
	holds     bool
}

// holdsAt reports whether a run that gets to at is within g. nil is the main graph.
func (g *guard) holdsAt(at *guard) bool {
	for g != nil && at != nil && at != g {
		at = at.outer
	}
	return g == nil || at == g
}

// control returns the results of a node with subgraphs. Their nodes get terms as all others do, so it does not
// matter where a node lies, as long as it is evaluated no more often than in the source.
func (p *prover) control(n *ir.Node, operands []*term) []*term {
	then, otherwise := ir.AttrOr[*ir.Graph](n, "then_branch", nil), ir.AttrOr[*ir.Graph](n, "else_branch", nil)
	if !n.Is("If") || len(operands) != 1 || then == nil || otherwise == nil || min(len(then.Outputs), len(otherwise.Outputs)) < len(n.Outputs()) {
		return p.apply(n, operands, p.bodies(n, operands)).results
	}
	branches := map[bool]*ir.Graph{true: then, false: otherwise}
	if holds, known := p.decided(operands[0]); known {
		p.taken[n] = branches[holds]
		return p.subgraph(branches[holds])
	}
	var results []*term
	for _, holds := range []bool{true, false} {
		g := guard{p.guard, operands[0], holds}
		if p.guards[g] == nil {
			p.guards[g] = &g
		}
		p.guard = p.guards[g]
		results = append(append(results, p.subgraph(branches[holds])...), nil)
		p.guard = g.outer
	}
	c := p.apply(n, operands, results)
	if outermost := p.guard == nil && p.depth == 0; outermost && p.inSource {
		p.conditions[operands[0]] = n.Input(0)
	} else if outermost && !c.source {
		p.unproved = cmp.Or(p.unproved, p.conditions[operands[0]])
	}
	return c.results
}

// decided returns the value of a condition, if it is a constant or the case at hand fixes it.
func (p *prover) decided(condition *term) (holds, known bool) {
	if condition.literal && condition.Value != nil && condition.DType == tensor.Bool && condition.Value.Len() == 1 {
		return condition.Value.Bytes()[0] != 0, true
	}
	for g := p.guard; g != nil; g = g.outer {
		if g.condition == condition {
			return g.holds, true
		}
	}
	for _, a := range p.assumed {
		if p.terms[a.condition].find() == condition {
			return a.holds, true
		}
	}
	return false, false
}

// bodies returns the results of the subgraphs of a loop. An input of a body is known by its place and by
// the depth of its loop, so bodies have the same results if they are the same function.
func (p *prover) bodies(n *ir.Node, operands []*term) (results []*term) {
	p.loops = append(p.loops[:p.depth], n)
	p.depth++
	defer func() { p.depth-- }()
	for _, a := range slices.SortedFunc(slices.Values(n.Attrs), func(a, b ir.Attr) int { return cmp.Compare(a.Name, b.Name) }) {
		for _, body := range a.Graphs() {
			for i, v := range body.Inputs {
				if v.Weight != nil && !v.Overridable && i >= len(operands) {
					continue // IR 3 lists weights
				}
				if p.terms[v] = p.bodyInput(p.depth, i, i < 2 && len(v.Type.Shape) > 0); v.Weight != nil {
					results = append(results, p.stored(v.Weight))
				}
			}
			results = append(append(results, p.subgraph(body)...), p.literal(ops.FactOf(tensor.Scalar(int64(len(body.Inputs))))), nil)
		}
	}
	return results
}

// indicesOfTurn returns the inputs of a node. In a loop, indices that never change are multiplied by whether there is a turn,
// which is 1 there. A lookup that is lifted out of the loop has them so, in order not to fail where there is none.
func (p *prover) indicesOfTurn(n *ir.Node) []*ir.Value {
	if p.depth == 0 {
		return n.Inputs()
	}
	inputs := slices.Clone(n.Inputs())
	for _, index := range ops.Indices(n) {
		t, b := p.of(n.Input(index.Input)), p.builder(p.opset)
		for depth := p.depth; t != nil && !t.constant && t.DType.IsInt() && depth > t.turning; depth-- {
			if turns := p.hasTurns(p.loops[depth-1]); turns != nil && !p.of(turns).constant {
				t = p.of(b.Op("Mul", t.value, b.Cast(turns, t.DType)))
				inputs[index.Input] = t.value
			}
		}
	}
	return inputs
}

// hasTurns returns a scalar that says whether the body of a Loop or a Scan runs, or nil.
func (p *prover) hasTurns(loop *ir.Node) *ir.Value {
	const scansAnyAxis = 9 // opset
	b, value := p.builder(p.opset), func(i int) *ir.Value {
		if i < 0 || loop.Input(i) == nil {
			return nil
		}
		return p.of(loop.Input(i)).value
	}
	count, turns := value(0), value(1)
	if scanned := value(len(loop.Inputs()) - ir.AttrOr(loop, "num_scan_inputs", 0)); loop.Is("Scan") && loop.Opset >= scansAnyAxis && scanned != nil {
		axes := append(slices.Clone(ir.AttrOr[[]int](loop, "scan_input_axes", nil)), 0)
		count, turns = b.Gather(b.Op("Shape", scanned), b.Ints(axes[0]), 0), nil
	} else if !loop.Is("Loop") || count == nil && turns == nil {
		return nil
	}
	if count != nil && turns != nil {
		turns = b.Op("And", b.Op("Greater", count, b.Scalar(tensor.Int64, 0)), turns)
	} else if count != nil {
		turns = b.Op("Greater", count, b.Scalar(tensor.Int64, 0))
	}
	return b.Reshape(turns)
}

// idleNodesRun reports whether the nodes of the second graph that no output needs, once some branches are known to be
// taken, are sure to run all the same. They must be known to the source, or work on an empty tensor.
func (p *prover) idleNodesRun() bool {
	if len(p.taken) == 0 {
		return true
	}
	needed, pending := map[*ir.Node]bool{nil: true}, slices.Clone(p.Second.Outputs)
	for _, n := range p.Second.Nodes {
		if t := p.of(n.Output(0)); p.taken[n] == nil && t != nil && t.source && !t.literal {
			pending = append(pending, n.Output(0)) // the rule that found it has seen to what it is made of
		}
	}
	for len(pending) > 0 {
		v := pending[len(pending)-1]
		n := v.Producer()
		if pending = pending[:len(pending)-1]; p.taken[n] != nil {
			pending = append(pending, n.Input(0), p.taken[n].Outputs[slices.Index(n.Outputs(), v)])
		} else if !needed[n] {
			needed[n], pending = true, append(pending, n.Reads()...)
			for g := range n.Subgraphs() {
				pending = append(pending, g.Outputs...)
			}
		}
	}
	isEmpty := func(v *ir.Value) bool { return v != nil && slices.Contains(p.of(v).Shape, ir.Const(0)) }
	var runs func(g *ir.Graph) bool
	runs = func(g *ir.Graph) bool {
		return !slices.ContainsFunc(g.Nodes, func(n *ir.Node) bool {
			if branch := p.taken[n]; branch != nil {
				return !runs(branch)
			}
			return !needed[n] && slices.ContainsFunc(n.Outputs(), func(v *ir.Value) bool {
				t := p.of(v)
				return !t.safe() && (t.by == nil || t.by.invalid || t.by.nested || !isEmpty(v) && !slices.ContainsFunc(n.Inputs(), isEmpty))
			})
		})
	}
	return runs(p.Second)
}

// obstacle returns the condition of the first If that only one of the graphs has, if the source branches on it.
func (p *prover) obstacle() *ir.Value {
	isIf := func(n *ir.Node) bool { return n.Is("If") }
	if p.unproved != nil || howMany(p.Second.Nodes, isIf) >= howMany(p.Source.Nodes, isIf) {
		return p.unproved
	}
	for _, n := range p.Source.Nodes {
		if t := p.of(n.Output(0)); isIf(n) && t.madeBy("If") != nil && !t.by.twinned && p.conditions[t.by.in(0)] != nil {
			return p.conditions[t.by.in(0)]
		}
	}
	return nil
}

func howMany[T any](items []T, matches func(T) bool) int {
	return len(items) - len(slices.DeleteFunc(slices.Clone(items), matches))
}

// bodyInput returns the term of an input of a body. A Loop's counter and condition are vectors if the body declares them so.
func (p *prover) bodyInput(depth, place int, vector bool) *term {
	key := fmt.Sprint("input ", depth, place, vector)
	if p.normal[key] == nil {
		p.normal[key] = []*term{p.newTerm()}
		p.normal[key][0].source, p.normal[key][0].turning = true, depth
	}
	return p.normal[key][0]
}

func (p *prover) subgraph(g *ir.Graph) (results []*term) {
	for _, n := range g.Nodes {
		p.node(n)
	}
	for _, v := range g.Outputs {
		results = append(results, p.of(v))
	}
	return results
}

// inferControl infers a node with subgraphs.
func (p *prover) inferControl(c *call, n *ir.Node) {
	for _, v := range n.Reads() {
		p.facts.Set(v, p.of(v).Fact)
	}
	if c.invalid = p.facts.Update(n) != nil; c.invalid {
		return
	}
	for i, t := range c.results {
		if t != nil {
			p.setFact(t, ops.Fact{Type: p.facts.Of(n.Output(i)).Type})
		}
	}
}
