package randomgraph

import (
	"maps"
	"slices"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// maxDepth is how deep subgraphs and functions nest.
const maxDepth = 3

// subgraph starts a graph that sees all that s sees now.
func (s *scope) subgraph() *scope {
	inner := *s
	inner.Builder = &ir.Builder{Graph: &ir.Graph{Name: "body"}, Opset: s.opset, Names: s.names}
	inner.depth, inner.visible, inner.weights = s.depth+1, slices.Clip(s.visible), slices.Clip(s.weights)
	return &inner
}

// returns gives a subgraph an output.
func (s *scope) returns(v *ir.Value, t ir.Type) {
	v = s.Op("Identity", v)
	v.Declare(t)
	s.Graph.Outputs = append(s.Graph.Outputs, v)
	if main := s.Model.Graph; s.Model.IRVersion < ir.SeparateInitializers { // a subgraph would have to list them as inputs
		for _, v := range s.Graph.Initializers {
			v.ReplaceUses(main.AddInitializer(v.Name, v.Weight))
		}
		s.Graph.Initializers, s.Builder = nil, &ir.Builder{Graph: s.Graph, Opset: s.opset, Names: s.names}
	}
}

// body applies a few layers, which end at the width that they began with.
func (s *scope) body(x activation) *ir.Value {
	return s.Op("Tanh", s.fitted(s.layers(x, 1+s.IntN(2)), x.width).Value)
}

func (s *scope) branch(x activation) activation {
	if s.depth == maxDepth {
		return x
	}
	condition := s.Const(tensor.Scalar(s.oneIn(2)))
	if s.defines == nil && !s.oneIn(4) {
		condition = s.input(ir.TensorType(tensor.Bool), func(feed int) *tensor.Tensor { return tensor.Scalar(feed == 0) })
	}
	var attrs []ir.Attr
	for _, name := range []string{"then_branch", "else_branch"} {
		inner := s.subgraph()
		inner.returns(inner.body(x), s.typeOf(x.width))
		attrs = append(attrs, ir.Attr{Name: name, Value: inner.Graph})
	}
	// Sibling graphs may use one name for different values.
	attrs[1].Graphs()[0].Outputs[0].Name = attrs[0].Graphs()[0].Outputs[0].Name
	return activation{s.With("If", attrs, condition), x.width}
}

func (s *scope) loop(x activation) activation {
	if s.depth == maxDepth {
		return x
	}
	inner := s.subgraph()
	inner.Graph.AddInput(s.names.Fresh("round"), ir.TensorType(tensor.Int64))
	inner.returns(inner.Graph.AddInput(s.names.Fresh("again"), ir.TensorType(tensor.Bool)), ir.TensorType(tensor.Bool))
	state := inner.Graph.AddInput(s.names.Fresh("state"), s.typeOf(x.width))
	inner.returns(inner.body(activation{state, x.width}), s.typeOf(x.width))
	rounds := s.Const(tensor.Scalar(int64(s.IntN(3))))
	return activation{s.With("Loop", ir.Attrs("body", inner.Graph), rounds, s.Const(tensor.Scalar(true)), x.Value), x.width}
}

// scan goes through the rows of a weight.
func (s *scope) scan(x activation) activation {
	if s.depth == maxDepth {
		return x
	}
	inner := s.subgraph()
	state := inner.Graph.AddInput(s.names.Fresh("state"), s.typeOf(x.width))
	row := inner.Graph.AddInput(s.names.Fresh("row"), ir.TensorType(tensor.Float32, ir.Const(x.width)))
	inner.returns(inner.body(activation{inner.Op("Add", state, row), x.width}), s.typeOf(x.width))
	attrs := ir.Attrs("body", inner.Graph, "num_scan_inputs", 1)
	return activation{s.With("Scan", attrs, x.Value, s.store(s.normal(1, 2, x.width))), x.width}
}

// function is a local function from an activation, and weights, to one of the same width.
type function struct {
	*ir.Function
	width     int
	arguments []*tensor.Tensor // for its weights
}

func (f *function) parameter(name string, t *tensor.Tensor) *ir.Value {
	f.arguments = append(f.arguments, t)
	return f.Body.AddInput(name, ir.Type{})
}

const localDomain = "local"

// define adds a function of a few layers to the model.
func (s *scope) define(width int) function {
	f := &function{Function: &ir.Function{Domain: localDomain, Name: s.names.Fresh("Layer"), Body: &ir.Graph{}}, width: width}
	// Its names may be those of values outside.
	g := *s.generator
	g.names = maps.Clone(s.names)
	inner := &scope{generator: &g, Builder: &ir.Builder{Graph: f.Body, Opset: s.opset, Names: g.names}, depth: s.depth + 1, defines: f}
	y := inner.body(activation{f.Body.AddInput(g.names.Fresh("x"), ir.Type{}), width})
	f.Body.Outputs = []*ir.Value{inner.With("LeakyRelu", []ir.Attr{{Name: "alpha", Value: ir.Ref("slope"), Opaque: floatAttribute}}, y)}
	constantNodes(f.Body)
	f.Opaque, f.Opsets = declaresSlope, slices.Clone(s.Model.Opsets)
	for _, nested := range g.functions {
		s.names.Reserve(nested.Name)
	}
	s.functions, s.Model.Functions = append(g.functions, *f), append(s.Model.Functions, f.Function)
	return *f
}

// These are fields that package ir does not model: an attribute's type, and a function's attribute.
var floatAttribute, declaresSlope = []byte("\xa0\x01\x01"), []byte("\x32\x05slope")

func (s *scope) call(x activation) activation {
	if s.depth == maxDepth {
		return x
	}
	s.imports(localDomain)
	var f function
	if len(s.functions) > 0 && s.oneIn(2) {
		f = pick(s.generator, s.functions...)
	} else {
		f = s.define(x.width)
	}
	inputs := []*ir.Value{s.fitted(x, f.width).Value}
	for _, t := range f.arguments {
		inputs = append(inputs, s.store(t))
	}
	n := &ir.Node{Domain: localDomain, Op: f.Name, Opset: 1, Function: f.Function, Attrs: ir.Attrs("slope", s.Float32())}
	return activation{s.Add(n, 1, inputs...)[0], f.width}
}

// constantNodes turns a graph's initializers into Constant nodes. A function has no others.
func constantNodes(g *ir.Graph) {
	nodes := g.Nodes
	g.Nodes = nil
	for _, v := range g.Initializers {
		g.Add(&ir.Node{Op: "Constant", Attrs: ir.Attrs("value", v.Weight)}, nil, []*ir.Value{v})
		v.Weight = nil
	}
	g.Nodes, g.Initializers = append(g.Nodes, nodes...), nil
}
