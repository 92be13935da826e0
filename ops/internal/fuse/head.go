package fuse

import (
	"math"
	"slices"

	"github.com/onnxsplit/onnxsplit/internal/kernel"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/ops/internal/op"
	"github.com/onnxsplit/onnxsplit/ops/internal/standard"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// head is the product or convolution that begins a chain.
type head struct {
	bound  *op.Bound
	inputs []int
	ranks  [2]int // of each operand that is read from before a Transpose, or 0
}

func (m *match) head(n *ir.Node) *head {
	h, operands := &head{bound: m.bind(n)}, slices.Clone(n.Inputs())
	for i := 0; i < 2 && n.Is("MatMul", "Gemm"); i++ {
		if t := m.available(operands[i]); t.Is("Transpose") && exchangesLastAxes(standard.Permutation(t, 2)) {
			operands[i], h.ranks[i], m.shared = t.Input(0), len(standard.Permutation(t, 2)), append(m.shared, t)
		}
	}
	if h.ranks != [2]int{} {
		p, rulesOf := standard.Product{Alpha: 1}, standard.MatMulRules
		if n.Is("Gemm") {
			p, rulesOf = standard.GemmOf(op.Node{Node: n}), standard.GemmRules
		}
		p.TransA, p.TransB = p.TransA != (h.ranks[0] > 0), p.TransB != (h.ranks[1] > 0)
		h.bound = &op.Bound{Node: n, Rules: rulesOf(p)}
	}
	for _, v := range operands {
		h.inputs = append(h.inputs, m.input(v))
	}
	return h
}

func (h *head) run(r *chainRun) {
	env := *r.c.Env
	env.Reused = make([]bool, len(h.inputs))
	c := &op.Call{Env: &env, Bound: h.bound, Inputs: make([]tensor.Value, len(h.inputs)), Outputs: make([]tensor.Value, 1)}
	for i, at := range h.inputs {
		c.Inputs[i], env.Reused[i] = r.c.Inputs[at], r.c.IsReused(at)
	}
	for i, rank := range h.ranks {
		if rank > 0 && c.In(i).Rank() != rank {
			op.Failf("a Transpose has an operand of another rank")
		}
	}
	if !op.IsHalf(c.Inputs[0]) { // whose sums are rounded before anything else
		c.Followers = r
	}
	c.Dispatch()
	r.values[r.at] = valueOf(c.Outputs[0].(*tensor.Tensor))
}

// absorb takes the next link off the chain, if it is the given operator, nothing else reads the
// head's result, and accept agrees.
func (r *chainRun) absorb(operator string, accept func(l link) bool) bool {
	next, reads := op.None, 0
	for i, l := range r.links {
		for _, arg := range l.args {
			if arg == r.at {
				next, reads = i, reads+1
			}
		}
	}
	if reads != 1 || r.links[next].Node.Op != operator || !accept(r.links[next]) {
		return false
	}
	r.at, r.values[next].dtype = next, tensor.Float32
	return true
}

// absorbOperand is absorb for an operator of two operands. It returns the other one, or nil.
func (r *chainRun) absorbOperand(operator string, accept func(t *tensor.Tensor) bool) (operand []float32) {
	r.absorb(operator, func(l link) bool {
		t := r.values[l.args[op.Either(l.args[0] == r.at, 1, 0)]].whole
		if len(l.args) == 2 && t != nil && t.DType() == tensor.Float32 && accept(t) {
			operand = op.Floats(t)
		}
		return operand != nil
	})
	return operand
}

// Extend adds to e the links that can follow it, for a result whose bias runs along the given axis.
func (r *chainRun) Extend(e op.Epilogue, shape []int, axis int) op.Epilogue {
	if axis < 0 || tensor.Count(shape) == 0 {
		return e
	}
	if e.Scale == 1 && e.Bias == nil {
		if scale := r.absorbOperand("Mul", func(t *tensor.Tensor) bool { return t.Len() == 1 && t.Rank() <= len(shape) }); scale != nil {
			e.Scale = scale[0]
		}
	}
	if e.Bias == nil {
		e.Bias = r.absorbOperand("Add", func(t *tensor.Tensor) bool {
			lead := len(shape) - t.Rank()
			return lead >= 0 && lead <= axis && t.Len() == shape[axis] && t.Shape()[axis-lead] == shape[axis]
		})
	}
	e.Residual = r.absorbOperand("Add", func(t *tensor.Tensor) bool { return slices.Equal(t.Shape(), shape) })
	if r.absorb("Relu", func(link) bool { return true }) {
		e.Clamp = &kernel.Limits{Hi: float32(math.Inf(1))}
		return e
	}
	r.absorb("Clip", func(l link) bool {
		e.Clamp = r.limits(l, tensor.Float32)
		return e.Clamp != nil
	})
	return e
}

// AbsorbRest spares a second pass over a result that would have left the cache by then.
func (r *chainRun) AbsorbRest(result *tensor.Tensor) func(kernel.Runs) {
	const cached = 1 << 20 // elements
	if result.Len() <= cached || r.at == r.result() {
		return nil
	}
	before := slices.Clone(r.values)
	r.values[r.at] = chainValue{dtype: tensor.Float32, shape: result.Shape()}
	pending := r.pending()
	if last := r.values[r.result()]; last.dtype == tensor.Float32 && slices.Equal(last.shape, result.Shape()) {
		if p, y := r.plan(pending), op.Floats(result); p != nil {
			r.at = r.result()
			return func(runs kernel.Runs) { p.runEach(runs, y) }
		}
	}
	r.values = before
	return nil
}

func (r *chainRun) AbsorbCast() bool {
	return r.absorb("Cast", func(l link) bool { return standard.TargetType(op.Node{Node: l.Node}) == tensor.Float32 })
}
