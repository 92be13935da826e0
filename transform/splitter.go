package transform

import (
	"slices"

	"github.com/onnxsplit/onnxsplit/internal/plan/program"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
)

// run adds a whole node, and returns its outputs.
func (r *rewriter) run(s *program.Step) []*ir.Value {
	n, b, copies := s.Node, r.at(s), make(map[*ir.Value]*ir.Value, len(s.In)+len(s.Out))
	for _, in := range s.In {
		copies[in.Value] = r.value(in)
	}
	c := &ir.Copier{To: r.Graph, Map: copies}
	if results := r.replace(b, s, c.Values(n.Inputs())); results != nil {
		return results
	}
	copied := c.Node(n)
	r.note(s, copied)
	for range n.Subgraphs() { // their values need facts too
		r.added(copied)
		return copied.Outputs()
	}
	r.place(copied)
	for i, v := range n.Outputs() {
		if v != nil {
			r.inheritFacts(copied.Output(i), v)
		}
	}
	return copied.Outputs()
}

// part adds the operator of a node once more, on the shards of one part, and returns its outputs.
func (r *rewriter) part(s *program.Step) []*ir.Value {
	n, factor := s.Node, s.Cut.Factor
	p := &ops.Part{Inputs: r.valuesOf(s.In), Builder: r.at(s), Node: ir.NewCopier("").Blank(n), Factor: factor}
	if t := s.Tile; t != nil {
		p.Tile = &ops.Tile{Shape: r.source.Facts.Of(n.Output(0)).Shape.With(t.Axis, t.Length), Start: t.Start, End: t.End, Sizes: r.sizes}
		p.Steps, _ = t.Length.Int()
	} else {
		p.Steps = factor.Size / s.Cut.Steps * s.Cut.Shares[s.Part].Steps
		for _, share := range s.Cut.Shares[:s.Part] {
			p.First += factor.Size / s.Cut.Steps * share.Steps
		}
	}
	if n.Is("Gemm") && n.Opset < optionalBiasSince && p.Inputs[2] == nil { // only the first part adds the bias
		p.Inputs[2] = r.b.Scalar(r.source.Facts.Of(n.Input(2)).DType, 0)
	}
	r.source.Facts.Adapt(n, p)
	for len(p.Inputs) > 0 && p.Inputs[len(p.Inputs)-1] == nil {
		p.Inputs = p.Inputs[:len(p.Inputs)-1]
	}
	outputs := r.replace(r.b, s, p.Inputs)
	if outputs == nil {
		outputs = make([]*ir.Value, len(n.Outputs()))
		for i, v := range n.Outputs() {
			if v != nil {
				outputs[i] = r.Graph.NewValue(r.b.Names.Fresh(partName(v.Name, s.Part)))
			}
		}
		p.Node.Name = r.b.Scope
		r.added(r.Graph.Add(p.Node, p.Inputs, outputs))
		r.note(s, p.Node)
	}
	if p.Then != nil {
		outputs = append([]*ir.Value{p.Then(outputs[0])}, outputs[1:]...)
	}
	return outputs
}

// replace adds other nodes in the place of one, if the plan has that, and returns their results or nil.
func (r *rewriter) replace(b *ir.Builder, s *program.Step, inputs []*ir.Value) []*ir.Value {
	if l := r.loweringOf(s.Node); l != nil {
		return l.add(b, inputs[0], inputs[1])
	}
	if slices.ContainsFunc(inputs, func(v *ir.Value) bool { return r.absorbed[v] }) {
		return []*ir.Value{r.absorb(b, s, inputs)}
	}
	return nil
}

// shapeOfPart gives the shape of a value from one of its shards or partial results.
func (r *rewriter) shapeOfPart(s *program.Step) *ir.Value {
	n, part, b := s.Node, r.value(s.In[0]), r.at(s)
	rank, shape := len(r.source.Facts.Of(n.Input(0)).Shape), b.Op("Shape", part)
	if sharding := s.Sharding; sharding != nil {
		missing := make([]int, rank)
		missing[sharding.Axis] = sharding.Outer*sharding.Run() - sharding.Length(s.Part)
		shape = b.Op("Add", shape, b.Ints(missing...))
	}
	if t := s.Tile; t != nil {
		shape = r.shapeOfTile(b, shape, r.source.Facts.Of(n.Input(0)).Shape, t.Axis)
	}
	if len(n.Attrs) > 0 {
		shape = b.Slice(shape, 0, ir.AttrOr(n, "start", 0), ir.AttrOr(n, "end", rank))
	}
	return shape
}

// note remembers a copy of a step's node that needs more care.
func (r *rewriter) note(s *program.Step, copied *ir.Node) {
	if s.Dropped && copied.Is("Transpose") {
		r.absorbed[copied.Output(0)] = true
	}
	if invitesWrongFusion(s.Node, r.source.Facts) {
		r.fusible = append(r.fusible, copied)
	}
}
