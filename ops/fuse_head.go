package ops

import (
	"math"
	"slices"

	"github.com/onnxsplit/onnxsplit/internal/kernel"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/tensor"
)

// head is the product or convolution that begins a chain.
type head struct {
	bound  *Bound
	inputs []int
	ranks  [2]int // of each operand that is read from before a Transpose, or 0
}

func (m *match) head(n *ir.Node) *head {
	h, operands := &head{bound: m.bind(n)}, slices.Clone(n.Inputs())
	for i := 0; i < 2 && n.Is("MatMul", "Gemm"); i++ {
		if t := m.available(operands[i]); t.Is("Transpose") && exchangesLastAxes(Permutation(t, 2)) {
			operands[i], h.ranks[i], m.shared = t.Input(0), len(Permutation(t, 2)), append(m.shared, t)
		}
	}
	if h.ranks != [2]int{} {
		p, rulesOf := product{alpha: 1}, matMulRules
		if n.Is("Gemm") {
			p, rulesOf = gemmOf(node{Node: n}), gemmRules
		}
		p.transA, p.transB = p.transA != (h.ranks[0] > 0), p.transB != (h.ranks[1] > 0)
		h.bound = &Bound{node: n, rules: rulesOf(p)}
	}
	for _, v := range operands {
		h.inputs = append(h.inputs, m.input(v))
	}
	return h
}

func (h *head) run(r *chainRun) {
	env := *r.c.Env
	env.Reused = make([]bool, len(h.inputs))
	c := &call{Env: &env, bound: h.bound, inputs: make([]tensor.Value, len(h.inputs)), outputs: make([]tensor.Value, 1)}
	for i, at := range h.inputs {
		c.inputs[i], env.Reused[i] = r.c.inputs[at], r.c.reused(at)
	}
	for i, rank := range h.ranks {
		if rank > 0 && c.in(i).Rank() != rank {
			failf("a Transpose has an operand of another rank")
		}
	}
	if !isHalf(c.inputs[0]) { // whose sums are rounded before anything else
		c.followers = r
	}
	c.dispatch()
	r.values[r.at] = valueOf(c.outputs[0].(*tensor.Tensor))
}

// epilogue is what the float32 kernels of products and convolutions can do to their sums, in order.
type epilogue struct {
	scale          float32 // 0 for a convolution, which has none
	bias, residual []float32
	clamp          *kernel.Limits
}

// absorb takes the next link off the chain, if it is the given operator, nothing else reads the
// head's result, and accept agrees. A nil chainRun has no links.
func (r *chainRun) absorb(op string, accept func(l link) bool) bool {
	if r == nil {
		return false
	}
	next, reads := none, 0
	for i, l := range r.links {
		for _, arg := range l.args {
			if arg == r.at {
				next, reads = i, reads+1
			}
		}
	}
	if reads != 1 || r.links[next].node.Op != op || !accept(r.links[next]) {
		return false
	}
	r.at, r.values[next].dtype = next, tensor.Float32
	return true
}

// absorbOperand is absorb for an operator of two operands. It returns the other one, or nil.
func (r *chainRun) absorbOperand(op string, accept func(t *tensor.Tensor) bool) (operand []float32) {
	r.absorb(op, func(l link) bool {
		t := r.values[l.args[either(l.args[0] == r.at, 1, 0)]].whole
		if len(l.args) == 2 && t != nil && t.DType() == tensor.Float32 && accept(t) {
			operand = floats(t)
		}
		return operand != nil
	})
	return operand
}

// extend adds to e the links that can follow it, for a result whose bias runs along the given axis.
func (r *chainRun) extend(e epilogue, shape []int, axis int) epilogue {
	if r == nil || axis < 0 || tensor.Count(shape) == 0 {
		return e
	}
	if e.scale == 1 && e.bias == nil {
		if scale := r.absorbOperand("Mul", func(t *tensor.Tensor) bool { return t.Len() == 1 && t.Rank() <= len(shape) }); scale != nil {
			e.scale = scale[0]
		}
	}
	if e.bias == nil {
		e.bias = r.absorbOperand("Add", func(t *tensor.Tensor) bool {
			lead := len(shape) - t.Rank()
			return lead >= 0 && lead <= axis && t.Len() == shape[axis] && t.Shape()[axis-lead] == shape[axis]
		})
	}
	e.residual = r.absorbOperand("Add", func(t *tensor.Tensor) bool { return slices.Equal(t.Shape(), shape) })
	if r.absorb("Relu", func(link) bool { return true }) {
		e.clamp = &kernel.Limits{Hi: float32(math.Inf(1))}
		return e
	}
	r.absorb("Clip", func(l link) bool {
		e.clamp = r.limits(l, tensor.Float32)
		return e.clamp != nil
	})
	return e
}

// product returns a kernel's product that ends in e.
func (e epilogue) product(out []float32, columns int) kernel.Gemm {
	return kernel.Gemm{Alpha: e.scale, C: out, CStride: columns, ColBias: e.bias, Residual: e.residual, Clamp: e.clamp}
}
