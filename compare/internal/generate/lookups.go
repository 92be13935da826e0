package generate

import (
	"maps"
	"math"
	"slices"

	"github.com/onnxsplit/onnxsplit/compare/internal/elements"
	"github.com/onnxsplit/onnxsplit/compare/internal/eval"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// Lookup is a node that takes the elements of an input as indices.
type Lookup struct {
	Node  *ir.Node
	Table *ir.Value
	Axis  int
	Rows  int
	Input *ir.Value

	lengths bool      // it reads the numbers from 1 to Rows, as lengths of sequences
	indices *ir.Value // the last value on the way from the input that is not in a subgraph

	// Element positions[i] of the input, plus offsets[i], is an index.
	positions, offsets []int
}

// Lookups finds the nodes of g that read an input as indices into a table of known size.
func Lookups(g *ir.Graph, facts *ops.Facts) (found []*Lookup) {
	for n := range g.AllNodes() {
		for _, l := range tablesOf(n) {
			l.measure(facts.Of(l.Table).Shape)
			l.findInput(g)
			if l.Rows > 0 && slices.Contains(g.Inputs, l.Input) {
				found = append(found, l)
			}
		}
	}
	return found
}

// measure sets the number of rows, if the table's shape has it.
func (l *Lookup) measure(shape ir.Shape) {
	if l.Axis < 0 {
		l.Axis += len(shape)
	}
	if l.Axis < 0 || l.Axis >= len(shape) || !shape[l.Axis].IsConst() {
		return
	}
	if l.Rows, _ = shape[l.Axis].Int(); ops.IsDecoder(l.Node) {
		l.Rows++ // its lengths are from 0 to all of the time axis
	}
}

// findInput moves Input back to the value without a producer that the indices come from, or to nil.
func (l *Lookup) findInput(g *ir.Graph) {
	for ; l.Input != nil; l.Input = carried(l.Input.Producer()) {
		if l.indices == nil && l.Input.Graph() == g {
			l.indices = l.Input
		}
		if l.Input.Producer() == nil {
			return
		}
	}
}

// tablesOf returns the lookups of a node, with its own operands as their inputs.
func tablesOf(n *ir.Node) (lookups []*Lookup) {
	for _, index := range ops.Indices(n) {
		lookups = append(lookups, &Lookup{Node: n, Table: n.Input(index.Table), Input: n.Input(index.Input), Axis: index.Axis, lengths: index.Lengths})
	}
	return lookups
}

// carried returns the operand whose elements a node hands on, at most shifted, or nil.
func carried(n *ir.Node) *ir.Value {
	switch {
	case n.Is("Add") && n.Input(0).Constant() != nil:
		return n.Input(1)
	case n.Is("Add", "Sub") && n.Input(1).Constant() != nil, ops.Has(n, ops.Selects|ops.Converts):
		return n.Input(0)
	}
	return nil
}

// follow finds out which elements of its input each lookup reads, as one input may serve several
// tables. It runs the graph as far as the indices: on zeros, and on each element's own position.
func (gen Generator) follow(lookups []*Lookup, feed eval.Feed) {
	var indirect []*Lookup
	var indices []*ir.Value
	zeros, counted := maps.Clone(feed), maps.Clone(feed)
	for _, l := range lookups {
		t := feed[l.Input.Name].(*tensor.Tensor)
		l.positions, l.offsets = elements.Positions(t.Len()), make([]int, t.Len())
		zeros[l.Input.Name] = tensor.New(t.DType(), t.Shape()...)
		counted[l.Input.Name] = tensor.FromValues(t.DType(), l.positions, t.Shape()...)
		if l.indices != l.Input {
			indirect, indices = append(indirect, l), append(indices, l.indices)
		}
	}
	if len(indirect) == 0 {
		return
	}
	// If these runs fail, each element is simply kept within every table.
	front := gen.Runner.Compile(eval.Cone(indices, nil))
	offsets, _ := front(zeros)
	shifted, _ := front(counted)
	for i := range min(len(offsets), len(shifted)) {
		indirect[i].place(tensor.Values[int](elements.Flatten(shifted[i])), tensor.Values[int](elements.Flatten(offsets[i])))
	}
}

// place takes the indices that positions and that zeros led to, if they make sense.
func (l *Lookup) place(shifted, offsets []int) {
	if len(shifted) != len(offsets) {
		return
	}
	for i := range shifted {
		if shifted[i] -= offsets[i]; shifted[i] < 0 || shifted[i] >= len(l.positions) {
			return
		}
	}
	l.positions, l.offsets = shifted, offsets
}

// offset is what turns element positions[i] of the input into a row. A length stands for its last row.
func (l *Lookup) offset(i int) int {
	if l.lengths {
		return l.offsets[i] - 1
	}
	return l.offsets[i]
}

// interval is the integers from lo to hi, both included.
type interval struct {
	lo, hi int
	read   bool // by some lookup
}

// limitsOf returns, for each element of an input, the values that stay within the tables of all its lookups.
func limitsOf(lookups []*Lookup, count int, within Range) []interval {
	const far = 1 << 62
	limits := slices.Repeat([]interval{{lo: int(math.Ceil(max(within.Lo, -far))), hi: int(math.Floor(min(within.Hi, far)))}}, count)
	for _, l := range lookups {
		for i, position := range l.positions {
			limits[position] = interval{max(limits[position].lo, -l.offset(i)), min(limits[position].hi, l.Rows-1-l.offset(i)), true}
		}
	}
	return limits
}

// indices returns an input that stays within a range, and each of the tables that it is looked up in. It reads
// the rows that matter most, and otherwise any.
func (d *drawer) indices(like *tensor.Tensor, readers []*Lookup, wanted func(*Lookup) []int, within Range) *tensor.Tensor {
	limits, values, placed := limitsOf(readers, like.Len(), within), tensor.Values[int](like), map[int]bool{}
	for position, limit := range limits {
		if d.Mixed && limit.lo <= values[position] && values[position] <= limit.hi {
			placed[position] = true
		} else if limit.read && limit.lo <= limit.hi {
			values[position] = limit.lo + d.IntN(limit.hi-limit.lo+1)
		}
	}
	for _, l := range readers {
		rows := d.rowsToRead(l, wanted)
		for i, position := range l.positions {
			if len(rows) == 0 {
				break
			} else if placed[position] {
				continue
			}
			limit, value := limits[position], rows[0]-l.offset(i)
			fromEnd := rows[0] < 0 && l.offset(i) == 0 && -value <= limit.hi+1 && within.Has(float64(value))
			if rows = rows[1:]; fromEnd || limit.lo <= value && value <= limit.hi {
				values[position], placed[position] = value, true
			}
		}
	}
	return tensor.FromValues(like.DType(), values, like.Shape()...)
}

// rowsToRead returns the wanted rows, the marks, the last row and the first. Each leads in some set.
func (d *drawer) rowsToRead(l *Lookup, wanted func(*Lookup) []int) (rows []int) {
	if wanted != nil {
		rows = wanted(l)
	}
	for _, mark := range d.Marks {
		if d.Mask == "" && mark > 0 && mark < float64(l.Rows) {
			rows = append(rows, int(mark))
		}
	}
	rows = append(rows, l.Rows-1, 0)
	lead := d.Sample % len(rows)
	return slices.Concat(rows[lead:], rows[:lead])
}
