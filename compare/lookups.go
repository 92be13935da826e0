package compare

import (
	"context"
	"maps"
	"slices"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// lookup is a node that takes the elements of an input as indices.
type lookup struct {
	node    *ir.Node
	table   *ir.Value
	axis    int
	rows    int
	input   *ir.Value
	indices *ir.Value // the last value on the way there that is not in a subgraph

	// Element positions[i] of the input, plus offsets[i], is an index.
	positions, offsets []int
}

// lookups finds the nodes of g that read an input as indices into a table of known size.
func lookups(g *ir.Graph, facts *ops.Facts) (found []*lookup) {
	for n := range g.AllNodes() {
		for _, l := range tablesOf(n) {
			shape := facts.Of(l.table).Shape
			if l.axis < 0 {
				l.axis += len(shape)
			}
			if l.axis < 0 || l.axis >= len(shape) || !shape[l.axis].IsConst() {
				continue
			}
			if l.rows, _ = shape[l.axis].Int(); ops.IsDecoder(n) {
				l.rows++ // its lengths are from 0 to all of the time axis
			}
			for ; l.input != nil; l.input = carried(l.input.Producer()) {
				if l.indices == nil && l.input.Graph() == g {
					l.indices = l.input
				}
				if l.input.Producer() == nil {
					break
				}
			}
			if l.rows > 0 && slices.Contains(g.Inputs, l.input) {
				found = append(found, l)
			}
		}
	}
	return found
}

// tablesOf returns the lookups of a node, with its own operands as their inputs.
func tablesOf(n *ir.Node) []*lookup {
	of := func(table, indices, axis int) *lookup {
		return &lookup{node: n, table: n.Input(table), input: n.Input(indices), axis: axis}
	}
	switch {
	case n.Is("Gather", "GatherElements", "ScatterElements"), ops.IsDecoder(n):
		return []*lookup{of(0, 1, ir.AttrOr(n, "axis", 0))}
	case n.Is("NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"):
		return []*lookup{of(0, 1, 1)}
	case ops.IsVendor(n, "GatherBlockQuantized"):
		return []*lookup{of(0, 1, ir.AttrOr(n, "gather_axis", 0))}
	case ops.IsVendor(n, "EmbedLayerNormalization", "QEmbedLayerNormalization"):
		return []*lookup{of(2, 0, 0), of(4, 1, 0)}
	}
	return nil
}

// carried returns the operand whose elements a node hands on, at most shifted, or nil.
func carried(n *ir.Node) *ir.Value {
	switch {
	case n.Is("Add") && n.Input(0).Constant() != nil:
		return n.Input(1)
	case n.Is("Add", "Sub") && n.Input(1).Constant() != nil,
		n.Is("Cast", "Expand", "Flatten", "Gather", "Identity", "Reshape", "Slice", "Split", "Squeeze", "Tile", "Transpose", "Unsqueeze"):
		return n.Input(0)
	}
	return nil
}

// follow finds out which elements of its input each lookup reads, as one input may serve several
// tables. It runs g as far as the indices: on zeros, and on each element's own position.
func follow(ctx context.Context, g *ir.Graph, all []*lookup, feed Feed) {
	var indirect []*lookup
	var indices []*ir.Value
	zeros, counted := maps.Clone(feed), maps.Clone(feed)
	for _, l := range all {
		t := feed[l.input.Name].(*tensor.Tensor)
		l.positions, l.offsets = count(t.Len()), make([]int, t.Len())
		zeros[l.input.Name], counted[l.input.Name] = tensor.New(t.DType(), t.Shape()...), tensor.FromValues(t.DType(), l.positions, t.Shape()...)
		if l.indices != l.input {
			indirect, indices = append(indirect, l), append(indices, l.indices)
		}
	}
	if len(indirect) == 0 {
		return
	}
	c, needed := ir.NewCopier(g.Name), ir.Needed(indices, nil)
	for _, n := range g.Nodes {
		if slices.ContainsFunc(n.Outputs(), func(v *ir.Value) bool { return needed[v] }) {
			c.Node(n)
		}
	}
	c.To.Outputs = c.Values(indices)
	// If these runs fail, each element is simply kept within every table.
	front := newPart(c.To, nil, 1)
	offsets, _ := front.run(ctx, operandsOf(c.To, zeros))
	shifted, _ := front.run(ctx, operandsOf(c.To, counted))
	for i := 0; i < min(len(offsets), len(shifted)); i++ {
		l, positions, offsets := indirect[i], tensor.Values[int](flatten(shifted[i])), tensor.Values[int](flatten(offsets[i]))
		valid := len(positions) == len(offsets)
		for k := 0; valid && k < len(positions); k++ {
			positions[k] -= offsets[k]
			valid = positions[k] >= 0 && positions[k] < len(l.positions)
		}
		if valid {
			l.positions, l.offsets = positions, offsets
		}
	}
}

func count(n int) []int {
	numbers := make([]int, n)
	for i := range numbers {
		numbers[i] = i
	}
	return numbers
}
