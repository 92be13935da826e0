package blocks

import "slices"

// Layout says where everything in a product happens.
type Layout struct {
	// Sums lists the blocks of C in row-major order, group by group. A block
	// that no mul contributes to is zero, and is left out.
	Sums []Sum
	// Traffic is the bytes that cross between units, if each block of a dense
	// operand starts on a unit that reads it and each block of C stays where it
	// is summed.
	Traffic int64
}

// Sum is the block of C at block row Row and block column Column.
type Sum struct {
	Group, Row, Column int
	// Unit adds the runs up. It is the first of those with the most muls.
	Unit int
	// Runs has one partial block for each unit that takes part, in their order.
	Runs []Run
}

// Run is a partial block: the sum of A(Row,k)·B(k,Column) over the block
// indices in K, which ascend. For [SparseOperand], Unit alone stores those
// blocks of B.
type Run struct {
	Unit int
	K    []int
}

func (m *model) layout(unitOf []int, units int) Layout {
	l := Layout{Traffic: m.traffic(unitOf, units)}
	for _, b := range m.blocks {
		if b.matrix == matrixC {
			l.Sums = append(l.Sums, m.sum(b, unitOf))
		}
	}
	return l
}

// traffic counts the bytes of each block once for every unit that touches it, less one.
func (m *model) traffic(unitOf []int, units int) (bytes int64) {
	seenIn := make([]int, units) // the last block to touch the unit, plus one
	for i, b := range m.blocks {
		bytes -= b.bytes
		for _, u := range b.muls {
			if seenIn[unitOf[u]] != i+1 {
				seenIn[unitOf[u]] = i + 1
				bytes += b.bytes
			}
		}
	}
	return bytes
}

// sum describes the C block b.
func (m *model) sum(b block, unitOf []int) Sum {
	first := m.muls[b.muls[0]]
	s := Sum{Group: first.group, Row: first.i, Column: first.j}
	for _, u := range b.muls {
		at, found := slices.BinarySearchFunc(s.Runs, unitOf[u], func(r Run, unit int) int { return r.Unit - unit })
		if !found {
			s.Runs = slices.Insert(s.Runs, at, Run{Unit: unitOf[u]})
		}
		s.Runs[at].K = append(s.Runs[at].K, m.muls[u].k)
	}
	s.Unit = slices.MaxFunc(s.Runs, func(a, b Run) int { return len(a.K) - len(b.K) }).Unit
	return s
}
