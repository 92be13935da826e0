package partition

import (
	"maps"
	"slices"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// mostConditions is how many conditions are taken case by case. Each doubles the scenarios.
const mostConditions = 4

// Cases returns the facts of the inputs once for each way in which the Ifs of g can go, where sizes depend on
// that. Each has the conditions among its facts. A case that the sizes rule out is left out, unless all are.
func Cases(g *ir.Graph, inputs map[string]ops.Fact) []map[string]ops.Fact {
	if slices.ContainsFunc(g.Nodes, func(n *ir.Node) bool { return n.Is("If") }) {
		if cases := casesOf(g, inputs, mostConditions); len(cases) > 0 {
			return cases
		}
	}
	return []map[string]ops.Fact{inputs}
}

func casesOf(g *ir.Graph, given map[string]ops.Fact, conditions int) (cases []map[string]ops.Fact) {
	facts, err := ops.Infer(g, given)
	if err != nil {
		return nil
	}
	at := slices.IndexFunc(g.Nodes, func(n *ir.Node) bool {
		return n.Is("If") && facts.Of(n.Input(0)).Value == nil && facts.Of(n.Input(0)).Shape.Count() == ir.Const(1) &&
			slices.ContainsFunc(n.Outputs(), func(v *ir.Value) bool { return isOpen(facts, v) })
	})
	if at < 0 || conditions == 0 {
		return []map[string]ops.Fact{given}
	}
	condition := g.Nodes[at].Input(0)
	shape, _ := facts.Of(condition).Shape.Ints()
	for _, holds := range []bool{true, false} {
		one := maps.Clone(given)
		one[condition.Name] = ops.FactOf(tensor.Scalar(holds).Reshape(shape...))
		cases = append(cases, casesOf(g, one, conditions-1)...)
	}
	return cases
}
