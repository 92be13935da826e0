package transform

import (
	"fmt"
	"slices"

	"github.com/onnxsplit/onnxsplit/ir"
)

// place puts a whole node on a device.
func (r *rewriter) place(n *ir.Node, device int) {
	var outputs []*ir.Value
	if r.readsShapeOfParts(n) {
		outputs = []*ir.Value{r.shapeFromPart(n, device)}
	} else if l := r.loweringOf(n); l != nil {
		logProbs, lengths := r.whole(n.Input(0), device), r.whole(n.Input(1), device)
		outputs = l.add(r.on(device, n.Label()), logProbs, lengths)
	} else {
		outputs = r.copyNode(n, device)
	}
	for i, v := range n.Outputs() {
		if v == nil {
			continue
		}
		f := r.formsOf(v)
		if f.whole == nil && len(f.copies) == 0 {
			takeName(outputs[i], v)
		} else {
			outputs[i].Name = r.b.Names.Fresh(fmt.Sprintf("%s/device%d", v.Name, device))
		}
		if r.isRecomputed(v) {
			f.setCopy(device, outputs[i])
		} else {
			f.whole = outputs[i]
		}
	}
}

// copyNode adds a node as it is, and returns its outputs.
func (r *rewriter) copyNode(n *ir.Node, device int) []*ir.Value {
	whole := func(v *ir.Value) *ir.Value { return r.whole(v, device) }
	copied := (&ir.Copier{To: r.Graph, Map: map[*ir.Value]*ir.Value{}, Missing: whole}).Node(n)
	r.on(device, "")
	for range n.Subgraphs() { // their values need facts too
		r.added(copied)
		return copied.Outputs()
	}
	r.Device[copied] = device
	for i, v := range n.Outputs() {
		if v != nil {
			r.inheritFacts(copied.Output(i), v)
		}
	}
	return copied.Outputs()
}

// takeName makes a new value stand for one of the source.
func takeName(v, source *ir.Value) {
	v.Name, v.Type, v.Opaque = source.Name, source.Type, source.Opaque
}

// isRecomputed reports whether each device that reads v makes its own.
func (r *rewriter) isRecomputed(v *ir.Value) bool {
	_, ok := r.recomputed[v.Producer()]
	return ok
}

// recompute makes v on a device, with all the recomputed nodes behind it that are not there yet.
func (r *rewriter) recompute(v *ir.Value, device int) {
	absent := func(v *ir.Value) bool { return r.isRecomputed(v) && r.formsOf(v).copies[device] == nil }
	var nodes []*ir.Node
	for needed := range ir.Needed([]*ir.Value{v}, func(v *ir.Value) bool { return !absent(v) }) {
		if absent(needed) {
			nodes = append(nodes, needed.Producer())
		}
	}
	slices.SortFunc(nodes, func(a, b *ir.Node) int { return r.recomputed[a] - r.recomputed[b] })
	for _, n := range slices.Compact(nodes) {
		if slices.ContainsFunc(n.Outputs(), absent) {
			r.place(n, device)
		}
	}
}

// readsShapeOfParts reports whether n is a Shape of a value that is not joined yet, and need not be.
func (r *rewriter) readsShapeOfParts(n *ir.Node) bool {
	if !n.Is("Shape") || n.Output(0) == nil {
		return false
	}
	f := r.formsOf(n.Input(0))
	return f.sample != nil && f.whole == nil && r.Facts.Of(f.sample).Shape != nil
}

// shapeFromPart does the work of a Shape node on one part, which saves joining them all.
func (r *rewriter) shapeFromPart(n *ir.Node, device int) *ir.Value {
	f := r.formsOf(n.Input(0))
	rank := len(r.Facts.Of(f.sample).Shape)
	shape := r.on(r.deviceOf(f.sample), n.Label()).Op("Shape", f.sample)
	b := r.on(device, n.Label())
	if f.shortfall > 0 {
		missing := make([]int, rank)
		missing[f.axis] = f.shortfall
		shape = b.Op("Add", shape, b.Ints(missing...))
	}
	if len(n.Attrs) > 0 {
		shape = b.Slice(shape, 0, ir.AttrOr(n, "start", 0), ir.AttrOr(n, "end", rank))
	}
	return shape
}
