package compare

import (
	"cmp"
	"context"
	"slices"
	"sync"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/runtime"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// region is what each side does to make some pairs from values that both have.
type region struct {
	*alignment
	results map[*ir.Value]bool // of both sides, and of any region that this one is within
	derived map[*ir.Value]bool // values that both sides have, but that follow from another operand

	pairs    []pair
	operands []*ir.Value // of the first graph, one for each input of a and of b
	a, b     part

	shards  shards
	causes  []cause              // once asked for
	healed  bool                 // it grew over a pair that failed
	checked bool                 // on generated values
	taken   map[*ir.Value][2]int // how often an operand was false and true
}

// part is a graph of its own, with a result for each pair of its region.
type part struct {
	*ir.Graph
	nodes   []*ir.Node // that its own are copies of
	program func() (*runtime.Program, error)
}

func (al *alignment) region(pairs []pair) *region {
	r := &region{alignment: al, results: map[*ir.Value]bool{}}
	for _, p := range pairs {
		r.results[p.a], r.results[p.b] = true, true
	}
	whole := r.within(pairs)
	// Optimizers repeat or merge conversions and rearrangements, so that one side reads a value and the
	// other a form of it. The two must not be generated apart from each other.
	r.derived = map[*ir.Value]bool{}
	for _, v := range whole.operands {
		for chain := []*ir.Value{v}; reforms(v.Producer()); chain = append(chain, v) {
			if v = r.of(v.Producer().Input(0)); slices.Contains(whole.operands, v) {
				for _, form := range chain {
					r.derived[form] = true
				}
				break
			}
		}
	}
	if len(r.derived) == 0 {
		return whole
	}
	return r.within(pairs)
}

// reforms reports whether a node gives its first operand in another type or arrangement.
func reforms(n *ir.Node) bool {
	return n != nil && n.Is("Cast", "DequantizeLinear", "Flatten", "Reshape", "Squeeze", "Transpose", "Unsqueeze")
}

// within returns the part of a region that makes some of its values.
func (r *region) within(pairs []pair) *region {
	r = &region{alignment: r.alignment, results: r.results, derived: r.derived, shards: r.shards, pairs: pairs, taken: map[*ir.Value][2]int{}}
	resultsA, resultsB := unzip(pairs)
	seen := map[*ir.Value]bool{}
	found := func(v *ir.Value) {
		if !seen[v] {
			seen[v], r.operands = true, append(r.operands, v)
		}
	}
	nodesA, nodesB := r.behind(resultsA, found), r.behind(resultsB, found)
	r.a, r.b = r.part(nodesA, resultsA), r.part(nodesB, resultsB)
	return r
}

// source returns the value that the region's nodes read for v. Each side goes on from its own
// results: the second may read the pieces of one, so they cannot be given from outside.
func (r *region) source(v *ir.Value) *ir.Value {
	if r.results[v] {
		return v
	}
	return r.of(v)
}

func (r *region) isGiven(v *ir.Value) bool {
	return r.isOperand(v) && !r.derived[v] && (!r.results[v] || v.Producer() == nil)
}

// behind returns, in order, the nodes that make results from operands, and reports those to found.
func (r *region) behind(results []*ir.Value, found func(operand *ir.Value)) []*ir.Node {
	var nodes []*ir.Node
	seen := map[*ir.Node]bool{nil: true}
	visit := func(v *ir.Value) {
		if n := v.Producer(); r.isGiven(v) {
			found(v)
		} else if !seen[n] {
			seen[n], nodes = true, append(nodes, n)
		}
	}
	for _, v := range results {
		visit(v)
	}
	for i := 0; i < len(nodes); i++ {
		for _, v := range nodes[i].Reads() {
			visit(r.source(v))
		}
	}
	slices.SortFunc(nodes, func(m, n *ir.Node) int { return r.position[m] - r.position[n] })
	return nodes
}

func (r *region) part(nodes []*ir.Node, results []*ir.Value) part {
	c, names, given := ir.NewCopier("region"), ir.Names{}, map[*ir.Value]*ir.Value{}
	for _, v := range r.operands {
		given[v] = c.To.AddInput(names.Fresh(v.Name), ir.Type{})
	}
	c.Missing = func(v *ir.Value) *ir.Value {
		if source := r.source(v); source != v {
			return c.Value(source)
		}
		return given[v]
	}
	for _, n := range nodes {
		c.Node(n)
		for _, v := range n.Outputs() {
			if given[v] != nil || r.source(v) != v { // a node's other outputs may come from outside
				delete(c.Map, v)
			}
		}
	}
	c.To.Outputs = c.Values(results)
	return newPart(c.To, nodes, r.pool.Threads())
}

func newPart(g *ir.Graph, nodes []*ir.Node, threads int) part {
	return part{g, nodes, sync.OnceValues(func() (*runtime.Program, error) {
		return runtime.Compile(g, runtime.Options{Threads: threads})
	})}
}

// run takes a value for each input, in their order. One that is left to its default is nil.
func (p part) run(ctx context.Context, operands []tensor.Value) ([]tensor.Value, error) {
	program, err := p.program()
	if err != nil {
		return nil, err
	}
	return program.Run(ctx, feedOf(p.Graph, operands))
}

func feedOf(g *ir.Graph, operands []tensor.Value) Feed {
	feed := make(Feed, len(operands))
	for i, v := range operands {
		if v != nil {
			feed[g.Inputs[i].Name] = v
		}
	}
	return feed
}

func operandsOf(g *ir.Graph, feed Feed) []tensor.Value {
	operands := make([]tensor.Value, len(g.Inputs))
	for i, v := range g.Inputs {
		operands[i] = feed[v.Name]
	}
	return operands
}

// Repro is a divergence on its own: the nodes of each side as a graph, inputs for both, and what
// each makes of them. A result is nil if its graph fails.
type Repro struct {
	A, B             *ir.Graph
	Inputs           []tensor.Value
	ResultA, ResultB tensor.Value
}

func (f *failure) repro() *Repro {
	r := f.region.within([]pair{f.pair})
	repro := &Repro{A: r.a.Graph, B: r.b.Graph, Inputs: f.operandsFor(r), ResultA: f.want, ResultB: f.got}
	for g, result := range map[*ir.Graph]tensor.Value{repro.A: cmp.Or(f.want, f.got), repro.B: cmp.Or(f.got, f.want)} {
		for i, v := range g.Inputs {
			v.Declare(ir.TypeOf(repro.Inputs[i]))
		}
		if v := g.Outputs[0]; !slices.Contains(g.Inputs, v) {
			v.Name = f.a.Name
			v.Declare(ir.TypeOf(result))
		}
		g.Described = nil
		g.MakeNamesUnique()
	}
	return repro
}
