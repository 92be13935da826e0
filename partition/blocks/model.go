package blocks

import (
	"cmp"
	"math"

	"github.com/onnxsplit/onnxsplit/partition/hypergraph"
)

// matrix names one of the product's three.
type matrix int

const (
	matrixA matrix = iota
	matrixB
	matrixC
)

// mul is one product of two blocks.
type mul struct {
	group, i, k, j int
	work           int64   // multiply-adds
	share          float64 // of all work
}

// block is a block of A, B or C that some mul touches.
type block struct {
	matrix matrix
	bytes  int64
	muls   []int // ascending
}

// model is a product as its muls and their blocks.
type model struct {
	kind   Kind
	muls   []mul // ordered by group, i, j, k
	blocks []block
}

func newModel(p Product) *model {
	m, k, n := p.axes()
	mb, kb, nb := m.blocks(), k.blocks(), n.blocks()
	element, partial := int64(cmp.Or(p.ElementBytes, 4)), int64(cmp.Or(p.PartialBytes, 4))
	md := &model{kind: p.Kind}
	// Each table holds, for the blocks of one group, their index plus one.
	index := [3][]int32{make([]int32, mb*kb), make([]int32, kb*nb), make([]int32, mb*nb)}
	touch := func(x matrix, at int, bytes int64) {
		if index[x][at] == 0 {
			md.blocks = append(md.blocks, block{matrix: x, bytes: bytes})
			index[x][at] = int32(len(md.blocks))
		}
		b := int(index[x][at]) - 1
		md.blocks[b].muls = append(md.blocks[b].muls, len(md.muls)-1)
	}
	for g := range max(1, p.Groups) {
		for _, table := range index {
			clear(table)
		}
		for ij := range mb * nb {
			if p.Kind == SparseResult && !p.Mask[g*mb*nb+ij] {
				continue
			}
			i, j := ij/nb, ij%nb
			for l := range kb {
				if p.Kind == SparseOperand && !p.Mask[(g*kb+l)*nb+j] {
					continue
				}
				rows, depth, columns := m.width(i), k.width(l), n.width(j)
				md.muls = append(md.muls, mul{group: g, i: i, k: l, j: j, work: rows * depth * columns})
				touch(matrixA, i*kb+l, rows*depth*element)
				touch(matrixB, l*nb+j, depth*columns*element)
				touch(matrixC, ij, rows*columns*partial)
			}
		}
	}
	work := 0.0
	for _, u := range md.muls {
		work += float64(u.work)
	}
	for u := range md.muls {
		md.muls[u].share = float64(md.muls[u].work) / work
	}
	return md
}

// largest returns the matrix with the most bytes that could travel.
func (md *model) largest() matrix {
	var bytes [3]int64
	for _, b := range md.blocks {
		if !md.stored(b) {
			bytes[b.matrix] += b.bytes
		}
	}
	largest := matrixC
	for _, x := range []matrix{matrixA, matrixB} {
		if bytes[x] > bytes[largest] {
			largest = x
		}
	}
	return largest
}

// stored reports whether b is a weight, which lives with its only mul.
func (md *model) stored(b block) bool { return md.kind == SparseOperand && b.matrix == matrixB }

// isNode reports whether b has a node of its own, which carries its memory.
// Other blocks' memory is shared among their muls.
func (md *model) isNode(b block) bool { return b.matrix != matrixC && !md.stored(b) }

// runs cuts the muls of each block of x, in order, into equal runs of at most
// length. It returns the run of each mul, and their number.
func (md *model) runs(x matrix, length int) (runOf []int, count int) {
	runOf = make([]int, len(md.muls))
	for _, b := range md.blocks {
		if b.matrix == x {
			pieces := (len(b.muls)-1)/length + 1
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
func (md *model) weights(ratio float64) []int64 {
	bytes := 0.0
	for _, b := range md.blocks {
		bytes += float64(b.bytes)
	}
	total := 1024 * float64(len(md.muls)) // fine enough for rounding not to matter
	part := func(share float64) int64 { return int64(math.Round(total * share)) }
	weights := make([]int64, len(md.muls))
	for u := range md.muls {
		weights[u] = part((1 - ratio) * md.muls[u].share)
	}
	for _, b := range md.blocks {
		if md.isNode(b) {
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
func (md *model) graph(weights []int64, runOf []int, runs int) hypergraph.Graph {
	g := hypergraph.Graph{NodeWeights: append(make([]int64, runs), weights[len(md.muls):]...)}
	for u, run := range runOf {
		g.NodeWeights[run] += weights[u]
	}
	node := runs
	for _, b := range md.blocks {
		if md.stored(b) {
			continue
		}
		nodes := make([]int, 0, len(b.muls)+1)
		for _, u := range b.muls {
			if len(nodes) == 0 || nodes[len(nodes)-1] != runOf[u] {
				nodes = append(nodes, runOf[u])
			}
		}
		if md.isNode(b) {
			nodes = append(nodes, node)
			node++
		}
		g.Edges = append(g.Edges, hypergraph.Edge{Weight: b.bytes, Nodes: nodes})
	}
	return g
}

// withBlocks extends the units of the muls to all nodes: a block goes with its first mul.
func (md *model) withBlocks(unitOf []int) []int {
	for _, b := range md.blocks {
		if md.isNode(b) {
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
	md := newModel(p)
	runOf, runs := md.runs(matrixC, max(1, runLength))
	return md.graph(md.weights(memoryCycleRatio), runOf, runs), nil
}
