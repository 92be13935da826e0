package thresholds

import (
	"slices"
	"sync"

	"github.com/onnxsplit/onnxsplit/compare/internal/elements"
	"github.com/onnxsplit/onnxsplit/compare/internal/eval"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// folder computes the values of a graph that the content of its inputs has no say in.
type folder struct {
	runner eval.Runner
	g      *ir.Graph
	facts  func() *ops.Facts
	fixed  map[*ir.Value]bool
	folded map[*ir.Value][]float64
}

func newFolder(runner eval.Runner, g *ir.Graph, given map[string]ops.Fact) *folder {
	facts := sync.OnceValue(func() *ops.Facts {
		facts, _ := ops.Infer(g, given) // what was inferred before an error still helps
		return facts
	})
	return &folder{runner: runner, g: g, facts: facts, fixed: map[*ir.Value]bool{}, folded: map[*ir.Value][]float64{}}
}

// isFixed reports whether a value follows from weights and sizes alone.
func (f *folder) isFixed(v *ir.Value) bool {
	fixed, ok := f.fixed[v]
	if !ok {
		n := v.Producer()
		fixed = v.Constant() != nil || f.facts().Of(v).Value != nil ||
			n != nil && !ops.Random(n) && !slices.ContainsFunc(n.Reads(), func(read *ir.Value) bool { return !f.isFixed(read) })
		f.fixed[v] = fixed
	}
	return fixed
}

// content returns the numbers in a fixed value, and nil for any other or one that fails to run.
func (f *folder) content(v *ir.Value) []float64 {
	if v == nil || !f.isFixed(v) {
		return nil
	}
	if _, ok := f.folded[v]; !ok {
		if t := f.compute(v); t != nil && (t.DType().IsFloat() || t.DType().IsInt()) {
			f.folded[v] = elements.Floats(t)
		}
	}
	return f.folded[v]
}

func (f *folder) compute(v *ir.Value) *tensor.Tensor {
	if v.Constant() != nil {
		return v.Constant().Load()
	}
	results, err := f.runner.Run(eval.Cone([]*ir.Value{v}, func(c *ir.Copier, read *ir.Value) *ir.Value {
		if known := f.facts().Of(read).Value; known != nil {
			return c.To.AddInitializer(read.Name, tensor.Constant(known))
		}
		return nil
	}), nil)
	if err != nil {
		return nil
	}
	return elements.Flatten(results[0])
}
