package op

import (
	"context"
	"slices"

	"github.com/onnxsplit/onnxsplit/internal/base/parallel"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// Env is what a kernel gets from whoever runs it. Only Context is required.
type Env struct {
	Context context.Context
	Pool    *parallel.Pool

	// Alloc returns memory with any content. What the outputs do not use is free after the call.
	Alloc func(bytes int) []byte

	// Reused marks the inputs that will be the same in many calls, and so repay preparing.
	Reused []bool

	// Subgraph runs one of the node's subgraphs.
	Subgraph func(g *ir.Graph, inputs []tensor.Value) ([]tensor.Value, error)

	// Captured returns a value from outside that one of the node's subgraphs reads.
	Captured func(v *ir.Value) tensor.Value

	// Seed starts the draws of a random operator.
	Seed uint64

	// Reassociate allows algorithms whose rounding depends on the operands' shapes.
	Reassociate bool
}

// Call is a kernel's view of one node. A kernel never writes to its inputs.
type Call struct {
	*Env
	Bound   *Bound
	Inputs  []tensor.Value
	Outputs []tensor.Value
	types   *Inference // once asked for

	Followers Followers // or nil

	single [1]tensor.Value // holds the Outputs of most nodes, which spares an allocation
}

// Run computes the node's outputs. An omitted input is nil. Outputs may share memory with inputs.
func (b *Bound) Run(env *Env, inputs []tensor.Value) (outputs []tensor.Value, err error) {
	defer Catch(b.Node, &err)
	c := &Call{Env: env, Bound: b, Inputs: inputs}
	if c.Outputs = c.single[:]; len(b.Node.Outputs()) != 1 {
		c.Outputs = make([]tensor.Value, len(b.Node.Outputs()))
	}
	if b.Fused != nil {
		return b.Fused.Run(c)
	}
	c.Dispatch()
	for i, v := range b.Node.Outputs() {
		if v != nil && c.Outputs[i] == nil {
			Lackf("its output %d", i)
		}
	}
	return c.Outputs, nil
}

// Dispatch runs the kernel, on operands of types that it takes.
func (c *Call) Dispatch() {
	switch r := &c.Bound.Rules; {
	case slices.ContainsFunc(c.Inputs, isEmpty) && c.givesNothing():
		for i := range c.Outputs {
			c.Out(i)
		}
	case r.Widens && slices.ContainsFunc(c.Inputs, IsHalf):
		c.runWidened()
	case r.Moves != nil && slices.ContainsFunc(c.Inputs, isText):
		c.runOnPositions()
	default:
		r.Run(c)
	}
}

// givesNothing reports whether every output is sure to be empty. The kernel is then left out: an
// empty operand may be vast along its other axes, and a loop over those would not end.
func (c *Call) givesNothing() bool {
	return !HasSubgraph(c.Bound.Node) && !slices.ContainsFunc(c.Inferred().Out, func(out Fact) bool {
		shape, sized := out.Shape.Ints()
		return !sized || !slices.Contains(shape, 0)
	})
}

func isEmpty(v tensor.Value) bool {
	t, ok := v.(*tensor.Tensor)
	return ok && slices.Contains(t.Shape(), 0)
}

func IsHalf(v tensor.Value) bool {
	t, ok := v.(*tensor.Tensor)
	return ok && HalfOf(t.DType()) != 0
}

func isText(v tensor.Value) bool {
	t, ok := v.(*tensor.Tensor)
	return ok && t.DType() == tensor.String
}

// runWidened runs the kernel in float32. A half-precision output is inferred as float32 for it.
func (c *Call) runWidened() {
	narrow := c.Inferred().Out
	wide := *c.types
	wide.Out = slices.Clone(narrow)
	for i, out := range narrow {
		if HalfOf(out.DType) != 0 {
			wide.Out[i].DType = tensor.Float32
		}
	}
	c.Inputs, c.types = slices.Clone(c.Inputs), &wide
	for i, in := range c.Inputs {
		if IsHalf(in) {
			c.Inputs[i] = c.Convert(c.In(i), tensor.Float32)
		}
	}
	c.Bound.Rules.Run(c)
	for i, out := range c.Outputs {
		if t, ok := out.(*tensor.Tensor); ok {
			c.Outputs[i] = c.Convert(t, narrow[i].DType)
		}
	}
}

// runOnPositions moves strings by moving their positions in a table.
func (c *Call) runOnPositions() {
	var texts []string
	c.Inputs = slices.Clone(c.Inputs)
	for i, in := range c.Inputs {
		if isText(in) && c.Bound.Rules.Moves(i) {
			t := c.In(i)
			c.Inputs[i], texts = Positions(len(texts), t.Shape()), append(texts, tensor.Data[string](t)...)
		}
	}
	c.Bound.Rules.Run(c)
	for i, out := range c.Outputs {
		if t, ok := out.(*tensor.Tensor); ok {
			c.Outputs[i] = tensor.Of(LookUp(texts, t)).Reshape(t.Shape()...)
		}
	}
}

// Inferred applies the shape rule to the operands, which also checks them.
func (c *Call) Inferred() *Inference {
	if c.types != nil {
		return c.types
	}
	b := c.Bound
	if c.types, _ = b.shapes.Recall(c.Inputs); c.types != nil {
		return c.types
	}
	in := make([]Fact, len(c.Inputs))
	for i, v := range c.Inputs {
		if v != nil {
			in[i].Type = ir.TypeOf(v)
			in[i].Value, _ = v.(*tensor.Tensor)
		}
	}
	c.types = b.Infer(in, nil)
	if keys := b.shapes.Keys(c.Inputs); keys != nil {
		in = slices.Clone(in)
		for i, key := range keys {
			in[i].Value = key.content
		}
		// The result is kept if the rule finds it without the content of the longer operands.
		blind := b.Infer(in, nil)
		if !blind.cutShort && slices.EqualFunc(blind.Out, c.types.Out, sameConstantType) {
			b.shapes.Keep(keys, blind)
		}
	}
	return c.types
}

func sameConstantType(a, b Fact) bool {
	return a.Kind == ir.Tensor && a.DType == b.DType && a.Shape.Count().IsConst() && slices.Equal(a.Shape, b.Shape)
}

// Grain is the least number of elements that is worth another thread.
const Grain = 8 << 10

// RowGrain is grain for rows of the given length.
func RowGrain(length int) int { return Grain/max(length, 1) + 1 }

// EachRow visits the rows along the last axis of t, on several threads. A row has the elements from
// lo up to hi.
func (c *Call) EachRow(t *tensor.Tensor, visit func(row, lo, hi int)) {
	rows, length, _ := Around(t.Shape(), t.Rank()-1)
	c.Pool.For(rows, RowGrain(length), func(lo, hi int) {
		for row := lo; row < hi; row++ {
			visit(row, row*length, (row+1)*length)
		}
	})
}

// Either returns a if first holds, and otherwise b. Both are evaluated.
func Either[T any](first bool, a, b T) T {
	if first {
		return a
	}
	return b
}
