package ir

import (
	"github.com/onnxsplit/onnxsplit/tensor"
)

// Builder appends standard operators to a graph, each in the form that its opset gives it.
type Builder struct {
	Graph *Graph
	Opset int
	Names Names

	// Scope begins the names of new values and nodes.
	Scope string

	// Added, if not nil, is told of each new node.
	Added func(*Node)

	// Outer, if not nil, builds the graph around this one, and holds its constants: under IR 3 a
	// subgraph can have no initializer that is not also an input.
	Outer *Builder

	constants map[string]*Value // the short ones, by type and content
}

// NewBuilder returns a Builder whose names differ from those that g has now.
func NewBuilder(g *Graph, opset int) *Builder {
	return &Builder{Graph: g, Opset: opset, Names: g.ValueNames()}
}

func (b *Builder) name(what string) string {
	if b.Scope != "" {
		what = b.Scope + "/" + what
	}
	return b.Names.Fresh(what)
}

// Add appends n with so many new outputs, and returns those.
func (b *Builder) Add(n *Node, outputs int, inputs ...*Value) []*Value {
	values := make([]*Value, outputs)
	for i := range values {
		values[i] = b.Graph.NewValue(b.name(n.Op))
	}
	n.Name = values[0].Name
	b.Graph.Add(n, inputs, values)
	if b.Added != nil {
		b.Added(n)
	}
	return values
}

// Multi appends an operator with several outputs.
func (b *Builder) Multi(op string, attrs []Attr, outputs int, inputs ...*Value) []*Value {
	return b.Add(&Node{Op: op, Opset: b.Opset, Attrs: attrs}, outputs, inputs...)
}

// With appends an operator with attributes and one output.
func (b *Builder) With(op string, attrs []Attr, inputs ...*Value) *Value {
	return b.Multi(op, attrs, 1, inputs...)[0]
}

// Op appends an operator with one output. Before opset 7 it asks arithmetic to broadcast its second
// operand, which later opsets do by themselves.
func (b *Builder) Op(op string, inputs ...*Value) *Value {
	switch op {
	case "Add", "Sub", "Mul", "Div", "Pow", "Less", "Greater", "Equal", "And", "Or":
		if b.Opset < 7 {
			return b.With(op, Attrs("broadcast", 1), inputs...)
		}
	}
	return b.With(op, nil, inputs...)
}

// Weight adds an initializer, named after base.
func (b *Builder) Weight(base string, w *tensor.Weight) *Value {
	return b.Graph.AddInitializer(b.Names.Fresh(base), w)
}

// Const returns an initializer that holds t. Short ones are shared.
func (b *Builder) Const(t *tensor.Tensor) *Value {
	const short = 64
	if b.Outer != nil {
		return b.Outer.Const(t)
	}
	if len(t.Bytes()) > short || t.DType() == tensor.String {
		return b.Graph.AddInitializer(b.name("const"), tensor.Constant(t))
	}
	key := t.String() + string(t.Bytes())
	if b.constants[key] == nil {
		if b.constants == nil {
			b.constants = map[string]*Value{}
		}
		b.constants[key] = b.Weight("const", tensor.Constant(t))
	}
	return b.constants[key]
}

// Ints returns a constant int64 vector.
func (b *Builder) Ints(values ...int) *Value {
	return b.Const(tensor.FromValues(tensor.Int64, values, len(values)))
}

// Scalar returns a constant of rank 0.
func (b *Builder) Scalar(dtype tensor.DType, value float64) *Value {
	return b.Const(tensor.FromValues(dtype, []float64{value}))
}

// Cast converts x to another element type.
func (b *Builder) Cast(x *Value, to tensor.DType) *Value {
	return b.With("Cast", Attrs("to", int(to)), x)
}

// Concat joins parts along an axis. One part is returned as it is.
func (b *Builder) Concat(axis int, parts ...*Value) *Value {
	if len(parts) == 1 {
		return parts[0]
	}
	return b.With("Concat", Attrs("axis", axis), parts...)
}

// Gather looks indices up along an axis of x.
func (b *Builder) Gather(x, indices *Value, axis int) *Value {
	return b.With("Gather", Attrs("axis", axis), x, indices)
}

// Reshape gives x a constant shape, in which 0 keeps a dimension and -1 takes the rest.
func (b *Builder) Reshape(x *Value, shape ...int) *Value { return b.Op("Reshape", x, b.Ints(shape...)) }

// Transpose permutes the axes of x.
func (b *Builder) Transpose(x *Value, perm ...int) *Value {
	return b.With("Transpose", Attrs("perm", perm), x)
}

// Slice takes the part of x from lo up to hi along an axis.
func (b *Builder) Slice(x *Value, axis, lo, hi int) *Value {
	if b.Opset < 10 {
		return b.With("Slice", Attrs("starts", []int{lo}, "ends", []int{hi}, "axes", []int{axis}), x)
	}
	return b.Op("Slice", x, b.Ints(lo), b.Ints(hi), b.Ints(axis))
}

// Unsqueeze inserts axes of size 1.
func (b *Builder) Unsqueeze(x *Value, axes ...int) *Value {
	return b.withAxes("Unsqueeze", 13, nil, x, axes)
}

// Squeeze removes axes of size 1.
func (b *Builder) Squeeze(x *Value, axes ...int) *Value {
	return b.withAxes("Squeeze", 13, nil, x, axes)
}

// Reduce applies one of the Reduce operators along axes.
func (b *Builder) Reduce(op string, x *Value, keepDims bool, axes ...int) *Value {
	keep, since := 0, 18
	if keepDims {
		keep = 1
	}
	if op == "ReduceSum" {
		since = 13
	}
	return b.withAxes(op, since, Attrs("keepdims", keep), x, axes)
}

// withAxes passes axes as an input from the opset since, and as an attribute before.
func (b *Builder) withAxes(op string, since int, attrs []Attr, x *Value, axes []int) *Value {
	switch {
	case len(axes) == 0:
		return x
	case b.Opset < since:
		return b.With(op, append(attrs, Attr{Name: "axes", Value: axes}), x)
	}
	return b.With(op, attrs, x, b.Ints(axes...))
}
