package control

import (
	"slices"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// OpenBranches returns a graph in which each If of g that has a large share of the weights is a chain, or g
// itself if there is none. It leaves g as it is. An If for which stays is true is kept whole.
func OpenBranches(g *ir.Graph, stays func(*ir.Node) bool) *ir.Graph {
	chosen := slices.DeleteFunc(slices.Clone(g.Nodes), func(n *ir.Node) bool { return !n.Is("If") || n.Opset < since || stays(n) })
	if len(chosen) == 0 {
		return g
	}
	w := weigh(g)
	if chosen = slices.DeleteFunc(chosen, func(n *ir.Node) bool { return w.held(n) < w.large }); len(chosen) == 0 {
		return g
	}
	facts, err := ops.Infer(g, nil)
	if err != nil {
		return g // the planner tells of it
	}
	for len(chosen) > 0 {
		r := newRewrite(g, facts, w)
		failed := r.copyOpening(g, chosen)
		if failed < 0 {
			return r.finish(g)
		}
		chosen = slices.Delete(chosen, failed, failed+1)
	}
	return g
}

// rewrite builds the new graph.
type rewrite struct {
	*ir.Copier
	weights
	facts     *ops.Facts
	names     ir.Names // of the new graph's own values
	distinct  tensor.Distinct
	constants map[*tensor.Weight]*ir.Value
}

func newRewrite(g *ir.Graph, facts *ops.Facts, w weights) *rewrite {
	r := &rewrite{
		Copier: ir.NewCopier(g.Name), weights: w, facts: facts, names: ir.Names{},
		distinct: tensor.Distinct{}, constants: map[*tensor.Weight]*ir.Value{},
	}
	r.Interface(g)
	for v := range g.Values() {
		r.names.Reserve(v.Name)
	}
	return r
}

// copyOpening copies the nodes of g, and opens the chosen ones. It returns the place of one that cannot be opened, or -1.
func (r *rewrite) copyOpening(g *ir.Graph, chosen []*ir.Node) int {
	for _, n := range g.Nodes {
		if at := slices.Index(chosen, n); at < 0 {
			r.Node(n)
		} else if !r.open(n) {
			return at
		}
	}
	return -1
}

func (r *rewrite) finish(source *ir.Graph) *ir.Graph {
	g := r.To
	g.Outputs = r.Values(source.Outputs)
	g.Prune()
	g.MakeNamesUnique() // both branches may have used a name
	return g
}

// constant returns the one initializer of the new graph that stands for all constants with the bytes of v.
func (r *rewrite) constant(v *ir.Value) *ir.Value {
	w := r.distinct.Of(v.Constant())
	if r.constants[w] == nil {
		if r.constants[w] = r.Map[v]; r.Map[v] == nil {
			r.constants[w] = r.To.AddInitializer(r.names.Fresh(v.Name), w)
		}
	}
	return r.constants[w]
}
