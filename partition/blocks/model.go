package blocks

import "cmp"

// matrix names one of the product's three.
type matrix int

const (
	matrixA matrix = iota
	matrixB
	matrixC
)

// mul is one product of two blocks.
type mul struct {
	group, i, k, j int
	work           int64   // multiply-adds
	share          float64 // of all work
}

// block is a block of A, B or C that some mul touches.
type block struct {
	matrix matrix
	bytes  int64
	muls   []int // ascending
}

// model is a product as its muls and their blocks.
type model struct {
	kind   Kind
	muls   []mul // ordered by group, i, j, k
	blocks []block
}

func newModel(p Product) *model {
	m := &model{kind: p.Kind}
	for group := range max(1, p.Groups) {
		m.addGroup(p, group)
	}
	work := 0.0
	for _, u := range m.muls {
		work += float64(u.work)
	}
	for u := range m.muls {
		m.muls[u].share = float64(m.muls[u].work) / work
	}
	return m
}

// addGroup adds the muls of one group, and the blocks that they touch.
func (m *model) addGroup(p Product, group int) {
	rows, depth, columns := p.axes()
	mb, kb, nb := rows.blocks(), depth.blocks(), columns.blocks()
	element, partial := int64(cmp.Or(p.ElementBytes, defaultBytes)), int64(cmp.Or(p.PartialBytes, defaultBytes))
	// Each table holds, for the blocks of one matrix, their index plus one.
	index := [...][]int32{matrixA: make([]int32, mb*kb), matrixB: make([]int32, kb*nb), matrixC: make([]int32, mb*nb)}
	touch := func(x matrix, at int, bytes int64) {
		if index[x][at] == 0 {
			m.blocks = append(m.blocks, block{matrix: x, bytes: bytes})
			index[x][at] = int32(len(m.blocks))
		}
		b := &m.blocks[index[x][at]-1]
		b.muls = append(b.muls, len(m.muls)-1)
	}
	for ij := range mb * nb {
		if p.Kind == SparseResult && !p.Mask[group*mb*nb+ij] {
			continue
		}
		i, j := ij/nb, ij%nb
		for k := range kb {
			if p.Kind == SparseOperand && !p.Mask[(group*kb+k)*nb+j] {
				continue
			}
			height, terms, width := rows.width(i), depth.width(k), columns.width(j)
			m.muls = append(m.muls, mul{group: group, i: i, k: k, j: j, work: height * terms * width})
			touch(matrixA, i*kb+k, height*terms*element)
			touch(matrixB, k*nb+j, terms*width*element)
			touch(matrixC, ij, height*width*partial)
		}
	}
}

// largest returns the matrix with the most bytes that could travel.
func (m *model) largest() matrix {
	var bytes [3]int64
	for _, b := range m.blocks {
		if !m.stored(b) {
			bytes[b.matrix] += b.bytes
		}
	}
	largest := matrixC
	for _, x := range []matrix{matrixA, matrixB} {
		if bytes[x] > bytes[largest] {
			largest = x
		}
	}
	return largest
}

// stored reports whether b is a weight, which lives with its only mul.
func (m *model) stored(b block) bool { return m.kind == SparseOperand && b.matrix == matrixB }

// isNode reports whether b has a node of its own, which carries its memory.
// Other blocks' memory is shared among their muls.
func (m *model) isNode(b block) bool { return b.matrix != matrixC && !m.stored(b) }
