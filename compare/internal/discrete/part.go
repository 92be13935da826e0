package discrete

import (
	"math"
	"slices"

	"github.com/onnxsplit/onnxsplit/compare/internal/elements"
	"github.com/onnxsplit/onnxsplit/compare/internal/eval"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// Part is the masks and indices that each of two graphs hands to its floating arithmetic, or gives as results.
type Part struct{ results [2][]*ir.Value }

// handedOn leaves out shapes, which inference follows.
func handedOn(g *ir.Graph, facts *ops.Facts, discrete map[*ir.Value]bool) (results []*ir.Value) {
	for v := range g.Values() {
		leaves := slices.Contains(g.Outputs, v) || slices.ContainsFunc(v.Readers(), func(n *ir.Node) bool { return !discrete[n.Output(0)] })
		if discrete[v] && leaves && !facts.Of(v).Shape.Count().IsConst() {
			results = append(results, v)
		}
	}
	return results
}

// Match computes the part at the sizes that facts about both graphs have, on inputs that draw makes. It reports
// for each result whether the other graph has one like it. It returns nil if that is too costly, or fails.
func (p *Part) Match(runner eval.Runner, factsA, factsB *ops.Facts, budget float64, draw func(*ir.Graph) eval.Feed) (matched []bool) {
	inputs, given := map[string]*ir.Value{}, map[string]ops.Fact{}
	g := eval.Cone(slices.Concat(p.results[0], p.results[1]), func(c *ir.Copier, v *ir.Value) *ir.Value {
		fact := factsA.Of(v)
		if v.Graph() != p.results[0][0].Graph() {
			fact = factsB.Of(v)
		}
		switch {
		case v.Weight != nil:
		case fact.Value != nil: // so the floats that a Shape reads are not needed
			return c.To.AddInitializer(v.Name, tensor.Constant(fact.Value))
		case v.Producer() == nil && inputs[v.Name] == nil:
			inputs[v.Name], given[v.Name] = c.To.AddInput(v.Name, ir.Type{}), fact
		}
		if v.Producer() != nil || v.Weight != nil {
			return nil
		}
		return inputs[v.Name]
	})
	if facts, _ := ops.Infer(g, given); eval.Cost(g, facts) > budget {
		return nil
	}
	values, err := runner.Run(g, draw(g))
	if err != nil {
		return nil
	}
	first := len(p.results[0])
	digests := make([]uint64, len(values))
	for i, value := range values {
		digests[i] = digest(elements.Flatten(value))
	}
	for i, d := range digests {
		matched = append(matched, i < first && slices.Contains(digests[first:], d) || i >= first && slices.Contains(digests[:first], d))
	}
	return matched
}

// digest is the same for tensors with the same numbers. If there are only two, it is enough that they lie in
// the same places: a mask may be true and false, or 0 and -Inf.
func digest(t *tensor.Tensor) uint64 {
	const mix = 0x9E3779B97F4A7C15
	var numbers, pattern uint64
	var seen []float64
	elements.InBlocks(nil, t, func(_ int, block []float64) {
		for _, x := range block {
			which := slices.Index(seen, x)
			if which < 0 && len(seen) <= 2 {
				which, seen = len(seen), append(seen, x)
			}
			bits := math.Float64bits(x)
			numbers, pattern = (numbers^bits^bits>>32)*mix+1, (pattern^uint64(which))*mix+1
			numbers, pattern = numbers^numbers>>29, pattern^pattern>>29
		}
	})
	if len(seen) > 2 {
		return numbers
	}
	return pattern
}
