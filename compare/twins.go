package compare

import (
	"hash/maphash"
	"slices"
	"sync/atomic"

	"github.com/onnxsplit/onnxsplit/internal/parallel"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// Identical reports whether two graphs are the same computation by their text alone: the same
// inputs, and each output the same operators applied to the same weights. Inner names, the order of
// nodes, and nodes that are repeated do not matter. Weights that lie at one address are not read.
func Identical(a, b *ir.Graph) bool {
	s, _ := newSides(a, b, Options{Split: true}) // only Options.Map can be wrong
	if len(s.mismatches) > 0 {
		return false
	}
	return newClasses(parallel.New(0)).sameResults(s.a, s.b, s.inputs)
}

// classes maps a value to the one that stands for all those that equal it. Values of the first
// graph are preferred, and a value that is absent stands for itself.
type classes struct {
	leader map[*ir.Value]*ir.Value
	pool   *parallel.Pool
	seed   maphash.Seed
}

func newClasses(pool *parallel.Pool) *classes {
	return &classes{leader: map[*ir.Value]*ir.Value{}, pool: pool, seed: maphash.MakeSeed()}
}

func (c *classes) of(v *ir.Value) *ir.Value {
	if leader := c.leader[v]; leader != nil {
		return leader
	}
	return v
}

// sameResults reports whether two graphs give the same outputs for the same inputs and captures.
func (c *classes) sameResults(a, b *ir.Graph, inputs []pair) bool {
	for _, p := range inputs {
		delete(c.leader, p.a)
		c.leader[p.b] = p.a
	}
	c.mergeWeights(slices.Concat(a.Initializers, b.Initializers))
	known := c.index(a)
	for _, n := range b.Nodes {
		c.join(n, known.twin(n))
	}
	return slices.EqualFunc(a.Outputs, b.Outputs, func(x, y *ir.Value) bool { return c.of(x) == c.of(y) })
}

func (c *classes) sameSubgraph(a, b *ir.Graph) bool {
	if len(a.Inputs) != len(b.Inputs) {
		return false
	}
	inputs := make([]pair, len(a.Inputs))
	for i, v := range a.Inputs {
		if w := b.Inputs[i]; v.Weight != nil || w.Weight != nil {
			if v.Weight == nil || w.Weight == nil || !v.Weight.Identical(w.Weight) {
				return false
			}
		}
		inputs[i] = pair{v, b.Inputs[i]}
	}
	return c.sameResults(a, b, inputs)
}

// join records what the outputs of n equal: those of its twin, which may be nil.
func (c *classes) join(n, twin *ir.Node) {
	for i, v := range n.Outputs() {
		switch {
		case v == nil:
		case twin != nil:
			c.leader[v] = twin.Output(i)
		case n.Is("Identity") && n.Input(0) != nil:
			c.leader[v] = c.of(n.Input(0))
		default:
			delete(c.leader, v)
		}
	}
}

// mergeWeights puts constants with the same bits into one class, which the earliest leads.
func (c *classes) mergeWeights(values []*ir.Value) {
	var groups [][]*ir.Value
	position := map[string]int{}
	for _, v := range values {
		if v.Overridable {
			continue
		}
		key := v.Weight.Fingerprint()
		if _, ok := position[key]; !ok {
			position[key], groups = len(groups), append(groups, nil)
		}
		groups[position[key]] = append(groups[position[key]], v)
	}
	leaders := make([][]*ir.Value, len(groups))
	each(c.pool, len(groups), func(g int) {
		var distinct []*ir.Value
		for _, v := range groups[g] {
			i := slices.IndexFunc(distinct, func(w *ir.Value) bool { return sameWeight(c.pool, w.Weight, v.Weight) })
			if i < 0 {
				i, distinct = len(distinct), append(distinct, v)
			} else {
				release(v.Weight) // its leader is read in its place
			}
			leaders[g] = append(leaders[g], distinct[i])
		}
	})
	for g, group := range groups {
		for i, v := range group {
			c.leader[v] = leaders[g][i]
		}
	}
}

// release gives back the pages of a weight, where that is worth a system call.
func release(w *tensor.Weight) {
	if w.Len() >= 1<<18 {
		w.Release()
	}
}

// each runs jobs of very unequal size, handing them out one at a time.
func each(pool *parallel.Pool, jobs int, do func(job int)) {
	var next atomic.Int64
	pool.For(min(pool.Threads(), jobs), 1, func(int, int) {
		for job := int(next.Add(1)) - 1; job < jobs; job = int(next.Add(1)) - 1 {
			do(job)
		}
	})
}

// sameWeight is Weight.Identical on all threads, for weights of one type and shape.
func sameWeight(pool *parallel.Pool, a, b *tensor.Weight) bool {
	const piece = 1 << 22
	if a.Len() <= piece || a.DType().Packed() {
		return a.Identical(b)
	}
	x, y := a.Load(), b.Load()
	var differs atomic.Bool
	pool.For(x.Len(), piece/4, func(lo, hi int) {
		if !differs.Load() && !x.Span(lo, hi).Identical(y.Span(lo, hi)) {
			differs.Store(true)
		}
	})
	return !differs.Load()
}

// nodeIndex finds the nodes of a graph by what they compute.
type nodeIndex struct {
	*classes
	nodes map[nodeKey][]*ir.Node
}

type nodeKey struct {
	op       string
	operands uint64
}

// index puts the nodes of g that repeat each other into classes, and returns the leading ones.
func (c *classes) index(g *ir.Graph) nodeIndex {
	known := nodeIndex{c, make(map[nodeKey][]*ir.Node, len(g.Nodes))}
	for _, n := range g.Nodes {
		var twin *ir.Node
		if !ops.Random(n) {
			twin = known.twin(n)
		}
		if c.join(n, twin); twin == nil && !n.Is("Identity") {
			key := c.key(n)
			known.nodes[key] = append(known.nodes[key], n)
		}
	}
	return known
}

func (c *classes) key(n *ir.Node) nodeKey {
	key := nodeKey{op: n.Op}
	for _, v := range n.Inputs() {
		key.operands = 31*key.operands + maphash.Comparable(c.seed, c.of(v))
	}
	return key
}

// twin returns a node that computes what n does, or nil. Each draw of a random node is its own, so
// such a node is a twin only once: of its namesake, if it has one.
func (x nodeIndex) twin(n *ir.Node) *ir.Node {
	key, random := x.key(n), ops.Random(n)
	nodes, at := x.nodes[key], -1
	if random {
		at = slices.IndexFunc(nodes, func(m *ir.Node) bool { return x.sameNode(m, n) && slices.EqualFunc(m.Outputs(), n.Outputs(), sameName) })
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

func sameOperator(a, b *ir.Node) bool { return a.Op == b.Op && a.Domain == b.Domain }

func meaningful(attrs []ir.Attr) []ir.Attr {
	return slices.DeleteFunc(slices.Clone(attrs), ir.Attr.IsNote)
}

func (c *classes) sameNode(a, b *ir.Node) bool {
	attrs := meaningful(a.Attrs)
	if !sameOperator(a, b) || a.Opset != b.Opset || (a.Function == nil) != (b.Function == nil) || len(attrs) != len(meaningful(b.Attrs)) ||
		!slices.EqualFunc(a.Inputs(), b.Inputs(), func(x, y *ir.Value) bool { return c.of(x) == c.of(y) }) ||
		!slices.EqualFunc(a.Outputs(), b.Outputs(), func(x, y *ir.Value) bool { return (x == nil) == (y == nil) }) {
		return false
	}
	for _, attr := range attrs {
		if !slices.ContainsFunc(b.Attrs, func(other ir.Attr) bool { return other.Name == attr.Name && attr.SameValue(other, c.sameSubgraph) }) {
			return false
		}
	}
	return a.Function == b.Function || c.sameSubgraph(a.Instantiate(), b.Instantiate())
}
