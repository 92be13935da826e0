package compare

import (
	"slices"

	"github.com/onnxsplit/onnxsplit/compare/internal/shards"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
)

// A change in the graphs' text stands unless the caller's ranges are shown to keep every input away from it. That the
// search did not meet it shows nothing.

// shutOut reports whether no input within the ranges can take a branch.
func (e *evidence) shutOut(branch *ir.Graph) bool {
	flag := e.bounds(branch.Owner().Input(0))
	return flag.Lo == flag.Hi && (flag.Lo != 0) != (branch == branch.Owner().Attr("then_branch"))
}

// outOfRange reports whether a cause is an edit to rows, a threshold or a size that the ranges shut out.
func (e *evidence) outOfRange(r *region, c cause) bool {
	if len(e.options.Ranges) == 0 || !r.searched || e.failed(r) || c.a == nil || c.weights.a.Constant() == nil || c.weights.b.Constant() == nil {
		return false
	}
	others := slices.DeleteFunc(c.a.Reads(), func(v *ir.Value) bool { return v.Constant() != nil })
	switch {
	case (gathersRows(c.a) || c.a.Is("Slice")) && e.Of(c.a.Input(0)) == c.weights.a:
		return e.readsOnlyEqualRows(c)
	case ops.Has(c.a, ops.Compares):
		before, after := e.bounds(c.weights.a), e.bounds(c.weights.b)
		return len(others) > 0 && !slices.ContainsFunc(others, func(v *ir.Value) bool {
			gap := max(min(before.Lo, after.Lo)-e.bounds(v).Hi, e.bounds(v).Lo-max(before.Hi, after.Hi))
			return !(gap > 0 || gap == 0 && (v.Producer() == nil || e.sources().bySizes[v])) // the search has been to the very ends of those
		})
	}
	// What is left is a constant that sizes are held against, all of which the search has swept.
	readsContent := func(v *ir.Value) bool {
		isCutOff := c.a.Is("Slice", "Trilu", "TopK") && v == c.a.Input(0)
		return !isCutOff && !e.sources().bySizes[v]
	}
	return shards.IsBookkeeping(c.weights.a.Constant()) && !slices.ContainsFunc(others, readsContent) && slices.ContainsFunc(others, e.hasRangedSize)
}

// readsOnlyEqualRows takes the edit of a table.
func (e *evidence) readsOnlyEqualRows(c cause) bool {
	before, after := c.weights.a.Constant(), c.weights.b.Constant()
	axis, ok := e.axisRead(c.a, len(before.Shape()))
	if !ok || c.a.Input(1) == nil {
		return false
	}
	rows, read := float64(before.Shape()[axis]), e.bounds(c.a.Input(1))
	if c.a.Is("Slice") {
		end := e.bounds(c.a.Input(2))
		if read.Lo < 0 || end.Lo < 0 || c.a.Input(4) != nil && e.bounds(c.a.Input(4)).Lo < 1 {
			return false
		}
		read.Hi = end.Hi - 1
	}
	equal := func(first, last float64) bool {
		lo, hi := int(min(max(first, 0), rows)), int(max(min(last+1, rows), 0))
		return lo >= hi || before.Slice(axis, lo, hi).Identical(after.Slice(axis, lo, hi))
	}
	return equal(read.Lo, read.Hi) && equal(read.Lo+rows, min(read.Hi, -1)+rows)
}

// hasRangedSize reports whether a value of the first graph has or holds a size that has a range.
func (e *evidence) hasRangedSize(v *ir.Value) bool {
	fact := e.facts(e.a).Of(v)
	return slices.ContainsFunc(slices.Concat([]ir.Dim(fact.Shape), fact.Elems), func(d ir.Dim) bool {
		return slices.ContainsFunc(d.Symbols(), func(name string) bool {
			_, ranged := e.options.Ranges[name]
			return ranged
		})
	})
}
