package sparse

import (
	"bytes"
	"math/bits"
	"slices"

	"github.com/onnxsplit/onnxsplit/internal/integer"
	"github.com/onnxsplit/onnxsplit/tensor"
)

const wordBits = 64

// bitmap has a bit for each element of a stack of matrices, set where the element matters.
type bitmap struct {
	groups, rows, columns int
	words                 []uint64
}

func newBitmap(groups, rows, columns int) *bitmap {
	return &bitmap{groups, rows, columns, make([]uint64, groups*rows*integer.CeilDiv(columns, wordBits))}
}

// lines returns the rows of all the matrices.
func (b *bitmap) lines() int { return b.groups * b.rows }

func (b *bitmap) line(i int) line {
	length := integer.CeilDiv(b.columns, wordBits)
	return b.words[i*length:][:length]
}

func (b *bitmap) count() (count int) {
	for _, word := range b.words {
		count += bits.OnesCount64(word)
	}
	return count
}

// merged returns the bitmap in which so many rows at a time are one.
func (b *bitmap) merged(rows int) *bitmap {
	if rows == 1 {
		return b
	}
	m := newBitmap(b.groups, integer.CeilDiv(b.rows, rows), b.columns)
	for i := range b.lines() {
		into := m.line(i/b.rows*m.rows + i%b.rows/rows)
		for at, word := range b.line(i) {
			into[at] |= word
		}
	}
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

// nonzeros reads floats as a stack of matrices. It streams, so that it holds little of a large weight.
func nonzeros(w *tensor.Weight) *bitmap {
	shape, width := w.Shape(), w.DType().Width()
	rank := len(shape)
	b, done := newBitmap(tensor.Count(shape[:rank-2]), shape[rank-2], shape[rank-1]), 0
	_ = w.Stream(func(data []byte) error { // which fails only if this function does
		for len(data) > 0 {
			n := min(len(data)/width, b.columns-done%b.columns)
			run, l := tensor.FromBytes(w.DType(), data[:n*width], n), b.line(done/b.columns)
			switch width {
			case 2:
				mark[uint16](l, done%b.columns, run)
			case 4:
				mark[uint32](l, done%b.columns, run)
			default:
				mark[uint64](l, done%b.columns, run)
			}
			data, done = data[n*width:], done+n
		}
		return nil
	})
	return b
}

var zeros [wordBits * 8]byte

// mark sets the bits, from a position on, of the floats that are neither 0 nor -0.
func mark[T uint16 | uint32 | uint64](l line, at int, run *tensor.Tensor) {
	elements, data, width := tensor.Data[T](run), run.Bytes(), run.DType().Width()
	for len(elements) > 0 {
		n := min(len(elements), wordBits-at%wordBits)
		if !bytes.Equal(data[:n*width], zeros[:n*width]) {
			var word uint64
			for _, e := range elements[:n] {
				magnitude := uint64(e << 1)
				word = word>>1 | (magnitude|-magnitude)&(1<<63)
			}
			l[at/wordBits] |= word >> (wordBits - n) << (at % wordBits)
		}
		elements, data, at = elements[n:], data[n*width:], at+n
	}
}

const (
	// probes runs of probeLength elements, evenly spread, decide whether a weight is worth reading.
	// Each costs a page fault, and every weight of every model pays for them.
	probes      = 16
	probeLength = 512

	// fewZeros is the share of the probed elements under which a weight counts as dense.
	fewZeros = 1.0 / 32
)

// looksDense reads a few runs of a weight, and reports whether hardly any element of them is zero.
func looksDense(w *tensor.Weight) bool {
	// A step that is not a whole number of rows moves each run to other columns.
	step := w.Len()/probes - probeLength/2
	if step < probeLength {
		return false
	}
	defer w.Release()
	runs := w.Reshape(w.Len()).Slice(0, 0, probes*step).Reshape(probes, step).Slice(1, step-probeLength, step)
	return float64(nonzeros(runs).count()) > (1-fewZeros)*probes*probeLength
}
