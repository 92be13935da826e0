package compare

import (
	"math"
	"math/rand/v2"
	"slices"

	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// shakeOther excuses what the other graph's own rounding explains, as when it spells out a Gelu and
// 1 + erf(x) cancels. An unstable graph is no excuse for more than the rounding of the largest value.
func (j *judge) shakeOther(suspects []*suspect) {
	if j.other == nil || j.strict || len(suspects) == 0 {
		return
	}
	operands := 0.0
	for _, v := range j.operands {
		if t := flatten(v); rounds(t.DType()) {
			operands = max(operands, largestOf(numbers(t)))
		}
	}
	slight := slices.DeleteFunc(slices.Clone(suspects), func(s *suspect) bool {
		limit := j.total[j.g.Outputs[s.output]].share() * max(operands, largestOf(s.x))
		return !rounds(s.a.DType()) || slices.ContainsFunc(s.left, func(i int) bool { return !(math.Abs(s.x[i]-s.y[i]) <= limit) })
	})
	for _, s := range slight {
		s.x, s.y = s.y, s.x
	}
	if len(slight) > 0 {
		newJudge(j.ctx, j.other, j.g, operandsOf(j.other, feedOf(j.g, j.operands)), j.threads).shake(slight)
	}
}

// huge is the magnitude from which a float stands for infinity, as in a mask.
const huge = 1e37

// largestOf returns the largest magnitude that is not huge.
func largestOf(values []float64) (size float64) {
	for _, x := range values {
		if x = math.Abs(x); x > size && x < huge {
			size = x
		}
	}
	return size
}

// shake runs the graph several times with each node's operands moved at random by as much as that
// node rounds, and returns the suspects that lie further off than those runs do.
func (j *judge) shake(suspects []*suspect) (failed []*suspect) {
	const (
		fewest, most = 3, 24
		budget       = 2e10 // of arithmetic, for all the trials
		perNode      = 1e6  // what running a node at all is worth in that
		hopeless     = 16   // elements far outside their allowance
	)
	if len(suspects) == 0 || j.strict {
		return suspects
	}
	var wanted []*ir.Value
	for _, s := range suspects {
		wanted, s.moved = append(wanted, j.g.Outputs[s.output]), make([]float64, len(s.x))
	}
	steps, random := j.steps(wanted), rand.New(rand.NewPCG(1, 1))
	for trial := range int(min(max(budget/(j.flops+perNode*float64(len(steps))), fewest), most)) {
		values := j.shaken(steps, random)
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

func (s *suspect) observe(shaken tensor.Value) {
	if shaken == nil || !slices.Equal(flatten(shaken).Shape(), s.a.Shape()) {
		return
	}
	for i, x := range numbers(flatten(shaken)) {
		if d := math.Abs(x - s.x[i]); finite(d) {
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

func (j *judge) steps(wanted []*ir.Value) (steps []step) {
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
func (j *judge) shaken(steps []step, random *rand.Rand) map[*ir.Value]tensor.Value {
	values := map[*ir.Value]tensor.Value{}
	for i, v := range j.g.Inputs {
		values[v] = j.operands[i]
	}
	for _, s := range steps {
		own, operands, moved := j.own[s.node], make([]tensor.Value, len(s.reads)), false
		size := own.epsilon/2 + own.share()/4
		for i, v := range s.reads {
			if values[v] == nil {
				operands[i] = v.Weight.Load()
			} else if operands[i] = values[v]; size > 0 && (v.Producer() != nil || !breaks(s.node)) { // a step at an input is exact
				operands[i] = nudge(values[v], size, v.Producer().Is("Erf", "Exp", "Sigmoid", "Softmax", "Tanh"), random)
				moved = moved || operands[i] != values[v]
			}
		}
		for i := 0; i < len(operands) && !moved && own.terms > 1 && size > 0 && !breaks(s.node); i++ {
			operands[i] = nudge(operands[i], size, false, random) // a sum of exact operands rounds through its weights
		}
		results, err := newPart(s.graph, nil, j.threads).run(j.ctx, operands) // a kept program would keep its buffers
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

// nudge moves each element by up to a share of itself. Masks and counts are not rounded, so huge
// numbers stay, and whole ones unless they come from a function that saturates. It returns value itself
// if nothing moved.
func nudge(value tensor.Value, share float64, saturates bool, random *rand.Rand) tensor.Value {
	const countsUpTo = 1 << 20
	t, ok := value.(*tensor.Tensor)
	if !ok || !rounds(t.DType()) {
		return value
	}
	elements, moved := numbers(t), false
	for i, x := range elements {
		if size := math.Abs(x); size < huge && (saturates || size > countsUpTo || x != math.Trunc(x)) {
			elements[i], moved = x*(1+share*(2*random.Float64()-1)), true
		}
	}
	if !moved {
		return value
	}
	return tensor.FromValues(t.DType(), elements, t.Shape()...)
}
