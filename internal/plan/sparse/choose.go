package sparse

import (
	"math"
	"slices"
)

const (
	// storedWeight is how much a stored element counts beside the time, when blocks are chosen.
	storedWeight = 8

	// mostCovered is the share of a matrix that its blocks may cover, if it is to count as sparse.
	mostCovered = 0.75

	// nearlyFull is the share of a sample that its blocks may cover, if the matrix is to be worth counting.
	nearlyFull = 15.0 / 16

	// The limits of a block's shape, in elements.
	leastArea   = 16
	longestSide = 256

	// sampled is how many lines of a matrix an estimate reads.
	sampled = 32
)

// choose returns the block shape whose present blocks cost least. ok is false if no shape leaves
// enough of the matrix out.
func (b *bitmap) choose(cost func(Block) float64) (best Block, ok bool) {
	set, area, least := float64(b.count()), float64(b.lines()*b.columns), math.Inf(1)
	if set > mostCovered*area {
		return best, false
	}
	heights, widths := sides(b.sampleColumns()), sides(b.sampleRows())
	// Large blocks are quick to count, and a good one rules most of the small ones out.
	for _, rows := range heights {
		for _, columns := range widths {
			block := Block{rows, columns}
			size, each := float64(block.area()), cost(block)
			if size < leastArea || set/size*each >= least || b.merged(rows).looksFull(columns) {
				continue
			}
			most := min(mostCovered*area/size, least/each)
			count := float64(max(b.merged(rows).blocks(columns, int(most)), 1))
			if count <= most && count*each < least {
				best, least, ok = block, count*each, true
			}
		}
	}
	return best, ok
}

// looksFull reports whether runs of a width cover nearly all of a sample. That spares counting a
// matrix whose zeros lie scattered.
func (b *bitmap) looksFull(width int) bool {
	sample := b.sampleRows()
	most := int(nearlyFull*float64(sample.lines()*b.columns)) / width
	return sample.blocks(width, most) > most
}

// sides returns the sizes worth trying along the lines of a sample, the largest first: the powers of
// two, and the size that fits the sample best, as 48 or 80 may.
func sides(sample *bitmap) []int {
	const overhead = 2 // of a block, so that a size beats its divisors
	longest, fitting, least := min(sample.columns, longestSide), 0, math.MaxInt
	try := func(side int) {
		covered := sample.blocks(side, least/(side+overhead)) * (side + overhead)
		if covered < least || covered == least && side > fitting {
			fitting, least = side, covered
		}
	}
	sizes := []int{longest}
	for side := 1; side < longest; side *= 2 {
		sizes = append(sizes, side)
	}
	// The powers of two go first: one of them comes close, and ends the counts of the others early.
	for _, side := range slices.Backward(sizes) {
		try(side)
	}
	for side := longest; side > 0; side-- {
		try(side)
	}
	sizes = append(sizes, fitting)
	slices.Sort(sizes)
	slices.Reverse(sizes)
	return slices.Compact(sizes)
}

// scattered returns the i-th of a few positions among n, in steps of the golden ratio, which no
// regular pattern keeps time with.
func scattered(i, n int) int {
	if n <= sampled {
		return i
	}
	const golden = 0x9e3779b9 // in units of 2^-32
	return int(uint64(uint32(i)*golden) * uint64(n) >> 32)
}

func (b *bitmap) sampleRows() *bitmap {
	sample := newBitmap(1, min(b.lines(), sampled), b.columns)
	for i := range sample.rows {
		copy(sample.line(i), b.line(scattered(i, b.lines())))
	}
	return sample
}

// sampleColumns returns a few columns as rows.
func (b *bitmap) sampleColumns() *bitmap {
	sample := newBitmap(1, min(b.groups*b.columns, sampled), b.rows)
	for i := range sample.rows {
		at := scattered(i, b.groups*b.columns)
		group, column := at/b.columns, at%b.columns
		for row := range b.rows {
			if b.line(group*b.rows + row).has(column) {
				sample.line(i).set(row)
			}
		}
	}
	return sample
}
