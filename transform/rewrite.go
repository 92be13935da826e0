// Package transform carries out a plan: it rewrites a graph so that its large operators are cut into
// parts on several devices, and then cuts that graph into stages. It emits standard operators at the
// source's own opset, and leaves the source as it was.
package transform

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
	"github.com/onnxsplit/onnxsplit/partition"
)

// Placed is a rewritten graph with a device for each node.
type Placed struct {
	Graph  *ir.Graph
	Device map[*ir.Node]int

	// Facts and Sized are those of the request, for the new graph.
	Facts, Sized *ops.Facts

	Shards     []Shard
	Reductions []Reduction
}

// rewriter builds the new graph in the order of the source's nodes. A source value is whole, in
// pieces, or pending, and is brought into another form only when a node asks for that form.
type rewriter struct {
	Placed
	source partition.Request
	plan   *partition.Plan
	views  *partition.Views

	b      *ir.Builder
	device int // of the nodes that b adds
	err    error

	position map[*ir.Node]int
	members  map[*ir.Node]member
	forms    map[*ir.Value]*forms

	sparseState
}

// member is a node of the source with the split that it is part of.
type member struct {
	partition.Member
	split partition.Split
}

// Rewrite carries out a plan that was made for the request.
//
// Pieces and partial results are joined on the device of the first node that reads them whole: for
// a split node that is its first share's, and for an output of the graph the last piece's.
func Rewrite(source partition.Request, plan *partition.Plan) (*Placed, error) {
	r, err := newRewriter(source, plan)
	if err != nil {
		return nil, err
	}
	for _, n := range source.Graph.Nodes {
		if r.rewriteSparse(n) {
			continue
		}
		if m, ok := r.members[n]; ok {
			r.split(m)
		} else if device, ok := plan.Home[n]; ok {
			r.copyNode(n, device)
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

func newRewriter(source partition.Request, plan *partition.Plan) (r *rewriter, err error) {
	g := source.Graph
	c := ir.NewCopier(cmp.Or(g.Name, "graph"))
	c.Interface(g)
	r = &rewriter{
		Placed: Placed{Graph: c.To, Device: map[*ir.Node]int{}},
		source: source, plan: plan, views: partition.FindViews(g, source.Facts),
		position: map[*ir.Node]int{}, members: map[*ir.Node]member{}, forms: map[*ir.Value]*forms{},
	}
	r.b = &ir.Builder{Graph: c.To, Opset: source.Opset, Names: g.ValueNames(), Added: r.added}
	for v, copied := range c.Map {
		r.of(v).whole = copied
	}
	for i, n := range g.Nodes {
		if r.position[n] = i; n.Domain == "" {
			r.b.Opset = n.Opset
		}
	}
	for _, split := range plan.Splits {
		for _, m := range split.Members {
			r.members[m.Node] = member{m, split}
		}
	}
	r.prepareSparse()
	sizes := map[string]ops.Fact{}
	for _, v := range g.Inputs {
		sizes[v.Name] = source.Sized.Of(v)
	}
	if r.Facts, err = ops.Infer(c.To, nil); err == nil {
		r.Sized, err = ops.Infer(c.To, sizes)
		r.Sized.AssumeLike(source.Sized)
	}
	return r, err
}

func (r *rewriter) added(n *ir.Node) {
	r.Device[n] = r.device
	r.err = cmp.Or(r.err, r.Facts.Update(n), r.Sized.Update(n))
}

// on returns the builder, set to add nodes to a device under a scope. Asking for a value's form may
// move it elsewhere, so operands are fetched first.
func (r *rewriter) on(device int, scope string) *ir.Builder {
	r.device, r.b.Scope = device, scope
	return r.b
}

// copyNode puts a whole node on a device.
func (r *rewriter) copyNode(n *ir.Node, device int) {
	var outputs []*ir.Value
	if r.readsShapeOfParts(n) {
		outputs = []*ir.Value{r.shapeFromPart(n, device)}
	} else if l := r.loweringOf(n); l != nil {
		logProbs, lengths := r.whole(n.Input(0), device), r.whole(n.Input(1), device)
		outputs = l.add(r.on(device, n.Label()), logProbs, lengths)
	} else {
		c := &ir.Copier{To: r.Graph, Map: map[*ir.Value]*ir.Value{}, Missing: func(v *ir.Value) *ir.Value { return r.whole(v, device) }}
		copied := c.Node(n)
		r.on(device, "").Added(copied)
		outputs = copied.Outputs()
	}
	for i, v := range n.Outputs() {
		if v == nil {
			continue
		}
		f := r.of(v)
		if f.whole == nil && len(f.copies) == 0 {
			takeName(outputs[i], v)
		} else {
			outputs[i].Name = r.b.Names.Fresh(fmt.Sprintf("%s/device%d", v.Name, device))
		}
		if r.recomputed(n) {
			f.copies[device] = outputs[i]
		} else {
			f.whole = outputs[i]
		}
	}
}

// takeName makes a new value stand for one of the source.
func takeName(v, source *ir.Value) {
	v.Name, v.Type, v.Opaque = source.Name, source.Type, source.Opaque
}

// recomputed reports whether a node is copied to each device that reads it.
func (r *rewriter) recomputed(n *ir.Node) bool {
	_, placed := r.plan.Home[n]
	_, split := r.members[n]
	return n != nil && !placed && !split
}

// recompute makes v on a device, with all the recomputed nodes behind it that are not there yet.
func (r *rewriter) recompute(v *ir.Value, device int) {
	absent := func(v *ir.Value) bool { return r.recomputed(v.Producer()) && r.of(v).copies[device] == nil }
	var nodes []*ir.Node
	for needed := range ir.Needed([]*ir.Value{v}, func(v *ir.Value) bool { return !absent(v) }) {
		if absent(needed) {
			nodes = append(nodes, needed.Producer())
		}
	}
	slices.SortFunc(nodes, func(a, b *ir.Node) int { return r.position[a] - r.position[b] })
	for _, n := range slices.Compact(nodes) {
		if slices.ContainsFunc(n.Outputs(), func(v *ir.Value) bool { return v != nil && absent(v) }) {
			r.copyNode(n, device)
		}
	}
}

// output returns an output of the graph, whole and under its own name.
func (r *rewriter) output(v *ir.Value) *ir.Value {
	f := r.of(v)
	for _, copied := range f.copies {
		if copied.Name == v.Name {
			return copied
		}
	}
	return r.whole(v, f.lastDevice)
}
