package op

import "github.com/onnxsplit/onnxsplit/ir"

// Staging says how an operator that reduces an axis works on shards of it.
type Staging struct {
	Method StagingMethod

	// Of a Folded one: the operator of each part, the one that combines the parts, and any that follows.
	Part, Combine, Last string
}

// StagingMethod is a family of operators that are staged alike.
type StagingMethod int

// The zero StagingMethod is that of an operator without a staged form.
const (
	Folded       StagingMethod = iota + 1 // each part gives one number for each row
	LogSummed                             // the parts need the overall maximum, and then give a sum
	Normalized                            // and after that each needs the overall sum
	Ranked                                // each part names its best candidates
	Standardized                          // the tiles need the overall mean, and then the overall deviation
)

// Staged returns the record of a Reduction with the method of its stages.
func (r Record) Staged(method StagingMethod) Record {
	r.Staging.Method = method
	return r.With(Reduction)
}

// FoldedBy returns the record of a Folded one, with the operators of its stages.
func (r Record) FoldedBy(part, combine, last string) Record {
	r.Staging = Staging{Part: part, Combine: combine, Last: last}
	return r.Staged(Folded)
}

// InTiles returns the record with the staging that tiles use. No pass cuts the operator for its own sake.
func (r Record) InTiles(staging Staging) Record {
	r.Staging = staging
	return r
}

// StagingOf returns that of a node's operator.
func StagingOf(n *ir.Node) Staging { return describe(n).Staging }
