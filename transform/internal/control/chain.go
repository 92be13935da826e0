package control

import (
	"cmp"
	"slices"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
)

// pair is a value of the then branch, and one of the else branch. Either may be captured from outside.
type pair [2]*ir.Value

// chain opens one If. It decides which nodes are shared (this file) and writes the rest into links (link.go).
//
// A node is written out only after its operands, so the chain has no cycle however the branches differ.
type chain struct {
	*rewrite
	source   *ir.Node
	branches [2]*ir.Graph
	position map[*ir.Node]int // in its branch

	// outer gives the value of the new graph that equals one of a branch whenever that branch is taken.
	outer map[*ir.Value]*ir.Value

	steps   []*step
	madeBy  map[*ir.Value]*step // of the new graph's values
	written map[*ir.Node]*step
	newest  *step // the last link that the values being computed have called for

	missing map[*ir.Node]int      // how many of a node's operands have no outer value yet
	ready   []*ir.Node            // those that miss none, and are yet to be looked at
	alike   map[operation][]*twin // those that were
	results []*ir.Value

	failed bool // a value would have to leave a link that cannot
}

// step is a link, or a node between links.
type step struct {
	index           int
	node            *ir.Node
	inputs, outputs []*ir.Value

	branches [2]*ir.Copier // of a link
	held     int           // bytes of weights in it
}

func (s *step) isLink() bool { return s != nil && s.branches[0] != nil }

// operation narrows the search for nodes that compute the same.
type operation struct {
	op       string
	operands [3]*ir.Value
}

// twin is the nodes of the branches that apply one operator to the same outer values.
type twin struct {
	operands []*ir.Value
	nodes    []*ir.Node
	shared   *step
}

// open appends the chain for an If, and reports whether there is one.
func (r *rewrite) open(n *ir.Node) bool {
	c := &chain{
		rewrite: r, source: n, position: map[*ir.Node]int{}, outer: map[*ir.Value]*ir.Value{}, madeBy: map[*ir.Value]*step{},
		written: map[*ir.Node]*step{}, missing: map[*ir.Node]int{}, alike: map[operation][]*twin{}, results: make([]*ir.Value, len(n.Outputs())),
	}
	c.start()
	c.shareReady()
	readers := map[*ir.Value][]*ir.Node{} // in the else branch, by their weight
	for _, e := range c.branches[1].Nodes {
		if weight := c.sharedWeight(e); weight != nil {
			readers[weight] = append(readers[weight], e)
		}
	}
	for _, t := range c.branches[0].Nodes {
		if weight := c.sharedWeight(t); weight != nil {
			if at := slices.IndexFunc(readers[weight], func(e *ir.Node) bool { return c.canJoin(t, e) }); at >= 0 {
				c.join(t, readers[weight][at])
			}
		}
	}
	for i := range c.results {
		if c.results[i] == nil && n.Output(i) != nil {
			c.results[i] = c.unite([]pair{c.resultPair(i)})[0]
		}
	}
	if !c.failed {
		c.flush()
	}
	return !c.failed
}

func (c *chain) start() {
	for side, name := range branchNames {
		g := c.source.Attr(name).(*ir.Graph) // inference has seen to that
		c.branches[side] = g
		needed := ir.Needed(g.Outputs, func(v *ir.Value) bool { return v.Graph() != g })
		for i, n := range g.Nodes {
			c.position[n] = i
			if isConstant(n.Output(0)) || !slices.ContainsFunc(n.Outputs(), func(v *ir.Value) bool { return needed[v] }) {
				c.written[n] = &step{}
			} else if c.missing[n] = len(n.Reads()); c.missing[n] == 0 {
				c.ready = append(c.ready, n)
			}
			for _, v := range n.Reads() {
				if c.written[n] == nil && c.isGiven(v) {
					c.outerOf(v) // now, so that constants are added in the source's order
					c.arrive(n)
				}
			}
		}
		c.outersOf(g.Outputs)
	}
}

var branchNames = [2]string{"then_branch", "else_branch"}

func (c *chain) sideOf(n *ir.Node) int { return slices.Index(c.branches[:], n.Graph()) }

func (c *chain) resultPair(i int) pair {
	return pair{c.branches[0].Outputs[i], c.branches[1].Outputs[i]}
}

// isGiven reports whether a value is there before the chain begins.
func (c *chain) isGiven(v *ir.Value) bool {
	return !slices.Contains(c.branches[:], v.Graph()) || v.Producer() == nil || isConstant(v)
}

