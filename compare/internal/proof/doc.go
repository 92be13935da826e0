// Package proof shows that values of a second graph equal values of a source, over the reals, for all inputs and
// sizes at which the source runs. It reads the two graphs and nothing else, and computes only on constants. A rule
// that does not apply proves nothing, so the worst that a gap does is to leave a change to the search.
//
// # Terms
//
// Both graphs are interpreted into one table of terms (term.go), the source first, and typed there (types.go). The
// same operator on the same terms is the same term, whatever defaults are written out. So are values with the same
// normal form (normal.go): small constants, arithmetic on sizes, chains of Reshape or Transpose, slices, and a Cast to
// a wider type and back. The nodes of branches and loops get terms too, and what is left is tried by cases on a
// condition (control.go). An operator may have definitions, which spell it through others (definitions.go, fused.go).
//
// # Forms
//
// A term of the second graph that is not one of the source may have forms (form.go). A form says that it is a selection
// of a term of the source, or of a partial result of one. A selection (selection.go) lists spans of positions along some
// axes, and their bounds are ir.Dims, so they may depend on the sizes of the inputs. These rules give
// forms (reshard.go):
//
//	Slice, Split, Gather    narrow a selection
//	Concat                  joins selections
//	Sum, Mul, Max, Min      join partial results, which are the whole once they have each step once
//	any other operator      is a part of a call of the source if it reads what some steps of one of
//	                        that call's loops do (part.go); ops.Factor says which loops there are
//
// A weight has no form until a part needs one. The steps are then known from another operand, or are proposed by
// locate.go, and the weight must have those bytes (weights.go).
//
// Four rewrites are more than parts, and have a file each: a Gather that is cut by rows (lookup.go), a scatter with a spare
// row (spare.go), a ranking in two rounds (ranking.go), and block-sparse products (blocks.go, cells.go).
//
// # Tiles
//
// A tile of an activation has rows that padding has spoilt, so it is no selection. It has a description of its own: the
// rows that it lacks at each end, and those that are not known to be right (tiles.go). Each is a curve, which has
// its value at every size of the cut dimension (curve.go). Operators pass tiles on as their factors and windows say
// (tileparts.go), and a reduction of right rows is a partial result (tilestatistics.go).
//
// # What it relies on
//
// The factors and shape rules in package ops, which the splitter uses too; that is why package compare also runs each
// change. That dimensions of one name are equal, and that the source's declared types hold where nothing can be inferred.
// That a computed size which a Reshape is given is not 0 or -1. That a node which is lifted out of a loop does not fail
// where the loop has no turn, nor one that is given an empty operand where inference sees nothing wrong.
//
// # Adding a rule
//
// A rewrite that emits the same operator on slices needs only the operator's factors. One that stages an operator needs
// a definition that spells the stages on whole values. Anything else is a function of a call, listed in prover.derive,
// that ends in prover.add. Give it a case in the tests, with the mutants that it must not prove.
package proof
