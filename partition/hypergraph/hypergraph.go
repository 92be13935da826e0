// Package hypergraph divides the nodes of a weighted hypergraph into parts of
// limited weight, so that edges touch few parts.
//
// It minimises the cut: the sum over edges of weight × (parts touched − 1).
// Where nodes are work and an edge is a value that its nodes need, that is the
// traffic between the parts. The method is multilevel and heuristic. The same
// input gives the same result on any number of threads.
//
//  1. Coarsen. Nodes join the neighbours with which they share the heaviest and smallest edges.
//  2. Divide, by recursive bisection that is itself multilevel. Each bisection tries several coarsenings, and starts
//     that are grown by gain, grown breadth first, and random.
//  3. Refine at every level on the way up. Label propagation also takes moves of no gain that gather an edge's pins,
//     without which large edges hardly ever leave a part. In the k-way Fiduccia–Mattheyses search that follows, a
//     move may overfill a part if evictions follow, so that full parts can swap nodes.
//  4. Cycle: coarsen within the parts, and refine again.
//
// Where packing the nodes heaviest first exceeds the balance limit, the limit becomes what that packing reaches.
// Refinement is skipped on levels where (nodes + edges) × parts is too large for memory. The method was tuned and
// measured on the hypergraphs of block masks only.
package hypergraph

import (
	"cmp"
	"context"
	"fmt"
)

// Graph is a hypergraph. Nodes are numbered from 0, and no weight is negative.
type Graph struct {
	NodeWeights []int64
	Edges       []Edge
}

// Edge joins any number of nodes. A node listed twice counts once.
type Edge struct {
	Weight int64
	Nodes  []int
}

// DefaultEffort is the effort used where [Options] gives none.
const DefaultEffort = 8

// Options says what partition is wanted.
type Options struct {
	// Parts is the number of parts, at least 1. Some may stay empty.
	Parts int
	// Imbalance is how far a part may exceed its target weight, rounded up:
	// 0.03 allows 3%. If the nodes are so heavy that packing them greedily,
	// heaviest first, exceeds this, the limit is the imbalance of that packing.
	Imbalance float64
	// Shares holds each part's target weight, in any unit. Nil means equal parts.
	Shares []float64
	// Effort trades time for a lower cut. 1 is the least; 0 means [DefaultEffort].
	Effort int
	// Threads limits the threads at work. 0 means GOMAXPROCS.
	Threads int
}

// Result is a partition.
type Result struct {
	Part    []int   // of each node
	Weights []int64 // of each part
	Cut     int64
}

// Partition divides the nodes of g. It fails on bad input, or when ctx ends.
func Partition(ctx context.Context, g Graph, o Options) (Result, error) {
	return solve(ctx, g, o, (*solver).partition)
}

// Refine improves the partition that puts node v in start[v]. The result keeps
// the balance limit, and if start did so too, has no larger a cut.
func Refine(ctx context.Context, g Graph, start []int, o Options) (Result, error) {
	if len(start) != len(g.NodeWeights) {
		return Result{}, fmt.Errorf("hypergraph: the start places %d nodes of %d", len(start), len(g.NodeWeights))
	}
	part := make([]int32, len(start))
	for v, p := range start {
		if p < 0 || p >= o.Parts {
			return Result{}, fmt.Errorf("hypergraph: node %d starts in part %d of %d", v, p, o.Parts)
		}
		part[v] = int32(p)
	}
	return solve(ctx, g, o, func(s *solver, h *graph, b balance) solution {
		return s.improve(h, b, refine(ctx, h, b, part, newRandom(0)), newRandom(1))
	})
}

func solve(ctx context.Context, g Graph, o Options, method func(*solver, *graph, balance) solution) (Result, error) {
	if err := cmp.Or(g.check(), o.check()); err != nil {
		return Result{}, fmt.Errorf("hypergraph: %w", err)
	}
	h := newGraph(g)
	best := solution{part: make([]int32, h.nodes())}
	if o.Parts > 1 && h.nodes() > 0 {
		best = method(newSolver(ctx, o), h, newBalance(h, o))
	}
	if err := ctx.Err(); err != nil {
		return Result{}, err
	}
	r := Result{Part: make([]int, h.nodes()), Weights: make([]int64, o.Parts), Cut: best.cut}
	for v, p := range best.part {
		r.Part[v] = int(p)
		r.Weights[p] += h.weight[v]
	}
	return r, nil
}
