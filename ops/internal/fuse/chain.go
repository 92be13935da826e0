package fuse

import (
	"slices"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops/internal/op"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// A chain is elementwise nodes that run a tile at a time, so that what passes between them stays in
// the nearest cache. One of its operands, the head, may be a product or a convolution, whose result
// it overwrites. Its values are numbered: the links' results, the head's, then the kernel's inputs.
type chain struct {
	links []link
	head  *ir.Node // or nil
}

// link is a node with the numbers of the values that it reads.
type link struct {
	*op.Bound
	args []int
}

func (m *match) isLink(n *ir.Node) bool {
	return n != nil && n.Opset >= 7 && m.bind(n) != nil && (m.bind(n).Rules.Row != nil || n.Is("Cast", "Clip") ||
		n.Is("BatchNormalization") && ir.AttrOr(n, "training_mode", 0) == 0)
}

// chain takes the links that lead to last, a node of the group, and then one of the given heads.
func (m *match) chain(last *ir.Node, heads ...string) *chain {
	const longest = 24
	if !m.isLink(last) {
		return op.Either(last.Is(heads...) && m.bind(last) != nil, &chain{head: last}, nil)
	}
	ch, nodes := &chain{}, []*ir.Node{last}
	for i := 0; i < len(nodes); i++ {
		for _, v := range nodes[i].Inputs() {
			switch n := m.private(v); {
			case n == nil || slices.Contains(nodes, n):
			case m.isLink(n) && len(nodes) < longest:
				nodes, m.taken = append(nodes, n), append(m.taken, n)
			case n.Is(heads...) && (ch.head == nil || m.position[n] > m.position[ch.head]):
				ch.head = n
			}
		}
	}
	if m.inOrder(nodes); ch.head != nil {
		m.taken = append(m.taken, ch.head)
	}
	for _, n := range nodes {
		l := link{Bound: m.bind(n)}
		for _, v := range n.Inputs() {
			at := slices.Index(nodes, v.Producer())
			if at < 0 && ch.head != nil && v.Producer() == ch.head {
				at = len(nodes)
			} else if at < 0 {
				at = len(nodes) + 1 + m.input(v)
			}
			l.args = append(l.args, at)
		}
		ch.links = append(ch.links, l)
	}
	return ch
}

func matchTransposed(m *match, root *ir.Node) fusedKernel {
	if readsTransposed(root) {
		return matchChain(m, root)
	}
	return nil
}

func readsTransposed(n *ir.Node) bool { return n.Is("MatMul", "Gemm") }

// FusedAway reports whether the readers of n all read its operand in the place of its result.
func FusedAway(n *ir.Node) bool {
	return decodesForProduct(n) || n.Is("Transpose") && !slices.ContainsFunc(n.Output(0).Readers(), func(r *ir.Node) bool { return !readsTransposed(r) })
}

func matchChain(m *match, root *ir.Node) fusedKernel {
	ch := m.chain(root, "MatMul", "Gemm", "Conv", "MatMulInteger")
	if ch == nil {
		return nil
	}
	var h *head
	if ch.head != nil {
		if h = m.head(ch.head); len(ch.links) == 0 && h.ranks == [2]int{} {
			return nil
		}
	}
	return func(c *op.Call) *tensor.Tensor {
		r := ch.start(c)
		if h != nil {
			h.run(r)
		}
		return r.finish()
	}
}
