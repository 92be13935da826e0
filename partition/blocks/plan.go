package blocks

import (
	"context"
	"fmt"
	"slices"

	"github.com/onnxsplit/onnxsplit/partition/hypergraph"
)

// DefaultMemoryCycleRatio suits most products.
const DefaultMemoryCycleRatio = 0.2

// imbalance is how far a unit's load may exceed its share, and storedImbalance
// how far its stored weights may.
const (
	imbalance       = 0.03
	storedImbalance = 0.05
)

const (
	// A model has many small products, and little traffic to save on each. So the
	// partitioner's effort starts low, and grows by one for so many muls.
	leastEffort   = 2
	mulsPerEffort = 256

	// finePartitionFrom is the number of muls from which they are also partitioned one by one.
	finePartitionFrom = 512
)

// Options says what to spread a product over.
type Options struct {
	Units int
	// Shares holds each unit's share of the load, in any unit. Nil means equal.
	Shares []float64
	// MemoryCycleRatio is what the load consists of: 0 is work alone, 1 memory
	// alone. See [DefaultMemoryCycleRatio].
	MemoryCycleRatio float64
	// Threads limits the threads at work, and has no effect on the result.
	// 0 means GOMAXPROCS.
	Threads int
}

func check(p Product, ratio float64) error {
	if !(ratio >= 0 && ratio <= 1) {
		return fmt.Errorf("block layout: memory-cycle ratio %v: want 0 to 1", ratio)
	}
	if err := p.check(); err != nil {
		return fmt.Errorf("block layout: %w", err)
	}
	return nil
}

// Plan lays p out. Each unit's load stays within 3% above its share. For
// [SparseOperand] stored bytes come first, and stay within 5%. Both limits give
// way where there are too few blocks to divide so finely.
func Plan(ctx context.Context, p Product, o Options) (Layout, error) {
	if err := check(p, o.MemoryCycleRatio); err != nil {
		return Layout{}, err
	}
	m := newModel(p)
	unitOf, err := m.place(ctx, o)
	if err != nil {
		return Layout{}, fmt.Errorf("block layout: %w", err)
	}
	return m.layout(unitOf, o.Units), nil
}

// place returns the unit of each mul. It refines up to three starts mul by mul,
// which splits a run where that pays, and keeps the best.
func (m *model) place(ctx context.Context, o Options) ([]int, error) {
	muls := len(m.muls)
	effort := min(leastEffort+muls/mulsPerEffort, hypergraph.DefaultEffort)
	options := hypergraph.Options{Parts: o.Units, Shares: o.Shares, Imbalance: imbalance, Effort: effort, Threads: o.Threads}
	weights := m.weights(o.MemoryCycleRatio)
	single, _ := m.runs(matrixC, 1)
	fine := m.graph(weights, single, muls)

	start, err := m.placeRuns(ctx, weights, options)
	if err != nil {
		return nil, err
	}
	best, err := hypergraph.Refine(ctx, fine, start, options)
	if err != nil {
		return nil, err
	}
	keep := func(r hypergraph.Result, err error) error {
		if err == nil && r.Cut < best.Cut {
			best = r
		}
		return err
	}
	if muls >= finePartitionFrom {
		if err := keep(hypergraph.Partition(ctx, fine, options)); err != nil {
			return nil, err
		}
	}
	shares := fractions(o)
	// Refinement saves a grid little, so one that is far behind is not worth it.
	if grid, traffic := m.bestGrid(shares); traffic < best.Cut+best.Cut/8 {
		if err := keep(hypergraph.Refine(ctx, fine, m.withBlocks(grid), options)); err != nil {
			return nil, err
		}
	}
	// With a stored operand, work is in proportion to stored bytes.
	if m.kind == SparseOperand && !m.workWithin(best.Part, shares, storedImbalance) {
		fine.NodeWeights, options.Imbalance = m.weights(0), storedImbalance
		if best, err = hypergraph.Refine(ctx, fine, best.Part, options); err != nil {
			return nil, err
		}
	}
	return best.Part[:muls], nil
}

// placeRuns partitions long runs, which keep the blocks of one matrix from
// travelling. It returns the unit of each mul, and then of each block that is a node.
func (m *model) placeRuns(ctx context.Context, weights []int64, o hypergraph.Options) ([]int, error) {
	runOf, runs := m.runs(m.largest(), max(1, len(m.muls)/max(1, o.Parts)/2))
	coarse, err := hypergraph.Partition(ctx, m.graph(weights, runOf, runs), o)
	if err != nil {
		return nil, err
	}
	unitOf := make([]int, len(m.muls), len(weights))
	for u, run := range runOf {
		unitOf[u] = coarse.Part[run]
	}
	return append(unitOf, coarse.Part[runs:]...), nil
}

// fractions returns the units' shares, scaled to sum to 1.
func fractions(o Options) []float64 {
	shares := slices.Repeat([]float64{1}, o.Units)
	copy(shares, o.Shares)
	total := 0.0
	for _, share := range shares {
		total += share
	}
	for unit := range shares {
		shares[unit] /= total
	}
	return shares
}

// workWithin reports whether no unit's work exceeds its share by more than excess.
func (m *model) workWithin(unitOf []int, shares []float64, excess float64) bool {
	work := make([]float64, len(shares))
	for u, mul := range m.muls {
		unit := unitOf[u]
		work[unit] += mul.share
		if work[unit] > shares[unit]*(1+excess) {
			return false
		}
	}
	return true
}
