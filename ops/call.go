package ops

import (
	"context"
	"slices"

	"github.com/onnxsplit/onnxsplit/internal/parallel"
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

// call is a kernel's view of one node. A kernel never writes to its inputs.
type call struct {
	*Env
	bound   *Bound
	inputs  []tensor.Value
	outputs []tensor.Value
	types   *inference // once asked for

	// followers is the chain that the node heads, or nil. The kernel may do its first links.
	followers *chainRun
}

// Run computes the node's outputs. An omitted input is nil. Outputs may share memory with inputs.
func (b *Bound) Run(env *Env, inputs []tensor.Value) (outputs []tensor.Value, err error) {
	defer catch(b.node, &err)
	c := &call{Env: env, bound: b, inputs: inputs, outputs: make([]tensor.Value, len(b.node.Outputs()))}
	if b.fusion != nil {
		return b.fusion.run(c)
	}
	c.dispatch()
	for i, v := range b.node.Outputs() {
		if v != nil && c.outputs[i] == nil {
			failf("its output %d is not implemented", i)
		}
	}
	return c.outputs, nil
}

// dispatch runs the kernel, on operands of types that it takes.
func (c *call) dispatch() {
	switch r := &c.bound.rules; {
	case slices.ContainsFunc(c.inputs, isEmpty) && c.givesNothing():
		for i := range c.outputs {
			c.out(i)
		}
	case r.widens && slices.ContainsFunc(c.inputs, isHalf):
		c.runWidened()
	case r.moves != nil && slices.ContainsFunc(c.inputs, isText):
		c.runOnPositions()
	default:
		r.run(c)
	}
}

// givesNothing reports whether every output is sure to be empty. The kernel is then left out: an
// empty operand may be vast along its other axes, and a loop over those would not end.
func (c *call) givesNothing() bool {
	return !hasSubgraph(c.bound.node) && !slices.ContainsFunc(c.inferred().out, func(out Fact) bool {
		shape, sized := out.Shape.Ints()
		return !sized || !slices.Contains(shape, 0)
	})
}

func isEmpty(v tensor.Value) bool {
	t, ok := v.(*tensor.Tensor)
	return ok && slices.Contains(t.Shape(), 0)
}

func isHalf(v tensor.Value) bool {
	t, ok := v.(*tensor.Tensor)
	return ok && halfOf(t.DType()) != 0
}

func isText(v tensor.Value) bool {
	t, ok := v.(*tensor.Tensor)
	return ok && t.DType() == tensor.String
}

// runWidened runs the kernel in float32. A half-precision output is inferred as float32 for it.
func (c *call) runWidened() {
	narrow := c.inferred().out
	wide := *c.types
	wide.out = slices.Clone(narrow)
	for i, out := range narrow {
		if halfOf(out.DType) != 0 {
			wide.out[i].DType = tensor.Float32
		}
	}
	c.inputs, c.types = slices.Clone(c.inputs), &wide
	for i, in := range c.inputs {
		if isHalf(in) {
			c.inputs[i] = c.convert(c.in(i), tensor.Float32)
		}
	}
	c.bound.rules.run(c)
	for i, out := range c.outputs {
		if t, ok := out.(*tensor.Tensor); ok {
			c.outputs[i] = c.convert(t, narrow[i].DType)
		}
	}
}

// runOnPositions moves strings by moving their positions in a table.
func (c *call) runOnPositions() {
	var texts []string
	c.inputs = slices.Clone(c.inputs)
	for i, in := range c.inputs {
		if isText(in) && c.bound.rules.moves(i) {
			t := c.in(i)
			c.inputs[i], texts = positions(len(texts), t.Shape()), append(texts, tensor.Data[string](t)...)
		}
	}
	c.bound.rules.run(c)
	for i, out := range c.outputs {
		if t, ok := out.(*tensor.Tensor); ok {
			c.outputs[i] = tensor.Of(lookUp(texts, t)).Reshape(t.Shape()...)
		}
	}
}

// inferred applies the shape rule to the operands, which also checks them.
func (c *call) inferred() *inference {
	if c.types != nil {
		return c.types
	}
	b := c.bound
	if c.types, _ = b.shapes.recall(c.inputs); c.types != nil {
		return c.types
	}
	in := make([]Fact, len(c.inputs))
	for i, v := range c.inputs {
		if v != nil {
			in[i].Type = ir.TypeOf(v)
			in[i].Value, _ = v.(*tensor.Tensor)
		}
	}
	c.types = b.infer(in, nil)
	if keys := b.shapes.keys(c.inputs); keys != nil {
		in = slices.Clone(in)
		for i, key := range keys {
			in[i].Value = key.content
		}
		// The result is kept if the rule finds it without the content of the longer operands.
		blind := b.infer(in, nil)
		if !blind.cutShort && slices.EqualFunc(blind.out, c.types.out, sameConstantType) {
			b.shapes.keep(keys, blind)
		}
	}
	return c.types
}

func sameConstantType(a, b Fact) bool {
	return a.Kind == ir.Tensor && a.DType == b.DType && a.Shape.Count().IsConst() && slices.Equal(a.Shape, b.Shape)
}

// grain is the least number of elements that is worth another thread.
const grain = 8 << 10

// rowGrain is grain for rows of the given length.
func rowGrain(length int) int { return grain/max(length, 1) + 1 }

// eachRow visits the rows along the last axis of t, on several threads. A row has the elements from
// lo up to hi.
func (c *call) eachRow(t *tensor.Tensor, visit func(row, lo, hi int)) {
	rows, length, _ := around(t.Shape(), t.Rank()-1)
	c.Pool.For(rows, rowGrain(length), func(lo, hi int) {
		for row := lo; row < hi; row++ {
			visit(row, row*length, (row+1)*length)
		}
	})
}

// either returns a if first holds, and otherwise b. Both are evaluated.
func either[T any](first bool, a, b T) T {
	if first {
		return a
	}
	return b
}
