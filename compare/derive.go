package compare

import (
	"context"
	"math"
	"slices"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// derivation computes an operand of a region from its others, as the first graph does. Such an operand
// cannot be made up: one side may read it where the other computes it anew, piece by piece.
type derivation struct {
	part
	input string
}

// derivations returns those of the operands whose content is not given, the earliest first.
func (r *region) derivations(given map[string]ops.Fact) (all []derivation) {
	inputs := map[*ir.Value]string{}
	for i, v := range r.operands {
		inputs[v] = r.a.Inputs[i].Name
	}
	byPosition := func(v, w *ir.Value) int { return r.position[v.Producer()] - r.position[w.Producer()] }
	for _, v := range slices.SortedStableFunc(slices.Values(r.operands), byPosition) {
		nodes := r.between(inputs, v)
		if nodes == nil || given[inputs[v]].Value != nil {
			continue
		}
		c := ir.NewCopier("operand")
		c.Missing = func(read *ir.Value) *ir.Value {
			if leader := r.of(read); leader != read {
				return c.Value(leader)
			} else if name, ok := inputs[read]; ok {
				return c.To.AddInput(name, ir.Type{})
			}
			return nil
		}
		for _, n := range nodes {
			c.Node(n)
		}
		c.To.Outputs = []*ir.Value{c.Value(v)}
		all = append(all, derivation{newPart(c.To, nodes, r.pool.Threads()), inputs[v]})
	}
	return all
}

// between returns, in order, the nodes that make v from other operands and weights, or nil if they are
// many more than the region's own.
func (r *region) between(operands map[*ir.Value]string, v *ir.Value) []*ir.Node {
	const beyond = 16
	nodes := []*ir.Node{v.Producer()}
	for i := 0; i < len(nodes); i++ {
		if nodes[i] == nil || len(nodes) > len(r.a.nodes)+beyond {
			return nil
		}
		for _, read := range r.leaders(nodes[i].Reads()) {
			if _, ok := operands[read]; !ok && (read.Weight == nil || read.Overridable) && !slices.Contains(nodes, read.Producer()) {
				nodes = append(nodes, read.Producer())
			}
		}
	}
	slices.SortFunc(nodes, func(m, n *ir.Node) int { return r.position[m] - r.position[n] })
	return nodes
}

// derive corrects a generated feed. An operand that cannot be computed stays as it was.
func derive(ctx context.Context, all []derivation, feed Feed) {
	for _, d := range all {
		if results, err := d.run(ctx, operandsOf(d.Graph, feed)); err == nil {
			feed[d.input] = results[0]
		}
	}
}

// rectify takes the sign off the operands that the first graph never makes negative, as an optimizer
// may rightly drop a second Relu.
func (r *region) rectify(feed Feed) {
	for i, v := range r.operands {
		for v.Producer().Is("AveragePool", "Flatten", "MaxPool", "Reshape", "Slice", "Squeeze", "Transpose", "Unsqueeze") {
			v = v.Producer().Input(0)
		}
		t, ok := feed[r.a.Inputs[i].Name].(*tensor.Tensor)
		if !ok || !t.DType().IsFloat() || !v.Producer().Is("Abs", "Exp", "Relu", "Sigmoid", "Softmax") {
			continue
		}
		elements := numbers(t)
		for k, x := range elements {
			elements[k] = math.Abs(x)
		}
		feed[r.a.Inputs[i].Name] = tensor.FromValues(t.DType(), elements, t.Shape()...)
	}
}
