package sparse

import (
	"math"
	"slices"
)

// Times are in multiply-adds of a large dense product. They are rounded from profiles of ONNX Runtime.
const (
	gatherTime = 32      // to copy an element of an operand, and for the product to read it
	blockTime  = 16      // to look a block up, for each row that it is multiplied with
	turnTime   = 64      // to transpose and reorder an element of a dense operand or result
	nodesTime  = 1 << 15 // to start the further nodes, for each row of a batch of about a hundred
)

const (
	// storedWeight is how much a stored element counts beside the time, when blocks are chosen.
	storedWeight = 8

	// mostCovered is the share of a matrix that its blocks may cover, if it is to count as sparse.
	mostCovered = 0.75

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
		var merged *bitmap
		for _, columns := range widths {
			block := Block{rows, columns}
			size, each := float64(block.area()), cost(block)
			if size < leastArea || set/size*each >= least {
				continue
			}
			if merged == nil {
				merged = b.merged(rows)
			}
			most := min(mostCovered*area/size, least/each)
			// A sample that is nearly full spares counting a matrix whose zeros lie scattered.
			if sample := merged.sampleRows(); sample.blocks(columns, math.MaxInt)*columns*16 > sample.lines()*b.columns*15 {
				continue
			}
			if count := float64(max(merged.blocks(columns, int(most)), 1)); count <= most && count*each < least {
				best, least, ok = block, count*each, true
			}
		}
	}
	return best, ok
}

// blocks counts the runs of the given width that hold a set bit, and gives up beyond most.
func (b *bitmap) blocks(width, most int) (count int) {
	for i := 0; i < b.lines() && count <= most; i++ {
		count += b.line(i).blocks(width)
	}
	return count
}

// sides returns the sizes worth trying along the lines of a sample, the largest first: the powers of
// two, and the size that fits the sample best, as 48 or 80 may.
func sides(sample *bitmap) []int {
	const overhead = 2 // of a block, so that a size beats its divisors
	longest, fitting, least := min(sample.columns, longestSide), 1, math.MaxInt
	for side := longest; side > 0; side-- {
		if covered := sample.blocks(side, least/(side+overhead)) * (side + overhead); covered < least {
			fitting, least = side, covered
		}
	}
	sides := []int{fitting, longest}
	for side := 1; side < longest; side *= 2 {
		sides = append(sides, side)
	}
	slices.Sort(sides)
	slices.Reverse(sides)
	return slices.Compact(sides)
}

// scattered returns the i-th of a few positions among n, in steps of the golden ratio, which no
// regular pattern keeps time with.
func scattered(i, n int) int {
	if n <= sampled {
		return i
	}
	return int(uint64(uint32(i)*0x9e3779b9) * uint64(n) >> 32)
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
		column := scattered(i, b.groups*b.columns)
		for row := range b.rows {
			if b.line(column/b.columns*b.rows + row).has(column % b.columns) {
				sample.line(i).set(row)
			}
		}
	}
	return sample
}

// operandTime is that of one block of K×N elements of a right operand, for each row of the left.
func operandTime(b Block) float64 { return float64(b.area() + gatherTime*b.Rows + blockTime) }

// resultTime is that of one block of a result whose sums have so many terms.
func resultTime(b Block, terms int) float64 {
	return float64(b.area()*(terms+gatherTime) + gatherTime*terms*(b.Rows+b.Columns) + blockTime*b.Rows)
}
