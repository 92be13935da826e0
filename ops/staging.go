package ops

import (
	"math"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops/internal/op"
	"github.com/onnxsplit/onnxsplit/tensor"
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

// Folding returns the operator that reduces an axis as a Staging's Combine does parts.
func Folding(combiner string) string {
	return map[string]string{"Sum": "ReduceSum", "Mul": "ReduceProd", "Max": "ReduceMax", "Min": "ReduceMin"}[combiner]
}

// Neutral returns the scalar that changes nothing under a combiner, of a floating type, int32 or int64.
func Neutral(combiner string, dtype tensor.DType) *tensor.Tensor {
	number := map[string]float64{"Mul": 1, "Max": math.Inf(-1), "Min": math.Inf(1)}[combiner]
	if dtype.IsFloat() || !math.IsInf(number, 0) {
		return tensor.FromValues(dtype, []float64{number})
	}
	most := int64(math.MaxInt64) >> (64 - dtype.Bits())
	return tensor.FromValues(dtype, []int64{op.Either(number > 0, most, -most-1)})
}
