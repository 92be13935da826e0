package compare

import (
	"bytes"
	"fmt"
	"iter"
	"math"
	"slices"

	"github.com/onnxsplit/onnxsplit/compare/internal/elements"
	"github.com/onnxsplit/onnxsplit/compare/internal/eval"
	"github.com/onnxsplit/onnxsplit/compare/internal/generate"
	"github.com/onnxsplit/onnxsplit/compare/internal/shards"
	"github.com/onnxsplit/onnxsplit/internal/base/integer"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// sweep looks rows up in each table of the region. If the second side's weights were all found in the
// first's, only its index arithmetic is in doubt, and that can change only at the edges of the pieces
// and at its own constants. Otherwise every row is read.
func (s *search) sweep(facts *ops.Facts) {
	for w := range s.sweepers(facts) {
		if !s.done() {
			s.sweepTable(w)
		}
	}
}

// sweepers yields one for each lookup of the region in a constant table, by indices that both sides read.
func (s *search) sweepers(whole *ops.Facts) iter.Seq[tableSweeper] {
	return func(yield func(tableSweeper) bool) {
		r := s.changed
		if !r.a.any(func(n *ir.Node) bool { return len(ops.Indices(n)) > 0 }) {
			return
		}
		given, usual := r.sizes(whole), s.usualOperands(whole)
		if usual == nil {
			return
		}
		facts, _ := ops.Infer(r.a.Graph, given)
		varies, flops := eval.Varying(r.a.Graph), flopsOf(r.a.Graph, facts)
		for _, l := range generate.Lookups(r.a.Graph, facts) {
			s.looksUp = true
			at, operand := slices.Index(r.a.Nodes, l.Node), slices.Index(r.a.Inputs, l.Input)
			if at < 0 || !gathersRows(l.Node) || varies[l.Table] {
				continue
			}
			bySizes := given[l.Input.Name].Value != nil // as positions are
			if bySizes && (len(r.b.Inputs[operand].Uses()) == 0 || s.boundsSizes()) {
				continue // the sizes that they follow from are swept
			}
			original, indices := r.a.nodes[at], elements.Flatten(usual[l.Input.Name])
			w := tableSweeper{
				sweeper: sweeper{evidence: s.evidence, region: r.cut(r.after(original)), input: l.Input.Name, operands: usual, indices: indices},
				lookup:  l, node: original, bySizes: bySizes, flopsPerRow: flops / float64(max(indices.Len(), 1)),
			}
			if slices.Contains(w.region.operands, r.operands[operand]) && !yield(w) {
				return
			}
		}
	}
}

// usualOperands returns valid ones for the region as it was aligned, or nil.
func (s *search) usualOperands(whole *ops.Facts) Feed {
	operands := s.generate(s.base, s.region.sizes(whole))
	var derived []pair
	for _, v := range s.changed.operands {
		if s.region.derived[v] {
			derived = append(derived, pair{v, v})
		}
	}
	values, err := s.region.cut(derived).a.run(operands)
	if operands == nil || err != nil {
		return nil
	}
	for i, p := range derived {
		operands[s.inputName(p.a)] = values[i]
	}
	return operands
}

func (s *search) sweepTable(w tableSweeper) {
	r, l, indices := s.changed, w.lookup, w.indices
	operand := slices.Index(r.a.Inputs, l.Input)
	negative := !w.bySizes && l.Node.Input(1) == l.Input && l.Node.Opset >= 11 && indices.DType().IsSigned()
	if negative && !s.options.split { // computed indices may never be negative, and fused lookups refuse them
		t, ok := w.try(indices.Shape(), []int{-1})
		negative = ok && t.got[0] != nil && r.operands[operand].Producer() == nil
	}
	rows := s.rowsToRead(l.Rows, w.flopsPerRow, s.failed(r))
	if negative {
		rows = withNegatives(rows, l.Rows)
	}
	within, bounded := s.ranges[l.Input.Name]
	if v := r.operands[operand]; bounded && v.Producer() != nil { // the few runs that gave that may have missed rows
		within = s.bounds(v)
	}
	if bounded {
		rows = slices.DeleteFunc(rows, func(row int) bool { return !within.Has(float64(row)) })
	}
	// The first side may look rows up only for their shape, which the second has as a constant.
	read := len(w.region.b.Inputs[slices.Index(w.region.operands, r.operands[operand])].Uses()) > 0
	s.swept[w.input] = true
	if row, t, found := w.firstFailure(rows); found {
		s.rows[w.node] = append(s.rows[w.node], row)
		s.record(w.region, t)
	} else if negative && s.options.split && read {
		w.checkRefusal(l.Rows)
		w.checkRefusal(-l.Rows - 1)
	}
}

// rowsToRead returns the rows that test a table of the region, in order. Each costs some arithmetic, which
// is spared where the region is known to differ anyway.
func (s *search) rowsToRead(size int, flopsPerRow float64, differs bool) []int {
	const spread, affordable = 256, 2e10
	marks := append([]int{0, size}, s.region.origin.Edges...)
	for _, constant := range s.indexConstants() {
		if constant = math.Abs(constant); constant <= float64(size) {
			marks = append(marks, int(constant), size-int(constant)) // it may count from the end
		}
	}
	if s.region.origin.Complete() {
		for i := range spread {
			marks = append(marks, size*i/spread)
		}
		return withNeighbours(marks, size)
	}
	if differs && flopsPerRow*float64(size) > affordable { // as a whole model in float16 is
		if stray, ok := s.changed.convertedTables(size); ok {
			return withNeighbours(append(marks, stray...), size)
		}
	}
	return elements.Positions(size)
}

func withNeighbours(marks []int, size int) (rows []int) {
	for _, mark := range marks {
		for row := max(mark-1, 0); row <= mark+1 && row < size; row++ {
			rows = append(rows, row)
		}
	}
	slices.Sort(rows)
	return slices.Compact(rows)
}

// convertedTables reports whether each new weight that may serve as a table of some size is an old one in
// another floating type, but for the rows that it returns.
func (r *region) convertedTables(size int) (stray []int, ok bool) {
	var tables []*ir.Value
	for _, n := range r.b.nodes {
		if n.Is("Gather") {
			tables = append(tables, n.Input(0))
		}
	}
	lookedUp := ir.Needed(tables, func(v *ir.Value) bool { return v.Producer() != nil && !v.Producer().Is("Cast", "Identity") })
	for _, v := range r.origin.Unknown {
		if !lookedUp[v] && !slices.Contains(v.Weight.Shape(), size) {
			continue
		}
		isSource := func(old *ir.Value) bool {
			rows, ok := shards.Converted(old.Constant(), v.Weight)
			stray = append(stray, rows...)
			return ok
		}
		if !slices.ContainsFunc(r.weights(r.a), isSource) {
			return nil, false
		}
	}
	return stray, true
}

// indexConstants returns the numbers, written or computed, that the region may hold an index against.
func (s *search) indexConstants() (constants []float64) {
	for _, v := range s.region.b.Initializers {
		if shards.IsBookkeeping(v.Weight) {
			constants = append(constants, elements.Floats(v.Weight.Load())...)
		}
	}
	for _, t := range s.thresholds {
		if t.Integer {
			constants = append(constants, t.Levels...)
		}
	}
	return constants
}

// withNegatives returns each row counted from the end, and then as it is.
func withNegatives(rows []int, size int) (both []int) {
	for _, row := range rows {
		both = append(both, row-size)
	}
	return append(both, rows...)
}

// sweeper runs a region on many values of one operand.
type sweeper struct {
	*evidence
	region   *region
	input    string
	operands Feed
	indices  *tensor.Tensor // the operand's usual value, or one with an element for each of its rows

	// spell makes the operand of what some rows stand for. If it is nil, they stand for themselves.
	spell func(rows, shape []int) *tensor.Tensor
}

// tableSweeper has the part of a region that follows one lookup.
type tableSweeper struct {
	sweeper
	lookup      *generate.Lookup
	node        *ir.Node // of the first graph, that the lookup's is a copy of
	bySizes     bool     // the indices follow from those
	flopsPerRow float64
}

// manyRows are looked up at a time.
const manyRows = 1024

// lengthened returns a shape of the indices with room for so many rows, or nil if they have no axis.
func (w sweeper) lengthened(rows int) []int {
	if w.indices.Rank() == 0 {
		return nil
	}
	long := slices.Clone(w.indices.Shape())
	long[0] *= integer.CeilDiv(rows, w.indices.Len())
	return long
}

// with returns the operands with indices of a shape, which hold rows over and over.
func (w sweeper) with(shape, rows []int) Feed {
	indices := make([]int, tensor.Count(shape))
	for i := range indices {
		indices[i] = rows[i%len(rows)]
	}
	operands, usual := eval.Taken(w.region.a.Graph, w.operands), w.indices.Shape()
	for name, operand := range operands { // those with an element or a row for each index grow with them
		if t, ok := operand.(*tensor.Tensor); ok && !slices.Equal(shape, usual) && t.Rank() >= len(usual) &&
			slices.Equal(t.Shape()[:len(usual)], usual) && t.DType().Width() > 0 {
			operands[name] = tensor.FromBytes(t.DType(), bytes.Repeat(t.Bytes(), shape[0]/usual[0]), slices.Concat(shape, t.Shape()[len(usual):])...)
		}
	}
	if w.spell != nil {
		operands[w.input] = w.spell(indices, shape)
	} else {
		operands[w.input] = tensor.FromValues(w.indices.DType(), indices, shape...)
	}
	return operands
}

func (w sweeper) try(shape, rows []int) (t trial, ok bool) {
	return w.testAlone(w.region, w.with(shape, rows), recipe{})
}

// firstFailure looks for a row on which the sides differ. It takes many at a time by lengthening the
// indices, which a side may rightly refuse; so only a failure at their own shape counts.
func (w sweeper) firstFailure(rows []int) (row int, t trial, found bool) {
	shape, few := w.indices.Shape(), w.indices.Len()
	if few == 0 {
		return 0, t, false
	}
	for chunk := range slices.Chunk(rows, integer.RoundUp(manyRows, few)) {
		if long := w.lengthened(len(chunk)); long != nil {
			if t, ok := w.try(long, chunk); ok && t.failed == nil || w.runner.Context.Err() != nil {
				continue
			}
		}
		for part := range slices.Chunk(chunk, few) {
			if t, ok := w.try(shape, part); ok && t.failed != nil {
				row, t = w.narrow(part, t)
				return row, t, true
			}
		}
	}
	return 0, t, false
}

// narrow takes a failure down to one row, if it can.
func (w sweeper) narrow(rows []int, t trial) (int, trial) {
	for len(rows) > 1 {
		half := rows[:len(rows)/2]
		if next, ok := w.try(w.indices.Shape(), half); ok && next.failed != nil {
			rows, t = half, next
		} else {
			rows = rows[len(half):]
		}
	}
	return rows[0], t
}

// checkRefusal checks that the second side fails on an index outside the table, if the first does.
func (w sweeper) checkRefusal(index int) {
	operands := w.with(w.indices.Shape(), []int{index})
	if _, err := w.region.a.run(operands); err == nil || w.runner.Context.Err() != nil {
		return
	}
	if got, err := w.region.b.run(operands); err == nil {
		diffs := make([]elements.Diff, len(got))
		diffs[0].Mismatch = fmt.Sprintf("the second model accepts the index %d, which is out of range", index)
		w.record(w.region, trial{operands: operands, recipe: &recipe{}, want: make([]tensor.Value, len(got)), got: got, diffs: diffs, failed: []int{0}})
	}
}
