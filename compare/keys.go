package compare

import (
	"fmt"
	"iter"
	"math"
	"slices"

	"github.com/onnxsplit/onnxsplit/compare/internal/elements"
	"github.com/onnxsplit/onnxsplit/compare/internal/eval"
	"github.com/onnxsplit/onnxsplit/compare/internal/generate"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// sweepKeys takes each operand through all that either side may look it up in: the rows of tables, the items of
// lists, the keys of encoders and the forks of trees. It goes on where a table has failed, to find the input that leads there.
func (s *search) sweepKeys() {
	for i, v := range s.region.a.Inputs {
		usual, ok := s.usual[v.Name].(*tensor.Tensor)
		if !ok || s.settled() || s.swept[v.Name] {
			continue
		}
		w := sweeper{evidence: s.evidence, region: s.region, input: v.Name, operands: s.usual, indices: usual}
		if usual.DType() == tensor.String {
			s.sweepWords(w)
			continue
		}
		if s.kind(v.Name) == integers {
			s.sweepOn(w, s.keysOf(i, usual.Len()), func(made *recipe, key int) {
				made.Marks, made.Integers, made.says = []float64{float64(key)}, true, fmt.Sprint("with the integer ", key)
				made.without = exclusion{Range: Range{Hi: float64(max(key-1, 0))}, of: integers}
			})
		}
		for _, g := range []*ir.Graph{s.region.a.Graph, s.region.b.Graph} {
			for _, n := range g.Nodes {
				if reads(n, g.Inputs[i]) && usual.Rank() > 0 {
					s.sweepProbes(w, ops.Probes(n), s.sources().unbounded[s.region.operands[i]])
				}
			}
		}
	}
}

// reads reports whether the first operand of a node is v, in any type.
func reads(n *ir.Node, v *ir.Value) bool {
	for n.Input(0) != v && ops.Has(n.Input(0).Producer(), ops.Converts) {
		n = n.Input(0).Producer()
	}
	return n.Input(0) == v
}

// sweepOn keeps the first key that fails, with a recipe that has it throughout.
func (s *search) sweepOn(w sweeper, keys []int, throughout func(made *recipe, key int)) (failed bool) {
	key, t, failed := w.firstFailure(keys)
	if failed {
		*t.recipe = s.base
		t.recipe.Mask = ""
		throughout(t.recipe, key)
		s.keep(s.region, t)
	}
	return failed
}

func (s *search) sweepWords(w sweeper) {
	words := slices.Concat(generate.Words(s.region.a.Graph), generate.Words(s.region.b.Graph))
	w.spell = func(rows, shape []int) *tensor.Tensor {
		texts := tensor.New(tensor.String, shape...)
		for i, row := range rows {
			tensor.Data[string](texts)[i] = words[row]
		}
		return texts
	}
	s.sweepOn(w, elements.Positions(len(words)), func(made *recipe, key int) {
		made.Word, made.says = words[key], fmt.Sprintf("with the text %q", words[key])
	})
}

// sweepProbes gives the operand the rows that a node asks for, as far as it may have them.
func (s *search) sweepProbes(w sweeper, probes iter.Seq[[]float64], unbounded bool) {
	if probes == nil || w.indices.Len() == 0 {
		return
	}
	var held [][]float64
	dtype, shape := w.indices.DType(), w.indices.Shape()
	width := shape[len(shape)-1]
	w.indices = tensor.New(tensor.Int64, shape[:len(shape)-1]...)
	w.spell = func(rows, shape []int) *tensor.Tensor {
		var values []float64
		for _, row := range rows {
			values = append(values, held[row]...)
		}
		return tensor.FromValues(dtype, values, append(slices.Clip(shape), width)...)
	}
	fails := func() bool {
		defer func() { held = nil }()
		return s.done() || s.sweepOn(w, elements.Positions(len(held)), func(made *recipe, key int) {
			made.Marks, made.says = held[key], fmt.Sprintf("with the features %.40s", fmt.Sprint(tensor.Values[float32](tensor.Of(held[key]))))
		})
	}
	within, bounded := s.ranges[w.input]
	for probe := range probes {
		row := slices.Repeat(probe, width/len(probe)+1)[:width]
		for i, x := range row {
			if bounded {
				row[i] = min(max(x, within.Lo), within.Hi)
			}
		}
		if unbounded || !slices.ContainsFunc(row, math.IsNaN) {
			held = append(held, row)
		}
		if len(held) == manyRows && fails() {
			return
		}
	}
	fails()
}

// keysOf returns the integers that the nodes after an operand single out, in order. Just past a table, one side
// may fail where the other does not; only an input of the model is known to get there. An input that a
// range or another table bounds takes all its values, if that is cheap.
func (s *search) keysOf(operand int, atOnce int) (keys []int) {
	const vocabulary, affordable = 1 << 18, 1e9
	size, flops, name := 0, 0.0, s.region.a.Inputs[operand].Name
	for _, g := range []*ir.Graph{s.region.a.Graph, s.region.b.Graph} {
		if generate.DecidesCost(g, g.Inputs[operand]) {
			return nil
		}
		facts, _ := ops.Infer(g, s.given) // what came before an error still helps
		rows, listed := tablesAfter(s.runner, g, g.Inputs[operand], facts)
		size, keys, flops = max(size, rows), append(keys, listed...), max(flops, flopsOf(g, facts))
	}
	within, bounded := s.ranges[name]
	isInput, flops := s.region.operands[operand].Producer() == nil, flops/float64(max(atOnce, 1))
	if size > 0 {
		keys = append(keys, s.rowsToRead(size, flops, false)...)
	}
	if size > 0 && isInput {
		keys = append(keys, size)
	}
	if count := within.Hi - within.Lo + 1; bounded && isInput && count <= vocabulary && count*flops <= affordable {
		for key := math.Ceil(within.Lo); key <= within.Hi; key++ {
			keys = append(keys, int(key))
		}
	}
	slices.Sort(keys)
	return slices.DeleteFunc(slices.Compact(keys), func(key int) bool { return bounded && !within.Has(float64(key)) })
}

// tablesAfter follows an input through integers. It returns the most rows of a constant table that those index, and the
// constants that they are matched with.
func tablesAfter(runner eval.Runner, g *ir.Graph, input *ir.Value, facts *ops.Facts) (rows int, listed []int) {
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
		} else if axes := facts.Of(n.Input(3)).Value; n.Is("Slice") && axes != nil && axes.Len() > 0 {
			indices = []ops.Index{{Input: 1, Axis: tensor.Values[int](axes)[0]}}
		} else if n.Is("Slice") {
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
