package sparse

import (
	"cmp"
	"context"
	"slices"

	"github.com/onnxsplit/onnxsplit/internal/integer"
	"github.com/onnxsplit/onnxsplit/partition/blocks"
)

// Layout says which of some units has each block of a pattern.
type Layout struct {
	*Pattern
	Units int

	// Owner is the unit of each block of the mask, or -1 if the block is absent.
	Owner []int

	// Traffic is the bytes that cross between the units, beside fetching each block of a dense
	// operand once and collecting the result.
	Traffic int
}

// Lay deals the blocks to units that have the given shares of the work.
func (p *Pattern) Lay(ctx context.Context, shares []float64) (Layout, error) {
	l := Layout{Pattern: p, Units: len(shares), Owner: make([]int, len(p.Mask.Present))}
	for i, present := range p.Mask.Present {
		if !present {
			l.Owner[i] = -1
		}
	}
	if len(shares) == 1 {
		return l, nil
	}
	m := p.Right()
	product := blocks.Product{
		Kind: p.Kind, Groups: m.Groups, M: p.free, K: m.Rows, N: m.Columns, BlockK: m.Block.Rows, BlockN: m.Block.Columns,
		Mask: m.Present, ElementBytes: p.element.Width(), PartialBytes: p.element.Width(),
	}
	if p.Kind == blocks.SparseResult { // its sums are short, and stay whole
		product.M, product.BlockM, product.K, product.BlockK = m.Rows, m.Block.Rows, p.free, p.free
	}
	laid, err := blocks.Plan(ctx, product, blocks.Options{Units: len(shares), Shares: shares, MemoryCycleRatio: p.ratio})
	l.Traffic = int(laid.Traffic)
	for _, sum := range laid.Sums {
		if p.Kind == blocks.SparseResult {
			l.Owner[m.Index(sum.Group, sum.Row, sum.Column)] = sum.Unit
			continue
		}
		for _, run := range sum.Runs {
			for _, k := range run.K {
				l.Owner[p.Index(sum.Group, k, sum.Column)] = run.Unit
			}
		}
	}
	return l, err
}

// Index returns where the mask of a sparse operand has the block that takes block k of the summed
// axis to block j of the result.
func (p *Pattern) Index(group, k, j int) int {
	if p.Transposed {
		k, j = j, k
	}
	return p.Mask.Index(group, k, j)
}

// Column is the part of one block column of a sparse operand that a unit has.
type Column struct {
	Group, J int
	K        []int // its block rows; the last may repeat an absent one, as padding
}

// Bucket is columns of equal length, which one batched product computes.
type Bucket []Column

const (
	// bucketElements of padding take about as long as the nodes of a further bucket.
	bucketElements = 16 << 10

	// bucketRows bounds the rows of the dense operand that a bucket gathers, and so the memory that
	// those take, as long as a unit then has no more than about maxBuckets.
	bucketRows = 8192
	maxBuckets = 64
)

// Buckets returns, for each unit, its columns of a sparse operand.
func (l *Layout) Buckets() [][]Bucket {
	m := l.Right()
	kb, nb := m.Grid()
	columns := make([][]Column, l.Units)
	for column := range m.Groups * nb {
		group, j := column/nb, column%nb
		for k := range kb {
			unit := l.Owner[l.Index(group, k, j)]
			if unit < 0 {
				continue
			}
			if own := columns[unit]; len(own) == 0 || own[len(own)-1].Group != group || own[len(own)-1].J != j {
				columns[unit] = append(own, Column{Group: group, J: j})
			}
			last := &columns[unit][len(columns[unit])-1]
			last.K = append(last.K, k)
		}
	}
	buckets := make([][]Bucket, l.Units)
	for unit, own := range columns {
		buckets[unit] = l.bucket(m, own)
	}
	return buckets
}

// bucket sorts one unit's columns by length, and pads short ones where that saves a bucket cheaply.
func (l *Layout) bucket(m Mask, columns []Column) (buckets []Bucket) {
	slices.SortStableFunc(columns, func(a, b Column) int { return len(a.K) - len(b.K) })
	kb, _ := m.Grid()
	read, total := make([]bool, m.Groups*kb), 0
	var runs []Bucket
	for i, c := range columns {
		if i == 0 || len(c.K) > len(columns[i-1].K) {
			runs = append(runs, nil)
		}
		runs[len(runs)-1], total = append(runs[len(runs)-1], c), total+len(c.K)
		for _, k := range c.K {
			read[c.Group*kb+k] = true
		}
	}
	// Padding is a block that the column lacks, so it multiplies by zero only what the dense product
	// does too, and one that the unit reads anyway.
	filler := func(c Column) int {
		for k := range kb {
			if read[c.Group*kb+k] && !m.Present[m.Index(c.Group, k, c.J)] {
				return k
			}
		}
		return -1
	}
	for spare := int(l.slack * float64(total)); ; {
		cheapest, least := -1, min(spare, bucketElements/m.Block.area())+1
		for i := 0; i+1 < len(runs); i++ {
			padding := len(runs[i]) * (len(runs[i+1][0].K) - len(runs[i][0].K))
			if padding < least && !slices.ContainsFunc(runs[i], func(c Column) bool { return filler(c) < 0 }) {
				cheapest, least = i, padding
			}
		}
		if cheapest < 0 {
			break
		}
		short, long := runs[cheapest], runs[cheapest+1]
		for i, c := range short {
			short[i].K = append(c.K, slices.Repeat([]int{filler(c)}, len(long[0].K)-len(c.K))...)
		}
		runs, spare = slices.Replace(runs, cheapest, cheapest+2, slices.Concat(short, long)), spare-least
	}
	most := max(bucketRows/m.Block.Rows, total/maxBuckets)
	for _, run := range runs {
		slices.SortFunc(run, func(a, b Column) int { return cmp.Or(a.Group-b.Group, a.J-b.J) })
		buckets = slices.AppendSeq(buckets, slices.Chunk(run, integer.CeilDiv(len(run), integer.CeilDiv(len(run)*len(run[0].K), most))))
	}
	return buckets
}
