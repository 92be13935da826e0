package transform

import (
	"context"
	"slices"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
	"github.com/onnxsplit/onnxsplit/partition"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// FoldShapes gives the request's graph constants for all the arithmetic on sizes that its declared inputs settle,
// and replaces each If that this decides by its branch. The rewrite will fold what it adds too.
func FoldShapes(r *partition.Request) error {
	for r.Folds, r.Taken = true, r.Graph.ValueNames(); ; {
		facts, err := ops.InferAgreed(r.Graph, nil)
		if err != nil {
			return err
		}
		if foldShapes(r.Graph, facts); !slices.ContainsFunc(r.Graph.Nodes, func(n *ir.Node) bool { return takenBranch(n, facts) != nil }) {
			return nil
		}
		r.Graph = withBranchesTaken(r.Graph, facts, r.Taken)
	}
}

const (
	// foldedIndexBytes allows the positions of a context of 128K tokens. A larger mask is cheaper to compute than to store.
	foldedIndexBytes = 1 << 20

	// foldedFloats allows a number for each axis, as the scales of a Resize are.
	foldedFloats = 8
)

// foldShapes turns the results of arithmetic on sizes and indices into initializers. It leaves what is computed
// from weights, which would be stored a second time, or dequantized.
func foldShapes(g *ir.Graph, facts *ops.Facts) {
	folded := map[*ir.Value]bool{}
	for _, n := range g.Nodes {
		if n.Is("Constant") || slices.ContainsFunc(n.Outputs(), func(v *ir.Value) bool { return v == nil }) {
			continue
		}
		for i, result := range foldedResults(n, facts, folded) {
			v := n.Output(i)
			g.Initialize(v, tensor.Constant(result))
			v.Type, folded[v] = ir.TypeOf(result), true
			facts.Set(v, ops.FactOf(result))
		}
	}
	g.Remove(func(n *ir.Node) bool { return folded[n.Output(0)] })
	g.Prune()
}

func isIndex(t tensor.DType) bool { return t == tensor.Int64 || t == tensor.Int32 || t == tensor.Bool }

// foldedResults returns a node's results as constants, or nil if it is to stay.
func foldedResults(n *ir.Node, facts *ops.Facts, folded map[*ir.Value]bool) []*tensor.Tensor {
	if known := facts.Of(n.Output(0)).Value; known != nil && isIndex(known.DType()) && len(n.Outputs()) == 1 {
		return []*tensor.Tensor{known}
	}
	inputs := slices.DeleteFunc(slices.Clone(n.Inputs()), func(v *ir.Value) bool { return v == nil })
	followsSizes := slices.ContainsFunc(inputs, func(v *ir.Value) bool { return folded[v] })
	stays := func(v *ir.Value) bool {
		fact := facts.Of(v)
		size, sized := fact.Size()
		if isIndex(fact.DType) || n.Is("Range") {
			return !sized || size > foldedIndexBytes
		}
		return !sized || !followsSizes || !fact.DType.IsFloat() || size > foldedFloats*fact.DType.Width()
	}
	varies := func(v *ir.Value) bool { return v.Constant() == nil }
	if slices.ContainsFunc(inputs, varies) || slices.ContainsFunc(slices.Concat(inputs, n.Outputs()), stays) || ops.HasSubgraph(n) || ops.Random(n) {
		return nil
	}
	return evaluate(n)
}

// evaluate runs a node whose inputs are constants. One that fails gives nil, and stays to fail in a run.
func evaluate(n *ir.Node) (results []*tensor.Tensor) {
	bound, err := ops.Bind(n)
	if err != nil {
		return nil
	}
	inputs := make([]tensor.Value, len(n.Inputs()))
	for i, v := range n.Inputs() {
		if v != nil {
			inputs[i] = v.Constant().Load()
		}
	}
	outputs, err := bound.Run(&ops.Env{Context: context.Background()}, inputs)
	if err != nil {
		return nil
	}
	for _, output := range outputs[:len(n.Outputs())] {
		results = append(results, output.(*tensor.Tensor).Clone()) // it may be a view of a mapped file
	}
	return results
}

// takenBranch returns the branch of an If whose condition is a constant, if that gives only tensors. An
// Identity of older opsets takes nothing else.
func takenBranch(n *ir.Node, facts *ops.Facts) *ir.Graph {
	if !n.Is("If") || n.Input(0).Constant() == nil || n.Input(0).Constant().Len() != 1 {
		return nil
	}
	if staysClosed(n) || slices.ContainsFunc(n.Captures(), func(v *ir.Value) bool { return facts.Of(v).Shape == nil }) {
		return nil
	}
	name := "else_branch"
	if tensor.Values[int](n.Input(0).Constant().Load())[0] != 0 {
		name = "then_branch"
	}
	branch, _ := n.Attr(name).(*ir.Graph)
	if branch == nil || slices.ContainsFunc(branch.Outputs, func(v *ir.Value) bool { return v.Type.Kind != ir.Tensor }) {
		return nil
	}
	return branch
}

func withBranchesTaken(g *ir.Graph, facts *ops.Facts, names ir.Names) *ir.Graph {
	c := ir.NewCopier(g.Name)
	c.Interface(g)
	for _, n := range g.Nodes {
		branch := takenBranch(n, facts)
		if branch == nil {
			c.Node(n)
			continue
		}
		for v := range branch.Values() {
			v.Name = names.Fresh(n.Label() + "/" + v.Name) // its scope ends
		}
		for _, inner := range branch.Nodes {
			c.Node(inner)
		}
		for i, v := range n.Outputs() {
			if v != nil {
				result := c.To.NewValue(v.Name)
				result.Type, result.Opaque, c.Map[v] = v.Type, v.Opaque, result
				c.To.Add(&ir.Node{Op: "Identity", Opset: n.Opset}, c.Values(branch.Outputs[i:i+1]), []*ir.Value{result})
			}
		}
	}
	c.To.Outputs = c.Values(g.Outputs)
	c.To.MakeNamesUnique()
	c.To.LiftConstants()
	return c.To
}
