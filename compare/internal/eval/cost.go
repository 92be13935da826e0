package eval

import (
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
)

// Cost estimates the time of a run by the elements that it takes and makes, and by its arithmetic.
func Cost(g *ir.Graph, facts *ops.Facts) (cost float64) {
	const (
		flopsPerElement = 256 // in a product, which keeps the processor far busier than memory does
		perStep         = 256 // an element, where nodes are run one step at a time
	)
	count := func(values []*ir.Value) (sum float64) {
		for _, v := range values {
			size, _ := facts.Of(v).Shape.Count().Int()
			sum += float64(size)
		}
		return sum
	}
	cost, factor := count(g.Inputs), 1.0
	for n := range g.AllNodes() {
		if cost += count(n.Outputs()) + facts.Flops(n)/flopsPerElement; n.Is("Loop", "Scan", "SequenceMap") || ops.IsDecoder(n) {
			factor = perStep
		}
	}
	return cost * factor
}
