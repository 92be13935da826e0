package blocks

import (
	"math"

	"github.com/onnxsplit/onnxsplit/internal/base/integer"
	"github.com/onnxsplit/onnxsplit/partition/hypergraph"
)

// runs cuts the muls of each block of x, in order, into equal runs of at most
// length. It returns the run of each mul, and their number.
func (m *model) runs(x matrix, length int) (runOf []int, count int) {
	runOf = make([]int, len(m.muls))
	for _, b := range m.blocks {
		if b.matrix == x {
			pieces := integer.CeilDiv(len(b.muls), min(length, len(b.muls)))
			for at, u := range b.muls {
				runOf[u] = count + at*pieces/len(b.muls)
			}
			count += pieces
		}
	}
	return runOf, count
}

// weights returns the load of each mul, and then of each block that is a node.
// Memory makes up the given ratio of the total, and work the rest.
func (m *model) weights(ratio float64) []int64 {
	bytes := 0.0
	for _, b := range m.blocks {
		bytes += float64(b.bytes)
	}
	const perMul = 1024 // fine enough for rounding not to matter
	total := perMul * float64(len(m.muls))
	part := func(share float64) int64 { return int64(math.Round(total * share)) }
	weights := make([]int64, len(m.muls))
	for u := range m.muls {
		weights[u] = part((1 - ratio) * m.muls[u].share)
	}
	for _, b := range m.blocks {
		if m.isNode(b) {
			weights = append(weights, part(ratio*float64(b.bytes)/bytes))
			continue
		}
		for _, u := range b.muls {
			weights[u] += part(ratio * float64(b.bytes) / bytes / float64(len(b.muls)))
		}
	}
	return weights
}

// graph returns the hypergraph whose nodes are the runs and then the blocks
// that are nodes. Each block that can travel is an edge, weighing its bytes.
func (m *model) graph(weights []int64, runOf []int, runs int) hypergraph.Graph {
	g := hypergraph.Graph{NodeWeights: append(make([]int64, runs), weights[len(m.muls):]...)}
	for u, run := range runOf {
		g.NodeWeights[run] += weights[u]
	}
	node := runs
	for _, b := range m.blocks {
		if m.stored(b) {
			continue
		}
		nodes := make([]int, 0, len(b.muls)+1)
		for _, u := range b.muls {
			if len(nodes) == 0 || nodes[len(nodes)-1] != runOf[u] {
				nodes = append(nodes, runOf[u])
			}
		}
		if m.isNode(b) {
			nodes = append(nodes, node)
			node++
		}
		g.Edges = append(g.Edges, hypergraph.Edge{Weight: b.bytes, Nodes: nodes})
	}
	return g
}

// withBlocks extends the units of the muls to all nodes: a block goes with its first mul.
func (m *model) withBlocks(unitOf []int) []int {
	for _, b := range m.blocks {
		if m.isNode(b) {
			unitOf = append(unitOf, unitOf[b.muls[0]])
		}
	}
	return unitOf
}

// Hypergraph returns the hypergraph of p with each C block's muls cut into runs
// of at most runLength, for study or for another partitioner. The runs come
// first, in the order of their C blocks.
func Hypergraph(p Product, runLength int, memoryCycleRatio float64) (hypergraph.Graph, error) {
	if err := check(p, memoryCycleRatio); err != nil {
		return hypergraph.Graph{}, err
	}
	m := newModel(p)
	runOf, runs := m.runs(matrixC, max(1, runLength))
	return m.graph(m.weights(memoryCycleRatio), runOf, runs), nil
}
