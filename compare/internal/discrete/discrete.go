// Package discrete finds the part of a graph that follows from sizes, masks and integers alone. That part is
// cheap at sizes where the rest is not, and it is where windows, positions and shard bounds are.
package discrete

import (
	"fmt"
	"slices"
	"strings"

	"github.com/onnxsplit/onnxsplit/compare/internal/eval"
	"github.com/onnxsplit/onnxsplit/compare/internal/generate"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
)

// Values returns those of g that vary, but with no floating input other than a mask, and that come before any
// product or table of floats.
func Values(g *ir.Graph, facts *ops.Facts) map[*ir.Value]bool {
	found, varies := map[*ir.Value]bool{}, eval.Varying(g)
	for _, v := range g.Inputs {
		if fact := facts.Of(v); fact.Kind == ir.Tensor && (fact.DType.Valid() && !fact.DType.IsFloat() || generate.IsMask(v.Name, fact.Type) || fact.Elems != nil) {
			found[v] = true
		}
	}
	for n := range g.AllNodes() {
		reads := n.Reads()
		if n.Graph() != g && slices.ContainsFunc(reads, func(v *ir.Value) bool { return varies[v] || v.Producer() == nil && v.Weight == nil }) {
			for _, v := range n.Outputs() {
				varies[v] = true
			}
		}
		heavy := ops.Has(n, ops.Product|ops.Convolution|ops.Accumulates) || ops.Random(n) || ops.HasSubgraph(n) ||
			slices.ContainsFunc(ops.Indices(n), func(i ops.Index) bool { return !varies[n.Input(i.Table)] && facts.Of(n.Output(0)).DType.IsFloat() })
		if ops.Has(n, ops.ReadsShape) || !heavy && !slices.ContainsFunc(reads, func(v *ir.Value) bool { return varies[v] && !found[v] }) {
			for _, v := range n.Outputs() {
				if v != nil && varies[v] {
					found[v] = true
				}
			}
		}
	}
	return found
}

// Analyse takes two graphs with the same inputs. It returns their limits, and their integer parts unless those
// are made by the same nodes.
func Analyse(a, b *ir.Graph, given map[string]ops.Fact, same func(inA, inB *ir.Node) bool) (limits []Limit, part *Part) {
	part = &Part{}
	var sides [2][]Limit
	for i, g := range []*ir.Graph{a, b} {
		facts, _ := ops.Infer(g, given) // what came before an error still helps
		values := Values(g, facts)
		sides[i], part.results[i] = limitsOf(g, facts, values), handedOn(g, facts, values)
	}
	for i, own := range sides {
		for _, l := range own {
			l.InFirst, l.OneSided = i == 0, !slices.ContainsFunc(sides[1-i], func(m Limit) bool { return m.At-l.At <= 1 && l.At-m.At <= 1 })
			limits = append(limits, l)
		}
	}
	if len(part.results[0]) == 0 || len(part.results[1]) == 0 || slices.EqualFunc(part.results[0], part.results[1], func(v, w *ir.Value) bool {
		return v.Producer() == nil && w.Producer() == nil && v.Name == w.Name || v.Producer() != nil && same(v.Producer(), w.Producer())
	}) {
		part = nil
	}
	return limits, part
}

// Form is the same for graphs that differ only in their names and in the content of large weights, unless
// those are tables. Such graphs treat sizes alike.
func Form(g *ir.Graph) string {
	const small = 64
	var text strings.Builder
	numbers := map[*ir.Value]int{}
	for n := range g.AllNodes() {
		fmt.Fprint(&text, "\n", n.OpName(), n.Opset)
		for _, a := range n.Attrs {
			if len(a.Graphs()) == 0 {
				fmt.Fprint(&text, a.Name, a.Value)
			}
			for _, w := range a.Tensors() {
				fmt.Fprintf(&text, "%x", w.Load().Bytes())
			}
		}
		for i, v := range slices.Concat(n.Inputs(), n.Outputs()) {
			if numbers[v] == 0 {
				numbers[v] = len(numbers) + 1
			}
			fmt.Fprint(&text, " ", numbers[v])
			if v == nil || v.Weight == nil {
				continue
			} else if fmt.Fprint(&text, v.Weight.Shape()); v.Weight.Len() <= small {
				fmt.Fprintf(&text, "%x", v.Weight.Load().Bytes())
			} else if i == 0 && ops.Has(n, ops.Selects) {
				text.WriteString(v.Name)
			}
		}
	}
	return text.String()
}

// Sizes is the same for graphs whose inputs have the same types, and the same content where that is given.
func Sizes(g *ir.Graph, given map[string]ops.Fact) string {
	var text strings.Builder
	for _, v := range g.Inputs {
		if fmt.Fprint(&text, given[v.Name].Type); given[v.Name].Value != nil {
			fmt.Fprintf(&text, "%x", given[v.Name].Value.Bytes())
		}
	}
	return text.String()
}
