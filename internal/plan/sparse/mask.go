package sparse

import (
	"fmt"

	"github.com/onnxsplit/onnxsplit/internal/base/integer"
)

// Block is the shape of a block, in elements.
type Block struct{ Rows, Columns int }

// String returns what ParseOptions reads.
func (b Block) String() string {
	if b == (Block{}) {
		return ""
	}
	return fmt.Sprintf("%dx%d", b.Rows, b.Columns)
}

func (b Block) area() int { return b.Rows * b.Columns }

func (b Block) transposedIf(transposed bool) Block {
	if transposed {
		return Block{b.Columns, b.Rows}
	}
	return b
}

// Mask says which blocks of Groups matrices are present. The last block of a row or column may
// reach beyond its matrix.
type Mask struct {
	Groups, Rows, Columns int
	Block                 Block
	Present               []bool // group by group, in row-major order
}

// Grid returns the number of block rows and block columns of one matrix.
func (m Mask) Grid() (rows, columns int) {
	return integer.CeilDiv(m.Rows, m.Block.Rows), integer.CeilDiv(m.Columns, m.Block.Columns)
}

// Index returns where a block is in Present.
func (m Mask) Index(group, row, column int) int {
	rows, columns := m.Grid()
	return (group*rows+row)*columns + column
}

// At is the inverse of Index.
func (m Mask) At(index int) (group, row, column int) {
	rows, columns := m.Grid()
	return index / columns / rows, index / columns % rows, index % columns
}

func (m Mask) indices() (indices []int) {
	for i, present := range m.Present {
		if present {
			indices = append(indices, i)
		}
	}
	return indices
}

func (m Mask) transposedIf(transposed bool) Mask {
	if !transposed {
		return m
	}
	t := Mask{m.Groups, m.Columns, m.Rows, m.Block.transposedIf(true), make([]bool, len(m.Present))}
	for i, present := range m.Present {
		group, row, column := m.At(i)
		t.Present[t.Index(group, column, row)] = present
	}
	return t
}
