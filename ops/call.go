package ops

import (
	"context"
	"math"
	"slices"
	"unsafe"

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

func hasSubgraph(n *ir.Node) bool {
	for range n.Subgraphs() {
		return true
	}
	return false
}

func isEmpty(v tensor.Value) bool {
	t, ok := v.(*tensor.Tensor)
	return ok && slices.Contains(t.Shape(), 0)
}

func isHalf(v tensor.Value) bool {
	t, ok := v.(*tensor.Tensor)
	return ok && (t.DType() == tensor.Float16 || t.DType() == tensor.BFloat16)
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
		if out.DType == tensor.Float16 || out.DType == tensor.BFloat16 {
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

// has reports whether an optional input is given.
func (c *call) has(i int) bool { return i < len(c.inputs) && c.inputs[i] != nil }

// wants reports whether the node has an optional output.
func (c *call) wants(i int) bool { return c.bound.node.Output(i) != nil }

// reused reports whether an input will be the same in many calls.
func (c *call) reused(i int) bool { return i < len(c.Reused) && c.Reused[i] }

// in returns an input that is a tensor, or nil if it is omitted.
func (c *call) in(i int) *tensor.Tensor {
	if !c.has(i) {
		return nil
	}
	t, ok := c.inputs[i].(*tensor.Tensor)
	if !ok {
		failf("input %d is a %v, not a tensor", i, ir.TypeOf(c.inputs[i]))
	}
	return t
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

// outShape returns the shape that the rule gives an output.
func (c *call) outShape(i int) []int {
	shape, ok := c.inferred().out[i].Shape.Ints()
	if !ok {
		failf("the shape of output %d does not follow from its operands", i)
	}
	if err := tensor.CheckShape(shape); err != nil {
		failf("output %d: %w", i, err)
	}
	return shape
}

// out returns an output, typed and sized by the shape rule. The kernel must fill all of it.
func (c *call) out(i int) *tensor.Tensor {
	if c.outputs[i] == nil {
		c.outputs[i] = c.alloc(c.inferred().out[i].DType, c.outShape(i)...)
	}
	return c.outputs[i].(*tensor.Tensor)
}

// setOut makes a value an output, if the node has that many.
func (c *call) setOut(i int, v tensor.Value) {
	if i < len(c.outputs) {
		c.outputs[i] = v
	}
}

// alloc returns a tensor with any content, as scratch or for setOut.
func (c *call) alloc(dtype tensor.DType, shape ...int) *tensor.Tensor {
	if err := tensor.CheckShape(shape); err != nil {
		panic(failure{err})
	}
	if c.Alloc == nil || dtype == tensor.String {
		return tensor.New(dtype, shape...)
	}
	return tensor.FromBytes(dtype, c.Alloc(tensor.Count(shape)*dtype.Width()), shape...)
}

// scratch returns zeros for a table whose length an operand's value sets, and so may be any.
func scratch[T any](length int) []T {
	afford(length, int(unsafe.Sizeof(*new(T))))
	return make([]T, length)
}

// afford refuses to go on unless there is memory for so many items of so many bytes.
func afford(items, bytesEach int) {
	if items < 0 || items > math.MaxInt/2/max(bytesEach, 1) {
		failf("it cannot make a table of %d entries", items)
	}
	tensor.Afford(items * bytesEach)
}

// tensorOverhead is about what a tensor in a list takes besides its elements, for afford.
const tensorOverhead = 512

// eval runs another standard operator, so that one can be defined through others. An omitted input
// is nil.
func (c *call) eval(op string, attrs []ir.Attr, inputs ...*tensor.Tensor) *tensor.Tensor {
	return c.evalMulti(op, attrs, 1, inputs...)[0]
}

// evalOpset is the version of the operators that eval runs.
const evalOpset = 23

func (c *call) evalMulti(op string, attrs []ir.Attr, outputs int, inputs ...*tensor.Tensor) []*tensor.Tensor {
	var g ir.Graph
	edges, values := make([]*ir.Value, len(inputs)+outputs), make([]tensor.Value, len(inputs))
	for i := range edges {
		if i >= len(inputs) {
			edges[i] = g.NewValue(op)
		} else if inputs[i] != nil {
			edges[i], values[i] = g.NewValue(op), inputs[i]
		}
	}
	n := g.Add(&ir.Node{Op: op, Opset: evalOpset, Attrs: attrs}, edges[:len(inputs)], edges[len(inputs):])
	env := *c.Env
	env.Reused = nil
	results := make([]*tensor.Tensor, outputs)
	for i, v := range must(must(Bind(n)).Run(&env, values)) {
		results[i] = v.(*tensor.Tensor)
	}
	return results
}

// grain is the least number of elements that is worth another thread.
const grain = 8 << 10

// rowGrain is grain for rows of the given length.
func rowGrain(length int) int { return grain/max(length, 1) + 1 }

// around splits a shape into the elements before an axis, along it, and after it.
func around(shape []int, axis int) (outer, length, inner int) {
	return tensor.Count(shape[:axis]), shape[axis], tensor.Count(shape[axis+1:])
}
