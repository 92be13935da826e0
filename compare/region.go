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
	r := &region{pairs: pairs, taken: map[*ir.Value][2]int{}}
	resultsA, resultsB := unzip(pairs)
	seen := map[*ir.Value]bool{}
	found := func(v *ir.Value) {
		if !seen[v] {
			seen[v], r.operands = true, append(r.operands, v)
		}
	}
	nodesA, nodesB := al.behind(resultsA, found), al.behind(resultsB, found)
	r.a, r.b = al.part(nodesA, r.operands, resultsA), al.part(nodesB, r.operands, resultsB)
	return r
}

// behind returns, in order, the nodes that make results from operands, and reports those to found.
func (al *alignment) behind(results []*ir.Value, found func(operand *ir.Value)) []*ir.Node {
	var nodes []*ir.Node
	seen := map[*ir.Node]bool{}
	visit := func(v *ir.Value) {
		if n := v.Producer(); n != nil && !seen[n] {
			seen[n], nodes = true, append(nodes, n)
		} else if n == nil && al.varies[v] {
			found(v)
		}
	}
	for _, v := range results {
		visit(v)
	}
	for i := 0; i < len(nodes); i++ {
		for _, v := range al.leaders(nodes[i].Reads()) {
			if al.isOperand(v) {
				found(v)
			} else {
				visit(v)
			}
		}
	}
	slices.SortFunc(nodes, func(m, n *ir.Node) int { return al.position[m] - al.position[n] })
	return nodes
}

func (al *alignment) part(nodes []*ir.Node, operands, results []*ir.Value) part {
	c, names, given := ir.NewCopier("region"), ir.Names{}, map[*ir.Value]*ir.Value{}
	for _, v := range operands {
		given[v] = c.To.AddInput(names.Fresh(v.Name), ir.Type{})
	}
	c.Missing = func(v *ir.Value) *ir.Value {
		if leader := al.of(v); leader != v {
			return c.Value(leader)
		}
		return given[v]
	}
	made := map[*ir.Value]*ir.Value{}
	for _, n := range nodes {
		copied := c.Node(n)
		for i, v := range n.Outputs() {
			// Later nodes read the operand, so that each result is judged without what it inherits.
			if made[v] = copied.Output(i); v != nil && (given[v] != nil || al.of(v) != v) {
				delete(c.Map, v)
			}
		}
	}
	for _, v := range results {
		if made[v] == nil {
			made[v] = c.Value(v)
		}
		c.To.Outputs = append(c.To.Outputs, made[v])
	}
	return newPart(c.To, nodes, al.pool.Threads())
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

func (al *alignment) repro(f *failure) *Repro {
	r := al.region([]pair{f.pair})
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
