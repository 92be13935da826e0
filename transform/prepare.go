package transform

import (
	"slices"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
	"github.com/onnxsplit/onnxsplit/partition"
	"github.com/onnxsplit/onnxsplit/transform/internal/control"
)

// Prepare returns a copy of the model's graph to plan for. It has no dead nodes, and its Constant nodes
// are initializers. Weights that were hidden can be placed and cut: calls of local functions that read or
// hold a large one have given way to their bodies, the tables of embedding bags and fused embedding
// layers have Gathers of their own, and package control has opened branches and loops. The model gains the
// opset imports that the bodies need.
func Prepare(model *ir.Model) *ir.Graph {
	g := withCallsOpened(model)
	exposeLookups(g, model.Opset(""))
	ops.Deduce(g)
	control.LiftInvariants(g, staysClosed)
	return control.OpenBranches(g, staysClosed)
}

// staysClosed reports whether a node with subgraphs is pinned, or has an operator that is not known. The check could
// not run what became of that.
func staysClosed(n *ir.Node) bool {
	for inner := range (&ir.Graph{Nodes: []*ir.Node{n}}).ReachedNodes() {
		if inner.Function == nil && !ops.Known(inner) {
			return true
		}
	}
	return isPinned(n)
}

func isPinned(n *ir.Node) bool {
	return n.Attr(partition.IPUAttribute) != nil
}

// withCallsOpened repeats until no call is left to open, since a body may hold further ones.
func withCallsOpened(model *ir.Model) *ir.Graph {
	for g := model.Graph.Clone(); ; {
		g.LiftConstants()
		g.Prune()
		calls := callsToOpen(g, model)
		if len(calls) == 0 {
			return g
		}
		g = g.Expanded(func(n *ir.Node) bool { return calls[n] })
		for n := range g.AllNodes() {
			n.Opset = model.Opset(n.Domain)
		}
	}
}

// callsToOpen returns the calls that should give way to their bodies, and imports what those need.
//
// Besides those that hide a weight, they are those that hide a vendor's operator, in a graph that has
// one of its own. onnx's checker cannot infer what such a call returns. It forgives that after it has met
// a vendor's operator in the same graph, so it could pass the source and refuse a stage.
func callsToOpen(g *ir.Graph, model *ir.Model) map[*ir.Node]bool {
	if len(model.Functions) == 0 {
		return nil
	}
	derivations, forgiven := partition.FindDerivations(g, nil), hasVendorOperator(g)
	hidesVendor := func(f *ir.Function) bool { return hasVendorOperator(f.Body) }
	calls := map[*ir.Node]bool{}
	for n := range g.AllNodes() {
		if n.Function == nil || isPinned(n) {
			continue
		}
		hides := derivations.HidesWeight(n) || forgiven && slices.ContainsFunc(n.CalledFunctions(), hidesVendor)
		if hides && meansTheSame(n.Function, model) {
			calls[n] = true
			adoptImports(model, n.Function)
		}
	}
	return calls
}

// hasVendorOperator reports whether g or a subgraph has an operator that neither ONNX nor the model defines.
func hasVendorOperator(g *ir.Graph) bool {
	for n := range g.AllNodes() {
		if n.Function == nil && n.Domain != "" && n.Domain != "ai.onnx.ml" {
			return true
		}
	}
	return false
}

func adoptImports(model *ir.Model, f *ir.Function) {
	for _, o := range f.Opsets {
		if model.Opset(o.Domain) == 0 {
			model.Opsets = append(slices.Clip(model.Opsets), o)
		}
	}
}

// meansTheSame reports whether a function's nodes mean at the model's opsets what they do at its own.
// ONNX demands that of a model, but not every exporter obeys.
func meansTheSame(f *ir.Function, model *ir.Model) bool {
	for n := range f.Body.AllNodes() {
		if outer := model.Opset(n.Domain); outer != 0 && n.Function == nil && !ops.MeansTheSameAt(n, outer) {
			return false
		}
	}
	return true
}
