package transform

import (
	"cmp"
	"fmt"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/partition"
)

// rewriter builds the new graph in the order of the source's nodes. A source value is whole, in
// pieces, or pending, and is brought into another form only when a node asks for that form.
type rewriter struct {
	Placed
	source partition.Request
	plan   *partition.Plan
	views  *partition.Views

	b      *ir.Builder
	device int   // of the nodes that b adds
	err    error // the first that inferring a new node gave

	// These are about the nodes and values of the source.
	members    map[*ir.Node]member
	recomputed map[*ir.Node]int // the positions of those that are copied to each device that reads them
	forms      map[*ir.Value]*forms

	sparseState
}

// member is a node of the source with the split that it is part of.
type member struct {
	partition.Member
	split partition.Split
}

// rewrite carries out a plan that was made for the request.
//
// Pieces and partial results are joined on the device of the first node that reads them whole: for
// a split node that is its first share's, and for an output of the graph the last piece's.
func rewrite(source partition.Request, plan *partition.Plan) (*Placed, error) {
	r := newRewriter(source, plan)
	for _, n := range source.Graph.Nodes {
		if r.rewriteSparse(n) {
			continue
		}
		if m, ok := r.members[n]; ok {
			r.split(m)
		} else if device, ok := plan.Home[n]; ok {
			r.place(n, device)
		}
	}
	for _, v := range source.Graph.Outputs {
		r.Graph.Outputs = append(r.Graph.Outputs, r.output(v))
	}
	r.renameHidden()
	r.Graph.Prune()
	r.Graph.MakeNamesUnique()
	if err := cmp.Or(r.err, r.Graph.Verify()); err != nil {
		return nil, fmt.Errorf("rewriting made an invalid graph, which is a fault of onnxsplit: %w", err)
	}
	return &r.Placed, nil
}

// newRewriter starts a graph with the source's inputs and initializers.
func newRewriter(source partition.Request, plan *partition.Plan) *rewriter {
	g := source.Graph
	c := ir.NewCopier(cmp.Or(g.Name, "graph"))
	c.Interface(g)
	r := &rewriter{
		Placed: Placed{
			Graph: c.To, Device: make(map[*ir.Node]int, len(g.Nodes)),
			Facts: source.Facts.ForCopy(), Sized: source.Sized.ForCopy(),
		},
		source: source, plan: plan, views: partition.FindViews(g, source.Facts),
		members: map[*ir.Node]member{}, recomputed: map[*ir.Node]int{},
		forms: make(map[*ir.Value]*forms, len(g.Nodes)+len(g.Initializers)),
	}
	r.b = &ir.Builder{Graph: c.To, Opset: source.Opset, Names: g.ValueNames(), Added: r.added}
	for v, copied := range c.Map {
		r.formsOf(v).whole = copied
		r.inheritFacts(copied, v)
	}
	for _, split := range plan.Splits {
		for _, m := range split.Members {
			r.members[m.Node] = member{m, split}
		}
	}
	for i, n := range g.Nodes {
		if n.Domain == "" {
			r.b.Opset = n.Opset
		}
		if _, placed := plan.Home[n]; !placed && r.members[n].Node == nil {
			r.recomputed[n] = i
		}
	}
	r.prepareSparse()
	return r
}

// on returns the builder, set to add nodes to a device under a scope. Asking for a value's form may
// move it elsewhere, so operands are fetched first.
func (r *rewriter) on(device int, scope string) *ir.Builder {
	r.device, r.b.Scope = device, scope
	return r.b
}

// added gives a new node its device, and infers its results.
func (r *rewriter) added(n *ir.Node) {
	r.Device[n] = r.device
	r.err = cmp.Or(r.err, r.Facts.Update(n), r.Sized.Update(n))
}

// inheritFacts gives a plain copy of a value what is known of the original, which spares inferring it again.
func (r *rewriter) inheritFacts(copied, v *ir.Value) {
	r.Facts.Set(copied, r.source.Facts.Of(v))
	r.Sized.Set(copied, r.source.Sized.Of(v))
}

// deviceOf returns where a computed value of the new graph is made.
func (r *rewriter) deviceOf(v *ir.Value) int { return r.Device[v.Producer()] }

// output returns an output of the graph, whole and under its own name.
func (r *rewriter) output(v *ir.Value) *ir.Value {
	f := r.formsOf(v)
	for _, copied := range f.copies {
		if copied.Name == v.Name {
			return copied
		}
	}
	return r.whole(v, f.lastDevice)
}
