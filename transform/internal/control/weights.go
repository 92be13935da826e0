package control

import (
	"slices"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
)

const (
	// since is the opset from which the branches of an If may give different shapes.
	since = 11

	// leastBytes is the size under which the planner repeats a constant wherever it is needed.
	leastBytes = 1 << 10

	// What has less than one part in largeShare of a model's weights is placed whole without upsetting the balance
	// of a few devices, so it is not worth a rewrite.
	largeShare = 32
)

// weights knows which values of a graph and its subgraphs follow from constants alone.
type weights struct {
	behind map[*ir.Value]int // the bytes of the largest such constant
	large  int
}

func weigh(g *ir.Graph) weights {
	w, total := weights{behind: map[*ir.Value]int{}}, 0
	for weight := range g.Weights() {
		total += weight.Size()
	}
	w.large = max(total/largeShare, leastBytes)
	for n := range g.AllNodes() {
		if n.Is("Constant") || ops.Random(n) || ops.HasSubgraph(n) || slices.ContainsFunc(n.Reads(), w.varies) {
			continue
		}
		_, bytes := w.largestOf(n)
		for _, v := range n.Outputs() {
			w.behind[v] = bytes
		}
	}
	return w
}

// isConstant is false of the default of a body's input, which its node replaces.
func isConstant(v *ir.Value) bool {
	return v.Constant() != nil && (v.Graph().Owner() == nil || !slices.Contains(v.Graph().Inputs, v))
}

func (w weights) varies(v *ir.Value) bool {
	_, isWeight := w.behind[v]
	return v != nil && !isWeight && !isConstant(v)
}

func (w weights) bytesOf(v *ir.Value) int {
	if isConstant(v) {
		return v.Constant().Size()
	}
	return w.behind[v]
}

// largestOf returns the largest weight that a node reads, or nil.
func (w weights) largestOf(n *ir.Node) (largest *ir.Value, most int) {
	for _, v := range n.Reads() {
		if bytes := w.bytesOf(v); bytes > most {
			largest, most = v, bytes
		}
	}
	return largest, most
}

// cuttable returns the size of the weight at which a cut of a node could start, or 0.
func (w weights) cuttable(n *ir.Node) int {
	if !ops.Has(n, ops.Lookup|ops.Product|ops.Convolution) || !slices.ContainsFunc(n.Inputs(), w.varies) {
		return 0
	}
	_, bytes := w.largestOf(n)
	return bytes
}

// held returns the bytes of the weights that a node has or reads.
func (w weights) held(n *ir.Node) (bytes int) {
	for weight := range n.Weights() {
		bytes += weight.Size()
	}
	for _, v := range n.Reads() {
		bytes += w.bytesOf(v)
	}
	return bytes
}
