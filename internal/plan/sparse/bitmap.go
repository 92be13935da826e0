package sparse

import (
	"math/bits"
	"slices"

	"github.com/onnxsplit/onnxsplit/internal/base/integer"
)

const wordBits = 64

// bitmap has a bit for each element of a stack of matrices, set where the element matters.
type bitmap struct {
	groups, rows, columns int
	words                 []uint64

	// These remember the results of count and merged, so no bit may be set after a call of those.
	counted int
	merges  map[int]*bitmap
}

func newBitmap(groups, rows, columns int) *bitmap {
	words := make([]uint64, groups*rows*integer.CeilDiv(columns, wordBits))
	return &bitmap{groups: groups, rows: rows, columns: columns, words: words, merges: map[int]*bitmap{}}
}

// lines returns the number of rows of all the matrices.
func (b *bitmap) lines() int { return b.groups * b.rows }

func (b *bitmap) line(i int) line {
	length := integer.CeilDiv(b.columns, wordBits)
	return b.words[i*length:][:length]
}

// count returns the number of set bits.
func (b *bitmap) count() int {
	if b.counted == 0 {
		b.counted = line(b.words).count()
	}
	return b.counted
}

// blocks counts, in all lines, the runs of the given width that hold a set bit. It gives up, and returns
// some number beyond most, once even full runs could not hold the remaining bits within that.
func (b *bitmap) blocks(width, most int) (count int) {
	remaining := b.count()
	for i := 0; remaining > 0; i++ {
		if least := count + integer.CeilDiv(remaining, width); least > most {
			return least
		}
		count, remaining = count+b.line(i).blocks(width), remaining-b.line(i).count()
	}
	return count
}

// merged returns the bitmap in which so many rows at a time are one.
func (b *bitmap) merged(rows int) *bitmap {
	switch {
	case rows == 1:
		return b
	case b.merges[rows] != nil:
		return b.merges[rows]
	case rows > 2 && rows%2 == 0: // all even heights share the work of the first halving
		return b.merged(2).merged(rows / 2)
	}
	m := newBitmap(b.groups, integer.CeilDiv(b.rows, rows), b.columns)
	for i := range b.lines() {
		into := m.line(i/b.rows*m.rows + i%b.rows/rows)
		for at, word := range b.line(i) {
			into[at] |= word
		}
	}
	b.merges[rows] = m
	return m
}

// mask returns the blocks that hold a set bit. Without any, it has the first, since a product
// needs something to give its result a shape.
func (b *bitmap) mask(block Block) Mask {
	block = Block{min(block.Rows, b.rows), min(block.Columns, b.columns)}
	m, merged := Mask{Groups: b.groups, Rows: b.rows, Columns: b.columns, Block: block}, b.merged(block.Rows)
	_, columns := m.Grid()
	m.Present = make([]bool, merged.lines()*columns)
	for i := range merged.lines() {
		l := merged.line(i)
		for at := l.next(0); at >= 0; at = l.next((at/block.Columns + 1) * block.Columns) {
			m.Present[i*columns+at/block.Columns] = true
		}
	}
	m.Present[0] = m.Present[0] || !slices.Contains(m.Present, true)
	return m
}

// line is one row of a bitmap.
type line []uint64

func (l line) set(at int)      { l[at/wordBits] |= 1 << (at % wordBits) }
func (l line) has(at int) bool { return l[at/wordBits]>>(at%wordBits)&1 != 0 }

func (l line) count() (count int) {
	for _, word := range l {
		count += bits.OnesCount64(word)
	}
	return count
}

// next returns the first set bit from a position on, or -1.
func (l line) next(from int) int {
	for i, skip := from/wordBits, from%wordBits; i < len(l); i, skip = i+1, 0 {
		if word := l[i] >> skip << skip; word != 0 {
			return i*wordBits + bits.TrailingZeros64(word)
		}
	}
	return -1
}

// blocks counts the runs of the given width that hold a set bit.
func (l line) blocks(width int) (count int) {
	for at := l.next(0); at >= 0; at = l.next((at/width + 1) * width) {
		count++
	}
	return count
}
