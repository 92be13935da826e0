// Package randomgraph makes small valid models for tests, with the features that trip tools up:
// control flow, functions, weights in every form, vendor operators, odd names and old opsets.
package randomgraph

import (
	"fmt"
	"math/rand/v2"
	"slices"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// Case is a model with two sets of inputs, which differ in each size that is symbolic.
type Case struct {
	Model *ir.Model
	Feeds [2]map[string]tensor.Value
}

// generator holds what all the graphs of a model share.
type generator struct {
	*rand.Rand
	Case
	opset       int
	names       ir.Names
	batch, time ir.Dim
	sizes       [2][2]int // of batch and time, in each feed
	functions   []function
}

// activation is a float32 value of the shape [batch, time, width].
type activation struct {
	*ir.Value
	width int
}

// scope builds one graph: the model's, a subgraph, or the body of a function.
type scope struct {
	*generator
	*ir.Builder
	depth   int
	visible []activation
	weights []weight  // that a later layer may share
	defines *function // that the graph is or lies in, or nil
}

const oldestOpset = 7

// newestIR gives the IR version that came with each opset from the oldest on.
var newestIR = []int{3, 3, 4, 5, 6, 7, 7, 7, 8, 8, 8, 8, 9, 9, 10, 10, 11, 12, 13}

// New returns the case of a seed.
func New(seed int) Case {
	g := &generator{Rand: rand.New(rand.NewPCG(uint64(seed), 0)), names: ir.Names{}, sizes: [2][2]int{{2, 5}, {2, 5}}}
	g.opset = oldestOpset + g.IntN(len(newestIR))
	g.Model = &ir.Model{IRVersion: newestIR[g.opset-oldestOpset], Opsets: []ir.Opset{{Version: g.opset}}, Graph: &ir.Graph{Name: "random"}}
	g.Feeds = [2]map[string]tensor.Value{{}, {}}
	g.batch, g.time = ir.Const(2), ir.Const(5)
	if !g.oneIn(4) {
		g.batch, g.sizes[1][0] = ir.Symbol("batch"), 1
	}
	if g.oneIn(2) {
		g.time, g.sizes[1][1] = ir.Symbol("time"), 3
	}
	s := &scope{generator: g, Builder: &ir.Builder{Graph: g.Model.Graph, Opset: g.opset, Names: g.names}}
	s.finish(s.layers(s.start(), 1+g.IntN(7)))
	g.rename()
	if nodes := s.Graph.Nodes; g.oneIn(8) {
		g.Shuffle(len(nodes), func(i, j int) { nodes[i], nodes[j] = nodes[j], nodes[i] })
	}
	return g.Case
}

func (g *generator) oneIn(n int) bool { return g.IntN(n) == 0 }

func pick[T any](g *generator, choices ...T) T { return choices[g.IntN(len(choices))] }

func (g *generator) width() int { return pick(g, 7, 16, 24, 32, 37, 48, 64) }

func (g *generator) typeOf(width int) ir.Type {
	return ir.TensorType(tensor.Float32, g.batch, g.time, ir.Const(width))
}

// input adds an input to the model, with a value for each feed.
func (g *generator) input(t ir.Type, value func(feed int) *tensor.Tensor) *ir.Value {
	v := g.Model.Graph.AddInput(g.names.Fresh("input"), t)
	for i, feed := range g.Feeds {
		feed[v.Name] = value(i)
	}
	return v
}

func (g *generator) imports(domain string) {
	if g.Model.Opset(domain) == 0 {
		g.Model.Opsets = append(g.Model.Opsets, ir.Opset{Domain: domain, Version: 1})
	}
}

func (s *scope) start() activation {
	width := s.width()
	if s.oneIn(3) {
		return s.embedding(width)
	}
	x := s.input(s.typeOf(width), func(feed int) *tensor.Tensor { return s.normal(1, s.sizes[feed][0], s.sizes[feed][1], width) })
	return activation{x, width}
}

// embedding looks tokens up in a table, which a later layer may share as its transposed weight.
func (s *scope) embedding(width int) activation {
	rows, dtype := pick(s.generator, 48, 64, 101, 300), pick(s.generator, tensor.Int64, tensor.Int32)
	tokens := s.input(ir.TensorType(dtype, s.batch, s.time), func(feed int) *tensor.Tensor {
		ids := make([]int, s.sizes[feed][0]*s.sizes[feed][1])
		for i := range ids {
			if ids[i] = s.IntN(rows); s.opset >= 11 && s.oneIn(4) {
				ids[i] -= rows
			}
		}
		return tensor.FromValues(dtype, ids, s.sizes[feed][:]...)
	})
	return activation{s.Gather(s.matrix(rows, width), tokens, 0), width}
}

// finish gives the model its outputs: the last value, and at times others of every kind.
func (s *scope) finish(last activation) {
	output := func(v *ir.Value, t ir.Type) {
		if !slices.Contains(s.Graph.Outputs, v) {
			v.Declare(t)
			s.Graph.Outputs = append(s.Graph.Outputs, v)
		}
	}
	output(last.Value, s.typeOf(last.width))
	for s.oneIn(3) {
		x := pick(s.generator, s.visible...)
		output(x.Value, s.typeOf(x.width))
	}
	if s.oneIn(4) {
		best := s.With(pick(s.generator, "ArgMax", "ArgMin"), ir.Attrs("axis", 2, "keepdims", 0), last.Value)
		output(best, ir.TensorType(tensor.Int64, s.batch, s.time))
	}
	if s.opset >= 10 && s.oneIn(4) {
		output(s.Multi("TopK", nil, 2, last.Value, s.Ints(3))[0], s.typeOf(3))
	}
	if len(s.weights) > 0 && s.oneIn(8) {
		w := pick(s.generator, s.weights...)
		output(w.Value, ir.TensorType(tensor.Float32, ir.ShapeOf(w.rows, w.columns)...))
	}
	if s.oneIn(8) {
		s.input(ir.TensorType(tensor.Float32, ir.Const(2)), func(int) *tensor.Tensor { return s.normal(1, 2) })
	}
}

// rename gives some values names that are odd, or like those that a split makes up, and some nodes
// no name.
func (g *generator) rename() {
	if g.oneIn(2) {
		return
	}
	values := slices.Collect(g.Model.Graph.Values())
	for _, v := range values {
		if !g.oneIn(3) {
			continue
		}
		other, old := pick(g, values...).Name, v.Name
		v.Name = g.names.Fresh(pick(g, other+"/part0", other+"/part1", other+"/Concat", other+"/device1", other+"_2",
			"const", "a:0", "../</b>重み", `"c,d" e=f`, fmt.Sprint(g.IntN(9))))
		for _, feed := range g.Feeds {
			if value, ok := feed[old]; ok {
				feed[v.Name] = value
				delete(feed, old)
			}
		}
	}
	for n := range g.Model.Graph.AllNodes() {
		if g.oneIn(2) {
			n.Name = ""
		}
	}
}
