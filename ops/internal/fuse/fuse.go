package fuse

import (
	"slices"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops/internal/op"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// A pattern looks for a group of nodes that ends in root. It returns a kernel for the group, or nil.
type pattern func(m *match, root *ir.Node) fusedKernel

// A fusedKernel computes the one result of a group, to the same bits as its nodes would unless the call
// may reassociate. If the operands do not suit it, it returns nil or fails, and the nodes run instead.
type fusedKernel func(c *op.Call) *tensor.Tensor

// patterns are tried in this order, and each gets only the nodes that those before it left. So a Shape does
// not reach back to a value that another group hides.
var patterns = []pattern{matchGathered, matchExperts, matchCoded, matchAttention, matchRotary, matchNorm, matchBags, matchChain, matchShape}

// Fuse replaces groups of nodes by single ones that compute the same bits faster. Those can be bound
// and run, but not inferred or saved, so g must be a private copy. No output of g is hidden.
func Fuse(g *ir.Graph) {
	cancelTransposes(g)
	fuse(g, patterns...)
}

// cancelTransposes has the readers of a Transpose that undoes another read the operand of that. A backward
// pass is full of them.
func cancelTransposes(g *ir.Graph) {
	for _, n := range g.Nodes {
		first := n.Input(0).Producer()
		if !n.Is("Transpose") || !first.Is("Transpose") || n.Output(0) == nil || first.Input(0) == nil || len(n.Attrs)+len(first.Attrs) != 2 {
			continue
		}
		there, back := ir.AttrOr[[]int](first, "perm", nil), ir.AttrOr[[]int](n, "perm", nil)
		undoes := there != nil && len(there) == len(back)
		for axis, from := range back {
			undoes = undoes && slices.Index(there, axis) == from && from >= 0
		}
		if undoes {
			n.Output(0).ReplaceUses(first.Input(0))
		}
	}
	g.Prune()
}

// FuseTransposes is the part of Fuse that lets products read the operands of Transposes where they lie.
func FuseTransposes(g *ir.Graph) { fuse(g, matchTransposed) }

func fuse(g *ir.Graph, patterns ...pattern) {
	f := &fuser{position: map[*ir.Node]int{}, bounds: map[*ir.Node]*op.Bound{}, claimed: map[*ir.Node]bool{}, shown: map[*ir.Value]bool{}}
	for i, n := range g.Nodes {
		f.position[n] = i
	}
	for _, v := range g.Outputs {
		f.shown[v] = true
	}
	fusions := make([]*fusion, len(g.Nodes))
	for _, find := range patterns {
		for i, root := range slices.Backward(g.Nodes) {
			if root.Domain != "" || f.claimed[root] || len(root.Outputs()) != 1 {
				continue
			}
			m := match{fuser: f, taken: []*ir.Node{root}}
			if kernel := find(&m, root); kernel != nil && f.bind(root) != nil {
				fusions[i] = m.finish(root, kernel)
			}
		}
	}
	nodes := g.Nodes
	g.Nodes = nil
	for i, n := range nodes {
		if g.Nodes = append(g.Nodes, n); fusions[i] != nil {
			fused := &ir.Node{Name: n.Label(), Op: n.Op, Opset: n.Opset, Attrs: ir.Attrs(op.FusedAttr, fusions[i])}
			g.Add(fused, fusions[i].inputs, n.Outputs())
		}
	}
	g.Prune()
}

// fuser is what all matches in one graph share.
type fuser struct {
	position map[*ir.Node]int
	bounds   map[*ir.Node]*op.Bound
	claimed  map[*ir.Node]bool
	shown    map[*ir.Value]bool
}

// bind returns nil for a node that is unknown or malformed, which is left to report that itself.
func (f *fuser) bind(n *ir.Node) *op.Bound {
	bound, seen := f.bounds[n]
	if !seen {
		bound, _ = op.Bind(n)
		f.bounds[n] = bound
	}
	return bound
}

// match is a group of nodes as a pattern gathers it, from its root towards its inputs.
type match struct {
	*fuser
	taken  []*ir.Node
	shared []*ir.Node // nodes that cost the kernel nothing, so that others may go on reading them
	inputs []*ir.Value
}

// input makes v an input of the kernel, and returns its index.
func (m *match) input(v *ir.Value) int {
	if !slices.Contains(m.inputs, v) {
		m.inputs = append(m.inputs, v)
	}
	return slices.Index(m.inputs, v)
}

// available returns the producer of v, if a group may include it.
func (m *match) available(v *ir.Value) *ir.Node {
	// Before opset 7, operands broadcast by other rules.
	if n := v.Producer(); n != nil && n.Domain == "" && n.Opset >= 7 && !m.claimed[n] && m.bind(n) != nil {
		return n
	}
	return nil
}

// private returns the available producer of v, if only the group reads its one result.
func (m *match) private(v *ir.Value) *ir.Node {
	n := m.available(v)
	if n == nil || len(n.Outputs()) != 1 || m.shown[v] {
		return nil
	}
	return op.Either(slices.ContainsFunc(v.Uses(), func(u ir.Use) bool { return !slices.Contains(m.taken, u.Node) }), nil, n)
}

// take adds the private producer of v to the group, if it is one of the given operators.
func (m *match) take(v *ir.Value, ops ...string) *ir.Node {
	if !v.Producer().Is(ops...) || m.private(v) == nil {
		return nil
	}
	m.taken = append(m.taken, v.Producer())
	return v.Producer()
}

// takeOperand is take for either operand of n, which may be nil. It also returns the other one.
func (m *match) takeOperand(n *ir.Node, ops ...string) (producer *ir.Node, other *ir.Value) {
	for i := 0; n != nil && i < 2; i++ {
		if producer = m.take(n.Input(i), ops...); producer != nil {
			return producer, n.Input(1 - i)
		}
	}
	return nil, nil
}

func (m *match) inOrder(nodes []*ir.Node) {
	slices.SortFunc(nodes, func(a, b *ir.Node) int { return m.position[a] - m.position[b] })
}

func (m *match) finish(root *ir.Node, kernel fusedKernel) *fusion {
	nodes := []*ir.Node{root}
	for i := 0; i < len(nodes); i++ {
		m.claimed[nodes[i]] = slices.Contains(m.taken, nodes[i])
		for _, v := range nodes[i].Inputs() {
			switch n := v.Producer(); {
			case v == nil || slices.Contains(m.inputs, v) || slices.Contains(nodes, n):
			case slices.Contains(m.taken, n) || slices.Contains(m.shared, n):
				nodes = append(nodes, n)
			default:
				m.input(v)
			}
		}
	}
	m.inOrder(nodes)
	f := &fusion{inputs: m.inputs, kernel: kernel}
	for _, n := range nodes {
		f.nodes = append(f.nodes, m.bind(n))
	}
	return f
}

// fusion is a group of nodes with its kernel.
type fusion struct {
	inputs []*ir.Value
	nodes  []*op.Bound
	kernel fusedKernel
}

func (f *fusion) Run(c *op.Call) (outputs []tensor.Value, err error) {
	if result := f.attempt(c); result != nil {
		return []tensor.Value{result}, nil
	}
	values := map[*ir.Value]tensor.Value{}
	for i, v := range f.inputs {
		values[v] = c.Inputs[i]
	}
	for _, b := range f.nodes {
		env, inputs := *c.Env, []tensor.Value(nil)
		env.Reused = nil
		for _, v := range b.Node.Inputs() {
			at := slices.Index(f.inputs, v)
			inputs, env.Reused = append(inputs, values[v]), append(env.Reused, at >= 0 && c.IsReused(at))
		}
		if outputs, err = b.Run(&env, inputs); err != nil {
			return nil, err
		}
		for i, v := range b.Node.Outputs() {
			if v != nil {
				values[v] = outputs[i]
			}
		}
	}
	return outputs, nil
}

// attempt drops the kernel's error. If the operands are at fault, the node that they do not suit
// finds that again, and says so under its own name.
func (f *fusion) attempt(c *op.Call) *tensor.Tensor {
	var dropped error
	defer op.Catch(c.Bound.Node, &dropped)
	return f.kernel(c)
}

// scalarConstant returns the value of a float32 constant of rank 0.
func scalarConstant(v *ir.Value) (value float32, ok bool) {
	if v == nil || v.Constant() == nil || v.Constant().DType() != tensor.Float32 || len(v.Constant().Shape()) != 0 {
		return 0, false
	}
	return op.Floats(v.Constant().Load())[0], true
}

// soleAxis returns the axis of a Reduce node that has one, which is constant.
func soleAxis(n *ir.Node) (axis int, ok bool) {
	axes := ir.AttrOr[[]int](n, "axes", nil)
	if n.Opset >= op.Either(n.Op == "ReduceSum", 13, 18) {
		axes = vectorOf(n.Input(1))
	}
	if len(axes) != 1 {
		return 0, false
	}
	return axes[0], true
}

// vectorOf returns the elements of a constant vector of indices or sizes, and nil for any other value.
func vectorOf(v *ir.Value) []int {
	if v == nil {
		return nil
	}
	if w := v.Constant(); w != nil && len(w.Shape()) == 1 && (w.DType() == tensor.Int32 || w.DType() == tensor.Int64) {
		return tensor.Values[int](w.Load())
	}
	return nil
}
