package partition

import (
	"context"
	"fmt"
	"slices"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// Joint is one request for several models that share devices. Its graph has them side by side, with one value for
// all the weights that have the same bytes. So those are placed and cut once, and a device's memory counts for all.
type Joint struct {
	Request
	Models []Request

	copies  []map[*ir.Value]*ir.Value // for each model, the joint graph's values
	origins map[*ir.Node]*ir.Node     // of the joint graph's nodes
}

// Prefix begins each name that a model has in a joint graph.
func Prefix(model string) string { return model + ":" }

// Join returns the request for some models that have their facts, with the options of the first. Their graphs get
// one Weight for all that are identical.
func Join(names []string, models []Request) *Joint {
	j := &Joint{Request: models[0], Models: models, origins: map[*ir.Node]*ir.Node{}}
	j.Graph, j.State = &ir.Graph{}, nil
	distinct, shared := tensor.Distinct{}, map[*tensor.Weight]*ir.Value{}
	for i, r := range models {
		ShareWeights(r.Graph, distinct)
		j.add(Prefix(names[i]), r, shared)
		j.Opset = min(j.Opset, r.Opset)
	}
	j.Graph.MakeNamesUnique()
	j.Facts = j.factsOf(func(model int) *ops.Facts { return models[model].Facts })

	// A model that waits holds its inputs, outputs and state. So each takes its turn beside the others at their fullest.
	fullest := make([]*ops.Facts, len(models))
	for i, r := range models {
		fullest[i] = slices.MaxFunc(r.Scenarios, func(a, b *ops.Facts) int { return portBytes(r.Graph, a) - portBytes(r.Graph, b) })
	}
	j.Sized = j.factsOf(func(model int) *ops.Facts { return fullest[model] })
	j.Scenarios = []*ops.Facts{j.Sized}
	for i, r := range models {
		for _, scenario := range r.Scenarios {
			if chosen := slices.Clone(fullest); scenario != fullest[i] {
				chosen[i] = scenario
				j.Scenarios = append(j.Scenarios, j.factsOf(func(model int) *ops.Facts { return chosen[model] }))
			}
		}
	}
	return j
}

// ShareWeights replaces each constant of g that is worth storing once by the one that distinct has with its bytes.
func ShareWeights(g *ir.Graph, distinct tensor.Distinct) {
	for _, v := range g.Initializers {
		if isWorthSharing(v) {
			v.Weight = distinct.Of(v.Weight)
		}
	}
}

func isWorthSharing(v *ir.Value) bool {
	w := v.Constant()
	return w != nil && !w.IsSparse() && w.DType() != tensor.String && w.Size() >= smallBytes
}

// add copies a model into the joint graph.
func (j *Joint) add(prefix string, r Request, shared map[*tensor.Weight]*ir.Value) {
	c := &ir.Copier{To: j.Graph, Map: map[*ir.Value]*ir.Value{}}
	for _, v := range slices.Concat(r.Graph.Required(), r.Graph.Initializers) {
		if c.Map[v] = shared[v.Weight]; c.Map[v] == nil {
			c.Value(v).Name = prefix + v.Name
		}
		if isWorthSharing(v) {
			shared[v.Weight] = c.Map[v]
		}
	}
	earlier := len(j.Graph.Nodes)
	for _, n := range r.Graph.Nodes {
		copied := c.Node(n)
		copied.Name, j.origins[copied] = prefix+n.Label(), n
		for _, v := range copied.Outputs() {
			if v != nil {
				v.Name = prefix + v.Name
			}
		}
	}
	j.Graph.Nodes = interleave(j.Graph.Nodes[:earlier], j.Graph.Nodes[earlier:])
	j.Graph.Outputs = append(j.Graph.Outputs, c.Values(r.Graph.Outputs)...)
	for _, s := range r.State {
		s.Input, s.Output = c.Map[s.Input], c.Map[s.Output]
		j.State = append(j.State, s)
	}
	j.copies = append(j.copies, c.Map)
}

// factsOf returns the facts of the joint graph, given those of each model.
func (j *Joint) factsOf(own func(model int) *ops.Facts) *ops.Facts {
	facts, _ := ops.Infer(&ir.Graph{}, nil) // only a node can fail
	for model, copies := range j.copies {
		for v, copied := range copies {
			facts.Set(copied, apart(own(model).Of(v), model))
		}
	}
	for _, n := range j.Graph.Nodes {
		if ops.HasSubgraph(n) || !ops.Known(n) { // inference has more to say of those than their results
			results := make([]ops.Fact, len(n.Outputs()))
			for i, v := range n.Outputs() {
				results[i] = facts.Of(v)
			}
			_ = facts.Update(n) // it went through in the model's own graph
			for i, v := range n.Outputs() {
				facts.Set(v, results[i])
			}
		}
	}
	return facts
}

// apart gives a fact symbols that no other model has. One's batch is not another's.
func apart(fact ops.Fact, model int) ops.Fact {
	renamed := func(dims []ir.Dim) []ir.Dim {
		dims = slices.Clone(dims)
		for i, d := range dims {
			dims[i] = d.Replace(func(symbol string) ir.Dim { return ir.Symbol(fmt.Sprint(symbol, "/", model)) })
		}
		return dims
	}
	fact.Shape, fact.Elems = renamed(fact.Shape), renamed(fact.Elems)
	return fact
}

func portBytes(g *ir.Graph, facts *ops.Facts) (bytes int) {
	for _, v := range slices.Concat(g.Required(), g.Outputs) {
		size, _ := facts.Of(v).Size()
		bytes += size
	}
	return bytes
}

// PlanOf returns what a plan for the joint request says of one model, as a plan for that model's own request.
func (j *Joint) PlanOf(ctx context.Context, model int, joint *Plan) (*Plan, error) {
	r := j.Models[model]
	r.Devices, r.Goal, r.Passes = joint.Devices, joint.goal, joint.passes
	plan := &Plan{Devices: joint.Devices, Width: joint.Width, Home: map[*ir.Node]Span{}, chosenFor: joint.chosenFor, goal: joint.goal}
	isOwn := func(n *ir.Node) bool { return j.origins[n] != nil && j.origins[n].Graph() == r.Graph }
	for n, home := range joint.Home {
		if isOwn(n) {
			plan.Home[j.origins[n]] = home
		}
	}
	for _, split := range joint.Splits {
		group := *split.Group
		group.Members, group.Weights = nil, nil // which only the search needs
		for _, m := range split.Members {
			if isOwn(m.Node) {
				m.Node = j.origins[m.Node]
				group.Members = append(group.Members, m)
			}
		}
		if split.Group = &group; len(group.Members) > 0 {
			plan.Splits = append(plan.Splits, split)
		}
	}
	for _, declined := range joint.Declined {
		if isOwn(declined.Node) && declined.Pass != BlockSparse && passOf(declined.Node) != SplitCTC { // complete finds those again
			declined.Node = j.origins[declined.Node]
			plan.Declined = append(plan.Declined, declined)
		}
	}
	p, err := newPlanner(ctx, r)
	if err != nil {
		return nil, err
	}
	m := p.modelFor(plan.chosenFor, plan.goal)
	position := positionsOf(j.Graph)
	nodes := make([]*ir.Node, len(j.Graph.Nodes))
	for n, at := range position {
		nodes[at] = j.origins[n]
	}
	for _, t := range joint.Tilings {
		recorded := t.record(j.Graph, position)
		if recorded.Origin < 0 {
			recorded.Index = slices.IndexFunc(r.Graph.Required(), func(v *ir.Value) bool { return j.copies[model][v] == t.Origin.Value })
		}
		if isOwn(t.Members[0].Node) && !m.restore(plan, recorded, nodes) {
			return nil, fmt.Errorf("the tiles of %v do not suit its own model, which is a fault of onnxsplit", t.Members[0].Node)
		}
	}
	if err := m.complete(ctx, plan); err != nil {
		return nil, err
	}
	plan.rate(r.Goal, m.bound(r.Goal, plan.Devices))
	return plan, nil
}
