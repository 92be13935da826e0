package transform

import (
	"slices"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
	"github.com/onnxsplit/onnxsplit/partition"
)

// Prepare returns a copy of the model's graph to plan for. It has no dead nodes, its Constant nodes are
// initializers, and calls of local functions that read or hold a large weight have given way to their
// bodies, so that those can be placed and cut; so can the tables of embedding bags and fused embedding
// layers. The model gains the imports that those bodies need.
func Prepare(model *ir.Model) *ir.Graph {
	g := opened(model)
	exposeLookups(g, model.Opset(""))
	ops.Deduce(g)
	return g
}

func opened(model *ir.Model) *ir.Graph {
	for g := model.Graph.Clone(); ; {
		g.LiftConstants()
		g.Prune()
		if len(model.Functions) == 0 {
			return g
		}
		views, calls := partition.FindViews(g, nil), map[*ir.Node]bool{}
		for n := range g.AllNodes() {
			if n.Function != nil && views.HidesWeight(n) && n.Attr(partition.IPUAttribute) == nil && meansTheSame(n.Function, model) {
				calls[n] = true
				adoptImports(model, n.Function)
			}
		}
		if len(calls) == 0 {
			return g
		}
		g = g.Expanded(func(n *ir.Node) bool { return calls[n] })
		for n := range g.AllNodes() {
			n.Opset = model.Opset(n.Domain)
		}
	}
}

func adoptImports(model *ir.Model, f *ir.Function) {
	for _, o := range f.Opsets {
		if model.Opset(o.Domain) == 0 {
			model.Opsets = append(slices.Clip(model.Opsets), o)
		}
	}
}

// changedAt lists operators by the opset that changed their operands or their meaning.
var changedAt = map[int][]string{
	9:  {"BatchNormalization", "Scan", "Upsample"},
	10: {"Slice", "TopK", "Upsample"},
	11: {"Clip", "Pad", "Resize", "Scatter"},
	12: {"Dropout"},
	13: {"Hardmax", "LogSoftmax", "ReduceSum", "Resize", "Softmax", "Split", "Squeeze", "Unsqueeze"},
	14: {"BatchNormalization"},
	16: {"RoiAlign"},
	18: {"ReduceL1", "ReduceL2", "ReduceLogSum", "ReduceLogSumExp", "ReduceMax", "ReduceMean", "ReduceMin", "ReduceProd", "ReduceSumSquare", "Split"},
	20: {"DFT", "GridSample"},
	21: {"GroupNormalization"},
}

// meansTheSame reports whether a function's nodes mean at the model's opsets what they do at its own.
// ONNX demands that of a model, but not every exporter obeys.
func meansTheSame(f *ir.Function, model *ir.Model) bool {
	for n := range f.Body.AllNodes() {
		outer := model.Opset(n.Domain)
		if outer == 0 || outer == n.Opset || n.Function != nil {
			continue
		}
		for opset, changed := range changedAt {
			if n.Domain != "" || n.Is(changed...) && (outer < opset) != (n.Opset < opset) {
				return false
			}
		}
	}
	return true
}
