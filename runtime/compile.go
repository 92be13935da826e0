package runtime

import (
	"hash/fnv"
	"slices"
	"sync"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// routine is a graph as a list of steps over numbered slots.
type routine struct {
	slots     int
	inputs    []int // the graph's inputs, then what it captures
	outputs   []int
	constants []func() *tensor.Tensor // by slot: the content of a slot that nothing has filled
	steps     []step
	watched   map[int][]*ir.Value // by slot, the caller's values
}

// step runs one node. An omitted input or output has the slot omitted.
type step struct {
	node            *ir.Node
	compute         func(env *ops.Env, inputs []tensor.Value) ([]tensor.Value, error)
	inputs, outputs []int
	reads           []int // inputs and captures
	reused          []bool
	last            []int // the slots that no later step reads
	subgraphs       map[*ir.Graph]subroutine
	seed            uint64
}

// subroutine is a subgraph with the slots of its owner's routine that it captures.
type subroutine struct {
	*routine
	captures []int
}

const omitted = -1

// compile works on a private copy of the graph, in which functions are inlined.
func (p *Program) compile(source *ir.Graph, watch []*ir.Value) (*routine, error) {
	c := ir.NewCopier(source.Name)
	c.Interface(source)
	c.Values(source.Captures())
	c.Expand(source, ir.EveryCall)
	g, results := c.To, len(source.Outputs)
	g.Outputs = c.Values(slices.Concat(source.Outputs, watch))
	p.options.markCustom(g)
	g.LiftConstants()
	inputs := slices.Clone(g.Inputs)
	g.Prune()
	p.optimize(g)

	r, slotOf := &routine{watched: map[int][]*ir.Value{}}, map[*ir.Value]int{nil: omitted}
	slots := func(values []*ir.Value) []int {
		numbers := make([]int, len(values))
		for i, v := range values {
			if _, ok := slotOf[v]; !ok {
				slotOf[v], r.constants = len(r.constants), append(r.constants, p.loader(v.Weight))
			}
			numbers[i] = slotOf[v]
		}
		return numbers
	}
	r.inputs, r.outputs = slots(inputs), slots(g.Outputs[:results])
	for i, slot := range slots(g.Outputs[results:]) {
		r.watched[slot] = append(r.watched[slot], watch[i])
	}
	for _, n := range g.Nodes {
		s, err := p.step(n, slots)
		if err != nil {
			return nil, err
		}
		r.steps = append(r.steps, s)
	}
	r.slots = len(r.constants)
	r.markLastUses()
	return r, nil
}

// loader returns a function that reads a weight: once if the program is prepared, and otherwise
// each time, so that a weight that has to be copied is held only while it is used.
func (p *Program) loader(w *tensor.Weight) func() *tensor.Tensor {
	const small = 1 << 10
	switch {
	case w == nil:
		return nil
	case p.options.Prepare || w.Len() <= small:
		return sync.OnceValue(w.Load)
	}
	return w.Load
}

func (p *Program) step(n *ir.Node, slots func([]*ir.Value) []int) (s step, err error) {
	s = step{node: n, inputs: slots(n.Inputs()), outputs: slots(n.Outputs()), reads: slots(n.Reads())}
	if custom := p.options.operator(n); custom != nil {
		s.compute = custom.bind(n)
		return s, nil
	}
	bound, err := ops.Bind(n)
	if err != nil {
		return s, err
	}
	s.compute = bound.Run
	for _, v := range n.Inputs() {
		s.reused = append(s.reused, p.options.Prepare && v.Constant() != nil)
	}
	if ops.Random(n) {
		h := fnv.New64a()
		h.Write([]byte(n.ResultName()))
		s.seed = h.Sum64() ^ p.options.Seed
	}
	for g := range n.Subgraphs() {
		r, err := p.compile(g, nil)
		if err != nil {
			return s, err
		}
		if s.subgraphs == nil {
			s.subgraphs = map[*ir.Graph]subroutine{}
		}
		s.subgraphs[g] = subroutine{r, slots(slices.DeleteFunc(g.Captures(), isCopied))}
	}
	return s, nil
}

// isCopied reports whether a subgraph that reads v has it as a constant of its own.
func isCopied(v *ir.Value) bool { return v.Weight != nil && !v.Overridable }

func (r *routine) markLastUses() {
	needed := make([]bool, r.slots)
	for _, slot := range r.outputs {
		needed[slot] = true
	}
	for i := len(r.steps) - 1; i >= 0; i-- {
		s := &r.steps[i]
		for _, slot := range slices.Concat(s.reads, s.outputs) {
			if slot != omitted && !needed[slot] {
				needed[slot], s.last = true, append(s.last, slot)
			}
		}
	}
}