// outerOf returns the value of the new graph that stands for one of a branch, or nil if there is none yet.
func (c *chain) outerOf(v *ir.Value) *ir.Value {
	if v != nil && c.outer[v] == nil && c.isGiven(v) {
		if isConstant(v) {
			c.outer[v] = c.constant(v)
		} else {
			c.outer[v] = c.Value(v)
		}
	}
	return c.outer[v]
}

func (c *chain) outersOf(values []*ir.Value) []*ir.Value {
	outers := make([]*ir.Value, len(values))
	for i, v := range values {
		outers[i] = c.outerOf(v)
	}
	return outers
}

// agrees reports whether one value of the new graph stands for both, or both are omitted.
func (c *chain) agrees(p pair) bool {
	return p[0] == p[1] || c.outerOf(p[0]) != nil && c.outerOf(p[0]) == c.outerOf(p[1])
}

// bind notes that outer stands for v, unless an earlier value does.
func (c *chain) bind(v, outer *ir.Value) {
	if v == nil || c.outerOf(v) != nil {
		return
	}
	c.outer[v] = outer
	for _, n := range v.Readers() {
		c.arrive(n)
	}
}

func (c *chain) arrive(reader *ir.Node) {
	if c.missing[reader]--; c.missing[reader] == 0 {
		c.ready = append(c.ready, reader)
	}
}

// shareReady shares each node whose operands have outer values, once the other branch has its like.
func (c *chain) shareReady() {
	for ; len(c.ready) > 0; c.ready = c.ready[1:] {
		n := c.ready[0]
		switch {
		case c.written[n] != nil:
		case n.Is("Identity"):
			c.written[n] = &step{}
			c.bind(n.Output(0), c.outerOf(n.Input(0)))
		case c.canShare(n):
			c.shareWithTwin(n)
		}
	}
}

func (c *chain) shareWithTwin(n *ir.Node) {
	operands, key := c.outersOf(n.Inputs()), operation{op: n.Op}
	copy(key.operands[:], operands)
	at := slices.IndexFunc(c.alike[key], func(t *twin) bool { return slices.Equal(t.operands, operands) && sameOperator(t.nodes[0], n) })
	if at < 0 {
		c.alike[key] = append(c.alike[key], &twin{operands: operands, nodes: []*ir.Node{n}})
		return
	}
	t := c.alike[key][at]
	t.nodes = append(t.nodes, n)
	if t.shared == nil && slices.ContainsFunc(t.nodes, func(m *ir.Node) bool { return m.Graph() != n.Graph() && c.written[m] == nil }) {
		t.shared = c.between(t.nodes[0], operands)
	}
	for _, m := range t.nodes {
		if t.shared != nil && c.written[m] == nil {
			c.standFor(t.shared, m)
		}
	}
}

// between appends a copy of n that runs between the links. Its results are not declared, as the names that
// one branch gives to sizes need not hold in the other.
func (c *chain) between(n *ir.Node, operands []*ir.Value) *step {
	s := c.add(&step{node: c.Blank(n), inputs: operands, outputs: make([]*ir.Value, len(n.Outputs()))})
	for i, v := range n.Outputs() {
		if v != nil {
			s.outputs[i] = c.newValue(s, v.Name)
		}
	}
	return s
}

func (c *chain) add(s *step) *step {
	s.index, c.steps = len(c.steps), append(c.steps, s)
	return s
}

func (c *chain) newValue(s *step, name string) *ir.Value {
	v := c.To.NewValue(c.names.Fresh(name))
	c.madeBy[v] = s
	return v
}

// standFor lets a node between the links take the place of n.
func (c *chain) standFor(s *step, n *ir.Node) {
	c.written[n] = s
	for i, v := range n.Outputs() {
		c.bind(v, s.outputs[i])
	}
}

func (c *chain) canShare(n *ir.Node) bool {
	notTensor := func(v *ir.Value) bool { return v != nil && c.facts.Of(v).Kind != ir.Tensor }
	return n.Function == nil && !ops.Random(n) && !ops.HasSubgraph(n) && !slices.ContainsFunc(n.Outputs(), notTensor)
}

func sameOperator(a, b *ir.Node) bool {
	bothOrNeither := func(v, w *ir.Value) bool { return (v == nil) == (w == nil) }
	lacks := func(x ir.Attr) bool {
		return !slices.ContainsFunc(b.Attrs, func(y ir.Attr) bool { return x.Name == y.Name && x.SameValue(y, nil) })
	}
	return a.Op == b.Op && a.Domain == b.Domain && len(a.Attrs) == len(b.Attrs) && !slices.ContainsFunc(a.Attrs, lacks) &&
		slices.EqualFunc(a.Inputs(), b.Inputs(), bothOrNeither) && slices.EqualFunc(a.Outputs(), b.Outputs(), bothOrNeither)
}

