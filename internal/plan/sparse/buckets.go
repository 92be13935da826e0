package sparse

import (
	"cmp"
	"slices"

	"github.com/onnxsplit/onnxsplit/internal/base/integer"
)

// Column is the part of one block column of a sparse operand that a unit has.
type Column struct {
	Group, J int
	K        []int32 // its block rows; the last may repeat an absent one, as padding
}

// Bucket is columns of equal length, which one batched product computes.
type Bucket []Column

// Length returns the number of blocks in each column.
func (b Bucket) Length() int { return len(b[0].K) }

// compact drops the room that appending left in the columns, as buckets are kept until they are written.
func (b Bucket) compact() {
	all := make([]int32, 0, len(b)*b.Length())
	for i, c := range b {
		all = append(all, c.K...)
		b[i].K = all[len(all)-len(c.K):]
	}
}

// The blocks of padding, as shares of the present ones.
const (
	quickSlack  = 1.0 / 4
	frugalSlack = 1.0 / 16
)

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
	m, buckets := l.onTheRight(), make([][]Bucket, l.Units)
	for unit, columns := range l.columns(m) {
		total := 0
		for _, c := range columns {
			total += len(c.K)
		}
		merged := mergeBuckets(byLength(columns), fillerFor(m, columns), int(l.slack*float64(total)), bucketElements/m.Block.area())
		mostBlocks := max(bucketRows/m.Block.Rows, total/maxBuckets)
		for _, bucket := range merged {
			bucket.compact()
			slices.SortFunc(bucket, func(a, b Column) int { return cmp.Or(a.Group-b.Group, a.J-b.J) })
			chunks := integer.CeilDiv(len(bucket)*bucket.Length(), mostBlocks)
			buckets[unit] = slices.AppendSeq(buckets[unit], slices.Chunk(bucket, integer.CeilDiv(len(bucket), chunks)))
		}
	}
	return buckets
}

// columns returns those of each unit, without padding. m is the mask on the right.
func (l *Layout) columns(m Mask) [][]Column {
	gridRows, gridColumns := m.Grid()
	columns := make([][]Column, l.Units)
	for column := range m.Groups * gridColumns {
		group, j := column/gridColumns, column%gridColumns
		for k := range gridRows {
			unit := l.Owner(l.Index(group, k, j))
			if unit < 0 {
				continue
			}
			own := columns[unit]
			if len(own) == 0 || own[len(own)-1].Group != group || own[len(own)-1].J != j {
				own = append(own, Column{Group: group, J: j})
			}
			own[len(own)-1].K = append(own[len(own)-1].K, int32(k))
			columns[unit] = own
		}
	}
	return columns
}

// byLength sorts columns into a bucket for each length, the shortest first.
func byLength(columns []Column) (buckets []Bucket) {
	slices.SortStableFunc(columns, func(a, b Column) int { return len(a.K) - len(b.K) })
	for i, c := range columns {
		if i == 0 || len(c.K) > len(columns[i-1].K) {
			buckets = append(buckets, nil)
		}
		buckets[len(buckets)-1] = append(buckets[len(buckets)-1], c)
	}
	return buckets
}

// fillerFor returns a function that gives the block row to pad one of a unit's columns with, or -1. It is
// a block that the column lacks, so that only what the dense product multiplies by zero is multiplied by
// zero, in a row that the unit reads anyway.
func fillerFor(m Mask, columns []Column) func(Column) int {
	gridRows, _ := m.Grid()
	read := make([]bool, m.Groups*gridRows)
	for _, c := range columns {
		for _, k := range c.K {
			read[c.Group*gridRows+int(k)] = true
		}
	}
	return func(c Column) int {
		for k := range gridRows {
			if read[c.Group*gridRows+k] && !m.Present[m.Index(c.Group, k, c.J)] {
				return k
			}
		}
		return -1
	}
}

// mergeBuckets pads buckets to the length of the next, the cheapest first. It spends no more than spare
// blocks of padding in all, and no more than worth to save one bucket.
func mergeBuckets(buckets []Bucket, filler func(Column) int, spare, worth int) []Bucket {
	lacksFiller := func(c Column) bool { return filler(c) < 0 }
	for {
		cheapest, least := -1, min(spare, worth)+1
		for i := range len(buckets) - 1 {
			padding := len(buckets[i]) * (buckets[i+1].Length() - buckets[i].Length())
			if padding < least && !slices.ContainsFunc(buckets[i], lacksFiller) {
				cheapest, least = i, padding
			}
		}
		if cheapest < 0 {
			return buckets
		}
		short, long := buckets[cheapest], buckets[cheapest+1]
		for i, c := range short {
			short[i].K = append(c.K, slices.Repeat([]int32{int32(filler(c))}, long.Length()-len(c.K))...)
		}
		buckets = slices.Replace(buckets, cheapest, cheapest+2, slices.Concat(short, long))
		spare -= least
	}
}
