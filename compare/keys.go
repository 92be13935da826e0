package compare

import (
	"fmt"
	"slices"

	"github.com/onnxsplit/onnxsplit/compare/internal/elements"
	"github.com/onnxsplit/onnxsplit/compare/internal/eval"
	"github.com/onnxsplit/onnxsplit/compare/internal/generate"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// sweepKeys takes each operand of integers or texts through all that either side may look it up in, whatever
// happens to it on the way: the rows of tables, the items of lists and the keys of encoders.
func (s *search) sweepKeys() {
	r := s.region
	facts, _ := ops.Infer(r.a.Graph, s.given)
	if s.usual == nil || generate.Runaway(r.a.Graph, facts) {
		return
	}
	for i, v := range r.a.Inputs {
		usual, ok := s.usual[v.Name].(*tensor.Tensor)
		if !ok || s.settled() || s.swept[v.Name] { // also where a sweep has failed, to find the input that leads there
			continue
		}
		w := sweeper{evidence: s.evidence, region: r, input: v.Name, operands: s.usual, indices: usual}
		var keys []int
		if usual.DType() == tensor.String {
			w.words = slices.Concat(generate.Words(r.a.Graph), generate.Words(r.b.Graph))
			keys = elements.Positions(len(w.words))
		} else if s.kind(v.Name) == integers {
			keys = s.keysOf(i, flopsOf(r.a.Graph, facts)/float64(max(usual.Len(), 1)))
		}
		if key, t, found := w.firstFailure(keys); found {
			*t.recipe = s.base
			if t.recipe.Mask = ""; w.words != nil {
				t.recipe.Word, t.recipe.says = w.words[key], fmt.Sprintf("with the text %q", w.words[key])
			} else {
				t.recipe.Marks, t.recipe.Integers, t.recipe.says = []float64{float64(key)}, true, fmt.Sprint("with the integer ", key)
				t.recipe.without = exclusion{Range: Range{Hi: float64(max(key-1, 0))}, of: integers}
			}
			s.keep(r, t)
		}
	}
}

// keysOf returns the integers that the nodes after an operand single out, in order. Just past a table, one side
// may fail where the other does not; only an input of the model is known to get there.
func (s *search) keysOf(operand int, flopsPerKey float64) (keys []int) {
	size, name := 0, s.region.a.Inputs[operand].Name
	for _, g := range []*ir.Graph{s.region.a.Graph, s.region.b.Graph} {
		rows, listed := tablesAfter(s.runner, g, g.Inputs[operand], s.given)
		size, keys = max(size, rows), append(keys, listed...)
	}
	if size > 0 {
		keys = append(keys, s.rowsToRead(size, flopsPerKey, false)...)
	}
	if size > 0 && s.region.operands[operand].Producer() == nil {
		keys = append(keys, size)
	}
	within, bounded := s.ranges[name]
	slices.Sort(keys)
	return slices.DeleteFunc(slices.Compact(keys), func(key int) bool { return bounded && !within.Has(float64(key)) })
}

// tablesAfter follows an input through integers. It returns the most rows of a constant table that those index, and the
// constants that they are matched with.
func tablesAfter(runner eval.Runner, g *ir.Graph, input *ir.Value, given map[string]ops.Fact) (rows int, listed []int) {
	facts, _ := ops.Infer(g, given) // what came before an error still helps
	follows, varies := map[*ir.Value]bool{input: true}, eval.Varying(g)
	for n := range g.AllNodes() {
		if !slices.ContainsFunc(n.Inputs(), func(v *ir.Value) bool { return follows[v] }) || ops.Has(n, ops.ReadsShape) {
			continue
		}
		for _, v := range n.Outputs() {
			follows[v] = v != nil && facts.Of(v).DType.IsInt()
		}
		indices := ops.Indices(n)
		if n.Is("GatherND") {
			indices = []ops.Index{{Input: 1}}
		}
		for _, index := range indices {
			if shape := facts.Of(n.Input(index.Table)).Shape; follows[n.Input(index.Input)] && !varies[n.Input(index.Table)] && len(shape) > 0 {
				size, _ := shape[(index.Axis%len(shape)+len(shape))%len(shape)].Int()
				rows = max(rows, size)
			}
		}
		listed = append(listed, generate.Keys(n)...)
		for _, v := range n.Inputs() {
			if n.Is("Equal") && !varies[v] && facts.Of(v).Shape.Count() != ir.Const(1) { // a single one is a threshold
				if list, err := runner.Run(eval.Cone([]*ir.Value{v}, nil), nil); err == nil {
					listed = append(listed, tensor.Values[int](elements.Flatten(list[0]))...)
				}
			}
		}
	}
	return rows, listed
}

func flopsOf(g *ir.Graph, facts *ops.Facts) (flops float64) {
	for _, n := range g.Nodes {
		flops += facts.Flops(n)
	}
	return flops
}
