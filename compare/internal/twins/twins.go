// Package twins proves values equal from the text of graphs alone. Weights with the same bits are
// equal, and so are the results of twins: nodes that apply the same operator to equal values.
package twins

import (
	"hash/maphash"
	"slices"

	"github.com/onnxsplit/onnxsplit/internal/base/parallel"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
)

// Classes maps a value to the one that stands for all those that equal it. Values of the first
// graph are preferred, and a value that is absent stands for itself.
type Classes struct {
	leader map[*ir.Value]*ir.Value
	pool   *parallel.Pool
	seed   maphash.Seed
}

// New returns classes in which each value stands for itself.
func New(pool *parallel.Pool) *Classes {
	return &Classes{leader: map[*ir.Value]*ir.Value{}, pool: pool, seed: maphash.MakeSeed()}
}

// Of returns the value that stands for v.
func (c *Classes) Of(v *ir.Value) *ir.Value {
	if leader := c.leader[v]; leader != nil {
		return leader
	}
	return v
}

// All returns the value that stands for each of values.
func (c *Classes) All(values []*ir.Value) []*ir.Value {
	leaders := make([]*ir.Value, len(values))
	for i, v := range values {
		leaders[i] = c.Of(v)
	}
	return leaders
}

// Assume lets leader stand for v from now on.
func (c *Classes) Assume(v, leader *ir.Value) { c.leader[v] = leader }

// Forget lets v stand for itself again.
func (c *Classes) Forget(v *ir.Value) { delete(c.leader, v) }

// SameResults reports whether two graphs give the same outputs for the same captures and inputs.
// Those are listed in one order for both.
func (c *Classes) SameResults(a, b *ir.Graph, inputsA, inputsB []*ir.Value) bool {
	for i, v := range inputsA {
		c.Forget(v)
		c.Assume(inputsB[i], v)
	}
	c.MergeWeights(slices.Concat(a.Initializers, b.Initializers))
	known := c.Index(a)
	for _, n := range b.Nodes {
		c.Join(n, known.Twin(n))
	}
	return slices.EqualFunc(a.Outputs, b.Outputs, c.same)
}

// SameSubgraph is SameResults for graphs that take their inputs by position.
func (c *Classes) SameSubgraph(a, b *ir.Graph) bool {
	sameDefault := func(v, w *ir.Value) bool {
		return v.Weight == w.Weight || v.Weight != nil && w.Weight != nil && v.Weight.Identical(w.Weight)
	}
	return slices.EqualFunc(a.Inputs, b.Inputs, sameDefault) && c.SameResults(a, b, a.Inputs, b.Inputs)
}

// Join records what the outputs of n equal: those of its twin, which may be nil.
func (c *Classes) Join(n, twin *ir.Node) {
	for i, v := range n.Outputs() {
		switch {
		case v == nil:
		case twin != nil:
			c.leader[v] = twin.Output(i)
		case n.Is("Identity") && n.Input(0) != nil:
			c.leader[v] = c.Of(n.Input(0))
		default:
			delete(c.leader, v)
		}
	}
}

// NodeIndex finds the nodes of a graph by what they compute.
type NodeIndex struct {
	*Classes
	nodes map[nodeKey][]*ir.Node
}

type nodeKey struct {
	op       string
	operands uint64
}

// Index puts the nodes of g that repeat each other into classes, and returns the leading ones.
func (c *Classes) Index(g *ir.Graph) NodeIndex {
	known := NodeIndex{c, make(map[nodeKey][]*ir.Node, len(g.Nodes))}
	for _, n := range g.Nodes {
		var twin *ir.Node
		if !ops.Random(n) {
			twin = known.Twin(n)
		}
		if c.Join(n, twin); twin == nil && !n.Is("Identity") {
			key := c.key(n)
			known.nodes[key] = append(known.nodes[key], n)
		}
	}
	return known
}

func (c *Classes) key(n *ir.Node) nodeKey {
	key := nodeKey{op: n.Op}
	for _, v := range n.Inputs() {
		key.operands = 31*key.operands + maphash.Comparable(c.seed, c.Of(v))
	}
	return key
}

// Twin returns a node that computes what n does, or nil. Each draw of a random node is its own, so
// such a node is a twin only once: of its namesake, if it has one.
func (x NodeIndex) Twin(n *ir.Node) *ir.Node {
	key, random := x.key(n), ops.Random(n)
	nodes, at := x.nodes[key], -1
	if random {
		at = slices.IndexFunc(nodes, func(m *ir.Node) bool {
			return x.sameNode(m, n) && slices.EqualFunc(m.Outputs(), n.Outputs(), sameName)
		})
	}
	if at < 0 {
		at = slices.IndexFunc(nodes, func(m *ir.Node) bool { return x.sameNode(m, n) })
	}
	if at < 0 {
		return nil
	}
	twin := nodes[at]
	if random {
		x.nodes[key] = slices.Delete(nodes, at, at+1)
	}
	return twin
}

func sameName(a, b *ir.Value) bool { return a == nil || a.Name == b.Name }

// SameOperator reports whether two nodes apply one operator, at any opset.
func SameOperator(a, b *ir.Node) bool { return a.Op == b.Op && a.Domain == b.Domain }

func (c *Classes) sameNode(a, b *ir.Node) bool {
	bothOrNeither := func(x, y *ir.Value) bool { return (x == nil) == (y == nil) }
	return SameOperator(a, b) && a.Opset == b.Opset &&
		slices.EqualFunc(a.Inputs(), b.Inputs(), c.same) && slices.EqualFunc(a.Outputs(), b.Outputs(), bothOrNeither) &&
		c.sameAttributes(ops.Meaningful(a), ops.Meaningful(b)) && c.sameFunction(a, b)
}

func (c *Classes) same(a, b *ir.Value) bool { return c.Of(a) == c.Of(b) }

func (c *Classes) sameAttributes(a, b []ir.Attr) bool {
	return len(a) == len(b) && !slices.ContainsFunc(a, func(x ir.Attr) bool {
		return !slices.ContainsFunc(b, func(y ir.Attr) bool { return x.Name == y.Name && x.SameValue(y, c.SameSubgraph) })
	})
}

func (c *Classes) sameFunction(a, b *ir.Node) bool {
	return a.Function == b.Function || a.Function != nil && b.Function != nil && c.SameSubgraph(a.Instantiate(), b.Instantiate())
}
