package partition

import (
	"slices"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
)

// sizes gives the bytes of values at the costed shapes.
type sizes struct {
	facts *ops.Facts
	known map[*ir.Value]int
}

func newSizes(facts *ops.Facts) *sizes { return &sizes{facts, map[*ir.Value]int{}} }

// of takes a size that is still open as 1. Of a value with no shape, it assumes that a sequence
// holds all that its node read, and that a tensor is like the largest. That is why values are first
// asked for in the order of their nodes.
func (z *sizes) of(v *ir.Value) int {
	if v == nil {
		return 0
	}
	return memo(z.known, v, func(v *ir.Value) (bytes int) {
		fact := z.facts.Of(v)
		if fact.Kind == ir.Tensor && fact.Shape != nil {
			return fact.DType.StoredBytes(elements(fact.Shape))
		}
		if v.Producer() == nil {
			return 0
		}
		for _, read := range v.Producer().Reads() {
			if fact.Kind == ir.Sequence {
				bytes += z.known[read]
			} else if read.Weight == nil {
				bytes = max(bytes, z.known[read])
			}
		}
		return bytes
	})
}

// elements counts a size that is open as 1.
func elements(shape ir.Shape) int {
	count := 1
	for _, d := range shape {
		if n, ok := d.Int(); ok {
			count *= n
		}
	}
	return count
}

func (z *sizes) sum(values []*ir.Value) (bytes int) {
	for _, v := range values {
		bytes += z.of(v)
	}
	return bytes
}

// bodies calls visit with each graph that runs inside a node.
func (z *sizes) bodies(n *ir.Node, visit func(g *ir.Graph, z *sizes)) {
	for g := range n.Subgraphs() {
		visit(g, z)
	}
	if n.Function == nil {
		return
	}
	body, given := n.Instantiate(), map[string]ops.Fact{}
	for i, parameter := range body.Inputs {
		given[parameter.Name] = z.facts.Of(n.Input(i))
	}
	if facts, err := ops.Infer(body, given); err == nil {
		visit(body, newSizes(facts))
	}
}

// inner returns the most that the graphs inside a node hold at once, beside what the node reads.
func (z *sizes) inner(n *ir.Node) (peak int) {
	if ops.IsDecoder(n) {
		problem, steps := searchOf(z.facts, n)
		return problem.WorkingBytes(steps)
	}
	z.bodies(n, func(g *ir.Graph, z *sizes) {
		line := newTimeline(z)
		borrowed := g.Captures()
		if g.Owner() == nil {
			borrowed = g.Inputs
		}
		for _, v := range borrowed {
			line.within[v] = &buffer{}
		}
		for _, n := range g.Nodes {
			line.run(n)
		}
		for _, v := range g.Outputs {
			line.hold(v, line.steps, line.steps)
		}
		line.steps++
		peak = max(peak, line.peak())
	})
	return peak
}

// sharesMemory reports whether a node's first output is its first input seen another way. A
// transposed matrix of weights is, since a product reads it as it lies.
func sharesMemory(n *ir.Node) bool {
	if n.Is("Transpose") {
		w := n.Input(0).Constant()
		return w != nil && len(w.Shape()) == 2
	}
	return n.Is("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Identity")
}

// isRun reports whether v is a slice that lies in one piece in n's operand. It takes no memory of its
// own, but keeps all of the operand's.
func (z *sizes) isRun(n *ir.Node, v *ir.Value) bool {
	if v == nil || !n.Is("Slice", "Split") {
		return false
	}
	if steps := z.facts.Of(n.Input(4)).Dims(); slices.ContainsFunc(steps, func(d ir.Dim) bool { return d != ir.Const(1) }) {
		return false
	}
	whole, part := z.facts.Of(n.Input(0)).Shape, z.facts.Of(v).Shape
	inner := slices.IndexFunc(part, func(d ir.Dim) bool { return d != ir.Const(1) }) + 1
	return part != nil && len(whole) == len(part) && (inner == 0 || slices.Equal(whole[inner:], part[inner:]))
}

func readsOnlyShape(n *ir.Node) bool { return n.Is("Shape", "Size") }

// totalWeights returns the bytes of all the constants in a graph.
func totalWeights(g *ir.Graph) (bytes int) {
	for w := range g.Weights() {
		bytes += w.Size()
	}
	return bytes
}

// innerWeights returns the bytes of the constants in a node's attributes, subgraphs and functions.
func innerWeights(n *ir.Node) int {
	holdsAny := func(a ir.Attr) bool { return len(a.Tensors())+len(a.Graphs()) > 0 }
	if n.Function == nil && !slices.ContainsFunc(n.Attrs, holdsAny) {
		return 0
	}
	bytes := totalWeights(&ir.Graph{Nodes: []*ir.Node{n}})
	for _, f := range n.CalledFunctions() {
		bytes += totalWeights(f.Body)
	}
	return bytes
}