// sharedWeight returns the outer value of the weight at which a cut of n could start, or nil.
func (c *chain) sharedWeight(n *ir.Node) *ir.Value {
	if c.written[n] != nil || c.cuttable(n) < leastBytes {
		return nil
	}
	weight, _ := c.largestOf(n)
	return c.outerOf(weight)
}

// canJoin reports whether one node could do for two, if links chose its operands.
func (c *chain) canJoin(t, e *ir.Node) bool {
	if c.written[t] != nil || c.written[e] != nil || !c.canShare(t) || !c.canShare(e) || !sameOperator(t, e) {
		return false
	}
	return !slices.ContainsFunc(operandPairs(t, e), func(p pair) bool {
		a, b := c.facts.Of(p[0]).Type, c.facts.Of(p[1]).Type
		canChoose := c.varies(p[0]) && c.varies(p[1]) && passes(a) && a.DType == b.DType && len(a.Shape) == len(b.Shape)
		return !c.agrees(p) && !canChoose
	})
}

func operandPairs(t, e *ir.Node) []pair {
	pairs := make([]pair, len(t.Inputs()))
	for i := range pairs {
		pairs[i] = pair{t.Input(i), e.Input(i)}
	}
	return pairs
}

// join shares two nodes whose operands may differ.
func (c *chain) join(t, e *ir.Node) {
	operands := c.unite(operandPairs(t, e))
	if c.written[t] == nil && c.written[e] == nil {
		s := c.between(t, operands)
		c.standFor(s, t)
		c.standFor(s, e)
		c.shareReady()
	}
}

// unite returns for each pair a value that is its first under the condition, and otherwise its second.
//
// It first chooses where the branches really part, so that the like nodes from there on are shared. A residual sum
// would otherwise stay in the links of all later layers.
func (c *chain) unite(pairs []pair) []*ir.Value {
	var partings []pair
	seen := map[pair]bool{}
	for work := slices.Clone(pairs); len(work) > 0; work = work[1:] {
		switch p := work[0]; {
		case seen[p] || c.agrees(p):
		case c.followsAlike(p):
			seen[p], work = true, append(work, operandPairs(p[0].Producer(), p[1].Producer())...)
		default:
			seen[p], partings = true, append(partings, p)
		}
	}
	chosen := c.chooseAll(partings)
	rest := slices.DeleteFunc(slices.Clone(pairs), func(p pair) bool { return chosen[p] != nil || c.agrees(p) })
	late := c.chooseAll(rest)
	united := make([]*ir.Value, len(pairs))
	for i, p := range pairs {
		if united[i] = cmp.Or(chosen[p], late[p]); united[i] == nil {
			united[i] = c.outerOf(p[0])
		}
	}
	return united
}

// followsAlike reports whether both values are made in the same way, from floats that a link could choose as well.
//
// It does not look past a product of activations. That keeps attention in one link with its cache, of which a choice
// would be a copy.
func (c *chain) followsAlike(p pair) bool {
	t, e := p[0].Producer(), p[1].Producer()
	isPending := func(v *ir.Value) bool { return c.outerOf(v) == nil && c.facts.Of(v).DType.IsFloat() }
	if c.outerOf(p[0]) != nil || c.outerOf(p[1]) != nil || len(t.Outputs()) != 1 || ops.Has(t, ops.Product) || !c.canJoin(t, e) {
		return false
	}
	return !slices.ContainsFunc(operandPairs(t, e), func(q pair) bool { return !c.agrees(q) && (!isPending(q[0]) || !isPending(q[1])) })
}

// flush appends the steps to the new graph, and gives the results the names of the If's.
func (c *chain) flush() {
	for _, s := range c.steps {
		c.To.Add(s.node, s.inputs, s.outputs)
		for g := range s.node.Subgraphs() {
			g.Described = slices.DeleteFunc(g.Described, func(v *ir.Value) bool { return v.Opaque.Info == nil })
		}
	}
	for i, v := range c.source.Outputs() {
		if v == nil {
			continue
		}
		result := c.results[i]
		if c.madeBy[result] == nil { // it has a name to keep
			result = c.To.Add(&ir.Node{Op: "Identity", Opset: c.source.Opset}, []*ir.Value{result}, []*ir.Value{c.To.NewValue("")}).Output(0)
		}
		delete(c.madeBy, result)
		result.Name, result.Type, result.Opaque, c.Map[v] = v.Name, v.Type, v.Opaque, result
		if v.Opaque.Info != nil {
			c.To.Described = append(c.To.Described, result)
		}
	}
}
