package rounding

import (
	"math"
	"math/rand/v2"
	"slices"

	"github.com/onnxsplit/onnxsplit/compare/internal/elements"
	"github.com/onnxsplit/onnxsplit/compare/internal/eval"
	"github.com/onnxsplit/onnxsplit/compare/internal/thresholds"
	"github.com/onnxsplit/onnxsplit/internal/base/parallel"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// shake runs the graph several times with each node's operands moved at random by as much as that
// node rounds, and returns the suspects that lie further off than those runs do.
func (j *Judge) shake(suspects []*suspect) (failed []*suspect) {
	const (
		fewest, most = 3, 24
		budget       = 2e10 // of arithmetic, for all the trials
		perNode      = 1e6  // what running a node at all is worth in that
		hopeless     = 16   // elements far outside their allowance
	)
	if len(suspects) == 0 {
		return suspects
	}
	var wanted []*ir.Value
	for _, s := range suspects {
		wanted, s.moved = append(wanted, j.g.Outputs[s.output]), make([]float64, len(s.X))
	}
	steps, by := j.steps(wanted), shaker{rand.New(rand.NewPCG(1, 1)), parallel.New(j.runner.Threads)}
	affordable := budget / (j.flops + perNode*float64(len(steps)))
	for trial := range int(min(max(affordable, fewest), most)) {
		values := j.shaken(steps, by)
		suspects = slices.DeleteFunc(suspects, func(s *suspect) bool {
			s.observe(values[j.g.Outputs[s.output]])
			if far := s.excuse(); far >= hopeless && trial > 0 {
				failed = append(failed, s)
				return true
			}
			return len(s.left) == 0
		})
		if len(suspects) == 0 {
			break
		}
	}
	return append(failed, suspects...)
}

// shakeRival excuses what the rival's own rounding explains, as when it spells out a Gelu and
// 1 + erf(x) cancels. An unstable graph is no excuse for more than the rounding of the largest value.
func (j *Judge) shakeRival(suspects []*suspect) {
	if j.rival == nil || len(suspects) == 0 {
		return
	}
	operands := 0.0
	for _, v := range j.feed {
		if t := elements.Flatten(v); elements.Rounds(t.DType()) {
			operands = max(operands, elements.Largest(elements.Floats(t)))
		}
	}
	slight := slices.DeleteFunc(slices.Clone(suspects), func(s *suspect) bool {
		limit := j.total[j.g.Outputs[s.output]].share() * max(operands, elements.Largest(s.X))
		return !elements.Rounds(s.A.DType()) || slices.ContainsFunc(s.left, func(i int) bool { return !(math.Abs(s.X[i]-s.Y[i]) <= limit) })
	})
	for _, s := range slight {
		s.X, s.Y = s.Y, s.X
	}
	if len(slight) > 0 {
		New(j.runner, j.rival, j.g, j.feed).shake(slight)
	}
}

// observe takes note of the result of one shaken run.
func (s *suspect) observe(shaken tensor.Value) {
	if shaken == nil || !slices.Equal(elements.Flatten(shaken).Shape(), s.A.Shape()) {
		return
	}
	for i, x := range elements.Floats(elements.Flatten(shaken)) {
		if d := math.Abs(x - s.X[i]); elements.Finite(d) {
			s.moved[i] = max(s.moved[i], d)
		}
	}
}

// step is one node as a graph of its own, whose inputs are what the node reads.
type step struct {
	graph   *ir.Graph
	node    *ir.Node
	reads   []*ir.Value
	results []*ir.Value
	last    []*ir.Value // that no later step reads
}

// steps returns those that make the wanted values, in order.
func (j *Judge) steps(wanted []*ir.Value) (steps []step) {
	needed := map[*ir.Value]bool{}
	for _, v := range wanted {
		needed[v] = true
	}
	for _, n := range slices.Backward(j.g.Nodes) {
		s := step{node: n, reads: n.Reads()}
		if s.results = slices.DeleteFunc(slices.Clone(n.Outputs()), func(v *ir.Value) bool { return !needed[v] }); len(s.results) == 0 {
			continue
		}
		c, names := ir.NewCopier(n.Op), ir.Names{}
		for _, v := range s.reads {
			if c.Map[v] = c.To.AddInput(names.Fresh(v.Name), ir.Type{}); !needed[v] {
				needed[v], s.last = true, append(s.last, v)
			}
		}
		c.Node(n)
		c.To.Outputs = c.Values(s.results)
		s.graph = c.To
		steps = append(steps, s)
	}
	slices.Reverse(steps)
	return steps
}

// shaken returns the wanted values of one shaken run, or nothing if that fails.
func (j *Judge) shaken(steps []step, by shaker) map[*ir.Value]tensor.Value {
	values := map[*ir.Value]tensor.Value{}
	for _, v := range j.g.Inputs {
		values[v] = j.feed[v.Name]
	}
	for _, s := range steps {
		feed := eval.Feed{}
		for i, operand := range s.operands(values, j.own[s.node], by) {
			feed[s.graph.Inputs[i].Name] = operand
		}
		results, err := j.runner.Run(s.graph, feed) // a kept program would keep its buffers
		if err != nil {
			return nil
		}
		for i, v := range s.results {
			values[v] = results[i]
		}
		for _, v := range s.last {
			delete(values, v)
		}
	}
	return values
}

// operands returns what a step reads, moved by as much as its node rounds.
func (s step) operands(values map[*ir.Value]tensor.Value, own bound, by shaker) []tensor.Value {
	operands, moved := make([]tensor.Value, len(s.reads)), false
	share, breaks := own.epsilon/2+own.share()/4, ops.Has(s.node, thresholds.Breaks)
	for i, v := range s.reads {
		switch {
		case values[v] == nil:
			operands[i] = v.Weight.Load()
		case share == 0, breaks && v.Producer() == nil: // an input meets a threshold exactly
			operands[i] = values[v]
		default:
			operands[i] = by.nudge(values[v], v.Producer(), share)
			moved = moved || operands[i] != values[v]
		}
	}
	if !moved && own.terms > 1 && share > 0 && !breaks { // a sum of exact operands rounds through its weights
		for i := range operands {
			operands[i] = by.nudge(operands[i], nil, share)
		}
	}
	return operands
}

// shaker draws how far operands move.
type shaker struct {
	random *rand.Rand
	pool   *parallel.Pool
}

// nudge moves each element by up to a share of itself. Masks and counts are not rounded, so huge
// numbers stay, and whole ones unless they come from a function that saturates. It returns value itself
// if nothing moved.
func (s shaker) nudge(value tensor.Value, producer *ir.Node, share float64) tensor.Value {
	t, ok := value.(*tensor.Tensor)
	if !ok || !elements.Rounds(t.DType()) {
		return value
	}
	saturates, seed := ops.Has(producer, ops.Saturates), s.random.Uint64()
	nudged := tensor.New(t.DType(), t.Shape()...)
	if t.DType() == tensor.Float32 {
		from, to := tensor.Data[float32](t), tensor.Data[float32](nudged)
		s.pool.For(len(from), 1<<14, func(lo, hi int) { nudge(to[lo:hi], from[lo:hi], seed+uint64(lo), share, saturates) })
	} else {
		elements.InBlocks(s.pool, t, func(at int, block []float64) {
			nudge(block, block, seed+uint64(at), share, saturates)
			tensor.WriteFrom(nudged.Span(at, at+len(block)), block, true)
		})
	}
	if nudged.Identical(t) {
		return value
	}
	return nudged
}

// nudge draws by a hash of each element's position, counted from first, so that threads change nothing. Each
// moves by at least half the share: among millions, some would otherwise stay where they are in every trial.
func nudge[T float32 | float64](to, from []T, first uint64, share float64, saturates bool) {
	const countsUpTo, golden, choices = 1 << 20, 0x9E3779B97F4A7C15, 64
	var factors [choices]T
	for i := range factors {
		factors[i] = T(1 + share*float64(1-i%2*2)*(1-float64(i)/(2*choices)))
	}
	for i, x := range from {
		hash := (first + uint64(i)) * golden
		to[i] = x * factors[(hash^hash>>32)*golden>>58]
		if x >= elements.Huge || x <= -elements.Huge ||
			!saturates && x == T(int32(x)) && x <= countsUpTo && x >= -countsUpTo {
			to[i] = x
		}
	}
}
