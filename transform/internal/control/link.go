package control

import (
	"cmp"
	"slices"

	"github.com/onnxsplit/onnxsplit/internal/engine/ort"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// chooseAll computes what some pairs need, and chooses between the values of each.
func (c *chain) chooseAll(pairs []pair) map[pair]*ir.Value {
	var values []*ir.Value
	for _, p := range pairs {
		values = append(values, p[:]...)
	}
	c.newest = nil
	c.compute(values)
	chosen := map[pair]*ir.Value{}
	choose := func(p pair) *ir.Value {
		if chosen[p] == nil {
			chosen[p] = c.choose(p)
		}
		return chosen[p]
	}
	for _, p := range pairs {
		choose(p)
	}
	// A result leaves the link that made it. So a cache is read and renewed by one node, and needs no placeholder.
	for i, result := range c.results {
		p := c.resultPair(i)
		if result == nil && c.source.Output(i) != nil && c.isComputed(p[0]) && c.isComputed(p[1]) && !c.agrees(p) {
			c.results[i] = choose(p)
		}
	}
	c.shareReady()
	return chosen
}

func (c *chain) isComputed(v *ir.Value) bool {
	return c.isGiven(v) || !c.varies(v) || c.written[v.Producer()] != nil
}

// compute writes out all that some values need, in as few links as keeps the weights of each one small.
func (c *chain) compute(values []*ir.Value) {
	pending, operands := c.pending(values)
	var link *step
	for _, n := range pending {
		if input, empty := c.emptyOperand(n); input >= 0 {
			c.runAlways(n, input, empty)
			link, operands = nil, append(operands, n.Output(0))
			continue
		}
		if link == nil {
			link = c.linkAfter(operands)
		}
		if held := c.held(n); held >= leastBytes {
			if link.held > 0 && link.held+held > c.large {
				link = c.newLink()
			}
			link.held += held
		}
		c.written[n] = link
		link.branches[c.sideOf(n)].Node(n)
	}
}

// pending returns the nodes that are yet to be written for some values, in order, and the written values that
// those read or are.
func (c *chain) pending(values []*ir.Value) (nodes []*ir.Node, operands []*ir.Value) {
	seen := map[*ir.Node]bool{}
	for v := range ir.Needed(values, c.isComputed) {
		if c.isComputed(v) {
			operands = append(operands, v)
		} else if n := v.Producer(); !seen[n] {
			seen[n], nodes = true, append(nodes, n)
		}
	}
	slices.SortFunc(nodes, func(a, b *ir.Node) int { return cmp.Or(c.sideOf(a)-c.sideOf(b), c.position[a]-c.position[b]) })
	return nodes, operands
}

// linkAfter returns a link that may read all of some written values: the one that makes the last of them, or else
// a later one.
func (c *chain) linkAfter(values []*ir.Value) *step {
	var last *step
	inside := false // all that last makes can be read within it
	for _, v := range values {
		if v == nil {
			continue
		}
		s := c.written[v.Producer()]
		own := s.isLink()
		if !own {
			s = c.madeBy[c.outerOf(v)]
		}
		if s != nil && (last == nil || s.index > last.index) {
			last, inside = s, own
		} else if s == last {
			inside = inside && own
		}
	}
	switch {
	case inside:
		return last
	case c.newest != nil && (last == nil || c.newest.index > last.index):
		return c.newest
	}
	return c.newLink()
}

func (c *chain) newLink() *step {
	link := c.add(&step{inputs: []*ir.Value{c.Value(c.source.Input(0))}})
	link.node = &ir.Node{Name: c.source.Name, Op: "If", Opset: c.source.Opset, Metadata: c.source.Metadata}
	for side, name := range branchNames {
		branch := ir.NewCopier(name)
		branch.Missing = func(v *ir.Value) *ir.Value { return c.importInto(branch, v) }
		link.branches[side], link.node.Attrs = branch, append(link.node.Attrs, ir.Attr{Name: name, Value: branch.To})
	}
	c.newest = link
	return link
}

// importInto returns what a branch of a link reads for a value that it has not made. What follows from weights
// alone it makes anew.
func (c *chain) importInto(branch *ir.Copier, v *ir.Value) *ir.Value {
	switch {
	case c.outerOf(v) != nil:
	case !c.varies(v):
		branch.Node(v.Producer())
		return branch.Map[v]
	default:
		c.handOut(c.written[v.Producer()], c.sideOf(v.Producer()), v, placeholderFor(c.facts.Of(v).Type))
	}
	return c.outerOf(v)
}

// choose returns an output of a link that gives the one value or the other.
func (c *chain) choose(p pair) *ir.Value {
	link := c.linkAfter(p[:])
	for side, v := range p {
		c.yield(link, side, v)
	}
	return c.newOutput(link, p[:]...)
}

// handOut returns an output of a link that gives v under one side, and a constant under the other.
func (c *chain) handOut(link *step, side int, v *ir.Value, other *tensor.Tensor) *ir.Value {
	if other == nil {
		c.failed, other = true, tensor.Scalar(false)
	}
	c.yield(link, side, v)
	g := link.branches[1-side].To
	constant := g.NewValue(v.Name + "/unused")
	constant.Type = ir.TypeOf(other)
	g.Add(&ir.Node{Op: "Constant", Opset: c.source.Opset, Attrs: ir.Attrs("value", tensor.Constant(other))}, nil, []*ir.Value{constant})
	g.Outputs = append(g.Outputs, constant)
	return c.newOutput(link, v)
}

// yield appends v to the outputs of a link's branch. Only a node of the branch can give one, and each only once.
func (c *chain) yield(link *step, side int, v *ir.Value) {
	const identityOfAnyKind = 16 // the opset
	g, result, t := link.branches[side].To, link.branches[side].Value(v), c.facts.Of(v).Type
	if result.Graph() != g || slices.Contains(g.Outputs, result) {
		c.failed = c.failed || t.Kind != ir.Tensor && c.source.Opset < identityOfAnyKind
		result = g.Add(&ir.Node{Op: "Identity", Opset: c.source.Opset}, []*ir.Value{result}, []*ir.Value{g.NewValue(v.Name)}).Output(0)
	}
	result.Declare(unnamed(t))
	g.Outputs = append(g.Outputs, result)
}

// newOutput appends an output to a link, which stands for the values that its branches give for it.
func (c *chain) newOutput(link *step, values ...*ir.Value) *ir.Value {
	output := c.newValue(link, values[0].Name+"/chosen")
	link.outputs = append(link.outputs, output)
	for _, v := range values {
		if c.varies(v) {
			c.bind(v, output)
		}
	}
	return output
}

// unnamed leaves open the sizes that are no numbers. A runtime shares the buffers of values whose sizes have one name.
func unnamed(t ir.Type) ir.Type {
	t.Shape = slices.Clone(t.Shape)
	for axis, d := range t.Shape {
		if !d.IsConst() {
			t.Shape[axis] = ir.Unknown
		}
	}
	if t.Elem != nil {
		t.Elem = new(unnamed(*t.Elem))
	}
	return t
}

// passes reports whether a link may give a value of a type to later nodes, which may lie in another stage.
func passes(t ir.Type) bool {
	return t.Kind == ir.Tensor && t.Declarable() && (ort.Carries(t.DType) || t.DType == tensor.BFloat16)
}

// placeholderFor returns a small constant that has as much in common with a type as it can, so that inference
// keeps that much. It returns nil if a link could not give the type.
func placeholderFor(t ir.Type) *tensor.Tensor {
	const most = 16 // elements, as of a shape
	if t.Shape == nil {
		t.Shape = ir.UnknownShape(1)
	}
	if !passes(t) {
		return nil
	}
	sizes := sizesOf(t.Shape, 0)
	if tensor.Count(sizes) > most {
		sizes[0] = 0
	}
	return tensor.New(t.DType, sizes...)
}

// sizesOf returns a shape with one size for all that are open.
func sizesOf(shape ir.Shape, open int) []int {
	sizes := make([]int, len(shape))
	for axis, d := range shape {
		if sizes[axis], _ = d.Int(); !d.IsConst() {
			sizes[axis] = open
		}
	}
	return sizes
}

// emptyOperand is for a node with a large weight that only one branch reads. It returns which operand to replace,
// and by what, so that the node does no work. That is -1 if there is no such thing.
func (c *chain) emptyOperand(n *ir.Node) (input int, empty *tensor.Tensor) {
	takesEmpty := n.Is("MatMul", "Gemm", "Gather") || ops.IsVendor(n, "MatMulNBits", "GatherBlockQuantized") // in ONNX Runtime
	input = slices.IndexFunc(n.Inputs(), c.varies)
	if !takesEmpty || c.cuttable(n) < c.large || slices.ContainsFunc(n.Inputs()[input+1:], c.varies) || ops.Has(n, ops.Lookup) && input == 0 {
		return -1, nil
	}
	t, trial := c.facts.Of(n.Input(input)).Type, c.facts.ForCopy()
	for _, v := range n.Reads() {
		trial.Set(v, c.facts.Of(v))
	}
	for axis := len(t.Shape) - 1; axis >= 0 && passes(t); axis-- {
		sizes := sizesOf(t.Shape, 1)
		sizes[axis] = 0
		empty = tensor.New(t.DType, sizes...)
		trial.Set(n.Input(input), ops.FactOf(empty))
		if trial.Update(n) == nil && trial.Of(n.Output(0)).Shape.Count() == ir.Const(0) {
			return input, empty
		}
	}
	return -1, nil
}

// runAlways puts a node of one branch between the links. Under the other, one operand is empty.
func (c *chain) runAlways(n *ir.Node, input int, empty *tensor.Tensor) {
	operands := make([]*ir.Value, len(n.Inputs()))
	operands[input] = c.handOut(c.linkAfter(n.Inputs()[input:][:1]), c.sideOf(n), n.Input(input), empty)
	for i, v := range n.Inputs() {
		if i != input {
			operands[i] = c.weightOutside(v)
		}
	}
	c.standFor(c.between(n, operands), n)
}

// weightOutside returns the outer value of a weight, for which it repeats the nodes that it follows from.
func (c *chain) weightOutside(v *ir.Value) *ir.Value {
	if v == nil || c.outerOf(v) != nil {
		return c.outerOf(v)
	}
	n := v.Producer()
	operands := make([]*ir.Value, len(n.Inputs()))
	for i, operand := range n.Inputs() {
		operands[i] = c.weightOutside(operand)
	}
	return c.between(n, operands).outputs[slices.Index(n.Outputs(), v)]
}
