package sparse

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/onnxsplit/onnxsplit/internal/integer"
)

// Block is the shape of a block, in elements.
type Block struct{ Rows, Columns int }

// parseBlock reads a shape such as 32x16, or 32 for a square. An empty text gives the zero Block.
func parseBlock(text string) (Block, error) {
	if text == "" {
		return Block{}, nil
	}
	rows, columns, oblong := strings.Cut(strings.ReplaceAll(strings.ToLower(text), "×", "x"), "x")
	if !oblong {
		columns = rows
	}
	r, rowsErr := strconv.Atoi(strings.TrimSpace(rows))
	c, columnsErr := strconv.Atoi(strings.TrimSpace(columns))
	if rowsErr != nil || columnsErr != nil || min(r, c) < 1 {
		return Block{}, fmt.Errorf("%q is not a block shape; give its rows and columns, as in 32x16", text)
	}
	return Block{r, c}, nil
}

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
	rows, columns := m.Grid()
	for i, present := range m.Present {
		t.Present[t.Index(i/columns/rows, i%columns, i/columns%rows)] = present
	}
	return t
}
