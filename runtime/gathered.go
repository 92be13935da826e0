package runtime

import (
	"slices"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// fuseGathered makes one step of a block-sparse product as standard operators write it: weights times
// gathered blocks of one value, with the results padded, joined and put in order. Those nodes would
// spend more time on copies than on arithmetic.
func fuseGathered(g *ir.Graph) {
	inner := map[*ir.Node]bool{}
	for at, n := range slices.Backward(g.Nodes) {
		if inner[n] {
			continue
		}
		var m gatheredMatch
		if columns := m.columnsOf(n); columns != nil {
			m.Columns = columns
			for i := range n.Inputs() {
				n.SetInput(i, nil)
			}
			fused := g.Add(ops.FusedNode(m.product, m.GatheredProducts), m.inputs, n.Outputs())
			g.Nodes[at], g.Nodes = fused, g.Nodes[:len(g.Nodes)-1]
			for _, n := range m.nodes {
				inner[n] = true
			}
		}
	}
}

// gatheredMatch is what the nodes that matched so far have in common.
type gatheredMatch struct {
	ops.GatheredProducts
	inputs  []*ir.Value
	product *ir.Node
	nodes   []*ir.Node
}

// maxGatheredNodes bounds the recursion of a match.
const maxGatheredNodes = 1 << 10

// columnsOf returns the products along the first axis of a node's result, or nil if it is anything else.
func (m *gatheredMatch) columnsOf(n *ir.Node) (columns []ops.GatheredColumn) {
	if !n.Is("MatMul", "Concat", "Pad", "Gather") || ops.FusedOf(n) != nil || ir.AttrOr(n, "axis", 0) != 0 || len(m.nodes) > maxGatheredNodes {
		return nil
	}
	switch m.nodes = append(m.nodes, n); n.Op {
	case "MatMul":
		return m.products(n)
	case "Concat":
		for _, v := range n.Inputs() {
			part := m.columnsOf(soleProducer(v))
			if part == nil {
				return nil
			}
			columns = append(columns, part...)
		}
		return columns
	case "Pad":
		pads := ir.AttrOr(n, "pads", vectorOf(n.Input(1)))
		plain := len(n.Inputs())+len(n.Attrs) == 2 && len(pads) == 6 // so it adds zeros
		if !plain || pads[3] < 0 || pads[3] > 1<<20 || !slices.Equal(pads, []int{0, 0, 0, pads[3], 0, 0}) {
			return nil
		}
		if columns = m.columnsOf(soleProducer(n.Input(0))); columns == nil {
			return nil
		}
		return append(columns, make([]ops.GatheredColumn, pads[3])...)
	}
	all := m.columnsOf(soleProducer(n.Input(0)))
	if all == nil {
		return nil
	}
	taken := make([]bool, len(all))
	for _, i := range vectorOf(n.Input(1)) {
		if i < 0 || i >= len(all) || taken[i] { // a column that is picked twice is better copied
			return nil
		}
		columns, taken[i] = append(columns, all[i]), true
	}
	return columns
}

// products matches MatMul(weight, Reshape(Gather(x, blocks), [count, depth, -1])).
func (m *gatheredMatch) products(n *ir.Node) (columns []ops.GatheredColumn) {
	w, reshape := n.Input(0).Constant(), soleProducer(n.Input(1))
	if w == nil || len(w.Shape()) != 3 || w.Len() == 0 || w.DType() != tensor.Float32 && w.DType() != tensor.Float16 || !reshape.Is("Reshape") {
		return nil
	}
	gather := soleProducer(reshape.Input(0))
	if !gather.Is("Gather") || ops.FusedOf(gather) != nil || gather.Input(0) == nil || ir.AttrOr(gather, "axis", 0) != 0 {
		return nil
	}
	blocks, count, rows, depth := vectorOf(gather.Input(1)), w.Shape()[0], w.Shape()[1], w.Shape()[2]
	length := len(blocks) / count
	if length == 0 || len(blocks)%count != 0 || depth%length != 0 || slices.Min(blocks) < 0 || !slices.Equal(vectorOf(reshape.Input(1)), []int{count, depth, -1}) {
		return nil
	}
	if m.product == nil {
		m.product, m.inputs, m.Rows, m.Block = n, []*ir.Value{gather.Input(0)}, rows, depth/length
	} else if m.inputs[0] != gather.Input(0) || m.Rows != rows || m.Block != depth/length || m.inputs[1].Constant().DType() != w.DType() {
		return nil
	}
	for i := range count {
		columns = append(columns, ops.GatheredColumn{Input: len(m.inputs), Index: i, Blocks: blocks[i*length:][:length]})
	}
	m.inputs, m.nodes = append(m.inputs, n.Input(0)), append(m.nodes, gather)
	return columns
}

// soleProducer returns the producer of a value that has one use, or nil.
func soleProducer(v *ir.Value) *ir.Node {
	if v == nil || len(v.Uses()) != 1 {
		return nil
	}
	return v.Producer()
}

// vectorOf returns the elements of a constant vector of indices or sizes, and nil for any other value.
func vectorOf(v *ir.Value) []int {
	if w := v.Constant(); w != nil && len(w.Shape()) == 1 && (w.DType() == tensor.Int32 || w.DType() == tensor.Int64) {
		return tensor.Values[int](w.Load())
	}
	return nil
}
