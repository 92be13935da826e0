package compare

import (
	"context"
	"maps"
	"slices"

	"github.com/onnxsplit/onnxsplit/compare/internal/eval"
	"github.com/onnxsplit/onnxsplit/compare/internal/generate"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// Sizes returns facts with constant shapes for the inputs of g, to give to ops.Infer. Sizes come from
// dims (by a dimension's name) and shapes (by an input's), then from feed, which may be nil. Of those
// still open, some follow from the others or from the graph. The rest get small values that the graph
// accepts, and are returned in chosen; one without a name is called INPUT[AXIS]. An input of unknown
// rank that nothing describes gets no fact.
func Sizes(g *ir.Graph, dims map[string]int, shapes map[string][]int, feed Feed) (given map[string]ops.Fact, chosen map[string]int, err error) {
	s, err := generate.NewSizing(g, dims, shapes)
	if err != nil {
		return nil, nil, err
	}
	s.Adopt(feed)
	solution, err := s.Solve()
	if err != nil {
		return nil, nil, err
	}
	given, chosen = s.Facts(solution.Sizes), solution.Chosen
	// The feed's counts of a cache's entries would not suit other sizes than its own.
	var counts map[string]ops.Fact
	if slices.ContainsFunc(g.Required(), func(v *ir.Value) bool {
		return feed[v.Name] == nil || !slices.Equal(given[v.Name].Shape, ir.TypeOf(feed[v.Name]).Shape)
	}) {
		counts = ops.Counts(g, given)
	}
	for _, v := range g.Required() {
		// A small integer input may be a shape or a count, on which other sizes depend.
		if t, ok := feed[v.Name].(*tensor.Tensor); ok && t.DType().IsInt() && slices.Equal(given[v.Name].Shape, ir.ShapeOf(t.Shape()...)) {
			given[v.Name] = ops.FactOf(t)
		}
	}
	maps.Copy(given, counts)
	return given, chosen, nil
}

// CheckSizes says why Sizes would refuse some dims and shapes by the declarations of g's inputs alone.
func CheckSizes(g *ir.Graph, dims map[string]int, shapes map[string][]int) error {
	_, err := generate.NewSizing(g, dims, shapes)
	return err
}

// FixedSizes returns the dimensions that the inputs of g leave open, but that the graph accepts at one size
// only, as it may a head size.
func FixedSizes(g *ir.Graph) map[string]int {
	s, _ := generate.NewSizing(g, nil, nil)
	solution, _ := s.Solve()
	return solution.Fixed
}

// Generate returns one set of valid inputs for g, of the types that Sizes gave.
func Generate(ctx context.Context, g *ir.Graph, given map[string]ops.Fact) (Feed, error) {
	return generate.Generator{Runner: eval.Runner{Context: ctx}, Graph: g}.Feed(given, generate.StyleOf(0))
}
