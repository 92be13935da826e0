package ops

import (
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops/internal/op"
)

// Staging says how an operator that reduces an axis works on shards of it.
type Staging = op.Staging

// StagingMethod is a family of operators that are staged alike.
type StagingMethod = op.StagingMethod

// The zero StagingMethod is that of an operator without a staged form.
const (
	Folded       = op.Folded       // each part gives one number for each row
	LogSummed    = op.LogSummed    // the parts need the overall maximum, and then give a sum
	Normalized   = op.Normalized   // and after that each needs the overall sum
	Ranked       = op.Ranked       // each part names its best candidates
	Standardized = op.Standardized // the tiles need the overall mean, and then the overall deviation
)

// StagingOf returns that of a node's operator.
func StagingOf(n *ir.Node) Staging { return op.StagingOf(n) }
