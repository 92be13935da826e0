package onnxsplit

import (
	"context"
	"fmt"
	"slices"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/onnxio"
	"github.com/onnxsplit/onnxsplit/ops"
)

// fixSizes declares a copy of the source at the sizes that the options give. The split must equal that, and
// the options for sizes have then done their work.
func (s *splitting) fixSizes(ctx context.Context) error {
	r, err := s.request(false)
	if err != nil {
		return err
	}
	if _, err := s.infer(ctx, &r, nil, nil); err != nil {
		return err
	}
	given := map[string]ops.Fact{}
	for _, v := range r.Graph.Required() {
		t := r.Sized.Declarable(v)
		for _, other := range r.Scenarios {
			if !slices.Equal(other.Declarable(v).Shape, t.Shape) {
				return fmt.Errorf("--static takes one set of sizes, and %q is both %v and %v; split once for each, with --dim or --shape", v.Name, t, other.Declarable(v))
			}
		}
		given[v.Name] = ops.Fact{Type: t} // without any content, or size that was assumed
	}
	g := s.source.Graph.Clone()
	g.Prune()
	facts, err := ops.InferAgreed(g, given)
	if err != nil {
		return err
	}
	for _, v := range slices.Concat(g.Required(), g.Described, g.Outputs) {
		if t := facts.Declarable(v); t.Kind == ir.Tensor && t.Declarable() {
			onnxio.Redeclare(v, t)
		}
	}
	s.source.Graph, s.asked, s.Context, s.Prompt = g, []Scenario{{}}, 0, 0
	if s.exported != nil && s.exported.genai != nil {
		s.note("GenAI varies the length of its inputs, so it cannot generate from a --static split")
	}
	return nil
}

// noteOpenSizes tells of the first value of a split whose size --static could not fix.
func (s *splitting) noteOpenSizes(g *ir.Graph, facts *ops.Facts) {
	for _, n := range g.Nodes {
		for _, v := range n.Outputs() {
			if fact := facts.Of(v); v != nil && fact.Kind == ir.Tensor && !fact.Shape.Count().IsConst() {
				s.note(fmt.Sprintf("--static leaves %q open, as %v: the sizes of the inputs do not settle what %v gives",
					v.Name, facts.Declarable(v), n))
				return
			}
		}
	}
}
