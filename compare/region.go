package compare

import (
	"slices"

	"github.com/onnxsplit/onnxsplit/compare/internal/discrete"
	"github.com/onnxsplit/onnxsplit/compare/internal/eval"
	"github.com/onnxsplit/onnxsplit/compare/internal/shards"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
)

// region is what each graph does to make some pairs from operands that both have.
type region struct {
	scope
	pairs    []pair
	operands []*ir.Value // of the first graph, one for each input of a and of b
	a, b     side

	causes   []cause // once asked for
	grown    bool    // regroup extended it over a pair that failed
	searched bool    // it ran on generated operands
}

// side is the nodes of one graph in a region, as a graph of their own with a result for each pair.
type side struct {
	*ir.Graph
	nodes []*ir.Node // that its own are copies of
	run   eval.Program
}

// scope is what a region shares with the smaller ones within it: where it ends, and what its weights are.
type scope struct {
	al      *alignment
	runner  eval.Runner
	results map[*ir.Value]bool // of both sides
	derived map[*ir.Value]bool // values that both graphs have, but that it computes all the same
	drawn   map[*ir.Value]bool // what it computes them from, whether or not both have that

	origin shards.Origin // of the second side's weights
	damage []cause       // that was found in those
}

// newRegions cuts out a region for each group of pairs, and traces its weights.
func newRegions(runner eval.Runner, al *alignment) (regions []*region) {
	var weights []shards.Weights
	for _, pairs := range al.groups() {
		r := newRegion(runner, al, pairs)
		ofFirst := func(v *ir.Value) bool { return v.Graph() != al.b }
		regions = append(regions, r)
		if weights = append(weights, shards.Weights{}); !al.allProved(pairs) { // a proof has read them all
			weights[len(weights)-1] = shards.Weights{Old: r.weights(r.a), New: slices.DeleteFunc(r.weights(r.b), ofFirst)}
		}
	}
	for i, origin := range shards.Trace(al.pool, weights) {
		r := regions[i]
		r.origin = origin
		for _, d := range origin.Damage {
			reader := slices.IndexFunc(r.b.nodes, func(n *ir.Node) bool { return slices.Contains(al.All(n.Reads()), d.New) })
			r.damage = append(r.damage, cause{kind: damaged, b: r.b.nodes[reader], weights: pair{d.Old, d.New}, index: d.Index, text: d.Text})
		}
	}
	return regions
}

func newRegion(runner eval.Runner, al *alignment, pairs []pair) *region {
	s := scope{al: al, runner: runner, results: map[*ir.Value]bool{}}
	for _, p := range pairs {
		s.results[p.a], s.results[p.b] = true, true
	}
	return s.cut(pairs)
}

// cut returns the region that makes some of the scope's pairs.
func (s scope) cut(pairs []pair) *region {
	r := &region{scope: s, pairs: pairs}
	resultsA, resultsB := unzip(pairs)
	nodesA, operandsA := s.behind(resultsA)
	nodesB, operandsB := s.behind(resultsB)
	r.operands = distinct(slices.Concat(operandsA, operandsB))
	r.a, r.b = r.newSide(nodesA, resultsA), r.newSide(nodesB, resultsB)
	return r
}

// distinct drops each value that came before.
func distinct(values []*ir.Value) []*ir.Value {
	seen := map[*ir.Value]bool{}
	return slices.DeleteFunc(values, func(v *ir.Value) bool {
		repeated := seen[v]
		seen[v] = true
		return repeated
	})
}

// source returns the value that the region's nodes read for v. Each side goes on from its own
// results: the second may read the pieces of one, so they cannot be given from outside.
func (s scope) source(v *ir.Value) *ir.Value {
	if s.results[v] {
		return v
	}
	return s.al.Of(v)
}

func (s scope) isGiven(v *ir.Value) bool {
	return (s.al.isOperand(v) || s.drawn[v]) && !s.derived[v] && (!s.results[v] || v.Producer() == nil)
}

// behind returns, in order, the nodes that make results, and the operands each time that they are read.
func (s scope) behind(results []*ir.Value) (nodes []*ir.Node, operands []*ir.Value) {
	seen := map[*ir.Node]bool{nil: true}
	visit := func(v *ir.Value) {
		if n := v.Producer(); s.isGiven(v) {
			operands = append(operands, v)
		} else if !seen[n] {
			seen[n], nodes = true, append(nodes, n)
		}
	}
	for _, v := range results {
		visit(v)
	}
	for i := 0; i < len(nodes); i++ {
		for _, v := range nodes[i].Reads() {
			visit(s.source(v))
		}
	}
	slices.SortFunc(nodes, s.al.inOrder)
	return nodes, operands
}

func (r *region) newSide(nodes []*ir.Node, results []*ir.Value) side {
	c, given := ir.NewCopier("region"), map[*ir.Value]*ir.Value{}
	for _, v := range r.operands {
		given[v] = c.To.AddInput(r.al.inputName(v), ir.Type{})
	}
	c.Missing = func(v *ir.Value) *ir.Value {
		if source := r.source(v); source != v {
			return c.Value(source)
		}
		return given[v]
	}
	for _, n := range nodes {
		c.Node(n)
		for _, v := range n.Outputs() {
			if given[v] != nil || r.source(v) != v { // a node's other outputs may come from outside
				delete(c.Map, v)
			}
		}
	}
	c.To.Outputs = c.Values(results)
	s := side{Graph: c.To, nodes: nodes}
	s.run = r.compile(s)
	return s
}

// weights returns those that a side reads.
func (r *region) weights(s side) (weights []*ir.Value) {
	for _, n := range s.nodes {
		weights = append(weights, r.al.All(n.Reads())...)
	}
	return distinct(slices.DeleteFunc(weights, func(v *ir.Value) bool { return v.Constant() == nil }))
}

// form is the same for regions that treat sizes alike.
func (r *region) form() string { return discrete.Form(r.a.Graph) + discrete.Form(r.b.Graph) }

func (r *region) branches() bool { return r.a.any(ops.HasSubgraph) || r.b.any(ops.HasSubgraph) }

// needs returns the values of the first graph that a test takes: the operands, then the results.
func (r *region) needs() []*ir.Value {
	results, _ := unzip(r.pairs)
	return slices.Concat(r.operands, results)
}

// after returns the pairs that a node of the first side leads to.
func (r *region) after(n *ir.Node) []pair {
	follows := map[*ir.Node]bool{n: true}
	for _, m := range r.a.nodes {
		for _, v := range r.al.All(m.Reads()) {
			follows[m] = follows[m] || !r.isGiven(v) && follows[v.Producer()]
		}
	}
	return slices.DeleteFunc(slices.Clone(r.pairs), func(p pair) bool { return !follows[p.a.Producer()] })
}

// has reports whether a side, or a subgraph in it, applies an operator with any of some traits.
func (s side) has(traits ops.Traits) bool {
	return s.any(func(n *ir.Node) bool { return ops.Has(n, traits) })
}

func (s side) any(matches func(*ir.Node) bool) bool {
	return slices.ContainsFunc(slices.Collect(s.AllNodes()), matches)
}
