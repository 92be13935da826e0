package ops

import (
	"slices"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// What the operators with subgraphs share.

// body returns a subgraph of the node, which must take and give so many values.
func (n node) body(name string, inputs, outputs int) *ir.Graph {
	g := required[*ir.Graph](n, name)
	if inputs < len(g.Required()) || inputs > len(g.Inputs) || outputs != len(g.Outputs) {
		failf("its %s must have %d inputs and %d outputs, not %d and %d", name, inputs, outputs, len(g.Required()), len(g.Outputs))
	}
	return g
}

// subgraph infers g, a subgraph of the node, from facts of its inputs, and returns its outputs'.
func (c *inference) subgraph(g *ir.Graph, inputs []Fact) []Fact {
	return must(c.facts.graph(g, inputs))
}

func (c *inference) bodyFlops(g *ir.Graph) (flops float64) {
	for _, n := range g.Nodes {
		flops += c.facts.Flops(n)
	}
	return flops
}

// repeats counts how often bodies were inferred once more within the outermost node that repeats its
// body. Each level of nesting would double the work, so past maxRepeats a body is inferred only once,
// and the shapes that would take another pass are left unknown.
type repeats struct{ depth, count int }

const maxRepeats = 256

func (r *repeats) enter() {
	if r.depth++; r.depth == 1 {
		r.count = 0
	}
}

func (r *repeats) leave() { r.depth-- }

func (r *repeats) spent() bool { return r.count >= maxRepeats }

// shapeless returns a type without its shape, or that of its items.
func shapeless(t ir.Type) ir.Type {
	if t.Shape = nil; t.Elem != nil {
		t.Elem = new(shapeless(*t.Elem))
	}
	return t
}

// settle infers a body again and again, until what is said of the carried values holds in every
// round. It returns that, and the outputs of the last pass.
func (c *inference) settle(initial []Fact, pass func(carried []Fact) (next, rest []Fact)) (carried, rest []Fact) {
	repeats := &c.facts.repeats
	repeats.enter()
	defer repeats.leave()
	carried = make([]Fact, len(initial))
	for i, f := range initial {
		carried[i].Type = f.Type
	}
	for ; ; repeats.count++ {
		last := repeats.spent()
		for i := 0; last && i < len(carried); i++ {
			carried[i].Type = shapeless(carried[i].Type)
		}
		next, rest := pass(carried)
		settled := true
		for i, before := range carried {
			carried[i].Type = commonType(before.Type, next[i].Type)
			settled = settled && carried[i].String() == before.String()
		}
		if settled || last {
			for i, f := range carried {
				if f.Kind == ir.Optional && next[i].Kind != ir.Optional { // the body has filled it
					carried[i].Type = *f.Elem
				}
			}
			return carried, rest
		}
	}
}

// stacked returns the type of count tensors of one type, joined along a new axis.
func stacked(item ir.Type, axis int, count ir.Dim) Fact {
	if item.Shape != nil {
		item.Shape = slices.Insert(slices.Clone(item.Shape), axisOf(axis, len(item.Shape)+1), count)
	}
	return Fact{Type: item}
}

// rounds collects what each round of a body adds to the scan outputs.
type rounds [][]*tensor.Tensor

func (r rounds) add(values []tensor.Value) {
	for i, v := range values {
		item := tensorOf("a scan output", v)
		if len(r[i]) == cap(r[i]) { // small items escape the check on memory one by one
			afford(len(r[i]), tensorOverhead)
		}
		r[i] = append(r[i], item)
	}
}

// setFromTypes makes the outputs, from the given one on, of a node whose body never ran. Their types
// can only be inferred.
func (c *call) setFromTypes(first int) {
	facts := &Facts{of: map[*ir.Value]Fact{}}
	for _, v := range c.bound.node.Captures() {
		facts.of[v] = FactOf(c.Captured(v))
	}
	in := make([]Fact, len(c.inputs))
	for i, v := range c.inputs {
		if v != nil {
			in[i] = FactOf(v)
		}
	}
	for i, out := range c.bound.infer(in, facts).out[first:] {
		switch {
		case out.Kind == ir.Sequence:
			c.setOut(first+i, &tensor.Sequence{DType: out.Elem.DType})
		case out.DType == tensor.Undefined:
			failf("its body never ran, and does not declare the type of output %d", first+i)
		default:
			c.setOut(first+i, c.alloc(out.DType, emptyShape(out.Shape)...))
		}
	}
}

// emptyShape returns a shape without elements, in which each open size is 0.
func emptyShape(inferred ir.Shape) []int {
	shape := make([]int, max(len(inferred), 1))
	for axis, d := range inferred {
		if d.IsConst() {
			shape[axis] = size(d)
		}
	}
	if !slices.Contains(shape, 0) { // only the number of rounds can have been wrong
		shape[0] = 0
	}
	return shape
}
